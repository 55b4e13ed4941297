"""The cost of a call in this process, and of a program with all the processes that it starts."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

LESIONWISE = Path(sys.executable).parent / "lesionwise"


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_gb: float  # of the largest process


def cpu_seconds(work, repeats=1):
    """The least of several."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def program(*line):
    """By way of a small Python, since a child starts with its parent's peak memory."""
    launcher = (
        "import os, sys; _, status, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0);"
        "print('', used.ru_utime + used.ru_stime, used.ru_maxrss); sys.exit(bool(status))"
    )
    started = time.monotonic()
    done = subprocess.run([sys.executable, "-Sc", launcher, *map(os.fspath, line)], capture_output=True, text=True)
    wall = time.monotonic() - started
    assert done.returncode == 0, (line, done.stderr)
    cpu, kibibytes = done.stdout.split()[-2:]
    return Cost(wall, float(cpu), int(kibibytes) * 1024 / 1e9)


def afresh(folder, *arguments):
    """A command, with nothing in its cache."""
    return program(LESIONWISE, *arguments, "--out", tempfile.mkdtemp(dir=folder))

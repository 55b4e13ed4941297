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


# It adopts orphans (prctl 36), or workers that a fork server started would not be counted.
_LAUNCHER = """
import contextlib, ctypes, os, resource, sys, time
ctypes.CDLL(None).prctl(36, 1)
started = time.monotonic()
status = os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:])
wall = time.monotonic() - started
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print("", wall, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e9)
sys.exit(bool(status))
"""


def program(*line):
    """By way of a small Python, since a child starts with its parent's peak memory."""
    done = subprocess.run([sys.executable, "-Sc", _LAUNCHER, *map(os.fspath, line)], capture_output=True, text=True)
    assert done.returncode == 0, (line, done.stderr)
    return Cost(*map(float, done.stdout.split()[-3:]))


def afresh(folder, *arguments):
    """A command, with nothing in its cache."""
    return program(LESIONWISE, *arguments, "--out", tempfile.mkdtemp(dir=folder))

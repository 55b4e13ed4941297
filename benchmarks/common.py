"""Real scans to measure on, and a way to time the whole command."""

import contextlib
import json
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from lesionwise.imaging.exam import Exam
from lesionwise.sources.folder import list_folder
from lesionwise.study import RoiRules

ARCHIVES = Path(__file__).parents[2] / "shared" / "data" / "imaging"


@contextlib.contextmanager
def unpacked(case):
    with tempfile.TemporaryDirectory() as folder, tarfile.open(ARCHIVES / f"{case}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
        yield Path(folder, case)


def real_scans(case):
    rules = RoiRules(select={"mask_sets": "all"})
    with unpacked(case) as folder:
        patients = list_folder(str(folder / "dicom"), rules).patients
        return [found for patient in patients for found in patient.read(rules, set()) if isinstance(found, Exam)]


@dataclass
class Measured:
    seconds: float
    command_gb: float  # peak resident memory
    worker_gb: float
    workers_cpu_seconds: float
    folder: Path
    provenance: dict


def command(*arguments, out, each_tick=lambda workers: None):
    """Run `lesionwise`, with its own Prefect server and cluster, start-up included."""
    started, peaks, cpu = time.monotonic(), {"command": 0, "worker": 0}, {}
    line = [Path(sys.executable).parent / "lesionwise", *map(str, arguments), "--out", out]
    process = psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            workers = [
                own for child in process.children() if "forkserver" in str(child.cmdline()) for own in child.children()
            ]
            for role, member in [("command", process), *(("worker", worker) for worker in workers)]:
                peak = Path(f"/proc/{member.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                peaks[role] = max(peaks[role], int(peak) * 1024 / 1e9)
            cpu |= {worker.pid: sum(worker.cpu_times()[:2]) for worker in workers}
            each_tick(workers)
        time.sleep(0.25)
    assert process.returncode == 0, line
    folder = Path(out, "runs", json.loads(Path(out, "latest.json").read_text())["run"])
    provenance = json.loads((folder / "provenance.json").read_text())
    return Measured(time.monotonic() - started, *peaks.values(), sum(cpu.values()), folder, provenance)


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )

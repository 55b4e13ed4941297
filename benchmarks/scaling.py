"""What a second worker gains, on 100 full-size CTs. One and two take turns, since a shared machine's speed drifts.

python -m benchmarks.scaling
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.cohort import warm_up, write_cohort
from benchmarks.common import command, row

PAIRS = 5
BALLS = [(4, 5), (1, 2), (18, 23)]  # of 3 cm and of 1 cm, beside the tumour


def timed(folder, workers, lesions):
    run = command("extract", folder / "dicom", "--rois", ".*", "--workers", workers, out=tempfile.mkdtemp(dir=folder))
    assert run.provenance["lesions_computed"] == lesions
    return np.array([run.provenance["timings"]["Extract lesions"], run.seconds, run.workers_cpu_seconds]), run.worker_gb


def compare(folder, large, small):
    patients, each = len(write_cohort(folder / "dicom", large, small)), 1 + large + small
    warm_up(folder)
    pairs = []
    for _ in range(PAIRS):
        (one, peak), (two, other_peak) = (timed(folder, workers, patients * each) for workers in (1, 2))
        pairs.append([*np.column_stack([one, two, one / two]).ravel(), max(peak, other_peak)])
        row(each, *pairs[-1])
    row(f"{each}, median", *np.median(pairs, axis=0))


if __name__ == "__main__":
    times = ("extraction", "whole command", "workers' CPU")
    row("lesions each", *(f"{time}, {of}" for time in times for of in ("1 worker", "2 workers", "ratio")), "worker, GB")
    for large, small in BALLS:
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch), large, small)

"""A multi-lesion cohort from DICOM, start-up included: the whole command, and its peers in a bare process pool.

python -m benchmarks.cohort        (pictologics is measured if installed; it needs Python 3.12)
"""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks import peers
from benchmarks.commands import full_size_ct, outlines, write
from benchmarks.common import balls, command, row
from lesionwise.sources.folder import list_folder
from lesionwise.study import RoiRules

RULES = RoiRules(rois=".*")
LAYOUTS = COPIES = LESIONS = 10


def write_cohort(folder, large=4, small=5):
    """Full-size CTs, each with the LUNG1-002 tumour and balls of 3 cm and of 1 cm. Returns their bin starts."""
    image, tumour = full_size_ct()
    starts = {}
    for layout in range(LAYOUTS):
        masks = [tumour, *balls(image, 30, large, seed=layout), *balls(image, 10, small, seed=10 + layout)]
        contours = outlines(image, masks)
        own = {f"L{number}": peers.bin_starts(image, mask) for number, mask in enumerate(masks)}
        for copy in range(COPIES):
            write(folder / str(copy), f"P{copy}{layout}", image, contours)
            starts[f"P{copy}{layout}"] = own
    return starts


def warm_up(folder):
    """Compiles the kernels, and starts an empty Prefect history, since a long one slows its server."""
    os.environ["PREFECT_HOME"] = str(folder / "prefect")
    command("extract", folder / "dicom" / "0", "--rois", "L1", out=folder / "warm")


def extract_with(peer, patient, starts):
    """Both peers are given lesionwise's reader, so that they have the same images and masks."""
    (scan,) = patient.read(RULES, set())
    for lesion in scan.lesions:
        extra = [starts[lesion.name]] if peer is peers.pictologics else []
        peer(scan.image, lesion.mask, *extra)()
    return len(scan.lesions)


def peer_seconds(peer, folder, starts):
    started = time.monotonic()
    patients = list_folder(str(folder), RULES).patients
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        done = sum(pool.map(partial(extract_with, peer), patients, [starts[own.patient_id] for own in patients]))
    assert done == LESIONS * len(patients)
    return time.monotonic() - started


def main(folder):
    starts = write_cohort(folder / "dicom")
    cohorts = {LAYOUTS: folder / "dicom" / "0", LAYOUTS * COPIES: folder / "dicom"}
    few, many = cohorts

    warm_up(folder)
    row("tool", "patients", "in all, s", "of which extraction, s", "worker, GB")
    for engine, count in (("kernels", few), ("pyradiomics", few), *[("kernels", many)] * 5):
        options = "--rois", ".*", "--workers", 2, "--engine", engine
        run = command("extract", cohorts[count], *options, out=tempfile.mkdtemp(dir=folder))
        assert run.provenance["lesions_computed"] == LESIONS * count
        row(engine, count, run.seconds, run.provenance["timings"]["Extract lesions"], run.worker_gb)

    threads = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
    os.environ.update(dict.fromkeys(threads, "1"))
    if find_spec("pictologics"):
        peer_seconds(peers.pictologics, cohorts[few], starts)  # so that it has compiled, as the kernels have
        for count in cohorts:
            row("pictologics", count, peer_seconds(peers.pictologics, cohorts[count], starts), "", "")
    row("plain PyRadiomics", few, peer_seconds(peers.plain, cohorts[few], starts), "", "")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

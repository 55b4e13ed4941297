"""CPU-seconds for one lesion with the `geady` preset on one thread: lesionwise, PyRadiomics and pictologics.

python -m benchmarks.lesions        (pictologics is measured if installed; it needs Python 3.12)
"""

import os
import time
from importlib.util import find_spec

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")

import SimpleITK as sitk

from benchmarks.common import balls, real_scans, row
from benchmarks.peers import PARAMETERS, bin_starts, pictologics, plain
from lesionwise.features import kernels, reference
from lesionwise.features.cropping import Cropper


def best_of(repeats, work):
    """After one call that is not timed, which compiles and does what a scan needs only once."""
    work()
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def cropped(engine, image, mask):
    cropper = Cropper(image, PARAMETERS)

    def work():
        crop = cropper.crop(mask, itk_only=engine is reference)
        engine.extract(crop.voxels, crop.mask, crop.spacing, PARAMETERS)

    return work


def main():
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    (lung,) = real_scans("nsclc_LUNG1-002")
    sarcoma = max(real_scans("sarcoma_cohort"), key=lambda scan: scan.lesions[0].mask.count)
    cases = {
        "1 cm": (lung.image, *balls(lung.image, 10, 1)),
        "3 cm": (lung.image, *balls(lung.image, 30, 1)),
        "LUNG1-002": (lung.image, lung.lesions[0].mask),
        "sarcoma": (sarcoma.image, sarcoma.lesions[0].mask),
    }
    row("lesion", "ml", "plain PyRadiomics", "cropped PyRadiomics", "pictologics", "lesionwise", "cropped / lesionwise")
    for name, (image, mask) in cases.items():
        slow, fast = best_of(3, cropped(reference, image, mask)), best_of(7, cropped(kernels, image, mask))
        other = "not installed"
        if find_spec("pictologics"):
            other = best_of(5, pictologics(image, mask, bin_starts(image, mask)))
        row(
            name,
            float(mask.count * image.grid.spacing.prod() / 1000),
            best_of(1, plain(image, mask)),
            slow,
            other,
            fast,
            slow / fast,
        )


if __name__ == "__main__":
    main()

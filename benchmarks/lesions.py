"""CPU-seconds for one lesion with the `geady` preset on one thread: lesionwise, PyRadiomics and pictologics.

python -m benchmarks.lesions        (pictologics is measured if installed; it needs Python 3.12)
"""

import itertools
import os
import time
from importlib.util import find_spec

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")

import numpy as np
import SimpleITK as sitk

from benchmarks.common import balls, real_scans, row, whole
from lesionwise.features import kernels, reference
from lesionwise.features.cropping import Cropper
from lesionwise.features.parameters import load_parameters
from lesionwise.imaging.geometry import to_sitk

PARAMETERS = load_parameters("geady")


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


def plain(image, mask):
    grid, extractor = image.grid, reference.plain_extractor(PARAMETERS, additionalInfo=True)
    volumes = [
        to_sitk(voxels, grid.spacing, grid.origin, grid.direction) for voxels in (image.voxels, whole(mask, image))
    ]
    return lambda: extractor.execute(*volumes)


def peer(image, mask):
    """Fourteen images on the same grid. It lacks our five simple filters, so it repeats the original instead."""
    from pictologics import RadiomicsPipeline
    from pictologics.loader import Image

    pipeline = RadiomicsPipeline(load_standard=False)
    resample = {"step": "resample", "params": {"new_spacing": (1, 1, 2), "interpolation": "cubic"}}
    wavelets = [
        {"type": "wavelet", "wavelet": "coif1", "decomposition": "".join(d)} for d in itertools.product("LH", repeat=3)
    ]
    for number, (wavelet, width) in enumerate(
        [(None, 25 + k / 100) for k in range(6)] + [(own, 10) for own in wavelets]
    ):
        families = ["intensity", "texture", *(["morphology"] if number == 0 else [])]
        steps = [resample, *([{"step": "filter", "params": wavelet}] if wavelet else [])]
        steps += [
            {
                "step": "discretise",
                "params": {"method": "FBS", "bin_width": width, "min_val": lowest(image, mask, wavelet)},
            }
        ]
        pipeline.add_config(str(number), [*steps, {"step": "extract_features", "params": {"families": families}}])
    box = tuple(slice(max(side.start - 10, 0), side.stop + 10) for side in mask.box)
    volumes = [
        Image(np.ascontiguousarray(voxels[box].T, kind), tuple(image.grid.spacing), (0.0, 0.0, 0.0))
        for voxels, kind in ((image.voxels, float), (whole(mask, image), np.uint8))
    ]

    def work():
        assert all(np.isfinite(values).mean() > 0.9 for values in pipeline.run(*volumes).values())

    return work


def lowest(image, mask, wavelet):
    """Where PyRadiomics' bins start, which pictologics must be told."""
    crop = Cropper(image, PARAMETERS).crop(mask)
    images = dict(reference.filtered("Wavelet" if wavelet else "Original", crop.voxels, crop.mask, crop.spacing, {}))
    return float(images[f"wavelet-{wavelet['decomposition']}" if wavelet else "original"][crop.mask].min())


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
        other = best_of(5, peer(image, mask)) if find_spec("pictologics") else "not installed"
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

"""The other tools, set up to do the `geady` preset's work. Each function returns the work for one lesion."""

import itertools

import numpy as np

from benchmarks.common import whole
from lesionwise.features import reference
from lesionwise.features.cropping import Cropper
from lesionwise.features.parameters import load_parameters
from lesionwise.imaging.geometry import to_sitk

PARAMETERS = load_parameters("geady")
WAVELET_BANDS = ["".join(band) for band in itertools.product("LH", repeat=3)]


def plain(image, mask):
    grid, extractor = image.grid, reference.plain_extractor(PARAMETERS, additionalInfo=True)
    volumes = [
        to_sitk(voxels, grid.spacing, grid.origin, grid.direction) for voxels in (image.voxels, whole(mask, image))
    ]
    return lambda: extractor.execute(*volumes)


def bin_starts(image, mask):
    """The lowest value of each image, which pictologics must be told. It is never part of a timing."""
    crop = Cropper(image, PARAMETERS).crop(mask)
    return {
        name: float(voxels[crop.mask].min())
        for kind in ("Original", "Wavelet")
        for name, voxels in reference.filtered(kind, crop.voxels, crop.mask, crop.spacing, {})
    }


def pictologics(image, mask, starts):
    """Fourteen images on the same grid. It lacks our five simple filters, so it repeats the original instead."""
    from pictologics import RadiomicsPipeline
    from pictologics.loader import Image

    pipeline = RadiomicsPipeline(load_standard=False)
    resample = {"step": "resample", "params": {"new_spacing": (1, 1, 2), "interpolation": "cubic"}}
    for number, (band, width) in enumerate([("", 25 + k / 100) for k in range(6)] + [(b, 10) for b in WAVELET_BANDS]):
        wavelet = {"step": "filter", "params": {"type": "wavelet", "wavelet": "coif1", "decomposition": band}}
        bins = {"method": "FBS", "bin_width": width, "min_val": starts[f"wavelet-{band}" if band else "original"]}
        families = ["intensity", "texture", *(["morphology"] if number == 0 else [])]
        steps = [
            resample,
            *([wavelet] if band else []),
            {"step": "discretise", "params": bins},
            {"step": "extract_features", "params": {"families": families}},
        ]
        pipeline.add_config(str(number), steps)
    box = tuple(slice(max(side.start - 10, 0), side.stop + 10) for side in mask.box)
    volumes = [
        Image(np.ascontiguousarray(voxels[box].T, kind), tuple(image.grid.spacing), (0.0, 0.0, 0.0))
        for voxels, kind in ((image.voxels, float), (whole(mask, image), np.uint8))
    ]

    def work():
        assert all(np.isfinite(values).mean() > 0.9 for values in pipeline.run(*volumes).values())

    return work

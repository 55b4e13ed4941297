"""The standing check of the kernels against PyRadiomics."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.features import kernels, reference
from lesionwise.features.cropping import Crop, Cropper
from lesionwise.features.ibsi.settings import range_bottom
from lesionwise.features.parameters import Parameters
from lesionwise.features.records import Audit
from lesionwise.imaging.exam import Lesion
from lesionwise.imaging.geometry import Image, Mask
from lesionwise.support.arrays import Array

RELATIVE_TOLERANCE = 1e-6
ABSOLUTE_FLOOR = 1e-9
_MOST_LEVELS = 400
_LARGEST_BOX = np.array([12, 32, 32])  # bounds PyRadiomics' time to a second or two
_MARGIN = np.array([24, 48, 48])  # in a slice, past where the kernels cut their spline short, so the cut is checked too


def audit_lesion(patient_id: str, lesion: Lesion, image: Image, parameters: Parameters) -> list[Audit]:
    """Empty if PyRadiomics has no answer to check against."""
    try:
        image, mask = _surroundings(image, _part_of(lesion.mask))
        cropper = Cropper(image, parameters)
        slow = cropper.crop(mask, itk_only=True)
        parameters = _with_few_levels(parameters, slow.voxels)
        expected = reference.extract(slow.voxels, slow.mask, slow.spacing, parameters)
    except Unusable:
        return []
    computed: dict[str, float] = {}
    with suppress(Exception):  # failing where PyRadiomics does not is disagreeing
        (fast,) = cropper.crop_each([mask])
        assert isinstance(fast, Crop)
        computed = kernels.extract(fast.voxels, fast.mask, fast.spacing, parameters, fast.filtered)
    differences = relative_differences(computed, expected)
    wrong = [name for name, difference in differences.items() if difference > RELATIVE_TOLERANCE]
    return [
        Audit(
            patient_id,
            lesion.name,
            mask.count,
            len(expected),
            max(differences.values(), default=0),
            wrong[:10],
        )
    ]


def relative_differences(computed: dict[str, float], expected: dict[str, float]) -> dict[str, float]:
    """Near zero they are relative to the size at which the tolerance is the floor. A missing feature gives 1."""
    smallest = ABSOLUTE_FLOOR / RELATIVE_TOLERANCE
    differences = dict.fromkeys(expected | computed, 1.0)
    for name in expected.keys() & computed.keys():
        differences[name] = abs(computed[name] - expected[name]) / max(abs(expected[name]), smallest)
    return differences


def _with_few_levels(parameters: Parameters, voxels: Array) -> Parameters:
    """PyRadiomics' time grows as the cube of the grey levels, so for very wide ranges the check widens the bins."""
    peak = float(np.abs(voxels, dtype=float).max())
    if parameters.follows_ibsi:  # its levels count from the bottom of the range
        peak = max(peak, abs(range_bottom(parameters.setting) or 0))
    image_types = {}
    for name, custom in parameters.image_types.items():
        settings = parameters.settings_for(name)
        count = {"binCount": min(settings["binCount"], _MOST_LEVELS)} if settings.get("binCount") else {}
        image_types[name] = custom | count | {"binWidth": max(settings.get("binWidth", 25), peak / _MOST_LEVELS)}
    return replace(parameters, image_types=image_types)


def _surroundings(image: Image, mask: Mask) -> tuple[Image, Mask]:
    """As a scan of its own, since PyRadiomics' time to resample or filter grows with the whole scan."""
    low = np.maximum(mask.start - _MARGIN, 0)
    voxels = image.part(tuple(map(slice, low, mask.stop + _MARGIN))).copy()
    grid = replace(image.grid, size=voxels.shape[::-1], origin=image.grid.to_points(low[::-1]))
    return Image(voxels, grid), Mask(mask.voxels, mask.start - low)


def _part_of(mask: Mask) -> Mask:
    """A small lesion whole, or of a large one a block that takes in some of its edge."""
    middle = len(mask.voxels) // 2
    filled = np.flatnonzero(mask.voxels.any(axis=(1, 2)))
    z = filled[np.abs(filled - middle).argmin()]
    anchor = np.array([z, *np.argwhere(mask.voxels[z])[0]])
    low = np.clip(anchor - _LARGEST_BOX // 2, 0, np.maximum(mask.voxels.shape - _LARGEST_BOX, 0))
    return Mask.trimmed(mask.voxels[tuple(map(slice, low, low + _LARGEST_BOX))], mask.start + low)

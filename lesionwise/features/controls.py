"""Copies of a lesion: voxels shuffled as a negative control, or perturbed to test stability."""

from dataclasses import replace

import numpy as np
import scipy
import SimpleITK as sitk

from lesionwise.features import reference
from lesionwise.features.cropping import PERTURBED_MARGIN, Crop
from lesionwise.features.kernels import laplacian
from lesionwise.features.parameters import Parameters
from lesionwise.features.records import Variant
from lesionwise.imaging.geometry import bounding_box, to_sitk
from lesionwise.support.arrays import Array, Bools, Floats

SHIFT_VOXELS = 0.5
ROTATION_DEGREES = 10
VOLUME_CHANGE = 0.15


def control_copy(crop: Crop, variant: Variant, seed: int, parameters: Parameters) -> Crop:
    if variant == "real":
        return crop
    rng = np.random.default_rng(seed)
    if variant == "shuffled":
        return _with_laplacians(shuffled(crop, rng), crop, parameters)
    crop = perturbed(crop, rng, grow=variant % 2 == 0)
    reference.check_size(crop.mask, parameters.setting, " once perturbed")
    return crop


def shuffled(crop: Crop, rng: np.random.Generator) -> Crop:
    """Shape and histogram stay as they are; only the arrangement of voxels inside the lesion is lost."""
    voxels = crop.voxels.copy()
    voxels[crop.mask] = rng.permutation(voxels[crop.mask])
    return Crop(voxels, crop.mask, crop.spacing)


def _with_laplacians(copy: Crop, real: Crop, parameters: Parameters) -> Crop:
    """The filter is linear and only the lesion has changed, so the rest of the scan's part in it stays as it was."""
    if not real.filtered or "LoG" not in parameters.image_types:
        return copy
    change, box, filtered = copy.voxels.astype(float) - real.voxels, bounding_box(real.mask), {}
    for name, sigma in laplacian.sigmas(change.shape, real.spacing, parameters.settings_for("LoG")).items():
        filtered[name] = real.filtered[name] + laplacian.in_box(change, box, real.spacing, sigma)[real.mask[box]]
    return replace(copy, filtered=filtered)


def perturbed(crop: Crop, rng: np.random.Generator, *, grow: bool) -> Crop:
    """As if scanned and outlined again: noise, a shift, a turn in the slice plane, and a larger or smaller contour."""
    box = tuple(
        slice(max(side.start - PERTURBED_MARGIN, 0), side.stop + PERTURBED_MARGIN) for side in bounding_box(crop.mask)
    )
    voxels, mask = crop.voxels[box], crop.mask[box]
    middle = (np.array(mask.shape[::-1]) - 1) / 2 * crop.spacing
    shift = rng.uniform(-SHIFT_VOXELS, SHIFT_VOXELS, 3) * crop.spacing
    angle = np.radians(rng.uniform(-ROTATION_DEGREES, ROTATION_DEGREES))
    motion = sitk.Euler3DTransform(middle.tolist(), 0, 0, angle, shift.tolist())

    def moved(values: Array) -> Floats:
        image = to_sitk(values.astype(float), crop.spacing)
        return np.asarray(
            sitk.GetArrayFromImage(sitk.Resample(image, motion, sitk.sitkLinear, 0, sitk.sitkFloat64, True))
        )

    noisy = moved(voxels) + rng.normal(0, noise_level(voxels, mask), mask.shape)
    # The contour is the level of a blurred mask that encloses the volume wanted.
    depth = moved(scipy.ndimage.gaussian_filter(mask.astype(float), 0.6 * crop.spacing.min() / crop.spacing[::-1]))
    change = rng.uniform(0, VOLUME_CHANGE) * (1 if grow else -1)
    count = min(max(round(int(np.count_nonzero(mask)) * (1 + change)), 1), int(np.count_nonzero(depth)))
    level = np.partition(depth, -count, axis=None)[-count]
    return Crop(np.round(noisy) if voxels.dtype.kind in "iu" else noisy, (depth >= level) & (depth > 0), crop.spacing)


def noise_level(voxels: Array, mask: Bools) -> float:
    """A robust estimate from the finest diagonal detail within slices (Donoho and Johnstone 1994)."""
    detail = np.diff(np.diff(voxels.astype(float), axis=1), axis=2)[mask[:, 1:, 1:]] / 2
    return float(np.median(np.abs(detail)) / 0.6745) if detail.size else 0.0

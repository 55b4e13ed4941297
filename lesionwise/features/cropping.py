"""The small piece of a scan that gives a lesion the same features as the whole scan does."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pywt
import SimpleITK as sitk

from lesionwise.features import reference
from lesionwise.features.parameters import Parameters
from lesionwise.features.resampling import Resampler, target_spacing
from lesionwise.imaging.geometry import Image, Mask, to_sitk
from lesionwise.support.arrays import Array, Bools, Floats, Ints

_SCALED_BY_PEAK = {"Square", "SquareRoot", "Logarithm", "Exponential"}
_LOCAL = {"Original", "Wavelet", "Gradient", *_SCALED_BY_PEAK}
_ROOM_TO_PERTURB = 4  # voxels


@dataclass(frozen=True)
class Crop:
    """A lesion and its surroundings, already normalised and resampled. `spacing` runs x, y, z."""

    voxels: Array
    mask: Bools
    spacing: Floats


class Cropper:
    """Cuts crops from one scan, doing any whole-scan work once."""

    def __init__(self, image: Image, parameters: Parameters) -> None:
        if parameters.setting["normalize"]:
            normalized = reference.normalized(to_sitk(image.voxels, image.grid.spacing), parameters)
            image = Image(sitk.GetArrayFromImage(normalized), image.grid)
        self._image, self._parameters = image, parameters
        self._is_local = parameters.image_types.keys() <= _LOCAL
        self._resampler = Resampler(image, parameters.setting, self._reach if self._is_local else None)

    def crop(self, mask: Mask, *, itk_only: bool = False) -> Crop:
        """`itk_only` leaves all resampling to ITK, as PyRadiomics does."""
        settings, spacing = self._parameters.setting, self._image.grid.spacing
        resamples = self._parameters.resamples
        if resamples and not np.allclose(spacing, target := target_spacing(mask, spacing, settings)):
            # A line of voxels can become a plane when resampled, but holds no more texture for it.
            reference.check_size(mask.voxels, settings | {"minimumROISize": None})
            crop = Crop(*self._resampler.resample(mask, target, itk_only=itk_only), target)
            reference.check_size(crop.mask, settings, " after resampling")
            return crop
        reference.check_size(mask.voxels, settings)
        shape = self._image.voxels.shape
        if resamples or settings["preCrop"]:
            low = np.maximum(mask.start - settings["padDistance"], 0)
            high = np.minimum(mask.stop + settings["padDistance"], shape)
            return self._take(list(map(np.arange, low, high)), mask)
        if self._is_local:
            return self._take([self._needed(mask, axis) for axis in range(3)], mask)
        return self._take(list(map(np.arange, shape)), mask)  # recursive filters feel every voxel

    def _take(self, indices: list[Any], mask: Mask) -> Crop:
        whole = self._image.voxels
        voxels = whole if tuple(map(len, indices)) == whole.shape else whole[np.ix_(*indices)]
        inside = np.zeros(voxels.shape, bool)
        start = np.array([np.searchsorted(kept, at) for kept, at in zip(indices, mask.start, strict=True)])
        inside[Mask(mask.voxels, start).box] = mask.voxels
        return Crop(voxels, inside, self._image.grid.spacing)

    def _needed(self, mask: Mask, axis: int) -> Ints:
        """The planes along one axis that the filters can feel: the scan with the rest cut out.

        The wavelet wraps round, so a lesion at one edge keeps planes from the other, and the count
        keeps its parity because an odd axis is padded. The plane of the brightest voxel stays too.
        """
        length = self._image.voxels.shape[axis]
        needed = np.zeros(length, bool)
        needed[np.arange(mask.start[axis] - self._reach, mask.stop[axis] + self._reach) % length] = True
        if self._parameters.image_types.keys() & _SCALED_BY_PEAK:
            needed[self._peak[axis]] = True
        if np.count_nonzero(needed) % 2 != length % 2:
            needed[np.argmin(needed)] = True
        return np.flatnonzero(needed)

    @cached_property
    def _reach(self) -> int:
        if "Wavelet" not in self._parameters.image_types:
            return _ROOM_TO_PERTURB
        settings = self._parameters.settings_for("Wavelet")
        passes = settings.get("start_level", 0) + settings.get("level", 1)
        return max(int(passes * pywt.Wavelet(settings.get("wavelet", "coif1")).dec_len // 2), _ROOM_TO_PERTURB)

    @cached_property
    def _peak(self) -> tuple[Any, ...]:
        voxels = self._image.voxels
        at = max(voxels.argmin(), voxels.argmax(), key=lambda index: abs(float(voxels.flat[index])))
        return np.unravel_index(at, voxels.shape)

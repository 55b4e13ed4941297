"""The small piece of a scan that gives a lesion the same features as the whole scan does."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import ceil
from typing import Any

import numpy as np
import pywt
import SimpleITK as sitk

from lesionwise.errors import DamagedScan, Unusable
from lesionwise.features import centred_resampling, reference
from lesionwise.features.ibsi.settings import SPLINE_ORDERS
from lesionwise.features.kernels import laplacian
from lesionwise.features.parameters import Parameters
from lesionwise.features.resampling import Resampler, target_spacing
from lesionwise.features.suitability import is_in_hounsfield_units
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.geometry import Image, Mask, to_sitk
from lesionwise.support import limits
from lesionwise.support.arrays import Array, Bools, Floats, Ints

_SCALED_BY_PEAK = {"Square", "SquareRoot", "Logarithm", "Exponential"}
_LOCAL = {"Original", "Wavelet", "Gradient", *_SCALED_BY_PEAK}
_ROOM_TO_PERTURB = 4  # voxels
PERTURBED_MARGIN = 12  # the most voxels round a lesion that a perturbed copy keeps


@dataclass(frozen=True)
class Crop:
    """A lesion and its surroundings, already normalised and resampled. `spacing` runs x, y, z."""

    voxels: Array
    mask: Bools
    spacing: Floats
    # By image name, the values in the mask of filters that feel more of the scan than `voxels` holds.
    filtered: dict[str, Array] = field(default_factory=dict)


class Cropper:
    """Cuts crops from one scan, doing any whole-scan work once."""

    def __init__(self, image: Image, parameters: Parameters, acquisition: Acquisition | None = None) -> None:
        """With no `acquisition`, the scan's values must show whether it is a CT, which IBSI keeps in whole numbers."""
        self._rounds = parameters.follows_ibsi and is_in_hounsfield_units(
            image, acquisition or Acquisition(), parameters
        )
        if parameters.setting["normalize"]:
            normalized = reference.normalized(to_sitk(image.voxels, image.grid.spacing), parameters)
            image = Image(sitk.GetArrayFromImage(normalized), image.grid)
        self._image, self._parameters = image, parameters
        self._is_local = parameters.image_types.keys() <= _LOCAL
        self._filters_the_scan = not (self._is_local or parameters.resamples or parameters.setting["preCrop"])
        self._resampler = Resampler(image, parameters.setting, self._reach if self._is_local else None)

    def crop_each(self, masks: list[Mask], *, itk_only: bool = False) -> list[Crop | Unusable]:
        """Each lesion's small crop, or why it has none. A filter that feels the whole scan runs once for them all."""
        crops: list[Crop | Unusable] = []
        for mask in masks:
            try:
                crops.append(self._crop(mask, itk_only))
            except DamagedScan:
                raise
            except Unusable as error:
                crops.append(error.with_traceback(None))  # which would keep the scan in memory
        if not self._filters_the_scan:
            return crops
        usable = [mask for mask, crop in zip(masks, crops, strict=True) if isinstance(crop, Crop)]
        filtered = iter(self._filtered(usable, itk_only))
        return [replace(crop, filtered=next(filtered)) if isinstance(crop, Crop) else crop for crop in crops]

    def crop(self, mask: Mask, *, itk_only: bool = False) -> Crop:
        """One lesion's crop, with nothing `filtered`: for LoG or LBP without resampling, it is the scan itself.

        `itk_only` leaves PyRadiomics' resampling to ITK, as it does itself. Raises Unusable if it can have no features.
        """
        crop = self._crop(mask, itk_only)
        if not self._filters_the_scan:
            return crop
        inside = np.zeros(self._image.grid.shape, bool)
        inside[mask.box] = mask.voxels
        return Crop(self._image.voxels, inside, crop.spacing)

    def _crop(self, mask: Mask, itk_only: bool) -> Crop:
        settings, spacing = self._parameters.setting, self._image.grid.spacing
        if (litres := mask.count * spacing.prod() / 1e6) > limits.LESION_LITRES:
            raise Unusable(
                f"the outline holds {litres:.1f} litres, past the limit of {limits.LESION_LITRES} for a lesion; "
                "if it is the body or an organ, narrow `rois`"
            )
        resamples = self._parameters.resamples
        if resamples and not np.allclose(spacing, target := target_spacing(mask, spacing, settings)):
            # A line of voxels can become a plane when resampled, but holds no more texture for it.
            reference.check_size(mask.voxels, settings | {"minimumROISize": None})
            crop = Crop(*self._resampled(mask, target, itk_only), spacing=target)
            reference.check_size(crop.mask, settings, " after resampling")
            return crop
        reference.check_size(mask.voxels, settings)
        shape = self._image.grid.shape
        if resamples or settings["preCrop"]:
            low = np.maximum(mask.start - settings["padDistance"], 0)
            high = np.minimum(mask.stop + settings["padDistance"], shape)
            return self._take(list(map(np.arange, low, high)), mask)
        return self._take([self._needed(mask, axis) for axis in range(3)], mask)

    def _resampled(self, mask: Mask, spacing: Floats, itk_only: bool) -> tuple[Array, Bools]:
        if not self._parameters.follows_ibsi:
            return self._resampler.resample(mask, spacing, itk_only=itk_only)
        order = SPLINE_ORDERS[self._parameters.setting["interpolator"]]
        return centred_resampling.resample(self._image, mask, spacing, order, _ROOM_TO_PERTURB, rounds=self._rounds)

    def _filtered(self, masks: list[Mask], itk_only: bool) -> list[dict[str, Array]]:
        """What the kernels cannot give is filtered over the whole scan, once for all the lesions."""
        if not masks:
            return []
        voxels, spacing = self._image.voxels, self._image.grid.spacing
        by_lesion: list[dict[str, Array]] = [{} for _ in masks]
        union = np.zeros(voxels.shape, bool)
        for mask in masks:
            union[mask.box] |= mask.voxels
        for image_type in self._parameters.image_types.keys() - _LOCAL:
            settings = self._parameters.settings_for(image_type)
            if image_type == "LoG" and not itk_only:
                sigmas = laplacian.sigmas(voxels.shape, spacing, settings)
                for (name, sigma), (mask, filtered) in product(sigmas.items(), zip(masks, by_lesion, strict=True)):
                    if (values := laplacian.like_itk(voxels, mask.box, mask.voxels, spacing, sigma)) is not None:
                        filtered[name] = values
                settings["sigma"] = [
                    sigma for name, sigma in sigmas.items() if any(name not in values for values in by_lesion)
                ]
                if not settings["sigma"]:
                    continue
            for name, image in reference.filtered(image_type, voxels, union, spacing, settings):
                for mask, filtered in zip(masks, by_lesion, strict=True):
                    filtered.setdefault(name, image[mask.box][mask.voxels])
        return by_lesion

    def _take(self, indices: list[Any], mask: Mask) -> Crop:
        voxels = self._image.part(np.ix_(*indices))
        inside = np.zeros(voxels.shape, bool)
        start = np.array([np.searchsorted(kept, at) for kept, at in zip(indices, mask.start, strict=True)])
        inside[Mask(mask.voxels, start).box] = mask.voxels
        return Crop(voxels.round() if self._rounds else voxels, inside, self._image.grid.spacing)

    def _needed(self, mask: Mask, axis: int) -> Ints:
        """The planes along one axis that the filters can feel: the scan with the rest cut out.

        The wavelet wraps round, so a lesion at one edge keeps planes from the other, and the count
        keeps its parity because an odd axis is padded. The plane of the brightest voxel stays too.
        """
        length = self._image.grid.shape[axis]
        needed = np.zeros(length, bool)
        needed[np.arange(mask.start[axis] - self._reach, mask.stop[axis] + self._reach) % length] = True
        if self._parameters.image_types.keys() & _SCALED_BY_PEAK:
            needed[self._peak[axis]] = True
        if np.count_nonzero(needed) % 2 != length % 2:
            needed[np.argmin(needed)] = True
        return np.flatnonzero(needed)

    @cached_property
    def _reach(self) -> int:
        reach = _ROOM_TO_PERTURB if self._is_local else PERTURBED_MARGIN
        if "LoG" in self._parameters.image_types:  # a sigma is passed over in a crop narrower than itself
            widest = max(self._parameters.settings_for("LoG").get("sigma") or [0])
            reach = max(reach, ceil(widest / self._image.grid.spacing.min()))
        if "Wavelet" in self._parameters.image_types:
            settings = self._parameters.settings_for("Wavelet")
            passes = settings.get("start_level", 0) + settings.get("level", 1)
            reach = max(reach, int(passes * pywt.Wavelet(settings.get("wavelet", "coif1")).dec_len // 2))
        return reach

    @cached_property
    def _peak(self) -> tuple[Any, ...]:
        voxels = self._image.voxels
        at = max(voxels.argmin(), voxels.argmax(), key=lambda index: abs(float(voxels.flat[index])))
        return np.unravel_index(at, voxels.shape)

"""PyRadiomics itself. Only this module imports it, so its logging and its silent NaNs stop here."""

import logging
import pickle
import warnings
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cache, lru_cache
from typing import Any, Protocol

import numpy as np
import radiomics
import SimpleITK as sitk
from radiomics import imageoperations
from radiomics.featureextractor import RadiomicsFeatureExtractor

from lesionwise.errors import InputError, Unusable, some
from lesionwise.features.ibsi.formulas import restated
from lesionwise.features.ibsi.overrides import following_ibsi
from lesionwise.features.ibsi.settings import is_ibsi, range_bottom
from lesionwise.imaging.geometry import bounding_box, to_sitk
from lesionwise.support import limits
from lesionwise.support.arrays import Array, Bools, Floats

for _name in ("radiomics", "pykwalify"):
    logging.getLogger(_name).handlers = [logging.NullHandler()]
    logging.getLogger(_name).propagate = False
logging.getLogger("pykwalify.core").addHandler(logging.NullHandler())


class Choices(Protocol):
    """The three parts of a parameter file."""

    @property
    def setting(self) -> dict[str, Any]: ...

    @property
    def image_types(self) -> dict[str, dict[str, Any]]: ...

    @property
    def features(self) -> dict[str, list[str]]: ...


def validated(content: dict[str, Any], origin: str) -> Any:
    """PyRadiomics' extractor for a parameter file's content."""
    try:
        return deepcopy(_extractor(pickle.dumps(content)))
    except Exception as error:  # pykwalify's own errors, and whatever the schema's functions raise
        detail = " ".join(str(getattr(error, "msg", error)).split())
        raise InputError(f"PyRadiomics refuses the parameter file {origin}: {detail}") from None


@lru_cache(maxsize=16)
def _extractor(pickled_content: bytes) -> Any:
    """PyRadiomics parses its schema each time, which takes longer than a small lesion's features do."""
    return RadiomicsFeatureExtractor(pickle.loads(pickled_content))


@cache
def catalogue() -> dict[str, dict[str, bool]]:
    """Every feature of every class, and whether it is computed only when asked for by name."""
    return {name: kind.getFeatureNames() for name, kind in radiomics.getFeatureClasses().items()}


def plain_extractor(parameters: Choices, **changes: Any) -> Any:
    extractor = RadiomicsFeatureExtractor()
    extractor.settings = parameters.setting | changes
    extractor.enabledImagetypes, extractor.enabledFeatures = parameters.image_types, parameters.features
    return extractor


def normalized(image: Any, parameters: Choices) -> Any:
    return imageoperations.normalizeImage(image, **parameters.setting)


def resegmented(voxels: Array, mask: Bools, settings: dict[str, Any]) -> Bools:
    try:
        kept = imageoperations.resegmentMask(
            to_sitk(widened(voxels), np.ones(3)), to_sitk(mask, np.ones(3)), **settings
        )
    except ValueError:
        raise Unusable("resegmentRange leaves fewer than two voxels") from None
    return np.asarray(sitk.GetArrayFromImage(kept) == 1)


def filtered(
    image_type: str, voxels: Array, mask: Bools, spacing: Floats, settings: dict[str, Any]
) -> Iterator[tuple[str, Array]]:
    """Each image that one of PyRadiomics' filters derives, by name."""
    generate = getattr(imageoperations, f"get{image_type}Image")
    for image, name, _ in generate(to_sitk(widened(voxels), spacing), to_sitk(mask, spacing), **settings):
        yield name, sitk.GetArrayFromImage(image)


def class_features(
    feature_class: str,
    names: list[str],
    voxels: Array,
    mask: Bools,
    spacing: Floats,
    settings: dict[str, Any],
) -> dict[str, float]:
    """Features of one class on one image, which has been cut to the mask's bounding box."""
    kind = radiomics.getFeatureClasses()[feature_class]
    kind = following_ibsi(feature_class, kind) if is_ibsi(settings) else kind
    with warnings.catch_warnings(action="ignore"):
        calculator = kind(to_sitk(voxels, spacing), to_sitk(mask, spacing), **settings)
        for name in names:
            calculator.enableFeatureByName(name)
        return {name: float(np.real(value)) for name, value in calculator.execute().items()}


def mesh_area_and_volume(mask: Bools, spacing: Floats) -> tuple[float, float]:
    """Of PyRadiomics' triangulation of the cubes between the voxels of `mask`."""
    area, volume, _ = radiomics.cShape.calculate_coefficients(mask, spacing[::-1].copy())
    return area, volume


def extract(
    voxels: Array, mask: Bools, spacing: Floats, parameters: Choices, filtered: Mapping[str, Array] | None = None
) -> dict[str, float]:
    """Every feature of a crop, on which resampling and normalising have already been done.

    `filtered` holds, by image name, values in the mask that were filtered before the crop was cut from its scan.
    """
    if is_ibsi(parameters.setting):
        return _extract_as_ibsi(voxels, mask, spacing, parameters)
    extractor = plain_extractor(parameters, resampledPixelSpacing=None, normalize=False, preCrop=False)
    compute = extractor.computeFeatures
    if "shape2D" in parameters.features and not _is_flat(voxels, mask, parameters.setting):
        # PyRadiomics means to pass over the class here, but looks along the wrong axis and stops.
        extractor.enabledFeatures = {name: names for name, names in parameters.features.items() if name != "shape2D"}

    def within_limits(image: Any, roi: Any, name: str, **settings: Any) -> Any:
        if filtered and name in filtered:
            boxed = sitk.GetArrayFromImage(image)
            boxed[sitk.GetArrayViewFromImage(roi) == 1] = filtered[name][_kept(voxels, mask, parameters.setting)[mask]]
            image = to_sitk(boxed, spacing, np.array(roi.GetOrigin()), np.eye(3))
        check_grey_levels(name, sitk.GetArrayViewFromImage(image)[sitk.GetArrayViewFromImage(roi) == 1], settings)
        return compute(image, roi, name, **settings)

    extractor.computeFeatures = within_limits
    try:
        with warnings.catch_warnings(action="ignore"):
            values = extractor.execute(to_sitk(widened(voxels), spacing), to_sitk(mask, spacing))
    except ValueError as error:
        raise Unusable(str(error)) from error
    return all_finite({name: float(np.real(value)) for name, value in values.items()})


def _extract_as_ibsi(voxels: Array, mask: Bools, spacing: Floats, parameters: Choices) -> dict[str, float]:
    """Class by class, since PyRadiomics' extractor takes no subclasses, and cuts shape to the resegmented box."""
    settings = parameters.setting | parameters.image_types["Original"]
    kept = _kept(voxels, mask, settings)
    check_size(kept, settings, " after resegmenting")
    check_grey_levels("original", voxels[kept], settings)
    features: dict[str, float] = {}
    for kind, names in sorted(parameters.features.items(), key=lambda chosen: chosen[0] != "shape"):
        inside = mask if kind == "shape" else kept
        box = bounding_box(inside)
        found = class_features(kind, names, widened(voxels[box]), inside[box], spacing, settings)
        features |= {f"original_{kind}_{name}": value for name, value in found.items()}
    return all_finite(restated(features, int(np.count_nonzero(mask))))


def _kept(voxels: Array, mask: Bools, settings: dict[str, Any]) -> Bools:
    return mask if settings["resegmentRange"] is None else resegmented(voxels, mask, settings)


def _is_flat(voxels: Array, mask: Bools, settings: dict[str, Any]) -> bool:
    """Whether the box in which PyRadiomics measures shape is one voxel thick across the plane of `force2D`."""
    side: slice = bounding_box(_kept(voxels, mask, settings))[settings["force2Ddimension"]]
    return bool(side.stop - side.start == 1)


def widened(voxels: Array) -> Array:
    """PyRadiomics finds its top bin edge in the image's own type, and near that type's limit it overflows."""
    return voxels.astype(np.int32) if voxels.dtype.kind in "iu" and voxels.itemsize < 4 else voxels


def all_finite(features: dict[str, float]) -> dict[str, float]:
    if not features:
        raise Unusable("the parameter file gives no feature for this lesion; shape2D needs force2D and a single slice")
    if not np.isfinite(list(features.values())).all():
        raise Unusable(f"no value exists for {some((n for n, v in features.items() if not np.isfinite(v)), 3)}")
    return features


def check_grey_levels(image_name: str, values: Array, settings: dict[str, Any]) -> None:
    bottom = range_bottom(settings) if is_ibsi(settings) else None
    spread = float(values.max()) - (float(values.min()) if bottom is None else bottom)
    if not np.isfinite(spread):
        raise Unusable(f"the {image_name} image is not finite inside the lesion")
    levels = settings.get("binCount") or spread / settings.get("binWidth", 25)
    if levels > limits.GREY_LEVELS:
        raise Unusable(
            f"the {image_name} image has {levels:,.0f} grey levels in the lesion, past the limit of "
            f"{limits.GREY_LEVELS:,}; use a parameter file with a binWidth that suits these intensities"
        )


def check_size(mask: Bools, settings: dict[str, Any], when: str = "") -> None:
    """PyRadiomics' rules on the smallest ROI, with a message that says what is wrong."""
    count = int(np.count_nonzero(mask))
    extended = sum(side.stop - side.start > 1 for side in bounding_box(mask)) if count else 0
    if extended < settings["minimumROIDimensions"] or count <= (settings["minimumROISize"] or 0):
        remedy = "; a parameter file with finer spacing would keep it" * ("resampling" in when)
        raise Unusable(f"the lesion is too small{when}: {count} voxels, extending along {extended} axes{remedy}")

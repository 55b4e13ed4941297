"""Features from the kernels where they apply, and from PyRadiomics everywhere else.

A kernel returns NaN where PyRadiomics' value rests on its own rounding, and PyRadiomics then supplies it.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np

from lesionwise.features import reference
from lesionwise.features.ibsi.formulas import restated
from lesionwise.features.ibsi.settings import is_ibsi
from lesionwise.features.kernels import filters, intensity, neighbourhoods, pairs, shape, zones
from lesionwise.features.kernels.region import Neighbours, Region
from lesionwise.features.parameters import Parameters
from lesionwise.support.arrays import Array, Bools, Floats

Values = dict[str, float]
_FURTHEST = 10  # of the `distances` that the kernels take


def extract(
    voxels: Array, mask: Bools, spacing: Floats, parameters: Parameters, filtered: Mapping[str, Array] | None = None
) -> Values:
    """The same call and result as `reference.extract`."""
    settings, known = parameters.setting, filtered or {}
    every = {image_type: parameters.settings_for(image_type) for image_type in parameters.image_types}
    region = outline = Region(mask, max(_border(own) for own in (settings, *every.values())))
    if settings["resegmentRange"] is not None:
        kept = reference.resegmented(voxels, mask, settings)
        reference.check_size(kept, settings, " after resegmenting")
        region, known = Region(kept, outline.border), {name: values[kept[mask]] for name, values in known.items()}
        outline = region if settings.get("resegmentShape") else outline
    # PyRadiomics cuts the outline to the resegmented box before it measures shape.
    solid = outline.inside if parameters.follows_ibsi else outline.whole[region.box]
    features = _shape_features(solid, spacing, parameters)
    classes = {kind: names for kind, names in parameters.features.items() if not kind.startswith("shape")}
    for image_type, settings in every.items():
        for image_name, values in filters.derive(image_type, voxels, region, spacing, settings, known):
            reference.check_grey_levels(image_name, values, settings)
            image = _Image(values, region, spacing, settings, mcc="MCC" in classes.get("glcm", []))
            for feature_class, names in classes.items():
                found = image.features(feature_class)
                found |= _from_pyradiomics(feature_class, names, found, image.boxed, region.inside, spacing, settings)
                features |= {f"{image_name}_{feature_class}_{name}": found[name] for name in names if name in found}
    return reference.all_finite(restated(features, len(outline.indices)) if parameters.follows_ibsi else features)


def _border(settings: dict[str, Any]) -> int:
    return int(max(settings["distances"])) if _has_kernels(settings["distances"]) else 1


def _has_kernels(distances: list[int]) -> bool:
    """PyRadiomics counts a repeated distance in a way of its own."""
    return 0 < len(set(distances)) == len(distances) and max(distances) <= _FURTHEST


def _shape_features(solid: Bools, spacing: Floats, parameters: Parameters) -> Values:
    settings, features = parameters.setting, Values()
    if names := parameters.features.get("shape"):
        found = shape.features(solid, spacing)
        found |= _from_pyradiomics("shape", names, found, lambda: solid.astype(np.uint8), solid, spacing, settings)
        features |= {f"original_shape_{name}": found[name] for name in names}
    axis = Neighbours.of(settings).flat_axis
    # PyRadiomics also wants the lesion to be wide along the mirror of that axis.
    if "shape2D" in parameters.features and axis is not None and solid.shape[axis] == 1 < solid.shape[2 - axis]:
        names = parameters.features["shape2D"]
        found = reference.class_features("shape2D", names, solid.astype(np.uint8), solid, spacing, settings)
        features |= {f"original_shape2D_{name}": value for name, value in found.items()}
    return features


def _from_pyradiomics(
    feature_class: str,
    names: list[str],
    found: Values,
    voxels: Callable[[], Array],
    mask: Bools,
    spacing: Floats,
    settings: dict[str, Any],
) -> Values:
    lacking = [name for name in names if name not in found or not isfinite(found[name])]
    return reference.class_features(feature_class, lacking, voxels(), mask, spacing, settings) if lacking else {}


class _Image:
    """One filtered image inside the lesion, with the work that its feature classes share."""

    def __init__(self, values: Array, region: Region, spacing: Floats, settings: dict[str, Any], *, mcc: bool) -> None:
        self._values, self._region, self._spacing, self._settings = values, region, spacing, settings
        self._neighbours, self._mcc = Neighbours.of(settings), mcc

    def features(self, feature_class: str) -> Values:
        settings, region = self._settings, self._region
        if feature_class == "firstorder":
            return intensity.features(
                self._values, self._levels.counts, self._spacing, settings.get("voxelArrayShift", 0)
            )
        if not _has_kernels(settings["distances"]):
            return {}
        if feature_class == "glszm":
            return zones.features(self._levels, region, self._neighbours)
        if feature_class == "gldm":
            return neighbourhoods.dependence_features(self._levels, region, self._neighbours, settings.get("gldm_a", 0))
        if feature_class == "ngtdm":
            return neighbourhoods.tone_features(self._levels, region, self._neighbours, ibsi=is_ibsi(settings))
        if settings.get("weightingNorm") or not settings.get("symmetricalGLCM", True):
            return {}
        return self._pairs[feature_class]

    def boxed(self) -> Array:
        voxels = np.zeros(self._region.inside.shape, self._values.dtype)
        voxels[self._region.inside] = self._values
        return voxels

    @cached_property
    def _levels(self) -> intensity.Levels:
        return intensity.discretise(self._values, self._region, self._settings)

    @cached_property
    def _pairs(self) -> dict[str, Values]:
        return pairs.features(self._levels, self._region, self._neighbours, mcc=self._mcc, ibsi=is_ibsi(self._settings))

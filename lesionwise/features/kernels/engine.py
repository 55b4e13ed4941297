"""Features from the kernels where they apply, and from PyRadiomics everywhere else.

A kernel returns NaN where PyRadiomics' value rests on its own rounding, and PyRadiomics then supplies it.
"""

from collections.abc import Callable
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np

from lesionwise.features import reference
from lesionwise.features.kernels import filters, intensity, neighbourhoods, pairs, shape, zones
from lesionwise.features.kernels.region import Region
from lesionwise.features.parameters import Parameters
from lesionwise.support.arrays import Array, Bools, Floats

Values = dict[str, float]


def extract(voxels: Array, mask: Bools, spacing: Floats, parameters: Parameters) -> Values:
    """The same call and result as `reference.extract`."""
    settings, voxels = parameters.setting, reference.widened(voxels)
    if settings["force2D"] and "shape2D" in parameters.features:
        return reference.extract(voxels, mask, spacing, parameters)
    region = outline = Region(mask)
    if settings["resegmentRange"] is not None:
        mask = reference.resegmented(voxels, mask, settings)
        reference.check_size(mask, settings, " after resegmenting")
        region = Region(mask)
        # PyRadiomics cuts the outline to the resegmented box before it measures shape.
        outline = region if settings.get("resegmentShape") else outline
    features: Values = {}
    if names := parameters.features.get("shape"):
        solid = outline.whole[region.box]
        found = shape.features(solid, spacing)
        found |= _from_pyradiomics("shape", names, found, lambda: solid.astype(np.uint8), solid, spacing, settings)
        features |= {f"original_shape_{name}": found[name] for name in names}
    for image_type in parameters.image_types:
        settings = parameters.settings_for(image_type)
        for image_name, values in filters.derive(image_type, voxels, region, spacing, settings):
            reference.check_grey_levels(image_name, values, settings)
            image = _Image(values, region, spacing, settings)
            for feature_class, names in parameters.features.items():
                if not feature_class.startswith("shape"):
                    found = image.features(feature_class)
                    found |= _from_pyradiomics(
                        feature_class, names, found, image.boxed, region.inside, spacing, settings
                    )
                    features |= {f"{image_name}_{feature_class}_{name}": found[name] for name in names if name in found}
    return reference.all_finite(features)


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

    def __init__(self, values: Array, region: Region, spacing: Floats, settings: dict[str, Any]) -> None:
        self._values, self._region, self._spacing, self._settings = values, region, spacing, settings

    def features(self, feature_class: str) -> Values:
        settings, region = self._settings, self._region
        if feature_class == "firstorder":
            return intensity.features(
                self._values, self._levels.counts, self._spacing, settings.get("voxelArrayShift", 0)
            )
        if settings["force2D"] or list(settings["distances"]) != [1]:
            return {}
        if feature_class == "glszm":
            return zones.features(self._levels, region)
        if feature_class == "gldm":
            return neighbourhoods.dependence_features(self._levels, region, settings.get("gldm_a", 0))
        if feature_class == "ngtdm":
            return neighbourhoods.tone_features(self._levels, region)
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
        return pairs.features(self._levels, self._region)

"""IBSI's grey levels, and the features that it states otherwise than PyRadiomics. Both engines use these."""

from math import sqrt
from typing import Any

import numpy as np

from lesionwise.features.ibsi.settings import range_bottom
from lesionwise.support.arrays import Array, Floats


def grey_levels(values: Array, settings: dict[str, Any]) -> Floats:
    """The level of each of a lesion's values, from 1. A flat lesion takes the middle of a fixed number of bins."""
    values = values.astype(float)
    lowest, spread = values.min(), np.ptp(values)
    if count := settings.get("binCount"):
        if not spread:
            return np.full(len(values), np.ceil(count / 2))
        return np.asarray(np.minimum(np.floor(count * (values - lowest) / spread) + 1, count))
    bottom = range_bottom(settings)
    above = values - (lowest if bottom is None else bottom)
    # In single precision, a value just under the range's bottom counts as equal to it, and is kept.
    return np.asarray(np.floor(above.clip(0) / settings.get("binWidth", 25)) + 1)


def restated(features: dict[str, float], outlined_voxels: int) -> dict[str, float]:
    """Kurtosis becomes excess kurtosis, and the axes' covariance divides by N - 1."""

    def restate(name: str, value: float) -> float:
        if name.endswith("_Kurtosis") and value:  # both give 0 for a flat lesion
            return value - 3
        if name.endswith("AxisLength"):
            return value * sqrt(outlined_voxels / (outlined_voxels - 1))
        return value

    return {name: restate(name, value) for name, value in features.items()}

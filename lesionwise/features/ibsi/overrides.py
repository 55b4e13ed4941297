"""PyRadiomics' feature classes, made to build their matrices as IBSI does."""

from functools import cache
from typing import Any

import numpy as np

from lesionwise.features.ibsi.formulas import grey_levels
from lesionwise.support.arrays import Array


@cache
def following_ibsi(feature_class: str, stock: type) -> type:
    """A subclass of one of PyRadiomics' own."""
    changes = {"glrlm": _EveryDirection, "ngtdm": _WithoutLoneVoxels}.get(feature_class, _IbsiLevels)
    return type(stock.__name__, (changes, stock), {"__module__": stock.__module__})  # which names its logger


class _IbsiLevels:
    def _applyBinning(self: Any, matrix: Array) -> Array:
        levels = np.zeros(matrix.shape, int)
        levels[self.maskArray] = grey_levels(matrix[self.maskArray], self.settings)
        self.coefficients |= {"grayLevels": np.unique(levels[self.maskArray]), "Ng": int(levels.max())}
        return levels


class _EveryDirection(_IbsiLevels):
    def _calculateMatrix(self: Any, coordinates: None = None) -> Array:
        """PyRadiomics leaves out a direction in which no line holds two voxels. There, each voxel is a run."""
        runs = super()._calculateMatrix(coordinates)  # type: ignore[misc]  # 1 x level x length x direction
        left_out = np.zeros((*runs.shape[:3], (4 if self.settings["force2D"] else 13) - runs.shape[3]))
        left_out[0, :, 0] = np.unique(self.imageArray[self.maskArray], return_counts=True)[1][:, np.newaxis]
        runs = np.concatenate([runs, left_out], axis=3)
        self.coefficients["Nr"] = runs.sum(axis=(1, 2))
        return np.asarray(runs)


class _WithoutLoneVoxels(_IbsiLevels):
    def _calculateMatrix(self: Any, coordinates: None = None) -> Array:
        """IBSI's grey-tone differences count only the voxels that have a neighbour."""
        from scipy import ndimage  # slow to import

        flat_axis = self.settings["force2Ddimension"] if self.settings["force2D"] else None
        around = np.ones([1 if axis == flat_axis else 3 for axis in range(3)], int)
        self.maskArray &= ndimage.convolve(self.maskArray.astype(int), around, mode="constant") > 1
        return np.asarray(super()._calculateMatrix(coordinates))  # type: ignore[misc]

"""A mask as run lengths: the form in which the page is given outlines, and hands corrections back."""

import math
from dataclasses import dataclass

import numpy as np

from lesionwise.imaging.geometry import Grid, Mask
from lesionwise.support import limits


@dataclass(frozen=True)
class Runs:
    """Through a whole scan with x running fastest: so many voxels outside, so many inside, and so on."""

    size: tuple[int, int, int]  # of the scan: x, y, z
    lengths: tuple[int, ...]

    def __post_init__(self) -> None:
        if not (self.lengths and len(self.lengths) % 2 == 0 and self.lengths[0] >= 0 and min(self.lengths[1:]) > 0):
            raise ValueError("these are not the run lengths of an outline")
        if min(self.size) < 1 or not sum(self.lengths) <= math.prod(self.size) <= limits.VOXELS:
            raise ValueError("the outline does not fit in its scan")

    @classmethod
    def of(cls, mask: Mask, grid: Grid) -> "Runs":
        places = np.ravel_multi_index(tuple((np.argwhere(mask.voxels) + mask.start).T), grid.shape)
        breaks = np.flatnonzero(np.diff(places) > 1)
        edges = np.column_stack([places[np.r_[0, breaks + 1]], places[np.r_[breaks, -1]] + 1])
        x, y, z = map(int, grid.size)
        return cls((x, y, z), tuple(np.diff(edges.ravel(), prepend=0).tolist()))

    def as_mask(self) -> Mask:
        columns, rows, _ = self.size
        first, before = divmod(self.lengths[0], rows * columns)  # only the slices that hold some are unpacked
        lengths = [before, *self.lengths[1:], -sum(self.lengths) % (rows * columns)]
        voxels = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
        return Mask.trimmed(voxels.reshape(-1, rows, columns), (first, 0, 0))

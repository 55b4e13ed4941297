"""A lesion's voxels as flat indices, so that a neighbour is one subtraction away."""

import itertools
from functools import cached_property

import numpy as np

from lesionwise.imaging.geometry import bounding_box
from lesionwise.support.arrays import Bools

# One of each opposite pair of the 26 neighbours, as z, y, x steps.
DIRECTIONS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])


class Region:
    def __init__(self, mask: Bools) -> None:
        self.whole, self.box = mask, bounding_box(mask)
        self.inside = np.ascontiguousarray(mask[self.box])
        # With a border of one voxel, no neighbour needs a bounds check.
        self.padded = np.pad(self.inside, 1)
        # Unsigned, since numba tests a signed index for being negative at every use.
        self.indices = np.flatnonzero(self.padded).astype(np.uint32)
        self.offsets = (DIRECTIONS @ self.padded.strides).astype(np.uint32)

    @cached_property
    def has_lines(self) -> Bools:
        """For each direction, whether any line holds two voxels of the lesion, adjacent or not."""
        flat = self.padded.ravel()
        found = np.array([(flat[offset:] & flat[:-offset]).any() for offset in self.offsets.tolist()])
        for index in np.flatnonzero(~found):
            lines = np.cross(np.argwhere(self.inside), DIRECTIONS[index])  # the same all along a line
            found[index] = len(np.unique(lines, axis=0)) < len(lines)
        return found

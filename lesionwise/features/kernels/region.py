"""A lesion's voxels as flat indices, so that a neighbour is one subtraction away."""

import itertools
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lesionwise.imaging.geometry import bounding_box
from lesionwise.support.arrays import Array, Bools, Ints


class Neighbours(NamedTuple):
    """Which voxels count as a voxel's neighbours."""

    distances: tuple[int, ...] = (1,)
    flat_axis: int | None = None  # with force2D, the axis that no step crosses

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "Neighbours":
        return cls(tuple(settings["distances"]), settings["force2Ddimension"] if settings["force2D"] else None)

    @property
    def adjacent(self) -> "Neighbours":
        """Runs and zones take no notice of `distances`."""
        return Neighbours((1,), self.flat_axis)


@cache
def directions(neighbours: Neighbours) -> Ints:
    """One of each opposite pair of neighbours, as z, y, x steps."""
    far = max(neighbours.distances)
    spans = [[0] if axis == neighbours.flat_axis else range(-far, far + 1) for axis in range(3)]
    steps = (step for step in itertools.product(*spans) if step > (0, 0, 0))
    return np.array([step for step in steps if max(map(abs, step)) in neighbours.distances])


class Region:
    def __init__(self, mask: Bools, border: int = 1) -> None:
        """With a `border` as wide as the furthest neighbour is far, none needs a bounds check."""
        self.whole, self.box, self.border = mask, bounding_box(mask), border
        self.inside = np.ascontiguousarray(mask[self.box])
        self.padded = bordered(self.inside, border)
        # Unsigned, since numba tests a signed index for being negative at every use.
        self.indices = np.flatnonzero(self.padded).astype(np.uint32)
        self._offsets: dict[Neighbours, Array] = {}
        self._passes: dict[Neighbours, tuple[Array, Bools, Bools]] = {}

    def offsets(self, neighbours: Neighbours) -> Array:
        if neighbours not in self._offsets:
            self._offsets[neighbours] = (directions(neighbours) @ self.padded.strides).astype(np.uint32)
        return self._offsets[neighbours]

    def passes(self, neighbours: Neighbours) -> tuple[Array, Bools, Bools]:
        """The offsets to count along, whether each serves co-occurrence, and whether it serves runs."""
        if neighbours not in self._passes:
            adjacent = zip(self.offsets(neighbours.adjacent).tolist(), directions(neighbours.adjacent), strict=True)
            runs = {offset for offset, step in adjacent if self._has_pair(offset) or self._shares_a_line(step)}
            pairs = set(self.offsets(neighbours).tolist())
            both = sorted(pairs | runs)
            serves = np.array([[offset in served for offset in both] for served in (pairs, runs)])
            self._passes[neighbours] = np.array(both, np.uint32), serves[0], serves[1]
        return self._passes[neighbours]

    def _has_pair(self, offset: int) -> bool:
        flat = self.padded.ravel()
        return bool((flat[offset:] & flat[:-offset]).any())

    def _shares_a_line(self, step: Ints) -> bool:
        """Whether any line in this direction holds two voxels of the lesion, adjacent or not."""
        if (np.abs(step) >= self.inside.shape).any():
            return False
        lines = np.cross(np.argwhere(self.inside), step)  # the same all along a line
        return len(np.unique(lines, axis=0)) < len(lines)


def bordered(mask: Bools, border: int) -> Bools:
    """As `np.pad`, which for a small lesion takes longer than a class of features does."""
    padded = np.zeros([length + 2 * border for length in mask.shape], bool)
    padded[border:-border, border:-border, border:-border] = mask
    return padded

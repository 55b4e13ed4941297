"""Voxel grids in patient space. Positions are voxel centres in LPS millimetres; arrays run z, y, x."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.support import limits
from lesionwise.support.arrays import Array, Bools, Floats, Ints
from lesionwise.support.hashing import digest

SLICE_TOLERANCE = 0.1  # of the slice step: real scanners jitter by a few per cent
SHEAR_TOLERANCE = 0.25  # of a pixel, over the whole stack
SAME_POSITION_MM = 1e-3
TIE = 1e-4  # settles a voxel centre that falls exactly between two others the same way everywhere
_VOXEL_MM = (0.01, 100)
NO_FILLED_VOXEL = "the ROI is empty: it has no filled voxel"
Box = tuple[Any, ...]  # a slice for each axis, or what `np.ix_` gives


class EmptyRoi(Unusable):
    """An ROI with nothing in it. Unlike one that cannot be placed, it is no lost lesion."""


@dataclass(frozen=True)
class Grid:
    """A regular grid. `size` and `spacing` run x, y, z, and the columns of `direction` are those axes."""

    size: tuple[int, ...]
    spacing: Floats
    origin: Floats
    direction: Floats

    def __post_init__(self) -> None:
        check_voxel_count(self.size)
        if not (np.isfinite([*self.spacing, *self.origin]).all() and (self.spacing > 0).all()):
            raise Unusable("the voxel spacing or position is not a usable number")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size[::-1]

    def to_index(self, points: Floats) -> Floats:
        """Continuous x, y, z indices of points in patient space."""
        return np.asarray((points - self.origin) @ self.direction / self.spacing)

    def to_points(self, indices: Array) -> Floats:
        return np.asarray((indices * self.spacing) @ self.direction.T + self.origin)


@dataclass(frozen=True)
class Image:
    voxels: Array
    grid: Grid

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.voxels.dtype

    def part(self, box: Box) -> Array:
        """As `voxels[box]`, but an image from DICOM need not put all its voxels together for it."""
        return np.asarray(self.voxels[box])


@dataclass(frozen=True)
class Mask:
    """One lesion on its image's grid: its bounding box, and the z, y, x index where that box starts."""

    voxels: Bools
    start: Ints

    @classmethod
    def trimmed(cls, voxels: Bools, start: Sequence[int] | Array = (0, 0, 0)) -> "Mask":
        if not voxels.any():
            raise EmptyRoi("the ROI holds no voxel of the image")
        box = bounding_box(voxels)
        return cls(voxels[box].copy(), np.asarray(start, np.int64) + [side.start for side in box])

    @property
    def stop(self) -> Ints:
        return self.start + self.voxels.shape

    @property
    def box(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.voxels))

    @property
    def digest(self) -> str:
        """Changes with any voxel. Reviewers' files hold it, so it must stay as it is, and start with a letter."""
        return "v" + digest(self.start.tolist(), self.voxels.shape, np.packbits(self.voxels).tobytes())[:11]

    def overlap(self, other: "Mask") -> int:
        return int(np.count_nonzero(self.shared_with(other)))

    def shared_with(self, other: "Mask") -> Bools:
        """For each of its voxels, whether the other has it too."""
        low, high = np.maximum(self.start, other.start), np.minimum(self.stop, other.stop)
        in_other = np.zeros_like(self.voxels)
        if (low < high).all():
            mine, theirs = (tuple(map(slice, low - mask.start, high - mask.start)) for mask in (self, other))
            in_other[mine] = other.voxels[theirs]
        return np.asarray(in_other[self.voxels])

    def parts(self) -> tuple[Ints, Ints]:
        """Its box with a number for each 26-connected part, and those numbers from the largest part down."""
        from scipy import ndimage  # slow to import

        labels, count = ndimage.label(self.voxels, np.ones((3, 3, 3)))
        if count == 1:
            return labels, np.array([1])
        return labels, np.argsort(-np.bincount(labels[self.voxels])[1:], kind="stable") + 1


def bounding_box(voxels: Array) -> tuple[slice, ...]:
    axes = range(voxels.ndim)
    filled = [np.flatnonzero(voxels.any(axis=tuple(a for a in axes if a != axis))) for axis in axes]
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in filled)


def check_voxel_count(size: Sequence[int]) -> None:
    if math.prod(map(float, size)) > limits.VOXELS:
        raise Unusable(f"{' x '.join(map(str, size))} voxels is past the limit of {limits.VOXELS:,}")


def check_voxel_size(grid: Grid) -> None:
    """Raises Unusable for a size that is in other units than its header says."""
    if grid.spacing.min() < _VOXEL_MM[0] or grid.spacing.max() > _VOXEL_MM[1]:
        size = " x ".join(f"{mm:.4g}" for mm in grid.spacing)
        raise Unusable(f"its voxels measure {size} mm, so its spacing is in the wrong units, such as metres")


def direction_of(orientation: Sequence[float]) -> Floats:
    """The direction matrix of an ImageOrientationPatient, made orthonormal as SimpleITK makes it."""
    row, column = np.reshape(np.asarray(orientation, float), (2, 3))
    if not np.allclose([row @ row, column @ column, row @ column], [1, 1, 0], atol=0.01):
        raise Unusable("ImageOrientationPatient is not two perpendicular unit vectors")
    normal = _unit(np.cross(row, column))
    row = _unit(np.cross(column, normal))
    return np.column_stack([row, np.cross(normal, row), normal])


def _unit(vector: Array) -> Floats:
    return np.asarray(vector * (1 / np.sqrt(np.sum(vector**2))))


@dataclass(frozen=True)
class Plane:
    """Where one slice or frame lies."""

    position: tuple[float, ...]
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]  # x, y: the reverse of PixelSpacing
    size: tuple[int, ...]  # columns, rows
    thickness: float | None


def sort_planes(planes: Sequence[Plane]) -> list[list[int]]:
    """Indices of the planes in order along their normal, with those at one position grouped."""
    first = planes[0]
    for name, tolerance in (("orientation", 1e-3), ("spacing", 1e-3), ("size", 0)):
        if not np.allclose([getattr(p, name) for p in planes], getattr(first, name), rtol=0, atol=tolerance):
            raise Unusable(f"the slices differ in {name}, or it is not a number")
    depths = np.array([plane.position for plane in planes]) @ direction_of(first.orientation)[:, 2]
    if not np.isfinite(depths).all():
        raise Unusable("a slice position is not a number")
    order = np.argsort(depths, kind="stable")
    breaks = np.flatnonzero(np.diff(depths[order]) > SAME_POSITION_MM) + 1
    return [group.tolist() for group in np.split(order, breaks)]


def to_sitk(voxels: Array, spacing: Array, origin: Array | None = None, direction: Array | None = None) -> Any:
    import SimpleITK as sitk  # slow to import, and reading headers does without it

    image = sitk.GetImageFromArray(voxels.view(np.uint8) if voxels.dtype == bool else voxels, isVector=False)
    image.SetSpacing(spacing.tolist())
    if origin is not None and direction is not None:
        image.SetOrigin(origin.tolist())
        image.SetDirection(direction.ravel().tolist())
    return image

"""Grids as volume files give them: from an affine, with axes that need not be perpendicular."""

import itertools
from dataclasses import replace

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.stack import Stack
from lesionwise.imaging.geometry import SLICE_TOLERANCE, Grid, Image
from lesionwise.support.arrays import Array, Floats

_SQUARE = 1e-4  # the cosine between two axes, up to which ITK takes them for perpendicular
_NEARLY_SQUARE = 2e-3  # squaring such axes moves no voxel of a 512-wide scan by more than a quarter of its size


def corners(size: tuple[int, ...]) -> Floats:
    """The x, y, z indices of a grid's eight corner voxels."""
    return np.array(list(itertools.product(*[(0, count - 1) for count in size])), float)


def affine_of(grid: Grid) -> Floats:
    return np.vstack([np.column_stack([grid.direction * grid.spacing, grid.origin]), [0, 0, 0, 1]])


def grid_of(size: tuple[int, ...], affine: Floats) -> Grid:
    axes = affine[:3, :3]
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(axes) < 3:
        raise Unusable("its header gives no usable voxel size or orientation")
    spacing = np.linalg.norm(axes, axis=0)
    return Grid(size, spacing, affine[:3, 3], axes / spacing)


def has_stock_header(grid: Grid) -> bool:
    """What an array gets when it is saved without its image's position."""
    return not grid.origin.any() and np.allclose(np.abs(grid.direction), np.eye(3))


def is_placeholder(grid: Grid) -> bool:
    """Without its spacing too."""
    return has_stock_header(grid) and bool((grid.spacing == 1).all())


def square_slices(grid: Grid) -> list[Grid]:
    """Each slice of a grid, sheared or not, as a grid one voxel thick with perpendicular axes."""
    normal = np.cross(grid.direction[:, 0], grid.direction[:, 1])
    rise = float(normal @ grid.direction[:, 2]) * grid.spacing[2]
    direction = np.column_stack([grid.direction[:, :2], normal * np.sign(rise)])
    if _skew(direction) > _NEARLY_SQUARE:
        raise Unusable("the axes are sheared within each slice; resample the image and mask onto perpendicular axes")
    first = _squared(Grid((*grid.size[:2], 1), np.array([*grid.spacing[:2], abs(rise)]), grid.origin, direction))
    step = grid.direction[:, 2] * grid.spacing[2]
    return [replace(first, origin=first.origin + index * step) for index in range(grid.size[2])]


def is_sheared(grid: Grid) -> bool:
    return _skew(grid.direction) > _NEARLY_SQUARE


def _skew(direction: Floats) -> float:
    return float(np.abs(direction.T @ direction - np.eye(3)).max())


def _squared(grid: Grid) -> Grid:
    """With the nearest perpendicular axes, turned about the grid's middle."""
    if _skew(grid.direction) <= _SQUARE:
        return grid
    left, _, right = np.linalg.svd(grid.direction)
    square, middle = replace(grid, direction=left @ right), (np.array(grid.size) - 1) / 2
    return replace(square, origin=grid.origin + grid.to_points(middle) - square.to_points(middle))


def upright(voxels: Array, grid: Grid) -> Image:
    """The voxels on perpendicular axes. Sheared slices move by whole pixels, so no value changes."""
    if not is_sheared(grid):
        return Image(voxels, _squared(grid))
    slices = square_slices(grid)
    return Stack.at(np.array([plane.origin for plane in slices]), replace(slices[0], size=grid.size)).resample(voxels)


def coincide(first: Grid, second: Grid) -> bool:
    indices = corners(tuple(max(count, 2) for count in first.size))
    apart = np.linalg.norm(first.to_points(indices) - second.to_points(indices), axis=1)
    return bool(apart.max() <= SLICE_TOLERANCE * first.spacing.min())

"""DICOM SEG to masks. Frames are mapped through patient space, whatever their grid."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom import frame_value, nested, planes_of
from lesionwise.imaging.geometry import (
    SLICE_TOLERANCE,
    Grid,
    Mask,
    Plane,
    bounding_box,
    direction_of,
    sort_planes,
)
from lesionwise.imaging.notes import Note
from lesionwise.imaging.rtstruct import CLIPPED
from lesionwise.imaging.series import decode
from lesionwise.support.arrays import Bools, Floats

# Settles a voxel centre that falls exactly between two mask voxels the same way everywhere.
_TIE = 1e-4


@dataclass(frozen=True)
class Slab:
    """A block of mask voxels on a grid of its own."""

    voxels: Bools
    grid: Grid


def read_segments(dataset: Dataset, numbers: Collection[int], grid: Grid) -> dict[int, list[Slab]]:
    """The filled part of every frame of the given segments."""
    kind = dataset.get("SegmentationType", "BINARY")
    threshold = int(dataset.get("MaximumFractionalValue") or 255) / 2 if kind == "FRACTIONAL" else 1
    planes = planes_of(dataset)
    depths, step = _frame_depths(dataset, planes, grid)
    direction = direction_of(planes[0].orientation)
    slabs: dict[int, list[Slab]] = {number: [] for number in numbers}
    for frame, (plane, pixels) in enumerate(zip(planes, decode(dataset), strict=True)):
        if kind == "LABELMAP":
            filled = {number: pixels == number for number in np.unique(pixels).tolist() if number in slabs}
        elif (
            number := frame_value(dataset, frame, "SegmentIdentificationSequence", "ReferencedSegmentNumber")
        ) is None:
            raise Unusable("a SEG frame does not say which segment it belongs to")
        else:
            filled = {number: pixels >= threshold} if number in slabs else {}
        for number, inside in filled.items():
            if inside.any():
                rows, columns = bounding_box(inside)
                spacing = np.array([*plane.spacing, step])
                shift = [columns.start * spacing[0], rows.start * spacing[1], depths[frame]]
                block = inside[np.newaxis, rows, columns].copy()
                origin = plane.position + direction @ shift
                slabs[number].append(Slab(block, Grid(block.shape[::-1], spacing, origin, direction)))
    return slabs


def _frame_depths(dataset: Dataset, planes: list[Plane], grid: Grid) -> tuple[Floats, float]:
    """How far to move each frame along its normal to take out jitter, and how thick a frame is."""
    distinct = [planes[group[0]] for group in sort_planes(planes)]
    normal = direction_of(planes[0].orientation)[:, 2]
    positions = np.array([plane.position for plane in planes])
    alignment = normal @ grid.direction[:, 2]
    depth = grid.to_index(positions)[:, 2]
    on_slices = abs(alignment) > 0.9999 and np.abs(depth - np.round(depth)).max() <= SLICE_TOLERANCE
    gaps = np.diff(np.array([plane.position for plane in distinct]) @ normal).tolist()
    declared = abs(float(frame_value(dataset, 0, "PixelMeasuresSequence", "SpacingBetweenSlices") or 0))
    derived = any(nested(dataset, "PerFrameFunctionalGroupsSequence", "DerivationImageSequence"))
    thickness = declared or planes[0].thickness or 0
    # Thick frames on every second or third slice are a coarser grid, not an outline that skips slices.
    coarser = bool(gaps) and 1.5 * grid.spacing[2] < min(gaps) < (1 + SLICE_TOLERANCE) * thickness
    if on_slices and (derived or not declared) and not coarser:
        return (np.round(depth) - depth) * grid.spacing[2] * np.sign(alignment), float(grid.spacing[2])
    # Empty frames are left out, so a gap between frames is only an upper bound on their step.
    if not (bounds := [size for size in (thickness, *gaps) if size]):
        raise Unusable("the SEG is on another grid and does not say how thick its frames are")
    step = min(bounds)
    if gaps and min(gaps) < 1.5 * step:
        step = float(np.mean([gap for gap in gaps if gap < 1.5 * step]))
    along = positions @ normal - (positions @ normal).min()
    drift = np.round(along / step) * step - along
    return np.where(np.abs(drift) <= SLICE_TOLERANCE * step, drift, 0), step


def place(slabs: list[Slab], grid: Grid) -> tuple[Mask, list[Note]]:
    """The image voxels whose centres fall in a filled voxel of any slab."""
    if not slabs:
        raise Unusable("the ROI is empty: it has no filled voxel")
    size = np.array(grid.size)
    reach = np.array([_reach(slab.grid, grid) for slab in slabs])
    low, high = (np.clip(bound, 0, size).astype(np.int64) for bound in (reach[:, 0], reach[:, 1]))
    start = low.min(axis=0)
    voxels = np.zeros((high.max(axis=0) - start)[::-1], bool)
    for slab, first, last in zip(slabs, low, high, strict=True):
        x, y = np.arange(first[0], last[0]), np.arange(first[1], last[1])[:, np.newaxis]
        corner = slab.grid.to_index(grid.origin) + 0.5 + _TIE
        steps = (grid.direction * grid.spacing).T @ slab.grid.direction / slab.grid.spacing
        for z in range(first[2], last[2]):
            index = [
                np.floor(c + x * dx + y * dy + z * dz).astype(np.int64)
                for c, dx, dy, dz in zip(corner, *steps, strict=True)
            ]
            within = np.logical_and.reduce([(i >= 0) & (i < n) for i, n in zip(index, slab.grid.size, strict=True)])
            target = voxels[
                z - start[2],
                first[1] - start[1] : last[1] - start[1],
                first[0] - start[0] : last[0] - start[0],
            ]
            target[within] |= slab.voxels[index[2][within], index[1][within], index[0][within]]
    clipped = any(
        _leaves(slab, grid) for slab, (a, b) in zip(slabs, reach, strict=True) if (a < 0).any() or (b > size).any()
    )
    if clipped and not voxels.any():
        raise Unusable("the ROI lies outside the image")
    notes = [CLIPPED] if clipped else []
    if not _same_lattice(slabs[0].grid, grid):
        notes.append(Note("another_grid", "the mask was on another grid; each voxel took the value at its centre"))
    return Mask.trimmed(voxels, start[::-1]), notes


def _reach(own: Grid, grid: Grid) -> Floats:
    """The first and one past the last image index that a slab can cover."""
    corners = np.array(list(itertools.product(*[(-0.5, count - 0.5) for count in own.size])))
    indices = grid.to_index(own.to_points(corners))
    return np.array([np.ceil(indices.min(axis=0) - 0.01), np.floor(indices.max(axis=0) + 0.01) + 1])


def _leaves(slab: Slab, grid: Grid) -> bool:
    indices = grid.to_index(slab.grid.to_points(np.argwhere(slab.voxels)[:, ::-1]))
    return bool((indices < -0.501).any() or (indices > np.array(grid.size) - 0.499).any())


def _same_lattice(own: Grid, grid: Grid) -> bool:
    indices = grid.to_index(own.to_points(np.vstack([np.zeros(3), np.eye(3)])))
    one_voxel_apart = np.allclose(np.abs(indices[1:] - indices[0]).sum(axis=1), 1, atol=0.01)
    return bool(one_voxel_apart and np.allclose(indices, np.round(indices), atol=SLICE_TOLERANCE))

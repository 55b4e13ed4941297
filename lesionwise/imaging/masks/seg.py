"""DICOM SEG to masks. Frames are mapped through patient space, whatever their grid."""

import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.parsing import frame_value, nested, planes_of
from lesionwise.imaging.dicom.pixels import decode
from lesionwise.imaging.dicom.stack import Stack
from lesionwise.imaging.geometry import (
    NO_FILLED_VOXEL,
    SLICE_TOLERANCE,
    TIE,
    EmptyRoi,
    Grid,
    Mask,
    Plane,
    bounding_box,
    direction_of,
    sort_planes,
)
from lesionwise.imaging.masks.sections import join_sections
from lesionwise.imaging.notes import Note
from lesionwise.support.arrays import Bools, Floats

CLIPPED = Note("clipped", "clipped by the edge of the image")
PAST_AN_END = Note("clipped", "clipped by the first or last slice of the image")


@dataclass(frozen=True)
class Slab:
    """A block of mask voxels on a grid of its own."""

    voxels: Bools
    grid: Grid


def read_segments(dataset: Dataset, numbers: Collection[int], stack: Stack) -> dict[int, list[Slab]]:
    """The filled part of every frame of the given segments."""
    kind = dataset.get("SegmentationType", "BINARY")
    threshold = int(dataset.get("MaximumFractionalValue") or 255) / 2 if kind == "FRACTIONAL" else 1
    planes = planes_of(dataset)
    moves, step = _frame_moves(dataset, planes, stack)
    direction = direction_of(planes[0].orientation)
    slabs: dict[int, list[Slab]] = {number: [] for number in numbers}
    for frame, (plane, pixels) in enumerate(zip(planes, decode(dataset), strict=True)):
        if kind == "LABELMAP":
            filled = {number: pixels == number for number in np.unique(pixels).tolist() if number in slabs}
        else:
            number = frame_value(dataset, frame, "SegmentIdentificationSequence", "ReferencedSegmentNumber")
            if number is None:
                raise Unusable("a SEG frame does not say which segment it belongs to")
            filled = {number: pixels >= threshold} if number in slabs else {}
        for number, inside in filled.items():
            if inside.any():
                rows, columns = bounding_box(inside)
                spacing = np.array([*plane.spacing, step])
                shift = [columns.start * spacing[0], rows.start * spacing[1], 0]
                block = inside[np.newaxis, rows, columns].copy()
                origin = plane.position + moves[frame] + direction @ shift
                slabs[number].append(Slab(block, Grid(block.shape[::-1], spacing, origin, direction)))
    return slabs


def _frame_moves(dataset: Dataset, planes: list[Plane], stack: Stack) -> tuple[Floats, float]:
    """How far to move each frame, to take out jitter and follow its slice, and how thick a frame is."""
    grid = stack.grid
    distinct = [planes[group[0]] for group in sort_planes(planes)]
    normal = direction_of(planes[0].orientation)[:, 2]
    positions = np.array([plane.position for plane in planes])
    alignment = normal @ grid.direction[:, 2]
    depth = grid.to_index(positions)[:, 2]
    nearest = [stack.nearest(at) for at in depth]
    acquired = np.abs(stack.depths[nearest] - depth) <= 2 * SLICE_TOLERANCE
    slices = np.where(acquired, stack.depths[nearest], np.round(depth))
    on_slices = abs(alignment) > 0.9999 and np.abs(depth - slices).max() <= SLICE_TOLERANCE
    gaps = np.diff(np.array([plane.position for plane in distinct]) @ normal).tolist()
    declared = abs(float(frame_value(dataset, 0, "PixelMeasuresSequence", "SpacingBetweenSlices") or 0))
    derived = any(nested(dataset, "PerFrameFunctionalGroupsSequence", "DerivationImageSequence"))
    thickness = declared or planes[0].thickness or 0
    # Thick frames on every second or third slice are a coarser grid, not an outline that skips slices.
    skips = all(itertools.starmap(stack.has_slice_between, itertools.pairwise(np.unique(slices))))
    coarser = bool(gaps) and skips and min(gaps) < (1 + SLICE_TOLERANCE) * thickness
    if on_slices and (derived or not declared or not stack.is_even) and not coarser:
        moves = np.column_stack([stack.nudges[nearest] * acquired[:, np.newaxis], slices - depth])
        return moves * grid.spacing @ grid.direction.T, float(grid.spacing[2])
    # Empty frames are left out, so a gap between frames is only an upper bound on their step.
    if not (bounds := [size for size in (thickness, *gaps) if size]):
        raise Unusable("the SEG is on another grid and does not say how thick its frames are")
    step = min(bounds)
    if gaps and min(gaps) < 1.5 * step:
        step = float(np.mean([gap for gap in gaps if gap < 1.5 * step]))
    along = positions @ normal - (positions @ normal).min()
    drift = np.round(along / step) * step - along
    return np.outer(np.where(np.abs(drift) <= SLICE_TOLERANCE * step, drift, 0), normal), step


def place_frames(slabs: list[Slab], stack: Stack, *, saw_gaps: bool = False) -> tuple[Mask, list[Note]]:
    """As `place`. Frames that were drawn on unevenly spaced slices are interpolated, as those slices were."""
    grid = stack.grid
    if stack.is_even or not slabs:
        return place(slabs, grid)
    frame_grid = slabs[0].grid
    origins = grid.to_index(np.array([slab.grid.origin for slab in slabs]))
    depths = [stack.depths[stack.nearest(z)] if stack.has_slice_at(z) else np.round(z) for z in origins[:, 2]]
    one_slice_thick = np.isclose(
        abs(frame_grid.direction[:, 2] @ grid.direction[:, 2]) * frame_grid.spacing[2], grid.spacing[2], 1e-3
    )
    if not (one_slice_thick and np.allclose(depths, origins[:, 2], atol=SLICE_TOLERANCE)):
        return place(slabs, grid)
    # Placed one on top of another, which gives each frame's pixels on the grid's rows and columns.
    planes, origins[:, 2] = np.unique(depths, return_inverse=True)
    packed, notes = place(
        [Slab(s.voxels, replace(s.grid, origin=at)) for s, at in zip(slabs, grid.to_points(origins), strict=True)],
        replace(grid, size=(*grid.size[:2], len(planes))),
    )
    sections = dict(zip(planes[packed.box[0]].tolist(), packed.voxels, strict=True))
    clipped = clipping(np.outer(planes, [0, 0, 1]), grid)
    with unless_outside(clipped):
        return join_sections(sections, packed.start[:0:-1], stack, None, saw_gaps=saw_gaps), notes + clipped


def place(slabs: list[Slab], grid: Grid) -> tuple[Mask, list[Note]]:
    """The image voxels whose centres fall in a filled voxel of any slab."""
    if not slabs:
        raise EmptyRoi(NO_FILLED_VOXEL)
    size = np.array(grid.size)
    reach = np.array([_reach(slab.grid, grid) for slab in slabs])
    low, high = (np.clip(bound, 0, size).astype(np.int64) for bound in (reach[:, 0], reach[:, 1]))
    start = low.min(axis=0)
    voxels = np.zeros((high.max(axis=0) - start)[::-1], bool)
    for slab, first, last in zip(slabs, low, high, strict=True):
        x, y = np.arange(first[0], last[0]), np.arange(first[1], last[1])[:, np.newaxis]
        corner = slab.grid.to_index(grid.origin) + 0.5 + TIE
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
    at_edges = [slab for slab, (a, b) in zip(slabs, reach, strict=True) if (a < 0).any() or (b > size).any()]
    notes = list(dict.fromkeys(note for slab in at_edges for note in clipping(_centres(slab, grid), grid)))
    with unless_outside(notes):
        mask = Mask.trimmed(voxels, start[::-1])
    if not _same_lattice(slabs[0].grid, grid):
        notes.append(Note("another_grid", "the mask was on another grid; each voxel took the value at its centre"))
    return mask, notes


def clipping(indices: Floats, grid: Grid) -> list[Note]:
    """Notes on the sides of the image that some of these x, y, z indices lie beyond."""
    beyond = ((indices < -0.501) | (indices > np.array(grid.size) - 0.499)).any(axis=0)
    return [note for note, applies in ((CLIPPED, beyond[:2].any()), (PAST_AN_END, beyond[2])) if applies]


@contextmanager
def unless_outside(clipped: list[Note]) -> Iterator[None]:
    """An ROI that is empty only for being clipped is a lost lesion."""
    try:
        yield
    except EmptyRoi:
        if clipped:
            raise Unusable("the ROI lies outside the image") from None
        raise


def _reach(slab_grid: Grid, grid: Grid) -> Floats:
    """The first and one past the last image index that a slab can cover."""
    corners = np.array(list(itertools.product(*[(-0.5, count - 0.5) for count in slab_grid.size])))
    indices = grid.to_index(slab_grid.to_points(corners))
    return np.array([np.ceil(indices.min(axis=0) - 0.01), np.floor(indices.max(axis=0) + 0.01) + 1])


def _centres(slab: Slab, grid: Grid) -> Floats:
    return grid.to_index(slab.grid.to_points(np.argwhere(slab.voxels)[:, ::-1]))


def _same_lattice(slab_grid: Grid, grid: Grid) -> bool:
    indices = grid.to_index(slab_grid.to_points(np.vstack([np.zeros(3), np.eye(3)])))
    one_voxel_apart = np.allclose(np.abs(indices[1:] - indices[0]).sum(axis=1), 1, atol=0.01)
    return bool(one_voxel_apart and np.allclose(indices, np.round(indices), atol=SLICE_TOLERANCE))

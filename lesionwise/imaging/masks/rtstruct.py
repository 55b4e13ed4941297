"""RTSTRUCT contours to masks: a voxel is inside when its centre is."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from more_itertools import split_when
from pydicom import Dataset

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.parsing import is_whole, nested
from lesionwise.imaging.dicom.stack import Stack, snapped
from lesionwise.imaging.geometry import EmptyRoi, Grid, Mask
from lesionwise.imaging.masks.polygons import fill, fill_union
from lesionwise.imaging.masks.sections import join_sections
from lesionwise.imaging.masks.seg import Slab, clipping, place, unless_outside
from lesionwise.imaging.notes import Note
from lesionwise.support import limits
from lesionwise.support.arrays import Bools, Floats, Ints

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR")
_OPEN = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")
_SAME_PLANE = 0.1  # of the slice step
_ON_SLICE = 0.25  # of the slice step
_WIDEST_PITCH_MM = 15.5
_WIDEST_PAIR_MM = 10.5  # two contours alone show no regular step, and may be two nodules

Filler = Callable[[list[Floats], Ints, Ints], Bools]


def contour_mask(dataset: Dataset, number: int, stack: Stack, *, saw_gaps: bool = False) -> tuple[Mask, list[Note]]:
    """One ROI's mask, with notes. `saw_gaps` says that it was drawn with the slices that the stack lacks."""
    items = [
        contour
        for roi in nested(dataset, "ROIContourSequence")
        if int(roi.ReferencedROINumber) == number
        for contour in nested(roi, "ContourSequence")
    ]
    contours = _closed_contours(items)
    if not contours:
        if sum(_kind(item) == "OPEN_PLANAR" and int(item.get("NumberOfContourPoints") or 0) > 2 for item in items) > 1:
            raise Unusable("its contours are all open, so they enclose nothing")
        raise EmptyRoi("the ROI is empty: it has no closed contour")
    skipped = len(items) - len(contours)
    notes = [Note("contours_skipped", f"{skipped} open, repeated or degenerate contours skipped")] if skipped else []
    polygons = [stack.grid.to_index(points) for points in contours]
    if not all(np.isfinite(polygon).all() for polygon in polygons):
        raise Unusable("a contour point is not a number")
    filler = fill if any(_kind(item) == "CLOSEDPLANAR_XOR" for item in items) else fill_union
    slant = max(np.ptp(polygon[:, 2]) for polygon in polygons)
    if slant > 1 or (slant > _ON_SLICE and len(_planes(polygons)) > 1):
        mask, more = _oblique(contours, stack.grid, filler)
        return mask, notes + more
    clipped = clipping(np.concatenate(polygons), stack.grid)
    with unless_outside(clipped):
        mask, more = _parallel(polygons, stack, filler, saw_gaps=saw_gaps)
    return mask, notes + clipped + more


def _kind(contour: Dataset) -> str:
    return str(contour.get("ContourGeometricType", "CLOSED_PLANAR"))


def _closed_contours(items: list[Dataset]) -> list[Floats]:
    if not all(map(_is_intact, items)):
        raise Unusable("a contour is damaged")
    # The raw bytes, since pydicom makes an object of each number.
    raw = {
        bytes(item.get_item("ContourData").value or b"").rstrip(b"\0 ")
        for item in items
        if _kind(item) in _CLOSED and "ContourData" in item
    }
    if sum(numbers.count(b"\\") + 1 for numbers in raw) > 3 * limits.CONTOUR_POINTS:
        raise Unusable(f"the ROI is past the limit of {limits.CONTOUR_POINTS:,} contour points")
    try:
        contours = [np.array(numbers.split(b"\\"), float).reshape(-1, 3) for numbers in sorted(raw) if numbers]
    except ValueError:
        raise Unusable("a contour is damaged: its data is not a list of points") from None
    # By its set of points, since XOR would cancel a repeat even if it starts elsewhere or runs backward.
    return list({np.unique(points, axis=0).tobytes(): points for points in contours if len(points) >= 3}.values())


def _is_intact(contour: Dataset) -> bool:
    """Damage must not pass for a degenerate contour, which is skipped."""
    known_type = _kind(contour) in (*_CLOSED, *_OPEN)
    return known_type and is_whole(contour) and ("ContourData" in contour or not contour.get("NumberOfContourPoints"))


def _planes(polygons: list[Floats]) -> dict[float, list[Floats]]:
    """The polygons by z index, in order."""
    by_depth = sorted(((float(polygon[:, 2].mean()), polygon) for polygon in polygons), key=lambda pair: pair[0])
    planes = split_when(by_depth, lambda lower, upper: upper[0] - lower[0] >= _SAME_PLANE)
    return {plane[len(plane) // 2][0]: [polygon for _, polygon in plane] for plane in planes}


def _parallel(polygons: list[Floats], stack: Stack, filler: Filler, *, saw_gaps: bool) -> tuple[Mask, list[Note]]:
    planes, notes = _planes(polygons), []
    if len(planes) > 1 and max(planes) - min(planes) < 1 - 2 * _ON_SLICE:
        closest = min(planes, key=lambda depth: abs(depth - round(depth)))
        planes = {closest: planes[closest]}
        notes.append(Note("close_contours", "its contours all lie within one slice, which took the nearest"))
    drawn = np.array(list(planes))
    acquired = stack.depths[[stack.nearest(depth) for depth in drawn]]
    slices = np.where(np.abs(acquired - drawn) <= _ON_SLICE, acquired, np.floor(drawn + 0.5))
    on_slices = len(drawn) == 1 or (np.abs(slices - drawn).max() <= _ON_SLICE and (np.diff(slices) > 0).all())
    depths = slices if on_slices else snapped(drawn)

    points, size = np.concatenate(polygons)[:, :2], stack.grid.size[:2]
    low = np.clip(np.floor(points.min(axis=0)) - 1, 0, size).astype(np.int64)
    high = np.clip(np.ceil(points.max(axis=0)) + 2, 0, size).astype(np.int64)
    sections = {}
    for depth, outlines in zip(depths.tolist(), planes.values(), strict=True):
        nudge = stack.nudges[stack.nearest(depth)] if stack.has_slice_at(depth) else 0
        sections[depth] = filler([outline[:, :2] + nudge for outline in outlines], low, high)
    pitch = _pitch(sections, stack, on_slices=bool(on_slices))
    if pitch:
        apart = f"{pitch * stack.grid.spacing[2]:.3g} mm apart"
        notes.append(Note("contours_interpolated", f"contours {apart} were interpolated onto the slices"))
    return join_sections(sections, low, stack, pitch, saw_gaps=saw_gaps), notes


def _pitch(sections: dict[float, Bools], stack: Stack, *, on_slices: bool) -> float | None:
    """The usual distance between planes, or None for an ROI that was drawn slice by slice."""
    pairs = list(pairwise(sections))
    if not pairs:
        return None
    gaps = np.sort([high - low for low, high in pairs])
    usual = gaps[(len(gaps) - 1) // 2]
    pitch = float(gaps[(gaps > usual / 1.6) & (gaps < usual * 1.6)].mean())
    strides = sum(stack.has_slice_between(*pair) and (sections[pair[0]] & sections[pair[1]]).any() for pair in pairs)
    is_coarse = strides > len(pairs) / 2
    width = pitch * stack.grid.spacing[2]
    if is_coarse and len(pairs) > 1 and width > _WIDEST_PITCH_MM:
        raise Unusable(f"its contours are {width:.3g} mm apart, which is too wide to bridge")
    if is_coarse and (len(pairs) > 1 or width <= _WIDEST_PAIR_MM):
        return pitch
    if on_slices:
        return None
    return pitch if pitch < 1.6 else 1.0  # parts that lie far apart are each one slice thick


def _oblique(contours: list[Floats], grid: Grid, filler: Filler) -> tuple[Mask, list[Note]]:
    """Filled on a fine grid in the contours' own planes, and sampled from there."""
    spread = np.concatenate([points - points.mean(axis=0) for points in contours])
    axes = np.linalg.eigh(spread.T @ spread).eigenvectors[:, ::-1]  # the last is their normal
    pixel = grid.spacing.min() / 2
    local = [points @ axes for points in contours]
    if max(np.ptp(points[:, 2]) for points in local) > pixel:
        raise Unusable("its contours lie neither in the image's slices nor parallel to one another")
    drawn = np.array(list(_planes([points / pixel / 4 for points in local]))) * pixel * 4
    if len(drawn) == 1:
        raise Unusable("its contours do not lie in the image's slices, and one plane of them has no thickness")
    pitch = np.sort(np.diff(drawn))[(len(drawn) - 2) // 2]
    if pitch > _WIDEST_PITCH_MM:
        raise Unusable(f"its contours are {pitch:.3g} mm apart, which is too wide to bridge")
    spacing = np.array([pixel, pixel, pitch / np.ceil(pitch / pixel / 2)])
    points = np.concatenate(local)
    start = np.array([*(points.min(axis=0)[:2] - pixel / 2), drawn[0] - pitch])
    size = np.ceil((points.max(axis=0) + np.array([pixel, pixel, pitch]) - start) / spacing).astype(np.int64) + 1
    fine = Grid(tuple(size.tolist()), spacing, axes @ start, axes)
    sections = {
        depth: filler(outlines, np.zeros(2, np.int64), size[:2])
        for depth, outlines in _planes([fine.to_index(points) for points in contours]).items()
    }
    solid = join_sections(sections, np.zeros(2, np.int64), Stack.regular(fine), pitch / spacing[2])
    block = Grid(solid.voxels.shape[::-1], spacing, fine.to_points(solid.start[::-1]), axes)
    mask, notes = place([Slab(solid.voxels, block)], grid)
    return mask, [
        *(note for note in notes if note.code == "clipped"),
        Note("contours_interpolated", "contours oblique to the slices were interpolated onto them"),
    ]

"""RTSTRUCT contours to masks: a voxel is inside when its centre is, by the even-odd rule."""

from collections import defaultdict

import numpy as np
from pydicom import Dataset

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom import is_whole, nested
from lesionwise.imaging.geometry import Grid, Mask
from lesionwise.imaging.notes import Note
from lesionwise.support import limits
from lesionwise.support.arrays import Bools, Floats, Ints

CLIPPED = Note("clipped", "clipped by the edge of the image")
_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_OPEN = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")
_SAME_PLANE = 0.1  # of the slice step


def contour_mask(dataset: Dataset, number: int, grid: Grid) -> tuple[Mask, list[Note]]:
    """One ROI's mask, with notes on anything that a user should look at."""
    contours, skipped = _contours(dataset, number)
    if not contours:
        raise Unusable("the ROI is empty: it has no closed contour")
    notes = [Note("contours_skipped", f"{skipped} open, repeated or degenerate contours skipped")] if skipped else []
    polygons = [grid.to_index(points) for points in contours]
    if not all(np.isfinite(polygon).all() for polygon in polygons):
        raise Unusable("a contour point is not a number")
    if max(np.ptp(polygon[:, 2]) for polygon in polygons) > 1:
        raise Unusable("the contours do not lie in the image's slices, so they were drawn on another series")

    points, size = np.concatenate(polygons), np.array(grid.size)
    if (points < -0.501).any() or (points > size - 0.499).any():
        notes.append(CLIPPED)
    low = np.clip(np.floor(points.min(axis=0)), 0, size).astype(np.int64)
    high = np.clip(np.ceil(points.max(axis=0)) + 1, 0, size).astype(np.int64)
    voxels = np.zeros((high - low)[::-1], bool)
    by_slice = _by_slice(polygons)
    for index, on_slice in by_slice.items():
        if low[2] <= index < high[2]:
            voxels[index - low[2]] = fill(on_slice, low[:2], high[:2])
    if CLIPPED in notes and not voxels.any():
        raise Unusable("the ROI lies outside the image")
    if sum(map(len, by_slice.values())) < len(polygons):
        notes.append(
            Note("close_contours", "contours lie closer together than the slices; each slice took the nearest")
        )
    return Mask.trimmed(voxels, low[::-1]), notes


def _contours(dataset: Dataset, number: int) -> tuple[list[Floats], int]:
    items = [
        contour
        for roi in nested(dataset, "ROIContourSequence")
        if int(roi.ReferencedROINumber) == number
        for contour in nested(roi, "ContourSequence")
    ]
    if not all(map(_is_intact, items)):
        raise Unusable("a contour is damaged")
    # The raw bytes, since pydicom makes an object of each number.
    raw = {
        bytes(item.get_item("ContourData").value or b"").rstrip(b"\0 ")
        for item in items
        if item.get("ContourGeometricType", "CLOSED_PLANAR") in _CLOSED and "ContourData" in item
    }
    if sum(numbers.count(b"\\") + 1 for numbers in raw) > 3 * limits.CONTOUR_POINTS:
        raise Unusable(f"the ROI is past the limit of {limits.CONTOUR_POINTS:,} contour points")
    try:
        contours = [np.array(numbers.split(b"\\"), float).reshape(-1, 3) for numbers in sorted(raw) if numbers]
    except ValueError:
        raise Unusable("a contour is damaged: its data is not a list of points") from None
    # By its set of points, since XOR would cancel a repeat even if it starts elsewhere or runs backward.
    contours = list({np.unique(points, axis=0).tobytes(): points for points in contours if len(points) >= 3}.values())
    return contours, len(items) - len(contours)


def _is_intact(contour: Dataset) -> bool:
    """Damage must not pass for a degenerate contour, which is skipped."""
    known_type = contour.get("ContourGeometricType", "CLOSED_PLANAR") in (*_CLOSED, *_OPEN)
    return known_type and is_whole(contour) and ("ContourData" in contour or not contour.get("NumberOfContourPoints"))


def _by_slice(polygons: list[Floats]) -> dict[int, list[Floats]]:
    """Each slice's contours. Of two planes nearest to one slice only the closer counts, or XOR would cancel."""
    nearest = defaultdict(list)
    for polygon in polygons:
        depth = float(polygon[:, 2].mean())
        nearest[int(np.floor(depth + 0.5))].append((depth, polygon))
    chosen = {}
    for index, found in nearest.items():
        closest = min((abs(depth - index), depth) for depth, _ in found)[1]
        chosen[index] = [polygon for depth, polygon in found if abs(depth - closest) < _SAME_PLANE]
    return chosen


def fill(polygons: list[Floats], low: Ints, high: Ints) -> Bools:
    """The pixels from `low` to `high` (x, y) whose centres have an odd number of edges to their left."""
    x0, y0 = np.concatenate(polygons).T[:2]
    x1, y1 = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons]).T[:2]
    # Each edge runs upward, so that both directions of a keyhole's channel cross at the same place.
    x0, y0, x1, y1 = np.where(y0 <= y1, [x0, y0, x1, y1], [x1, y1, x0, y0])
    first, last = (np.clip(np.ceil(y), low[1], high[1]).astype(np.int64) for y in (y0, y1))
    spans = last - first
    if spans.sum() > limits.CONTOUR_CROSSINGS:
        raise Unusable(f"a slice's contours are past the limit of {limits.CONTOUR_CROSSINGS:,} row crossings")
    edge = np.repeat(np.arange(len(spans)), spans)
    rows = first[edge] + np.arange(len(edge)) - (np.cumsum(spans) - spans)[edge]
    crossings = x0[edge] + (rows - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    columns = np.clip(np.ceil(crossings), low[0], high[0]).astype(np.int64)
    width, height = high - low
    flips = np.bincount((rows - low[1]) * (width + 1) + columns - low[0], minlength=height * (width + 1))
    return np.asarray(flips.reshape(height, width + 1).cumsum(axis=1)[:, :-1] % 2 == 1)

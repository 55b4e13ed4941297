"""The pixels inside the outlines of one plane. Points are x, y pixel indices."""

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.support import limits
from lesionwise.support.arrays import Bools, Floats, Ints

_ON_EDGE = 0.1  # of a pixel: a hole may touch its outline, and their points are rounded
_POINTS_TRIED = 64
_PAIRS_TRIED = 2**21  # of a point and a side, which bounds the memory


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


def fill_union(polygons: list[Floats], low: Ints, high: Ints) -> Bools:
    """As `fill`, but only an outline that lies within another is a hole in it. Outlines that cross add up."""
    even_odd = fill(polygons, low, high)
    if len(polygons) == 1:
        return even_odd
    polygons = sorted((polygon[:, :2] for polygon in polygons), key=_area)
    lows = np.clip(np.ceil([polygon.min(axis=0) for polygon in polygons]), low, high).astype(np.int64)
    highs = np.clip(np.floor([polygon.max(axis=0) for polygon in polygons]) + 1, lows, high).astype(np.int64)
    filled = [fill([polygon], start, stop) for polygon, start, stop in zip(polygons, lows, highs, strict=True)]
    if sum(map(np.count_nonzero, filled)) == np.count_nonzero(even_odd):  # none overlap
        return even_odd

    def box(index: int, origin: Ints) -> tuple[slice, ...]:
        return tuple(map(slice, (lows[index] - origin)[::-1], (highs[index] - origin)[::-1]))

    solids = [pixels.copy() for pixels in filled]
    within: list[set[int]] = []
    for outer, polygon in enumerate(polygons):
        boxed = (lows[:outer] >= lows[outer] - 1).all(axis=1) & (highs[:outer] <= highs[outer] + 1).all(axis=1)
        within.append({inner for inner in np.flatnonzero(boxed).tolist() if _lies_within(polygons[inner], polygon)})
        for hole in within[outer].difference(*(within[inner] for inner in within[outer])):
            cut = np.zeros(np.add(solids[outer].shape, 2), bool)
            cut[box(hole, lows[outer] - 1)] = solids[hole]
            solids[outer] &= ~cut[1:-1, 1:-1]
    union = np.zeros_like(even_odd)
    for outermost in set(range(len(polygons))).difference(*within):
        union[box(outermost, low)] |= solids[outermost]
    return union


def _area(polygon: Floats) -> float:
    x, y = polygon.T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)


def _lies_within(inner: Floats, outer: Floats) -> bool:
    """Whether some of a sample of its corners and the middles of its sides are inside, and none is outside."""
    points = np.concatenate([inner, (inner + np.roll(inner, 1, axis=0)) / 2])
    tried = np.clip(_PAIRS_TRIED // len(outer), 2, _POINTS_TRIED)
    x, y = np.moveaxis(points[:: max(len(points) // tried, 1), np.newaxis] - outer, 2, 0)  # from each corner
    dx, dy = (np.roll(outer, -1, axis=0) - outer).T
    along = np.clip((x * dx + y * dy) / np.maximum(dx**2 + dy**2, 1e-12), 0, 1)
    off_edge = np.hypot(x - along * dx, y - along * dy).min(axis=1) > _ON_EDGE
    to_the_left = ((y >= 0) != np.roll(y >= 0, -1, axis=1)) & ((x * dy - y * dx) * dy > 0)
    return bool(off_edge.any() and (to_the_left.sum(axis=1) % 2)[off_edge].all())

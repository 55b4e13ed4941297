"""A lesion known on some parallel planes, filled in on the slices of a grid."""

from itertools import pairwise

import numpy as np
from more_itertools import split_when

from lesionwise.imaging.dicom.stack import Stack, snapped
from lesionwise.imaging.geometry import Mask
from lesionwise.support.arrays import Bools, Floats, Ints

_SKIP = 1.6  # times the usual distance between planes: a plane has been left out


def join_sections(
    sections: dict[float, Bools], corner: Ints, stack: Stack, pitch: float | None, *, saw_gaps: bool = False
) -> Mask:
    """`sections` are by z index, in a box that starts at `corner` (x, y).

    They are `pitch` apart, or with none were drawn slice by slice; `saw_gaps` says that this included the
    slices that the stack lacks. Past its last section a lesion tapers to nothing at the next plane.
    """
    known = dict(sections)
    empty = np.zeros_like(next(iter(sections.values())))
    runs = split_when(
        sorted(sections), lambda low, high: stack.has_slice_between(low, high) and high - low > _SKIP * (pitch or 0)
    )
    saw_gaps = saw_gaps or not all(map(stack.has_slice_at, sections))
    on_lattice = not (stack.depths % 1).any()
    for run in runs:
        if pitch or (saw_gaps and on_lattice):
            ends = np.array([run[0] - (pitch or 1), run[-1] + (pitch or 1)])
        else:
            below, above = stack.depths[stack.depths < run[0]], stack.depths[stack.depths > run[-1]]
            ends = np.array([below[-1] if below.size else run[0] - 1, above[0] if above.size else run[-1] + 1])
        known = dict.fromkeys(snapped(ends).tolist(), empty) | known
    first = max(int(np.ceil(min(known))), 0)
    stop = min(int(np.floor(max(known))) + 1, stack.grid.size[2])
    voxels = np.zeros((max(stop - first, 0), *empty.shape), bool)
    for low, high in pairwise(sorted(known)):
        slices = np.arange(max(np.ceil(low), first), min(np.ceil(high), stop)).astype(np.int64)
        voxels[slices - first] = _between(known[low], known[high], (slices - low) / (high - low))
    return Mask.trimmed(voxels, (first, *corner[::-1]))


def _between(below: Bools, above: Bools, shares: Floats) -> Bools:
    """Shapes blended by distance from their edges, with areas that change linearly, so that volume is kept."""
    blends = np.zeros((len(shares), *below.shape), bool)
    blends[shares == 0] = below
    either = np.argwhere(below | above)
    if not (shares.any() and either.size):
        return blends
    rows, columns = either.T
    depth_below, depth_above = (_depth_inside(section)[rows, columns] for section in (below, above))
    off_centre = 1e-6 * np.hypot(*(either - either.mean(axis=0)).T)  # so that ties favour no side
    for index in np.flatnonzero(shares):
        share = shares[index]
        area = round((1 - share) * below.sum() + share * above.sum())
        deepest = np.argsort(off_centre - (1 - share) * depth_below - share * depth_above, kind="stable")[:area]
        blends[index, rows[deepest], columns[deepest]] = True
    return blends


def _depth_inside(section: Bools) -> Floats:
    """Each pixel's distance from the edge, negative outside."""
    from scipy.ndimage import distance_transform_edt  # slow to import, and seldom needed

    if not section.any():
        return np.zeros(section.shape)
    framed = np.pad(section, 1)
    signed = np.where(framed, distance_transform_edt(framed) - 0.5, 0.5 - distance_transform_edt(~framed))
    return np.asarray(signed[1:-1, 1:-1])

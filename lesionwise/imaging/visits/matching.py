"""Linking the lesions of two scans by their positions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from lesionwise.imaging.exam import Lesion
from lesionwise.imaging.geometry import Image
from lesionwise.imaging.visits.links import Link, Status
from lesionwise.imaging.visits.registration import Registration, depth_inside
from lesionwise.support.arrays import Floats

_ALLOWANCE_MM = 10  # beside the larger lesion's radius; a shrinking tumour's centre can move by twice this
_TOUCHING_MM = 2
_WELL_INSIDE_MM = 5
_SURE_COST, _MOST_COST, _NEAR_COST = 0.5, 1, 2


@dataclass(frozen=True)
class _Spot:
    """A lesion as a ball, with where it is expected in the other scan."""

    lesion: Lesion
    image: Image
    centre: Floats
    radius: float
    expected: Floats
    is_covered: bool  # by the other scan

    @classmethod
    def of(cls, lesion: Lesion, image: Image, registration: Registration) -> "_Spot":
        grid = image.grid
        centre = grid.to_points((np.argwhere(lesion.mask.voxels).mean(axis=0) + lesion.mask.start)[::-1])
        radius = float(np.cbrt(lesion.mask.count * grid.spacing.prod() * 3 / 4 / np.pi))
        expected = registration.place_of(centre, radius)
        is_covered = depth_inside(registration.later.grid, expected) >= _WELL_INSIDE_MM
        return cls(lesion, image, centre, radius, expected, is_covered)

    def gap_to(self, point: Floats) -> float:
        """From the face of its nearest voxel, or if the point is plainly far, from its centre."""
        mask, grid = self.lesion.mask, self.image.grid
        if (far := np.linalg.norm(point - self.centre)) > np.linalg.norm(
            mask.voxels.shape * grid.spacing[::-1]
        ) + _TOUCHING_MM:
            return float(far)
        offsets = (np.argwhere(mask.voxels) + mask.start)[:, ::-1] - grid.to_index(point)
        return float(np.linalg.norm((abs(offsets) - 0.5).clip(0) * grid.spacing, axis=1).min())

    @property
    def is_cut(self) -> bool:
        """Whether it reaches its scan's edge."""
        mask = self.lesion.mask
        return bool((mask.start == 0).any() or (mask.stop == self.image.grid.shape).any())


def match_by_position(earlier: Image, before: Sequence[Lesion], later: Image, after: Sequence[Lesion]) -> list[Link]:
    """Every lesion of either scan is in a link. If the scans cannot be aligned, none is called new or gone."""
    if not (before or after):
        return []
    registration = Registration.of(earlier, later)
    old = [_Spot.of(lesion, earlier, registration) for lesion in before]
    backward = registration.reversed()
    new = [_Spot.of(lesion, later, backward) for lesion in after]
    distances = cdist(
        np.reshape([spot.expected for spot in old], (-1, 3)), np.reshape([spot.centre for spot in new], (-1, 3))
    )
    costs = distances / (_ALLOWANCE_MM + np.maximum.outer([spot.radius for spot in old], [spot.radius for spot in new]))
    tracked = [
        (a, b)
        for a, b in np.ndindex(costs.shape)
        if before[a].tracking_uid and before[a].tracking_uid == after[b].tracking_uid
    ]
    pairs = _pairs(old, new, costs, tracked)

    links = []
    parents, children = Counter(b for _, b in pairs), Counter(a for a, _ in pairs)
    for a, b in pairs:
        status: Status = "merged" if parents[b] > 1 else "split" if children[a] > 1 else "matched"
        doubts = _doubts(old[a], new[b], status, costs[a, b], before, after, is_tracked=(a, b) in tracked)
        links.append(Link(after[b].name, before[a].name, status, round(float(distances[a, b]), 1), "; ".join(doubts)))
    left = [a for a in range(len(old)) if a not in children], [b for b in range(len(new)) if b not in parents]
    can_tell = not registration.doubt or registration.earlier.is_blank
    for a in left[0]:
        rivals = [new[b] for b in left[1] if costs[a, b] < _NEAR_COST or _same_name(before[a], after[b])]
        links.append(_alone(old[a], Link("", before[a].name, "gone"), rivals, can_tell=can_tell))
    for b in left[1]:
        rivals = [old[a] for a in left[0] if costs[a, b] < _NEAR_COST or _same_name(before[a], after[b])]
        links.append(_alone(new[b], Link(after[b].name, "", "new"), rivals, can_tell=can_tell))
    return [replace(link, doubt="; ".join(filter(None, [registration.doubt, link.doubt]))) for link in links]


def _pairs(old: list[_Spot], new: list[_Spot], costs: Floats, tracked: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Those that share a TrackingUID; then one to one; then each leftover that lies on another lesion."""
    free = np.minimum(costs, _MOST_COST)  # so that a hopeless pair never parts a good one
    for a, b in tracked:
        free[a, :] = free[:, b] = _MOST_COST
    pairs = tracked + [(a, b) for a, b in zip(*linear_sum_assignment(free), strict=True) if free[a, b] < _MOST_COST]
    paired_old, paired_new = {a for a, _ in pairs}, {b for _, b in pairs}
    pairs += [(a, b) for a, spot in enumerate(old) if a not in paired_old for b in _under(spot, new)]
    paired_new |= {b for _, b in pairs}
    pairs += [(a, b) for b, spot in enumerate(new) if b not in paired_new for a in _under(spot, old)]
    return sorted((int(a), int(b)) for a, b in pairs)


def _under(spot: _Spot, others: list[_Spot]) -> list[int]:
    """The other scan's lesion, if any, at this one's expected place."""
    gaps = [other.gap_to(spot.expected) for other in others]
    return [int(np.argmin(gaps))] if min(gaps, default=np.inf) <= _TOUCHING_MM else []


def _doubts(
    old: _Spot,
    new: _Spot,
    status: Status,
    cost: float,
    before: Sequence[Lesion],
    after: Sequence[Lesion],
    *,
    is_tracked: bool,
) -> Iterator[str]:
    if status != "matched" and not is_tracked:
        yield f"it seems to have {status}; check that these are one tumour"
    elif cost > (_MOST_COST if is_tracked else _SURE_COST):
        yield "it is far from where it was expected" + ", though its TrackingUID is the same" * is_tracked
    has_namesake = any(_same_name(old.lesion, other) for other in after) or any(
        _same_name(new.lesion, other) for other in before
    )
    if has_namesake and not (is_tracked or _same_name(old.lesion, new.lesion)):
        yield "their names and positions disagree"
    if old.is_cut or new.is_cut:
        yield "a scan's edge cuts it, so its change in size may be false"


def _alone(spot: _Spot, link: Link, rivals: list[_Spot], *, can_tell: bool) -> Link:
    doubt = f"it may be the other scan's {rivals[0].lesion.name}" if rivals else ""
    status = link.status if spot.is_covered and can_tell else "not_covered"
    return replace(link, status=status, doubt=doubt, place=tuple(spot.expected.round(1).tolist()))


def _same_name(first: Lesion, second: Lesion) -> bool:
    return first.roi.casefold() == second.roi.casefold()

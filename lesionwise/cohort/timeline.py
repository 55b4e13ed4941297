"""One patient's lesions over time, and their response by rules like RECIST 1.1's."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from lesionwise.imaging.visits.links import Link

Response = Literal["CR", "PR", "SD", "PD", "NE", "non-CR/non-PD"]
_MOST_TARGETS, _SMALLEST_TARGET_MM = 5, 10
SHRUNK, GROWN, _GROWN_MM = 0.7, 1.2, 5
_ROUNDING = 1e-9  # so that exactly 30% is 30%
_NEW = ""  # in place of a baseline lesion, as the origin of one that came later


class Size(NamedTuple):
    volume: float  # with each voxel counted once among the visit's lesions
    diameter: float


@dataclass(frozen=True)
class Assessment:
    """A row of response.csv. Changes leave out, at both ends, any lesion that a scan does not cover."""

    visit: str
    day: float | None
    lesions: int
    total_volume_mm3: float
    sum_of_diameters_mm: float  # of the targets; NaN if there is none, or one is not covered
    volume_change_percent: float = np.nan
    volume_change_from_nadir_percent: float = np.nan
    diameter_change_percent: float = np.nan
    diameter_change_from_nadir_percent: float = np.nan
    new_lesions: int = 0
    not_covered: int = 0
    response: Response | Literal[""] = ""
    mixed: bool = False


@dataclass(frozen=True)
class Timeline:
    days: dict[str, float | None]  # of the visits that the patient had, in order
    sizes: dict[str, dict[str, Size]]  # by visit and lesion
    links: list[Link]

    @property
    def baseline(self) -> str:
        return next(iter(self.days))

    @cached_property
    def origins(self) -> dict[str, dict[str, set[str]]]:
        """By visit and lesion, the baseline lesions that it comes from: none, if it lies outside that scan."""
        origins = {visit: {name: set[str]() for name in sizes} for visit, sizes in self.sizes.items()}
        origins[self.baseline] = {name: {name} for name in self.sizes[self.baseline]}
        for link in (link for link in self.links if link.lesion):
            earlier = origins[link.earlier_visit][link.earlier_lesion] if link.earlier_lesion else set()
            origins[link.visit][link.lesion] |= {_NEW} if link.status == "new" else earlier
        return origins

    def descendants(self, lesions: set[str], visit: str) -> list[str]:
        return [name for name, origin in self.origins[visit].items() if origin & lesions]

    def unseen(self, visit: str) -> set[str]:
        """The baseline lesions of which this visit does not show the whole."""
        lost = [link for link in self.links if link.visit == visit and link.status == "not_covered" and not link.lesion]
        return set().union(*(self.origins[link.earlier_visit][link.earlier_lesion] for link in lost))

    def volume_ratio(self, visit: str) -> float:
        seen = sorted(self.sizes[self.baseline].keys() - self.unseen(visit))  # a set's order would move the sum
        now = sum(self.sizes[visit][name].volume for name in self.descendants({*seen, _NEW}, visit))
        return now / sum(self.sizes[self.baseline][name].volume for name in seen) if seen else np.nan

    @cached_property
    def targets(self) -> set[str]:
        sizes = self.sizes[self.baseline]
        measurable = [name for name in sorted(sizes) if sizes[name].diameter >= _SMALLEST_TARGET_MM]
        return set(sorted(measurable, key=lambda name: -sizes[name].diameter)[:_MOST_TARGETS])

    def _diameters(self, lesions: set[str], visit: str) -> float:
        """The parts of a split lesion are summed, and merged ones are measured once."""
        return sum(self.sizes[visit][name].diameter for name in self.descendants(lesions, visit))

    @cached_property
    def assessments(self) -> dict[str, Assessment]:
        return {assessment.visit: assessment for assessment in self._assess()}

    def _assess(self) -> Iterator[Assessment]:
        first = nadir = self._diameters(self.targets, self.baseline)
        lowest_ratio, was_clear = 1.0, False
        for visit, day in self.days.items():
            sizes, unseen = self.sizes[visit], self.unseen(visit)
            seen_sum = self._diameters(self.targets, visit)
            whole_sum = seen_sum if self.targets and not unseen & self.targets else np.nan
            totals = visit, day, len(sizes), sum(size.volume for size in sizes.values()), whole_sum
            if visit == self.baseline:
                yield Assessment(*totals)
                continue
            ratio, new = self.volume_ratio(visit), sum(origin == {_NEW} for origin in self.origins[visit].values())
            has_grown = seen_sum >= max(GROWN * nadir, nadir + _GROWN_MM) - _ROUNDING
            response: Response
            if new or has_grown or (was_clear and self.descendants(set(self.sizes[self.baseline]), visit)):
                response = "PD"
            elif not (sizes or unseen):
                response = "CR"
            elif not self.targets:
                response = "NE" if unseen else "non-CR/non-PD"
            elif np.isnan(whole_sum):
                response = "NE"
            else:
                response = "PR" if whole_sum <= SHRUNK * first + _ROUNDING else "SD"
            yield Assessment(
                *totals,
                _percent(ratio, 1),
                _percent(ratio, lowest_ratio),
                _percent(whole_sum, first),
                _percent(whole_sum, nadir),
                new,
                sum(link.visit == visit and link.status == "not_covered" for link in self.links),
                response,
                self._is_mixed(visit, unseen, new),
            )
            nadir, lowest_ratio = float(np.fmin(nadir, whole_sum)), float(np.fmin(lowest_ratio, ratio))
            was_clear |= response == "CR"

    def _is_mixed(self, visit: str, unseen: set[str], new: int) -> bool:
        ratios = []
        for name in self.sizes[self.baseline].keys() - unseen:
            together = {name}.union(*(self.origins[visit][own] for own in self.descendants({name}, visit))) - {_NEW}
            ratios.append(self._diameters(together, visit) / self._diameters(together, self.baseline))
        has_shrunk = any(ratio <= SHRUNK + _ROUNDING for ratio in ratios)
        return has_shrunk and (new > 0 or any(ratio >= GROWN - _ROUNDING for ratio in ratios))


def _percent(value: float, reference: float) -> float:
    return 100 * (value / reference - 1) if reference else np.nan

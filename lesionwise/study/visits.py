"""The keys that name a cohort's visits, and which scan counts for each."""

from collections.abc import Collection
from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from lesionwise.errors import InputError, some
from lesionwise.study.sections import Section
from lesionwise.support import limits


class Visit(Section):
    day: Annotated[float, Field(allow_inf_nan=False)] | None = None
    within: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None

    @property
    def last_day(self) -> float | None:
        return None if self.day is None else self.day + (self.within or 0)


def _by_name(given: Any) -> Any:
    """Visits that a table names need no keys, so a list of names will do."""
    given = (
        dict.fromkeys(given)
        if isinstance(given, list | tuple) and all(isinstance(n, str | int) for n in given)
        else given
    )
    return {str(name): keys or {} for name, keys in given.items()} if isinstance(given, dict) else given


def _in_order(visits: dict[str, Visit]) -> dict[str, Visit]:
    if len({name.strip().casefold() for name in visits} - {""}) < len(visits):
        raise ValueError("each needs a name of its own, whatever the letter case")
    dated = [(name, visit.day, visit.within or 0) for name, visit in visits.items() if visit.day is not None]
    for (first, day, within), (second, next_day, next_within) in pairwise(dated):
        if next_day - next_within <= day + within:
            raise ValueError(
                f"the window of {second!r} must start after that of {first!r} ends, on day {day + within:g}"
            )
    return visits


# In order. The first is the baseline.
Visits = Annotated[
    dict[str, Visit], Field(max_length=limits.VISITS), BeforeValidator(_by_name), AfterValidator(_in_order)
]


def require_windows(visits: Visits) -> None:
    """For scans that are known by their day, and not by a visit's name."""
    if vague := [name for name, visit in list(visits.items())[1:] if visit.day is None or visit.within is None]:
        raise InputError(f"visits: scans are known by their day here, so {some(vague)} needs `day` and `within`")


def days_that_count(days: Collection[float], visits: Visits) -> dict[str, float]:
    """By visit, the nearest of these days in its window, and of two as near the earlier."""
    chosen = {}
    for name, visit in visits.items():
        by_distance = sorted((abs(day - (visit.day or 0)), day) for day in days)
        if by_distance and by_distance[0][0] <= (visit.within or 0):
            chosen[name] = by_distance[0][1]
    return chosen

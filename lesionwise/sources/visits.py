"""Parting a patient's files by visit, so that each visit is read and cached by itself."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import pandas as pd

from lesionwise.errors import Exclusion, Transient, Unusable
from lesionwise.sources.patient import PatientFiles, When
from lesionwise.study.visits import Visits, days_that_count, require_windows
from lesionwise.support.grouping import group
from lesionwise.tables.cells import fold
from lesionwise.tables.reading import Table
from lesionwise.tables.values import numbers

Files = TypeVar("Files", bound=PatientFiles)


def by_day(patient_id: str, days: Collection[float], visits: Visits) -> tuple[dict[float, When], list[Exclusion]]:
    """The visit of each day that counts, and an exclusion for each other. Raises Unusable if none is the baseline."""
    chosen = days_that_count(days, visits)
    passed_over = [
        Exclusion(
            patient_id, "", "selection", "the scan is in no visit's window, or another is nearer", visit=f"day {day:g}"
        )
        for day in sorted(set(days) - set(chosen.values()))
    ]
    return {when.day or 0: when for when in _in_order(chosen, visits)}, passed_over


def by_name(
    patient_id: str, days: Mapping[str, float | None], visits: Visits
) -> tuple[dict[str, When], list[Exclusion]]:
    """The same for visits that a table names, by the name in lower case. One with no day has its visit's."""
    chosen = {
        name: visit.day if days[fold(name)] is None else days[fold(name)]
        for name, visit in visits.items()
        if fold(name) in days
    }
    unknown = [
        Exclusion(patient_id, "", "selection", "the cohort's `visits` has no visit of this name", visit=name)
        for name in sorted(days.keys() - set(map(fold, visits)))
    ]
    return {fold(when.visit): when for when in _in_order(chosen, visits)}, unknown


def _in_order(days: Mapping[str, float | None], visits: Visits) -> list[When]:
    baseline = next(iter(visits))
    if baseline not in days:
        raise Unusable(f"there is no baseline: no scan is of the visit {baseline!r}")
    known = [day for day in days.values() if day is not None]
    if known != sorted(set(known)):
        raise Unusable("two visits are on the same day, or their days are not in the order of `visits`")
    return [When(name, day, name != baseline) for name, day in days.items()]


def parted(
    patients: Sequence[Files], split: Callable[[Files], Iterable[Files | Exclusion]]
) -> tuple[list[Files], list[Exclusion]]:
    """Every patient's visits, and what was left out."""

    def items(patient: Files) -> Iterator[Files | Exclusion]:
        try:
            yield from list(split(patient))
        except (Unusable, Transient) as error:
            yield Exclusion(patient.patient_id, "", "selection", str(error), isinstance(error, Transient))

    found = [item for patient in patients for item in items(patient)]
    return [item for item in found if not isinstance(item, Exclusion)], [e for e in found if isinstance(e, Exclusion)]


def of_visit(exclusions: Iterable[Exclusion], when: When) -> list[Exclusion]:
    """Without the baseline there is no patient, so what takes all of that takes all of them."""
    return [replace(own, visit=when.visit) if own.lesion or when.is_follow_up else own for own in exclusions]


def visit_columns(table: Table, visit: str | None, day: str | None) -> pd.DataFrame:
    """A table's `visit`, its `day`, or both."""
    columns = pd.DataFrame(index=table.cells.index)
    if visit:
        columns["visit"] = table.text(visit)
    if day:
        columns["day"] = numbers(table, [table.position(day)])[:, 0]
    return columns


def visits_of_rows(ids: pd.Series, columns: pd.DataFrame, visits: Visits) -> tuple[pd.Series, list[Exclusion]]:
    """Each row's `When`, or NaN, from its `visit_columns`; and what was left out."""
    is_named = "visit" in columns
    if not is_named:
        require_windows(visits)
    keys = columns["visit"].map(fold).mask(columns["visit"] == "") if is_named else columns["day"]
    days = columns.reindex(columns=["day"])["day"].tolist()
    whens: dict[Hashable, When | None] = {}
    exclusions = []
    for patient_id, rows in group(zip(ids, ids.index, keys, days, strict=True), lambda row: row[0]).items():
        chosen: Mapping[Any, When]
        try:
            if any(pd.isna(key) for _, _, key, _ in rows):
                raise Unusable(f"one of the patient's rows has no {'visit' if is_named else 'day'}")
            on_days = {
                key: {day for *_, day in own if pd.notna(day)} for key, own in group(rows, lambda row: row[2]).items()
            }
            if is_named:
                chosen, left_out = by_name(
                    patient_id, {key: max(own, default=None) for key, own in on_days.items()}, visits
                )
            else:
                chosen, left_out = by_day(patient_id, on_days.keys(), visits)
        except Unusable as error:
            chosen, left_out = {}, [Exclusion(patient_id, "", "selection", str(error))]
        whens |= {row: chosen.get(key) for _, row, key, _ in rows}
        exclusions += left_out
    return pd.Series(whens, ids.index, object), exclusions

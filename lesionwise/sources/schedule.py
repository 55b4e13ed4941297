"""Which visits a cohort seems to have, for a user who has not yet said."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from lesionwise.errors import Unusable, counted
from lesionwise.imaging.dicom.headers import Header
from lesionwise.sources.dicom_visits import outlined_days
from lesionwise.sources.visits import visit_columns, visits_of_rows
from lesionwise.study import RoiRules
from lesionwise.study.visits import Visit, Visits
from lesionwise.support import limits
from lesionwise.tables.cells import fold
from lesionwise.tables.reading import Table

_BASELINE = r"base ?line|bl|screening|pre([-_ ]?(op|treatment|therapy))?"


def scans_in_dicom(patients: Iterable[list[Header]], rois: str) -> pd.DataFrame:
    """`patient_id` and `day` of each outlined scan of the kind that the patient has most of."""
    rows = []
    for headers in patients:
        with suppress(Unusable):  # a run says why
            days, outlined = outlined_days(headers, RoiRules(rois=rois))
            kinds = sorted({image.modality for _, image, _ in outlined})
            by_kind = [{days[image.series_uid] for _, image, _ in outlined if image.modality == kind} for kind in kinds]
            own = sorted(day for day in max(by_kind, key=len, default=()) if day >= 0)
            rows += [(headers[0].patient_id, float(day - own[0])) for day in own]
    return pd.DataFrame(rows, columns=["patient_id", "day"])


def scans_in_table(table: Table, patient: str, visit: str | None = "visit", day: str | None = "day") -> pd.DataFrame:
    """`patient_id`, and whichever of `visit` and `day` the table has."""
    columns = visit_columns(table, *(name if name and table.has(name) else None for name in (visit, day)))
    return columns.assign(patient_id=table.text(patient)).query("patient_id != ''")


def likely_visits(scans: pd.DataFrame) -> Visits:
    """Empty unless some patient has several."""
    known_by = "visit" if "visit" in scans else "day"
    if known_by not in scans or not (scans.groupby("patient_id")[known_by].nunique() > 1).any():
        return {}
    if known_by == "day":
        days = _busiest_days(scans.dropna().drop_duplicates())
        weeks = [f"week{round(day / 7)}" for day in days]
        names = weeks if len({"week0", *weeks}) > len(days) else [f"day{day}" for day in days]
        return _windows({"baseline": 0, **dict(zip(names, days, strict=True))}) if days else {}
    scans = scans[scans["visit"] != ""]
    names = scans["visit"].groupby(scans["visit"].map(fold)).transform("first")
    if "day" in scans:
        middles = scans["day"].groupby(names).median().round().sort_values()
        if middles.notna().all() and middles.is_unique:
            return _windows({str(name): int(day) for name, day in middles.items()})
    return {name: Visit() for name in sorted(names.unique(), key=_place)}


def is_order_plain(visits: Visits) -> bool:
    """Whether days give it, or names that differ only by a number."""
    patterns = {re.sub(r"\d+", "", fold(name)) for name in visits if not re.fullmatch(_BASELINE, name, re.I)}
    return len(patterns) == 1 or all(visit.day is not None for visit in visits.values())


def _place(name: str) -> tuple[bool, list[int]]:
    return not re.fullmatch(_BASELINE, name, re.I), list(map(int, re.findall(r"\d{1,9}", name)))


def _busiest_days(scans: pd.DataFrame) -> list[int]:
    """Those near which at least a tenth of the followed patients have a scan."""
    scans = scans.sort_values("day")
    later = scans.assign(gap=scans.groupby("patient_id")["day"].diff()).query("gap > 0 and day >= 1")
    days, reach = later["day"].to_numpy(), 0.3 * later["gap"].clip(upper=later["gap"].median()).to_numpy()
    found: list[int] = []
    while len(days) and len(found) < limits.VISITS - 1:
        counts = np.searchsorted(days, days + reach, "right") - np.searchsorted(days, days - reach)
        if counts[best := counts.argmax()] < later["patient_id"].nunique() / 10:
            break
        found.append(round(np.median(days[abs(days - days[best]) <= reach[best]])))
        is_left = abs(days - found[-1]) > 2 * reach[best] + 0.5
        days, reach = days[is_left], reach[is_left]
    return sorted(set(found))


def _windows(days: dict[str, int]) -> Visits:
    """Each follow-up's reaches two fifths of the way to its nearer neighbour."""
    gaps = np.diff([*days.values(), np.inf])
    within = [None, *(int(0.4 * gap) for gap in np.minimum(gaps[:-1], gaps[1:]))]
    return {name: Visit(day=day, within=reach) for (name, day), reach in zip(days.items(), within, strict=True)}


def as_yaml(visits: Visits) -> list[str]:
    lines = ["visits:"]
    for name, visit in visits.items():
        keys = ", ".join(f"{key}: {days:g}" for key, days in visit.model_dump(exclude_none=True).items())
        is_plain = re.fullmatch(r"baseline|[A-Za-z]+[0-9]+", name)
        lines.append(f"  {name if is_plain else json.dumps(name)}: {{{keys}}}")
    return lines


def attendance(scans: pd.DataFrame, visits: Visits) -> str:
    whens, left_out = visits_of_rows(scans["patient_id"], scans.filter(["visit", "day"]), visits)
    patients = scans["patient_id"].groupby(whens.dropna().map(lambda when: when.visit)).nunique()
    each = ", ".join(f"{name} ({patients.get(name, 0):,})" for name in visits)
    outside = f" That leaves out {counted(len(left_out), 'scan')}." if left_out else ""
    return f"The visits seem to be these, with how many patients have each: {each}.{outside}"

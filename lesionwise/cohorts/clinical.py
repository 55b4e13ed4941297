"""The clinical table: one outcome a patient, in days, with any other columns that the study names."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lesionwise.errors import InputError, some
from lesionwise.study import Clinical, Holdout
from lesionwise.tables.ids import patient_key
from lesionwise.tables.reading import Table, fold, read_table
from lesionwise.tables.values import days_between, looks_numeric, numbers

DAYS_IN = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4}


def read_clinical(spec: Clinical, holdout: Holdout | None = None) -> tuple[pd.DataFrame, Table]:
    """Indexed by patient ID, with `time` in days and `event`; either is NaN where the table has none.

    Other columns are `site`, `holdout`, and `covariate:`, `stage:` or `subgroup:` before a column's name.
    """
    follow_up = [name for name in (spec.time, spec.start, spec.end) if name]
    others = [
        *spec.covariates,
        *spec.stage,
        *spec.subgroups,
        *filter(None, [spec.site, holdout.column if holdout else None]),
    ]
    table = read_table(spec.table, [spec.patient, *follow_up, spec.event, *others], spec)
    frame = pd.DataFrame({"time": _days(table, spec), "event": _events(table, spec)})
    has_outcome = frame.notna().all(axis=1)
    for name in spec.covariates:
        frame[f"covariate:{name}"] = _covariate(table, name)
    for name in spec.stage:
        frame[f"stage:{name}"] = _stage(table, name)
    for name in spec.subgroups:
        frame[f"subgroup:{name}"] = categories(table, name)
    if spec.site:
        frame["site"] = categories(table, spec.site)
    if holdout:
        frame["holdout"] = _held_out(table, holdout, has_outcome)
    ids = table.text(spec.patient)
    table.refuse(spec.patient, (ids == "") & has_outcome, "an outcome has no patient ID")
    frame, ids = frame[ids != ""], ids[ids != ""]
    keys = ids.map(patient_key)
    distinct = ~frame.assign(key=keys).duplicated()
    conflicting = keys.isin(keys[distinct][keys[distinct].duplicated()])
    table.refuse(
        spec.patient,
        conflicting.reindex(table.cells.index, fill_value=False),
        "a patient is listed twice with different values",
    )
    if not (frame["time"].notna() & (frame["event"] == 1)).any():
        raise InputError(f"{table.location}: no patient has an event in column {spec.event!r}, and a time")
    return frame[distinct].set_axis(pd.Index(ids[distinct], name="patient_id")), table


def columns_of(clinical: pd.DataFrame, role: str) -> pd.DataFrame:
    """The columns with one role, under their own names."""
    chosen = [name for name in clinical.columns if name.startswith(f"{role}:")]
    return clinical[chosen].rename(columns=lambda name: name.partition(":")[2])


def categories(table: Table, name: str) -> pd.Series:
    return table.values(name).map(fold, na_action="ignore").astype("str")


def _days(table: Table, spec: Clinical) -> pd.Series:
    if spec.start and spec.end:
        days = days_between(table, spec.start, spec.end, spec.date_order)
        table.refuse(spec.end, days < 0, f"the date is before {spec.start!r}")
        return days
    assert spec.time and spec.time_unit
    dates = table.text(spec.time).str.match(r"\d+[-/]\d+[-/]\d+")
    table.refuse(spec.time, dates, "a date; give two date columns as `start` and `end`, in place of `time`")
    days = pd.Series(numbers(table, [table.position(spec.time)])[:, 0], table.cells.index) * DAYS_IN[spec.time_unit]
    table.refuse(spec.time, days < 0, "a negative time (if it marks a missing value, list it under `missing_values`)")
    return days


def _events(table: Table, spec: Clinical) -> pd.Series:
    codes = categories(table, spec.event)
    if spec.event_values is None:
        happened, censored = codes.isin(["1", "true"]), codes.isin(["0", "false"])
        remedy = "not 0, 1, true or false; list the codes that mean the event under `event_values`"
    else:
        happened = _among(table, spec.event, spec.event_values, "event_values")
        # One other code can only mean no event. A third might mean either.
        rest = spec.censored_values or codes[~happened].value_counts().index[:1]
        censored = codes.isin([fold(code) for code in rest])
        remedy = (
            f"an unknown event code; {some(rest)} is taken for no event, so list each other code under "
            "`event_values`, `censored_values` or `missing_values`"
        )
        table.refuse(spec.event, happened & censored, "listed under both `event_values` and `censored_values`")
    table.refuse(spec.event, codes.notna() & ~happened & ~censored, remedy)
    return happened.astype(float).mask(codes.isna())


def _held_out(table: Table, holdout: Holdout, has_outcome: pd.Series) -> pd.Series:
    """A misspelt site, or a gap among named sites, would put held-out patients into training."""
    found = pd.concat([_among(table, holdout.column, [value], "holdout.values") for value in holdout.values], axis=1)
    held_out, blank = found.any(axis=1), table.values(holdout.column).isna()
    if not (held_out | blank).all():  # otherwise the column marks the held-out patients alone
        table.refuse(holdout.column, blank & has_outcome, "no value says whether the patient is held out")
    return held_out


def _among(table: Table, column: str, wanted: Sequence[str], key: str) -> pd.Series:
    codes = categories(table, column)
    found = codes.isin([re.sub(r"^(-?\d+)\.0+$", r"\1", fold(code)) for code in wanted])
    if not found.any():
        raise InputError(
            f"{table.location}: no row of column {column!r} holds {some(wanted)} (`{key}`). "
            f"It holds {some(table.values(column).dropna().unique(), 12)}"
        )
    return found


def _covariate(table: Table, name: str) -> pd.Series:
    """Numbers if it is a measurement, in which a stray word is a mistake; otherwise categories."""
    text = table.values(name).dropna()
    if text.nunique() < 2:
        raise InputError(f"{table.location}: the covariate {name!r} is empty or has one value for everyone")
    numeric = looks_numeric(text)
    if numeric.all() or text[numeric].nunique() > 10:
        return pd.Series(numbers(table, [table.position(name)])[:, 0], table.cells.index)
    return categories(table, name)


def _stage(table: Table, name: str) -> pd.Series:
    """Stages in order, however they are spelt: IIIb, 3B and "Stage IIIB" are all 3.25."""
    codes = categories(table, name)
    parts = codes.str.extract(r"^(?:stage ?|[cpy]*[tnm])?(iv|i{1,3}|\d)([a-d]?)\d?$")
    major = parts[0].map(lambda code: _ROMAN.get(code) or int(code), na_action="ignore").astype(float)
    minor = parts[1].map({"": 0, "a": 0, "b": 0.25, "c": 0.5, "d": 0.75}).astype(float)
    major = major.mask(in_situ := codes.str.fullmatch("[cpy]*tis").fillna(False), 0)
    unassessed = codes.str.fullmatch("[cpy]*[tnm]?x").fillna(False)
    table.refuse(
        name,
        codes.notna() & major.isna() & ~unassessed,
        "not a stage such as IIIb, 2 or T2a (see `missing_values`)",
    )
    return major + np.where(in_situ, 0, minor)


def stage_name(stage: float) -> str:
    return f"{int(stage)}{' bcd'[round(stage % 1 * 4)]}".strip()

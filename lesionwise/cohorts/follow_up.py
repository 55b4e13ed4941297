"""Each patient's time and event, from the clinical table's columns."""

import difflib
import re
from collections.abc import Sequence

import pandas as pd

from lesionwise.errors import InputError, counted, some
from lesionwise.study import Clinical
from lesionwise.tables.dates import read_dates
from lesionwise.tables.reading import Table
from lesionwise.tables.values import among, as_codes, categories, measurements, spellings

DAYS_IN = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
_LONGEST_YEARS = 90
_SAYS_NO = r"\b(?:no|non|not|without|free|alive|living|censored)\b"
_SAYS_EVENT = (
    r"dead|death|died|deceas|expired|passed|relaps|recur|progress|verstorben|d[eé]c[eéè]d|fallecid|overleden|死"
    r"|\b(?:dod|doc|dwd|tot)\b"
)
_SAYS_UNKNOWN = r"unknown|missing|not (?:known|reported|recorded|available)|^(?:unk|\?+|-|-?9+)$"
_YES = {"1", "y", "yes", "t", "true"}


def read_days(table: Table, spec: Clinical) -> pd.Series:
    """Of several `time` or `end` columns, the first that is filled counts."""
    if spec.start and spec.end:
        dates = read_dates(table, [spec.start, *spec.end], spec.date_order)
        columns = {name: dates[name] - dates[spec.start] for name in spec.end}
        negative = f"the date is before {spec.start!r}"
        too_long = f"over {_LONGEST_YEARS} years after {spec.start!r}"
    else:
        assert spec.time and spec.time_unit
        columns = {name: _times(table, name) * DAYS_IN[spec.time_unit] for name in spec.time}
        negative = "a negative time"
        too_long = f"over {_LONGEST_YEARS} years, if `time_unit` is {spec.time_unit}"
    remedy = "(if it marks a missing value, list it under `missing_values`)"
    days = pd.Series(float("nan"), table.cells.index)
    for name, column in columns.items():
        counts = column.where(days.isna())
        table.refuse(name, counts < 0, f"{negative} {remedy}")
        table.refuse(name, counts > _LONGEST_YEARS * DAYS_IN["years"], f"{too_long} {remedy}")
        days = days.fillna(counts)
    return days


def _times(table: Table, name: str) -> pd.Series:
    dates = table.text(name).str.match(r"\d+[-/]\d+[-/]\d+")
    table.refuse(name, dates, "a date; give two date columns as `start` and `end`, in place of `time`")
    times = measurements(table, name)
    fractional = times % 1 > 0
    # A spreadsheet that took 1.230 for a decimal has stored 1.23, beside whole numbers up to 999.
    shrunk = fractional.sum() >= 5 and times[fractional].between(1, 20).all()
    if shrunk and (times >= 100).sum() >= 5 and times.max() < 1000 and not table.format.decimal:
        table.refuse(
            name,
            fractional,
            "only the smallest times have decimals, as when a spreadsheet has taken a thousands mark for a decimal "
            "mark; go back to the original file, or set `decimal` if they are right",
        )
    return times


def read_events(table: Table, spec: Clinical) -> pd.Series:
    codes = categories(table, spec.event)
    if spec.event_values is None:
        codes = codes.str.replace(r"^1[.,]000$", "1", regex=True)
        happened, censored = codes.isin(["1", "true"]), codes.isin(["0", "false"])
        remedy = "not 0, 1, true or false; list the codes that mean the event under `event_values`"
    else:
        happened = among(table, spec.event, spec.event_values, "event_values")
        rest = as_codes(spec.censored_values or []) or _code_for_no_event(codes[~happened], as_codes(spec.event_values))
        censored = codes.isin(rest) | ((table.text(spec.event) == "") & ("" in rest))
        taken = f"{some(rest)} is taken for no event, so " if rest else ""
        remedy = (
            f"an unknown event code; {taken}list each other code under "
            "`event_values`, `censored_values` or `missing_values`"
        )
        table.refuse(spec.event, happened & censored, "listed under both `event_values` and `censored_values`")
    table.refuse(spec.event, codes.notna() & ~happened & ~censored, remedy)
    return happened.astype(float).where(happened | censored)


def _code_for_no_event(others: pd.Series, events: Sequence[str]) -> list[str]:
    """One other code means no event, unless it reads as one more word for the event. A third might mean either."""

    def doubtful(code: str) -> bool:
        if re.search(_SAYS_UNKNOWN, code):
            return True
        if re.search(_SAYS_NO, code.replace("_", " ")):
            return False
        synonym = code in _YES and bool(_YES.intersection(events))
        misspelt = code.isalpha() and bool(difflib.get_close_matches(code, events, cutoff=0.75))
        return synonym or misspelt or bool(re.search(_SAYS_EVENT, code))

    return [code for code in others.value_counts().index[:10] if not doubtful(code)][:1]


def describe_events(table: Table, spec: Clinical, events: pd.Series) -> str:
    """Which codes were taken which way. `events` has one row for each patient."""
    written = spellings(table, spec.event, categories(table, spec.event)).fillna("")[events.index]

    def listed(value: int) -> str:
        codes = written[events == value]
        return f"{some(sorted(set(codes)), 20)} ({counted(len(codes), 'patient')})" if len(codes) else "nothing"

    return f"in the clinical table's column {spec.event!r}, {listed(1)} is the event, and {listed(0)} is censored."


def refuse_one_sided(table: Table, spec: Clinical, outcomes: pd.DataFrame) -> None:
    """Patients without an outcome are left out, which biases every result if it depends on the event.

    `outcomes` are the cohort's, since the table may list others whom the study never uses.
    """
    timed, event = outcomes["time"].notna(), outcomes["event"]
    if (blank := (timed & event.isna()).sum()) > 1 and not (event == 0).any():
        raise InputError(
            f"{table.location}: column {spec.event!r} is empty for {blank} patients who have a time, and nobody is "
            "censored, so only those with the event would be modelled. If an empty cell means no event, give "
            "`event_values`, and `censored_values: ['']`"
        )
    dead, living = ~timed[event == 1], ~timed[event == 0]
    if _differ_plainly(dead, living):
        key, names = ("time", spec.time) if spec.time else ("end", spec.end)
        raise InputError(
            f"{table.location}: {dead.sum()} of {len(dead)} patients with the event have no follow-up time, against "
            f"{living.sum()} of {len(living)} who are censored, so leaving them out would bias every result. If "
            f"their follow-up is in another column than {some(names or [])}, list both, as `{key}: [first, second]`; "
            "the first that is filled counts. If it is truly unknown, remove their rows"
        )


def _differ_plainly(first: pd.Series, second: pd.Series) -> bool:
    """Whether the shares of true differ: by half, or by a tenth and beyond chance."""
    gap = abs(first.mean() - second.mean())
    if not gap >= 0.1:
        return False
    if gap >= 0.5 and first.sum() + second.sum() >= 3:
        return True
    from scipy.stats import fisher_exact

    return bool(fisher_exact([[side.sum(), (~side).sum()] for side in (first, second)]).pvalue < 0.001)

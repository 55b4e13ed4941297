"""Each patient's time and event, or yes or no, from the clinical table's columns."""

import difflib
import re
from collections.abc import Mapping, Sequence

import pandas as pd

from lesionwise.errors import InputError, counted, some
from lesionwise.study.clinical import Outcome
from lesionwise.tables.cells import fold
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


def read_outcomes(table: Table, specs: Mapping[str, Outcome]) -> dict[str, pd.DataFrame]:
    """For each endpoint `event`, with `time` in days and `competing` where it has them. A gap is NaN."""
    outcomes = {}
    for name, spec in specs.items():
        if spec.outcome:
            outcomes[name] = pd.DataFrame({"event": _read_yes_or_no(table, spec.outcome, spec)})
        else:
            outcomes[name] = pd.DataFrame({"time": _read_days(table, spec)}).join(_read_events(table, spec))
    for name, spec in specs.items():
        if spec.competing_endpoint:
            outcomes[name] = _with_competing(outcomes[name], outcomes[spec.competing_endpoint])
    return outcomes


def _with_competing(outcomes: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """A patient without the event who had the other endpoint's event had the competing one, on that day."""
    competed = (outcomes["event"] == 0) & outcomes["time"].notna() & (other["event"] == 1) & other["time"].notna()
    if "competing" in outcomes:
        competed &= outcomes["competing"] == 0
    competing = outcomes["competing"] if "competing" in outcomes else outcomes["event"] * 0
    return outcomes.assign(time=outcomes["time"].mask(competed, other["time"]), competing=competing.mask(competed, 1))


def _read_days(table: Table, spec: Outcome) -> pd.Series:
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


def _read_events(table: Table, spec: Outcome) -> pd.DataFrame:
    assert spec.event
    codes = categories(table, spec.event)
    competed = pd.Series(False, codes.index)
    if spec.competing_values:
        competed = among(table, spec.event, spec.competing_values, "competing_values")
    if spec.event_values is None:
        happened, censored = _ones_and_zeros(codes)
        remedy = "not 0, 1, true or false; list the codes that mean the event under `event_values`"
    else:
        happened = among(table, spec.event, spec.event_values, "event_values")
        listed = as_codes([*spec.event_values, *(spec.competing_values or [])])
        rest = as_codes(spec.censored_values or []) or _code_for_no_event(codes[~happened & ~competed], listed)
        censored = codes.isin(rest) | table.text(spec.event).map(fold).isin(rest)  # even a mark for missing, if listed
        taken = f"{some(rest)} is taken for no event, so " if rest else ""
        remedy = (
            f"an unknown event code; {taken}list each other code under "
            "`event_values`, `censored_values`, `competing_values` or `missing_values`"
        )
        table.refuse(spec.event, happened & censored, "listed under both `event_values` and `censored_values`")
    table.refuse(
        spec.event, competed & (happened | censored), "under `competing_values`, but also an event or censored"
    )
    known = happened | censored | competed
    table.refuse(spec.event, codes.notna() & ~known, remedy)
    events = pd.DataFrame({"event": happened, "competing": competed}).astype(float).where(known, axis=0)
    return events if spec.competing_values else events[["event"]]


def _read_yes_or_no(table: Table, column: str, spec: Outcome) -> pd.Series:
    codes = categories(table, column)
    if spec.positive_values is None:
        yes, no = _ones_and_zeros(codes)
        remedy = "not 0, 1, true or false; list the codes that mean yes under `positive_values`"
    else:
        yes = among(table, column, spec.positive_values, "positive_values")
        others = [code for code in codes[~yes].dropna().unique() if not re.search(_SAYS_UNKNOWN, code)]
        no = codes.isin(as_codes(spec.negative_values or []) or (others if len(others) == 1 else []))
        table.refuse(column, yes & no, "listed under both `positive_values` and `negative_values`")
        remedy = (
            f"a yes or no has two values, and this column has {some(table.values(column).dropna().unique())}; list "
            "each under `positive_values`, `negative_values` or the table's `missing_values`"
        )
    table.refuse(column, codes.notna() & ~yes & ~no, remedy)
    return yes.astype(float).where(yes | no)


def _ones_and_zeros(codes: pd.Series) -> tuple[pd.Series, pd.Series]:
    codes = codes.str.replace(r"^1[.,]000$", "1", regex=True)
    return codes.isin(["1", "true"]), codes.isin(["0", "false"])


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


def describe_codes(table: Table, spec: Outcome, outcomes: pd.DataFrame) -> str:
    """Which codes were taken which way. `outcomes` has one row for each patient."""
    column = str(spec.outcome or spec.event)
    written = spellings(table, column, categories(table, column)).fillna(table.text(column))[outcomes.index]

    def listed(rows: pd.Series) -> str:
        codes = written[rows]
        return f"{some(sorted(set(codes)), 20)} ({counted(len(codes), 'patient')})" if len(codes) else "nothing"

    where, event = f"in the clinical table's column {column!r}", outcomes["event"]
    if spec.outcome:
        return f"{where}, {listed(event == 1)} is yes, and {listed(event == 0)} is no."
    if "competing" not in outcomes:
        return f"{where}, {listed(event == 1)} is the event, and {listed(event == 0)} is censored."
    competed = outcomes["competing"] == 1
    through = f" with the event of {spec.competing_endpoint!r}" if spec.competing_endpoint else ""
    return (
        f"{where}, {listed(event == 1)} is the event, {listed(competed)}{through} competes with it, and "
        f"{listed((event == 0) & ~competed)} is censored."
    )


def refuse_one_sided(table: Table, spec: Outcome, outcomes: pd.DataFrame) -> None:
    """Patients without an outcome are left out, which biases every result if it depends on the event.

    `outcomes` are the cohort's, since the table may list others whom the study never uses.
    """
    if spec.outcome:
        return
    timed, event = outcomes["time"].notna(), outcomes["event"]
    if (blank := (timed & event.isna()).sum()) > 1 and not (event == 0).any():
        column = str(spec.event)
        marks = table.text(column)[table.values(column).isna()].value_counts()
        mark = marks.index[0] if len(marks) else ""
        raise InputError(
            f"{table.location}: column {column!r} is {f'marked {mark!r}' if mark else 'empty'} for {blank} patients "
            "who have a time, and nobody is censored, so only those with the event would be modelled. If that means "
            f"no event, give `event_values`, and `censored_values: [{mark!r}]`"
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


def require_events(table: Table, specs: Mapping[str, Outcome], outcomes: Mapping[str, pd.DataFrame], who: str) -> None:
    """One endpoint with an event is enough, since a thin one does not stop the others."""
    if any((frame.dropna()["event"] == 1).any() for frame in outcomes.values()):
        return
    name, spec = next(iter(specs.items()))
    refuse_one_sided(table, spec, outcomes[name])  # the likelier cause, if it applies
    if spec.outcome:
        raise InputError(f"{table.location}: {who} has a yes in column {spec.outcome!r}")
    raise InputError(
        f"{table.location}: {who} has an event in column {spec.event!r}, and a time "
        f"({outcomes[name]['time'].count()} of {len(outcomes[name])} have a follow-up time)"
    )

"""Each patient's time and event, or yes or no, from the clinical table's columns."""

import difflib
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from lesionwise.errors import counted, some
from lesionwise.study.clinical import Outcome
from lesionwise.tables.dates import read_dates
from lesionwise.tables.reading import Table
from lesionwise.tables.values import among, as_codes, categories, measurements, spellings, split_units

DAYS_IN = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
_SPELT_UNITS = {
    "days": r"d|days?|tagen?|tag|jours?|d[ií]as?|giorn[oi]|dag(?:en|ar)?|dni|день|дн(?:ей|я)?|天|日|일",
    "weeks": r"w|wks?|weeks?|wochen?|semaines?|semanas?|settiman[ae]|weken|нед(?:ел[ьия])?|周|週間?|주",
    "months": r"m|mos?|mons?|mths?|months?|monat(?:en?)?|mois|m[eê]s(?:es|[ei])?|maand(?:en)?|мес|месяца?|месяцев"
    r"|[个個ヶヵかカ]月|개월",
    "years": r"y|yrs?|years?|jahr(?:en?)?|ans?|a[ñn]os?|ann[oi]|jaar|лет|года?|年|년",
}
_LONGEST_YEARS = 90
_SAYS_NO = r"\b(?:no|non|not|without|free|alive|living|censored)\b"
_SAYS_EVENT = (
    r"dead|death|died|deceas|expired|passed|relaps|recur|progress|verstorben|d[eé]c[eéè]d|fallecid|overleden|死"
    r"|\b(?:dod|doc|dwd|tot)\b"
)
_SAYS_UNKNOWN = r"unknown|missing|not (?:known|reported|recorded|available)|^(?:unk|\?+|-|-?9+)$"
_YES = {"1", "y", "yes", "t", "true"}


@dataclass(frozen=True)
class Endpoint:
    """One outcome, for each patient."""

    keys: Outcome
    table: pd.DataFrame  # `event`, with `time` in days and `competing` where it has them. A gap is NaN
    codes: pd.Series  # the `event` or `outcome` column as written, marks for a missing value too

    def take(self, rows: Sequence[Hashable], ids: pd.Index) -> "Endpoint":
        return Endpoint(self.keys, *(part.reindex(rows).set_axis(ids) for part in (self.table, self.codes)))

    @property
    def is_known(self) -> pd.Series:
        return self.table.notna().all(axis=1)

    def reading(self) -> str:
        """Which codes were taken which way."""

        def listed(rows: pd.Series) -> str:
            codes = self.codes[rows & self.is_known]
            return f"{some(sorted(set(codes)), 20)} ({counted(len(codes), 'patient')})" if len(codes) else "nothing"

        keys, event = self.keys, self.table["event"]
        where = f"in the clinical table's column {keys.outcome or keys.event!r}, {listed(event == 1)}"
        if keys.outcome:
            return f"{where} is yes, and {listed(event == 0)} is no."
        if "competing" not in self.table:
            return f"{where} is the event, and {listed(event == 0)} is censored."
        competed = self.table["competing"] == 1
        through = f" with the event of {keys.competing_endpoint!r}" if keys.competing_endpoint else ""
        return (
            f"{where} is the event, {listed(competed)}{through} competes with it, and "
            f"{listed((event == 0) & ~competed)} is censored."
        )


def read_endpoints(table: Table, specs: Mapping[str, Outcome]) -> dict[str, Endpoint]:
    """By the table's rows."""
    endpoints = {}
    for name, spec in specs.items():
        column = str(spec.outcome or spec.event)
        keys = _as_labelled(spec, table.labels.get(table.position(column), {}))
        coded = replace(table, codes={table.position(column): as_codes(keys.codes)})
        if spec.outcome:
            outcomes = pd.DataFrame({"event": _read_yes_or_no(coded, column, keys)})
        else:
            days = _read_days(table, spec)
            outcomes = pd.DataFrame({"time": days}).join(_read_events(coded, keys, days))
        written = spellings(coded, column, categories(coded, column)).fillna(table.text(column))
        endpoints[name] = Endpoint(spec, outcomes, written)
    for name, spec in specs.items():
        if spec.competing_endpoint:
            outcomes = _with_competing(endpoints[name].table, endpoints[spec.competing_endpoint].table, spec)
            endpoints[name] = replace(endpoints[name], table=outcomes)
    return endpoints


def _as_labelled(spec: Outcome, labels: dict[str, str]) -> Outcome:
    """Where values have labels, the study may list either. Unlisted, 1 is the event only if the labels agree."""
    shown = set(as_codes(list(labels.values())))
    lists = {key: codes for key, codes in spec if key in Outcome.model_fields and key.endswith("_values") and codes}
    zero, one = (bool(re.search(_SAYS_NO, labels.get(code, ""), re.IGNORECASE)) for code in "01")
    if zero and not one and not (spec.event_values or spec.positive_values):
        lists |= {"event_values": ["1"], "censored_values": ["0"], "positive_values": ["1"], "negative_values": ["0"]}
    for key, codes in lists.items():
        pairs = zip(codes, as_codes(codes), strict=True)
        lists[key] = [written if code in shown else labels.get(written, written) for written, code in pairs]
    return spec.model_copy(update=lists)


def endpoint_in(table: Table) -> Endpoint:
    """From the columns that `read_outcomes` gives a notebook."""
    if table.has("outcome") and not (table.has("time") and table.has("event")):
        return read_endpoints(table, {"": Outcome(outcome="outcome")})[""]
    keys = Outcome(time=["time"], time_unit="days", event="event")
    days = _in_days(table, "time", "days")
    outcomes = pd.DataFrame({"time": days}).join(_read_events(table, keys, days))
    table.refuse("time", outcomes["time"] < 0, "a negative time")
    if table.has("competing"):
        outcomes["competing"] = _read_yes_or_no(table, "competing", Outcome())
        table.refuse("competing", outcomes["competing"] + outcomes["event"] > 1, "1 for a patient who had the event")
    return Endpoint(keys, outcomes, table.text("event"))


def _with_competing(outcomes: pd.DataFrame, other: pd.DataFrame, spec: Outcome) -> pd.DataFrame:
    """The other endpoint's event competes, on its own day, if it came soon after the last assessment.

    After a longer gap nobody knows that this event had not come first, so the patient stays censored.
    """
    is_soon = other["time"] - outcomes["time"] <= spec.competing_within_days
    competing = outcomes["competing"] if "competing" in outcomes else outcomes["event"] * 0
    competed = (outcomes["event"] == 0) & (competing == 0) & (other["event"] == 1) & is_soon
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
        columns = {name: _in_days(table, name, spec.time_unit) for name in spec.time}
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


def _in_days(table: Table, name: str, unit: str) -> pd.Series:
    """A cell such as `3 yrs` is in its own unit, and a bare number in `unit`."""
    parts, position = split_units(table, name), table.position(name)
    own = pd.Series(float("nan"), table.cells.index)
    for spelt, pattern in _SPELT_UNITS.items():
        own[parts["unit"].str.fullmatch(pattern, case=False, na=False)] = DAYS_IN[spelt]
    bare = own.isna() & table.values(name).notna()
    if (own.dropna() != DAYS_IN[unit]).sum() >= max(bare.sum(), 1):
        table.refuse(name, bare, f"no known unit, where other times have one that is not {unit}")
    if own.notna().any():
        cells = table.cells.copy()
        cells[position] = cells[position].astype(object).mask(own.notna(), parts["number"])
        table = replace(table, cells=cells)
    clock = pd.to_timedelta(parts["clock"]).dt.total_seconds().fillna(0) / 86400
    return _times(table, name) * own.fillna(DAYS_IN[unit]) + clock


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


def _read_events(table: Table, spec: Outcome, days: pd.Series) -> pd.DataFrame:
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
        censored = codes.isin(rest)
        is_sure = spec.censored_values or any(re.search(f"^0$|{_SAYS_NO}", code) for code in rest)
        if not is_sure and (codes.isna() & days.notna()).sum() > censored.sum():
            table.refuse(
                spec.event,
                censored,
                "more patients have no code than have this one, so it may not be what means no event; list it under "
                f"`censored_values` or `event_values`{_marks(table, spec.event)}",
            )
        taken = f"{some(rest)} is taken for no event, so " if rest else ""
        remedy = (
            f"an unknown event code; {taken}list each other code under "
            f"`event_values`, `censored_values`, `competing_values` or `missing_values`{_marks(table, spec.event)}"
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
            f"each under `positive_values`, `negative_values` or the table's `missing_values`{_marks(table, column)}"
        )
    table.refuse(column, codes.notna() & ~yes & ~no, remedy)
    return yes.astype(float).where(yes | no)


def _marks(table: Table, column: str) -> str:
    """For a message that asks for codes, since a mark such as -- may be one of them."""
    marks = table.text(column)[table.values(column).isna()].value_counts()
    listed = [f"{mark!r} ({counted(count, 'row')})" for mark, count in marks.items()]
    return f". It also has {some(listed, quote=False)}, which is missing unless you list it too" if listed else ""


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

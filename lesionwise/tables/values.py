"""Numbers and dates from text. Where two readings are possible, neither is guessed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

import numpy as np
import pandas as pd
from dateutil import parser

from lesionwise.support.arrays import Floats
from lesionwise.tables.reading import Table, as_text

_DAY_AND_MONTH = r"(\d{1,2})[-./ ]+(\d{1,2})[-./ ]"
_GAP = "[ '\u2019\u00a0\u202f]"


def _number(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:[{thousands}]|{_GAP})\d{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"


_WITH_POINT, _WITH_COMMA = _number(".", ","), _number(",", ".")


def looks_numeric(text: pd.Series) -> pd.Series:
    text = _signed(text)
    return text.str.fullmatch(_WITH_POINT) | text.str.fullmatch(_WITH_COMMA)


def _signed(text: pd.Series) -> pd.Series:
    return text.str.replace("\u2212", "-").str.removesuffix("%").str.rstrip()


def numbers(table: Table, positions: Sequence[int]) -> Floats:
    """Columns as floats, with NaN for what is missing."""
    columns = [table.cells[position] for position in positions]
    if not table.format.missing_values and all(map(pd.api.types.is_float_dtype, columns)):
        return np.array(columns, float).T
    raw = pd.concat(map(as_text, columns), ignore_index=True)
    missing = table.is_missing(raw) | raw.str.lower().isin(["inf", "-inf"])
    text = _signed(raw).mask(missing, "0")
    point, comma = text.str.fullmatch(_WITH_POINT), text.str.fullmatch(_WITH_COMMA)
    doubtful = point & comma & text.str.contains("[.,]")  # 1.234 or 1,234

    def refuse(faulty: pd.Series, problem: str) -> None:
        for position, rows in zip(positions, faulty.to_numpy().reshape(len(positions), -1), strict=True):
            table.refuse(table.header[position], rows, problem)

    refuse(~(point | comma), "not a number (list any mark for a missing value under `missing_values`)")
    mark: str | None = table.format.decimal
    if mark:
        refuse(~(point if mark == "." else comma), f"not a number with the decimal mark {mark!r}")
    elif doubtful.any() and not (mark := _decimal_mark(table, text, point, comma, doubtful)):
        refuse(doubtful, "the mark could be for decimals or thousands; say which with `decimal: '.'` or `','`")
    european = comma & (~point | (mark == ","))
    if european.any():
        text = text.mask(european, text.str.replace(".", "").str.replace(",", "."))
    values = text.str.replace(f",|{_GAP}", "", regex=True).astype("float64[pyarrow]").to_numpy(float)
    values = np.where(missing, np.nan, values / np.where(raw.str.endswith("%"), 100, 1))
    return values.reshape(len(positions), -1).T


def _decimal_mark(table: Table, text: pd.Series, point: pd.Series, comma: pd.Series, doubtful: pd.Series) -> str | None:
    """The mark that other values prove, first in these columns and then anywhere in the table."""
    if not table.delimiter and not text[doubtful].str.contains(",").any():
        return "."  # a typed number, written out by Python
    if not (point ^ comma).any():
        sample = as_text(table.cells.head(200).stack())
        point, comma = sample.str.fullmatch(_WITH_POINT), sample.str.fullmatch(_WITH_COMMA)
    proven = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
    if not proven and table.delimiter == "," and not text[doubtful].str.contains(",").any():
        return "."
    return proven[0] if len(proven) == 1 else None


def days_between(table: Table, start: str, end: str, order: str | None) -> pd.Series:
    """Follow-up from two date columns, which must both fit one order of day and month."""
    columns = {name: table.values(name) for name in (start, end)}
    if all(column.dropna().str.fullmatch(r"\d{5}").all() for column in columns.values()):
        return columns[end].astype(float) - columns[start].astype(float)  # a spreadsheet's day numbers
    for name, column in columns.items():
        _refuse_half_converted(table, name, column)
    readings = {
        option: {name: column.map(partial(_date, order=option), na_action="ignore") for name, column in columns.items()}
        for option in ([order] if order else ["dmy", "mdy"])
    }
    failures = {
        option: {name: dates[name].isna() & columns[name].notna() for name in columns}
        for option, dates in readings.items()
    }
    fewest = min(failures, key=lambda option: sum(failed.sum() for failed in failures[option].values()))
    for name, failed in failures[fewest].items():
        table.refuse(name, failed, "not a whole date with a four-digit year, in the column's order of day and month")
    possible = [readings[o] for o in readings if not any(failed.any() for failed in failures[o].values())]
    for name in columns:
        differs = (possible[0][name] != possible[-1][name]) & columns[name].notna()
        table.refuse(name, differs, "day and month could be either way round; set `date_order` to dmy or mdy")
    first, last = (pd.to_datetime(possible[0][name]) for name in (start, end))
    return (last - first) / pd.Timedelta(days=1)


def _refuse_half_converted(table: Table, name: str, column: pd.Series) -> None:
    """A spreadsheet set to the other order converts the dates that it can, swapping them, and leaves the rest."""
    days = column.str.extract(r"^\d{4}[-/.]\d{1,2}[-/.](\d{1,2})")[0].astype(float)
    if column.str.match(_DAY_AND_MONTH, na=False).any() and days.max() <= 12:
        table.refuse(
            name,
            days.notna(),
            "only some dates have the year first, as when a spreadsheet has swapped their day and month; "
            "go back to the original file, or write all the dates one way",
        )


def _date(text: str, order: str) -> datetime | None:
    """The date in `text` under one order of day and month, or None."""
    year_first = re.match(r"\d{4}", text)
    numeric = re.match(_DAY_AND_MONTH, text)
    if not re.search(r"(?<!\d)\d{4}(?!\d)|^\d{8}", text):
        return None
    with suppress(ValueError, OverflowError):
        # dateutil fills in what is absent, so a partial date shows up as two different answers.
        first, second = (
            parser.parse(text, default=default, dayfirst=order == "dmy" and not year_first, ignoretz=True)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        # It also swaps day and month when the order asked for is impossible.
        swapped = numeric and first.day != int(numeric[1 if order == "dmy" else 2])
        if first == second and not swapped:
            return datetime(first.year, first.month, first.day)
    return None

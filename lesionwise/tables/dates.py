"""Dates from text. Where two readings are possible, neither is guessed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import cache, partial

import pandas as pd
from dateutil import parser

from lesionwise.tables.reading import Table

_DAY_AND_MONTH = r"(\d{1,2})[-./ ]+(\d{1,2})[-./ ]"
_SAS_TIME = r"(?<=[^\W\d])(\d{4}):"  # 17DEC2014:00:00:00
_WHOLE_YEAR = r"(?<!\d)\d{4}(?!\d)|^\d{8}"
_WORD = re.compile(r"(?![TZ](?:\d|$))[^\W\d_]+")  # but not the T and Z of ISO 8601
_SPREADSHEET_ZERO = date(1899, 12, 30).toordinal()
# Day zero of spreadsheets, SAS and Unix, which is what an empty date often turns into.
_EPOCHS = [
    *range(_SPREADSHEET_ZERO, _SPREADSHEET_ZERO + 3),
    *(date(year, 1, 1).toordinal() for year in (1901, 1904, 1960, 1970)),
]
_YEAR = 365.25


def read_dates(table: Table, names: Sequence[str], order: str | None) -> pd.DataFrame:
    """Columns as day numbers, the start first. They must all fit one order of day and month."""
    columns = {name: table.values(name) for name in names}
    if all(column.dropna().str.fullmatch(r"\d{5}(?:\.\d+)?").all() for column in columns.values()):
        _refuse_short_dates(table, columns)
        days = pd.DataFrame(columns).astype(float) // 1 + _SPREADSHEET_ZERO
    else:
        days = _written_dates(table, columns, order)
    for name in days:
        table.refuse(
            name,
            _placeholders(days, name),
            "a placeholder or mistyped date (if it marks a missing value, list it under `missing_values`)",
        )
    return days


def _placeholders(days: pd.DataFrame, name: str) -> pd.Series:
    """Judged against the other dates, since de-identification may move them all by a century."""
    column, today = days[name], date.today().toordinal()
    impossible = (column < date(1800, 1, 1).toordinal()) | (column > date(2500, 1, 1).toordinal())
    epoch = column.isin(_EPOCHS) & (days.iloc[:, 1:].stack().median() - column > 20 * _YEAR)
    turn_of_year = column.map(
        lambda day: f"{date.fromordinal(int(day)):%m-%d}" in ("12-31", "01-01"), na_action="ignore"
    ).eq(True)
    far_ahead = (column > today + 10 * _YEAR) | (turn_of_year & (column > today))
    return impossible | epoch | (far_ahead & (days.iloc[:, 0].median() <= today))


def _refuse_short_dates(table: Table, columns: dict[str, pd.Series]) -> None:
    """010115 loses its zero and looks like a spreadsheet's day number, but those end in any two digits."""
    values = pd.concat(columns.values()).dropna().astype(float)
    middle, year = values // 100 % 100, values % 100
    recent = (year <= date.today().year % 100) | (year >= 80)
    if (middle.between(1, 31) & recent).mean() >= 0.9:
        for name, column in columns.items():
            table.refuse(
                name,
                column.notna(),
                "could be mmddyy or ddmmyy, or a spreadsheet's day number; write dates with a four-digit year",
            )


def _written_dates(table: Table, columns: dict[str, pd.Series], order: str | None) -> pd.DataFrame:
    for name, column in columns.items():
        _refuse_half_converted(table, name, column)
    text = pd.DataFrame(columns).replace(_SAS_TIME, r"\1 ", regex=True)
    language = _language(table, text)
    readings = [
        text.map(cache(partial(_day, order=option, language=language)), na_action="ignore").astype(float)
        for option in ([order] if order else ["dmy", "mdy"])
    ]
    best = max(readings, key=lambda days: days.count().sum())
    for name in columns:
        failed = best[name].isna() & text[name].notna()
        problem = "not a whole date with a four-digit year, in the column's language and order of day and month"
        table.refuse(name, failed, f"{problem} (2016-05-27 is always read)")
    possible = [days for days in readings if days.count().sum() == text.count().sum()]
    for name in columns:
        differs = (possible[0][name] != possible[-1][name]) & text[name].notna()
        table.refuse(name, differs, "day and month could be either way round; set `date_order` to dmy or mdy")
    return best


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


def _language(table: Table, text: pd.DataFrame) -> str | None:
    """The one language that the dates are read in, unless they are all figures or English.

    A word alone does not settle it: listopad is November in Polish, and October in Croatian.
    """
    worded = [cell for cell in text.stack().dropna().unique() if _WORD.search(cell) and re.search(_WHOLE_YEAR, cell)]
    samples = list({tuple(_WORD.findall(cell)): cell for cell in worded}.values())[:40]

    def read(cells: list[str], language: str | None) -> list[int | None]:
        return [_day(cell, "dmy", language) or _day(cell, "mdy", language) for cell in cells]

    if not (foreign := [cell for cell, day in zip(samples, read(samples, None), strict=True) if not day]):
        return None
    from dateparser.data.languages_info import language_order

    readings = {name: read(samples, name) for name in language_order if any(read(foreign[:3], name))}
    counts = {name: sum(map(bool, days)) for name, days in readings.items()}
    best: str | None = max(counts, key=counts.__getitem__, default=None)
    for rival in (name for name in counts if counts[name] == counts[best]):
        pairs = zip(samples, readings[best], readings[rival], strict=True)
        doubtful = [cell for cell, day, other in pairs if day and other and day != other]
        for name in text if doubtful else ():
            problem = f"the month is not the same in the languages {best!r} and {rival!r}; write it as a number"
            table.refuse(name, text[name].isin(doubtful), problem)
    return best


def _day(text: str, order: str, language: str | None) -> int | None:
    """The day number of `text` under one order of day and month, or None."""
    if not re.search(_WHOLE_YEAR, text):
        return None
    numeric = re.match(_DAY_AND_MONTH, text)
    order = "ymd" if re.match(r"\d{4}", text) else order
    with suppress(ValueError, OverflowError):
        if language and _WORD.search(text):
            from dateparser.date import DateDataParser

            settings = {"DATE_ORDER": order.upper(), "STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
            settings["NORMALIZE"] = text.isascii()  # dropping accents would make one month of two in Thai
            first = second = DateDataParser([language], settings=settings).get_date_data(text).date_obj
        else:  # dateutil is far quicker. It fills in what is absent, so a partial date gives two different answers
            first, second = (
                parser.parse(text, default=default, dayfirst=order == "dmy", ignoretz=True)
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
            )
        # Both swap day and month when the order asked for is impossible.
        if first and first == second and not (numeric and first.day != int(numeric[1 if order == "dmy" else 2])):
            return int(first.toordinal())
    return None

"""Which rows of a table are its header, and which of the others hold no data."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesionwise.errors import InputError
from lesionwise.tables.cells import MISSING, as_text, fold, unguarded

TITLE_ROWS = 50  # the header may be this far down
SLICER_TITLES = ["image type", "feature class", "feature name"]
_FIGURES = re.compile(r"[-+.,]?\d[-+\d.,/: %eE]*")  # a number or a date
_SAYS_ID = r"id\b|ident|patient|subject|case|number|code|name|text|string"
_SUMMARY = (
    r"(?:grand |sub-?)?total[es]?|sum(?:m[ae])?|mean|average|median|gesamt|mittelwert|moyenne|totaal|итого"
    r"|[合总總][计計]|합계|```"
)


class Header(NamedTuple):
    titles: list[str]
    row: int  # its last, counted from 0
    hits: int  # how many of the needed names it has


def find_header(top: Sequence[Sequence[object]], needs: Sequence[str]) -> Header:
    """The row with most of the needed names, or else the first full one, with its other half if it has two rows."""
    if not top:
        raise InputError("it is empty")
    rows = list(map(_as_words, top))
    wanted = {*map(fold, needs), SLICER_TITLES[-1]}
    hits = [len(wanted & set(map(fold, row))) for row in rows]
    filled = [sum(map(bool, row)) for row in rows]
    if max(hits):
        best = max(range(len(rows)), key=lambda index: (hits[index], filled[index]))
    else:  # a header may lack a title for the row names
        best = next(index for index, count in enumerate(filled) if count >= max(max(filled) - 1, min(max(filled), 2)))
    titles, lacking = rows[best], wanted - set(map(fold, rows[best]))
    if best and (filled[best - 1] > 1 or lacking & set(map(fold, rows[best - 1]))):
        titles = _joined(rows[best - 1][: len(titles)], titles, lacking)
    if best + 1 < len(rows) and _is_lower_half(titles, rows[best + 1], wanted):
        titles, best = _joined(titles, rows[best + 1], wanted), best + 1
    return Header(titles, best, len(wanted & set(map(fold, titles))))


def _as_words(row: Iterable[object]) -> list[str]:
    return list(unguarded(as_text(pd.Series(list(row), dtype=object))).to_numpy())


def _joined(upper: list[str], lower: list[str], wanted: set[str]) -> list[str]:
    pairs = itertools.zip_longest(upper, lower, fillvalue="")
    return [above if fold(above) in wanted or not below else below for above, below in pairs]


def _is_lower_half(titles: list[str], row: list[str], wanted: set[str]) -> bool:
    """Whether the row names columns that the titles do not, and is nobody's."""
    pairs = [pair for pair in itertools.zip_longest(titles, row, fillvalue="") if any(pair)]
    title, below = next((pair for pair in pairs if fold(pair[0]) in wanted), pairs[0] if pairs else ("", ""))
    if below not in ("", title) or any(map(_FIGURES.fullmatch, row)):
        return False
    return not all(title for title, _ in pairs) or bool(wanted & set(map(fold, row)) - set(map(fold, titles)))


def data_rows(cells: pd.DataFrame, header: list[str], key: int | None) -> pd.DataFrame:
    """Without empty rows, totals, notes on the columns, and the headers that joining files repeats.

    `key` is the column of IDs, if that is known.
    """
    if cells.empty:
        return cells
    ids, id_title = unguarded(as_text(cells[key or 0])), header[key or 0]
    idle = list(ids.index[ids.str.fullmatch(f"(?:{_SUMMARY}):?", case=False)]) if key is not None else []
    if (doubted := ids.isin(["", id_title])).any():
        text = np.array(_as_words(cells[doubted].to_numpy(object).ravel()), object).reshape(-1, len(header))
        idle += list(ids.index[doubted][(text == "").all(axis=1) | (text == np.array(header, object)).all(axis=1)])
    if idle:
        cells, ids = cells.drop(index=idle), ids.drop(index=idle)
    notes = 0
    while notes < 3 and _describes_columns(cells.iloc[notes:], ids.iloc[notes:], id_title):
        notes += 1
    return cells.iloc[notes:] if notes else cells


def _describes_columns(cells: pd.DataFrame, ids: pd.Series, id_title: str) -> bool:
    """Whether the first row has no patient's ID, and has words over numbers: units, or TCGA's other names and codes."""
    if len(ids) < 2:
        return False
    first_id = ids.iloc[0]
    is_a_title = re.search(_SAYS_ID, first_id, re.IGNORECASE) and not re.search(r"\d", first_id)
    if not (first_id in ("", id_title) or first_id.startswith("CDE_ID:") or is_a_title):
        return False
    first, *rest = map(_as_words, cells.head(10).to_numpy(object))
    words = [position for position, cell in enumerate(first) if cell.lower() not in MISSING]
    return not any(map(_FIGURES.fullmatch, first)) and any(_FIGURES.fullmatch(row[at]) for row in rest for at in words)

"""Numbers and categories from text. Where two readings are possible, neither is guessed."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from lesionwise.errors import InputError, some
from lesionwise.support.arrays import Bools, Floats
from lesionwise.tables.cells import as_text, fold, plain_digits, without_zero_decimals
from lesionwise.tables.reading import Table

_SEVERAL = 5  # values that make a pattern
_SAMPLED_ROWS = 200
_GAP = "[ '\u2019\u00a0\u202f]"


def _number(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:[{thousands}]|{_GAP})\d{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"


_WITH_POINT, _WITH_COMMA = _number(".", ","), _number(",", ".")


def looks_numeric(text: pd.Series) -> pd.Series:
    text = _bare(text)
    return text.str.fullmatch(_WITH_POINT) | text.str.fullmatch(_WITH_COMMA)


def _bare(text: pd.Series) -> pd.Series:
    """Without a percent sign, or the wrapping in which Python and R print some numbers."""
    text = text.str.replace("^'?[-\u2212\u2013]", "-", regex=True).str.replace("\u2212", "-")
    text = text.str.removesuffix("%").str.rstrip()
    wrapped = text.str.endswith((")", "]", "j", "i"))
    return text.mask(wrapped, text[wrapped].map(_unwrapped)) if wrapped.any() else text


def _unwrapped(cell: str) -> str:
    """PyRadiomics returns arrays, and for features made of eigenvalues sometimes complex numbers."""
    inner = re.sub(r"^(?:(?:array|np\.float\d+)\((.*)\)|\[(.*)\])$", r"\1\2", cell)
    if inner.endswith(("j", "j)", "i")):
        with suppress(ValueError):
            value = complex(re.sub("i$", "j", inner))
            if abs(value.imag) <= 1e-6 * abs(value.real):  # rounding error at most
                return f"{value.real:.17e}"
    return inner


def numbers(table: Table, positions: Sequence[int]) -> Floats:
    """Columns as floats, with NaN for what is missing."""
    places, values = np.array(positions, int), np.zeros((len(table.cells), len(positions)))
    typed = table.cells.dtypes.map(lambda dtype: dtype.kind in "fiub").to_numpy(bool)[places]
    values[:, typed] = table.cells[places[typed]].to_numpy(float, na_value=np.nan)
    marks = pd.to_numeric(pd.Series(table.format.missing_values, dtype=object), errors="coerce")
    values[np.isin(values, marks) & typed] = np.nan
    if not typed.all():
        values[:, ~typed] = _from_text(table, places[~typed].tolist())
    return np.where(np.isfinite(values), values, np.nan)


def end_to_end(table: Table, positions: Sequence[int], rows: int | None = None) -> pd.Series:
    """Columns, or their first `rows`, as one. Each step then takes one call, however wide the table is."""
    columns = table.cells[list(positions)] if rows is None else table.cells.head(rows)[list(positions)]
    if all(isinstance(dtype, pd.StringDtype) for dtype in columns.dtypes) and len(positions):
        return pd.concat([column for _, column in columns.items()], ignore_index=True)
    return pd.Series(columns.to_numpy(object).ravel(order="F"), dtype=object)


def _from_text(table: Table, positions: Sequence[int]) -> Floats:
    stacked = end_to_end(table, positions)
    raw = plain_digits(as_text(stacked))
    missing = table.is_missing(raw) | raw.str.lower().isin(["inf", "-inf"])
    text = _bare(raw).mask(missing, "0")
    written = ~_stored_as_number(stacked)
    point, comma = text.str.fullmatch(_WITH_POINT), text.str.fullmatch(_WITH_COMMA)
    doubtful = written & point & comma & text.str.contains("[.,]")  # 1.234 or 1,234

    def by_column(cells: pd.Series | Floats) -> pd.DataFrame:
        return pd.DataFrame(np.asarray(cells).reshape(len(positions), -1).T)

    def refuse(faulty: pd.Series | Floats, problem: str) -> None:
        if faulty.any():
            rows = by_column(faulty)
            first = rows.any().argmax()
            table.refuse(table.header[positions[first]], rows[first].to_numpy(), problem)

    refuse(~(point | comma), "not a number (list any mark for a missing value under `missing_values`)")
    mark: str | None = table.format.decimal
    if mark:
        refuse(written & ~(point if mark == "." else comma), f"not a number with the decimal mark {mark!r}")
    elif doubtful.any():
        proven = _proven_marks(point[written], comma[written]) or _implied_marks(table, text, doubtful)
        if len(proven) != 1:
            refuse(doubtful, "the mark could be for decimals or thousands; say which with `decimal: '.'` or `','`")
        mark = proven.pop()
    european = written & comma & (~point | (mark == ","))
    if european.any():
        text = text.mask(european, text.str.replace(".", "").str.replace(",", "."))
    parsed = text.str.replace(f",|{_GAP}", "", regex=True).astype("float64[pyarrow]").to_numpy(float)
    values, percent = by_column(np.where(missing, np.nan, parsed)), by_column(raw.str.endswith("%"))
    for index in percent.columns[percent.any()]:
        values[index] = _on_one_scale(table, table.header[positions[index]], values[index], percent[index])
    return np.array(values, float)


def _stored_as_number(column: pd.Series) -> Bools:
    """In a workbook or parquet, such cells have no decimal mark to doubt, and say nothing of the text's."""
    if pd.api.types.is_object_dtype(column):
        return np.array([not isinstance(cell, str) for cell in column], bool)
    return np.full(len(column), pd.api.types.is_numeric_dtype(column))


def _proven_marks(point: pd.Series, comma: pd.Series) -> set[str]:
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def _implied_marks(table: Table, text: pd.Series, doubtful: pd.Series) -> set[str]:
    """The decimal mark, where every value that has a mark has three digits after it."""
    used = {mark for mark in ".," if text[doubtful].str.contains(mark, regex=False).any()}
    # Beside 832 and 406, a value such as 2.445 is far likelier to be in thousands.
    hundreds = text.str.fullmatch(r"[1-9]\d\d").sum()
    if min(hundreds, doubtful.sum()) >= _SEVERAL and 2 * hundreds >= text.str.fullmatch(r"[1-9]\d*").sum():
        return {".", ","} - used
    marks = _marks_of_measurements(table)
    if not marks and table.delimiter == "," and used == {"."}:
        marks = used
    return set() if hundreds and marks == used else marks


def _marks_of_measurements(table: Table) -> set[str]:
    """Codes, such as the diagnosis 162.9, keep their point in any country. Unlike measurements, they repeat."""
    cells = end_to_end(table, range(len(table.header)), _SAMPLED_ROWS)
    text = as_text(cells)
    text = text[~_stored_as_number(cells) & ~table.is_missing(text)]
    column = text.index // min(len(table.cells), _SAMPLED_ROWS)
    point, comma, by_column = text.str.fullmatch(_WITH_POINT), text.str.fullmatch(_WITH_COMMA), text.groupby(column)
    varies = by_column.transform("nunique") > (by_column.transform("size") / 2).clip(upper=30)
    measured = varies & (point | comma).groupby(column).transform("all")
    return _proven_marks(point[measured], comma[measured])


def numeric_columns(table: Table, positions: Sequence[int]) -> list[int]:
    """Those in which most values are numbers."""
    text = as_text(end_to_end(table, positions))
    text = text[~table.is_missing(text)]
    shares = looks_numeric(text).groupby(text.index // max(len(table.cells), 1)).mean()
    return [positions[index] for index in shares.index[shares > 0.5]]


def _on_one_scale(table: Table, name: str, values: pd.Series, percent: pd.Series) -> pd.Series:
    """50% is 0.5, except beside numbers such as 50, which are percentages without their sign."""
    unsigned = values[~percent & (values.abs() > 0)].abs()
    if (unsigned > 1).any():
        return values
    if 0 < len(unsigned) < _SEVERAL:
        table.refuse(name, values.index.isin(unsigned.index), "could be a fraction or, like others, a percentage")
    return values.mask(percent, values / 100)


def measurements(table: Table, name: str) -> pd.Series:
    """One column of numbers, in which a 999 or -99 far from all the rest is not taken at its word."""
    values = pd.Series(numbers(table, [table.position(name)])[:, 0], table.cells.index)
    nines = values.abs().isin([10**digits - 1 for digits in range(2, 9)])
    rest = values[~nines].dropna()
    if len(rest) >= 2 * _SEVERAL:
        apart = (values.abs() > 1.5 * rest.abs().max()) | ((values < 0) & (rest.min() >= 0))
        table.refuse(name, nines & apart, "looks like a mark for a missing value; list it under `missing_values`")
    return values


def split_units(table: Table, name: str) -> pd.DataFrame:
    """The `number` and the `unit` of each cell such as `12.5 months`, with the `clock` that pandas adds to days."""
    pattern = r"^(?P<number>[-+.,]?\d[\d.,' ]*?) *(?P<unit>[^\W\d_]+)\.?(?:,? \+?(?P<clock>\d+:\d\d:[\d.]+))?$"
    return table.values(name).astype(object).str.replace(r"\s", " ", regex=True).str.extract(pattern)


def categories(table: Table, name: str) -> pd.Series:
    """Levels that differ only in case, spaces, full-width letters or a full stop are one."""
    folded = table.values(name).map(fold, na_action="ignore").astype("str")
    return _commonest(folded, folded.str.normalize("NFKC").str.removesuffix("."))


def as_codes(written: Sequence[str]) -> list[str]:
    """Codes from a study file, as `categories` gives a table's."""
    text = plain_digits(pd.Series(written, dtype="str").str.normalize("NFC"))
    return [fold(code) for code in without_zero_decimals(text)]


def among(table: Table, column: str, wanted: Sequence[str], key: str) -> pd.Series:
    """The rows that hold one of the codes under the study's `key`. There must be some."""
    holds_one = categories(table, column).isin(as_codes(wanted))
    if not holds_one.any():
        raise InputError(
            f"{table.name}: no row of column {column!r} holds {some(wanted)} (`{key}`). "
            f"It holds {some(table.text(column).unique(), 12)}"
        )
    return holds_one


def spellings(table: Table, name: str, levels: pd.Series) -> pd.Series:
    """For each row of `levels`, the way that the column most often writes that level."""
    return _commonest(table.values(name)[levels.index], levels)


def _commonest(written: pd.Series, levels: pd.Series) -> pd.Series:
    counts = written.groupby([levels, written]).size().sort_values(kind="stable", ascending=False)
    chosen = counts.groupby(level=0).head(1).index
    return levels.map(dict(chosen.tolist())).astype("str")

"""A CSV, TSV, Excel or parquet file as a table of cells, found by its column names."""

import csv
import io
import itertools
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import chardet
import pandas as pd

from lesionwise.errors import InputError, cause, some
from lesionwise.study.sections import TableFormat
from lesionwise.support import limits
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.support.locations import read_input
from lesionwise.tables.cells import FORMULA, MISSING, as_text, fold, plain_digits, without_zero_decimals
from lesionwise.tables.rows import read_rows

_TITLE_ROWS = 50  # the header may be this far down
_DELIMITERS = (",", ";", "\t", "|")
_DITTO = ('"', "''", "\u3003", "\u201c", "\u201d", '-"-')
_SLICER_TITLES = ["image type", "feature class", "feature name"]


@dataclass(frozen=True)
class Table:
    location: str
    sha256: str
    header: list[str]
    cells: pd.DataFrame  # columns by position; the index is the row number that a spreadsheet shows
    delimiter: str  # empty for a workbook or parquet, whose numbers are typed
    format: TableFormat
    guarded: bool = True  # whether an apostrophe may have been put before text that looks like a formula
    record: str = "row"  # or "column", where the file was turned on its side
    codes: dict[int, list[str]] = field(default_factory=dict)  # by column: those the study lists, so never missing

    @classmethod
    def of(cls, frame: pd.DataFrame, what: str, missing_values: Sequence[str] = ()) -> "Table":
        """A notebook's DataFrame, to be read by the same rules as a file."""
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"{what} must be a DataFrame, not {type(frame).__name__}")
        frame = frame.reset_index(drop="patient_id" in frame or "patient_id" not in frame.index.names)
        cells = frame.set_axis(range(frame.shape[1]), axis=1).set_axis(frame.index + 1)
        table_format = TableFormat(decimal=".", missing_values=list(missing_values))
        return cls(what, "", list(map(str, frame.columns)), cells, "", table_format, guarded=False)

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        return group(range(len(self.header)), lambda position: fold(self.header[position]))

    def has(self, name: str) -> bool:
        return fold(name) in self._positions

    def position(self, name: str) -> int:
        positions = self._positions.get(fold(name), [])
        if len(positions) > 1:  # `T` and `t` may be two columns
            positions = [index for index in positions if self.header[index] == name.strip()] or positions
        if len(positions) != 1:
            how_many = f"{len(positions)} columns" if positions else "no column"
            raise InputError(
                f"{self.location} has {how_many} named {name!r}. Its columns are {some(filter(None, self.header), 40)}"
            )
        return positions[0]

    def text(self, name: str) -> pd.Series:
        """A column as written, less stray spaces and guards against formulas. A ditto mark repeats the cell above."""
        text = as_text(self.cells[self.position(name)])
        if self.guarded:
            text = text.str.replace(r'^="(.*)"$', r"\1", regex=True)
            text = text.str.replace(f"^'({FORMULA})", r"\1", regex=True).str.strip()
        return text.mask(text.isin(_DITTO)).ffill().fillna(text)

    def values(self, name: str) -> pd.Series:
        """A column with its missing values marked, and 1.0 written as 1."""
        text = plain_digits(self.text(name).str.normalize("NFC"))
        is_listed = text.map(fold).isin(self.codes.get(self.position(name), []))
        return without_zero_decimals(text).mask(self.is_missing(text) & ~is_listed)

    def is_missing(self, text: pd.Series) -> pd.Series:
        marks = [mark.strip().lower() for mark in self.format.missing_values]
        endings = ("", ".0", ".00", ",0", ",00", " 00:00:00")  # as numbers and dates come back from a spreadsheet
        numeric = [mark + ending for mark in marks if mark[-1:].isdecimal() for ending in endings]
        return text.str.lower().isin([*MISSING, *marks, *numeric])

    def refuse(self, column: str, faulty: pd.Series, problem: str) -> None:
        """Raise if any row is `faulty`, naming the rows and what they hold."""
        if faulty.any():
            rows = (f"{self.record} {row} ({value!r})" for row, value in self.text(column)[faulty].items())
            raise InputError(f"{self.location}, column {column!r}: {problem}: {some(rows, 5, quote=False)}")


def decode(content: bytes) -> str:
    return content.decode(chardet.detect(content, max_bytes=len(content) + 1)["encoding"] or "utf-8", "replace")


def read_table(
    location: str, needs: Sequence[str], table_format: TableFormat | None = None, *, any_of: bool = False
) -> Table:
    """`needs` names columns that the table must have (or `any_of` them); they mark its header row."""
    content = read_input(location, "table", limits.TABLE_BYTES, unpack=True)
    return parse_table(content, location, needs, table_format or TableFormat(), any_of=any_of)


def parse_table(
    content: bytes, location: str, needs: Sequence[str], table_format: TableFormat, *, any_of: bool = False
) -> Table:
    """As `read_table`, for a file that has been fetched already."""
    is_parquet = content.startswith(b"PAR1")
    try:
        if is_parquet:
            header, cells, delimiter = _parquet(content)
        elif content.startswith(b"PK\x03\x04"):
            header, cells, delimiter = _workbook(content, needs, table_format.sheet)
        elif content.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError("it is an old .xls or a password-protected workbook; save it as plain .xlsx")
        else:
            header, cells, delimiter = _delimited(content, needs)
    except Exception as error:  # each parser has errors of its own
        detail = error if isinstance(error, InputError) else cause(error)
        raise InputError(f"cannot read the table {location}: {detail}") from error
    header = [str(title).strip() for title in header]
    cells.columns = range(len(header))
    table = Table(location, digest(content), header, _data_rows(cells, header), delimiter, table_format, not is_parquet)
    if needs and list(map(fold, header[:3])) == _SLICER_TITLES:
        table = _from_slicer(table, needs[0])
    present = [name for name in needs if table.has(name)]
    required = present[:1] if any_of and present else needs
    for name in required:
        table.position(name)  # raises if it is absent, or there twice
    return table


def _from_slicer(table: Table, id_title: str) -> Table:
    """SlicerRadiomics has a row for each feature, and a column for each segment, whose title is taken as its ID."""
    names = ["_".join(parts) for parts in zip(*map(table.text, _SLICER_TITLES), strict=True)]
    segments = table.cells.iloc[:, 3:].T
    segments.insert(0, "id", table.header[3:])
    cells = segments.set_axis(range(len(names) + 1), axis=1).set_axis(segments.index + 1)
    return replace(table, header=[id_title, *names], cells=cells, record="column")


def _data_rows(cells: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Without empty rows, and without the headers that joining files repeats."""
    empty, repeated = cells, cells
    for position, title in enumerate(header):
        if len(empty):
            empty = empty[as_text(empty[position]) == ""]
        if len(repeated):
            repeated = repeated[as_text(repeated[position]) == title]
    return cells.drop(index=empty.index.union(repeated.index))


def _check_cells(count: int) -> None:
    if count > limits.TABLE_CELLS:
        raise InputError(f"its {count:,} cells are past the limit of {limits.TABLE_CELLS:,}")


def _header_row(rows: Sequence[Sequence[Any]], needs: Sequence[str]) -> tuple[int, int]:
    """The row with most of the needed names, or failing any the fullest; and how many it has."""
    if not rows:
        raise InputError("it is empty")
    wanted = {*map(fold, needs), _SLICER_TITLES[-1]}
    hits = [len(wanted & set(map(fold, row))) for row in rows]
    filled = [sum(fold(cell) != "" for cell in row) for row in rows]
    if not max(hits):  # a header may lack a title for the row names
        return next(index for index, count in enumerate(filled) if count >= max(filled) - 1), 0
    best = max(range(len(rows)), key=lambda index: (hits[index], filled[index]))
    return best, hits[best]


def _parquet(content: bytes) -> tuple[list[Any], pd.DataFrame, str]:
    from pyarrow.parquet import read_metadata

    metadata = read_metadata(io.BytesIO(content))
    _check_cells(metadata.num_rows * metadata.num_columns)
    cells = pd.read_parquet(io.BytesIO(content))
    cells = cells.reset_index(drop=not any(cells.index.names))
    return list(cells.columns), cells.set_axis(cells.index + 1), ""


def _workbook(content: bytes, needs: Sequence[str], sheet: str | None) -> tuple[list[Any], pd.DataFrame, str]:
    if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist()) > limits.TABLE_BYTES:
        raise InputError(f"unpacked, it is past the limit of {limits.TABLE_BYTES // 2**20:,} MiB")
    book = pd.ExcelFile(io.BytesIO(content), engine="openpyxl")
    names = [name for name in book.sheet_names if sheet is None or fold(name) == fold(sheet)]
    if not names:
        raise InputError(f"it has no sheet {sheet!r}, only {some(book.sheet_names)}")
    by_sheet = {}
    with warnings.catch_warnings(action="ignore"):  # about Excel features that hold no values
        for name in names:
            _check_cells((book.book[name].max_row or 0) * (book.book[name].max_column or 0))
            top = book.parse(name, header=None, dtype=object, na_filter=False, nrows=_TITLE_ROWS)
            if len(top):
                by_sheet[name] = _header_row(top.to_numpy().tolist(), needs)
        most = max((hits for _, hits in by_sheet.values()), default=None)
        best = [name for name, (_, hits) in by_sheet.items() if hits == most]
        if not best or (most and len(best) > 1):
            raise InputError(f"{some(best)} all have these columns; choose one with `sheet`" if best else "it is empty")
        cells = book.parse(best[0], header=None, dtype=object, na_filter=False)
    row = by_sheet[best[0]][0]
    return cells.iloc[row].tolist(), cells.set_axis(cells.index + 1).iloc[row + 1 :], ""


def _delimited(content: bytes, needs: Sequence[str]) -> tuple[list[Any], pd.DataFrame, str]:
    import clevercsv  # slow to import

    text = decode(content)
    lines = list(io.StringIO(text, newline=None))
    top = lines[: _TITLE_ROWS + 10]
    # A title would mislead the detector, so it is shown the lines from the likely header on.
    first = max(range(len(top)), key=lambda i: sum(fold(name) in fold(top[i]) for name in needs), default=0)
    sample = "".join(line if len(line) < 2000 else f"{line[:2000]}\n" for line in top[first : first + 20])
    dialect = clevercsv.Detector().detect(sample, delimiters=list(_DELIMITERS)) if sample.strip() else None
    delimiter = (dialect and dialect.delimiter) or ","
    row, hits, header = _header_under(top, delimiter, needs)
    if needs and not hits:  # uneven rows mislead the detector, and R's write.table uses spaces
        for option in (*_DELIMITERS, " "):
            with suppress(csv.Error):  # under the wrong one, a long line is one overlong cell
                if (attempt := _header_under(top, option, needs))[1] == len(set(map(fold, needs))):
                    delimiter, (row, hits, header) = option, attempt
                    break
        else:
            return header, pd.DataFrame(columns=range(len(header))), delimiter
    _check_cells(max(text.count(delimiter), len(header) * len(lines)))
    return *read_rows(lines, row, delimiter), delimiter


def _header_under(lines: list[str], delimiter: str, needs: Sequence[str]) -> tuple[int, int, list[str]]:
    rows = list(itertools.islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), _TITLE_ROWS))
    row, hits = _header_row(rows, needs)
    return row, hits, rows[row]

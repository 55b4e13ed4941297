"""A file or a DataFrame as a table of cells, found by its column names."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import chardet
import pandas as pd

from lesionwise.errors import InputError, cause, some
from lesionwise.study.sections import TableFormat
from lesionwise.support import limits
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.support.locations import read_input
from lesionwise.tables.cells import MISSING, Grid, as_text, fold, plain_digits, unguarded, without_zero_decimals
from lesionwise.tables.header import SLICER_TITLES, data_rows
from lesionwise.tables.rows import read_delimited
from lesionwise.tables.typed_files import read_typed

_DITTO = ('"', "''", "\u3003", "\u201c", "\u201d", '-"-')
_LIKE_ASCII = ("utf-7", "hz")  # no table is saved in these, and they would garble a cell such as +HER2-
_OTHER_ENCODING = "give its `encoding`, or save it as UTF-8"


@dataclass(frozen=True, kw_only=True)
class Table(Grid):
    """Its cells' columns go by position."""

    location: str
    sha256: str
    format: TableFormat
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
        return cls(list(map(str, frame.columns)), cells, guarded=False, location=what, sha256="", format=table_format)

    @property
    def name(self) -> str:
        """For messages. A wrong guess at the encoding may be behind any of them."""
        doubt = f" (read as {self.guessed_encoding}; if that garbles it, {_OTHER_ENCODING})"
        return self.location + doubt * bool(self.guessed_encoding)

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
                f"{self.name} has {how_many} named {name!r}. Its columns are {some(filter(None, self.header), 40)}"
            )
        return positions[0]

    def text(self, name: str) -> pd.Series:
        """A column as written, less stray spaces and guards against formulas. A ditto mark repeats the cell above."""
        text = as_text(self.cells[self.position(name)])
        text = unguarded(text) if self.guarded else text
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
            raise InputError(f"{self.name}, column {column!r}: {problem}: {some(rows, 5, quote=False)}")


def decode(content: bytes, encoding: str | None = None) -> tuple[str, str]:
    """The text, and the encoding that it was read in."""
    detect = partial(chardet.detect, max_bytes=len(content) + 1, prefer_superset=True, exclude_encodings=_LIKE_ASCII)
    encoding = encoding or detect(content)["encoding"]
    if not encoding:
        raise InputError(f"it is not text, or any other kind of table that is read. If it is text, {_OTHER_ENCODING}")
    try:
        return content.decode(encoding), encoding
    except UnicodeError as error:
        raise InputError(f"its `encoding` is not {encoding}: {error}") from None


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
    try:
        grid = read_typed(content, needs, table_format) or _read_text(content, needs, table_format)
    except Exception as error:  # each parser has errors of its own
        detail = error if isinstance(error, InputError) else cause(error)
        raise InputError(f"cannot read the table {location}: {detail}") from error
    grid.cells.columns = range(len(grid.header))
    table = Table(**vars(grid), location=location, sha256=digest(content), format=table_format)
    key = next((table.position(name) for name in needs if table.has(name)), None)
    table = replace(table, cells=data_rows(table.cells, table.header, key))
    if needs and list(map(fold, table.header[:3])) == SLICER_TITLES:
        table = _from_slicer(table, needs[0])
    present = [name for name in needs if table.has(name)]
    required = present[:1] if any_of and present else needs
    for name in required:
        table.position(name)  # raises if it is absent, or there twice
    return table


def _read_text(content: bytes, needs: Sequence[str], table_format: TableFormat) -> Grid:
    text, encoding = decode(content, table_format.encoding)
    grid = read_delimited(text, needs)
    if table_format.encoding or content.isascii() or encoding.lower().startswith("utf"):
        return grid
    if unseen := [mark for mark in table_format.missing_values if not mark.isascii() and fold(mark) not in fold(text)]:
        raise InputError(f"read as {encoding}, it lacks {some(unseen)} (`missing_values`); {_OTHER_ENCODING}")
    return replace(grid, guessed_encoding=encoding)


def _from_slicer(table: Table, id_title: str) -> Table:
    """SlicerRadiomics has a row for each feature, and a column for each segment, whose title is taken as its ID."""
    names = ["_".join(parts) for parts in zip(*map(table.text, SLICER_TITLES), strict=True)]
    segments = table.cells.iloc[:, 3:].T
    segments.insert(0, "id", table.header[3:])
    cells = segments.set_axis(range(len(names) + 1), axis=1).set_axis(segments.index + 1)
    return replace(table, header=[id_title, *names], cells=cells, record="column")

"""The rows of a text table. No stray quotation mark may swallow a row, and no lost cell may shift one."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

import pandas as pd

from lesionwise.errors import InputError
from lesionwise.tables.cells import MISSING, Grid, as_text, check_cells, fold
from lesionwise.tables.header import TITLE_ROWS, Header, find_header

_DELIMITERS = (",", ";", "\t", "|")
_NUMBER = r"[+-]?[0-9]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?"
_ENOUGH_FOR_A_RANGE = 10
_WIDE = 4_000  # columns. pandas keeps objects in one block, and `str`, which is smaller, in a block for each column


def read_delimited(text: str, needs: Sequence[str]) -> Grid:
    """The separator is the one under which the header has the needed names."""
    import clevercsv  # slow to import

    if re.match(r"\s*<(?:\?xml|!doctype|html|table|meta)", text, re.IGNORECASE):
        raise InputError("it is a web page or XML; open it in a spreadsheet, and save it as .xlsx")
    lines = list(io.StringIO(text.replace("\0", "").replace("\ufeff", ""), newline=None))
    top = lines[: TITLE_ROWS + 10]
    # A title would mislead the detector, so it is shown the lines from the likely header on.
    first = max(range(len(top)), key=lambda i: sum(map(fold(top[i]).__contains__, map(fold, needs))), default=0)
    sample = "".join(line if len(line) < 2000 else f"{line[:2000]}\n" for line in top[first : first + 20])
    dialect = clevercsv.Detector().detect(sample, delimiters=list(_DELIMITERS)) if sample.strip() else None
    delimiter = (dialect and dialect.delimiter) or ","
    header = _header_under(top, delimiter, needs)
    if needs and not header.hits:  # uneven rows mislead the detector, and R's write.table uses spaces
        for option in (*_DELIMITERS, " "):
            with suppress(csv.Error):  # under the wrong one, a long line is one overlong cell
                if (attempt := _header_under(top, option, needs)).hits == len(set(map(fold, needs))):
                    delimiter, header = option, attempt
                    break
        else:
            return Grid(header.titles, pd.DataFrame(columns=range(len(header.titles))), delimiter)
    check_cells(max(text.count(delimiter), len(header.titles) * len(lines)))
    return Grid(*_read_rows(lines, header.titles, header.row, delimiter), delimiter)


def _header_under(lines: list[str], delimiter: str, needs: Sequence[str]) -> Header:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return find_header(list(itertools.islice(rows, TITLE_ROWS)), needs)


def _read_rows(lines: list[str], header: list[str], header_row: int, delimiter: str) -> tuple[list[str], pd.DataFrame]:
    """The header, and the rows below it under the numbers that a spreadsheet shows."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    next(itertools.islice(reader, header_row, None))
    body = lines[reader.line_num :]
    if _has_row_names(body, header, delimiter, quoted=lines[reader.line_num - 1].startswith('"')):
        header = ["", *header]
    width = len(header)
    lengths: dict[int, int] = {}
    blocks, dtype = [], object if width > _WIDE else "str"
    records = enumerate(_records(body, delimiter, width), header_row + 2)
    # A few rows at a time, since a Python string for each cell of a large table would fill memory.
    while batch := dict(itertools.islice(records, 500)):
        for number, record in batch.items():
            if any(cell.strip() for cell in record[width:]):
                raise _uneven(number, len(record), width)
            if any(cell.strip() for cell in record[1:]):  # a line of one cell is a remark
                lengths[number] = len(record)
        padded = [(record + [""] * width)[:width] for record in batch.values()]
        blocks.append(pd.DataFrame(padded, index=list(batch), dtype=dtype))
    cells = pd.concat(blocks) if blocks else pd.DataFrame(columns=range(width), dtype="str")
    _refuse_shifted(cells, pd.Series(lengths, dtype=int), header)
    return header, cells


def _uneven(row: int, length: int, width: int) -> InputError:
    why = "a value may hold the separator without quotes"
    if length < width:
        why = "if a cell is left out, those after it are in the wrong columns, so write the empty cell too"
    return InputError(f"row {row} has {length} cells and the header has {width}; {why}")


def _has_row_names(body: list[str], header: list[str], delimiter: str, *, quoted: bool) -> bool:
    """R's write.table starts each row with its name, and puts no title above those."""
    rows = [row for row in itertools.islice(_records(body, delimiter, len(header) + 1), 200) if any(row)]
    if any(len(row) != len(header) + 1 for row in rows) or not any(row[-1].strip() for row in rows):
        return False
    if len({row[0] for row in rows}) < len(rows):
        return False
    if quoted and body[0].startswith('"'):
        return True
    # Otherwise the untitled column could be the last, unless the first counts the rows or repeats the IDs.
    return all(row[0] == row[1] or (row[0].isdecimal() and not _is_number(row[1])) for row in rows)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, cell.strip()))


def _records(lines: list[str], delimiter: str, width: int) -> Iterator[list[str]]:
    position = 0
    while position < len(lines):
        rest = map(lines.__getitem__, range(position, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            record = next(reader)
        except csv.Error:
            record = None
        taken = lines[position : position + reader.line_num]
        if record is None or _has_stray_quotes(record, taken, delimiter, width):
            record, taken = _literally(taken[0], delimiter), taken[:1]
        yield record
        position += len(taken)


def _has_stray_quotes(record: list[str], lines: list[str], delimiter: str, width: int) -> bool:
    """Whether what the CSV rules take for a quoted cell is really the cells, or rows, between two marks."""
    if len(lines) == 1 and (len(record) == width or '"' not in lines[0]):
        return False
    first, *later = (_literally(line, delimiter) for line in lines)
    if len(first) != width:
        return False
    if len(record) != width:
        return True
    numeric = [position for position, cell in enumerate(first) if _is_number(cell)]
    whole_rows = [row for row in later if len(row) == width]
    return any('"' in first or any(_is_number(row[at]) for at in numeric) for row in whole_rows)


def _literally(line: str, delimiter: str) -> list[str]:
    """One line's cells, where a ditto mark or an unmatched quotation mark is only text."""
    mark = re.escape(delimiter)
    cell = rf'(?: *"(?! *{mark})((?:[^"]|"")*)" *?|([^{mark}]*)){mark}'
    return [
        quoted.replace('""', '"') or bare.strip() for quoted, bare in re.findall(cell, line.rstrip("\n") + delimiter)
    ]


def _refuse_shifted(cells: pd.DataFrame, lengths: pd.Series, header: list[str]) -> None:
    """Empty cells at a row's end may be dropped or added, if its last value can only belong where it stands."""
    width = len(header)
    titled = max((position + 1 for position, title in enumerate(header) if title.strip()), default=0)
    usual = max([width, *lengths.mode()[:1]])
    uneven = lengths[(lengths < titled) | (lengths > usual)]
    if uneven.empty:
        return

    @cache
    def column(position: int) -> _Column:
        return _Column(as_text(cells.loc[lengths.index[lengths > position], position]), uneven.index)

    for (row, length), record in zip(uneven.items(), cells.loc[uneven.index].to_numpy(), strict=True):
        last = max(position for position, cell in enumerate(record) if cell.strip())
        if length < titled:
            elsewhere = range(last + 1, last + 1 + titled - length)
        else:
            elsewhere = range(max(last - (length - usual), 0), last)
        if any(column(position).could_hold(record[last].strip(), column(last)) for position in elsewhere):
            raise _uneven(row, length, width)


class _Column:
    """What a column holds, as evidence of where a value belongs."""

    def __init__(self, text: pd.Series, doubted: pd.Index) -> None:
        self.reached = len(text) > 0
        text = text[~text.str.lower().isin(MISSING)]
        numeric = text.str.fullmatch(_NUMBER)
        numbers = text[numeric].str.replace(",", ".").astype(float)
        self.count, self.least, self.most = len(numbers), numbers.min(), numbers.max()
        self.has_codes = bool((numbers % 1 == 0).all() and self.most - self.least < _ENOUGH_FOR_A_RANGE)
        self.has_words = not numeric.all()
        self.endings = set(text[~numeric].drop(doubted, errors="ignore").str[-3:])

    def could_hold(self, value: str, stands_in: "_Column") -> bool:
        if not self.reached or value.lower() in MISSING:
            return True
        if not _is_number(value):
            return self.has_words and (value[-3:] in self.endings or value[-3:] not in stands_in.endings)
        if self.count < _ENOUGH_FOR_A_RANGE:
            return self.count > 0
        number, margin = float(value.replace(",", ".")), (self.most - self.least) / 2
        if self.least - margin <= number <= self.most + margin:
            return True
        # A measurement may be an outlier, so the range counts only beside codes, such as an event's 0 and 1.
        return not (self.has_codes or (stands_in.has_codes and number.is_integer()))

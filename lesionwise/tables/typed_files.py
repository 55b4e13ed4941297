"""Files whose cells have types: workbooks, parquet, and the data files of SPSS, Stata and SAS."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from lesionwise.errors import InputError, some
from lesionwise.study.sections import TableFormat
from lesionwise.support import limits
from lesionwise.tables.cells import Grid, as_text, check_cells, fold
from lesionwise.tables.header import TITLE_ROWS, find_header

_Range = tuple[tuple[int, int], tuple[int, int]]  # first and last cell, as row and column from 0
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# pyreadstat's readers, by how their files begin.
_STATISTICS = {
    "read_sav": rb"\$FL[23]",
    "read_dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "read_sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "read_xport": rb"HEADER RECORD\*{7}LIB",
}


def read_typed(content: bytes, needs: Sequence[str], table_format: TableFormat) -> Grid | None:
    """None for any other kind of file."""
    if content.startswith(b"PAR1"):
        return _parquet(content)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _workbook(content, needs, table_format.sheet)
    reader = next((name for name, start in _STATISTICS.items() if re.match(start, content)), None)
    return _statistics(content, reader, table_format) if reader else None


def _parquet(content: bytes) -> Grid:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(io.BytesIO(content))
    check_cells(file.metadata.num_rows * file.metadata.num_columns)
    cells = file.read().to_pandas()  # `pd.read_parquet` took 11 GB for 50,000 columns
    cells = cells.reset_index(drop=not any(cells.index.names))
    return Grid([str(title).strip() for title in cells], cells.set_axis(cells.index + 1), guarded=False)


def _statistics(content: bytes, reader: str, table_format: TableFormat) -> Grid:
    """A value that has a label is read as its label, unless it is listed as missing."""
    import pyreadstat

    if reader == "read_xport" and len(content) % 80:  # it has no count of rows, only records of that length
        raise InputError("it is cut short")
    read = getattr(pyreadstat, reader)
    _, about = read(io.BytesIO(content), encoding=table_format.encoding, metadataonly=True)
    check_cells((about.number_rows or 0) * about.number_columns)
    cells, about = read(io.BytesIO(content), encoding=table_format.encoding)
    labels = {}
    for name, by_code in about.variable_value_labels.items():
        named = {str(code).removesuffix(".0"): label for code, label in by_code.items()}
        named = {code: label for code, label in named.items() if label and code not in table_format.missing_values}
        labelled = as_text(cells[name]).map(named)
        cells[name] = labelled.astype(object).where(labelled.notna(), cells[name])
        labels[cells.columns.get_loc(name)] = named
    return Grid(list(cells), cells.set_axis(cells.index + 1), guarded=False, labels=labels)


def _workbook(content: bytes, needs: Sequence[str], sheet: str | None) -> Grid:
    entries = zipfile.ZipFile(io.BytesIO(content)).infolist() if content.startswith(b"PK") else []
    if sum(entry.file_size for entry in entries) > limits.TABLE_BYTES:
        raise InputError(f"unpacked, it is past the limit of {limits.TABLE_BYTES // 2**20:,} MiB")
    is_ods = any(entry.filename == "content.xml" for entry in entries)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    except CalamineError as error:  # it does not say which
        raise InputError("it is not a workbook, or is one that is damaged, too large or has a password") from error
    offered = [about.name for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    if not (names := [name for name in offered if sheet is None or fold(name) == fold(sheet)]):
        raise InputError(f"it has no sheet {sheet!r}, only {some(offered)}")
    hits: dict[str, int] = {}
    for name in names:
        found = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
        if len(cells := _shown(found, list(_ods_merges(content, name)) if is_ods else found.merged_cell_ranges)):
            header = find_header(cells.head(TITLE_ROWS).to_numpy().tolist(), needs)
            if header.hits > max(hits.values(), default=-1):
                grid = Grid(header.titles, cells.iloc[header.row + 1 :])
            hits[name] = header.hits
    best = [name for name in hits if hits[name] == max(hits.values())]
    if not best or (hits[best[0]] and len(best) > 1):
        raise InputError(f"{some(best)} all have these columns; choose one with `sheet`" if best else "it is empty")
    return grid


def _shown(sheet: CalamineSheet, merges: list[_Range]) -> pd.DataFrame:
    """The rows that hold something. A merged cell fills each of its rows, and if it is not text each column too."""
    rows = {number: row for number, row in enumerate(sheet.iter_rows()) if row.count("") < len(row)}
    check_cells(len(rows) * sheet.width)
    numbers, margin = np.array(list(rows), int), sheet.start[1] if sheet.start else 0
    whole = (
        [int(cell) if type(cell) is float and cell.is_integer() else cell for cell in row] for row in rows.values()
    )
    cells, covered = np.array(list(whole), object), 0
    # pandas overstates the ranges in an .ods, so the lowest goes first, and no value is written over.
    for (top, left), (bottom, right) in sorted(merges, reverse=True):
        if top in rows and left >= margin:
            first, last = np.searchsorted(numbers, [top, bottom + 1])
            area = cells[first:last, left - margin : right + 1 - margin]
            check_cells(covered := covered + area.size)
            if area.size:
                area = area[:, :1] if isinstance(area[0, 0], str) else area
                area[area == ""] = area[0, 0]
    return pd.DataFrame(cells, numbers + 1, dtype=object)


def _ods_merges(content: bytes, sheet: str) -> Iterator[_Range]:
    """calamine gives the merged ranges of every other kind of workbook."""
    xml = zipfile.ZipFile(io.BytesIO(content)).read("content.xml")
    if b"-spanned" not in xml:
        return
    table = next(part for part in ElementTree.fromstring(xml).iter(f"{_ODS}table") if part.get(f"{_ODS}name") == sheet)
    top = 0
    for row in table.iter(f"{_ODS}table-row"):
        left = 0
        for cell in row:
            height, width = (int(cell.get(f"{_ODS}number-{way}-spanned", 1)) or 1 for way in ("rows", "columns"))
            if height * width > 1:
                yield (top, left), (top + height - 1, left + width - 1)
            left += int(cell.get(f"{_ODS}number-columns-repeated", 1))
        top += int(row.get(f"{_ODS}number-rows-repeated", 1))

"""A review folder's review.csv, to which rows are added and from which no decision is ever taken."""

import csv
import io
import os
import re
from pathlib import Path

from lesionwise.review.export import Exported
from lesionwise.review.rows import COLUMNS, read_review_table
from lesionwise.support.locations import is_url
from lesionwise.tables.cells import FORMULA, as_text, fold
from lesionwise.tables.reading import Table

# What a spreadsheet would save back as a date, or as a rounded number.
_MISREAD = re.compile(r"\d+([-/:]\d+)+|\d+[eE]\d+|\d{12,}")


class Sheet:
    """Rows of text by their number, with any columns of the reviewer's own."""

    def __init__(self, path: Path, *, names_cohorts: bool, names_visits: bool) -> None:
        self.path = path
        self.header = [*COLUMNS, *["cohort"] * names_cohorts]
        if names_visits:
            self.header.insert(1, "visit")
        self.rows: dict[int, dict[str, str]] = {}
        self.is_changed = not path.exists()
        if path.exists():
            self.rows = self._rows_of(read_review_table(str(path)))

    def place(self, lesion: Exported) -> None:
        """Its row is added, or brought up to date unless it holds a decision."""
        cells = {"mask": self.relative(lesion.mask), "outline": lesion.outline}
        if not lesion.rows:
            self.rows[next(reversed(self.rows), 1) + 1] = lesion.key._asdict() | {"cohort": lesion.cohort} | cells
            self.is_changed = True
        elif not lesion.rows[0].action and not cells.items() <= self.rows[lesion.rows[0].row].items():
            self.rows[lesion.rows[0].row] |= cells
            self.is_changed = True

    def relative(self, location: str | Path) -> str:
        if is_url(str(location)):
            return str(location)
        return Path(os.path.relpath(location, self.path.parent)).as_posix()

    def save(self) -> None:
        if not self.is_changed:
            return
        text = io.StringIO()
        rows = [self.header, *([row.get(title, "") for title in self.header] for row in self.rows.values())]
        csv.writer(text).writerows(map(_guarded, row) for row in rows)
        content = text.getvalue()
        partial = self.path.with_suffix(".partial")
        partial.write_bytes(content.encode("ascii" if content.isascii() else "utf-8-sig"))  # Excel needs the mark
        partial.replace(self.path)
        self.is_changed = False

    def _rows_of(self, table: Table) -> dict[int, dict[str, str]]:
        columns = {}
        for position, title in enumerate(table.header):
            is_ours = fold(title) in (*self.header, "cohort")
            has_a_name = title and list(map(fold, table.header)).count(fold(title)) == 1
            if is_ours or has_a_name:
                columns[fold(title) if is_ours else title] = table.text(title)
            elif (cells := as_text(table.cells[position])).any():
                columns[f"{title or 'column'} {position + 1}"] = cells
        self.header += [title for title in columns if title not in self.header]
        return {number: {title: cells[number] for title, cells in columns.items()} for number in table.cells.index}


def _guarded(cell: str) -> str:
    """`Table.text` undoes both guards."""
    if _MISREAD.fullmatch(cell):
        return f'="{cell}"'
    return f"'{cell}" if re.match(FORMULA, cell) else cell

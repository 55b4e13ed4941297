"""A review folder's review.csv, to which rows are added and from which no decision is ever taken."""

import csv
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from lesionwise.review.decisions import COLUMNS, read_review_table
from lesionwise.review.export import Exported
from lesionwise.support.locations import is_url, parent, resolve
from lesionwise.tables.cells import FORMULA, as_text, fold
from lesionwise.tables.reading import Table

# What a spreadsheet would save back as a date, or as a rounded number.
_MISREAD = re.compile(r"\d+([-/:]\d+)+|\d+[eE]\d+|\d{12,}")


class Sheet:
    """Rows of text by their number, with any columns of the reviewer's own."""

    def __init__(self, path: Path, *, names_cohorts: bool) -> None:
        self.path = path
        self.header = [*COLUMNS, "cohort"] if names_cohorts else [*COLUMNS]
        self.rows: dict[int, dict[str, str]] = {}
        self.is_changed = not path.exists()
        if path.exists():
            self.rows = self._rows_of(read_review_table(str(path)))

    def start_from(self, reviews: Mapping[str, str]) -> None:
        """Take over the rows of each cohort's review, from another folder."""
        for location in dict.fromkeys(reviews.values()):
            cohorts = [name for name, review in reviews.items() if review == location]
            for row in self._rows_of(read_review_table(location)).values():
                if row.get("mask"):
                    row["mask"] = self.relative(resolve(row["mask"].replace("\\", "/"), parent(location)))
                if "cohort" in self.header and len(cohorts) == 1:
                    row["cohort"] = row.get("cohort") or cohorts[0]
                self._append(row)

    def place(self, lesion: Exported) -> int:
        """The number of the lesion's row, which is added or brought up to date unless it holds a decision."""
        cells = self.cells_for(lesion)
        if not lesion.row:
            return self._append(cells)
        row = self.rows[lesion.row.row]
        if not lesion.row.action and any(row.get(name) != cells[name] for name in ("mask", "outline")):
            row |= {name: cells[name] for name in ("mask", "outline")}
            self.is_changed = True
        return lesion.row.row

    def cells_for(self, lesion: Exported) -> dict[str, str]:
        cells = {"patient_id": lesion.patient_id, "lesion": lesion.lesion, "cohort": lesion.cohort}
        return cells | {"mask": self.relative(lesion.mask), "outline": lesion.outline}

    def relative(self, location: str | Path) -> str:
        if is_url(str(location)):
            return str(location)
        return Path(os.path.relpath(location, self.path.parent)).as_posix()

    def guarded(self, row: Mapping[str, str]) -> list[str]:
        """A row's cells as the file has them."""
        return [_guarded(row.get(title, "")) for title in self.header]

    def save(self) -> None:
        if not self.is_changed:
            return
        text = io.StringIO()
        csv.writer(text).writerows([list(map(_guarded, self.header)), *map(self.guarded, self.rows.values())])
        content = text.getvalue()
        partial = self.path.with_suffix(".partial")
        partial.write_bytes(content.encode("ascii" if content.isascii() else "utf-8-sig"))  # Excel needs the mark
        partial.replace(self.path)
        self.is_changed = False

    def _append(self, row: dict[str, str]) -> int:
        number = next(reversed(self.rows), 1) + 1
        self.rows[number], self.is_changed = row, True
        return number

    def _rows_of(self, table: Table) -> dict[int, dict[str, str]]:
        columns = {}
        for position, title in enumerate(table.header):
            is_ours = fold(title) in (*COLUMNS, "cohort")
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

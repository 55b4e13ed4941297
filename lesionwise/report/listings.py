"""A table of the report, as text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

Column = str | Callable[[Any], object]


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


@dataclass(frozen=True)
class TextTable:
    header: list[str]
    rows: list[list[str]]


def listing(table: pd.DataFrame | None, columns: dict[str, Column]) -> TextTable | None:
    """Each column is a name in `table` or a function of a row. Columns with nothing in them are left out."""
    if table is None or table.empty:
        return None
    records = table.to_dict("records")
    cells = {
        title: [cell(row.get(c) if isinstance(c, str) else c(row)) for row in records] for title, c in columns.items()
    }
    cells = {title: column for title, column in cells.items() if any(column)}
    return TextTable(list(cells), [list(row) for row in zip(*cells.values(), strict=True)])


def cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | float | np.number):
        return (
            f"{value:z,.0f}"
            if float(value).is_integer() or abs(float(value)) >= 100
            else f"{value:z.3g}".replace("-", "\u2212")
        )
    return str(value)


def as_it_is(table: pd.DataFrame) -> TextTable | None:
    return listing(table, {str(name): name for name in table.columns})

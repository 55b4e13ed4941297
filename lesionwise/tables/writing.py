"""Tables of results: putting them together, and writing them as files."""

import io
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from lesionwise.store import FORMAT_VERSION
from lesionwise.support.grouping import group
from lesionwise.tables.cells import FORMULA


def to_csv(table: pd.DataFrame) -> bytes:
    """Text or a title that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = table.select_dtypes(include=["object", "str", "string", "category", "bool", "boolean"]).columns
    safe = table.assign(**{name: _guarded(table[name]) for name in text})
    header = pd.DataFrame([_guarded(table.columns.to_series()).tolist()], dtype=object)
    buffer = io.BytesIO(header.to_csv(header=False, index=False, lineterminator="\n").encode())
    buffer.seek(0, io.SEEK_END)
    # pyarrow writes a million numbers in the time that pandas takes for fifty thousand.
    options = pyarrow.csv.WriteOptions(include_header=False)
    pyarrow.csv.write_csv(pa.Table.from_pandas(safe, preserve_index=False), buffer, options)
    return buffer.getvalue()


def _guarded(text: pd.Series) -> pd.Series:
    return text.astype("str").str.replace(f"^({FORMULA})", r"'\1", regex=True)


def to_parquet(table: pd.DataFrame) -> bytes:
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    arrow = arrow.replace_schema_metadata(arrow.schema.metadata | {"lesionwise_format": str(FORMAT_VERSION)})
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(arrow, buffer, use_dictionary=False)
    return buffer.getvalue()


def labelled(table: pd.DataFrame, **labels: object) -> pd.DataFrame:
    """With these as its first columns."""
    return pd.concat([pd.DataFrame(labels, table.index), table.drop(columns=list(labels), errors="ignore")], axis=1)


def stacked(parts: Iterable[dict[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """Tables of one name, one under another. A table with no row is left out."""
    named = group([item for part in parts for item in part.items() if len(item[1])], lambda item: item[0])
    return {name: pd.concat([table for _, table in pairs], ignore_index=True) for name, pairs in named.items()}

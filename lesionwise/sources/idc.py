"""The Imaging Data Commons: an index that ships as a package, and public buckets."""

import difflib
import hashlib
import html
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import idc_index_data
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lesionwise.errors import InputError, RunError, Transient, cause, some
from lesionwise.sources.remote import RemoteSeries, day_number, refuse_if_untrusted, slug, with_retries
from lesionwise.study.sources import TciaSource
from lesionwise.support import limits
from lesionwise.support.locations import read_input

_FILES_AT_ONCE = 8


def list_collection(source: TciaSource, collection: str) -> list[RemoteSeries]:
    return _listed(source, pc.field("collection_id") == slug(collection))


def look_up(source: TciaSource, uids: list[str]) -> list[RemoteSeries]:
    return _listed(source, pc.field("SeriesInstanceUID").isin(uids)) if uids else []


def collections(source: TciaSource) -> list[str]:
    return sorted(pq.read_table(_index(source), columns=["collection_id"])[0].unique().to_pylist())


def citations() -> dict[str, str]:
    """By DOI, as plain text: those of every collection and analysis result in the installed index."""
    path = idc_index_data.INDEX_METADATA["collections_index"]["parquet_filepath"]
    sources = pc.list_flatten(pq.read_table(path, columns=["sources"])[0]).to_pylist()
    return {
        source["source_doi"].lower(): " ".join(html.unescape(re.sub(r"</?\w+>", "", source["citation"])).split())
        for source in sources
        if source["source_doi"] and source["citation"]
    }


def clinical_table(source: TciaSource, name: str) -> bytes:
    """One of IDC's own clinical tables, of the installed index's release, as one parquet file."""
    release = idc_index_data.__version__.partition(".")[0]
    folder = f"idc-open-metadata/bigquery_export/idc_v{release}_clinical"

    def fetch() -> list[bytes]:
        with _buckets(source) as fs:
            tables = [path.rpartition("/")[2] for path in fs.ls(folder)]
            if name not in tables:
                close = difflib.get_close_matches(name, tables, n=5)
                raise InputError(f"IDC has no clinical table {name!r}. Similar names: {some(close)}")
            parts = sorted(fs.find(f"{folder}/{name}", detail=True).items())
            return [_verified(fs.cat_file(path), info) for path, info in parts if path.endswith(".parquet")]

    try:
        table = pa.concat_tables(pq.read_table(io.BytesIO(part)) for part in with_retries(fetch))
    except (Transient, pa.ArrowException) as error:
        raise RunError(f"cannot fetch IDC's clinical table {name!r}: {cause(error)}") from error
    whole = io.BytesIO()
    pq.write_table(table, whole)
    return whole.getvalue()


def _index(source: TciaSource) -> Any:
    if source.idc_index:
        return io.BytesIO(read_input(source.idc_index, "IDC index", limits.TABLE_BYTES))
    return idc_index_data.IDC_INDEX_PARQUET_FILEPATH


def _listed(source: TciaSource, condition: Any) -> list[RemoteSeries]:
    columns = [
        *("SeriesInstanceUID", "PatientID", "StudyInstanceUID", "Modality", "instanceCount", "series_size_MB"),
        *("series_aws_url", "license_short_name", "source_DOI", "analysis_result_id"),
        *({"StudyDate"} & set(pq.read_schema(_index(source)).names)),
    ]
    return [
        RemoteSeries(
            row["SeriesInstanceUID"],
            row["PatientID"],
            row["StudyInstanceUID"],
            row["Modality"],
            row["instanceCount"],
            round(row["series_size_MB"] * 1e6),
            row["series_aws_url"],  # a revised series gets a new prefix
            row["license_short_name"],
            row["source_DOI"].lower(),
            row["analysis_result_id"] or "",
            row["series_aws_url"].removeprefix("s3://").removesuffix("/*"),
            day_number(row.get("StudyDate")),
        )
        for row in pq.read_table(_index(source), columns=columns, filters=condition).to_pylist()
    ]


def download(source: TciaSource, series: RemoteSeries, folder: Path) -> None:
    """Fill an empty folder with the whole series, or raise."""
    with _buckets(source) as fs:
        objects = {
            name: info for name, info in fs.find(series.idc_prefix, detail=True).items() if not name.endswith("/")
        }
        if len(objects) != series.files:
            raise Transient(f"IDC's bucket has {len(objects)} files where its index lists {series.files}")
        names = sorted(objects)
        for start in range(0, len(names), _FILES_AT_ONCE):
            batch = names[start : start + _FILES_AT_ONCE]
            contents = fs.cat_ranges(batch, None, None, on_error="raise")
            for number, (name, content) in enumerate(zip(batch, contents, strict=True), start):
                (folder / f"{number}.dcm").write_bytes(_verified(content, objects[name]))


@contextmanager
def _buckets(source: TciaSource) -> Iterator[Any]:
    """IDC's public buckets. Any failure to read them is raised as Transient."""
    import s3fs

    # The endpoint is always explicit, or the user's own AWS_ENDPOINT_URL would redirect this too.
    timeouts = {"connect_timeout": source.timeout_seconds, "read_timeout": source.timeout_seconds}
    fs = s3fs.S3FileSystem(
        anon=True,
        endpoint_url=source.idc_url,
        use_listings_cache=False,
        config_kwargs=timeouts | {"retries": {"total_max_attempts": 1}},
    )
    fs.retries = 1  # the caller retries, with back-off
    try:
        yield fs
    except (Transient, InputError):
        raise
    except Exception as error:  # botocore's connection errors are not OSErrors
        refuse_if_untrusted(error, "IDC", "AWS_CA_BUNDLE")
        raise Transient(f"IDC did not answer in full ({cause(error)})") from error


def _verified(content: bytes | Exception, info: dict[str, Any]) -> bytes:
    """The index has no hashes, but an object that was uploaded in one piece has its MD5 as its ETag."""
    if isinstance(content, Exception):
        raise content
    tag = info.get("ETag", "").strip('"')
    wrong_hash = re.fullmatch("[0-9a-f]{32}", tag) and hashlib.md5(content, usedforsecurity=False).hexdigest() != tag
    if wrong_hash or len(content) != info["size"]:
        raise Transient("a file does not match its size or MD5 hash")
    return content

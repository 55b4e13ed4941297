"""TCIA's NBIA REST service, version 4."""

import csv
import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from lesionwise.errors import Transient, cause
from lesionwise.sources.remote import (
    CONTROLLED_ACCESS,
    Busy,
    Refused,
    RemoteSeries,
    day_number,
    refuse_if_untrusted,
    with_retries,
)
from lesionwise.study.sources import TciaSource
from lesionwise.support import limits

_HASHES = "md5hashes.csv"


def list_collection(source: TciaSource, collection: str) -> list[RemoteSeries]:
    """Empty for a collection that is misspelt or controlled."""
    return [_series(row) for row in _query(source, Collection=collection)]


def look_up(source: TciaSource, uids: list[str]) -> list[RemoteSeries]:
    """Those of the series that NBIA has. One hit names a collection, whose listing usually holds the rest."""
    by_uid: dict[str, RemoteSeries] = {}
    listed = set()
    for uid in uids:
        if uid in by_uid:
            continue
        for row in _query(source, SeriesInstanceUID=uid):
            by_uid[uid] = _series(row)
            if (collection := row.get("Collection")) and collection not in listed:
                listed.add(collection)
                by_uid |= {series.uid: series for series in list_collection(source, collection)}
    return [by_uid[uid] for uid in uids if uid in by_uid]


def _query(source: TciaSource, **parameters: str) -> list[dict[str, Any]]:
    def ask() -> list[dict[str, Any]]:
        with _get(source, "getSeries", parameters) as response:
            body = response.read()
        try:
            rows = json.loads(body.strip() or b"[]")  # no result is an empty body, not an empty list
            for row in rows:
                _series(row)  # so that a garbled answer is asked for again
            return list(rows)
        except (ValueError, TypeError, KeyError) as error:
            raise Transient("NBIA's answer is not a list of series") from error

    return with_retries(ask)


def _series(row: dict[str, Any]) -> RemoteSeries:
    """NBIA leaves out any field that is null."""
    third_party = str(row.get("ThirdPartyAnalysis")).lower() in ("yes", "true")
    doi = row.get("DataDescriptionURI", "").split("doi.org/")[-1].lower()
    return RemoteSeries(
        row["SeriesInstanceUID"],
        str(row.get("PatientID", "")),
        row.get("StudyInstanceUID", ""),
        row.get("Modality", ""),
        int(row.get("ImageCount", 0)),
        int(row.get("FileSize", 0)),
        f"{row.get('MaxSubmissionTimestamp')}/{row.get('FileSize')}",
        row.get("LicenseName", ""),
        doi,
        (doi or "unnamed") if third_party else "",
        day_number=day_number(row.get("StudyDate") or row.get("SeriesDate")),
    )


@contextmanager
def _get(source: TciaSource, call: str, parameters: dict[str, str]) -> Iterator[httpx.Response]:
    try:
        with httpx.stream(
            "GET",
            f"{source.nbia_url}/{call}",
            params=parameters,
            timeout=source.timeout_seconds,
            follow_redirects=True,
        ) as response:
            status = response.status_code
            if status in (408, 429) or status >= 500:
                wait = response.headers.get("Retry-After", "")
                raise Busy(f"NBIA answered HTTP {status}", float(wait) if wait.isdecimal() else 0)
            if status != 200:
                # NBIA answers 400, not 401 or 403, for a series that is not public.
                advice = f". It may not be public: {CONTROLLED_ACCESS}" if call != "getSeries" else ""
                raise Refused(f"NBIA refused with HTTP {status}{advice}")
            yield response
    except httpx.HTTPError as error:
        refuse_if_untrusted(error, "NBIA", "SSL_CERT_FILE")
        raise Transient(f"NBIA did not answer in full ({cause(error)})") from error


def download(source: TciaSource, series: RemoteSeries, folder: Path) -> None:
    """Fill an empty folder with the whole series, or raise."""
    archive = folder / "series.zip"
    with (
        _get(source, "getImageWithMD5Hash", {"SeriesInstanceUID": series.uid}) as response,
        archive.open("wb") as file,
    ):
        for chunk in response.iter_bytes():
            file.write(chunk)
            _check_size(file.tell())
    try:
        with zipfile.ZipFile(archive) as opened:
            _unpack(opened, series, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, csv.Error) as error:
        raise Transient(f"the zip is damaged ({cause(error)})") from error
    archive.unlink()


def _check_size(size: int) -> None:
    if size > limits.SERIES_BYTES:
        raise Refused(f"the series is past the limit of {limits.SERIES_BYTES // 2**30} GiB")


def _unpack(archive: zipfile.ZipFile, series: RemoteSeries, folder: Path) -> None:
    """After an error of its own NBIA closes the zip normally, so only the count and hashes show that it is whole."""
    _check_size(sum(entry.file_size for entry in archive.infolist()))
    if any("/" in name or "\\" in name for name in archive.namelist()):
        raise Refused("the zip holds a path, where NBIA's are flat")
    if _HASHES not in archive.namelist():
        raise Transient(f"the zip stops short of its {_HASHES}")
    rows = csv.reader(io.StringIO(archive.read(_HASHES).decode()))
    hashes = {row[0]: row[1].strip().lower().zfill(32) for row in rows if row[1:]}  # older ones lack leading zeros
    names = sorted(set(archive.namelist()) - {_HASHES, "LICENSE"})
    if len(names) != series.files:
        raise Transient(f"the zip has {len(names)} files where NBIA lists {series.files}")
    for number, name in enumerate(names):
        content = archive.read(name)
        if hashlib.md5(content, usedforsecurity=False).hexdigest() != hashes.get(name):
            raise Transient("a file does not match its MD5 hash")
        (folder / f"{number}.dcm").write_bytes(content)

"""The header of every file in a folder, read only once."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain

from more_itertools import constrained_batches
from pydantic import TypeAdapter

from lesionwise.imaging.dicom.headers import Header, in_full, read_headers
from lesionwise.imaging.files import AT_ONCE, File, list_files
from lesionwise.sources.sorting import named_by_folder
from lesionwise.store import MARK, READER_VERSION, Store
from lesionwise.study.sections import matches
from lesionwise.support.executor import IN_PROCESS, Executor
from lesionwise.support.hashing import digest
from lesionwise.support.locations import is_url
from lesionwise.support.progress import track
from lesionwise.tables.ids import NO_MAP, IdMap

_HEADERS = TypeAdapter(dict[str, list[Header]])
_WORTH_WORKERS = 2 * 2**30  # bytes of DICOM, zipped or not; the headers of less take no longer than their start
_JOB_BYTES, _JOB_FILES = 2**28, 500


def index_folder(
    location: str,
    store: Store | None = None,
    *,
    rois: str = ".*",
    remember: bool = True,
    executor: Executor = IN_PROCESS,
    ids_from_folders: bool = False,
    id_map: IdMap = NO_MAP,
) -> list[Header]:
    """Every file's header, with the patient's ID in the study. With a store, only new and changed files are opened.

    What may identify someone is not stored: an ID that the study replaces, and ROI names that do not match `rois`.
    """
    files, entry = _without_results(list_files(location)), digest(READER_VERSION, location)
    stored = (store.cached("headers", entry, _HEADERS) if store else None) or {}
    naming = "folder" if ids_from_folders else id_map.sha256
    known = {}
    for file in files if stored else ():
        if cached := stored.get(_key(file, naming)) or stored.get(_key(file, naming, rois)):
            known[file] = [header._replace(file=replace(header.file, url=file.url)) for header in cached]
    new = [file for file in files if file not in known]
    read = _read_all(new, executor, remote=is_url(location))
    for file, headers in zip(new, track(read, "Reading headers", len(new)), strict=True):
        if naming:
            headers = [h._replace(patient_id="" if ids_from_folders else id_map.rename(h.patient_id)) for h in headers]
        known[file] = headers
    if store and remember and new:
        store.cache("headers", entry, _to_store(known, naming, rois))
    headers = [header for file in files for header in known[file]]
    if ids_from_folders:
        headers = named_by_folder(headers, location, id_map)
    if any(matches(rois, name) for header in headers for roi in header.rois for name in roi.names):
        return headers
    return [in_full([header])[0] if header.rois else header for header in headers]  # to tell the user what is there


def _without_results(files: list[File]) -> list[File]:
    """Less what lesionwise wrote to any output location inside the folder."""
    marks = [file.url for file in files if file.url.replace("\\", "/").endswith(f"/{MARK}")]
    ours = tuple(mark[: -len(MARK)] + name for mark in marks for name in ("cache", "runs", "latest.json"))
    folders = tuple(path + separator for path in ours for separator in "/\\")
    return [file for file in files if file.url not in ours and not file.url.startswith(folders)]


def _key(file: File, naming: str, rois: str | None = None) -> str:
    return digest(file, naming, rois)[:32]


def _to_store(known: dict[File, list[Header]], naming: str, rois: str) -> dict[str, list[Header]]:
    """A failure to read may pass, so it is not remembered. A mask is remembered for this pattern alone."""
    stored = {}
    for file, headers in known.items():
        kinds = {header.kind for header in headers}
        if kinds <= {"image", "mask", "other"}:
            key = _key(file, naming, rois if "mask" in kinds else None)
            stored[key] = [_with_names_that_match(header.without_identity(), rois) for header in headers]
    return stored


def _with_names_that_match(header: Header, rois: str) -> Header:
    kept = [replace(roi, names=tuple(name for name in roi.names if matches(rois, name))) for roi in header.rois]
    return header._replace(rois=tuple(kept)) if kept else header


def _read_all(files: list[File], executor: Executor, *, remote: bool) -> Iterator[list[Header]]:
    """Threads hide a network's latency; on a disk they would only fight over the interpreter."""
    if remote:
        with ThreadPoolExecutor(AT_ONCE) as threads:
            yield from threads.map(read_headers, files)
    elif sum(file.size for file in files) < _WORTH_WORKERS:
        yield from map(read_headers, files)
    else:
        jobs = constrained_batches(files, _JOB_BYTES, _JOB_FILES, get_len=lambda file: file.size, strict=False)
        yield from chain.from_iterable(executor.map_here(_read_each, jobs))


def _read_each(files: Sequence[File]) -> list[list[Header]]:
    return [read_headers(file) for file in files]

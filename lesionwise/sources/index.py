"""The header of every file in a folder: read on several cores, and only once."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pydantic import TypeAdapter

from lesionwise.imaging.files import AT_ONCE, File, list_files
from lesionwise.imaging.headers import Header, read_headers
from lesionwise.sources.readers import read_in_processes
from lesionwise.store import READER_VERSION, Store
from lesionwise.support.hashing import digest
from lesionwise.support.locations import is_url
from lesionwise.support.progress import track

_HEADERS = TypeAdapter(dict[str, list[Header]])
_WORTH_A_PROCESS = 2**30  # bytes of DICOM, zipped or not; the headers of less take no longer than its start


def index_folder(
    location: str, store: Store | None = None, *, remember: bool = True, processes: int = 1
) -> list[Header]:
    """Every file's header. With a store, only new and changed files are opened."""
    files, entry = {digest(file)[:32]: file for file in list_files(location)}, digest(READER_VERSION, location)
    known = (store.cached("headers", entry, _HEADERS) if store else None) or {}
    new = {key: file for key, file in files.items() if key not in known}
    found = _read_all(list(new.values()), processes, remote=is_url(location))
    known |= zip(new, track(found, "Reading headers", len(new)), strict=True)
    if store and remember and new:
        # A failure to read may pass, so it is not remembered.
        sound = [key for key in files if all(header.kind in ("image", "mask", "other") for header in known[key])]
        store.cache("headers", entry, {key: [header.without_identity() for header in known[key]] for key in sound})
    return [replace(h, file=replace(h.file, url=file.url)) for key, file in files.items() for h in known[key]]


def _read_all(files: list[File], processes: int, *, remote: bool) -> Iterator[list[Header]]:
    """Threads hide a network's latency; on a disk they would only fight over the interpreter."""
    processes = min(processes, len(files), sum(file.size for file in files) // _WORTH_A_PROCESS)
    if remote:
        with ThreadPoolExecutor(AT_ONCE) as threads:
            yield from threads.map(read_headers, files)
    else:
        yield from read_in_processes(files, processes) if processes > 1 else map(read_headers, files)

"""Input files wherever they lie: on disk, in object storage, or inside a zip."""

import io
import os
import re
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

from more_itertools import constrained_batches

from lesionwise.errors import InputError, Transient, Unusable, cause
from lesionwise.support import limits
from lesionwise.support.locations import filesystem, is_url

AT_ONCE = 16  # requests to object storage
_AHEAD_BYTES = 2**26
# Dot files, and the wastebaskets, snapshots and sidecar folders of Windows, macOS, Linux and file servers.
_HIDDEN = re.compile(
    r"\.(?!\.?$).*|[#@~]snapshots?|[#@$]recycle(\.bin)?|@recently-snapshot|@eadir|@__thumb|recycler|__macosx"
    r"|system volume information|lost\+found|network trash folder",
    re.IGNORECASE | re.DOTALL,
)

# A Dask worker sets this to its own folder, which Dask clears even after a crash.
SCRATCH: ContextVar[str | None] = ContextVar("scratch", default=None)


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="lesionwise-", dir=SCRATCH.get())


def itk_scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """One whose path is ASCII, since on Windows SimpleITK opens no other, and the usual one holds the user's name."""
    for base in (SCRATCH.get(), tempfile.gettempdir(), os.environ.get("PROGRAMDATA"), "/tmp"):
        if base and base.isascii():
            with suppress(OSError):
                return tempfile.TemporaryDirectory(prefix="lesionwise-", dir=base)
    return scratch_folder()


class OutOfReach(Transient):
    """This machine does not have the file that was listed: it is gone, changed, or on another disk."""


@dataclass(frozen=True)
class File:
    url: str
    size: int
    stamp: str  # changes whenever the content may have
    member: int | None = None  # its place in the zip at `url`
    member_name: str = ""
    content: bytes | None = field(default=None, repr=False)  # carried along for workers that lack the disk

    @property
    def name(self) -> str:
        return self.url if self.member is None else f"{self.url}/{self.member_name}"

    @property
    def is_remote(self) -> bool:
        """Whether each read of it is a request."""
        return is_url(self.url) and self.member is None and self.content is None and 0 < self.size <= limits.FILE_BYTES

    @property
    def parts(self) -> tuple[str, ...]:
        return path_parts(self.name)


def path_parts(path: str) -> tuple[str, ...]:
    """The folders and name in a path or URL. Windows, and zips made there, may use either separator."""
    return tuple(filter(None, re.split(r"[/\\]", path)))


def find_file(url: str) -> File:
    """Raises OSError if there is none."""
    if is_url(url):
        fs, path = filesystem(url)
        return _remote_file(url, fs.info(path))
    status = os.stat(url)  # no tool can set back the change time, as many do the modification time
    return File(url, status.st_size, f"{status.st_mtime_ns}/{status.st_ctime_ns}")


def _remote_file(url: str, info: dict[str, Any]) -> File:
    marks = [info["ETag"]] if "ETag" in info else [info.get(key) for key in ("mtime", "created", "updated")]
    return File(url, int(info["size"]), "/".join(map(str, marks)))


def list_files(location: str) -> list[File]:
    """Every file under a folder that is not hidden, or the one file at `location`."""
    fs, path = filesystem(location)
    try:
        fs.info(path)
        if not is_url(location):
            return sorted(_walk(Path(path)), key=lambda file: file.url)
        objects = sorted(fs.find(path, detail=True).items())
    except FileNotFoundError:
        raise InputError(f"folder not found: {location}") from None
    except Exception as error:  # each filesystem has errors of its own
        raise InputError(f"cannot list {location}: {cause(error)}") from error
    return [
        _remote_file(fs.unstrip_protocol(name), info)
        for name, info in objects
        if not (name.endswith("/") or _is_hidden(name.removeprefix(path)))
    ]


def _is_hidden(relative_path: str) -> bool:
    """Such as a wastebasket, or anything in one."""
    return any(map(_HIDDEN.fullmatch, path_parts(relative_path)))


def _walk(root: Path) -> Iterator[File]:
    """Links are followed once."""
    waiting, seen = [root], set()
    while waiting:
        path = waiting.pop()
        try:
            status = path.stat()
            if stat.S_ISREG(status.st_mode):
                yield find_file(str(path))
            # By its real path, since some network and cloud drives give every folder the inode 0.
            elif stat.S_ISDIR(status.st_mode) and (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                waiting += [child for child in path.iterdir() if not _is_hidden(child.name)]
        except OSError:  # a broken link or a closed folder: listed, so that failing to open it is reported
            yield File(str(path), 0, "unreadable")


class Opener(ExitStack):
    """Opens files, and keeps each zip open so that its directory is read once."""

    def __init__(self) -> None:
        super().__init__()
        self._archives: dict[str, zipfile.ZipFile] = {}

    def __enter__(self) -> Self:
        return self

    def members(self, archive: File) -> list[File]:
        entries = self._archive(archive.url).infolist()
        if len(entries) > limits.ARCHIVE_MEMBERS or sum(e.file_size for e in entries) > limits.ARCHIVE_BYTES:
            raise Unusable(
                f"the zip is past the limit of {limits.ARCHIVE_MEMBERS:,} files "
                f"or {limits.ARCHIVE_BYTES // 2**30:,} GiB unpacked"
            )
        return [
            File(archive.url, entry.file_size, str(entry.CRC), place, entry.filename)
            for place, entry in enumerate(entries)
            if not (entry.is_dir() or _is_hidden(entry.filename))
        ]

    def open(self, file: File) -> IO[bytes]:
        if file.size > limits.FILE_BYTES and not file.name.lower().endswith(".zip"):
            raise Unusable(f"a file is larger than the limit of {limits.FILE_BYTES // 2**30} GiB")
        if file.content is not None:
            return io.BytesIO(file.content)
        if file.member is None:
            return _open(file.url)
        archive = self._archive(file.url)
        return archive.open(archive.infolist()[file.member])

    def read(self, file: File, most: int | None = None) -> bytes:
        """The whole file, or its first `most` bytes."""
        try:
            if file.is_remote:  # opening it would take another request, and read ahead
                fs, path = filesystem(file.url)
                content: bytes = fs.cat_file(path, start=0, end=most or file.size + 1)
            else:
                with self.open(file) as stream:
                    content = stream.read(most or -1)
        except (FileNotFoundError, PermissionError, IndexError) as error:
            raise OutOfReach(f"a file cannot be opened: {type(error).__name__}") from None
        except (Unusable, MemoryError):
            raise
        except Exception as error:  # the network or the disk; a damaged zip costs little to try again
            raise Transient(f"a file cannot be read: {type(error).__name__}") from error
        if len(content) != min(file.size, most or file.size):
            raise OutOfReach("a file changed while the run was reading it")
        return content

    def read_each(self, files: list[File], most: int | None = None) -> Iterator[bytes]:
        """In order. A series is hundreds of files, and in object storage each would wait its turn on the network."""
        read = partial(self.read, most=most)
        if not all(file.is_remote for file in files):
            yield from map(read, files)
            return
        with ThreadPoolExecutor(AT_ONCE) as pool:
            for batch in constrained_batches(files, _AHEAD_BYTES, get_len=lambda file: file.size, strict=False):
                try:
                    contents = pool.map(read, batch)
                except RuntimeError as error:  # a limit on threads, which is no fault of the files
                    raise Transient(f"a file cannot be read: {cause(error)}") from error
                yield from contents

    def _archive(self, url: str) -> zipfile.ZipFile:
        if url not in self._archives:
            self._archives[url] = self.enter_context(zipfile.ZipFile(self.enter_context(_open(url))))
        return self._archives[url]


def _open(url: str) -> IO[bytes]:
    if not is_url(url):
        return open(url, "rb")
    fs, path = filesystem(url)
    stream: IO[bytes] = fs.open(path, "rb", block_size=2**16)  # a header is far less than the default block
    return stream


def with_content(files: list[File]) -> list[File]:
    with Opener() as opener:
        return [replace(file, content=content) for file, content in zip(files, opener.read_each(files), strict=True)]

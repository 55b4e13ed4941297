"""Input files wherever they lie: on disk, in object storage, or inside a zip."""

import io
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self

from lesionwise import limits
from lesionwise.errors import InputError, Transient, Unusable, cause
from lesionwise.locations import filesystem, is_url

# A Dask worker sets this to its own folder, which Dask clears even after a crash.
SCRATCH: ContextVar[str | None] = ContextVar("scratch", default=None)


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="lesionwise-", dir=SCRATCH.get())


class OutOfReach(Transient):
    """This machine does not have the file that was listed: it is gone, changed, or on another disk."""


@dataclass(frozen=True, slots=True)
class File:
    url: str
    size: int
    stamp: str  # changes whenever the content may have
    member: str = ""  # its name inside the zip at `url`
    content: bytes | None = field(default=None, repr=False)  # carried along for workers that lack the disk

    @property
    def name(self) -> str:
        return f"{self.url}/{self.member}" if self.member else self.url


def describe(url: str, info: dict[str, Any]) -> File:
    # On disk `created` is the inode's change time, which no tool can set back.
    marks = [info["ETag"]] if "ETag" in info else [info.get(key) for key in ("mtime", "created", "updated")]
    return File(url, int(info["size"]), "/".join(map(str, marks)))


def list_files(location: str) -> list[File]:
    """Every file under a folder, or the one file at `location`. Links are followed once."""
    fs, path = filesystem(location)
    try:
        fs.info(path)
        found = fs.find(path, detail=True) if is_url(location) else {p: fs.info(p) for p in _walk(Path(path))}
    except FileNotFoundError:
        raise InputError(f"folder not found: {location}") from None
    except Exception as error:  # each filesystem has errors of its own
        raise InputError(f"cannot list {location}: {cause(error)}") from error
    return [
        describe(fs.unstrip_protocol(name) if is_url(location) else name, info)
        for name, info in sorted(found.items())
        if not name.endswith("/")
    ]


def _walk(root: Path) -> Iterator[str]:
    waiting, seen = [root], set()
    while waiting:
        path = waiting.pop()
        if path.is_file():
            yield str(path.resolve() if path.is_symlink() else path)
        elif path.is_dir() and path.resolve() not in seen:
            seen.add(path.resolve())
            waiting += path.iterdir()


class Opener(ExitStack):
    """Opens files, and keeps each zip open so that its directory is read once."""

    def __init__(self) -> None:
        super().__init__()
        self._archives: dict[str, zipfile.ZipFile] = {}

    def __enter__(self) -> Self:
        return self

    def members(self, archive: File) -> list[File]:
        entries = [entry for entry in self._archive(archive.url).infolist() if not entry.is_dir()]
        if len(entries) > limits.ARCHIVE_MEMBERS or sum(e.file_size for e in entries) > limits.ARCHIVE_BYTES:
            raise Unusable(
                f"the zip is past the limit of {limits.ARCHIVE_MEMBERS:,} files "
                f"or {limits.ARCHIVE_BYTES // 2**30:,} GiB unpacked"
            )
        return [File(archive.url, entry.file_size, str(entry.CRC), entry.filename) for entry in entries]

    def open(self, file: File) -> IO[bytes]:
        if file.size > limits.FILE_BYTES and not file.name.lower().endswith(".zip"):
            raise Unusable(f"a file is larger than the limit of {limits.FILE_BYTES // 2**30} GiB")
        if file.content is not None:
            return io.BytesIO(file.content)
        return self._archive(file.url).open(file.member) if file.member else _open(file.url)

    def read(self, file: File) -> bytes:
        try:
            with self.open(file) as stream:
                content = stream.read()
        except (FileNotFoundError, PermissionError, KeyError) as error:
            raise OutOfReach(f"a file cannot be opened: {type(error).__name__}") from None
        except (Unusable, MemoryError):
            raise
        except Exception as error:  # the network or the disk; a damaged zip costs little to try again
            raise Transient(f"a file cannot be read: {type(error).__name__}") from error
        if len(content) != file.size:
            raise OutOfReach("a file changed while the run was reading it")
        return content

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


def with_content(files: Iterable[File]) -> list[File]:
    with Opener() as opener:
        return [replace(file, content=opener.read(file)) for file in files]

"""Results and cache on any fsspec URL."""

import gzip
import hashlib
import json
import os
import posixpath
import re
import secrets
import uuid
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar, cast

from botocore.exceptions import NoCredentialsError, PartialCredentialsError, ProfileNotFound
from pydantic import TypeAdapter
from pydantic_core import to_json
from tenacity import Retrying, retry_if_not_exception_type, stop_after_delay, wait_exponential

from lesionwise.errors import InputError, RunError, cause
from lesionwise.support.locations import filesystem, is_url, resolve

FORMAT_VERSION = 1
# Raise this with any change to how headers are read, or to which voxels a lesion has. Scans are then read again.
READER_VERSION = 4
# Raise this with any change to the features of the same voxels. Every lesion is then extracted again.
EXTRACTOR_VERSION = 1
_CACHE = f"cache/v{FORMAT_VERSION}"
MARK = f"{_CACHE}/writable"  # by which a folder of results is known
CHECKSUMS = "checksums.json"
_SUFFIX = ".json.gz"
_NO_CREDENTIALS = (NoCredentialsError, PartialCredentialsError, ProfileNotFound)
_LASTING = (FileNotFoundError, PermissionError, NotADirectoryError, FileExistsError, *_NO_CREDENTIALS)
_RUN_TIME = "%Y%m%d-%H%M%S"
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_NAMES = TypeAdapter(set[str])

Value = TypeVar("Value")


class Store:
    """An output location. Every write is whole or absent, so runs may share one and may be killed."""

    def __init__(self, url: str) -> None:
        self.url = resolve(url)
        self._fs, self._root = filesystem(self.url)
        self._patience = float(os.environ.get("LESIONWISE_STORE_PATIENCE_SECONDS", "120"))
        self._used: set[str] = set()  # the cache entries read or written, which pruning must leave to this run

    def run_folder(self, run: str) -> str:
        return f"{self.url}/runs/{run}"

    def check_writable(self) -> None:
        """Fail now, not after hours of work, if results cannot be written."""
        try:
            self._put(MARK, b"")
        except _NO_CREDENTIALS as error:
            raise InputError(
                f"cannot write to {self.url}: {cause(error)}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                "AWS_PROFILE, or use a role. A Docker or Kubernetes job gets them from its work pool, not its worker."
            ) from error
        except _LASTING as error:
            raise InputError(f"cannot write to {self.url}: {cause(error)}") from error
        except Exception:  # perhaps passing: be as patient as later writes are
            self.write(MARK, b"")

    def check_bucket(self) -> None:
        """A folder is made when needed, but a bucket is not."""
        bucket = self._root.partition("/")[0]
        if self.url.startswith("s3://") and not self._patiently("read from", lambda: self._fs.exists(bucket)):
            raise InputError(f"the bucket {bucket!r} does not exist, or these credentials cannot see it")

    def read(self, name: str) -> bytes | None:
        def fetch() -> bytes | None:
            with suppress(FileNotFoundError):
                return bytes(self._fs.cat_file(f"{self._root}/{name}"))
            return None

        return self._patiently("read from", fetch)

    def read_json(self, name: str) -> dict[str, Any]:
        """Empty if the file is absent or damaged."""
        with suppress(ValueError, RecursionError):
            if isinstance(content := json.loads(self.read(name) or b""), dict):
                return content
        return {}

    def write(self, name: str, content: bytes) -> None:
        self._patiently("write to", lambda: self._put(name, content))

    def cached(self, kind: str, key: str, shape: TypeAdapter[Value]) -> Value | None:
        """A cache entry, or None if it is absent or damaged; either way the work is done again."""
        self._used.add(_entry(kind, key))
        content = self.read(_entry(kind, key))
        with suppress(ValueError, EOFError, zlib.error, gzip.BadGzipFile):
            return shape.validate_json(gzip.decompress(content)) if content else None
        return None

    def has_cached(self, kind: str, key: str) -> bool:
        return self._exists(_entry(kind, key))

    def age_of(self, kind: str, key: str) -> timedelta:
        return datetime.now(UTC) - self.modified(_entry(kind, key))

    def cached_keys(self, kind: str) -> frozenset[str]:
        paths = self._patiently("read from", lambda: self._fs.find(f"{self._root}/{_CACHE}/{kind}"))
        return frozenset(posixpath.basename(path).removesuffix(_SUFFIX) for path in paths)

    def cache(self, kind: str, key: str, value: object) -> None:
        self._used.add(_entry(kind, key))
        self.write(_entry(kind, key), gzip.compress(to_json(value), compresslevel=1))

    def write_run(self, files: Mapping[str, bytes]) -> str:
        """The checksums go first, so that pruning can tell our files from a user's even in an unfinished run."""
        now = datetime.now(UTC)
        run = f"{now:{_RUN_TIME}}-{16 * now.microsecond + secrets.randbelow(16):06x}"  # in order within a second too
        self.keep_cache_for(run)
        self.write(f"runs/{run}/{CHECKSUMS}", to_json({name: checksum(files[name]) for name in files}, indent=1))
        for name, content in files.items():
            self.write(f"runs/{run}/{name}", content)
        return run

    def publish(self, files: Mapping[str, bytes]) -> str:
        """Write a run's files, and only then point latest.json at them."""
        run = self.write_run(files)
        self.write("latest.json", to_json({"run": run}))
        return run

    def keep_cache_for(self, run: str) -> None:
        """Have pruning leave the cache entries that were used so far, for as long as it leaves this run."""
        earlier = self.entries_used_by(run)
        self.cache("used", run, sorted(earlier | self._used))

    def latest_run(self) -> str | None:
        """Of any study. None if the pointer is absent or damaged."""
        run = self.read_json("latest.json").get("run")
        return run if isinstance(run, str) and _RUN_ID.fullmatch(run) else None

    def runs(self) -> list[str]:
        """Oldest first. A folder that was renamed is not among them."""
        if not self._exists("runs"):
            return []
        paths = self._patiently("read from", lambda: self._fs.ls(f"{self._root}/runs", detail=False))
        return sorted(filter(_RUN_ID.fullmatch, map(posixpath.basename, paths)))

    def entries_used_by(self, run: str) -> set[str]:
        return self.cached("used", run, _NAMES) or set()

    def cache_entries(self) -> list[str]:
        return [name for name in self.files_in(_CACHE) if name.endswith((_SUFFIX, ".partial"))]

    def modified(self, name: str) -> datetime:
        """By the store's own clock. A file that has just gone counts as new."""

        def look() -> datetime:
            with suppress(FileNotFoundError):
                return cast(datetime, self._fs.modified(f"{self._root}/{name}"))
            return datetime.max.replace(tzinfo=UTC)

        return self._patiently("read from", look)

    def delete(self, name: str) -> None:
        def remove() -> None:
            with suppress(FileNotFoundError):
                self._fs.rm_file(f"{self._root}/{name}")

        self._patiently("delete from", remove)

    def delete_empty_folders(self, folder: str) -> None:
        for path, _, _ in () if is_url(self.url) else os.walk(Path(self._root, folder), topdown=False):
            with suppress(OSError):  # it holds something
                os.rmdir(path)

    def files_in(self, folder: str) -> list[str]:
        paths = self._patiently("read from", lambda: self._fs.find(f"{self._root}/{folder}"))
        return [f"{folder}/{path.rpartition(f'/{folder}/')[2]}" for path in paths]

    def _exists(self, name: str) -> bool:
        """Not `isfile`, which on S3 takes any error for a no."""
        return self._patiently("read from", lambda: bool(self._fs.exists(f"{self._root}/{name}")))

    def _put(self, name: str, content: bytes) -> None:
        if is_url(self.url):
            self._fs.pipe_file(f"{self._root}/{name}", content)  # an object appears whole
            return
        target = Path(self._root, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def _patiently(self, verb: str, action: Callable[[], Value]) -> Value:
        retrying = Retrying(
            retry=retry_if_not_exception_type((*_LASTING, KeyboardInterrupt, SystemExit)),
            wait=wait_exponential(multiplier=0.25, max=10),
            stop=stop_after_delay(self._patience),
            reraise=True,
        )
        try:
            return retrying(action)
        except Exception as error:  # botocore's connection errors are not OSErrors
            raise RunError(
                f"cannot {verb} {self.url}: {cause(error)}. Finished work is kept; run again to resume."
            ) from error


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def started(run: str) -> datetime:
    """When a run began to write its files."""
    return datetime.strptime(run.rpartition("-")[0], _RUN_TIME).replace(tzinfo=UTC)


def _entry(kind: str, key: str) -> str:
    return f"{_CACHE}/{kind}/{key[:2]}/{key}{_SUFFIX}"

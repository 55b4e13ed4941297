"""Local paths and fsspec URLs, treated alike."""

import io
import os
import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import fsspec

from lesionwise.errors import InputError, cause


def is_url(location: str) -> bool:
    return "://" in location


def as_location(given: object, parameter: str) -> str:
    """What a caller of the Python API gave for a path or URL."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"`{parameter}` must be a path or a URL, not {type(given).__name__}")
    return os.fsdecode(given)


def resolve(location: str, base: str = ".") -> str:
    """An absolute path or a URL, taking a relative `location` from the folder `base`."""
    if location.startswith("file://"):
        return resolve(location.removeprefix("file://"))
    if is_url(location):
        parts = urlsplit(location)
        # A secret may hold a slash, which hides the @ behind it from the parser.
        if "@" in parts.netloc or re.search(r":(?!\d+$)", parts.netloc) or parts.query:
            # Locations are logged and stored, so the message must not repeat this one.
            raise InputError(
                f"a {parts.scheme}:// URL holds a user name, password or query. "
                "Give credentials through the environment, such as AWS_ACCESS_KEY_ID."
            )
        return location.rstrip("/")
    path = Path(location).expanduser()
    if is_url(base) and not path.is_absolute():
        scheme, folder = base.split("://", 1)
        return f"{scheme}://{posixpath.normpath(posixpath.join(folder, location))}"
    return os.path.abspath(Path(base) / path)


def parent(location: str) -> str:
    return posixpath.dirname(location) if is_url(location) else os.path.dirname(location)


def filesystem(location: str) -> tuple[Any, str]:
    """The filesystem and the path on it. A local path is never read as a glob or a URL chain."""
    if not is_url(location):
        return fsspec.filesystem("file"), location
    try:
        # A long-lived process must see objects that arrived since it last looked.
        options = {"use_listings_cache": False} if location.startswith("s3://") else {}
        fs, path = fsspec.url_to_fs(location, **options)
    except (ValueError, ImportError) as error:
        raise InputError(f"cannot open {location}: {error}") from error
    return fs, path


def read_input(location: str, what: str, limit: int, *, unpack: bool = False) -> bytes:
    """The bytes of a file that the user named. `unpack` undoes .gz and the like."""
    fs, path = filesystem(location)
    try:
        with fs.open(path, "rb", compression="infer" if unpack else None) as file:
            content = io.BytesIO()
            # In pieces, since `read` sets aside as much memory as it is asked for.
            while content.tell() <= limit and content.write(file.read(2**22)):
                pass
    except FileNotFoundError:
        raise InputError(f"{what} not found: {location}") from None
    except Exception as error:  # each filesystem and decompressor has errors of its own
        raise InputError(f"cannot read {what} {location}: {cause(error)}") from error
    if content.tell() > limit:
        raise InputError(f"{what} {location} is larger than the limit of {limit // 2**20:,} MiB")
    return content.getvalue()

"""Digests, and the random seeds that come from them."""

import hashlib

from pydantic_core import to_json


def digest(*parts: object) -> str:
    """SHA-256 of bytes and of anything that has a JSON form."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part if isinstance(part, bytes | memoryview) else to_json(part)).digest())
    return total.hexdigest()


def seed_from(*parts: object) -> int:
    """A random seed that depends on `parts` alone, and so not on the order or place of the work."""
    return int(digest(*parts)[:8], 16)

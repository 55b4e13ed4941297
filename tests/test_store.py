"""A store that fails is tried again, and then stops the run clearly."""

import errno
from pathlib import Path
from unittest import mock

import pytest

from lesionwise.errors import RunError
from lesionwise.store import Store


@pytest.mark.slow
def test_a_disk_that_is_full_for_a_while(tmp_path, monkeypatch):
    write, failures = Path.write_bytes, iter([*[False] * 4, True, True, *[False] * 7, *[True] * 99])

    def sometimes_full(path, content):
        if next(failures):
            write(path, content[:1])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", sometimes_full)
    monkeypatch.setenv("LESIONWISE_STORE_PATIENCE_SECONDS", "2")
    store = Store(str(tmp_path))
    store.publish({"a": b"first"})
    whole = store.publish({"a": b"second"})
    with pytest.raises(RunError, match="No space left"):
        store.publish({"a": b"third", "b": b"never"})
    assert (store.latest_run(), store.read(f"runs/{whole}/a")) == (whole, b"second")
    assert not list(tmp_path.rglob("*.partial"))


def test_a_bucket_that_fails_is_not_taken_for_an_empty_cache(monkeypatch):
    monkeypatch.setenv("LESIONWISE_STORE_PATIENCE_SECONDS", "0")
    monkeypatch.setattr("s3fs.S3FileSystem._call_s3", mock.AsyncMock(side_effect=ConnectionError("down")))
    store = Store("s3://results/x")
    with pytest.raises(RunError, match="cannot read from"):
        store.has_cached("patients", "abc")
    with pytest.raises(RunError, match="cannot read from"):
        store.cached_keys("lesions")

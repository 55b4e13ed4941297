"""Reading many files at once gives what reading them one by one does, and leaves nothing running."""

import os
import shutil
import signal
import sys
import threading
from unittest import mock

import fsspec
import numpy as np
import psutil
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from lesionwise.errors import Transient
from lesionwise.imaging.files import OutOfReach
from lesionwise.sources import index
from lesionwise.sources.folder import list_folder
from lesionwise.store import Store
from lesionwise.study import RoiRules
from lesionwise.tasks.workers import Workers
from tests import services
from tests.phantoms import image, write_patient


@pytest.mark.slow
@mock.patch.dict(os.environ)  # Dask sets its workers' variables here
def test_several_processes_give_the_same_headers(tmp_path, monkeypatch):
    for seed in range(3):
        write_patient(tmp_path, f"P{seed}", seed=seed)
    shutil.make_archive(tmp_path / "zipped", "zip", tmp_path / "P2")
    cut = min((tmp_path / "P1").iterdir())
    cut.write_bytes(cut.read_bytes()[:100])
    alone = index.index_folder(str(tmp_path))
    monkeypatch.setattr(index, "_WORTH_WORKERS", 1)
    monkeypatch.setattr(index, "_JOB_FILES", 5)
    monkeypatch.setattr("lesionwise.imaging.dicom.headers._read", None)  # so only another process can read one
    with Workers(2) as workers:
        assert index.index_folder(str(tmp_path), executor=workers) == alone
    assert {header.kind for header in alone} == {"image", "mask", "unreadable"}


@pytest.mark.slow
def test_ctrl_c_while_headers_are_read_leaves_nothing_running(tmp_path):
    write_patient(tmp_path, "P1")
    scans, original = tmp_path / "P1", min((tmp_path / "P1").iterdir())
    for number in range(40_000):
        (scans / str(number)).hardlink_to(original)
    with open(scans / "sparse", "wb") as large:
        large.truncate(2**31)
    # Off a terminal, progress shows only every ten seconds, by when the headers may all be read.
    as_on_a_terminal = "import sys; sys.stderr.isatty = lambda: True; from lesionwise.flows.cli import main; main()"
    command = [
        sys.executable,
        "-c",
        as_on_a_terminal,
        "extract",
        scans,
        "--rois",
        "GTV",
        "--workers",
        2,
        "--out",
        tmp_path / "o",
    ]
    with services.background(command, tmp_path / "log") as process:
        services.eventually(lambda: "Reading headers" in (tmp_path / "log").read_text())
        workers = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        assert (len(workers) >= 2, process.wait(60)) == (True, 1)
        services.eventually(lambda: not any(map(services.is_alive, workers)), 20)
    log = (tmp_path / "log").read_text()
    assert "Stopped." in log and "Traceback" not in log


def test_a_remote_series_is_fetched_several_files_at_a_time(tmp_path, monkeypatch):
    write_patient(tmp_path, "P1")
    location, memory = f"memory://{tmp_path}", fsspec.filesystem("memory")
    memory.put(str(tmp_path / "P1"), location, recursive=True)
    store, rules = Store(str(tmp_path / "out")), RoiRules()
    patients = [list_folder(location, rules, store).patients[0] for _ in ("new", "from the cache")]
    opened, overlapped, original = [], threading.Event(), MemoryFileSystem.cat_file

    def open_in_company(self, path, *arguments, **options):
        opened.append(path)
        if len(opened) > 3:
            overlapped.set()
        assert len(opened) < 3 or overlapped.wait(20)  # one slice and the mask come first
        return original(self, path, *arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", open_in_company)
    for patient in patients:
        (scan,) = patient.read(rules, set())
        np.testing.assert_array_equal(scan.image.voxels, image().voxels)
        opened.clear()
        overlapped.clear()
    memory.rm(next(header.file.url for header in patients[0].headers if header.kind == "image"))
    with pytest.raises(OutOfReach):
        list(patients[0].read(rules, set()))
    monkeypatch.setattr(threading.Thread, "start", mock.Mock(side_effect=RuntimeError("can't start new thread")))
    with pytest.raises(Transient, match="thread"):
        list(patients[0].read(rules, set()))

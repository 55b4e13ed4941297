"""Reading many files at once gives what reading them one by one does, and leaves nothing running."""

import os
import shutil
import signal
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
from tests import services
from tests.phantoms import image, write_patient


def test_several_processes_give_the_same_headers(tmp_path, monkeypatch):
    for seed in range(3):
        write_patient(tmp_path, f"P{seed}", seed=seed)
    shutil.make_archive(tmp_path / "zipped", "zip", tmp_path / "P2")
    cut = min((tmp_path / "P1").iterdir())
    cut.write_bytes(cut.read_bytes()[:100])
    alone = index.index_folder(str(tmp_path))
    monkeypatch.setattr(index, "_WORTH_A_PROCESS", 1)
    monkeypatch.setattr("lesionwise.imaging.headers._read", None)  # so only another process can read one
    assert index.index_folder(str(tmp_path), processes=2) == alone
    assert {header.kind for header in alone} == {"image", "mask", "unreadable"}


@pytest.mark.parametrize(("ending", "said"), [("Ctrl-C", "Stopped."), ("kill", ""), ("kill a reader", "died")])
def test_header_readers_end_with_the_command(tmp_path, ending, said):
    write_patient(tmp_path, "P1")
    scans, original = tmp_path / "P1", min((tmp_path / "P1").iterdir())
    for number in range(10_000):
        (scans / str(number)).hardlink_to(original)
    with open(scans / "sparse", "wb") as large:
        large.truncate(2**31)
    command = [services.BIN / "lesionwise", "extract", scans, "--rois", "GTV", "--workers", 2, "--out", tmp_path / "o"]
    with services.background(command, tmp_path / "log") as process:
        children = psutil.Process(process.pid).children
        services.eventually(lambda: sum("lesionwise.sources.readers" in own.cmdline() for own in children()) == 2)
        readers = children()
        if ending == "Ctrl-C":
            readers[0].suspend()  # as if deep in a large zip
            os.killpg(process.pid, signal.SIGINT)
        else:
            (process if ending == "kill" else readers[0]).kill()
        assert process.wait(60) == (-signal.SIGKILL if ending == "kill" else 1)
        services.eventually(lambda: not any(map(services.is_alive, readers)), 20)
    log = (tmp_path / "log").read_text()
    assert said in log and "Traceback" not in log


def test_a_remote_series_is_fetched_several_files_at_a_time(tmp_path, monkeypatch):
    write_patient(tmp_path, "P1")
    location, memory = f"memory://{tmp_path}", fsspec.filesystem("memory")
    memory.put(str(tmp_path / "P1"), location, recursive=True)
    store, rules = Store(str(tmp_path / "out")), RoiRules()
    patients = [list_folder(location, rules, store).patients[0] for _ in ("new", "from the cache")]
    opened, overlapped, original = [], threading.Event(), MemoryFileSystem._open

    def open_in_company(self, path, *arguments, **options):
        opened.append(path)
        if len(opened) > 1:
            overlapped.set()
        assert overlapped.wait(20)
        return original(self, path, *arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "_open", open_in_company)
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

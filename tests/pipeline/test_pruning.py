"""Pruning never touches the latest run, or what it needs."""

import shutil
import time

import fsspec
import pytest
import s3fs

import lesionwise
from lesionwise.errors import InputError
from lesionwise.pipeline.pruning import prune
from lesionwise.sources import index
from lesionwise.store import Store
from tests.command import Command, Run
from tests.paths import ROOT
from tests.phantoms import write_patient
from tests.pipeline.test_stages import small_study


def three_nights(folder, out):
    """P0 stays as it is, and P1 has another scan each night."""
    write_patient(folder / "dicom", "P0")
    study = small_study(folder, {"dicom": "dicom"})
    for night in (1, 2, 3):
        write_patient(folder / "dicom", "P1", seed=night)
        lesionwise.run(study, out)
    return study


def files(out):
    return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_old_runs_go_with_what_only_they_used(tmp_path, monkeypatch, capsys):
    out = tmp_path / "out [1]"
    study, latest = three_nights(tmp_path, out), Run(out).folder
    shutil.copytree(latest, out / "runs" / "for-the-paper")
    before = files(out)
    assert "Would delete 2 runs" in Command()("prune", "--out", out, "--keep", 1, "--dry-run").stdout
    assert files(out) == before

    def counts():
        return [len(list(out.glob(pattern))) for pattern in ("runs/2*", "cache/*/lesions/*/*", "cache/*/patients/*/*")]

    assert counts() == [3, 4, 4]
    prune(Store(str(out)), 2)
    assert counts() == [2, 3, 3]
    prune(Store(str(out)), 1)
    assert (counts(), sorted((out / "runs").iterdir())) == ([1, 2, 2], [latest, out / "runs" / "for-the-paper"])
    assert files(latest) == {path: content for path, content in before.items() if latest in path.parents}

    monkeypatch.setattr(index, "read_headers", pytest.fail)
    capsys.readouterr()
    lesionwise.run(study, out)
    assert "0 patients to extract, 2 cached" in capsys.readouterr().err


def test_the_work_of_a_run_under_way_is_kept_and_an_abandoned_folder_is_not(tmp_path):
    store = Store(str(tmp_path))
    store.write("runs/20200101-000000-aaaaaa/exclusions.csv", b"")
    publishing = store.write_run({"lesions.csv": b""})
    latest = store.publish({"provenance.json": b"{}"})
    Store(str(tmp_path)).cache("lesions", "since", 1)
    assert prune(Store(str(tmp_path)), 1).runs == ["20200101-000000-aaaaaa"]
    assert (set(store.runs()), store.has_cached("lesions", "since")) == ({publishing, latest}, True)


def test_nothing_goes_when_it_is_not_known_what_the_latest_run_needs(tmp_path):
    out = shutil.copytree(ROOT / "tests" / "stored" / "format-1", tmp_path / "out")
    (out / "latest.json").touch()
    before = files(out)
    assert (str(prune(Store(str(out)), 1)), files(out)) == ("0 runs and 0 cache files", before)
    (out / "latest.json").write_text("")
    with pytest.raises(InputError, match="no latest run"):
        prune(Store(str(out)), 1)


@pytest.mark.slow
def test_in_a_bucket(s3, tmp_path, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": s3})
    bucket = s3fs.S3FileSystem(endpoint_url=s3, skip_instance_cache=True, use_listings_cache=False)
    bucket.mkdir("pruned", region_name="eu-west-1")
    three_nights(tmp_path, "s3://pruned/out")
    store = Store("s3://pruned/out")
    # A bucket's clock counts whole seconds, and an entry from the very second of the latest run is kept.
    time.sleep(1.1)
    store.write("latest.json", store.read("latest.json"))
    prune(store, 1)
    assert store.runs() == [store.latest_run()]
    assert [len(bucket.find(f"pruned/out/cache/v1/{kind}")) for kind in ("lesions", "patients")] == [2, 2]

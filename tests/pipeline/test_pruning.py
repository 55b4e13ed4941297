"""Pruning never touches the latest run, or what it needs."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
import s3fs

import lesionwise
from lesionwise.errors import InputError
from lesionwise.flows import commands
from lesionwise.pipeline.pruning import prune
from lesionwise.sources import index
from lesionwise.store import Store
from lesionwise.study import load_study, parse_study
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
    out = tmp_path / "out"
    store = Store(str(out))
    store.cache("lesions", "under-way", 1)
    store.cache("lesions", "forgotten", 1)
    os.utime(next(out.rglob("forgotten*")), (0, 0))
    (out / "runs").mkdir()
    (out / "runs" / store.write_run({"exclusions.csv": b""})).rename(out / "runs" / "20200101-000000-aaaaaa")
    shutil.rmtree(out / "cache" / "v1" / "used")
    publishing = Store(str(out)).write_run({"lesions.csv": b""})
    write_patient(tmp_path / "dicom", "P0")
    lesionwise.run(small_study(tmp_path, {"dicom": "dicom"}), out)
    assert prune(store, 1).runs == ["20200101-000000-aaaaaa"]
    assert store.runs() == [publishing, store.latest_run()]
    assert store.has_cached("lesions", "under-way")
    assert not store.has_cached("lesions", "forgotten")


def two_studies(folder):
    """They have one name, as when a study's folder is copied."""
    for seed, name in enumerate("ab"):
        write_patient(folder / name / "dicom", f"{name}0", seed=seed)
    return [small_study(folder / name, {"dicom": "dicom"}) for name in "ab"]


def test_extract_does_not_make_a_studys_run_old(tmp_path):
    study, out = two_studies(tmp_path)[0], tmp_path / "out"
    lesionwise.run(study, out)
    for name in "ab":
        keys = {"source": {"dicom": str(tmp_path / name / "dicom")}, "rois": "GTV"}
        commands.extract(parse_study({"name": "extract", "cohorts": {"dicom": keys}}), str(out), None, None)
    before = files(out)
    assert str(prune(Store(str(out)), 1)) == "0 runs and 0 cache files"
    assert files(out) == before


def test_two_studies_do_not_take_turns_to_publish(tmp_path):
    studies, out = two_studies(tmp_path), tmp_path / "out"
    first = [lesionwise.run(study, out, only_if_changed=True) for study in studies]
    assert not any("Since the run before" in line for line in first[1].summary)
    again = [lesionwise.run(study, out, only_if_changed=True) for study in studies]
    assert [run.folder for run in again] == [run.folder for run in first]
    for study in studies:
        lesionwise.run(study, out)
    assert prune(Store(str(out)), 1, only=load_study(str(studies[0]))).runs == [Path(first[0].folder).name]


@pytest.mark.parametrize("has_checksums", [True, False])
def test_files_that_a_user_added_or_changed_stay(tmp_path, has_checksums):
    out = tmp_path / "out"
    three_nights(tmp_path, out)
    oldest = min((out / "runs").iterdir())
    if not has_checksums:  # as in 0.2.0
        for name in ("checksums.json", "flow.csv", "table1.csv"):
            (oldest / name).unlink()
    theirs = {oldest / name: b"mine" for name in ("notes.csv", "lesions.csv", "figures/mine.png")}
    (oldest / "figures").mkdir(exist_ok=True)
    for path, content in theirs.items():
        path.write_bytes(content)
    oldest = oldest.rename(out / "runs" / "20200101-000000-aaaaaa")
    assert len(prune(Store(str(out)), 1).runs) == 2
    assert prune(Store(str(out)), 1).runs == []
    left = {path.name: content for path, content in files(oldest).items() if path.name != "checksums.json"}
    assert left == {path.name: content for path, content in theirs.items()}


@pytest.mark.slow
def test_pruning_in_a_loop_beside_two_studies_loses_nothing(tmp_path):
    studies, out = two_studies(tmp_path), tmp_path / "out"
    kept = Path(lesionwise.run(studies[0], out).folder, "thesis.docx")
    kept.write_bytes(b"mine")

    def nights(study):
        for night in range(1, 6):
            write_patient(
                study.parent / "dicom", f"{study.parent.name}{night}", seed=ord(study.parent.name) + 10 * night
            )
            folder = Path(lesionwise.run(study, out).folder)
            listed = json.loads((folder / "checksums.json").read_text())
            assert all((folder / name).is_file() for name in listed)
            assert json.loads((folder / "provenance.json").read_text())["lesions_computed"] <= 1 + (night == 1)
        return folder

    with ThreadPoolExecutor() as threads:
        newest, deleted = [threads.submit(nights, study) for study in studies], []
        while not all(future.done() for future in newest):
            deleted += prune(Store(str(out)), 1).runs
    assert deleted
    prune(Store(str(out)), 1)
    assert sorted(path.parent for path in out.glob("runs/*/provenance.json")) == sorted(own.result() for own in newest)
    assert kept.read_bytes() == b"mine"
    for study in studies:
        assert "(0 computed, 6 cached)" in lesionwise.run(study, out).summary[0]


def test_nothing_goes_when_it_is_not_known_what_the_latest_run_needs(tmp_path):
    out = shutil.copytree(ROOT / "tests" / "stored" / "format-1", tmp_path / "out")
    (out / "latest.json").touch()
    before = files(out)
    assert (str(prune(Store(str(out)), 1)), files(out)) == ("0 runs and 0 cache files", before)
    for damaged in ("", '"20270101-000000-aaaaaa"', "[]", '{"run": "../.."}'):
        (out / "latest.json").write_text(damaged)
        with pytest.raises(InputError, match="no latest run"):
            prune(Store(str(out)), 1)


@pytest.mark.slow
def test_in_a_bucket(s3, tmp_path, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": s3})
    bucket = s3fs.S3FileSystem(endpoint_url=s3, skip_instance_cache=True, use_listings_cache=False)
    bucket.mkdir("pruned", region_name="eu-west-1")
    three_nights(tmp_path, "s3://pruned/out")
    store = Store("s3://pruned/out")
    prune(store, 1)
    assert store.runs() == [store.latest_run()]
    assert [len(bucket.find(f"pruned/out/cache/v1/{kind}")) for kind in ("lesions", "patients")] == [2, 2]

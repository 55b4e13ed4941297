"""When a run publishes, and what it keeps out of its results and cache."""

import gzip
import json
import os
import shutil
import subprocess
from pathlib import Path

import pydicom
import pytest

import lesionwise
from lesionwise.errors import InputError, RunError
from lesionwise.features import lesions
from lesionwise.pipeline import provenance
from lesionwise.pipeline.extraction import CohortExtractor
from lesionwise.pipeline.pruning import prune
from lesionwise.pipeline.review import review_folder
from lesionwise.sources import index
from lesionwise.store import Store
from lesionwise.study.sections import matches
from lesionwise.support.locations import read_input
from tests.command import Run, everything_stored, run_here, write_study
from tests.phantoms import box, write_patient
from tests.services import BIN

NAMED = "ptv MJones 11.02.2016"


def small_study(folder, source, rois="GTV"):
    (folder / "params.yaml").write_text("featureClass: {shape: [VoxelVolume], firstorder: [Mean]}")
    cohorts = {"c": {"source": source, "rois": rois}}
    return write_study(folder / "study.yaml", extraction="params.yaml", cohorts=cohorts)


@pytest.fixture
def study(tmp_path):
    for seed in range(2):
        write_patient(tmp_path / "dicom", f"P{seed}", seed=seed)
    study = small_study(tmp_path, {"dicom": "dicom"})
    lesionwise.run(study, tmp_path / "out")
    return study


def tick(study):
    """What was published as changed, or None if nothing was published."""
    out = study.parent / "out"
    before = (out / "latest.json").read_text()
    summary = lesionwise.run(study, out, only_if_changed=True).summary
    if (out / "latest.json").read_text() == before:
        assert summary[0].startswith("Nothing is new")
        return None
    return Run(out).provenance["changes"]


def test_a_touched_file_is_no_news_and_a_new_patient_is(study, tmp_path):
    assert tick(study) is None
    next((tmp_path / "dicom" / "P0").iterdir()).touch()
    assert tick(study) is None
    write_patient(tmp_path / "dicom", "P2", seed=2)
    assert (tick(study), Run(tmp_path / "out").work) == (["c: 1 added (P2)"], (1, 2))
    assert tick(study) is None


def test_a_corrected_header_is_published(study, tmp_path):
    for path in (tmp_path / "dicom" / "P1").glob("CT*"):
        dataset = pydicom.dcmread(path)
        dataset.ConvolutionKernel = "B70f"
        dataset.save_as(path)
    assert tick(study) == ["c: 1 changed (P1)"]
    run = Run(tmp_path / "out")
    assert (run.work, run.lesions["kernel"][1]) == ((0, 2), "B70f")


def test_an_upgrade_is_published_and_cached_features_keep_the_versions_that_computed_them(study, tmp_path, monkeypatch):
    before, (computed_by,) = provenance.versions(), Run(tmp_path / "out").provenance["features_computed_by"]
    assert f"numpy {before['numpy']}" in computed_by["versions"]
    monkeypatch.setattr(provenance, "versions", lambda: before | {"prefect": "99"})
    assert tick(study) is None
    monkeypatch.setattr(provenance, "versions", lambda: before | {"numpy": "99"})
    monkeypatch.setattr(lesions, "_library_versions", lambda: "numpy 99")
    assert tick(study) == [f"numpy went from {before['numpy']} to 99"]
    write_patient(tmp_path / "dicom", "P2", seed=2)
    tick(study)
    newer = {"versions": "numpy 99", "lesions": 1}
    assert Run(tmp_path / "out").provenance["features_computed_by"] == [computed_by, newer]


@pytest.mark.parametrize("content", ["", '{"format_version": 1, "stu', "[]", "{}"])
def test_a_damaged_provenance_blocks_nothing(study, tmp_path, content):
    (Run(tmp_path / "out").folder / "provenance.json").write_text(content)
    assert tick(study) == []


def test_a_run_with_no_lesion_left_says_why_and_does_not_displace_the_last_good_run(study, tmp_path):
    good = Run(tmp_path / "out").folder
    write_patient(tmp_path / "dots", "P1", {"GTV": box((1, 2), (1, 2), (1, 2))})
    with pytest.raises(RunError, match="too small"):
        lesionwise.run(small_study(tmp_path, {"dicom": "dots"}), tmp_path / "out")
    assert (len(list(tmp_path.glob("out/runs/*/exclusions.csv"))), Run(tmp_path / "out").folder) == (2, good)


def test_no_name_path_or_unmatched_roi_is_stored(tmp_path):
    scans = tmp_path / "SMITH_JOHN_19480312"
    write_patient(scans, "P1", {"GTV": box(), NAMED: box(z=(7, 9))})
    write_patient(scans, "P2", {NAMED: box()})
    run = run_here(small_study(tmp_path, {"dicom": scans}), tmp_path / "out")
    assert run.exclusions["patient_id"].tolist() == ["P2"]
    stored = everything_stored(tmp_path / "out")
    assert b'"names":["GTV"]' in stored and b'"roi":"GTV"' in stored  # so the zipped entries were searched
    for private in ("MJones", "SMITH", "Synthetic^Patient", str(tmp_path)):
        assert private.encode() not in stored


def test_the_header_cache_serves_another_pattern_and_still_names_what_is_there(tmp_path, monkeypatch):
    write_patient(tmp_path / "dicom", "P1", {"GTV": box(), "node": box(z=(7, 9))})

    def lesions_for(rois):
        study = small_study(tmp_path, {"dicom": "dicom"}, rois)
        return run_here(study, tmp_path / "out").lesions["lesion"].tolist()

    assert lesions_for("GTV") == ["GTV"]
    opened, read = [], index.read_headers
    monkeypatch.setattr(index, "read_headers", lambda file: opened.append(file) or read(file))
    assert (lesions_for("GTV"), len(opened)) == (["GTV"], 0)
    assert (lesions_for("node"), len(opened)) == (["node"], 1)
    for _ in ("read", "from the cache"):
        with pytest.raises(InputError, match="Names found: 'GTV', 'node'"):
            lesions_for("liver")


def test_a_collection_in_which_nothing_matches_names_its_rois_every_time_and_stores_none(nbia, tmp_path):
    nbia.add_patient("P1", 1)
    study = small_study(tmp_path, {"tcia": "Synthetic-CT", "via": "nbia", "nbia_url": nbia.url}, "liver")
    for _ in range(2):
        with pytest.raises(InputError, match="Names found: 'GTV'"):
            lesionwise.run(study, tmp_path / "out")
    assert b"GTV" not in everything_stored(tmp_path / "out")


def test_run_returns_what_it_published(study, tmp_path):
    published = lesionwise.run(str(study), str(tmp_path / "out"))
    assert published.folder == str(Run(tmp_path / "out").folder)
    assert published.summary[0] == "2 patients, 2 lesions (0 computed, 2 cached)."
    assert published.tables["exclusions"].empty
    with pytest.raises(InputError, match="`study` must be a path"):
        lesionwise.run(json.loads(study.read_text()))


def test_after_a_touch_only_one_tick_opens_the_cache(study, tmp_path, monkeypatch):
    next((tmp_path / "dicom" / "P0").iterdir()).touch()
    assert tick(study) is None
    prune(Store(str(tmp_path / "out")), 1)
    monkeypatch.setattr(CohortExtractor, "run", pytest.fail)
    assert tick(study) is None


def test_a_source_that_vanishes_displaces_nothing(study, tmp_path, monkeypatch):
    before = (tmp_path / "out" / "latest.json").read_text()
    for seed in range(2, 6):
        write_patient(tmp_path / "dicom", f"P{seed}", seed=seed)
    extract = CohortExtractor.extract

    def and_then_unmount(self, patient):
        features = extract(self, patient)
        shutil.rmtree(tmp_path / "dicom")
        return features

    monkeypatch.setattr(CohortExtractor, "extract", and_then_unmount)
    with pytest.raises(RunError, match="3 of 6 patients failed in ways that may pass, so nothing was published"):
        lesionwise.run(study, tmp_path / "out")
    assert (tmp_path / "out" / "latest.json").read_text() == before
    assert prune(Store(str(tmp_path / "out")), 1).runs == []


def test_results_inside_the_source_are_not_input(study, tmp_path):
    for out in (tmp_path / "dicom" / "results", tmp_path / "dicom"):
        lesionwise.run(study, out)
        assert lesionwise.run(study, out).tables["exclusions"].empty


@pytest.mark.parametrize("by_folder", [False, True])
def test_a_replaced_id_is_stored_nowhere(tmp_path, by_folder):
    write_patient(tmp_path / "dicom", "MRN4711")
    (tmp_path / "dicom" / "MRN4711").rename(tmp_path / "dicom" / "case-1")
    (tmp_path / "map.csv").write_text("MRN4711,case-1\n")
    keys = {"source": {"dicom": "dicom", "patient_ids": "folder"}} if by_folder else {"id_map": "map.csv"}
    cohorts = {"c": {"source": {"dicom": "dicom"}, "rois": "GTV"} | keys}
    study = write_study(tmp_path / "study.yaml", extraction="aerts", cohorts=cohorts)
    for _ in range(2):
        lesionwise.run(study, tmp_path / "out")
        assert Run(tmp_path / "out").lesions["patient_id"].tolist() == ["case-1"]
    for path in filter(Path.is_file, (tmp_path / "out").rglob("*")):
        assert b"MRN4711" not in (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


def test_a_pattern_that_would_stall_is_refused():
    assert not matches(r"(\w+ ?)+_\d+", "a" * 64)
    with pytest.raises(InputError, match="too slow on a name of 60 characters"):
        matches(r"(\w|\w\w)+\d", "a" * 60)


def test_a_small_file_needs_little_memory_whatever_the_limit(tmp_path):
    (tmp_path / "small.csv").write_text("a,b")
    assert read_input(str(tmp_path / "small.csv"), "table", 2**60) == b"a,b"


def test_review_does_not_write_over_another_page(tmp_path):
    (tmp_path / "review.html").write_text("<title>Review of the literature</title>")
    with pytest.raises(InputError, match="not a page that lesionwise wrote"):
        review_folder(str(tmp_path))


def test_a_name_that_the_output_cannot_encode_is_no_crash(tmp_path):
    write_patient(tmp_path, "P0", rois={"\u041e\u043f\u0443\u0445\u043e\u043b\u044c": box()})
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([BIN / "lesionwise", "inspect", tmp_path], env=env, capture_output=True, check=True)
    assert rb"\u041e" in done.stdout

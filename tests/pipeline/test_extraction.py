"""Which jobs a patient's lesions are computed in, and what becomes of a lesion that has no features."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lesionwise.cohort.lesions import LesionKey
from lesionwise.features import kernels, lesions
from lesionwise.features.parameters import load_parameters
from lesionwise.features.records import Extraction, Vector
from lesionwise.pipeline import extraction
from lesionwise.sources.folder import list_folder
from lesionwise.store import Store
from lesionwise.study import RoiRules
from lesionwise.support.executor import IN_PROCESS, Executor, WorkerLost
from lesionwise.support.progress import Monitor
from tests.phantoms import GRID, box, write_patient

EXTRACTION = Extraction(RoiRules(rois=".*"), load_parameters("aerts"), shuffles=True, perturbations=2)
ALL_WORK = 3 + 3 + 2  # real, shuffled and perturbed
ROIS = {"a": box(z=(1, 3)), "b": box(z=(3, 7)), "c": box(z=(7, 9))}
DOT = box((9, 10), (15, 16), (20, 21))


class Counting(Executor):
    """Counts what it is asked, and loses its first few readers."""

    slots = 1

    def __init__(self, losses=0, slots=1):
        self.attempts_allowed, self.fanned_out, self._losses, self.slots = [], 0, losses, slots

    def submit(self, function, *arguments, attempts, **options):
        if function is lesions.compute_each:
            self.fanned_out += len(arguments[0])
        else:
            self.attempts_allowed.append(attempts)
            if len(self.attempts_allowed) <= self._losses:
                raise WorkerLost("planted")
        return super().submit(function, *arguments)


def listed(folder, rois=ROIS):
    write_patient(folder, "P", rois)
    return list_folder(str(folder), EXTRACTION.rules)


def extract(listing, out, executor=None):
    cohorts = {"c": (listing, EXTRACTION)}
    return extraction.extract_cohorts(cohorts, Store(str(out)), executor or IN_PROCESS, Monitor())["c"]


def fail_on_b(monkeypatch, outcome):
    right = kernels.extract

    def failing(voxels, mask, *rest):
        if mask.sum() == ROIS["b"].sum():
            raise outcome
        return right(voxels, mask, *rest)

    monkeypatch.setattr(kernels, "extract", failing)
    monkeypatch.setattr(lesions, "audit_lesion", lambda *given: [])


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    return listed(tmp_path_factory.mktemp("dicom"))


@pytest.fixture(scope="module")
def fanned_out(listing, tmp_path_factory):
    executor = Counting()
    found = extract(replace(listing, most_at_once=4), tmp_path_factory.mktemp("out"), executor)
    assert executor.fanned_out == ALL_WORK  # since a place to download is not held while computing
    return found


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.rows, expected.rows, check_exact=True)
    pd.testing.assert_frame_equal(found.shuffled, expected.shuffled, check_exact=True)
    pd.testing.assert_frame_equal(found.perturbed, expected.perturbed, check_exact=True)
    assert found.exclusions == []


@pytest.mark.parametrize("lesions_in_budget", [0, 2, 3])
def test_the_reader_computes_within_its_budget_and_the_rest_fans_out(
    listing, fanned_out, tmp_path, monkeypatch, lesions_in_budget
):
    _, views = lesions.read_patient(listing.patients[0], EXTRACTION)
    budget = 1 + sum(views[i][""].crop.voxels.size for i in range(lesions_in_budget))
    monkeypatch.setattr(extraction, "READER_VOXELS", budget)
    first, second = Counting(), Counting()
    found, again = extract(listing, tmp_path, first), extract(listing, tmp_path, second)
    assert (first.attempts_allowed, first.fanned_out, found.log.computed) == ([1], ALL_WORK - lesions_in_budget, 3)
    assert (second.attempts_allowed, again.log.cached) == ([], 3)
    assert_same(found, fanned_out)
    assert_same(again, fanned_out)


def test_everything_fans_out_while_there_are_more_workers_than_patients(listing, tmp_path):
    executor = Counting(slots=2)
    extract(listing, tmp_path, executor)
    assert executor.fanned_out == ALL_WORK


def test_a_changed_mask_has_only_its_own_lesion_computed_and_still_by_its_reader(listing, tmp_path, monkeypatch):
    extract(listing, tmp_path / "out")
    done, compute, executor = [], lesions.compute, Counting()
    monkeypatch.setattr(lesions, "compute", lambda job, settings: done.append(job.variant) or compute(job, settings))
    found = extract(listed(tmp_path / "changed", ROIS | {"c": box(z=(7, 10))}), tmp_path / "out", executor)
    assert (done, found.log.computed, found.log.cached, executor.fanned_out) == (["real", "shuffled"], 1, 2, 0)


@pytest.mark.parametrize(("losses", "audits"), [(1, 1), (2, 0)])
def test_a_lost_reader_gives_up_computing_first_and_its_check_last(listing, fanned_out, tmp_path, losses, audits):
    executor = Counting(losses)
    found = extract(listing, tmp_path, executor)
    assert (executor.attempts_allowed, executor.fanned_out) == ([1] + [3] * losses, ALL_WORK)
    assert len(found.log.audits) == audits
    assert_same(found, fanned_out)


def test_a_lesion_lost_to_a_passing_failure_leaves_its_patient_out_until_it_is_computed(
    listing, fanned_out, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        fail_on_b(patch, MemoryError("planted"))
        found = extract(listing, tmp_path)
    (lost,) = found.exclusions
    assert (len(found.rows), lost.lesion, lost.stage, lost.transient) == (0, "", "extraction", True)
    assert lost.reason == "the features of b were lost: MemoryError: planted"
    again = extract(listing, tmp_path)
    assert (again.log.computed, again.log.cached) == (1, 2)
    assert_same(again, fanned_out)


@pytest.mark.parametrize("from_cache", [False, True])
def test_a_lesion_with_no_features_keeps_its_row_and_its_volume(tmp_path, monkeypatch, from_cache):
    fail_on_b(monkeypatch, lesions.Unusable("no value exists"))
    listing = listed(tmp_path / "dicom", ROIS | {"dot": DOT})
    for _ in range(1 + from_cache):
        found = extract(listing, tmp_path / "out")
    table = found.rows.set_index("lesion")
    assert table["volume_mm3"].tolist() == pytest.approx([n * GRID.spacing.prod() for n in (70, 140, 70, 1)])
    for features in (table[found.shuffled.columns], found.shuffled):
        assert features.isna().mean(axis=1).tolist() == [0, 1, 0, 1]
    assert [(e.lesion, e.stage, e.transient) for e in found.exclusions] == [
        ("b", "model", False),
        ("dot", "model", False),
    ]
    assert all(words in found.exclusions[1].reason for words in ("no features", "too small", "total volume"))
    assert found.notes[LesionKey("P", "dot")][-1].code == "no_features" and "too small" in table.loc["dot", "notes"]
    assert found.images[LesionKey("P", "dot")][""].picture.startswith("data:image/")


def test_a_patient_with_no_features_at_all_is_left_out(tmp_path):
    found = extract(listed(tmp_path / "dicom", {"dot": DOT}), tmp_path / "out")
    assert (len(found.rows), found.log.contents) == (0, {})
    assert [(e.lesion, e.stage, "too small" in e.reason) for e in found.exclusions] == [("dot", "extraction", True)]


def test_vectors_from_different_jobs_share_their_names_and_line_up_by_name():
    sent = pickle.dumps(Vector.of({"mean": 1.0, "range": 2.0}))
    first, second = pickle.loads(sent), pickle.loads(sent)
    assert first.names is second.names
    np.testing.assert_array_equal(first.under(("range", "absent", "mean")), [2, np.nan, 1])

"""Which jobs a patient's lesions are computed in. Wherever that is, the values are the same and none is done twice."""

import itertools
import pickle
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lesionwise.features import kernels, lesions
from lesionwise.features.parameters import load_parameters
from lesionwise.features.records import Extraction, Features
from lesionwise.features.vectors import Vector
from lesionwise.sources.folder import list_folder
from lesionwise.store import Store
from lesionwise.study import RoiRules
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import save
from lesionwise.tasks.extraction import extract_cohorts
from lesionwise.tasks.guard import Sealed, WorkerLost
from lesionwise.tasks.monitor import Monitor
from tests.phantoms import box, image, structures

EXTRACTION = Extraction(RoiRules(rois=".*"), load_parameters("aerts"), shuffles=True, perturbations=2)
ALL_WORK = 3 + 3 + 2  # real, shuffled and perturbed


class InThisProcess:
    """Stands in for the cluster, and counts what it is asked."""

    def __init__(self, losses=0, slots=1):
        self.attempts_allowed, self.fanned_out, self._losses, self.slots = [], 0, losses, slots

    def submit(self, function, *arguments, extra_seconds, attempts):
        self.attempts_allowed.append(attempts)
        job = Future()
        if len(self.attempts_allowed) <= self._losses:
            job.set_exception(WorkerLost("planted"))
        else:
            job.set_result(function(*(a.value if isinstance(a, Sealed) else a for a in arguments)))
        return job

    def submit_together(self, function, calls):
        self.fanned_out += len(calls)
        return [lambda call=call: function(*deepcopy(call)) for call in calls]


def listed(folder, last=(7, 9)):
    slices = dicom.ct_series("P", image())
    save([*slices, structures(slices, {"a": box(z=(1, 3)), "b": box(z=(3, 7)), "c": box(z=last)})], folder)
    return list_folder(str(folder), EXTRACTION.rules)


def extract(listing, out, workers):
    return extract_cohorts({"c": (listing, EXTRACTION)}, Store(str(out)), workers, Monitor())["c"]


def pass_seconds_at_each_look(monkeypatch, seconds):
    monkeypatch.setattr(lesions, "time", SimpleNamespace(monotonic=itertools.count(0, seconds).__next__))


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    pass_seconds_at_each_look(monkeypatch, 0)


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    return listed(tmp_path_factory.mktemp("dicom"))


@pytest.fixture(scope="module")
def fanned_out(listing, tmp_path_factory):
    workers = InThisProcess()
    found = extract(replace(listing, most_at_once=4), tmp_path_factory.mktemp("out"), workers)
    assert workers.fanned_out == ALL_WORK  # since a place to download is not held while computing
    return found


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.lesions, expected.lesions, check_exact=True)
    pd.testing.assert_frame_equal(found.shuffled, expected.shuffled, check_exact=True)
    np.testing.assert_array_equal(found.perturbed["P"], expected.perturbed["P"])
    assert found.exclusions == []


@pytest.mark.parametrize(("seconds_each", "left_over"), [(0, 0), (0.45, 4), (0.9, 6), (5, ALL_WORK)])
def test_the_reader_computes_for_two_seconds_and_the_rest_fans_out(
    listing, fanned_out, tmp_path, monkeypatch, seconds_each, left_over
):
    pass_seconds_at_each_look(monkeypatch, seconds_each)
    first, second = InThisProcess(), InThisProcess()
    found, again = extract(listing, tmp_path, first), extract(listing, tmp_path, second)
    assert (first.attempts_allowed, first.fanned_out, found.computed) == ([1], left_over, 3)
    assert (second.attempts_allowed, again.cached) == ([], 3)
    assert_same(found, fanned_out)
    assert_same(again, fanned_out)


def test_everything_fans_out_while_there_are_more_workers_than_patients(listing, tmp_path):
    workers = InThisProcess(slots=2)
    extract(listing, tmp_path, workers)
    assert workers.fanned_out == ALL_WORK


def test_a_changed_mask_has_only_its_own_lesion_computed(listing, tmp_path, monkeypatch):
    extract(listing, tmp_path / "out", InThisProcess())
    done, compute = [], lesions.compute

    def noting(crop, variant, *rest):
        done.append(variant)
        return compute(crop, variant, *rest)

    monkeypatch.setattr(lesions, "compute", noting)
    monkeypatch.setattr("lesionwise.tasks.extraction.compute", noting)
    found = extract(listed(tmp_path / "changed", last=(7, 10)), tmp_path / "out", InThisProcess())
    assert (done, found.computed, found.cached) == (["real", "shuffled"], 1, 2)


@pytest.mark.parametrize(("losses", "audits"), [(1, 1), (2, 0)])
def test_a_lost_reader_gives_up_computing_first_and_its_check_last(listing, fanned_out, tmp_path, losses, audits):
    workers = InThisProcess(losses)
    found = extract(listing, tmp_path, workers)
    assert (workers.attempts_allowed, workers.fanned_out, len(found.audits)) == ([1] + [3] * losses, ALL_WORK, audits)
    assert_same(found, fanned_out)


def test_a_lesion_that_raises_in_the_reader_costs_only_itself(listing, tmp_path, monkeypatch):
    right = kernels.extract

    def failing(voxels, mask, *rest):
        if mask.sum() == box(z=(3, 7)).sum():
            raise MemoryError("planted")
        return right(voxels, mask, *rest)

    monkeypatch.setattr(kernels, "extract", failing)
    monkeypatch.setattr(lesions, "audit_lesion", lambda *given: [])
    found = extract(listing, tmp_path, InThisProcess())
    assert found.lesions["lesion"].tolist() == ["a", "c"]
    assert [(e.lesion, "planted" in e.reason, e.transient) for e in found.exclusions] == [("b", True, True)]


def test_vectors_from_different_jobs_share_their_names_and_line_up_by_name():
    sent = pickle.dumps(Vector.of(Features({"mean": 1.0, "range": 2.0})))
    first, second = pickle.loads(sent), pickle.loads(sent)
    assert first.names is second.names
    np.testing.assert_array_equal(first.under(("range", "absent", "mean")), [2, np.nan, 1])

"""A tick waits for files that are still being copied. Each wait here copies the next of them."""

import pytest

from lesionwise.pipeline import settling
from lesionwise.pipeline.plan import make_plan
from lesionwise.pipeline.stages import Run, Stages, run_stages
from lesionwise.store import Store
from lesionwise.study import load_study
from lesionwise.support.executor import IN_PROCESS
from lesionwise.support.progress import Monitor
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import save
from tests import command
from tests.phantoms import box, ct, structures, write_patient
from tests.pipeline.test_stages import small_study


@pytest.fixture
def tick(tmp_path, monkeypatch):
    write_patient(tmp_path / "dicom", "P0", seed=5)
    path = small_study(tmp_path, {"dicom": "dicom"}, ".*")
    study, store = load_study(str(path)), Store(str(tmp_path / "out"))

    def run(copies):
        monkeypatch.setattr(settling, "sleep", lambda _: copies and copies.pop(0)())
        plan = settling.once_settled(make_plan(study, store), lambda: make_plan(study, store), 60, Monitor())
        run_stages(Run(plan, store, IN_PROCESS, Monitor()), Stages(), only_if_changed=True)
        return command.Run(tmp_path / "out")

    return run


def test_a_patient_who_looks_whole_is_waited_for(tick, tmp_path):
    slices, folder = ct("P1"), tmp_path / "dicom" / "P1"
    save([*slices[:8], structures(slices, {"small": box(z=(1, 3))})], folder)
    rest = [lambda: save(slices[8:], folder / "b"), lambda: save([dicom.seg(slices, [("large", box())])], folder / "c")]
    lesions = tick(rest).lesions
    assert (lesions["lesion"].tolist(), set(lesions["notes"])) == (["GTV", "small", "large"], {""})


def test_a_patient_whose_files_never_stop_is_left_out_until_they_do(tick, tmp_path):
    write_patient(tmp_path / "dicom", "P1")
    first = tick([next((tmp_path / "dicom" / "P1").iterdir()).touch] * settling.LOOKS)
    assert (first.lesions["patient_id"].tolist(), first.exclusions["patient_id"].tolist()) == (["P0"], ["P1"])
    assert "still arriving" in first.exclusions["reason"][0]
    assert tick([]).provenance["changes"] == ["c: 1 added (P1)"]


def test_an_archive_is_not_waited_for(nbia, tmp_path):
    nbia.add_patient("P1")
    path = small_study(tmp_path, {"tcia": "Synthetic-CT", "via": "nbia", "nbia_url": nbia.url})
    plan = make_plan(load_study(str(path)))
    assert settling.once_settled(plan, pytest.fail, 0.01, Monitor()) is plan

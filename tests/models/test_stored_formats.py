"""What a release stored must open in every later one. The samples in stored/ are synthetic, and are never rewritten."""

import shutil

import pandas as pd
import pytest

from lesionwise import predict
from lesionwise.models.file import load_model
from tests.command import Run, run_here, write_study
from tests.paths import ROOT
from tests.phantoms import box, write_patient
from tests.review.studies import Study, excluded

FORMATS = pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests" / "stored").glob("format-*")), ids=lambda path: path.name
)


def write_inputs(folder):
    """The study that made the samples."""
    for number in range(20):
        write_patient(folder / "dicom", f"P{number}", {"GTV": box(x=(2, 5 + number % 7))}, seed=number)
    rows = [f"P{number},{200 + 97 * (number * 7 % 20)},{int(number % 4 > 0)}\n" for number in range(20)]
    (folder / "outcomes.csv").write_text("id,days,dead\n" + "".join(rows))
    (folder / "params.yaml").write_text("featureClass: {shape: [VoxelVolume], firstorder: [Mean], glcm: [Contrast]}")
    clinical = {"table": "outcomes.csv", "patient": "id", "time": "days", "time_unit": "days", "event": "dead"}
    return write_study(
        folder / "sample.yaml",
        synthetic=True,
        extraction="params.yaml",
        cohorts={"c": {"source": {"dicom": "dicom"}, "rois": "GTV", "clinical": clinical}},
        aggregation={"cohort": "c", "methods": "vwa", "min_lesions": 1, "repeats": 1},
        signature={"train": "c"},
        checks={"negative_control": False, "perturbations": 0},
    )


@FORMATS
@pytest.mark.parametrize("name", ["signature", "vwa"])
def test_stored_models_give_their_stored_risks(stored, name):
    run = Run(stored)
    scores, _ = predict(load_model(str(run.folder / "models" / f"{name}.json")), run.lesions)
    assert scores["risk"].tolist() == pytest.approx(
        run.table("risks").query("model == @name")["risk"].tolist(), abs=1e-9
    )


@pytest.mark.parametrize("kind", ["incidence", "probability"])
def test_stored_models_of_other_endpoints_with_own_features_and_a_covariate(kind):
    folder = ROOT / "tests" / "stored" / "endpoints-0.2.0"
    scores, _ = predict(load_model(folder / f"{kind}.json"), pd.read_csv(folder / "lesions.csv"))
    stored = pd.read_csv(folder / f"{kind}.csv").drop(columns="outside_training_range")
    pd.testing.assert_frame_equal(scores[stored.columns], stored, check_dtype=False, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stored_model_with_a_landmark_and_sites():
    folder = ROOT / "tests" / "stored" / "landmark-0.3.0"
    scores, _ = predict(load_model(folder / "main.json"), pd.read_csv(folder / "lesions.csv"))
    stored = pd.read_csv(folder / "scores.csv").drop(columns=["outside_training_range", "filled_in"])
    pd.testing.assert_frame_equal(scores[stored.columns], stored, check_dtype=False, rtol=1e-9)


def test_a_stored_readers_file(tmp_path):
    study = Study(tmp_path)
    study.review()
    shutil.copy(ROOT / "tests" / "stored" / "lesionwise-decisions-0.3.0.json", study.folder)
    run = study.run()
    assert list(excluded(run)) == [("P1", "Node")]
    assert run.lesions.set_index(["patient_id", "lesion"])["voxel_count"]["P2", "GTV"] == 60


@FORMATS
@pytest.mark.slow
def test_a_stored_output_folder_is_resumed(stored, tmp_path):
    shutil.copytree(stored, tmp_path / "out")
    run, before = run_here(write_inputs(tmp_path), tmp_path / "out"), Run(stored)
    assert run.work == (0, 20)
    unrecorded = [{"versions": "not recorded", "lesions": 20}]
    assert run.provenance["features_computed_by"] == before.provenance.get("features_computed_by", unrecorded)
    assert run.provenance["patients"] == before.provenance["patients"]
    pd.testing.assert_frame_equal(run.lesions[before.lesions.columns], before.lesions)

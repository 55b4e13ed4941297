"""Models of synthetic PET and PET/CT, taken to `predict`."""

import json

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import lesionwise
from lesionwise.errors import InputError, RunError
from lesionwise.flows.predict import PredictOptions, score_input
from lesionwise.imaging.geometry import Image
from lesionwise.study.sections import TableFormat
from lesionwise.support.executor import IN_PROCESS
from lesionwise.synthetic.cohort import save
from tests.command import run_here, write_study
from tests.extraction import as_volume
from tests.paths import ROOT
from tests.phantoms import GRID, box, ct, pet, structures

STORED = ROOT / "tests" / "stored"
PATIENTS = range(24)
FEW = "{setting: {binWidth: %s}, featureClass: {shape: [VoxelVolume], firstorder: [Mean], glcm: [Contrast]}}"


@pytest.fixture
def predict(tmp_path, monkeypatch):
    """The command's own steps, with this process for its workers."""
    monkeypatch.setattr("lesionwise.tasks.workers.Workers.for_patients", lambda *_: IN_PROCESS)

    def scores(model, source):
        request = PredictOptions(str(source), None, None, None, None, False, None, TableFormat())
        score_input(str(model), request, str(tmp_path / "scores.csv"))
        return pd.read_csv(tmp_path / "scores.csv", index_col="patient_id")

    return scores


def activity(n):
    voxels = np.random.default_rng(n).integers(200, 1000 + 150 * n, GRID.shape)
    return pet(f"P{n}", voxels=voxels, PatientWeight=None if n == 3 else 50 + 2 * n)


def outcomes(folder):
    rows = [f"P{n},{2200 - 80 * n + 97 * (n * 7 % 5)},{int(n % 4 > 0)}\n" for n in PATIENTS]
    (folder / "outcomes.csv").write_text("id,days,dead\n" + "".join(rows))
    return {"table": "outcomes.csv", "patient": "id", "time": "days", "time_unit": "days", "event": "dead"}


def test_a_released_model_of_stored_pet_values_predicts_as_it_did(predict, tmp_path):
    """Version 0.1.0 made the model and its scores from these scans. P3 has no weight, and so no SUV."""
    for n in PATIENTS:
        slices = activity(n)
        save([*slices, structures(slices, {"GTV": box(x=(2, 5 + n % 7))})], tmp_path / "dicom" / f"P{n}")
    model = STORED / "pet-0.1.0" / "signature.json"
    before = pd.read_csv(STORED / "pet-0.1.0" / "scores.csv", index_col="patient_id")
    pd.testing.assert_frame_equal(predict(model, tmp_path / "dicom")[before.columns], before, rtol=1e-9)
    lesionwise.load_model(model).save(tmp_path / "again.json")
    assert lesionwise.load_model(tmp_path / "again.json").rules.pet_values == "stored"
    in_suv = lesionwise.extract(tmp_path / "dicom" / "P20", rois="GTV")
    _, not_scored = lesionwise.predict(lesionwise.load_model(model), in_suv)
    assert not_scored == {"P20": "the scan is PT in GML, and the model was trained on PT in BQML"}


def test_a_ct_model_does_not_take_unlabelled_suv_for_ct(predict, tmp_path):
    for name, voxels in {"suv": np.random.default_rng(0).uniform(0, 9, GRID.shape), "mask": 1 * box()}.items():
        sitk.WriteImage(as_volume(Image(voxels, GRID)), str(tmp_path / f"{name}.nrrd"))
    (tmp_path / "sheet.csv").write_text("patient,image,mask,lesion\nA,suv.nrrd,mask.nrrd,GTV\n")
    with pytest.raises(RunError, match="no patient could be scored"):
        predict(next(STORED.glob("format-1/runs/*/models/vwa.json")), tmp_path / "sheet.csv")
    assert "not prove it a CT" in (tmp_path / "scores.exclusions.csv").read_text()


@pytest.mark.slow
def test_a_pet_ct_model_from_study_to_predict(predict, tmp_path):
    for n in PATIENTS:
        slices = ct(f"P{n}", seed=n)
        rois = {"GTV1": box(x=(2, 5 + n % 7)), "GTV2": box((6, 9), (12, 17), (2, 5 + n % 7))}
        save([*slices, structures(slices, rois), *(activity(n) if n else [])], tmp_path / "dicom" / f"P{n}")
    for name, width in {"ct": 25, "pet": 0.1}.items():
        (tmp_path / f"{name}.yaml").write_text(FEW % width)
    images = {"pet": {"modality": "PT", "extraction": "pet.yaml"}, "ct": {"modality": "CT"}}
    study = write_study(
        tmp_path / "study.yaml",
        synthetic=True,
        extraction="ct.yaml",
        cohorts={"c": {"source": {"dicom": "dicom"}, "rois": "GTV.", "images": images, "clinical": outcomes(tmp_path)}},
        aggregation={"cohort": "c", "methods": "weighted_mean", "min_lesions": 1, "repeats": 1},
        checks={"perturbations": 2},
    )
    run = run_here(study, tmp_path / "out")
    assert run.exclusions[["patient_id", "stage"]].to_numpy().tolist() == [["P0", "selection"], ["P3", "image"]]
    patients = run.table("patients").set_index("patient_id")
    assert patients["dmax_mm"].to_numpy() == pytest.approx(np.hypot(3 * 3, 8 * 1.25))
    assert patients["total_tlg"].to_dict() == pytest.approx(run.lesions.groupby("patient_id")["tlg"].sum().to_dict())
    assert {"total_tlg", "suv_max"} <= set(run.table("aggregation").dropna(subset="c_index")["method"])
    assert run.report.partition('id="gallery"')[2].count('alt="Outline of GTV1 on pet"') == 22
    assert "SUV by body weight" in run.report and "a fixed bin width of 0.1" in run.report

    model = run.folder / "models" / "main.json"
    assert str(tmp_path) not in model.read_text()
    risks = run.table("risks").query("model == 'main'").set_index("patient_id")["risk"].to_dict()
    assert np.std(list(risks.values())) > 0
    for source in (tmp_path / "dicom", run.folder / "lesions.csv"):
        assert predict(model, source)["risk"].to_dict() == pytest.approx(risks)
    (tmp_path / "sorted.json").write_text(json.dumps(json.loads(model.read_text()), sort_keys=True))
    with pytest.raises(InputError, match="damaged or edited"):
        lesionwise.load_model(tmp_path / "sorted.json")


@pytest.mark.slow
def test_a_stray_ct_leaves_a_pet_cohorts_model_the_pet_preset(tmp_path):
    for n in PATIENTS:
        slices = activity(n) if n else ct("P0")
        save(
            [*slices, structures(slices, {"GTV": box((1, 9), (2, 18), (2, 12 + n % 7))})], tmp_path / "dicom" / f"P{n}"
        )
    study = write_study(
        tmp_path / "study.yaml",
        cohorts={"c": {"source": {"dicom": "dicom"}, "rois": "GTV", "clinical": outcomes(tmp_path)}},
        aggregation={"cohort": "c", "methods": "weighted_mean", "min_lesions": 1, "repeats": 1},
        checks={"perturbations": 2},
    )
    run = run_here(study, tmp_path / "out")
    model = lesionwise.load_model(run.folder / "models" / "main.json")
    assert (model.modalities, model.extraction.setting["binWidth"]) == (["PT in GML"], 0.25)
    assert run.lesions.filter(regex="_(?:shape|firstorder|gl..+|ngtdm)_").shape == (22, 107)
    assert run.table("perturbation").set_index("feature")["icc"]["original_firstorder_Mean"] > 0.9

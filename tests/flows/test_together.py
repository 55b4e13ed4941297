"""Sites, visits, regions, several images, review, validation and `predict`, all in one study."""

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import lesionwise
from lesionwise.flows.predict import PredictOptions, score_input
from lesionwise.imaging.geometry import Image
from lesionwise.support.executor import IN_PROCESS
from lesionwise.synthetic.cohort import GRID, make_scan
from tests.command import run_here, write_study
from tests.extraction import as_volume
from tests.manual import FEW_FEATURES, write_scans

VISITS = {"baseline": {"day": 0}, "week8": {"day": 56, "within": 21}}
RULES = {
    "rois": "Tumour.*",
    "images": {"ct": {"modality": "CT"}, "pet": {"modality": "PT"}},
    "regions": {"rim": {"outside_mm": 4}},
    "visits": VISITS,
}


def cohort(prefix, **clinical):
    columns = {"patient": "patient_id", "time": "days", "time_unit": "days", "event": "died", "covariates": ["age"]}
    return RULES | {
        "source": {"dicom": f"{prefix}scans"},
        "clinical": {"table": f"{prefix}outcomes.csv"} | columns | clinical,
    }


def write_review(folder):
    """Half of one baseline outline is taken away, and one follow-up lesion is rejected."""
    rng = np.random.default_rng([0, 0])
    grain = rng.uniform(0, 1)
    mask = make_scan(rng, int(rng.integers(1, 6)), grain)[1][0]
    mask[round(np.nonzero(mask)[0].mean()) + 1 :] = False
    sitk.WriteImage(as_volume(Image(mask.astype(np.uint8), GRID)), folder / "half.nrrd")
    rows = [
        "patient_id,visit,lesion,decision,mask",
        "SYN-001,baseline,Tumour_1,replace,half.nrrd",
        "SYN-002,week8,Tumour_1,reject,",
    ]
    (folder / "review.csv").write_text("\n".join(rows))
    return int(mask.sum())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_new_feature_works_with_every_other(tmp_path, monkeypatch):
    write_scans(tmp_path, 64, 28, followed=True, with_pet=True)
    (tmp_path / "few.yaml").write_text(FEW_FEATURES)
    voxels = write_review(tmp_path)
    study = write_study(
        tmp_path / "all.yaml",
        extraction="few.yaml",
        cohorts={"main": cohort("", site="hospital") | {"review": "review.csv"}, "other": cohort("other-")},
        aggregation={
            "cohort": "main",
            "validate": "other",
            "landmark": "week8",
            "methods": [],
            "repeats": 1,
            "min_lesions": 1,
        },
        checks={"perturbations": 0},
    )
    run = run_here(study, tmp_path / "out")

    lesions = run.lesions.set_index(["patient_id", "visit", "lesion"])
    assert lesions.loc[("SYN-001", "baseline", "Tumour_1"), "voxel_count"] == voxels
    assert lesions[["ct_rim_original_glcm_Idm", "pet_rim_original_glcm_Idm"]].notna().all(axis=None)
    assert "not_covered" in set(run.table("links").query("patient_id == 'SYN-002'")["status"])
    verdicts = run.table("verdicts").set_index("question")
    for question in (
        "adds_to_size",
        "beats_shuffled",
        "holds_elsewhere",
        "change_adds_to_baseline",
        "regions_add_to_lesion",
    ):
        assert verdicts.loc[question, "verdict"] != "Not tested", verdicts.loc[question, "text"]
    assert set(run.table("driver_groups")["by"]) == {"group", "image", "region", "time"}

    monkeypatch.setattr("lesionwise.tasks.workers.Workers.for_patients", lambda *_: IN_PROCESS)
    model = run.folder / "models" / "main.json"
    score_input(str(model), PredictOptions(str(tmp_path / "other-scans"), site="York"), str(tmp_path / "scores.csv"))
    from_scans = pd.read_csv(tmp_path / "scores.csv", index_col="patient_id")["risk"]
    from_table = lesionwise.predict(lesionwise.load_model(model), run.lesions)[0].set_index("patient_id")["risk"]
    risks = run.table("risks").query("model == 'main'").set_index("patient_id")
    np.testing.assert_allclose(from_table[risks.index], risks["risk"], atol=1e-9)
    elsewhere = risks.query("cohort == 'other'")["risk"]
    np.testing.assert_allclose(from_scans[elsewhere.index], elsewhere, atol=1e-9)

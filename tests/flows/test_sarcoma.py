"""Real PET and CT with real outcomes: the sarcoma patients of Vallières et al. 2015, as the IBSI cropped them."""

import json
import os
import shutil

import pandas as pd
import pytest

import lesionwise
from lesionwise.cohort.clinical import read_clinical
from lesionwise.study import load_study
from lesionwise.study.sections import matches
from tests.paths import ROOT

STUDY = load_study(str(ROOT / "studies" / "sarcoma.yaml")).cohorts["sarcoma"]


def test_the_ready_study_fits_the_collections_workbook_and_listing(shared, unpack):
    workbook = str(shared / "data" / "tables" / "INFOclinical_STS.xlsx")
    outcomes, _ = read_clinical(STUDY.clinical.model_copy(update={"table": workbook}), None)
    outcomes = next(iter(outcomes.endpoints.values())).table
    expected = pd.read_csv(unpack("sarcoma_pet_cohort") / "outcomes.csv", index_col="patient_id")
    assert len(outcomes.dropna(subset=["time", "event"])) == 51
    found = outcomes.loc[expected.index, ["time", "event"]].to_numpy()
    assert found.tolist() == expected[["dfs_days", "dfs_event"]].to_numpy().tolist()
    listed = pd.read_excel(shared / "data" / "tcia" / "soft_tissue_sarcoma_digest.xlsx")
    chosen = listed["Series Description"].map(lambda text: bool(matches(STUDY.select.mask_description, str(text))))
    for series in (chosen, *(listed["Modality"] == image.modality for image in STUDY.images.values())):
        assert listed["Patient ID"][series].value_counts().tolist() == [1] * 51


def test_a_ct_outline_carried_to_the_pet_gives_the_pets_own_uptake(unpack, tmp_path):
    patients = ["STS_001", "STS_002", "STS_003"]
    for cohort in ("sarcoma_cohort", "sarcoma_pet_cohort"):
        for patient in patients:
            shutil.copytree(unpack(cohort) / "dicom" / patient, tmp_path / cohort / patient, copy_function=os.link)
    answers = json.loads((unpack("sarcoma_pet_cohort") / "expected.json").read_text())["patients"]
    expected = pd.DataFrame(answers).T.loc[patients]
    images = {"ct": {"modality": "CT", "extraction": {"featureClass": {"shape": []}}}, "pet": {"modality": "PT"}}
    carried = lesionwise.extract(tmp_path, rois="GTV_Mass.*", images=images)
    assert carried["lesion"].tolist() == ["GTV_Mass_CT"] * 3
    assert carried["suv_mean"].tolist() == pytest.approx(expected["suv_mean"].tolist(), rel=0.03)
    own = lesionwise.extract(tmp_path / "sarcoma_pet_cohort", rois="GTV_Mass.*")
    expected["tlg"] = expected["suv_mean"] * expected["volume_mm3"] / 1000
    for column in ("suv_max", "suv_mean", "tlg"):
        assert own[column].tolist() == pytest.approx(expected[column].tolist(), rel=1e-4)
    assert (own["original_firstorder_Entropy"] > 3).all()


def test_a_ct_outline_carried_to_an_aligned_mr_gives_the_reference_mean(unpack, tmp_path):
    for case in ("CT", "MR_T1"):
        shutil.copytree(unpack(f"ibsi_STS_002_{case}") / "dicom", tmp_path / case, copy_function=os.link)
    images = {"ct": {"modality": "CT", "extraction": {"featureClass": {"shape": []}}}, "t1": {"modality": "MR"}}
    table = lesionwise.extract(tmp_path, rois="GTV_Mass_CT", images=images)
    assert table["t1_mean_intensity"][0] == pytest.approx(381.9151, abs=1e-4)

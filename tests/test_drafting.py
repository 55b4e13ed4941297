"""`lesionwise init` fills in what the files show, and leaves the rest to the user."""

import re
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from ruamel.yaml import YAML

from lesionwise.drafting.scans import pair_volumes
from lesionwise.drafting.study import write_draft
from lesionwise.errors import InputError
from lesionwise.pipeline.plan import make_plan
from lesionwise.study import load_study
from lesionwise.study.sections import matches
from tests.phantoms import box, write_patient


def cohort_in(path):
    return YAML(typ="base").load(path)["cohorts"]["main"]


def test_a_draft_runs_once_the_user_has_named_the_event(tmp_path):
    for number in range(3):
        names = ["GTVp", f"GTVn_{number}", "PTV", "GTV+5mm", "x'\ny: #"]
        write_patient(tmp_path / "dicom", f"P{number}", dict.fromkeys(names, box()), seed=number)
    rows = "".join(f"{row};P{row};{300 + row};{['Dead', 'Alive'][row % 2]};{50 + row}\n" for row in range(4))
    (tmp_path / "sheet.csv").write_text("Our patients\nrow;Case's ID;OS (days);Vital status;Age\n" + rows)
    study = tmp_path / "study.yaml"
    said = write_draft(str(tmp_path / "dicom"), str(tmp_path / "sheet.csv"), None, study)
    assert said[-1].startswith("Replace CHOOSE under event_values,")
    with pytest.raises(InputError, match="clinical: replace CHOOSE under event_values"):
        load_study(str(study))

    study.write_text(study.read_text().replace("event_values: CHOOSE", "event_values: Dead"))
    cohort = load_study(str(study)).cohorts["main"]
    assert [name for name in [*names, "gtvn_17"] if matches(cohort.rois, name)] == ["GTVp", "GTVn_2", "gtvn_17"]
    assert cohort.labels == {"primary": "GTVp"}
    clinical = make_plan(load_study(str(study))).cohorts["main"].clinical.endpoints["survival"].table
    assert clinical.loc[["P0", "P1"], ["time", "event"]].to_numpy().tolist() == [[300, 1], [301, 0]]
    with pytest.raises(InputError, match="is there already"):
        write_draft(str(tmp_path / "dicom"), None, None, study)


@pytest.mark.slow
def test_the_real_sarcoma_pets_and_their_workbook(shared, unpack, tmp_path):
    workbook = shared / "data" / "tables" / "INFOclinical_STS.xlsx"
    write_draft(str(unpack("sarcoma_pet_cohort") / "dicom"), str(workbook), "Clinical Information", tmp_path / "s.yaml")
    cohort = cohort_in(tmp_path / "s.yaml")
    assert (cohort["rois"], cohort["clinical"]["patient"]) == ("GTV_Mass_PET", "Patient ID")
    assert {cohort["clinical"][key] for key in ("time", "event", "event_values")} == {"CHOOSE"}
    assert cohort["clinical"]["time_unit"] == "days"
    assert re.search(r"'Outcome \(recurrence, mets\)':.*lungs \(\d+\)", (tmp_path / "s.yaml").read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/ct.nii.gz", "{}/Segmentation.seg.nrrd"),
        ("all/{}/scans/ct.nrrd", "all/{}/scans/mask.nrrd"),
        ("{}_ct.nii", "{}_ct_mask.nii"),
        ("{}.mha", "{}-label.mha"),
        ("{}.mhd", "{}_seg.nhdr"),
        ("imagesTr/{}_0000.nii.gz", "labelsTr/{}.nii.gz"),
    ],
)
def test_volumes_are_paired_by_folder_or_name(image, mask):
    ids = ["p1", "p10", "p1_b"]
    paths = [PurePosixPath(name.format(patient)) for patient in ids for name in (image, mask)]
    rows, unpaired = pair_volumes([*paths, PurePosixPath(image.format("p2"))])
    assert rows.astype(str).to_numpy().tolist() == [[name, image.format(name), mask.format(name)] for name in ids]
    assert unpaired == [PurePosixPath(image.format("p2"))]


def test_a_folder_of_nifti_gets_a_samplesheet(tmp_path):
    for patient in "ab":
        (tmp_path / "scans" / patient).mkdir(parents=True)
        labels = np.pad(np.ones((3, 3, 3), np.uint8), 2)
        image = np.random.default_rng(0).integers(-900, 200, labels.shape, np.int16)
        for name, voxels in (("ct", image), ("mask", labels)):
            sitk.WriteImage(sitk.GetImageFromArray(voxels), tmp_path / "scans" / patient / f"{name}.nii.gz")
    write_draft(str(tmp_path / "scans"), None, None, tmp_path / "s.yaml")
    assert pd.read_csv(tmp_path / "s-samplesheet.csv")["mask"].tolist() == [
        "scans/a/mask.nii.gz",
        "scans/b/mask.nii.gz",
    ]
    assert make_plan(load_study(str(tmp_path / "s.yaml"))).cohorts["main"].patient_ids == ["a", "b"]


def test_init_says_when_volumes_need_a_modality(tmp_path):
    labels = np.pad(np.ones((3, 3, 3), np.uint8), 2)
    for name, voxels in (("a", 200 * labels + 20), ("a_mask", labels)):
        sitk.WriteImage(sitk.GetImageFromArray(voxels), tmp_path / f"{name}.mhd")
    assert "a `modality` column" in " ".join(write_draft(str(tmp_path), None, None, tmp_path / "s.yaml"))


def test_a_real_feature_table(shared, tmp_path):
    lesions, clinical = (
        str(shared / "data" / "tables" / name) for name in ("hnscc_lesions.csv.gz", "hnscc_clinical.csv")
    )
    write_draft(lesions, clinical, None, tmp_path / "s.yaml")
    cohort = cohort_in(tmp_path / "s.yaml")
    assert (cohort["source"]["patient"], cohort["source"]["lesion"]) == ("Subject_label", "ROI_label")
    assert cohort["labels"] == {"primary": "GTV-P"}
    assert cohort["clinical"]["patient"] == "CHOOSE"  # two columns hold these IDs

"""Every samplesheet case from the field, through the real command."""

import json

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from lesionwise import run as run_in_process
from tests.command import Run, write_study
from tests.extraction import on_whole_image
from tests.phantoms import box, image
from tests.volumes import itk

pytestmark = pytest.mark.slow

READ = [
    "mask_negative_background", "mask_scl_slope", "mha", "not_orthonormal", "qform_sform",
    "seg_nrrd_layers", "sheared_with_qform", "header_and_raw",
]  # fmt: skip
REFUSED = {"image_nan": "NaN", "mask_header_lost": "another geometry", "mask_is_intensities": "intensities"}


def assert_as_expected(lesions, case):
    expected = json.loads((case / "expected.json").read_text())["lesions"]
    assert sorted(lesions["lesion"]) == sorted(lesion["name"] for lesion in expected)
    for lesion in expected:
        found = lesions.set_index("lesion").loc[lesion["name"]]
        for name in ("volume_mm3", "mean_intensity"):
            assert found[name] == pytest.approx(lesion[name], rel=1e-5), case.name
        # A sheared slice moves by whole pixels, here of 1 mm.
        slack = 0.5 if "sheared" in case.name else 0.001
        assert list(found.filter(like="centroid_")) == pytest.approx(lesion["centroid_lps"], abs=slack), case.name


def test_each_case_gives_its_lesions_or_the_true_cause(lesionwise, field_case, tmp_path):
    rows = []
    for name in [*READ, *REFUSED]:
        (row,) = pd.read_csv(field_case(name) / "sheet.csv").itertuples()
        rows.append({"patient": name, "image": field_case(name) / row.image, "mask": field_case(name) / row.mask})
    pd.DataFrame(rows).to_csv(sheet := tmp_path / "sheet.csv", index=False)
    (params := tmp_path / "few.yaml").write_text("featureClass: {firstorder: [Mean]}")
    lesionwise("extract", sheet, "--params", params, "--out", tmp_path / "out", "--workers", 1)
    run = Run(tmp_path / "out")
    assert set(run.lesions["patient_id"]) == set(READ)
    for name, lesions in run.lesions.groupby("patient_id"):
        assert_as_expected(lesions, field_case(name))
    np.testing.assert_allclose(run.lesions["original_firstorder_Mean"], run.lesions["mean_intensity"])
    assert list(run.exclusions["patient_id"]) == list(REFUSED)
    listing = lesionwise("inspect", sheet).stdout
    for reason, cause in zip(run.exclusions["reason"], REFUSED.values(), strict=True):
        assert cause in reason and reason in listing
    assert "'right lung'" in listing


@pytest.mark.parametrize("name", ["params_2d", "params_label"])
def test_a_parameter_file_gives_pyradiomics_lesion_and_values(lesionwise, field_case, tmp_path, name):
    case = field_case(name)
    lesionwise("extract", case / "sheet.csv", "--params", case / "params.yaml", "--out", tmp_path, "--workers", 1)
    lesions = Run(tmp_path).lesions
    assert_as_expected(lesions, case)
    labels = sitk.GetArrayFromImage(sitk.ReadImage(case / "mask.nii.gz"))
    expected = on_whole_image(case / "params.yaml", sitk.ReadImage(case / "image.nii.gz"), labels)
    assert lesions.filter(like="original_").iloc[0].to_dict() == pytest.approx(expected, rel=1e-6)


def test_predict_takes_the_label_that_the_model_was_trained_on(lesionwise, tmp_path):
    """Synthetic patients with an organ and a lesion. The last one's mask also comes without the organ."""
    rows = []
    for n in range(24):
        lesion = box(x=(5, 8 + n % 12))
        sitk.WriteImage(itk(image(seed=n).voxels), tmp_path / f"{n}.nii")
        sitk.WriteImage(itk(np.where(lesion, 2, box(z=(1, 9))).astype(np.uint8)), tmp_path / f"{n}.mha")
        rows.append({"patient": f"P{n}", "image": f"{n}.nii", "mask": f"{n}.mha", "days": 900 - 30 * n, "dead": 1})
    sitk.WriteImage(itk(2 * lesion.astype(np.uint8)), tmp_path / "alone.mha")
    pd.DataFrame(rows).to_csv(tmp_path / "sheet.csv", index=False)
    (tmp_path / "new.csv").write_text("patient,image,mask\nA,23.nii,23.mha\nB,23.nii,alone.mha\n")
    (tmp_path / "two.yaml").write_text("setting: {label: 2}\nfeatureClass: {shape: [VoxelVolume], firstorder: [Mean]}")
    clinical = {"table": "sheet.csv", "patient": "patient", "time": "days", "time_unit": "days", "event": "dead"}
    study = write_study(
        tmp_path / "study.yaml",
        extraction="two.yaml",
        cohorts={"c": {"source": {"samplesheet": "sheet.csv"}, "clinical": clinical}},
        aggregation={"cohort": "c", "methods": ["vwa"], "repeats": 1},
        checks={"negative_control": False, "perturbations": 0},
    )
    run_in_process(str(study), str(tmp_path / "out"))
    run = Run(tmp_path / "out")
    assert set(run.lesions["lesion"]) == {"2"} and "Only label 2" in run.report
    model = run.folder / "models" / "vwa.json"
    lesionwise("predict", model, tmp_path / "new.csv", "--out", tmp_path / "scores.csv", "--workers", 1)
    with_organ, alone = pd.read_csv(tmp_path / "scores.csv")["risk"]
    assert with_organ == alone

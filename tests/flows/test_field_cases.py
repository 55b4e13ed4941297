"""The DICOM faults reported in the field, through the real command."""

import json

import numpy as np
import pytest

from tests.command import write_study

pytestmark = pytest.mark.slow

READ = [
    *("contours_between_slices", "contours_coarser", "excess_padding", "interleaved_phases", "interpolated_planar"),
    *("multi_volume", "oblique_contours", "real_world_value", "scout_in_series"),
    *("enhanced_file_per_volume", "enhanced_frames_named", "nas_sidecars", "seg_without_references", "viewer_on_disc"),
]
PET = [
    *("pet_dummy_injection_date", "pet_injected_on_table", "pet_injection_in_utc", "pet_legacy_converted"),
    *("pet_long_half_life", "pet_philips_one_clock", "pet_beside_uncorrected"),
]
PET_REFUSED = {
    "pet_dose_units": "RadionuclideTotalDose (0018,1074)",
    "pet_dummy_times": "RadiopharmaceuticalStartTime (0018,1072)",
    "pet_placeholder_weight": "PatientWeight (0010,1030)",
}
REFUSED = {
    "blank_patient_id": "patient_ids: folder",
    "ct_not_in_hu": "the CT is in Z_EFF",
    "empty_mask_file": "is empty",
    "half_copied": "the series is incomplete",
    "mixed_patient_id": "id_map",
}


def cases(field_case, names):
    """Each case's expected answer, and its cohort."""
    expected = {case: json.loads((field_case(case) / "expected.json").read_text()) for case in names}
    return expected, {
        case: {"source": {"dicom": field_case(case) / "dicom"}, "rois": answer["rois"]} | answer.get("cohort", {})
        for case, answer in expected.items()
    }


def assert_as_expected(run, answers, refused):
    assert set(run.lesions["cohort"]) == set(answers)
    for case, rows in run.lesions.groupby("cohort"):
        lesions, tolerance = answers[case]["lesions"], answers[case].get("tolerance", 0.001)
        assert sorted(rows["lesion"]) == [lesion["name"] for lesion in lesions], case
        for lesion in lesions:
            row = rows.set_index("lesion").loc[lesion["name"]]
            values = {name: lesion[name] for name in ("volume_mm3", "mean_intensity")} | lesion.get("columns", {})
            assert row[list(values)].to_dict() == pytest.approx(values, rel=tolerance), case
            centroid = row.filter(like="centroid_").astype(float)
            np.testing.assert_allclose(centroid, lesion["centroid_lps"], atol=5 * tolerance, err_msg=case)
    assert set(run.exclusions["cohort"]) == set(refused)
    for row in run.exclusions.itertuples():
        assert row.lesion == "", row
        assert refused[row.cohort] in row.reason, row


def test_each_pet_case_gives_its_suv_or_the_attribute_at_fault(lesionwise, field_case, tmp_path):
    expected, cohorts = cases(field_case, [*PET, *PET_REFUSED])
    run = lesionwise.run(write_study(tmp_path / "field.yaml", cohorts=cohorts), tmp_path / "out")
    assert_as_expected(run, {case: expected[case] for case in PET}, PET_REFUSED)


def test_each_dicom_case_gives_its_lesion_or_its_cause(lesionwise, field_case, tmp_path):
    expected, cohorts = cases(field_case, [*READ, *REFUSED])
    (tmp_path / "ids.csv").write_text("RT-0042,P001\n")
    blank = cohorts["blank_patient_id"]
    cohorts["from_folders"] = blank | {"source": blank["source"] | {"patient_ids": "folder"}}
    cohorts["mapped"] = cohorts["mixed_patient_id"] | {"id_map": "ids.csv"}
    answers = {case: expected[case] for case in READ}
    answers |= {"from_folders": expected["blank_patient_id"], "mapped": expected["mixed_patient_id"]}

    run = lesionwise.run(write_study(tmp_path / "field.yaml", extraction="aerts", cohorts=cohorts), tmp_path / "out")

    assert_as_expected(run, answers, REFUSED)
    assert str(tmp_path / "ids.csv") not in json.dumps(run.provenance)

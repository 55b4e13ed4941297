"""The DICOM faults reported in the field, through the real command."""

import json

import numpy as np
import pytest

from tests.command import write_study

pytestmark = pytest.mark.slow

READ = [
    *("contours_between_slices", "contours_coarser", "excess_padding", "interleaved_phases", "interpolated_planar"),
    *("multi_volume", "oblique_contours", "real_world_value", "scout_in_series"),
]
REFUSED = {
    "blank_patient_id": "patient_ids: folder",
    "empty_mask_file": "is empty",
    "half_copied": "the series is incomplete",
    "mixed_patient_id": "id_map",
}


def test_each_dicom_case_gives_its_lesion_or_its_cause(lesionwise, field_case, tmp_path):
    expected = {case: json.loads((field_case(case) / "expected.json").read_text()) for case in (*READ, *REFUSED)}
    cohorts = {
        case: {"source": {"dicom": field_case(case) / "dicom"}, "rois": answer["rois"]}
        for case, answer in expected.items()
    }
    (tmp_path / "ids.csv").write_text("RT-0042,P001\n")
    blank = cohorts["blank_patient_id"]
    cohorts["from_folders"] = blank | {"source": blank["source"] | {"patient_ids": "folder"}}
    cohorts["mapped"] = cohorts["mixed_patient_id"] | {"id_map": "ids.csv"}
    answers = {case: expected[case] for case in READ}
    answers |= {"from_folders": expected["blank_patient_id"], "mapped": expected["mixed_patient_id"]}

    run = lesionwise.run(write_study(tmp_path / "field.yaml", extraction="aerts", cohorts=cohorts), tmp_path / "out")

    assert sorted(run.lesions["cohort"]) == sorted(answers)
    for row in run.lesions.iloc[:, :20].itertuples():
        (lesion,), tolerance = answers[row.cohort]["lesions"], answers[row.cohort].get("tolerance", 0.001)
        assert (row.lesion, row.volume_mm3, row.mean_intensity) == (
            lesion["name"],
            pytest.approx(lesion["volume_mm3"], rel=tolerance),
            pytest.approx(lesion["mean_intensity"], rel=tolerance),
        ), row.cohort
        centroid = [row.centroid_x, row.centroid_y, row.centroid_z]
        np.testing.assert_allclose(centroid, lesion["centroid_lps"], atol=5 * tolerance, err_msg=row.cohort)
    assert set(run.exclusions["cohort"]) == set(REFUSED)
    for row in run.exclusions.itertuples():
        assert row.lesion == "" and REFUSED[row.cohort] in row.reason, row
    assert str(tmp_path / "ids.csv") not in json.dumps(run.provenance)

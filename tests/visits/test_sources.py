"""Visits from each kind of source, through a whole run."""

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import yaml

import lesionwise
from lesionwise.errors import InputError
from lesionwise.imaging.geometry import Image
from lesionwise.pipeline import linking
from lesionwise.synthetic.cohort import save
from tests.command import everything_stored, run_here, write_study
from tests.extraction import as_volume
from tests.phantoms import pet
from tests.visits.bodies import BODY, body, dicom_visit, masks_at

VISITS = {"baseline": {"day": 0}, "week8": {"day": 56, "within": 21}, "week16": {"day": 112, "within": 21}}
LEFT, RIGHT, BACK = (-40, 0, -40), (40, 0, 20), (0, 45, -80)
FIRST = {"GTV1": (LEFT, 20), "GTV2": (RIGHT, 14)}
SHRUNK = {"GTV7": (LEFT, 12)}
SCANS = {"shrinks": {0: FIRST, 50: SHRUNK}, "clears": {0: FIRST, 60: {}}, "alone": {0: FIRST}}
LINKS = {
    ("shrinks", "GTV1", "GTV7", "matched"),
    ("shrinks", "GTV2", "", "gone"),
    ("clears", "GTV1", "", "gone"),
    ("clears", "GTV2", "", "gone"),
}
MEANS = {"featureClass": {"shape": ["VoxelVolume"], "firstorder": ["Mean"]}}


def write_scans(folder, scans):
    for patient, days in scans.items():
        for day, places in days.items():
            save(dicom_visit(patient, day, places), folder / "dicom" / patient)


def study_of(folder, source=None, **keys):
    (folder / "means.yaml").write_text(yaml.safe_dump(MEANS))
    cohort = {"source": source or {"dicom": "dicom"}, "rois": "GTV.*", "visits": VISITS} | keys
    return write_study(folder / "study.yaml", extraction="means.yaml", cohorts={"trial": cohort})


def links_of(table):
    return set(table.fillna("")[["patient_id", "earlier_lesion", "lesion", "status"]].itertuples(False, None))


def responses(table):
    return table.query("visit != 'baseline'").groupby("patient_id")["response"].agg(" ".join).to_dict()


def assert_followed(run):
    assert links_of(run.table("links")) == LINKS
    assert responses(run.table("response")) == {"shrinks": "PR", "clears": "CR"}
    assert set(run.lesions[["visit", "day"]].itertuples(False, None)) == {("baseline", 0), ("week8", 50)}
    assert set(run.exclusions["lesion"]) <= {"Heart"}


@pytest.mark.filterwarnings("ignore:2 links between visits in doubt")
@pytest.mark.slow
def test_dicom_gives_the_same_by_a_study_by_python_and_from_its_own_table(tmp_path):
    write_scans(tmp_path, SCANS)
    run = run_here(study_of(tmp_path), tmp_path / "out")
    assert_followed(run)
    assert b"20200220" not in everything_stored(tmp_path / "out" / "runs")  # days, never dates
    followed = lesionwise.follow(lesionwise.extract(tmp_path / "dicom", params=MEANS, rois="GTV.*", visits=VISITS))
    assert links_of(followed.links) == LINKS
    assert responses(followed.response) == responses(run.table("response"))
    source = {"features": run.folder / "lesions.csv", "patient": "patient_id", "lesion": "lesion", "visit": "visit"}
    again = run_here(
        write_study(tmp_path / "again.yaml", cohorts={"trial": {"source": source, "visits": VISITS}}),
        tmp_path / "again",
    )
    pd.testing.assert_frame_equal(again.table("response"), run.table("response"))


@pytest.mark.slow
def test_tcia(tmp_path, nbia):
    for patient, days in SCANS.items():
        for day, places in days.items():
            *slices, outlines = dicom_visit(patient, day, places)
            year, month, date = outlines.StudyDate[:4], outlines.StudyDate[4:6], outlines.StudyDate[6:]
            for series in (slices, [outlines]):
                nbia.add(series, StudyDate=f"{month}-{date}-{year}")
    study = study_of(tmp_path, {"tcia": "Synthetic-CT", "via": "nbia", "nbia_url": nbia.url})
    assert_followed(run_here(study, tmp_path / "out"))
    nbia.downloads.clear()
    assert_followed(run_here(study, tmp_path / "out"))
    assert not nbia.downloads


def write_sheet(folder, column):
    sitk.WriteImage(as_volume(body()), folder / "ct.nrrd")
    rows = []
    for number, (patient, days) in enumerate(SCANS.items()):
        for day, places in days.items():
            labels = sum((int(name[-1]) * mask for name, mask in masks_at(places).items()), np.zeros(BODY.shape))
            files = {"image": f"{patient}{day}.nrrd", "mask": f"{patient}{day}-mask.nrrd"}
            sitk.WriteImage(as_volume(Image(body().voxels + number + day, BODY)), folder / files["image"])
            sitk.WriteImage(as_volume(Image(labels.astype(np.uint8), BODY)), folder / files["mask"])
            when = {"visit": "Week8" if day else "BASELINE", "day": day}
            rows.append({"patient": patient, "modality": "CT", column: when[column]} | files)
    pd.DataFrame(rows[::-1]).to_csv(folder / "sheet.csv", index=False)
    return folder / "sheet.csv"


@pytest.mark.parametrize("column", ["visit", "day"])
def test_a_samplesheet(tmp_path, column):
    followed = lesionwise.follow(lesionwise.extract(write_sheet(tmp_path, column), params=MEANS, visits=VISITS))
    assert links_of(followed.links) == {tuple(part.removeprefix("GTV") for part in link) for link in LINKS}
    assert responses(followed.response) == {"shrinks": "PR", "clears": "CR"}


def test_a_follow_up_mask_with_another_label_is_no_sure_complete_response(tmp_path):
    sheet = pd.read_csv(write_sheet(tmp_path, "day")).query("patient == 'shrinks'").assign(label=1)
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    with pytest.warns(UserWarning, match="1 link between visits in doubt"):
        lesionwise.extract(tmp_path / "sheet.csv", params=MEANS, visits=VISITS)


def test_each_visit_has_its_own_images(tmp_path):
    for day, places in SCANS["shrinks"].items():
        scan = dicom_visit("P", day, places)
        grid = type(BODY)(BODY.size, BODY.spacing, BODY.origin + 3 * day, BODY.direction)
        shared = {name: scan[0].get(name) for name in ("FrameOfReferenceUID", "StudyDate", "StudyInstanceUID")}
        save([*scan, *pet("P", f"PET {day}", grid=grid, seed=day, **shared)], tmp_path)
    images = {"ct": {"modality": "CT"}, "pet": {"modality": "PT"}}
    lesions = lesionwise.extract(tmp_path, params=MEANS, rois="GTV.*", images=images, visits=VISITS)
    assert lesions["visit"].tolist() == ["baseline", "baseline", "week8"]
    assert lesions["pet_original_firstorder_Mean"].notna().all()
    assert responses(lesionwise.follow(lesions).response) == {"P": "PR"}


@pytest.mark.slow
def test_a_new_scan_costs_only_its_own_extraction_and_matching(tmp_path, monkeypatch):
    write_scans(tmp_path, SCANS)
    run_here(study := study_of(tmp_path), tmp_path / "out")
    write_scans(tmp_path, {"shrinks": {115: {"GTV7": (LEFT, 9), "GTV9": (BACK, 9)}}})
    matched, link_visits = [], linking.link_visits
    monkeypatch.setattr(
        linking, "link_visits", lambda *given: matched.append(given[1].when.visit) or link_visits(*given)
    )
    run = run_here(study, tmp_path / "out")
    assert run.work == (2, 7)
    assert matched == ["week16"] * 2  # also with the baseline, as the new lesion might be the one that went
    assert responses(run.table("response"))["shrinks"] == "PR PD"


def test_a_doubt_is_shown_and_a_corrected_table_overrides_the_matcher(tmp_path):
    write_scans(tmp_path, {"P": {0: {"GTV1": (LEFT, 12)}, 56: {"GTV1": (RIGHT, 12)}}})
    run = run_here(study_of(tmp_path), tmp_path / "out")
    assert responses(run.table("response")) == {"P": "PD"}
    assert "2 links between visits in doubt" in run.report
    (tmp_path / "links.csv").write_text("Patient_ID;Visit;Lesion;Earlier_lesion\np;WEEK8;gtv1;gtv1\n")
    run = run_here(study_of(tmp_path, links="links.csv"), tmp_path / "out")
    assert responses(run.table("response")) == {"P": "SD"}
    assert "between visits in doubt" not in run.report


def test_bad_scans_get_their_causes_and_the_rest_go_on(tmp_path):
    write_scans(
        tmp_path,
        {"good": {0: FIRST, 40: SHRUNK, 50: SHRUNK, 62: FIRST, 200: FIRST}, "undated": {0: FIRST, None: SHRUNK}},
    )
    for patient, day in (("twice at first", 0), ("twice later", 56)):
        write_scans(tmp_path, {patient: {0: FIRST} | {day: FIRST}})
        save(dicom_visit(patient, day, SHRUNK, "another"), tmp_path / "dicom" / patient)
    run = run_here(study_of(tmp_path), tmp_path / "out")
    reasons = run.exclusions.query("lesion == ''").set_index(["patient_id", "visit"])["reason"]
    assert "no date" in reasons["undated", ""]
    assert "share a date" in reasons["twice at first", ""]
    assert "share a date" in reasons["twice later", "week8"]
    assert list(reasons["good"].index) == ["day 200", "day 40", "day 62"]  # of two as near, the earlier counts
    assert set(run.lesions["patient_id"]) == {"good", "twice later"}


def test_a_table_with_no_baseline_or_a_visit_that_the_study_lacks():
    rows = [("A", "pre"), ("A", "post"), ("A", "psot"), ("B", "post")]
    table = pd.DataFrame(rows, columns=["patient_id", "visit"]).assign(lesion="x", volume_mm3=[900, 800, 700, 600])
    with pytest.warns(UserWarning, match=r"no visit of this name.*B .there is no baseline"):
        assert set(lesionwise.follow(table, visits=["pre", "post"], volume="volume_mm3").response["patient_id"]) == {
            "A"
        }
    with pytest.raises(InputError, match=r"no patient has the baseline visit 'first'; it has .*pre"):
        lesionwise.follow(table, visits=["first", "post"], volume="volume_mm3")


def test_select_date_records_each_scans_day_and_who_had_only_one(tmp_path):
    write_scans(tmp_path, {name: SCANS[name] for name in ("shrinks", "alone")})
    run = run_here(study_of(tmp_path, visits={}, select={"date": "last"}), tmp_path / "out")
    assert run.lesions.groupby("patient_id")["day"].first().to_dict() == {"shrinks": 50, "alone": 0}
    assert "1 of 2 patients had only one" in run.report

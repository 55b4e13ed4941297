"""Decisions about the lesions of several visits."""

import numpy as np
import pytest
import SimpleITK as sitk

from lesionwise.errors import InputError
from lesionwise.synthetic.cohort import save
from tests.command import run_here, write_study
from tests.review.followed import BACK, BOTH, LEFT, RIGHT, VISITS, followed, links, responses
from tests.review.studies import excluded, said, summary
from tests.visits.bodies import dicom_visit, masks_at


@pytest.mark.parametrize("match", ["position", "names"])
def test_a_rejected_lesion_makes_no_other_gone_or_new(tmp_path, match):
    study = followed(tmp_path, BOTH, BOTH, match=match)
    study.decide("P", "GTV2", "reject", visit="week8")
    run = study.run()
    assert links(run) == {("GTV1", "GTV1", "matched"), ("GTV2", "", "not_covered")}
    assert responses(run) == ["NE"]
    assert run.table("links")["doubt"].str.contains("rejected in review").sum() == 1
    study.decide("P", "GTV2", "", visit="week8")
    study.decide("P", "GTV2", "reject", visit="baseline")
    run = study.run()
    assert links(run) == {("GTV1", "GTV1", "matched"), ("", "GTV2", "not_covered")}
    assert responses(run) == ["SD"]


def test_a_rejection_hides_no_true_new_lesion_and_the_next_visit_links_past_it(tmp_path):
    study = followed(tmp_path, {"GTV1": LEFT}, {"GTV1": LEFT}, {"GTV1": LEFT, "GTV9": BACK})
    study.decide("P", "GTV1", "reject", visit="week8")
    run = study.run()
    assert links(run) == {("GTV1", "", "not_covered"), ("GTV1", "GTV1", "matched"), ("", "GTV9", "new")}
    assert responses(run) == ["NE", "PD"]


def test_rejecting_one_parent_of_a_merge_is_not_taken_for_growth(tmp_path):
    study = followed(tmp_path, {"GTV1": ((-14, 0, 0), 10), "GTV2": ((14, 0, 0), 10)}, {"GTV1": ((0, 0, 0), 22)})
    assert {status for *_, status in links(study.run())} == {"merged"}
    study.decide("P", "GTV2", "reject", visit="baseline")
    assert responses(study.run()) == ["NE"]


def test_a_corrected_outline_is_what_is_linked_and_measured(tmp_path):
    study = followed(tmp_path, {"GTV1": LEFT}, {"GTV5": RIGHT})
    assert responses(study.run()) == ["PD"]
    (row,) = [row for row in study.rows() if row["visit"] == "week8"]
    voxels = masks_at({"": (LEFT[0], 8)})[""]
    edited = sitk.GetImageFromArray(voxels.astype(np.uint8))
    edited.CopyInformation(sitk.ReadImage(study.folder / row["mask"]))
    sitk.WriteImage(edited, study.folder / row["mask"])
    study.decide("P", "GTV5", "replace", visit="week8")
    run = study.run()
    assert links(run) == {("GTV1", "GTV5", "matched")}
    assert run.lesions["voxel_count"].tolist() == [masks_at({"": LEFT})[""].sum(), voxels.sum()]
    assert responses(run) == ["PR"]


def test_a_row_must_name_its_visit_unless_it_is_about_the_whole_patient(tmp_path):
    study = followed(tmp_path, BOTH, BOTH, match="names")
    row = {"patient_id": "P", "lesion": "GTV1", "decision": "reject"}
    for cells, message in (
        ({}, "row 2: the cohort has visits, so the row needs a `visit`"),
        ({"visit": "week9"}, "row 2: the cohort has no visit 'week9'"),
        ({"visit": "week16"}, "row 2: P has no lesion 'GTV1' at week16"),
    ):
        study.write([row | cells])
        with pytest.raises(InputError, match=message):
            study.run()
    study.write([row | {"lesion": "", "decision": "accept"}, row | {"lesion": "", "visit": "Week8"}])
    run = study.run()
    assert run.lesions[["visit", "notes"]].to_numpy().tolist() == [["baseline", "accepted in review"]] * 2
    assert run.exclusions.query("stage == 'review'")["visit"].tolist() == ["week8"]


def test_a_table_of_links_may_name_a_lesion_that_is_then_rejected(tmp_path):
    (tmp_path / "links.csv").write_text("patient_id,visit,lesion,earlier_lesion\nP,week8,GTV2,GTV2\n")
    study = followed(tmp_path, BOTH, BOTH, match="names", links="links.csv")
    study.decide("P", "GTV2", "reject", visit="week8")
    study.review()
    assert links(study.run()) == {("GTV1", "GTV1", "matched"), ("GTV2", "", "not_covered")}


def test_a_patient_with_every_baseline_lesion_rejected_is_in_the_exclusions_whole(tmp_path):
    save(dicom_visit("Q", 0, BOTH), tmp_path / "dicom" / "Q")
    study = followed(tmp_path, {"GTV1": LEFT}, BOTH, match="names")
    study.decide("P", "GTV1", "reject", visit="baseline")
    study.decide("P", "GTV2", "accept", visit="week8")
    assert "later visits are left out too" in excluded(study.run())["P", ""]


def test_readers_links_lapse_when_an_outline_changes(tmp_path):
    study = followed(tmp_path, {"GTV1": LEFT}, {"GTV1": LEFT}, match="names")
    apart = [
        {"lesion": "", "earlier_visit": "baseline", "earlier_lesion": "GTV1", "status": "gone"},
        {"lesion": "GTV1", "earlier_visit": "baseline", "earlier_lesion": "", "status": "new"},
    ]
    outlines = [[row["visit"], "GTV1", row["outline"]] for row in study.rows()]
    first = said("Ann", "P", "", "replace", visit="week8", links=apart, outlines=outlines)
    study.save(first)
    assert responses(study.run()) == ["PD"]
    stale = [outlines[0], ["week8", "GTV1", "vearlier"]]
    study.save(said("Ann", "P", "", "replace", visit="week8", links=apart, outlines=stale, replaces=[first]))
    run = study.run()
    assert responses(run) == ["SD"]
    assert "since an outline has changed: Ann on P week8 links" in summary(run)


@pytest.mark.parametrize(
    ("visit", "link"), [("week8", ("b", "", "not_covered")), ("baseline", ("", "b", "not_covered"))]
)
def test_a_feature_tables_rejected_lesion_makes_no_other_gone_or_new(tmp_path, visit, link):
    rows = [f"P,{lesion},{day},5000" for day in (0, 50) for lesion in "ab"]
    (tmp_path / "features.csv").write_text("\n".join(["id,roi,day,original_shape_VoxelVolume", *rows]))
    (tmp_path / "review.csv").write_text(f"patient_id,visit,lesion,decision\nP,{visit},b,reject\n")
    source = {"features": "features.csv", "patient": "id", "lesion": "roi", "day": "day"}
    cohort = {"source": source, "visits": VISITS, "review": "review.csv"}
    run = run_here(write_study(tmp_path / "study.yaml", cohorts={"table": cohort}), tmp_path / "results")
    assert links(run) == {("a", "a", "matched"), link}

"""From `lesionwise review`, through an edited review.csv, to the next run."""

import re
import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import lesionwise
from lesionwise.errors import InputError
from lesionwise.imaging.geometry import Grid
from lesionwise.synthetic.cohort import save
from tests.command import run_here, write_study
from tests.paths import ROOT
from tests.phantoms import GRID, box, ct, image, pet, structures, write_patient
from tests.review.studies import NODE, ROIS, SMALLER, Study, features, notes
from tests.volumes import itk, slicer


def cells_of(report, caption):
    table = report.partition(caption)[2].partition("</table>")[0]
    return dict(zip(re.findall("<th>(.*?)</th>", table), re.findall("<td>(.*?)</td>", table), strict=True))


def test_each_decision_reaches_the_results_and_only_the_changed_lesion_is_extracted(tmp_path):
    study = Study(tmp_path, ("P1", "P2", "P3", "P4"), ROIS | {"Flat": box(z=(0, 1), y=(0, 8), x=(0, 8))})
    study.review()
    before = study.run()
    assert "4 lesions in doubt (single slice 4)" in before.report
    study.decide("P1", "Node", "reject", reason="a vessel")
    study.decide("P1", "Flat", "accept")
    study.decide("P2", "GTV", "replace")
    study.redraw("P2", "GTV", SMALLER)
    study.decide("P3", "", "reject", reason="wrong scan")
    after = study.run()
    assert after.work == (1, 7)
    assert after.exclusions[["patient_id", "lesion", "stage", "reason"]].to_numpy().tolist() == [
        ["P1", "Node", "review", "rejected in review: a vessel"],
        ["P3", "", "review", "rejected in review: wrong scan"],
    ]
    corrected = features(after).loc["P2", "GTV"]
    assert corrected["original_firstorder_Mean"] == pytest.approx(image(seed=1).voxels[SMALLER].mean())
    assert corrected["original_shape_VoxelVolume"] == pytest.approx(3 * 5 * 5 * GRID.spacing.prod())
    untouched = features(after).drop([("P2", "GTV")])
    pd.testing.assert_frame_equal(untouched, features(before).loc[untouched.index], check_exact=True)
    assert notes(after)[[("P1", "Flat"), ("P2", "GTV")]].tolist() == ["accepted in review", "corrected in review"]
    assert "2 lesions in doubt" in after.report
    assert (
        "reviewed 3 outlines: 1 rejected, 1 corrected and 1 kept as drawn. The review also excluded 1" in after.report
    )
    flow = cells_of(after.report, "<h2>Patient flow")
    assert [flow[title] for title in ("Patients found", "Rejected or disputed in review", "Analysed")] == [
        "4",
        "1",
        "3",
    ]
    assert list(cells_of(after.report, "The review of outlines").values()) == ["main", "3", "1", "1", "1", "1"]


def test_a_scheduled_run_publishes_after_a_decision_or_an_edit(study):
    def publishes():
        return bool(lesionwise.run(study.home / "study.yaml", study.home / "results", only_if_changed=True).tables)

    study.decide("P2", "GTV", "replace")
    study.run()
    study.write(study.rows()[::-1])
    assert not publishes()
    study.decide("P1", "GTV", "accept")
    assert publishes()
    study.redraw("P2", "GTV", SMALLER)
    assert publishes()


def test_exports_lie_where_the_source_does_and_come_back_with_identical_features(tmp_path):
    turn = sitk.VersorTransform((0.3, 0.5, 0.8), 0.4).GetMatrix()
    grid = replace(GRID, direction=np.reshape(turn, (3, 3)))
    slices = ct(grid=grid)
    save([*slices, structures(slices, ROIS, grid=grid)], tmp_path / "dicom")
    study = Study(tmp_path, ())
    study.settings = {"extraction": "geady"}
    study.review()
    before = study.run()
    source = sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(tmp_path / "dicom", slices[0].SeriesInstanceUID)
    )
    scan, mask = (sitk.ReadImage(path) for path in (*study.folder.rglob("scan.nrrd"), study.mask("P1", "Node")))
    for exported in (scan, mask):
        for index in ((0, 0, 0), (23, 19, 9)):
            assert exported.TransformIndexToPhysicalPoint(index) == pytest.approx(
                source.TransformIndexToPhysicalPoint(index), abs=1e-5
            )
    assert np.array_equal(sitk.GetArrayFromImage(scan), sitk.GetArrayFromImage(source))
    assert np.array_equal(sitk.GetArrayFromImage(mask), NODE)
    study.write([row | {"decision": "replace"} for row in study.rows()])
    shutil.rmtree(tmp_path / "results")
    after = study.run()
    assert after.work == (2, 0)
    pd.testing.assert_frame_equal(features(after), features(before), check_exact=True)
    assert "replaces 2 outlines by a mask that has no edit" in after.report
    assert "0 corrected and 2 kept" in after.report


def test_a_correction_is_carried_to_the_pet_as_if_it_had_been_drawn_so(tmp_path):
    coarse = Grid((12, 12, 10), np.array([2.0, 2.5, 3.0]), GRID.origin - [1, 1, 0], np.eye(3))
    studies = []
    for name, outline in (("reviewed", box()), ("drawn", SMALLER)):
        slices = ct()
        save([*slices, structures(slices, {"GTV": outline}), *pet(grid=coarse)], tmp_path / name / "dicom")
        studies.append(Study(tmp_path / name, (), images={"ct": {"modality": "CT"}, "pet": {"modality": "PT"}}))
    reviewed, drawn = studies
    reviewed.review()
    assert {path.name for path in reviewed.folder.rglob("*.nrrd")} > {"ct.nrrd", "pet.nrrd"}
    reviewed.decide("P1", "GTV", "replace")
    reviewed.redraw("P1", "GTV", SMALLER)
    found, expected = (run.lesions.drop(columns="notes") for run in (reviewed.run(), drawn.run(reviewed=False)))
    assert found["pet_original_firstorder_Mean"].notna().all()
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_a_samplesheets_correction_may_not_take_in_blank_voxels(tmp_path):
    sitk.WriteImage(itk(np.where(NODE, np.nan, image().voxels)), tmp_path / "ct.nrrd")
    sitk.WriteImage(itk(box().astype(np.uint8)), tmp_path / "mask.nii.gz")
    (tmp_path / "sheet.csv").write_text("patient,image,mask\nP1,ct.nrrd,mask.nii.gz\n")
    study = Study(tmp_path, (), source={"samplesheet": "sheet.csv"})
    study.review()
    study.decide("P1", "1", "replace")
    study.redraw("P1", "1", box() | NODE)
    with pytest.raises(InputError, match="row 2: P1, 1: the image is NaN"):
        study.run()


def test_slicer_may_crop_a_mask_to_its_outline(study):
    path = slicer(study.folder / "Segmentation.seg.nrrd", [SMALLER.astype(np.uint8)], [("GTV", 0, 1)])
    whole = sitk.ReadImage(path)
    cropped = whole[5:10, 4:9, 3:6]
    for key in ("Segment0_Name", "Segment0_Layer", "Segment0_LabelValue"):
        cropped.SetMetaData(key, whole.GetMetaData(key))
    sitk.WriteImage(cropped, path)
    study.decide("P1", "GTV", "replace", mask=path.name)
    assert features(study.run()).loc[("P1", "GTV"), "original_firstorder_Mean"] == pytest.approx(
        image().voxels[SMALLER].mean()
    )


def test_doubts_follow_what_the_review_leaves(tmp_path):
    study = Study(tmp_path, ("P1", "P2"), {"GTV": box(), "Twin": box(x=(9, 16))})
    study.review(everyone=False)
    study.decide("P1", "Twin", "reject")
    study.decide("P2", "Twin", "replace")
    study.redraw("P2", "Twin", NODE | box(z=(0, 1), y=(0, 1), x=(0, 1)))
    found = notes(study.run())
    assert found["P1", "GTV"] == found["P2", "GTV"] == ""
    assert "1 island" in found["P2", "Twin"] and "overlaps" not in found["P2", "Twin"]


def _moved(change):
    def spoil(study):
        mask = itk(box().astype(np.uint8))
        sitk.WriteImage(change(mask) or mask, study.mask("P1", "GTV"))

    return spoil


def _outlined_again(study):
    shutil.rmtree(study.home / "dicom" / "P1")
    write_patient(study.home / "dicom", "P1", ROIS | {"GTV": SMALLER})


@pytest.mark.parametrize(
    ("row", "spoil", "message"),
    [
        (("P9", "GTV", "reject"), None, "no patient 'P9'"),
        (("P1", "Liver", "reject"), None, "no lesion 'Liver', only 'GTV', 'Node'"),
        (("P1", "Liver", "accept"), None, "no lesion 'Liver'"),
        (("P1", "GTV", "maybe"), None, "'maybe' is not a decision"),
        (("P1", "", "replace"), None, "needs a `lesion`"),
        (("p1", "gtv", "accept"), lambda study: study.decide("P1", "GTV", "reject"), "row 2 decides otherwise"),
        (("P1", "GTV", "replace"), lambda study: study.mask("P1", "GTV").unlink(), "there is no mask at"),
        (("P1", "GTV", "replace"), lambda study: study.mask("P1", "GTV").write_text("NRRD0004"), "damaged"),
        (("P1", "GTV", "replace"), _moved(lambda mask: mask.SetSpacing((1, 1, 3))), "another grid"),
        (("P1", "GTV", "replace"), _moved(lambda mask: mask.SetOrigin((-6, 5, 100))), "another grid"),
        (("P1", "GTV", "replace"), _moved(lambda mask: sitk.Expand(mask, (2, 2, 1))), "another grid"),
        (("P1", "GTV", "replace"), lambda study: study.redraw("P1", "GTV", box() * 0), "empty"),
        (("P1", "GTV", "replace"), lambda study: study.redraw("P1", "GTV", box() + 2 * NODE), "2 labels"),
        (("P1", "GTV", "accept"), _outlined_again, "the outline has changed"),
        (("P1", "GTV", "reject"), _outlined_again, "the outline has changed"),
        (("P1", "GTV", "replace"), _outlined_again, "the outline has changed"),
    ],
)
def test_a_bad_row_stops_the_run_by_its_number_and_survives_another_review(tmp_path, capsys, row, spoil, message):
    study = Study(tmp_path, ("P1",))
    study.review()
    number = study.decide(*row)
    if spoil:
        spoil(study)
    with pytest.raises(InputError, match=rf"review.csv: row {number}: .*{message}"):
        study.run()
    before = study.rows()[number - 2]
    study.review()
    assert f"row {number}: " in capsys.readouterr().out
    assert study.rows()[number - 2] == before


def test_reviewing_again_adds_rows_and_overwrites_nothing(tmp_path):
    study = Study(tmp_path)
    study.review(everyone=False)
    assert study.rows() == [] and len(study.run().lesions) == 6
    study.review(everyone=False, patients=["p2"])
    study.decide("P2", "GTV", "reject", reason="=1+1, and «so»", reader="Dr Ä")
    study.redraw("P2", "Node", SMALLER)
    edited = study.mask("P2", "Node").read_bytes()
    study.review()
    study.review(everyone=False)
    assert len(study.rows()) == 6
    assert [study.row("P2", "GTV")[title] for title in ("decision", "reader")] == ["reject", "Dr Ä"]
    assert study.mask("P2", "Node").read_bytes() == edited
    run = study.run()
    assert run.exclusions["reason"].tolist() == ["rejected in review: =1+1, and «so»"]
    assert "An edited mask is not used, since its decision is not `replace`: review row 3" in run.report
    (study.folder / "review.csv").unlink()
    study.review()
    assert study.mask("P2", "Node").read_bytes() == edited


@pytest.mark.parametrize("form", ["semicolons", "workbook"])
def test_the_file_survives_a_spreadsheet(tmp_path, form):
    study = Study(tmp_path, ("007", "012"), {"01": box(), "-2": NODE, "1-2": box(z=(0, 2))})
    study.review()
    assert [row["lesion"] for row in study.rows()[:3]] == ["01", "'-2", '="1-2"']
    table = pd.read_csv(study.folder / "review.csv").astype({"decision": object, "reason": object})
    table["lesion"] = table["lesion"].replace({"01": "1", "'-2": "-2", '="1-2"': "1-2"})
    assert table["patient_id"][0] == 7
    table.loc[[0, 4, 5], ["decision", "reason"]] = ["Reject ", "Gefäß; kein Tumor"]
    table = table[table.columns[::-1]].iloc[::-1]
    if form == "workbook":
        with open(study.folder / "review.csv", "wb") as file:
            table.to_excel(file, index=False, engine="openpyxl")
    else:
        table.to_csv(study.folder / "review.csv", sep=";", index=False, encoding="cp1252", lineterminator="\r\n")
    study.review()
    assert study.run().exclusions[["patient_id", "lesion", "reason"]].to_numpy().tolist() == [
        [patient, lesion, "rejected in review: Gefäß; kein Tumor"]
        for patient, lesion in (("007", "01"), ("012", "'-2"), ("012", "1-2"))
    ]


def test_cohorts_that_share_a_file_take_their_own_rows(tmp_path):
    study = Study(tmp_path, ("P1",))
    write_patient(tmp_path / "other", "P1", ROIS, seed=5)
    study.others = {"other": {"source": {"dicom": "other"}, "rois": "GTV"}}
    study.review()
    study.write([row | {"decision": "reject" * (row["cohort"] == "other")} for row in study.rows()])
    assert study.run().exclusions[["cohort", "patient_id", "lesion"]].to_numpy().tolist() == [["other", "P1", "GTV"]]
    study.others = {}
    with pytest.raises(InputError, match="row 4: the study has no cohort 'other'"):
        study.run()


def test_the_review_opens_no_clinical_table(tmp_path):
    clinical = {"table": "absent.csv", "patient": "id", "time": "days", "time_unit": "days", "event": "died"}
    study = Study(tmp_path, ("P1",), clinical=clinical)
    study.review()
    assert len(study.rows()) == 2
    with pytest.raises(InputError, match="absent"):
        study.run()


def test_a_feature_tables_lesions_can_be_rejected(tmp_path):
    (tmp_path / "features.csv").write_text("id,roi,original_shape_VoxelVolume\nA,1,10\nA,2,20\nB,1,30\nC,1,40\n")
    (tmp_path / "review.csv").write_text(
        "patient_id,lesion,decision,reason\nA,2,reject,a cyst\nB,,reject,\nC,,accept,\n"
    )
    cohort = {"source": {"features": "features.csv", "patient": "id", "lesion": "roi"}, "review": "review.csv"}
    run = run_here(write_study(tmp_path / "study.yaml", cohorts={"table": cohort}), tmp_path / "results")
    assert run.lesions["volume_mm3"].tolist() == [10, 40]
    assert run.exclusions[["patient_id", "lesion", "stage"]].to_numpy().tolist() == [
        ["A", "2", "review"],
        ["B", "", "review"],
    ]
    assert "reviewed 2 outlines: 1 rejected" in run.report


def test_a_folder_that_version_0_2_0_wrote_gives_that_versions_results(tmp_path):
    """Its review.csv was saved by that version's page, and the two tables are from its run."""
    study = Study(tmp_path)
    with tarfile.open(ROOT / "tests" / "stored" / "review-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, **{"filter": "data"} if hasattr(tarfile, "data_filter") else {})
    written = (study.folder / "review.csv").read_bytes()
    columns = ["patient_id", "lesion", "voxel_count", "notes", "original_firstorder_Mean"]
    for _ in ("before the page is written again", "after"):
        run = study.run()
        pd.testing.assert_frame_equal(run.table("lesions")[columns], pd.read_csv(tmp_path / "lesions.csv")[columns])
        pd.testing.assert_frame_equal(run.table("exclusions"), pd.read_csv(tmp_path / "exclusions.csv"))
        study.review()
    assert (study.folder / "review.csv").read_bytes() == written


def test_with_no_visits_a_column_of_that_name_is_the_users_own(study):
    study.write([row | {"decision": "reject" * (row["lesion"] == "Node"), "visit": "first"} for row in study.rows()])
    assert study.run().lesions["lesion"].tolist() == ["GTV"] * 3

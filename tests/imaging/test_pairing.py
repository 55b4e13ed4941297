"""Which image a mask belongs to, and which of several to use."""

import gzip
import re
import shutil

import fsspec
import numpy as np
import pytest
from pydicom import uid

from lesionwise.errors import InputError
from lesionwise.imaging.geometry import Grid
from lesionwise.sources.folder import list_folder
from lesionwise.sources.inspection import inspect_folder
from lesionwise.store import Store
from lesionwise.study import RoiRules
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import save
from tests.phantoms import GRID, Read, box, ct, structures, write_patient


def contours(dataset):
    return [contour for roi in dataset.ROIContourSequence for contour in roi.ContourSequence]


def refer_to(contour, dataset):
    contour.ContourImageSequence = [dicom.item(ReferencedSOPInstanceUID=dataset.SOPInstanceUID)]


def test_stale_slice_references_are_placed_by_position(tmp_path):
    slices = ct()
    masks = structures(slices)
    for contour in contours(masks):
        refer_to(contour, ct(series="gone")[0])
    found = Read(tmp_path, [*slices, masks])
    np.testing.assert_array_equal(found.masks["GTV"], box())
    assert "stale" in found.notes()


def test_without_references_the_frame_of_reference_decides(tmp_path):
    slices = ct()
    masks = structures(slices)
    del masks.ReferencedFrameOfReferenceSequence
    found = Read(tmp_path, [*slices, *ct(series="other"), masks])
    assert found.scans[0].outlined.series_uid == slices[0].SeriesInstanceUID
    twin = ct(series="twin", FrameOfReferenceUID=slices[0].FrameOfReferenceUID)
    assert "several series" in Read(tmp_path, twin).reason


def test_a_mask_is_never_put_on_an_unrelated_series(tmp_path):
    assert "is missing" in Read(tmp_path, [*ct(series="other"), structures(ct())]).reason


def test_a_pet_does_not_stand_in_for_its_missing_ct(tmp_path):
    slices = ct()
    frame = slices[0].FrameOfReferenceUID
    pet = ct(
        series="PET", Modality="PT", SOPClassUID=uid.PositronEmissionTomographyImageStorage, FrameOfReferenceUID=frame
    )
    assert "is missing" in Read(tmp_path, [*pet, structures(slices)]).reason


def test_each_roi_finds_its_own_series(tmp_path):
    first, second = ct(series="one"), ct(series="two")
    masks = structures(first, {"A": box(), "B": box()})
    study = masks.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    study.RTReferencedSeriesSequence.append(dicom.item(SeriesInstanceUID=second[0].SeriesInstanceUID))
    for contour in masks.ROIContourSequence[1].ContourSequence:
        refer_to(contour, second[4])
    save([*first, *second, masks], tmp_path)
    assert Read(tmp_path, rois="A").scans[0].outlined.series_uid == first[0].SeriesInstanceUID
    assert Read(tmp_path, rois="B").scans[0].outlined.series_uid == second[0].SeriesInstanceUID
    assert "ambiguous" in Read(tmp_path).reason


def test_patterns_match_whole_names_ignoring_case(tmp_path):
    write_patient(tmp_path, "P1", {"gtv-1": box(), "GTV-10": box(z=(7, 9)), "preGTV-1": box(z=(0, 2))})
    write_patient(tmp_path, "P2", {"Lung": box()})
    found = Read(tmp_path, rois="GTV-1")
    assert list(found.lesions) == ["gtv-1"]
    assert "lesionwise inspect" in found.reason and "Lung" not in found.reason
    with pytest.raises(InputError, match="Names found: 'GTV-10', 'Lung', 'gtv-1', 'preGTV-1'"):
        Read(tmp_path, rois="GTV")


def test_a_tumour_in_both_rtstruct_and_seg_counts_once(tmp_path):
    slices = ct()
    segmentation = dicom.seg(slices, [("Neoplasm", box(x=(5, 13))), ("Node", box(z=(8, 10)))])
    segmentation.SegmentSequence[0].SegmentDescription = "GTV"
    save([*slices, structures(slices), segmentation], tmp_path)
    found = Read(tmp_path, rois="GTV|Node")
    assert {name: mask.sum() for name, mask in found.masks.items()} == {"GTV": 105, "Node": 70}
    assert "counted once" in found.notes()
    assert Read(tmp_path, rois="GTV", select={"mask_type": "seg"}).masks["GTV"].sum() == 120


def test_an_rtstruct_and_seg_that_disagree_are_ambiguous(tmp_path):
    slices = ct()
    found = Read(tmp_path, [*slices, structures(slices), dicom.seg(slices, [("GTV", box(x=(11, 20)))])])
    assert "select.mask_type" in found.reason


@pytest.mark.parametrize(
    ("select", "chosen"),
    [({"date": "first"}, "A"), ({"date": "last"}, "B"), ({"modality": "MR"}, "B"), ({"description": "plan.*"}, "A")],
)
def test_scans_from_two_dates_never_mix(tmp_path, select, chosen):
    early, late = ct(series="Planning"), ct(series="Follow-up", Modality="MR", SeriesDate="20210304")
    found = Read(tmp_path, [*early, *late, structures(early, {"A": box()}), structures(late, {"B": box()}, "RS2")])
    assert "select.modality or select.date or select.description" in found.reason
    assert "20210304" not in found.reason
    assert not found.lesions
    assert list(Read(tmp_path, select=select).lesions) == [chosen]


@pytest.mark.parametrize(
    ("select", "chosen"),
    [({"mask_sets": "last"}, ["B"]), ({"mask_description": "draft"}, ["A"]), ({"mask_sets": "all"}, ["A", "B"])],
)
def test_several_mask_sets(tmp_path, select, chosen):
    slices = ct()
    final = structures(slices, {"B": box(z=(7, 9))}, "final", StructureSetDate="20200202")
    assert "select.mask_sets" in Read(tmp_path, [*slices, structures(slices, {"A": box()}, "draft"), final]).reason
    assert sorted(Read(tmp_path, select=select).lesions) == chosen


def test_inspect_counts_names_and_shows_problems(tmp_path):
    write_patient(tmp_path, "P1", {"GTV": box(), "Lung\x1b[2J": box(z=(7, 9))})
    slices = ct("P2")
    save([*slices[:5], *slices[6:], structures(slices), *ct("P3")], tmp_path / "flat")
    (tmp_path / "empty.dcm").touch()
    text = inspect_folder(str(tmp_path))
    for expected in (
        "       2       2  GTV",
        "missing slices",
        "P3: no RTSTRUCT or SEG",
        "empty.dcm",
        "3 patients, 5 series",
    ):
        assert expected in text
    assert "\x1b" not in text


def test_a_mask_from_a_missing_reconstruction_never_loses_slices_on_a_finer_one(tmp_path):
    slices = ct()
    finer = Grid((24, 20, 19), GRID.spacing / [1, 1, 2], GRID.origin, GRID.direction)
    present = ct(series="thin", grid=finer, FrameOfReferenceUID=slices[0].FrameOfReferenceUID)
    found = Read(tmp_path / "contours", [*present, structures(slices)])
    assert (found.masks["GTV"].sum(), "interpolated" in found.notes()) == (pytest.approx(210, abs=1), True)
    # A SEG's frames have a thickness, so they can fill the slices between.
    found = Read(tmp_path / "frames", [*present, dicom.seg(slices, [("GTV", box())])])
    assert (found.masks["GTV"].sum(), "another grid" in found.notes()) == (2 * box().sum(), True)


@pytest.mark.parametrize("references", ["SEG", "on contours", "on the series", "stale"])
def test_a_series_that_stops_inside_its_lesion_is_incomplete(tmp_path, references):
    slices = ct()
    masks = dicom.seg(slices, [("GTV", box())]) if references == "SEG" else structures(slices)
    if references in ("on contours", "stale"):
        for contour, drawn_on in zip(contours(masks), slices[3:] if references != "stale" else ct("P2"), strict=False):
            refer_to(contour, drawn_on)
    assert "incomplete" in Read(tmp_path / "inside", [*slices[:5], masks]).reason
    assert Read(tmp_path / "past it", [*slices[:6], masks]).masks["GTV"].sum() == 105


@pytest.mark.parametrize("length", [0, 400])
def test_a_lost_mask_above_many_patients_costs_only_those_whose_date_it_could_switch(tmp_path, length):
    for patient in ("late", "both"):
        early, late = ct(patient), ct(patient, "Follow-up", SeriesDate="20210304")
        save([*early, *late, structures(late, {patient: box()}, "RS2")], tmp_path / patient)
        save([structures(early, {patient: box()})], tmp_path if patient == "late" else tmp_path / patient)
    (path,) = tmp_path.glob("*.dcm")
    path.write_bytes(path.read_bytes()[:length])
    for date, kept in (("first", ["both"]), ("last", ["both", "late"])):
        found = Read(tmp_path, select={"date": date})
        assert sorted(found.lesions) == kept
        assert {exclusion.patient_id for exclusion in found.exclusions} == {"", "late"} - set(kept)


@pytest.mark.parametrize("place", ["zip", "url"])
def test_hidden_folders_are_ignored_wherever_they_lie(tmp_path, place):
    write_patient(tmp_path / "dicom", "kept")
    write_patient(tmp_path / "dicom" / ".Trash", "deleted")
    if place == "zip":
        location = shutil.make_archive(tmp_path / "scans", "zip", tmp_path / "dicom")
    else:
        location = f"memory://{tmp_path}/.store/dicom"
        fsspec.filesystem("memory").put(str(tmp_path / "dicom"), location, recursive=True)
    assert [patient.patient_id for patient in list_folder(location, RoiRules()).patients] == ["kept"]


def test_a_nodule_that_only_the_seg_has_is_not_lost_as_a_duplicate(tmp_path):
    slices = ct()
    both = dicom.seg(slices, [("GTV", box() | box(z=(8, 9)))])
    assert "ambiguous" in Read(tmp_path, [*slices, structures(slices), both]).reason


def test_two_masks_with_one_uid_are_two_masks(tmp_path):
    slices = ct()
    save([dicom.seg(slices, [("A", box())])], tmp_path / "a")
    found = Read(tmp_path, [*slices, dicom.seg(slices, [("B", box(x=(14, 21)))])], select={"mask_sets": "all"})
    assert sorted(found.lesions) == ["A", "B"]


def test_harmless_side_files_cost_nothing(tmp_path):
    slices = ct()
    raw = structures(slices, series="raw")
    raw.SOPClassUID, raw.Modality, raw.SeriesInstanceUID = uid.RawDataStorage, "CT", slices[0].SeriesInstanceUID
    write_patient(tmp_path / ".Trash", "deleted")
    found = Read(tmp_path, [*slices, structures(slices), raw, dicom.rtstruct(slices, [], "empty")])
    assert (len(found.scans), found.exclusions) == (1, [])
    (tmp_path / "more.tar.gz").write_bytes(b"archive")
    found = Read(tmp_path)
    assert (len(found.scans), found.exclusions[0].patient_id, "archive" in found.reason) == (1, "", True)


def test_the_header_cache_holds_no_path_date_or_description_and_still_selects(tmp_path):
    early, late = ct(series="Smith planning"), ct(series="Smith again", SeriesDate="20210304")
    save([*early, *late, structures(early, {"A": box()}), structures(late, {"B": box()}, "RS2")], tmp_path / "SMITH")
    rules, store = RoiRules(select={"date": "last"}), Store(str(tmp_path / "out"))
    first, again = (list_folder(str(tmp_path / "SMITH"), rules, store).patients[0] for _ in range(2))
    assert first.fingerprint == again.fingerprint and again.headers[0].scrubbed
    assert [lesion.name for scan in again.read(rules, set()) for lesion in scan.lesions] == ["B"]
    (entry,) = (tmp_path / "out").rglob("*.gz")
    assert not re.search(b"smith|20210304", gzip.decompress(entry.read_bytes()).lower())

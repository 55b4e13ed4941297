"""A patient is whole or left out, and whose each file is."""

import shutil
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest

from lesionwise.errors import InputError
from lesionwise.imaging.files import File, list_files
from lesionwise.pipeline.plan import make_plan
from lesionwise.sources.index import index_folder
from lesionwise.sources.inspection import inspect_folder
from lesionwise.sources.sorting import sort_files
from lesionwise.study import load_study
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import save, write_cohort
from lesionwise.tables.ids import read_id_map
from tests.command import write_study
from tests.phantoms import Read, box, ct, mr, pet, structures, write_patient

TWO = [("A", box(z=(0, 2))), ("B", box(z=(6, 9)))]
NOISE = np.random.default_rng(0).bytes(3000)
LOST = {"empty": b"", "short": bytes(100), "zeros": bytes(5000), "noise": NOISE, "error page": b"<html>Not Found"}


@pytest.mark.parametrize("name", ["seg.dcm", "SEG/IM0001", "1.2.840.99.7", "RS.dcm.part", "tumour.seg"])
@pytest.mark.parametrize("content", LOST.values(), ids=LOST)
def test_a_lost_file_of_any_name_excludes_its_patient_alone(tmp_path, name, content):
    write_patient(tmp_path, "P1")
    write_patient(tmp_path, "P2")
    (tmp_path / "P1" / "SEG").mkdir()
    (tmp_path / "P1" / name).write_bytes(content)
    found = Read(tmp_path)
    assert (len(found.scans), [(e.patient_id, e.lesion) for e in found.exclusions]) == (1, [("P1", "")])
    assert name in inspect_folder(str(tmp_path))


def test_ordinary_strays_exclude_nobody(tmp_path):
    write_patient(tmp_path, "P1")
    strays = {"README": b"", "Thumbs.db": NOISE, "DICOMDIR": bytes(128) + b"DICM\x02", "notes": b"seen", "a.log": b""}
    for name, content in (strays | {"viewer.bin": NOISE}).items():
        (tmp_path / "P1" / name).write_bytes(content)
    found = Read(tmp_path)
    assert (list(found.lesions), found.exclusions, found.notes()) == (["GTV"], [], "")


DISCS = {
    "a viewer's files": {"CDViewer/jre/lib/zi/GMT+1": NOISE, "CDViewer/cache0": b"", "CDViewer/help.tar.gz": NOISE},
    "a folder with a program": {"Run/start.exe": b"MZ", "Run/data/index1": NOISE, "Run/fonts.dat": bytes(300)},
    "a Mac's viewer": {"Lite.app/Contents/MacOS/Lite2": NOISE, "Lite.app/Contents/Resources/blank": b""},
    "a binary named by a word": {"modules": NOISE, "CDINFO": NOISE, "start.properties": b""},
    "sidecars": {"1.dcm@SynoEAStream": NOISE, "1.dcm:Zone.Identifier": b"", "1.dcm.crc32": NOISE, "1.dcm.xmp": b""},
    "a server's folders": {"@eaDir/1.dcm/SYNOINDEX_MEDIA_INFO1": NOISE, "__MACOSX/1.dcm": NOISE},
    "wastebaskets": {"#recycle/RS.dcm": NOISE, "$RECYCLE.BIN/S-1-5/$I0A1.dcm": NOISE, "@Recycle/2.dcm": b""},
}


@pytest.mark.parametrize("files", DISCS.values(), ids=DISCS)
def test_viewers_and_sidecars_exclude_nobody(tmp_path, files):
    write_patient(tmp_path, "P1")
    for name, content in files.items():
        (tmp_path / "P1" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "P1" / name).write_bytes(content)
    found = Read(tmp_path)
    assert found.exclusions == []
    assert list(found.lesions) == ["GTV"]


@pytest.mark.parametrize("name", ["viewer/outline.dcm", "viewer/IM0001", "masks/liver", "liver"])
def test_a_viewer_does_not_hide_a_lost_mask(tmp_path, name):
    folder = tmp_path / "lib" / "viewer"  # which says nothing of the files in it
    write_patient(folder, "P1")
    (folder / "P1" / "viewer.exe").write_bytes(b"MZ")
    (folder / "P1" / name).parent.mkdir(exist_ok=True)
    (folder / "P1" / name).touch()
    assert "may have been a mask" in Read(folder).whole_patient_reason


def test_select_settles_a_mask_that_names_only_its_frame_of_reference(tmp_path):
    series = [mr(series=name, seed=seed) for seed, name in enumerate(("pre", "post"))]
    masks = structures(series[0])
    del masks.ReferencedFrameOfReferenceSequence
    assert "choose with select.description" in Read(tmp_path, [*series[0], *series[1], masks]).whole_patient_reason
    found = Read(tmp_path, select={"description": "post"})
    assert found.scans[0].outlined.series_uid == series[1][0].SeriesInstanceUID
    assert "no outlined scan fits" in Read(tmp_path, select={"description": "late"}).whole_patient_reason


@pytest.mark.parametrize(
    "marks", [{"CorrectedImage": ["DECY", "NORM"]}, {"Units": "PROPCPS"}, {"AttenuationCorrected": "NO"}]
)
def test_an_uncorrected_pet_is_passed_over_for_the_one_beside_it(tmp_path, marks):
    slices, corrected = ct(), pet()
    images = {"ct": {"modality": "CT"}, "pet": {"modality": "PT"}}
    found = Read(tmp_path, [*slices, structures(slices), *corrected, *pet(series="NAC", **marks)], images=images)
    assert found.scans[0].scans["pet"].series_uid == corrected[0].SeriesInstanceUID
    assert "ambiguous" in Read(tmp_path, pet(series="second"), images=images).whole_patient_reason


@pytest.mark.parametrize(("name", "left_out"), [("P2_seg", {"P2"}), ("seg", {"", "P2", "P3"})])
def test_a_lost_file_in_a_shared_folder_of_masks(tmp_path, name, left_out):
    for patient in ("P1", "P2", "P3"):
        save(slices := ct(patient), tmp_path / "scans" / patient)
        second = [dicom.seg(slices, TWO[1:])] if patient == "P1" else []
        save([structures(slices, TWO[:1]), *second], tmp_path / "masks")
    (tmp_path / "masks" / name).touch()
    assert {exclusion.patient_id for exclusion in Read(tmp_path).exclusions} == left_out


@pytest.mark.parametrize("encode", [structures, dicom.seg])
@pytest.mark.parametrize("kept", [5, 8])
def test_a_lesion_whose_slices_are_absent_excludes_the_patient(tmp_path, encode, kept):
    slices = ct()
    assert "incomplete" in Read(tmp_path, [*slices[:kept], encode(slices, TWO)]).whole_patient_reason
    (note,) = Read(tmp_path, rois="A").lesions["A"].notes
    assert (note.code, note.is_doubt) == ("missing_slices", True)


def test_contours_past_the_end_exclude_even_with_no_references(tmp_path):
    slices = ct()
    masks = structures(slices, TWO)
    del masks.ReferencedFrameOfReferenceSequence
    assert "past the last slice" in Read(tmp_path, [*slices[:8], masks]).whole_patient_reason


def test_a_mask_whose_scan_is_absent_excludes_unless_select_passes_it_over(tmp_path):
    slices, gone = ct(), ct(series="MR", Modality="MR", SOPClassUID="1.2.840.10008.5.1.4.1.1.4")
    found = Read(tmp_path, [*slices, structures(slices, TWO[:1]), structures(gone, TWO[1:], "RS2")])
    assert "B cannot be placed" in found.whole_patient_reason
    assert list(Read(tmp_path, select={"modality": "CT"}).lesions) == ["A"]


def test_a_damaged_contour_excludes_the_patient(tmp_path):
    slices = ct()
    masks = structures(slices, TWO)
    masks.ROIContourSequence[1].ContourSequence[0].ContourData.pop()
    assert "B: a contour is damaged" in Read(tmp_path, [*slices, masks]).whole_patient_reason


def with_id(datasets, patient_id):
    for dataset in datasets:
        dataset.add_new("PatientID", "LO", patient_id)  # a new element, since highdicom shares the scan's
    return datasets


def test_a_mask_with_no_id_belongs_to_the_scan_that_it_refers_to(tmp_path):
    for patient, roi in zip(("P1", "P2"), TWO, strict=True):
        slices = ct(patient)
        save([*slices, *with_id([structures(slices, [roi])], "")], tmp_path)
    found = Read(tmp_path)
    assert (found.patients, list(found.lesions), found.exclusions) == (["P1", "P2"], ["A", "B"], [])


@pytest.mark.parametrize("packing", ["folders", "a zip each", "one zip"])
def test_blank_ids_are_taken_from_folder_names(tmp_path, packing):
    root = tmp_path / "dicom"
    for patient in ("Case 1", "Case 2"):
        slices = ct(patient)
        save(with_id([structures(slices), *slices], ""), root / patient / "CT")
        if packing == "a zip each":
            shutil.make_archive(root / patient, "zip", root / patient)
            shutil.rmtree(root / patient)
    location = Path(shutil.make_archive(root, "zip", root)) if packing == "one zip" else root
    assert "patient_ids: folder" in Read(location).reason
    found = Read(location, ids={"ids_from_folders": True})
    assert (found.patients, len(found.scans), found.exclusions) == (["Case 1", "Case 2"], 2, [])


def test_a_mask_under_another_id_excludes_its_scans_patient_until_the_ids_are_mapped(tmp_path):
    slices = ct()
    datasets = [*slices, structures(slices, TWO[:1]), *with_id([dicom.seg(slices, TWO[1:])], "RT-7")]
    found = Read(tmp_path / "dicom", datasets)
    assert [(e.patient_id, "id_map" in e.reason) for e in found.exclusions] == [("P1", True), ("RT-7", True)]
    assert not found.scans and "id_map" in inspect_folder(str(tmp_path / "dicom"))
    (tmp_path / "ids.csv").write_text("rt-7,P1\n")
    found = Read(tmp_path / "dicom", ids={"id_map": read_id_map(str(tmp_path / "ids.csv"))})
    assert (found.patients, list(found.lesions)) == (["P1"], ["A", "B"])


@pytest.mark.parametrize("text", ["scan,sheet\nSTS_001,STS-001\n007,12\n", "STS-001;STS_001\n12;007\n"])
def test_an_id_map_respells_a_sheet_either_way_round(tmp_path, text):
    (tmp_path / "ids.csv").write_text(text)
    id_map = read_id_map(str(tmp_path / "ids.csv"))
    assert id_map.match(["STS_001", "007", "x"], ["STS-001", "12", "x", "y"], "t") == {
        "STS_001": "STS-001",
        "007": "12",
        "x": "x",
    }
    with pytest.raises(InputError, match="listed as several"):
        id_map.match(["STS_001"], ["STS-001", "STS_001"], "t")


@pytest.mark.parametrize(
    ("text", "cause"), [("a,b\nx,1\nX,2\n", "both '1' and '2'"), ("a,b,c\n1,2,3\n", "two columns")]
)
def test_an_unclear_id_map_is_refused(tmp_path, text, cause):
    (tmp_path / "ids.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_id_map(str(tmp_path / "ids.csv"))


def test_folders_whose_inode_is_zero_are_all_listed(tmp_path, monkeypatch):
    write_patient(tmp_path, "P1")
    write_patient(tmp_path, "P2")
    real = Path.stat
    monkeypatch.setattr(Path, "stat", lambda path, **_: type(s := real(path))((s.st_mode, 0, *s[2:])))
    assert len(list_files(str(tmp_path))) == 22


def test_windows_paths_have_folders():
    assert File("C:\\scans\\P1.zip", 0, "", 0, "CT/1").parts == ("C:", "scans", "P1.zip", "CT", "1")


def test_a_damaged_mask_is_tied_to_its_patient_by_a_windows_path(tmp_path):
    for patient in ("P1", "P2"):
        write_patient(tmp_path, patient)
    (tmp_path / "P2" / "seg.dcm").touch()

    def on_windows(header):
        path = PureWindowsPath("D:/scans", Path(header.file.url).relative_to(tmp_path))
        return header._replace(file=replace(header.file, url=str(path)))

    holdings, strays = sort_files(list(map(on_windows, index_folder(str(tmp_path)))))
    owners = [own.headers[0].patient_id for own in holdings.values() for h in own.headers if h.kind == "unreadable"]
    assert (owners, strays) == (["P2"], [])


def test_the_synthetic_cohorts_last_patient_is_broken(tmp_path):
    write_cohort(tmp_path, 2)
    found = Read(tmp_path / "dicom")
    assert (found.exclusions[0].patient_id, "too wide to bridge" in found.reason) == ("SYN-002", True)


def test_a_mask_cut_short_inside_its_modality_is_not_taken_for_another_kind_of_file(tmp_path):
    slices = ct()
    save([*slices, structures(slices, TWO[:1]), dicom.seg(slices, TWO[1:])], tmp_path)
    (path,) = tmp_path.glob("SEG*")
    content = path.read_bytes()
    path.write_bytes(content[: content.index(b"CS\x04\x00SEG") + 6])
    assert "damaged" in Read(tmp_path).whole_patient_reason


@pytest.mark.parametrize("tag", [b"\x06\x30\x10\x00SQ", b"\x06\x30\x20\x00SQ", b"\x06\x30\x39\x00SQ"])
def test_a_structure_set_cut_between_two_attributes_is_not_taken_for_an_empty_one(tmp_path, tag):
    slices = ct()
    save([*slices, dicom.seg(slices, TWO[:1]), structures(slices, TWO[1:])], tmp_path)
    (path,) = tmp_path.glob("RTSTRUCT*")
    content = path.read_bytes()
    path.write_bytes(content[: content.index(tag)])
    assert "cut short" in Read(tmp_path).whole_patient_reason


def test_a_study_joins_its_clinical_table_through_the_id_map(tmp_path):
    (tmp_path / "features.csv").write_text("id,original_shape_VoxelVolume\nSTS_001,10\nSTS_002,20\n")
    (tmp_path / "sheet.csv").write_text("id,days,died\nSTS-002,200,0\nSTS-001,100,1\n")
    (tmp_path / "ids.csv").write_text("sheet,scans\nSTS-001,STS_001\nSTS-002,STS_002\n")
    clinical = {"table": "sheet.csv", "patient": "id", "time": "days", "time_unit": "days", "event": "died"}
    cohort = {"source": {"features": "features.csv", "patient": "id"}, "clinical": clinical}
    with pytest.raises(InputError, match="id_map"):
        make_plan(load_study(str(write_study(tmp_path / "a.yaml", cohorts={"c": cohort}))))
    plan = make_plan(load_study(str(write_study(tmp_path / "b.yaml", cohorts={"c": cohort | {"id_map": "ids.csv"}}))))
    assert plan.admit(plan.tables)["c"].clinical.endpoints["survival"].table["time"].to_dict() == {
        "STS_001": 100,
        "STS_002": 200,
    }

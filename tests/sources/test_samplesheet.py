import numpy as np
import pytest
import SimpleITK as sitk

from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.from_scans import PatientFeatures, collect
from lesionwise.errors import Exclusion, InputError
from lesionwise.features.lesions import read_patient
from lesionwise.features.parameters import load_parameters
from lesionwise.features.records import Extraction, Vector
from lesionwise.imaging.geometry import to_sitk
from lesionwise.imaging.volumes.labelmaps import EVERY_LABEL, LabelChoice
from lesionwise.sources.inspection import inspect_samplesheet
from lesionwise.sources.patient import Listing
from lesionwise.sources.samplesheet import list_samplesheet
from lesionwise.study import RoiRules
from lesionwise.synthetic.cohort import save
from tests.phantoms import GRID, box, ct, image, whole
from tests.tabular import with_outcomes
from tests.volumes import itk, slicer

LABELS = (box() + 3 * box(z=(7, 9))).astype(np.uint8)


def write(path, voxels, orientation=None):
    volume = itk(voxels)
    sitk.WriteImage(sitk.DICOMOrient(volume, orientation) if orientation else volume, path)


def read(folder, sheet, choice=EVERY_LABEL, **rules):
    (folder / "sheet.csv").write_text(sheet)
    listing = list_samplesheet(str(folder / "sheet.csv"), RoiRules(**rules), choice)
    found = listing.exclusions + [
        item for patient in listing.patients for item in patient.read(RoiRules(**rules), set())
    ]
    masks = {
        lesion.name: whole(lesion.mask) for scan in found if not isinstance(scan, Exclusion) for lesion in scan.lesions
    }
    return masks, [item.reason for item in found if isinstance(item, Exclusion)]


@pytest.mark.parametrize(("suffix", "orientation"), [("nii", None), ("nii.gz", "RAS"), ("nrrd", "SLA")])
def test_each_label_is_a_lesion_whatever_the_masks_orientation(tmp_path, suffix, orientation):
    write(tmp_path / f"ct.{suffix}", image().voxels)
    write(tmp_path / f"mask.{suffix}", LABELS, orientation)
    masks, reasons = read(tmp_path, f"Patient,Image,Mask\n007,ct.{suffix},mask.{suffix}\n")
    assert (list(masks), reasons) == (["1", "3"], [])
    np.testing.assert_array_equal(masks["1"], box())
    np.testing.assert_array_equal(masks["3"], box(z=(7, 9)))


def test_named_labels_and_rows_that_cannot_be_used(tmp_path):
    for name, voxels in {"ct": image().voxels, "mask": LABELS, "soft": LABELS / 2, "cut": image().voxels}.items():
        write(tmp_path / f"{name}.nii", voxels)
    (tmp_path / "cut.nii").write_bytes((tmp_path / "cut.nii").read_bytes()[:-50])
    rows = [
        "A,ct.nii,mask.nii,node,3", "B,gone.nii,mask.nii,x,", "B2,ct.nii,mask.nii,absent,2", "C,ct.nii,soft.nii,x,",
        "D,cut.nii,mask.nii,x,", "E,ct.nii,mask.nii,x,1", "E,soft.nii,mask.nii,x,3",
    ]  # fmt: skip
    masks, reasons = read(tmp_path, "\n".join(["patient,image,mask,lesion,label", *rows]))
    assert list(masks) == ["node"]
    for reason, expected in zip(
        reasons, ["cannot be opened", "no label 2", "fractions", "truncated", "ambiguous"], strict=True
    ):
        assert expected in reason


def test_a_copied_scan_or_another_modality_stays_out_of_the_model(tmp_path):
    for name, seed in {"a.nii": 0, "copy.nrrd": 0, "c.nii": 1, "d.nii": 2}.items():
        write(tmp_path / name, image(seed=seed).voxels)
    write(tmp_path / "mask.nii", LABELS)
    rows = ["A,a.nii,CT", "B,copy.nrrd,CT", "C,c.nii,ct", "D,d.nii,PET"]
    (tmp_path / "sheet.csv").write_text("patient,image,modality,mask\n" + "".join(f"{row},mask.nii\n" for row in rows))
    extraction = Extraction(RoiRules(rois="1"), load_parameters("aerts"))
    patients = list_samplesheet(str(tmp_path / "sheet.csv"), extraction.rules).patients
    found = [PatientFeatures(read_patient(patient, extraction)[0], {(0, "real"): Vector()}) for patient in patients]
    cohort = Cohort.of(collect(found, extraction, Listing(patients, 4)), with_outcomes("ABCD"), extraction.rules)
    assert cohort.clinical.ids.tolist() == ["A", "C"]
    copy, other = (exclusion.reason for exclusion in cohort.lesions.exclusions)
    assert "patient A's" in copy and "is PT, and most of the cohort's are CT" in other


def test_a_modality_is_given_for_every_image_or_none(tmp_path):
    with pytest.raises(InputError, match=r"'modality'.*row 3"):
        read(tmp_path, "patient,image,mask,modality\nA,a.nii,m.nii,CT\nB,b.nii,m.nii,\n")


def test_a_path_of_another_kind_is_named(tmp_path):
    with pytest.raises(InputError, match=r"row 2 \('scan.png'\)"):
        read(tmp_path, "patient,image,mask\nA,scan.png,mask.nii\n")


@pytest.fixture
def folder(tmp_path):
    """With a scan and its label map, under a name that must never be stored."""
    folder = tmp_path / "SMITH_JOHN"
    folder.mkdir()
    write(folder / "ct.nii", image().voxels)
    write(folder / "mask.nii", LABELS)
    return folder


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ("gone.nii", "absent"),
        ("", "no mask is given"),
        ("none.nii", "zero bytes"),
        ("cut.nii", "truncated"),
        ("blank.nii", "empty"),
        ("far.nrrd", "outside the image"),
    ],
)
def test_one_lost_mask_leaves_the_whole_patient_out(folder, mask, cause):
    (folder / "none.nii").touch()
    (folder / "cut.nii").write_bytes((folder / "mask.nii").read_bytes()[:-1])
    write(folder / "blank.nii", 0 * LABELS)
    sitk.WriteImage(to_sitk(LABELS[1:], GRID.spacing, GRID.origin + 500, GRID.direction), folder / "far.nrrd")
    rows = ["A,ct.nii,mask.nii,a,1", f"A,ct.nii,{mask},b,", "B,ct.nii,mask.nii,kept,3"]
    masks, (reason,) = read(folder, "\n".join(["patient,image,mask,lesion,label", *rows]))
    assert list(masks) == ["kept"]
    assert cause in reason and "SMITH" not in reason and ".nii" not in reason


def test_a_rows_label_wins_over_the_parameter_files(folder):
    sheet = "patient,image,mask,lesion,label\nA,ct.nii,mask.nii,own,1\nB,ct.nii,mask.nii,theirs,\n"
    masks, _ = read(folder, sheet, LabelChoice(3))
    np.testing.assert_array_equal(masks["own"], box())
    np.testing.assert_array_equal(masks["theirs"], box(z=(7, 9)))


def test_slicers_segments_are_chosen_by_name(folder):
    slicer(folder / "a.seg.nrrd", [LABELS], [("Tumour", 0, 1), ("unused", 0, 2), ("ptv MJones", 0, 3)])
    plain, named = (
        "patient,image,mask\nA,ct.nii,a.seg.nrrd\n",
        "patient,image,mask,lesion\nA,ct.nii,a.seg.nrrd,tumour\n",
    )
    masks, reasons = read(folder, plain, rois="tumour|unused")
    assert (list(masks), reasons) == (["Tumour"], ["the ROI is empty: it has no filled voxel"])
    _, (reason,) = read(folder, plain, rois="GTV")
    assert "no ROI matches" in reason and "MJones" not in reason
    assert "'ptv MJones': 210 mm3" in inspect_samplesheet(str(folder / "sheet.csv"))
    np.testing.assert_array_equal(read(folder, named)[0]["tumour"], box())
    for lesion in ("unused", "node"):
        masks, (reason,) = read(folder, f"{named}A,ct.nii,a.seg.nrrd,{lesion}\n")
        assert not masks and "no filled segment" in reason


@pytest.mark.parametrize("names", [("GTV_1", "Liver"), ("Segment_1", "Segment_2"), ("Liver",)])
def test_a_lesion_that_is_none_of_the_named_segments_excludes_the_patient(folder, names):
    labels = LABELS if len(names) > 1 else box().astype(np.uint8)
    slicer(folder / "a.seg.nrrd", [labels], [(name, 0, label) for name, label in zip(names, (1, 3), strict=False)])
    for choice in (EVERY_LABEL, LabelChoice(1)):
        masks, (reason,) = read(folder, "patient,image,mask,lesion\nA,ct.nii,a.seg.nrrd,GTV\n", choice)
        assert not masks
        assert "no filled segment for the listed lesion GTV" in reason


def test_a_lesion_names_a_segment_that_is_picked_by_label_or_alone_and_untitled(folder):
    slicer(folder / "two.seg.nrrd", [LABELS], [("GTV_1", 0, 1), ("Liver", 0, 3)])
    slicer(folder / "one.seg.nrrd", [box()], [("Segment_1", 0, 1)])
    sheet = "patient,image,mask,lesion,label\nA,ct.nii,{}\n"
    for row in ("two.seg.nrrd,GTV,1", "one.seg.nrrd,GTV,"):
        np.testing.assert_array_equal(read(folder, sheet.format(row))[0]["GTV"], box())
    assert "GTV_1 with the label 3" in read(folder, sheet.format("two.seg.nrrd,GTV_1,3"))[1][0]


def test_two_names_for_one_unnamed_mask_need_labels(folder):
    _, (reason,) = read(
        folder, "patient,image,mask,lesion\nA,ct.nii,mask.nii,GTV\nA,ct.nii,mask.nii,liver\n", rois="GTV"
    )
    assert "no `label` says which" in reason


def test_a_data_file_counts_as_part_of_its_volume(folder):
    write(folder / "ct.mhd", image().voxels)
    write(folder / "mask.nhdr", LABELS)
    (folder / "sheet.csv").write_text("patient,image,mask\nA,ct.mhd,mask.nhdr\n")
    (before,) = list_samplesheet(str(folder / "sheet.csv"), RoiRules()).patients
    carried = before.portable()
    (folder / "mask.raw").write_bytes(box().tobytes())
    (after,) = list_samplesheet(str(folder / "sheet.csv"), RoiRules()).patients
    assert after.fingerprint != before.fingerprint
    (exam,) = carried.read(RoiRules(), set())
    assert [lesion.name for lesion in exam.lesions] == ["1", "3"]


def test_a_dicom_folder_is_an_image(folder):
    slices = ct()
    contents = {"whole": slices, "short": slices[:8], "gapped": slices[:4] + slices[5:], "two": slices + ct(series="B")}
    for name, datasets in contents.items():
        save(datasets, folder / name)
    write(folder / "turned.nii", LABELS, "RAS")
    rows = [f"{n},{name},turned.nii" for n, name in enumerate(["nowhere", *contents])]
    masks, reasons = read(folder, "\n".join(["patient,image,mask", *rows]))
    np.testing.assert_array_equal(masks["3"], box(z=(7, 9)))
    for reason, expected in zip(reasons, ["absent", "incomplete", "missing slices", "holds 2"], strict=True):
        assert expected in reason
    patient = list_samplesheet(str(folder / "sheet.csv"), RoiRules()).patients[0].portable()
    (folder / "whole").rename(folder / "moved")
    (exam,) = patient.read(RoiRules(), set())
    np.testing.assert_array_equal(exam.image.voxels, image().voxels)
    assert (exam.outlined.series_uid, exam.outlined.acquisition.modality) == (slices[0].SeriesInstanceUID, "CT")
    with pytest.raises(InputError, match="add a `modality` column"):
        read(folder, "patient,image,mask\nA,moved,mask.nii\nB,ct.nii,mask.nii\n")

"""A patient's named `images`, from a folder, a samplesheet and TCIA."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

import lesionwise
from lesionwise.errors import InputError, Unusable
from lesionwise.imaging.geometry import TIE, Grid, Image, Mask
from lesionwise.imaging.masks.other_scans import carry
from lesionwise.sources.inspection import inspect_samplesheet
from lesionwise.sources.tcia import list_tcia
from lesionwise.study import RoiRules, parse_rules
from lesionwise.study.sources import TciaSource
from lesionwise.synthetic.cohort import save
from tests.extraction import as_volume
from tests.phantoms import GRID, Read, box, ct, image, mr, pet, structures, whole

PET_CT = {"ct": {"modality": "CT"}, "pet": {"modality": "PET"}}
SEQUENCES = {"t1": {"modality": "MR", "description": "T1"}, "t2": {"modality": "MR", "description": "T2.*"}}
# Each of its voxels holds 3 x 3 of GRID's, and its slices run the other way.
COARSE = Grid((8, 6, 10), GRID.spacing * [3, 3, 1], GRID.to_points(np.array([1, 1, 9])), np.diag([1.0, 1, -1]))
UPRIGHT = replace(COARSE, origin=GRID.to_points(np.array([1, 1, 0])), direction=np.eye(3))
ON_CT, ON_PET = box(y=(3, 9), x=(6, 15)), box(y=(1, 3), x=(2, 5), grid=UPRIGHT)
ACTIVITY = 20 * (image(UPRIGHT).voxels + 200)
MEANS = {"featureClass": {"shape": ["VoxelVolume"], "firstorder": ["Mean"]}}


def pet_ct(patient="P1", **of_pet):
    slices = ct(patient)
    return slices, structures(slices, {"GTV": ON_CT}), pet(patient, grid=UPRIGHT, **of_pet)


def read(folder, *series, images=PET_CT, **rules):
    datasets = [dataset for own in series for dataset in (own if isinstance(own, list) else [own])]
    return Read(folder, datasets, images=images, **rules)


def assert_both_were_measured(table):
    (row,) = table.to_dict("records")
    features = {name: value for name, value in row.items() if "original" in name}
    assert features == pytest.approx(
        {
            "original_shape_VoxelVolume": ON_CT.sum() * 3,
            "ct_original_firstorder_Mean": image().voxels[ON_CT].mean(),
            "pet_original_firstorder_Mean": ACTIVITY[ON_PET].mean() / 1000,
        }
    )
    assert row["suv_max"] == pytest.approx(ACTIVITY[ON_PET].max() / 1000)
    assert (row["images"], row["outlined_on"]) == ("ct: CT, pet: PT in GML", "ct")


def test_an_outline_is_carried_and_shape_is_taken_once(tmp_path):
    slices, outlines, activity = pet_ct()
    save([*slices, outlines, *activity], tmp_path)
    assert_both_were_measured(lesionwise.extract(tmp_path, params=MEANS, rois="GTV", images=PET_CT))
    pet_first = dict(reversed(PET_CT.items()))
    assert_both_were_measured(lesionwise.extract(tmp_path, params=MEANS, rois="GTV", images=pet_first))


def test_each_image_has_its_own_settings(tmp_path):
    slices, outlines, activity = pet_ct()
    save([*slices, outlines, *activity], tmp_path)
    images = PET_CT | {"ct": {"modality": "CT", "extraction": MEANS}}
    columns = lesionwise.extract(tmp_path, rois="GTV", images=images).columns
    assert [columns.str.startswith(start).sum() for start in ("original", "ct_original", "pet_original")] == [1, 1, 93]
    images = PET_CT | {"pet": {"modality": "PT", "extraction": {"featureClass": {"shape": []}}}}
    uptake_alone = lesionwise.extract(tmp_path, params=MEANS, rois="GTV", images=images)
    assert uptake_alone.filter(like="pet_original").empty and uptake_alone["tlg"][0] > 0


@settings(max_examples=25)
@given(st.tuples(*[st.floats(0.7, 3)] * 3), st.floats(-3, 3))
def test_carrying_is_itks_nearest_neighbour(spacing, angle):
    turn = np.reshape(sitk.VersorTransform((0.6, 0, 0.8), angle).GetMatrix(), (3, 3))
    centre = GRID.to_points(np.array([10.03, 6.01, 4.02]))
    target = Grid((40, 40, 40), np.array(spacing), centre - turn @ (19.7 * np.array(spacing)), turn)
    onto = as_volume(Image(np.zeros(target.shape), target))
    moved = sitk.Resample(as_volume(Image(ON_CT.astype(np.uint8), GRID)), onto, interpolator=sitk.sitkNearestNeighbor)
    mask, notes = carry(Mask.trimmed(ON_CT), GRID, target)
    differing = np.argwhere(whole(mask, target) != sitk.GetArrayFromImage(moved))
    from_a_face = np.abs(GRID.to_index(target.to_points(differing[:, ::-1])) % 1 - 0.5).min(axis=1)
    assert (from_a_face <= TIE).all() and not notes  # a centre that lies on a face may go either way


def test_carrying_to_reversed_slices_a_speck_and_a_scan_that_stops_short():
    assert np.array_equal(whole(carry(Mask.trimmed(ON_CT), GRID, COARSE)[0], COARSE), ON_PET[::-1])
    speck, (note,) = carry(Mask.trimmed(box((3, 4), (3, 4), (6, 7))), GRID, UPRIGHT)
    assert (np.argwhere(whole(speck, UPRIGHT)).tolist(), note.is_doubt) == ([[3, 1, 2]], True)
    with pytest.raises(Unusable, match="covers only 66%"):
        carry(Mask.trimmed(ON_CT), GRID, replace(UPRIGHT, size=(8, 6, 5)))


def test_a_patient_who_cannot_give_every_image_is_left_out_with_the_cause(tmp_path):
    slices, outlines, activity = pet_ct()
    for number, (pets, cause) in enumerate(
        [
            ([], "lacks the image pet"),
            (pet_ct(FrameOfReferenceUID="1.2.3")[2], "image pet: it is in another frame of reference"),
            (pet_ct(PatientWeight=None)[2], "image pet: the PET cannot be converted"),
            (activity + pet(series="again"), "choose with images.pet.description"),
            (activity[:5], "image pet: GTV: the scan covers only"),
        ]
    ):
        assert cause in read(tmp_path / str(number), slices, outlines, pets).whole_patient_reason


def test_another_frame_of_reference_needs_its_own_outline_of_the_same_lesion(tmp_path):
    slices, outlines, activity = pet_ct(FrameOfReferenceUID="1.2.3")
    elsewhere = np.roll(ON_PET, 2, axis=2)
    own = structures(activity, {"gtv_pet": elsewhere, "GTV2": ON_PET}, "RS2", UPRIGHT)
    found = read(tmp_path / "same", slices, outlines, activity, own)
    assert np.array_equal(whole(found.lesions["GTV"].elsewhere["pet"], UPRIGHT), elsewhere)
    assert [exclusion.lesion for exclusion in found.exclusions] == ["GTV2 on pet"]
    other = structures(activity, {"GTV2": ON_PET}, "RS2", UPRIGHT)
    assert "one name on both" in read(tmp_path / "other", slices, outlines, activity, other).whole_patient_reason


def test_the_first_outlined_image_gives_the_lesions_unless_select_says_otherwise(tmp_path):
    slices, outlines, activity = pet_ct()
    own = structures(activity, {"GTV": np.roll(ON_PET, 1, axis=2)}, "RS2", UPRIGHT)
    (exam,) = read(tmp_path, slices, outlines, activity, own).scans
    assert np.array_equal(whole(exam.lesions[0].elsewhere["pet"], UPRIGHT), ON_PET)
    (exam,) = read(tmp_path, select={"modality": "PT"}).scans
    assert np.array_equal(whole(exam.lesions[0].elsewhere["ct"]), np.roll(ON_CT, 3, axis=2))


def test_mr_sequences_go_by_their_descriptions(tmp_path):
    t1 = mr()
    save([*t1, structures(t1), *mr(series="T2 FS", seed=1), *mr(series="DWI", seed=2)], tmp_path)
    table = lesionwise.extract(tmp_path, params=MEANS, rois="GTV", images=SEQUENCES)
    assert table.filter(like="_Mean").iloc[0].tolist() == pytest.approx(
        [image(seed=seed).voxels[box()].mean() + 200 for seed in (0, 1)]
    )
    both = SEQUENCES | {"t2": {"modality": "MR", "description": ".*1"}}
    assert "one scan fits two" in read(tmp_path, images=both).whole_patient_reason


@pytest.fixture
def sheet(tmp_path):
    volumes = {
        "ct": image(),
        "mask": Image(ON_CT.astype(np.uint8), GRID),
        "suv": Image(ACTIVITY / 1000, UPRIGHT),
        "adrift": Image(ACTIVITY / 1000, replace(UPRIGHT, origin=np.zeros(3))),
        "adrift_mask": Image(ON_PET.astype(np.uint8), replace(UPRIGHT, origin=np.zeros(3))),
        "activity": Image(ACTIVITY, UPRIGHT),
    }
    for name, volume in volumes.items():
        sitk.WriteImage(as_volume(volume), str(tmp_path / f"{name}.nrrd"))
    save(pet(grid=UPRIGHT), tmp_path / "dicom")

    def extract(pet_row):
        rows = f"patient,image,mask,modality,units\nP1,ct.nrrd,mask.nrrd,CT,\n{pet_row}\n"
        (tmp_path / "sheet.csv").write_text(rows)
        return lesionwise.extract(tmp_path / "sheet.csv", params=MEANS, images=PET_CT)

    return extract


@pytest.mark.parametrize(
    "row",
    ["P1,suv.nrrd,,pet,suv", "P1,suv.nrrd,mask.nrrd,PT,GML", "P1,dicom,,PT,", "P1,adrift.nrrd,adrift_mask.nrrd,PT,SUV"],
)
def test_a_samplesheet_has_a_row_for_each_image(sheet, row):
    assert_both_were_measured(sheet(row))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("", "lacks the image pet"),
        ("P1,adrift.nrrd,,PT,SUV", "lost its origin"),
        ("P1,activity.nrrd,,PT,BQML", "`units` are not SUV"),
        ("P1,activity.nrrd,,PT,", "too high for SUV"),
    ],
)
def test_a_samplesheets_patient_is_left_out_with_the_cause(sheet, row, cause):
    with pytest.raises(InputError, match=cause):
        sheet(row)


def test_inspect_finds_no_fault_with_a_row_that_has_no_mask(sheet, tmp_path):
    sheet("P1,suv.nrrd,,PT,SUV")
    listed = inspect_samplesheet(str(tmp_path / "sheet.csv"))
    assert "1 image with no mask" in listed and "No problem" in listed
    (tmp_path / "sheet.csv").write_text("patient,image,mask\nP1,ct.nrrd,mask.nrrd\nP1,suv.nrrd,\nP2,ct.nrrd,\n")
    listed = inspect_samplesheet(str(tmp_path / "sheet.csv"))
    assert "P1: 2 images" in listed and "P2: no mask is given" in listed


def test_tcia_fetches_the_named_images_and_no_others(nbia):
    slices, outlines, activity = pet_ct()
    wanted = [nbia.add(series) for series in ([outlines], slices, activity)]
    nbia.add(mr())
    (patient,) = list_tcia(TciaSource(tcia="Synthetic-CT", via="nbia", nbia_url=nbia.url)).patients
    (exam,) = patient.read(RoiRules(images=PET_CT), set())
    assert np.array_equal(whole(exam.lesions[0].elsewhere["pet"], UPRIGHT), ON_PET)
    assert sorted(nbia.downloads) == sorted(wanted)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"images": {"pet ct": {"modality": "PT"}}}, "will start column names"),
        ({"images": {"mask": {"modality": "PT"}}}, "choose another name"),
        ({"images": {"pet": {}}}, "modality: is required"),
        ({"images": SEQUENCES | {"dwi": {"modality": "MRI"}}}, "images.dwi needs a `description`"),
        ({"images": PET_CT, "select": {"modality": "MR"}}, "none of `images` is"),
        ({"images": PET_CT, "select": {"description": "x"}}, "its own `description`"),
    ],
)
def test_images_that_cannot_work_are_refused(rules, message):
    with pytest.raises(InputError, match=message):
        parse_rules(rules)

"""Settings that suit the scan: chosen by its kind, and refused where they leave no texture."""

import numpy as np
import pytest
import SimpleITK as sitk

import lesionwise
from lesionwise.errors import InputError
from lesionwise.features import kernels
from lesionwise.features.suitability import is_plainly_ct
from lesionwise.imaging.geometry import Image
from lesionwise.pipeline.plan import make_plan
from lesionwise.study import parse_study
from lesionwise.synthetic.cohort import save
from tests.command import everything_stored, run_here, write_study
from tests.extraction import as_volume, assert_equal, on_whole_image
from tests.paths import PRESETS
from tests.phantoms import GRID, Read, box, ct, image, mr, pet, structures

LARGE = box((1, 9), (2, 18), (2, 22))
SUV = Image((image().voxels + 200) / 50, GRID)
MASK = as_volume(Image(LARGE.astype(np.uint8), GRID))


def outlined(folder, slices):
    save([*slices, structures(slices, {"GTV": LARGE})], folder)
    return folder


def study_of(folder, cohort=None, **keys):
    return {"cohorts": {"c": {"source": {"dicom": str(folder)}, "rois": "GTV"} | (cohort or {})}} | keys


@pytest.mark.parametrize(("scan", "preset", "count"), [(ct, "geady", 1218), (pet, "pet", 107), (mr, "mr", 107)])
def test_the_default_is_the_preset_for_the_scans_kind(tmp_path, scan, preset, count):
    table = lesionwise.extract(outlined(tmp_path, scan()), rois="GTV")
    expected = on_whole_image(PRESETS / f"{preset}.yaml", as_volume(Read(tmp_path).scans[0].image), LARGE)
    assert_equal(table.iloc[0, -count:].to_dict(), expected, kernels)
    assert ("suv_max" in table) == (scan is pet)
    assert make_plan(parse_study(study_of(tmp_path, name="s"))).cohorts["c"].features == list(expected)


def test_settings_that_leave_no_texture_stop_the_run_with_the_remedy(tmp_path):
    folder = outlined(tmp_path / "dicom", pet())
    with pytest.raises(InputError, match=r"leave 1 of 1 lesions with one or two grey levels.*`pet`"):
        lesionwise.run(write_study(tmp_path / "s.yaml", **study_of(folder, extraction="aerts")), tmp_path / "out")
    with pytest.raises(InputError, match=r"`images\.pet\.extraction`"):
        lesionwise.extract(folder, params="aerts", rois="GTV", images={"pet": {"modality": "PT"}})
    assert len(lesionwise.extract(folder, params={"featureClass": {"firstorder": []}}, rois="GTV")) == 1
    with pytest.warns(UserWarning, match="one or two grey levels"):
        lesionwise.extract(as_volume(SUV), MASK, "aerts")


def test_stored_values_need_settings_of_their_own(tmp_path):
    folder = outlined(tmp_path, pet())
    with pytest.raises(InputError, match="`pet_values: stored` needs `extraction`"):
        make_plan(parse_study(study_of(folder, {"pet_values": "stored"}, name="s")))
    table = lesionwise.extract(folder, params={"featureClass": {"firstorder": []}}, rois="GTV", pet_values="stored")
    assert table["original_firstorder_Mean"][0] == pytest.approx(1000 * SUV.voxels[LARGE].mean())
    assert "suv_max" not in table


def test_an_image_of_no_stated_kind_is_ct_only_if_its_values_allow(tmp_path):
    for name, volume in {"ct": as_volume(image()), "suv": as_volume(SUV), "mask": MASK}.items():
        sitk.WriteImage(volume, str(tmp_path / f"{name}.nrrd"))
    (tmp_path / "sheet.csv").write_text("patient,image,mask\nA,ct.nrrd,mask.nrrd\nB,suv.nrrd,mask.nrrd\n")
    with pytest.warns(UserWarning, match="B .*not prove it a CT.*`modality` column"):
        table = lesionwise.extract(tmp_path / "sheet.csv")
    assert table[["patient_id", "modality"]].to_numpy().tolist() == [["A", "CT"]]
    with pytest.raises(InputError, match="not prove it a CT"):
        lesionwise.extract(as_volume(SUV), MASK)
    (tmp_path / "sheet.csv").write_text("patient,image,mask,modality\nA,ct.nrrd,mask.nrrd,US\n")
    with pytest.raises(InputError, match="no preset suits the modality US"):
        lesionwise.extract(tmp_path / "sheet.csv")


@pytest.mark.parametrize("case", ["ibsi_STS_002_CT", "ibsi_STS_035_CT", "ibsi_STS_002_MR_T1", "ibsi_STS_002_PET"])
def test_real_values_show_whether_a_scan_is_ct(unpack, case):
    assert is_plainly_ct(Read(unpack(case) / "dicom").scans[0].image.voxels) == case.endswith("CT")


NOISE = np.random.default_rng(0).normal(size=GRID.shape)
NOT_PROVEN = {
    "an MR scaled to a byte": np.interp(image().voxels, [-200, 300], [0, 255]),
    "soft tissue alone": 40 + 12 * NOISE,
    "a standardised MR": 100 * (LARGE - LARGE.mean()) / LARGE.std(),
    "a subtraction": 30 * NOISE + 400 * box(),
    "a phase image": image().voxels * 12,
}


@pytest.mark.parametrize("voxels", NOT_PROVEN.values(), ids=NOT_PROVEN)
def test_values_that_an_mr_may_have_need_params(voxels):
    with pytest.raises(InputError, match="not prove it a CT; set `params` to 'geady'"):
        lesionwise.extract(as_volume(Image(voxels, GRID)), MASK)
    assert len(lesionwise.extract(as_volume(Image(voxels, GRID)), MASK, {"featureClass": {"firstorder": []}})) == 1


@pytest.mark.parametrize("around", [-1000, -850, -90])
def test_air_lung_or_fat_proves_a_ct(around):
    assert is_plainly_ct(np.where(LARGE, 40, around) + 15 * NOISE)


def test_the_presets_refuse_units_that_they_were_not_made_for(tmp_path):
    folder = outlined(tmp_path / "dicom", ct(RescaleType="Z_EFF"))
    for params in (None, "aerts"):
        with pytest.raises(InputError, match="the CT is in Z_EFF"):
            lesionwise.extract(folder, params=params, rois="GTV")
    assert lesionwise.extract(folder, params={"featureClass": {"firstorder": []}}, rois="GTV")["units"][0] == "Z_EFF"
    for name, volume in {"byte": as_volume(Image(SUV.voxels * 25, GRID)), "mask": MASK}.items():
        sitk.WriteImage(volume, tmp_path / f"{name}.nrrd")
    (tmp_path / "sheet.csv").write_text("patient,image,mask,modality\nA,byte.nrrd,mask.nrrd,PT\n")
    with pytest.raises(InputError, match="has no `units`, and its values are high for SUV"):
        lesionwise.extract(tmp_path / "sheet.csv")


def test_a_scan_smaller_than_a_resampled_voxel_gives_an_exclusion():
    scan, mask = (sitk.GetImageFromArray(voxels) for voxels in (image().voxels, LARGE.astype(np.uint8)))
    for volume in (scan, mask):
        volume.SetSpacing([0.02] * 3)
    with pytest.warns(UserWarning, match="too small after resampling"):
        lesionwise.extract(scan, mask)


def test_the_old_number_of_the_b_spline_interpolator_still_means_it():
    def features(interpolator):
        setting = {"interpolator": interpolator, "resampledPixelSpacing": [2, 2, 2]}
        return lesionwise.extract(as_volume(image()), MASK, {"setting": setting, "featureClass": {"firstorder": []}})

    assert features(3).equals(features("sitkBSpline"))


def test_one_image_name_cannot_have_two_settings(tmp_path):
    cohort = study_of(outlined(tmp_path, ct()))["cohorts"]["c"]
    cohorts = {own: cohort | {"images": {"ct": {"modality": "CT", "extraction": own}}} for own in ("geady", "aerts")}
    with pytest.raises(InputError, match="extract the image ct with different settings"):
        make_plan(parse_study({"name": "s", "cohorts": cohorts}))


def test_weight_and_clock_times_are_not_stored(tmp_path):
    times = dict.fromkeys(("SeriesTime", "AcquisitionTime"), "121314.151617")
    folder = outlined(tmp_path / "dicom", pet(PatientWeight="71.2345678", **times))
    run = run_here(write_study(tmp_path / "s.yaml", **study_of(folder)), tmp_path / "out")
    assert run.lesions["suv_max"][0] > 0
    stored = everything_stored(tmp_path / "out")
    assert not [secret for secret in (b"71.2345678", b"121314.15", b"12:13:14") if secret in stored]

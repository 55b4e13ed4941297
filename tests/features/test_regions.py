"""Rims, against SciPy's distances and PyRadiomics on the whole image. The scans are synthetic unless unpacked."""

import copy
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import lesionwise
from lesionwise.cohort.from_table import read_features
from lesionwise.cohort.lesions import LesionTable
from lesionwise.errors import InputError
from lesionwise.features import kernels, reference
from lesionwise.flows.predict import PredictOptions, score_input
from lesionwise.imaging.exam import Exam, Lesion, Scan
from lesionwise.imaging.geometry import Grid, Image, Mask
from lesionwise.imaging.masks.regions import region_masks
from lesionwise.pipeline.extraction import extract_uncached
from lesionwise.pipeline.plan import make_plan
from lesionwise.study import RoiRules, parse_study
from lesionwise.study.sources import FeatureSource
from lesionwise.support.executor import IN_PROCESS
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import save
from tests.command import Command, Run, run_here, write_study
from tests.extraction import as_volume, assert_equal, on_whole_image
from tests.imaging import test_deferred
from tests.phantoms import GRID, Read, box, ct, image, structures, whole, write_patient
from tests.review.studies import Study, features
from tests.sources.test_several_images import ACTIVITY, ON_CT, ON_PET, PET_CT, UPRIGHT, pet_ct
from tests.visits.bodies import BODY, body, dicom_visit, masks_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RIM = {"rim": {"outside_mm": 5}}
BOTH = RIM | {"edge": {"inside_mm": 2}}
MEANS = {"featureClass": {"shape": ["VoxelVolume"], "firstorder": ["Mean"]}}
RIM_MEAN = "rim_original_firstorder_Mean"
TOUCHING = {"a": box(), "b": box(x=(12, 18))}


def outside(mask, *others, mm=5, grid=GRID):
    return (ndimage.distance_transform_edt(~mask, grid.spacing[::-1]) <= mm + 1e-9) & ~np.any([mask, *others], axis=0)


def inside(mask, mm=2, grid=GRID):
    return mask & (ndimage.distance_transform_edt(mask, grid.spacing[::-1]) <= mm + 1e-9)


def of_label_map(voxels, masks, params=MEANS, regions=RIM, grid=GRID, **options):
    labels = sum(number * mask for number, mask in enumerate(masks, 1)).astype(np.uint8)
    volumes = (as_volume(Image(own, grid)) for own in (voxels, labels))
    return lesionwise.extract(*volumes, copy.deepcopy(params), regions=regions, **options)


def of_region(row, region):
    return {name.removeprefix(f"{region}_"): value for name, value in row.items() if name.startswith(f"{region}_")}


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([2, 2.4, 3, 5, 7.5, 50]))
def test_masks_are_those_that_a_distance_map_gives(seed, mm):
    rng = np.random.default_rng(seed)
    grid = Grid((30, 22, 14), rng.permutation([0.8, rng.choice([0.5, 1, 1.25]), 3]), np.zeros(3), np.eye(3))
    masks = []
    for low in rng.integers(0, np.array(grid.shape) - 3, (3, 3)):
        masks.append(box(*np.column_stack([low, low + rng.integers(3, 12, 3)]), grid) & (rng.random(grid.shape) < 0.9))
    exam = Exam.of(Scan(image(grid)), [Lesion("", "", 1, Mask.trimmed(mask)) for mask in masks])
    found = region_masks(exam, exam.lesions[0], RoiRules(regions={"out": {"outside_mm": mm}, "in": {"inside_mm": mm}}))
    np.testing.assert_array_equal(whole(found["out"], grid), outside(*masks, mm=mm, grid=grid))
    np.testing.assert_array_equal(whole(found["in"], grid), inside(masks[0], mm, grid))


@pytest.mark.parametrize("engine", [kernels, reference])
@pytest.mark.parametrize("setting", [{}, {"resampledPixelSpacing": [1, 1, 2]}], ids=["native", "resampled"])
@pytest.mark.parametrize("filters", [{}, {"Wavelet": {}}, {"LoG": {"sigma": [2.0]}, "Square": {}}], ids=str)
def test_features_are_pyradiomics_at_the_scans_edge_and_for_two_that_touch(setting, filters, engine):
    grid = replace(GRID, size=(61, 40, 24))
    masks = [box((0, 3), (34, 40), (0, 7), grid), *(box((10, 13), (9, 15), x, grid) for x in ((25, 32), (32, 38)))]
    params = {"setting": setting, "imageType": {"Original": {}} | filters}
    name = "kernels" if engine is kernels else "pyradiomics"
    lesions = of_label_map(image(grid).voxels, masks, params, BOTH, grid, engine=name)
    cases = [(0, "rim", outside(*masks, grid=grid)), (1, "rim", outside(*masks[1:], grid=grid))]
    for row, region, mask in [*cases, (0, "edge", inside(masks[0], grid=grid))]:
        expected = on_whole_image(copy.deepcopy(params), as_volume(image(grid)), mask)
        expected = {name: value for name, value in expected.items() if "_shape" not in name}
        assert_equal(of_region(lesions.iloc[row], region), expected, engine)


def test_a_real_tumours_rim(unpack):
    folder, params = unpack("ibsi_STS_002_CT") / "dicom", {"setting": {"resampledPixelSpacing": [2, 2, 2]}}
    found = Read(folder)
    (mask,), scan = found.masks.values(), found.scans[0].image
    expected = on_whole_image(copy.deepcopy(params), as_volume(scan), outside(mask, grid=scan.grid))
    row = lesionwise.extract(folder, params=params, rois=".*", regions=RIM).iloc[0]
    assert_equal(of_region(row, "rim"), {name: v for name, v in expected.items() if "_shape" not in name}, kernels)


def test_under_ibsi_a_rim_is_measured_as_a_lesion_of_its_voxels_is():
    expected = of_label_map(image().voxels, [outside(box())], "ibsi", {}).filter(regex="^original_(?!shape)")
    assert of_region(of_label_map(image().voxels, [box()], "ibsi").iloc[0], "rim") == expected.iloc[0].to_dict()


def test_a_region_adds_columns_and_changes_no_other(tmp_path):
    write_patient(tmp_path, "P", TOUCHING)
    plain, with_rim = (lesionwise.extract(tmp_path, params=MEANS, rois=".*", regions=own) for own in (None, RIM))
    pd.testing.assert_frame_equal(with_rim.drop(columns=["extraction", RIM_MEAN]), plain.drop(columns="extraction"))


@pytest.mark.parametrize("kind", ["declared", "below air", "volume", "NaN", "NaN in a samplesheet"])
def test_padding_is_left_out(tmp_path, kind):
    voxels, padding = image().voxels, box((0, 10), (0, 7), (14, 24))
    if kind in ("declared", "below air"):
        padding[:, 0] = True
        value = -900 if kind == "declared" else -2000
        slices = dicom.ct_series("P", Image(np.where(padding, value, voxels), GRID), "CT")
        for dataset in slices if kind == "declared" else ():
            dataset.add_new("PixelPaddingValue", "SS", int(dataset.pixel_array[0, 0]))
        save([*slices, structures(slices)], tmp_path)
        lesions = lesionwise.extract(tmp_path, params=MEANS, rois="GTV", regions=RIM)
    elif "samplesheet" in kind:
        for name, own in {"image": np.where(padding, np.nan, voxels), "mask": box()}.items():
            sitk.WriteImage(as_volume(Image(own, GRID)), tmp_path / f"{name}.nrrd")
        (tmp_path / "sheet.csv").write_text("patient,image,mask\nP,image.nrrd,mask.nrrd\n")
        lesions = lesionwise.extract(tmp_path / "sheet.csv", params=MEANS, regions=RIM)
    else:
        lesions = of_label_map(np.where(padding, -3024 if kind == "volume" else np.nan, voxels), [box()])
    assert lesions[RIM_MEAN].item() == pytest.approx(voxels[outside(box(), padding)].mean())


CORNER = box((0, 3), (0, 4), (0, 5))
AROUND = box((0, 5), (0, 9), (0, 12)) & ~CORNER


@pytest.mark.parametrize(
    ("masks", "mm", "setting", "reason"),
    [
        ([CORNER], 1, {}, "1 mm is thinner than a voxel of 1.25 mm"),
        ([CORNER, AROUND], 5, {}, "it holds only other lesions, padding, or space beyond the scan"),
        ([CORNER], 5, {"resegmentRange": [500]}, "resegmentRange leaves fewer than two voxels"),
        ([CORNER, AROUND & ~box((0, 3), (0, 1), (5, 6))], 5, {}, "the region is too small: 3 voxels"),
    ],
)
def test_a_rim_that_cannot_be_measured_is_blank_with_a_note(masks, mm, setting, reason):
    voxels = image().voxels + 1000 * CORNER
    row = of_label_map(voxels, masks, MEANS | {"setting": setting}, {"rim": {"outside_mm": mm}}).iloc[0]
    assert np.isnan(row[RIM_MEAN])
    assert row["notes"].startswith(f"no rim features: {reason}")
    assert row["original_firstorder_Mean"] == pytest.approx(voxels[CORNER].mean())


def test_a_rim_that_reaches_missing_slices_is_blank(tmp_path):
    slices = ct()
    save([*slices[:5], *slices[8:], structures(slices[:5], {"GTV": box(z=(1, 4))})], tmp_path)
    row = lesionwise.extract(tmp_path, params=MEANS, rois="GTV", regions={"rim": {"outside_mm": 6}}).iloc[0]
    assert np.isnan(row[RIM_MEAN])
    assert "no rim features: slices are missing at the region" in row["notes"]


def test_only_the_slices_near_a_rim_are_decoded(tmp_path):
    def rim(name, **options):
        folder = test_deferred.write(tmp_path / name, **options)
        return lesionwise.extract(folder, params=MEANS, rois="GTV", regions={"rim": {"outside_mm": 30}})[RIM_MEAN]

    mask = outside(box(grid=test_deferred.LONG), mm=30, grid=test_deferred.LONG)
    assert rim("far", as_jpeg=True, damaged=30).item() == pytest.approx(image(test_deferred.LONG).voxels[mask].mean())
    with pytest.raises(InputError, match="no end marker"):
        rim("near", as_jpeg=True, damaged=14)


def test_each_image_has_a_rim_on_its_own_grid(tmp_path):
    slices, outlines, activity = pet_ct()
    save([*slices, outlines, *activity], tmp_path / "dicom")
    regions = RIM | {"thin": {"outside_mm": 2}}
    lesions = lesionwise.extract(tmp_path / "dicom", params=MEANS, rois="GTV", images=PET_CT, regions=regions)
    assert lesions[f"ct_{RIM_MEAN}"].item() == pytest.approx(image().voxels[outside(ON_CT)].mean())
    assert lesions[f"pet_{RIM_MEAN}"].item() == pytest.approx(ACTIVITY[outside(ON_PET, grid=UPRIGHT)].mean() / 1000)
    assert "on pet: no thin features" in lesions["notes"].item()
    lesions.to_csv(tmp_path / "lesions.csv", index=False)
    table, _ = read_features(FeatureSource(features=str(tmp_path / "lesions.csv"), patient="patient_id"))
    assert table.places == {"original_shape_VoxelVolume": ("", "")} | {
        "_".join(filter(None, (name, region, "original_firstorder_Mean"))): (name, region)
        for name in PET_CT
        for region in ("", *regions)
    }


def test_a_change_by_the_landmark_has_its_features_place():
    rows = of_label_map(image().voxels, [box()])
    rows = rows.join(rows.filter(like="Mean").add_prefix("change_"))
    places = LesionTable(rows, landmark="week8").places
    assert places[f"change_{RIM_MEAN}"] == ("", "rim")
    assert places["change_original_firstorder_Mean"] == ("", "")


def test_each_visit_has_its_own_rim(tmp_path):
    places = {day: {"T": ((20, 0, 0), radius)} for day, radius in ((0, 12), (56, 20))}
    save([dataset for day, own in places.items() for dataset in dicom_visit("P", day, own)], tmp_path)
    visits = {"baseline": {"day": 0}, "week8": {"day": 56, "within": 21}}
    lesions = lesionwise.extract(tmp_path, params=MEANS, rois="T", regions=RIM, visits=visits, match="names")
    expected = [body().voxels[outside(masks_at(own)["T"], grid=BODY)].mean() for own in places.values()]
    np.testing.assert_allclose(lesions[RIM_MEAN], expected)


def test_another_readers_outline_is_not_another_lesion():
    masks = {"a-1": box(), "b-1": box(x=(12, 18)), "a-2": box(x=(3, 12))}
    exam = Exam.of(Scan(image()), [Lesion(name, name, 1, Mask.trimmed(mask)) for name, mask in masks.items()])
    found = region_masks(exam, exam.lesions[0], RoiRules(regions=RIM, replicates=r".-(\d)"))
    np.testing.assert_array_equal(whole(found["rim"]), outside(masks["a-1"], masks["b-1"]))


def test_a_review_changes_the_neighbours_rims_and_the_cache_keeps_the_rest(tmp_path):
    study = Study(tmp_path, rois=TOUCHING, regions=RIM | {"thin": {"outside_mm": 0.5}})
    study.review()
    study.redraw("P1", "b", redrawn := box(x=(12, 14)))
    study.decide("P1", "b", "replace")
    study.decide("P2", "b", "reject")
    run = study.run()
    rims = [outside(box(), redrawn), outside(box()), outside(*TOUCHING.values())]
    expected = [image(seed=seed).voxels[rim].mean() for seed, rim in enumerate(rims)]
    np.testing.assert_allclose(features(run)[RIM_MEAN][:, "a"], expected)
    assert run.work == (3, 2)
    assert run.lesions["notes"].str.contains("no thin features").all()
    study.cohort["regions"] = {"rim": {"outside_mm": 3}}
    narrower = image(seed=2).voxels[outside(*TOUCHING.values(), mm=3)].mean()
    assert features(study.run())[RIM_MEAN]["P3", "a"] == pytest.approx(narrower)


FEW = {"featureClass": {"shape": ["VoxelVolume"], "firstorder": ["Mean"], "glcm": ["Contrast", "Idm"]}}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """With a study of 24 patients."""
    folder = tmp_path_factory.mktemp("study")
    for number in range(24):
        write_patient(folder / "dicom", f"P{number:02}", {"GTV": box(x=(2, 5 + number % 7))}, seed=number)
    (folder / "few.json").write_text(json.dumps(FEW))
    (folder / "times.csv").write_text("id,time,event\n" + "".join(f"P{n:02},{n + 1},1\n" for n in range(24)))
    clinical = {"table": "times.csv", "patient": "id", "time": "time", "time_unit": "days", "event": "event"}
    write_study(
        folder / "study.yaml",
        extraction="few.json",
        cohorts={"c": {"source": {"dicom": "dicom"}, "rois": "GTV", "clinical": clinical, "regions": RIM}},
        aggregation={"cohort": "c", "methods": [], "min_lesions": 1, "repeats": 1},
    )
    return folder


def test_a_rim_is_shuffled_and_perturbed(home):
    plan = make_plan(parse_study(json.loads((home / "study.yaml").read_text()), str(home)))
    lesions = extract_uncached(*plan.scans["c"], IN_PROCESS)
    assert lesions.features == plan.cohorts["c"].features
    np.testing.assert_allclose(lesions.shuffled[RIM_MEAN], lesions.rows[RIM_MEAN])
    assert (lesions.shuffled != lesions.rows[lesions.features])["rim_original_glcm_Contrast"].all()
    assert (lesions.perturbed.groupby(level=0)[RIM_MEAN].nunique() == 4).all()


@pytest.mark.slow
def test_a_model_scores_scans_with_its_regions_and_refuses_another_width(home, tmp_path, monkeypatch):
    monkeypatch.setattr("lesionwise.tasks.workers.FEW_PATIENTS", 100)
    run = run_here(home / "study.yaml", tmp_path / "out")
    model = lesionwise.load_model(path := run.folder / "models" / "main.json")
    assert RIM_MEAN in model.model.needed_features
    score_input(str(path), PredictOptions(str(home / "dicom")), str(tmp_path / "scores.csv"))
    expected, _ = lesionwise.predict(model, run.lesions)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["risk"], expected["risk"], atol=1e-9)
    for regions, message in (({"rim": {"outside_mm": 3}}, "rim is 3 mm outside, not 5 mm outside"), ({}, "lacks 3")):
        with pytest.raises(InputError, match=message):
            lesionwise.predict(model, lesionwise.extract(home / "dicom", params=FEW, rois="GTV", regions=regions))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"regions": {"rim": {"outside_mm": 50.1}}}, "less than or equal to 50"),
        ({"regions": {"rim": {"inside_mm": 0}}}, "greater than 0"),
        ({"regions": {"rim": {"outside_mm": 5, "inside_mm": 2}}}, "give one of"),
        ({"regions": {"rim": {}}}, "give one of"),
        ({"regions": {"5 mm": {"outside_mm": 5}}}, "use letters"),
        ({"regions": {"change": {"outside_mm": 5}}}, "other columns start with"),
        ({"regions": RIM | {"Rim": {"inside_mm": 2}}}, "rim_ would mean two things"),
        ({"regions": RIM, "images": PET_CT | {"ct_rim": {"modality": "MR"}}}, "ct_rim_ would mean two things"),
        ({"regions": {"rim": {"inside_mm": 5}}}, "rim is 5 mm outside in cohort 'a' and 5 mm inside in 'b'"),
        ({"regions": RIM, "source": {"features": "lesions.csv", "patient": "id"}}, "`regions` is for scans"),
    ],
)
def test_mistakes_are_refused_before_any_scan_is_read(keys, message):
    cohort = {"source": {"dicom": "absent"}, "rois": "GTV", "regions": RIM}
    with pytest.raises(InputError, match=message):
        make_plan(parse_study({"name": "s", "cohorts": {"a": cohort, "b": cohort | keys}}))


@pytest.mark.parametrize("name", ["shape", "original", "wavelet", "log", "texture", "rim_glcm", "rim-5mm"])
def test_a_region_is_known_again_in_a_saved_table_whatever_its_name(tmp_path, name):
    lesions = of_label_map(image().voxels, [box()], regions={name: {"outside_mm": 5}})
    lesions.to_csv(tmp_path / "lesions.csv", index=False)
    table, _ = read_features(FeatureSource(features=str(tmp_path / "lesions.csv"), patient="lesion"))
    assert table.places[f"{name}_original_firstorder_Mean"] == ("", name)


def test_the_extract_command_takes_a_rim(tmp_path):
    write_patient(tmp_path / "dicom", "P")
    Command()(
        "extract", tmp_path / "dicom", "--rois", "GTV", "--params", "aerts", "--rim", 5, "--out", tmp_path / "out"
    )
    assert Run(tmp_path / "out").lesions[RIM_MEAN].item() == pytest.approx(image().voxels[outside(box())].mean())

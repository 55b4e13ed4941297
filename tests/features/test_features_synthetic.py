"""Both engines against PyRadiomics on awkward synthetic lesions and on other parameter files."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from scipy import ndimage
from scipy.spatial.transform import Rotation

from lesionwise.errors import Unusable
from lesionwise.features import kernels, reference, resampling
from lesionwise.features.audit import audit_lesion
from lesionwise.features.controls import control_copy
from lesionwise.features.cropping import Cropper
from lesionwise.features.kernels import spline, zones
from lesionwise.features.parameters import load_parameters, parse_parameters
from lesionwise.features.resampling import Resampler
from lesionwise.imaging.exam import Lesion
from lesionwise.imaging.geometry import Grid, Image, Mask, to_sitk
from tests import phantoms
from tests.extraction import as_volume, assert_equal, on_whole_image, ours
from tests.paths import PRESETS

PARAMS = {name: YAML(typ="safe").load(PRESETS / f"{name}.yaml") for name in ("geady", "aerts")}
PARAMS["everything"] = {"imageType": {name: {} for name in ("Original", "Wavelet", "Gradient", "Square", "Logarithm")}}
INTENSITIES = {
    "noise": lambda rng, shape: rng.normal(40, 60, shape),
    "smooth": lambda rng, shape: ndimage.gaussian_filter(rng.normal(0, 400, shape), 1.5),
    "flat": lambda rng, shape: np.full(shape, rng.choice([-1000, 50, 37])),
    "patches": lambda rng, shape: np.where(ndimage.gaussian_filter(rng.normal(size=shape), 3) > 0, 100, -1000),
    "one outlier": lambda rng, shape: 30 + 200 * (rng.random(shape) < 0.01),
}


def awkward_mask(rng, shape, kind):
    low = np.array([rng.choice([0, rng.integers(n - 3), n - 4]) for n in shape])
    block = tuple(slice(start, start + rng.integers(3, 8)) for start in low)
    mask = np.zeros(shape, bool)
    mask[block] = rng.random(mask[block].shape) < {"sparse": 0.25, "solid": 1}.get(kind, 0.75)
    if kind == "single slice":
        axis = rng.integers(3)
        np.moveaxis(mask, axis, 0)[low[axis] + 1 :] = False
    return mask


def check(params, image, mask):
    parameters = parse_parameters(copy.deepcopy(params), "test")
    expected = on_whole_image(copy.deepcopy(params), as_volume(image), mask)
    cropper = Cropper(image, parameters)
    for engine in (reference, reference, kernels):  # the second time from ITK's kept spline
        assert_equal(ours(engine, parameters, image, mask, cropper), expected, engine)


SCENES = {
    "seed": st.integers(0, 10**6),
    "intensities": st.sampled_from(list(INTENSITIES)),
    "kind": st.sampled_from(["ragged", "sparse", "solid", "single slice"]),
    "dtype": st.sampled_from(["int16", "int32", "uint16", "float32", "float64"]),
    "spacing": st.sampled_from([(1, 1, 2), (1, 1, 3), (0.977, 0.977, 3), (0.5, 2, 1), (0.7, 1.3, 5), (3, 3, 2)]),
    "oblique": st.booleans(),
}


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=120, phases=[Phase.generate])
@given(params=st.sampled_from(list(PARAMS)), **SCENES)
@pytest.mark.slow
def test_awkward_lesions(params, **scene):
    check_scene(PARAMS[params], **scene)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=50, phases=[Phase.generate])
@given(
    flat_axis=st.sampled_from([None, 0, 1, 2]),
    distances=st.sampled_from([[1], [1], [2], [1, 2], [3, 1]]),
    resampled=st.sampled_from([None, [1.5, 1.5, 1.5], [2, 2, 0]]),
    normalize=st.booleans(),
    image_type=st.sampled_from([{"LoG": {"sigma": [0.6, 3.0]}}, {"Wavelet": {}}, {"Original": {}}]),
    **SCENES,
)
@pytest.mark.slow
def test_awkward_lesions_with_users_settings(flat_axis, distances, resampled, normalize, image_type, **scene):
    setting = {"distances": distances, "normalize": normalize, "normalizeScale": 100}
    if flat_axis is not None:
        setting |= {"force2D": True, "force2Ddimension": flat_axis}
    if resampled:
        setting["resampledPixelSpacing"] = resampled
    classes = {name: [] for name in ("firstorder", "glcm", "glrlm", "glszm", "gldm", "ngtdm")}
    check_scene({"setting": setting, "imageType": image_type, "featureClass": classes}, **scene)


def check_scene(params, seed, intensities, kind, dtype, spacing, oblique):
    rng = np.random.default_rng(seed)
    direction = Rotation.random(rng=rng).as_matrix() if oblique else np.eye(3)
    grid = Grid(
        tuple(rng.integers(5, 30, 3).tolist()), np.array(spacing, float), rng.uniform(-300, 300, 3).round(1), direction
    )
    values = INTENSITIES[intensities](rng, grid.shape)
    image, mask = (
        Image((np.abs(values) if dtype == "uint16" else values).astype(dtype), grid),
        awkward_mask(rng, grid.shape, kind),
    )
    try:
        ours(reference, parse_parameters(params, "test"), image, mask)
    except (Unusable, RuntimeError):  # PyRadiomics stops if no neighbour is as far away as `distances` says
        assume(False)
    check(params, image, mask)


def test_flat_air_near_a_lesion_but_out_of_its_reach():
    grid = Grid((70, 30, 12), np.array([0.7, 0.7, 2.0]), np.zeros(3), np.eye(3))
    voxels = np.random.default_rng(0).integers(-200, 300, grid.shape).astype(np.int16)
    voxels[..., 24:] = -1024
    check(
        PARAMS["geady"] | {"setting": PARAMS["geady"]["setting"] | {"padDistance": 25}},
        Image(voxels, grid),
        phantoms.box(x=(8, 15), y=(9, 16), grid=grid),
    )


@pytest.mark.parametrize("width", [20_000, 10**7])
@pytest.mark.slow
def test_very_wide_intensity_ranges(width):
    voxels = np.random.default_rng(0).integers(-width, width, phantoms.GRID.shape).astype(np.int32)
    params = {"setting": {"binWidth": max(25, width // 800)}, "imageType": {"Original": {}, "Square": {}}}
    check(params, Image(voxels, phantoms.GRID), phantoms.box())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "params",
    [
        {
            "setting": {"binCount": 16, "voxelArrayShift": 300, "gldm_a": 2},
            "imageType": {"Original": {}, "Gradient": {}, "Exponential": {}},
        },
        {
            "setting": {
                "normalize": True,
                "normalizeScale": 100,
                "removeOutliers": 1.5,
                "resampledPixelSpacing": [1, 1, 0],
            }
        },
        {
            "setting": {
                "resegmentRange": [-1, 1],
                "resegmentMode": "sigma",
                "resampledPixelSpacing": [2, 2, 2],
                "interpolator": "sitkLinear",
            }
        },
        {"setting": {"resegmentRange": [100], "minimumROISize": 3}},
        {"setting": {"resegmentRange": [-100, 200], "resegmentShape": True, "binWidth": 7.5}},
        {
            "setting": {"force2D": True, "weightingNorm": "euclidean"},
            "imageType": {"Wavelet": {}},
            "featureClass": {"shape": [], "firstorder": [], "glcm": [], "gldm": []},
        },
        {"setting": {"distances": [1, 2], "symmetricalGLCM": False}},
        {
            "setting": {"preCrop": True, "padDistance": 2},
            "imageType": {"Wavelet": {"wavelet": "haar"}, "SquareRoot": {}},
        },
        {"imageType": {"LoG": {"sigma": [1.0, 3.0]}, "Gradient": {"gradientUseSpacing": False}}},
        {
            "imageType": {"Wavelet": {"wavelet": "db2", "level": 2}},
            "featureClass": {"firstorder": [], "glcm": ["Dissimilarity", "Idm"]},
        },
        {"imageType": {"Wavelet": {"wavelet": "sym8"}}, "featureClass": {"firstorder": None, "ngtdm": []}},
    ],
    ids=str,
)
def test_other_parameter_files(params):
    check(params, phantoms.image(), phantoms.box(x=(0, 7)))


def test_an_eight_bit_image_does_not_overflow_its_bins():
    voxels = np.random.default_rng(0).integers(0, 256, phantoms.GRID.shape)
    expected = on_whole_image(PARAMS["aerts"], as_volume(Image(voxels.astype(np.int16), phantoms.GRID)), phantoms.box())
    for engine in (reference, kernels):
        assert_equal(
            ours(engine, load_parameters("aerts"), Image(voxels.astype(np.uint8), phantoms.GRID), phantoms.box()),
            expected,
            engine,
        )


def test_two_slices_are_resampled_as_scipy_does():
    grid = Grid((24, 20, 2), np.array([0.8, 0.8, 5]), np.zeros(3), np.eye(3))
    voxels = np.random.default_rng(0).normal(size=grid.shape)
    crop = Cropper(Image(voxels, grid), load_parameters("geady")).crop(Mask.trimmed(np.ones(grid.shape, bool)))
    at = np.meshgrid(
        *((np.arange(n) + 0.5) * step - 0.5 for n, step in ((5, 0.4), (16, 1.25), (19, 1.25))), indexing="ij"
    )
    np.testing.assert_allclose(crop.voxels[:, :16, :19], ndimage.map_coordinates(voxels, at, mode="mirror"), atol=1e-8)


@pytest.mark.parametrize("engine", [reference, kernels])
def test_a_lesion_with_no_answer_gives_a_reason_not_a_nan(engine):
    blank = Image(np.zeros(phantoms.GRID.shape, np.int16), phantoms.GRID)
    with pytest.raises(Unusable, match="square image is not finite"):
        ours(engine, load_parameters("geady"), blank, phantoms.box())
    with pytest.raises(Unusable, match="grey levels"):
        ours(engine, load_parameters("aerts"), Image(phantoms.image().voxels * 1e4, phantoms.GRID), phantoms.box())


@pytest.mark.parametrize("part", ["texture", "resampling"])
def test_the_audit_passes_right_kernels_and_catches_a_wrong_one(monkeypatch, part):
    grid = replace(phantoms.GRID, size=(170, 150, 10))  # wider than the piece that is checked
    mask = Mask.trimmed(phantoms.box(y=(70, 76), x=(80, 88), grid=grid))
    case = "P1", Lesion("GTV", "GTV", 1, mask), phantoms.image(grid), load_parameters("geady")
    assert [(audit.voxels, audit.disagreements) for audit in audit_lesion(*case)] == [(144, [])]
    if part == "texture":
        right = zones.features
        monkeypatch.setattr(zones, "features", lambda *given: {name: 1.00001 * v for name, v in right(*given).items()})
    else:
        right = spline._weights
        monkeypatch.setattr(spline, "_weights", lambda *given: 1.001 * right(*given))
    assert audit_lesion(*case)[0].disagreements


def test_an_outline_of_the_body_is_refused():
    grid = Grid((40, 40, 40), np.full(3, 8.0), np.zeros(3), np.eye(3))
    cropper = Cropper(phantoms.image(grid), load_parameters("aerts"))
    assert cropper.crop(Mask.trimmed(phantoms.box(x=(0, 20), y=(0, 20), z=(0, 20), grid=grid))).mask.sum() == 20**3
    with pytest.raises(Unusable, match=r"holds 32\.8 litres.*narrow `rois`"):
        cropper.crop(Mask.trimmed(np.ones(grid.shape, bool)))


LOG = {"imageType": {"LoG": {"sigma": [1.0, 4.0]}}, "featureClass": {"firstorder": [], "glcm": []}}
WIDE = replace(phantoms.GRID, size=(90, 70, 12))


@pytest.mark.parametrize("itk_only", [True, False])
def test_a_scan_is_filtered_at_most_once_and_its_crops_are_small(monkeypatch, itk_only):
    image, calls, filtered = phantoms.image(WIDE), [], reference.filtered
    masks = [phantoms.box(x=(x, x + width), grid=WIDE) for x, width in ((0, 7), (60, 6))]
    masks.insert(1, phantoms.box((2, 3), (2, 3), (2, 3), WIDE))
    monkeypatch.setattr(reference, "filtered", lambda *given: calls.append(given[0]) or filtered(*given))
    parameters = parse_parameters(LOG, "test")
    first, tiny, last = Cropper(image, parameters).crop_each(list(map(Mask.trimmed, masks)), itk_only=itk_only)
    assert isinstance(tiny, Unusable)
    for crop, mask in ((first, masks[0]), (last, masks[2])):
        assert crop.voxels.size < image.voxels.size / 4
        found = kernels.extract(crop.voxels, crop.mask, crop.spacing, parameters, crop.filtered)
        assert_equal(found, on_whole_image(LOG, as_volume(image), mask), kernels)
    assert calls == (["LoG"] if itk_only else [])


def test_a_single_crop_needs_nothing_but_its_voxels():
    image, mask, parameters = phantoms.image(WIDE), phantoms.box(grid=WIDE), parse_parameters(LOG, "test")
    crop = Cropper(image, parameters).crop(Mask.trimmed(mask))
    found = kernels.extract(crop.voxels, crop.mask, crop.spacing, parameters)
    assert_equal(found, on_whole_image(LOG, as_volume(image), mask), kernels)


def test_a_shuffled_copy_is_filtered_as_if_in_its_scan():
    image, mask, parameters = phantoms.image(WIDE), phantoms.box(x=(0, 7), grid=WIDE), parse_parameters(LOG, "test")
    shuffled = control_copy(*Cropper(image, parameters).crop_each([Mask.trimmed(mask)]), "shuffled", 0, parameters)
    image.voxels[mask] = shuffled.voxels[shuffled.mask]
    expected = dict(reference.filtered("LoG", image.voxels, mask, WIDE.spacing, LOG["imageType"]["LoG"]))
    assert shuffled.filtered.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(shuffled.filtered[name], values[mask], atol=1e-4)  # single precision


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_a_mask_resampled_axis_by_axis_is_the_one_that_itk_gives(seed):
    """Spacings such as 3 to 2 mm make ties."""
    rng = np.random.default_rng(seed)
    direction = np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], 3)
    grid = Grid((14, 12, 9), rng.choice([0.9765625, 1.5, 3, 0.7], 3), rng.uniform(-400, 400, 3).round(2), direction)
    whole = np.zeros(grid.shape, bool)
    whole[tuple(slice(rng.integers(4), None) for _ in range(3))] = True
    whole &= rng.random(grid.shape) < 0.6
    resampler = Resampler(Image(whole.astype(np.int16), grid), {"padDistance": 3, "interpolator": "sitkLinear"}, None)
    mask, spacing = Mask.trimmed(whole), rng.choice([1.0, 2.0], 3)
    source = to_sitk(whole, grid.spacing, grid.origin, direction)
    expected = resampling._resample(source, resampler._target(mask, spacing), sitk.sitkNearestNeighbor, sitk.sitkUInt8)
    np.testing.assert_array_equal(resampler.resample(mask, spacing, itk_only=True)[1], expected)

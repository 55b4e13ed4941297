"""Both engines against PyRadiomics on real scans, as SimpleITK reads them."""

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from lesionwise.features import kernels, reference
from lesionwise.features.parameters import load_parameters, parse_parameters
from lesionwise.features.resampling import Resampler
from lesionwise.imaging.geometry import Grid, Image, bounding_box
from tests.extraction import assert_equal, on_whole_image, ours
from tests.paths import PRESETS
from tests.phantoms import Read


def by_simpleitk(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder / "image")))


def only_lesion(folder):
    found = Read(folder, pet_values="stored")
    return found.scans[0].image, next(iter(found.masks.values()))


@pytest.mark.parametrize(("preset", "count"), [("geady", 1218), ("aerts", 431)])
@pytest.mark.parametrize(
    "case", ["nsclc_LUNG1-002/dicom", "sarcoma_cohort/dicom/STS_002", "sarcoma_cohort/dicom/STS_035"]
)
@pytest.mark.slow
def test_features_equal_pyradiomics_on_the_whole_image(unpack, case, preset, count):
    archive, _, inside = case.partition("/")
    folder = unpack(archive) / inside
    image, mask = only_lesion(folder)
    expected = on_whole_image(PRESETS / f"{preset}.yaml", by_simpleitk(folder), mask)
    assert len(expected) == count
    for engine in (reference, kernels):
        assert_equal(ours(engine, load_parameters(preset), image, mask), expected, engine)


NORMALISED = {"normalize": True, "normalizeScale": 100, "binWidth": 5, "voxelArrayShift": 300}


@pytest.mark.parametrize(
    ("case", "setting", "sigma"),
    [
        ("ibsi_STS_002_CT", {"distances": [1, 2]}, [1.0, 3.0]),
        ("ibsi_STS_002_MR_T1", NORMALISED | {"resampledPixelSpacing": [2, 2, 2]}, [2.0, 5.0]),
        ("ibsi_STS_002_MR_T1", NORMALISED | {"force2D": True}, []),
        ("ibsi_STS_002_PET", {"resampledPixelSpacing": [3, 3, 3], "binWidth": 0.25}, [4.0]),
    ],
    ids=["CT with LoG", "normalised MR", "2D MR", "PET"],
)
@pytest.mark.slow
def test_users_settings_need_no_help_from_pyradiomics(unpack, monkeypatch, case, setting, sigma):
    folder = unpack(case) / "dicom"
    image, mask = only_lesion(folder)
    params = {
        "setting": setting,
        "imageType": {"Original": {}, "Wavelet": {}} | ({"LoG": {"sigma": sigma}} if sigma else {}),
        "featureClass": {name: [] for name in ("shape", "firstorder", "glcm", "glrlm", "glszm", "gldm", "ngtdm")},
    }
    parameters, expected = parse_parameters(params, "test"), on_whole_image(params, by_simpleitk(folder), mask)
    assert "original_glcm_MCC" in expected
    monkeypatch.delattr(reference, "class_features")
    monkeypatch.delattr(reference, "filtered")
    monkeypatch.delattr(Resampler, "_itk_image")
    assert_equal(ours(kernels, parameters, image, mask), expected, kernels)


@pytest.mark.parametrize("preset", ["geady", "aerts"])
@pytest.mark.parametrize("corner", ["first", "last"])
@pytest.mark.slow
def test_a_real_lesion_that_touches_three_edges(unpack, preset, corner):
    folder = unpack("sarcoma_cohort") / "dicom" / "STS_002"
    _, mask = only_lesion(folder)
    cut = tuple(
        slice(side.start + 3, None) if corner == "first" else slice(side.stop - 3) for side in bounding_box(mask)
    )
    volume, mask = by_simpleitk(folder)[cut[::-1]], mask[cut]
    geometry = np.array(volume.GetSpacing()), np.array(volume.GetOrigin()), np.reshape(volume.GetDirection(), (3, 3))
    image = Image(sitk.GetArrayFromImage(volume), Grid(volume.GetSize(), *geometry))
    expected = on_whole_image(PRESETS / f"{preset}.yaml", volume, mask)
    for engine in (reference, kernels):
        assert_equal(ours(engine, load_parameters(preset), image, mask), expected, engine)


def test_lung1_002_matches_the_features_published_with_it(unpack):
    case = unpack("nsclc_LUNG1-002")
    published = pd.read_csv(case / "reference" / "ORAW_LUNG1-002_GTV-1.csv").filter(regex="^original_").iloc[0]
    found = ours(kernels, parse_parameters({"setting": {"binWidth": 25}}, "defaults"), *only_lesion(case / "dicom"))
    assert len(published) == 107
    np.testing.assert_allclose(pd.Series(found)[published.index], published, rtol=1e-9)


@pytest.mark.parametrize(
    "case", ["sts_raw_STS_001_MR_oblique", "sts_raw_STS_001_PET", "ibsi1_ct_phantom", "ibsi_STS_002_MR_T1"]
)
def test_the_image_is_simpleitks_bit_for_bit(unpack, case):
    image, _ = only_lesion(unpack(case) / "dicom")
    volume, grid = by_simpleitk(unpack(case) / "dicom"), image.grid
    np.testing.assert_array_equal(image.voxels, sitk.GetArrayFromImage(volume), strict=True)
    assert (
        *grid.spacing,
        *grid.origin,
        *grid.direction.ravel(),
    ) == volume.GetSpacing() + volume.GetOrigin() + volume.GetDirection()

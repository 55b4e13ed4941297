"""The PET measures, against IBSI's reference values and cases worked by hand."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lesionwise.cohort.lesions import LesionTable
from lesionwise.features.centred_resampling import resample
from lesionwise.features.uptake import global_peak, measure_uptake
from lesionwise.imaging.geometry import Grid, Image, Mask
from lesionwise.imaging.volumes.reading import read_volume
from tests.phantoms import Read


def ibsi_peak(unpack, configuration):
    table = pd.read_csv(unpack("ibsi1_reference_values") / f"ibsi_1_{configuration}.csv", sep=";", index_col="tag")
    value, tolerance = table.loc["loc_peak_glob"]
    return pytest.approx(value, abs=tolerance or 0.005)  # a value with no tolerance is given to three figures


def test_the_peak_is_ibsis_global_intensity_peak(unpack):
    image, mask = (read_volume(unpack("ibsi1_digital_phantom") / f"{n}.nii.gz", n).image for n in ("image", "mask"))
    assert global_peak(image, Mask.trimmed(mask.voxels > 0)) == ibsi_peak(unpack, "dig_phantom")
    found = Read(unpack("ibsi1_ct_phantom") / "dicom")
    image, mask = found.scans[0].image, found.masks["GTV-1"]
    resegmented = mask & (image.voxels >= -500) & (image.voxels <= 400)
    assert global_peak(image, Mask.trimmed(resegmented)) == ibsi_peak(unpack, "chest_config_a")
    voxels, mask = resample(image, Mask.trimmed(mask), np.full(3, 2.0), order=1, margin=4, rounds=True)
    image = Image(voxels, Grid(voxels.shape[::-1], np.full(3, 2.0), np.zeros(3), np.eye(3)))
    resegmented = mask & (image.voxels >= -1000) & (image.voxels <= 400)
    assert global_peak(image, Mask.trimmed(resegmented)) == ibsi_peak(unpack, "chest_config_c")


@settings(max_examples=25)
@given(st.tuples(*[st.floats(1, 8)] * 3), st.integers(0, 1000))
def test_the_peak_equals_a_search_of_every_ball(spacing, seed):
    rng, grid = np.random.default_rng(seed), Grid((9, 8, 7), np.array(spacing), np.zeros(3), np.eye(3))
    voxels, mask = rng.uniform(0, 9, grid.shape), np.zeros(grid.shape, bool)
    mask[tuple(rng.integers(0, grid.shape, (3, 3)).T)] = True
    points = grid.to_points(np.argwhere(np.ones(grid.shape))[:, ::-1])
    balls = [4 / 3 * np.pi * np.linalg.norm(points - centre, axis=1) ** 3 <= 1000 for centre in points[mask.ravel()]]
    expected = max(voxels.ravel()[ball].mean() for ball in balls)
    assert global_peak(Image(voxels, grid), Mask.trimmed(mask)) == pytest.approx(expected)


def test_a_lesion_worked_by_hand():
    """Voxels of 0.125 ml. The ball takes a voxel and its six neighbours, and a hotter one lies outside the lesion."""
    grid = Grid((7, 3, 3), np.full(3, 5.0), np.zeros(3), np.eye(3))
    voxels, mask = np.zeros(grid.shape), np.zeros(grid.shape, bool)
    voxels[1, 1], mask[1, 1, 1:5] = [0, 10, 5, 4, 1, 0, 30], True
    expected = {"suv_max": 10, "suv_peak": 19 / 7, "suv_mean": 5, "mtv_ml": 0.25, "tlg": 2.5}
    assert asdict(measure_uptake(Image(voxels, grid), Mask.trimmed(mask))) == pytest.approx(expected)
    assert measure_uptake(Image(0 * voxels, grid), Mask.trimmed(mask)).mtv_ml == 0


def test_a_patients_totals_and_spread():
    lesions = pd.DataFrame(
        [("A", 0, 0, 0, 2, 10), ("B", 9, 9, 9, 1, 3), ("A", 3, 4, 12, 7, 20), ("A", 1, 1, 1, 3, 5)],
        columns=["patient_id", "centroid_x", "centroid_y", "centroid_z", "suv_max", "tlg"],
    )

    def burden(rows):
        return LesionTable(rows.assign(volume_mm3=1.0)).burden().drop(columns=["lesions", "total_volume_mm3"])

    assert burden(lesions).to_dict("index") == {
        "A": {"dmax_mm": 13, "suv_max": 7, "total_tlg": 35},
        "B": {"dmax_mm": 0, "suv_max": 1, "total_tlg": 3},
    }
    assert burden(lesions.assign(tlg=[1, 2, np.nan, 4]))["total_tlg"].isna().tolist() == [True, False]

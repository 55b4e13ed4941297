"""Tilted and unevenly spaced slices, against an ellipsoid whose volume and centre are known."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from lesionwise.imaging.dicom.stack import Stack
from lesionwise.imaging.geometry import Grid
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import ellipsoid
from tests.phantoms import GRID, Read, box, ct, image, structures

RADII = np.array([11.0, 9.0, 17.0])
SLOPE = np.array([3.0, -2.0, 4.0])  # of the intensity, which a linear blend keeps


def scan_of_an_ellipsoid(depths, lean, centre, direction, kind):
    """Slices at `depths` along the normal, each moved `lean` times that far along its columns."""
    slices, masks, contours = [], [], []
    for number, depth in enumerate(depths):
        grid = Grid((36, 64, 1), np.array([0.9, 1.1, 3]), direction @ [-16, lean * depth - 35, depth], direction)
        points = grid.to_points(np.indices(grid.size).T.astype(float))
        (dataset,) = dicom.ct_series("P1", dicom.Image(np.round((points - centre) @ SLOPE), grid))
        dataset.SOPInstanceUID = dicom.make_uid(number)
        slices.append(dataset)
        masks.append(ellipsoid(grid, centre, RADII))
        contours += dicom.outline(masks[-1], grid)
    if kind == "SEG":
        return [*slices, dicom.seg(slices, [("GTV", np.concatenate(masks))])]
    return [*slices, dicom.rtstruct(slices, [("GTV", contours)])]


STEPS = {
    "even": lambda rng: np.full(20, 3.0),
    "3 and 6 mm": lambda rng: rng.permutation([3.0] * 10 + [6.0] * 5),
    "one missing": lambda rng: rng.permutation([3.0] * 18 + [6.0]),
    "two blocks": lambda rng: np.array([2.0] * 14 + [5.0] * 6),
    "any": lambda rng: rng.uniform(2, 4, 20).round(2),
}


@pytest.mark.parametrize("kind", ["RTSTRUCT", "SEG"])
@pytest.mark.parametrize("steps", STEPS)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), degrees=st.sampled_from([0, -25, -8, 3, 17]))
@pytest.mark.slow
def test_volume_and_centroid_survive_tilt_and_uneven_steps(kind, steps, seed, degrees):
    rng = np.random.default_rng(seed)
    depths = np.cumsum([0, *STEPS[steps](rng)])
    direction = Rotation.random(rng=rng).as_matrix()
    centre = direction @ rng.uniform(-2, 2, 3)
    datasets = scan_of_an_ellipsoid(depths - depths[-1] / 2, np.tan(np.radians(degrees)), centre, direction, kind)
    with tempfile.TemporaryDirectory() as folder:
        found = Read(Path(folder), datasets)
    volume, mean, centroid = found.measure()
    # Sections 6 mm apart themselves miss an ellipsoid this long by up to 3%.
    assert volume == pytest.approx(4 / 3 * np.pi * RADII.prod(), rel=0.04)
    assert np.linalg.norm(centroid - centre) < 0.8
    assert mean == pytest.approx((centroid - centre) @ SLOPE, abs=0.55 * np.linalg.norm(SLOPE))
    codes = {note.code for note in found.lesions["GTV"].notes}
    assert ("tilt_corrected" in codes, "uneven_slices" in codes) == (degrees != 0, steps != "even")
    assert codes <= {"tilt_corrected", "uneven_slices"}


@pytest.mark.parametrize("lean", [0.5, -0.625, 1.9])
def test_tilt_changes_no_value_in_a_lesion(tmp_path, lean):
    slices = ct()
    for index, dataset in enumerate(slices):
        dataset.ImagePositionPatient[1] += lean * index
    found = Read(tmp_path, [*slices, dicom.seg(slices, [("GTV", box())])])
    np.testing.assert_array_equal(found.scans[0].image.voxels[found.masks["GTV"]], image().voxels[box()])


@pytest.mark.parametrize("encode", [structures, dicom.seg])
@pytest.mark.parametrize("lost", [2, 3, 4, 7])
def test_a_missing_slice_is_bridged_and_the_mask_keeps_what_was_drawn(tmp_path, encode, lost):
    slices, mask = ct(), box() | box(z=(4, 5), x=(5, 15))
    found = Read(tmp_path, [encode(slices, [("GTV", mask)]), *slices[:lost], *slices[lost + 1 :]])
    expected = image().voxels.copy()
    expected[lost] = np.round(expected[[lost - 1, lost + 1]].mean(axis=0))
    np.testing.assert_array_equal(found.scans[0].image.voxels, expected, strict=True)
    np.testing.assert_array_equal(found.masks["GTV"], mask)
    assert {note.code for note in found.lesions["GTV"].notes if note.is_doubt} == {"missing_slices", "uneven_slices"}


@pytest.mark.parametrize("encode", [structures, dicom.seg])
def test_only_a_wide_gap_at_a_lesion_excludes(tmp_path, encode):
    slices = ct()
    rois = [("A", box(z=(0, 2))), ("B", box(z=(4, 9)))]
    datasets = [encode(slices, rois), *slices[:5], *slices[7:]]
    assert "a gap of 9 mm is too wide" in Read(tmp_path, datasets).whole_patient_reason
    np.testing.assert_array_equal(Read(tmp_path, rois="A").masks["A"], box(z=(0, 2)))


def test_a_lesion_wholly_on_a_missing_slice_is_lost(tmp_path):
    slices = ct()
    masks = structures(slices, {"A": box(), "B": box(z=(7, 8))})
    assert "every slice" in Read(tmp_path, [masks, *slices[:7], *slices[8:]]).whole_patient_reason


def test_a_regular_stack_keeps_its_grid():
    assert Stack.at(GRID.to_points(np.outer(np.arange(10) + 0.05, [0, 0, 1])), GRID).grid is GRID

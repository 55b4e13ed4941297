"""Contours that cross, or do not lie one on each slice."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from scipy.spatial.transform import Rotation

from lesionwise.imaging.geometry import Grid
from lesionwise.imaging.masks.polygons import fill_union
from lesionwise.synthetic import dicom
from tests.phantoms import Read, box, ct, polygon, structures

WIDE = Grid((44, 40, 30), np.array([0.9, 1.0, 1.5]), np.array([-19.0, -20.0, -22.0]), np.eye(3))
CENTRE, RADIUS = np.array([0.4, -0.7, 0.3]), 14.0
TURN = np.linspace(0, 2 * np.pi, 60, endpoint=False)
CIRCLE = np.column_stack([np.cos(TURN), np.sin(TURN)])


def sphere(heights, degrees=0):
    axes = Rotation.from_rotvec(np.array([0.8, 0.6, 0]) * degrees, degrees=True).as_matrix()
    rings = [np.c_[CIRCLE * np.sqrt(RADIUS**2 - h**2), np.full(60, h)] for h in heights if abs(h) < RADIUS]
    return [ring @ axes.T + CENTRE for ring in rings]


@pytest.mark.parametrize(
    ("first", "pitch", "degrees"),
    [(-21.55, 1.5, 0), (-21.8, 1.5, 0), (-22.3, 3, 0), (-22.3, 4.5, 0), (-20, 2.5, 0), (-20, 0.6, 0)]
    + [(-20, 2, degrees) for degrees in (2, 20, 90)],
)
def test_sections_of_a_sphere_give_its_volume_and_centre(tmp_path, first, pitch, degrees):
    slices = ct(grid=WIDE)
    found = Read(tmp_path, [*slices, dicom.rtstruct(slices, [("GTV", sphere(np.arange(first, 20, pitch), degrees))])])
    volume, _, centroid = found.measure()
    assert volume == pytest.approx(4 / 3 * np.pi * RADIUS**3, rel=0.025)
    np.testing.assert_allclose(centroid, CENTRE, atol=0.4)
    assert "interpolated" in found.notes()


def test_contours_too_far_apart_lose_the_patient(tmp_path):
    slices = ct(grid=(tall := Grid((24, 20, 10), np.array([1, 1, 5.0]), np.zeros(3), np.eye(3))))
    mask = box(z=(0, 1)) | box(z=(4, 5)) | box(z=(8, 9))
    assert "20 mm apart" in Read(tmp_path, [*slices, structures(slices, {"GTV": mask}, grid=tall)]).whole_patient_reason


@pytest.mark.parametrize("mask", [box(z=(0, 3)) | box(z=(4, 7)), box(z=(1, 2)) | box(z=(8, 9))])
def test_the_parts_of_an_roi_are_not_joined(tmp_path, mask):
    slices = ct()
    np.testing.assert_array_equal(Read(tmp_path, [*slices, structures(slices, {"GTV": mask})]).masks["GTV"], mask)


def square(low, high):
    return polygon([(low, low), (high, low), (high, high), (low, high)], 4)


@pytest.mark.parametrize(("kind", "count"), [("CLOSED_PLANAR", 100 + 64 - 9 - 9), ("CLOSEDPLANAR_XOR", 164 - 18 - 9)])
def test_crossing_outlines_are_a_union_unless_the_file_says_xor(tmp_path, kind, count):
    slices = ct()
    masks = dicom.rtstruct(slices, [("GTV", [square(0.5, 10.5), square(7.5, 15.5), square(2.5, 5.5)])])
    for contour in masks.ROIContourSequence[0].ContourSequence:
        contour.ContourGeometricType = kind
    assert Read(tmp_path, [*slices, masks]).masks["GTV"].sum() == count


@given(st.integers(0, 10**6))
def test_a_ring_with_an_island_and_a_crossing_outline_agrees_with_matplotlib(seed):
    rng = np.random.default_rng(seed)
    middle = rng.uniform(14, 16, 2)
    rings = [middle + radius * CIRCLE for radius in (12, rng.uniform(5, 11), 3)]
    crossing = middle + 12 * rng.choice(CIRCLE) + rng.uniform(1, 8) * CIRCLE
    centres = np.indices((30, 32))[::-1].reshape(2, -1).T
    outer, hole, island, other = (Outline(p).contains_points(centres).reshape(30, 32) for p in (*rings, crossing))
    found = fill_union(list(rng.permutation([*rings, crossing])), np.array([0, 0]), np.array([32, 30]))
    np.testing.assert_array_equal(found, outer & ~hole | island | other)

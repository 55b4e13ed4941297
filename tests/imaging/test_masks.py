"""From contours and segments to masks."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from scipy.spatial.transform import Rotation

from lesionwise.errors import Unusable
from lesionwise.features.cropping import Cropper
from lesionwise.features.lesions import read_patient
from lesionwise.features.parameters import load_parameters
from lesionwise.features.records import Extraction
from lesionwise.imaging.geometry import Grid, Mask
from lesionwise.imaging.masks.polygons import fill
from lesionwise.sources.folder import list_folder
from lesionwise.study import RoiRules
from lesionwise.support import limits
from lesionwise.synthetic import dicom
from tests.phantoms import GRID, Read, box, ct, image, polygon, structures, write_patient

OUTER = [(2.5, 2.5), (12.5, 2.5), (12.5, 12.5), (2.5, 12.5)]
INNER = [(5.5, 5.5), (5.5, 8.5), (8.5, 8.5), (8.5, 5.5)]
SQUARE = box((4, 5), (3, 13), (3, 13))
RING = SQUARE & ~box((4, 5), (6, 9), (6, 9))


def drawn(folder, *contours, **rules):
    slices = ct()
    return Read(folder, [*slices, dicom.rtstruct(slices, [("GTV", contours)])], **rules)


def test_a_hole_is_the_same_nested_or_as_a_keyhole(tmp_path):
    nested = drawn(tmp_path / "a", polygon(OUTER, 4), polygon(INNER, 4))
    keyhole = drawn(tmp_path / "b", polygon([*OUTER, OUTER[0], *INNER, INNER[0]], 4))
    np.testing.assert_array_equal(nested.masks["GTV"], RING)
    np.testing.assert_array_equal(keyhole.masks["GTV"], RING)


def test_vertices_are_not_rounded(tmp_path):
    found = drawn(tmp_path, polygon([(2.1, 2.9), (5.9, 2.9), (5.9, 6.1), (2.1, 6.1)], 4.3))
    np.testing.assert_array_equal(found.masks["GTV"], box((4, 5), (3, 7), (3, 6)))


@given(st.integers(0, 10**6), st.integers(3, 14))
def test_fill_agrees_with_matplotlib(seed, corners):
    points = np.random.default_rng(seed).uniform(-3, 18, (corners, 2))
    centres = np.indices((15, 16))[::-1].reshape(2, -1).T
    expected = Outline(points).contains_points(centres).reshape(15, 16)
    np.testing.assert_array_equal(fill([points], np.array([0, 0]), np.array([16, 15])), expected)


def test_degenerate_and_repeated_contours_are_skipped_and_counted(tmp_path):
    speck = polygon([(20.1, 3.1), (20.3, 3.1), (20.2, 3.4)], 5)
    found = drawn(
        tmp_path, polygon(OUTER, 4), polygon(OUTER[::-1], 4), polygon(OUTER[:2], 5), polygon(OUTER[:1], 6), speck
    )
    np.testing.assert_array_equal(found.masks["GTV"], SQUARE)
    assert "3 open, repeated or degenerate" in found.notes()


def test_contours_on_a_finer_grid_do_not_cancel(tmp_path):
    found = drawn(tmp_path, polygon(OUTER, 3.9), polygon(OUTER, 4.3))
    np.testing.assert_array_equal(found.masks["GTV"], SQUARE)
    assert "nearest" in found.notes()


def test_one_contour_across_the_slices_is_refused(tmp_path):
    coronal = GRID.to_points(np.array([(2, 5, 1), (9, 5, 1), (9, 5, 7), (2, 5, 7)], float))
    assert "do not lie in the image's slices" in drawn(tmp_path, coronal).reason


def test_a_lesion_over_the_edge_is_clipped_and_one_outside_is_excluded(tmp_path):
    over = drawn(tmp_path / "a", *(polygon([(-5, -5), (2.5, -5), (2.5, 1.5), (-5, 1.5)], z) for z in (-1, 0)))
    np.testing.assert_array_equal(over.masks["GTV"], box((0, 1), (0, 2), (0, 3)))
    assert "clipped" in over.notes()
    assert "outside the image" in drawn(tmp_path / "b", polygon(OUTER, -2)).reason


def test_too_many_contour_points_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CONTOUR_POINTS", 3)
    assert "past the limit" in drawn(tmp_path, polygon(OUTER, 4)).reason


@pytest.mark.parametrize("encode", [structures, dicom.seg])
def test_an_empty_roi_is_reported_and_the_others_keep_their_numbers(tmp_path, encode):
    slices, rois = ct(), [("A", box()), ("B", box(z=(0, 0))), ("C", box(z=(7, 9)))]
    found = Read(tmp_path, [*slices, encode(slices, rois)])
    assert [(lesion.name, lesion.number) for lesion in found.lesions.values()] == [("A", 1), ("C", 3)]
    assert (found.exclusions[0].lesion, "empty" in found.reason) == ("B", True)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_kinds_of_seg_with_omitted_frames(tmp_path, kind):
    slices, gappy = ct(), box(z=(1, 2)) | box(z=(4, 5)) | box(z=(7, 8))
    found = Read(tmp_path, [*slices, dicom.seg(slices, [("A", gappy), ("B", box(x=(15, 20)))], kind=kind)])
    assert list(found.masks) == ["A", "B"]
    np.testing.assert_array_equal(found.masks["A"], gappy)
    np.testing.assert_array_equal(found.masks["B"], box(x=(15, 20)))


@pytest.mark.parametrize("size", [(23, 21, 10), (22, 21, 10)])
def test_binary_frames_that_do_not_start_on_a_byte(tmp_path, size):
    grid = Grid(size, GRID.spacing, GRID.origin, GRID.direction)
    slices, mask = ct(grid=grid), box(x=(5, 23), y=(4, 21), grid=grid)
    np.testing.assert_array_equal(Read(tmp_path, [*slices, dicom.seg(slices, [("GTV", mask)])]).masks["GTV"], mask)


def test_a_fraction_is_inside_from_one_half(tmp_path):
    slices = ct()
    segmentation = dicom.seg(slices, [("GTV", box())], kind="FRACTIONAL")
    values = np.where(segmentation.pixel_array > 0, 128, 127).astype(np.uint8)
    segmentation.PixelData = values.tobytes()
    np.testing.assert_array_equal(Read(tmp_path, [*slices, segmentation]).masks["GTV"], box())


def test_overlapping_segments_stay_whole_and_repeated_names_stay_apart(tmp_path):
    slices, rois = ct(), [("Tumor/1", box()), ("Tumor/1", box(x=(8, 16))), ("copy", box())]
    found = Read(tmp_path, [*slices, dicom.seg(slices, rois)])
    assert {name: mask.sum() for name, mask in found.masks.items()} == {"Tumor/1 #1": 105, "Tumor/1 #2": 120}
    assert "overlaps Tumor/1 #2" in found.notes("Tumor/1 #1")
    assert found.reason == "a copy of Tumor/1 #1 (Dice 1.00)"


def seg_on(grid, mask, slices):
    """A SEG on a grid of its own, which refers to `slices` by series alone."""
    segmentation = dicom.seg(ct(series="elsewhere", grid=grid), [("GTV", mask)])
    segmentation.ReferencedSeriesSequence[0].SeriesInstanceUID = slices[0].SeriesInstanceUID
    for frame in segmentation.PerFrameFunctionalGroupsSequence:
        del frame.DerivationImageSequence
    return segmentation


def test_a_mirrored_seg_of_the_same_shape_is_mapped_through_patient_space(tmp_path):
    slices = ct()
    mirrored = Grid(GRID.size, GRID.spacing, GRID.to_points(np.array([0, 19, 9])), np.diag([1.0, -1, -1]))
    found = Read(tmp_path, [*slices, seg_on(mirrored, box()[::-1, ::-1], slices)])
    np.testing.assert_array_equal(found.masks["GTV"], box())


def test_a_sagittal_seg(tmp_path):
    slices = ct()
    sagittal = Grid((20, 10, 24), GRID.spacing[[1, 2, 0]], GRID.origin, np.eye(3)[:, [1, 2, 0]])
    found = Read(tmp_path, [*slices, seg_on(sagittal, box().transpose(2, 0, 1), slices)])
    np.testing.assert_array_equal(found.masks["GTV"], box())


@pytest.mark.parametrize("scale", [0.5, 2])
def test_a_seg_at_another_resolution(tmp_path, scale):
    slices, mask = ct(), box((2, 6), (4, 10), (6, 12))
    size = tuple(int(n / scale) for n in GRID.size)
    other = Grid(size, GRID.spacing * scale, GRID.to_points(np.full(3, (scale - 1) / 2)), np.eye(3))
    voxels = mask[::2, ::2, ::2] if scale == 2 else np.kron(mask, np.ones((2, 2, 2), bool))
    found = Read(tmp_path, [*slices, seg_on(other, voxels, slices)])
    np.testing.assert_array_equal(found.masks["GTV"], mask)
    assert "another grid" in found.notes()


@pytest.mark.parametrize("declares_step", [True, False])
def test_thick_seg_frames_on_every_third_slice_fill_the_slices_between(tmp_path, declares_step):
    slices, mask = ct(), box(z=(0, 9))
    coarse = Grid((*GRID.size[:2], 3), GRID.spacing * [1, 1, 3], GRID.to_points(np.array([0, 0, 1])), np.eye(3))
    segmentation = seg_on(coarse, mask[1::3], slices)
    if declares_step:
        for frame, on in zip(segmentation.PerFrameFunctionalGroupsSequence, slices[1::3], strict=True):
            source = dicom.item(ReferencedSOPInstanceUID=on.SOPInstanceUID)
            frame.DerivationImageSequence = [dicom.item(SourceImageSequence=[source])]
    else:
        segmentation.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop("SpacingBetweenSlices", None)
    np.testing.assert_array_equal(Read(tmp_path, [*slices, segmentation]).masks["GTV"], mask)


def test_seg_frames_past_the_image_never_wrap(tmp_path):
    slices = ct()
    lower = Grid(GRID.size, GRID.spacing, GRID.to_points(np.array([0, 0, -4])), np.eye(3))
    found = Read(tmp_path / "a", [*slices, seg_on(lower, box(), slices)])
    np.testing.assert_array_equal(found.masks["GTV"], box(z=(0, 2)))
    assert "clipped" in found.notes()
    assert "outside the image" in Read(tmp_path / "b", [*slices, seg_on(lower, box(z=(0, 3)), slices)]).reason


def test_an_invalid_seg_fails_its_patient_alone(tmp_path):
    write_patient(tmp_path, "P2")
    slices = ct()
    segmentation = dicom.seg(slices, [("GTV", box())])
    del segmentation.PerFrameFunctionalGroupsSequence[1].PlanePositionSequence
    found = Read(tmp_path, [*slices, segmentation])
    assert (len(found.scans), found.exclusions[0].patient_id) == (1, "P1")
    assert "ImagePositionPatient" in found.reason


def test_split_components(tmp_path):
    slices = ct()
    found = Read(tmp_path, [*slices, structures(slices, {"GTV": box() | box(x=(14, 22))})], split_components=True)
    assert {name: mask.sum() for name, mask in found.masks.items()} == {"GTV [1]": 120, "GTV [2]": 105}


def test_tiny_lesions_are_excluded_and_flat_ones_flagged(tmp_path):
    rois = {
        "dot": box((1, 2), (1, 2), (1, 2)),
        "pair": box((1, 2), (5, 6), (1, 3)),
        "flat": box(z=(7, 8)),
        "GTV": box(),
    }
    write_patient(tmp_path, "P1", rois)
    extraction = Extraction(RoiRules(), load_parameters("geady"))
    record, _ = read_patient(list_folder(str(tmp_path), extraction.rules).patients[0], extraction)
    assert {lesion.lesion: [note.code for note in lesion.notes] for lesion in record.lesions[2:]} == {
        "flat": ["single_slice"],
        "GTV": [],
    }
    assert [(own.lesion, "too small" in own.failure) for own in record.lesions[:2]] == [("dot", True), ("pair", True)]


def test_a_lesion_that_resampling_shrinks_to_nothing_is_excluded():
    fine = Grid((24, 20, 10), np.full(3, 0.2), np.zeros(3), np.eye(3))
    with pytest.raises(Unusable, match="too small after resampling"):
        Cropper(image(fine), load_parameters("geady")).crop(Mask.trimmed(box((3, 5), (4, 6), (5, 7))))


@settings(max_examples=40)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["RTSTRUCT", "BINARY", "FRACTIONAL", "LABELMAP"]),
    st.booleans(),
    st.booleans(),
)
def test_volume_and_centroid_survive_any_orientation_order_and_encoding(seed, kind, oblique, backwards):
    rng = np.random.default_rng(seed)
    turn = Rotation.random(rng=rng) if oblique else Rotation.create_group("O")[rng.integers(24)]
    # Reversing the third axis stacks the slices against their normal.
    direction = turn.as_matrix().round(12) * [1, 1, -1 if backwards else 1]
    grid = Grid((14, 11, 7), rng.uniform(0.5, 4, 3).round(3), rng.uniform(-500, 500, 3).round(3), direction)
    mask, slices = rng.random(grid.shape) < 0.4, ct(grid=grid)
    masks = (
        structures(slices, {"GTV": mask}, grid=grid)
        if kind == "RTSTRUCT"
        else dicom.seg(slices, [("GTV", mask)], kind=kind)
    )
    with tempfile.TemporaryDirectory() as folder:
        found = Read(Path(folder), [*slices, masks])
    read, inside = found.scans[0].image, found.masks["GTV"]
    assert inside.sum() == mask.sum()
    assert read.grid.spacing.prod() == pytest.approx(grid.spacing.prod())
    centroids = [g.to_points(np.argwhere(m)[:, ::-1]).mean(axis=0) for g, m in ((read.grid, inside), (grid, mask))]
    np.testing.assert_allclose(*centroids, atol=1e-4)
    assert read.voxels[inside].sum() == image(grid).voxels[mask].sum()

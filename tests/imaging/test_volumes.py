"""Volumes and label maps. The files are synthetic, and nibabel or SimpleITK writes them."""

import gzip
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from lesionwise.errors import Unusable
from lesionwise.imaging.geometry import to_sitk
from lesionwise.imaging.volumes.labelmaps import LabelChoice, find_segments
from lesionwise.imaging.volumes.overlay import check_blanks, place_segment
from lesionwise.imaging.volumes.reading import read_volume
from tests.phantoms import GRID, box, image, whole
from tests.volumes import itk, slicer

CT = image().voxels
BALL = np.linalg.norm(np.indices(GRID.shape).T - [5, 10, 12], axis=-1).T < 4.2
LABELS = (box() + 2 * box(z=(7, 9))).astype(np.uint8)
AFFINE = np.array([[-0.8, 0, 0, 10], [0, -1.25, 0, -5], [0, 0, 3, 100], [0, 0, 0, 1]])  # GRID, in RAS


def nifti(path, voxels, sform=AFFINE, qform=None, code=2, kind=nibabel.Nifti1Image, dtype=None, unit="mm"):
    file = kind(voxels.T, None, dtype=dtype or voxels.dtype)
    file.header.set_xyzt_units(unit)
    file.header.set_qform(qform, 0 if qform is None else 1)
    file.header.set_sform(sform, 0 if sform is None else code)
    nibabel.save(file, path)
    return path


def moved(affine, by):
    return nibabel.affines.from_matvec(np.eye(3), by) @ affine


def lesions(scan, mask, **choice):
    scan, mask = read_volume(scan, "image"), read_volume(mask, "mask")
    segments = find_segments(mask, scan, LabelChoice(**choice))
    placed = [place_segment(segment, mask, scan) for segment in segments]
    return scan.image, {lesion.name: lesion.noted(*check_blanks(scan, lesion.mask)[1]) for lesion in placed}


def masks(scan, mask, **choice):
    return {name: whole(lesion.mask) for name, lesion in lesions(scan, mask, **choice)[1].items()}


VARIANTS = [
    "sform", "qform", "both", "stale qform", "mask from the qform", "template sform", "not square", "sheared",
    "sheared with qform", "metres", "version 2", "one of four dimensions", "scaled", "reoriented", "cropped",
]  # fmt: skip


@pytest.mark.parametrize("variant", VARIANTS)
@settings(max_examples=8)
@given(
    angles=st.tuples(*[st.integers(-170, 170)] * 3),
    spacing=st.tuples(*[st.floats(0.5, 4)] * 3),
    origin=st.tuples(*[st.floats(5, 300)] * 3),
    handed=st.sampled_from([1, -1]),
    tilt=st.floats(0.05, 0.5),
)
def test_volume_and_centroid_survive_the_header(variant, angles, spacing, origin, handed, tilt):
    axes = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * [1, 1, handed]
    skew = np.eye(3)
    skew[1, 2] = tilt if "sheared" in variant else 0
    skew[0, 1] = 3e-4 if variant == "not square" else 0
    true = nibabel.affines.from_matvec(axes @ skew * spacing, origin)
    stale = moved(true, [8, -6, 5])
    header = {
        "qform": {"sform": None, "qform": true},
        "both": {"qform": true},
        "sheared with qform": {"qform": true},
        "stale qform": {"qform": stale},
        "mask from the qform": {"qform": stale},
        "template sform": {"sform": np.diag([1.2, 1.1, 0.9, 1]) @ stale, "qform": true, "code": 4},
        "metres": {"sform": np.diag([1e-3, 1e-3, 1e-3, 1]) @ true, "unit": "meter"},
        "version 2": {"kind": nibabel.Nifti2Image},
    }.get(variant, {})
    header = {"sform": true} | header
    scan, labels, own = CT, BALL.astype(np.uint8), header
    if variant in ("stale qform", "mask from the qform"):
        own = {"sform": true if variant == "stale qform" else stale}
    elif variant == "one of four dimensions":
        scan, labels = scan[np.newaxis], labels[np.newaxis]
    elif variant == "scaled":
        labels, own = labels * 1.0, header | {"dtype": np.int16}
    elif variant == "reoriented":
        turned = nibabel.Nifti1Image(labels.T, true).as_reoriented(np.array([[2, -1], [0, 1], [1, -1]]))
        labels, own = np.asarray(turned.dataobj).T, {"sform": turned.affine}
    elif variant == "cropped":
        labels, own = labels[1:, 3:, 5:], {"sform": true @ moved(np.eye(4), [5, 3, 1])}
    with tempfile.TemporaryDirectory() as folder:
        read, found = lesions(nifti(Path(folder, "i.nii"), scan, **header), nifti(Path(folder, "m.nii"), labels, **own))
    mask, grid = found["1"].mask, read.grid
    np.testing.assert_allclose(grid.direction.T @ grid.direction, np.eye(3), atol=1e-4)
    assert mask.count * grid.spacing.prod() == pytest.approx(BALL.sum() * abs(np.linalg.det(true)), rel=1e-5)
    assert sorted(read.voxels[mask.box][mask.voxels]) == sorted(CT[BALL])
    centroid = grid.to_points((np.argwhere(mask.voxels).mean(axis=0) + mask.start)[::-1])
    expected = nibabel.affines.apply_affine(true, np.argwhere(BALL.T).mean(axis=0)) * [-1, -1, 1]
    # A sheared slice moves by whole pixels.
    assert np.linalg.norm(centroid - expected) < (spacing[1] / 2 if "sheared" in variant else 0.01)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "int32", "float32", "float64", "scaled", "big-endian"])
@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "nrrd", "nhdr", "mha", "mhd"])
def test_an_ordinary_file_is_exactly_what_simpleitk_reads(tmp_path, suffix, dtype):
    path, axes = tmp_path / f"scan.{suffix}", Rotation.from_euler("xyz", [0.1, 0.2, 0.3]).as_matrix()
    if dtype in ("scaled", "big-endian"):
        header = nibabel.Nifti1Header(endianness=">" if dtype == "big-endian" else "<")
        nibabel.save(nibabel.Nifti1Image(CT.T * 0.37, AFFINE, header, dtype=np.int16), tmp_path / "source.nii")
        if "nii" in suffix:
            nibabel.save(nibabel.load(tmp_path / "source.nii"), path)
        else:
            sitk.WriteImage(sitk.ReadImage(tmp_path / "source.nii"), path)
    else:
        sitk.WriteImage(to_sitk(np.abs(CT * 0.37).astype(dtype), GRID.spacing, GRID.origin / 7, axes), path)
    expected = sitk.ReadImage(path)
    for found in (read_volume(path, "image").image, read_volume(expected, "image").image):
        np.testing.assert_array_equal(found.voxels, sitk.GetArrayFromImage(expected), strict=True)
        assert tuple(found.grid.spacing) == expected.GetSpacing()
        assert tuple(found.grid.origin) == expected.GetOrigin()
        assert tuple(found.grid.direction.ravel()) == expected.GetDirection()


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "packed.nrrd", "a.mha", "packed.mha"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.99])
def test_a_file_cut_short_is_refused(tmp_path, name, kept):
    sitk.WriteImage(itk(CT), path := tmp_path / name, useCompression="packed" in name)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(Unusable, match="truncated" if kept else "zero bytes"):
        read_volume(path, "mask")


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
@pytest.mark.parametrize("from_end", [20, 300, 3000])
def test_damage_inside_compressed_voxels_is_refused(tmp_path, name, from_end):
    sitk.WriteImage(itk(CT), path := tmp_path / name, useCompression=True)
    content = bytearray(path.read_bytes())
    content[-from_end] ^= 0x10
    path.write_bytes(content)
    with pytest.raises(Unusable, match="damaged"):
        read_volume(path, "image")


def test_a_nifti_is_read_whether_or_not_its_name_says_gzip(tmp_path):
    plain = nifti(tmp_path / "plain.nii", CT).read_bytes()
    for name, content in {"a.nii.gz": plain, "b.NII": gzip.compress(plain)}.items():
        (tmp_path / name).write_bytes(content)
        np.testing.assert_array_equal(read_volume(tmp_path / name, "image").image.voxels, CT)


def test_several_volumes_or_colours_are_refused(tmp_path):
    with pytest.raises(Unusable, match="holds 2 volumes"):
        read_volume(nifti(tmp_path / "two.nii", np.stack([CT, CT])), "image")
    with pytest.raises(Unusable, match="colour"):
        read_volume(sitk.Compose([itk(LABELS)] * 3), "image")
    np.testing.assert_array_equal(read_volume(sitk.JoinSeries([itk(CT)]), "image").image.voxels, CT)


def test_nan_refuses_a_lesion_that_holds_it_and_flags_one_beside_it(tmp_path):
    def with_nan(at):
        voxels = CT.astype(np.float32)
        voxels[at] = np.nan
        return lesions(nifti(tmp_path / "nan.nii", voxels), itk(box()))

    with pytest.raises(Unusable, match="NaN or infinite in 1 of the lesion's 105"):
        with_nan((4, 5, 6))
    assert [note.code for note in with_nan((4, 5, 4))[1]["1"].notes] == ["near_nan"]
    read, found = with_nan((9, 19, 23))
    assert (found["1"].notes, read.voxels[9, 19, 23]) == ((), 0)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (CT * BALL, "negative values"),
        (np.abs(CT) * BALL, "scattered"),
        (np.where(BALL, CT, -1024).astype(np.int16), "negative values"),
        (-BALL.astype(np.int8), "negative values"),
        (ndimage.gaussian_filter(BALL * 1.0, 1), "fractions"),
        (ndimage.gaussian_filter(BALL * 255.0, 0.7).astype(np.uint8), "soft edge"),
        (ndimage.gaussian_filter(box(z=(2, 8), y=(2, 18), x=(2, 22)) * 255.0, 0.5).astype(np.uint8), "soft edge"),
        (ndimage.shift(box() * 255.0, [0, 0, 0.5], order=1).astype(np.uint8), "soft edge"),
        (np.rint(ndimage.shift(BALL * 2.0, [0.4, 0.3, 0.5], order=1)), "linear resampling"),
        (ndimage.shift(box() * 3.0, [0.5, 0, 0], order=1).astype(np.uint8), "linear resampling"),
        (~box(), "surrounds all the rest"),
        (box() + np.uint8(1), "surrounds all the rest"),
        (np.zeros(GRID.shape, np.uint8), "empty"),
    ],
)
def test_a_mask_that_is_not_a_label_map_is_refused(labels, cause):
    with pytest.raises(Unusable, match=cause):
        lesions(itk(CT), itk(labels))


def test_smooth_intensities_are_known_by_the_image():
    smooth = (1 + np.indices(GRID.shape)[2] // 4).astype(np.int16)
    with pytest.raises(Unusable, match="the image's intensities"):
        lesions(itk(smooth), itk(smooth * BALL))


def test_a_chosen_label_must_itself_be_an_outline():
    soft = ndimage.gaussian_filter(BALL * 255.0, 0.7).astype(np.uint8)
    with pytest.raises(Unusable, match="soft edge"):
        lesions(itk(CT), itk(soft), label=1)
    np.testing.assert_array_equal(masks(itk(CT), itk(box() + np.uint8(1)), label=2)["2"], box())


@pytest.mark.parametrize("background", [0, -1, -1024, np.nan])
def test_the_background_is_never_a_lesion(background):
    found = masks(itk(CT), itk(np.where(LABELS, LABELS, np.float32(background))))
    assert list(found) == ["1", "2"]
    np.testing.assert_array_equal(found["1"], box())


def test_neighbours_and_an_organ_round_a_lesion_are_not_a_rim():
    node = box(z=(6, 7), y=(5, 7), x=(6, 9))
    assert list(masks(itk(CT), itk((node + 2 * box()).astype(np.uint8)))) == ["1", "2"]
    organ = box(z=(2, 8), y=(3, 15), x=(4, 13))
    assert list(masks(itk(CT), itk(organ.astype(np.uint8) + box()))) == ["1", "2"]


def test_many_small_lesions_inside_an_organ_are_labels():
    labels = box(z=(1, 9), y=(1, 19), x=(1, 23)).astype(np.uint8)
    for label, (y, x) in enumerate(np.ndindex(4, 5), 2):
        labels[4, 2 + 4 * y : 4 + 4 * y, 2 + 4 * x : 4 + 4 * x] = label
    assert [mask.sum() for mask in masks(itk(CT), itk(labels)).values()][1:] == [4] * 20


@pytest.mark.parametrize(
    "affine",
    [np.eye(4), np.diag([-1, -1, 1, 1]), moved(AFFINE, [0, 0, 3]), AFFINE @ np.diag([1, 1, 0.5, 1]), None],
)
def test_the_images_shape_with_another_geometry_is_refused(tmp_path, affine):
    for labels in (LABELS, LABELS.T):
        with pytest.raises(Unusable, match="image's shape but another geometry"):
            lesions(itk(CT), nifti(tmp_path / "mask.nii", labels, affine))


def test_a_header_that_differs_by_rounding_is_the_same(tmp_path):
    found = masks(itk(CT), nifti(tmp_path / "mask.nii", LABELS, moved(AFFINE, [0.01, -0.02, 0.3])))
    np.testing.assert_array_equal(found["1"], box())


def test_a_cropped_mask_goes_by_the_form_that_it_was_drawn_on(tmp_path):
    def read(offset):
        qform = moved(AFFINE, offset)
        mask = nifti(tmp_path / "mask.nii", LABELS[2:], qform @ moved(np.eye(4), [0, 0, 2]))
        return masks(nifti(tmp_path / "scan.nii", CT, qform=qform), mask)

    np.testing.assert_array_equal(read([2, 2, 2])["1"], box())
    with pytest.raises(Unusable, match="qform and sform differ"):
        read([0, 0, 3])  # a whole slice, so the mask fits either


def test_two_voxel_sizes_are_refused_unless_one_is_a_placeholder(tmp_path):
    def spacing(sform, qform=None, pixdim=None):
        file = nibabel.load(nifti(tmp_path / "scan.nii", CT, sform, qform))
        file.header.set_zooms(pixdim or file.header.get_zooms())
        nibabel.save(file, tmp_path / "saved.nii")
        return read_volume(tmp_path / "saved.nii", "image").image.grid.spacing

    for forms in [(np.eye(4), AFFINE), (AFFINE, np.eye(4)), (np.eye(4), None, (0.8, 1.25, 3))]:
        np.testing.assert_allclose(spacing(*forms), GRID.spacing, rtol=1e-6)
    for forms in [(AFFINE, AFFINE @ np.diag([1, 1, 2, 1])), (AFFINE, None, (0.8, 1.25, 6))]:
        with pytest.raises(Unusable, match=r"0.8 x 1.25 x 3 mm.* 0.8 x 1.25 x 6 mm"):
            spacing(*forms)


def test_slicers_segments_keep_their_names_and_may_overlap(tmp_path):
    path = slicer(tmp_path / "a.seg.nrrd", [LABELS, BALL], [("Läsion", 0, 1), ("node", 0, 2), ("liver", 1, 1)])
    found = masks(itk(CT), path)
    assert list(found) == ["Läsion", "node", "liver"]
    np.testing.assert_array_equal(found["liver"], BALL)
    assert list(masks(itk(CT), path, label=1)) == ["Läsion"]
    assert list(masks(itk(CT), path, label=1, layer=1)) == ["liver"]
    assert list(masks(itk(CT), slicer(tmp_path / "one.seg.nrrd", [LABELS], [("a", 0, 1), ("b", 0, 2)]))) == ["a", "b"]
    old = masks(itk(CT), slicer(tmp_path / "old.seg.nrrd", [box(), BALL], [("a",), ("b",)]))
    np.testing.assert_array_equal(old["b"], BALL)

"""Volume files whose headers are unusual, or untrue. All are synthetic."""

import gzip
import struct
import tempfile
import tracemalloc
import zlib

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from lesionwise.errors import Unusable
from lesionwise.imaging.volumes.reading import read_volume
from tests.phantoms import GRID, image
from tests.volumes import itk

CT = image().voxels
RAW = CT.tobytes()
NRRD = """NRRD0004
type: short
dimension: 3
space: left-posterior-superior
sizes: 24 20 10
space directions: (0.8,0,0) (0,1.25,0) (0,0,3)
endian: little
space origin: (-10,5,100)
"""
META = """ObjectType = Image
NDims = 3
BinaryData = True
Offset = -10 5 100
ElementSpacing = 0.8 1.25 3
DimSize = 24 20 10
ElementType = MET_SHORT
"""


def read(folder, name, header, data, data_name=None):
    if data_name:
        (folder / data_name).parent.mkdir(exist_ok=True)
        (folder / data_name).write_bytes(data)
    (folder / name).write_bytes(header.encode() + (b"" if data_name else data))
    return read_volume(folder / name, "image").image


@pytest.mark.parametrize(
    ("name", "header", "data", "data_name"),
    [
        ("a.nhdr", NRRD + "encoding: gzip\ndata file: a.raw.gz\n", gzip.compress(RAW), "a.raw.gz"),
        ("a.nhdr", NRRD + "encoding: gz\ndatafile: ./x/a", gzip.compress(RAW[:9]) + gzip.compress(RAW[9:]), "x/a"),
        ("a.NHDR", (NRRD + "encoding: raw\ndata file: ö 1.raw\n\n").replace("\n", "\r\n"), RAW, "ö 1.raw"),
        ("a.nhdr", NRRD + "encoding: gzip\nbyte skip: -1\ndata file: a\n", gzip.compress(bytes(352) + RAW), "a"),
        ("a.nhdr", NRRD + "encoding: raw\nline skip: 1\ndata file: a\n", b"a title\n" + RAW, "a"),
        ("a.nrrd", NRRD + "encoding: ascii\n\n", " ".join(map(str, CT.ravel())).encode(), None),
        ("a.mhd", META + "CompressedData = True\nElementDataFile = a.zraw\n", zlib.compress(RAW), "a.zraw"),
        ("a.mhd", META + "HeaderSize = 10\nElementDataFile = x\\a.raw", bytes(10) + RAW, "x/a.raw"),
        ("a.mhd", META + "ElementDataFile = LOCAL\n", RAW, None),
    ],
    ids=range(9),
)
def test_each_way_to_keep_the_voxels(tmp_path, name, header, data, data_name):
    found = read(tmp_path, name, header, data, data_name)
    np.testing.assert_array_equal(found.voxels, CT)
    np.testing.assert_array_equal(found.grid.spacing, GRID.spacing)
    np.testing.assert_array_equal(found.grid.origin, GRID.origin)


@pytest.mark.parametrize("name", ["a.nhdr", "a.nrrd", "a.mhd", "a.mha"])
@pytest.mark.parametrize("path", ["../a.raw", "x/../../a.raw", "..\\a.raw", "{}/a.raw", "C:/a.raw"])
def test_a_data_file_outside_the_headers_folder_is_refused(tmp_path, name, path):
    (tmp_path / "a.raw").write_bytes(RAW)
    (tmp_path / "inner").mkdir()
    header = META + "ElementDataFile = " if ".mh" in name else NRRD + "encoding: raw\ndata file: "
    with pytest.raises(Unusable, match="outside its own folder"):
        read(tmp_path / "inner", name, header + path.format(tmp_path) + "\n", b"")


@pytest.mark.parametrize(
    ("data_file", "data", "cause"),
    [
        ("gone.raw", RAW, "data file is absent"),
        ("a.raw", b"", "zero bytes"),
        ("a.raw", RAW[:-2], "too short"),
        ("a.raw", RAW * 2, "longer than its header says"),
        ("LIST\na.raw", RAW, "several files"),
        ("a%02d.raw 1 10 1", RAW, "several files"),
    ],
    ids=range(6),
)
def test_a_data_file_that_does_not_fit_is_refused(tmp_path, data_file, data, cause):
    with pytest.raises(Unusable, match=cause):
        read(tmp_path, "a.mhd", f"{META}ElementDataFile = {data_file}\n", data, "a.raw")


@pytest.mark.parametrize(
    ("name", "header", "millimetres"),
    [
        ("a.nrrd", NRRD + 'space units: "cm" "cm" "cm"\nencoding: raw\n\n', 10),
        ("a.nrrd", NRRD + 'space units: "millimeters" "mm" "mm"\nencoding: raw\n\n', 1),
        ("a.mha", META + "DistanceUnits = cm\nElementDataFile = LOCAL\n", 10),
    ],
    ids=range(3),
)
def test_units_of_length_are_applied(tmp_path, name, header, millimetres):
    grid = read(tmp_path, name, header, RAW).grid
    np.testing.assert_allclose(grid.spacing, GRID.spacing * millimetres)
    np.testing.assert_allclose(grid.origin, GRID.origin * millimetres)


def test_unknown_units_of_length_are_refused(tmp_path):
    with pytest.raises(Unusable, match="units of length"):
        read(tmp_path, "a.nrrd", NRRD + 'space units: "in" "in" "in"\nencoding: raw\n\n', RAW)


def test_metaimages_slope_and_offset_are_applied(tmp_path):
    rescale = "ElementToIntensityFunctionSlope = 2\nElementToIntensityFunctionOffset = -1024\n"
    found = read(tmp_path, "a.mha", META + rescale + "ElementDataFile = LOCAL\n", RAW)
    np.testing.assert_array_equal(found.voxels, 2 * CT - 1024)


def nifti(spacing=(1, 1, 1), unit="mm"):
    file = nibabel.Nifti1Image(CT.T, np.diag([*spacing, 1]))
    file.header.set_xyzt_units(unit)
    return bytearray(file.to_bytes())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("offset", [0, 348])
def test_a_vox_offset_within_the_header_means_its_end(tmp_path, pack, offset):
    struct.pack_into("<f", content := nifti(), 108, offset)
    np.testing.assert_array_equal(read(tmp_path, "a.nii", "", pack(content)).voxels, CT)


def test_a_nifti_with_an_extension_keeps_simpleitks_grid(tmp_path):
    file = nibabel.Nifti1Image(CT.T, None)
    file.header.set_zooms(GRID.spacing)
    file.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"synthetic"))
    found = read(tmp_path, "a.nii", "", file.to_bytes())
    np.testing.assert_array_equal(found.voxels, CT)
    assert tuple(found.grid.spacing) == sitk.ReadImage(tmp_path / "a.nii").GetSpacing()


@pytest.mark.parametrize(("size", "unit"), [(0.001, "mm"), (0.004, "unknown"), (1, "meter"), (1, "micron")])
def test_a_spacing_in_other_units_than_the_header_says_is_refused(tmp_path, size, unit):
    with pytest.raises(Unusable, match="wrong units"):
        read(tmp_path, "a.nii", "", nifti([size] * 3, unit))


def boastful(name):
    """A file that claims 1024 voxels a side. The packed ones are large enough that only unpacking shows the truth."""
    noise = np.random.default_rng(0).bytes(2_200_000)
    if ".nii" in name:
        struct.pack_into("<3h", content := nifti(), 42, 1024, 1024, 1024)
        return "", {"a.nii": content, "tiny.nii.gz": gzip.compress(content)}.get(name) or gzip.compress(content + noise)
    header, data = {
        "a.nrrd": (NRRD + "encoding: raw\n\n", RAW),
        "text.nrrd": (NRRD + "encoding: ascii\n\n", b"1 2 3"),
        "packed.nrrd": (NRRD + "encoding: gzip\n\n", gzip.compress(noise)),
        "a.mha": (META + "ElementDataFile = LOCAL\n", RAW),
        "packed.mha": (META + "CompressedData = True\nElementDataFile = LOCAL\n", zlib.compress(RAW)),
    }[name]
    return header.replace("24 20 10", "1024 1024 1024"), data


@pytest.mark.parametrize(
    "name", ["a.nii", "tiny.nii.gz", "a.nii.gz", "a.nrrd", "text.nrrd", "packed.nrrd", "a.mha", "packed.mha"]
)
def test_a_small_file_that_claims_a_huge_volume_is_refused_before_memory_is_set_aside(tmp_path, monkeypatch, name):
    header, data = boastful(name)
    monkeypatch.setattr(sitk.ImageFileReader, "Execute", lambda _: pytest.fail("ITK was asked for the voxels"))
    tracemalloc.start()
    try:
        with pytest.raises(Unusable, match="too short for the 1024 x 1024 x 1024 voxels"):
            read(tmp_path, name, header, data)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mhd"])
def test_itk_is_given_only_ascii_paths(tmp_path, monkeypatch, name):
    sitk.WriteImage(itk(CT), tmp_path / name)
    (tmp_path / "Jürgen").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "Jürgen"))
    monkeypatch.setenv("PROGRAMDATA", str(tmp_path))
    paths, set_name = [], sitk.ImageFileReader.SetFileName
    monkeypatch.setattr(
        sitk.ImageFileReader, "SetFileName", lambda own, path: paths.append(path) or set_name(own, path)
    )
    np.testing.assert_array_equal(read_volume(tmp_path / name, "image").image.voxels, CT)
    assert {path.isascii() for path in paths} == {True}

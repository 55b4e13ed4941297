"""From slices to one image."""

import copy
import locale
import shutil
import zipfile

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from lesionwise.support import limits
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import save
from tests.phantoms import GRID, Read, box, ct, image, structures


def test_pixel_spacing_is_between_rows_then_between_columns(tmp_path):
    slices = ct()
    assert list(slices[0].PixelSpacing) == [1.25, 0.8]
    found = Read(tmp_path, [*slices, structures(slices)]).scans[0].image
    np.testing.assert_allclose(found.grid.spacing, [0.8, 1.25, 3])
    np.testing.assert_array_equal(found.voxels, image().voxels)


def test_slices_are_ordered_by_position_not_by_number(tmp_path):
    slices = ct()
    for number, dataset in enumerate(reversed(slices)):
        dataset.InstanceNumber, dataset.AcquisitionNumber = number, number % 2
    np.testing.assert_array_equal(Read(tmp_path, [*slices, structures(slices)]).scans[0].image.voxels, image().voxels)


def test_each_slice_has_its_own_rescale(tmp_path):
    slices = ct()
    for index, dataset in enumerate(slices):
        dataset.RescaleSlope, dataset.RescaleIntercept = 1 + index / 4, -index
    steps = np.arange(10)[:, None, None]
    found = Read(tmp_path, [*slices, structures(slices)]).scans[0].image.voxels
    np.testing.assert_array_equal(found, image().voxels * (1 + steps / 4) - steps)


@pytest.mark.parametrize(
    ("signed", "bits", "slope", "intercept"),
    [
        (0, 12, 1, -1024),
        (0, 16, 1, -1024),
        (1, 16, 1, -1024),
        (0, 12, 1, 0),
        (0, 12, 2, 10),
        (1, 16, 0.5, 0),
        (1, 12, 1, 5),
    ],
)
def test_pixel_type_is_simpleitks(tmp_path, signed, bits, slope, intercept):
    slices = ct(RescaleSlope=slope, RescaleIntercept=intercept)
    for dataset in slices:
        stored = np.abs(dataset.pixel_array).astype(np.int16 if signed else np.uint16)
        dataset.set_pixel_data(stored, "MONOCHROME2", bits, generate_instance_uid=False)
    save(slices, tmp_path / "ct")
    expected = sitk.GetArrayFromImage(
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "ct")))
    )
    np.testing.assert_array_equal(Read(tmp_path, [structures(slices)]).scans[0].image.voxels, expected, strict=True)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_compressed_slices(tmp_path, syntax):
    grid = dicom.Grid((40, 36, 8), GRID.spacing, GRID.origin, GRID.direction)
    slices = ct(grid=grid)
    for dataset in slices:
        dataset.compress(syntax, generate_instance_uid=False)
    found = Read(tmp_path, [*slices, structures(slices, grid=grid)])
    np.testing.assert_array_equal(found.scans[0].image.voxels, image(grid).voxels)


def test_a_damaged_jpeg_ls_stream_is_refused(tmp_path):
    slices = ct()
    slices[4].compress(uid.JPEGLSLossless, generate_instance_uid=False)
    stream = bytearray(slices[4].PixelData)
    stream[200:220] = bytes(20)
    slices[4].PixelData = bytes(stream)
    assert "cannot be decoded" in Read(tmp_path, [*slices, structures(slices)]).reason


def test_jpeg_lossless_slices(tmp_path, request):
    before = locale.setlocale(locale.LC_ALL)
    request.addfinalizer(lambda: locale.setlocale(locale.LC_ALL, before))  # GDCM's writer leaves it as ASCII
    slices = ct()
    save(slices, tmp_path)
    for path in list(tmp_path.iterdir()):  # pydicom cannot write this syntax, and GDCM can
        writer = sitk.ImageFileWriter()
        writer.KeepOriginalImageUIDOn()
        writer.SetFileName(str(path))
        writer.SetImageIO("GDCMImageIO")
        writer.SetUseCompression(True)
        writer.SetCompressor("JPEG")
        writer.Execute(sitk.ReadImage(path))
        assert uid.JPEGLosslessSV1.encode() in path.read_bytes()
    np.testing.assert_array_equal(Read(tmp_path, [structures(slices)]).scans[0].image.voxels, image().voxels)
    cut = pydicom.dcmread(path)
    cut.PixelData = encapsulate([next(generate_frames(cut.PixelData))[:-200]])
    cut.save_as(path)
    assert "no end marker" in Read(tmp_path).whole_patient_reason


def test_a_pixel_spacing_in_metres_is_refused(tmp_path):
    slices = ct(PixelSpacing=[0.00125, 0.0008])
    assert "wrong units" in Read(tmp_path, [*slices, structures(slices)]).whole_patient_reason


def test_a_syntax_with_no_decoder_is_named(tmp_path):
    slices = ct()
    slices[4].compress(uid.RLELossless, generate_instance_uid=False)
    slices[4].file_meta.TransferSyntaxUID = uid.MPEG2MPML
    assert "MPEG2" in Read(tmp_path, [*slices, structures(slices)]).reason


def test_enhanced_multi_frame(tmp_path):
    slices, order = ct(), [3, 1, 0, 2, 9, 8, 4, 5, 7, 6]
    enhanced = copy.deepcopy(slices[0])
    enhanced.SOPClassUID = uid.EnhancedCTImageStorage
    enhanced.set_pixel_data(image().voxels[order] + np.arange(10, dtype=np.int16)[:, None, None], "MONOCHROME2", 16)
    shared = dicom.item(
        PixelMeasuresSequence=[dicom.item(PixelSpacing=enhanced.PixelSpacing, SliceThickness=3)],
        PlaneOrientationSequence=[dicom.item(ImageOrientationPatient=enhanced.ImageOrientationPatient)],
    )
    enhanced.SharedFunctionalGroupsSequence = [shared]
    enhanced.PerFrameFunctionalGroupsSequence = [
        dicom.item(
            PlanePositionSequence=[dicom.item(ImagePositionPatient=slices[index].ImagePositionPatient)],
            PixelValueTransformationSequence=[dicom.item(RescaleSlope=1, RescaleIntercept=-frame)],
        )
        for frame, index in enumerate(order)
    ]
    del enhanced.PixelSpacing, enhanced.ImagePositionPatient, enhanced.ImageOrientationPatient
    found = Read(tmp_path, [enhanced, structures([enhanced])])
    np.testing.assert_array_equal(found.scans[0].image.voxels, image().voxels)
    np.testing.assert_array_equal(found.masks["GTV"], box())


def moved(slices, shifts):
    for dataset, shift in zip(slices, shifts, strict=True):
        dataset.ImagePositionPatient = np.add(dataset.ImagePositionPatient, shift, dtype=float).round(4).tolist()
    return slices


def test_jitter_is_not_uneven(tmp_path):
    slices = moved(ct(), [(0, 0, 0.08 * (-1) ** k) for k in range(10)])
    np.testing.assert_array_equal(Read(tmp_path, [*slices, structures(slices)]).masks["GTV"], box())


def test_copies_of_files_count_once(tmp_path):
    slices = ct()
    save([*slices, structures(slices)], tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    found = Read(tmp_path)
    assert list(found.lesions) == ["GTV"]
    assert "10 duplicate slices dropped" in found.notes()


def test_a_second_acquisition_in_the_series_is_excluded(tmp_path):
    slices = ct()
    save(ct(seed=1), tmp_path / "again")
    assert "several acquisitions" in Read(tmp_path, [*slices, structures(slices)]).reason


def test_zips_bare_names_and_strays(tmp_path):
    slices = ct()
    scout = ct(ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], ImageOrientationPatient=[1, 0, 0, 0, 0, -1])[0]
    scout.SOPInstanceUID = "1.2.3"
    save([*slices, scout, *ct(series="dose", Modality="RTDOSE"), *ct(series="other", seed=5)], tmp_path / "loose")
    folder = tmp_path / "scans [2020]"
    folder.mkdir()
    with zipfile.ZipFile(folder / "images.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for number, path in enumerate((tmp_path / "loose").iterdir()):
            archive.write(path, f"../deep/IM{number}")
        archive.writestr("__MACOSX/._IM0.dcm", b"resource fork")
    bare = structures(slices)
    del bare.file_meta
    bare.save_as(folder / "structures", implicit_vr=True)  # no preamble either
    (folder / "notes.txt").write_text("hello")
    (folder / "loop").symlink_to(folder)
    found = Read(folder)
    np.testing.assert_array_equal(found.scans[0].image.voxels, image().voxels)
    assert (list(found.lesions), found.exclusions) == (["GTV"], [])


def test_a_huge_image_is_refused_before_it_is_decoded(tmp_path):
    slices = ct()
    slices[0].Rows = slices[0].Columns = 65535
    assert "past the limit" in Read(tmp_path, [*slices, structures(slices)]).reason


def test_a_zip_past_the_limit_is_not_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(2000))
    assert "past the limit" in Read(tmp_path).reason

"""What stored values stand for, and which slices of a series are meant."""

import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from lesionwise.imaging.geometry import Grid, Image
from lesionwise.synthetic import dicom
from tests.phantoms import GRID, Read, box, ct, image, mapping, structures


@pytest.mark.parametrize(
    ("attributes", "unit", "slope", "units"),
    [
        ({"Modality": "MR"}, "1", 7.25, ""),
        ({"Modality": "MR", "RescaleSlope": 2}, "1", 7.25, ""),
        ({"Modality": "PT"}, "Bq/ml", 7.25, "BQML"),
        ({"Modality": "PT", "RescaleSlope": 2, "Units": "BQML"}, "{SUVbw}g/ml", 2, "BQML"),
    ],
)
def test_real_world_values_are_never_applied_on_top_of_a_rescale(tmp_path, attributes, unit, slope, units):
    slices = ct(RealWorldValueMappingSequence=[mapping(7.25, unit=unit)], **attributes)
    scan = Read(tmp_path, [*slices, structures(slices)], pet_values="stored").scans[0].outlined
    np.testing.assert_array_equal(scan.image.voxels, image().voxels * slope)
    assert scan.acquisition.units == units


def scan_of(folder, slices):
    return Read(folder, [*slices, structures(slices)]).scans[0].outlined


HU, IODINE = mapping(1.0, -5.0, "[hnsf'U]"), mapping(0.5, unit="mg/ml")


@pytest.mark.parametrize(
    ("attributes", "slope", "intercept", "kind"),
    [
        ({"RescaleSlope": 0, "RescaleIntercept": -7}, 1, -7, "CT"),
        ({"RescaleSlope": 0, "Modality": "MR"}, 1, 0, "MR"),
        ({"ModalityLUTSequence": []}, 1, 0, "CT"),
        ({"RealWorldValueMappingSequence": [IODINE, HU]}, 1, -5, "CT"),
        ({"RealWorldValueMappingSequence": [HU, IODINE]}, 1, -5, "CT"),
        ({"RealWorldValueMappingSequence": [IODINE], "RescaleSlope": 2, "RescaleType": "US"}, 0.5, 0, "CT in mg/ml"),
        *(({"RescaleType": name}, 1, 0, "CT") for name in ("HU", "US", "Houndsfield Unit", "hounsfield units")),
        ({"RescaleType": "HU", "ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"]}, 1, 0, "CT"),
        *(({"RescaleType": name}, 1, 0, f"CT in {name}") for name in ("EDW", "MGML", "HU_MOD")),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_SPECIFIC"]}, 1, 0, "CT in MAT_SPECIFIC"),
    ],
)
def test_the_scale_and_its_units(tmp_path, attributes, slope, intercept, kind):
    scan = scan_of(tmp_path, ct(**attributes))
    np.testing.assert_array_equal(scan.image.voxels, image().voxels * slope + intercept)
    assert scan.acquisition.kind == kind


def test_an_mr_with_mappings_in_two_units_is_refused(tmp_path):
    slices = ct(Modality="MR", RealWorldValueMappingSequence=[mapping(2.0, unit="ms"), mapping(3.0, unit="mm2/s")])
    assert "several units" in Read(tmp_path, [*slices, structures(slices)]).whole_patient_reason


def with_high_bit(bits_stored, high_bit, shift):
    slices = ct()
    for dataset, plane in zip(slices, image().voxels, strict=True):
        dataset.update({"BitsStored": bits_stored, "HighBit": high_bit, "PixelData": (plane << shift).tobytes()})
    return slices


@pytest.mark.parametrize("layout", [(12, 15, 4), (12, 13, 2), (15, 15, 1), (16, 11, 0)])
def test_an_old_high_bit_that_the_pixels_bear_out(tmp_path, layout):
    np.testing.assert_array_equal(scan_of(tmp_path, with_high_bit(*layout)).image.voxels, image().voxels)


@pytest.mark.parametrize("layout", [(12, 15, 0), (16, 7, 0), (16, 16, 0)])
def test_a_high_bit_that_the_pixels_contradict_is_refused(tmp_path, layout):
    slices = with_high_bit(*layout)
    assert "HighBit (0028,0102)" in Read(tmp_path, [*slices, structures(slices)]).whole_patient_reason


@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_a_stream_cut_before_its_end_marker_is_refused(tmp_path, syntax):
    slices = ct(grid=Grid((40, 36, 10), GRID.spacing, GRID.origin, GRID.direction))
    slices[4].compress(syntax, generate_instance_uid=False)
    slices[4].PixelData = encapsulate([next(generate_frames(slices[4].PixelData))[:-400]])
    assert "no end marker" in Read(tmp_path, [*slices, structures(slices)]).whole_patient_reason


def test_a_mapping_in_pieces_is_refused(tmp_path):
    slices = ct(RealWorldValueMappingSequence=[mapping(1.0), mapping(2.0)])
    assert "RealWorldValueMapping" in Read(tmp_path, [*slices, structures(slices)]).whole_patient_reason


@pytest.mark.parametrize("excess", [bytes(2), bytes(40), bytes(960), bytes(range(14))])
def test_excess_bytes_after_the_pixels(tmp_path, excess):
    slices = ct()
    for dataset in slices:
        dataset.PixelData += excess
    np.testing.assert_array_equal(Read(tmp_path, [*slices, structures(slices)]).scans[0].image.voxels, image().voxels)


def test_a_wrong_width_is_not_taken_for_padding_when_the_last_rows_are_blank(tmp_path):
    slices = dicom.ct_series("P1", Image(box(z=(0, 10), y=(0, 15)) * 100, GRID))
    for dataset in slices:
        dataset.Columns = 23
    assert "Rows and Columns" in Read(tmp_path, [*slices, structures(slices)]).reason


@pytest.mark.parametrize(("value", "declared"), [(-2000, True), (-3024, False), (-1000, True)])
def test_padding_is_not_tumour_but_the_same_value_inside_is(tmp_path, value, declared):
    voxels = image().voxels.copy()
    voxels[:, :, :7] = voxels[4, 6, 9] = value
    slices = dicom.ct_series("P1", Image(voxels, GRID))
    for dataset in slices if declared else ():
        dataset.add_new("PixelPaddingValue", "SS", value)
    found = Read(tmp_path, [*slices, structures(slices)])
    np.testing.assert_array_equal(found.masks["GTV"], box(x=(7, 12)))
    assert "30 voxels outside" in found.notes()


def test_a_label_maps_background_may_be_its_padding_value(tmp_path):
    slices = ct()
    masks = dicom.seg(slices, [("GTV", box()), ("Outside", ~box())], kind="LABELMAP")
    masks.add_new("PixelPaddingValue", "US", 2)
    masks.SegmentSequence = [segment for segment in masks.SegmentSequence if segment.SegmentNumber]
    found = Read(tmp_path, [*slices, masks])
    assert ({name: mask.sum() for name, mask in found.masks.items()}, found.exclusions) == ({"GTV": 105}, [])


def test_a_kernel_of_two_values(tmp_path):
    slices = ct(ConvolutionKernel=["I30f", "3"])
    assert Read(tmp_path, [*slices, structures(slices)]).scans[0].outlined.acquisition.kernel == "I30f\\3"


def two_phases(keyword, offset):
    later = Grid(GRID.size, GRID.spacing, GRID.to_points(np.array([0, 0, offset])), GRID.direction)
    first, second = ct(), ct(grid=later, seed=1)
    for number, dataset in enumerate([*second, *first]):
        dataset.SOPInstanceUID, dataset.InstanceNumber = dicom.make_uid(number), number
        if keyword:
            setattr(dataset, keyword, str(10 + number // 10))
    return first, second


@pytest.mark.parametrize("encode", [structures, dicom.seg])
@pytest.mark.parametrize("offset", [0, 0.5])
@pytest.mark.parametrize("keyword", ["AcquisitionNumber", "EchoNumbers", "AcquisitionTime", None])
def test_the_masks_references_pick_one_phase(tmp_path, encode, offset, keyword):
    first, second = two_phases(keyword, offset)
    found = Read(tmp_path, [*first, *second, encode(first, [("GTV", box())])])
    np.testing.assert_array_equal(found.scans[0].image.voxels, image().voxels)
    np.testing.assert_array_equal(found.masks["GTV"], box())
    assert "10 images of another phase" in found.notes()


@pytest.mark.parametrize("offset", [0, 0.5])
def test_phases_that_the_mask_does_not_tell_apart_are_refused(tmp_path, offset):
    first, second = two_phases("AcquisitionNumber", offset)
    found = Read(tmp_path, [*first, *second, structures([*first, *second])])
    assert "several acquisitions" in found.whole_patient_reason


def enhanced(frames, number, marked):
    """One MR file of these (b-value, slice) frames. Its voxels are those of `image` with the b-value for a seed."""
    slices = ct(Modality="MR", SOPInstanceUID=dicom.make_uid(number), InstanceNumber=number)
    places = [dicom.item(ImagePositionPatient=dataset.ImagePositionPatient) for dataset in slices]
    dataset = slices[0]
    del dataset.ImagePositionPatient
    dataset.NumberOfFrames = len(frames)
    dataset.PixelData = np.array([image(seed=b).voxels[z] for b, z in frames]).tobytes()
    dataset.PerFrameFunctionalGroupsSequence = [
        dicom.item(PlanePositionSequence=[places[z]], MRDiffusionSequence=[dicom.item(DiffusionBValue=b * marked)])
        for b, z in frames
    ]
    return dataset


def drawn_on(dataset, frame_numbers):
    masks = structures([dataset])
    for contour, number in zip(masks.ROIContourSequence[0].ContourSequence, frame_numbers, strict=False):
        source = dicom.item(ReferencedSOPInstanceUID=dataset.SOPInstanceUID, ReferencedFrameNumber=number)
        contour.ContourImageSequence = [source]
    return masks


BY_VOLUME = [(b, z) for b in range(3) for z in range(10)]
BY_SLICE = sorted(BY_VOLUME, key=lambda frame: frame[1])
SHUFFLED = [BY_VOLUME[index] for index in np.random.default_rng(0).permutation(30)]


@pytest.mark.parametrize(("frames", "marked"), [(BY_VOLUME, False), (BY_SLICE, False), (SHUFFLED, True)])
def test_frame_numbers_pick_one_volume_of_a_file(tmp_path, frames, marked):
    dataset = enhanced(frames, 1, marked)
    found = Read(tmp_path, [dataset, drawn_on(dataset, [frames.index((1, z)) + 1 for z in (3, 4, 5)])])
    np.testing.assert_array_equal(found.scans[0].image.voxels, image(seed=1).voxels)
    np.testing.assert_array_equal(found.masks["GTV"], box())


@pytest.mark.parametrize("numbers", [[], [4, 15, 6]])
def test_frames_that_are_not_named_or_not_of_one_volume_are_refused(tmp_path, numbers):
    dataset = enhanced(BY_VOLUME, 1, marked=True)
    assert "several acquisitions" in Read(tmp_path, [dataset, drawn_on(dataset, numbers)]).whole_patient_reason


def test_a_reference_to_a_file_picks_its_volume(tmp_path):
    files = [enhanced(BY_VOLUME[10 * b : 10 * b + 10], b, marked=False) for b in range(3)]
    found = Read(tmp_path, [*files, drawn_on(files[2], [])])
    np.testing.assert_array_equal(found.scans[0].image.voxels, image(seed=2).voxels)


def test_one_volume_in_two_files_stays_whole(tmp_path):
    files = [enhanced(BY_VOLUME[:7], 1, marked=False), enhanced(BY_VOLUME[7:10], 2, marked=False)]
    found = Read(tmp_path, [*files, drawn_on(files[0], [4, 5, 6])])
    np.testing.assert_array_equal(found.scans[0].image.voxels, image().voxels)


def test_a_scan_acquired_in_blocks_stays_whole(tmp_path):
    slices = ct()
    for index, dataset in enumerate(slices):
        dataset.AcquisitionNumber = index // 3
    found = Read(tmp_path, [*slices, dicom.seg(slices, [("GTV", box())])])
    np.testing.assert_array_equal(found.scans[0].image.voxels, image().voxels)


def test_an_unmarked_scout_is_left_out_even_if_the_mask_lists_it(tmp_path):
    slices, scout = ct(), ct(ImageOrientationPatient=[1, 0, 0, 0, 0, -1], SOPInstanceUID="1.2.3")[0]
    found = Read(tmp_path, [*slices, scout, structures([*slices, scout])])
    np.testing.assert_array_equal(found.scans[0].image.voxels, image().voxels)

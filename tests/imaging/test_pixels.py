"""What stored values stand for, and which slices of a series are meant."""

import numpy as np
import pytest

from lesionwise.imaging.geometry import Grid, Image
from lesionwise.synthetic import dicom
from tests.phantoms import GRID, Read, box, ct, image, structures


def mapping(slope, intercept=0.0, unit="1"):
    units = [dicom.item(CodeValue=unit)]
    return dicom.item(RealWorldValueSlope=slope, RealWorldValueIntercept=intercept, MeasurementUnitsCodeSequence=units)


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

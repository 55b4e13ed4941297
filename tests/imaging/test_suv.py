"""SUV by body weight, against the IBSI's reference objects, a raw GE scan, and cases worked by hand."""

import json
import math

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.series import read_series
from lesionwise.imaging.volumes.reading import read_volume
from tests.archives import as_bytes
from tests.phantoms import Read, mapping, pet, structures

CASES = [f"DRO_{group}_{n}" for group, count in enumerate((1, 1, 6, 5, 3, 1)) for n in range(count)]
TRACER = ("Radionuclide", "Radiopharmaceutical")


def edited(dataset, changes):
    """None removes an attribute. A number is a private tag."""
    for key, value in changes.items():
        if isinstance(key, int):
            dataset.add_new(key, *("LO", value) if key & 0xFFFF < 0x100 else ("UN", value.encode()))
            continue
        holder = dataset.RadiopharmaceuticalInformationSequence[0] if key.startswith(TRACER) else dataset
        holder.pop(key, None) if value is None else setattr(holder, key, value)
    return [as_bytes(dataset)]


def suv_of(changes, stored=1000):
    dataset = pet(voxels=np.full((10, 20, 24), stored))[0]
    return read_series(edited(dataset, changes), suv=True).image.voxels.max()


@pytest.mark.parametrize("case", CASES)
def test_the_reference_series(unpack, case):
    folder = unpack("suv_dro")
    expected = json.loads((folder / "expected.json").read_text())["cases"]
    assert sorted(expected) == CASES
    voxels = Read(folder / "dicom" / case).scans[0].image.voxels
    values = voxels[read_volume(folder / "reference" / f"{case}.nii.gz", "mask").image.voxels > 0]
    found = {"min": values.min(), "median": np.median(values), "max": values.max(), "mean": values.mean()}
    assert found == pytest.approx(expected[case]["mirp_and_zrad"], abs=1e-4)


def test_a_raw_ge_scan(unpack, shared):
    expected = json.loads((shared / "data" / "imaging" / "sts_raw_STS_001_PET.suv.json").read_text())
    found = Read(unpack("sts_raw_STS_001_PET") / "dicom", rois="GTV_Mass")
    values = found.scans[0].image.voxels[found.masks["GTV_Mass"]]
    assert round(values.max(), 3) == 7.911
    assert values.mean() == pytest.approx(expected["GTV_Mass"]["mean"], abs=1e-4)
    assert found.scans[0].outlined.acquisition.units == "GML"


@pytest.mark.parametrize(
    ("case", "changes", "named"),
    [
        ("0_0", {"AttenuationCorrected": "NO"}, "AttenuationCorrected (0018,9759)"),
        ("0_0", {"Units": "PROPCPS"}, "Units (0054,1001)"),
        ("0_0", {"Units": None}, "Units (0054,1001)"),
        ("0_0", {"PatientWeight": None}, "PatientWeight (0010,1030)"),
        ("0_0", {"PatientWeight": 0}, "PatientWeight (0010,1030)"),
        ("0_0", {"RadionuclideTotalDose": None}, "RadionuclideTotalDose (0018,1074)"),
        ("0_0", {"RadionuclideHalfLife": None}, "RadionuclideHalfLife (0018,1075)"),
        ("0_0", {"DecayCorrection": None}, "DecayCorrection (0054,1102)"),
        ("0_0", {"AcquisitionTime": None}, "AcquisitionTime (0008,0032)"),
        ("0_0", {"CorrectedImage": ["DECY"]}, "CorrectedImage (0028,0051)"),
        ("4_1", {"RadiopharmaceuticalStartTime": None}, "RadiopharmaceuticalStartTime (0018,1072)"),
        ("4_1", {"RadiopharmaceuticalStartTime": "113000"}, "RadiopharmaceuticalStartTime (0018,1072)"),
        ("4_1", {"RadionuclideHalfLife": 282_000}, "RadiopharmaceuticalStartDateTime (0018,1078)"),
        (
            "4_0",
            {"RadionuclideHalfLife": 282_000, "RadiopharmaceuticalStartDateTime": "19990101100000"},
            "RadiopharmaceuticalStartDateTime (0018,1078)",
        ),
        ("2_1", {"PatientSex": None}, "PatientSex (0010,0040)"),
        ("2_1", {"PatientSize": None}, "PatientSize (0010,1020)"),
        ("2_1", {"SUVType": "OTHER"}, "SUVType (0054,1006)"),
        ("2_3", {"PatientSize": None}, "PatientSize (0010,1020)"),
        ("0_0", {"Units": "CNTS"}, "(7053,1000)"),
        ("2_4", {0x70531000: "0 "}, "(7053,1000)"),
        ("2_4", {"SUVType": "LBM"}, "SUVType (0054,1006)"),
        ("2_4", {"DecayCorrection": "NONE"}, "DecayCorrection (0054,1102)"),
        ("2_1", {"PatientSize": 0.1}, "PatientSize (0010,1020)"),
        ("3_4", {"ActualFrameDuration": None}, "ActualFrameDuration (0018,1242)"),
        ("3_2", {"ActualFrameDuration": None}, "ActualFrameDuration (0018,1242)"),
        ("3_2", {"FrameReferenceTime": None}, "FrameReferenceTime (0054,1300)"),
    ],
)
def test_each_refusal_names_its_attribute(unpack, case, changes, named):
    path = sorted((unpack("suv_dro") / "dicom" / f"DRO_{case}" / "PT").iterdir())[10]
    assert read_series([path.read_bytes()], suv=True).is_suv
    files = edited(pydicom.dcmread(path), changes)
    with pytest.raises(Unusable, match="cannot be converted to SUV") as refusal:
        read_series(files, suv=True)
    assert named in str(refusal.value)
    assert not read_series(files, suv=False).is_suv


LATER = {"AcquisitionTime": "121000", "FrameReferenceTime": 600_000, "ActualFrameDuration": 120_000}
AVERAGE_SECONDS = 59.8845  # into a frame of 120 s, at a half-life of an hour
START, CLOCK, DOSE = "RadiopharmaceuticalStartDateTime", "RadiopharmaceuticalStartTime", "RadionuclideTotalDose"
GE = {"Manufacturer": "GE Healthcare"}
HOUR_IN = GE | {"FrameReferenceTime": 3_600_000}
ZIRCONIUM = {"RadionuclideHalfLife": 3 * 86_400, CLOCK: "120000"}
TWO_BLOCKS = {0x0009100D: "20200101140000", 0x0009110D: "20200101130000"}
COUNTS = {"Units": "CNTS", 0x70530011: "Philips PET Private Group", 0x70531109: "2 ", 0x70531100: "0.003 "}
UNCORRECTED = {"DecayCorrection": None, "DecayCorrected": "NO", "ActualFrameDuration": 120_000}
LEAN = {"Units": "GML", "RescaleSlope": 0.001, "PatientSize": 1.75}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 1),
        ({"PatientWeight": 70_000}, 1),
        ({"RadiopharmaceuticalStartDateTime": "19870301110000"}, 1),  # an anonymiser moved the other dates
        ({"RadiopharmaceuticalStartDateTime": "20200102110000"}, 1),
        ({START: "19000101000000"}, 1),
        ({START: "20200101000000"}, 1),
        ({START: "20200101103000+0100", CLOCK: None}, math.sqrt(2)),
        ({START: "20200101100000+0000"}, 1),  # the scan's zone is unknown, and the time of day is in it
        ({START: "20200101160000+0000", CLOCK: None, "TimezoneOffsetFromUTC": "-0500"}, 1),
        ({START: "20191231230000+0000", "TimezoneOffsetFromUTC": "+1200"}, 1),
        (ZIRCONIUM | {START: "20191223120000"}, 4),
        (ZIRCONIUM | {START: "20191229120000", 0x00711022: "20230505120000"}, 1),  # its date escaped the anonymiser
        ({CLOCK: "123000", "AcquisitionTime": "130000", "FrameReferenceTime": 3_600_000} | GE, 2**-1.5),
        ({CLOCK: "000010", "AcquisitionTime": "005950", "SeriesTime": "235950"} | HOUR_IN, 2 ** (-1 - 20 / 3600)),
        ({CLOCK: "120000", "SeriesType": ["DYNAMIC", "IMAGE"]}, 0.5),
        ({"RescaleIntercept": 500}, 1.5),
        (LATER | {"Manufacturer": "General Electric"}, 1),
        (LATER | {0x00090010: "GEMS_IDEN_01", 0x00090011: "GEMS_PETD_01"} | TWO_BLOCKS, 2),
        (LATER | GE | {0x00090010: "GEMS_IDEN_01", 0x0009100D: "20200101140000"}, 1),
        (LATER | GE | {0x0009100D: "19000101000000"}, 1),
        (COUNTS, 2),
        (COUNTS | {"PatientWeight": None}, 3),
        (UNCORRECTED | {"FrameReferenceDateTime": "20200101130000"}, 2),
        (UNCORRECTED, 2 ** (AVERAGE_SECONDS / 3600)),
        ({"RadionuclideHalfLife": 3 * 86_400, "RadiopharmaceuticalStartDateTime": "20191229120000"}, 1),
        (LATER | {"Manufacturer": "GE MEDICAL SYSTEMS"}, 1),
        (LATER | {"Manufacturer": "Philips"}, 2 ** (AVERAGE_SECONDS / 3600)),
        (LATER | {0x00711022: "20200101130000"}, 2),
        (LEAN | {"SUVType": "LBM", "PatientSex": "M"}, 70 / 57.8),
        (LEAN | {"SUVType": "LBM", "PatientSex": "F"}, 70 / 51.22),
        (LEAN | {"SUVType": "LBMJANMA", "PatientSex": "M"}, 1.253198),
        (LEAN | {"SUVType": "LBMJANMA", "PatientSex": "F"}, 1.548775),
    ],
)
def test_cases_worked_by_hand(changes, expected):
    assert suv_of(changes) == pytest.approx(expected, rel=1e-6)


@settings(max_examples=40)
@given(st.integers(0, 24 * 60 - 1), st.integers(1, 180), st.integers(30, 200))
def test_only_the_wait_matters_and_not_the_time_of_day(injected, wait, weight):
    def clock(minute):
        return f"{minute // 60 % 24:02}{minute % 60:02}00"

    times = dict.fromkeys(("SeriesTime", "AcquisitionTime"), clock(injected + wait))
    found = suv_of(times | {"RadiopharmaceuticalStartTime": clock(injected), "PatientWeight": weight})
    assert found == pytest.approx(weight / 140 * 2 ** (wait / 60))


WHOLE_BODY = {"SeriesType": ["WHOLE BODY", "IMAGE"]}


def three_beds(changes, suv=1, one_clock=False):
    """The SUVs of a series that holds this SUV as `pet` describes its patient. A bed takes two minutes."""
    files = []
    for dataset, bed in zip(pet(voxels=np.full((10, 20, 24), 1000), RescaleSlope=suv), range(3), strict=False):
        clock = {"AcquisitionTime": "120002" if one_clock else f"120{2 * bed}00", "FrameReferenceTime": 120_000 * bed}
        files += edited(dataset, GE | WHOLE_BODY | {"ActualFrameDuration": 120_000} | clock | changes)
    return read_series(files, suv=True).image.voxels


@pytest.mark.parametrize("maker", ["Philips Medical Systems", "PHILIPS", ""])
def test_one_clock_for_every_bed_is_the_start(maker):
    np.testing.assert_allclose(three_beds({"Manufacturer": maker}, one_clock=True), 2 ** (2 / 3600))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        *(({"PatientWeight": weight}, "PatientWeight") for weight in (0.07, 1, 500, 999, 1000, 9999, 999_000)),
        ({"PatientWeight": 10, "PatientAge": "061Y"}, "PatientWeight .* age"),
        ({"PatientWeight": 10, "PatientSize": 1.7}, "PatientWeight .* height"),
        *(({DOSE: dose}, "RadionuclideTotalDose .* not a dose") for dose in (1, 0.14, 140_000, 140e9)),
        ({DOSE: 999}, "RadionuclideTotalDose .* placeholder"),
        ({DOSE: 3.8}, "far above 1, so RadionuclideTotalDose"),  # in mCi
        ({DOSE: 14e6}, "far above 1, so RadionuclideTotalDose"),
        ({DOSE: 1400e6}, "far below 1, so RadionuclideTotalDose"),
        ({"Units": "GML"}, "far above 1, so .* Units"),
        ({"PixelSpacing": [90, 90], "PatientWeight": 20, DOSE: 20e6}, "more than was injected"),
        ({"RadionuclideHalfLife": 1}, "RadionuclideHalfLife"),
        ({"RadionuclideHalfLife": 110}, "RadionuclideHalfLife"),  # in minutes
        ({"RadionuclideHalfLife": 271 * 86_400}, "RadionuclideHalfLife"),  # that of a calibration source
        *(({CLOCK: clock}, "no time for uptake") for clock in ("120000", "115930", "121500")),
        (dict.fromkeys((CLOCK, "SeriesTime", "AcquisitionTime"), "111111"), "no time for uptake"),
        ({CLOCK: "000000", "RadionuclideHalfLife": 36_000}, "midnight"),
        ({CLOCK: None, START: "19000101000000"}, "StartTime .* missing"),
        ({START: "20200101100000"}, "disagree"),
        ({CLOCK: None, START: "20200101100000+0000"}, "TimezoneOffsetFromUTC"),
        (ZIRCONIUM | {CLOCK: None, START: "19000101090000", "StudyDate": "19000101"}, "day cannot be assumed"),
        ({"AcquisitionTime": "120000", "SeriesTime": "124000"}, "AcquisitionTime .* same for beds"),
        ({"AcquisitionTime": "120000", "DecayCorrection": "NONE"}, "AcquisitionTime .* same for beds"),
    ],
)
def test_a_header_that_cannot_be_true_is_refused_by_name(changes, named):
    with pytest.raises(Unusable, match=named):
        three_beds(changes)


@pytest.mark.parametrize(
    ("changes", "suv", "expected"),
    [
        ({"PatientWeight": 3.5, "PatientAge": "002W", "PatientSize": 0.5, DOSE: 14e6}, 2, 1),
        ({"PatientWeight": 14, "PatientAge": "003Y", "PatientSize": 1.7, DOSE: 28}, 1, 1),
        ({"PatientWeight": 210, "PatientSize": 1.6, DOSE: 420e6}, 1, 1),
        ({"PatientWeight": 99, DOSE: 198e6}, 1, 1),
        ({DOSE: 7e6}, 0.05, 1),
        (ZIRCONIUM | {START: "20191229120000"}, 0.01, 0.01),  # mostly excreted
        ({"BodyPartExamined": "BRAIN"}, 9, 9),
        ({"SeriesType": ["STATIC", "IMAGE"]}, 0.1, 0.1),
        ({"AcquisitionTime": "120000", "FrameReferenceTime": 0}, 9, 9),  # one bed, though it is called a whole body
        ({CLOCK: "115700"}, 1, 2 ** (3 / 60 - 1)),
    ],
)
def test_real_extremes_are_not_refused(changes, suv, expected):
    np.testing.assert_allclose(three_beds(changes, suv), expected, rtol=1e-6)


def test_an_intercept_is_noted():
    series = read_series(edited(pet()[0], {"RescaleIntercept": 5}), suv=True)
    assert [note.code for note in series.notes] == ["intercept"]


def test_a_slope_of_zero_is_for_blank_slices_only():
    slices = pet(voxels=np.concatenate([np.zeros((1, 20, 24)), 1000 + np.indices((9, 20, 24))[2]]))
    slices[0].RescaleSlope = 0
    assert read_series(map(as_bytes, slices), suv=True).image.voxels[0].max() == 0
    slices[1].RescaleSlope = 0
    with pytest.raises(Unusable, match="RescaleSlope"):
        read_series(map(as_bytes, slices), suv=True)


MAPPINGS = {"{counts}": 7.0, "Bq/ml": 2.0, "g/ml{SUVlbm(James128)}": 0.003, "g/ml{SUVbw}": 0.004}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("offered", "expected"), [(2, 2), (3, 3 * 70 / 56.52), (4, 4)])
def test_a_real_world_mapping_is_chosen_by_its_units(order, offered, expected):
    mappings = [mapping(slope, unit=unit) for unit, slope in MAPPINGS.items()][:offered][::order]
    enhanced = {"Units": None, "DecayCorrection": None, "DecayCorrectionDateTime": "20200101120000"}
    body = {"PatientSex": "M", "PatientSize": 1.75}
    assert suv_of(enhanced | body | {"RealWorldValueMappingSequence": mappings}) == pytest.approx(expected)


def test_a_pet_that_cannot_be_converted_is_excluded_unless_stored_values_are_asked_for(tmp_path):
    slices = pet(voxels=np.full((10, 20, 24), 1000), PatientWeight=None)
    assert "PatientWeight" in Read(tmp_path, [*slices, structures(slices)]).whole_patient_reason
    stored = Read(tmp_path, pet_values="stored")
    assert (stored.measure()[1], stored.scans[0].outlined.acquisition.units) == (1000, "BQML")

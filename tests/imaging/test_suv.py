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
from lesionwise.synthetic.dicom import item
from tests.archives import as_bytes
from tests.phantoms import Read, pet, structures

CASES = [f"DRO_{group}_{n}" for group, count in enumerate((1, 1, 6, 5, 3, 1)) for n in range(count)]
TRACER = ("Radionuclide", "Radiopharmaceutical")


def edited(dataset, changes):
    """None removes an attribute. A number is a private tag."""
    for key, value in changes.items():
        if isinstance(key, int):
            dataset.add_new(key, "UN", value.encode())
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
        ("0_0", {"RescaleIntercept": 1}, "RescaleIntercept (0028,1052)"),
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
        ("3_4", {"ActualFrameDuration": None}, "ActualFrameDuration (0018,1242)"),
        ("3_2", {"ActualFrameDuration": None}, "ActualFrameDuration (0018,1242)"),
        ("3_2", {"FrameReferenceTime": None}, "FrameReferenceTime (0054,1300)"),
    ],
)
def test_each_refusal_names_its_attribute(unpack, case, changes, named):
    path = min((unpack("suv_dro") / "dicom" / f"DRO_{case}" / "PT").iterdir())
    assert read_series([path.read_bytes()], suv=True).is_suv
    files = edited(pydicom.dcmread(path), changes)
    with pytest.raises(Unusable, match="cannot be converted to SUV") as refusal:
        read_series(files, suv=True)
    assert named in str(refusal.value)
    assert not read_series(files, suv=False).is_suv


LATER = {"AcquisitionTime": "121000", "FrameReferenceTime": 600_000, "ActualFrameDuration": 120_000}
AVERAGE_SECONDS = 59.8845  # into a frame of 120 s, at a half-life of an hour
LEAN = {"Units": "GML", "RescaleSlope": 0.001, "PatientSize": 1.75}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 1),
        ({"PatientWeight": 70_000}, 1),
        ({"RadiopharmaceuticalStartDateTime": "19870301110000"}, 1),  # an anonymiser moved the other dates
        ({"RadiopharmaceuticalStartDateTime": "20200102110000"}, 1),
        ({"RadiopharmaceuticalStartDateTime": "20200101103000+0100"}, math.sqrt(2)),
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
@given(st.integers(0, 24 * 60 - 1), st.integers(0, 240), st.integers(30, 200))
def test_only_the_wait_matters_and_not_the_time_of_day(injected, wait, weight):
    def clock(minute):
        return f"{minute // 60 % 24:02}{minute % 60:02}00"

    times = dict.fromkeys(("SeriesTime", "AcquisitionTime"), clock(injected + wait))
    found = suv_of(times | {"RadiopharmaceuticalStartTime": clock(injected), "PatientWeight": weight})
    assert found == pytest.approx(weight / 140 * 2 ** (wait / 60))


@pytest.mark.parametrize(
    ("code", "expected"), [("Bq/ml", 2), ("{SUVbw}g/ml", 2000), ("g/ml{SUVlbm}", 2000 * 70 / 57.8)]
)
def test_a_real_world_mapping_gives_the_slope_and_units(code, expected):
    mapping = item(RealWorldValueSlope=2.0, MeasurementUnitsCodeSequence=[item(CodeValue=code)])
    enhanced = {"Units": None, "DecayCorrection": None, "DecayCorrectionDateTime": "20200101120000"}
    body = {"PatientSex": "M", "PatientSize": 1.75}
    assert suv_of(enhanced | body | {"RealWorldValueMappingSequence": [mapping]}) == pytest.approx(expected)


def test_a_pet_that_cannot_be_converted_is_excluded_unless_stored_values_are_asked_for(tmp_path):
    slices = pet(voxels=np.full((10, 20, 24), 1000), PatientWeight=None)
    assert "PatientWeight" in Read(tmp_path, [*slices, structures(slices)]).whole_patient_reason
    stored = Read(tmp_path, pet_values="stored")
    assert (stored.measure()[1], stored.scans[0].outlined.acquisition.units) == (1000, "BQML")

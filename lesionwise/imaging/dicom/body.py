"""A PET patient's weight, height and dose, and whether they and the SUV that follows can be true.

Each limit is well past any real patient's value. No message holds a weight, height or dose.
"""

import re
from collections.abc import Sequence

import numpy as np
from pydicom import Dataset

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.decay import is_long_lived, series_type, tracer_of
from lesionwise.imaging.dicom.parsing import named, positive, text
from lesionwise.imaging.dicom.pixels import Slice
from lesionwise.imaging.geometry import Grid
from lesionwise.support.arrays import Array

_WEIGHT_KG = (2, 350)
_LIGHTEST_ADULT_KG = 20
_HEIGHT_CM = (35, 240)
_BMI = (8, 120)
_DOSE_MBQ = (1.5, 5000)
_MOST_MBQ_A_KG = 50  # rubidium-82 is given at up to 30
_NINES = re.compile(r"9{3,}(\.[09]*)?")  # typed where a number is demanded and not known

_MOST_OF_THE_DOSE = 1.5  # a scan cannot hold more than was injected, but for noise and calibration
_WHOLE_BODY_BEDS, _WHOLE_BODY_MM = 3, 500
_WHOLE_BODY_SUV = (0.15, 5)  # for the mean and the median
_ANY_PART_SUV = (0.05, 12)  # for the mean and the lower quartile; a brain is far hotter or colder than a body
_SAMPLED_SIDE = 32


def weight_kg(frame: Dataset) -> float:
    weight = _known(frame, "PatientWeight")
    weight = weight / 1000 if weight > 1000 else weight
    if not _WEIGHT_KG[0] <= weight <= _WEIGHT_KG[1]:
        raise Unusable(f"{named('PatientWeight')} is not one that a patient could have")
    if weight < _LIGHTEST_ADULT_KG and _is_adult(frame):
        raise Unusable(f"{named('PatientWeight')} is too low for the patient's age or height")
    return weight


def _is_adult(frame: Dataset) -> bool:
    if age := re.fullmatch(r"0*([1-9]\d*)([DWMY])", text(frame, "PatientAge")):
        return age[2] == "Y" and int(age[1]) >= 18
    try:
        return _stated_height_cm(frame) >= 150
    except Unusable:
        return False


def height_cm(frame: Dataset) -> float:
    height = _stated_height_cm(frame)
    if not (_HEIGHT_CM[0] <= height <= _HEIGHT_CM[1] and _BMI[0] <= 1e4 * weight_kg(frame) / height**2 <= _BMI[1]):
        raise Unusable(f"{named('PatientSize')} is not one that a patient of this weight could have")
    return height


def _stated_height_cm(frame: Dataset) -> float:
    size = _known(frame, "PatientSize")
    return size if size > 3 else 100 * size  # it should be in metres


def dose_bq(frame: Dataset) -> float:
    dose = _known(tracer_of(frame), "RadionuclideTotalDose")
    megabecquerels = dose if dose < 10_000 else dose / 1e6
    if not _DOSE_MBQ[0] <= megabecquerels <= _DOSE_MBQ[1]:
        raise Unusable(f"{named('RadionuclideTotalDose')} is not a dose that a patient could have, in Bq or MBq")
    if megabecquerels > _MOST_MBQ_A_KG * weight_kg(frame):
        raise Unusable(f"{named('RadionuclideTotalDose')} is too high for {named('PatientWeight')}")
    return dose * 1e6 if dose < 10_000 else dose


def _known(dataset: Dataset, keyword: str) -> float:
    if _NINES.fullmatch(text(dataset, keyword)):
        raise Unusable(f"{named(keyword)} is a placeholder")
    return positive(dataset, keyword)


def check_uptake(frame: Dataset, slices: Sequence[Slice], grid: Grid, beds: int) -> None:
    """Raises Unusable if no patient could have these SUVs. Spread evenly, a dose gives 1 throughout the body."""
    step = max(max(grid.size[:2]) // _SAMPLED_SIDE, 1)
    tissue = tissue_of(np.array([one.values(one.dtype, np.s_[::step, ::step]) for one in slices]))
    if not tissue.size:
        raise Unusable(f"it is blank, or its {named('RescaleSlope')} is wrong")
    is_whole_body = _is_whole_body(frame, grid, beds)
    lowest = (_WHOLE_BODY_SUV if is_whole_body else _ANY_PART_SUV)[0]
    if is_too_hot(tissue) or (is_whole_body and np.median(tissue) > _WHOLE_BODY_SUV[1]):
        evidence = f"the typical SUV would be {np.median(tissue):.0f}, far above 1"
    elif tissue.mean() < lowest and not is_long_lived(frame):  # days later, most may have been excreted
        evidence = f"the typical SUV would be {tissue.mean():.1g}, far below 1"
    elif _share_of_dose(frame, slices, grid) > _MOST_OF_THE_DOSE:
        evidence = "the scan would hold more than was injected"
    else:
        return
    suspects = ", ".join(map(named, ("RadionuclideTotalDose", "PatientWeight", "RadiopharmaceuticalStartTime")))
    raise Unusable(f"{evidence}, so {suspects} or {named('Units')} is wrong")


def tissue_of(suv: Array) -> Array:
    """The values that are not those of air."""
    return np.asarray(suv[suv > max(0.2 * suv.mean(), 0)])


def is_too_hot(tissue: Array) -> bool:
    """For any part of a body."""
    return bool(tissue.size and np.percentile(tissue, 25) > _ANY_PART_SUV[1])


def _is_whole_body(frame: Dataset, grid: Grid, beds: int) -> bool:
    """Some scanners give a single bed the SeriesType WHOLE BODY."""
    if re.search("BRAIN|HEAD$|SKULL$", text(frame, "BodyPartExamined").upper()):
        return False
    has_beds = "WHOLE" in series_type(frame) and beds >= _WHOLE_BODY_BEDS
    return has_beds or bool(grid.size[2] * grid.spacing[2] >= _WHOLE_BODY_MM)


def _share_of_dose(frame: Dataset, slices: Sequence[Slice], grid: Grid) -> float:
    try:
        grams = 1000 * weight_kg(frame)
    except Unusable:  # a scan that is in SUV already needs no weight
        return 0
    total = sum(float(one.stored.sum(dtype=float)) * one.slope + one.stored.size * one.intercept for one in slices)
    return float(total * grid.spacing.prod() / 1000 / grams)

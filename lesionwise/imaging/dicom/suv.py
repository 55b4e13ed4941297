"""PET values as SUV by body weight, by the rules of the IBSI's SUV manual (Vácha et al. 2026)."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.body import check_uptake, dose_bq, height_cm, weight_kg
from lesionwise.imaging.dicom.decay import Timing, tracer_of
from lesionwise.imaging.dicom.parsing import frame_attributes, named, positive, private_text, text, unparsed
from lesionwise.imaging.dicom.pixels import Slice
from lesionwise.imaging.dicom.units import CODED_SUV, SUV_UNITS, lacks_attenuation_correction
from lesionwise.imaging.geometry import Grid

KEEP_STORED = "`pet_values: stored` keeps the values as they are"

# For each SUVType, a man's and a woman's mass in kg, from the weight in kg and the height in cm.
_MASSES = {
    "LBM": lambda w, h: (1.10 * w - 120 * (w / h) ** 2, 1.07 * w - 148 * (w / h) ** 2),
    "LBMJAMES128": lambda w, h: (1.10 * w - 128 * (w / h) ** 2, 1.07 * w - 148 * (w / h) ** 2),
    "LBMJANMA": lambda w, h: (9270 * w / (6680 + 216e4 * w / h**2), 9270 * w / (8780 + 244e4 * w / h**2)),
    "IBW": lambda w, h: (48 + 1.06 * (h - 152), 45.5 + 0.91 * (h - 152)),
}


_KEYWORDS = (
    *("Manufacturer", "ImageType", "SeriesType", "BodyPartExamined", "SUVType", "CorrectedImage"),
    *("AttenuationCorrected", "DecayCorrection", "DecayCorrected", "DecayCorrectionDateTime", "TimezoneOffsetFromUTC"),
    *("PatientWeight", "PatientSize", "PatientSex", "PatientAge", "StudyDate", "SeriesDate", "SeriesTime"),
    *("AcquisitionDate", "AcquisitionTime", "AcquisitionDateTime", "FrameReferenceTime", "ActualFrameDuration"),
    *("FrameAcquisitionDateTime", "FrameAcquisitionDuration", "FrameReferenceDateTime"),
    *("RadiopharmaceuticalInformationSequence", "RadiopharmaceuticalAgentNumber"),
)
_PRIVATE = ((0x0009, 0x0D), (0x0071, 0x22), (0x7053, 0x00), (0x7053, 0x09))  # each in any block, with its creator
_TAGS = {int(Tag(keyword)) for keyword in _KEYWORDS} | {
    group << 16 | number
    for group, element in _PRIVATE
    for block in range(0x10, 0x100)
    for number in (block, block << 8 | element)
}


def pet_frame(dataset: Dataset, frame: int) -> Dataset:
    """All that the conversion reads of one slice. It is kept until the whole series has been read."""
    return frame_attributes(dataset, frame, _TAGS)


def in_suv(frames: Sequence[Dataset], stored: Sequence[Slice], grid: Grid | None = None) -> list[Slice]:
    """Raises Unusable, naming the attribute at fault. Given the whole series' `grid`, it checks the values too."""
    keys = [(unparsed(frame), one.units) for frame, one in zip(frames, stored, strict=True)]
    distinct = dict(zip(keys, frames, strict=True))  # the slices of a bed share their attributes
    timing, slices = Timing(list(distinct.values())), []
    try:
        factors = {key: _factor(frame, key[1], timing) for key, frame in distinct.items()}
        for factor, one in zip(map(factors.__getitem__, keys), stored, strict=True):
            slope, intercept = one.slope * factor, one.intercept * factor
            slices.append(replace(one, slope=slope, intercept=intercept, dtype=np.dtype(np.float64), units=SUV_UNITS))
        if grid:
            check_uptake(frames[0], slices, grid, timing.beds)
    except Unusable as error:
        raise Unusable(f"the PET cannot be converted to SUV: {error}; {KEEP_STORED}") from error
    return slices


def _factor(frame: Dataset, units: str, timing: Timing) -> float:
    if keyword := lacks_attenuation_correction(frame):
        raise Unusable(f"{named(keyword)} shows no attenuation correction")
    if coded := CODED_SUV.search(units):
        kind = re.sub(r"\W", "", coded[1]).upper()
        return _from_surface(frame) if kind == "BSA" else _from_mass(frame, kind)
    if units == "BQML":
        return _from_activity(frame, timing)
    if units == "GML":
        return _from_mass(frame, text(frame, "SUVType") or "BW")
    if units == "CM2ML":
        return _from_surface(frame)
    if units == "CNTS":
        return _from_counts(frame, timing)
    raise Unusable(f"{named('Units')} is not BQML, GML, CM2ML or CNTS")


def _from_activity(frame: Dataset, timing: Timing) -> float:
    return 1000 * weight_kg(frame) / (dose_bq(frame) * timing.fraction_left(frame))


def _from_mass(frame: Dataset, kind: str) -> float:
    if kind == "BW":
        return 1.0
    if kind not in _MASSES:
        raise Unusable(f"{named('SUVType')} is not BW, {', '.join(_MASSES)}")
    weight = weight_kg(frame)
    male, female = _MASSES[kind](weight, height_cm(frame))
    mass = {"M": male, "F": female, "O": (male + female) / 2}.get(text(frame, "PatientSex"))
    if mass is None:
        raise Unusable(f"{named('PatientSex')} is missing")
    if mass <= 0:
        raise Unusable(f"{named('PatientSize')} and the weight give no positive {kind}")
    return float(weight / mass)


def _from_surface(frame: Dataset) -> float:
    weight = weight_kg(frame)
    square_metres = 0.007184 * math.pow(height_cm(frame), 0.725) * math.pow(weight, 0.425)  # Du Bois
    return 1000 * weight / (10_000 * square_metres)


def _from_counts(frame: Dataset, timing: Timing) -> float:
    """By Philips' factor to Bq/ml. Its factor to SUV serves where that is absent, or the weight or dose is."""
    to_activity, to_suv = _philips_factor(frame, 0x70531009), _philips_factor(frame, 0x70531000)
    if text(frame, "SUVType") not in ("", "BW") or text(frame, "DecayCorrection") == "NONE":
        to_suv = None
    if to_suv and not (to_activity and _has_weight_and_dose(frame)):
        return to_suv
    if to_activity:
        return to_activity * _from_activity(frame, timing)
    raise Unusable(
        f"{named('Units')} is CNTS, Philips' factor (7053,1009) is missing or zero, and so is (7053,1000), "
        f"or {named('SUVType')} or {named('DecayCorrection')} rules it out"
    )


def _has_weight_and_dose(frame: Dataset) -> bool:
    with suppress(Unusable):
        return bool(positive(frame, "PatientWeight") and positive(tracer_of(frame), "RadionuclideTotalDose"))
    return False


def _philips_factor(frame: Dataset, tag: int) -> float | None:
    with suppress(ValueError):
        if 0 < (factor := float(private_text(frame, tag, "PHILIPS"))) < math.inf:
            return factor
    return None

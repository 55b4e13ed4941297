"""PET values as SUV by body weight, by the rules of the IBSI's SUV manual (Vácha et al. 2026)."""

import math
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
from pydicom import Dataset

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.decay import fraction_left
from lesionwise.imaging.dicom.parsing import named, nested, positive, private_text, text
from lesionwise.imaging.dicom.pixels import Slice

SUV_UNITS = "GML"
KEEP_STORED = "`pet_values: stored` keeps the values as they are"

# For each SUVType, a man's and a woman's mass in kg, from the weight in kg and the height in cm.
_MASSES = {
    "LBM": lambda w, h: (1.10 * w - 120 * (w / h) ** 2, 1.07 * w - 148 * (w / h) ** 2),
    "LBMJAMES128": lambda w, h: (1.10 * w - 128 * (w / h) ** 2, 1.07 * w - 148 * (w / h) ** 2),
    "LBMJANMA": lambda w, h: (9270 * w / (6680 + 216e4 * w / h**2), 9270 * w / (8780 + 244e4 * w / h**2)),
    "IBW": lambda w, h: (48 + 1.06 * (h - 152), 45.5 + 0.91 * (h - 152)),
}


def in_suv(dataset: Dataset, frame: int, stored: Slice) -> Slice:
    """Raises Unusable, naming the attribute at fault. No message holds a weight, height or time."""
    try:
        if stored.intercept:
            raise Unusable(f"{named('RescaleIntercept')} is not zero")
        corrections = text(dataset, "CorrectedImage")
        if corrections and "ATTN" not in corrections:
            raise Unusable(f"{named('CorrectedImage')} shows no attenuation correction")
        factor = _factor(dataset, frame, stored.units)
    except Unusable as error:
        raise Unusable(f"the PET cannot be converted to SUV: {error}; {KEEP_STORED}") from error
    return replace(stored, slope=stored.slope * factor, dtype=np.dtype(np.float64), units=SUV_UNITS)


def _factor(dataset: Dataset, frame: int, units: str) -> float:
    if coded := re.search(r"\{SUV(.+)\}", units):  # a real-world mapping's, such as g/ml{SUVlbm(Janma)}
        kind = re.sub(r"\W", "", coded[1]).upper()
        return _from_surface(dataset) if kind == "BSA" else _from_mass(dataset, kind)
    if units == "BQML":
        return _from_activity(dataset, frame)
    if units == "GML":
        return _from_mass(dataset, text(dataset, "SUVType") or "BW")
    if units == "CM2ML":
        return _from_surface(dataset)
    if units == "CNTS":
        return _from_counts(dataset, frame)
    raise Unusable(f"{named('Units')} is not BQML, GML, CM2ML or CNTS")


def _from_activity(dataset: Dataset, frame: int) -> float:
    tracer = next(nested(dataset, "RadiopharmaceuticalInformationSequence"), Dataset())
    grams, dose = 1000 * _weight_kg(dataset), positive(tracer, "RadionuclideTotalDose")
    becquerels = dose * 1e6 if dose < 10_000 else dose
    return grams / (becquerels * fraction_left(dataset, frame, tracer))


def _from_mass(dataset: Dataset, kind: str) -> float:
    if kind == "BW":
        return 1.0
    if kind not in _MASSES:
        raise Unusable(f"{named('SUVType')} is not BW, {', '.join(_MASSES)}")
    weight = _weight_kg(dataset)
    male, female = _MASSES[kind](weight, _height_cm(dataset))
    mass = {"M": male, "F": female, "O": (male + female) / 2}.get(text(dataset, "PatientSex"))
    if mass is None:
        raise Unusable(f"{named('PatientSex')} is missing")
    if mass <= 0:
        raise Unusable(f"{named('PatientSize')} and the weight give no positive {kind}")
    return float(weight / mass)


def _from_surface(dataset: Dataset) -> float:
    weight = _weight_kg(dataset)
    square_metres = 0.007184 * math.pow(_height_cm(dataset), 0.725) * math.pow(weight, 0.425)  # Du Bois
    return 1000 * weight / (10_000 * square_metres)


def _from_counts(dataset: Dataset, frame: int) -> float:
    if to_suv := _philips_factor(dataset, 0x70531000):
        return to_suv
    if to_activity := _philips_factor(dataset, 0x70531009):
        return to_activity * _from_activity(dataset, frame)
    raise Unusable(f"{named('Units')} is CNTS, and Philips' factors (7053,1000) and (7053,1009) are missing or zero")


def _philips_factor(dataset: Dataset, tag: int) -> float | None:
    with suppress(ValueError):
        if 0 < (factor := float(private_text(dataset, tag, "PHILIPS"))) < math.inf:
            return factor
    return None


def _weight_kg(dataset: Dataset) -> float:
    weight = positive(dataset, "PatientWeight")
    return weight / 1000 if weight > 1000 else weight


def _height_cm(dataset: Dataset) -> float:
    size = positive(dataset, "PatientSize")
    return size if size > 3 else 100 * size  # it should be in metres

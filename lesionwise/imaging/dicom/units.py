"""What a file's stored values stand for: their slope, intercept and units."""

import re
from typing import NamedTuple

from pydicom import Dataset

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.parsing import as_text, frame_items, frame_value, named, nested, text
from lesionwise.support.grouping import group

SUV_UNITS = "GML"
CONVERTIBLE = ("BQML", SUV_UNITS, "CM2ML", "CNTS")  # the Units from which SUV can be had
CODED_SUV = re.compile(r"\{SUV(.+)\}", re.IGNORECASE)  # such as g/ml{SUVlbm(Janma)}

_FROM_UCUM = {"bq/ml": "BQML", "{suvbw}g/ml": SUV_UNITS, "g/ml{suvbw}": SUV_UNITS, "1": ""}
_HOUNSFIELD = re.compile(r"hu|\[hnsf'u\]|hound?sfield.*", re.IGNORECASE)  # one maker writes Houndsfield
_UNSPECIFIED = "US"  # a RescaleType that libraries also write on ordinary CT
# Values of ImageType that mark a multi-energy map (PS3.3 C.8.2.1.1.1), whatever its RescaleType says.
_MAP = re.compile(r"EFF_ATOMIC_NUM|ELECTRON_DENSITY|MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED)")


class Scale(NamedTuple):
    slope: float
    intercept: float
    units: str  # empty for a CT in HU, and where nothing says


def is_hounsfield(units: str) -> bool:
    """Of a CT, which is in HU unless it says otherwise."""
    return not units or bool(_HOUNSFIELD.fullmatch(units))


def scale_of(dataset: Dataset, frame: int) -> Scale:
    """Both a rescale and a real-world mapping start from the stored values, so only one of them is applied."""
    modality = dataset.get("Modality")
    slope, intercept, rescale_type = (
        frame_value(dataset, frame, "PixelValueTransformationSequence", keyword)
        for keyword in ("RescaleSlope", "RescaleIntercept", "RescaleType")
    )
    if slope is None or (slope == 0 and modality != "PT"):  # a PET's blank slice may truly have the slope 0
        slope = 1
    if modality == "CT":
        names_units = as_text(rescale_type) != _UNSPECIFIED
        units = as_text(rescale_type) if names_units else ""
    else:
        units = as_text(frame_value(dataset, frame, "PixelValueTransformationSequence", "Units"))
        names_units = modality != "MR" and bool(units)  # an MR's rescale is for display
    scale = Scale(float(slope), float(intercept or 0), units)
    mappings = frame_items(dataset, frame, "RealWorldValueMappingSequence")
    if mappings and not (names_units and scale[:2] != (1, 0)):
        scale = _mapped(mappings, modality, units)
    if modality == "CT" and is_hounsfield(scale.units):
        return scale._replace(units=_kind_of_map(dataset, frame))
    return scale


def _kind_of_map(dataset: Dataset, frame: int) -> str:
    types = [text(item, "FrameType") for item in frame_items(dataset, frame, "CTImageFrameTypeSequence")]
    found = _MAP.search(" ".join(types) or text(dataset, "ImageType"))
    return found[0] if found else ""


def _mapped(mappings: list[Dataset], modality: str, own_units: str) -> Scale:
    by_units = group(mappings, _units)
    units = _preferred(list(by_units), modality)
    lines = {(m.get("RealWorldValueSlope"), m.get("RealWorldValueIntercept") or 0) for m in by_units[units]}
    slope, intercept = lines.pop()
    if lines or slope is None:
        raise Unusable("the image's RealWorldValueMapping is a look-up table or in pieces, not one slope")
    return Scale(float(slope), float(intercept), units or own_units)


def _preferred(offered: list[str], modality: str) -> str:
    """HU for a CT. For a PET, SUV by weight, then another SUV, then activity. Otherwise the only real units."""
    if modality == "CT":
        usual = list(filter(_HOUNSFIELD.fullmatch, offered))
    else:
        usual = [units for units in (SUV_UNITS, *filter(CODED_SUV.search, offered), "BQML") if units in offered]
    real = usual[:1] or list(filter(None, offered)) or [""]
    if len(real) > 1:
        raise Unusable(f"the {named('RealWorldValueMappingSequence')} has several units, and none is the usual one")
    return real[0]


def _units(mapping: Dataset) -> str:
    code = next(nested(mapping, "MeasurementUnitsCodeSequence"), Dataset())
    value = text(code, "CodeValue") or text(code, "LongCodeValue")
    return _FROM_UCUM.get(value.lower(), value)


def lacks_attenuation_correction(dataset: Dataset) -> str:
    """The keyword of the attribute that says so, if one does."""
    corrections = as_text(frame_value(dataset, 0, "PETFrameCorrectionFactorsSequence", "CorrectedImage"))
    if corrections and "ATTN" not in corrections.upper():
        return "CorrectedImage"
    return "AttenuationCorrected" if text(dataset, "AttenuationCorrected") == "NO" else ""


def is_by_product(dataset: Dataset) -> bool:
    """Whether it is a CT that is not in HU, or a PET that could never give SUV. Scanners export both beside a scan."""
    modality = dataset.get("Modality")
    if modality not in ("CT", "PT"):
        return False
    try:
        units = scale_of(dataset, 0).units
    except ValueError:  # reading its pixels gives the cause
        return False
    if modality == "CT":
        return bool(units)
    is_convertible = not units or units in CONVERTIBLE or CODED_SUV.search(units)
    return bool(lacks_attenuation_correction(dataset) or not is_convertible)

"""How much of a PET's injected dose is left at the moment that its voxels refer to."""

import math
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from pydicom import Dataset
from pydicom.valuerep import DA, DT, TM

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.parsing import as_text, frame_value, named, positive, private_text, text

_LONG_HALF_LIFE = 41_400  # seconds; such a tracer may be scanned days later, so a time of day is not enough
_MOST_HALF_LIVES = 6  # after which too little is left to scan, so a clock must be wrong
_ANY_DAY = date(2000, 1, 2)


def fraction_left(dataset: Dataset, frame: int, tracer: Dataset) -> float:
    """Raises Unusable, naming the attribute that is lacking. No message holds a date or time."""
    if text(dataset, "DecayCorrection") == "ADMIN":
        return 1.0
    half_life = positive(tracer, "RadionuclideHalfLife")
    scanned = _reference_moment(dataset, frame, half_life)
    half_lives = (scanned - _injection(tracer, scanned, half_life)).total_seconds() / half_life
    if half_lives > _MOST_HALF_LIVES:
        raise Unusable(
            f"{named('RadiopharmaceuticalStartTime')} is after the scan, or {_MOST_HALF_LIVES} half-lives before it"
        )
    return math.pow(2, -half_lives)


def _reference_moment(dataset: Dataset, frame: int, half_life: float) -> datetime:
    correction = text(dataset, "DecayCorrection")
    if correction == "START":
        return _start(dataset, frame, half_life)
    if correction == "NONE" or text(dataset, "DecayCorrected") == "NO":
        return _acquired(dataset, frame) + _time_of_average(dataset, frame, half_life)
    if stated := _moment(text(dataset, "DecayCorrectionDateTime")):  # enhanced PET
        return stated
    raise Unusable(f"{named('DecayCorrection')} is not START, ADMIN or NONE")


def _start(dataset: Dataset, frame: int, half_life: float) -> datetime:
    """The series time alone cannot be believed, since later processing rewrites it."""
    if private := _moment(private_text(dataset, 0x0009100D, "GEMS") or private_text(dataset, 0x00711022, "SIEMENS")):
        return private
    acquired, series_time = _acquired(dataset, frame), _time(text(dataset, "SeriesTime"))
    if series_time and series_time.replace(microsecond=0) == acquired.time().replace(microsecond=0):
        return acquired
    if not (offset := text(dataset, "FrameReferenceTime")):
        raise Unusable(f"{named('FrameReferenceTime')} is missing")
    start = acquired - timedelta(milliseconds=float(offset))
    is_ge = text(dataset, "Manufacturer").upper().startswith("GE")
    return start if is_ge else start + _time_of_average(dataset, frame, half_life)


def _acquired(dataset: Dataset, frame: int) -> datetime:
    if of_frame := _moment(as_text(frame_value(dataset, frame, "FrameContentSequence", "FrameAcquisitionDateTime"))):
        return of_frame
    if clock := _time(text(dataset, "AcquisitionTime")):
        return datetime.combine(_day(dataset), clock)
    if whole := _moment(text(dataset, "AcquisitionDateTime")):
        return whole
    raise Unusable(f"{named('AcquisitionTime')} is missing")


def _time_of_average(dataset: Dataset, frame: int, half_life: float) -> timedelta:
    """How far into a frame the activity equals its average over the frame."""
    duration_ms = frame_value(dataset, frame, "FrameContentSequence", "FrameAcquisitionDuration")
    rate = math.log(2) / half_life
    decay = rate * (duration_ms or positive(dataset, "ActualFrameDuration")) / 1000
    return timedelta(seconds=math.log(decay / -math.expm1(-decay)) / rate)


def _injection(tracer: Dataset, scanned: datetime, half_life: float) -> datetime:
    """Anonymisers move some dates and not others, so a date that cannot be right gives way to the scan's."""
    stated = _moment(text(tracer, "RadiopharmaceuticalStartDateTime"))
    if stated and -3600 <= (scanned - stated).total_seconds() <= 2 * half_life:
        return stated
    clock = stated.time() if stated else _time(text(tracer, "RadiopharmaceuticalStartTime"))
    if clock is None:
        raise Unusable(f"{named('RadiopharmaceuticalStartTime')} and its DateTime (0018,1078) are missing")
    if half_life > _LONG_HALF_LIFE:
        raise Unusable(
            f"{named('RadiopharmaceuticalStartDateTime')} is missing or does not fit the scan's date, "
            "and with so long a half-life the day cannot be assumed"
        )
    injected = datetime.combine(scanned.date(), clock)
    return injected - timedelta(days=1) if injected > scanned else injected


def _day(dataset: Dataset) -> date:
    for keyword in ("AcquisitionDate", "SeriesDate", "StudyDate"):
        with suppress(ValueError):
            if day := DA(text(dataset, keyword)):
                return day
    return _ANY_DAY


def _time(value: str) -> time | None:
    with suppress(ValueError):
        return TM(value.replace(":", ""))
    return None


def _moment(value: str) -> datetime | None:
    """By the local clock, as the times that it is set against are. A bare date is no moment."""
    with suppress(ValueError):
        if len(value) >= len("YYYYMMDDHHMM") and value[:12].isdecimal() and (parsed := DT(value)):
            return datetime.combine(parsed.date(), parsed.time())
    return None

"""How much of a PET's injected dose is left at the moment that each slice's voxels refer to.

Moments are on the scanner's local clock. No message holds a date or time.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo

from pydicom import Dataset
from pydicom.valuerep import DA, DT, TM

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.parsing import named, nested, positive, private_text, text

_MINUTE, _HOUR, _DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
_HALF_LIVES = (_MINUTE, 20 * _DAY)  # from rubidium-82's to arsenic-74's
_LONG_HALF_LIFE = timedelta(seconds=41_400)  # such a tracer may be scanned days later, so a time of day is not enough
_MOST_HALF_LIVES = 6  # after which too little is left to scan, so a clock must be wrong
_SAME_DECAY = 0.03  # half-lives, which is 2% of the dose
_MIDNIGHT = time()  # what anonymisers write for a time
_ANY_DAY = date(2000, 1, 2)
_GE = re.compile(r"GE(MS|HC)?(?![a-z])|GE.?(medical|health)|general.electric", re.IGNORECASE)
_OWN_CLOCKS = ("FrameAcquisitionDateTime", "AcquisitionDateTime", "FrameReferenceDateTime", "DecayCorrectionDateTime")
_INJECTION, _INJECTION_DATE = named("RadiopharmaceuticalStartTime"), named("RadiopharmaceuticalStartDateTime")


def tracer_of(frame: Dataset) -> Dataset:
    """Enhanced PET may list several, and say which a frame shows."""
    tracers = list(nested(frame, "RadiopharmaceuticalInformationSequence")) or [Dataset()]
    number = frame.get("RadiopharmaceuticalAgentNumber")
    return next((tracer for tracer in tracers if tracer.get("RadiopharmaceuticalAgentNumber") == number), tracers[0])


def series_type(frame: Dataset) -> str:
    """Words such as DYNAMIC or WHOLE BODY, which enhanced PET has in its ImageType."""
    return (text(frame, "SeriesType") or text(frame, "ImageType")).upper()


def is_long_lived(frame: Dataset) -> bool:
    with suppress(Unusable):
        return _half_life(frame) > _LONG_HALF_LIFE
    return False


class Timing:
    """The clocks of one series, from each frame's attributes."""

    def __init__(self, frames: Sequence[Dataset]) -> None:
        clocks = {text(frame, "FrameAcquisitionDateTime") or text(frame, "AcquisitionTime") for frame in frames}
        delays = [_delay(frame) or timedelta() for frame in frames]
        self._has_one_clock = len(clocks) == 1
        self._delays_differ = max(delays) - min(delays) > _MINUTE / 2
        self.beds = max(len(clocks), len({delay // (_MINUTE / 2) for delay in delays}))

    def fraction_left(self, frame: Dataset) -> float:
        """Raises Unusable, naming the attribute that is lacking or cannot be true."""
        if text(frame, "DecayCorrection") == "ADMIN":
            return 1.0
        half_life, acquired = _half_life(frame), _acquired(frame)
        reference = self._reference(frame, acquired, half_life)
        injected = _injection(frame, reference, half_life)
        if reference - injected > _MOST_HALF_LIVES * half_life:
            raise Unusable(
                f"{_INJECTION} is after the scan, or over {_MOST_HALF_LIVES} times "
                f"{named('RadionuclideHalfLife')} before it"
            )
        if _MIDNIGHT in (injected.time(), reference.time()) and reference - injected > 3 * _HOUR:
            raise Unusable(f"{_INJECTION} or {named('AcquisitionTime')} is midnight, as an anonymiser leaves it")
        if acquired:
            _check_uptake_time(frame, acquired, reference, injected)
        return math.pow(2, (injected - reference) / half_life)

    def _reference(self, frame: Dataset, acquired: datetime | None, half_life: timedelta) -> datetime:
        correction = text(frame, "DecayCorrection")
        if correction == "START":
            return self._start(frame, acquired, half_life)
        is_uncorrected = text(frame, "DecayCorrected") == "NO"  # this and the DateTimes are enhanced PET's
        stated = _moment(frame, text(frame, "FrameReferenceDateTime" if is_uncorrected else "DecayCorrectionDateTime"))
        if stated and (is_uncorrected or correction != "NONE"):
            return stated if half_life > _LONG_HALF_LIFE else _nearest(stated, acquired or stated)
        if is_uncorrected or correction == "NONE":
            return self._own_clock(acquired) + _time_of_average(frame, half_life)
        raise Unusable(f"{named('DecayCorrection')} is not START, ADMIN or NONE")

    def _start(self, frame: Dataset, acquired: datetime | None, half_life: timedelta) -> datetime:
        """The series time alone cannot be believed, since later processing rewrites it."""
        private = private_text(frame, 0x0009100D, "GEMS_PETD") or private_text(frame, 0x00711022, "SIEMENS MED PT")
        if (start := _moment(frame, private)) and start.time() != _MIDNIGHT:
            return _nearest(start, acquired or start)  # anonymisers move the other dates and miss this one
        maker, series_time = text(frame, "Manufacturer"), _time(text(frame, "SeriesTime"))
        if acquired and series_time:
            series = _nearest(datetime.combine(_ANY_DAY, series_time), acquired)
            gives_start_to_all = self._has_one_clock and (self._delays_differ or "PHILIPS" in maker.upper())
            if abs(acquired - series) < (_MINUTE if gives_start_to_all else timedelta(seconds=1)):
                return acquired
        began = self._own_clock(acquired)
        if (delay := _delay(frame)) is None:
            raise Unusable(f"{named('FrameReferenceTime')} is missing")
        return began - delay if _GE.match(maker) else began - delay + _time_of_average(frame, half_life)

    def _own_clock(self, acquired: datetime | None) -> datetime:
        """When a frame itself began."""
        if acquired is None:
            raise Unusable(f"{named('AcquisitionTime')} is missing")
        if self._has_one_clock and self._delays_differ:
            raise Unusable(f"{named('AcquisitionTime')} is the same for beds that were scanned at different times")
        return acquired


def _check_uptake_time(frame: Dataset, acquired: datetime, reference: datetime, injected: datetime) -> None:
    """Only a dynamic scan starts with the injection. In any other, that is what an empty or anonymised time gives."""
    kind, duration = series_type(frame), _duration(frame) or timedelta()
    if "DYNAMIC" in kind:
        return
    began = acquired
    if text(frame, "DecayCorrection") == "START":  # `acquired` may be the start of the whole series
        began = max(began, reference + (_delay(frame) or timedelta()) - duration)
    if acquired == injected or ("WHOLE" in kind and began - injected < _MINUTE) or began + duration / 2 < injected:
        raise Unusable(f"{_INJECTION} and {named('AcquisitionTime')} leave no time for uptake")


def _injection(frame: Dataset, scanned: datetime, half_life: timedelta) -> datetime:
    """Anonymisers move some dates and not others, so a date that cannot be right gives way to the scan's."""
    tracer = tracer_of(frame)
    clock = _time(text(tracer, "RadiopharmaceuticalStartTime"))
    stated = _stated_injection(frame, text(tracer, "RadiopharmaceuticalStartDateTime"), clock)
    if stated and -_HOUR <= scanned - stated <= _MOST_HALF_LIVES * half_life and not _share_a_dummy(stated, scanned):
        if clock and abs(_nearest(datetime.combine(_ANY_DAY, clock), stated) - stated) > _SAME_DECAY * half_life:
            raise Unusable(f"{_INJECTION} and {_INJECTION_DATE} disagree")
        return stated
    if stated and not clock and stated.time() != _MIDNIGHT:
        clock = stated.time()
    if clock is None:
        raise Unusable(f"{_INJECTION} is missing, and {_INJECTION_DATE} is missing or cannot be right")
    if half_life > _LONG_HALF_LIFE:
        raise Unusable(
            f"{_INJECTION_DATE} is missing or does not fit the scan's date, "
            "and with so long a half-life the day cannot be assumed"
        )
    latest = scanned + _HOUR  # the scanner may be started before the injection
    return latest - (latest - datetime.combine(_ANY_DAY, clock)) % _DAY


def _stated_injection(frame: Dataset, value: str, clock: time | None) -> datetime | None:
    """The injection's DateTime, with the time of day from `clock` where its own is blank or in an unknown zone."""
    if clock and re.fullmatch(r"\d{8}(0{4}|0{6}(\.0*)?)?", value) and (day := _date(value[:8])):
        return datetime.combine(day, clock)
    stated = _parsed(value)
    if stated and stated.tzinfo and not _zone(frame):
        if clock:
            return _nearest(datetime.combine(_ANY_DAY, clock), stated.replace(tzinfo=None))
        if not stated.utcoffset():  # any other offset is the scanner's own
            raise Unusable(f"{_INJECTION_DATE} is in UTC, and {named('TimezoneOffsetFromUTC')} is missing")
    return _moment(frame, value)


def _share_a_dummy(first: datetime, second: datetime) -> bool:
    """Whether both have a date such as 1 January 1900, which hides any days between them."""
    return first.date() == second.date() == date(min(first.year, 2000), 1, 1)


def _half_life(frame: Dataset) -> timedelta:
    seconds = positive(tracer_of(frame), "RadionuclideHalfLife")
    if not _HALF_LIVES[0].total_seconds() <= seconds <= _HALF_LIVES[1].total_seconds():
        raise Unusable(f"{named('RadionuclideHalfLife')} is not that of a tracer, in seconds")
    return timedelta(seconds=seconds)


def _acquired(frame: Dataset) -> datetime | None:
    if of_frame := _moment(frame, text(frame, "FrameAcquisitionDateTime")):
        return of_frame
    if clock := _time(text(frame, "AcquisitionTime")):
        days = (_date(text(frame, keyword)) for keyword in ("AcquisitionDate", "SeriesDate", "StudyDate"))
        return datetime.combine(next(filter(None, days), _ANY_DAY), clock)
    return _moment(frame, text(frame, "AcquisitionDateTime"))


def _delay(frame: Dataset) -> timedelta | None:
    """From the start of the series to the frame."""
    return _milliseconds(text(frame, "FrameReferenceTime"))


def _duration(frame: Dataset) -> timedelta | None:
    return _milliseconds(text(frame, "FrameAcquisitionDuration")) or _milliseconds(text(frame, "ActualFrameDuration"))


def _time_of_average(frame: Dataset, half_life: timedelta) -> timedelta:
    """How far into a frame the activity equals its average over the frame."""
    decay = math.log(2) * ((_duration(frame) or timedelta()) / half_life)
    if decay <= 0:
        raise Unusable(f"{named('ActualFrameDuration')} is missing or not a positive number")
    return half_life * math.log2(decay / -math.expm1(-decay))


def _nearest(moment: datetime, other: datetime) -> datetime:
    """The same time of day, on the day that brings it closest to `other`."""
    return moment + round((other - moment) / _DAY) * _DAY


def _zone(frame: Dataset) -> tzinfo | None:
    """That of the times which give no offset themselves."""
    with suppress(ValueError):
        return datetime.strptime(text(frame, "TimezoneOffsetFromUTC"), "%z").tzinfo
    if text(frame, "AcquisitionTime"):
        return None
    moments = filter(None, (_parsed(text(frame, keyword)) for keyword in _OWN_CLOCKS))
    return next((timezone(offset) for moment in moments if (offset := moment.utcoffset()) is not None), None)


def _moment(frame: Dataset, value: str) -> datetime | None:
    moment = _parsed(value)
    if moment and moment.tzinfo:
        return (moment.astimezone(zone) if (zone := _zone(frame)) else moment).replace(tzinfo=None)
    return moment


def _parsed(value: str) -> datetime | None:
    """A bare date is no moment."""
    with suppress(ValueError):
        if len(value) >= len("YYYYMMDDHHMM") and value[:12].isdecimal() and (parsed := DT(value)):
            return datetime.combine(parsed.date(), parsed.timetz())
    return None


def _date(value: str) -> date | None:
    with suppress(ValueError):
        return DA(value)
    return None


def _time(value: str) -> time | None:
    with suppress(ValueError):
        return TM(value.replace(":", ""))
    return None


def _milliseconds(value: str) -> timedelta | None:
    with suppress(ValueError, OverflowError):
        return timedelta(milliseconds=float(value))
    return None

"""The few attributes of an ordinary slice that matter, as raw bytes.

pydicom takes far longer to convert a value than to find it, and the slices of a series differ in little but their
place. So what they share is converted once. Any file that is unusual or damaged is left to the full parser.
"""

import io
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, STANDARD_VR

HEADER_BYTES = 2**15  # an ordinary slice's header ends within these

# What may tell apart the phases, echoes or other volumes that share a series.
PHASE_KEYWORDS = (
    *("AcquisitionNumber", "TemporalPositionIdentifier", "EchoNumbers", "DiffusionBValue"),
    *("NominalPercentageOfCardiacPhase", "ImageType", "ConvolutionKernel", "TriggerTime", "AcquisitionTime"),
)
# Each has a date and a time; the first that is dated counts.
MOMENTS = ("StructureSet", "Series", "Acquisition", "Study")
_DATES_AND_TIMES = [f"{moment}{part}" for moment in MOMENTS for part in ("Date", "Time")]
# Every attribute that is read from a slice is in one of these three lists.
OWN = (
    *("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient", "RescaleSlope", "RescaleIntercept", *PHASE_KEYWORDS),
    *_DATES_AND_TIMES,
)
SHARED = (
    *("SpecificCharacterSet", "ImageType", "SOPClassUID", "Modality", "PatientID", "SeriesInstanceUID"),
    *("FrameOfReferenceUID", "SeriesDescription", "StructureSetLabel", "Manufacturer", "ManufacturerModelName"),
    *("ConvolutionKernel", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "Rows", "Columns"),
    *("SamplesPerPixel", "PhotometricInterpretation", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
    *("Units", "RescaleType", "CorrectedImage", "AttenuationCorrected", "PixelPaddingValue", "PixelPaddingRangeLimit"),
)
UNUSUAL = (
    *("NumberOfFrames", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", "ModalityLUTSequence"),
    *("RealWorldValueMappingSequence", "CTImageFrameTypeSequence", "FloatPixelData", "DoubleFloatPixelData"),
    *("StructureSetROISequence", "ROIContourSequence", "SegmentSequence"),
)

# As plain integers, since pydicom's tags are slow to compare.
_OWN, _SHARED, _UNUSUAL = ({int(Tag(keyword)): keyword for keyword in group} for group in (OWN, SHARED, UNUSUAL))
_WANTED: list[BaseTag | int] = [*_OWN, *_SHARED, *_UNUSUAL]
_SYNTAX, _PIXELS = int(Tag("TransferSyntaxUID")), int(Tag("PixelData"))
_PREAMBLE, _UNDEFINED_LENGTH, _AFTER_META = 132, 2**32 - 1, 0x30000
_UNCOMPRESSED = frozenset(uid.UncompressedTransferSyntaxes)
_IS_IMPLICIT = {
    str(syntax): syntax.is_implicit_VR
    for syntax in uid.AllTransferSyntaxes
    if syntax.is_little_endian and not syntax.is_deflated
}
# The full parser converts these, so it would refuse or read otherwise a value of another form.
_WORD, _NUMBER = rb"[\w.:-]*[\0 ]*", rb" *[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)? *"
_FORMS = {
    int(Tag(keyword)): re.compile(form, re.DOTALL)
    for keyword, form in {
        "FileMetaInformationGroupLength": rb".{4}",
        "ImagePositionPatient": rb"(%b\\){2}%b\0?" % (_NUMBER, _NUMBER),
        **dict.fromkeys(("RescaleSlope", "RescaleIntercept"), rb"(%b\0?)?" % _NUMBER),
        **dict.fromkeys(("MediaStorageSOPClassUID", "TransferSyntaxUID", "SOPInstanceUID", *_DATES_AND_TIMES), _WORD),
    }.items()
}
_VRS = {tag: {None, "UN", *dictionary_VR(tag).split(" or ")} for tag in (*_OWN, *_FORMS, _PIXELS)}

Attributes = tuple[tuple[int, str | None, bytes], ...]  # tag, VR and value


class Skimmed(NamedTuple):
    shared: Attributes
    own: dict[str, str]  # by keyword
    position: tuple[float, ...]
    pixel_offset: int
    syntax: str
    is_whole: bool  # false if its pixels are not compressed, and do not end where the file does


class _Element(NamedTuple):
    tag: int
    vr: str | None
    length_bytes: int  # 2 or 4, just before the value
    offset: int  # of its value
    length: int

    def is_regular(self, start: bytes, is_implicit: bool) -> bool:
        has_vr = self.vr in STANDARD_VR or (is_implicit and self.tag >= _AFTER_META)
        has_own_vr = self.tag not in _VRS or self.vr in _VRS[self.tag]
        return has_vr and has_own_vr and _is_well_formed(self.tag, start, self.offset, self.offset + self.length)


def _is_well_formed(tag: int, start: bytes, begin: int, end: int) -> bool:
    return tag not in _FORMS or bool(_FORMS[tag].fullmatch(start, begin, end))


@dataclass(frozen=True)
class _Parsed:
    """The start of a file, as pydicom found it."""

    content: bytes
    elements: list[_Element]  # the last is the pixels
    syntax: str
    shared: Attributes
    own: dict[str, str]

    def value(self, element: _Element) -> bytes:
        return self.content[element.offset : element.offset + element.length]

    def skimmed(self, own: dict[str, str], pixel_offset: int, file_size: int) -> Skimmed:
        x, y, z = map(float, own["ImagePositionPatient"].split("\\"))
        is_whole = self.syntax not in _UNCOMPRESSED or pixel_offset + self.elements[-1].length == file_size
        return Skimmed(self.shared, own, (x, y, z), pixel_offset, self.syntax, is_whole)


@dataclass(frozen=True)
class _Pattern:
    """A header with gaps for the values that vary in its series. A file that fits it need not be parsed."""

    model: _Parsed
    varying: frozenset[int] = frozenset()

    def beside(self, parsed: _Parsed) -> "_Pattern":
        """The pattern of a file that did not fit, with more gaps if it is of the same series."""
        before, tags = self.model, [element.tag for element in parsed.elements]
        is_alike = (parsed.shared, parsed.syntax) == (before.shared, before.syntax)
        if not is_alike or tags != [element.tag for element in before.elements]:
            return _Pattern(parsed)
        pairs = zip(before.elements[:-1], parsed.elements, strict=False)
        differing = {new.tag for old, new in pairs if before.value(old) != parsed.value(new)}
        undefined = {element.tag for element in parsed.elements if element.length == _UNDEFINED_LENGTH}
        return _Pattern(parsed, (self.varying | differing) - undefined - {_SYNTAX, *_SHARED})

    def fitted_to(self, start: bytes, file_size: int) -> Skimmed | None:
        *pieces, (last, _) = self._pieces
        own, place = dict(self.model.own), _PREAMBLE
        for fixed, gap in pieces:
            if not start.startswith(fixed, place):
                return None
            value = place + len(fixed) + gap.length_bytes
            place = value + int.from_bytes(start[value - gap.length_bytes : value], "little")
            if not _is_well_formed(gap.tag, start, value, place):
                return None
            if gap.tag in _OWN:
                own[_OWN[gap.tag]] = _as_text(start[value:place])
        return self.model.skimmed(own, place + len(last), file_size) if start.startswith(last, place) else None

    @cached_property
    def _pieces(self) -> list[tuple[bytes, _Element]]:
        """The bytes before each gap's length, and then those before the pixels."""
        content, pieces, place = self.model.content, [], _PREAMBLE
        for gap in (element for element in self.model.elements if element.tag in self.varying):
            pieces.append((content[place : gap.offset - gap.length_bytes], gap))
            place = gap.offset + gap.length
        return [*pieces, (content[place : self.model.elements[-1].offset], self.model.elements[-1])]


_latest: deque[_Pattern] = deque(maxlen=1)  # files mostly come a series at a time


def skim(start: bytes, file_size: int) -> Skimmed | None:
    """From the start of a file. None unless that shows a single frame, and leads without fault to its pixels."""
    if start[128:_PREAMBLE] != b"DICM":
        return None
    try:
        pattern = _latest[0] if _latest else None
        if pattern and pattern.varying and (skimmed := pattern.fitted_to(start, file_size)):
            return skimmed
        if not (parsed := _parse(start)):
            return None
        _latest.append(pattern.beside(parsed) if pattern else _Pattern(parsed))
        return parsed.skimmed(parsed.own, parsed.elements[-1].offset, file_size)
    except Exception:  # the full parser will say what is wrong
        return None


def _parse(start: bytes) -> _Parsed | None:
    stream, elements = io.BytesIO(start), []

    def stops_at(end: int) -> Callable[[BaseTag, str | None, int], bool]:
        def note(tag: BaseTag, vr: str | None, length: int) -> bool:
            elements.append(_Element(int(tag), vr, 2 if vr in EXPLICIT_VR_LENGTH_16 else 4, stream.tell(), length))
            return not 0x20000 <= int(tag) < end

        return note

    stream.seek(_PREAMBLE)
    (meta,) = data_element_generator(stream, False, True, stops_at(_AFTER_META), specific_tags=[_SYNTAX])
    elements.pop()  # it is read again, in the file's own syntax
    syntax = _as_text(meta.value or b"")
    is_implicit = _IS_IMPLICIT[syntax]
    shared, own = [], {}
    for element in data_element_generator(stream, is_implicit, True, stops_at(_PIXELS), specific_tags=_WANTED):
        tag, value = int(element.tag), element.value or b""
        if tag in _UNUSUAL or not isinstance(value, bytes):
            return None
        if tag in _SHARED:
            shared.append((tag, element.VR, value))
        if tag in _OWN:
            own[_OWN[tag]] = _as_text(value)
    is_in_order = all(one.tag < next_one.tag for one, next_one in pairwise(elements)) and elements[-1].tag == _PIXELS
    if not (is_in_order and all(element.is_regular(start, is_implicit) for element in elements)):
        return None
    return _Parsed(start, elements, syntax, tuple(shared), own)


def _as_text(value: bytes) -> str:
    return value.decode("latin-1").strip("\0 ")


def as_dataset(attributes: Attributes) -> Dataset:
    """Of a slice at the origin."""
    raw = [RawDataElement(Tag(tag), vr, len(value), value, 0, vr is None, True) for tag, vr, value in attributes]
    dataset = Dataset({element.tag: element for element in raw})
    dataset.file_meta = FileMetaDataset()
    dataset.ImagePositionPatient = [0, 0, 0]
    return dataset

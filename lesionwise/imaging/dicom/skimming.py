"""The few attributes of an ordinary slice that matter, as raw bytes.

pydicom takes far longer to convert a value than to find it, and the slices of a series differ in little but their
place. So what they share is converted once. Any file that is unusual or damaged is left to the full parser.
"""

import io
from typing import NamedTuple

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.tag import BaseTag, Tag

HEADER_BYTES = 2**15  # an ordinary slice's header ends within these

# What may tell apart the phases, echoes or other volumes that share a series.
PHASE_KEYWORDS = (
    *("AcquisitionNumber", "TemporalPositionIdentifier", "EchoNumbers", "DiffusionBValue"),
    *("NominalPercentageOfCardiacPhase", "ImageType", "ConvolutionKernel", "TriggerTime", "AcquisitionTime"),
)
# Each has a date and a time; the first that is dated counts.
MOMENTS = ("StructureSet", "Series", "Acquisition", "Study")
# Every attribute that is read from a slice is in one of these three lists.
OWN = (
    *("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient", "RescaleSlope", "RescaleIntercept", *PHASE_KEYWORDS),
    *(f"{moment}{part}" for moment in MOMENTS for part in ("Date", "Time")),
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
_PREAMBLE = 132
_IS_IMPLICIT = {
    str(syntax): syntax.is_implicit_VR
    for syntax in uid.AllTransferSyntaxes
    if syntax.is_little_endian and not syntax.is_deflated
}

Attributes = tuple[tuple[int, str | None, bytes], ...]  # tag, VR and value


class Skimmed(NamedTuple):
    shared: Attributes
    own: dict[str, str]  # by keyword
    position: tuple[float, ...]
    pixel_offset: int | None  # if the pixels are not compressed, and end where the file does


def skim(start: bytes, file_size: int) -> Skimmed | None:
    """From the start of a file. None unless that shows a single frame, and leads without fault to its pixels."""
    try:
        return _skim(start, file_size) if start[128:_PREAMBLE] == b"DICM" else None
    except Exception:  # the full parser will say what is wrong
        return None


def _skim(start: bytes, file_size: int) -> Skimmed | None:
    stream = io.BytesIO(start)
    stream.seek(_PREAMBLE)
    (meta,) = data_element_generator(stream, False, True, lambda tag, *_: tag >> 16 != 2, specific_tags=[_SYNTAX])
    syntax = _as_text(meta.value or b"")
    is_implicit = _IS_IMPLICIT[syntax]
    ends = []

    def is_end(tag: BaseTag, vr: str | None, length: int) -> bool:
        if int(tag) < _PIXELS:
            return False
        ends.append((int(tag), length, stream.tell()))
        return True

    shared, own = [], {}
    for element in data_element_generator(stream, is_implicit, True, is_end, specific_tags=_WANTED):
        tag, value = int(element.tag), element.value or b""
        if tag in _UNUSUAL or not (isinstance(value, bytes) and (is_implicit or element.VR)):
            return None
        if tag in _SHARED:
            shared.append((tag, element.VR, value))
        if tag in _OWN:
            own[_OWN[tag]] = _as_text(value)
    ((tag, length, offset),) = ends
    x, y, z = map(float, own["ImagePositionPatient"].split("\\"))
    if tag != _PIXELS:
        return None
    is_raw = syntax in uid.UncompressedTransferSyntaxes and offset + length == file_size
    return Skimmed(tuple(shared), own, (x, y, z), offset if is_raw else None)


def _as_text(value: bytes) -> str:
    return value.decode("latin-1").strip("\0 ")


def as_dataset(attributes: Attributes) -> Dataset:
    """Of a slice at the origin."""
    raw = [RawDataElement(Tag(tag), vr, len(value), value, 0, vr is None, True) for tag, vr, value in attributes]
    dataset = Dataset({element.tag: element for element in raw})
    dataset.file_meta = FileMetaDataset()
    dataset.ImagePositionPatient = [0, 0, 0]
    return dataset

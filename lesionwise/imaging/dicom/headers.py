"""What a DICOM file is and what it refers to, read without its pixels."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import IO, Literal, NamedTuple

import pydicom
from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.tag import Tag
from pydicom.uid import MediaStorageDirectoryStorage, UncompressedTransferSyntaxes

from lesionwise.errors import Unusable, safe_cause
from lesionwise.imaging.dicom.other_files import is_archive, is_ordinary_name, may_have_been_dicom
from lesionwise.imaging.dicom.parsing import frame_value, is_localizer, is_whole, nested, planes_of, raw_text, text
from lesionwise.imaging.dicom.skimming import HEADER_BYTES, MOMENTS, PHASE_KEYWORDS, Attributes, as_dataset, skim
from lesionwise.imaging.dicom.units import is_by_product
from lesionwise.imaging.files import File, Opener, OutOfReach
from lesionwise.imaging.geometry import Plane
from lesionwise.support.hashing import digest

IMAGE_MODALITIES = ("CT", "MR", "PT")
MASK_MODALITIES = ("RTSTRUCT", "SEG")
_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
# What may tell apart the volumes in one multi-frame file, by functional group.
_FRAME_PHASES = (
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("FrameContentSequence", "StackID"),
    ("FrameContentSequence", "FrameAcquisitionNumber"),
    ("MRDiffusionSequence", "DiffusionBValue"),
    ("MREchoSequence", "EffectiveEchoTime"),
    ("MRImageFrameTypeSequence", "FrameType"),
    ("CTImageFrameTypeSequence", "FrameType"),
    ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    ("RespiratorySynchronizationSequence", "NominalPercentageOfRespiratoryPhase"),
)


@dataclass(frozen=True, slots=True)
class Roi:
    number: int
    names: tuple[str, ...]  # a segment has a label and a description
    frame_uid: str
    slice_uids: tuple[str, ...]
    is_empty: bool = False  # as far as the header shows
    frames: tuple[tuple[str, int], ...] = ()  # the file and number of each frame that it names, counting from 1
    tracking_uid: str = ""


class RawPixels(NamedTuple):
    """Where a slice's pixels lie in its file, so that it need not be parsed again."""

    offset: int
    checksum: int  # of all that comes before them
    coding: str  # the same for slices whose pixels are stored and scaled alike
    is_compressed: bool = False

    def fits(self, content: bytes) -> bool:
        """Whether the file still has the header that was read."""
        return zlib.crc32(content[: self.offset]) == self.checksum


class Header(NamedTuple):  # there is one for each file, and a tuple is the quickest to copy, send and store
    """`damaged` is DICOM that cannot be used; `unreadable` may have been DICOM; an `archive` was not opened."""

    file: File
    kind: Literal["image", "mask", "other", "damaged", "unreadable", "archive"]
    problem: str = ""
    patient_id: str = ""
    modality: str = ""
    series_uid: str = ""
    instance_uid: str = ""
    frame_uid: str = ""
    sop_class: str = ""  # for a mask, that of the images it was drawn on
    moment: str = ""  # date and time, in an order that sorts
    description: str = ""
    planes: tuple[Plane, ...] = ()
    rois: tuple[Roi, ...] = ()
    referenced_series: tuple[str, ...] = ()
    content: str = ""  # a mask's digest
    scrubbed: bool = False
    listed_slices: tuple[str, ...] = ()  # every slice that a mask says its series has
    phase: tuple[str, ...] = ()
    instance_number: str = ""
    pixels: RawPixels | None = None
    is_by_product: bool = False  # such as an uncorrected PET or a dual-energy map
    frame_phases: tuple[tuple[str, ...], ...] = ()  # each frame's `phase`, in a file whose positions repeat
    frames: tuple[int, ...] = ()  # the places in the file of `planes`, once only some have been chosen

    def without_identity(self) -> "Header":
        """What may be stored with results: no path, date or description."""
        file = replace(self.file, url="", member_name="")
        return self._replace(
            file=file, moment="", description="", planes=(), phase=(), frame_phases=(), pixels=None, scrubbed=True
        )


def read_headers(file: File) -> list[Header]:
    """The header of a file, or of each file in a zip. Never raises: a problem is a kind of header."""
    with Opener() as opener:
        if not file.name.lower().endswith(".zip"):
            return [_read(opener, file)]
        try:
            return [_read(opener, member) for member in opener.members(file)]
        except Exception as error:
            return [Header(file, "unreadable", f"a zip cannot be read ({safe_cause(error)})")]


def in_full(headers: list[Header]) -> list[Header]:
    """With those that came from the cache read again, dates and descriptions included."""
    with Opener() as opener:
        starts = opener.read_each([header.file for header in headers if header.scrubbed], HEADER_BYTES)
        return [_read_again(opener, header, next(starts)) if header.scrubbed else header for header in headers]


def _read_again(opener: Opener, cached: Header, start: bytes) -> Header:
    header = _of_ordinary_slice(cached.file, start) or _read(opener, cached.file)
    if header.kind != cached.kind:
        raise OutOfReach("a file changed, or could not be read, after it was listed")
    return header


def _of_ordinary_slice(file: File, start: bytes) -> Header | None:
    skimmed = skim(start, file.size)
    if not (skimmed and (series := _of_series(skimmed.shared))):
        return None
    shared, shared_digest = series
    own, offset = skimmed.own, skimmed.pixel_offset
    coding = f"{shared_digest} {skimmed.syntax} {own.get('RescaleSlope')} {own.get('RescaleIntercept')}"
    is_compressed = skimmed.syntax not in UncompressedTransferSyntaxes
    return shared._replace(
        file=file,
        instance_uid=own.get("SOPInstanceUID", ""),
        moment=_moment(MOMENTS, lambda keyword: own.get(keyword, "")),
        planes=(replace(shared.planes[0], position=skimmed.position),),
        phase=tuple([own.get(keyword, "") for keyword in PHASE_KEYWORDS]),
        instance_number=own.get("InstanceNumber", ""),
        pixels=RawPixels(offset, zlib.crc32(start[:offset]), coding, is_compressed) if skimmed.is_whole else None,
    )


@lru_cache(maxsize=256)
def _of_series(shared: Attributes) -> tuple[Header, str] | None:
    """What the headers of slices with these attributes have in common, and its digest. None if it is no sound image."""
    try:
        dataset = as_dataset(shared)
        header = _content(_identity(Header(File("", 0, ""), "other"), dataset), dataset)
    except Exception:  # the full parser will say what is wrong
        return None
    return (header, digest(repr(shared))) if header.planes else None


def _read(opener: Opener, file: File) -> Header:
    try:
        if file.is_remote and (ordinary := _of_ordinary_slice(file, opener.read(file, HEADER_BYTES))):
            return ordinary  # in one small request
        with opener.open(file) as stream:
            start = stream.read(HEADER_BYTES)
            if ordinary := _of_ordinary_slice(file, start):
                return ordinary
            start = start[:1024]
            stream.seek(0)
            if start[128:132] == b"DICM":
                header = _parse(file, stream)
                return Header(file, "other") if header.kind == "damaged" and _is_directory(file) else header
            # A file without the preamble opens with group 0002 or 0008.
            if start[:2] in (b"\x02\x00", b"\x08\x00") and (header := _parse(file, stream)).series_uid:
                return header
    except Exception as error:
        if not (is_archive(file.name) or is_ordinary_name(file.name)):
            return Header(file, "unreadable", f"a file or folder cannot be read ({safe_cause(error)})")
        start = b""
    if is_archive(file.name):
        return Header(file, "archive", "an archive that is not a zip, or is inside one, was not opened")
    if may_have_been_dicom(file.name, start):
        return Header(file, "unreadable", "a file that may have been a mask or a slice is empty, cut short or damaged")
    return Header(file, "other")


def _is_directory(file: File) -> bool:
    return file.name.upper().endswith("DICOMDIR")


def _parse(file: File, stream: IO[bytes]) -> Header:
    header = Header(file, "other")
    try:
        dataset = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
        if _holds_no_pixels_or_outlines(dataset):
            return header
        header = _identity(header, dataset)
        header = _content(header, dataset)
        if header.kind == "mask":
            stream.seek(0)
            header = header._replace(content=digest(stream.read()))
    except Exception as error:
        return header._replace(kind="damaged", problem=f"a DICOM file is damaged or truncated ({safe_cause(error)})")
    return header


def _holds_no_pixels_or_outlines(dataset: Dataset) -> bool:
    """A DICOMDIR, or raw data and makers' private objects, which can share an image's modality and series."""
    sop_class = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
    if not sop_class or "Rows" in dataset or dataset.get("Modality") in MASK_MODALITIES:
        return False
    wanted = any(kind in sop_class.name for kind in ("Image Storage", "Structure Set", "Segmentation"))
    return sop_class == MediaStorageDirectoryStorage or (not wanted and "SeriesInstanceUID" in dataset)


def _identity(header: Header, dataset: Dataset) -> Header:
    moments = ("Content", *MOMENTS) if dataset.get("Modality") == "SEG" else MOMENTS
    return header._replace(
        patient_id=_bounded(text(dataset, "PatientID")),
        modality=_bounded(text(dataset, "Modality")),
        series_uid=_bounded(text(dataset, "SeriesInstanceUID")),
        instance_uid=text(dataset, "SOPInstanceUID"),
        frame_uid=text(dataset, "FrameOfReferenceUID"),
        sop_class=text(dataset, "SOPClassUID"),
        moment=_moment(moments, partial(text, dataset)),
        description=text(dataset, "SeriesDescription") or text(dataset, "StructureSetLabel"),
    )


def _moment(prefixes: tuple[str, ...], value: Callable[[str], str]) -> str:
    return next((date + value(f"{prefix}Time") for prefix in prefixes if (date := value(f"{prefix}Date"))), "")


def _bounded(value: str) -> str:
    """A damaged length makes a value run on into the attributes after it, such as the birth date."""
    if not value.isprintable():
        raise Unusable("an identifier holds control characters")
    return value


def _content(header: Header, dataset: Dataset) -> Header:
    wanted = header.modality in (*IMAGE_MODALITIES, *MASK_MODALITIES)
    cut_short = not header.series_uid and any(m.startswith(header.modality) for m in IMAGE_MODALITIES + MASK_MODALITIES)
    if header.modality and not (wanted or cut_short):
        return header
    if not (wanted and header.series_uid):
        raise Unusable("it has no Modality or SeriesInstanceUID")
    if max(dataset.keys()) == Tag("SeriesInstanceUID"):  # or a slice would pass for one of another series
        raise Unusable("it ends at its SeriesInstanceUID")
    lists = ("StructureSetROISequence", "ROIContourSequence", "SegmentSequence")
    if not all(is_whole(item) for name in lists for item in nested(dataset, name)):
        raise Unusable("its list of ROIs is cut short")
    if header.modality == "RTSTRUCT":
        return _structure_set(header, dataset)
    if header.modality == "SEG":
        return _segmentation(header, dataset)
    placed = "ImagePositionPatient" in dataset or "PerFrameFunctionalGroupsSequence" in dataset
    phase = tuple(_raw(dataset, keyword) for keyword in PHASE_KEYWORDS)  # before any is parsed
    if is_localizer(dataset) or (header.sop_class.startswith(_SECONDARY_CAPTURE) and not placed):
        return header
    header = header._replace(phase=phase, instance_number=_raw(dataset, "InstanceNumber"))
    try:
        planes = tuple(planes_of(dataset))
    except Unusable as error:  # matters only if this series is the one that was outlined
        return header._replace(kind="image", problem=str(error))
    if len({tuple(round(mm, 2) for mm in plane.position) for plane in planes}) < len(planes):
        header = header._replace(frame_phases=tuple(_frame_phase(dataset, frame) for frame in range(len(planes))))
    return header._replace(kind="image", planes=planes, is_by_product=is_by_product(dataset))


def _frame_phase(dataset: Dataset, frame: int) -> tuple[str, ...]:
    return tuple(raw_text(frame_value(dataset, frame, *where)) for where in _FRAME_PHASES)


def _raw(dataset: Dataset, keyword: str) -> str:
    """Unparsed, which is quick, and cannot fail on a value that is only ever compared."""
    element = dataset.get_item(tag_for_keyword(keyword) or keyword)
    return "" if element is None else raw_text(element.value)


def _structure_set(header: Header, dataset: Dataset) -> Header:
    ends_early = max(dataset.keys()) < Tag("ROIContourSequence")  # a cut between two attributes leaves each whole
    lacks_names = "StructureSetROISequence" not in dataset and "ROIContourSequence" in dataset
    if ends_early or lacks_names or not is_whole(dataset):
        raise Unusable("its list of ROIs is cut short")
    slices = {
        int(item.ReferencedROINumber): list(nested(item, "ContourSequence", "ContourImageSequence"))
        for item in nested(dataset, "ROIContourSequence")
    }
    drawn = {
        int(item.ReferencedROINumber) for item in nested(dataset, "ROIContourSequence") if item.get("ContourSequence")
    }
    frames = "ReferencedFrameOfReferenceSequence"
    series = list(nested(dataset, frames, "RTReferencedStudySequence", "RTReferencedSeriesSequence"))
    frame_uid = next((text(item, "FrameOfReferenceUID") for item in nested(dataset, frames)), header.frame_uid)
    images = [image for item in series for image in nested(item, "ContourImageSequence")]
    whole_series = images if len(series) == 1 else []  # for contours that name no slice of their own
    rois = [
        Roi(
            int(item.ROINumber),
            (text(item, "ROIName") or f"ROI {int(item.ROINumber)}",),
            text(item, "ReferencedFrameOfReferenceUID") or frame_uid,
            _uids(slices.get(int(item.ROINumber)) or whole_series, "ReferencedSOPInstanceUID"),
            is_empty=int(item.ROINumber) not in drawn,
            frames=_frames(slices.get(int(item.ROINumber)) or whole_series),
            tracking_uid=text(item, "TrackingUID"),
        )
        for item in nested(dataset, "StructureSetROISequence")
    ]
    header = header._replace(listed_slices=_uids(whole_series, "ReferencedSOPInstanceUID"))
    return _mask(header, rois, series, images + [image for referenced in slices.values() for image in referenced])


def _segmentation(header: Header, dataset: Dataset) -> Header:
    series = list(nested(dataset, "ReferencedSeriesSequence"))
    listed = [*nested(dataset, "ReferencedSeriesSequence", "ReferencedInstanceSequence")]
    sources = nested(dataset, "PerFrameFunctionalGroupsSequence", "DerivationImageSequence", "SourceImageSequence")
    images = [*sources] or listed
    background = None
    if dataset.get("SegmentationType") == "LABELMAP":
        background = dataset.get("PixelPaddingValue") or 0
    slice_uids, frames = _uids(images, "ReferencedSOPInstanceUID"), _frames(images)
    rois = [
        Roi(
            int(item.SegmentNumber),
            tuple(filter(None, (text(item, "SegmentLabel"), text(item, "SegmentDescription"))))
            or (f"Segment {int(item.SegmentNumber)}",),
            header.frame_uid,
            slice_uids,
            frames=frames,
            tracking_uid=text(item, "TrackingUID"),
        )
        for item in nested(dataset, "SegmentSequence")
        if int(item.SegmentNumber) != background
    ]
    if not rois:
        raise Unusable("the SEG lists no segment")
    if len(series) == 1:
        header = header._replace(listed_slices=_uids(listed, "ReferencedSOPInstanceUID"))
    return _mask(header, rois, series, images)


def _mask(header: Header, rois: list[Roi], series: list[Dataset], images: list[Dataset]) -> Header:
    if len({roi.number for roi in rois}) < len(rois):
        raise Unusable("two ROIs share one number")
    return header._replace(
        kind="mask",
        rois=tuple(rois),
        referenced_series=_uids(series, "SeriesInstanceUID"),
        sop_class=next(iter(_uids(images, "ReferencedSOPClassUID")), ""),
    )


def _frames(images: list[Dataset]) -> tuple[tuple[str, int], ...]:
    named = {
        (_raw(image, "ReferencedSOPInstanceUID"), int(number))
        for image in images
        for number in _raw(image, "ReferencedFrameNumber").split("\\")
        if number.strip().isdecimal()
    }
    return tuple(sorted(named))


def _uids(items: list[Dataset], keyword: str) -> tuple[str, ...]:
    return tuple(sorted({_raw(item, keyword) for item in items} - {""}))

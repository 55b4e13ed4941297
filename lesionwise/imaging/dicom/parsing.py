"""Parsing DICOM files, and finding attributes that may sit at frame or file level."""

import io
import logging
import math
import warnings
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pydicom
from pydicom import Dataset, Sequence
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from lesionwise.errors import Transient, Unusable
from lesionwise.imaging.geometry import Plane, check_voxel_count

# pydicom logs and warns with the values that it doubts, and in a damaged file those run on into names and dates.
logging.getLogger("pydicom").propagate = False
warnings.filterwarnings("ignore", module="pydicom")

_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM_GROUP = 0xFFFE
# Where a file that was converted from single slices keeps their attributes that have no functional group.
_CONVERTED = ("UnassignedSharedConvertedAttributesSequence", "UnassignedPerFrameConvertedAttributesSequence")


@contextmanager
def as_unusable() -> Iterator[None]:
    """Damaged DICOM fails in every way there is. Only the error's type is kept: its text may quote a name."""
    try:
        yield
    except (Unusable, Transient, MemoryError):
        raise
    except Exception as error:
        raise Unusable(f"a DICOM file is damaged or truncated ({type(error).__name__})") from error


def parse(content: bytes) -> Dataset:
    """A whole file. pydicom accepts one that stops short, which would silently lose contours."""
    dataset = pydicom.dcmread(io.BytesIO(content), force=True)
    if not is_whole(dataset):
        raise Unusable("a file is truncated")
    if "TransferSyntaxUID" not in dataset.file_meta:  # old files without a preamble
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    return dataset


def is_whole(dataset: Dataset) -> bool:
    """Whether each attribute not yet parsed is as long as it says, and no sequence item has run into the next."""
    if any(tag.group == _ITEM_GROUP for tag in dataset.keys()):  # noqa: SIM118 (iterating would parse them)
        return False
    raw = (element for element in dataset.elements() if isinstance(element, RawDataElement))
    return all(element.length in (_UNDEFINED_LENGTH, len(element.value or b"")) for element in raw)


def text(dataset: Dataset, keyword: str) -> str:
    return as_text(dataset.get(keyword))


def as_text(value: Any) -> str:
    """Several values are joined by a backslash, as in the file."""
    parts = value if isinstance(value, pydicom.multival.MultiValue) else [value]
    return "\\".join(str(part) for part in parts if part is not None).strip()


def named(keyword: str) -> str:
    """An attribute as messages name it: PatientWeight (0010,1030)."""
    return f"{keyword} {Tag(keyword)}"


def positive(dataset: Dataset, keyword: str) -> float:
    """Scanners and anonymisers write zero for a number that they do not know."""
    with suppress(ValueError):
        if 0 < (value := float(text(dataset, keyword))) < math.inf:
            return value
    raise Unusable(f"{named(keyword)} is missing or not a positive number")


def private_text(dataset: Dataset, tag: int, creator: str) -> str:
    """A maker's own attribute, from the block that its creator reserved (PS3.5 7.8.1).

    Anonymisers often drop the creator, and then the block is taken to be that of `tag`.
    """
    group, usual, element = tag >> 16, (tag >> 8) & 0xFF, tag & 0xFF
    in_group = (number & 0xFFFF for number in map(int, dataset.keys()) if number >> 16 == group)
    creators = {block: raw_text(dataset[group, block].value) for block in in_group if 0x10 <= block <= 0xFF}
    blocks = [block for block, name in creators.items() if name.upper().startswith(creator)]
    tags = (Tag(group, block << 8 | element) for block in blocks or ([] if creators.get(usual) else [usual]))
    return next((raw_text(dataset[found].value) for found in tags if found in dataset), "")


def raw_text(value: Any) -> str:
    return value.decode("latin-1").strip("\0 ") if isinstance(value, bytes) else as_text(value)


def nested(dataset: Dataset, *sequences: str) -> Iterator[Dataset]:
    """Every item at the end of a path of sequences, any of which may be absent."""
    for item in dataset.get(sequences[0]) or ():
        yield from nested(item, *sequences[1:]) if sequences[1:] else [item]


def frame_count(dataset: Dataset) -> int:
    count = int(dataset.get("NumberOfFrames") or 1)
    if count > 1 and len(dataset.get("PerFrameFunctionalGroupsSequence") or ()) != count:
        raise Unusable("a multi-frame file does not give each frame's position")
    return count


def frame_value(dataset: Dataset, frame: int, group: str, keyword: str) -> Any:
    """An attribute from the frame's functional group, else the shared one, else the file itself."""
    holders = _groups(dataset, frame)
    for name in (group, *_CONVERTED) if holders else ():
        for groups in holders:
            for item in nested(groups, name):
                if (value := item.get(keyword)) is not None:
                    return value
    return dataset.get(keyword)


def frame_attributes(dataset: Dataset, frame: int, tags: Container[int]) -> Dataset:
    """Those with these tags, wherever the file keeps one frame's times and tracer."""
    names = (*_CONVERTED, "FrameContentSequence", "RadiopharmaceuticalUsageSequence")
    items = [item for groups in reversed(_groups(dataset, frame)) for name in names for item in nested(groups, name)]
    return Dataset({tag: element for item in (dataset, *items) for tag, element in item.items() if int(tag) in tags})


def unparsed(dataset: Dataset) -> str:
    """Text that differs wherever two datasets do, and is quicker to get than their values."""
    return repr(
        [
            (int(tag), list(map(unparsed, element.value)) if isinstance(element.value, Sequence) else element.value)
            for tag, element in dataset.items()
        ]
    )


def frame_items(dataset: Dataset, frame: int, sequence: str) -> list[Dataset]:
    """A sequence from the frame's functional groups, else the shared ones, else the file itself."""
    return next(filter(None, (list(nested(holder, sequence)) for holder in (*_groups(dataset, frame), dataset))), [])


def _groups(dataset: Dataset, frame: int) -> list[Dataset]:
    of_frame = (dataset.get("PerFrameFunctionalGroupsSequence") or ())[frame : frame + 1]
    return [*of_frame, *nested(dataset, "SharedFunctionalGroupsSequence")]


def planes_of(dataset: Dataset) -> list[Plane]:
    size = (int(dataset.get("Columns") or 0), int(dataset.get("Rows") or 0))
    if not all(size):
        raise Unusable("a file lacks Rows or Columns")
    check_voxel_count(size)

    def numbers(frame: int, group: str, keyword: str, count: int) -> tuple[float, ...]:
        value = frame_value(dataset, frame, group, keyword)
        if not isinstance(value, pydicom.multival.MultiValue) or len(value) != count:
            raise Unusable(f"a slice or frame lacks a valid {keyword}")
        return tuple(map(float, value))

    return [
        Plane(
            numbers(frame, "PlanePositionSequence", "ImagePositionPatient", 3),
            numbers(frame, "PlaneOrientationSequence", "ImageOrientationPatient", 6),
            numbers(frame, "PixelMeasuresSequence", "PixelSpacing", 2)[::-1],
            size,
            float(frame_value(dataset, frame, "PixelMeasuresSequence", "SliceThickness") or 0) or None,
        )
        for frame in range(frame_count(dataset))
    ]


def is_localizer(dataset: Dataset) -> bool:
    return "LOCALIZER" in text(dataset, "ImageType")

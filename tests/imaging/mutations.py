"""Slices of one series with seeded faults in their headers, and what the quick and the full reader make of them."""

import io
import struct
from typing import NamedTuple
from unittest import mock

import pydicom
from pydicom import uid
from pydicom.datadict import dictionary_VR
from pydicom.filereader import data_element_generator
from pydicom.tag import Tag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from lesionwise.errors import DamagedScan, Unusable
from lesionwise.imaging.dicom import headers, series, skimming
from lesionwise.imaging.dicom.deferred import loaded
from lesionwise.imaging.dicom.parsing import as_unusable
from lesionwise.imaging.files import File

SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.RLELossless)
_READ = [int(Tag(keyword)) for keyword in (*skimming.OWN, *skimming.SHARED, *skimming.UNUSUAL)]
_ODD_TAGS = (0x00000002, 0x00020010, 0x00091001, 0x7FE00010, 0xFFFCFFFC, 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD)
_VRS = ("UN", "DS", "IS", "LO", "UI", "US", "FD", "OB", "SQ", "UT", "TM", "ZZ", "\0\0")
_VALUES = (
    *(b"", b"  ", b"\0\0", b"0 ", b"1 ", b"2 ", b" 1", b"1\0", b"1", b"-1024 ", b"2.5 ", b"1e3 ", b"1,5 ", b"1_0 "),
    *(b"nan ", b"inf ", b"1\\2 ", b"1\\2\\3 ", b"1\\ 2 \\3 ", b"1\\\\3", b"nan\\0\\0 ", b"1\\2\\3\\4 ", b"1\\2\\3\0"),
    *(b"20200102", b"2020.01.02", b"120000.5", b"1.2.3\0", b"1.2\n", b"\t1", b"\xe9\xa0", b"\x01\0", b"\x10\0"),
    *(b"CT", b"PT", b"SEG ", b"LOCALIZER ", b"ISO_IR 192", b"1.2.840.10008.1.2\0", b"1.2.840.10008.1.2.1\0"),
)
_EMPTY_SEQUENCE = struct.pack("<HHL", 0xFFFE, 0xE0DD, 0)


class Element(NamedTuple):
    tag: int
    vr: str | None
    value: bytes
    is_undefined: bool = False  # in length

    def encoded(self):
        start = struct.pack("<HH", *divmod(self.tag, 2**16))
        length = 2**32 - 1 if self.is_undefined else len(self.value)
        if self.vr is None:
            return start + struct.pack("<L", length) + self.value
        if self.vr in EXPLICIT_VR_LENGTH_32:
            return start + self.vr.encode() + struct.pack("<HL", 0, length) + self.value
        return start + self.vr.encode() + struct.pack("<H", length % 2**16) + self.value


def elements_of(path, syntax):
    """A file in this syntax, with only a few pixels from its middle."""
    dataset, stream = pydicom.dcmread(path), io.BytesIO()
    middle = dataset.pixel_array[dataset.Rows // 2 :, dataset.Columns // 2 :][:4, :4]
    dataset.update({"Rows": middle.shape[0], "Columns": middle.shape[1], "PixelData": middle.tobytes()})
    if syntax.is_compressed:
        dataset.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(stream, enforce_file_format=True)
    content, found = stream.getvalue(), []

    def note(tag, vr, length):
        found.append((Element(int(tag), vr, b"", length == 2**32 - 1), stream.tell()))

    stream.seek(132)
    list(data_element_generator(stream, False, True, lambda tag, *rest: tag.group != 2 or note(tag, *rest)))
    list(data_element_generator(stream, syntax.is_implicit_VR, True, note))
    ends = [start - len(element.encoded()) for element, start in found[1:]] + [len(content)]
    return [element._replace(value=content[start:end]) for (element, start), end in zip(found, ends, strict=True)]


def file_of(elements):
    return bytes(128) + b"DICM" + b"".join(map(Element.encoded, elements))


def mutated(slices, rng):
    """The files of these slices, after up to three faults. Each is in one slice, several or all."""
    slices = [list(elements) for elements in slices]
    for _ in range(rng.randint(0, 3)):
        tag = rng.choice(rng.choice([_READ, _READ, [element.tag for element in slices[0]], _ODD_TAGS]))
        fault, is_alike, seed = rng.choice(_FAULTS), rng.random() < 0.5, rng.random()
        for elements in rng.sample(slices, rng.choice([1, rng.randint(1, len(slices)), len(slices)])):
            own_rng = type(rng)(seed) if is_alike else rng
            fault(elements, _place_of(tag, elements, own_rng), own_rng)
    files = [bytearray(file_of(elements)) for elements in slices]
    for _ in range(rng.choice([0, 0, 1, 2])):
        content = rng.choice(files)
        place = rng.randrange(min(128, len(content) - 1), len(content))
        content[place : place + rng.choice([0, 1, 1, 1, 1, 4, len(content)])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
    return list(map(bytes, files))


def _place_of(tag, elements, rng):
    """Where the attribute is, once it has been added if need be."""
    tags = [element.tag for element in elements]
    if tag in tags:
        return tags.index(tag)
    vr = dictionary_VR(tag)[:2] if tag in _READ else "UN"
    place = sum(own < tag for own in tags)
    elements.insert(place, Element(tag, elements[-1].vr and vr, rng.choice(_VALUES)))
    return place


def _change(elements, place, rng):
    elements[place] = elements[place]._replace(value=rng.choice(_VALUES), is_undefined=False)


def _pad(elements, place, rng):
    value, padding = elements[place].value, rng.choice([b" ", b"  ", b"\0", b"\0\0", b"00", b"\\ "])
    elements[place] = elements[place]._replace(value=rng.choice([value + padding, padding + value]))


def _retype(elements, place, rng):
    elements[place] = elements[place]._replace(vr=rng.choice([*_VRS, None]))


def _make_undefined(elements, place, rng):
    value = rng.choice([b"", elements[place].value]) + _EMPTY_SEQUENCE
    elements[place] = elements[place]._replace(value=value, is_undefined=True)


def _remove(elements, place, rng):
    del elements[place]


def _move(elements, place, rng):
    elements.insert(rng.randint(0, len(elements)), elements.pop(place))


def _repeat(elements, place, rng):
    copy = elements[place]._replace(value=rng.choice(_VALUES), is_undefined=False)
    elements.insert(rng.choice([place, place + 1, rng.randint(0, len(elements)), len(elements)]), copy)


_FAULTS = (_change, _change, _change, _pad, _retype, _make_undefined, _remove, _move, _repeat)


def quick_and_full_headers(files):
    """The files are read in turn, since the quick reader matches each against the one before."""
    listed = [File(f"{number}.dcm", len(content), "", content=content) for number, content in enumerate(files)]
    quick = [header for file in listed for header in headers.read_headers(file)]
    with mock.patch.object(headers, "skim", lambda *_: None):
        return quick, [header for file in listed for header in headers.read_headers(file)]


def image_of(files, given):
    """All that a study takes from the series, or None if it is refused."""
    try:
        with as_unusable():
            found = series.read_series(files, given, suv=False)
            voxels, paddings = found.image.voxels, [own.padding for own in loaded(found.slices)]
    except (Unusable, DamagedScan):
        return None
    return voxels.tobytes(), voxels.dtype, repr(found.image.grid), paddings, found.acquisition, found.notes

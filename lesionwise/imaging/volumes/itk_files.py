"""NRRD and MetaImage files: a text header, with its voxels after it or in a data file beside it.

ITK opens any path that a header names, sets aside the memory that it claims, returns what it can of damaged voxels,
and ignores units and rescaling. So it is given a copy whose voxels have been unpacked and counted.
"""

import math
import posixpath
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.imaging.geometry import Grid, check_voxel_count
from lesionwise.imaging.volumes.affines import affine_of, grid_of, is_sheared

DETACHED = (".mhd", ".nhdr")
HEADER_BYTES = 2**22  # Slicer's list of 2,000 segments is far less
MOST_DEFLATED = 1032  # the most bytes that one byte of zlib or gzip can stand for

_PIECE = 2**14
_SLACK = 2**20  # for a preamble of unstated length before the voxels
_MILLIMETRES = {
    "": 1, "mm": 1, "millimeter": 1, "millimetre": 1, "cm": 10, "centimeter": 10, "centimetre": 10,
    "m": 1000, "meter": 1000, "metre": 1000, "um": 0.001, "micron": 0.001, "micrometer": 0.001, "micrometre": 0.001,
}  # fmt: skip
_REWRITTEN = (
    *("datafile", "encoding", "byteskip", "lineskip"),
    *("elementdatafile", "compresseddata", "compresseddatasize", "headersize"),
)


class TooShort(Unusable):
    def __init__(self, size: tuple[int, ...]) -> None:
        claimed = " x ".join(map(str, size))
        super().__init__(f"the file is truncated or damaged: it is too short for the {claimed} voxels that it claims")


@dataclass(frozen=True)
class TextHeader:
    is_nrrd: bool
    lines: list[str]  # less those that say where the voxels are and how they are packed
    fields: dict[str, str]  # by name, in lower case and without spaces
    length: int  # in bytes

    @classmethod
    def of(cls, name: str, content: bytes) -> "TextHeader":
        is_nrrd = name.lower().endswith((".nrrd", ".nhdr"))
        end = rb"\n\r?\n|\Z" if is_nrrd else rb"ElementDataFile.*\n?|\Z"
        length = next(re.finditer(end, content[:HEADER_BYTES])).end()
        lines, fields = [], {}
        for line in (raw.decode("latin-1") for raw in content[:length].splitlines() if raw):
            key, value = [*re.split(r": ?(?!=)" if is_nrrd else r"[=:]", line, maxsplit=1), ""][:2]
            key = "".join(key.lower().split())
            fields[key] = value.strip()
            if key not in _REWRITTEN and "ElementDataFile" not in line:
                lines.append(line)
        return cls(is_nrrd, lines, fields, length)

    @property
    def data_file(self) -> str:
        """Its path from the header's folder. Empty if the voxels follow the header."""
        name = self.fields.get("datafile" if self.is_nrrd else "elementdatafile", "")
        if re.match(r"LIST\b|.*%\d*d\S* +-?\d", name):
            raise Unusable("its voxels are spread over several files; save it as one")
        if not name or name.upper() == "LOCAL":
            return ""
        path = posixpath.normpath(name.encode("latin-1").decode(errors="replace").replace("\\", "/"))
        if re.match(r"/|\.\.(/|$)", path) or ":" in path:
            raise Unusable("its header names a data file outside its own folder, or by an absolute path")
        return path

    @property
    def millimetres(self) -> float:
        """In one of the header's units of length."""
        stated = self.fields.get("spaceunits") or self.fields.get("units") or self.fields.get("distanceunits") or ""
        units = [unit.strip().lower().removesuffix("s") for unit in re.findall(r'"(.*?)"', stated) or stated.split()]
        sizes = {_MILLIMETRES.get(unit) for unit in units if unit.strip("?")} or {1}
        if len(sizes) > 1 or not (size := sizes.pop()):
            raise Unusable("its units of length are not mm, cm, m or um, or differ between its axes")
        return size

    @property
    def rescale(self) -> tuple[float, float]:
        """MetaImage's slope and intercept."""
        slope, offset = (self.fields.get(f"elementtointensityfunction{part}") for part in ("slope", "offset"))
        return float(slope or 1) or 1, float(offset or 0)

    def read(self, data: memoryview, folder: Path) -> Any:
        """The SimpleITK image, by way of files in `folder`. `data` is the data file, or what follows the header."""
        import SimpleITK as sitk

        encoding, voxels = self._encoding(), folder / "voxels"
        for _ in range(int(self.fields.get("lineskip") or 0)):
            if not (line_end := re.search(b"\n", data)):
                raise EOFError
            data = data[line_end.end() :]
        voxels.touch()
        reader = itk_reader(self._copy(folder, skip=0))
        is_binary = encoding in ("raw", "gzip")
        width = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent() if is_binary else 1
        length = math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * width
        skip = int(self.fields.get("byteskip") or self.fields.get("headersize") or 0)  # -1 puts the voxels last
        least = length + max(skip, 0)
        if len(data) * (MOST_DEFLATED if encoding == "gzip" else 1) < least:
            raise TooShort(reader.GetSize())
        with voxels.open("wb") as stream:
            written = sum(map(stream.write, _inflated(data, least + _SLACK) if encoding == "gzip" else [data]))
        if written < least:
            raise TooShort(reader.GetSize())
        if self.data_file and is_binary and skip >= 0 and written > least + len(b"\r\n"):
            raise Unusable("its data file is longer than its header says, so the two do not belong together")
        return itk_reader(self._copy(folder, skip if skip >= 0 else written - length)).Execute()

    def _copy(self, folder: Path, skip: int) -> Path:
        """The header, for unpacked voxels that start `skip` bytes into the file `voxels`."""
        if self.is_nrrd:
            encoding = self._encoding().replace("gzip", "raw")
            name, ending = "volume.nhdr", [f"encoding: {encoding}", f"byte skip: {skip}", "data file: voxels"]
        else:
            name, ending = "volume.mhd", ["CompressedData = False", f"HeaderSize = {skip}", "ElementDataFile = voxels"]
        (folder / name).write_bytes("\n".join([*self.lines, *ending, ""]).encode("latin-1"))
        return folder / name

    def _encoding(self) -> str:
        if not self.is_nrrd:
            is_packed, is_binary = (self.fields.get(key, "")[:1].upper() for key in ("compresseddata", "binarydata"))
            if is_packed in ("T", "1"):
                return "gzip"
            return "text" if is_binary in ("F", "0") else "raw"
        encoding = self.fields.get("encoding", "").lower()
        if encoding.startswith("bz"):
            raise Unusable("its voxels are packed with bzip2; save it with gzip")
        return "gzip" if encoding == "gz" else encoding


def _inflated(data: memoryview, most: int) -> Iterator[bytes]:
    """In pieces. Raises EOFError or zlib.error unless the stream is whole, and within `most` bytes."""
    either_wrapping = zlib.MAX_WBITS | 32
    inflater = zlib.decompressobj(either_wrapping)
    for start in range(0, len(data), _PIECE):
        packed = bytes(data[start : start + _PIECE])
        while packed:
            if inflater.eof:  # a gzip may have several members
                if not packed.strip(b"\0\r\n"):
                    break
                inflater = zlib.decompressobj(either_wrapping)
            yield (piece := inflater.decompress(packed))
            if (most := most - len(piece)) < 0:
                raise EOFError
            packed = inflater.unused_data
    if not inflater.eof:
        raise EOFError


def itk_reader(path: Path) -> Any:
    """One that has read the header alone."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_voxel_count((*reader.GetSize(), reader.GetNumberOfComponents()))
    return reader


def itk_grid(image: Any) -> Grid:
    """Of an image, or of a reader that has read a header."""
    size, axes = one_volume(image.GetSize()), image.GetDimension()
    direction = np.reshape(image.GetDirection(), (axes, axes))[:3, :3]
    grid = Grid(size, np.array(image.GetSpacing()[:3]), np.array(image.GetOrigin()[:3]), direction)
    return grid_of(size, affine_of(grid)) if is_sheared(grid) else grid


def one_volume(size: tuple[int, ...]) -> tuple[int, ...]:
    if len(size) < 3:
        raise Unusable("it is a 2D picture, with no thickness; save it as a volume of one slice")
    if (count := np.prod(size[3:], dtype=int)) != 1:
        raise Unusable(f"it holds {count} volumes; save the one that is meant as a file of its own")
    check_voxel_count(size[:3])
    return tuple(map(int, size[:3]))

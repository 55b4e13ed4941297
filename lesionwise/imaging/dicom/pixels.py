"""A file's stored pixels, and what they stand for."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels import iter_pixels  # type: ignore[attr-defined]
from pydicom.uid import JPEG2000TransferSyntaxes, JPEGLSTransferSyntaxes, JPEGTransferSyntaxes

from lesionwise.errors import Unusable, cause
from lesionwise.imaging.dicom import lossless_jpeg
from lesionwise.imaging.dicom.parsing import named
from lesionwise.imaging.dicom.units import scale_of
from lesionwise.imaging.geometry import Box, Plane
from lesionwise.support.arrays import Array, Bools

_BELOW_AIR_HU = -1500  # scanners pad with -2000 to -3024, and many do not say so
_JPEG = (*JPEGTransferSyntaxes, *JPEGLSTransferSyntaxes, *JPEG2000TransferSyntaxes)
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"


@dataclass(frozen=True)
class Slice:
    plane: Plane
    stored: Array
    slope: float
    intercept: float
    dtype: np.dtype[np.generic]
    padding: tuple[float, float] | None  # the range of stored values that mark the outside of the field of view
    units: str

    def values(self, dtype: np.dtype[np.generic], window: Box = ()) -> Array:
        stored = self.stored[window]
        if (self.slope, self.intercept) == (1, 0):
            return stored.astype(dtype, copy=False)
        return (stored * self.slope + self.intercept).astype(dtype, copy=False)

    def like_padding(self) -> Bools:
        if self.padding is None:
            return np.zeros(self.stored.shape, bool)
        return (self.stored >= self.padding[0]) & (self.stored <= self.padding[1])


def slices_of(dataset: Dataset, planes: list[Plane], frames: Container[int] = ()) -> dict[int, Slice]:
    """By their places in the file: the given `frames`, or else all."""
    if dataset.get("ModalityLUTSequence"):
        raise Unusable("the image has a modality look-up table in place of a rescale slope")
    slices = {}
    for frame, (plane, stored) in enumerate(zip(planes, decode(dataset), strict=True)):
        if frames and frame not in frames:
            continue
        slope, intercept, units = scale_of(dataset, frame)
        if not np.isfinite([slope, intercept]).all():
            raise Unusable("the rescale slope or intercept is not a number")
        if not slope and stored.min() < stored.max():
            raise Unusable(f"{named('RescaleSlope')} or the real-world slope is zero in a slice that is not blank")
        dtype = _rescaled_type(dataset, stored, slope, intercept)
        padding = _padding(dataset, stored, slope, intercept)
        slices[frame] = Slice(plane, stored, slope, intercept, dtype, padding, units)
    return slices


def slice_like(dataset: Dataset, parsed: Slice, plane: Plane, pixels: memoryview) -> Slice | None:
    """From raw pixels that are coded as those of a `parsed` slice were. None if they have to be decoded after all."""
    if pixels.nbytes != parsed.stored.nbytes:
        return None
    stored = np.frombuffer(pixels, parsed.stored.dtype.newbyteorder("<")).reshape(parsed.stored.shape)
    if _high_bit_offset(dataset):
        return None
    if unused := 8 * stored.itemsize - dataset.BitsStored:  # such bits may hold an overlay
        limits = np.iinfo(stored.dtype.name)
        if stored.max() > limits.max >> unused or (limits.min and stored.min() < limits.min >> unused):
            return None
    padding = _padding(dataset, stored, parsed.slope, parsed.intercept)
    return replace(parsed, plane=plane, stored=stored, padding=padding)


def _padding(dataset: Dataset, stored: Array, slope: float, intercept: float) -> tuple[float, float] | None:
    declared = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if bounds := [value for value in declared if isinstance(value, int)]:
        if stored.dtype.kind == "i":  # some scanners write -2000 as the unsigned 63536
            bounds = [value - 2**16 if value >= 2**15 else value for value in bounds]
        if dataset.get("Modality") != "CT" or stored[0, 0] * slope + intercept > _BELOW_AIR_HU or len(bounds) > 1:
            return min(bounds), max(bounds)
    corner = float(stored[0, 0])
    return (corner, corner) if dataset.get("Modality") == "CT" and corner * slope + intercept <= _BELOW_AIR_HU else None


def decode(dataset: Dataset) -> Iterable[Array]:
    """The stored values of each frame."""
    if int(dataset.get("SamplesPerPixel") or 1) != 1:
        raise Unusable("the image is in colour")
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise Unusable("a file has no pixel data, so it is truncated or damaged")
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        if "PixelData" in dataset and not syntax.is_compressed:
            _drop_excess(dataset)
        if syntax in _JPEG:
            _check_streams_end(dataset)
            lossless_jpeg.register()
        plugin = "pyjpegls" if syntax in JPEGLSTransferSyntaxes else ""  # pydicom's own choice is four times as slow
        if dataset.BitsAllocated == 1 and not syntax.is_compressed:
            yield from _bit_frames(dataset)
        elif offset := _high_bit_offset(dataset):
            yield from _realigned(dataset, offset, plugin)
        else:
            yield from iter_pixels(dataset, decoding_plugin=plugin)
    except (MemoryError, Unusable):
        raise
    except Exception as error:
        remedy = "export the series again, uncompressed"
        raise Unusable(f"pixels in {syntax.name} cannot be decoded ({cause(error)}); {remedy}") from error


def _check_streams_end(dataset: Dataset) -> None:
    """A decoder may fill in the rest of a stream that stops short."""
    for stream in generate_frames(dataset.PixelData, number_of_frames=int(dataset.get("NumberOfFrames") or 1)):
        if stream.find(_END_OF_IMAGE, max(stream.find(_START_OF_SCAN, 0, 1024), 0)) < 0:
            raise Unusable("a JPEG stream is truncated: it has no end marker")


def _high_bit_offset(dataset: Dataset) -> int:
    """How far HighBit is above BitsStored - 1, the only value that PS3.5 8.1.1 still allows."""
    high_bit = dataset.get("HighBit")
    return 0 if high_bit is None else int(high_bit + 1 - dataset.BitsStored)


def _realigned(dataset: Dataset, offset: int, plugin: str) -> Iterable[Array]:
    """Old files may keep values in the upper bits, but HighBit is as often a mistake. The pixels must bear it out."""
    contradicted = Unusable(f"{named('HighBit')} does not fit {named('BitsStored')} and the pixels")
    if dataset.HighBit >= dataset.BitsAllocated:
        raise contradicted
    for cells in iter_pixels(dataset, decoding_plugin=plugin, bits_stored=dataset.BitsStored + max(offset, 0)):
        if offset > 0 and (cells & (2**offset - 1)).any():
            raise contradicted
        if offset < 0 and not np.isin(cells >> (dataset.HighBit + (cells.dtype.kind == "u")), (0, -1)).all():
            raise contradicted
        yield cells >> max(offset, 0)


def _bit_frames(dataset: Dataset) -> Iterable[Array]:
    """Frames of single bits need not start on a byte, which pydicom's frame-by-frame reader gets wrong."""
    packed, size = np.frombuffer(dataset.PixelData, np.uint8), dataset.Rows * dataset.Columns
    for frame in range(int(dataset.get("NumberOfFrames") or 1)):
        first, skip = divmod(frame * size, 8)
        bits = np.unpackbits(packed[first : first + size // 8 + 2], bitorder="little")
        yield bits[skip : skip + size].reshape(dataset.Rows, dataset.Columns)


def _drop_excess(dataset: Dataset) -> None:
    """Padding after the last frame is harmless, but a damaged Columns looks the same and would shear the slice."""
    rows, columns, width = dataset.Rows, dataset.Columns, max(dataset.BitsAllocated // 8, 1)
    frames = int(dataset.get("NumberOfFrames") or 1)
    length = (rows * columns * frames * dataset.BitsAllocated + 7) // 8
    excess = len(dataset.PixelData) - length
    if excess in (0, 1):
        return
    tail = dataset.PixelData[length:]
    is_blank = tail[2:] == tail[:-2]
    more_columns, odd_bytes = divmod(excess, rows * frames * width)
    if odd_bytes:
        is_padding = is_blank or (excess % (columns * width) != 0 and excess < length / frames)
    else:
        is_padding = is_blank and _roughness(dataset, columns + more_columns) >= 0.8 * _roughness(dataset, columns)
    if excess < 0 or not is_padding:
        raise Unusable("the pixel data does not have the size that Rows and Columns give")
    dataset.PixelData = dataset.PixelData[:length]


def _roughness(dataset: Dataset, columns: int) -> float:
    """How much each pixel differs from the one below it, if rows are this long."""
    pixels = np.frombuffer(dataset.PixelData, f"i{max(dataset.BitsAllocated // 8, 1)}")
    pixels = pixels[: dataset.Rows * dataset.Columns].astype(float)
    return float(np.abs(pixels[columns:] - pixels[:-columns]).mean()) if 0 < columns < len(pixels) else np.inf


def _rescaled_type(dataset: Dataset, stored: Array, slope: float, intercept: float) -> np.dtype[np.generic]:
    """The smallest type that holds every possible value. It matters: resampling truncates and clamps."""
    if (slope, intercept) == (1, 0):
        return np.dtype(stored.dtype.newbyteorder("="))
    if stored.dtype.kind != "f" and slope.is_integer() and intercept.is_integer():
        span = 2 ** int(dataset.BitsStored)
        lowest = -span // 2 if dataset.PixelRepresentation else 0
        low, high = sorted(value * slope + intercept for value in (lowest, lowest + span - 1))
        for name in ("uint8", "uint16", "uint32") if low >= 0 else ("int8", "int16", "int32"):
            if np.iinfo(name).min <= low and high <= np.iinfo(name).max:
                return np.dtype(name)
    return np.dtype(np.float64)

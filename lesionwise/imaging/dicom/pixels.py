"""A file's stored pixels, and what they stand for."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset
from pydicom.pixels import iter_pixels  # type: ignore[attr-defined]
from pydicom.uid import JPEGLSTransferSyntaxes

from lesionwise.errors import Unusable, cause
from lesionwise.imaging.dicom.parsing import frame_items, frame_value, nested, text
from lesionwise.imaging.geometry import Box, Plane
from lesionwise.support.arrays import Array, Bools

_BELOW_AIR_HU = -1500  # scanners pad with -2000 to -3024, and many do not say so
_UNITS = {"Bq/ml": "BQML", "{SUVbw}g/ml": "GML", "g/ml{SUVbw}": "GML"}  # from UCUM to DICOM's own terms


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


def slices_of(dataset: Dataset, planes: list[Plane]) -> list[Slice]:
    if "ModalityLUTSequence" in dataset:
        raise Unusable("the image has a modality look-up table in place of a rescale slope")
    slices = []
    for frame, (plane, stored) in enumerate(zip(planes, decode(dataset), strict=True)):
        slope, intercept, units = _scale(dataset, frame)
        if not np.isfinite([slope, intercept]).all():
            raise Unusable("the rescale slope or intercept is not a number")
        dtype = _rescaled_type(dataset, stored, slope, intercept)
        padding = _padding(dataset, stored, slope, intercept)
        slices.append(Slice(plane, stored, slope, intercept, dtype, padding, units))
    return slices


def slice_like(dataset: Dataset, parsed: Slice, plane: Plane, pixels: memoryview) -> Slice | None:
    """From raw pixels that are coded as those of a `parsed` slice were. None if they have to be decoded after all."""
    if pixels.nbytes != parsed.stored.nbytes:
        return None
    stored = np.frombuffer(pixels, parsed.stored.dtype.newbyteorder("<")).reshape(parsed.stored.shape)
    if unused := 8 * stored.itemsize - dataset.BitsStored:  # such bits may hold an overlay
        limits = np.iinfo(stored.dtype.name)
        if stored.max() > limits.max >> unused or (limits.min and stored.min() < limits.min >> unused):
            return None
    padding = _padding(dataset, stored, parsed.slope, parsed.intercept)
    return replace(parsed, plane=plane, stored=stored, padding=padding)


def _scale(dataset: Dataset, frame: int) -> tuple[float, float, str]:
    """The slope, intercept and units. Both a rescale and a real-world mapping start from the stored values."""
    slope, intercept = (
        frame_value(dataset, frame, "PixelValueTransformationSequence", keyword)
        for keyword in ("RescaleSlope", "RescaleIntercept")
    )
    slope, intercept = float(1 if slope is None else slope), float(intercept or 0)
    mappings = frame_items(dataset, frame, "RealWorldValueMappingSequence")
    # A CT's or PET's rescale already gives its units, whereas an MR's is for display.
    if not mappings or ((slope, intercept) != (1, 0) and dataset.get("Modality") != "MR" and _names_units(dataset)):
        return slope, intercept, text(dataset, "Units")
    first = mappings[0]
    lines = {
        (mapping.get("RealWorldValueSlope"), mapping.get("RealWorldValueIntercept") or 0)
        for mapping in mappings
        if _units(mapping) == _units(first)
    }
    if len(lines) > 1 or first.get("RealWorldValueSlope") is None:
        raise Unusable("the image's RealWorldValueMapping is a look-up table or in pieces, not one slope")
    slope, intercept = map(float, lines.pop())
    return slope, intercept, _units(first) or text(dataset, "Units")


def _names_units(dataset: Dataset) -> bool:
    return dataset.get("Modality") == "CT" or bool(text(dataset, "Units"))


def _units(mapping: Dataset) -> str:
    codes = (text(item, "CodeValue") for item in nested(mapping, "MeasurementUnitsCodeSequence"))
    code = next(codes, "")
    return _UNITS.get(code, "" if code in ("1", "[hnsf'U]") else code)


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
        packed = dataset.BitsAllocated == 1 and not syntax.is_compressed
        plugin = "pyjpegls" if syntax in JPEGLSTransferSyntaxes else ""  # pydicom's own choice is four times as slow
        yield from _bit_frames(dataset) if packed else iter_pixels(dataset, decoding_plugin=plugin)
    except (MemoryError, Unusable):
        raise
    except Exception as error:
        raise Unusable(f"pixels in {syntax.name} cannot be decoded ({cause(error)})") from error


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

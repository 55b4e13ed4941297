"""A DICOM series as one image, with the geometry and pixel type that SimpleITK would give it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset
from pydicom.pixels import iter_pixels  # type: ignore[attr-defined]

from lesionwise.errors import Unusable, cause
from lesionwise.imaging.dicom import frame_value, parse, planes_of, text
from lesionwise.imaging.geometry import Image, Plane, check_voxel_count, regular_grid, sort_planes
from lesionwise.imaging.notes import Note
from lesionwise.support.arrays import Array


@dataclass(frozen=True)
class Acquisition:
    """How a scan was made. Empty where the source does not say."""

    modality: str = ""
    manufacturer: str = ""
    scanner: str = ""
    kernel: str = ""
    slice_thickness: float | None = None
    pixel_spacing: float | None = None
    slice_spacing: float | None = None
    units: str = ""


@dataclass(frozen=True)
class _Slice:
    plane: Plane
    stored: Array
    slope: float
    intercept: float
    dtype: np.dtype[np.generic]

    def values(self, dtype: np.dtype[np.generic]) -> Array:
        if (self.slope, self.intercept) == (1, 0):
            return self.stored.astype(dtype, copy=False)
        return (self.stored * self.slope + self.intercept).astype(dtype, copy=False)


def read_series(files: Iterable[bytes]) -> tuple[Image, Acquisition, list[Note]]:
    """The image, how it was made, and notes on anything that was corrected."""
    slices: list[_Slice] = []
    for content in files:
        dataset = parse(content)
        planes = planes_of(dataset)
        check_voxel_count((*planes[0].size, len(slices) + len(planes)))
        slices += _slices(dataset, planes)
    groups = [[slices[index] for index in group] for group in sort_planes([s.plane for s in slices])]
    dtype = np.result_type(*{s.dtype for s in slices})
    for first, *repeats in groups:
        if not all(np.array_equal(first.values(dtype), other.values(dtype)) for other in repeats):
            raise Unusable("slice positions repeat with different pixels: the series holds several acquisitions")
    grid = regular_grid([group[0].plane for group in groups])
    voxels = np.empty(grid.shape, dtype)
    for index, group in enumerate(groups):
        voxels[index] = group[0].values(dtype)
    dropped = len(slices) - len(groups)
    acquisition = Acquisition(
        text(dataset, "Modality"),
        text(dataset, "Manufacturer"),
        text(dataset, "ManufacturerModelName"),
        str(frame_value(dataset, 0, "CTReconstructionSequence", "ConvolutionKernel") or ""),
        planes[0].thickness,
        round(float(grid.spacing[0]), 4),
        round(float(grid.spacing[2]), 4),
        text(dataset, "Units"),
    )
    return (
        Image(voxels, grid),
        acquisition,
        [Note("duplicate_slices", f"{dropped} duplicate slices dropped")] if dropped else [],
    )


def decode(dataset: Dataset) -> Iterable[Array]:
    """The stored values of each frame."""
    if int(dataset.get("SamplesPerPixel") or 1) != 1:
        raise Unusable("the image is in colour")
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise Unusable("a file has no pixel data, so it is truncated or damaged")
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        if "PixelData" in dataset and not syntax.is_compressed:
            _check_length(dataset)
        packed = dataset.BitsAllocated == 1 and not syntax.is_compressed
        yield from _bit_frames(dataset) if packed else iter_pixels(dataset)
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


def _check_length(dataset: Dataset) -> None:
    """pydicom takes excess bytes for padding, so a damaged Columns would shear the slice in silence."""
    bits = dataset.Rows * dataset.Columns * int(dataset.get("NumberOfFrames") or 1) * dataset.BitsAllocated
    if not 0 <= len(dataset.PixelData) - (bits + 7) // 8 <= 1:
        raise Unusable("the pixel data does not have the size that Rows and Columns give")


def _slices(dataset: Dataset, planes: list[Plane]) -> list[_Slice]:
    if "ModalityLUTSequence" in dataset:
        raise Unusable("the image has a modality look-up table in place of a rescale slope")
    slices = []
    for frame, (plane, stored) in enumerate(zip(planes, decode(dataset), strict=True)):
        slope, intercept = (
            frame_value(dataset, frame, "PixelValueTransformationSequence", keyword)
            for keyword in ("RescaleSlope", "RescaleIntercept")
        )
        slope, intercept = float(1 if slope is None else slope), float(intercept or 0)
        if not np.isfinite([slope, intercept]).all():
            raise Unusable("the rescale slope or intercept is not a number")
        slices.append(_Slice(plane, stored, slope, intercept, _rescaled_type(dataset, stored, slope, intercept)))
    return slices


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

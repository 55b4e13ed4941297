"""A DICOM series as one image. A regular one has the geometry and pixel type that SimpleITK would give it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np
from pydicom import Dataset

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.deferred import Deferred, loaded
from lesionwise.imaging.dicom.headers import Header
from lesionwise.imaging.dicom.parsing import as_text, frame_value, parse, planes_of, text
from lesionwise.imaging.dicom.pixels import Slice, slices_of
from lesionwise.imaging.dicom.stack import Stack
from lesionwise.imaging.dicom.suv import in_suv, pet_frame
from lesionwise.imaging.dicom.units import is_hounsfield
from lesionwise.imaging.files import OutOfReach
from lesionwise.imaging.geometry import Box, Grid, Image, Mask, check_voxel_count, check_voxel_size, sort_planes
from lesionwise.imaging.notes import Note
from lesionwise.support.arrays import Array, Bools

SEVERAL_ACQUISITIONS = (
    "the series holds several acquisitions, and the mask's references do not single one out; keep one phase's files "
    "alone"
)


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

    @property
    def kind(self) -> str:
        return kind_of(self.modality, self.units)


def kind_of(modality: str, units: str) -> str:
    """Only scans of one kind can go into a model: not a CT and a PET, nor either of them in two units."""
    has_units = (modality == "PT" and units) or (modality == "CT" and not is_hounsfield(units))
    return f"{modality} in {units}" if has_units else modality


@dataclass(frozen=True)
class Series:
    image: Image
    acquisition: Acquisition
    notes: list[Note]  # on anything that was corrected
    stack: Stack
    slices: Sequence[Slice | Deferred]
    is_suv: bool

    def measured_part(self, mask: Mask) -> tuple[Mask, list[Note]]:
        """A mask less any padding. Raises Unusable if the scan does not show the lesion."""
        self.stack.check_covers(mask)
        self.image.part(mask.box)  # which fetches its slices together
        voxels = mask.voxels.copy()
        for z, section in enumerate(voxels, mask.start[0]):
            for index in self.stack.sources(z):
                section &= ~self._padding_under(section, mask.box[1:], index)
        if not voxels.any():
            raise Unusable("the ROI lies outside the scan's field of view")
        if not (lost := mask.count - np.count_nonzero(voxels)):
            return mask, []
        note = Note("padding", f"{lost:,} voxels outside the scan's field of view were left out")
        return Mask.trimmed(voxels, mask.start), [note]

    def _padding_under(self, section: Bools, box: tuple[slice, ...], index: int) -> Bools:
        """Padding reaches the slice's edge. The same value elsewhere, such as a zero, was measured."""
        alike = self.stack.shifted(index, loaded([self.slices[index]])[0].like_padding(), fill=True)
        if not (alike[box] & section).any():
            return np.zeros_like(section)
        from scipy import ndimage  # slow to import, and seldom needed

        parts, _ = ndimage.label(np.pad(alike, 1, constant_values=True))
        return np.asarray(parts[1:-1, 1:-1][box] == parts[0, 0])


class _Sliced(Image):
    """Regular slices that are rescaled only where they are looked at."""

    def __init__(self, slices: Sequence[Slice | Deferred], dtype: np.dtype[np.generic], stack: Stack) -> None:
        self._slices, self._dtype, self._stack = slices, dtype, stack

    @property
    def grid(self) -> Grid:
        return self._stack.grid

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self._dtype

    @cached_property
    def voxels(self) -> Array:
        return self._stack.resample(plane.values(self._dtype) for plane in loaded(self._slices)).voxels

    def part(self, box: Box) -> Array:
        depths = np.arange(len(self._slices))[box[0]].ravel().tolist()
        planes = np.array([one.values(self._dtype, box[1:]) for one in loaded(self._slices[z] for z in depths)])
        return planes.reshape(len(depths), *planes.shape[-2:])


def read_series(files: Iterable[bytes | None], headers: Sequence[Header] = (), *, suv: bool) -> Series:
    """With the files' `headers`, few need to be parsed. With `suv`, a PET is converted to SUV by body weight.

    A file is None if it is not among those `needed_at_once`, and has not been read.
    """
    dataset, slices, pet_frames = _read_slices(files, headers, suv=suv)
    groups = sort_planes([s.plane for s in slices])
    dtype = np.result_type(*{s.dtype for s in slices})
    for first, *repeats in (loaded(slices[index] for index in group) for group in groups if len(group) > 1):
        if not all(np.array_equal(first.values(dtype), other.values(dtype)) for other in repeats):
            raise Unusable(f"slice positions repeat with different pixels: {SEVERAL_ACQUISITIONS}")
    distinct: Sequence[Slice | Deferred] = [slices[group[0]] for group in groups]
    stack = Stack.of([s.plane for s in distinct])
    check_voxel_size(stack.grid)
    notes = list(stack.notes)
    if dropped := len(slices) - len(distinct):
        notes.append(Note("duplicate_slices", f"{dropped} duplicate slices dropped"))
    if pet_frames:
        if any(s.intercept for s in loaded(distinct)):
            notes.append(Note("intercept", "the PET's intercept is not zero, and was applied"))
        distinct = in_suv([pet_frames[group[0]] for group in groups], loaded(distinct), stack.grid)
        dtype = distinct[0].dtype
    is_regular = stack.is_even and not stack.shifts.any()
    image = _Sliced(distinct, dtype, stack) if is_regular else stack.resample(s.values(dtype) for s in loaded(distinct))
    x, _, z = (round(step, 4) for step in stack.grid.spacing.tolist())
    described = distinct[-1] if pet_frames else slices[-1]
    described = described.model if isinstance(described, Deferred) else described
    acquisition = replace(_acquisition(dataset, described), pixel_spacing=x, slice_spacing=z)
    return Series(image, acquisition, notes, stack, distinct, is_suv=bool(pet_frames))


def needed_at_once(headers: Sequence[Header]) -> list[bool]:
    """Every file on a disk, which may not outlive the image. From object storage, one for each coding of pixels."""
    codings, needed = set(), []
    for header in headers:
        coding = header.pixels.coding if header.pixels and header.modality != "PT" else None
        needed.append(not (coding and coding in codings and header.file.is_remote))
        codings.add(coding)
    return needed


def _read_slices(
    files: Iterable[bytes | None], headers: Sequence[Header], *, suv: bool
) -> tuple[Dataset, list[Slice | Deferred], list[Dataset]]:
    """One of the files, every slice, and each slice's attributes if it is to be converted to SUV."""
    slices: list[Slice | Deferred] = []
    pet_frames: list[Dataset] = []
    parsed: dict[str, tuple[Dataset, Slice]] = {}  # one for each coding of pixels
    for content, header in zip_longest(files, headers):
        raw = header.pixels if header and header.pixels and (content is None or header.pixels.fits(content)) else None
        if raw and raw.coding in parsed:
            dataset, model = parsed[raw.coding]
            check_voxel_count((*model.plane.size, len(slices) + 1))
            slices.append(Deferred(header, dataset, model, content))
            continue
        if content is None:
            raise OutOfReach("a file changed after it was listed")
        dataset = parse(content)
        planes, frames = planes_of(dataset), header.frames if header else ()
        check_voxel_count((*planes[0].size, len(slices) + len(frames or planes)))
        by_frame = slices_of(dataset, planes, frames)
        slices += by_frame.values()
        if suv and text(dataset, "Modality") == "PT":  # each slice may have a time of its own
            pet_frames += [pet_frame(dataset, frame) for frame in by_frame]
        elif raw:
            parsed[raw.coding] = dataset, by_frame[0]
    return dataset, slices, pet_frames


def acquisition_in(content: bytes, *, suv: bool) -> Acquisition:
    """What one of a series' files says of it. Raises Unusable for a PET whose header cannot give SUV."""
    dataset, slices, pet_frames = _read_slices([content], (), suv=suv)
    last = loaded(slices[-1:])
    return _acquisition(dataset, (in_suv(pet_frames[-1:], last) if pet_frames else last)[0])


def _acquisition(dataset: Dataset, one: Slice) -> Acquisition:
    return Acquisition(
        text(dataset, "Modality"),
        text(dataset, "Manufacturer"),
        text(dataset, "ManufacturerModelName"),
        as_text(frame_value(dataset, 0, "CTReconstructionSequence", "ConvolutionKernel")),
        one.plane.thickness,
        units=one.units,
    )

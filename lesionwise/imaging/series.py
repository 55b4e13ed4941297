"""A DICOM series as one image. A regular one has the geometry and pixel type that SimpleITK would give it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom import as_text, frame_value, parse, planes_of, text
from lesionwise.imaging.geometry import Image, Mask, check_voxel_count, sort_planes
from lesionwise.imaging.notes import Note
from lesionwise.imaging.pixels import Slice, slices_of
from lesionwise.imaging.stack import Stack
from lesionwise.imaging.suv import in_suv
from lesionwise.support.arrays import Bools

SEVERAL_ACQUISITIONS = "the series holds several acquisitions, and the mask's references do not single one out"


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
class Series:
    image: Image
    acquisition: Acquisition
    notes: list[Note]  # on anything that was corrected
    stack: Stack
    slices: list[Slice]
    is_suv: bool

    def measured_part(self, mask: Mask) -> tuple[Mask, list[Note]]:
        """A mask less any padding. Raises Unusable if the scan does not show the lesion."""
        self.stack.check_covers(mask)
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
        alike = self.stack.shifted(index, self.slices[index].like_padding(), fill=True)
        if not (alike[box] & section).any():
            return np.zeros_like(section)
        from scipy import ndimage  # slow to import, and seldom needed

        parts, _ = ndimage.label(np.pad(alike, 1, constant_values=True))
        return np.asarray(parts[1:-1, 1:-1][box] == parts[0, 0])


def read_series(files: Iterable[bytes], *, suv: bool) -> Series:
    """With `suv`, a PET is converted to SUV by body weight."""
    slices: list[Slice] = []
    for content in files:
        dataset = parse(content)
        planes = planes_of(dataset)
        check_voxel_count((*planes[0].size, len(slices) + len(planes)))
        is_suv = suv and text(dataset, "Modality") == "PT"
        for frame, stored in enumerate(slices_of(dataset, planes)):
            slices.append(in_suv(dataset, frame, stored) if is_suv else stored)
    groups = [[slices[index] for index in group] for group in sort_planes([s.plane for s in slices])]
    dtype = np.result_type(*{s.dtype for s in slices})
    for first, *repeats in groups:
        if not all(np.array_equal(first.values(dtype), other.values(dtype)) for other in repeats):
            raise Unusable(f"slice positions repeat with different pixels: {SEVERAL_ACQUISITIONS}")
    distinct = [group[0] for group in groups]
    stack = Stack.of([s.plane for s in distinct])
    image = stack.resample(s.values(dtype) for s in distinct)
    notes = list(stack.notes)
    if dropped := len(slices) - len(distinct):
        notes.append(Note("duplicate_slices", f"{dropped} duplicate slices dropped"))
    acquisition = Acquisition(
        text(dataset, "Modality"),
        text(dataset, "Manufacturer"),
        text(dataset, "ManufacturerModelName"),
        as_text(frame_value(dataset, 0, "CTReconstructionSequence", "ConvolutionKernel")),
        planes[0].thickness,
        round(float(stack.grid.spacing[0]), 4),
        round(float(stack.grid.spacing[2]), 4),
        distinct[0].units,
    )
    return Series(image, acquisition, notes, stack, distinct, is_suv)

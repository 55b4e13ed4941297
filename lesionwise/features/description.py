"""What is recorded of a lesion besides its features."""

from dataclasses import dataclass

import numpy as np

from lesionwise.errors import counted
from lesionwise.features.cropping import Crop
from lesionwise.features.parameters import Parameters
from lesionwise.features.records import LesionRecord, OnImage
from lesionwise.features.suitability import is_flattened
from lesionwise.features.uptake import measure_uptake
from lesionwise.imaging.exam import Exam, Lesion, Scan
from lesionwise.imaging.geometry import Mask
from lesionwise.imaging.islands import far_islands
from lesionwise.imaging.notes import Note
from lesionwise.imaging.picture import draw_lesion
from lesionwise.support.hashing import digest


@dataclass(frozen=True)
class View:
    """A lesion's crop from one scan, and the settings that it was cut for."""

    crop: Crop
    parameters: Parameters

    @property
    def flattened(self) -> bool | None:
        return is_flattened(self.crop.voxels[self.crop.mask], self.parameters)


Views = dict[str, View]  # by the image's name


def describe(patient_id: str, exam: Exam, lesion: Lesion, views: Views, failure: str = "") -> LesionRecord:
    """A lesion with a `failure` has no `views`."""
    mask, grid, masks = lesion.mask, exam.image.grid, exam.masks(lesion)
    profiles = [mask.voxels.sum(axis=tuple({0, 1, 2} - {axis})) for axis in range(3)]
    centre = mask.start + [np.average(np.arange(len(profile)), weights=profile) for profile in profiles]
    notes = list(lesion.notes)
    if len(profiles[0]) == 1:
        notes.append(Note("single_slice", "on a single slice"))
    if skipped := int(np.count_nonzero(profiles[0] == 0)):
        notes.append(Note("skipped_slices", f"not outlined on {counted(skipped, 'slice')} between its first and last"))
    if islands := far_islands(mask, grid):
        notes.append(islands)
    crops = {name: views[name].crop if views else _bare(scan, masks[name]) for name, scan in exam.scans.items()}
    in_suv = sorted(name for name, scan in exam.scans.items() if scan.is_suv)
    return LesionRecord(
        lesion.name,
        lesion.roi,
        lesion.mask_series_uid,
        mask.count,
        float(mask.count * grid.spacing.prod()),
        tuple(grid.to_points(centre[::-1]).tolist()),
        notes,
        {name: _on_image(scan, masks[name], views.get(name)) for name, scan in exam.scans.items()},
        _content(patient_id, crops),
        failure,
        measure_uptake(exam.scans[in_suv[0]].image, masks[in_suv[0]]) if in_suv else None,
    )


def _on_image(scan: Scan, mask: Mask, view: View | None) -> OnImage:
    values = scan.image.part(mask.box)[mask.voxels]
    return OnImage(
        scan.series_uid,
        scan.acquisition,
        float(values.mean(dtype=float)),
        float(values.std(dtype=float)),
        mask.digest,
        draw_lesion(scan.image, mask, scan.acquisition.modality),
        view.flattened if view else None,
    )


def _bare(scan: Scan, mask: Mask) -> Crop:
    return Crop(scan.image.part(mask.box), mask.voxels, scan.image.grid.spacing)


def _content(patient_id: str, crops: dict[str, Crop]) -> str:
    parts: list[object] = [name for name in crops if name]
    for crop in crops.values():
        parts += [crop.voxels.shape, str(crop.voxels.dtype), crop.spacing.tolist()]
        parts += [np.ascontiguousarray(array).data for array in (crop.voxels, crop.mask)]
        parts += [values.data for _, values in sorted(crop.filtered.items())]
    return digest(patient_id, *parts)

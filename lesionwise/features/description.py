"""What is recorded of a lesion besides its features."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from lesionwise.errors import counted
from lesionwise.features.cropping import Crop
from lesionwise.features.parameters import Parameters
from lesionwise.features.pictures import draw_lesion
from lesionwise.features.records import LesionRecord, OnImage, SharedPart
from lesionwise.features.suitability import is_flattened
from lesionwise.features.uptake import measure_uptake, uptake_totals
from lesionwise.imaging.exam import Exam, Lesion, Scan
from lesionwise.imaging.geometry import Grid, Mask
from lesionwise.imaging.notes import Note
from lesionwise.study.regions import prefix_of
from lesionwise.support.arrays import Bools
from lesionwise.support.hashing import digest

_FAR_MM = 10  # a tumour's own satellites, and the specks that a threshold leaves, lie closer
_WEIGHT = 5  # few islands are meant, and one voxel of bone or air sets a lesion's maximum or minimum


@dataclass(frozen=True)
class View:
    """A lesion's crop from one scan, and the settings that it was cut for."""

    crop: Crop
    parameters: Parameters
    regions: dict[str, Crop | str] = field(default_factory=dict)  # by name: each one's crop, or why it has none
    region_masks: list[Mask] = field(default_factory=list)  # on the scan's grid

    @property
    def size(self) -> int:
        return sum(crop.voxels.size for crop in (self.crop, *self.regions.values()) if isinstance(crop, Crop))

    @property
    def flattened(self) -> bool | None:
        return is_flattened(self.crop.voxels[self.crop.mask], self.parameters)


Views = dict[str, View]  # by the image's name


def describe(
    patient_id: str, exam: Exam, lesion: Lesion, overlaps: list[Lesion], views: Views, failure: str = ""
) -> LesionRecord:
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
    regions = {prefix_of(name, region): crop for name, view in views.items() for region, crop in view.regions.items()}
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
        _content(patient_id, crops | regions),
        failure,
        measure_uptake(exam.scans[in_suv[0]].image, masks[in_suv[0]]) if in_suv else None,
        _shared_parts(exam, lesion, overlaps, in_suv[0] if in_suv else None),
    )


def _shared_parts(exam: Exam, lesion: Lesion, overlaps: list[Lesion], pet: str | None) -> list[SharedPart]:
    """A part for each set of lesions that share voxels with this one, so each voxel counts once whichever are used."""

    def parts_on(image: str) -> Iterator[tuple[list[str], Bools]]:
        mask = exam.masks(lesion)[image]
        inside = np.array([mask.shared_with(exam.masks(other)[image]) for other in overlaps]).T
        for members in np.unique(inside[inside.any(axis=1)], axis=0):
            yield [other.name for other in compress(overlaps, members)], np.asarray((inside == members).all(axis=1))

    if not overlaps:
        return []
    voxel_mm3 = float(exam.image.grid.spacing.prod())
    shared = [
        SharedPart(names, {"volume_mm3": voxel_mm3 * int(among.sum())}) for names, among in parts_on(exam.outlined_on)
    ]
    if pet is not None:
        image, mask = exam.scans[pet].image, exam.masks(lesion)[pet]
        shared += [SharedPart(names, uptake_totals(image, mask, among)) for names, among in parts_on(pet)]
    return shared


def _on_image(scan: Scan, mask: Mask, view: View | None) -> OnImage:
    values = scan.image.part(mask.box)[mask.voxels]
    picture, picture_mm = draw_lesion(scan.image, mask, scan.acquisition.modality, view.region_masks if view else ())
    return OnImage(
        scan.series_uid,
        scan.acquisition,
        float(values.mean(dtype=float)),
        float(values.std(dtype=float)),
        mask.digest,
        picture,
        view.flattened if view else None,
        picture_mm,
    )


def _bare(scan: Scan, mask: Mask) -> Crop:
    return Crop(scan.image.part(mask.box), mask.voxels, scan.image.grid.spacing)


def _content(patient_id: str, crops: Mapping[str, Crop | str]) -> str:
    parts: list[object] = [name for name in crops if name]
    for crop in crops.values():
        if isinstance(crop, str):
            parts.append(crop)
            continue
        parts += [crop.voxels.shape, str(crop.voxels.dtype), crop.spacing.tolist()]
        parts += [np.ascontiguousarray(array).data for array in (crop.voxels, crop.mask)]
        parts += [values.data for _, values in sorted(crop.filtered.items())]
    return digest(patient_id, *parts)


def axial_diameter(mask: Mask, grid: Grid) -> float:
    """The longest within one slice, between the middles of its outline's pixel edges, as PyRadiomics measures it."""
    from scipy.spatial.distance import pdist  # slow to import

    axis = 2 - int(np.abs(grid.direction[2]).argmax())  # the one nearest to the patient's own
    spacing, longest = np.delete(grid.spacing[::-1], axis), 0.0
    for section in np.moveaxis(mask.voxels, axis, 0):
        ends = []
        for plane, order in ((section, 1), (section.T, -1)):
            rows = np.flatnonzero(plane.any(axis=1))
            first, last = plane[rows].argmax(axis=1) - 0.5, plane.shape[1] - plane[rows, ::-1].argmax(axis=1) - 0.5
            ends += [np.column_stack([rows, columns])[:, ::order] for columns in (first, last)]
        longest = max(longest, pdist(np.concatenate(ends) * spacing).max(initial=0))
    return float(longest)


def far_islands(mask: Mask, grid: Grid) -> Note | None:
    """A note on the parts that lie far from the largest, measured between the nearest voxel centres."""
    labels, by_size = mask.parts()
    if len(by_size) == 1:
        return None
    from scipy import ndimage, spatial

    surface = mask.voxels & ~ndimage.binary_erosion(mask.voxels)
    points, parts = np.argwhere(surface) * grid.spacing[::-1], labels[surface]
    is_main = parts == by_size[0]
    distances, _ = spatial.KDTree(points[is_main]).query(points[~is_main])
    gaps = np.asarray(ndimage.minimum(distances, parts[~is_main], by_size[1:]))
    # The tips of one outline can meet only across a corner, or a slice that was left out.
    is_far = gaps > max(_FAR_MM, 2.5 * grid.spacing.max())
    if not is_far.any():
        return None
    volume_ml = np.isin(labels[mask.voxels], by_size[1:][is_far]).sum() * grid.spacing.prod() / 1000
    count = int(is_far.sum())
    distance = f"up to {gaps.max():.0f} mm" if count > 1 else f"{gaps.max():.0f} mm"
    return Note("islands", f"{counted(count, 'island')} of {volume_ml:.2g} ml, {distance} from the rest", _WEIGHT)

"""The masks of a lesion's regions, on a scan's own grid. Growing a crop's mask would be wrong: crops are stitched."""

import numpy as np

from lesionwise.errors import DamagedScan, Unusable
from lesionwise.imaging.exam import Exam, Lesion, Scan
from lesionwise.imaging.geometry import Box, Image, Mask
from lesionwise.study import RoiRules
from lesionwise.study.sections import matches
from lesionwise.support.arrays import Bools, Floats

_BELOW_AIR_HU = -1500
_SLACK = 1 + 1e-5  # rounding in a header's spacing must not put a voxel that is just at the width beyond it


def region_masks(exam: Exam, lesion: Lesion, rules: RoiRules, image: str | None = None) -> dict[str, Mask]:
    """By name, each of `rules.regions` that a lesion has on this image, or else on the one that was outlined."""
    found = {name: region_mask(exam, lesion, rules, name, image or exam.outlined_on) for name in rules.regions}
    return {name: mask for name, mask in found.items() if isinstance(mask, Mask)}


def region_mask(exam: Exam, lesion: Lesion, rules: RoiRules, name: str, image: str) -> Mask | Unusable:
    """One region of a lesion, or why it has none."""
    region, scan, mask = rules.regions[name], exam.scans[image], exam.masks(lesion)[image]
    spacing, width = scan.image.grid.spacing[::-1], region.width_mm * _SLACK
    if width < (voxel := np.median(spacing)):  # it need not span a thick slice
        return Unusable(f"{region.width_mm:g} mm is thinner than a voxel of {voxel:.3g} mm")
    margin = (width // spacing).astype(int) if region.outside_mm else 1
    low, high = np.maximum(mask.start - margin, 0), np.minimum(mask.stop + margin, scan.image.grid.shape)
    box = Mask(np.ones(high - low, bool), low)
    inside = box.shared_with(mask).reshape(high - low)
    if region.inside_mm:
        voxels = inside & _near(~inside, spacing, width)
        return Mask.trimmed(voxels, low) if voxels.any() else Unusable("the outline fills the scan")
    rim = Mask(_near(inside, spacing, width) & ~inside, low)
    for other in _neighbours(exam, lesion, rules, box, image):
        rim.voxels[rim.voxels] = ~rim.shared_with(other)
    return _measured_part(rim, scan)


def _near(sources: Bools, spacing: Floats, width: float) -> Bools:
    """The voxels within `width` of a source. For a few voxels' width it is several times as fast as a distance map."""
    squared = np.where(sources, np.float32(0), np.float32(np.inf))
    for axis, step in enumerate(spacing):
        before, after = np.moveaxis(squared.copy(), axis, 0), np.moveaxis(squared, axis, 0)
        for shift in range(1, min(int(width // step) + 1, len(after))):
            further = before + np.float32((shift * step) ** 2)
            np.minimum(after[shift:], further[:-shift], out=after[shift:])
            np.minimum(after[:-shift], further[shift:], out=after[:-shift])
    return squared <= width**2


def _neighbours(exam: Exam, lesion: Lesion, rules: RoiRules, box: Mask, image: str) -> list[Mask]:
    """The lesions that reach into the box. Another reader's outlines are not other lesions."""
    masks = [exam.masks(other)[image] for other in exam.lesions]
    starts, shapes = np.array([mask.start for mask in masks]), [mask.voxels.shape for mask in masks]
    reaching = np.flatnonzero(((starts < box.stop) & (starts + shapes > box.start)).all(axis=1))
    return [masks[at] for at in reaching if _replicate(exam.lesions[at], rules) == _replicate(lesion, rules)]


def _replicate(lesion: Lesion, rules: RoiRules) -> str:
    match = matches(rules.replicates, lesion.roi) if rules.replicates else None
    return (match[1] or "").casefold() if match else ""


def _measured_part(rim: Mask, scan: Scan) -> Mask | Unusable:
    """Less padding. A volume does not declare its padding, which is NaN, or in a CT far below air."""
    voxels = rim.voxels if scan.blanks is None else rim.voxels & ~scan.blanks[rim.box]
    if scan.acquisition.modality in ("CT", ""):
        voxels = voxels & ~_below_air(scan.image, rim.box)
    if not voxels.any():
        return Unusable("it holds only other lesions, padding, or space beyond the scan")
    try:
        return scan.check(Mask.trimmed(voxels, rim.start))[0]
    except DamagedScan:
        raise
    except Unusable as error:
        return error.with_traceback(None)  # which would keep the scan in memory


def _below_air(image: Image, box: Box) -> Bools:
    """The box's lowest value, if it is no tissue's and lies on the slices' edge too."""
    values = image.part(box)
    if (lowest := values.min()) <= _BELOW_AIR_HU:
        slices = image.part((box[0], slice(None), slice(None)))
        if lowest in slices[:, [0, -1]] or lowest in slices[:, :, [0, -1]]:
            return np.asarray(values == lowest)
    return np.zeros(values.shape, bool)

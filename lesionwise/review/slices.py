"""What the page shows of one lesion: the voxels round it on each scan, turned to the patient's axes."""

import base64
import gzip
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from lesionwise.features.suitability import is_plainly_ct
from lesionwise.imaging.exam import Scan
from lesionwise.imaging.geometry import Mask
from lesionwise.support.arrays import Array, Bools, Floats

_MARGIN_MM = 50
_MOST_VOXELS = 2**24  # past this, slices are shown at a half or a third of their resolution
_MOST_PARTS = 20
_LEVELS = 2**16 - 1
_CT_WINDOWS = {
    "Soft tissue": (-160, 240),
    "Lung": (-1350, 150),
    "Bone": (-500, 1300),
    "Liver": (-20, 160),
    "Brain": (0, 80),
}


def slices_for_page(name: str, scan: Scan, mask: Mask) -> dict[str, Any]:
    """Lists run x, y, z: to the patient's left, back and head, or the scan's axes nearest those."""
    voxels, inside, spacing = _upright(scan, mask)
    modality = scan.acquisition.modality or ("CT" if is_plainly_ct(voxels) else "")
    low, high = float(voxels.min()), float(voxels.max())
    is_exact = voxels.dtype.kind in "iu" and high - low <= _LEVELS
    step = 1.0 if is_exact else (high - low) / _LEVELS or 1.0
    levels = np.rint((voxels.astype(np.float32) - low) / step).clip(0, _LEVELS)
    unit = ""
    if modality == "CT":
        unit = scan.acquisition.units or "HU"
    elif scan.is_suv:
        unit = "SUV"
    return {
        "name": name or modality or "Scan",
        "unit": unit,
        "inverted": modality == "PT",  # dark on white, as PET is read
        "windows": [
            {"name": title, "range": bounds} for title, bounds in _windows(scan, modality, voxels, inside).items()
        ],
        "size": voxels.shape[::-1],
        "spacing": spacing.tolist(),
        "centre": ndimage.center_of_mass(inside)[::-1],
        "parts": _part_centres(inside),
        "outlined": [inside.any(axis=others).tolist() for others in ((0, 1), (0, 2), (1, 2))],  # each slice, by axis
        "offset": low,
        "step": step,
        "levels": _packed(levels.astype("<u2")),
        "inside": _packed(inside.astype(np.uint8)),
    }


def _upright(scan: Scan, mask: Mask) -> tuple[Array, Bools, Floats]:
    grid = scan.image.grid
    margin = np.ceil(_MARGIN_MM / grid.spacing[::-1]).astype(int)
    low, high = np.maximum(mask.start - margin, 0), np.minimum(mask.stop + margin, grid.shape)
    voxels = np.nan_to_num(scan.image.part(tuple(map(slice, low, high))), posinf=0, neginf=0)
    inside = np.zeros(voxels.shape, bool)
    inside[Mask(mask.voxels, mask.start - low).box] = mask.voxels
    if (stride := int(np.ceil(np.sqrt(voxels.size / _MOST_VOXELS)))) > 1:
        voxels = voxels[:, ::stride, ::stride]
        kept = np.argwhere(inside) // [1, stride, stride]  # so that no speck falls between the pixels shown
        inside = np.zeros(voxels.shape, bool)
        inside[tuple(kept.T)] = True
    # The scan's axis for each of the patient's.
    _, nearest = linear_sum_assignment(np.abs(grid.direction), maximize=True)
    backwards = tuple(axis for axis in range(3) if grid.direction[axis, nearest[axis]] < 0)
    voxels, inside = (np.flip(array.T.transpose(nearest), backwards).T for array in (voxels, inside))
    return voxels, inside, (grid.spacing * [stride, stride, 1])[nearest]


def _windows(scan: Scan, modality: str, voxels: Array, inside: Bools) -> dict[str, tuple[float, float]]:
    """The one to start with comes first."""
    values = voxels[inside]
    of_lesion = {"Lesion's range": (float(values.min()), float(values.max()))}
    if modality == "CT":
        rim = voxels[ndimage.binary_dilation(inside, iterations=2) & ~inside]
        first = "Lung" if rim.size and -950 < np.median(rim) < -300 else "Soft tissue"
        return {first: _CT_WINDOWS[first]} | _CT_WINDOWS | of_lesion
    if modality == "PT":
        fixed = {f"SUV 0 to {top}": (0.0, float(top)) for top in (2.5, 5, 10, 20) if scan.is_suv}
        peak = float(values.max())
        return {"To lesion's maximum": (0.0, peak), "To half of it": (0.0, peak / 2)} | fixed
    lowest, low, high, highest = np.percentile(voxels, [0, 1, 99, 100]).tolist()
    return {"Surroundings": (low, high)} | of_lesion | {"Full range": (lowest, highest)}


def _part_centres(inside: Bools) -> list[list[int]]:
    """A voxel near the middle of each separate part, from the largest down."""
    mask = Mask.trimmed(inside)
    labels, by_size = mask.parts()
    boxes, centres = ndimage.find_objects(labels), []
    for label in by_size[:_MOST_PARTS]:
        box = boxes[label - 1]
        points = np.argwhere(labels[box] == label) + [side.start for side in box] + mask.start
        centres.append(points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()][::-1].tolist())
    return centres


def _packed(array: Array) -> str:
    return base64.b64encode(gzip.compress(np.ascontiguousarray(array).tobytes(), compresslevel=1, mtime=0)).decode()

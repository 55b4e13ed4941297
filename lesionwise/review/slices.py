"""What the page shows of a scan: the voxels round a lesion, or all of them, with how they lie in the patient."""

import base64
import gzip
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from lesionwise.features.suitability import is_plainly_ct
from lesionwise.imaging.exam import Scan
from lesionwise.imaging.geometry import Grid, Mask
from lesionwise.support.arrays import Array, Bools, Ints

_MARGINS_MM = (50, 25, 12)  # the widest that keeps every voxel
_MOST_VOXELS, _MOST_OF_WHOLE_SCAN = (
    2**25,
    2**24,
)  # past these, slices are shown at a half or a third of their resolution
_LEVELS = 2**16 - 1
_CT_WINDOWS = {
    "Soft tissue": (-160, 240),
    "Lung": (-1350, 150),
    "Bone": (-500, 1300),
    "Liver": (-20, 160),
    "Brain": (0, 80),
}


def around(name: str, scan: Scan, masks: list[Mask]) -> dict[str, Any]:
    """The part of a scan that holds all the masks. The first sets its windows."""
    grid = scan.image.grid
    start, stop = np.min([mask.start for mask in masks], axis=0), np.max([mask.stop for mask in masks], axis=0)
    for millimetres in _MARGINS_MM:
        margin = np.ceil(millimetres / grid.spacing[::-1]).astype(int)
        low, high = np.maximum(start - margin, 0), np.minimum(stop + margin, grid.shape)
        if (high - low).prod() <= _MOST_VOXELS:
            break
    return _picture(name, scan, low, high, _MOST_VOXELS, masks[:1])


def whole(name: str, scan: Scan, masks: list[Mask]) -> dict[str, Any]:
    return _picture(name, scan, np.zeros(3, int), np.array(scan.image.grid.shape), _MOST_OF_WHOLE_SCAN, masks)


def _picture(name: str, scan: Scan, low: Ints, high: Ints, most: int, masks: list[Mask]) -> dict[str, Any]:
    stride = int(np.ceil(np.sqrt((high - low).prod() / most)))
    part = scan.image.part(tuple(map(slice, low, high)))
    voxels = np.nan_to_num(part[:, ::stride, ::stride], posinf=0, neginf=0)
    inside = np.zeros(voxels.shape, bool)
    for mask in masks:
        inside[tuple(((np.argwhere(mask.voxels) + mask.start - low) // [1, stride, stride]).T)] = True
    modality = scan.acquisition.modality or ("CT" if is_plainly_ct(voxels) else "")
    lowest, highest = float(voxels.min()), float(voxels.max())
    is_exact = voxels.dtype.kind in "iu" and highest - lowest <= _LEVELS
    step = 1.0 if is_exact else (highest - lowest) / _LEVELS or 1.0
    levels = np.rint((voxels.astype(np.float32) - lowest) / step).clip(0, _LEVELS).astype("<u2")
    unit = ""
    if modality == "CT":
        unit = scan.acquisition.units or "HU"
    elif scan.is_suv:
        unit = "SUV"
    windows = _windows(scan, modality, voxels, inside if masks else ~inside)
    return {
        "name": name or modality or "Scan",
        "unit": unit,
        "inverted": modality == "PT",  # dark on white, as PET is read
        "windows": [{"name": title, "range": bounds} for title, bounds in windows.items()],
        "scan": _geometry(scan.image.grid),
        # Along the scan's own x, y and z: the first voxel shown, how many are, and how far apart.
        "corner": low[::-1].tolist(),
        "counts": voxels.shape[::-1],
        "every": [stride, stride, 1],
        "offset": lowest,
        "step": step,
        "levels": base64.b64encode(gzip.compress(levels.tobytes(), compresslevel=1, mtime=0)).decode(),
    }


def _geometry(grid: Grid) -> dict[str, Any]:
    """`upright` has the scan's axes nearest to the patient's left, back and head, and if each runs backwards."""
    _, nearest = linear_sum_assignment(np.abs(grid.direction), maximize=True)
    return {
        "size": list(map(int, grid.size)),
        "spacing": grid.spacing.tolist(),
        "origin": grid.origin.tolist(),
        "directions": grid.direction.T.tolist(),
        "upright": [[int(own), bool(grid.direction[axis, own] < 0)] for axis, own in enumerate(nearest)],
    }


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

"""Resampling one lesion's box onto the grid that IBSI would lay over the whole scan."""

import numpy as np

from lesionwise.features.kernels import spline
from lesionwise.features.resampling import check_box_size
from lesionwise.imaging.geometry import Image, Mask
from lesionwise.support.arrays import Array, Bools, Floats

# Of a spacing, as NIfTI stores it in single precision. It must not add a voxel to the grid, and so move every other.
_SPACING_ERROR = 1e-7
_ON_THE_EDGE = 1e-4  # of a voxel


def resample(
    image: Image, mask: Mask, spacing: Floats, order: int, margin: int, *, rounds: bool
) -> tuple[Array, Bools]:
    """The lesion and `margin` new voxels round it, by a spline of this `order`. `rounds` gives whole numbers."""
    shape, steps = image.grid.shape, (spacing / image.grid.spacing)[::-1]
    sides = [_side(*along, margin) for along in zip(shape, steps, mask.box, strict=True)]
    check_box_size(np.prod([len(side) for _, side in sides], dtype=float))
    positions = [first + step * np.array(side) for (first, side), step in zip(sides, steps, strict=True)]
    reach = spline.MARGIN if order > 1 else 0
    box = tuple(
        slice(max(int(at[0]) - reach, 0), min(int(at[-1]) + 2 + reach, length))
        for at, length in zip(positions, shape, strict=True)
    )
    block = image.part(box)
    weights = [
        _weights(at - side.start, side.stop - side.start, order) for at, side in zip(positions, box, strict=True)
    ]
    # Single precision hides the sums' rounding, which would otherwise settle ties and give a flat region texture.
    voxels = spline.weighted(block.round() if rounds else block, *weights).astype(np.float32)
    return voxels.round().astype(np.int32) if rounds else voxels, _half_covered(mask, positions, shape)


def _side(length: int, step: float, lesion: slice, margin: int) -> tuple[float, range]:
    """Along one axis: where among the scan's voxels the new grid starts, and its indices that are near the lesion.

    The new grid is the smallest that covers the scan, and the two share their centre.
    """
    count = int(np.ceil(length / step * (1 - _SPACING_ERROR)))
    first = (length - 1 - (count - 1) * step) / 2
    low, high = ((edge - 0.5 - first) / step for edge in (lesion.start, lesion.stop))
    return first, range(max(int(np.floor(low)) - margin, 0), min(int(np.ceil(high)) + margin + 1, count))


def _weights(positions: Floats, length: int, order: int) -> Floats:
    """Position x sample. Past the scan's edge, its last voxel repeats."""
    from scipy import ndimage  # slow to import

    places = np.meshgrid(positions, np.arange(length), indexing="ij")
    return np.asarray(ndimage.map_coordinates(np.eye(length), places, order=order, mode="nearest"))


def _half_covered(mask: Mask, positions: list[Floats], shape: tuple[int, ...]) -> Bools:
    """The mask, interpolated linearly and cut at one half. As in MIRP, it ends at the outermost voxel centres."""
    weights = []
    for at, length, side in zip(positions, shape, mask.box, strict=True):
        is_measured = np.abs(at - at.clip(0, length - 1)) < _ON_THE_EDGE
        weights.append((1 - np.abs(at[:, np.newaxis] - np.r_[side])).clip(0) * is_measured[:, np.newaxis])
    return spline.weighted(mask.voxels, *weights) >= 0.5 - 5e-7  # a half, to six decimals

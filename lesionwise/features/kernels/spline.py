"""Cubic B-spline resampling of an image, one axis at a time and only near the lesion."""

from functools import lru_cache

import numpy as np

from lesionwise.imaging.geometry import Image
from lesionwise.support.arrays import Array, Bools, Floats
from lesionwise.support.numerics import compiled

_POLE = np.sqrt(3) - 2
MARGIN = 24  # a voxel's pull falls by the pole at each step, so here it is 2e-14
_HORIZON = 18  # ITK starts its recursion from this many samples
_DOUBT = 1e-11  # of the largest magnitude; ten times the rounding in ITK's own positions


def resample(image: Image, positions: list[Floats], felt: tuple[slice, ...]) -> tuple[Array, bool]:
    """Values at the continuous z, y and x indices, in the image's type, and whether they are surely ITK's.

    They are not if one lies so near a whole number, or the image's edge, that rounding decides it.
    That matters only in the box `felt` by the filters, and for the largest magnitude, by which some scale.
    Floating-point values are ITK's but for the last digits, which decide a bin only where values are tied or round.
    """
    on_edge = any((np.abs(at - (n - 0.5)) < 1e-6).any() for at, n in zip(positions, image.grid.shape, strict=True))
    box = tuple(slice(max(int(at[0]) - MARGIN, 0), int(at[-1]) + 2 + MARGIN) for at in positions)
    block = image.part(box)
    values = weighted(block, *map(_weights, positions, image.grid.shape, box))
    if block.dtype.kind not in "iu":
        on_samples = all((np.abs(at - at.round()) < 1e-6).any() for at in positions)
        return values.astype(block.dtype), not (on_edge or on_samples or _has_ties(values[felt]))
    limits, doubt = np.iinfo(block.dtype), _DOUBT * max(values.max(), -values.min(), 100)
    doubtful = _truncate(values.ravel(), float(limits.min), float(limits.max), doubt).reshape(values.shape)
    matters = doubtful.any() and (doubtful[felt].any() or np.abs(values[doubtful]).max() >= np.abs(values).max())
    return values.astype(block.dtype), not (matters or on_edge)


def weighted(block: Array, along_z: Floats, along_y: Floats, along_x: Floats) -> Floats:
    """The block resampled by a matrix of position x sample for each axis."""
    planes = np.empty((len(block), len(along_y), len(along_x)))
    for plane, result in zip(block, planes, strict=True):
        np.matmul(along_y, plane.astype(float) @ along_x.T, out=result)
    return (along_z @ planes.reshape(len(block), -1)).reshape(len(along_z), len(along_y), len(along_x))


def _has_ties(values: Floats) -> bool:
    """Whether any three voxels lie on a straight slope, as in a flat region, or values repeat, as in a phantom."""
    doubt = _DOUBT * np.abs(values).max()
    if not np.isfinite(doubt) or any((np.abs(np.diff(values, 2, axis)) <= doubt).any() for axis in range(3)):
        return True
    repeats = np.count_nonzero(np.diff(np.sort(values, axis=None)) <= doubt / 100)
    return bool(repeats > values.size / 1000)


def _weights(positions: Floats, length: int, side: slice) -> Floats:
    """Position x sample. The spline mirrors at the edges, and a position outside the image gets 0."""
    whole = np.floor(positions).astype(int)
    t = positions - whole
    basis = np.array([(1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, 3 * (1 - t) ** 3 - 6 * (1 - t) ** 2 + 4, t**3]) / 6
    period = max(2 * length - 2, 1)
    knots = (whole + np.arange(-1, 3)[:, np.newaxis]) % period
    coefficients = _prefilter(length)[:, side][np.minimum(knots, period - knots)]
    return np.asarray(np.einsum("kp,kps->ps", basis * (positions < length - 0.5), coefficients))


@lru_cache(maxsize=16)
def _prefilter(length: int) -> Floats:
    """Coefficient x sample: the recursive filter of Unser et al. (1993), applied to each unit impulse."""
    if length == 1:
        return np.ones((1, 1))
    rows, steps = 6 * np.eye(length), np.arange(length)
    if length > _HORIZON:
        rows[0] = 6 * _POLE**steps * (steps < _HORIZON)
    else:
        mirrored = _POLE ** (2 * length - 2 - steps) * ((steps > 0) & (steps < length - 1))
        rows[0] = 6 * (_POLE**steps + mirrored) / (1 - _POLE ** (2 * length - 2))
    for index in range(1, length):
        rows[index] += _POLE * rows[index - 1]
    rows[-1] = _POLE / (_POLE**2 - 1) * (_POLE * rows[-2] + rows[-1])
    for index in range(length - 2, -1, -1):
        rows[index] = _POLE * (rows[index + 1] - rows[index])
    return rows


@compiled
def _truncate(values: Floats, lowest: float, highest: float, doubt: float) -> Bools:
    """In place. Returns where a change of `doubt` would alter the result; there it takes the larger magnitude."""
    doubtful = np.empty(len(values), np.bool_)
    for k in range(len(values)):
        below = np.trunc(min(max(values[k] - doubt, lowest), highest))
        above = np.trunc(min(max(values[k] + doubt, lowest), highest))
        doubtful[k] = below != above
        values[k] = above if above > 0 else below
    return doubtful

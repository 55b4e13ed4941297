"""The Laplacian of Gaussian as ITK's recursive filter gives it, one axis at a time and only near the lesion."""

from functools import lru_cache
from math import ceil
from typing import Any

import numpy as np

from lesionwise.support.arrays import Array, Bools, Floats

# Deriche (1993) fits a Gaussian and its second derivative with two damped waves. These are the fits that ITK uses.
_POLES = np.array([-1.3932 + 0.6681j, -1.3732 + 2.0787j])
_GAUSSIAN = np.array([1.3530 - 1.8151j, -0.3531 - 0.0902j])
_SECOND_DERIVATIVE = np.array([-1.3563 - 5.2318j, 0.3446 + 2.2355j])
_REACH = 22  # sigmas; there a voxel's pull is 1e-13, as small as ITK's own rounding
_NOISE = 1e-11  # of the largest intensity; below it, ITK's rounding decides the sign and so the bin
_FAINT = 1e-4  # of the largest intensity; in a narrower range, that rounding shows in the moments
_PIECE = 2**18  # voxels that are in double precision at one time


def sigmas(shape: tuple[int, ...], spacing: Floats, settings: dict[str, Any]) -> dict[str, float]:
    """By image name. PyRadiomics passes over a sigma that is too wide for the image."""
    return {
        f"log-sigma-{str(sigma).replace('.', '-')}-mm-3D": sigma
        for sigma in settings.get("sigma", [])
        if sigma > 0 and min(shape) >= 4 and (shape[::-1] >= np.ceil(sigma / spacing) + 1).all()
    }


def like_itk(voxels: Array, box: tuple[slice, ...], inside: Bools, spacing: Floats, sigma: float) -> Array | None:
    """The values in a lesion, or None if it lies in a flat region, where they are ITK's rounding and nothing else."""
    values = in_box(voxels, box, spacing, sigma)[inside]
    peak = max(-float(voxels[box].min()), float(voxels[box].max()))
    sure = np.abs(values).min() > _NOISE * peak and np.ptp(values) > _FAINT * peak > 0
    return values if sure else None


def in_box(voxels: Array, box: tuple[slice, ...], spacing: Floats, sigma: float) -> Array:
    """ITK rounds to single precision after each pass, so the order of the passes is part of the answer."""
    steps = spacing[::-1].tolist()
    axes = [
        _weights(sigma / step, side.start, side.stop, length)
        for step, side, length in zip(steps, box, voxels.shape, strict=True)
    ]
    felt, smoothing, curvature = zip(*axes, strict=True)
    total = np.zeros([side.stop - side.start for side in box], np.float32)
    for axis in (2, 1, 0):
        term = _along(axis, curvature[axis] * sigma**2, voxels[felt])
        for other in (2, 1, 0):
            if other != axis:
                term = _along(other, smoothing[other], term)
        np.add(total, np.multiply(term, 1 / steps[axis] ** 2, dtype=float), out=total, casting="same_kind")
    return total


def _along(axis: int, weights: Floats, block: Array) -> Array:
    shape = list(block.shape)
    shape[axis] = len(weights)
    result = np.empty(shape, np.float32)
    source, target = (block.swapaxes(0, 1), result.swapaxes(0, 1)) if axis == 0 else (block, result)
    count = max(_PIECE // source[0].size, 1)
    for first in range(0, len(source), count):
        piece = source[first : first + count].astype(float, order="C")
        target[first : first + count] = piece @ weights.T if axis == 2 else weights @ piece
    return result


def _weights(width: float, start: int, stop: int, length: int) -> tuple[slice, Floats, Floats]:
    """The samples that are felt, and position x sample for each of the two filters. The end samples go on for ever."""
    responses, tails = _responses(width)
    reach = ceil(_REACH * width)
    low, high = max(start - reach, 0), min(stop + reach, length)
    positions = np.arange(start, stop)
    weights = responses.take(np.abs(positions[:, np.newaxis] - np.arange(low, high)), axis=1, mode="clip")
    weights[:, :, 0] += tails.take(positions - low + 1, axis=1, mode="clip")
    weights[:, :, -1] += tails.take(high - positions, axis=1, mode="clip")
    return slice(low, high), weights[0], weights[1]


@lru_cache(maxsize=64)
def _responses(width: float) -> tuple[Floats, Floats]:
    """Both filters' weights at 0, 1, 2... voxels, for a sigma of `width` voxels, and their sums from there on."""
    distances = np.arange(ceil(2 * _REACH * width) + 2)
    waves = np.exp(np.outer(distances / width, _POLES))
    sides = np.where(distances, 2, 1)
    smoothing, curvature = (waves @ _GAUSSIAN).real, (waves @ _SECOND_DERIVATIVE).real
    smoothing /= sides @ smoothing  # a constant stays as it is
    curvature -= (sides @ curvature) * smoothing  # and has no curvature
    curvature /= distances**2 @ curvature  # while x squared has 2
    responses = np.array([smoothing, curvature])
    responses[:, -1] = 0
    return responses, responses[:, ::-1].cumsum(axis=1)[:, ::-1].copy()

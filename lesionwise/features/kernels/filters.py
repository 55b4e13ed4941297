"""Filtered images, computed only where the lesion needs them.

The order of the arithmetic is part of the answer: in a flat region, the last digit decides a bin.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import pywt

from lesionwise.features import reference
from lesionwise.features.kernels import laplacian
from lesionwise.features.kernels.region import Neighbours, Region, bordered
from lesionwise.support.arrays import Array, Bools, Floats
from lesionwise.support.numerics import compiled

_POINTWISE = {
    "Square": lambda values, peak: (values * (1 / np.sqrt(peak))) ** 2,
    "SquareRoot": lambda values, peak: np.sign(values) * np.sqrt(np.abs(values) * peak),
    "Logarithm": lambda values, peak: np.sign(values) * np.log(np.abs(values) + 1) * (peak / np.log(peak + 1)),
    "Exponential": lambda values, peak: np.exp(np.log(peak) / peak * values),
}


def derive(
    image_type: str,
    voxels: Array,
    region: Region,
    spacing: Floats,
    settings: dict[str, Any],
    known: Mapping[str, Array],
) -> Iterator[tuple[str, Array]]:
    """Each derived image's name, and its values in the lesion. Those that are `known` are used as they are."""
    if image_type == "Original":
        yield "original", reference.widened(voxels[region.box][region.inside])
    elif image_type in _POINTWISE:
        peak = np.abs(np.array([voxels.min(), voxels.max()], float)).max()
        with np.errstate(all="ignore"):  # an image of zeros has no answer, and is refused for that
            values = _POINTWISE[image_type](voxels[region.box][region.inside].astype(float), peak)
        yield image_type.lower(), values
    elif image_type == "Wavelet" and _is_plain_wavelet(voxels, region, settings):
        yield from _wavelet(voxels, region, settings)
    elif image_type == "LoG":
        for name, sigma in laplacian.sigmas(voxels.shape, spacing, settings).items():
            yield name, known[name] if name in known else _laplacian(voxels, region, spacing, sigma)
    elif image_type == "Gradient" and voxels.dtype.kind in "iu":
        yield "gradient", _gradient(voxels, region, spacing if settings.get("gradientUseSpacing", True) else np.ones(3))
    else:
        for name, image in reference.filtered(image_type, voxels, region.whole, spacing, settings):
            yield name, known.get(name, image[region.box][region.inside])


def _laplacian(voxels: Array, region: Region, spacing: Floats, sigma: float) -> Array:
    values = laplacian.like_itk(voxels, region.box, region.inside, spacing, sigma)
    if values is None:
        ((_, image),) = reference.filtered("LoG", voxels, region.whole, spacing, {"sigma": [sigma]})
        return np.asarray(image[region.box][region.inside])
    return values


def _block(voxels: Array, planes: list[Array], precision: type = float) -> Array:
    if all(indices[-1] - indices[0] == len(indices) - 1 and (np.diff(indices) == 1).all() for indices in planes):
        return np.array(voxels[tuple(slice(indices[0], indices[-1] + 1) for indices in planes)], precision, order="C")
    return np.array(voxels[np.ix_(*planes)], precision, order="C")


@cache
def _filter_bank(name: str, precision: type = float) -> dict[str, Array]:
    """As the response to an impulse, since PyWavelets' single-precision taps are not its double ones rounded."""
    low, high = pywt.dwt(np.eye(2, dtype=precision), name, "zero")
    taps = pywt.Wavelet(name).dec_len
    return {band: np.column_stack(halves[::-1]).ravel()[:taps] for band, halves in (("L", low), ("H", high))}


def _wavelet_axes(settings: dict[str, Any]) -> list[int]:
    return [axis for axis in (2, 1, 0) if axis != Neighbours.of(settings).flat_axis]


def _is_plain_wavelet(voxels: Array, region: Region, settings: dict[str, Any]) -> bool:
    """One level, clear of the far edges, where PyWavelets adds in reverse."""
    reach = len(_filter_bank(settings.get("wavelet", "coif1"))["L"]) // 2
    even = [length + length % 2 for length in voxels.shape]
    clear = all(region.box[axis].stop + reach <= even[axis] for axis in _wavelet_axes(settings))
    return clear and (settings.get("level", 1), settings.get("start_level", 0)) == (1, 0)


def _wavelet(voxels: Array, region: Region, settings: dict[str, Any]) -> Iterator[tuple[str, Array]]:
    """One undecimated level. An odd axis gains a copy of its first plane, and every axis is periodic."""
    precision = np.float32 if voxels.dtype == np.float32 else float
    bank, axes = _filter_bank(settings.get("wavelet", "coif1"), precision), _wavelet_axes(settings)
    reach = len(bank["L"]) // 2
    planes = [
        np.arange(side.start - reach + 1, side.stop + reach) % (n + n % 2) % n
        if axis in axes
        else np.arange(side.start, side.stop)
        for axis, (side, n) in enumerate(zip(region.box, voxels.shape, strict=True))
    ]
    block = _block(voxels, planes, precision)
    placed = np.zeros(block.shape, bool)
    placed[tuple(map(slice, region.inside.shape))] = region.inside
    wanted = np.flatnonzero(placed)

    def bands(name: str, values: Array, remaining: list[int]) -> Iterator[tuple[str, Array]]:
        for band, taps in bank.items():
            if len(remaining) > 1:
                yield from bands(name + band, _convolve(values, taps, placed.strides[remaining[0]]), remaining[1:])
            else:
                yield name + band, _convolve(values, taps, placed.strides[remaining[0]]).take(wanted)

    images = bands("wavelet-", block.ravel(), axes)
    smoothest = next(images)  # PyRadiomics lists it last
    yield from images
    yield smoothest


@compiled
def _convolve(values: Array, taps: Array, stride: int) -> Array:
    """Along one axis of a flattened block. Results that straddle a row's end are never read."""
    count = len(values) - (len(taps) - 1) * stride
    result = np.empty(count, values.dtype)
    for start in range(0, count, 1024):  # a piece that stays in the cache through all the taps
        piece = result[start : start + 1024]
        piece[:] = 0
        for tap in range(len(taps)):
            source, weight = values[start + (len(taps) - 1 - tap) * stride :], taps[tap]
            for k in range(len(piece)):
                piece[k] += weight * source[k]
    return result


def _gradient(voxels: Array, region: Region, spacing: Floats) -> Array:
    """Central differences, with the image's edge repeated. ITK stores the result in single precision."""
    planes = [
        np.arange(side.start - 1, side.stop + 1).clip(0, n - 1)
        for side, n in zip(region.box, voxels.shape, strict=True)
    ]
    return _magnitude(_block(voxels, planes), bordered(region.inside, 1), 0.5 / spacing, len(region.indices))


@compiled
def _magnitude(block: Floats, inside: Bools, weights: Floats, count: int) -> Array:
    result, filled = np.empty(count, np.float32), 0
    for z in range(1, block.shape[0] - 1):
        for y in range(1, block.shape[1] - 1):
            for x in range(1, block.shape[2] - 1):
                if inside[z, y, x]:
                    dx = weights[0] * (block[z, y, x + 1] - block[z, y, x - 1])
                    dy = weights[1] * (block[z, y + 1, x] - block[z, y - 1, x])
                    dz = weights[2] * (block[z + 1, y, x] - block[z - 1, y, x])
                    result[filled] = np.sqrt(dx * dx + dy * dy + dz * dz)
                    filled += 1
    return result

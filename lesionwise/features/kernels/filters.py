"""Filtered images, computed only where the lesion needs them.

The order of the arithmetic is part of the answer: in a flat region, the last digit decides a bin.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pywt

from lesionwise.features import reference
from lesionwise.features.kernels.region import Region
from lesionwise.support.arrays import Array, Bools, Floats
from lesionwise.support.compiling import compiled

_POINTWISE = {
    "Square": lambda values, peak: (values * (1 / np.sqrt(peak))) ** 2,
    "SquareRoot": lambda values, peak: np.sign(values) * np.sqrt(np.abs(values) * peak),
    "Logarithm": lambda values, peak: np.sign(values) * np.log(np.abs(values) + 1) * (peak / np.log(peak + 1)),
    "Exponential": lambda values, peak: np.exp(np.log(peak) / peak * values),
}


def derive(
    image_type: str, voxels: Array, region: Region, spacing: Floats, settings: dict[str, Any]
) -> Iterator[tuple[str, Array]]:
    """Each derived image's name, and its values in the lesion."""
    if image_type == "Original":
        yield "original", voxels[region.box][region.inside]
    elif image_type in _POINTWISE:
        peak = np.abs(np.array([voxels.min(), voxels.max()], float)).max()
        with np.errstate(all="ignore"):  # an image of zeros has no answer, and is refused for that
            values = _POINTWISE[image_type](voxels[region.box][region.inside].astype(float), peak)
        yield image_type.lower(), values
    elif image_type == "Wavelet" and _is_plain_wavelet(voxels, region, settings):
        yield from _wavelet(voxels, region, settings.get("wavelet", "coif1"))
    elif image_type == "Gradient" and voxels.dtype.kind in "iu":
        yield "gradient", _gradient(voxels, region, spacing if settings.get("gradientUseSpacing", True) else np.ones(3))
    else:
        for name, image in reference.filtered(image_type, voxels, region.whole, spacing, settings):
            yield name, image[region.box][region.inside]


def _block(voxels: Array, planes: list[Array]) -> Floats:
    if all((np.diff(indices) == 1).all() for indices in planes):
        return np.array(voxels[tuple(slice(indices[0], indices[-1] + 1) for indices in planes)], float, order="C")
    return np.array(voxels[np.ix_(*planes)], float, order="C")


@cache
def _filter_bank(name: str) -> dict[str, Floats]:
    wavelet = pywt.Wavelet(name)
    return {"L": np.array(wavelet.dec_lo), "H": np.array(wavelet.dec_hi)}


def _is_plain_wavelet(voxels: Array, region: Region, settings: dict[str, Any]) -> bool:
    """One level in three dimensions and double precision, clear of the far edges, where PyWavelets adds in reverse."""
    reach = len(_filter_bank(settings.get("wavelet", "coif1"))["L"]) // 2
    clear = all(side.stop + reach <= n + n % 2 for side, n in zip(region.box, voxels.shape, strict=True))
    one_level = (settings.get("level", 1), settings.get("start_level", 0), settings["force2D"]) == (1, 0, False)
    return clear and one_level and voxels.dtype != np.float32


def _wavelet(voxels: Array, region: Region, name: str) -> Iterator[tuple[str, Array]]:
    """One undecimated level. An odd axis gains a copy of its first plane, and every axis is periodic."""
    bank = _filter_bank(name)
    reach = len(bank["L"]) // 2
    planes = [
        np.arange(side.start - reach + 1, side.stop + reach) % (n + n % 2) % n
        for side, n in zip(region.box, voxels.shape, strict=True)
    ]
    block = _block(voxels, planes)
    _, rows, columns = block.shape
    z, y, x = np.nonzero(region.inside)
    wanted = ((z * rows + y) * columns + x).astype(np.uint32)
    images = {}
    for first, along_x in bank.items():
        once = _convolve(block.ravel(), along_x, 1)
        for second, along_y in bank.items():
            twice = _convolve(once, along_y, columns)
            for third, along_z in bank.items():
                images[f"wavelet-{first}{second}{third}"] = _convolve(twice, along_z, rows * columns).take(wanted)
    images["wavelet-LLL"] = images.pop("wavelet-LLL")  # PyRadiomics lists it last
    yield from images.items()


@compiled
def _convolve(values: Floats, taps: Floats, stride: int) -> Floats:
    """Along one axis of a flattened block. Results that straddle a row's end are never read."""
    count = len(values) - (len(taps) - 1) * stride
    result = np.empty(count)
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
    return _magnitude(_block(voxels, planes), region.padded, 0.5 / spacing, len(region.indices))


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

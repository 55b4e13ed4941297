"""Grey levels, and first-order features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lesionwise.features.ibsi.formulas import grey_levels
from lesionwise.features.ibsi.settings import is_ibsi
from lesionwise.features.kernels.region import Region
from lesionwise.support.arrays import Array, Floats, Ints
from lesionwise.support.numerics import compiled

EPSILON = float(np.spacing(1))
_NAMES = (
    *("Minimum", "10Percentile", "Median", "90Percentile", "Maximum", "InterquartileRange", "Range", "Mean"),
    *("Variance", "StandardDeviation", "Skewness", "Kurtosis", "MeanAbsoluteDeviation"),
    *("RobustMeanAbsoluteDeviation", "Energy", "TotalEnergy", "RootMeanSquared", "Entropy", "Uniformity"),
)


@dataclass(frozen=True)
class Levels:
    """Levels that occur are numbered from 1 with no gaps, which keeps the texture matrices small."""

    ranks: Array  # over the padded box, flat; 0 outside the lesion
    greys: Ints  # the grey level of each rank
    counts: Ints  # of voxels, by rank


def discretise(values: Array, region: Region, settings: dict[str, Any]) -> Levels:
    """PyRadiomics' edges are computed in the image's own type, as it does."""
    if is_ibsi(settings):
        values = grey_levels(values, settings)
        edges = np.arange(1, values.max() + 2)
    elif count := settings.get("binCount"):
        edges = np.histogram_bin_edges(values, count)
        edges[-1] += 1
    else:
        width, lowest = settings.get("binWidth", 25), values.min()
        edges = np.arange(lowest - lowest % width, values.max() + 2 * width, width)
    bounds = np.concatenate([[-np.inf], edges, [np.inf]])
    return Levels(*_rank(values.astype(float, copy=False), bounds, region.indices, region.padded.size))


@compiled
def _rank(values: Floats, bounds: Floats, indices: Array, size: int) -> tuple[Array, Ints, Ints]:
    """Level k runs from bounds[k] up to, but not including, bounds[k + 1]."""
    levels, counts = np.empty(len(values), np.uint16), np.zeros(len(bounds), np.int64)
    first, scale, top, one = bounds[1], 1 / (bounds[2] - bounds[1]), len(bounds) - 3.0, np.uint64(1)
    for k in range(len(values)):
        value = values[k]
        level = np.uint64(np.int64(min(max((value - first) * scale, 0.0), top) + 1))
        while value < bounds[level]:
            level -= one
        while value >= bounds[level + one]:
            level += one
        levels[k] = level
        counts[level] += 1
    greys, tallies = np.zeros(len(counts) + 1, np.int64), np.zeros(len(counts) + 1, np.int64)
    rank_of, used = np.zeros(len(counts), np.uint16), 0
    for grey in range(len(counts)):
        if counts[grey]:
            used += 1
            rank_of[grey], greys[used], tallies[used] = used, grey, counts[grey]
    ranks = np.zeros(size, np.uint16)
    for k in range(len(values)):
        ranks[indices[k]] = rank_of[levels[k]]
    return ranks, greys[: used + 1], tallies[: used + 1]


def features(values: Array, counts: Ints, spacing: Floats, shift: float) -> dict[str, float]:
    exact = values.astype(float, copy=False)
    # numpy's own mean: in a flat region its rounding is all that skewness and kurtosis measure.
    found = _first_order(
        np.sort(values).astype(float, copy=False), exact.sum() / len(exact), counts, float(spacing.prod()), float(shift)
    )
    return dict(zip(_NAMES, found, strict=True))


@compiled
def _quantile(ordered: Floats, share: float) -> float:
    position = (len(ordered) - 1) * share
    index = int(position)
    below, above, part = ordered[index], ordered[min(index + 1, len(ordered) - 1)], position - index
    return below + (above - below) * part if part < 0.5 else above - (above - below) * (1 - part)  # type: ignore[no-any-return]


@compiled
def _first_order(ordered: Floats, mean: float, counts: Ints, voxel_volume: float, shift: float) -> tuple[float, ...]:
    count, low, high = len(ordered), _quantile(ordered, 0.1), _quantile(ordered, 0.9)
    spread = second = third = fourth = energy = central_total = central_spread = 0.0
    central = 0
    for value in ordered:
        deviation = value - mean
        square = deviation * deviation
        spread += abs(deviation)
        second += square
        third += square * deviation
        fourth += square * square
        energy += (value + shift) * (value + shift)
        if low <= value <= high:
            central += 1
            central_total += deviation
    for value in ordered:
        if low <= value <= high:
            central_spread += abs(value - mean - central_total / central)
    entropy = uniformity = 0.0
    for tally in counts[1:]:
        entropy -= tally / count * np.log2(tally / count + EPSILON)
        uniformity += (tally / count) ** 2
    variance = second / count
    unit = variance if variance else 1.0
    return (
        ordered[0], low, _quantile(ordered, 0.5), high, ordered[-1],
        _quantile(ordered, 0.75) - _quantile(ordered, 0.25), ordered[-1] - ordered[0], mean,
        variance, np.sqrt(variance), third / count / unit**1.5, fourth / count / unit**2, spread / count,
        central_spread / central, energy, energy * voxel_volume, np.sqrt(energy / count), entropy, uniformity,
    )  # fmt: skip

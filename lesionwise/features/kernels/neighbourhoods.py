"""Features of each voxel's neighbours: dependence (GLDM) and grey-tone difference (NGTDM)."""

import numpy as np

from lesionwise.features.kernels import emphasis
from lesionwise.features.kernels.intensity import Levels
from lesionwise.features.kernels.region import Neighbours, Region
from lesionwise.support.arrays import Array, Floats, Ints
from lesionwise.support.numerics import compiled

_GLDM = emphasis.names("SmallDependence", "LargeDependence", "Dependence", "", "Dependence")
_RETIRED = ("GrayLevelNonUniformityNormalized", "DependencePercentage")  # PyRadiomics never returns these
_NGTDM = ("Coarseness", "Contrast", "Busyness", "Complexity", "Strength")


def dependence_features(levels: Levels, region: Region, neighbours: Neighbours, tolerance: int) -> dict[str, float]:
    tones = levels.ranks
    if tolerance:  # true levels, with the outside too far away to count
        tones = np.where(tones, levels.greys[tones], 2**15).astype(np.uint16)
    offsets = region.offsets(neighbours)
    counts = _dependence(tones, levels.ranks, len(levels.greys), region.indices, offsets, min(tolerance, 2**14))
    found = emphasis.statistics(counts, levels.greys, np.arange(1, counts.shape[1] + 1))
    return {name: value for name, value in zip(_GLDM, found.tolist(), strict=True) if name not in _RETIRED}


def tone_features(levels: Levels, region: Region, neighbours: Neighbours, *, ibsi: bool) -> dict[str, float]:
    """PyRadiomics counts a voxel that has no neighbour, and IBSI does not."""
    offsets = region.offsets(neighbours)
    bits = (2 * len(offsets)).bit_length()
    if (int(levels.greys[-1]) + 1) << 2 * bits > 2**31:  # too many neighbours and levels for the kernel's sums
        return {}
    differences, lone = _tone_differences(levels.ranks, levels.greys, region.indices, offsets, bits)
    counts = levels.counts - lone if ibsi else levels.counts
    ranks = np.append(0, np.flatnonzero(counts))
    return dict(zip(_NGTDM, _tone_statistics(levels.greys[ranks], counts[ranks], differences[ranks]), strict=True))


@compiled
def _dependence(tones: Array, ranks: Array, levels: int, indices: Array, offsets: Array, tolerance: int) -> Ints:
    first, last = np.int64(indices[0]), np.int64(indices[-1]) + 1
    alike = np.zeros(len(tones), np.uint16)
    own, tally, slack, span = tones[first:last], alike[first:last], np.uint16(tolerance), np.uint16(2 * tolerance)
    for offset in offsets:
        behind, ahead = tones[first - np.int64(offset) :], tones[first + np.int64(offset) :]
        for k in range(len(own)):
            # In unsigned arithmetic, one comparison tests both sides of the tolerance.
            tally[k] += (np.uint16(own[k] + slack - behind[k]) <= span) + (np.uint16(own[k] + slack - ahead[k]) <= span)
    counts = np.zeros((levels, 2 * len(offsets) + 1), np.int64)
    for here in indices:
        counts[ranks[here], alike[here]] += 1
    return counts


@compiled
def _tone_differences(ranks: Array, greys: Ints, indices: Array, offsets: Array, bits: int) -> tuple[Floats, Ints]:
    """For each rank, its voxels' summed distance from their neighbours' mean, and how many have no neighbour."""
    first, last = np.int64(indices[0]), np.int64(indices[-1]) + 1
    # Each voxel holds its level, and below that in `bits` a one, so that one sum gives both a total and a count.
    packed, sums = np.zeros(len(ranks), np.int32), np.zeros(len(ranks), np.int32)
    for here in indices:
        packed[here] = (greys[ranks[here]] << bits) + 1
    own = sums[first:last]
    for offset in offsets:
        behind, ahead = packed[first - np.int64(offset) :], packed[first + np.int64(offset) :]
        for k in range(len(own)):
            own[k] += behind[k] + ahead[k]
    differences, lone = np.zeros(len(greys)), np.zeros(len(greys), np.int64)
    for here in indices:
        if sums[here]:
            differences[ranks[here]] += abs(greys[ranks[here]] - (sums[here] >> bits) / (sums[here] & (1 << bits) - 1))
        else:
            lone[ranks[here]] += 1
    return differences, lone


@compiled
def _tone_statistics(greys: Ints, counts: Ints, differences: Floats) -> tuple[float, ...]:
    voxels, levels = counts.sum(), len(greys) - 1
    weighted = total = contrast = spread = complexity = strength = 0.0
    for i in range(1, len(greys)):
        share = counts[i] / voxels
        weighted += share * differences[i]
        total += differences[i]
        for j in range(1, i):
            other, gap = counts[j] / voxels, greys[i] - greys[j]
            contrast += 2 * share * other * gap**2
            spread += 2 * abs(greys[i] * share - greys[j] * other)
            complexity += 2 * gap * (share * differences[i] + other * differences[j]) / (share + other)
            strength += 2 * (share + other) * gap**2
    return (
        1 / weighted if weighted else 1e6,
        contrast * total / voxels / (levels * (levels - 1)) if levels > 1 else 0.0,
        weighted / spread if spread else 0.0,
        complexity / voxels,
        strength / total if total else 0.0,
    )

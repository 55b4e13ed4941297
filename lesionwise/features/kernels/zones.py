"""Size-zone (GLSZM) features: zones are touching voxels of one grey level."""

from functools import cache

import numpy as np

from lesionwise.features.kernels import emphasis
from lesionwise.features.kernels.intensity import Levels
from lesionwise.features.kernels.region import Neighbours, Region, directions
from lesionwise.support.arrays import Array, Ints
from lesionwise.support.numerics import compiled

_NAMES = emphasis.names("SmallArea", "LargeArea", "SizeZone", "Zone", "Zone")


def features(levels: Levels, region: Region, neighbours: Neighbours) -> dict[str, float]:
    adjacent = neighbours.adjacent
    counts, sizes = _zones(levels.ranks, len(levels.greys), region.indices, region.offsets(adjacent), _joins(adjacent))
    return dict(zip(_NAMES, emphasis.statistics(counts, levels.greys, sizes).tolist(), strict=True))


@cache
def _joins(adjacent: Neighbours) -> Array:
    """For each set of equal neighbours behind a voxel, one from each group that touches, four bits each.

    Neighbours that touch are already in one zone, so joining the others would change nothing.
    """
    steps = directions(adjacent)
    touching = np.abs(steps[:, np.newaxis] - steps).max(axis=2) <= 1
    return _one_of_each_group(touching @ (1 << np.arange(len(steps))))


@compiled
def _one_of_each_group(touching: Ints) -> Array:
    joins = np.zeros(1 << len(touching), np.uint32)
    for equal in range(len(joins)):
        remaining = equal
        for first in range(len(touching)):
            if remaining >> first & 1:
                joins[equal] = joins[equal] << 4 | (first + 1)
                reached, before = 1 << first, 0
                while reached != before:
                    before = reached
                    for member in range(len(touching)):
                        reached |= touching[member] & remaining if reached >> member & 1 else 0
                remaining &= ~reached
    return joins


@compiled
def _zones(ranks: Array, levels: int, indices: Array, offsets: Array, joins: Array) -> tuple[Ints, Ints]:
    """Counts of zones by rank and size, and the sizes that occur. By union-find, in one sweep."""
    first, last = np.int64(indices[0]), np.int64(indices[-1]) + 1
    equal = np.zeros(len(ranks), np.uint16)
    own, bits = ranks[first:last], equal[first:last]
    for direction in range(len(offsets)):
        behind, bit = ranks[first - np.int64(offsets[direction]) :], np.uint16(1 << direction)
        for k in range(len(own)):
            bits[k] |= bit if own[k] == behind[k] else np.uint16(0)

    labels = np.empty(len(ranks), np.uint32)
    parents, sizes = np.empty(len(indices), np.uint32), np.zeros(len(indices), np.uint32)
    zone_ranks, zones = np.empty(len(indices), np.uint16), 0
    for here in indices:
        to_join = joins[equal[here]]
        if to_join:
            label = labels[np.uint32(here - offsets[np.uint32((to_join & 15) - 1)])]
            to_join >>= 4
            while to_join:
                mine, theirs = (
                    _root(parents, label),
                    _root(parents, labels[np.uint32(here - offsets[np.uint32((to_join & 15) - 1)])]),
                )
                label = min(mine, theirs)
                parents[max(mine, theirs)] = label
                to_join >>= 4
        else:
            label = np.uint32(zones)
            parents[label], zone_ranks[label] = label, ranks[here]
            zones += 1
        labels[here] = label
        sizes[label] += 1

    columns = np.zeros(len(indices) + 1, np.int32)
    for zone in range(zones - 1, -1, -1):  # a parent always has the lower number
        if parents[zone] == zone:
            columns[sizes[zone]] = 1
        else:
            sizes[parents[zone]] += sizes[zone]
    found = np.flatnonzero(columns)
    for column in range(len(found)):
        columns[found[column]] = column
    counts = np.zeros((levels, len(found)), np.int64)
    for zone in range(zones):
        if parents[zone] == zone:
            counts[zone_ranks[zone], columns[sizes[zone]]] += 1
    return counts, found


@compiled
def _root(parents: Array, label: int) -> int:
    while parents[label] != label:
        parents[label] = parents[parents[label]]
        label = parents[label]
    return label

"""Tests of many columns at once that depend only on their order."""

import numpy as np

from lesionwise.support.arrays import Bools, Floats, Ints
from lesionwise.support.compiling import compiled

MOST_COMMON_SHARE = 0.95


def varies(values: Floats) -> Bools:
    """A test that does not depend on units: no one value, to eight digits, fills 95% of the column."""
    return _share_of_most_common(np.ascontiguousarray(values)) < MOST_COMMON_SHARE


def spearman(target: Floats, values: Floats) -> Floats:
    """The rank correlation of each column with `target`. NaN where either is constant."""
    columns = np.ascontiguousarray(values.T, float)
    _, group, sizes = np.unique(target, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(sizes) - (sizes - 1) / 2)[group]
    return _rank_correlation(ranks - (len(target) + 1) / 2, columns, np.argsort(columns, axis=1))


@compiled
def _share_of_most_common(values: Floats) -> Floats:
    """Right for a value that fills over half its column, which Boyer and Moore's vote finds in one pass."""
    count, width = values.shape
    leader, votes, matches = np.zeros(width), np.zeros(width), np.zeros(width)
    for row in range(count):
        for k in range(width):
            leader[k] = leader[k] if votes[k] else values[row, k]
            votes[k] += 1 if abs(values[row, k] - leader[k]) <= 1e-8 * abs(leader[k]) else -1
    for row in range(count):
        for k in range(width):
            matches[k] += abs(values[row, k] - leader[k]) <= 1e-8 * abs(leader[k])
    matches /= count
    return matches


@compiled
def _rank_correlation(centred_target: Floats, columns: Floats, orders: Ints) -> Floats:
    count = len(centred_target)
    correlations, target_squares = np.empty(len(columns)), np.sum(centred_target**2)
    for k in range(len(columns)):
        products = squares = tied_total = 0.0
        first = 0
        for last in range(count):
            tied_total += centred_target[orders[k, last]]
            if last == count - 1 or columns[k, orders[k, last + 1]] != columns[k, orders[k, last]]:
                rank = (first + last - count + 1) / 2
                products += rank * tied_total
                squares += rank * rank * (last - first + 1)
                first, tied_total = last + 1, 0.0
        correlations[k] = products / np.sqrt(squares * target_squares)
    return correlations

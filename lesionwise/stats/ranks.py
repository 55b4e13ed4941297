"""What depends only on the order of values: rank correlations and normal scores."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtr, ndtri

from lesionwise.support.arrays import Bools, Floats, Ints
from lesionwise.support.numerics import compiled

MOST_COMMON_SHARE = 0.95
MOST_KNOTS = 32  # so that a model file's size does not grow with the cohort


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


@lru_cache
def knot_ranks(patients: int) -> Ints:
    """From 0: every rank, or in a larger cohort the two ends and ranks evenly spaced in score between them."""
    if patients <= MOST_KNOTS:
        return np.arange(patients)
    end = ndtri(0.5 / patients)
    return np.unique(np.round(patients * ndtr(np.linspace(end, -end, MOST_KNOTS)) - 0.5).astype(np.int64))


def find_knots(training: Floats) -> Floats:
    """Feature x knot: the training values at `knot_ranks`."""
    columns = np.array(training.T, order="C")
    columns.sort(axis=1)
    return columns.take(knot_ranks(len(training)), axis=1)


def normal_scores(values: Floats, knots: Floats, ranks: Ints) -> Floats:
    """Interpolated between the knots, and clamped at their ends. Tied knots share their mean rank."""
    return _interpolate(np.ascontiguousarray(values), knots, _scores_of_runs(tuple(ranks.tolist())))


@lru_cache
def _scores_of_runs(ranks: tuple[int, ...]) -> Floats:
    shares = (np.array(ranks) + 0.5) / (ranks[-1] + 1)
    return np.asarray(ndtri(np.add.outer(shares, shares) / 2))


@compiled
def _interpolate(values: Floats, knots: Floats, score_of_run: Floats) -> Floats:
    """`score_of_run[a, b]` is the score of a value that equals the knots from a to b."""
    scores, last = np.empty_like(values), knots.shape[1] - 1
    column, below = np.empty(len(values)), np.empty(len(values), np.int64)
    for feature in range(len(knots)):
        for patient in range(len(values)):
            column[patient], below[patient] = values[patient, feature], 0
        for k in range(last):  # counting for many patients at a time is quicker than a search for each
            knot = knots[feature, k]
            for patient in range(len(values)):
                below[patient] += knot < column[patient]
        for patient in range(len(values)):
            value, first = column[patient], below[patient]
            if np.isnan(value):
                scores[patient, feature] = np.nan
            elif first and value < knots[feature, first]:
                low, high = score_of_run[first - 1, first - 1], score_of_run[first, first]
                before, after = knots[feature, first - 1], knots[feature, first]
                scores[patient, feature] = low + (high - low) * (value - before) / (after - before)
            else:
                start = end = first
                while start and knots[feature, start - 1] == knots[feature, first]:  # past the last knot
                    start -= 1
                while end < last and knots[feature, end + 1] == knots[feature, first]:
                    end += 1
                scores[patient, feature] = score_of_run[start, end]
    return scores

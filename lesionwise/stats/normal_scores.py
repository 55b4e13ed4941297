"""Features as normal scores: the normal quantile of a value's rank among the training patients."""

import numpy as np
from scipy.special import ndtr, ndtri

from lesionwise.support.arrays import Floats, Ints
from lesionwise.support.compiling import compiled

MOST_KNOTS = 32  # so that a model file's size does not grow with the cohort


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
    shares = (ranks + 0.5) / (ranks[-1] + 1)
    return _interpolate(np.ascontiguousarray(values), knots, ndtri(np.add.outer(shares, shares) / 2))


@compiled
def _interpolate(values: Floats, knots: Floats, score_of_run: Floats) -> Floats:
    """`score_of_run[a, b]` is the score of a value that equals the knots from a to b."""
    scores, last = np.empty_like(values), knots.shape[1] - 1
    for patient in range(len(values)):
        for feature in range(len(knots)):
            value, own = values[patient, feature], knots[feature]
            if np.isnan(value):
                scores[patient, feature] = np.nan
                continue
            value, below = min(max(value, own[0]), own[last]), 0
            for k in range(len(own)):  # counting has no branch to mispredict, as a search would
                below += own[k] < value
            if own[below] == value:
                end = below
                while end < last and own[end + 1] == value:
                    end += 1
                scores[patient, feature] = score_of_run[below, end]
            else:
                low, high = score_of_run[below - 1, below - 1], score_of_run[below, below]
                scores[patient, feature] = low + (high - low) * (value - own[below - 1]) / (own[below] - own[below - 1])
    return scores

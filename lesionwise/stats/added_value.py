"""A global score test, after Goeman et al. 2005: do these features predict anything that other terms do not?"""

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from lesionwise.errors import FitError
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.ridge import fit_ridge, independent_axes
from lesionwise.support.arrays import Floats
from lesionwise.support.numerics import one_thread

PERMUTATIONS = 4999
_AT_ONCE = 500
_KNOT_PERCENTILES = (5, 35, 65, 95)
_SPARE_PATIENTS = 5
_NARROWEST = 0.1  # of the mean variance, so that one surprise among the safest patients cannot decide the test


def added_value_p(features: Floats, adjusted_for: Floats, outcomes: Outcomes, seed: int) -> float:
    """One test for many small effects and one for a single large effect, calibrated together by permutation."""
    with one_thread():
        return _p_value(features, adjusted_for, outcomes, seed)


def _p_value(features: Floats, adjusted_for: Floats, outcomes: Outcomes, seed: int) -> float:
    basis = _orthonormal(adjusted_for)
    if len(outcomes) < basis.shape[1] + _SPARE_PATIENTS:
        raise FitError(f"{len(outcomes)} patients are too few to adjust for {basis.shape[1]} terms")
    size_model = fit_ridge(basis[:, :0], basis * np.sqrt(len(basis)), outcomes)
    # Patients at high risk have wider residuals. Only once that is evened out can residuals change places.
    widths = np.sqrt(_variances(basis @ size_model.weights, size_model.residuals, outcomes))[:, np.newaxis]
    residuals = size_model.residuals / widths[:, 0]
    basis = np.linalg.qr(np.column_stack([widths, widths * basis]))[0]
    scores = _without(widths * ndtri((rankdata(features, axis=0) - 0.5) / len(features)), basis)
    spread = scores.std(axis=0)
    if not (varying := spread > 1e-8).any():
        raise FitError("no feature varies, once size is allowed for")
    scores = scores[:, varying] / spread[varying]

    rng, blocks = np.random.default_rng(seed), [_statistics(residuals[np.newaxis], scores, basis)]
    for done in range(0, PERMUTATIONS, _AT_ONCE):
        copies = np.tile(residuals, (min(_AT_ONCE, PERMUTATIONS - done), 1))
        blocks.append(_statistics(rng.permuted(copies, axis=1), scores, basis))
    best_rank = rankdata(-np.concatenate(blocks), method="max", axis=0).min(axis=1)
    return float(np.mean(best_rank <= best_rank[0]))


def _variances(risk: Floats, residuals: Floats, outcomes: Outcomes) -> Floats:
    """Of each residual, given size alone. For a time to an event it is the chance that the event is seen."""
    if outcomes.is_yes_or_no:
        chances = outcomes.event - residuals
        variances = chances * (1 - chances)
        # A small study's surest chances are overfitted, so the narrow residuals are left as they are.
        return np.asarray(np.maximum(variances, variances.mean()))
    if outcomes.event.all():
        return np.ones(len(risk))
    seen = Outcomes.of(pd.DataFrame({"event": outcomes.event}))
    standard = (risk - risk.mean())[:, np.newaxis] / (risk.std() or 1)
    chances = outcomes.event - fit_ridge(standard, standard[:, :0], seen, 1).residuals
    return np.asarray(np.maximum(chances, _NARROWEST * chances.mean()))


def _statistics(residuals: Floats, scores: Floats, basis: Floats) -> Floats:
    """For each row of residuals, the sum and the largest of the features' squared scores."""
    # Real residuals have nothing along the basis, and permuted ones do. Without this division the test runs at 8%.
    left = np.sum(residuals**2, axis=1) - np.sum((residuals @ basis) ** 2, axis=1)
    squares = (residuals @ scores) ** 2 / left[:, np.newaxis]
    return np.column_stack([squares.sum(axis=1), squares.max(axis=1)])


def _orthonormal(terms: Floats) -> Floats:
    centred = terms - terms.mean(axis=0)
    spread = centred.std(axis=0)
    varying = spread > 1e-10 * np.abs(terms).max(axis=0)
    standard = centred[:, varying] / spread[varying]
    rotated = standard @ independent_axes(standard)
    return np.asarray(rotated / np.linalg.norm(rotated, axis=0))


def _without(values: Floats, basis: Floats) -> Floats:
    return values - basis @ (basis.T @ values)


def restricted_cubic_spline(values: Floats) -> Floats:
    """Harrell's basis: the values, and two curves that are straight past the outer knots."""
    knots = np.unique(np.percentile(values, _KNOT_PERCENTILES))
    if len(knots) < 3:
        return values[:, np.newaxis]
    cubes = np.maximum(values[:, np.newaxis] - knots, 0) ** 3
    inner, (before_last, last) = knots[:-2], knots[-2:]
    tails = np.outer(cubes[:, -2], last - inner) - np.outer(cubes[:, -1], before_last - inner)
    return np.column_stack([values, cubes[:, :-2] - tails / (last - before_last)])

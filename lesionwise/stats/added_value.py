"""A global score test, after Goeman et al. 2005: do these features predict anything that other terms do not?"""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri
from scipy.stats import rankdata

from lesionwise.errors import FitError
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.ridge import fit_ridge, independent_axes
from lesionwise.support.arrays import Bools, Floats, Ints
from lesionwise.support.grouping import group
from lesionwise.support.numerics import one_thread

PERMUTATIONS = 4999
_AT_ONCE = 500
_DRAWS = 4000
_KNOT_PERCENTILES = {3: (10, 50, 90), 4: (5, 35, 65, 95)}
_SPARE_PATIENTS = 5
_EVENTS_A_TERM, _CLOSEST = 5, 3
_NARROWEST = 0.1  # of the mean variance, so that one surprise among the safest patients cannot decide the test


def added_value_p(
    features: Floats, adjusted_for: Floats, outcomes: Outcomes, seed: int, apart: Bools | None = None
) -> float:
    """One test for many small effects and one for a single large effect, calibrated together by permutation.

    The features that are `apart` have their own test for small effects, so that the others' noise does not drown them.
    """
    with one_thread():
        return _p_value(features, adjusted_for, outcomes, seed, np.zeros(features.shape[1]) if apart is None else apart)


def _p_value(features: Floats, adjusted_for: Floats, outcomes: Outcomes, seed: int, parts: Floats | Bools) -> float:
    sites = outcomes.site_indicators()
    basis = _orthonormal(adjusted_for, sites)
    if len(outcomes) < (terms := basis.shape[1] + sites.shape[1] - 1) + _SPARE_PATIENTS:
        raise FitError(f"{len(outcomes)} patients are too few to adjust for {terms} terms")
    size_model = fit_ridge(basis[:, :0], basis * np.sqrt(len(basis)), outcomes)
    # Patients at high risk have wider residuals. Only once that is evened out can residuals change places.
    widths = np.sqrt(_variances(basis @ size_model.weights, size_model.residuals, outcomes))[:, np.newaxis]
    residuals = size_model.residuals / widths[:, 0]
    basis = np.linalg.qr(widths * np.column_stack([sites, basis]))[0]
    scores, varying = _beyond(widths * _normal_scores(features, outcomes.by_site()), basis)
    membership = np.equal.outer(parts[varying], np.unique(parts[varying]))

    rng, blocks = np.random.default_rng(seed), [_statistics(residuals[np.newaxis], scores, membership, basis)]
    for done in range(0, PERMUTATIONS, _AT_ONCE):
        copies = np.tile(residuals, (min(_AT_ONCE, PERMUTATIONS - done), 1))
        for members in outcomes.by_site():
            copies[:, members] = rng.permuted(copies[:, members], axis=1)
        blocks.append(_statistics(copies, scores, membership, basis))
    best_rank = _best_ranks(np.concatenate(blocks))
    return float(np.mean(best_rank <= best_rank[0]))


def _best_ranks(statistics: Floats) -> Floats:
    return np.asarray(rankdata(-statistics, method="max", axis=0).min(axis=1))


def _normal_scores(features: Floats, by_site: list[Ints]) -> Floats:
    """From ranks within each site. A gap stays a gap."""
    scores = np.empty_like(features)
    for members in by_site:
        known = ~np.isnan(values := features[members])
        ranks = rankdata(np.where(known, values, np.inf), axis=0)
        scores[members] = ndtri(np.where(known, (ranks - 0.5) / np.maximum(known.sum(axis=0), 1), np.nan))
    return scores


def _beyond(scores: Floats, basis: Floats) -> tuple[Floats, Bools]:
    """What is left of each feature once the basis is regressed out, standardised, and which have anything left.

    Each is regressed among the patients who have it, and is 0 for the rest, so that its absence can tell nothing.
    """
    known, left = ~np.isnan(scores), np.zeros_like(scores)
    for columns in group(range(scores.shape[1]), lambda column: known[:, column].tobytes()).values():
        rows = known[:, columns[0]]
        own = basis if rows.all() else np.linalg.qr(basis[rows] @ independent_axes(basis[rows]))[0]
        block = np.ix_(rows, np.array(columns))
        left[block] = _without(scores[block], own)
    spread = left.std(axis=0)
    if not (varying := spread > 1e-8).any():
        raise FitError("no feature varies, once size is allowed for")
    return left[:, varying] / spread[varying], varying


def beyond_others(features: Floats, others: Floats, outcomes: Outcomes) -> tuple[Floats, Floats]:
    """What is left of the features once very many `others` are allowed for, and terms that stand for those.

    There are too many others to regress out. So each feature loses what the few closest to it explain, and the test
    allows for their leading principal components.
    """
    with one_thread():
        scores, known = (
            _normal_scores(features, outcomes.by_site()),
            np.nan_to_num(_normal_scores(others, outcomes.by_site())),
        )
        directions, spreads, _ = np.linalg.svd(known, full_matrices=False)
        components = directions[
            :, : min(np.count_nonzero(spreads > 1e-8 * spreads[0]), outcomes.information // _EVENTS_A_TERM)
        ]
        left, rest = _without(np.nan_to_num(scores), components), _without(known, components)
        for _ in range(_CLOSEST):
            lengths = np.linalg.norm(rest, axis=0).clip(1e-8)
            closest = (rest / lengths)[:, abs((rest / lengths).T @ left).argmax(axis=0)]
            left -= closest * np.sum(closest * left, axis=0)
    return np.where(np.isnan(scores), np.nan, left), components


def signal_needed(features: Floats, adjusted_for: Floats, outcomes: Outcomes, power: float, seed: int) -> float:
    """The mean that one feature's standardised score must have, for the test to find it with this power.

    The feature is drawn at random. Of the outcomes, only the sites are used.
    """
    with one_thread():
        sites = outcomes.site_indicators()
        basis = np.linalg.qr(np.column_stack([sites, _orthonormal(adjusted_for, sites)]))[0]
        scores = _beyond(_normal_scores(features, outcomes.by_site()), basis)[0] / np.sqrt(len(features))
        rng, scores = np.random.default_rng(seed), scores.astype(np.float32)
        noise = rng.standard_normal((_DRAWS, len(scores)), np.float32) @ scores
        correlations = scores[:, rng.integers(scores.shape[1], size=_DRAWS)].T @ scores

    def statistics(signal: float) -> Floats:
        squares = (noise + np.float32(signal) * correlations) ** 2
        return np.column_stack([squares.sum(axis=1), squares.max(axis=1)])

    under_null = statistics(0)
    rank = int(np.quantile(_best_ranks(under_null), 0.05))
    critical = np.sort(under_null, axis=0)[-rank]
    return float(brentq(lambda signal: (statistics(signal) >= critical).any(axis=1).mean() - power, 0, 20, xtol=0.005))


def _variances(risk: Floats, residuals: Floats, outcomes: Outcomes) -> Floats:
    """Of each residual, given size alone. For a time to an event it is the chance that the event is seen."""
    if outcomes.is_yes_or_no:
        chances = outcomes.event - residuals
        variances = chances * (1 - chances)
        # A small study's surest chances are overfitted, so the narrow residuals are left as they are.
        return np.asarray(np.maximum(variances, variances.mean()))
    if outcomes.event.all():
        return np.ones(len(risk))
    seen = replace(outcomes, kind="probability")
    standard = (risk - risk.mean())[:, np.newaxis] / (risk.std() or 1)
    chances = outcomes.event - fit_ridge(standard, standard[:, :0], seen, 1).residuals
    return np.asarray(np.maximum(chances, _NARROWEST * chances.mean()))


def _statistics(residuals: Floats, scores: Floats, membership: Bools, basis: Floats) -> Floats:
    """For each row of residuals, each part's sum of squared scores, and the largest of all."""
    # Real residuals have nothing along the basis, and permuted ones do. Without this division the test runs at 8%.
    left = np.sum(residuals**2, axis=1) - np.sum((residuals @ basis) ** 2, axis=1)
    squares = (residuals @ scores) ** 2 / left[:, np.newaxis]
    return np.column_stack([squares @ membership, squares.max(axis=1)])


def _orthonormal(terms: Floats, sites: Floats) -> Floats:
    centred = _without(terms, sites / np.sqrt(sites.sum(axis=0)))
    spread = centred.std(axis=0)
    varying = spread > 1e-10 * np.abs(terms).max(axis=0)
    standard = centred[:, varying] / spread[varying]
    rotated = standard @ independent_axes(standard)
    return np.asarray(rotated / np.linalg.norm(rotated, axis=0))


def _without(values: Floats, basis: Floats) -> Floats:
    return values - basis @ (basis.T @ values)


def restricted_cubic_spline(values: Floats, knot_count: int = 4) -> Floats:
    """Harrell's basis: the values, and curves that are straight past the outer knots."""
    knots = np.unique(np.percentile(values, _KNOT_PERCENTILES[knot_count]))
    if len(knots) < 3:
        return values[:, np.newaxis]
    cubes = np.maximum(values[:, np.newaxis] - knots, 0) ** 3
    inner, (before_last, last) = knots[:-2], knots[-2:]
    tails = np.outer(cubes[:, -2], last - inner) - np.outer(cubes[:, -1], before_last - inner)
    return np.column_stack([values, cubes[:, :-2] - tails / (last - before_last)])

"""Cox or logistic regression on many features, with the ridge penalty chosen by marginal likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.blas import ssyrk
from scipy.linalg.lapack import spotrf, spotrs

from lesionwise.errors import FitError
from lesionwise.stats.likelihood import likelihood_of
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Array, Floats

# Each of p weights has the prior N(0, tau^2 / p), so tau is about the spread of the risk that the features give.
TAUS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.45, 0.7, 1.0, 1.5)
SLIGHT_PENALTY = 0.01  # on the other terms, so that a rare category with no event keeps a finite weight
_HOPELESS = 2  # a fall in log marginal likelihood, past which larger taus are not tried
_STALE = 0.1  # a move in the risks, in standard deviation, that changes the curvature by about 1%
_ROUGH, _EXACT = 1e-2, 1e-14  # the loss that is left to gain


@dataclass(frozen=True)
class RidgeFit:
    weights: Floats  # of the penalised columns, and then of the others
    penalty: float
    residuals: Floats


def fit_ridge(penalised: Floats, others: Floats, outcomes: Outcomes, penalty: float | None = None) -> RidgeFit:
    """Without a `penalty`, the one of TAUS with the best Laplace approximation to the marginal likelihood."""
    if not outcomes.information:
        raise FitError("the training patients' outcomes are all alike")
    problem = _Problem(penalised, others, outcomes)
    if penalty is None:
        penalty = problem.best_penalty() if penalised.shape[1] else 0.0
    problem.solve(penalty, _EXACT)
    return RidgeFit(problem.original_weights(), penalty, problem.residuals)


class _Problem:
    """Newton's method, which keeps its weights and curvature from one penalty to the next.

    The curvature only steers and is the costly part, so it is in single precision and is seldom renewed.
    """

    _curvature: Array

    def __init__(self, penalised: Floats, others: Floats, outcomes: Outcomes) -> None:
        self._penalised, self._likelihood = penalised, likelihood_of(outcomes)
        self._is_wide = penalised.shape[1] > len(penalised)
        self._span = _row_span(penalised) if self._is_wide else penalised
        centred = others - others.mean(axis=0)
        self._axes = independent_axes(centred)
        intercept = outcomes.site_indicators() if outcomes.is_yes_or_no else others[:, :0]
        self._values = np.hstack([self._span, centred @ self._axes, intercept])
        if not self._values.shape[1]:
            raise FitError("no predictor varies among the training patients")
        self._single = self._values.astype(np.float32)
        self._move_to(np.zeros(self._values.shape[1]))
        self._renew_curvature()

    def best_penalty(self) -> float:
        best = (-np.inf, 0.0, self._weights, self._curvature)
        for tau in TAUS:
            penalty = self._penalised.shape[1] / tau**2
            penalties, factor = self.solve(penalty, _ROUGH)
            if np.std(self._risk - self._curved_at) > _STALE:
                self._renew_curvature()
                factor = self._factor(penalties)
            # Half the log determinant of the prior's precision, less that of the posterior's.
            occam = np.log(np.sqrt(penalties) / factor.diagonal()).sum()
            evidence = occam - self._objective(penalties)
            if evidence > best[0]:
                best = (evidence, penalty, self._weights, self._curvature)
            elif evidence < best[0] - _HOPELESS:
                break
        _, penalty, weights, self._curvature = best
        self._move_to(weights)
        return penalty

    def solve(self, penalty: float, tolerance: float) -> tuple[Floats, Array]:
        """Moves to the best weights under this penalty, and gives each weight's penalty and the curvature's root."""
        penalties = np.full(len(self._weights), SLIGHT_PENALTY)
        penalties[: self._span.shape[1]] = penalty
        for _ in range(25):
            factor = self._factor(penalties)
            for _ in range(6):
                slope = self.residuals @ self._values - penalties * self._weights
                step = spotrs(factor, slope.astype(np.float32))[0]
                if slope @ step < 2 * tolerance:
                    return penalties, factor
                self._take(step, penalties)
            self._renew_curvature()
        raise FitError("the model does not converge: its terms separate the outcomes")

    def original_weights(self) -> Floats:
        width = self._span.shape[1]
        penalised, others = self._weights[:width], self._weights[width : width + self._axes.shape[1]]
        if self._is_wide:
            penalised = solve_triangular(self._span, penalised, trans="T", lower=True) @ self._penalised
        return np.concatenate([penalised, self._axes @ others])

    def _take(self, step: Array, penalties: Floats) -> None:
        start, before = self._weights, self._objective(penalties)
        for halvings in range(30):
            self._move_to(start + step / 2**halvings)
            if self._objective(penalties) <= before + 1e-12 * abs(before):
                return

    def _move_to(self, weights: Floats) -> None:
        self._weights, self._risk = weights, self._values @ weights
        self._loss, self.residuals = self._likelihood.loss(self._risk)

    def _objective(self, penalties: Floats) -> float:
        return float(self._loss + (penalties * self._weights) @ self._weights / 2)

    def _renew_curvature(self) -> None:
        self._curved_at = self._risk
        self._curvature = ssyrk(1, self._likelihood.root(self._single, self._risk).T)

    def _factor(self, penalties: Floats) -> Array:
        matrix = self._curvature.copy(order="F")
        matrix.ravel(order="K")[:: len(matrix) + 1] += penalties
        factor, failed = spotrf(matrix, overwrite_a=True, clean=False)
        if failed:
            raise FitError("the model does not converge: its terms repeat each other")
        return np.asarray(factor)


def independent_axes(values: Floats) -> Floats:
    """Column x axis: a rotation that leaves out whatever the columns repeat."""
    _, lengths, axes = np.linalg.svd(values, full_matrices=False)
    return np.asarray(axes[lengths > 1e-8 * lengths.max(initial=1)].T)


def _row_span(values: Floats) -> Floats:
    """As many columns as there are rows, on which a ridge fit gives the same risks."""
    products = values @ values.T
    products[np.diag_indices_from(products)] += 1e-10 * values.shape[1]  # centred rows repeat one direction
    return np.asarray(cholesky(products, lower=True, check_finite=False))

"""Cox regression with a ridge penalty and Breslow's ties: scikit-survival's model, compiled."""

import numpy as np

from lesionwise.errors import FitError
from lesionwise.stats.concordance import pair_counts
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools, Floats, Ints
from lesionwise.support.numerics import compiled

PENALTIES = (10_000.0, 1_000.0, 100.0, 10.0, 1.0)  # strongest first, so that it wins a tie
SEARCH_FOLDS = 5


def fit_cox(values: Floats, outcomes: Outcomes, penalty: float) -> Floats:
    """The weights that maximise the log partial likelihood less penalty / 2 times their squared length."""
    if not outcomes.events:
        raise FitError("there is no event among the training patients")
    order, _ = outcomes.last_first()
    ordered, outcomes = np.ascontiguousarray(values[order], float), outcomes[order]
    weights = _newton(
        ordered, outcomes.time, outcomes.event, outcomes.strata, float(penalty), np.zeros(values.shape[1])
    )
    if not np.isfinite(weights).all():
        raise FitError("the Cox model does not converge: features repeat each other or separate the outcomes")
    return weights


def search_penalty(values: Floats, outcomes: Outcomes, seed: int) -> float:
    """The penalty with the best five-fold concordance."""
    folds, (order, _) = outcomes.folds(SEARCH_FOLDS, seed), outcomes.last_first()
    outcomes, folds = outcomes[order], folds[order]
    ordered = np.ascontiguousarray(values[order], float)
    scores = _held_out_concordance(ordered, outcomes.time, outcomes.event, outcomes.strata, folds, np.array(PENALTIES))
    return PENALTIES[int(scores.argmax())]


def linear_risk(values: Floats, weights: Floats) -> Floats:
    # Not a matrix product, whose last digit depends on how many patients are scored together.
    return np.asarray((np.ascontiguousarray(values) * weights).sum(axis=1))


def baseline_hazard(outcomes: Outcomes, risk: Floats) -> tuple[Floats, Floats]:
    """Breslow's cumulative hazard at risk 0, at each time of an event."""
    order = np.argsort(outcomes.time)
    at_risk = np.cumsum(np.exp(risk[order])[::-1])[::-1]
    times, deaths = np.unique(outcomes.time[outcomes.event], return_counts=True)
    return times, np.cumsum(deaths / at_risk[np.searchsorted(outcomes.time[order], times)])


@compiled
def _held_out_concordance(
    values: Floats, time: Floats, event: Bools, sites: Ints, folds: Ints, penalties: Floats
) -> Floats:
    """Concordant pairs within the held-out folds, for each penalty."""
    concordant = np.zeros(len(penalties))
    for fold in range(SEARCH_FOLDS):
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        own, weights = values[train], np.zeros(values.shape[1])
        for k, penalty in enumerate(penalties):
            weights = _newton(own, time[train], event[train], sites[train], penalty, weights)
            risk = np.array([_dot(values[patient], weights) for patient in test])
            concordant[k] += pair_counts(time[test], event[test], risk, sites[test])[0].sum()
    return concordant


@compiled
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@compiled
def _newton(values: Floats, time: Floats, event: Bools, sites: Ints, penalty: float, weights: Floats) -> Floats:
    """Patients must be in order of site, and then of falling time. NaN if there is no maximum."""
    loss, gradient, hessian = _objective(values, time, event, sites, penalty, weights)
    for _ in range(60):
        step = _solve(hessian, gradient)
        size = np.sqrt(_dot(step, step))
        if not size > 1e-7:  # what is left after this step is about its square
            return weights - step
        for _ in range(30):
            trial = _objective(values, time, event, sites, penalty, weights - step)
            if trial[0] <= loss + 1e-12 * abs(loss):
                break
            step = step / 2
        weights = weights - step
        loss, gradient, hessian = trial
    return weights * np.nan


@compiled
def _objective(
    values: Floats, time: Floats, event: Bools, sites: Ints, penalty: float, weights: Floats
) -> tuple[float, Floats, Floats]:
    """The loss, its gradient, and the lower triangle of its Hessian."""
    count, width = values.shape
    loss, gradient, hessian = (
        penalty / 2 * _dot(weights, weights),
        penalty * weights,
        np.zeros((width, width)),
    )
    risks = np.array([_dot(values[patient], weights) for patient in range(count)])
    shift = risks.max() if count else 0.0
    total, first, second = 0.0, np.zeros(width), np.zeros((width, width))  # moments over those at risk
    deaths = 0
    for patient in range(count):
        if patient and sites[patient] != sites[patient - 1]:
            total, first, second = 0.0, np.zeros(width), np.zeros((width, width))
        hazard = np.exp(risks[patient] - shift)
        total += hazard
        for a in range(width):
            weighted = hazard * values[patient, a]
            first[a] += weighted
            gradient[a] -= event[patient] * values[patient, a]
            for b in range(a + 1):
                second[a, b] += weighted * values[patient, b]
        deaths += event[patient]
        loss -= event[patient] * (risks[patient] - shift)
        if deaths and (
            patient == count - 1 or time[patient + 1] != time[patient] or sites[patient + 1] != sites[patient]
        ):
            loss += deaths * np.log(total)
            share = deaths / total
            for a in range(width):
                gradient[a] += share * first[a]
                mean = first[a] / total
                for b in range(a + 1):
                    hessian[a, b] += share * (second[a, b] - mean * first[b])
            deaths = 0
    for a in range(width):
        hessian[a, a] += penalty
    return loss, gradient, hessian


@compiled
def _solve(matrix: Floats, vector: Floats) -> Floats:
    """By Cholesky, from the lower triangle. NaN if the matrix is singular."""
    width = len(vector)
    root, solution = np.zeros((width, width)), vector.copy()
    for a in range(width):
        for b in range(a):
            root[a, b] = (matrix[a, b] - _dot(root[a, :b], root[b, :b])) / root[b, b]
        pivot = matrix[a, a] - _dot(root[a, :a], root[a, :a])
        root[a, a] = np.sqrt(pivot) if pivot > 1e-11 * max(matrix[a, a], 1e-3) else np.nan
        solution[a] = (solution[a] - _dot(root[a, :a], solution[:a])) / root[a, a]
    for a in range(width - 1, -1, -1):
        for b in range(a + 1, width):
            solution[a] -= root[b, a] * solution[b]
        solution[a] /= root[a, a]
    return solution

"""Cox's partial likelihood and the logistic likelihood, as functions of each patient's risk."""

from typing import Protocol

import numpy as np
from scipy.special import expit

from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Array, Bools, Floats, Ints
from lesionwise.support.numerics import compiled


class Likelihood(Protocol):
    def loss(self, risk: Floats) -> tuple[float, Floats]:
        """Minus the log likelihood, and the residuals: each patient's observed less expected events."""

    def root(self, values: Array, risk: Floats) -> Array:
        """A matrix R, of the same shape and type as `values`, such that R'R is the information about their weights."""


def likelihood_of(outcomes: Outcomes) -> Likelihood:
    return _Logistic(outcomes) if outcomes.is_yes_or_no else _Cox(outcomes)


class _Logistic:
    def __init__(self, outcomes: Outcomes) -> None:
        self._yes = outcomes.event

    def loss(self, risk: Floats) -> tuple[float, Floats]:
        return float(np.logaddexp(0, risk).sum() - risk[self._yes].sum()), self._yes - expit(risk)

    def root(self, values: Array, risk: Floats) -> Array:
        weights = np.sqrt(expit(risk) * expit(-risk)).astype(values.dtype)
        return np.asarray(values * weights[:, np.newaxis])


class _Cox:
    """With Breslow's ties, and a baseline hazard for each site."""

    def __init__(self, outcomes: Outcomes) -> None:
        self._last_first, self._starts = outcomes.last_first()
        self._time, self._event = outcomes.time, outcomes.event

    def loss(self, risk: Floats) -> tuple[float, Floats]:
        loss, hazards, baseline = _breslow(self._last_first, self._starts, self._time, self._event, risk)
        return loss, self._event - hazards * baseline

    def root(self, values: Array, risk: Floats) -> Array:
        _, hazards, baseline = _breslow(self._last_first, self._starts, self._time, self._event, risk)
        return _scatter_increments(self._last_first, self._starts, values, hazards, baseline)


@compiled
def _breslow(last_first: Ints, starts: Bools, time: Floats, event: Bools, risk: Floats) -> tuple[float, Floats, Floats]:
    """The loss, each patient's relative hazard, and the cumulative baseline hazard at their time."""
    count, highest = len(risk), risk.max()
    hazards, baseline = np.empty(count), np.zeros(count)
    loss = at_risk = 0.0
    deaths = 0
    for place in range(count):
        patient = last_first[place]
        log_hazard = max(risk[patient] - highest, -600.0)  # so that no risk set sums to nothing
        hazards[patient] = np.exp(log_hazard)
        at_risk = hazards[patient] + (0.0 if starts[place] else at_risk)
        deaths += event[patient]
        loss -= event[patient] * log_hazard
        if deaths and (place == count - 1 or starts[place + 1] or time[last_first[place + 1]] != time[patient]):
            loss += deaths * np.log(at_risk)
            baseline[patient], deaths = deaths / at_risk, 0
    for place in range(count - 2, -1, -1):
        if not starts[place + 1]:
            baseline[last_first[place]] += baseline[last_first[place + 1]]
    return loss, hazards, baseline


@compiled
def _scatter_increments(last_first: Ints, starts: Bools, values: Array, hazards: Floats, baseline: Floats) -> Array:
    """The information sums each risk set's scatter about its mean. Each patient who joins adds one square to it."""
    root, mean = np.empty_like(values), np.zeros(values.shape[1])
    at_risk = 0.0
    for place, patient in enumerate(last_first):
        at_risk = 0.0 if starts[place] else at_risk  # the mean then moves all the way to this patient
        share = hazards[patient] / (at_risk + hazards[patient])
        weight = np.sqrt(baseline[patient] * at_risk * share)
        at_risk += hazards[patient]
        for k in range(len(mean)):
            deviation = values[patient, k] - mean[k]
            root[patient, k] = weight * deviation
            mean[k] += share * deviation
    return root

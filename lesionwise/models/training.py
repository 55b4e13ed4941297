"""A fitted model made ready to predict chances."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lesionwise.errors import FitError
from lesionwise.models.calibration import Calibration, Forecast
from lesionwise.models.specs import RANK_RIDGE, Fitted, ModelSpec, assign_folds
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.regression import fit_linear
from lesionwise.support.arrays import Floats

_FOLDS = 5
_SLIGHT_PENALTY = 0.01  # so that scores which separate a few patients still give a slope


@dataclass(frozen=True)
class Trained:
    fitted: Fitted
    calibration: Calibration
    competing: "Trained | None" = None  # the same kind of model, for the competing event

    def forecast(self, patients: Patients, sites: list[str]) -> Forecast:
        """Each patient must be one whom the model can score."""
        competing = self.competing.forecast(patients, sites) if self.competing else None
        return Forecast(self.fitted.risk(patients).tolist(), self.calibration, sites, competing)


def calibrate(fitted: Fitted, patients: Patients, outcomes: Outcomes) -> Trained:
    """`patients` are those that the model was given to fit."""
    competing = _competing_model(fitted, patients, outcomes)
    patients, outcomes = patients[fitted.learned_from], outcomes[fitted.learned_from]
    risk = fitted.risk(patients)
    if fitted.spec.learner == "unpenalised_cox":  # a signature is left as the paper fitted it
        return Trained(fitted, Calibration.of(risk, outcomes, 1, None), competing)
    bounds, slope = _central_range(risk), 1.0
    if fitted.spec.learner != RANK_RIDGE:  # whose penalty was chosen for the likelihood, so its scale is right
        slope = _log_ratio_per_sd(fitted.spec, patients, outcomes) / (risk.clip(*bounds).std() or np.inf)
    return Trained(fitted, Calibration.of(risk, outcomes, slope, bounds), competing)


def _competing_model(fitted: Fitted, patients: Patients, outcomes: Outcomes) -> Trained | None:
    """With too few competing events to model, everyone gets the cohort's own hazard."""
    if outcomes.competing is None or not outcomes.competing[fitted.learned_from].any():
        return None
    other, used = outcomes.of_competing_event(), fitted.learned_from
    if not other[used].shortfall:
        with suppress(FitError):
            return calibrate(fitted.spec.fit(patients, other), patients, other)
    return Trained(fitted, Calibration.of(fitted.risk(patients[used]), other[used], 0, None))


def recalibrated(forecast: Forecast, outcomes: Outcomes) -> Forecast:
    """The same risks, with these patients' own baseline and one slope, which is never below 0."""
    risk, slope = np.array(forecast.risks), 0.0
    bounds = _central_range(risk)
    if not outcomes.shortfall and (spread := (clipped := risk.clip(*bounds)).std()):
        standard = (clipped - clipped.mean())[:, np.newaxis] / spread
        slope = max(float(fit_linear(standard, outcomes, _SLIGHT_PENALTY)[0]) / spread, 0)
    competing = None
    if outcomes.competing is not None and outcomes.competing.any():
        competing = recalibrated(forecast.competing or forecast, outcomes.of_competing_event())
    return Forecast(forecast.risks, Calibration.of(risk, outcomes, slope, bounds), forecast.sites, competing)


def _central_range(risk: Floats) -> tuple[float, float]:
    """Features have long tails, and one far outlier would otherwise be given no chance of survival."""
    return float(np.quantile(risk, 0.01)), float(np.quantile(risk, 0.99))


def _log_ratio_per_sd(spec: ModelSpec, patients: Patients, outcomes: Outcomes) -> float:
    """From held-out scores, each in standard deviations of its own model's training scores. Never below 0.

    The weights cannot say. A penalty chosen for ranking can shrink them a hundredfold, and selection inflates them.
    """
    folds = assign_folds(patients, outcomes, _FOLDS, spec.seed)
    standard = np.full(len(patients), np.nan)
    for held_out in (folds == fold for fold in range(_FOLDS)):
        with suppress(FitError):  # the other folds still give an estimate
            risk = spec.fit(patients[~held_out], outcomes[~held_out]).risk(patients)
            risk = risk.clip(*_central_range(risk[~held_out]))
            standard[held_out] = (risk[held_out] - risk[~held_out].mean()) / (risk[~held_out].std() or np.inf)
    scored = ~np.isnan(standard)
    return max(float(fit_linear(standard[scored, np.newaxis], outcomes[scored], penalty=1)[0]), 0)

"""From a model's risk to the chance of an event."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from lesionwise.errors import FitError
from lesionwise.pooling.patients import Patients
from lesionwise.stats.cox import baseline_hazard, fit_cox
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools, Floats
from lesionwise.survival.specs import Fitted, ModelSpec, assign_folds

_FOLDS = 5
Chances = Callable[[Floats], Floats]  # from days to each patient's chance of the event by each day


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Calibration(Stored):
    calibration_slope: Annotated[float, Field(ge=0)]  # the log hazard ratio for each unit of risk
    calibrated_risks: tuple[float, float] | None  # survival is not extrapolated past these
    risk_threshold: float  # the training median
    training_patients: int
    training_events: int
    follow_up_days: float
    baseline_days: list[float]
    baseline_cumulative_hazard: list[float]

    @model_validator(mode="after")
    def _has_a_hazard_for_each_day(self) -> Self:
        if len(self.baseline_days) != len(self.baseline_cumulative_hazard):
            raise ValueError("the baseline hazard and its days differ in length")
        return self

    def cumulative_hazard(self, risk: Floats, days: Floats) -> Floats:
        """Patient x day."""
        baseline = np.append(0, self.baseline_cumulative_hazard)[np.searchsorted(self.baseline_days, days, "right")]
        low, high = self.calibrated_risks or (None, 500)  # past which the exponential overflows
        return np.outer(np.exp(self.calibration_slope * risk.clip(low, high)), baseline)


@dataclass(frozen=True)
class Forecast:
    """What one model expects of some patients."""

    risks: list[float]
    calibration: Calibration

    @property
    def is_high_risk(self) -> Bools:
        return np.array(self.risks) > self.calibration.risk_threshold

    def chances(self, days: Floats) -> Floats:
        """Of the event by each day: patient x day. NaN past the training follow-up, where nothing is known."""
        chances = -np.expm1(-self.calibration.cumulative_hazard(np.array(self.risks), days))
        return np.where(days <= self.calibration.follow_up_days, chances, np.nan)


def calibrate(fitted: Fitted, patients: Patients, outcomes: Outcomes) -> Calibration:
    """`patients` are those that the model was given to fit."""
    patients, outcomes = patients[fitted.learned_from], outcomes[fitted.learned_from]
    risk = fitted.risk(patients)
    if fitted.spec.learner == "unpenalised_cox":  # a signature is left as the paper fitted it
        bounds, slope, log_hazards = None, 1.0, risk
    else:
        bounds = _central_range(risk)
        slope = _log_hazard_per_sd(fitted.spec, patients, outcomes) / (risk.clip(*bounds).std() or np.inf)
        log_hazards = slope * risk.clip(*bounds)
    days, hazard = baseline_hazard(outcomes, log_hazards)
    return Calibration(
        calibration_slope=slope,
        calibrated_risks=bounds,
        risk_threshold=float(np.median(risk)),
        training_patients=len(outcomes),
        training_events=outcomes.events,
        follow_up_days=outcomes.time.max(),
        baseline_days=days.tolist(),
        baseline_cumulative_hazard=hazard.tolist(),
    )


def _central_range(risk: Floats) -> tuple[float, float]:
    """Features have long tails, and one far outlier would otherwise be given no chance of survival."""
    return float(np.quantile(risk, 0.01)), float(np.quantile(risk, 0.99))


def _log_hazard_per_sd(spec: ModelSpec, patients: Patients, outcomes: Outcomes) -> float:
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
    return max(float(fit_cox(standard[scored, np.newaxis], outcomes[scored], penalty=1)[0]), 0)

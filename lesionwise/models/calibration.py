"""From a model's risk to the chance of an event."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy.special import expit

from lesionwise.stats.cox import baseline_hazard
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.regression import intercept
from lesionwise.study.clinical import OutcomeKind
from lesionwise.support.arrays import Bools, Floats

Chances = Callable[[Floats], Floats]  # from days to each patient's chance of the event by each day


NO_SIGNAL = (
    "The model's scores did not predict the outcome in held-out training patients, so everyone is given the cohort's "
    "own chances, whatever their risk."
)


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Calibration(Stored):
    predicts: OutcomeKind = "survival"
    calibration_slope: Annotated[float, Field(ge=0)]  # the log hazard or odds ratio for each unit of risk
    calibrated_risks: tuple[float, float] | None  # chances are not extrapolated past these
    risk_threshold: float  # the training median
    risk_spread: float | None = None  # the training standard deviation
    training_patients: int
    training_events: int
    follow_up_days: float | None = None  # these three are for a time to an event
    baseline_days: list[float] = Field(default_factory=list)
    baseline_cumulative_hazard: list[float] = Field(default_factory=list)
    intercept: float | None = None  # and this for a yes or no

    @model_validator(mode="after")
    def _has_a_hazard_for_each_day(self) -> Self:
        if len(self.baseline_days) != len(self.baseline_cumulative_hazard):
            raise ValueError("the baseline hazard and its days differ in length")
        return self

    @staticmethod
    def of(risk: Floats, outcomes: Outcomes, slope: float, bounds: tuple[float, float] | None) -> "Calibration":
        """From the training patients."""
        calibration = Calibration(
            predicts=outcomes.kind,
            calibration_slope=slope,
            calibrated_risks=bounds,
            risk_threshold=float(np.median(risk)),
            risk_spread=float(risk.std()),
            training_patients=len(outcomes),
            training_events=outcomes.events,
        )
        if outcomes.is_yes_or_no:
            return calibration.model_copy(update={"intercept": intercept(calibration.log_ratio(risk), outcomes)})
        days, hazard = baseline_hazard(outcomes, calibration.log_ratio(risk))
        baseline = {"baseline_days": days.tolist(), "baseline_cumulative_hazard": hazard.tolist()}
        return calibration.model_copy(update=baseline | {"follow_up_days": float(outcomes.time.max())})

    def log_ratio(self, risk: Floats) -> Floats:
        low, high = self.calibrated_risks or (None, 500)  # past which the exponential overflows
        return np.asarray(self.calibration_slope * risk.clip(low, high))


@dataclass(frozen=True)
class Forecast:
    """What one model expects of some patients."""

    risks: list[float]
    calibration: Calibration
    competing: "Forecast | None" = None  # of the competing event

    def of_some(self, which: Bools) -> "Forecast":
        competing = self.competing and self.competing.of_some(which)
        return Forecast(np.array(self.risks)[which].tolist(), self.calibration, competing)

    @property
    def is_high_risk(self) -> Bools:
        return np.array(self.risks) > self.calibration.risk_threshold

    @property
    def standard_risks(self) -> Floats:
        """In training standard deviations from the training median, so that different models' can be pooled."""
        above_median = np.array(self.risks) - self.calibration.risk_threshold
        return np.asarray(above_median / (self.calibration.risk_spread or np.inf))

    def chances(self, days: Floats) -> Floats:
        """Of the event by each day: patient x day. NaN past the training follow-up, where nothing is known."""
        model = self.calibration
        if model.intercept is not None:
            return np.outer(expit(model.intercept + model.log_ratio(np.array(self.risks))), np.ones(len(days)))
        chances = self._incidence(self.competing, days) if self.competing else -np.expm1(-self._hazard(days))
        return np.where(days <= (model.follow_up_days or 0), chances, np.nan)

    def _hazard(self, days: Floats) -> Floats:
        """Cumulative, patient x day."""
        model = self.calibration
        baseline = np.append(0, model.baseline_cumulative_hazard)[np.searchsorted(model.baseline_days, days, "right")]
        return np.outer(np.exp(model.log_ratio(np.array(self.risks))), baseline)

    def _incidence(self, competing: "Forecast", days: Floats) -> Floats:
        """Each fall in event-free survival is shared between the two causes as their hazards are."""
        steps = np.append(-1, np.union1d(self.calibration.baseline_days, competing.calibration.baseline_days))
        of_event = self._hazard(steps)
        either = of_event + competing._hazard(steps)
        share = np.diff(of_event) / np.maximum(np.diff(either), 1e-300)
        incidence = np.cumsum(-np.diff(np.exp(-either)) * share, axis=1)
        return np.pad(incidence, [(0, 0), (1, 0)])[:, np.searchsorted(steps, days, "right") - 1]

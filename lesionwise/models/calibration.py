"""From a model's risk to the chance of an event."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy.special import expit, logit

from lesionwise.stats.cox import baseline_hazard
from lesionwise.stats.outcomes import MIN_PATIENTS, Outcomes
from lesionwise.stats.regression import intercept
from lesionwise.study.clinical import OutcomeKind
from lesionwise.support.arrays import Bools, Floats
from lesionwise.tables.cells import fold

Chances = Callable[[Floats], Floats]  # from days to each patient's chance of the event by each day


_FEWEST_EVENTS = 3  # for a site to have a baseline of its own
NO_SIGNAL = (
    "The model's scores did not predict the outcome in the patients whom it was calibrated on, so everyone is given "
    "that cohort's own chances, whatever their risk."
)


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Baseline(Stored):
    """What happens to a patient whose log hazard or odds ratio is 0."""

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
    def among(log_ratio: Floats, outcomes: Outcomes) -> "Baseline":
        if outcomes.is_yes_or_no:
            return Baseline(intercept=intercept(log_ratio, outcomes))
        days, hazard = baseline_hazard(outcomes, log_ratio)
        last = float(outcomes.time.max())
        return Baseline(follow_up_days=last, baseline_days=days.tolist(), baseline_cumulative_hazard=hazard.tolist())

    def moved_toward(self, log_ratio: Floats, outcomes: Outcomes) -> "Baseline":
        """By their observed over expected events, with a few added to each so that a small site moves it little."""
        seen = outcomes.events + _FEWEST_EVENTS
        if self.intercept is not None:
            expected, total = (
                expit(self.intercept + log_ratio).sum() + _FEWEST_EVENTS,
                len(outcomes) + 2 * _FEWEST_EVENTS,
            )
            return Baseline(intercept=self.intercept + logit(seen / total) - logit(expected / total))
        hazards = np.append(0, self.baseline_cumulative_hazard)
        expected = hazards[np.searchsorted(self.baseline_days, outcomes.time, "right")] @ np.exp(log_ratio)
        scaled = hazards[1:] * seen / (expected + _FEWEST_EVENTS)
        return self.model_copy(update={"baseline_cumulative_hazard": scaled.tolist()})


class Calibration(Baseline):
    """Its own baseline is that of all the training patients together."""

    predicts: OutcomeKind = "survival"
    calibration_slope: Annotated[float, Field(ge=0)]  # the log hazard or odds ratio for each unit of risk
    calibrated_risks: tuple[float, float] | None  # chances are not extrapolated past these
    risk_threshold: float  # the training median
    risk_spread: float | None = None  # the training standard deviation, within sites
    training_patients: int
    training_events: int
    site_thresholds: dict[str, float] = Field(default_factory=dict)  # by each site's name in lower case
    site_baselines: dict[str, Baseline] = Field(default_factory=dict)

    @staticmethod
    def of(risk: Floats, outcomes: Outcomes, slope: float, bounds: tuple[float, float] | None) -> "Calibration":
        """From the training patients."""
        log_ratio, centred = _log_ratio(risk, slope, bounds), risk.copy()
        names, thresholds, baselines = outcomes.site_of_each, {}, {}
        shared = Baseline.among(log_ratio, outcomes)
        for members in outcomes.by_site():
            centred[members] -= risk[members].mean()
            if name := fold(names[members[0]]):
                thresholds[name] = float(np.median(risk[members]))
                has_enough = len(members) >= MIN_PATIENTS and outcomes[members].information >= _FEWEST_EVENTS
                fit = Baseline.among if has_enough else shared.moved_toward
                baselines[name] = fit(log_ratio[members], outcomes[members])
        return Calibration(
            **dict(shared),
            predicts=outcomes.kind,
            calibration_slope=slope,
            calibrated_risks=bounds,
            risk_threshold=float(np.median(risk)),
            risk_spread=float(centred.std()),
            training_patients=len(outcomes),
            training_events=outcomes.events,
            site_thresholds=thresholds,
            site_baselines=baselines,
        )


def _log_ratio(risk: Floats, slope: float, bounds: tuple[float, float] | None) -> Floats:
    low, high = bounds or (None, 500)  # past which the exponential overflows
    return np.asarray(slope * risk.clip(low, high))


@dataclass(frozen=True)
class Forecast:
    """What one model expects of some patients."""

    risks: list[float]
    calibration: Calibration
    sites: list[str]  # empty text where unknown
    competing: "Forecast | None" = None  # of the competing event

    def of_some(self, which: Bools) -> "Forecast":
        competing = self.competing and self.competing.of_some(which)
        return Forecast(
            list(compress(self.risks, which)), self.calibration, list(compress(self.sites, which)), competing
        )

    def applied_to(self, other: "Forecast") -> "Forecast":
        """The other's patients and risks, under this one's calibration."""
        competing = self.competing and self.competing.applied_to(other.competing or other)
        return Forecast(other.risks, self.calibration, other.sites, competing)

    @property
    def _above_median(self) -> Floats:
        model = self.calibration
        return np.subtract(
            self.risks, [model.site_thresholds.get(fold(site), model.risk_threshold) for site in self.sites]
        )

    @property
    def is_high_risk(self) -> Bools:
        return self._above_median > 0

    @property
    def standard_risks(self) -> Floats:
        """In training standard deviations from the site's training median, so that different models' can be pooled."""
        return np.asarray(self._above_median / (self.calibration.risk_spread or np.inf))

    @property
    def log_ratios(self) -> Floats:
        return _log_ratio(np.array(self.risks), self.calibration.calibration_slope, self.calibration.calibrated_risks)

    def chances(self, days: Floats) -> Floats:
        """Of the event by each day: patient x day. NaN past the training follow-up, where nothing is known.

        A patient from a site that the model never saw gets the mean of the sites' chances.
        """
        model, sites = self.calibration, np.array(list(map(fold, self.sites)), object)
        chances = np.empty((len(sites), len(days)))
        for site in set(sites):
            these = self.of_some(sites == site)
            like = [site] if site in model.site_thresholds else list(model.site_baselines) or [""]
            each = np.ma.masked_invalid([these._chances_at(name, days) for name in like])
            chances[sites == site] = each.mean(axis=0).filled(np.nan)
        return chances

    def _baseline(self, site: str) -> Baseline:
        return self.calibration.site_baselines.get(site, self.calibration)

    def _chances_at(self, site: str, days: Floats) -> Floats:
        baseline = self._baseline(site)
        if baseline.intercept is not None:
            return np.outer(expit(baseline.intercept + self.log_ratios), np.ones(len(days)))
        chances = (
            self._incidence(self.competing, site, days) if self.competing else -np.expm1(-self._hazard(site, days))
        )
        return np.where(days <= (baseline.follow_up_days or 0), chances, np.nan)

    def _hazard(self, site: str, days: Floats) -> Floats:
        """Cumulative, patient x day."""
        baseline = self._baseline(site)
        steps = np.append(0, baseline.baseline_cumulative_hazard)
        return np.outer(np.exp(self.log_ratios), steps[np.searchsorted(baseline.baseline_days, days, "right")])

    def _incidence(self, competing: "Forecast", site: str, days: Floats) -> Floats:
        """Each fall in event-free survival is shared between the two causes as their hazards are."""
        steps = np.append(-1, np.union1d(self._baseline(site).baseline_days, competing._baseline(site).baseline_days))
        of_event = self._hazard(site, steps)
        either = of_event + competing._hazard(site, steps)
        share = np.diff(of_event) / np.maximum(np.diff(either), 1e-300)
        incidence = np.cumsum(-np.diff(np.exp(-either)) * share, axis=1)
        return np.pad(incidence, [(0, 0), (1, 0)])[:, np.searchsorted(steps, days, "right") - 1]

"""How well one model's predictions match what happened: the figures that a reviewer asks for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import stats
from sksurv.metrics import concordance_index_ipcw, cumulative_dynamic_auc, integrated_brier_score

from lesionwise.errors import FitError
from lesionwise.models.calibration import Chances, Forecast
from lesionwise.models.scoring import HORIZON_DAYS, HORIZON_YEARS
from lesionwise.stats.concordance import concordance_index
from lesionwise.stats.curves import event_curve, log_rank
from lesionwise.stats.outcomes import YEAR, Outcomes
from lesionwise.stats.regression import effects
from lesionwise.support.arrays import Array, Bools, Floats

_FEWEST = 5  # events before a time, and patients followed past it
_CALIBRATION_GROUPS = 4
_AFTER_EVERY_YES = 1.5  # the day, as Outcomes holds a yes or no
_DECISION_YEARS = 3  # or the nearest time that can be judged
_THRESHOLDS = np.append([0.01, 0.025], np.arange(1, 20) / 20)


@dataclass(frozen=True)
class Predictions:
    """One model's view of some patients, beside their outcomes."""

    patient_ids: Array
    outcomes: Outcomes
    risk: Floats
    is_high_risk: Bools
    log_ratios: Floats
    chances: Chances
    widening: float = 1  # of intervals and tests, under cross-validation

    @classmethod
    def of(cls, forecasts: Sequence[Forecast], ids: Array, outcomes: Outcomes, widening: float = 1) -> "Predictions":
        """From one model, or from the model of each fold in turn."""
        return cls(
            ids,
            outcomes,
            np.concatenate([forecast.standard_risks for forecast in forecasts]),
            np.concatenate([forecast.is_high_risk for forecast in forecasts]),
            np.concatenate([forecast.log_ratios for forecast in forecasts]),
            lambda days: np.concatenate([forecast.chances(days) for forecast in forecasts]),
            widening,
        )

    @cached_property
    def horizons(self) -> dict[int | None, float]:
        """By year, the days at which there are enough events and survivors, and the model has follow-up."""
        if self.outcomes.is_yes_or_no:
            return {None: _AFTER_EVERY_YES}
        time, event = self.outcomes.time, self.outcomes.event
        known = np.asarray(~np.isnan(self.chances(HORIZON_DAYS)).any(axis=0))
        return {
            years: day
            for years, day, is_known in zip(HORIZON_YEARS, HORIZON_DAYS, known, strict=True)
            if is_known and min(np.sum(event & (time <= day)), np.sum(time > day)) >= _FEWEST
        }

    @property
    def main_horizon(self) -> tuple[int | None, float]:
        """Of `horizons`, the nearest to three years."""
        years = min(self.horizons, key=lambda years: abs((years or 0) - _DECISION_YEARS))
        return years, self.horizons[years]

    def chance_by(self, day: float) -> Floats:
        return self.chances(np.array([day]))[:, 0]


def _observed(outcomes: Outcomes, day: float) -> pd.Series | None:
    """The chance of the event by that day, with its band; None if nobody was followed that far."""
    observed = event_curve(outcomes).loc[:day].iloc[-1]
    last = outcomes.time == outcomes.time.max()
    ended = outcomes.event if outcomes.competing is None else outcomes.event | outcomes.competing
    return observed if outcomes.time.max() >= day or ended[last].all() else None


def calibration(predictions: Predictions) -> pd.DataFrame:
    """Predicted against observed, in quarters by risk: survival, or for other endpoints the event's chance."""
    rows, outcomes = [], predictions.outcomes
    quarters = np.array_split(np.argsort(predictions.risk, kind="stable"), _CALIBRATION_GROUPS)
    for years, day in predictions.horizons.items():
        chances = predictions.chance_by(day)
        for quarter, members in enumerate(quarters, 1):
            if (observed := _observed(outcomes[members], day)) is None:
                continue
            predicted, (chance, low, high) = chances[members].mean(), observed
            if outcomes.kind == "survival":
                predicted, chance, low, high = 1 - predicted, 1 - chance, 1 - high, 1 - low
            rows.append((years, quarter, predicted, chance, low, high))
    return pd.DataFrame(rows, columns=["years", "quarter", "predicted", "observed", "observed_low", "observed_high"])


def decision_curve(predictions: Predictions) -> pd.DataFrame:
    """The net benefit (Vickers 2006) of acting on those whose predicted chance reaches each threshold."""
    if not predictions.horizons:
        return pd.DataFrame()
    (years, day), outcomes = predictions.main_horizon, predictions.outcomes
    chances = predictions.chance_by(day)

    def benefit(treated: Bools, thresholds: Floats) -> Floats:
        if not treated.any():
            return np.zeros_like(thresholds)
        observed = _observed(outcomes[treated], day)
        chance = np.nan if observed is None else observed["chance"]
        return np.asarray(treated.mean() * (chance - (1 - chance) * thresholds / (1 - thresholds)))

    table = {
        "years": years,
        "threshold": _THRESHOLDS,
        "net_benefit": [float(benefit(chances >= threshold, threshold)) for threshold in _THRESHOLDS],
        "net_benefit_treat_all": benefit(np.ones(len(chances), bool), _THRESHOLDS),
    }
    return pd.DataFrame(table)


def roc(predictions: Predictions) -> pd.DataFrame:
    if not predictions.outcomes.is_yes_or_no:
        return pd.DataFrame()
    from sklearn.metrics import roc_curve  # slow to import

    false_positives, true_positives, _ = roc_curve(predictions.outcomes.event, predictions.risk)
    return pd.DataFrame({"false_positive_rate": false_positives, "true_positive_rate": true_positives})


def accuracy(predictions: Predictions, training: Outcomes) -> dict[str, float]:
    """Separation and accuracy. With no model, everyone gets the chance seen in their site's `training` patients."""
    outcomes, scores = predictions.outcomes, _separation(predictions) | agreement(predictions)
    if outcomes.is_yes_or_no:
        return scores | {
            "auc": concordance_index(outcomes, predictions.risk),
            "brier": float(np.mean((predictions.chance_by(_AFTER_EVERY_YES) - outcomes.event) ** 2)),
            "brier_no_model": float(
                np.mean((_with_no_model(training, outcomes, _AFTER_EVERY_YES)[:, 0] - outcomes.event) ** 2)
            ),
        }
    if not predictions.horizons:
        return scores
    days = np.array(list(predictions.horizons.values()))
    for years, day in predictions.horizons.items():
        scores[f"auc_{years}y"] = _within_sites(predictions, day, partial(_auc, day=day))
    scores["uno_c"] = _within_sites(predictions, days[-1], lambda *of: concordance_index_ipcw(*of)[0])
    grid = np.linspace(outcomes.time.min(), days[-1], 50)
    one_curve = _with_no_model(training, outcomes, grid)
    with suppress(ValueError):  # no span of time to integrate over; the columns stay empty
        scores["integrated_brier"] = _integrated_brier(outcomes, predictions.chances(grid), grid)
        scores["integrated_brier_no_model"] = _integrated_brier(outcomes, one_curve, grid)
    return scores | {"brier_up_to_years": round(days[-1] / YEAR)}


def agreement(predictions: Predictions) -> dict[str, float]:
    """Observed over expected events, and the calibration slope. Both are 1 if the predicted chances are right."""
    scores = {}
    if predictions.horizons:
        years, day = predictions.main_horizon
        outcomes, expected = predictions.outcomes, predictions.chance_by(day)
        # Site by site, since one curve for all is biased where their follow-up differs.
        followed = [own for own in outcomes.by_site() if _is_followed_to(outcomes[own], day)]
        observed = sum(len(own) * event_curve(outcomes[own])["chance"].asof(day) for own in followed)
        scores["observed_over_expected"] = observed / max(sum(expected[own].sum() for own in followed), 1e-12)
        scores["observed_by_year"] = years or np.nan
    with suppress(FitError):  # everyone has the same chances
        terms = pd.DataFrame({"slope": predictions.log_ratios})
        spread = terms["slope"].std() or 1  # a ratio for each unit could overflow
        effect = effects(terms / spread, predictions.outcomes, predictions.widening).iloc[0]
        for end, column in (("", "ratio"), ("_low", "ci_low"), ("_high", "ci_high")):
            scores[f"calibration_slope{end}"] = np.log(effect[column]) / spread
    return scores


def _is_followed_to(outcomes: Outcomes, day: float) -> bool:
    last = outcomes.time.argmax()
    return bool(outcomes.is_yes_or_no or outcomes.time[last] >= day or outcomes.event[last])


def _within_sites(predictions: Predictions, day: float, index: Callable[[Array, Array, Floats], float]) -> float:
    """One of scikit-survival's indices up to a day: its mean over the sites, weighted by their pairs."""
    values, weights = [], []
    for members in predictions.outcomes.by_site():
        own = predictions.outcomes[members]
        if pairs := np.sum(own.event & (own.time <= day)) * np.sum(own.time > day):
            # Censoring weights come from the patients being scored, since follow-up differs between cohorts.
            observed = _cut_short(own.time, own.event, day)
            values.append(index(observed, observed, predictions.risk[members]))
            weights.append(pairs)
    return float(np.average(values, weights=weights)) if values else np.nan


def _auc(training: Array, observed: Array, risk: Floats, day: float) -> float:
    return float(cumulative_dynamic_auc(training, observed, risk, day)[0][0])


def _with_no_model(training: Outcomes, outcomes: Outcomes, days: Floats | float) -> Floats:
    """Patient x day. A site with too few training patients gets everyone's chances."""
    chances = np.empty((len(outcomes), np.size(days)))
    for members in outcomes.by_site():
        alike = training[training.strata == outcomes.strata[members[0]]]
        chances[members] = event_curve(training if alike.shortfall else alike)["chance"].asof(np.atleast_1d(days))
    return chances


def log_rank_p(predictions: Predictions) -> float:
    """Between the two risk groups."""
    statistic = stats.chi2.isf(log_rank(predictions.outcomes, predictions.is_high_risk[:, np.newaxis])[0], 1)
    return float(stats.chi2.sf(statistic / predictions.widening**2, 1))


def _separation(predictions: Predictions) -> dict[str, float]:
    """The high-risk half against the low, and the ratio for each standard deviation of the score."""
    outcomes, high = predictions.outcomes, predictions.is_high_risk
    scores = {}
    if not outcomes.is_yes_or_no:
        scores["log_rank_p"] = log_rank_p(predictions)
    for name, term in (("high_risk", high), ("per_sd", predictions.risk)):
        with suppress(FitError):  # everyone is on one side
            effect = effects(pd.DataFrame({name: term}), outcomes, predictions.widening).iloc[0]
            scores[f"ratio_{name}"] = effect["ratio"]
            scores[f"ratio_{name}_low"], scores[f"ratio_{name}_high"] = effect["ci_low"], effect["ci_high"]
            if name == "per_sd" and not outcomes.is_yes_or_no:
                scores["proportional_hazards_p"] = effect["proportional_hazards_p"]
    return scores


def _cut_short(time: Floats, event: Bools, last: float) -> Array:
    """Ending follow-up just past the last time changes no score, and keeps the weights away from zero."""
    return Outcomes(time.clip(max=last + 1), event & (time <= last)).structured()


def _integrated_brier(outcomes: Outcomes, chances: Floats, days: Floats) -> float:
    ended, survival = outcomes.event, 1 - chances
    if outcomes.competing is not None:
        # After a competing event the right chance is 0. scikit-survival scores what it is given against 0 there.
        competed = outcomes.competing[:, np.newaxis] & (outcomes.time[:, np.newaxis] <= days)
        ended, survival = ended | outcomes.competing, np.where(competed, chances, survival)
    observed = _cut_short(outcomes.time, ended, days[-1])
    return float(integrated_brier_score(observed, observed, survival, days))

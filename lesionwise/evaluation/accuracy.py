"""How well predicted chances of an event match what happened."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sksurv.metrics import cumulative_dynamic_auc, integrated_brier_score

from lesionwise.stats.curves import kaplan_meier, log_rank
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Array, Bools, Floats
from lesionwise.survival.calibration import Chances, Forecast
from lesionwise.survival.scoring import HORIZON_YEARS

_FEWEST = 5  # events before a time, and patients followed past it
_CALIBRATION_GROUPS = 4


@dataclass(frozen=True)
class Predictions:
    """One model's view of some patients, beside their outcomes."""

    patient_ids: Array
    outcomes: Outcomes
    risk: Floats
    is_high_risk: Bools
    chances: Chances

    @classmethod
    def of(cls, forecast: Forecast, patient_ids: Array, outcomes: Outcomes) -> "Predictions":
        return cls(patient_ids, outcomes, np.array(forecast.risks), forecast.is_high_risk, forecast.chances)

    @property
    def informative_years(self) -> list[int]:
        """The fixed times at which there are enough events and survivors, and the model has follow-up."""
        time, event = self.outcomes.time, self.outcomes.event
        days = 365.25 * np.array(HORIZON_YEARS)
        known = np.asarray(~np.isnan(self.chances(days)).any(axis=0))
        return [
            years
            for years, day, is_known in zip(HORIZON_YEARS, days, known, strict=True)
            if is_known and min(np.sum(event & (time <= day)), np.sum(time > day)) >= _FEWEST
        ]


def calibration(predictions: Predictions) -> pd.DataFrame:
    """Predicted against Kaplan-Meier survival, in quarters by risk."""
    rows, outcomes = [], predictions.outcomes
    quarters = np.array_split(np.argsort(predictions.risk, kind="stable"), _CALIBRATION_GROUPS)
    for years in predictions.informative_years:
        day = 365.25 * years
        predicted = 1 - predictions.chances(np.array([day]))
        for quarter, members in enumerate(quarters, 1):
            observed = kaplan_meier(outcomes[members]).loc[:day].iloc[-1]
            if outcomes.time[members].max() >= day or observed["survival"] == 0:
                rows.append((years, quarter, predicted[members].mean(), *observed))
    return pd.DataFrame(rows, columns=["years", "quarter", "predicted", "observed", "observed_low", "observed_high"])


def accuracy(predictions: Predictions, training: Outcomes) -> dict[str, float]:
    """Separation, time-dependent AUC, and the integrated Brier score beside that of the training cohort's one curve.

    Censoring weights come from the cohort being scored, since follow-up differs between cohorts.
    """
    outcomes, years = predictions.outcomes, predictions.informative_years
    scores = {"log_rank_p": float(log_rank(outcomes, predictions.is_high_risk[:, np.newaxis])[0])}
    if not years:
        return scores
    last = 365.25 * years[-1]
    # Ending follow-up just past the last time changes no score, and keeps the weights away from zero.
    observed = Outcomes(outcomes.time.clip(max=last + 1), outcomes.event & (outcomes.time <= last)).structured()
    aucs, _ = cumulative_dynamic_auc(observed, observed, predictions.risk, 365.25 * np.array(years))
    scores |= {f"auc_{year}y": float(auc) for year, auc in zip(years, aucs, strict=True)}
    days = np.linspace(outcomes.time.min(), last, 50)
    one_curve = np.tile(kaplan_meier(training)["survival"].asof(days).to_numpy(), (len(outcomes), 1))
    with suppress(ValueError):  # no span of time to integrate over; the columns stay empty
        scores["integrated_brier"] = integrated_brier_score(observed, observed, 1 - predictions.chances(days), days)
        scores["integrated_brier_no_model"] = integrated_brier_score(observed, observed, one_curve, days)
    return scores | {"brier_up_to_years": years[-1]}

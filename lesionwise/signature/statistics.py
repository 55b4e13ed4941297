"""Survival statistics for judging a frozen model: log-rank tests, curves, calibration and accuracy."""

from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import stats
from sksurv.metrics import cumulative_dynamic_auc, integrated_brier_score
from sksurv.nonparametric import kaplan_meier_estimator

from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools, Floats
from lesionwise.survival.model import HORIZON_YEARS, CoxModel

_FEWEST = 5  # events before a time, and patients followed past it
_CALIBRATION_GROUPS = 4


def log_rank(outcomes: Outcomes, groups: Bools) -> Floats:
    """The G-rho test with rho = 0, for each column's split of the patients. NaN where a side is empty."""
    order = np.argsort(outcomes.time)
    time, event, groups = outcomes.time[order], outcomes.event[order], groups[order]
    times, deaths = np.unique(time[event], return_counts=True)
    first = np.searchsorted(time, times)
    at_risk = len(time) - first
    share = np.cumsum(groups[::-1], axis=0)[::-1][first] / at_risk[:, np.newaxis]
    excess = groups[event].sum(axis=0) - deaths @ share
    variance = (deaths * (at_risk - deaths) / np.maximum(at_risk - 1, 1)) @ (share * (1 - share))
    return np.asarray(stats.chi2.sf(excess**2 / np.where(variance > 0, variance, np.nan), 1))


def kaplan_meier(outcomes: Outcomes) -> pd.DataFrame:
    """Survival with its 95% band, indexed by day from 0."""
    days, survival, band = kaplan_meier_estimator(outcomes.event, outcomes.time, conf_type="log-log")
    curve = pd.DataFrame({"survival": [1, *survival], "low": [1, *band[0]], "high": [1, *band[1]]}, index=[0, *days])
    return curve[~curve.index.duplicated(keep="last")]


def informative_years(model: CoxModel, outcomes: Outcomes) -> list[int]:
    """The fixed times at which this cohort has enough events and survivors, and the model has follow-up."""
    return [
        years
        for years in HORIZON_YEARS
        if (day := 365.25 * years) <= model.follow_up_days
        and min(np.sum(outcomes.event & (outcomes.time <= day)), np.sum(outcomes.time > day)) >= _FEWEST
    ]


def calibration(model: CoxModel, risk: Floats, outcomes: Outcomes) -> list[dict[str, float]]:
    """Predicted against Kaplan-Meier survival, in quarters by risk."""
    rows = []
    for years in informative_years(model, outcomes):
        day = 365.25 * years
        for quarter, own in enumerate(np.array_split(np.argsort(risk, kind="stable"), _CALIBRATION_GROUPS), 1):
            observed = kaplan_meier(outcomes[own]).loc[:day].iloc[-1]
            if outcomes.time[own].max() >= day or observed["survival"] == 0:
                predicted = float(model.survival(risk[own], np.array([day])).mean())
                rows.append(
                    {
                        "years": years,
                        "quarter": quarter,
                        "predicted": predicted,
                        "observed": observed["survival"],
                        "observed_low": observed["low"],
                        "observed_high": observed["high"],
                    }
                )
    return rows


def accuracy(model: CoxModel, risk: Floats, outcomes: Outcomes, training: Outcomes) -> dict[str, float]:
    """Time-dependent AUC, and the integrated Brier score beside that of the training cohort's one curve.

    Censoring weights come from the cohort being scored, since follow-up differs between cohorts.
    """
    years = informative_years(model, outcomes)
    if not years:
        return {}
    last = 365.25 * years[-1]
    # Ending follow-up just past the last time changes no score, and keeps the weights away from zero.
    observed = Outcomes(outcomes.time.clip(max=last + 1), outcomes.event & (outcomes.time <= last)).structured()
    aucs, _ = cumulative_dynamic_auc(observed, observed, risk, 365.25 * np.array(years))
    scores = {f"auc_{year}y": float(auc) for year, auc in zip(years, aucs, strict=True)}
    days = np.linspace(outcomes.time.min(), last, 50)
    one_curve = np.tile(kaplan_meier(training)["survival"].asof(days).to_numpy(), (len(risk), 1))
    with suppress(ValueError):  # no span of time to integrate over; the columns stay empty
        for name, survival in (
            ("integrated_brier", model.survival(risk, days)),
            ("integrated_brier_no_model", one_curve),
        ):
            scores[name] = float(integrated_brier_score(observed, observed, survival, days))
    return scores | {"brier_up_to_years": years[-1]}

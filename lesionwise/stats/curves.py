"""Survival curves, and tests of the difference between two."""

import numpy as np
import pandas as pd
from scipy import stats
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator

from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools, Floats


def log_rank(outcomes: Outcomes, groups: Bools) -> Floats:
    """The G-rho test with rho = 0, for each column's split of the patients. NaN where a side is empty."""
    excess, variance = np.zeros((2, groups.shape[1]))
    for members in outcomes.by_site():
        order = members[np.argsort(outcomes.time[members])]
        time, event, sides = outcomes.time[order], outcomes.event[order], groups[order]
        times, deaths = np.unique(time[event], return_counts=True)
        first = np.searchsorted(time, times)
        at_risk = len(time) - first
        share = np.cumsum(sides[::-1], axis=0)[::-1][first] / at_risk[:, np.newaxis]
        excess += sides[event].sum(axis=0) - deaths @ share
        variance += (deaths * (at_risk - deaths) / np.maximum(at_risk - 1, 1)) @ (share * (1 - share))
    return np.asarray(stats.chi2.sf(excess**2 / np.where(variance > 0, variance, np.nan), 1))


def kaplan_meier(outcomes: Outcomes) -> pd.DataFrame:
    """Survival with its 95% band, indexed by day from 0."""
    days, survival, band = kaplan_meier_estimator(outcomes.event, outcomes.time, conf_type="log-log")
    curve = pd.DataFrame({"survival": [1, *survival], "low": [1, *band[0]], "high": [1, *band[1]]}, index=[0, *days])
    return curve[~curve.index.duplicated(keep="last")]


def event_curve(outcomes: Outcomes) -> pd.DataFrame:
    """The `chance` of the event by each day, with its 95% band. It is Aalen and Johansen's where events compete."""
    if outcomes.competing is None or not (outcomes.competing.any() and outcomes.event.any()):
        curve = kaplan_meier(outcomes)
        return pd.DataFrame({"chance": 1 - curve["survival"], "low": 1 - curve["high"], "high": 1 - curve["low"]})
    causes = outcomes.event + 2 * outcomes.competing
    with np.errstate(all="ignore"):  # the band has no width before the first event
        days, incidence, bands = cumulative_incidence_competing_risks(causes, outcomes.time, conf_type="log-log")
    curve = pd.DataFrame({"chance": incidence[1], "low": bands[1, 0], "high": bands[1, 1]}, index=days)
    curve = pd.concat([pd.DataFrame(0.0, [0], curve.columns), curve])
    return curve[~curve.index.duplicated(keep="last")]

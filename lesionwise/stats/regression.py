"""Small Cox or logistic models, whichever suits the outcomes: their weights, intervals and assumptions."""

import numpy as np
import pandas as pd
from scipy import stats

from lesionwise.errors import FitError
from lesionwise.stats.concordance import count_pairs
from lesionwise.stats.cox import PENALTIES, SEARCH_FOLDS, fit_cox, search_penalty
from lesionwise.stats.likelihood import likelihood_of
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.ridge import fit_ridge
from lesionwise.support.arrays import Floats

_FEW_COLUMNS = 40  # up to which the compiled Cox fit is the quicker
_LEAST_PENALTY = 1e-6


def fit_linear(values: Floats, outcomes: Outcomes, penalty: float) -> Floats:
    """The weights under a ridge penalty."""
    if _suits_compiled_cox(values, outcomes):
        return fit_cox(values, outcomes, penalty)
    return fit_ridge(values, values[:, :0], outcomes, max(penalty, _LEAST_PENALTY)).weights


def penalty_by_cross_validation(values: Floats, outcomes: Outcomes, seed: int) -> float:
    if _suits_compiled_cox(values, outcomes):
        return search_penalty(values, outcomes, seed)
    folds = outcomes.folds(SEARCH_FOLDS, seed)

    def concordance(penalty: float) -> float:
        risk = np.empty(len(outcomes))
        for held_out in (folds == fold for fold in range(SEARCH_FOLDS)):
            risk[held_out] = values[held_out] @ fit_linear(values[~held_out], outcomes[~held_out], penalty)
        return count_pairs(outcomes, risk, folds).c_index

    return max(PENALTIES, key=concordance)


def _suits_compiled_cox(values: Floats, outcomes: Outcomes) -> bool:
    return values.shape[1] <= _FEW_COLUMNS and not outcomes.is_yes_or_no


def intercept(log_odds: Floats, outcomes: Outcomes) -> float:
    """What must be added for the mean probability to be the share of yeses."""
    from scipy.optimize import brentq

    reach = np.abs(log_odds).max() + 30
    if not outcomes.information:
        return float(reach if outcomes.events else -reach)
    return float(brentq(lambda shift: likelihood_of(outcomes).loss(log_odds + shift)[1].sum(), -reach, reach))


def effects(terms: pd.DataFrame, outcomes: Outcomes, widening: float = 1) -> pd.DataFrame:
    """Each term's hazard or odds ratio, all fitted together, with Wald's interval and a test of proportionality."""
    values = terms.to_numpy(float)
    spread = values.std(axis=0)
    if not (spread > 0).all():
        raise FitError("a term does not vary")
    standard = (values - values.mean(axis=0)) / spread
    weights = fit_linear(standard, outcomes, _LEAST_PENALTY)
    covariance = _covariance(standard, weights, outcomes)
    log_ratios, errors = weights / spread, widening * np.sqrt(covariance.diagonal()) / spread
    bounded = errors * spread < 10  # a level with no event has no finite estimate
    margins = np.where(bounded, stats.norm.ppf(0.975) * errors, np.nan)
    table = {
        "term": terms.columns,
        "ratio": np.exp(np.where(bounded, log_ratios, np.nan)),
        "ci_low": np.exp(log_ratios - margins),
        "ci_high": np.exp(log_ratios + margins),
        "p_value": np.where(bounded, 2 * stats.norm.sf(np.abs(log_ratios) / errors), np.nan),
    }
    if not outcomes.is_yes_or_no:
        p_values = _proportional_hazards(standard, weights, covariance, outcomes)
        table["proportional_hazards_p"] = np.where(bounded, p_values, np.nan)
    return pd.DataFrame(table)


def _covariance(values: Floats, weights: Floats, outcomes: Outcomes) -> Floats:
    risk = values @ weights
    if outcomes.is_yes_or_no:
        for members in outcomes.by_site():
            risk[members] += intercept(risk[members], outcomes[members])
        values = np.column_stack([values, outcomes.site_indicators()])
    root = likelihood_of(outcomes).root(np.ascontiguousarray(values), risk)
    information = root.T @ root + _LEAST_PENALTY * np.eye(values.shape[1])
    return np.asarray(np.linalg.inv(information)[: len(weights), : len(weights)])


def _proportional_hazards(values: Floats, weights: Floats, covariance: Floats, outcomes: Outcomes) -> Floats:
    """Grambsch and Therneau's test of each term's scaled Schoenfeld residuals against the rank of time."""
    expected = np.empty_like(values)  # the mean of those at risk at each patient's time
    for members in outcomes.by_site():
        last_first = members[np.argsort(-outcomes.time[members], kind="stable")]
        hazards = np.exp(values[last_first] @ weights)[:, np.newaxis]
        means = np.cumsum(hazards * values[last_first], axis=0) / np.cumsum(hazards, axis=0)
        expected[members] = means[np.searchsorted(-outcomes.time[last_first], -outcomes.time[members], "right") - 1]
    times, scaled = outcomes.time[outcomes.event], (values - expected)[outcomes.event] @ covariance
    ranks = stats.rankdata(times) - (len(times) + 1) / 2
    if not ranks.any():
        return np.full(len(weights), np.nan)
    statistics = len(times) * (ranks @ scaled) ** 2 / (covariance.diagonal() * (ranks @ ranks))
    return np.asarray(stats.chi2.sf(statistics, 1))

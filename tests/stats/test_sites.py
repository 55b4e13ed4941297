"""Statistics within sites, against lifelines, statsmodels and scikit-survival."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from sksurv.metrics import concordance_index_censored
from statsmodels.duration.survfunc import survdiff

from lesionwise.stats.concordance import concordance_index
from lesionwise.stats.curves import log_rank
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.regression import effects, fit_linear
from lesionwise.stats.ridge import SLIGHT_PENALTY, fit_ridge

TERMS = ["a", "b", "c"]


def hospitals(seed, count=240):
    """Synthetic. The site moves both the first term and the hazard."""
    rng = np.random.default_rng(seed)
    site = rng.integers(0, 4, count)
    table = pd.DataFrame(rng.normal(size=(count, 3)) + np.outer(site, [1, 0, 0]), columns=TERMS)
    death, end = rng.exponential(size=(2, count)) * [np.exp(-0.5 * table["b"] - 0.6 * site), np.ones(count)]
    return table.assign(time=np.minimum(death, end), event=death <= end, site=list(map(str, site)))


@pytest.mark.parametrize("seed", range(3))
def test_cox_weights_and_intervals(seed):
    table = hospitals(seed)
    theirs = CoxPHFitter().fit(table, "time", "event", strata="site", fit_options={"precision": 1e-12})
    values, outcomes = table[TERMS].to_numpy(), Outcomes.of(table)
    np.testing.assert_allclose(fit_linear(values, outcomes, 0), theirs.params_, atol=1e-5)
    np.testing.assert_allclose(fit_ridge(values[:, :0], values, outcomes).weights, theirs.params_, atol=1e-4)
    np.testing.assert_allclose(effects(table[TERMS], outcomes)["p_value"], theirs.summary["p"], rtol=1e-3)
    assert abs(fit_linear(values, outcomes.pooled(), 0)[0] - theirs.params_["a"]) > 0.1


def test_cox_weights_with_tied_times():
    table = hospitals(0).assign(time=lambda table: np.ceil(table["time"] * 10))
    theirs = sm.PHReg(table["time"], table[TERMS], table["event"], strata=table["site"].to_numpy(int)).fit()
    np.testing.assert_allclose(fit_linear(table[TERMS].to_numpy(), Outcomes.of(table), 0), theirs.params, atol=1e-5)


def test_logistic_weights_have_an_intercept_for_each_site():
    table = hospitals(1).drop(columns="time")
    design = table[TERMS].join(pd.get_dummies(table["site"], dtype=float))
    penalties = np.array([2, 2, 2, *[SLIGHT_PENALTY] * 4]) / len(table)
    model = sm.GLM(table["event"].astype(float), design, family=sm.families.Binomial())
    theirs = model.fit_regularized(alpha=penalties, L1_wt=0).params[:3]
    np.testing.assert_allclose(fit_linear(table[TERMS].to_numpy(), Outcomes.of(table), 2), theirs, atol=1e-4)


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 10**6))
def test_the_c_index_counts_pairs_within_a_site(seed):
    table = hospitals(seed).round(1)
    counts = [concordance_index_censored(own["event"], own["time"], own["a"])[1:4] for _, own in table.groupby("site")]
    right, wrong, tied = np.sum(counts, axis=0)
    ours = concordance_index(Outcomes.of(table), table["a"].to_numpy())
    assert ours == pytest.approx((right + tied / 2) / (right + wrong + tied))


def test_the_c_index_is_that_of_lifelines_stratified_model():
    table = hospitals(2)
    theirs = CoxPHFitter().fit(table, "time", "event", strata="site")
    risk = table[TERMS].to_numpy() @ theirs.params_.to_numpy()
    assert concordance_index(Outcomes.of(table), risk) == pytest.approx(theirs.concordance_index_)


def test_the_log_rank_test():
    table = hospitals(3)
    is_high = (table["a"] > 1.5).to_numpy()
    _, theirs = survdiff(table["time"], table["event"], is_high, strata=table["site"].to_numpy(int))
    assert log_rank(Outcomes.of(table), is_high[:, np.newaxis])[0] == pytest.approx(theirs)


def test_folds_share_out_large_sites_and_keep_small_ones_whole():
    table = hospitals(4)
    table.loc[:5, "site"] = "small"
    folds = pd.crosstab(table["site"], Outcomes.of(table).folds(5, 0))
    assert (folds.loc["small"] > 0).sum() == 1
    assert np.ptp(folds.drop("small"), axis=1).max() <= 1

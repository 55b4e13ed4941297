"""The compiled statistics against scikit-survival, lifelines, SciPy and mrmr_selection."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from lifelines.statistics import logrank_test
from scipy.stats import spearmanr
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored

from lesionwise.errors import FitError
from lesionwise.models.selection import MinimumRedundancyMaximumRelevance
from lesionwise.pooling.patients import Rows
from lesionwise.stats.concordance import concordance_index, count_pairs, feature_concordance
from lesionwise.stats.cox import PENALTIES, baseline_hazard, fit_cox, search_penalty
from lesionwise.stats.curves import log_rank
from lesionwise.stats.intervals import Estimate, above_zero
from lesionwise.stats.outcomes import Outcomes, stratified_folds
from lesionwise.stats.ranks import spearman, varies

SEEDS = st.integers(0, 10**6)


def sample(seed, count=60, width=4, ties=True):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count, width))
    time = rng.exponential(10, count) * np.exp(-0.6 * values[:, 0])
    return values, Outcomes(np.ceil(time) if ties else time, rng.random(count) < 0.7)


def by_sksurv(outcomes, risk):
    return concordance_index_censored(outcomes.event, outcomes.time, risk)[0]


@given(SEEDS)
def test_concordance_with_tied_times_and_risks(seed):
    values, outcomes = sample(seed)
    values = values.round()
    expected = [by_sksurv(outcomes, column) for column in values.T]
    assert concordance_index(outcomes, values[:, 0]) == pytest.approx(expected[0], abs=1e-12)
    np.testing.assert_allclose(feature_concordance(outcomes, values), expected)


def test_pairs_never_cross_folds():
    outcomes = Outcomes(np.array([1.0, 2, 3, 4]), np.ones(4, bool))
    assert count_pairs(outcomes, np.array([2.0, 1, 20, 10]), np.array([0, 0, 1, 1])).c_index == 1


def test_influence_is_leaving_each_patient_out():
    values, outcomes = sample(0, 30)
    pairs = count_pairs(outcomes, values[:, 0])
    without = [by_sksurv(outcomes[kept], values[kept, 0]) for kept in ~np.eye(30, dtype=bool)]
    np.testing.assert_allclose(pairs.c_index - pairs.influence(), without)


def test_the_standard_error_matches_the_spread_between_samples():
    estimates = [Estimate.of(count_pairs(o, v[:, 0]), o.events) for v, o in (sample(seed, 100) for seed in range(400))]
    assert np.mean([e.standard_error for e in estimates]) == pytest.approx(
        np.std([e.value for e in estimates]), rel=0.1
    )


def test_the_correction_counts_independent_tries_but_not_copies():
    def tries(influences):
        return above_zero([Estimate(2.3, influence, 10**6) for influence in influences], 0)

    assert tries(np.eye(20)[[0] * 20]) == [True] * 20
    assert tries(np.eye(20)) == [False] * 20


@settings(max_examples=25)
@given(SEEDS, st.sampled_from([0, 1, 100]))
def test_cox_and_its_baseline_hazard(seed, penalty):
    values, outcomes = sample(seed)
    expected = CoxPHSurvivalAnalysis(alpha=penalty, tol=1e-14).fit(values, outcomes.structured())
    weights = fit_cox(values, outcomes, penalty)
    np.testing.assert_allclose(weights, expected.coef_, atol=1e-6)
    times, hazard = baseline_hazard(outcomes, values @ weights)
    np.testing.assert_allclose(hazard, expected.cum_baseline_hazard_(times), rtol=1e-5)


def test_cox_against_lifelines():
    values, outcomes = sample(1, ties=False)
    frame = pd.DataFrame(values).add_prefix("x").assign(time=outcomes.time, event=outcomes.event)
    np.testing.assert_allclose(
        fit_cox(values, outcomes, 0), CoxPHFitter().fit(frame, "time", "event").params_, atol=1e-4
    )


def test_a_cox_model_with_no_maximum_is_a_failure():
    values, outcomes = sample(0, ties=False)
    for hopeless in (values[:, [0, 0]], -outcomes.time[:, None]):
        with pytest.raises(FitError):
            fit_cox(hopeless, outcomes, 0)


@pytest.mark.parametrize("seed", range(3))
def test_the_penalty_search_against_scikit_survival(seed):
    values, outcomes = sample(seed, 80, 10)
    folds = stratified_folds(5, seed, outcomes.event)

    def score(penalty):
        right = total = 0
        for held in (folds == fold for fold in range(5)):
            risk = (
                CoxPHSurvivalAnalysis(alpha=penalty)
                .fit(values[~held], outcomes[~held].structured())
                .predict(values[held])
            )
            _, concordant, discordant, *_ = concordance_index_censored(outcomes.event[held], outcomes.time[held], risk)
            right, total = right + concordant, total + concordant + discordant
        return right / total

    assert search_penalty(values, outcomes, seed) == max(PENALTIES, key=score)


@pytest.mark.parametrize("seed", range(5))
def test_mrmr_against_mrmr_selection(seed):
    with warnings.catch_warnings():  # importing it silences every warning
        from mrmr import mrmr_base
    values, outcomes = sample(seed, 80, 40)
    frame = pd.DataFrame(values + values[:, [1]] * np.linspace(0, 2, 40)).add_prefix("f")
    expected = mrmr_base(
        10,
        lambda: frame.apply(lambda column: abs(by_sksurv(outcomes, column) - 0.5)),
        lambda target_column, features: frame[features].corrwith(frame[target_column]),
        show_progress=False,
    )
    rows = Rows(None, frame.to_numpy(), frame.columns.to_numpy())
    assert MinimumRedundancyMaximumRelevance(10).fit(rows, outcomes).transform(rows).names.tolist() == expected


@given(SEEDS)
def test_spearman_with_ties(seed):
    values = sample(seed)[0].round()
    np.testing.assert_allclose(spearman(values[:, 0], values), spearmanr(values).statistic[0], atol=1e-12)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_near_constant_does_not_depend_on_units(unit):
    ramp = np.arange(100.0)
    columns = [ramp, 1000 + ramp / 1000, ramp >= 90, ramp >= 96, 1 + ramp * 1e-15, ramp * 0]
    assert varies(np.column_stack(columns) * unit).tolist() == [True, True, True, False, False, False]


@settings(max_examples=25)
@given(SEEDS)
def test_log_rank_against_lifelines(seed):
    values, outcomes = sample(seed)
    expected = [
        logrank_test(outcomes.time[high], outcomes.time[~high], outcomes.event[high], outcomes.event[~high]).p_value
        for high in (values > 0).T
    ]
    np.testing.assert_allclose(log_rank(outcomes, values > 0), expected, rtol=1e-9)


def test_folds_share_out_every_stratum():
    rng = np.random.default_rng(0)
    events, counts = rng.random(103) < 0.2, rng.integers(1, 4, 103)
    shares = pd.crosstab([events, counts], stratified_folds(5, 0, events, counts))
    assert (shares.max(axis=1) - shares.min(axis=1)).max() <= 1

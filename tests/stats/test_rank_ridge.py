"""Rank ridge and its parts against scikit-survival, scikit-learn, SciPy and a direct calculation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logsumexp
from scipy.stats import norm, rankdata
from sklearn.linear_model import LogisticRegression
from sksurv.linear_model import CoxPHSurvivalAnalysis

import lesionwise
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.ranks import find_knots, knot_ranks, normal_scores
from lesionwise.stats.ridge import SLIGHT_PENALTY, TAUS, fit_ridge
from lesionwise.synthetic.tables import make_tables
from tests.stats.test_survival import SEEDS, sample


def yes_or_no(values, seed):
    chances = expit(values[:, 0] - 0.5)
    return Outcomes.of(pd.DataFrame({"event": np.random.default_rng(seed).random(len(values)) < chances}))


@settings(max_examples=12)
@given(SEEDS, st.sampled_from([8, 90]), st.sampled_from([3.0, 200.0]))
def test_cox_weights_at_a_fixed_penalty_with_more_or_fewer_features_than_patients(seed, width, penalty):
    values, outcomes = sample(seed, 60, width + 2)
    values -= values.mean(axis=0)
    penalties = np.append(np.full(width, penalty), [SLIGHT_PENALTY] * 2)
    expected = CoxPHSurvivalAnalysis(alpha=penalties, tol=1e-14).fit(values, outcomes.structured()).coef_
    np.testing.assert_allclose(
        fit_ridge(values[:, :width], values[:, width:], outcomes, penalty).weights, expected, atol=1e-6
    )


@settings(max_examples=12)
@given(SEEDS, st.sampled_from([8, 90]), st.sampled_from([3.0, 200.0]))
def test_logistic_weights_at_a_fixed_penalty(seed, width, penalty):
    values, _ = sample(seed, 60, width)
    outcomes = yes_or_no(values, seed)
    # scikit-learn penalises every column alike, so the intercept's is stretched to bear only the slight penalty.
    columns = np.column_stack([values, np.full(60, np.sqrt(penalty / SLIGHT_PENALTY))])
    model = LogisticRegression(C=1 / penalty, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    expected = model.fit(columns, outcomes.event).coef_[0, :-1]
    np.testing.assert_allclose(fit_ridge(values, values[:, :0], outcomes, penalty).weights, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_penalty_has_the_best_marginal_likelihood(seed):
    values, outcomes = sample(seed, 120, 12)
    values -= values.mean(axis=0)

    def log_evidence(tau):
        penalty = 12 / tau**2
        weights = CoxPHSurvivalAnalysis(alpha=penalty).fit(values, outcomes.structured()).coef_
        risk, likelihood, information = values @ weights, 0, penalty * np.eye(12)
        for patient in np.flatnonzero(outcomes.event):
            at_risk = outcomes.time >= outcomes.time[patient]
            likelihood += risk[patient] - logsumexp(risk[at_risk])
            information += np.cov(values[at_risk].T, aweights=np.exp(risk[at_risk]), bias=True)
        return (
            likelihood
            - penalty * weights @ weights / 2
            + (12 * np.log(penalty) - np.linalg.slogdet(information)[1]) / 2
        )

    assert fit_ridge(values, values[:, :0], outcomes).penalty == 12 / max(TAUS, key=log_evidence) ** 2


@given(SEEDS)
def test_normal_scores_are_exact_for_few_patients_ties_included(seed):
    values = sample(seed, 30)[0].round(1)
    expected = norm.ppf((rankdata(values, axis=0) - 0.5) / 30)
    np.testing.assert_allclose(normal_scores(values, find_knots(values), knot_ranks(30)), expected, atol=1e-12)


def test_normal_scores_of_many_patients_keep_their_order_and_clamp_new_ones():
    values = np.exp(3 * sample(0, 800)[0])
    knots, ranks = find_knots(values), knot_ranks(800)
    scores = normal_scores(values, knots, ranks)
    np.testing.assert_array_equal(rankdata(scores, axis=0), rankdata(values, axis=0))
    assert np.abs(scores - norm.ppf((rankdata(values, axis=0) - 0.5) / 800)).mean() < 0.03
    beyond = normal_scores(np.array([[-1.0] * 4, [1e99] * 4]), knots, ranks)
    np.testing.assert_allclose(beyond, [scores.min(axis=0), scores.max(axis=0)])


def test_the_whole_model_is_scikit_survivals_on_scores_worked_out_with_pandas():
    lesions, outcomes = make_tables(32, texture_effect=1.5, seed=3)
    volume, patient = lesions["original_shape_VoxelVolume"], lesions["patient_id"]
    total = volume.groupby(patient).sum()
    pooled = lesions.filter(like="original").mul(volume, axis=0).groupby(patient).sum().div(total, axis=0)
    terms = np.column_stack(
        [norm.ppf((pooled.rank() - 0.5) / 32), np.log(total), np.log(patient.value_counts()[total.index])]
    )
    terms = (terms - terms.mean(axis=0)) / terms.std(axis=0)

    model = lesionwise.fit(lesions, outcomes)
    penalties = np.append(np.full(41, model.model.penalty), [SLIGHT_PENALTY] * 2)
    expected = CoxPHSurvivalAnalysis(alpha=penalties, tol=1e-14).fit(terms, Outcomes.of(outcomes).structured())
    np.testing.assert_allclose(lesionwise.predict(model, lesions)[0]["risk"], expected.predict(terms), atol=1e-6)

"""Ratios, curves and scores against lifelines, scikit-learn, statsmodels, real test-retest data and cases by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import AalenJohansenFitter, CoxPHFitter
from lifelines.statistics import logrank_test, proportional_hazard_test
from scipy.interpolate import CubicSpline
from sklearn.metrics import brier_score_loss, roc_auc_score
from sksurv.metrics import concordance_index_ipcw

from lesionwise.evaluation.accuracy import Predictions, accuracy, calibration, decision_curve
from lesionwise.stats.added_value import restricted_cubic_spline
from lesionwise.stats.agreement import intraclass_correlation
from lesionwise.stats.curves import event_curve
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.regression import effects
from tests.stats.test_rank_ridge import yes_or_no
from tests.stats.test_survival import sample


def predictions_of(outcomes, risk, chance):
    is_high = risk > np.median(risk)
    return Predictions(None, outcomes, risk, is_high, risk, lambda days: np.outer(chance, np.ones(len(days))))


@pytest.mark.parametrize("seed", range(3))
def test_hazard_ratios_and_the_test_of_proportional_hazards(seed):
    values, outcomes = sample(seed, 150, 3, ties=False)
    terms = pd.DataFrame(values * [1, 10, 0.1], columns=list("abc"))
    frame = terms.assign(time=outcomes.time, event=outcomes.event)
    fitted = CoxPHFitter().fit(frame, "time", "event", fit_options={"precision": 1e-12, "r_precision": 1e-15})
    found = effects(terms, outcomes)
    expected = fitted.summary[["exp(coef)", "exp(coef) lower 95%", "exp(coef) upper 95%", "p"]]
    np.testing.assert_allclose(found[["ratio", "ci_low", "ci_high", "p_value"]], expected, rtol=1e-4)
    expected = proportional_hazard_test(fitted, frame, time_transform="rank").p_value
    np.testing.assert_allclose(found["proportional_hazards_p"], expected, rtol=1e-4)


def test_odds_ratios():
    values, _ = sample(0, 300, 3)
    outcomes = yes_or_no(values, 0)
    fitted = sm.Logit(outcomes.event, sm.add_constant(values)).fit(disp=0)
    expected = np.exp(np.column_stack([fitted.params, fitted.conf_int()]))[1:]
    np.testing.assert_allclose(
        effects(pd.DataFrame(values), outcomes)[["ratio", "ci_low", "ci_high"]], expected, rtol=1e-3
    )


def test_cumulative_incidence():
    _, plain = sample(0, 200, ties=False)
    competing = ~plain.event & (np.arange(200) % 3 > 0)
    curve = event_curve(Outcomes(plain.time, plain.event, "incidence", competing))["chance"]
    expected = AalenJohansenFitter(calculate_variance=False).fit(plain.time, plain.event + 2 * competing, 1)
    np.testing.assert_allclose(curve, expected.cumulative_density_.iloc[:, 0].asof(curve.index), atol=1e-12)
    assert curve.iloc[-1] < event_curve(plain)["chance"].iloc[-1] - 0.1


def test_the_auc_and_brier_score_of_a_yes_or_no():
    values, _ = sample(1, 200)
    outcomes, risk = yes_or_no(values, 1), values[:, 0].round(1)
    predictions = predictions_of(outcomes, risk, 1 / (1 + np.exp(-risk)))
    found = accuracy(predictions, outcomes)
    assert found["auc"] == pytest.approx(roc_auc_score(outcomes.event, risk))
    assert found["brier"] == pytest.approx(brier_score_loss(outcomes.event, 1 / (1 + np.exp(-risk))))
    highest = np.argsort(risk, kind="stable")[150:]
    assert calibration(predictions)["observed"].iloc[-1] == pytest.approx(outcomes.event[highest].mean())


def test_unos_c_and_the_log_rank_test():
    values, plain = sample(2, 300, ties=False)
    outcomes, risk = Outcomes(plain.time * 100, plain.event), values[:, 0]
    found = accuracy(predictions_of(outcomes, risk, np.full(300, 0.5)), outcomes)
    both = outcomes.structured()
    assert found["uno_c"] == pytest.approx(
        concordance_index_ipcw(both, both, risk, 365.25 * found["brier_up_to_years"])[0]
    )
    high, (time, event) = risk > np.median(risk), (outcomes.time, outcomes.event)
    assert found["log_rank_p"] == pytest.approx(
        logrank_test(time[high], time[~high], event[high], event[~high]).p_value
    )


def test_the_brier_score_with_a_competing_event_and_no_censoring():
    time, competing = np.linspace(30, 2500, 90), np.arange(90) % 3 == 0
    outcomes, chance = Outcomes(time, ~competing, "incidence", competing), np.linspace(0.9, 0.1, 90)
    days = np.linspace(30, 365.25 * 5, 50)
    by_day = [np.mean((chance - (~competing & (time <= day))) ** 2) for day in days]
    found = accuracy(predictions_of(outcomes, chance, chance), outcomes)
    assert found["integrated_brier"] == pytest.approx(np.trapezoid(by_day, days) / np.ptp(days))


def test_net_benefit_by_hand():
    outcomes = Outcomes.of(pd.DataFrame({"event": [1, 1, 1, 0, 0, 1, 0, 0, 0, 0]}))
    chance = np.array([0.9, 0.8, 0.6, 0.5, 0.3, 0.1, 0.1, 0.1, 0.1, 0.1])
    row = decision_curve(predictions_of(outcomes, chance, chance)).set_index("threshold").loc[0.2]
    # Five are treated, three of them rightly. At a threshold of one in five, a wrong one costs a quarter.
    assert (row["net_benefit"], row["net_benefit_treat_all"]) == pytest.approx((0.3 - 0.2 / 4, 0.4 - 0.6 / 4))


def test_the_spline_spans_what_scipys_natural_splines_do():
    values = sample(0, 200)[0][:, 0]
    knots = np.percentile(values, [5, 35, 65, 95])
    natural, inside = CubicSpline(knots, [1, -2, 0.5, 3], bc_type="natural"), values.clip(knots[0], knots[-1])
    curve = natural(inside) + natural(inside, 1) * (values - inside)
    basis = np.column_stack([np.ones(200), restricted_cubic_spline(values)])
    assert basis.shape[1] == 4
    np.testing.assert_allclose(basis @ np.linalg.lstsq(basis, curve)[0], curve, atol=1e-9)


def test_iccs_of_real_test_retest_scans(shared):
    features = pd.read_csv(shared / "data" / "tables" / "prostate_retest_features.csv.gz")
    expected = pd.read_csv(shared / "data" / "tables" / "prostate_retest_icc.csv.gz").dropna(subset="icc_2_1")
    assert len(expected) > 4000
    for roi, answers in expected.groupby("roi"):
        scans = features[features["roi"] == roi].sort_values(["patient_id", "scan"])
        scans = scans[scans["patient_id"].duplicated(keep=False)]
        values = scans[answers["feature"]].to_numpy().reshape(-1, 2, len(answers))
        np.testing.assert_allclose(intraclass_correlation(values), answers["icc_2_1"], atol=1e-5)
        with_gap = np.concatenate([values, np.where([[[True], [False]]], np.nan, values[:1])])
        np.testing.assert_allclose(intraclass_correlation(with_gap), answers["icc_2_1"], atol=1e-5)

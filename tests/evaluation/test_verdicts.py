"""Each rule that turns figures into an answer."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests

from benchmarks import added_value as benchmark
from lesionwise.evaluation.added_value import AddedValue
from lesionwise.evaluation.scores import Difference, Score
from lesionwise.evaluation.verdicts import CROSS_VALIDATION, HELD_OUT, Contest, Verdict, by_holm, not_tested
from lesionwise.stats.intervals import Estimate


def contest(c_index, gain, error=0.02):
    """With the usual standard error, a gain is shown from about 0.04."""
    own, difference = (Estimate(value, np.array([error]), 1000) for value in (c_index, gain))
    return Contest(
        "somewhere", "main", "size", Score(200, 100, own, {"size": Difference(difference, c_index - gain, 200)})
    )


def by_test(p_value, *contests, **within):
    p_values = {"": p_value} | within
    return Verdict("adds_to_size", list(contests), AddedValue(max(p_values.values()), 100, 50, 10, [], p_values))


WON, UNSURE, LOST = contest(0.7, 0.1), contest(0.7, 0.03), contest(0.6, -0.1)
AT_CHANCE, TINY, RULED_OUT = contest(0.52, 0.1), contest(0.7, 0.004, 0.001), contest(0.7, 0, 0.005)
UNSCORED = Contest("elsewhere", "main", "size", Score(3, 1, reason="too few"))


@pytest.mark.parametrize(
    ("cross_validated", "held_out", "answer"),
    [
        (WON, None, "Yes"),
        (contest(0.7, 0.043), None, "Yes"),
        (UNSURE, None, "Not shown"),
        (AT_CHANCE, None, "Not shown"),
        (contest(0.7, 0.009, 0.001), None, "No"),
        (contest(0.7, 0.011, 0.001), None, "Yes"),
        (RULED_OUT, None, "No"),
        (LOST, None, "No"),
        (WON, WON, "Yes"),
        (WON, UNSURE, "In part"),
        (WON, UNSCORED, "In part"),
        (WON, LOST, "No"),
        (UNSURE, WON, "Not shown"),
        (UNSCORED, WON, "Not tested"),
    ],
)
def test_a_cross_validated_gain(cross_validated, held_out, answer):
    contests = [replace(cross_validated, where=CROSS_VALIDATION)]
    contests += [replace(held_out, where=HELD_OUT)] if held_out else []
    assert Verdict.by_contests("beats_volume", contests).answer == answer


@pytest.mark.parametrize(
    ("cohorts", "answer"),
    [
        ([WON, WON], "Yes"),
        ([WON, UNSURE], "In part"),
        ([WON, UNSCORED], "In part"),
        ([WON, LOST], "No"),
        ([UNSURE], "Not shown"),
        ([UNSURE, RULED_OUT], "Not shown"),
        ([AT_CHANCE], "Not shown"),
        ([TINY], "No"),
        ([UNSURE, LOST], "No"),
        ([UNSCORED], "Not tested"),
    ],
)
def test_holding_elsewhere(cohorts, answer):
    assert Verdict.by_contests("holds_elsewhere", cohorts).answer == answer


@pytest.mark.parametrize(
    ("verdict", "answer"),
    [
        (by_test(0.03), "Yes"),
        (by_test(0.05), "Not shown"),
        (by_test(0.03, UNSURE), "Yes"),
        (by_test(0.03, WON, LOST), "In training only"),
        (by_test(0.03, replace(LOST, where=CROSS_VALIDATION)), "Yes"),
        (by_test(0.3, LOST), "Not shown"),
    ],
)
def test_a_global_test(verdict, answer):
    assert verdict.answer == answer


def test_a_yes_must_survive_each_scanner_factor():
    verdict = by_test(0.001, kernel=0.01, slice_thickness=0.4)
    assert verdict.answer == "Not shown"
    assert verdict.undone_by == "slice_thickness"
    ranked = Verdict.by_contests("holds_elsewhere", [replace(WON, conditions={"kernel": UNSURE})])
    assert ranked.answer == "Not shown"
    assert ranked.undone_by == "kernel"


@given(st.lists(st.floats(0.0002, 1), min_size=1, max_size=6))
def test_secondary_endpoints_get_holms_correction(p_values):
    endpoints = [[by_test(p_value)] for p_value in p_values] + [[not_tested("adds_to_size", "too few")]]
    by_holm(endpoints)
    verdicts = [verdict for (verdict,) in endpoints[:-1]]
    assert [verdict.p_value for verdict in verdicts] == pytest.approx(multipletests(p_values, method="holm")[1])
    assert [verdict.raw_p_value for verdict in verdicts] == p_values


def test_a_corrected_gain_needs_more():
    endpoints = [[Verdict.by_contests("holds_elsewhere", [own])] for own in (contest(0.7, 0.043), UNSURE)]
    by_holm(endpoints)
    assert endpoints[0][0].answer == "Not shown"


@pytest.mark.parametrize("yes_or_no", [False, True])
@pytest.mark.slow
def test_the_global_test_seldom_credits_size_to_radiomics(yes_or_no):
    """benchmarks/added_value.py runs 600 studies for each null."""
    said_yes = [
        benchmark.under_null(benchmark.synthetic, null, seed, yes_or_no=yes_or_no)
        for null in benchmark.NULLS
        for seed in range(24)
    ]
    assert np.mean(said_yes) <= 0.07


def test_the_global_test_finds_a_planted_effect():
    assert np.mean([benchmark.with_signal(benchmark.synthetic, 1, seed) for seed in range(30)]) >= 0.88

"""Each rule that turns figures into an answer, and the global test's error rate and power."""

import numpy as np
import pytest

from benchmarks import added_value as benchmark
from lesionwise.evaluation import verdicts
from lesionwise.evaluation.added_value import AddedValue
from lesionwise.evaluation.scores import Margin, Score
from lesionwise.stats.intervals import Estimate


def contest(c_index, gain, endpoints=1):
    """Both have a standard error of 0.02, so a gain is shown from about 0.04."""
    own, difference = (Estimate(value, np.array([0.02]), 1000) for value in (c_index, gain))
    score = Score(200, 100, own, {"size": difference}, {"size": Margin(difference, c_index - gain, 200)})
    return verdicts.Contest("somewhere", "main", "size", score, endpoints)


WON, LEVEL, LOST = contest(0.7, 0.1), contest(0.7, 0.03), contest(0.6, -0.1)
AT_CHANCE = contest(0.52, 0.1)
UNSCORED = verdicts.Contest("elsewhere", "main", "size", Score(3, 1, reason="too few"))


@pytest.mark.parametrize(
    ("cross_validated", "held_out", "answer"),
    [
        (WON, None, "Yes"),
        (LEVEL, None, "No"),
        (AT_CHANCE, None, "No"),
        (WON, WON, "Yes"),
        (WON, LEVEL, "In part"),
        (WON, UNSCORED, "In part"),
        (WON, LOST, "No"),
        (LEVEL, WON, "No"),
        (UNSCORED, WON, "Not tested"),
        (contest(0.7, 0.043), None, "Yes"),
        (contest(0.7, 0.043, endpoints=2), None, "No"),
    ],
)
def test_a_cross_validated_gain(cross_validated, held_out, answer):
    assert verdicts.by_cross_validation("beats_volume", cross_validated, held_out).answer == answer


@pytest.mark.parametrize(
    ("cohorts", "answer"),
    [
        ([WON, WON], "Yes"),
        ([WON, LOST], "In part"),
        ([WON, UNSCORED], "In part"),
        ([LEVEL], "In part"),
        ([LEVEL, LOST], "No"),
        ([AT_CHANCE], "No"),
        ([UNSCORED], "Not tested"),
    ],
)
def test_holding_elsewhere(cohorts, answer):
    assert verdicts.holds_elsewhere(cohorts).answer == answer


@pytest.mark.parametrize(("endpoints", "expected"), [(1, ("Yes", 0.03)), (2, ("No", 0.06)), (40, ("No", 1))])
def test_secondary_endpoints_share_the_five_percent(endpoints, expected):
    verdict = verdicts.by_global_test("adds_to_size", AddedValue(0.03, 100, 50, 10, []), endpoints)
    assert (verdict.answer, verdict.p_value) == expected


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

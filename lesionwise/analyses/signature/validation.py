"""The frozen signature beside volume and stage, in each cohort."""

import numpy as np
import pandas as pd
from scipy import stats

from lesionwise.cohort.admission import Cohort
from lesionwise.evaluation.baselines import VOLUME, baseline, joined
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.scores import Evaluation, shuffled
from lesionwise.evaluation.verdicts import (
    NO_CONTROL,
    QUESTIONS,
    Contest,
    Verdict,
    holds_elsewhere,
    in_every_cohort,
    not_tested,
    unscored,
)
from lesionwise.models.specs import ModelSpec
from lesionwise.stats.curves import log_rank
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools

SIGNATURE = "signature"
COLUMNS = [
    *("cohort", "model", "n_patients", "n_events", "c_index", "ci_low", "ci_high", "in_sample"),
    *(f"delta_{rival}{end}" for rival in ("volume", "stage", "shuffled") for end in ("", "_low", "_high")),
    "reason",
]
SCREEN_FALSE_DISCOVERY_RATE = 0.1
_RIVALS = {
    SIGNATURE: {"volume": "volume", "stage": "stage", "shuffled": shuffled(SIGNATURE)},
    "signature_plus_volume": {"volume": "volume"},
    "signature_plus_stage": {"stage": "stage"},
}


def with_rivals(signature: ModelSpec, data: ModelData) -> list[ModelSpec]:
    rivals = [baseline(VOLUME, "volume")]
    if data.patients.stages:
        rivals.append(baseline("stage"))
    return [signature, *(spec for rival in rivals for spec in (rival, joined(signature, rival)))]


def concordance_table(evaluation: Evaluation, among: Bools) -> pd.DataFrame:
    """Every model, among the patients whom the signature scores."""
    has_control = evaluation.data.has_control[among].any()
    names = list(evaluation.results) if has_control else evaluation.models
    return pd.DataFrame([{"model": name} | evaluation.score(name, among, _RIVALS.get(name)).row() for name in names])


def judge_signature(evaluation: Evaluation, validation: list[tuple[Cohort, str]], endpoints: int) -> list[Verdict]:
    """`validation` has each validation cohort, with the reason if it could not be scored."""
    if not validation:
        reason = "there is no validation cohort, and in-sample figures cannot tell"
        return [not_tested(question, reason) for question in QUESTIONS]

    def contests(model: str, rival: str) -> list[Contest]:
        by_cohort = []
        for cohort, reason in validation:
            members = (evaluation.data.cohorts == cohort.name) & evaluation.scored(SIGNATURE)
            contest = Contest(cohort.name, model, rival, evaluation.score(model, members, {rival: rival}), endpoints)
            by_cohort.append(unscored(cohort, model, rival, reason) if reason else contest)
        return by_cohort

    clinical = not_tested("adds_to_clinical", "the training cohort has no `stage` column")
    if "stage" in evaluation.specs:
        clinical = in_every_cohort("adds_to_clinical", contests("signature_plus_stage", "stage"))
    control = not_tested("beats_shuffled", NO_CONTROL)
    if evaluation.data.shuffled is not None:
        control = in_every_cohort("beats_shuffled", contests(SIGNATURE, shuffled(SIGNATURE)))
    return [
        in_every_cohort("adds_to_size", contests("signature_plus_volume", "volume")),
        in_every_cohort("beats_volume", contests(SIGNATURE, "volume")),
        clinical,
        control,
        holds_elsewhere(contests(SIGNATURE, "volume")),
    ]


def screen_features(training: pd.DataFrame, features: pd.DataFrame, outcomes: Outcomes) -> pd.DataFrame:
    """Every feature split at its training median, with the false discovery rate controlled within the cohort."""
    if outcomes.is_yes_or_no:  # the test is for times
        return pd.DataFrame()
    features = features.dropna(axis=1)
    medians = training.median().reindex(features.columns).dropna()
    p_values = log_rank(outcomes, (features[medians.index] > medians).to_numpy())
    # A feature that does not split this cohort was still tried.
    rates = stats.false_discovery_control(np.nan_to_num(p_values, nan=1))
    return pd.DataFrame(
        {
            "feature": medians.index,
            "training_median": medians.to_numpy(),
            "p_value": p_values,
            "fdr": rates,
            "significant": rates <= SCREEN_FALSE_DISCOVERY_RATE,
        }
    )

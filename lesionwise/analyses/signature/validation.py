"""The frozen signature beside volume and stage, in each cohort."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from lesionwise.cohort.admission import Cohort
from lesionwise.evaluation.baselines import VOLUME, baseline, joined, size_baselines, size_models
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.scores import Evaluation, shuffled
from lesionwise.evaluation.verdicts import NO_CONTROL, QUESTIONS, Contest, Question, Verdict, not_tested, unscored
from lesionwise.models.specs import ModelSpec
from lesionwise.stats.curves import log_rank
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools

SIGNATURE = "signature"
COLUMNS = [
    *("cohort", "model", "n_patients", "n_events", "c_index", "ci_low", "ci_high", "in_sample"),
    *(f"delta_{rival}{end}" for rival in ("volume", "stage", "shuffled") for end in ("", "_low", "_high")),
    "reason",
    "reversed",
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
    return [signature, *(spec for rival in rivals for spec in (rival, joined(signature, rival))), *other_sizes(data)]


def other_sizes(data: ModelData) -> list[ModelSpec]:
    """A signature with a shape feature can beat volume by measuring size otherwise. A yes must beat these too."""
    singly = [replace(spec, is_hidden=True) for spec in size_baselines(data.patients) if spec.name != VOLUME]
    return [*singly, size_models(baseline(VOLUME))[-1]]


def concordance_table(evaluation: Evaluation, among: Bools) -> pd.DataFrame:
    """Every model, among the patients whom the signature scores."""
    has_control = evaluation.data.has_control[among].any()
    names = evaluation.models + [shuffled(SIGNATURE)] * bool(has_control and shuffled(SIGNATURE) in evaluation.results)
    return pd.DataFrame([{"model": name} | evaluation.score(name, among, _RIVALS.get(name)).row() for name in names])


def judge_signature(evaluation: Evaluation, validation: list[tuple[Cohort, str]]) -> list[Verdict]:
    """`validation` has each validation cohort, with the reason if it could not be scored."""
    if not validation:
        reason = "there is no validation cohort, and in-sample figures cannot tell"
        return [not_tested(question, reason) for question in QUESTIONS if question != "holds_across_sites"]

    def verdict(question: Question, model: str, rival: str) -> Verdict:
        contests = []
        for cohort, reason in validation:
            members = (evaluation.data.cohorts == cohort.name) & evaluation.scored(SIGNATURE)
            also = [name for name, spec in evaluation.specs.items() if spec.is_hidden and rival == "volume"]
            contest = Contest.of(evaluation, members, cohort.name, model, [rival], also)
            contests.append(unscored(cohort, model, rival, reason) if reason else contest)
        return Verdict.by_contests(question, contests)

    clinical = not_tested("adds_to_clinical", "the training cohort has no stage")
    if "stage" in evaluation.specs:
        clinical = verdict("adds_to_clinical", "signature_plus_stage", "stage")
    control = not_tested("beats_shuffled", NO_CONTROL)
    if evaluation.data.shuffled is not None:
        control = verdict("beats_shuffled", SIGNATURE, shuffled(SIGNATURE))
    return [
        verdict("adds_to_size", "signature_plus_volume", "volume"),
        verdict("beats_volume", SIGNATURE, "volume"),
        clinical,
        control,
        verdict("holds_elsewhere", SIGNATURE, "volume"),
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

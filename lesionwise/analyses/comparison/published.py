"""The procedure of Geady et al. 2024 as their text gives it. Every score here is in-sample."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from lesionwise.analyses.comparison.design import Subgroup, paper_selection
from lesionwise.errors import FitError
from lesionwise.evaluation.data import ModelData
from lesionwise.models.specs import ModelSpec
from lesionwise.models.steps import apply
from lesionwise.stats.concordance import concordance_index
from lesionwise.stats.cox import linear_risk
from lesionwise.stats.outcomes import Outcomes, stratified_folds
from lesionwise.stats.regression import fit_linear
from lesionwise.study import Aggregation
from lesionwise.support.arrays import Floats
from lesionwise.support.executor import Executor
from lesionwise.support.hashing import seed_from

BOOTSTRAPS = 100


@dataclass(frozen=True)
class Trial:
    spec: ModelSpec
    members: list[int]
    shuffled_outcomes: bool


@dataclass(frozen=True)
class InSample:
    bootstraps: list[float]
    test_refit: float | None = None
    failure: str = ""


def published_protocol(
    data: ModelData, subgroups: Sequence[Subgroup], settings: Aggregation, executor: Executor
) -> pd.DataFrame:
    """Each method with the real outcomes and, beside it, with outcomes shuffled among the patients."""
    trials = []
    for subgroup in subgroups:
        for spec in subgroup.specs:
            if spec.is_radiomic and not (spec.candidates or spec.same_as):
                members = data.training & data.subgroup(subgroup.min_lesions) & spec.covers(data.patients)
                as_published = replace(spec, learner="ridge_cox", selection=paper_selection(settings), size_terms=())
                trials += [Trial(as_published, np.flatnonzero(members).tolist(), flag) for flag in (False, True)]
    rows = []
    previous: dict[tuple[str, bool], list[float]] = {}  # the scores of the subgroup before
    for trial, result in zip(trials, executor.map_shared(run_trial, data, trials), strict=True):
        key, scores = (trial.spec.name, trial.shuffled_outcomes), result.bootstraps
        median, low, high = np.percentile(scores, [50, 2.5, 97.5]) if scores else [np.nan] * 3
        ks_p = ks_2samp(previous[key], scores).pvalue if scores and previous.get(key) else np.nan
        rows.append(
            {
                "min_lesions": trial.spec.min_lesions,
                "method": trial.spec.name,
                "outcomes": "shuffled" if trial.shuffled_outcomes else "real",
                "scoring": "in-sample",
                "n_patients": len(trial.members),
                "bootstrap_median": median,
                "bootstrap_low": low,
                "bootstrap_high": high,
                "test_refit": np.nan if result.test_refit is None else result.test_refit,
                "ks_p_previous_subgroup": ks_p,
                "reason": result.failure,
            }
        )
        previous[key] = scores
    return pd.DataFrame(rows)


def run_trial(data: ModelData, trial: Trial) -> InSample:
    members = np.array(trial.members, int)
    patients, outcomes = data.patients[members], data.outcomes[members]
    if reason := outcomes.shortfall:
        return InSample([], failure=reason)
    seed = seed_from(trial.spec.seed, trial.spec.min_lesions, "published")
    rng = np.random.default_rng(seed)
    outcomes = outcomes[rng.permutation(len(outcomes))] if trial.shuffled_outcomes else outcomes
    test = stratified_folds(5, seed, patients.counts) == 0
    try:
        fitted = trial.spec.fit(patients[~test], outcomes[~test])
        values = apply({name: step for name, step in fitted.steps.items() if name != "learn"}, patients).values
        penalty = fitted.step("learn").penalty_
    except FitError as error:
        return InSample([], failure=str(error))
    train = np.flatnonzero(~test)
    samples = [rng.choice(train, len(train) // 2) for _ in range(BOOTSTRAPS)]
    scores = [_on_itself(values[sample], outcomes[sample], penalty) for sample in samples]
    failed = f"{scores.count(None)} of {BOOTSTRAPS} bootstrap fits failed" if None in scores else ""
    return InSample([s for s in scores if s is not None], _on_itself(values[test], outcomes[test], penalty), failed)


def _on_itself(values: Floats, outcomes: Outcomes, penalty: float) -> float | None:
    with suppress(FitError):
        index = concordance_index(outcomes, linear_risk(values, fit_linear(values, outcomes, penalty)))
        return None if np.isnan(index) else index
    return None

"""The procedure of Geady et al. 2024 as their text gives it. Every score here is in-sample."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from lesionwise.aggregation.design import too_few
from lesionwise.aggregation.folds import Data, Runner, Subgroup
from lesionwise.aggregation.pipeline import fit_method
from lesionwise.errors import FitError
from lesionwise.pooling.methods import METHODS, RADIOMIC
from lesionwise.stats.concordance import concordance_index
from lesionwise.stats.cox import fit_cox, linear_risk
from lesionwise.stats.outcomes import Outcomes, stratified_folds
from lesionwise.support.arrays import Bools, Floats
from lesionwise.support.hashing import seed_from

BOOTSTRAPS = 100
COLUMNS = [
    *("min_lesions", "method", "outcomes", "scoring", "n_patients", "bootstrap_median", "bootstrap_low"),
    *("bootstrap_high", "test_refit", "ks_p_previous_subgroup", "reason"),
]


@dataclass(frozen=True)
class Trial:
    min_lesions: int
    method: str
    members: list[int]
    shuffled_outcomes: bool


@dataclass(frozen=True)
class InSample:
    bootstraps: list[float]
    test_refit: float | None = None
    failure: str = ""


def published_protocol(data: Data, subgroups: Sequence[Subgroup], training: Bools, run: Runner) -> pd.DataFrame:
    """Each method with the real outcomes and, beside it, with outcomes shuffled among the patients."""
    trials = [
        Trial(
            subgroup.min_lesions,
            method,
            np.flatnonzero(members & METHODS[method].covers(data.patients)).tolist(),
            shuffled,
        )
        for subgroup in subgroups
        for members in [training & data.in_subgroup(subgroup.min_lesions, training)]
        for method in subgroup.methods
        if method in RADIOMIC
        for shuffled in (False, True)
    ]
    rows, previous = [], dict[tuple[str, bool], list[float]]()
    for trial, result in zip(trials, run(run_trial, data, trials), strict=True):
        key, scores = (trial.method, trial.shuffled_outcomes), result.bootstraps
        spread = np.percentile(scores, [50, 2.5, 97.5]) if scores else [np.nan] * 3
        p_value = ks_2samp(previous[key], scores).pvalue if scores and previous.get(key) else np.nan
        previous[key] = scores
        outcomes = "shuffled" if trial.shuffled_outcomes else "real"
        rows.append(
            (
                trial.min_lesions,
                trial.method,
                outcomes,
                "in-sample",
                len(trial.members),
                *spread,
                result.test_refit,
                p_value,
                result.failure,
            )
        )
    return pd.DataFrame(rows, columns=COLUMNS).astype({"test_refit": float})


def run_trial(data: Data, trial: Trial) -> InSample:
    members = np.array(trial.members, int)
    patients, outcomes = data.patients[members], data.outcomes[members]
    if reason := too_few(outcomes):
        return InSample([], failure=reason)
    seed = seed_from(data.recipe.seed, trial.min_lesions, "published")
    rng = np.random.default_rng(seed)
    outcomes = outcomes[rng.permutation(len(outcomes))] if trial.shuffled_outcomes else outcomes
    test = stratified_folds(5, seed, patients.counts) == 0
    try:
        recipe = replace(data.recipe, min_lesions=trial.min_lesions, learner="ridge_cox")
        pipeline = fit_method(trial.method, patients[~test], outcomes[~test], recipe)
        values, penalty = pipeline[:-1].transform(patients).values, pipeline["learn"].penalty_
    except FitError as error:
        return InSample([], failure=str(error))
    train = np.flatnonzero(~test)
    samples = [rng.choice(train, len(train) // 2) for _ in range(BOOTSTRAPS)]
    scores = [_on_itself(values[sample], outcomes[sample], penalty) for sample in samples]
    failed = f"{scores.count(None)} of {BOOTSTRAPS} bootstrap fits failed" if None in scores else ""
    return InSample([s for s in scores if s is not None], _on_itself(values[test], outcomes[test], penalty), failed)


def _on_itself(values: Floats, outcomes: Outcomes, penalty: float) -> float | None:
    with suppress(FitError):
        index = concordance_index(outcomes, linear_risk(values, fit_cox(values, outcomes, penalty)))
        return None if np.isnan(index) else index
    return None

"""One fold: fit every model on one part of the patients and score the other. The unit of parallel work."""

from dataclasses import dataclass, field, replace

import numpy as np

from lesionwise.errors import FitError
from lesionwise.evaluation.data import Data
from lesionwise.evaluation.splits import Fold
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import Outcomes
from lesionwise.survival.specs import Fitted, ModelSpec


@dataclass(frozen=True)
class FoldJob:
    specs: list[ModelSpec]
    fold: Fold
    shuffled: bool = False


@dataclass(frozen=True)
class FoldScores:
    """What one model gave on one fold."""

    risks: list[float | None] = field(default_factory=list)
    selected: list[str] = field(default_factory=list)  # features, or for a choice among models the one chosen
    failure: str = ""


def fit_all(specs: list[ModelSpec], patients: Patients, outcomes: Outcomes) -> dict[str, Fitted | FitError]:
    fitted: dict[str, Fitted | FitError] = {}
    done: dict[ModelSpec, Fitted] = {}  # a chosen candidate has usually been fitted already
    for spec in specs:
        try:
            chosen = spec.best_candidate(patients, outcomes) if spec.candidates else spec
            chosen = replace(chosen, covariates=spec.covariates)
            if chosen not in done:
                done[chosen] = chosen.fit(patients, outcomes)
            fitted[spec.name] = done[chosen]
        except FitError as error:
            fitted[spec.name] = error
    return fitted


def score_fold(data: Data, job: FoldJob) -> dict[str, FoldScores]:
    """Nothing about the test patients is looked at until every model is fitted."""
    patients, train = data.control if job.shuffled else data.patients, np.array(job.fold.train)
    fitted = fit_all(job.specs, patients[train], data.outcomes[train])
    held_out = patients[np.array(job.fold.test)]
    return {spec.name: _scores(spec, fitted[spec.name], held_out) for spec in job.specs}


def _scores(spec: ModelSpec, fitted: Fitted | FitError, held_out: Patients) -> FoldScores:
    if isinstance(fitted, FitError):
        return FoldScores(failure=str(fitted))
    try:
        risks = [None if np.isnan(risk) else risk for risk in fitted.risk(held_out).tolist()]
    except FitError as error:
        return FoldScores(failure=str(error))
    if spec.candidates and not spec.covariates:
        return FoldScores(risks, [fitted.spec.name])
    return FoldScores(risks, fitted.terms if fitted.step("mrmr") else [])

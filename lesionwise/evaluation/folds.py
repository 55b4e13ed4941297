"""Who trains a model and who is scored by it. One fold is the unit of parallel work."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from lesionwise.errors import FitError
from lesionwise.evaluation.data import ModelData
from lesionwise.models.calibration import Forecast
from lesionwise.models.explanation import Importance, importance
from lesionwise.models.learners import LinearLearner
from lesionwise.models.specs import Fitted, ModelSpec, assign_folds
from lesionwise.models.steps import apply
from lesionwise.models.training import calibrate
from lesionwise.pooling.patients import Patients
from lesionwise.stats.intervals import CROSS_VALIDATION_WIDENING
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools
from lesionwise.support.hashing import seed_from

FOLDS = 5


@dataclass(frozen=True)
class Fold:
    """Positions among the data's patients."""

    train: list[int]
    test: list[int]
    is_final: bool = False  # whether its models are those that are saved, and so score only whom a model file would


@dataclass(frozen=True)
class Split:
    folds: list[Fold]  # none, if there are too few patients to learn from
    training: Bools
    widening: float = 1  # of its intervals


def cross_validation(data: ModelData, members: Bools, repeats: int, *seed: int) -> Split:
    patients, outcomes, positions = data.patients[members], data.outcomes[members], np.flatnonzero(members)
    folds = []
    for repeat in range(0 if outcomes.shortfall else repeats):
        assigned = assign_folds(patients, outcomes, FOLDS, seed_from(*seed, repeat))
        folds += [Fold(positions[assigned != k].tolist(), positions[assigned == k].tolist()) for k in range(FOLDS)]
    return Split(folds, members, CROSS_VALIDATION_WIDENING)


def fit_once(data: ModelData, training: Bools, scored: Bools) -> Split:
    if data.outcomes[training].shortfall or not scored.any():
        return Split([], training)
    return Split([Fold(np.flatnonzero(training).tolist(), np.flatnonzero(scored).tolist(), is_final=True)], training)


def leave_sites_out(data: ModelData, members: Bools) -> tuple[Split, dict[str, Bools]]:
    """With each site's patients, by name. Sites too small for an estimate share one name, and up to five folds."""
    positions, names = np.flatnonzero(members), data.outcomes.site_of_each
    sites = [positions[own] for own in data.outcomes[members].by_site()]
    large = [own for own in sites if not data.outcomes[own].shortfall]
    small = [own for own in sites if data.outcomes[own].shortfall]
    named = {names[own[0]] or "unknown": own for own in large}
    if small:
        named[(names[small[0][0]] or "unknown") if len(small) == 1 else f"{len(small)} smaller sites"] = np.concatenate(
            small
        )
    left_out = [*large, *(np.concatenate(small[k::FOLDS]) for k in range(min(FOLDS, len(small))))]
    folds = [Fold(np.setdiff1d(positions, own).tolist(), own.tolist()) for own in left_out]
    folds = [fold for fold in folds if not data.outcomes[np.array(fold.train, int)].shortfall]
    return Split(folds, members), {name: np.isin(np.arange(len(members)), own) for name, own in named.items()}


@dataclass(frozen=True)
class FoldJob:
    specs: list[ModelSpec]
    fold: Fold
    shuffled: bool = False
    forecasts: tuple[str, ...] = ()  # the models whose predicted chances are wanted too


@dataclass(frozen=True)
class FoldScores:
    """What one model gave on one fold."""

    risks: list[float | None] = field(default_factory=list)
    selected: list[str] = field(default_factory=list)  # features, or for a choice among models the one chosen
    volume_filter: tuple[int, int] | None = None  # how many features it saw, and how many it dropped
    forecast: Forecast | None = None  # for those test patients who have a risk
    importance: dict[str, Importance] = field(default_factory=dict)  # of each term of the main model
    failure: str = ""


def fit_all(specs: list[ModelSpec], patients: Patients, outcomes: Outcomes) -> dict[str, Fitted | FitError]:
    fitted: dict[str, Fitted | FitError] = {}
    fit = cache(lambda spec: spec.fit(patients, outcomes))  # a candidate is usually a model in its own right too
    for spec in specs:
        try:
            fitted[spec.name] = spec.fit_best(patients, outcomes, fit) if spec.candidates else fit(spec)
        except FitError as error:
            fitted[spec.name] = error
    return fitted


def score_fold(data: ModelData, job: FoldJob) -> dict[str, FoldScores]:
    """The test patients are only ever scored."""
    patients = data.control if job.shuffled else data.patients
    train = np.array(job.fold.train)
    training, outcomes = patients[train], data.outcomes[train]
    held_out = patients[np.array(job.fold.test)]
    scores = {}
    for spec, fitted in zip(job.specs, fit_all(job.specs, training, outcomes).values(), strict=True):
        try:
            if isinstance(fitted, FitError):
                raise fitted
            risk, forecast = fitted.risk(held_out), None
            if job.fold.is_final:
                risk[~fitted.may_score(held_out, training)] = np.nan
            if spec.name in job.forecasts and (scored := ~np.isnan(risk)).any():
                sites = data.outcomes[np.array(job.fold.test)[scored]].site_of_each
                forecast = calibrate(fitted, training, outcomes).forecast(held_out[scored], sites)
        except FitError as error:
            scores[spec.name] = FoldScores(failure=str(error))
        else:
            risks = [None if np.isnan(value) else value for value in risk.tolist()]
            terms = _importance(fitted, training, outcomes) if spec.is_main and spec.name in job.forecasts else {}
            scores[spec.name] = FoldScores(
                risks, _selected(spec, fitted), _volume_filter(spec, fitted), forecast, terms
            )
    return scores


def _importance(fitted: Fitted, training: Patients, outcomes: Outcomes) -> dict[str, Importance]:
    if not isinstance(learner := fitted.step("learn"), LinearLearner):
        return {}
    standardised = apply(dict(list(fitted.steps.items())[:-1]), training[fitted.learned_from])
    return importance(standardised, learner.weights_, outcomes[fitted.learned_from])


def _selected(spec: ModelSpec, fitted: Fitted) -> list[str]:
    if spec.candidates:
        return [fitted.spec.name]
    return fitted.terms if fitted.step("mrmr") else []


def _volume_filter(spec: ModelSpec, fitted: Fitted) -> tuple[int, int] | None:
    step = fitted.step("not_volume")
    return (step.seen_, step.dropped_) if step and not spec.candidates else None

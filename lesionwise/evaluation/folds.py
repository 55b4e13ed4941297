"""One fold: fit every model on one part of the patients and score the other. The unit of parallel work."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from lesionwise.errors import FitError
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.splits import Fold
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import Outcomes
from lesionwise.survival.calibration import Forecast
from lesionwise.survival.specs import Fitted, ModelSpec
from lesionwise.survival.training import calibrate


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
            if spec.name in job.forecasts and (scored := ~np.isnan(risk)).any():
                forecast = calibrate(fitted, training, outcomes).forecast(held_out[scored])
        except FitError as error:
            scores[spec.name] = FoldScores(failure=str(error))
        else:
            risks = [None if np.isnan(value) else value for value in risk.tolist()]
            scores[spec.name] = FoldScores(risks, _selected(spec, fitted), _volume_filter(spec, fitted), forecast)
    return scores


def _selected(spec: ModelSpec, fitted: Fitted) -> list[str]:
    if spec.candidates:
        return [fitted.spec.name]
    return fitted.terms if fitted.step("mrmr") else []


def _volume_filter(spec: ModelSpec, fitted: Fitted) -> tuple[int, int] | None:
    step = fitted.step("not_volume")
    return (step.seen_, step.dropped_) if step and not spec.candidates else None

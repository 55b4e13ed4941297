"""A fitted model as plain numbers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field, InstanceOf, model_validator

from lesionwise.cohort.clinical import Levels
from lesionwise.errors import counted
from lesionwise.models.calibration import Calibration, Forecast, Stored
from lesionwise.models.combat import ComBat
from lesionwise.models.learners import Learner, LinearLearner
from lesionwise.models.specs import Fitted
from lesionwise.models.steps import LesionScaler, Pool, covariate_terms, fillable, medians, size_terms
from lesionwise.models.training import Trained
from lesionwise.pooling.methods import METHODS, Method
from lesionwise.pooling.patients import Patients, Rows
from lesionwise.stats.cox import linear_risk
from lesionwise.stats.ranks import normal_scores
from lesionwise.support.arrays import Floats


class Scaled(Stored):
    name: str
    mean: float
    scale: Annotated[float, Field(gt=0)]


class Term(Scaled):
    weight: float  # for each unit of (value - mean) / scale
    training_low: float
    training_high: float
    training_sd: float | None = None  # where it is not `scale`
    knots: list[float] | None = None  # training values at the model's `knot_ranks`, if the value is its normal score
    fill: float | None = None  # the training median, if training had gaps here


class Adjustment(Stored):
    """One batch's ComBat: gain * value + offset, for each of the model's `lesion_features`."""

    gain: list[float]
    offset: list[float]


class FrozenModel(Calibration):
    method: str
    min_lesions: Annotated[int, Field(ge=1)]
    seed: int
    lesion_features: list[str]  # all that a new patient's lesions must have
    combat: dict[str, Adjustment] = Field(default_factory=dict)
    lesion_scaling: list[Scaled] = Field(default_factory=list)
    terms: Annotated[list[Term], Field(min_length=1)]
    knot_ranks: list[int] = Field(default_factory=list)
    covariates: Levels = Field(default_factory=dict)
    penalty: float
    competing: "FrozenModel | None" = None  # of the competing event
    # A model with either of these is not plain numbers, and lives in memory only.
    own_pooling: InstanceOf[Method] | None = Field(default=None, exclude=True)
    own_learner: InstanceOf[Learner] | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _has_a_method(self) -> Self:
        if self.method not in METHODS and not self.own_pooling:
            raise ValueError(f"unknown method {self.method!r}")
        return self

    @classmethod
    def freeze(cls, trained: Trained, patients: Patients) -> Self:
        """`patients` are those that the model was given to fit."""
        fitted = trained.fitted
        terms = _terms(fitted, patients[fitted.learned_from])
        lesion_scaling = _lesion_scaling(fitted.step("lesion_scale"))
        used = {column.name for column in (*terms, *lesion_scaling)}
        used |= {patients.features.volume, *(name.rpartition("@")[0] for name in used)}
        pooling, learner, ranking = fitted.spec.pooling, fitted.step("learn"), fitted.step("rank")
        own_pooling = None if isinstance(pooling, str) else pooling
        needed = [name for name in patients.features.names if name in used or own_pooling]
        return cls(
            method=pooling if isinstance(pooling, str) else fitted.spec.name,
            own_pooling=own_pooling,
            own_learner=None if isinstance(learner, LinearLearner) else learner,
            min_lesions=fitted.spec.min_lesions,
            seed=fitted.spec.seed,
            lesion_features=needed,
            combat=_adjustments(fitted.step("combat"), needed),
            lesion_scaling=lesion_scaling,
            terms=terms,
            knot_ranks=ranking.ranks_.tolist() if ranking else [],
            covariates=fitted.levels,
            penalty=getattr(learner, "penalty_", 0),
            competing=cls.freeze(trained.competing, patients) if trained.competing else None,
            **dict(trained.calibration),
        )

    @property
    def pooling(self) -> Method:
        return self.own_pooling or METHODS[self.method]

    @property
    def needed_features(self) -> list[str]:
        return list(dict.fromkeys([*self.lesion_features, *(self.competing.lesion_features if self.competing else ())]))

    def rows(self, patients: Patients) -> Rows:
        """The terms in their own units, with their gaps. The method must cover every patient."""
        patients = patients.with_features(self.lesion_features)
        if self.combat:
            gains = np.array([batch.gain for batch in self.combat.values()])
            offsets = np.array([batch.offset for batch in self.combat.values()])
            patients = ComBat.restored(list(self.combat), gains, offsets).transform(patients)
        if self.lesion_scaling:
            patients = LesionScaler.restored(*_parts(self.lesion_scaling)).transform(patients)
        rows = Pool(self.pooling, self.min_lesions).transform(patients)
        rows = rows.plus(size_terms(patients) | covariate_terms(patients, self.covariates))
        position = {name: index for index, name in enumerate(rows.names)}
        columns = [position[term.name] for term in self.terms]
        return Rows(patients, rows.values[:, columns], rows.names[columns])

    def risk(self, rows: Rows) -> Floats:
        """Each patient must be one whom the model can score."""
        if self.own_learner:
            return self.own_learner.transform(replace(rows, values=self.standardised(rows)))
        return linear_risk(self.standardised(rows), self.weights)

    @property
    def weights(self) -> Floats:
        return np.array([term.weight for term in self.terms])

    def standardised(self, rows: Rows) -> Floats:
        _, means, scales = _parts(self.terms)
        term_values = np.where(np.isnan(rows.values), np.array([term.fill for term in self.terms], float), rows.values)
        if knots := [term.knots for term in self.terms if term.knots]:  # these terms come first
            scores = normal_scores(term_values[:, : len(knots)], np.array(knots), np.array(self.knot_ranks))
            term_values = np.hstack([scores, term_values[:, len(knots) :]])
        return (term_values - means) / scales

    def __repr__(self) -> str:
        return f"<a model of {counted(len(self.terms), 'term')}, with lesions pooled as {self.method!r}>"

    __str__ = __repr__

    def forecast(self, patients: Patients, sites: list[str]) -> Forecast:
        competing = self.competing.forecast(patients, sites) if self.competing else None
        return Forecast(self.risk(self.rows(patients)).tolist(), self, sites, competing)

    def calibrated_as(self, forecast: Forecast) -> Self:
        competing = forecast.competing and (self.competing or self).calibrated_as(forecast.competing)
        return self.model_copy(update={**dict(forecast.calibration), "competing": competing})


def _terms(fitted: Fitted, training: Patients) -> list[Term]:
    rows, scaler, ranking = fitted.rows(training), fitted.step("scale"), fitted.step("rank")
    may_fill, fills = fillable(rows), medians(rows.values)
    rows = replace(rows, values=np.where(np.isnan(rows.values), fills, rows.values))
    columns = {
        "name": rows.names,
        "fill": [fill if may else None for fill, may in zip(fills, may_fill, strict=True)],
        "mean": scaler.mean_,
        "scale": scaler.scale_,
        "weight": getattr(fitted.step("learn"), "weights_", np.zeros(len(fills))),
        "training_low": rows.values.min(axis=0),
        "training_high": rows.values.max(axis=0),
    }
    terms = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if ranking:
        for term, knots, spread in zip(terms, ranking.knots_.tolist(), rows.free.std(axis=0), strict=False):
            term.update(knots=knots, training_sd=spread)
    return [Term(**term) for term in terms]


def _lesion_scaling(scaler: LesionScaler | None) -> list[Scaled]:
    if scaler is None:
        return []
    columns = zip(scaler.features_, scaler.mean_, scaler.scale_, strict=True)
    return [Scaled(name=name, mean=mean, scale=scale) for name, mean, scale in columns]


def _adjustments(combat: ComBat | None, features: list[str]) -> dict[str, Adjustment]:
    if combat is None:
        return {}
    columns = np.isin(combat.features_, features)
    return {
        batch: Adjustment(gain=gain[columns].tolist(), offset=offset[columns].tolist())
        for batch, gain, offset in zip(combat.batches_, combat.gain_, combat.offset_, strict=True)
    }


def _parts(columns: Sequence[Scaled]) -> tuple[list[str], Floats, Floats]:
    means, scales = np.array([(column.mean, column.scale) for column in columns]).T
    return [column.name for column in columns], means, scales

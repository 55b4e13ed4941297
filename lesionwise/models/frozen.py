"""A fitted linear model as plain numbers."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator

from lesionwise.models.calibration import Calibration, Forecast, Stored
from lesionwise.models.combat import ComBat
from lesionwise.models.specs import Fitted
from lesionwise.models.steps import LesionScaler, Pool, covariate_terms, size_terms
from lesionwise.models.training import Trained
from lesionwise.pooling.methods import METHODS, Method
from lesionwise.pooling.patients import Patients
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


class Adjustment(Stored):
    """One batch's ComBat: gain * value + offset, for each of the model's `lesion_features`."""

    gain: list[float]
    offset: list[float]


class LinearModel(Calibration):
    method: str
    min_lesions: Annotated[int, Field(ge=1)]
    seed: int
    lesion_features: list[str]  # all that a new patient's lesions must have
    combat: dict[str, Adjustment] = Field(default_factory=dict)
    lesion_scaling: list[Scaled] = Field(default_factory=list)
    terms: Annotated[list[Term], Field(min_length=1)]
    knot_ranks: list[int] = Field(default_factory=list)
    covariates: dict[str, list[str] | None] = Field(default_factory=dict)  # each one's levels, or None for a number
    penalty: float
    competing: "LinearModel | None" = None  # of the competing event

    @field_validator("method")
    @classmethod
    def _is_known(cls, method: str) -> str:
        if method not in METHODS:
            raise ValueError(f"unknown method {method!r}")
        return method

    @classmethod
    def freeze(cls, trained: Trained, patients: Patients) -> Self:
        """`patients` are those that the model was given to fit."""
        fitted = trained.fitted
        terms = _terms(fitted, patients[fitted.learned_from])
        lesion_scaling = _lesion_scaling(fitted.step("lesion_scale"))
        used = {column.name for column in (*terms, *lesion_scaling)}
        used |= {patients.features.volume, *(name.rpartition("@")[0] for name in used)}
        needed = [name for name in patients.features.names if name in used]
        ranking, covariates = fitted.step("rank"), fitted.step("covariates")
        return cls(
            method=str(fitted.spec.pooling),
            min_lesions=fitted.spec.min_lesions,
            seed=fitted.spec.seed,
            lesion_features=needed,
            combat=_adjustments(fitted.step("combat"), needed),
            lesion_scaling=lesion_scaling,
            terms=terms,
            knot_ranks=ranking.ranks_.tolist() if ranking else [],
            covariates=covariates.levels_ if covariates else {},
            penalty=fitted.step("learn").penalty_,
            competing=cls.freeze(trained.competing, patients) if trained.competing else None,
            **dict(trained.calibration),
        )

    @property
    def pooling(self) -> Method:
        return METHODS[self.method]

    @property
    def needed_features(self) -> list[str]:
        return list(dict.fromkeys([*self.lesion_features, *(self.competing.lesion_features if self.competing else ())]))

    def term_values(self, patients: Patients) -> Floats:
        """Patient x term, in their own units. The method must cover every patient."""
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
        return rows.values[:, [position[term.name] for term in self.terms]]

    def risk(self, term_values: Floats) -> Floats:
        _, means, scales = _parts(self.terms)
        if knots := [term.knots for term in self.terms if term.knots]:  # these terms come first
            scores = normal_scores(term_values[:, : len(knots)], np.array(knots), np.array(self.knot_ranks))
            term_values = np.hstack([scores, term_values[:, len(knots) :]])
        return linear_risk((term_values - means) / scales, np.array([term.weight for term in self.terms]))

    def forecast(self, patients: Patients) -> Forecast:
        """Each patient must be one whom the model can score."""
        competing = self.competing.forecast(patients) if self.competing else None
        return Forecast(self.risk(self.term_values(patients)).tolist(), self, competing)


def _terms(fitted: Fitted, training: Patients) -> list[Term]:
    rows, scaler, ranking = fitted.rows(training), fitted.step("scale"), fitted.step("rank")
    columns = {
        "name": rows.names,
        "mean": scaler.mean_,
        "scale": scaler.scale_,
        "weight": fitted.step("learn").weights_,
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

"""A fitted linear model as plain numbers."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator

from lesionwise.pooling.methods import METHODS
from lesionwise.pooling.patients import Patients
from lesionwise.stats.cox import linear_risk
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Floats
from lesionwise.survival.calibration import Calibration, Forecast, Stored, calibrate
from lesionwise.survival.combat import ComBat
from lesionwise.survival.specs import Fitted
from lesionwise.survival.steps import LesionScaler, Pool


class Scaled(Stored):
    name: str
    mean: float
    scale: Annotated[float, Field(gt=0)]


class Term(Scaled):
    weight: float  # for each unit of (value - mean) / scale
    training_low: float
    training_high: float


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
    penalty: float

    @field_validator("method")
    @classmethod
    def _is_known(cls, method: str) -> str:
        if method not in METHODS:
            raise ValueError(f"unknown method {method!r}")
        return method

    @classmethod
    def freeze(cls, fitted: Fitted, patients: Patients, outcomes: Outcomes) -> Self:
        """`patients` are those that the model was given to fit."""
        terms, lesion_scaling = (
            _terms(fitted, patients[fitted.learned_from]),
            _lesion_scaling(fitted.step("lesion_scale")),
        )
        used = {patients.features.volume, *(column.name.partition("@")[0] for column in (*terms, *lesion_scaling))}
        needed = [name for name in patients.features.names if name in used]
        return cls(
            method=fitted.spec.pooling,
            min_lesions=fitted.spec.min_lesions,
            seed=fitted.spec.seed,
            lesion_features=needed,
            combat=_adjustments(fitted.step("combat"), needed),
            lesion_scaling=lesion_scaling,
            terms=terms,
            penalty=fitted.step("learn").penalty_,
            **dict(calibrate(fitted, patients, outcomes)),
        )

    def term_values(self, patients: Patients) -> Floats:
        """Patient x term, before scaling. The method must cover every patient."""
        patients = patients.with_features(self.lesion_features)
        if self.combat:
            gains = np.array([batch.gain for batch in self.combat.values()])
            offsets = np.array([batch.offset for batch in self.combat.values()])
            patients = ComBat.restored(list(self.combat), gains, offsets).transform(patients)
        if self.lesion_scaling:
            patients = LesionScaler.restored(*_parts(self.lesion_scaling)).transform(patients)
        rows = Pool(METHODS[self.method], self.min_lesions).transform(patients)
        position = {name: index for index, name in enumerate(rows.names)}
        return rows.values[:, [position[term.name] for term in self.terms]]

    def risk(self, term_values: Floats) -> Floats:
        _, means, scales = _parts(self.terms)
        return linear_risk((term_values - means) / scales, np.array([term.weight for term in self.terms]))

    def forecast(self, patients: Patients) -> Forecast:
        """Each patient must be one whom the model can score."""
        return Forecast(self.risk(self.term_values(patients)).tolist(), self)


def _terms(fitted: Fitted, training: Patients) -> list[Term]:
    rows, scaler = fitted.rows(training), fitted.step("scale")
    weights, lows, highs = fitted.step("learn").weights_, rows.values.min(axis=0), rows.values.max(axis=0)
    return [
        Term(
            name=name,
            mean=scaler.mean_[k],
            scale=scaler.scale_[k],
            weight=weights[k],
            training_low=lows[k],
            training_high=highs[k],
        )
        for k, name in enumerate(rows.names)
    ]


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

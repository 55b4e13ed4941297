"""The steps from lesions to a learner's input. Each learns from the training patients alone."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from lesionwise.cohort.clinical import Levels
from lesionwise.cohort.lesions import CHANGE
from lesionwise.errors import FitError, some
from lesionwise.pooling.methods import Method
from lesionwise.pooling.patients import Patients, Rows
from lesionwise.stats.agreement import intraclass_correlation
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.ranks import find_knots, knot_ranks, normal_scores, spearman, varies
from lesionwise.support.arrays import Array, Bools, Floats

MISSING_LEVEL = ""
CHANGE_TERMS = ("log_volume_change", "has_new_lesion")


class Step(ABC):
    """As in scikit-learn, what `fit` learns ends in an underscore. Its Pipeline costs more than a small fit."""

    @abstractmethod
    def fit(self, data: Any, outcomes: Any, /) -> Self: ...

    @abstractmethod
    def transform(self, data: Any, /) -> Any: ...


Steps = dict[str, Step]  # in order


def fit_in_turn(steps: Steps, data: Patients | Rows, outcomes: Outcomes | None) -> Steps:
    """Each step learns from what those before it make of the training patients."""
    *first, last = steps.values()
    for step in first:
        data = step.fit(data, outcomes).transform(data)
    last.fit(data, outcomes)
    return steps


def apply(steps: Steps, data: Patients | Rows) -> Any:
    for step in steps.values():
        data = step.transform(data)
    return data


class DropUnstable(Step):
    """Keeps volume, and features whose ICC over the training patients' perturbations is high enough."""

    def __init__(self, min_icc: float) -> None:
        self.min_icc = min_icc

    def fit(self, patients: Patients, outcomes: Outcomes | None = None) -> Self:
        repeats = patients.perturbed
        if repeats is None or len(repeats := repeats[~np.isnan(repeats).all(axis=(1, 2))]) < 3:
            raise FitError("fewer than three training patients could be perturbed")
        stable = intraclass_correlation(repeats) >= self.min_icc
        self.features_ = patients.features.names[stable | patients.features.is_volume]
        return self

    def transform(self, patients: Patients) -> Patients:
        return patients.with_features(self.features_)


class LesionScaler(Step):
    """Filters features and standardises them over all training lesions.

    Within one patient, any two lesions would come out as exact opposites.
    """

    def __init__(self, volume_correlation: float | None = None) -> None:
        self.volume_correlation = volume_correlation

    def fit(self, patients: Patients, outcomes: Outcomes | None = None) -> Self:
        patients = patients.with_known_features()
        values = _filled(patients.values, patients.values)
        kept = varies(values)
        if self.volume_correlation is not None:
            unrelated = np.abs(spearman(patients.volumes, values)) <= self.volume_correlation
            kept &= unrelated | patients.features.is_volume
        if np.count_nonzero(kept) < 2:
            raise FitError("fewer than two features are left to compare lesions on")
        self.features_ = patients.features.names[kept]
        self.mean_, self.scale_ = values[:, kept].mean(axis=0), values[:, kept].std(axis=0)
        return self

    def transform(self, patients: Patients) -> Patients:
        patients = patients.with_features(self.features_)
        scaled = (patients.lesions.values - self.mean_) / self.scale_
        # A gap takes the patient's own mean, so that it is left only where no lesion of theirs has the feature.
        if (gaps := np.isnan(scaled)).any():
            own_means = pd.DataFrame(scaled).groupby(patients.owners).transform("mean").to_numpy()
            scaled = np.where(gaps, own_means, scaled)
        return patients.with_values(scaled)

    @classmethod
    def restored(cls, features: list[str], mean: Floats, scale: Floats) -> Self:
        scaler = cls()
        scaler.features_, scaler.mean_, scaler.scale_ = np.array(features, object), mean, scale
        return scaler


class Pool(Step):
    def __init__(self, method: Method, min_lesions: int = 1) -> None:
        self.method, self.min_lesions = method, min_lesions

    def fit(self, patients: Patients, outcomes: Outcomes | None = None) -> Self:
        return self

    def transform(self, patients: Patients) -> Rows:
        # With all their lesions again, whichever the method used.
        return replace(self.method.combine(patients, self.min_lesions), patients=patients)


class AddSize(Step):
    def __init__(self, terms: Sequence[str]) -> None:
        self.terms = terms

    def fit(self, rows: Rows, outcomes: Outcomes | None = None) -> Self:
        return self

    def transform(self, rows: Rows) -> Rows:
        sizes = size_terms(rows.patients)
        return rows.plus({name: sizes[name] for name in self.terms}, forced=True)


def size_terms(patients: Patients) -> dict[str, Floats]:
    terms = {"log_total_volume": np.log(patients.total_volumes), "log_lesion_count": np.log(patients.counts)}
    if patients.has_landmark:
        terms |= dict(
            zip(CHANGE_TERMS, (patients.log_volume_change, np.sign(patients.at_landmark("new_lesions"))), strict=True)
        )
    return terms


class AddCovariates(Step):
    """Numbers as they are; categories as one indicator for each level seen in training."""

    def fit(self, rows: Rows, outcomes: Outcomes | None = None) -> Self:
        self.levels_ = {
            name: sorted({level or MISSING_LEVEL for level in column}) if column.dtype == object else None
            for name, column in rows.patients.covariates.items()
        }
        return self

    def transform(self, rows: Rows) -> Rows:
        return rows.plus(covariate_terms(rows.patients, self.levels_), forced=True)


def covariate_terms(patients: Patients, levels: Levels) -> dict[str, Array]:
    """`levels` is None for a covariate that is a number. A missing category sets no indicator."""
    terms: dict[str, Array] = {}
    for name, categories in levels.items():
        column = patients.covariates[name]
        if categories is None:
            terms[name] = column
        else:
            terms |= {f"{name} = {level}": column == level for level in categories if level != MISSING_LEVEL}
    return terms


class FillMissing(Step):
    """With the training median. A column with no value at all becomes a constant."""

    def fit(self, rows: Rows, outcomes: Outcomes | None = None) -> Self:
        self.training_ = rows.values  # medians are slow, and seldom needed
        return self

    def transform(self, rows: Rows) -> Rows:
        return replace(rows, values=_filled(rows.values, self.training_))


def medians(training: Floats) -> Floats:
    return np.asarray(np.nanmedian(np.where(np.isnan(training).all(axis=0), 0, training), axis=0))


def _filled(values: Floats, training: Floats) -> Floats:
    gaps = np.isnan(values)
    if not (needed := gaps.any(axis=0)).any():
        return values
    fills = np.zeros(values.shape[1])
    fills[needed] = medians(training[:, needed])
    return np.where(gaps, fills, values)


def fillable(training: Rows) -> Bools:
    """The terms that training had gaps in; and at a landmark every change, since a lesion that has gone has none."""
    is_change = [training.patients.has_landmark and name.startswith(CHANGE) for name in training.names]
    return np.asarray(np.isnan(training.values).any(axis=0) | np.array(is_change, bool))


def why_unscorable(rows: Rows, fillable: Bools, levels: Levels) -> Array:
    """For each patient the reason, if any. A finished model takes only the gaps and categories that training had."""
    reasons, gaps = np.full(len(rows.values), "", object), np.isnan(rows.values) & ~fillable
    for patient in np.flatnonzero(gaps.any(axis=1)).tolist():
        reasons[patient] = f"no value for {some(rows.names[gaps[patient]], 3)}"
    for name, known in levels.items():
        for patient, level in enumerate(rows.patients.covariates[name] if known else ()):
            if known and (level or MISSING_LEVEL) not in known:
                unknown = f"its {name!r} is {level!r}, and the model knows {some(filter(None, known))}"
                reasons[patient] = unknown if level else f"no value for {name!r}"
    return reasons


class NormalScores(Step):
    """Of the free columns, so that no long tail or choice of units sways the model."""

    def fit(self, rows: Rows, outcomes: Outcomes | None = None) -> Self:
        self.knots_, self.ranks_ = find_knots(rows.free), knot_ranks(len(rows.values))
        return self

    def transform(self, rows: Rows) -> Rows:
        scores = normal_scores(rows.free, self.knots_, self.ranks_)
        return replace(rows, values=np.hstack([scores, rows.values[:, len(self.knots_) :]]))


class Standardise(Step):
    def fit(self, rows: Rows, outcomes: Outcomes | None = None) -> Self:
        self.names_, self.mean_, spread = rows.names, rows.values.mean(axis=0), rows.values.std(axis=0)
        varying = spread > 1e-12 * np.abs(self.mean_)
        if not varying.any():
            raise FitError("no predictor varies among the training patients")
        self.scale_ = np.where(varying, spread, 1)
        return self

    def transform(self, rows: Rows) -> Rows:
        return replace(rows, values=(rows.values - self.mean_) / self.scale_)

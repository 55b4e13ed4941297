"""A model that holds the user's own code or a learner that is not linear, and so lives in memory only."""

import os
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
import pandas as pd

from lesionwise.errors import InputError, some
from lesionwise.models.scoring import forecast_table, no_scores, unknown_levels
from lesionwise.models.training import Trained
from lesionwise.pooling.methods import Method
from lesionwise.pooling.patients import Patients
from lesionwise.study import RoiRules
from lesionwise.study.clinical import OutcomeKind
from lesionwise.study.sources import VolumeColumn


@dataclass(frozen=True)
class LiveModel:
    """Answers to the same names as LinearModel."""

    trained: Trained
    needed_features: list[str]

    @property
    def method(self) -> str:
        return self.trained.fitted.spec.name

    @property
    def pooling(self) -> Method:
        return self.trained.fitted.spec.method

    @property
    def seed(self) -> int:
        return self.trained.fitted.spec.seed

    @property
    def predicts(self) -> OutcomeKind:
        return self.trained.calibration.predicts

    @property
    def covariates(self) -> dict[str, list[str] | None]:
        step = self.trained.fitted.step("covariates")
        return step.levels_ if step else {}

    def score(self, patients: Patients) -> tuple[pd.DataFrame, dict[str, str]]:
        """As `score_patients`, and like it never guessing at a missing value."""
        patients = patients.with_features(self.needed_features)
        reasons = unknown_levels(self.covariates, patients)
        numbers = {name: patients.covariates[name] for name, levels in self.covariates.items() if levels is None}
        values = np.column_stack([np.fmax.reduceat(patients.values, patients.starts), *numbers.values()])
        names = np.array([*self.needed_features, *numbers], object)
        for patient in np.flatnonzero(np.isnan(values).any(axis=1)):
            reasons[patient] = f"no value for {some(names[np.isnan(values[patient])], 3)}"
        reasons[~self.pooling.covers(patients)] = f"no lesion has the label `{self.pooling.label}`"
        unscored = {patient: reason for patient, reason in zip(patients.ids, reasons, strict=True) if reason}
        patients = patients[reasons == ""]
        if not len(patients):
            return no_scores(self.predicts).drop(columns="outside_training_range"), unscored
        return forecast_table(self.trained.forecast(patients), patients.ids), unscored


@dataclass(frozen=True)
class UnsavedModel:
    """Answers to the same names as ModelFile, for `predict` and `validate`."""

    model: LiveModel = field(repr=False)
    rules: RoiRules = field(repr=False)
    volume: VolumeColumn | None = field(repr=False)
    modalities: list[str] = field(repr=False)
    why: str

    def save(self, location: str | os.PathLike[str]) -> NoReturn:
        """Always raises InputError, which says why."""
        raise InputError(
            f"this model cannot be written as JSON: {self.why}. `predict` and `validate` take it as it is; "
            "to use it in another process, fit it there"
        )

"""Choosing the signature's features, and fitting it and its rivals on the training cohort."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from lesionwise.aggregation.design import too_few
from lesionwise.cohorts.join import CohortData
from lesionwise.errors import FitError
from lesionwise.features.names import group_of
from lesionwise.pooling.methods import METHODS, Aggregator
from lesionwise.pooling.patients import Patients
from lesionwise.stats.concordance import feature_concordance
from lesionwise.stats.cox import fit_cox
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Floats
from lesionwise.survival.learners import UnpenalisedCox, direction_of_risk
from lesionwise.survival.model import CoxModel
from lesionwise.survival.selection import KeepNamed, Standardise, varies

_SLIGHT_PENALTY = 0.001  # so that one patient with a rare stage cannot send a weight to infinity
GROUPS = ("intensity", "shape", "texture", "wavelet")


@dataclass(frozen=True)
class Sample:
    """The patients of one cohort whom the aggregation method covers."""

    cohort: CohortData
    patients: Patients
    shuffled: Patients | None
    features: pd.DataFrame  # one row a patient
    clinical: pd.DataFrame

    @classmethod
    def of(cls, cohort: CohortData, method: str, seed: int) -> "Sample":
        patients = cohort.patients(seed)
        covered = METHODS[method].covers(patients)
        shuffled = None if cohort.extracted.shuffled is None else cohort.patients(seed, shuffled=True)[covered]
        rows = Aggregator(method).transform(patients[covered])
        features = pd.DataFrame(rows.values, patients.ids[covered], rows.names.tolist())
        return cls(cohort, patients[covered], shuffled, features, cohort.clinical[covered])

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.clinical)


def best_of_each_group(sample: Sample, candidates: list[str]) -> list[str]:
    """By the distance of the C-index from 0.5, so that a protective feature counts as much as a harmful one."""
    features = sample.features[candidates].dropna(axis=1)
    features = features.loc[:, varies(features.to_numpy())]
    strength = pd.Series(
        np.abs(feature_concordance(sample.outcomes, features.to_numpy()) - 0.5), features.columns
    ).dropna()
    best = strength.groupby(strength.index.map(group_of)).idxmax()
    return [best[group] for group in GROUPS if group in best]


def fit_signature(patients: Patients, outcomes: Outcomes, method: str, features: list[str], seed: int) -> CoxModel:
    rows = Aggregator(method).transform(patients.with_features(features))
    whole = np.asarray(~np.isnan(rows.values).any(axis=1))
    if reason := too_few(outcomes[whole]):
        raise FitError(f"those with every feature of the signature are {reason}")
    steps = [
        ("aggregate", Aggregator(method)),
        ("keep", KeepNamed(features)),
        ("scale", Standardise()),
        ("learn", UnpenalisedCox()),
    ]
    return CoxModel.freeze(
        Pipeline(steps).fit(patients[whole], outcomes[whole]), patients[whole], outcomes[whole], seed
    )


def cox_weights(values: Floats, outcomes: Outcomes) -> Floats:
    """Of a small Cox model, fitted to the patients who have every column."""
    whole = np.asarray(~np.isnan(values).any(axis=1))
    spread = values[whole].std(axis=0) if whole.any() else np.zeros(values.shape[1])
    if not (varying := spread > 1e-12).any():
        raise FitError("it does not vary among the training patients")
    weights = np.zeros(values.shape[1])
    weights[varying] = (
        fit_cox(values[whole][:, varying] / spread[varying], outcomes[whole], _SLIGHT_PENALTY) / spread[varying]
    )
    return weights


def rival_weights(values: Floats, outcomes: Outcomes) -> Floats:
    """Larger or later is worse unless training clearly says otherwise. A chance sign would make a straw man."""
    directions = np.array([direction_of_risk(column, outcomes) for column in values.T])
    weights = cox_weights(values, outcomes)
    agreeing = np.where(weights * directions > 0, weights, 0)
    return agreeing if agreeing.any() else directions.astype(float)

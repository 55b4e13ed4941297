"""Aggregation and its evaluation on DataFrames, for a notebook."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lesionwise.aggregation.design import check_methods, design_subgroup
from lesionwise.aggregation.evaluation import evaluate
from lesionwise.aggregation.folds import Data, one_by_one
from lesionwise.aggregation.pipeline import Recipe
from lesionwise.errors import InputError, some
from lesionwise.pooling.methods import METHODS, RADIOMIC, Aggregator, LesionScaler
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study import Learner
from lesionwise.support.arrays import Array


def aggregate(
    lesions: pd.DataFrame,
    method: str,
    *,
    min_lesions: int = 1,
    labels: Mapping[str, str] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """One row for each patient with at least `min_lesions` lesions whom the method covers.

    The cosine methods learn a scale from the lesions given, so do not validate a model on their
    output; `compare_methods` learns it inside each training fold.
    """
    if method not in RADIOMIC:
        raise InputError(f"unknown method {method!r}; choose from {some(RADIOMIC, 20)}")
    patients = Patients.of(lesions, labels, seed)
    if reason := design_subgroup(min_lesions, [method], patients)[1].get(method):
        raise InputError(f"{method} does not apply: {reason}")
    patients = patients[(patients.counts >= min_lesions) & METHODS[method].covers(patients)]
    if not len(patients):
        raise InputError(f"no patient has {min_lesions} lesions that {method} can use")
    if METHODS[method].compares_lesions:
        patients = LesionScaler().fit(patients).transform(patients)
    rows = Aggregator(method, min_lesions).transform(patients)
    return pd.DataFrame(rows.values, pd.Index(patients.ids, name="patient_id"), rows.names.tolist())


def compare_methods(
    lesions: pd.DataFrame,
    outcomes: pd.DataFrame,
    *,
    methods: Sequence[str] | None = None,
    min_lesions: Sequence[int] = (1, 2, 3),
    labels: Mapping[str, str] | None = None,
    covariates: Sequence[str] = (),
    repeats: int = 5,
    learner: Learner = "ridge_cox",
    seed: int = 0,
) -> pd.DataFrame:
    """The rows of aggregation.csv. `outcomes` has `patient_id`, `time`, `event` and any covariates."""
    patients = Patients.of(lesions, labels, seed)
    clinical = _outcomes_of(patients.ids, outcomes, covariates)
    patients = replace(patients, covariates=covariate_arrays(clinical[list(covariates)]))
    wanted = check_methods(None if methods is None else list(methods))
    subgroups = [design_subgroup(n, wanted, patients[patients.counts >= n])[0] for n in sorted(set(min_lesions))]
    data = Data(patients, Outcomes.of(clinical), Recipe(learner=learner, seed=seed))
    return evaluate(data, subgroups, np.ones(len(patients), bool), repeats, one_by_one).table


def covariate_arrays(covariates: pd.DataFrame) -> dict[str, Array]:
    return {
        name: column.to_numpy(float)
        if pd.api.types.is_numeric_dtype(column)
        else column.to_numpy(object, na_value=None)
        for name, column in covariates.items()
    }


def _outcomes_of(ids: Array, outcomes: pd.DataFrame, covariates: Sequence[str]) -> pd.DataFrame:
    outcomes = outcomes if "patient_id" in outcomes else outcomes.reset_index()
    if absent := [name for name in ("patient_id", "time", "event", *covariates) if name not in outcomes]:
        raise InputError(f"the outcomes have no column {some(absent)}")
    outcomes = outcomes.set_index(outcomes["patient_id"].astype(str))
    if (repeated := outcomes.index.duplicated()).any():
        raise InputError(f"the outcomes list {some(outcomes.index[repeated])} twice")
    clinical = outcomes.reindex(ids)
    if not (valid := (clinical["time"] >= 0) & clinical["event"].isin([0, 1])).all():
        raise InputError(f"{some(clinical.index[~valid])} need a time of 0 or more and an event of 0 or 1")
    return clinical

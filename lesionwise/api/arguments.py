"""A notebook's arguments, checked as a study file's keys are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from lesionwise.analyses.comparison.design import BEST, Design, always_run
from lesionwise.cohort.endpoints import by_patient, endpoint_in
from lesionwise.cohort.lesions import MASK_VOLUME, with_own, with_volume
from lesionwise.cohort.own_features import named_by, refuse_clinical
from lesionwise.errors import InputError, some
from lesionwise.evaluation.data import ModelData
from lesionwise.features.names import has_volume
from lesionwise.models.specs import ModelSpec
from lesionwise.pooling.functions import PoolingFunction, as_method, function_name
from lesionwise.pooling.methods import Method, radiomic_methods
from lesionwise.pooling.patients import Patients, covariate_arrays
from lesionwise.study import Aggregation, parse_rules
from lesionwise.study.sections import parse_section
from lesionwise.study.sources import VolumeColumn

Pooling = str | PoolingFunction


def volume_in(column: str | None) -> VolumeColumn | None:
    return None if column is None else parse_section(VolumeColumn, {"column": column, "unit": "mm3"})


def patients_in(
    lesions: pd.DataFrame, labels: Mapping[str, str] | None, features: str | None, volume: str | None, seed: int
) -> Patients:
    if not isinstance(lesions, pd.DataFrame):
        raise InputError(f"the lesions must be a DataFrame, not {type(lesions).__name__}")
    own_features = []
    if features is not None:
        pattern = parse_rules({"rois": features}).rois
        own_features = named_by(
            pattern, lesions.columns.drop(volume, errors="ignore") if volume else lesions, "the lesions"
        )
    if column := volume_in(volume):
        lesions = with_volume(lesions, column)
    if volume or (MASK_VOLUME in lesions and not has_volume(lesions.columns)):
        own_features.append(MASK_VOLUME)
    elif not has_volume(lesions.columns):
        raise InputError("the lesion table has neither VoxelVolume nor MeshVolume; name a column with `volume=`")
    return Patients.of(lesions, labels, seed, with_own(lesions.columns, own_features))


def data_of(patients: Patients, outcomes: pd.DataFrame, covariates: Sequence[str]) -> ModelData:
    covariates = [covariates] if isinstance(covariates, str) else list(covariates)
    endpoint = endpoint_in(outcomes, patients.ids, covariates)
    refuse_clinical(patients.features.names, ["time", "event", "competing", "outcome", *covariates])
    columns = by_patient(outcomes, "outcomes", covariates).loc[patients.ids, covariates]
    patients = replace(patients, covariates=covariate_arrays(columns))
    return ModelData.of_one_cohort(patients, endpoint.outcomes(patients.ids))


def settings_of(**keys: object) -> Aggregation:
    return parse_section(Aggregation, {"cohort": "-"} | keys)


def design_of(methods: Sequence[Pooling] | Pooling | None, learner: Any, seed: int, **keys: object) -> Design:
    """Functions and estimators come only this way, since no file may name code to run."""
    if isinstance(methods, str) or callable(methods):
        methods = [methods]
    named = None if methods is None else [method for method in methods if not callable(method)]
    is_estimator = hasattr(learner, "fit") and hasattr(learner, "get_params") and not isinstance(learner, type)
    if not is_estimator and not isinstance(learner, str):
        raise InputError(f"the learner must be a name or an instance of a scikit-survival estimator, not {learner!r}")
    design = Design.of(settings_of(methods=named, learner="ridge_cox" if is_estimator else learner, **keys), seed)
    pooling: dict[str, str | Method] = dict(design.methods)
    for function in filter(callable, methods or ()):
        if (name := function_name(function)) in (*pooling, *always_run(), BEST):
            raise InputError(f"two methods would go by the name {name!r}; give the function another")
        pooling[name] = as_method(function)
    template = replace(design.template, learner=learner) if is_estimator else design.template
    return replace(design, methods=pooling, template=template)


def spec_of(method: Pooling, learner: Any, seed: int, min_lesions: int = 1, **keys: object) -> ModelSpec:
    if not callable(method) and method not in radiomic_methods():
        raise InputError(f"unknown method {method!r}; choose from {some(radiomic_methods(), 20)}")
    design = design_of([method], learner, seed, min_lesions=min_lesions, **keys)
    return design.spec(next(iter(design.methods)), design.min_lesions[0])

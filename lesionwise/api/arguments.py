"""A notebook's arguments, as what a study file would give."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lesionwise.analyses.comparison.design import BEST, Design, always_run, inapplicable
from lesionwise.api import warn_of
from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.clinical import Clinical, read_covariate, read_site
from lesionwise.cohort.follow_up import endpoint_in
from lesionwise.cohort.from_table import EACH_ROW, lesions_in, named_by
from lesionwise.errors import InputError, in_words, some
from lesionwise.evaluation.data import ModelData
from lesionwise.models.specs import ModelSpec
from lesionwise.pooling.functions import PoolingFunction, as_method, function_name
from lesionwise.pooling.methods import Method, radiomic_methods
from lesionwise.pooling.patients import Patients
from lesionwise.study import Aggregation, parse_rules
from lesionwise.study.clinical import SURVIVAL
from lesionwise.study.sections import parse_section
from lesionwise.study.sources import VolumeColumn
from lesionwise.tables.reading import Table

Pooling = str | PoolingFunction
LESIONS, OUTCOMES = "the lesion table", "the table of outcomes"


def cohort_of(
    lesions: pd.DataFrame,
    clinical: Clinical | None,
    labels: Mapping[str, str] | None,
    features: str | None,
    volume: str | None,
) -> Cohort:
    table = Table.of(lesions, LESIONS)
    sized_by = None if volume is None else parse_section(VolumeColumn, {"column": volume, "unit": "mm3"})
    own = [] if features is None else named_by(parse_rules({"rois": features}).rois, table, ["patient_id", volume])
    found = lesions_in(table, "patient_id", "lesion" if table.has("lesion") else EACH_ROW, own, sized_by)
    clinical = clinical or Clinical.blank(pd.Index(found.patient_ids))
    cohort = Cohort.of(found, clinical, parse_rules({"labels": labels or {}}))
    if not len(cohort):
        raise InputError(f"no patient is left: {in_words(cohort.lesions.exclusions)}")
    warn_of(cohort.lesions.exclusions, stacklevel=4)
    return cohort


def clinical_of(outcomes: pd.DataFrame, covariates: Sequence[str], site: str | None) -> Clinical:
    table, names = Table.of(outcomes, OUTCOMES), [covariates] if isinstance(covariates, str) else covariates
    columns = pd.DataFrame({name: read_covariate(table, name) for name in names}, table.cells.index)
    clinical = replace(Clinical.blank(table.cells.index, OUTCOMES), covariates=columns)
    if site is not None:
        clinical = replace(clinical, site=read_site(table, site))
    return replace(clinical, endpoints={SURVIVAL: endpoint_in(table)}).by_patient(table, "patient_id")


def settings_of(**keys: object) -> Aggregation:
    return parse_section(Aggregation, {"cohort": "-"} | keys)


def design_of(methods: Sequence[Pooling] | Pooling | None, learner: Any, seed: int, **keys: object) -> Design:
    """Functions and estimators come only this way, since no file may name code to run."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"the seed must be a whole number of 0 or more, not {seed!r}")
    if isinstance(methods, str) or callable(methods):
        methods = [methods]
    named = None if methods is None else [method for method in methods if not callable(method)]
    is_estimator = hasattr(learner, "fit") and hasattr(learner, "get_params") and not isinstance(learner, type)
    if not is_estimator and not isinstance(learner, str):
        raise InputError(f"the learner must be a name or an instance of a scikit-survival estimator, not {learner!r}")
    design = Design.of(settings_of(methods=named, learner="ridge_cox" if is_estimator else learner, **keys), int(seed))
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


def require_applicable(spec: ModelSpec, patients: Patients) -> None:
    if reason := inapplicable(spec.method, spec.min_lesions, patients):
        raise InputError(f"{spec.name} does not apply: {reason}")


def data_for(spec: ModelSpec, cohort: Cohort) -> ModelData:
    data = ModelData.of([cohort], cohort.lesions.features, spec.seed)
    require_applicable(spec, data.patients)
    if reason := data.outcomes[spec.covers(data.patients)].shortfall:
        raise InputError(f"there are {reason}")
    return data

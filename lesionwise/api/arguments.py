"""A notebook's arguments, as what a study file would give."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lesionwise.analyses.comparison.design import BEST, Design, always_run, inapplicable
from lesionwise.api import warn_of
from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.clinical import Clinical, read_covariate, read_site
from lesionwise.cohort.from_table import EACH_ROW, VisitKeys, lesions_in, named_by
from lesionwise.cohort.landmark import at_landmark
from lesionwise.cohort.lesions import DIAMETER, VISITS, LesionTable
from lesionwise.errors import InputError, in_words, some
from lesionwise.evaluation.data import ModelData
from lesionwise.models.specs import ModelSpec
from lesionwise.pooling.functions import PoolingFunction, as_method, function_name
from lesionwise.pooling.methods import Method, radiomic_methods
from lesionwise.pooling.patients import Patients
from lesionwise.sources.schedule import as_yaml, is_order_plain, likely_visits, scans_in_table
from lesionwise.study import Aggregation, parse_rules
from lesionwise.study.sections import parse_section
from lesionwise.study.sources import DiameterColumn, VolumeColumn
from lesionwise.tables.reading import Table

Pooling = str | PoolingFunction
GivenVisits = Mapping[str, Any] | Sequence[str]
LESIONS, OUTCOMES = "the lesion table", "the table of outcomes"


def cohort_of(
    lesions: pd.DataFrame,
    clinical: Clinical | None,
    labels: Mapping[str, str] | None,
    features: str | None,
    volume: str | None,
    visits: GivenVisits | None = None,
    landmark: str | None = None,
) -> Cohort:
    found, visits = lesions_of(lesions, features, volume, visits, needs_visits=bool(landmark))
    clinical = clinical or Clinical.blank(pd.Index(found.patient_ids))
    cohort = at_landmark(Cohort.of(found, clinical, parse_rules({"labels": labels or {}, "visits": visits})), landmark)
    if not len(cohort):
        raise InputError(f"no patient is left: {in_words(cohort.lesions.exclusions)}")
    warn_of(cohort.lesions.exclusions, stacklevel=4)
    return cohort


def lesions_of(
    lesions: pd.DataFrame, features: str | None, volume: str | None, visits: GivenVisits | None, *, needs_visits: bool
) -> tuple[LesionTable, GivenVisits]:
    """With the visits that were given, or that the table plainly shows. One from `extract` carries its own."""
    table = Table.of(lesions, LESIONS)
    keys = VisitKeys(diameter=DiameterColumn(column=DIAMETER, unit="mm")).found_in(table)
    if (visits or needs_visits) and not (keys.visit or keys.day):
        raise InputError(f"{LESIONS} needs a `visit` or a `day` column")
    if not (visits or table.has(VISITS)):
        shown = likely_visits(scans_in_table(table, "patient_id", day="day" if needs_visits else None))
        if needs_visits and not is_order_plain(shown):
            raise InputError(f"give `visits`, in order and with the baseline first; {LESIONS} has {some(shown)}")
        if needs_visits:
            warnings.warn(" ".join(["The table seems to have these", *as_yaml(visits := shown)]), stacklevel=4)
        elif not shown:  # these columns are then none of our business
            keys = replace(keys, visit=None, day=None)
    sized_by = None if volume is None else parse_section(VolumeColumn, {"column": volume, "unit": "mm3"})
    used = ["patient_id", volume, keys.visit, keys.day]
    own = [] if features is None else named_by(parse_rules({"rois": features}).rois, table, used)
    lesion = "lesion" if table.has("lesion") else EACH_ROW
    return lesions_in(table, "patient_id", lesion, own, sized_by, keys), visits or {}


def clinical_of(outcomes: pd.DataFrame, covariates: Sequence[str], site: str | None) -> Clinical:
    table, names = Table.of(outcomes, OUTCOMES), [covariates] if isinstance(covariates, str) else covariates
    columns = pd.DataFrame({name: read_covariate(table, name) for name in names}, table.cells.index)
    clinical = replace(Clinical.blank(table.cells.index, OUTCOMES), covariates=columns)
    if site is not None:
        clinical = replace(clinical, site=read_site(table, site))
    return clinical.with_outcomes_in(table).by_patient(table, "patient_id")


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

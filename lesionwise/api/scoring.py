"""A notebook's tables, scored by a model."""

import warnings

import pandas as pd

from lesionwise.api import warn_of
from lesionwise.api.arguments import LESIONS, OUTCOMES
from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.lesions import RECIPE, LesionTable
from lesionwise.errors import InputError, in_words
from lesionwise.models.file import ModelFile
from lesionwise.models.prediction import Scored, admit, clinical_for, lesions_for, score
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study.sections import matches
from lesionwise.tables.reading import Table

ONE_IMAGE = "1"  # the ID of a patient who has none


def scored_with_outcomes(
    model: ModelFile, lesions: pd.DataFrame, outcomes: pd.DataFrame, batch: str | None, site: str | None
) -> tuple[Cohort, Scored, Outcomes]:
    table = Table.of(outcomes, OUTCOMES)
    if site is not None:
        table.position(site)  # raises if there is no such column
    clinical = clinical_for(model, table, "patient_id", site, with_outcomes=True)
    cohort = admit(model, _lesions_for(model, lesions), clinical)
    scored = _score(model, cohort, batch, None)
    warn_of(scored.exclusions, stacklevel=4)
    if not len(scored.patients):
        raise InputError(f"no patient could be scored: {in_words(scored.exclusions)}")
    known = cohort.outcomes(scored.patients.ids)
    if known.is_yes_or_no != (model.model.predicts == "probability"):
        raise InputError("of the model and these outcomes, one is a yes or no and the other a time to an event")
    return cohort, scored, known


def scored_alone(
    model: ModelFile,
    lesions: pd.DataFrame,
    clinical: pd.DataFrame | None,
    batch: str | None,
    rois: str | None,
    site: str | None,
) -> tuple[Cohort, Scored]:
    model, covariates = as_model(model).with_rules(rois), None
    if "patient_id" not in lesions and {"label", RECIPE} <= set(lesions):  # one image's features, from `extract`
        lesions = lesions.copy().assign(patient_id=ONE_IMAGE)
        names, pattern = lesions["lesion"].astype(str), model.rules.rois
        if names.str.isdecimal().all() and not any(matches(pattern, name) for name in names):
            warnings.warn(f"The mask's labels have no names, so each is taken to match '{pattern}'.", stacklevel=3)
            model = model.with_rules(".*")
    if model.model.covariates or model.site:
        table = Table.of(lesions, LESIONS) if clinical is None else Table.of(clinical, "the clinical table")
        covariates = clinical_for(model, table, "patient_id", site)
    cohort = admit(model, _lesions_for(model, lesions), covariates)
    return cohort, _score(model, cohort, batch, site)


def as_model(model: object) -> ModelFile:
    if not isinstance(model, ModelFile):
        raise InputError("give a model, as from `fit` or `load_model`, and then a DataFrame of lesions")
    return model


def _lesions_for(model: ModelFile, lesions: pd.DataFrame) -> LesionTable:
    return lesions_for(model, Table.of(lesions, LESIONS, model.missing_values), "patient_id")


def _score(model: ModelFile, cohort: Cohort, batch: str | None, site: str | None) -> Scored:
    scored = score(model, cohort, batch, site)
    for caution in scored.cautions:
        warnings.warn(caution, stacklevel=4)
    return scored

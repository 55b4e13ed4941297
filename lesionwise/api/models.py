"""The main question and the main model on DataFrames, for a notebook."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from lesionwise.analyses.comparison.design import inapplicable, size_baselines
from lesionwise.analyses.comparison.tables import method_table
from lesionwise.api import warn_of
from lesionwise.api.arguments import LESIONS, OUTCOMES, Pooling, clinical_of, cohort_of, lesion_column, spec_of
from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.lesions import LesionTable
from lesionwise.errors import FitError, InputError, in_words
from lesionwise.evaluation.added_value import AddedValue, global_test
from lesionwise.evaluation.baselines import clinical_models, measured
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.scores import Evaluation
from lesionwise.models.calibration import NO_SIGNAL
from lesionwise.models.file import ModelFile
from lesionwise.models.frozen import FrozenModel
from lesionwise.models.prediction import Scored, admit, clinical_for, lesions_for, score
from lesionwise.models.specs import RANK_RIDGE, ModelSpec
from lesionwise.models.training import calibrate
from lesionwise.study import DEFAULT_METHOD
from lesionwise.tables.reading import Table


def added_value(
    lesions: pd.DataFrame,
    outcomes: pd.DataFrame,
    *,
    method: Pooling = DEFAULT_METHOD,
    labels: Mapping[str, str] | None = None,
    covariates: Sequence[str] = (),
    features: str | None = None,
    volume: str | None = None,
    seed: int = 0,
) -> AddedValue:
    """Test whether the features predict anything that size does not.

    Parameters
    ----------
    lesions, outcomes, features, volume
        As for `compare_methods`.
    method
        How lesions are pooled, as for `aggregate`. Choose it before you look: the p-value allows for one try.
    labels
        With `{"primary": "GTVp"}`, the primary's volume counts as size too.
    covariates
        Columns of `outcomes` to allow for as well, which makes the question "does it add to the clinical model?".
    seed
        For the permutations.

    Returns
    -------
    AddedValue
        `p_value`, which is never under 0.0002, with `n_patients`, `n_events`, `n_features` and `adjusted_for`.

    Raises
    ------
    InputError
        If a column or setting is wrong, or there are too few patients or events.

    Examples
    --------
    >>> lesionwise.added_value(lesions, outcomes).p_value
    """
    spec = spec_of(method, RANK_RIDGE, seed)
    cohort = cohort_of(lesions, clinical_of(outcomes, covariates), labels, features, volume)
    data = _data_for(spec, cohort)
    try:
        return global_test(spec, data.patients, data.outcomes, covariates=bool(data.patients.covariates))
    except FitError as error:
        raise InputError(f"the test cannot be made: {error}") from None


def fit(
    lesions: pd.DataFrame,
    outcomes: pd.DataFrame,
    *,
    method: Pooling = DEFAULT_METHOD,
    learner: Any = RANK_RIDGE,
    selection: Literal["none", "geady"] = "none",
    labels: Mapping[str, str] | None = None,
    covariates: Sequence[str] = (),
    features: str | None = None,
    volume: str | None = None,
    seed: int = 0,
) -> ModelFile:
    """Fit one model to all these patients. By default it is a study's main model.

    Parameters
    ----------
    lesions, outcomes, learner, selection, labels, features, volume, seed
        As for `compare_methods`.
    method
        How lesions are pooled, as for `aggregate`.
    covariates
        Columns of `outcomes` to put in the model. `predict` then needs them too.

    Returns
    -------
    ModelFile
        For `predict` and `validate`. `model.save(path)` writes it as JSON. With a function or a learner that is not
        linear, it scores patients but cannot be saved.

    Raises
    ------
    InputError
        If a column or setting is wrong, or there are too few patients or events.

    Examples
    --------
    >>> model = lesionwise.fit(lesions, outcomes)
    >>> model.save("main.json")
    """
    spec = spec_of(method, learner, seed, selection=selection)
    cohort = cohort_of(lesions, clinical_of(outcomes, covariates), labels, features, volume)
    data = _data_for(spec, cohort)
    if data.patients.covariates:
        spec = replace(clinical_models(spec)[-1], name=spec.name)
    try:
        trained = calibrate(spec.fit(data.patients, data.outcomes), data.patients, data.outcomes)
    except FitError as error:
        raise InputError(f"the model cannot be fitted: {error}") from None
    if not trained.calibration.calibration_slope:
        warnings.warn(NO_SIGNAL, stacklevel=2)
    return ModelFile.of(FrozenModel.freeze(trained, data.patients), cohort)


def validate(
    model: ModelFile,
    lesions: pd.DataFrame,
    outcomes: pd.DataFrame,
    *,
    labels: Mapping[str, str] | None = None,
    batch: str | None = None,
    rois: str | None = None,
) -> pd.DataFrame:
    """Score a frozen model in other patients, beside their tumours' size.

    A patient whose scan or features the model learned from is left out, whatever their ID.

    Parameters
    ----------
    model
        From `fit` or `load_model`.
    lesions, outcomes
        As for `compare_methods`. `outcomes` also holds any covariates of the model.
    labels
        Patterns for lesion names, where they differ from those in training.
    batch, rois
        As for `predict`.

    Returns
    -------
    pandas.DataFrame
        With the columns of validation.csv. The first row is the model, and the rest are the size baselines, where
        larger is taken to be worse. `beats_volume` needs the model to beat volume either way round.
        `table.attrs["not_scored"]` has the reason for each patient who was left out.

    Raises
    ------
    InputError
        As for `predict`; and if nobody is left, or the outcomes are of another kind than in training.

    Examples
    --------
    >>> lesionwise.validate(model, other_lesions, other_outcomes)[["method", "c_index", "delta_volume"]]
    """
    model = _checked(model).with_rules(rois, labels)
    clinical = clinical_for(model, Table.of(outcomes, OUTCOMES), "patient_id", with_outcomes=True)
    cohort = admit(model, _lesions_for(model, lesions), clinical)
    scored = _score(model, cohort, batch)
    warn_of(scored.exclusions)
    if not len(patients := scored.patients):
        raise InputError(f"no patient could be scored: {in_words(scored.exclusions)}")
    data = ModelData.of_one_cohort(patients, cohort.outcomes(patients.ids))
    if data.outcomes.is_yes_or_no != (model.model.predicts == "probability"):
        raise InputError("of the model and these outcomes, one is a yes or no and the other a time to an event")
    risks = {ModelSpec(model.model.method, model.model.pooling, ""): scored.scores["risk"].to_numpy(float)}
    risks |= {baseline: measured(baseline, patients) for baseline in size_baselines(patients)}
    table = method_table({1: Evaluation.of_risks(data, risks)}, data.training, model.model.seed)
    table.attrs["not_scored"] = scored.not_scored
    return table


def predict(
    file: ModelFile,
    lesions: pd.DataFrame,
    *,
    clinical: pd.DataFrame | None = None,
    batch: str | None = None,
    rois: str | None = None,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Score patients with a model.

    Parameters
    ----------
    file
        A model, from `fit` or `load_model`.
    lesions
        One row a lesion, with `patient_id` and the model's features, as `extract` gives them.
    clinical
        For a model with covariates, one row a patient: `patient_id` and those columns. Without it, they must be
        columns of `lesions`.
    batch
        For a model with ComBat, everyone's site or scanner. Without it, a column named as `file.batch` is used.
    rois
        A pattern for the lesions to use, if they are named otherwise than in training. The default is the model's.

    Returns
    -------
    scores : pandas.DataFrame
        One row a patient: risk, risk group, and predicted survival, incidence or probability.
    not_scored : dict
        The reason for each patient who has no row.

    Raises
    ------
    InputError
        If a feature or covariate that the model needs is not a column, or the lesions were extracted with other
        settings than the model's.

    Examples
    --------
    >>> scores, not_scored = lesionwise.predict(model, lesions)
    """
    file, covariates = _checked(file).with_rules(rois), None
    if file.model.covariates:
        table = Table.of(lesions, LESIONS) if clinical is None else Table.of(clinical, "the clinical table")
        covariates = clinical_for(file, table, "patient_id")
    scored = _score(file, admit(file, _lesions_for(file, lesions), covariates), batch)
    return scored.scores, scored.not_scored


def _checked(model: object) -> ModelFile:
    if not isinstance(model, ModelFile):
        raise InputError("give a model, as from `fit` or `load_model`, and then a DataFrame of lesions")
    return model


def _lesions_for(model: ModelFile, lesions: pd.DataFrame) -> LesionTable:
    table = Table.of(lesions, LESIONS, model.missing_values)
    return lesions_for(model, table, "patient_id", lesion_column(table))


def _score(model: ModelFile, cohort: Cohort, batch: str | None) -> Scored:
    scored = score(model, cohort, batch)
    for caution in scored.cautions:
        warnings.warn(caution, stacklevel=3)
    return scored


def _data_for(spec: ModelSpec, cohort: Cohort) -> ModelData:
    data = ModelData.of([cohort], cohort.lesions.features, spec.seed)
    if reason := inapplicable(spec.method, 1, data.patients):
        raise InputError(f"{spec.name} does not apply: {reason}")
    if reason := data.outcomes[spec.covers(data.patients)].shortfall:
        raise InputError(f"there are {reason}")
    return data

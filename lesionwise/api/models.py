"""The main question and the main model on DataFrames, for a notebook."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from lesionwise.analyses.comparison.design import inapplicable, size_baselines
from lesionwise.analyses.comparison.tables import method_table
from lesionwise.api.arguments import Pooling, data_of, patients_in, spec_of, volume_in
from lesionwise.cohort.endpoints import endpoint_in
from lesionwise.errors import FitError, InputError
from lesionwise.evaluation.added_value import AddedValue, global_test
from lesionwise.evaluation.baselines import clinical_models, measured
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.scores import Evaluation
from lesionwise.features.kinds import known_kinds
from lesionwise.models.calibration import NO_SIGNAL
from lesionwise.models.file import ModelFile, SideTable
from lesionwise.models.frozen import LinearModel
from lesionwise.models.learners import LinearLearner
from lesionwise.models.prediction import Model, patients_for, score
from lesionwise.models.specs import RANK_RIDGE, ModelSpec
from lesionwise.models.training import calibrate
from lesionwise.models.unsaved import LiveModel, UnsavedModel
from lesionwise.study import DEFAULT_METHOD, parse_rules
from lesionwise.support.versions import versions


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
    data = _data_for(spec, data_of(patients_in(lesions, labels, features, volume, seed), outcomes, covariates))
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
) -> Model:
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
    ModelFile or UnsavedModel
        For `predict` and `validate`. `model.save(path)` writes it as JSON. With a function or a learner that is not
        linear it is an UnsavedModel, which scores patients but cannot be saved.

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
    data = _data_for(spec, data_of(patients_in(lesions, labels, features, volume, seed), outcomes, covariates))
    if data.patients.covariates:
        spec = replace(clinical_models(spec)[-1], name=spec.name)
    if len(kinds := known_kinds(lesions)) > 1:
        raise InputError(f"the lesions come from several kinds of scan, {' and '.join(kinds)}; give one")
    try:
        trained = calibrate(spec.fit(data.patients, data.outcomes), data.patients, data.outcomes)
    except FitError as error:
        raise InputError(f"the model cannot be fitted: {error}") from None
    if not trained.calibration.calibration_slope:
        warnings.warn(NO_SIGNAL, stacklevel=2)
    rules = parse_rules({"labels": labels or {}})
    if callable(method) or not isinstance(trained.fitted.step("learn"), LinearLearner):
        why = "it holds a pooling function" if callable(method) else "its learner is not a built-in linear one"
        live = LiveModel(trained, data.patients.features.names.tolist())
        return UnsavedModel(live, rules, volume_in(volume), kinds, why)
    return ModelFile(
        versions=versions(),
        study="",
        cohort="",
        synthetic=False,
        rules=rules,
        extraction=None,
        engine=None,
        modalities=kinds,
        patient_column="patient_id",
        lesion_column="lesion",
        volume=volume_in(volume),
        clinical=SideTable(patient="patient_id") if spec.covariates else None,
        batch=None,
        model=LinearModel.freeze(trained, data.patients),
    )


def validate(
    model: Model,
    lesions: pd.DataFrame,
    outcomes: pd.DataFrame,
    *,
    labels: Mapping[str, str] | None = None,
    batch: str | None = None,
) -> pd.DataFrame:
    """Score a frozen model in other patients, beside their tumours' size.

    A model does not record whom it learned from. It is for you to keep those patients out.

    Parameters
    ----------
    model
        From `fit` or `load_model`.
    lesions, outcomes
        As for `compare_methods`. `outcomes` also holds any covariates of the model.
    labels
        Patterns for lesion names, where they differ from those in training.
    batch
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
        If a feature that the model needs is not a column, or the outcomes are of another kind than in training.

    Examples
    --------
    >>> lesionwise.validate(model, other_lesions, other_outcomes)[["method", "c_index", "delta_volume"]]
    """
    if labels is not None and isinstance(model, Model):
        rules = parse_rules(model.rules.model_dump() | {"labels": model.rules.labels | dict(labels)})
        if isinstance(model, ModelFile):
            model = model.model_copy(update={"rules": rules})
        else:
            model = replace(model, rules=rules)
    patients, other_kinds = patients_for(model, lesions, outcomes, batch)
    scores, refused = score(model, patients)
    patients = patients[np.isin(patients.ids, scores["patient_id"].tolist())]
    if not len(patients):
        raise InputError(
            f"no patient could be scored: {next(iter((other_kinds | refused).values()), 'there are none')}"
        )
    data = ModelData.of_one_cohort(patients, endpoint_in(outcomes, patients.ids).outcomes(patients.ids))
    if data.outcomes.is_yes_or_no != (model.model.predicts == "probability"):
        raise InputError("of the model and these outcomes, one is a yes or no and the other a time to an event")
    risks = {ModelSpec(model.model.method, model.model.pooling, ""): scores["risk"].to_numpy(float)}
    risks |= {baseline: measured(baseline, patients) for baseline in size_baselines(patients)}
    table = method_table({1: Evaluation.of_risks(data, risks)}, data.training, model.model.seed)
    table.attrs["not_scored"] = other_kinds | refused
    return table


def _data_for(spec: ModelSpec, data: ModelData) -> ModelData:
    if reason := inapplicable(spec.method, 1, data.patients):
        raise InputError(f"{spec.name} does not apply: {reason}")
    if reason := data.outcomes[spec.covers(data.patients)].shortfall:
        raise InputError(f"there are {reason}")
    return data

"""Fitting a model on DataFrames, and taking it to other patients."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from lesionwise.analyses.comparison.tables import method_table, with_agreement
from lesionwise.api import warn_of
from lesionwise.api.arguments import GivenVisits, Pooling, clinical_of, cohort_of, data_for, spec_of
from lesionwise.api.scoring import as_model, scored_alone, scored_with_outcomes
from lesionwise.errors import FitError, InputError
from lesionwise.evaluation.accuracy import Predictions
from lesionwise.evaluation.baselines import clinical_models, measured, size_baselines
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.scanners import followed_factors
from lesionwise.evaluation.scores import Evaluation
from lesionwise.models.calibration import NO_SIGNAL
from lesionwise.models.file import ModelFile
from lesionwise.models.frozen import FrozenModel
from lesionwise.models.prediction import explained
from lesionwise.models.specs import RANK_RIDGE, ModelSpec
from lesionwise.models.training import calibrate, recalibrated
from lesionwise.study import DEFAULT_METHOD


def fit(
    lesions: pd.DataFrame,
    outcomes: pd.DataFrame,
    *,
    method: Pooling = DEFAULT_METHOD,
    learner: Any = RANK_RIDGE,
    selection: Literal["none", "geady"] = "none",
    labels: Mapping[str, str] | None = None,
    covariates: Sequence[str] = (),
    site: str | None = None,
    features: str | None = None,
    volume: str | None = None,
    visits: GivenVisits | None = None,
    landmark: str | None = None,
    seed: int = 0,
) -> ModelFile:
    """Fit one model to all these patients. By default it is a study's main model.

    Parameters
    ----------
    lesions, outcomes, learner, selection, labels, site, features, volume, visits, landmark, seed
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
    spec = spec_of(method, learner, seed, selection=selection, landmark=landmark)
    cohort = cohort_of(lesions, clinical_of(outcomes, covariates, site), labels, features, volume, visits, landmark)
    data = data_for(spec, cohort)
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
    site: str | None = None,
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
    site
        The column of `outcomes` with each patient's hospital. The default is the one that the model was fitted with.

    Returns
    -------
    pandas.DataFrame
        With the columns of validation.csv. The first row is the model, and the rest are the size baselines. One
        that is `reversed` does better with smaller as the higher risk, and is scored that way.
        `calibration_in_sample` is true if the model was recalibrated on any of these patients.
        `table.attrs["not_scored"]` has the reason for each patient who was left out.

    Raises
    ------
    InputError
        As for `predict`; and if nobody is left, or the outcomes are of another kind than in training.

    Examples
    --------
    >>> lesionwise.validate(model, other_lesions, other_outcomes)[["method", "c_index", "delta_volume"]]
    """
    model = as_model(model).with_rules(rois, labels)
    cohort, scored, known = scored_with_outcomes(model, lesions, outcomes, batch, site)
    frozen, patients = model.model, scored.patients
    data = ModelData.of_one_cohort(patients, known)
    data = replace(
        data, scanners={name: own[patients.ids].to_numpy() for name, own in followed_factors(cohort).items()}
    )
    risks = {ModelSpec(frozen.method, frozen.pooling, ""): scored.scores["risk"].to_numpy(float)}
    risks |= {baseline: measured(baseline, patients) for baseline in size_baselines(patients)}
    table = method_table({1: Evaluation.of_risks(data, risks)}, data.training, frozen.seed)
    predictions = Predictions.of([frozen.forecast(patients, scored.sites)], patients.ids, known)
    table = with_agreement(table, 1, {} if known.shortfall else {frozen.method: predictions})
    table["calibration_in_sample"] = bool(model.recalibrated_on and model.recalibrated_on.recognised_in(cohort.lesions))
    table.attrs["not_scored"] = scored.not_scored
    return table


def recalibrate(
    model: ModelFile,
    lesions: pd.DataFrame,
    outcomes: pd.DataFrame,
    *,
    labels: Mapping[str, str] | None = None,
    batch: str | None = None,
    rois: str | None = None,
    site: str | None = None,
) -> ModelFile:
    """Fit a model's chances to another hospital, and keep its ranking.

    A model often ranks new patients well and still predicts far too many or too few events. This refits the baseline,
    one slope and the threshold between risk groups. About 60 patients are enough.

    Parameters
    ----------
    model, lesions, outcomes, labels, batch, rois, site
        As for `validate`.

    Returns
    -------
    ModelFile
        It gives the same risks. Its calibration in these patients is in-sample, and `validate` marks it so.

    Raises
    ------
    InputError
        As for `validate`; and if there are too few patients or events.

    Examples
    --------
    >>> lesionwise.recalibrate(model, local_lesions, local_outcomes).save("main-local.json")
    """
    model = as_model(model).with_rules(rois, labels)
    cohort, scored, known = scored_with_outcomes(model, lesions, outcomes, batch, site)
    if known.shortfall:
        raise InputError(f"there are {known.shortfall}")
    if known.kind != model.model.predicts:
        raise InputError("of the model and these outcomes, only one has a competing event")
    forecast = recalibrated(model.model.forecast(scored.patients, scored.sites), known)
    if not forecast.calibration.calibration_slope:
        warnings.warn(NO_SIGNAL, stacklevel=2)
    return model.recalibrated(model.model.calibrated_as(forecast), cohort)


def predict(
    file: ModelFile,
    lesions: pd.DataFrame,
    *,
    clinical: pd.DataFrame | None = None,
    batch: str | None = None,
    rois: str | None = None,
    site: str | None = None,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Score patients with a model.

    Parameters
    ----------
    file
        A model, from `fit` or `load_model`.
    lesions
        One row a lesion, with `patient_id` and the model's features, as `extract` gives them. The table of
        one image and its mask needs no `patient_id`: its labels are all the lesions of one patient.
    clinical
        For a model with covariates, one row a patient: `patient_id` and those columns. Without it, they must be
        columns of `lesions`.
    batch
        For a model with ComBat, everyone's site or scanner. Without it, a column named as `file.batch` is used.
    rois
        A pattern for the lesions to use, if they are named otherwise than in training. The default is the model's.
    site
        For a model that knows sites: a column of `clinical` or `lesions`, or everyone's site. The default is the
        column that the model was fitted with. A patient from another site gets the mean of the sites' chances.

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
    scored = scored_alone(file, lesions, clinical, batch, rois, site)[1]
    return scored.scores, scored.not_scored


def explain(
    model: ModelFile,
    lesions: pd.DataFrame,
    *,
    clinical: pd.DataFrame | None = None,
    batch: str | None = None,
    rois: str | None = None,
    site: str | None = None,
) -> pd.DataFrame:
    """Say what makes up each patient's risk.

    Correlated features share their weight, so a sum over each `group` says more than any one term.

    Parameters
    ----------
    model
        From `fit` or `load_model`. It must be linear.
    lesions, clinical, batch, rois, site
        As for `predict`.

    Returns
    -------
    pandas.DataFrame
        A row for each `patient_id` and `term`, weightiest first, with its `contribution`, `group` and `value`.
        A patient's contributions add up to their risk. `driving_lesion` is the one without which it would move most.

    Raises
    ------
    InputError
        As for `predict`.

    Examples
    --------
    >>> lesionwise.explain(model, lesions).groupby(["patient_id", "group"])["contribution"].sum()
    """
    scored = scored_alone(model, lesions, clinical, batch, rois, site)[1]
    warn_of(scored.exclusions)
    return explained(model, scored)

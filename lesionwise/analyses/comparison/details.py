"""The main and clinical models in detail, wherever they were scored."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from lesionwise.cohort.admission import Cohort
from lesionwise.errors import FitError
from lesionwise.evaluation.accuracy import Predictions, accuracy, calibration
from lesionwise.evaluation.baselines import VOLUME
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.folds import FOLDS
from lesionwise.evaluation.scores import Evaluation, describe_sample
from lesionwise.models.frozen import FrozenModel
from lesionwise.models.scoring import HORIZON_DAYS, chance_columns
from lesionwise.models.training import recalibrated
from lesionwise.stats.regression import effects
from lesionwise.support.arrays import Bools
from lesionwise.tables.writing import labelled, stacked

RECALIBRATED = "main_recalibrated"
_FILES = {part: f"model_{part}" for part in ("accuracy", "calibration", "subgroups")}


@dataclass(frozen=True)
class Sample:
    """Patients whom the models never saw."""

    where: str  # cross-validation, the held-out set, or a cohort's name
    cohort: Cohort
    evaluation: Evaluation
    members: Bools


def describe_models(
    samples: list[Sample], names: dict[str, str]
) -> tuple[dict[tuple[str, str], Predictions], dict[str, pd.DataFrame]]:
    """Predictions by sample and model, and tables. `names` gives each model's name there, by its evaluation's."""
    predicted, parts = {}, []
    for sample, (model, name) in product(samples, names.items()):
        if sample.evaluation.score(model, sample.members).c_index:
            predicted[sample.where, name] = predictions = sample.evaluation.predictions(model, sample.members)
            tables = describe_sample(sample.evaluation, model, VOLUME, sample.cohort, predictions)
            tables = {_FILES.get(part, part): table for part, table in tables.items()}
            tables["out_of_fold"] = _patient_rows(predictions)
            keys = {"cohort": sample.cohort.name, "sample": sample.where, "model": name}
            parts.append({file: labelled(table, **keys) for file, table in tables.items()})
    return predicted, stacked(parts)


def recalibration(model: FrozenModel, sample: Sample, method: str) -> tuple[FrozenModel, dict[str, pd.DataFrame]]:
    """The model with this cohort's baseline and slope, and how well that step does under cross-validation."""
    data = sample.evaluation.data
    members = sample.members & sample.evaluation.scored(method)
    patients, outcomes = data.patients[members], data.outcomes[members]
    forecast, folds = model.forecast(patients, outcomes.site_of_each), outcomes.folds(FOLDS, model.seed)
    held_out = [folds == fold for fold in range(FOLDS)]
    parts = [recalibrated(forecast.of_some(~own), outcomes[~own]).applied_to(forecast.of_some(own)) for own in held_out]
    order = np.argsort(folds, kind="stable")
    predictions = Predictions.of(parts, patients.ids[order], outcomes[order])
    keys = {"cohort": sample.cohort.name, "sample": sample.where, "model": RECALIBRATED}
    figures = {
        name: value for name, value in accuracy(predictions, outcomes).items() if "brier" in name or "observed" in name
    }
    tables = {"model_accuracy": pd.DataFrame([figures]), "model_calibration": calibration(predictions)}
    return model.calibrated_as(recalibrated(forecast, outcomes)), {
        name: labelled(table, **keys) for name, table in tables.items()
    }


def _patient_rows(predictions: Predictions) -> pd.DataFrame:
    table = pd.DataFrame({"patient_id": predictions.patient_ids, "risk_in_sd": predictions.risk})
    table["risk_group"] = np.where(predictions.is_high_risk, "high", "low")
    chances = predictions.chances(HORIZON_DAYS)
    return table.assign(**chance_columns(predictions.outcomes.kind, chances)).sort_values("patient_id")


def hazard_ratios(data: ModelData, cohort: Cohort, main: Predictions | None) -> pd.DataFrame:
    """Size and the covariates in one unpenalised model, and then the covariates beside the main model's score.

    The score is out-of-fold, since one fitted to these patients would take credit for its own noise.
    A patient with a missing covariate is left out.
    """
    patients = data.patients[data.training]
    size = {
        "total volume, for each doubling": patients.total_volumes,
        "lesion count, for each doubling": patients.counts,
    }
    if patients.has_landmark:
        size["volume over the baseline's, for each doubling"] = np.exp(patients.log_volume_change)
    sizes = np.log2(pd.DataFrame(size, patients.ids))
    covariates = _covariate_terms(cohort, patients.ids.tolist())
    models = {"size and covariates": (covariates.join(sizes), 1.0)}
    if main is not None and covariates.shape[1]:
        score = pd.Series(main.risk, main.patient_ids, name="main model's score, for each SD")
        models["score and covariates"] = (covariates.join(score, how="inner"), main.widening)
    tables = {}
    for name, (terms, widening) in models.items():
        terms = terms.dropna()
        terms, outcomes = terms.loc[:, terms.nunique() > 1], cohort.outcomes(terms.index)
        if terms.shape[1] and not outcomes.shortfall:
            with suppress(FitError):  # the terms separate the outcomes, so there is no ratio to give
                tables[name] = effects(terms, outcomes, widening).assign(
                    n_patients=len(terms), n_events=outcomes.events
                )
    return pd.concat(tables, names=["model"]).reset_index(level=0) if tables else pd.DataFrame()


def _covariate_terms(cohort: Cohort, patient_ids: list[str]) -> pd.DataFrame:
    """Each level of a category is set against the commonest, under the user's own spelling."""
    terms = {}
    for name, column in cohort.clinical.as_written(cohort.clinical.covariates).loc[patient_ids].items():
        if pd.api.types.is_numeric_dtype(column):
            terms[f"{name}, for each unit"] = column
        elif column.notna().any():
            reference = column.mode()[0]
            for level in sorted(set(column.dropna()) - {reference}):
                terms[f"{name}: {level}, against {reference}"] = (column == level).astype(float).where(column.notna())
    return pd.DataFrame(terms, patient_ids)


def missing_data(cohort: Cohort) -> pd.DataFrame:
    """For each clinical column, and for the features as a whole, how many patients have a gap."""
    clinical, rows = cohort.clinical, cohort.lesions.rows
    columns = pd.concat([clinical.covariates, clinical.stage, clinical.subgroups], axis=1)
    counts = columns.loc[:, ~columns.columns.duplicated()].isna().sum().to_dict()
    counts["any feature of any lesion"] = rows["patient_id"][rows[cohort.lesions.features].isna().any(axis=1)].nunique()
    table = {"cohort": cohort.name, "variable": list(counts), "n_patients": len(cohort)}
    return pd.DataFrame(table | {"n_missing": list(counts.values())})

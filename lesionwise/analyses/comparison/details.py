"""The main and clinical models in detail, wherever they were scored."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lesionwise.cohort.join import CohortData
from lesionwise.errors import FitError
from lesionwise.evaluation import accuracy
from lesionwise.evaluation.accuracy import Predictions
from lesionwise.evaluation.baselines import VOLUME
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.scores import Evaluation
from lesionwise.evaluation.subgroups import subgroup_table
from lesionwise.models.scoring import HORIZON_DAYS, chance_columns
from lesionwise.stats.regression import effects
from lesionwise.support.arrays import Bools


@dataclass(frozen=True)
class Sample:
    """Patients whom the models never saw."""

    where: str  # cross-validation, the held-out set, or a cohort's name
    cohort: CohortData
    evaluation: Evaluation
    members: Bools


@dataclass
class Details:
    predictions: dict[tuple[str, str], Predictions] = field(default_factory=dict)  # by sample and model
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


def describe_models(samples: list[Sample], names: dict[str, str]) -> Details:
    """`names` gives each model's name in the tables, by its name in the evaluation."""
    details, parts = Details(), []
    for sample in samples:
        for model, name in names.items():
            if not sample.evaluation.score(model, sample.members).c_index:
                continue
            predictions = sample.evaluation.predictions(model, sample.members)
            details.predictions[sample.where, name] = predictions
            keys = {"cohort": sample.cohort.name, "sample": sample.where, "model": name}
            for file, table in _tables(sample, model, predictions).items():
                if len(table):
                    parts.append((file, table.assign(**keys)[[*keys, *table.columns.drop("model", errors="ignore")]]))
    for file in dict.fromkeys(file for file, _ in parts):
        details.tables[file] = pd.concat([table for name, table in parts if name == file], ignore_index=True)
    return details


def _tables(sample: Sample, model: str, predictions: Predictions) -> dict[str, pd.DataFrame]:
    evaluation = sample.evaluation
    training = evaluation.data.outcomes[evaluation.split.training]
    return {
        "out_of_fold": _patient_rows(predictions),
        "model_accuracy": pd.DataFrame([accuracy.accuracy(predictions, training)]),
        "model_calibration": accuracy.calibration(predictions),
        "decision_curve": accuracy.decision_curve(predictions),
        "roc": accuracy.roc(predictions),
        "model_subgroups": subgroup_table(evaluation, model, VOLUME, sample.cohort, predictions),
    }


def _patient_rows(predictions: Predictions) -> pd.DataFrame:
    table = pd.DataFrame({"patient_id": predictions.patient_ids, "risk_in_sd": predictions.risk})
    table["risk_group"] = np.where(predictions.is_high_risk, "high", "low")
    chances = predictions.chances(HORIZON_DAYS)
    return table.assign(**chance_columns(predictions.outcomes.kind, chances)).sort_values("patient_id")


def hazard_ratios(data: ModelData, cohort: CohortData, main: Predictions | None) -> pd.DataFrame:
    """Size and the covariates in one unpenalised model, and then the covariates beside the main model's score.

    The score is out-of-fold, since one fitted to these patients would take credit for its own noise.
    A patient with a missing covariate is left out.
    """
    patients = data.patients[data.training]
    size = {
        "total volume, for each doubling": patients.total_volumes,
        "lesion count, for each doubling": patients.counts,
    }
    sizes = np.log2(pd.DataFrame(size, patients.ids))
    covariates = _covariate_terms(cohort, patients.ids.tolist())
    models = {"size and covariates": (covariates.join(sizes), 1.0)}
    if main is not None and covariates.shape[1]:
        score = pd.Series(main.risk, main.patient_ids, name="main model's score, for each SD")
        models["score and covariates"] = (covariates.join(score, how="inner"), main.widening)
    tables = {}
    for name, (terms, widening) in models.items():
        terms = terms.dropna()
        terms, outcomes = terms.loc[:, terms.nunique() > 1], cohort.endpoint.outcomes(terms.index)
        if terms.shape[1] and not outcomes.shortfall:
            with suppress(FitError):  # the terms separate the outcomes, so there is no ratio to give
                tables[name] = effects(terms, outcomes, widening).assign(
                    n_patients=len(terms), n_events=outcomes.events
                )
    return pd.concat(tables, names=["model"]).reset_index(level=0) if tables else pd.DataFrame()


def _covariate_terms(cohort: CohortData, patient_ids: list[str]) -> pd.DataFrame:
    """Each level of a category is set against the commonest, under the user's own spelling."""
    terms = {}
    for name, column in cohort.as_written("covariate").loc[patient_ids].items():
        if pd.api.types.is_numeric_dtype(column):
            terms[f"{name}, for each unit"] = column
        elif column.notna().any():
            reference = column.mode()[0]
            for level in sorted(set(column.dropna()) - {reference}):
                terms[f"{name}: {level}, against {reference}"] = (column == level).astype(float).where(column.notna())
    return pd.DataFrame(terms, patient_ids)


def missing_data(cohort: CohortData) -> pd.DataFrame:
    """For each clinical column, and for the features as a whole, how many patients have a gap."""
    columns = pd.concat([cohort.columns(role) for role in ("covariate", "stage", "subgroup")], axis=1)
    counts = columns.loc[:, ~columns.columns.duplicated()].isna().sum().to_dict()
    with_gaps = cohort.lesions.loc[cohort.lesions[cohort.features].isna().any(axis=1), "patient_id"]
    counts["any feature of any lesion"] = with_gaps.nunique()
    table = {"cohort": cohort.name, "variable": list(counts), "n_patients": len(cohort.clinical)}
    return pd.DataFrame(table | {"n_missing": list(counts.values())})

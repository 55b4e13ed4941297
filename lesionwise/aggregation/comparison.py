"""The aggregation study of one cohort: evaluation, held-out test, final models and lesion influence."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lesionwise.aggregation.calibration import log_hazard_per_sd
from lesionwise.aggregation.design import TESTED, check_methods, design_subgroup, too_few
from lesionwise.aggregation.evaluation import evaluate, evaluate_holdout
from lesionwise.aggregation.folds import SMALLEST_BATCH, Data, Runner, Split, Subgroup, fit_all
from lesionwise.aggregation.frames import covariate_arrays
from lesionwise.aggregation.pipeline import Recipe
from lesionwise.aggregation.published import published_protocol
from lesionwise.checks.influence import lesion_influence
from lesionwise.cohorts.clinical import columns_of
from lesionwise.cohorts.join import CohortData
from lesionwise.errors import Exclusion, FitError
from lesionwise.pooling.methods import METHODS
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study import Aggregation
from lesionwise.support.arrays import Array, Bools, Ints
from lesionwise.survival.combat import batch_names
from lesionwise.survival.learners import LinearLearner
from lesionwise.survival.model import CoxModel, central_range
from lesionwise.survival.scoring import out_of_scope, score_patients


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame
    selections: pd.DataFrame
    left_out: pd.DataFrame
    holdout: pd.DataFrame | None
    published: pd.DataFrame | None
    models: dict[str, CoxModel]
    risks: pd.DataFrame  # from those models
    influence: pd.DataFrame
    lesion_counts: Ints
    exclusions: list[Exclusion]


def compare(cohort: CohortData, spec: Aggregation, seed: int, run: Runner) -> Comparison:
    data, training = _data(cohort, spec, seed)
    wanted = check_methods(spec.methods)
    designs = [
        design_subgroup(n, wanted, data.patients[training & data.in_subgroup(n, training)]) for n in spec.min_lesions
    ]
    subgroups = [subgroup for subgroup, _ in designs]
    left_out = [(subgroup.min_lesions, *reason) for subgroup, reasons in designs for reason in reasons.items()]
    evaluation = evaluate(data, subgroups, training, spec.repeats, run)
    models, unfitted = _final_models(data, subgroups, training, run)
    risks, with_gaps = _score(data, models, training)
    return Comparison(
        evaluation.table,
        evaluation.selections,
        pd.DataFrame(left_out + unfitted, columns=["min_lesions", "method", "reason"]),
        evaluate_holdout(data, subgroups, training, run) if spec.holdout else None,
        published_protocol(data, subgroups, training, run) if spec.published_protocol else None,
        models,
        risks,
        _influence_table(data, models, spec.min_lesions[0]),
        data.patients.counts,
        _unharmonised(data, spec, training) + with_gaps,
    )


def _data(cohort: CohortData, spec: Aggregation, seed: int) -> tuple[Data, Bools]:
    clinical = cohort.clinical
    training = ~clinical["holdout"].to_numpy(bool) if spec.holdout else np.ones(len(clinical), bool)
    patients = replace(cohort.patients(seed), covariates=covariate_arrays(columns_of(clinical, "covariate")))
    if spec.combat:
        patients = replace(patients, batches=batches_of(cohort.lesions, clinical, spec.combat))
    recipe = Recipe(
        learner=spec.learner,
        seed=seed,
        min_icc=spec.min_icc,
        perturbed=cohort.extracted.perturbed if spec.min_icc else {},
    )
    shuffled = None if cohort.extracted.shuffled is None else cohort.patients(seed, shuffled=True).lesions.values
    return Data(patients, Outcomes.of(clinical), recipe, shuffled), training


def _unharmonised(data: Data, spec: Aggregation, training: Bools) -> list[Exclusion]:
    """Each patient whom ComBat keeps out of a subgroup, for the first such subgroup."""
    found: dict[str, Exclusion] = {}
    for n in spec.min_lesions:
        for index in np.flatnonzero((data.patients.counts >= n) & ~data.in_subgroup(n, training)):
            assert data.patients.batches is not None
            patient, batch = data.patients.ids[index], data.patients.batches[index] or "unknown"
            reason = (
                f"ComBat cannot harmonise the {spec.combat} {batch!r}: under {SMALLEST_BATCH} training patients with "
                f"{n} or more lesions share it"
            )
            found.setdefault(patient, Exclusion(patient, "", "model", reason))
    return list(found.values())


def batches_of(lesions: pd.DataFrame, clinical: pd.DataFrame, factor: str) -> Array:
    return batch_names(
        clinical["site"] if factor == "site" else lesions.groupby("patient_id")[factor].first().reindex(clinical.index)
    )


def _final_models(
    data: Data, subgroups: list[Subgroup], training: Bools, run: Runner
) -> tuple[dict[str, CoxModel], list[tuple[int, str, str]]]:
    """Each method refitted on all its training patients, by file name; and the fits that failed."""
    splits = []
    for subgroup in subgroups:
        members = np.flatnonzero(training & data.in_subgroup(subgroup.min_lesions, training))
        radiomic = [name for name in subgroup.methods if name in TESTED]
        if not too_few(data.outcomes[members]):
            splits.append(Split(replace(subgroup, methods=radiomic), members.tolist(), []))
    models, failures = dict[str, CoxModel](), []
    for split, fitted in zip(splits, run(freeze_all, data, splits), strict=True):
        n = split.subgroup.min_lesions
        models |= {
            name if n == 1 else f"{name}-min{n}": model for name, model in fitted.items() if isinstance(model, CoxModel)
        }
        failures += [(n, name, f"no model file: {why}") for name, why in fitted.items() if isinstance(why, str)]
    return models, failures


def freeze_all(data: Data, split: Split) -> dict[str, CoxModel | str]:
    train, recipe = np.array(split.train), replace(data.recipe, min_lesions=split.subgroup.min_lesions)
    frozen: dict[str, CoxModel | str] = {}
    for name, pipeline in fit_all(data, split).items():
        if isinstance(pipeline, FitError):
            frozen[name] = str(pipeline)
        elif isinstance(pipeline["learn"], LinearLearner):
            own = train[METHODS[pipeline["aggregate"].method].covers(data.patients[train])]
            frozen[name] = too_few(data.outcomes[own]) or _freeze(
                pipeline, data.patients[own], data.outcomes[own], recipe
            )
    return frozen


def _freeze(pipeline: Any, patients: Patients, outcomes: Outcomes, recipe: Recipe) -> CoxModel | str:
    try:
        per_sd = log_hazard_per_sd(pipeline["aggregate"].method, patients, outcomes, recipe)
    except FitError as error:
        return str(error)
    risk = pipeline.predict(patients)
    slope = per_sd / (risk.clip(*central_range(risk)).std() or np.inf)
    return CoxModel.freeze(pipeline, patients, outcomes, recipe.seed, slope)


def _score(data: Data, models: dict[str, CoxModel], training: Bools) -> tuple[pd.DataFrame, list[Exclusion]]:
    """Each model's risks, and who has none. Training fills a gap with the median, but a model file never guesses."""
    tables, with_gaps = {}, dict[str, Exclusion]()
    for name, model in models.items():
        scores, unscored = score_patients(model, data.patients[out_of_scope(model, data.patients) == ""])
        in_sample = scores["patient_id"].isin(data.patients.ids[training])
        tables[name] = scores[["patient_id", "risk"]].astype({"risk": float}).assign(in_sample=in_sample)
        for patient, reason in unscored.items():
            why = f"cross-validated, but given no risk by a model file, such as {name}: {reason}"
            with_gaps.setdefault(patient, Exclusion(patient, "", "model", why))
    return _by_model(tables), list(with_gaps.values())


def _influence_table(data: Data, models: dict[str, CoxModel], min_lesions: int) -> pd.DataFrame:
    tables = {
        name: lesion_influence(model, data.patients)
        for name, model in models.items()
        if model.min_lesions == min_lesions
    }
    return _by_model(tables)


def _by_model(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["model"]).reset_index(level=0) if tables else pd.DataFrame()

"""Each method refitted on all its training patients, and what those models say of everyone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesionwise.analyses.comparison.design import MAIN, Subgroup
from lesionwise.analyses.diagnostics import lesion_influence
from lesionwise.errors import FitError
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.folds import FoldJob, fit_all, fit_once
from lesionwise.evaluation.runner import Runner
from lesionwise.models.frozen import LinearModel
from lesionwise.models.learners import LinearLearner
from lesionwise.models.scoring import assess, out_of_scope
from lesionwise.models.training import calibrate
from lesionwise.pooling.methods import METHODS


@dataclass(frozen=True)
class Refitted:
    models: dict[str, LinearModel]  # by file name
    failures: list[tuple[int, str, str]]  # subgroup, method and reason


def refit_on_everyone(data: ModelData, subgroups: list[Subgroup], run: Runner) -> Refitted:
    jobs = []
    for subgroup in subgroups:
        members = data.training & data.subgroup(subgroup.min_lesions)
        if specs := [spec for spec in subgroup.specs if spec.family != "baseline"]:
            jobs += [FoldJob(specs, fold) for fold in fit_once(data, members, members).folds]
    refitted = Refitted({}, [])
    for job, frozen in zip(jobs, run(freeze_all, data, jobs), strict=True):
        (subgroup,) = [group for group in subgroups if group.min_lesions == job.specs[0].min_lesions]
        suffix = "" if subgroup.min_lesions == 1 else f"-min{subgroup.min_lesions}"
        for spec in subgroup.specs:
            model = frozen.get(spec.name)
            if isinstance(model, str):
                refitted.failures.append((subgroup.min_lesions, spec.name, f"no model file: {model}"))
            elif model:
                refitted.models[spec.name + suffix] = model
                if spec.name == subgroup.main:
                    refitted.models[MAIN] = model
    return refitted


def freeze_all(data: ModelData, job: FoldJob) -> dict[str, LinearModel | str]:
    """Each linear model, or why there is none."""
    train = np.array(job.fold.train)
    patients, outcomes = data.patients[train], data.outcomes[train]
    frozen: dict[str, LinearModel | str] = {}
    for name, fitted in fit_all(job.specs, patients, outcomes).items():
        if isinstance(fitted, FitError):
            frozen[name] = str(fitted)
        elif not isinstance(fitted.step("learn"), LinearLearner):
            frozen[name] = "only a linear model can be written as JSON"
        elif shortfall := outcomes[fitted.learned_from].shortfall:
            frozen[name] = shortfall
        else:
            try:
                frozen[name] = LinearModel.freeze(calibrate(fitted, patients, outcomes), patients)
            except FitError as error:
                frozen[name] = str(error)
    return frozen


def risk_table(data: ModelData, models: dict[str, LinearModel]) -> tuple[pd.DataFrame, dict[int, str]]:
    """Each model's risks, and by position why anyone has none.

    Evaluation fills a gap with the median, but a model file never guesses.
    """
    everyone = pd.DataFrame({"cohort": data.cohorts, "patient_id": data.patients.ids, "in_sample": data.training})
    tables = []
    unscored: dict[int, str] = {}
    for name, model in models.items():
        risk, reasons = assess(model, data.patients)
        tables.append(everyone.assign(model=name, risk=risk).dropna(subset="risk"))
        has_gap = np.isnan(risk) & (out_of_scope(model, data.patients) == "")
        has_gap &= data.has_covariates | (not model.covariates)  # the whole cohort's row says so
        for patient in np.flatnonzero(has_gap).tolist():
            unscored.setdefault(
                patient, f"evaluated, but given no risk by a model file, such as {name}: {reasons[patient]}"
            )
    columns = ["cohort", "model", "patient_id", "risk", "in_sample"]
    return pd.concat(tables)[columns] if tables else pd.DataFrame(columns=columns), unscored


def influence_table(data: ModelData, models: dict[str, LinearModel], min_lesions: int) -> pd.DataFrame:
    """For the first cohort, under the models of its widest subgroup."""
    patients = data.patients[data.cohorts == data.cohorts[0]]
    tables = {
        name: lesion_influence(model, patients)
        for name, model in models.items()
        if model.min_lesions == min_lesions
        and METHODS[model.method].is_radiomic
        and not model.covariates
        and name != MAIN
    }
    return pd.concat(tables, names=["model"]).reset_index(level=0) if tables else pd.DataFrame()

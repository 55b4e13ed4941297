"""Each method refitted on all its training patients, and what those models say of everyone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesionwise.analyses.comparison.design import MAIN, Subgroup
from lesionwise.errors import FitError
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.folds import FoldJob, fit_all, fit_once
from lesionwise.models.explanation import lesion_influence
from lesionwise.models.frozen import FrozenModel
from lesionwise.models.learners import LinearLearner
from lesionwise.models.scoring import assess, out_of_scope
from lesionwise.models.training import calibrate
from lesionwise.pooling.methods import METHODS
from lesionwise.support.executor import Executor


@dataclass(frozen=True)
class Refitted:
    models: dict[str, FrozenModel]  # by file name
    failures: list[tuple[int, str, str]]  # subgroup, method and reason


def refit_on_everyone(data: ModelData, subgroups: list[Subgroup], executor: Executor) -> Refitted:
    jobs = []
    for subgroup in subgroups:
        members = data.training & data.subgroup(subgroup.min_lesions)
        if specs := [spec for spec in subgroup.specs if spec.family != "baseline" and not spec.is_hidden]:
            jobs += [FoldJob(specs, fold) for fold in fit_once(data, members, members).folds]
    refitted = Refitted({}, [])
    for job, frozen in zip(jobs, executor.map_shared(freeze_all, data, jobs), strict=True):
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


def freeze_all(data: ModelData, job: FoldJob) -> dict[str, FrozenModel | str]:
    """Each linear model, or why there is none."""
    train = np.array(job.fold.train)
    patients, outcomes = data.patients[train], data.outcomes[train]
    frozen: dict[str, FrozenModel | str] = {}
    for name, fitted in fit_all(job.specs, patients, outcomes).items():
        if isinstance(fitted, FitError):
            frozen[name] = str(fitted)
        elif not isinstance(fitted.step("learn"), LinearLearner):
            frozen[name] = "only a linear model can be written as JSON"
        elif shortfall := outcomes[fitted.learned_from].shortfall:
            frozen[name] = shortfall
        else:
            try:
                frozen[name] = FrozenModel.freeze(calibrate(fitted, patients, outcomes), patients)
            except FitError as error:
                frozen[name] = str(error)
    return frozen


def risk_table(data: ModelData, models: dict[str, FrozenModel]) -> tuple[pd.DataFrame, dict[int, str]]:
    """Each model's risks, and by position why anyone has none."""
    everyone = pd.DataFrame({"cohort": data.cohorts, "patient_id": data.patients.ids, "in_sample": data.training})
    tables = []
    unscored: dict[int, str] = {}
    for name, model in models.items():
        risk, reasons = assess(model, data.patients)
        tables.append(everyone.assign(model=name, risk=risk).dropna(subset="risk"))
        has_gap = np.isnan(risk) & (out_of_scope(model, data.patients) == "")
        if model.covariates:  # a cohort that lacks them has a row of its own
            has_gap &= ~np.isin(data.cohorts, list(data.unlike_covariates))
        for patient in np.flatnonzero(has_gap).tolist():
            unscored.setdefault(patient, f"not scored by some models, such as {name}: {reasons[patient]}")
    columns = ["cohort", "model", "patient_id", "risk", "in_sample"]
    return pd.concat(tables)[columns] if tables else pd.DataFrame(columns=columns), unscored


def influence_table(data: ModelData, models: dict[str, FrozenModel], min_lesions: int) -> pd.DataFrame:
    """For the first cohort, under the models of its widest subgroup."""
    patients = data.patients[own := data.cohorts == data.cohorts[0]]
    tables = {
        name: lesion_influence(model, patients, data.outcomes[own].site_of_each)
        for name, model in models.items()
        if model.min_lesions == min_lesions
        and METHODS[model.method].is_radiomic
        and not model.covariates
        and name != MAIN
    }
    return pd.concat(tables, names=["model"]).reset_index(level=0) if tables else pd.DataFrame()

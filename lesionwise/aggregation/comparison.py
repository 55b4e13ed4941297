"""The aggregation study: every method cross-validated, scored on any held-out set, and refitted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesionwise.aggregation import final
from lesionwise.aggregation.design import Subgroup, design_subgroup
from lesionwise.aggregation.published import published_protocol
from lesionwise.aggregation.tables import BySubgroup, method_table, selection_table
from lesionwise.cohorts.join import CohortData
from lesionwise.errors import Exclusion
from lesionwise.evaluation.data import SMALLEST_BATCH, Data
from lesionwise.evaluation.runner import Runner
from lesionwise.evaluation.scores import evaluate
from lesionwise.evaluation.splits import cross_validation, fit_once
from lesionwise.study import Aggregation
from lesionwise.support.arrays import Ints
from lesionwise.survival.frozen import LinearModel
from lesionwise.survival.specs import ModelSpec


@dataclass(frozen=True)
class Comparison:
    specs: dict[str, ModelSpec]  # of each method in the tables
    table: pd.DataFrame
    selections: pd.DataFrame
    left_out: pd.DataFrame
    holdout: pd.DataFrame | None
    published: pd.DataFrame | None
    models: dict[str, LinearModel]
    risks: pd.DataFrame  # from those models
    influence: pd.DataFrame
    lesion_counts: Ints
    exclusions: list[Exclusion]


def compare(cohort: CohortData, settings: Aggregation, seed: int, run: Runner) -> Comparison:
    data = Data.of([cohort], cohort.features, seed)
    if settings.combat:
        data = data.with_batches([cohort], settings.combat)
    if settings.min_icc:
        data = data.with_perturbations(cohort)
    subgroups = design(data, settings, seed)
    cross_validated = cross_validate(data, subgroups, settings.repeats, seed, run)
    refitted = final.fit_final_models(data, subgroups, run)
    risks, without_risk = final.risk_table(data, refitted.models)
    left_out = [(subgroup.min_lesions, *reason) for subgroup in subgroups for reason in subgroup.left_out.items()]
    return Comparison(
        {spec.name: spec for subgroup in subgroups for spec in subgroup.specs},
        method_table(cross_validated, data.training, seed),
        selection_table(cross_validated),
        pd.DataFrame(left_out + refitted.failures, columns=["min_lesions", "method", "reason"]),
        method_table(_score_others(data, subgroups, run), ~data.training, seed) if settings.holdout else None,
        published_protocol(data, subgroups, run) if settings.published_protocol else None,
        refitted.models,
        risks.drop(columns="cohort"),
        final.influence_table(data, refitted.models, settings.min_lesions[0]),
        data.patients.counts,
        [*_unharmonised(data, settings).values(), *without_risk.values()],
    )


def design(data: Data, settings: Aggregation, seed: int) -> list[Subgroup]:
    return [
        design_subgroup(n, settings, data.patients[data.training & data.subgroup(n)], seed)
        for n in settings.min_lesions
    ]


def cross_validate(data: Data, subgroups: list[Subgroup], repeats: int, seed: int, run: Runner) -> BySubgroup:
    evaluations = {}
    for subgroup in subgroups:
        members = data.training & data.subgroup(subgroup.min_lesions)
        split = cross_validation(data, members, repeats, seed, subgroup.min_lesions)
        evaluations[subgroup.min_lesions] = evaluate(subgroup.specs, split, data, run)
    return evaluations


def _score_others(data: Data, subgroups: list[Subgroup], run: Runner) -> BySubgroup:
    """Fit once on the training patients, and score everyone else once."""
    evaluations = {}
    for subgroup in subgroups:
        members = data.subgroup(subgroup.min_lesions)
        split = fit_once(data, members & data.training, members & ~data.training)
        evaluations[subgroup.min_lesions] = evaluate(subgroup.specs, split, data, run)
    return evaluations


def _unharmonised(data: Data, settings: Aggregation) -> dict[str, Exclusion]:
    """Each patient whom ComBat keeps out of a subgroup, for the first such subgroup."""
    exclusions: dict[str, Exclusion] = {}
    for n in settings.min_lesions:
        for index in np.flatnonzero((data.patients.counts >= n) & ~data.subgroup(n)):
            assert data.patients.batches is not None
            patient, batch = data.patients.ids[index], data.patients.batches[index] or "unknown"
            reason = (
                f"ComBat cannot harmonise the {settings.combat} {batch!r}: under {SMALLEST_BATCH} training patients "
                f"with {n} or more lesions share it"
            )
            exclusions.setdefault(patient, Exclusion(patient, "", "model", reason))
    return exclusions

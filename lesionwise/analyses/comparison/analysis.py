"""The aggregation study: every method cross-validated, scored on patients kept apart, and refitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from lesionwise.analyses.comparison import refitting
from lesionwise.analyses.comparison.design import MAIN, Design, Subgroup
from lesionwise.analyses.comparison.details import Sample, describe_models, hazard_ratios, missing_data, recalibration
from lesionwise.analyses.comparison.drivers import driver_tables
from lesionwise.analyses.comparison.published import published_protocol
from lesionwise.analyses.comparison.questions import Questions
from lesionwise.analyses.comparison.tables import (
    BySubgroup,
    filter_table,
    method_table,
    selection_table,
    with_agreement,
)
from lesionwise.analyses.diagnostics import feature_shift
from lesionwise.cohort.admission import Cohort, common_features
from lesionwise.errors import Exclusion
from lesionwise.evaluation.accuracy import Predictions
from lesionwise.evaluation.baselines import CLINICAL, CLINICAL_PLUS_RADIOMICS, CLINICAL_PLUS_VOLUME
from lesionwise.evaluation.data import SMALLEST_BATCH, ModelData
from lesionwise.evaluation.folds import cross_validation, fit_once, leave_sites_out
from lesionwise.evaluation.scores import evaluate
from lesionwise.evaluation.verdicts import CROSS_VALIDATION, HELD_OUT, QUESTIONS, Verdict, not_tested
from lesionwise.models.frozen import FrozenModel
from lesionwise.models.specs import ModelSpec
from lesionwise.study import Aggregation
from lesionwise.support.arrays import Bools
from lesionwise.support.executor import Executor
from lesionwise.tables.writing import stacked


@dataclass
class Comparison:
    features: list[str]  # those that every cohort has
    left_out: pd.DataFrame  # each method with no row or no model file, and why
    models: dict[str, FrozenModel]  # by file name
    tables: dict[str, pd.DataFrame]  # by file name, each with a `cohort` column
    exclusions: dict[str, list[Exclusion]]  # by cohort
    main: ModelSpec | None = None
    verdicts: list[Verdict] = field(default_factory=list)
    predictions: dict[tuple[str, str], Predictions] = field(default_factory=dict)  # by sample and model
    recalibrated: dict[str, FrozenModel] = field(default_factory=dict)  # the main model, by validation cohort


def compare(
    cohort: Cohort, validation: Sequence[Cohort], settings: Aggregation, seed: int, executor: Executor
) -> Comparison:
    if not len(cohort):
        return _nothing_to_compare("no patient has this outcome")
    unusable = [(other, reason) for other in validation if (reason := other.unfit_to_validate(cohort, settings.combat))]
    cohorts = [cohort, *(other for other in validation if not other.unfit_to_validate(cohort, settings.combat))]
    data = ModelData.of(cohorts, common_features(cohorts), seed, settings.combat)
    if settings.min_icc:
        data = data.with_perturbations(cohort.lesions)
    subgroups = Design.of(settings, seed, with_main=True).subgroups(data)
    cross_validated = cross_validate(data, subgroups, settings.repeats, seed, executor)
    scored_once = _score_others(data, subgroups, executor)
    sites = _score_sites(data, subgroups[0], cohort, executor)
    samples = _samples(cohorts, cross_validated, scored_once)
    refitted = refitting.refit_on_everyone(data, subgroups, executor)
    risks, without_risk = refitting.risk_table(data, refitted.models)

    tables = {
        "aggregation": method_table(cross_validated, data.training, seed),
        "selected_features": selection_table(cross_validated),
        "volume_filter": filter_table(cross_validated),
        "lesion_influence": refitting.influence_table(data, refitted.models, settings.min_lesions[0]),
    }
    if settings.holdout:
        tables["holdout"] = _scored_once(
            scored_once, ~data.training & (data.cohorts == cohort.name), subgroups[0], seed
        )
    if sites:
        by_site = {
            own.where: _scored_once({subgroups[0].min_lesions: own.evaluation}, own.members, subgroups[0], seed)
            for own in sites
        }
        tables["sites"] = pd.concat(by_site, names=["site"]).reset_index(level=0)
    if settings.published_protocol:
        tables["published_protocol"] = published_protocol(data, subgroups, settings, executor)
    left_out = [(subgroup.min_lesions, *reason) for subgroup in subgroups for reason in subgroup.left_out.items()]
    comparison = Comparison(
        data.patients.features.names.tolist(),
        pd.DataFrame(left_out + refitted.failures, columns=["min_lesions", "method", "reason"]),
        refitted.models,
        {name: table.assign(cohort=cohort.name) for name, table in tables.items()},
        _by_cohort(data, [*_unharmonised(data, settings).items(), *without_risk.items()]),
    )
    comparison.tables |= _validation_tables(scored_once, subgroups[0], cohorts, unusable, seed)
    comparison.tables |= {"risks": risks, "missing_data": pd.concat(map(missing_data, cohorts))}
    _judge_main_model(comparison, subgroups[0], samples, sites, unusable)
    return comparison


def _nothing_to_compare(reason: str) -> Comparison:
    left_out = pd.DataFrame(columns=["min_lesions", "method", "reason"])
    verdicts = [not_tested(question, reason) for question in QUESTIONS]
    return Comparison([], left_out, {}, {}, {}, verdicts=verdicts)


def cross_validate(
    data: ModelData, subgroups: list[Subgroup], repeats: int, seed: int, executor: Executor
) -> BySubgroup:
    evaluations = {}
    for subgroup in subgroups:
        members = data.training & data.subgroup(subgroup.min_lesions)
        split = cross_validation(data, members, repeats, seed, subgroup.min_lesions)
        evaluations[subgroup.min_lesions] = evaluate(subgroup.specs, split, data, executor, _in_detail(subgroup))
    return evaluations


def _score_others(data: ModelData, subgroups: list[Subgroup], executor: Executor) -> BySubgroup:
    """Fit once on the training patients, and score everyone else once."""
    evaluations = {}
    for subgroup in subgroups:
        members = data.subgroup(subgroup.min_lesions)
        others = members & ~data.training
        # Where no sample could give an estimate, as with three lesions in a single-lesion cohort, fitting is wasted.
        if data.outcomes[others].shortfall:
            others = np.zeros_like(others)
        split = fit_once(data, members & data.training, others)
        evaluations[subgroup.min_lesions] = evaluate(subgroup.specs, split, data, executor, _in_detail(subgroup))
    return evaluations


def _score_sites(data: ModelData, widest: Subgroup, cohort: Cohort, executor: Executor) -> list[Sample]:
    """Each site by models of the others: the main and clinical ones, beside the baselines."""
    members = data.training & data.subgroup(widest.min_lesions)
    if not widest.main or len(data.outcomes[members].by_site()) < 2:
        return []
    specs = [spec for spec in widest.specs if spec.name == widest.main or not spec.is_radiomic]
    split, sites = leave_sites_out(data, members)
    evaluation = evaluate(specs, split, replace(data, shuffled=None), executor, _in_detail(widest))
    return [Sample(site, cohort, evaluation, own) for site, own in sites.items()]


def _in_detail(subgroup: Subgroup) -> dict[str, str]:
    """The main and clinical models: each one's name in the tables of detail, by its name among the methods."""
    if not subgroup.main:
        return {}
    clinical = (CLINICAL, CLINICAL_PLUS_VOLUME, CLINICAL_PLUS_RADIOMICS)
    return {subgroup.main: MAIN} | {spec.name: spec.name for spec in subgroup.specs if spec.name in clinical}


def _samples(cohorts: list[Cohort], cross_validated: BySubgroup, scored_once: BySubgroup) -> list[Sample]:
    """In the widest subgroup. The first is cross-validation."""
    widest, first = min(cross_validated), cohorts[0]
    data = cross_validated[widest].data
    members = data.subgroup(widest)
    samples = [Sample(CROSS_VALIDATION, first, cross_validated[widest], members & data.training)]
    for cohort in cohorts:
        kept_apart = ~data.training & (data.cohorts == cohort.name)
        if kept_apart.any():
            where = HELD_OUT if cohort is first else cohort.name
            samples.append(Sample(where, cohort, scored_once[widest], members & kept_apart))
    return samples


def _judge_main_model(
    comparison: Comparison,
    widest: Subgroup,
    samples: list[Sample],
    sites: list[Sample],
    unusable: list[tuple[Cohort, str]],
) -> None:
    cross_validated, *others = samples
    if not widest.main:
        comparison.verdicts = [not_tested(question, "the main method does not apply") for question in QUESTIONS]
        return
    comparison.main = cross_validated.evaluation.specs[widest.main]
    comparison.verdicts = Questions(widest.main, cross_validated, others, unusable, sites).verdicts()
    comparison.predictions, details = describe_models(samples, _in_detail(widest))
    cohort, out_of_fold = cross_validated.cohort, comparison.predictions.get((CROSS_VALIDATION, MAIN))
    ratios = hazard_ratios(cross_validated.evaluation.data, cohort, out_of_fold)
    parts = [details, {"hazard_ratios": ratios.assign(cohort=cohort.name)}]
    if MAIN in comparison.models:
        parts.append(_drivers(comparison, cross_validated, widest.main))
    for sample in others:
        if sample.where != HELD_OUT and (sample.where, MAIN) in comparison.predictions and MAIN in comparison.models:
            comparison.recalibrated[sample.where], tables = recalibration(comparison.models[MAIN], sample, widest.main)
            parts.append(tables)
    comparison.tables |= stacked(parts)


def _drivers(comparison: Comparison, cross_validated: Sample, main: str) -> dict[str, pd.DataFrame]:
    evaluation, cohort = cross_validated.evaluation, cross_validated.cohort
    members = cross_validated.members & evaluation.specs[main].covers(evaluation.data.patients)
    training, outcomes = evaluation.data.patients[members], evaluation.data.outcomes[members]
    folds = [fold.importance for fold in evaluation.results[main] if fold.importance]
    tables = driver_tables(comparison.models[MAIN], training, outcomes, cohort.lesions.places, folds)
    return {name: table.assign(cohort=cohort.name) for name, table in tables.items()}


def _scored_once(evaluations: BySubgroup, among: Bools, widest: Subgroup, seed: int) -> pd.DataFrame:
    """The table of methods, with how well the main and clinical models' chances held."""
    evaluation, members = (
        evaluations[widest.min_lesions],
        among & evaluations[widest.min_lesions].data.subgroup(widest.min_lesions),
    )
    scored = [name for name in _in_detail(widest) if evaluation.score(name, members).c_index]
    predictions = {name: evaluation.predictions(name, members) for name in scored}
    return with_agreement(method_table(evaluations, among, seed), widest.min_lesions, predictions)


def _validation_tables(
    scored_once: BySubgroup,
    widest: Subgroup,
    cohorts: list[Cohort],
    unusable: list[tuple[Cohort, str]],
    seed: int,
) -> dict[str, pd.DataFrame]:
    (training, *others), data = cohorts, scored_once[widest.min_lesions].data
    scores, shifts = [], []
    for cohort in others:
        members = data.cohorts == cohort.name
        scores.append(_scored_once(scored_once, members, widest, seed).assign(cohort=cohort.name))
        shifts.append(feature_shift(training, cohort, data.patients.features.names.tolist()).assign(cohort=cohort.name))
    for cohort, reason in unusable:
        nobody = _scored_once(scored_once, np.zeros(len(data.patients), bool), widest, seed)
        scores.append(nobody.assign(cohort=cohort.name, reason=reason))
    return {name: pd.concat(parts) for name, parts in (("validation", scores), ("feature_shift", shifts)) if parts}


def _unharmonised(data: ModelData, settings: Aggregation) -> dict[int, str]:
    """By position, why ComBat keeps a patient out of a subgroup, for the first such subgroup."""
    reasons: dict[int, str] = {}
    for n in settings.min_lesions:
        for index in np.flatnonzero((data.patients.counts >= n) & ~data.subgroup(n)).tolist():
            assert data.patients.batches is not None
            batch = data.patients.batches[index] or "unknown"
            reason = (
                f"ComBat cannot harmonise the {settings.combat} {batch!r}: under {SMALLEST_BATCH} training patients "
                f"with {n} or more lesions share it"
            )
            reasons.setdefault(index, reason)
    return reasons


def _by_cohort(data: ModelData, reasons: list[tuple[int, str]]) -> dict[str, list[Exclusion]]:
    exclusions: dict[str, list[Exclusion]] = {}
    for index, reason in reasons:
        exclusions.setdefault(data.cohorts[index], []).append(Exclusion(data.patients.ids[index], "", "model", reason))
    return exclusions

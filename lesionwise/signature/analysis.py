"""The signature study from end to end: stability, selection, training, validation, clusters and genes."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lesionwise.aggregation.design import too_few
from lesionwise.checks.cohort import perturbation_agreement
from lesionwise.cohorts.clinical import columns_of, stage_name
from lesionwise.cohorts.join import CohortData
from lesionwise.errors import Exclusion, FitError, InputError, some
from lesionwise.features.kinds import known_kinds
from lesionwise.features.names import feature_columns, group_of
from lesionwise.signature import stability, statistics, validation
from lesionwise.signature.clustering import Clustering, cluster_patients
from lesionwise.signature.genes import Genes, enrichment
from lesionwise.signature.training import GROUPS, Sample, best_of_each_group, fit_signature
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study import Signature
from lesionwise.support.arrays import Floats
from lesionwise.survival.model import CoxModel
from lesionwise.survival.scoring import obstacles, risks
from lesionwise.survival.selection import spearman


@dataclass
class SignatureResult:
    selection: str = ""  # how the features were chosen, in a sentence
    model: CoxModel | None = None
    failure: str = ""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    curves: dict[str, tuple[Floats, Outcomes]] = field(default_factory=dict)  # by cohort: risk and outcomes
    clustering: Clustering | None = None
    exclusions: dict[str, list[Exclusion]] = field(default_factory=dict)


def build_signature(cohorts: dict[str, CohortData], spec: Signature, genes: Genes | None, seed: int) -> SignatureResult:
    result = SignatureResult()
    _refuse_shared_scans(cohorts, spec)
    cohorts = cohorts | {spec.train: cohorts[spec.train].without_holdout()}
    try:
        training = _sample(cohorts[spec.train], spec, seed)
        if reason := too_few(training.outcomes):
            raise FitError(f"the training cohort has {reason}")
        features = _choose_features(cohorts, spec, training, result)
        result.model = model = fit_signature(training.patients, training.outcomes, spec.method, features, seed)
    except FitError as error:
        result.failure = str(error)
        rows = [
            {"cohort": name, "model": "signature", "reason": result.failure} for name in (spec.train, *spec.validation)
        ]
        result.tables["signature"] = pd.DataFrame(rows, columns=validation.COLUMNS)
        return result
    samples, unusable = [training], []
    for name in spec.validation:
        try:
            _require_same_kind(training.cohort, cohorts[name])
            samples.append(_sample(cohorts[name], spec, seed, model.lesion_features))
        except FitError as error:
            unusable.append({"cohort": name, "model": "signature", "in_sample": False, "reason": str(error)})
    _validate(model, samples, result)
    result.tables["signature"] = pd.DataFrame(
        [*result.tables["signature"].to_dict("records"), *unusable], columns=validation.COLUMNS
    )
    result.clustering = cluster_patients(training.features, _categories(training.clinical))
    if result.clustering:
        result.tables["cluster_tests"] = result.clustering.tests
        result.tables["clusters"] = result.clustering.clusters.rename_axis("patient_id").reset_index(name="cluster")
    if spec.expression and genes:
        profiled = _sample(cohorts[spec.expression.cohort], spec, seed, features)
        result.tables["gene_sets"] = enrichment(profiled.features[features], genes, seed)
    return result


def _sample(cohort: CohortData, spec: Signature, seed: int, needs: list[str] | None = None) -> Sample:
    if cohort.lesions.empty:
        raise FitError(f"cohort {cohort.name!r} has no lesion left")
    if absent := [name for name in needs or () if name not in cohort.lesions]:
        raise InputError(f"cohort {cohort.name!r} lacks the signature's features {some(absent)}")
    return Sample.of(cohort, spec.method, seed)


def _require_same_kind(training: CohortData, cohort: CohortData) -> None:
    trained, found = known_kinds(training.lesions), known_kinds(cohort.lesions)
    if trained and found and trained != found:
        raise FitError(f"its scans are {found[0]}, and the signature was trained on {trained[0]}")


def _refuse_shared_scans(cohorts: dict[str, CohortData], spec: Signature) -> None:
    """IDs were compared before the run began; this catches one scan under two IDs."""
    scans = {
        name: set(cohorts[name].lesions.get("image_series_uid", ())) - {""} for name in (spec.train, *spec.validation)
    }
    for name in spec.validation:
        if shared := scans[spec.train] & scans[name]:
            raise InputError(f"the series {some(sorted(shared), 3)} are in both {spec.train!r} and {name!r}")


def _choose_features(
    cohorts: dict[str, CohortData], spec: Signature, training: Sample, result: SignatureResult
) -> list[str]:
    rankings = {}
    for source, name, rank in (
        ("test_retest", spec.stability.test_retest, stability.rank_test_retest),
        ("delineation", spec.stability.delineation, stability.rank_delineations),
    ):
        if name:
            values, result.exclusions[name] = stability.replicate_array(cohorts[name])
            rankings[source] = rank(values, feature_columns(cohorts[name].lesions.columns))
    if not rankings and len(perturbation := perturbation_agreement(training.cohort)):
        rankings["perturbation"] = stability.rank_by_icc(perturbation)
    if rankings:
        result.tables["stability"] = pd.concat(rankings, names=["source"]).reset_index(level=0)
    if spec.features:
        result.selection = "The study file fixed the features."
        return spec.features
    # Which columns a validation table has says nothing about its patients.
    others = [cohorts[name].lesions for name in spec.validation if len(cohorts[name].lesions)]
    candidates = [name for name in training.features if all(name in lesions for lesions in others)]
    pool = f"all {len(candidates):,} features, since there is no stability cohort"
    if rankings:
        candidates = stability.most_stable(result.tables["stability"], candidates, spec.stability.keep)
        pool = f"the {len(candidates)} most stable features by {' and '.join(rankings).replace('_', '-')}"
    features = best_of_each_group(training, candidates)
    if not features:
        raise FitError("no candidate feature varies among the training patients")
    absent = [group for group in GROUPS if group not in set(map(group_of, features))]
    result.selection = f"The best feature of each group was chosen from {pool}."
    result.selection += f" None of them is in the group {' or '.join(absent)}." if absent else ""
    return features


def _validate(model: CoxModel, samples: list[Sample], result: SignatureResult) -> None:
    training, features = samples[0], [term.name for term in model.terms]
    scores = [risks(model, sample.patients) for sample in samples]
    by_model = validation.rival_risks(samples, scores)
    _add_shuffled(model, samples, by_model)
    parts: dict[str, list[pd.DataFrame]] = {}
    for sample, risk, own in zip(samples, scores, by_model, strict=True):
        name, scored = sample.cohort.name, ~np.isnan(risk)
        everyone = sample.cohort.patients(model.seed)
        result.exclusions[name] = [
            Exclusion(patient, "", "model", f"not scored by the signature: {reason}")
            for patient, reason in zip(everyone.ids, obstacles(model, everyone), strict=True)
            if reason
        ]
        tables = {
            "signature": pd.DataFrame(validation.concordance_rows(sample.outcomes, own, scored)),
            "signature_subgroups": pd.DataFrame(validation.subgroup_rows(sample, own)),
            "risks": pd.DataFrame(
                {"model": "signature", "patient_id": sample.patients.ids[scored], "risk": risk[scored]}
            ),
        }
        if not too_few(outcomes := sample.outcomes[scored]):
            result.curves[name] = risk[scored], outcomes
            log_rank_p = statistics.log_rank(outcomes, risk[scored, np.newaxis] > model.risk_threshold)[0]
            accuracy = statistics.accuracy(model, risk[scored], outcomes, training.outcomes)
            with_volume = spearman(
                sample.patients.total_volumes[scored],
                np.column_stack([sample.features[features], risk])[scored],
            )
            tables["signature_accuracy"] = pd.DataFrame([{"log_rank_p": log_rank_p, **accuracy}])
            tables["calibration"] = pd.DataFrame(statistics.calibration(model, risk[scored], outcomes))
            tables["volume_correlation"] = pd.DataFrame({"feature": [*features, "signature"], "spearman": with_volume})
            tables["feature_screen"] = validation.screen_features(training, sample)
        for key, table in tables.items():
            if len(table):
                parts.setdefault(key, []).append(table.assign(cohort=name, in_sample=sample is training))
    for key, own_parts in parts.items():
        table = pd.concat(own_parts, ignore_index=True)
        result.tables[key] = table[["cohort", *table.columns.drop("cohort")]]


def _add_shuffled(model: CoxModel, samples: list[Sample], by_model: list[validation.Risks]) -> None:
    """The same features from shuffled voxels, refitted: the test of Welch et al. 2019."""
    training = samples[0]
    if training.shuffled is None:
        return
    try:
        control = fit_signature(
            training.shuffled, training.outcomes, model.method, [t.name for t in model.terms], model.seed
        )
    except FitError as error:
        by_model[0]["signature_shuffled"] = str(error)
        return
    for sample, own in zip(samples, by_model, strict=True):
        if sample.shuffled is not None:
            own["signature_shuffled"] = risks(control, sample.shuffled)


def _categories(clinical: pd.DataFrame) -> pd.DataFrame:
    covariates = columns_of(clinical, "covariate")
    parts = [
        columns_of(clinical, "stage").map(stage_name, na_action="ignore"),
        columns_of(clinical, "subgroup"),
        clinical.filter(["site"]),
        covariates.loc[:, covariates.nunique() <= 10],
    ]
    joined = pd.concat(parts, axis=1)
    return joined.loc[:, ~joined.columns.duplicated()]

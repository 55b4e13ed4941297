"""The signature study from end to end: stability, selection, training, validation, clusters and genes."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from lesionwise.analyses.signature.clustering import Clustering, cluster_patients
from lesionwise.analyses.signature.genes import Genes, enrichment
from lesionwise.analyses.signature.selection import FeatureChoice, choose_features, pooled_features, rank_stability
from lesionwise.analyses.signature.validation import (
    COLUMNS,
    SIGNATURE,
    concordance_table,
    judge_signature,
    other_sizes,
    screen_features,
    with_rivals,
)
from lesionwise.cohort.admission import Cohort, common_features
from lesionwise.errors import Exclusion, FitError, some
from lesionwise.evaluation.accuracy import Predictions
from lesionwise.evaluation.baselines import VOLUME, baseline
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.folds import FoldJob, fit_once, leave_sites_out, score_fold
from lesionwise.evaluation.scores import Evaluation, describe_sample, evaluate
from lesionwise.evaluation.verdicts import QUESTIONS, Contest, Verdict, not_tested, why_no_sites
from lesionwise.models.frozen import FrozenModel
from lesionwise.models.scoring import assess
from lesionwise.models.specs import ModelSpec
from lesionwise.models.training import calibrate
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.ranks import spearman
from lesionwise.stats.regression import effects
from lesionwise.study import Signature
from lesionwise.tables.writing import labelled

_MOST_LEVELS = 10  # of a covariate that clusters are tested against


@dataclass
class SignatureResult:
    choice: FeatureChoice | None = None
    model: FrozenModel | None = None
    failure: str = ""
    gene_failure: str = ""  # why gene sets were asked for and not tested
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    predictions: dict[str, Predictions] = field(default_factory=dict)  # by cohort
    verdicts: list[Verdict] = field(default_factory=list)
    clustering: Clustering | None = None
    exclusions: dict[str, list[Exclusion]] = field(default_factory=dict)

    def add_rows(self, name: str, rows: pd.DataFrame) -> None:
        if len(rows):
            self.tables[name] = pd.concat([self.tables[name], rows], ignore_index=True) if name in self.tables else rows


def build_signature(cohorts: dict[str, Cohort], settings: Signature, genes: Genes | None, seed: int) -> SignatureResult:
    cohorts = cohorts | {settings.train: cohorts[settings.train].without_holdout()}
    training, result = cohorts[settings.train], SignatureResult()
    reasons = {name: cohorts[name].unfit_to_validate(training) for name in settings.validation}
    scored = [training, *(cohorts[name] for name, reason in reasons.items() if not reason)]
    try:
        evaluation = _train_and_validate(cohorts, scored, settings, seed, result)
        result.verdicts = judge_signature(evaluation, [(cohorts[name], why) for name, why in reasons.items()])
        result.verdicts.append(_across_sites(cohorts, evaluation.data, settings, seed, result))
    except FitError as error:
        result.failure = str(error)
        result.verdicts = [
            not_tested(question, f"the signature could not be fitted: {error}") for question in QUESTIONS
        ]
        reasons = dict.fromkeys([settings.train, *settings.validation], result.failure)
    unscored = [(name, SIGNATURE, name == settings.train, reason) for name, reason in reasons.items() if reason]
    result.add_rows("signature", pd.DataFrame(unscored, columns=["cohort", "model", "in_sample", "reason"]))
    result.tables["signature"] = result.tables["signature"].reindex(columns=COLUMNS)
    if result.choice and result.model and settings.expression and genes:
        try:
            features = _profiled_features(cohorts[settings.expression.cohort], settings, result.choice.features, seed)
            result.tables["gene_sets"] = enrichment(features, genes, seed)
        except FitError as error:
            result.gene_failure = str(error)
    return result


def _train_and_validate(
    cohorts: dict[str, Cohort], scored: list[Cohort], settings: Signature, seed: int, result: SignatureResult
) -> Evaluation:
    """The first of the `scored` cohorts trains."""
    training = scored[0]
    if not len(training):
        raise FitError(f"cohort {training.name!r} has no patient with a lesion and this outcome")
    pooled = {cohort.name: pooled_features(cohort, settings.method, seed) for cohort in scored}
    features = pooled[training.name]
    outcomes = training.outcomes(features.index)
    if outcomes.shortfall:
        raise FitError(f"the training cohort has {outcomes.shortfall}")
    rankings, result.exclusions = rank_stability(cohorts, settings)
    result.add_rows("stability", rankings)
    # Which columns a validation table has says nothing about its patients.
    shared = common_features(scored)
    result.choice = choose_features(features[shared], outcomes, rankings, settings)

    spec = _spec(result.choice, settings, seed)
    data = ModelData.of(scored, shared, seed)
    covered = spec.covers(data.patients)
    patients = data.patients[data.training & covered]
    result.model = FrozenModel.freeze(calibrate(spec.fit(patients, outcomes), patients, outcomes), patients)
    evaluation = evaluate(with_rivals(spec, data), fit_once(data, data.training & covered, covered), data)
    for cohort in scored:
        for name, table in _cohort_tables(cohort, evaluation, pooled, result).items():
            result.add_rows(name, labelled(table, cohort=cohort.name).assign(in_sample=cohort is training))

    result.clustering = cluster_patients(features, _categories(training))
    if result.clustering:
        result.tables["cluster_tests"] = result.clustering.tests
        result.tables["clusters"] = result.clustering.clusters.rename_axis("patient_id").reset_index(name="cluster")
    result.add_rows(
        "signature_hazard_ratios", _ratios(features[result.choice.features], outcomes).assign(cohort=training.name)
    )
    return evaluation


def _spec(choice: FeatureChoice, settings: Signature, seed: int) -> ModelSpec:
    return ModelSpec(SIGNATURE, settings.method, "unpenalised_cox", tuple(choice.features), fills_gaps=False, seed=seed)


def _across_sites(
    cohorts: dict[str, Cohort], data: ModelData, settings: Signature, seed: int, result: SignatureResult
) -> Verdict:
    """Each site by a signature whose features, too, were chosen in the others."""
    training = cohorts[settings.train]
    if len(data.outcomes[data.training].by_site()) < 2:
        return not_tested("holds_across_sites", why_no_sites(training))
    split, sites = leave_sites_out(data, data.training)
    sizes, scores = other_sizes(data), []
    for fold in split.folds:
        others = training.only(data.patients.ids[fold.train].tolist())
        features = pooled_features(others, settings.method, seed)[data.patients.features.names]
        rankings, _ = rank_stability(cohorts | {settings.train: others}, settings)
        spec = _spec(choose_features(features, others.outcomes(features.index), rankings, settings), settings, seed)
        scores.append(score_fold(data, FoldJob([spec], fold))[SIGNATURE])
    rivals = evaluate([baseline(VOLUME, "volume"), *sizes], split, data)
    specs = {SIGNATURE: ModelSpec(SIGNATURE, settings.method, "")} | rivals.specs
    evaluation = replace(rivals, specs=specs, results={SIGNATURE: scores} | rivals.results)
    contests = []
    for site, members in sites.items():
        table = labelled(concordance_table(evaluation, members), cohort=training.name, site=site)
        result.add_rows("signature_sites", table)
        contests.append(Contest.of(evaluation, members, site, SIGNATURE, ["volume"], [size.name for size in sizes]))
    return Verdict.by_contests("holds_across_sites", contests)


def _cohort_tables(
    cohort: Cohort, evaluation: Evaluation, pooled: dict[str, pd.DataFrame], result: SignatureResult
) -> dict[str, pd.DataFrame]:
    """Also puts the cohort's exclusions and predictions in `result`."""
    assert result.model and result.choice
    data, features = evaluation.data, pooled[cohort.name]
    members = data.cohorts == cohort.name
    risk, reasons = assess(result.model, data.patients)
    result.exclusions[cohort.name] = [
        Exclusion(patient, "", "model", f"not scored by the signature: {reason}")
        for patient, reason in zip(data.patients.ids[members], reasons[members], strict=True)
        if reason
    ]
    members &= reasons == ""
    patients, outcomes = data.patients[members], data.outcomes[members]
    tables = {
        "signature": concordance_table(evaluation, members),
        "risks": pd.DataFrame({"model": SIGNATURE, "patient_id": patients.ids, "risk": risk[members]}),
    }
    if outcomes.shortfall:
        return tables
    predictions = Predictions.of([result.model.forecast(patients, outcomes.site_of_each)], patients.ids, outcomes)
    result.predictions[cohort.name] = predictions
    for name, table in describe_sample(evaluation, SIGNATURE, "volume", cohort, predictions).items():
        tables[name if name == "calibration" else f"signature_{name}"] = table
    terms = features.loc[patients.ids, result.choice.features].assign(signature=predictions.risk)
    correlations = spearman(patients.total_volumes, terms.to_numpy())
    training = next(iter(pooled.values()))
    return tables | {
        "volume_correlation": pd.DataFrame({"feature": terms.columns, "spearman": correlations}),
        "feature_screen": screen_features(training, features, cohort.outcomes(features.index)),
    }


def _ratios(features: pd.DataFrame, outcomes: Outcomes) -> pd.DataFrame:
    """For each standard deviation, among the patients whom the signature learned from."""
    complete = features.notna().all(axis=1).to_numpy()
    return effects(features[complete] / features[complete].std(ddof=0), outcomes[complete])


def _profiled_features(cohort: Cohort, settings: Signature, features: list[str], seed: int) -> pd.DataFrame:
    if not len(cohort):
        raise FitError(f"cohort {cohort.name!r} has no lesion left")
    if absent := [name for name in features if name not in cohort.lesions.rows]:
        raise FitError(f"cohort {cohort.name!r} lacks the signature's features {some(absent)}")
    return pooled_features(cohort, settings.method, seed)[features]


def _categories(cohort: Cohort) -> pd.DataFrame:
    clinical, covariates = cohort.clinical, cohort.clinical.covariates
    parts = [
        clinical.as_written(clinical.stage),
        clinical.as_written(clinical.subgroups),
        clinical.site.to_frame("site").dropna(axis=1, how="all"),
        covariates.loc[:, covariates.nunique() <= _MOST_LEVELS],
    ]
    joined = pd.concat(parts, axis=1)
    return joined.loc[:, ~np.asarray(joined.columns.duplicated())]

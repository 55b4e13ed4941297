"""The methods' sentences on endpoints, models and statistics."""

from collections.abc import Iterator

from lesionwise.analyses.comparison.analysis import Comparison
from lesionwise.analyses.comparison.design import BEST, tested_methods
from lesionwise.analyses.signature.selection import FeatureChoice
from lesionwise.errors import counted
from lesionwise.evaluation.baselines import SIZE_BASELINES
from lesionwise.evaluation.folds import FOLDS
from lesionwise.models.specs import RANK_RIDGE, ModelSpec
from lesionwise.models.steps import CHANGE_TERMS
from lesionwise.report.wording import endpoint_name, listed, model_name
from lesionwise.results import Analysis, Results
from lesionwise.stats.added_value import PERMUTATIONS
from lesionwise.stats.ranks import MOST_COMMON_SHARE
from lesionwise.study import Aggregation
from lesionwise.study.clinical import OutcomeKind
from lesionwise.support.versions import versions

_REGRESSIONS = {"survival": "Cox", "incidence": "cause-specific Cox", "probability": "logistic"}
_LEARNERS = {
    RANK_RIDGE: "a ridge {} model on the features' normal scores, beside log total volume and log lesion count",
    "ridge_cox": "a ridge {} model",
    "elastic_net_cox": "an elastic-net {} model",
    "random_survival_forest": "a random survival forest of 100 trees",
}
_PENALTIES = {
    RANK_RIDGE: "Size was not penalised, and the features' penalty was chosen by marginal likelihood.",
    "ridge_cox": "The penalty was chosen from 1 to 10,000 by five-fold search.",
    "elastic_net_cox": "The penalty had equal lasso and ridge parts, and was chosen by five-fold search.",
}


def main_model_sentence(main: ModelSpec, kind: OutcomeKind) -> str:
    """What follows "The main model is"."""
    learner = _LEARNERS[main.learner].format(_REGRESSIONS[kind])
    who = f", in patients with {main.min_lesions} or more lesions" if main.min_lesions > 1 else ""
    learner += ", with the change in volume and any new lesion" * (CHANGE_TERMS[0] in main.size_terms)
    return f"{learner}, with lesions pooled as “{model_name(main.name)}”{who}"


def endpoint_sentences(results: Results) -> Iterator[str]:
    analyses = results.analyses
    if analyses and analyses[0].folder:
        yield f"The primary endpoint was {endpoint_name(analyses[0])}."
    if secondary := list(map(endpoint_name, analyses[1:])):
        if len(secondary) == 1:
            yield f"The secondary endpoint was {secondary[0]}."
        else:
            yield f"Secondary endpoints were {listed(secondary)}, with Holm's correction for their number."
    for analysis in analyses:
        if analysis.kind == "incidence":
            yield (
                f"For {endpoint_name(analysis)}, {_competing_event(analysis)} competed: models were cause-specific, "
                "observed incidence was Aalen and Johansen's, and predicted incidence joined a model of each event."
            )
        if analysis.kind == "probability":
            yield (
                f"As {endpoint_name(analysis)} is a yes or no, its models were logistic, and the area under the ROC "
                "curve took the place of the C-index."
            )


def _competing_event(analysis: Analysis) -> str:
    outcomes = (cohort.clinical.endpoints.get(analysis.endpoint) for cohort in analysis.cohorts.values())
    outcome = next(filter(None, outcomes)).keys
    codes = [f"“{code}”" for code in outcome.competing_values or ()]
    other = [f"the event of {outcome.competing_endpoint.replace('_', ' ')}"] if outcome.competing_endpoint else []
    return listed([*codes, *other])


def model_sentences(results: Results) -> list[list[str]]:
    """A paragraph on the models, and one on how they were judged."""
    settings = results.study.aggregation
    if not settings:
        return []
    for analysis in results.analyses:
        comparison = analysis.comparison
        if comparison and comparison.main and comparison.tables["aggregation"]["c_index"].notna().any():
            clinical = results.study.cohorts[settings.cohort].clinical
            covariates = clinical.covariates if clinical else []
            return [
                list(_models(comparison, comparison.main, analysis.kind, settings, covariates)),
                list(_evaluation(comparison, results, settings)),
            ]
    return [["There were too few patients or events to evaluate a model."]]


def _models(
    comparison: Comparison, main: ModelSpec, kind: OutcomeKind, settings: Aggregation, covariates: list[str]
) -> Iterator[str]:
    yield f"The main model, which the study file fixed, was {main_model_sentence(main, kind)}."
    if main.learner in _PENALTIES:
        yield _PENALTIES[main.learner]
    steps = []
    if settings.min_icc:
        steps.append(f"features with an ICC under {settings.min_icc} were dropped")
    if settings.combat:
        steps.append(f"ComBat was fitted by {settings.combat} (Johnson 2007)")
    steps.append("missing numbers were set to the median")
    if settings.selection == "geady":
        steps.append(
            f"features with one value in {MOST_COMMON_SHARE:.0%} of patients or an absolute Spearman correlation with "
            f"volume over {settings.volume_correlation} were dropped"
        )
        steps.append(f"up to {settings.selected_features} were selected by mRMR (Geady 2024; not for dissimilarities)")
    yield f"Using training patients alone, {listed([*steps, 'all terms were standardised'])}."
    if covariates:
        yield (
            f"Three nested clinical models held {listed(covariates)} (categories as indicators): alone, with size, and "
            "with size and radiomics."
        )
    table = comparison.tables["aggregation"].dropna(subset="c_index").query("same_as == ''")
    others = [name for name in tested_methods() if name in set(table["method"]) - {main.name, BEST}]
    if others:
        least = [str(count) for count in table["min_lesions"].unique()]
        among = "" if least == ["1"] else f", among patients with at least {listed(least)} lesions"
        yield (
            f"As a secondary analysis, {counted(len(others), 'other way')} of pooling lesions (Geady 2024, with "
            f"additions) went through the same steps{among}. Superiority to total volume was corrected for all these "
            "comparisons by the maximum statistic."
        )
    if BEST in set(table["method"]):
        yield "To score the choice among them, an inner three-fold cross-validation also chose one in each fold."


def _evaluation(comparison: Comparison, results: Results, settings: Aggregation) -> Iterator[str]:
    if test := comparison.verdicts[0].test:
        yield (
            "The primary question, whether radiomics adds to size, was judged by a global score test of "
            f"{counted(test.n_features, 'feature')} "
            f"(all that vary, but volume; after Goeman 2005; "
            f"{PERMUTATIONS:,} permutations), allowing for {listed(test.adjusted_for)}, with total "
            "volume as a restricted cubic spline."
        )
    if settings.landmark and (test := comparison.verdicts[-1].test):
        yield (
            "A global score test of the changes in volume and diameter, and of new lesions, judged whether change adds "
            f"to the baseline's {listed(test.adjusted_for)}, allowing for the interval between the scans."
        )
    if comparison.verdicts[2].test:
        yield (
            "The same test, allowing for the covariates too in the patients who had them all, judged whether it adds "
            "to the clinical model."
        )
    baselines = [model_name(name) for name in SIZE_BASELINES if name in set(comparison.tables["aggregation"]["method"])]
    yield (
        f"Models were evaluated by {FOLDS}-fold cross-validation over patients, "
        f"run {counted(settings.repeats, 'time')} "
        "and stratified by event and lesion count. Harrell's C was computed from pairs within folds. Its 95% "
        "intervals, and those of paired differences, came from the jackknife over patients. They were widened by √2 "
        "for cross-validation, except for the main model's difference from size."
    )
    if "sites" in comparison.tables:
        yield (
            "Models, tests, folds, C-indices and risk groups were stratified by site, and each site was also scored by "
            "a model of the others."
        )
    rival = f"the strongest of {listed(baselines)}" if len(baselines) > 1 else baselines[0]
    yield f"The main model was set against {rival}."
    yield (
        "Risk groups were split at the training median. They, calibration, Brier scores and decision curves "
        "(Vickers 2006) used the out-of-fold predictions of the first run."
    )
    if any(analysis.kind != "probability" for analysis in results.analyses):
        yield (
            f"Uno's C and time-dependent AUCs came from scikit-survival {versions()['scikit-survival']}. Proportional "
            "hazards were tested on scaled Schoenfeld residuals."
        )
    if settings.holdout:
        values = " or ".join(settings.holdout.values)
        yield f"Patients with {settings.holdout.column} = {values} were held out and scored once."
    if settings.validation:
        yield (
            f"Models were then frozen and scored once in {listed(settings.validation)}. All used only the "
            f"{counted(len(comparison.features), 'feature')} that every cohort had."
        )


def selection_sentence(choice: FeatureChoice | None) -> str:
    if not (choice and choice.candidates):
        return "The study file fixed the features."
    pool = f"all {choice.candidates:,} features, since there is no stability cohort"
    if choice.stable_by:
        pool = f"the {choice.candidates} most stable features by {' and '.join(choice.stable_by).replace('_', '-')}"
    absent = f" None of them is in the group {' or '.join(choice.empty_groups)}." if choice.empty_groups else ""
    return f"The best feature of each group was chosen from {pool}.{absent}"


def signature_sentences(results: Results) -> Iterator[str]:
    settings = results.study.signature
    for analysis in results.analyses:
        if not (settings and (signature := analysis.signature) and (model := signature.model)):
            continue
        target = f" for {endpoint_name(analysis)}" if analysis.folder else ""
        yield (
            f"A signature{target} of {listed([term.name for term in model.terms])} (after Aerts 2014; lesions pooled "
            f"as “{model_name(model.method)}”) was fitted to {settings.train} by unpenalised "
            f"{_REGRESSIONS[analysis.kind]} regression."
        )
        yield selection_sentence(signature.choice)
        if settings.validation:
            yield f"It was then frozen and scored in {listed(settings.validation)}, with jackknife intervals."
        else:
            yield "It was not validated."
    if "gene_sets" in results.tables:
        yield (
            f"Gene sets were tested by pre-ranked GSEA (Subramanian 2005; gseapy {versions()['gseapy']}) on each "
            "feature's Spearman correlation with expression."
        )

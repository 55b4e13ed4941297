"""The methods' sentences on endpoints, models and statistics."""

from collections.abc import Iterator

from lesionwise.analyses.comparison.analysis import Comparison
from lesionwise.analyses.comparison.design import BEST, tested_methods
from lesionwise.analyses.signature.selection import FeatureChoice
from lesionwise.errors import counted
from lesionwise.evaluation.baselines import SIZE_BASELINES
from lesionwise.evaluation.folds import FOLDS
from lesionwise.evaluation.scanners import TOGETHER
from lesionwise.evaluation.verdicts import HELD_OUT, Verdict
from lesionwise.models.specs import RANK_RIDGE, ModelSpec
from lesionwise.models.steps import CHANGE_TERMS
from lesionwise.report.finding import definition
from lesionwise.report.flow import flow_table
from lesionwise.report.model_listings import ranked_methods
from lesionwise.report.model_names import model_name, term_name, words_of
from lesionwise.report.wording import factor_name, for_author, listed
from lesionwise.results import Analysis, Results
from lesionwise.stats.added_value import PERMUTATIONS
from lesionwise.stats.ranks import MOST_COMMON_SHARE
from lesionwise.study import Aggregation
from lesionwise.support.versions import versions

_REGRESSIONS = {"survival": "Cox", "incidence": "cause-specific Cox", "probability": "logistic"}
_LEARNERS = {
    RANK_RIDGE: "a ridge-penalised {} regression on rank-normalised features",
    "ridge_cox": "a ridge-penalised {} regression",
    "elastic_net_cox": "an elastic-net {} regression",
    "random_survival_forest": "a random survival forest of 100 trees",
}
_PENALTIES = {
    RANK_RIDGE: "The size terms were not penalised, and the penalty was chosen by marginal likelihood.",
    "ridge_cox": "The penalty was chosen from 1 to 10,000 by five-fold cross-validation.",
    "elastic_net_cox": "The penalty had equal lasso and ridge parts, and was chosen by five-fold cross-validation.",
}


def _has_several_lesions(analysis: Analysis) -> bool:
    cohort = analysis.trained_in()
    return len(cohort.lesions) > len(cohort)


def main_model_sentence(analysis: Analysis) -> str:
    """What follows "The main model is"."""
    assert analysis.comparison and analysis.comparison.main
    main = analysis.comparison.main
    text, several = _LEARNERS[main.learner].format(_REGRESSIONS[analysis.kind]), _has_several_lesions(analysis)
    if main.size_terms:
        sizes = ["log total volume", *["log lesion count"] * several]
        sizes += ["the log change in volume", "any new lesion"] * (CHANGE_TERMS[0] in main.size_terms)
        text += f", together with {listed(sizes)}"
    if several:
        text += f", with each patient's lesions aggregated as “{model_name(main.name)}”"
    return text + f", in patients with {main.min_lesions} or more lesions" * (main.min_lesions > 1)


def _was_tested(analysis: Analysis) -> bool:
    return any(verdict.answer != "Not tested" for verdict in analysis.verdicts) or bool(
        analysis.signature and analysis.signature.model
    )


def _validated_in(verdicts: list[Verdict]) -> list[str]:
    """The other cohorts that gave an estimate."""
    contests = [own for verdict in verdicts if verdict.question == "holds_elsewhere" for own in verdict.contests]
    return [own.where for own in contests if own.is_decided and own.where != HELD_OUT]


def endpoint_sentences(results: Results) -> Iterator[str]:
    flow = flow_table(results)
    for analysis in results.analyses:
        words, role = words_of(analysis), "A secondary" if analysis.secondaries else "The primary"
        name = f"{words.name} " if analysis.folder else ""
        yield f"{role} endpoint was {name}{for_author(f'its definition; it was read as {definition(analysis)}')}."
        if analysis.kind == "incidence":
            yield (
                f"{_competing_event(analysis)} was treated as a competing risk: models were cause-specific, and "
                "cumulative "
                "incidence was estimated by the Aalen-Johansen method and predicted from a model of each event."
            )
        if analysis.kind == "probability":
            yield (
                "This binary endpoint was modelled by logistic regression, and judged by the area under the ROC curve."
            )
        cohorts = [own for name, own in analysis.cohorts.items() if name in results.study.modelled_cohorts]
        sizes = [
            f"{counted(len(own), 'patient')} ({counted(int(own.outcome_table['event'].sum()), words.event)}) in "
            f"{own.name}"
            for own in cohorts
            if own.has_endpoint
        ]
        if not _was_tested(analysis):
            yield f"With {listed(sizes)}, no question could be tested for it."
            continue
        yield f"It was analysed in {listed(sizes)}."
        if unscored := int(flow["not_scored"][flow["endpoint"] == analysis.endpoint].sum()):
            yield f"Of these, {unscored:,} could not be scored by the model."
    if sum(map(_was_tested, results.analyses[1:])) > 1:
        yield "For each question, the p-values of the secondary endpoints were adjusted by Holm's method."


def _competing_event(analysis: Analysis) -> str:
    keys = analysis.trained_in().clinical.endpoints[analysis.endpoint].keys
    events = [f"“{code}”" for code in keys.competing_values or ()]
    if other := keys.competing_endpoint:
        is_death = other.replace("_", " ").casefold() in ("overall survival", "os", "survival", "death")
        events.append("Death" if is_death else f"The event that ends {other.replace('_', ' ')}")
    return listed(events[::-1], "or")


def model_sentences(results: Results) -> list[list[str]]:
    """A paragraph on the models, and one on how they were judged."""
    if not (settings := results.study.aggregation):
        return []
    for analysis in results.analyses:
        comparison = analysis.comparison
        if comparison and comparison.main and comparison.tables["aggregation"]["c_index"].notna().any():
            return [
                list(_models(analysis, comparison, comparison.main, settings)),
                [
                    *_tests(comparison),
                    *_evaluation(analysis, comparison, settings),
                    *_other_measures(results, comparison, settings),
                ],
            ]
    return [["There were too few patients or events to evaluate a model."]]


def _models(analysis: Analysis, comparison: Comparison, main: ModelSpec, settings: Aggregation) -> Iterator[str]:
    yield f"The main model was {main_model_sentence(analysis)} {for_author('whether it was prespecified')}."
    if main.learner in _PENALTIES:
        yield _PENALTIES[main.learner]
    steps = []
    if lost := analysis.trained_in().lesions.mostly_missing():
        steps.append(
            f"the {counted(len(lost), 'feature')} that most patients lacked, such as {term_name(lost[0])}, were dropped"
        )
    if settings.min_icc:
        steps.append(f"features with an ICC under {settings.min_icc} were dropped")
    if settings.combat:
        steps.append(f"features were harmonised by {factor_name(settings.combat)} with ComBat (Johnson 2007)")
    if comparison.tables["missing_data"]["n_missing"].any():
        steps.append("missing values were imputed with the median")
    if settings.selection == "geady":
        steps.append(
            f"features with one value in {MOST_COMMON_SHARE:.0%} of patients or an absolute Spearman correlation with "
            f"volume over {settings.volume_correlation} were dropped"
        )
        steps.append(f"up to {settings.selected_features} were selected by mRMR (Geady 2024)")
    yield f"Within each training set, {listed([*steps, 'all predictors were standardised'])}."
    if covariates := list(analysis.trained_in().clinical.covariates):
        yield (
            f"Three nested clinical models included {listed(covariates)}: alone, with size, and with size and "
            "radiomics."
        )
    table = ranked_methods(comparison.tables["aggregation"], analysis).dropna(subset="c_index")
    if others := set(table["method"]) & set(tested_methods()) - {main.name, BEST}:
        least = [str(count) for count in table["min_lesions"].unique()]
        among = "" if least == ["1"] else f", in patients with at least {listed(least, 'or')} lesions"
        yield (
            f"As a secondary analysis, {counted(len(others), 'other method')} of aggregating lesions (after Geady "
            "2024) "
            f"went through the same steps{among}. Their comparisons with total volume were adjusted for multiplicity "
            "by the maximum statistic."
        )
    if BEST in set(table["method"]):
        yield "The choice among these methods was itself evaluated by nested three-fold cross-validation."


def _tests(comparison: Comparison) -> Iterator[str]:
    tests = {verdict.question: verdict.test for verdict in comparison.verdicts if verdict.test}
    if test := tests.get("adds_to_size"):
        yield (
            f"Whether radiomics adds to size, the primary question, was assessed by a global score test of the "
            f"{counted(test.n_features, 'non-constant feature')} other than volume and diameter (after Goeman 2005; "
            f"{PERMUTATIONS:,} permutations). It was adjusted for {listed(test.adjusted_for)}, with total volume as a "
            "restricted cubic spline."
        )
        if factors := [factor_name(factor) for factor in test.p_values if factor not in ("", TOGETHER)]:
            yield f"The test was repeated stratified by {listed(factors)}, and the largest p-value is reported."
    if "adds_to_clinical" in tests:
        yield (
            "Added value over the clinical model was tested likewise, adjusting also for the covariates in complete "
            "cases."
        )
    if "regions_add_to_lesion" in tests:
        yield (
            "The regions' features were tested likewise, adjusting also for the leading principal components of the "
            "lesion's own features, and for the three of those most correlated with each. That p-value could not fall "
            "below the primary question's."
        )
    if test := tests.get("change_adds_to_baseline"):
        yield (
            "The changes in volume and diameter, and new lesions, were assessed by a global score test, adjusted for "
            f"baseline {listed(test.adjusted_for)}, and for the interval between scans where that was known."
        )


def _evaluation(analysis: Analysis, comparison: Comparison, settings: Aggregation) -> Iterator[str]:
    repeated = f", repeated {settings.repeats} times and" if settings.repeats > 1 else ","
    strata = ["outcome", *["lesion count"] * _has_several_lesions(analysis), *["site"] * ("sites" in comparison.tables)]
    index = "the area under the ROC curve" if analysis.kind == "probability" else "Harrell's C-index"
    yield (
        f"Models were evaluated by {FOLDS}-fold cross-validation{repeated} stratified by {listed(strata)}. "
        f"Discrimination was measured by {index} within folds. Its 95% confidence intervals, and those of paired "
        "differences, came from the jackknife over patients. They were widened by √2 to allow for cross-validation, "
        "except for the main model's difference from size."
    )
    if "sites" in comparison.tables:
        models = "Models, tests" if settings.learner in (RANK_RIDGE, "ridge_cox") else "Tests"
        yield f"{models}, concordance and risk groups were stratified by site."
        if comparison.tables["sites"]["c_index"].notna().any():
            yield "Each site was also scored by a model of the others (internal-external cross-validation)."
    scored = set(ranked_methods(comparison.tables["aggregation"], analysis).dropna(subset="c_index")["method"])
    if baselines := [model_name(name) for name in SIZE_BASELINES if name in scored]:
        rival = f"the best of {listed(baselines)}" if len(baselines) > 1 else baselines[0]
        yield f"The main model was compared with {rival}, taken in whichever direction discriminated better."


def _other_measures(results: Results, comparison: Comparison, settings: Aggregation) -> Iterator[str]:
    first = " of the first repeat" * (settings.repeats > 1)
    yield (
        "Risk groups were split at the training median. They, calibration, Brier scores and decision curves "
        f"(Vickers 2006) used the out-of-fold predictions{first}."
    )
    if any(analysis.kind != "probability" for analysis in results.analyses):
        yield (
            f"Uno's C and time-dependent AUCs came from scikit-survival {versions()['scikit-survival']}. Proportional "
            "hazards were tested on scaled Schoenfeld residuals."
        )
    if "drivers" in comparison.tables:
        yield (
            "A group of features' importance was its share of the variance of the linear predictor. Features were "
            "ranked by their correlation with the outcome's residuals, after adjustment for size."
        )
    if settings.holdout:
        yield (
            f"Patients whose {settings.holdout.column} was {listed(settings.holdout.values, 'or')} were held out and "
            "scored once."
        )
    if validated := _validated_in(comparison.verdicts):
        yield f"The final models were validated externally in {listed(validated)}."
    if settings.validation:
        yield f"All models used only the {counted(len(comparison.features), 'feature')} that every cohort had."


def selection_sentence(choice: FeatureChoice | None) -> str:
    if not (choice and choice.candidates):
        return "Its features were given, and not selected from these data."
    pool = f"all {choice.candidates:,} features, since there was no stability cohort"
    if choice.stable_by:
        pool = f"the {choice.candidates} most stable features by {listed(choice.stable_by).replace('_', '-')}"
    absent = f" None of them was in the group {listed(choice.empty_groups, 'or')}." if choice.empty_groups else ""
    return f"The best feature of each group was chosen from {pool}.{absent}"


def signature_sentences(results: Results) -> Iterator[str]:
    settings = results.study.signature
    for analysis in results.analyses:
        if not (settings and (signature := analysis.signature) and (model := signature.model)):
            continue
        target = f" for {words_of(analysis).name}" if analysis.folder else ""
        training = analysis.trained_in(signature=True)
        pooled = f"; lesions aggregated as “{model_name(model.method)}”" * (len(training.lesions) > len(training))
        yield (
            f"A signature{target} of {listed([term_name(term.name) for term in model.terms])} (after Aerts "
            f"2014{pooled}) "
            f"was fitted to {settings.train} by unpenalised {_REGRESSIONS[analysis.kind]} regression."
        )
        yield selection_sentence(signature.choice)
        if validated := _validated_in(signature.verdicts):
            yield f"It was validated externally in {listed(validated)}, with jackknife confidence intervals."
        else:
            yield "It was not validated."
    if "gene_sets" in results.tables:
        yield (
            f"Gene sets were tested by pre-ranked GSEA (Subramanian 2005; gseapy {versions()['gseapy']}) on each "
            "feature's Spearman correlation with expression."
        )

"""Every call into the modelling: extracted lesions in, results out."""

from collections.abc import Mapping

from lesionwise.analyses.diagnostics import check_cohort
from lesionwise.cohort.join import CohortData, join_cohort
from lesionwise.evaluation.runner import Runner
from lesionwise.features.collection import Extracted
from lesionwise.pipeline.differences import differences
from lesionwise.pipeline.plan import Plan
from lesionwise.results import Analysis, Results
from lesionwise.review.doubts import with_cohort_doubts


def analyse(plan: Plan, extracted: Mapping[str, Extracted], run: Runner) -> Results:
    """`extracted` has every cohort of the plan. Without `has_lesions`, the results hold little but exclusions."""
    study = plan.study
    extracted = {name: with_cohort_doubts(cohort) for name, cohort in extracted.items()}
    cohorts = {
        name: join_cohort(
            name, study.cohorts[name], extracted[name], cohort.clinical, cohort.listing, cohort.own_features
        )
        for name, cohort in plan.cohorts.items()
    }
    results = Results(study, cohorts)
    results.readings = [reading for cohort in plan.cohorts.values() for reading in cohort.readings]
    if not has_lesions(results):
        return results
    results.analyses = [_analyse_endpoint(endpoint, plan, cohorts, run) for endpoint in study.endpoints]
    results.checks = {name: check_cohort(cohort) for name, cohort in cohorts.items() if len(cohort.lesions)}
    results.differences = differences(plan, cohorts)
    return results


def _analyse_endpoint(endpoint: str, plan: Plan, everyone: dict[str, CohortData], run: Runner) -> Analysis:
    # Slow to import, and a run may have no model.
    from lesionwise.analyses.comparison.analysis import compare
    from lesionwise.analyses.signature.analysis import build_signature

    study = plan.study
    comparison = signature = None
    # A cohort that only shows which features are stable or follow genes needs no outcome.
    modelled = {name: everyone[name].for_endpoint(endpoint) for name in study.modelled_cohorts}
    cohorts = everyone | modelled
    secondaries = 0 if endpoint == study.endpoints[0] else len(study.endpoints) - 1
    if (settings := study.aggregation) and endpoint in study.cohorts[settings.cohort].outcomes:
        validation = [cohorts[name] for name in settings.validation]
        comparison = compare(cohorts[settings.cohort], validation, settings, study.seed, run, secondaries or 1)
    if study.signature and endpoint in study.cohorts[study.signature.train].outcomes:
        signature = build_signature(cohorts, study.signature, plan.genes, study.seed, secondaries or 1)
    if settings and comparison:
        trained_in = settings.cohort
    else:
        assert study.signature
        trained_in = study.signature.train
    kind = study.cohorts[trained_in].outcomes[endpoint].kind
    folder = f"{endpoint}/" if study.names_endpoints else ""
    return Analysis(endpoint, kind, secondaries, cohorts, comparison, signature, folder)


def has_lesions(results: Results) -> bool:
    """Every training cohort needs some. A study with no model needs some in any one cohort."""
    filled = {name for name, cohort in results.cohorts.items() if len(cohort.lesions)}
    return bool(filled) and results.study.training_cohorts <= filled

"""Every call into the modelling: extracted lesions in, results out."""

from collections.abc import Mapping

from lesionwise.aggregation.comparison import compare
from lesionwise.checks.cohort import check_cohort
from lesionwise.cohorts.join import join_cohort
from lesionwise.evaluation.runner import Runner
from lesionwise.features.collection import Extracted
from lesionwise.pipeline.plan import Plan
from lesionwise.report.answers import answers
from lesionwise.results import Results
from lesionwise.signature.analysis import build_signature


def analyse(plan: Plan, extracted: Mapping[str, Extracted], run: Runner) -> Results:
    """`extracted` has every cohort of the plan. Without `has_lesions`, the results hold little but exclusions."""
    study = plan.study
    cohorts = {
        name: join_cohort(name, study.cohorts[name], extracted[name], cohort.clinical, cohort.listing)
        for name, cohort in plan.cohorts.items()
    }
    results = Results(study, plan.parameters, cohorts)
    if not has_lesions(results):
        return results
    if study.aggregation:
        results.comparison = compare(cohorts[study.aggregation.cohort], study.aggregation, study.seed, run)
    if study.signature:
        results.signature = build_signature(cohorts, study.signature, plan.genes, study.seed)
    results.checks = {name: check_cohort(cohort) for name, cohort in cohorts.items() if len(cohort.lesions)}
    return results


def has_lesions(results: Results) -> bool:
    """Every training cohort needs some. A study with no model needs some in any one cohort."""
    filled = {name for name, cohort in results.cohorts.items() if len(cohort.lesions)}
    return bool(filled) and results.study.training_cohorts <= filled


def findings(results: Results) -> list[str]:
    """What the closing summary says of the results: any notices, and the main verdict."""
    return [
        *results.notices,
        *(f"{answer.question} {answer.verdict}. {answer.text}" for answer in answers(results)[:1]),
    ]

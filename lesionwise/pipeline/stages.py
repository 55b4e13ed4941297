"""The stages of a study, and their order. Every way of running one comes through `run_stages`."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import NoReturn

import pandas as pd

from lesionwise.analyses.diagnostics import check_cohort, differences
from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.lesions import LesionTable
from lesionwise.errors import RunError, counted, some
from lesionwise.features.suitability import refuse_flattened
from lesionwise.pipeline.extraction import PatientStage, extract_cohorts, extract_patient
from lesionwise.pipeline.fit_cache import CachedFits
from lesionwise.pipeline.history import PastRun, Provenance, confirm, previous_run
from lesionwise.pipeline.plan import Plan, make_plan
from lesionwise.pipeline.provenance import changes, describe_inputs, is_up_to_date
from lesionwise.report.flow import causes_in_words, lost_before_any_model
from lesionwise.report.page import report_files, report_tables
from lesionwise.results import Analysis, Results
from lesionwise.review.applying import apply_review
from lesionwise.review.doubts import with_cohort_doubts
from lesionwise.review.findings import Findings
from lesionwise.store import Store
from lesionwise.study import Study
from lesionwise.support.executor import Executor
from lesionwise.support.progress import Monitor
from lesionwise.tables.writing import to_csv


@dataclass(frozen=True)
class Run:
    """What every stage works with."""

    plan: Plan
    store: Store
    executor: Executor
    monitor: Monitor

    @classmethod
    def planned(
        cls, study: Study, out: str, executor: Executor, monitor: Monitor, planner: Callable[..., Plan] = make_plan
    ) -> "Run":
        store = Store(out)
        store.check_writable()
        return cls(planner(study, store, executor=executor), store, executor, monitor)


@dataclass(frozen=True)
class Published:
    """A finished run: its folder, the lines of its closing summary, and its result tables by file name."""

    folder: str
    summary: list[str]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict, repr=False)


def extract(run: Run, each_patient: PatientStage) -> dict[str, LesionTable]:
    tables = run.plan.tables | extract_cohorts(run.plan.scans, run.store, run.executor, run.monitor, each_patient)
    for lesions in tables.values():
        refuse_flattened(lesions.images.values())
    _stop_if_many_failed(run, tables)
    return {name: apply_review(cohort.review, tables[name]) for name, cohort in run.plan.cohorts.items()}


def _stop_if_many_failed(run: Run, tables: dict[str, LesionTable]) -> None:
    """When a disk or a service goes away, the patients who are left are not the study. One bad scan is not that."""
    failed = {
        name: list({e.patient_id: e for e in lesions.exclusions if e.transient and not e.lesion}.values())
        for name, lesions in tables.items()
    }
    found = {name: len(cohort.patient_ids) for name, cohort in run.plan.cohorts.items()}
    lost, everyone = sum(map(len, failed.values())), sum(found.values())
    if lost > max(1, everyone / 10) or any(len(failed[name]) > max(1, found[name] / 2) for name in found):
        rows = [{"cohort": name, **asdict(exclusion)} for name in failed for exclusion in failed[name]]
        why = f"{lost:,} of {everyone:,} patients failed in ways that may pass, so nothing was published"
        _stop(
            run,
            pd.DataFrame(rows).drop(columns=["transient", "visit"]),
            why,
            "Run again, or remove those that always fail. ",
        )


def _stop(run: Run, exclusions: pd.DataFrame, why: str, remedy: str = "") -> NoReturn:
    """Keeps the exclusions, and does not displace the last good run."""
    folder = run.store.run_folder(run.store.write_run({"exclusions.csv": to_csv(exclusions)}))
    run.monitor.show_table("exclusions", exclusions)
    commonest = exclusions["reason"].value_counts().head(3)
    reasons = "; ".join(f"{reason} ({count})" for reason, count in commonest.items())
    raise RunError(f"{why}: {reasons}. {remedy}See {folder}/exclusions.csv")


def analyse(run: Run, extracted: dict[str, LesionTable]) -> Results:
    results = analyse_cohorts(run.plan, extracted, CachedFits(run.store, run.executor, run.monitor))
    if not has_lesions(results):
        _stop(run, results.exclusions, "no lesion is left to analyse")
    return results


def report(results: Results) -> dict[str, bytes]:
    return results.files() | report_files(results)


def publish(run: Run, results: Results, files: dict[str, bytes], provenance: Provenance) -> Published:
    name = run.store.publish(files | {"provenance.json": json.dumps(provenance, indent=1).encode()})
    folder = run.store.run_folder(name)
    summary = _account(results, provenance)
    if results.analyses:
        from lesionwise.report.answers import summary_lines  # slow to import

        summary += summary_lines(results)
    if results.warnings:
        summary += ["Needs your attention:", *(f"  {warning}" for warning in results.warnings)]
    if models := [path.removeprefix("models/") for path in files if path.startswith("models/")]:
        models.sort(key=lambda model: model.rpartition("/")[2] not in ("main.json", "signature.json"))
        summary.append(f"Models: {folder}/models/ ({some(models, 3, quote=False)})")
    return Published(folder, [*summary, f"Report: {folder}/report.html"], results.tables | report_tables(results))


@dataclass(frozen=True)
class Stages:
    """The functions above, or in a flow the Prefect tasks that wrap them."""

    extract: Callable[[Run, PatientStage], dict[str, LesionTable]] = extract
    extract_patient: PatientStage = extract_patient
    analyse: Callable[[Run, dict[str, LesionTable]], Results] = analyse
    report: Callable[[Results], dict[str, bytes]] = report
    publish: Callable[[Run, Results, dict[str, bytes], Provenance], Published] = publish


def run_stages(run: Run, stages: Stages, *, only_if_changed: bool = False) -> Published:
    previous = previous_run(run.store, run.plan.study)
    if only_if_changed and previous and is_up_to_date(previous.provenance, run.plan):
        return _nothing_new(run, previous)
    timings: dict[str, float] = {}
    with _timed("Extract lesions", timings, run.monitor):
        extracted = stages.extract(run, stages.extract_patient)
    provenance = describe_inputs(run.plan, extracted)
    changed = changes(previous.provenance, provenance) if previous else []
    if only_if_changed and previous and not changed:
        confirm(run.store, previous, run.plan.input_hashes)
        return _nothing_new(run, previous)
    changed = changed if previous and previous.is_of(run.plan.study) else []
    with _timed("Analyse", timings, run.monitor):
        results = stages.analyse(run, extracted)
    results.changes = changed
    with _timed("Write tables and the report", timings, run.monitor):
        files = stages.report(results)
    provenance |= {"notices": results.notices, "changes": changed, "timings": timings}
    return stages.publish(run, results, files, provenance)


@contextmanager
def _timed(stage: str, timings: dict[str, float], monitor: Monitor) -> Iterator[None]:
    started = time.monotonic()
    yield
    timings[stage] = round(time.monotonic() - started, 2)
    monitor.log(f"{stage}: done in {timings[stage]:,.1f} s")


def _nothing_new(run: Run, previous: PastRun) -> Published:
    folder = run.store.run_folder(previous.name)
    summary = f"Nothing is new since {folder}/report.html"
    run.monitor.log(summary)
    return Published(folder, [summary])


def _account(results: Results, provenance: Provenance) -> list[str]:
    """Who is in the results, who is not, and what is new."""
    cohorts = results.cohorts.values()
    size = f"{counted(sum(map(len, cohorts)), 'patient')}, {counted(sum(len(c.lesions) for c in cohorts), 'lesion')}"
    if provenance["engine"]:
        size += f" ({provenance['lesions_computed']:,} computed, {provenance['lesions_cached']:,} cached)"
    lines = [f"{size}."]
    lost = sum((lost_before_any_model(results, name) for name in results.cohorts), Counter[str]())
    if lost:
        lines.append(f"Left out: {counted(lost.total(), 'patient')} ({causes_in_words(lost)}).")
    if len(results.exclusions):
        lines[-1] += f" exclusions.csv has {counted(len(results.exclusions), 'row')}, each with its cause."
    return lines + [f"Since the run before: {change}." for change in provenance["changes"]]


def analyse_cohorts(plan: Plan, extracted: Mapping[str, LesionTable], executor: Executor) -> Results:
    """`extracted` has every cohort of the plan. Without `has_lesions`, the results hold little but exclusions."""
    tables = {name: with_cohort_doubts(lesions) for name, lesions in extracted.items()}
    for name, cohort in plan.cohorts.items():
        if cohort.joined:
            tables[name] = cohort.joined.added_to(tables[name], cohort.id_map)
        tables[name] = replace(tables[name], corrections=cohort.corrections)
    results = Results(plan.study, plan.admit(tables))
    reviewed = {name: plan.cohorts[name].review for name in plan.scans if plan.study.cohorts[name].review}
    results.reviews = {name: Findings(review, results.cohorts[name].lesions) for name, review in reviewed.items()}
    if has_lesions(results):
        cohorts = results.cohorts
        results.analyses = [_analyse_endpoint(endpoint, plan, cohorts, executor) for endpoint in plan.study.endpoints]
        if secondary := results.analyses[1:]:
            from lesionwise.evaluation.verdicts import by_holm  # slow to import

            by_holm([analysis.comparison.verdicts for analysis in secondary if analysis.comparison])
            by_holm([analysis.signature.verdicts for analysis in secondary if analysis.signature])
        results.checks = {name: check_cohort(cohort) for name, cohort in cohorts.items() if len(cohort)}
        pairs = [(cohorts[training], cohorts[name]) for training, name in dict.fromkeys(plan.study.validated_pairs)]
        results.differences = [warning for pair in pairs if len(pair[1]) for warning in differences(*pair)]
    return results


def _analyse_endpoint(endpoint: str, plan: Plan, everyone: dict[str, Cohort], executor: Executor) -> Analysis:
    # Slow to import, and a run may have no model.
    from lesionwise.analyses.comparison.analysis import compare
    from lesionwise.analyses.signature.analysis import build_signature
    from lesionwise.cohort.landmark import at_landmark

    study = plan.study
    comparison = signature = None
    # A cohort that only shows which features are stable or follow genes needs no outcome.
    modelled = {
        name: at_landmark(everyone[name].for_endpoint(endpoint), study.landmark) for name in study.modelled_cohorts
    }
    cohorts = everyone | modelled
    secondaries = 0 if endpoint == study.endpoints[0] else len(study.endpoints) - 1
    if (settings := study.aggregation) and endpoint in study.cohorts[settings.cohort].outcomes:
        validation = [cohorts[name] for name in settings.validation]
        comparison = compare(cohorts[settings.cohort], validation, settings, study.seed, executor)
    if study.signature and endpoint in study.cohorts[study.signature.train].outcomes:
        signature = build_signature(cohorts, study.signature, plan.genes, study.seed)
    folder = f"{endpoint}/" if study.names_endpoints else ""
    return Analysis(endpoint, secondaries, cohorts, comparison, signature, folder, study)


def has_lesions(results: Results) -> bool:
    """Every training cohort needs some. A study with no model needs some in any one cohort."""
    filled = {name for name, cohort in results.cohorts.items() if len(cohort)}
    return bool(filled) and results.study.training_cohorts <= filled

"""The stages of a study, and their order. Every way of running one comes through `run_stages`."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pandas as pd

from lesionwise.errors import RunError, counted, some
from lesionwise.features.collection import Extracted
from lesionwise.pipeline import analysis
from lesionwise.pipeline.extraction import PatientStage, extract_cohorts, extract_patient
from lesionwise.pipeline.fit_cache import CachingRunner
from lesionwise.pipeline.plan import Plan
from lesionwise.pipeline.provenance import Provenance, changes, describe_inputs, is_up_to_date, latest_provenance
from lesionwise.report.page import report_files
from lesionwise.results import Results
from lesionwise.review.applying import apply_review
from lesionwise.store import Store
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


@dataclass(frozen=True)
class Published:
    """A finished run: its folder, the lines of its closing summary, and its result tables by file name."""

    folder: str
    summary: list[str]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict, repr=False)


def extract(run: Run, each_patient: PatientStage) -> dict[str, Extracted]:
    cohorts = run.plan.cohorts
    imaged = {name: (cohort.listing, cohort.extraction) for name, cohort in cohorts.items() if cohort.extraction}
    extracted = extract_cohorts(imaged, run.store, run.executor, run.monitor, each_patient)
    for cohort in extracted.values():
        cohort.refuse_flattened()
    return {name: apply_review(cohort.review, cohort.extracted or extracted[name]) for name, cohort in cohorts.items()}


def analyse(run: Run, extracted: dict[str, Extracted]) -> Results:
    """A run with nothing to analyse keeps its exclusions, but does not displace the last good run."""
    results = analysis.analyse(run.plan, extracted, CachingRunner(run.store, run.executor, run.monitor))
    if analysis.has_lesions(results):
        return results
    folder = run.store.run_folder(run.store.write_run({"exclusions.csv": to_csv(results.exclusions)}))
    run.monitor.show_table("exclusions", results.exclusions)
    commonest = results.exclusions["reason"].value_counts().head(3)
    reasons = "; ".join(f"{reason} ({count})" for reason, count in commonest.items())
    raise RunError(f"no lesion is left to analyse: {reasons}. See {folder}/exclusions.csv")


def report(results: Results) -> dict[str, bytes]:
    return results.files() | report_files(results)


def publish(run: Run, results: Results, files: dict[str, bytes], provenance: Provenance) -> Published:
    name = run.store.publish(files | {"provenance.json": json.dumps(provenance, indent=1).encode()})
    folder = run.store.run_folder(name)
    summary = _account(results, provenance) + results.notices
    tables = results.tables
    if results.analyses:
        from lesionwise.report.answers import summary_lines, verdict_table  # slow to import

        summary, tables = summary + summary_lines(results), tables | {"verdicts": verdict_table(results)}
    if models := [path.removeprefix("models/") for path in files if path.startswith("models/")]:
        models.sort(key=lambda model: model.rpartition("/")[2] not in ("main.json", "signature.json"))
        summary.append(f"Models: {folder}/models/ ({some(models, 3, quote=False)})")
    return Published(folder, [*summary, f"Report: {folder}/report.html"], tables)


@dataclass(frozen=True)
class Stages:
    """The functions above, or in a flow the Prefect tasks that wrap them."""

    extract: Callable[[Run, PatientStage], dict[str, Extracted]] = extract
    extract_patient: PatientStage = extract_patient
    analyse: Callable[[Run, dict[str, Extracted]], Results] = analyse
    report: Callable[[Results], dict[str, bytes]] = report
    publish: Callable[[Run, Results, dict[str, bytes], Provenance], Published] = publish


def run_stages(run: Run, stages: Stages, *, only_if_changed: bool = False) -> Published:
    previous = latest_provenance(run.store)
    if only_if_changed and previous and is_up_to_date(previous, run.plan):
        return _nothing_new(run)
    timings: dict[str, float] = {}
    with _timed("Extract lesions", timings, run.monitor):
        extracted = stages.extract(run, stages.extract_patient)
    provenance = describe_inputs(run.plan, extracted)
    changed = changes(previous, provenance) if previous else []
    if only_if_changed and previous and not changed:
        return _nothing_new(run)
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


def _nothing_new(run: Run) -> Published:
    folder = run.store.run_folder(str(run.store.latest_run()))
    summary = f"Nothing is new since {folder}/report.html"
    run.monitor.log(summary)
    return Published(folder, [summary])


def _account(results: Results, provenance: Provenance) -> list[str]:
    """Who is in the results, who is not, and what is new."""
    tables = [cohort.lesions for cohort in results.cohorts.values()]
    patients = sum(table["patient_id"].nunique() for table in tables)
    size = f"{counted(patients, 'patient')}, {counted(sum(map(len, tables)), 'lesion')}"
    if provenance["engine"]:
        size += f" ({provenance['lesions_computed']:,} computed, {provenance['lesions_cached']:,} cached)"
    lines = [f"{size}."]
    if by_stage := [f"{count:,} {stage}" for stage, count in results.exclusions["stage"].value_counts().items()]:
        lines.append(f"Exclusions by stage: {', '.join(by_stage)}. The report says who and why.")
    return lines + [f"Since the run before: {change}." for change in provenance["changes"]]

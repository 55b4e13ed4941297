"""The flow: a study in, a published run out."""

import json
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from prefect import flow

from lesionwise.aggregation.comparison import compare
from lesionwise.checks.cohort import check_cohort
from lesionwise.cohorts.join import CohortData, join_cohort
from lesionwise.errors import RunError, counted, some
from lesionwise.pipeline.plan import Plan, make_plan
from lesionwise.pipeline.provenance import Provenance, changes, describe_inputs, is_up_to_date
from lesionwise.report.answers import answers
from lesionwise.report.page import data_uri, report_files
from lesionwise.results import Results
from lesionwise.signature.analysis import build_signature
from lesionwise.store import Store
from lesionwise.study import Engine, load_study
from lesionwise.tables.writing import to_csv
from lesionwise.tasks.cores import header_readers
from lesionwise.tasks.extraction import extract_cohorts
from lesionwise.tasks.modelling import CachingRunner
from lesionwise.tasks.monitor import FlowMonitor
from lesionwise.tasks.workers import Workers

_FLOW: dict[str, Any] = {"name": "lesionwise", "persist_result": False}


@dataclass(frozen=True)
class Cluster:
    workers: int | None = None
    scheduler: str | None = None


def _run_name() -> str:
    from prefect.runtime import flow_run

    stem = str(flow_run.parameters["study"]).rpartition("/")[2].removesuffix(".yaml")
    return f"{stem} {time.strftime('%Y-%m-%d %H:%M')}"


@flow(**_FLOW, flow_run_name=_run_name)
def run_study(
    study: str,
    out: str,
    workers: int | None = None,
    scheduler: str | None = None,
    engine: Engine | None = None,
    only_if_changed: bool = True,
) -> list[str]:
    """Run the study file at `study` and publish to `out`. Each is a path or a URL. This is what deployments run."""
    settings, store = load_study(study).with_engine(engine), Store(out)
    store.check_writable()
    plan = make_plan(settings, store, processes=header_readers(workers, scheduler))
    return stages(plan, store, Cluster(workers, scheduler), only_if_changed)


def run_planned(plan: Plan, store: Store, cluster: Cluster) -> list[str]:
    """The same flow, for a study that was checked before any server started."""

    @flow(**_FLOW, flow_run_name=_run_name)
    def run(study: str, out: str) -> list[str]:
        return stages(plan, store, cluster, only_if_changed=False)

    summary: list[str] = run(plan.study.name, store.url)
    return summary


def stages(plan: Plan, store: Store, cluster: Cluster, only_if_changed: bool) -> list[str]:
    """Returns the closing summary."""
    study, monitor = plan.study, FlowMonitor()
    latest = store.latest_run()
    previous = store.provenance(latest) if latest else None
    if only_if_changed and is_up_to_date(previous, plan):
        return _nothing_new(store, latest, monitor)
    with Workers(cluster.workers, cluster.scheduler, 60 * study.timeout_minutes, monitor.say) as workers:
        results = Results(
            plan,
            monitor.stage("extract", "Extract lesions", partial(_cohorts, plan, store, workers, monitor)),
        )
        _require_lesions(results, store, monitor)
        provenance = describe_inputs(results)
        results.changes = changes(previous, provenance) if previous else []
        if only_if_changed and previous and not results.changes:
            return _nothing_new(store, latest, monitor)
        if spec := study.aggregation:
            work = partial(
                compare,
                results.cohorts[spec.cohort],
                spec,
                study.seed,
                CachingRunner(store, workers, monitor),
            )
            results.comparison = monitor.stage("compare", "Compare ways of combining lesions", work)
    if study.signature:
        build = partial(build_signature, results.cohorts, study.signature, plan.genes, study.seed)
        results.signature = monitor.stage("signature", "Build and validate the signature", build)
    results.checks = monitor.stage(
        "check",
        "Check scanners and stability",
        lambda: {n: check_cohort(c) for n, c in results.cohorts.items() if len(c.lesions)},
    )
    files = monitor.stage("report", "Write tables and the report", lambda: results.files() | report_files(results))
    return _publish(results, files, provenance, store, monitor)


def _cohorts(plan: Plan, store: Store, workers: Workers, monitor: FlowMonitor) -> dict[str, CohortData]:
    imaged = {name: (cohort.listing, cohort.extraction) for name, cohort in plan.cohorts.items() if cohort.extraction}
    extracted = extract_cohorts(imaged, store, workers, monitor)
    return {
        name: join_cohort(
            name,
            plan.study.cohorts[name],
            cohort.extracted or extracted[name],
            cohort.clinical,
            cohort.listing.exclusions,
        )
        for name, cohort in plan.cohorts.items()
    }


def _require_lesions(results: Results, store: Store, monitor: FlowMonitor) -> None:
    """A run with nothing to analyse keeps its exclusions, but does not displace the last good run."""
    study = results.plan.study
    essential = [results.cohorts[name] for name in study.training_cohorts] or results.cohorts.values()
    if (all if study.training_cohorts else any)(len(cohort.lesions) for cohort in essential):
        return
    run = store.write_run({"exclusions.csv": to_csv(results.exclusions)})
    monitor.show_table("exclusions", results.exclusions)
    reasons = "; ".join(f"{reason} ({n})" for reason, n in results.exclusions["reason"].value_counts().head(3).items())
    raise RunError(f"no lesion is left to analyse: {reasons}. See {store.location(f'runs/{run}/exclusions.csv')}")


def _nothing_new(store: Store, latest: str | None, monitor: FlowMonitor) -> list[str]:
    summary = f"Nothing is new since {store.location(f'runs/{latest}/report.html')}"
    monitor.log(summary)
    return [summary]


def _publish(
    results: Results, files: dict[str, bytes], provenance: Provenance, store: Store, monitor: FlowMonitor
) -> list[str]:
    provenance |= {"changes": results.changes, "timings": monitor.timings}
    run = store.publish(files | {"provenance.json": json.dumps(provenance, indent=1).encode()})
    patients = sum(len(cohort.clinical) for cohort in results.cohorts.values())
    lesions = sum(len(cohort.lesions) for cohort in results.cohorts.values())
    work = f" ({provenance['lesions_computed']:,} computed, {provenance['lesions_cached']:,} cached)"
    by_stage = [f"{count:,} {stage}" for stage, count in results.exclusions["stage"].value_counts().items()]
    models = [name.removeprefix("models/") for name in files if name.startswith("models/")]
    models.sort(key=lambda name: name not in ("best_by_cv.json", "signature.json"))
    summary = [
        f"{counted(patients, 'patient')}, {counted(lesions, 'lesion')}{work if provenance['engine'] else ''}.",
        *([f"Exclusions by stage: {', '.join(by_stage)}. The report says who and why."] if by_stage else []),
        *(f"Since the run before: {change}." for change in results.changes),
        *results.notices,
        *(f"{answer.question} {answer.verdict}. {answer.text}" for answer in answers(results)[:1]),
        *([f"Models: {store.location(f'runs/{run}/models/')} ({some(models, 3, quote=False)})"] if models else []),
        f"Report: {store.location(f'runs/{run}/report.html')}",
    ]
    for name in ("aggregation", "signature", "exclusions"):
        if name in results.tables:
            monitor.show_table(name, results.tables[name])
    if figure := files.get("figures/methods.png") or files.get("figures/signature.png"):
        monitor.show_figure(data_uri(figure, "image/png"))
    monitor.show_summary(summary)
    return summary

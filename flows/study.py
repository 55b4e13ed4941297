"""The flow: a study in, a published run out."""

import time
from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from lesionwise.pipeline.plan import Plan, make_plan
from lesionwise.pipeline.stages import Run, run_stages
from lesionwise.store import Store
from lesionwise.study import Engine, load_study
from lesionwise.tasks.cores import header_readers
from lesionwise.tasks.monitor import FlowMonitor
from lesionwise.tasks.study import TASKS
from lesionwise.tasks.workers import Workers


def _run_name() -> str:
    stem = str(flow_run.parameters["study"]).rpartition("/")[2].removesuffix(".yaml")
    return f"{stem} {time.strftime('%Y-%m-%d %H:%M')}"


_FLOW: dict[str, Any] = {"name": "lesionwise", "flow_run_name": _run_name, "persist_result": False}


@flow(**_FLOW)
def run_study(
    study: str,
    out: str,
    workers: int | None = None,
    scheduler: str | None = None,
    engine: Engine | None = None,
    only_if_changed: bool = True,
) -> list[str]:
    """Run the study file at `study` and publish to `out`. Each is a path or a URL. This is what deployments run."""
    settings, store, monitor = load_study(study).with_engine(engine), Store(out), FlowMonitor()
    store.check_writable()
    plan = make_plan(settings, store, processes=header_readers(workers, scheduler))
    with Workers(workers, scheduler, 60 * settings.timeout_minutes, monitor.say) as executor:
        return run_stages(Run(plan, store, executor, monitor), TASKS, only_if_changed=only_if_changed).summary


def run_planned(plan: Plan, store: Store, workers: int | None, scheduler: str | None) -> list[str]:
    """The same flow, for a study that was checked before any server started."""
    monitor = FlowMonitor()

    @flow(**_FLOW)
    def run(study: str) -> list[str]:
        with Workers(workers, scheduler, 60 * plan.study.timeout_minutes, monitor.say) as executor:
            return run_stages(Run(plan, store, executor, monitor), TASKS).summary

    summary: list[str] = run(plan.study.name)
    return summary

"""The flow: a study in, a published run out."""

import time
from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from lesionwise.errors import InputError, RunError
from lesionwise.pipeline.monitor import Monitor
from lesionwise.pipeline.plan import Plan
from lesionwise.pipeline.stages import Run, run_stages
from lesionwise.store import Store
from lesionwise.study import Engine, load_study
from lesionwise.tasks.monitor import FlowMonitor
from lesionwise.tasks.redaction import redacting, unredacted
from lesionwise.tasks.study import TASKS, plan_study
from lesionwise.tasks.workers import Workers


def _run_name() -> str:
    stem = str(flow_run.parameters["study"]).rpartition("/")[2].removesuffix(".yaml")
    return f"{stem} {time.strftime('%Y-%m-%d %H:%M')}"


_FLOW: dict[str, Any] = {"name": "lesionwise", "flow_run_name": _run_name, "persist_result": False}


@flow(**_FLOW)
@redacting
def run_study(
    study: str,
    out: str,
    workers: int | None = None,
    scheduler: str | None = None,
    engine: Engine | None = None,
    only_if_changed: bool = True,
) -> list[str]:
    """Run the study file at `study` and publish to `out`. Each is a path or a URL. This is what deployments run."""
    monitor = FlowMonitor()
    try:
        settings, store = load_study(study).with_engine(engine), Store(out)
        store.check_writable()
        with Workers(workers, scheduler, settings.timeout_minutes, monitor.say) as executor:
            plan = plan_study(settings, store, executor.map_here)
            return run_stages(Run(plan, store, executor, monitor), TASKS, only_if_changed=only_if_changed).summary
    except (InputError, RunError) as error:
        Monitor().say(f"Error: {unredacted(error)}")  # on the terminal alone
        raise


def run_planned(plan: Plan, store: Store, executor: Workers) -> list[str]:
    """The same flow, for a study that was checked before any server started."""

    @flow(**_FLOW)
    @redacting
    def run(study: str) -> list[str]:
        with executor:  # closed within the flow, so that after a failure its other tasks end too
            return run_stages(Run(plan, store, executor, FlowMonitor()), TASKS).summary

    try:
        return run(plan.study.name)
    except (InputError, RunError) as error:
        raise unredacted(error) from None

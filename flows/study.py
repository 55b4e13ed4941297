"""The flow: a study in, a published run out."""

import time
from dataclasses import replace
from functools import partial
from pathlib import PureWindowsPath
from typing import Annotated, Any

from prefect import flow
from prefect.runtime import flow_run
from pydantic import Field

from lesionwise.errors import InputError, RunError
from lesionwise.pipeline.history import previous_run
from lesionwise.pipeline.plan import Plan
from lesionwise.pipeline.provenance import is_up_to_date
from lesionwise.pipeline.pruning import prune
from lesionwise.pipeline.settling import SETTLE_SECONDS, once_settled
from lesionwise.pipeline.stages import Run, run_stages
from lesionwise.store import Store
from lesionwise.study import Engine, load_study
from lesionwise.support.progress import Monitor
from lesionwise.tasks.failures import failing_by_state, redacting, unredacted
from lesionwise.tasks.housekeeping import FLOW_NAME, housekeeping
from lesionwise.tasks.study import TASKS, FlowMonitor, plan_study
from lesionwise.tasks.workers import Workers


def _run_name() -> str:
    """Without the study's folders, which may name a patient. Windows' rules take either separator."""
    stem = PureWindowsPath(flow_run.parameters["study"]).name.removesuffix(".yaml")
    return f"{stem} {time.strftime('%Y-%m-%d %H:%M')}"


_FLOW: dict[str, Any] = {"name": FLOW_NAME, "flow_run_name": _run_name, "persist_result": False}


@flow(**_FLOW)
@failing_by_state
@redacting
def run_study(
    study: str,
    out: str,
    workers: int | None = None,
    scheduler: str | None = None,
    engine: Engine | None = None,
    only_if_changed: bool = True,
    settle_seconds: Annotated[float, Field(ge=0)] = SETTLE_SECONDS,
    keep_runs: Annotated[int, Field(ge=1)] | None = None,
) -> list[str]:
    """Run the study file at `study` and publish to `out`. Each is a path or a URL. This is what deployments run.

    New input must first stay unchanged for `settle_seconds`. With `keep_runs`, this study's older runs are deleted.
    """
    monitor = FlowMonitor()
    try:
        with housekeeping():
            settings = load_study(study).with_engine(engine)
            with Workers.for_study(settings, workers, scheduler, monitor.say) as executor:
                run = Run.planned(settings, out, executor, monitor, plan_study)
                previous = previous_run(run.store, settings)
                if not (previous and is_up_to_date(previous.provenance, run.plan)):
                    plan_again = partial(plan_study, settings, run.store, executor=executor)
                    run = replace(run, plan=once_settled(run.plan, plan_again, settle_seconds, monitor))
                published = run_stages(run, TASKS, only_if_changed=only_if_changed)
            if keep_runs:
                monitor.log(f"Deleted {prune(run.store, keep_runs, only=settings)}")
            return published.summary
    except (InputError, RunError) as error:
        Monitor().say(f"Error: {unredacted(error)}")  # on the terminal alone
        raise


def run_planned(plan: Plan, store: Store, executor: Workers) -> list[str]:
    """The same flow, for a study that was checked before any server started."""

    @flow(**_FLOW)
    @failing_by_state
    @redacting
    def run(study: str) -> list[str]:
        # The executor is closed within the flow, so that after a failure its other tasks end too.
        with housekeeping(), executor:
            return run_stages(Run(plan, store, executor, FlowMonitor()), TASKS).summary

    try:
        return list(run(plan.study.name))
    except (InputError, RunError) as error:
        raise unredacted(error) from None

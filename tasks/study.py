"""The stages of a study as Prefect tasks.

They run in the flow's process and hand their work to Dask. So a task's state stays true when a worker dies, and
workers need no route to the Prefect server.
"""

import logging
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any, TypeVar

import pandas as pd
from prefect import Task, artifacts, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.runtime import deployment, task_run
from prefect.utilities.annotations import quote

from lesionwise.errors import RunError
from lesionwise.pipeline import extraction, stages
from lesionwise.pipeline.extraction import PatientFailed
from lesionwise.pipeline.history import Provenance
from lesionwise.pipeline.plan import make_plan
from lesionwise.pipeline.stages import Published, Run, Stages
from lesionwise.report.exhibits import data_uri
from lesionwise.results import Results
from lesionwise.support.progress import Monitor
from lesionwise.tasks.failures import redacting

Result = TypeVar("Result")

_NAMES: set[str] = set()
LAST_TASKS: deque[str] = deque(maxlen=20)  # once the server has these as ended, it has caught up
Item = TypeVar("Item")
_ARTIFACT_ROWS = 500


def _download_failed(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    """A crash is not tried again here: the executor has already done that."""
    return isinstance(state.data, PatientFailed) and state.data.exclusion.stage == "fetch"


def _source_is_down(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, RunError)


def _as_task(stage: Callable[..., Result], name: str, title: str, **retrying: Any) -> Callable[..., Result]:
    """A task that redacts its errors, and notes that it ran. A hook would do the noting, but logs two lines."""

    @wraps(stage)
    def body(*arguments: Any, **options: Any) -> Result:
        LAST_TASKS.append(task_run.id)
        return stage(*arguments, **options)

    _NAMES.add(name)
    # Results stay in our own cache: Prefect's would be a pickle.
    call: Any = Task(
        redacting(body), name, task_run_name=title, cache_policy=NO_CACHE, persist_result=False, **retrying
    )
    # Unquoted, each argument would be searched for futures, down to the header of every slice.
    return lambda *arguments, **options: call(*map(quote, arguments), **options)


def _publish(run: Run, results: Results, files: dict[str, bytes], provenance: Provenance) -> Published:
    published = stages.publish(run, results, files, provenance)
    for name in ("verdicts", "aggregation", "signature", "exclusions"):
        if name in published.tables:
            run.monitor.show_table(name, published.tables[name])
    folder = f"figures/{results.analyses[0].folder}" if results.analyses else ""
    if figure := files.get(f"{folder}methods.png") or files.get(f"{folder}signature.png"):
        uri = data_uri(figure, "image/png")
        artifacts.create_image_artifact(uri, key="main-figure", description="C-index with 95% intervals")
    # A path can name a patient. Only a deployment has told Prefect where its results go.
    lines = published.summary
    if not deployment.id:
        lines = [line.replace(f"{run.store.url}/", "") for line in lines]
    run.monitor.log("\n".join(lines))
    text = "\n\n".join(map(as_markdown_text, lines))
    artifacts.create_markdown_artifact(text, key="report", description="The verdict, and where the report is")
    return published


def _says_something(record: logging.LogRecord) -> bool:
    """Each of these tasks logs what it did, and the UI shows its state. Other tasks' logs are left alone."""
    is_ours = getattr(record, "task_name", None) in _NAMES
    return not (is_ours and record.getMessage() == "Finished in state Completed()")


_WHILE_DOWN: dict[str, Any] = {"retries": 2, "retry_delay_seconds": 30, "retry_condition_fn": _source_is_down}
_ONCE_MORE: dict[str, Any] = {"retries": 1, "retry_delay_seconds": 5, "retry_condition_fn": _download_failed}
plan_study = _as_task(make_plan, "plan-study", "Check the study and list its patients", **_WHILE_DOWN)
TASKS = Stages(
    _as_task(stages.extract, "extract-lesions", "Extract lesions"),
    _as_task(extraction.extract_patient, "extract-patient", "{cohort.name}: {patient.patient_id}", **_ONCE_MORE),
    _as_task(stages.analyse, "analyse", "Analyse"),
    _as_task(stages.report, "report", "Write tables and the report"),
    _as_task(_publish, "publish", "Publish"),
)
logging.getLogger("prefect.task_runs").addFilter(_says_something)


class FlowMonitor(Monitor):
    def say(self, message: str) -> None:
        if not deployment.id:  # a deployment's log is already on its worker's terminal
            super().say(message)
        self.log(message)

    def log(self, message: str) -> None:
        get_run_logger().info(message)

    def warn(self, message: str) -> None:
        get_run_logger().warning(message)

    def track(self, items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
        if not total:
            return
        bar = artifacts.create_progress_artifact(0, description=as_markdown_text(description))
        shown = time.monotonic()
        for done, item in enumerate(super().track(items, description, total), 1):
            if done == total or time.monotonic() - shown > 3:
                artifacts.update_progress_artifact(bar, 100 * done / total)  # type: ignore[arg-type]
                shown = time.monotonic()
            yield item

    def show_table(self, name: str, table: pd.DataFrame) -> None:
        shown = table.head(_ARTIFACT_ROWS).dropna(axis=1, how="all").round(3).astype("str").fillna("")
        description = f"{name}.csv"
        if len(table) > _ARTIFACT_ROWS:
            description += f", the first {_ARTIFACT_ROWS} of {len(table):,} rows"
        artifacts.create_table_artifact(shown.to_dict("records"), key=name, description=description)


def as_markdown_text(text: str) -> str:
    """The UI renders these as Markdown, in which a name from a file could become a link, an image or a tag."""
    return re.sub(r"([\\\[\]<>`*])", r"\\\1", text)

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
from typing import Any, ParamSpec, TypeVar

import pandas as pd
from prefect import Task, artifacts, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.runtime import deployment, task_run
from prefect.utilities.annotations import quote

from lesionwise.errors import RunError
from lesionwise.features.collection import Extracted, PatientFeatures
from lesionwise.pipeline import extraction, stages
from lesionwise.pipeline.extraction import CohortExtractor, PatientFailed, PatientStage
from lesionwise.pipeline.plan import Plan, make_plan
from lesionwise.pipeline.provenance import Provenance
from lesionwise.pipeline.stages import Published, Run, Stages
from lesionwise.report.page import data_uri
from lesionwise.results import Results
from lesionwise.sources.index import Spread
from lesionwise.sources.patient import PatientFiles
from lesionwise.store import Store
from lesionwise.study import Study
from lesionwise.support.progress import Monitor
from lesionwise.tasks.failures import redacting

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

LAST_TASKS: deque[str] = deque(maxlen=20)  # once the server has these as ended, it has caught up
Item = TypeVar("Item")
_ARTIFACT_ROWS = 500


def _task_body(stage: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Redacts its errors, and notes that it ran. A hook would do the noting, but logs two lines each time."""

    @wraps(stage)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        LAST_TASKS.append(task_run.id)
        return stage(*arguments, **options)

    return redacting(call)


def _download_failed(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    """A crash is not tried again here: the executor has already done that."""
    return isinstance(state.data, PatientFailed) and state.data.exclusion.stage == "fetch"


def _source_is_down(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, RunError)


# Results stay in our own cache: Prefect's would be a pickle.
_EVERY_TASK: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}


@task(
    name="plan-study",
    task_run_name="Check the study and list its patients",
    retries=2,
    retry_delay_seconds=30,
    retry_condition_fn=_source_is_down,
    **_EVERY_TASK,
)
@_task_body
def plan_study(study: Study, store: Store, spread: Spread) -> Plan:
    return make_plan(study, store, spread=spread)


@task(name="extract-lesions", task_run_name="Extract lesions", **_EVERY_TASK)
@_task_body
def extract_lesions(run: Run, each_patient: PatientStage) -> dict[str, Extracted]:
    return stages.extract(run, each_patient)


@task(
    name="extract-patient",
    task_run_name="{cohort.name}: {patient.patient_id}",
    retries=1,
    retry_delay_seconds=5,
    retry_condition_fn=_download_failed,
    **_EVERY_TASK,
)
@_task_body
def extract_patient(cohort: CohortExtractor, patient: PatientFiles) -> PatientFeatures:
    return extraction.extract_patient(cohort, patient)


@task(name="analyse", task_run_name="Analyse", **_EVERY_TASK)
@_task_body
def analyse(run: Run, extracted: dict[str, Extracted]) -> Results:
    return stages.analyse(run, extracted)


@task(name="report", task_run_name="Write tables and the report", **_EVERY_TASK)
@_task_body
def report(results: Results) -> dict[str, bytes]:
    return stages.report(results)


@task(name="publish", task_run_name="Publish", **_EVERY_TASK)
@_task_body
def publish(run: Run, results: Results, files: dict[str, bytes], provenance: Provenance) -> Published:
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


def _quoted(stage: Task[..., Any]) -> Callable[..., Any]:
    """Or Prefect would search each argument for futures, down to the header of every slice."""
    return lambda *arguments: stage(*map(quote, arguments))


def _says_something(record: logging.LogRecord) -> bool:
    """Each of these tasks logs what it did, and the UI shows its state. Other tasks' logs are left alone."""
    is_ours = getattr(record, "task_name", None) in {stage.name for stage in (plan_study, *_STAGES)}
    return not (is_ours and record.getMessage() == "Finished in state Completed()")


_STAGES: tuple[Task[..., Any], ...] = (extract_lesions, extract_patient, analyse, report, publish)
TASKS = Stages(*map(_quoted, _STAGES))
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

"""How work shows itself: on the terminal and, inside a flow, in the Prefect UI."""

import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import pandas as pd
from prefect import artifacts, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment, task_run
from tqdm import tqdm

from lesionwise.support.progress import track

Item = TypeVar("Item")
_ARTIFACT_ROWS = 500
LAST_TASKS: deque[str] = deque(maxlen=20)  # once the server has these as ended, it has caught up


class Monitor:
    """The terminal alone, for commands that start no Prefect server."""

    def __init__(self) -> None:
        self.timings: dict[str, float] = {}

    def say(self, message: str) -> None:
        tqdm.write(message, sys.stderr)

    def warn(self, message: str) -> None:
        """For detail that the terminal gets in the closing summary."""

    def run(self, kind: str, label: str, work: Callable[[], Item]) -> Item:
        return work()

    def track(self, items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
        return track(items, description, total)


class FlowMonitor(Monitor):
    """Tasks run in the flow's process and hand their work to Dask.

    So a task's state stays true when a worker dies, and workers need no route to the Prefect server.
    """

    def say(self, message: str) -> None:
        if not deployment.id:  # a deployment's log is already on its worker's terminal
            super().say(message)
        self.log(message)

    def log(self, message: str) -> None:
        get_run_logger().info(message)

    def warn(self, message: str) -> None:
        get_run_logger().warning(message)

    def run(self, kind: str, label: str, work: Callable[[], Item]) -> Item:
        # Results stay in our own cache: Prefect's would be a pickle.
        @task(name=kind, task_run_name=lambda: label, cache_policy=NO_CACHE, persist_result=False)
        def step() -> Callable[[], Item]:
            LAST_TASKS.append(task_run.id)
            result = work()
            return lambda: result  # or Prefect would walk through it, and keep it for the whole run

        return step()()

    def stage(self, kind: str, label: str, work: Callable[[], Item]) -> Item:
        started = time.monotonic()
        result = self.run(kind, label, work)
        self.timings[label] = round(time.monotonic() - started, 2)
        return result

    def track(self, items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
        if not total:
            return
        bar, shown = (
            artifacts.create_progress_artifact(0, description=as_markdown_text(description)),
            time.monotonic(),
        )
        for done, item in enumerate(super().track(items, description, total), 1):
            if done == total or time.monotonic() - shown > 3:
                artifacts.update_progress_artifact(bar, 100 * done / total)  # type: ignore[arg-type]
                shown = time.monotonic()
            yield item

    def show_table(self, key: str, table: pd.DataFrame) -> None:
        shown = table.head(_ARTIFACT_ROWS).dropna(axis=1, how="all").round(3).astype("str").fillna("")
        description = f"{key}.csv" + (
            f", the first {_ARTIFACT_ROWS} of {len(table):,} rows" if len(table) > _ARTIFACT_ROWS else ""
        )
        artifacts.create_table_artifact(shown.to_dict("records"), key=key, description=description)

    def show_figure(self, uri: str) -> None:
        artifacts.create_image_artifact(uri, key="main-figure", description="C-index with 95% intervals")

    def show_summary(self, lines: list[str]) -> None:
        self.log("\n".join(lines))
        artifacts.create_markdown_artifact(
            "\n\n".join(map(as_markdown_text, lines)),
            key="report",
            description="The verdict, and where the report is",
        )


def as_markdown_text(text: str) -> str:
    """The UI renders these as Markdown, in which a name from a file could become a link, an image or a tag."""
    return re.sub(r"([\\\[\]<>`*])", r"\\\1", text)

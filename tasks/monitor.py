"""How work shows itself inside a flow: in the run's log, and as artifacts in the Prefect UI."""

import re
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import pandas as pd
from prefect import artifacts, get_run_logger
from prefect.runtime import deployment

from lesionwise.pipeline.monitor import Monitor

Item = TypeVar("Item")
_ARTIFACT_ROWS = 500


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

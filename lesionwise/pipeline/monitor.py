"""How work shows itself on the terminal. Inside a flow, `lesionwise.tasks` adds the Prefect UI."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

import pandas as pd
from tqdm import tqdm

from lesionwise.support.progress import printable, track

Item = TypeVar("Item")


class Monitor:
    def say(self, message: str) -> None:
        tqdm.write(printable(message), sys.stderr)

    def log(self, message: str) -> None:
        """Detail that would crowd a terminal."""

    def warn(self, message: str) -> None:
        """Trouble that the terminal learns of from the closing summary."""

    def show_table(self, name: str, table: pd.DataFrame) -> None:
        """A table for the UI. On a terminal, users open the file."""

    def track(self, items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
        return track(items, description, total)

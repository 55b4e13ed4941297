"""How work shows itself on the terminal. Inside a flow, `lesionwise.tasks` adds the Prefect UI."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

import pandas as pd
from tqdm import tqdm

Item = TypeVar("Item")


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    yield from tqdm(
        items,
        desc=description,
        total=total,
        delay=1,
        smoothing=0.1,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        bar_format="{desc}: {percentage:3.0f}%|{bar:24}| {n}/{total}, {elapsed} so far, {remaining} left",
    )


def printable(text: str) -> str:
    """Text from a file must not reach a terminal as control codes."""
    return "".join(character if character.isprintable() else "\ufffd" for character in text)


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


def show(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)))

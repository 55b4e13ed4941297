"""What the terminal shows: a progress bar with time left, and text made safe to print."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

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

"""A progress bar with time left."""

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
        mininterval=0.2 if sys.stderr.isatty() else 10,
        bar_format="{desc}: {percentage:3.0f}%|{bar:24}| {n}/{total}, {elapsed} so far, {remaining} left",
    )

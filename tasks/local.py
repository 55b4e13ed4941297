"""Workers for commands that seldom need any, and so should not wait for Dask to be imported."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_workers(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    from lesionwise.tasks.workers import Workers

    with Workers() as workers:
        yield from workers.map_here(function, items)

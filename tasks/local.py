"""Workers for commands that may need none, and so should not wait for Dask to be imported."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    from lesionwise.support.executor import Executor
    from lesionwise.tasks.workers import Workers

Item = TypeVar("Item")
Result = TypeVar("Result")

FEW_PATIENTS = 10  # they are done before a server and a cluster would have started


class OnDemand(ExitStack):
    """Takes the arguments of `Workers`."""

    def __init__(self, count: int | None = None, scheduler: str | None = None, *arguments: Any) -> None:
        super().__init__()
        self._arguments: tuple[Any, ...] = (count, scheduler, *arguments)
        self._asked_for = bool(count or scheduler)

    def __enter__(self) -> Self:
        return self

    @cached_property
    def workers(self) -> "Workers":
        from lesionwise.tasks.workers import Workers

        return self.enter_context(Workers(*self._arguments))

    def are_wanted(self, patients: int) -> bool:
        return self._asked_for or patients > FEW_PATIENTS

    def executor_for(self, patients: int) -> "Executor":
        from lesionwise.support.executor import InProcess

        return self.workers if self.are_wanted(patients) else InProcess()

    def map_here(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return self.workers.map_here(function, items)


def map_on_workers(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    with OnDemand() as workers:
        yield from workers.map_here(function, items)

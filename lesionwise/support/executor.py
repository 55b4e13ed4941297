"""How jobs run. Here they run in the caller's thread, with no time limit or crash guard; `tasks` runs them on Dask."""

import atexit
import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from lesionwise.errors import Transient

Item = TypeVar("Item")
Shared = TypeVar("Shared")
Result = TypeVar("Result")

ATTEMPTS = 3


class WorkerLost(Transient):
    """The job took its worker down every time that it ran."""


class Executor:
    @property
    def slots(self) -> int:
        """How many jobs run at one time."""
        return 1

    @property
    def patients_at_once(self) -> int:
        """How many patients to have in hand: enough to keep every slot busy, and no more, so memory stays flat."""
        return 1

    def submit(
        self, function: Callable[..., Result], *arguments: Any, extra_seconds: float = 0, attempts: int = ATTEMPTS
    ) -> Callable[[], Result]:
        """Send a job. Call what this returns, once, to wait for the job's result or have its error raised.

        A job that crashes its worker, or outlasts the time limit and `extra_seconds`, is started `attempts` times in
        all, and then raises WorkerLost.
        """
        return partial(function, *arguments)

    def share(self, value: object) -> Any:
        """A stand-in to pass to `submit`, for a large argument of many jobs."""
        return value

    def map_here(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """For work on this machine's disk."""
        return map(function, items)

    def map_shared(
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> list[Result]:
        return [function(shared, item) for item in items]


IN_PROCESS = Executor()


def collect_garbage_seldom() -> None:
    """For a process of our own. Searching all that it has imported for garbage would take a quarter of its time."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)

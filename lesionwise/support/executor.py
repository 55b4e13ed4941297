"""How jobs run. The stages know only this protocol; `lesionwise.tasks` has its form on Dask."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeVar

from lesionwise.errors import Transient

Result = TypeVar("Result")

ATTEMPTS = 3


class WorkerLost(Transient):
    """The job took its worker down every time that it ran."""


class Executor(Protocol):
    @property
    def slots(self) -> int:
        """How many jobs run at one time."""

    @property
    def patients_at_once(self) -> int:
        """How many patients to have in hand: enough to keep every slot busy, and no more, so memory stays flat."""

    def submit(
        self, function: Callable[..., Result], *arguments: Any, extra_seconds: float = 0, attempts: int = ATTEMPTS
    ) -> Callable[[], Result]:
        """Send a job. Call what this returns, once, to wait for the job's result or have its error raised.

        A job that crashes its worker, or outlasts the time limit and `extra_seconds`, is started `attempts` times in
        all, and then raises WorkerLost.
        """

    def share(self, value: object) -> Any:
        """A stand-in to pass to `submit`, for a large argument of many jobs."""


class InProcess:
    """Runs each job in the caller's thread, when its result is asked for. There is no time limit or crash guard."""

    slots = 1
    patients_at_once = 1

    def submit(
        self, function: Callable[..., Result], *arguments: Any, extra_seconds: float = 0, attempts: int = ATTEMPTS
    ) -> Callable[[], Result]:
        return partial(function, *arguments)

    def share(self, value: object) -> Any:
        return value

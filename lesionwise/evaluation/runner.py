"""How fits are run: here one by one, and in a study on its executor with each result cached."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from lesionwise.evaluation.data import Data

Job = TypeVar("Job")
Result = TypeVar("Result")


class Runner(Protocol):
    """Gives `function(data, job)` for each job, in order."""

    def __call__(self, function: Callable[[Data, Job], Result], data: Data, jobs: Sequence[Job], /) -> list[Result]: ...


def one_by_one(function: Callable[[Data, Job], Result], data: Data, jobs: Sequence[Job], /) -> list[Result]:
    return [function(data, job) for job in jobs]

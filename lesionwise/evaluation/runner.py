"""How fits are run: here one by one, and in a study on its executor with each result cached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:  # slow to import, and a run may have no model
    from lesionwise.evaluation.data import ModelData

Job = TypeVar("Job")
Result = TypeVar("Result")


class Runner(Protocol):
    """Gives `function(data, job)` for each job, in order."""

    def __call__(
        self, function: Callable[[ModelData, Job], Result], data: ModelData, jobs: Sequence[Job], /
    ) -> list[Result]: ...


def one_by_one(function: Callable[[ModelData, Job], Result], data: ModelData, jobs: Sequence[Job], /) -> list[Result]:
    return [function(data, job) for job in jobs]

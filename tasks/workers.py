"""The executor on Dask. It imports Dask, and starts a cluster, only when there is work."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

from lesionwise.errors import RunError
from lesionwise.study import Study
from lesionwise.support.executor import ATTEMPTS, IN_PROCESS, Executor, Item, Result, WorkerLost

if TYPE_CHECKING:
    from lesionwise.tasks.cluster import Cluster

FEW_PATIENTS = 10  # they are done before a cluster would have started
_MOST_PATIENTS = 256  # each in hand has a thread
_HOUR = 3600
_EXTRACTION, _MODELLING = "lesionwise.features.lesions", "lesionwise.analyses.comparison.refitting"


class Workers(Executor, AbstractContextManager["Workers"]):
    """`count` processes on this machine, or the workers of an existing `scheduler`."""

    def __init__(
        self,
        count: int | None = None,
        scheduler: str | None = None,
        timeout_minutes: float = Study.model_fields["timeout_minutes"].default,
        log: Callable[[str], None] = print,
        modules: Sequence[str] = (_EXTRACTION,),
    ) -> None:
        self._modules = list(modules)
        self._count, self._scheduler, self._log = count, scheduler, log
        self._timeout_seconds = 60 * timeout_minutes
        self._cluster: Cluster | None = None
        self._closed, self._lock = False, threading.Lock()

    @classmethod
    def for_study(cls, study: Study, count: int | None, scheduler: str | None, log: Callable[[str], None]) -> "Workers":
        needs = {
            _EXTRACTION: any(cohort.has_images for cohort in study.cohorts.values()),
            _MODELLING: study.aggregation,
        }
        return cls(count, scheduler, study.timeout_minutes, log, [module for module in needs if needs[module]])

    def __exit__(self, *details: Any) -> None:
        with self._lock:
            self._closed = True
        if self._cluster:
            self._cluster.close()

    def for_patients(self, patients: int) -> Executor:
        return self if self._count or self._scheduler or patients > FEW_PATIENTS else IN_PROCESS

    @property
    def cluster(self) -> "Cluster":
        from lesionwise.tasks.cluster import Cluster

        with self._lock:
            if self._closed:
                raise RunError("the run has stopped")
            self._cluster = self._cluster or Cluster(
                0 if self._scheduler else self.slots, self._scheduler, self._log, self._modules
            )
        return self._cluster

    @property
    def slots(self) -> int:
        from lesionwise.tasks.cluster import default_count

        return (
            max(1, sum(self.cluster.client.nthreads().values())) if self._scheduler else self._count or default_count()
        )

    @property
    def patients_at_once(self) -> int:
        return min(2 * self.slots + 1, _MOST_PATIENTS)

    def submit(
        self, function: Callable[..., Result], *arguments: Any, extra_seconds: float = 0, attempts: int = ATTEMPTS
    ) -> Callable[[], Result]:
        from lesionwise.tasks.cluster import GuardedJob

        return GuardedJob(self.cluster, self._timeout_seconds + extra_seconds, attempts, function, arguments).result

    def share(self, value: object) -> Any:
        return self.cluster.share(value)

    def map_here(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The workers of an existing cluster may not see this machine's disk."""
        if self._scheduler or self.slots == 1:
            return map(function, items)
        return _in_order(deque(self.submit(function, item, extra_seconds=_HOUR) for item in items))

    def start_soon(self) -> None:
        """Without waiting. If they cannot start, the first job says why."""

        def start() -> None:
            with suppress(Exception):
                self.cluster  # noqa: B018

        if not self._scheduler:
            threading.Thread(target=start, daemon=True).start()


def _in_order(results: deque[Callable[[], Result]]) -> Iterator[Result]:
    try:
        while results:
            yield results.popleft()()
    except WorkerLost as error:
        raise RunError(f"a job on local files failed, perhaps for lack of memory: {error}") from error

"""The executor on Dask: a cluster that starts only when there is work, and jobs that outlive its workers."""

import logging
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any, Generic, Self, TypeVar

import dask
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster, fire_and_forget
from distributed.system import MEMORY_LIMIT
from tenacity import Retrying, stop_after_attempt

from lesionwise import __version__
from lesionwise.errors import RunError, cause
from lesionwise.study import Study
from lesionwise.support.executor import ATTEMPTS, WorkerLost
from lesionwise.tasks.guard import IgnoreCtrlC, Sealed, guarded, import_jobs, installed_version, unchanged
from lesionwise.tasks.watchdog import Watchdog, patience_seconds

Item = TypeVar("Item")
Result = TypeVar("Result")

_RESUBMISSIONS = 10
_MOST_PATIENTS = 256  # each in hand has a thread
_HOUR = 3600
_WORKER_BYTES = 2 * 2**30
_OPEN_FILES = 10_240  # the most that every version of macOS allows
_CONFIG = {
    # By default a local worker that is slow to restart is dropped for good, and the run hangs.
    "distributed.deploy.lost-worker-timeout": "1 hour",
    "distributed.scheduler.worker-ttl": None,  # the guard's time limit does this job
    "distributed.scheduler.allowed-failures": 1000,  # and so does its count
    "distributed.admin.large-graph-warning-threshold": "100 GB",
    # These feed the dashboard, which is off, and by default take CPU from the workers fifty times a second.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1 s",
    "distributed.admin.system-monitor.interval": "10 s",
    # Dask has glibc hand back every freed array, so each new one costs page faults: a third of a worker's time.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**30,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_MAX_": 0,
    "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 1,
}


class Workers(ExitStack):
    """An `Executor`: `count` processes on this machine, or the workers of an existing `scheduler`."""

    def __init__(
        self,
        count: int | None = None,
        scheduler: str | None = None,
        timeout_minutes: float = Study.model_fields["timeout_minutes"].default,
        log: Callable[[str], None] = print,
    ) -> None:
        super().__init__()
        self._count = count or max(1, min(CPU_COUNT, MEMORY_LIMIT // _WORKER_BYTES))
        self._scheduler = scheduler
        self._timeout_seconds = 60 * timeout_minutes
        self._log = log
        self._client: Any = None
        self._closed, self._lock = False, threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        with self._lock:
            self._closed = True
        super().__exit__(*details)

    @property
    def client(self) -> Any:
        with self._lock:
            if self._closed:
                raise RunError("the run has stopped")
            self._client = self._client or self._connect()
        return self._client

    @property
    def slots(self) -> int:
        return max(1, sum(self.client.nthreads().values())) if self._scheduler else self._count

    @property
    def patients_at_once(self) -> int:
        return min(2 * self.slots + 1, _MOST_PATIENTS)

    def submit(
        self, function: Callable[..., Result], *arguments: Any, extra_seconds: float = 0, attempts: int = ATTEMPTS
    ) -> Callable[[], Result]:
        seconds = self._timeout_seconds + extra_seconds
        return GuardedJob(self.client, self._watchdog, seconds, attempts, function, arguments).result

    def share(self, value: object) -> Any:
        """A stand-in for a large argument. Unlike scattered data, it survives the loss of its worker."""
        return self.client.submit(unchanged, Sealed(value), key=f"shared-{uuid.uuid4().hex}")

    def map_here(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """For work on this machine's disk, which the workers of an existing cluster may not see. It starts at once."""
        if self._scheduler or self._count == 1:
            return map(function, items)
        return _in_order(deque(self.submit(function, item, extra_seconds=_HOUR) for item in items))

    def start_soon(self) -> None:
        """Without waiting. If they cannot start, the first job says why."""

        def start() -> None:
            with suppress(Exception):
                for _ in range(self._count):
                    fire_and_forget(self.client.submit(import_jobs, pure=False))

        if not self._scheduler:
            threading.Thread(target=start, daemon=True).start()

    def _connect(self) -> Any:
        self.enter_context(dask.config.set(_CONFIG))
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        client = self._join(self._scheduler) if self._scheduler else self._start_local()
        self._watchdog = self.enter_context(closing(Watchdog(client, self._log)))
        return client

    def _start_local(self) -> Any:
        _allow_more_open_files()
        start = partial(
            LocalCluster,
            n_workers=self._count,
            threads_per_worker=1,
            memory_limit=0,  # Dask would pause for good a worker that is reading one large scan
            host="127.0.0.1",
            security=True,  # throwaway certificates, or anyone on a shared machine could have it run their code
            dashboard_address=None,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            plugins=[IgnoreCtrlC()],
            silence_logs=logging.CRITICAL,
        )
        try:  # a worker that dies while starting takes the new cluster with it
            cluster = self.enter_context(Retrying(stop=stop_after_attempt(ATTEMPTS), reraise=True)(start))
            return self.enter_context(closing(Client(cluster, direct_to_workers=True, set_as_default=False)))
        except Exception as error:  # not the fault of the patient who was first to need it
            raise RunError(f"cannot start the local Dask cluster: {cause(error)}") from error

    def _join(self, scheduler: str) -> Any:
        try:
            # Its workers may be out of this machine's reach, so results come by way of the scheduler.
            client = self.enter_context(closing(Client(scheduler, set_as_default=False)))
            if not client.nthreads():
                self._log(f"Waiting for a worker to join {scheduler}")
                client.wait_for_workers(1, timeout=patience_seconds())
            installed = set(client.run(installed_version).values())
        except Exception as error:  # a connection's errors, or an import's on the worker
            raise RunError(f"cannot use the Dask cluster at {scheduler}: {cause(error)}") from error
        if installed != {__version__}:
            raise RunError(f"the workers at {scheduler} have lesionwise {sorted(installed)}, and this is {__version__}")
        return client


def _in_order(results: deque[Callable[[], Result]]) -> Iterator[Result]:
    try:
        while results:
            yield results.popleft()()
    except WorkerLost as error:
        raise RunError(f"a job on local files failed, perhaps for lack of memory: {error}") from error


def _allow_more_open_files() -> None:
    """Each worker takes some of this process's, and macOS starts it with only 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class GuardedJob(Generic[Result]):
    def __init__(
        self,
        client: Any,
        watchdog: Watchdog,
        seconds: float,
        attempts: int,
        function: Callable[..., Result],
        arguments: tuple[Any, ...],
    ) -> None:
        self._client, self._watchdog = client, watchdog
        self._name = f"{function.__name__}-{uuid.uuid4().hex}"
        self._arguments = (
            self._name,
            seconds,
            attempts,
            function,
            *(a if isinstance(a, Future) else Sealed(a) for a in arguments),
        )
        self._future = self._submit(0)

    def result(self) -> Result:
        for attempt in range(1, _RESUBMISSIONS + 1):
            try:
                return self._future.result()  # type: ignore[no-any-return]
            except KilledWorker:  # perhaps by a neighbour; the guard knows
                self._future = self._submit(attempt)
            except CancelledError as error:
                raise self._cluster_lost() from error
        raise WorkerLost("its workers kept dying")

    def _submit(self, attempt: int) -> Any:
        try:
            # Results are collected in order, and by default Dask shuffles jobs that are sent close together.
            return self._client.submit(guarded, *self._arguments, key=f"{self._name}{attempt}", fifo_timeout="0 ms")
        except Exception as error:  # the client is closed or reconnecting
            raise self._cluster_lost() from error

    def _cluster_lost(self) -> RunError:
        return RunError(f"{self._watchdog.why}. Finished work is kept; run again to resume.")

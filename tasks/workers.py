"""The executor on Dask: a cluster that starts only when there is work, and jobs that outlive its workers."""

import logging
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack
from typing import Any, Generic, Self, TypeVar

import dask
from dask.system import CPU_COUNT
from distributed import Future, KilledWorker
from distributed.system import MEMORY_LIMIT
from prefect_dask.task_runners import DaskTaskRunner
from tenacity import Retrying, stop_after_attempt

from lesionwise import __version__
from lesionwise.errors import RunError, cause
from lesionwise.pipeline.executor import ATTEMPTS, WorkerLost
from lesionwise.tasks.guard import IgnoreCtrlC, Sealed, guarded, installed_version, unchanged

Result = TypeVar("Result")

_RESUBMISSIONS = 10
_MOST_PATIENTS = 256  # each in hand has a thread
_WORKER_BYTES = 2 * 2**30
_WAIT_FOR_WORKERS_SECONDS = 3600  # a batch queue can be slow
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
    def __init__(
        self, count: int | None, scheduler: str | None, timeout_seconds: float, log: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._count = count or max(1, min(CPU_COUNT, MEMORY_LIMIT // _WORKER_BYTES))
        self._scheduler, self.timeout_seconds, self._log = scheduler, timeout_seconds, log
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
        return Job(self.client, self.timeout_seconds + extra_seconds, attempts, function, arguments).result

    def share(self, value: object) -> Any:
        """A stand-in for a large argument. Unlike scattered data, it survives the loss of its worker."""
        return self.client.submit(unchanged, Sealed(value), key=f"shared-{uuid.uuid4().hex}")

    def _connect(self) -> Any:
        self.enter_context(dask.config.set(_CONFIG))
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        local = {
            "n_workers": self._count,
            "threads_per_worker": 1,
            "memory_limit": 0,  # Dask would pause for good a worker that is reading one large scan
            "host": "127.0.0.1",
            "security": True,  # throwaway certificates, or anyone on a shared machine could have it run their code
            "dashboard_address": None,
            "worker_dashboard_address": None,
            "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
            "plugins": [IgnoreCtrlC()],
            "silence_logs": logging.CRITICAL,
        }
        runner = (
            DaskTaskRunner(address=self._scheduler)
            if self._scheduler  # its workers may be out of this machine's reach, so results come by way of it
            else DaskTaskRunner(cluster_kwargs=local, client_kwargs={"direct_to_workers": True})
        )
        self.enter_context(runner)
        if not self._scheduler:
            try:  # a worker that dies while starting takes the new cluster with it
                return Retrying(stop=stop_after_attempt(ATTEMPTS), reraise=True)(lambda: runner.client)
            except Exception as error:  # not the fault of the patient who was first to need it
                raise RunError(f"cannot start the local Dask cluster: {cause(error)}") from error
        try:
            if not runner.client.nthreads():
                self._log(f"Waiting for a worker to join {self._scheduler}")
                runner.client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS_SECONDS)
            found = set(runner.client.run(installed_version).values())
        except Exception as error:  # a connection's errors, or an import's on the worker
            raise RunError(f"cannot use the Dask cluster at {self._scheduler}: {cause(error)}") from error
        if found != {__version__}:
            raise RunError(
                f"the workers at {self._scheduler} have lesionwise {sorted(found)}, and this is {__version__}"
            )
        return runner.client


class Job(Generic[Result]):
    def __init__(
        self, client: Any, seconds: float, attempts: int, function: Callable[..., Result], arguments: tuple[Any, ...]
    ) -> None:
        self._client, self._name = client, f"{function.__name__}-{uuid.uuid4().hex}"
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
                raise RunError("the Dask scheduler went away. Finished work is kept; run again to resume.") from error
        raise WorkerLost("its workers kept dying")

    def _submit(self, attempt: int) -> Any:
        try:
            # Results are collected in order, and by default Dask shuffles jobs that are sent close together.
            return self._client.submit(guarded, *self._arguments, key=f"{self._name}{attempt}", fifo_timeout="0 ms")
        except Exception as error:  # the client is closed or reconnecting
            raise RunError(f"cannot reach the Dask scheduler: {cause(error)}") from error

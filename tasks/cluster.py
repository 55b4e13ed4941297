"""A Dask cluster, local or joined, and jobs that outlive its workers."""

import contextvars
import logging
import os
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any, Generic, TypeVar

import dask
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster
from distributed.system import MEMORY_LIMIT
from distributed.utils import get_mp_context
from tenacity import Retrying, stop_after_attempt

from lesionwise import __version__
from lesionwise.errors import RunError, cause
from lesionwise.support.executor import ATTEMPTS, WorkerLost
from lesionwise.tasks import slurm
from lesionwise.tasks.guard import IgnoreCtrlC, Sealed, guarded, installed_version, unchanged

Result = TypeVar("Result")

_RESUBMISSIONS = 10
_WORKER_BYTES = 2 * 2**30
_OPEN_FILES = 10_240  # the most that every version of macOS allows
_CONFIG: dict[str, Any] = {
    # By default a local worker that is slow to restart is dropped for good, and the run hangs.
    "distributed.deploy.lost-worker-timeout": "1 hour",
    "distributed.scheduler.worker-ttl": None,  # the guard's time limit does this job
    "distributed.scheduler.allowed-failures": 1000,  # and so does its count
    "distributed.scheduler.http.routes": [],  # these pages ask for no password, and show jobs' errors
    "distributed.admin.large-graph-warning-threshold": "100 GB",
    # These feed the dashboard, which is off, and by default take CPU from the workers fifty times a second.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1 s",
    "distributed.admin.system-monitor.interval": "10 s",
    # Dask has glibc hand back every freed array, so each new one costs page faults: a third of a worker's time.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**30,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_MAX_": 0,
    "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 1,
    "distributed.nanny.pre-spawn-environ.PYTHONSAFEPATH": 1,  # or a file in the working folder could pass for a library
}
LOOK_SECONDS = 10.0


class Cluster(ExitStack):
    """`count` processes on this machine, or the workers of an existing `scheduler`. Its jobs are in `modules`."""

    def __init__(self, count: int, scheduler: str | None, log: Callable[[str], None], modules: list[str]) -> None:
        super().__init__()
        self._count, self._log, self._modules = count, log, modules
        self.enter_context(dask.config.set(_CONFIG))
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            self.client = self._join(scheduler) if scheduler else self._start_local()
        except BaseException:
            self.close()
            raise
        self.watchdog = self.enter_context(closing(Watchdog(self.client, log)))

    def share(self, value: object) -> Any:
        """Unlike scattered data, this survives the loss of its worker."""
        return self.client.submit(unchanged, Sealed(value), key=f"shared-{uuid.uuid4().hex}")

    def _start_local(self) -> Any:
        _allow_more_open_files()
        if _has_fork_server():
            # One process imports what all the workers need, and each worker is a copy of it.
            self.enter_context(dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}))
            get_mp_context().set_forkserver_preload([f"{__package__}.fork_server", guarded.__module__, *self._modules])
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
            env=dict(os.environ),  # a fork server from an earlier run has an older one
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


def default_count() -> int:
    memory = min(MEMORY_LIMIT, slurm.allocated_bytes())
    return int(max(1, min(CPU_COUNT, slurm.allocated_cpus(), memory // _WORKER_BYTES)))


def _has_fork_server() -> bool:
    """Its socket is in the temporary folder, whose path must be short. macOS's libraries do not bear a fork."""
    return sys.platform == "linux" and len(os.fsencode(tempfile.gettempdir())) < 70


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
        cluster: Cluster,
        seconds: float,
        attempts: int,
        function: Callable[..., Result],
        arguments: tuple[Any, ...],
    ) -> None:
        self._client, self._watchdog = cluster.client, cluster.watchdog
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


def patience_seconds() -> float:
    """How long to wait for a worker. A batch queue can be slow."""
    return float(os.environ.get("LESIONWISE_WORKER_PATIENCE_SECONDS", "3600"))


class Watchdog:
    """Closes the client, which cancels every wait for a job. `why` then has the cause."""

    def __init__(self, client: Any, log: Callable[[str], None]) -> None:
        self.why = "the Dask scheduler went away"
        self._client, self._log = client, log
        self._closed = threading.Event()
        # In the caller's context, where a flow's log is found.
        threading.Thread(target=contextvars.copy_context().run, args=(self._watch,), daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        last_seen, has_said = time.monotonic(), False
        limit = f"{patience_seconds() / 60:.3g} minutes"
        while not self._closed.wait(LOOK_SECONDS):
            if not self._is_deserted():
                last_seen, has_said = time.monotonic(), False
            elif not has_said:
                self._log(f"No Dask worker is available. Waiting up to {limit} for one")
                has_said = True
            elif time.monotonic() - last_seen > patience_seconds():
                self.why = f"no Dask worker was available for {limit}: all had left, or paused at their memory limit"
                self._client.close()
                return

    def _is_deserted(self) -> bool:
        """Whether a job is waiting, with no worker that could take it. `nthreads` would count paused workers."""
        with suppress(OSError, CancelledError):  # if the scheduler is out of reach, the client gives up by itself
            workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
            return bool(self._client.futures) and not any(worker["status"] == "running" for worker in workers)
        return False

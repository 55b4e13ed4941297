"""What runs on a Dask worker around every job. It imports no Prefect, so workers start quickly."""

import faulthandler
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
from distributed import Event, WorkerPlugin, get_worker

from lesionwise.imaging.files import SCRATCH
from lesionwise.support.executor import WorkerLost

_DEADLINES: dict[str, float] = {}
_TIMER = threading.Lock()

Result = TypeVar("Result")


class Sealed:
    """An argument that Dask leaves alone.

    Otherwise it rebuilds every dataclass and list in search of futures, and its scheduler unpickles them all only
    to pickle them again. Arrays stay outside the pickle, so they are not copied.
    """

    def __init__(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        self._arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]

    @cached_property
    def value(self) -> Any:
        return pickle.loads(self._pickled, buffers=self._arrays)


class IgnoreCtrlC(WorkerPlugin):
    """A terminal sends it to every local worker, which would print a traceback. The command ends them itself."""

    def setup(self, worker: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    def teardown(self, worker: Any) -> None:
        sys.unraisablehook = lambda _: None  # a job that was cut off leaves a client that can no longer be closed


def guarded(job: str, seconds: float, attempts: int, function: Callable[..., Result], *arguments: Sealed) -> Result:
    """Dask blames every job that was queued on a worker when it died, so count the real starts here.

    Each start leaves a mark on the scheduler that only a normal end removes.
    """
    marks = [Event(f"{job}/{attempt}") for attempt in range(attempts)]
    unused = next((mark for mark in marks if not mark.is_set()), None)
    if unused is None:
        raise WorkerLost(
            f"it crashed its worker, or ran past the limit of {seconds / 60:g} minutes, {attempts} times; use fewer "
            "--workers if memory is short, or raise `timeout_minutes`"
        )
    unused.set()
    _use_one_thread()
    SCRATCH.set(get_worker().local_directory)
    try:
        with _time_limit(job, seconds):
            return function(*(argument.value for argument in arguments))
    finally:
        unused.clear()


@contextmanager
def _time_limit(job: str, seconds: float) -> Iterator[None]:
    """Ends the process from a C thread, which works even while a stuck library holds the interpreter.

    A process has one such timer, so on a worker with several threads it follows the earliest deadline.
    """

    def set_deadline(deadline: float | None) -> None:
        with _TIMER:
            if deadline is None:
                del _DEADLINES[job]
            else:
                _DEADLINES[job] = deadline
            faulthandler.cancel_dump_traceback_later()
            if _DEADLINES:
                left = max(min(_DEADLINES.values()) - time.monotonic(), 0.01)
                faulthandler.dump_traceback_later(left, exit=True, file=sys.__stderr__ or 2)

    set_deadline(time.monotonic() + seconds)
    try:
        yield
    finally:
        set_deadline(None)


@cache
def _use_one_thread() -> None:
    import SimpleITK as sitk
    from threadpoolctl import threadpool_limits

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    threadpool_limits(1)


def installed_version() -> str:
    from lesionwise import __version__

    return __version__


def unchanged(value: Result) -> Result:
    return value

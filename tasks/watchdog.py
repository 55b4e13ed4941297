"""Ending a run that has no worker left. Dask itself would hold its jobs for ever, in silence."""

import contextvars
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

LOOK_SECONDS = 10.0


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
        with suppress(Exception):  # if the scheduler is out of reach, the client gives up by itself
            return bool(self._client.futures) and not self._client.sync(self._client.scheduler.ncores_running)
        return False

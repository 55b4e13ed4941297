"""Keeping Prefect's picture true: no run stays Running after its process has gone, and due ticks do not pile up."""

import multiprocessing
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.runtime import deployment, flow_run
from prefect.settings import get_current_settings

FLOW_NAME = "lesionwise"
SILENCE = timedelta(minutes=15)  # five of Prefect's heartbeats
_PAGE = 200  # the most that Prefect lists at a time
_OURS = {"name": {"any_": [FLOW_NAME]}}
_CRASHED = {"type": "CRASHED", "message": "Its process was killed, or its machine was lost."}
_SKIPPED = {"type": "CANCELLED", "name": "Skipped", "message": "A run that started after it fell due does its work."}


@contextmanager
def housekeeping() -> Iterator[None]:
    """For the body of a flow. The system frees the lock however the process ends, which tells the next run."""
    path = _lock_path(flow_run.id)
    try:
        with FileLock(path):
            mark_dead_runs()
            if deployment.id:
                _end_with_parent()
                skip_due_ticks(deployment.id, flow_run.id)
            yield
    finally:
        path.unlink(missing_ok=True)


def mark_dead_runs() -> None:
    """Only a run itself tells Prefect that it has ended, and a worker that sees it die leaves its tasks Running."""
    since = datetime.now(UTC) - SILENCE
    with get_client(sync_client=True) as client:
        for run in _list(client, "flow_runs", flows=_OURS, flow_runs=_in_state("RUNNING", "CANCELLING")):
            if _is_dead(client, run, since):
                _set_state(client, f"flow_runs/{run['id']}", _CRASHED)
                _lock_path(run["id"]).unlink(missing_ok=True)
        ended = _in_state("CRASHED", "CANCELLED")
        for task in _list(client, "task_runs", flows=_OURS, flow_runs=ended, task_runs=_in_state("PENDING", "RUNNING")):
            _set_state(client, f"task_runs/{task['id']}", _CRASHED)


def skip_due_ticks(deployment_id: str, run_id: str) -> None:
    """A run that starts now sees all that the ticks waiting behind it would. Runs started by hand are left alone."""
    due = _in_state("SCHEDULED") | {"expected_start_time": {"before_": datetime.now(UTC).isoformat()}}
    with get_client(sync_client=True) as client:
        parameters = client.request("GET", f"/flow_runs/{run_id}").json()["parameters"]  # type: ignore[arg-type]
        for tick in _list(client, "flow_runs", deployments={"id": {"any_": [deployment_id]}}, flow_runs=due):
            if tick["auto_scheduled"] and tick["parameters"].items() <= parameters.items():
                _set_state(client, f"flow_runs/{tick['id']}", _SKIPPED)


def _end_with_parent() -> None:
    """`serve` starts each tick as a child, which would otherwise outlive it and publish."""

    def watch(parent: multiprocessing.process.BaseProcess) -> None:
        parent.join()
        os._exit(1)

    if parent := multiprocessing.parent_process():
        threading.Thread(target=watch, args=(parent,), daemon=True).start()


def _lock_path(run_id: str) -> Path:
    """By machine, since locks in a home folder that several share may not reach from one to another."""
    return get_current_settings().home / "lesionwise-running" / socket.gethostname() / f"{run_id}.lock"


def _is_dead(client: SyncPrefectClient, run: dict[str, Any], since: datetime) -> bool:
    """Known at once for a run on this machine, and otherwise by its having been silent `since` then."""
    if (path := _lock_path(run["id"])).exists():
        try:
            with FileLock(path, blocking=False):
                return True
        except Timeout:
            return False
    if datetime.fromisoformat(run["state"]["timestamp"]) > since:
        return False
    signs_of_life = {"occurred": {"since": since.isoformat()}, "resource": {"id": [f"prefect.flow-run.{run['id']}"]}}
    return not client.request("POST", "/events/filter", json={"filter": signs_of_life, "limit": 1}).json()["events"]


def _in_state(*types: str) -> dict[str, Any]:
    return {"state": {"type": {"any_": types}}}


def _list(client: SyncPrefectClient, kind: str, **filters: Any) -> list[dict[str, Any]]:
    runs: list[dict[str, Any]] = []
    for offset in count(step=_PAGE):
        body = filters | {"limit": _PAGE, "offset": offset}
        runs += client.request("POST", f"/{kind}/filter", json=body).json()  # type: ignore[arg-type]
        if len(runs) < offset + _PAGE:
            break
    return runs


def _set_state(client: SyncPrefectClient, run: str, state: dict[str, str]) -> None:
    client.request("POST", f"/{run}/set_state", json={"state": state})  # type: ignore[arg-type]

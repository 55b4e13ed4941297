"""A Prefect server on loopback that lives exactly as long as the command that started it."""

import importlib
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
from filelock import FileLock

from lesionwise.errors import InputError, RunError

_START_SECONDS = 300
_SETTLE_SECONDS = 10


@contextmanager
def prefect_server(port: int = 0, *, schedules: bool = False, preload: str = __name__) -> Iterator[str]:
    """The address of the UI: the user's own server if Prefect is set to one, else a new one.

    The module `preload` is imported while a new one starts, since each takes seconds.
    """
    from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

    settings = get_current_settings()
    if settings.api.url:
        _require_reachable()
        yield _without_password(settings.ui_url or settings.api.url)
        return
    address = f"http://127.0.0.1:{_free_port(port)}"
    # Loopback traffic must not go through a proxy.
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = ",".join(
        filter(None, ["127.0.0.1", os.getenv("no_proxy"), os.getenv("NO_PROXY")])
    )
    environment = os.environ | {
        "PREFECT_API_URL": f"{address}/api",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address,  # by default any web page could drive it
        "PREFECT_UI_STATIC_DIRECTORY": str(settings.home / "lesionwise-ui"),  # the install may be read-only
        "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": str(schedules),
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5",
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
    }
    settings.home.mkdir(parents=True, exist_ok=True)
    log = settings.home / "lesionwise-server.log"
    command = [sys.executable, "-P", "-m", __name__, address.rpartition(":")[2]]
    # Two first starts at once would both migrate the database.
    with FileLock(settings.home / "lesionwise.lock") as lock, log.open("wb") as output:
        # In a session of its own, it outlasts Ctrl-C long enough to record how the run ended.
        server = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            importlib.import_module(preload)
            _wait_until_healthy(server, address, str(log))
            lock.release()
            with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
                try:
                    yield address
                finally:
                    _let_settle(address)
        finally:
            server.kill()  # SQLite is safe against this, and a gentle stop takes seconds
            server.communicate()


def _without_password(url: str) -> str:
    return str(httpx.URL(url).copy_with(userinfo=b""))


def _require_reachable() -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise RunError(
                f"cannot reach the Prefect server at {_without_password(str(client.api_url))} "
                f"({type(error).__name__}). "
                "Start it, or unset PREFECT_API_URL to have one started for you."
            )


def _free_port(port: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        raise InputError(f"port {port} is in use; choose another with --port") from None


def _wait_until_healthy(server: "subprocess.Popen[bytes]", address: str, log: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client() as client:
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                client.get(f"{address}/api/health").raise_for_status()
                return
            time.sleep(0.1)
    raise RunError(f"the Prefect server did not start; see {log}")


def _let_settle(address: str) -> None:
    """Logs and task states reach the database in the background, and `lesionwise ui` should have them all."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    from lesionwise.tasks.monitor import LAST_TASKS

    EventsWorker.drain_all(timeout=_SETTLE_SECONDS)
    APILogWorker.drain_all(timeout=_SETTLE_SECONDS)
    ended = {
        "id": {"any_": list(LAST_TASKS)},
        "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}},
    }
    deadline = time.monotonic() + _SETTLE_SECONDS
    with suppress(httpx.HTTPError), httpx.Client() as client:
        while LAST_TASKS and time.monotonic() < deadline:
            if client.post(f"{address}/api/task_runs/count", json={"task_runs": ended}).json() == len(LAST_TASKS):
                return
            time.sleep(0.1)


def _serve(port: int) -> None:
    def end_with_parent() -> None:
        os.read(0, 1)  # returns when the parent's end of the pipe closes, however the parent died
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app

    uvicorn.run(create_app(final=True), host="127.0.0.1", port=port, log_level="error", lifespan="on")


if __name__ == "__main__":
    _serve(int(sys.argv[1]))

"""A Prefect server on loopback that lives exactly as long as the command that started it."""

import importlib
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from filelock import FileLock

from lesionwise.errors import InputError, RunError
from lesionwise.support.executor import collect_garbage_seldom
from lesionwise.tasks import slurm

_START_SECONDS = 300
_SETTLE_SECONDS = 10
_SQLITE = "sqlite+aiosqlite:///"


@dataclass(frozen=True)
class Ui:
    address: str
    password_file: Path | None = None

    def __str__(self) -> str:
        return self.address + (f" (the password is in {self.password_file})" if self.password_file else "")


@contextmanager
def prefect_server(port: int = 0, *, schedules: bool = False, preload: str = __name__) -> Iterator[Ui]:
    """The user's own server if Prefect is set to one, else a new one.

    The module `preload` is imported while a new one starts, since each takes seconds.
    """
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

    settings = get_current_settings()
    if settings.api.url:
        _require_reachable()
        yield Ui(_without_password(settings.ui_url or settings.api.url))
        return
    _require_free(port)
    # Loopback traffic must not go through a proxy.
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = ",".join(
        filter(None, ["127.0.0.1", os.getenv("no_proxy"), os.getenv("NO_PROXY")])
    )
    environment = os.environ | {
        "PREFECT_UI_STATIC_DIRECTORY": str(settings.home / "lesionwise-ui"),  # the install may be read-only
        "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": str(schedules),
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5",
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
        # By default each change of a task's state is a transaction of its own. Prefect reads whole seconds here.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    }
    database = settings.server.database.connection_url
    if slurm.is_job() and database and database.get_secret_value() == f"{_SQLITE}{settings.home}/prefect.db":
        # Nodes share a home folder, and SQLite's write-ahead log works only among the processes of one machine.
        own = settings.home / f"prefect-{socket.gethostname()}.db"
        environment["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"{_SQLITE}{own}"
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    log, password_file = settings.home / "lesionwise-server.log", settings.home / "lesionwise-password"
    # Two first starts at once would both migrate the database.
    with FileLock(settings.home / "lesionwise.lock") as lock, log.open("wb") as output:
        password = _password(password_file)
        # In a session of its own, it outlasts Ctrl-C long enough to record how the run ended.
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(port)],
            env=environment | {"PREFECT_SERVER_API_AUTH_STRING": password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
        )
        try:
            importlib.import_module(preload)
            address = _address_once_healthy(server, str(log))
            lock.release()
            with temporary_settings({PREFECT_API_URL: f"{address}/api", PREFECT_API_AUTH_STRING: password}):
                try:
                    yield Ui(address, password_file)
                finally:
                    _let_settle()
        finally:
            server.kill()  # SQLite is safe against this, and a gentle stop takes seconds
            server.communicate()


def _password(path: Path) -> str:
    """Loopback is open to everyone on a shared machine, and the server holds patient IDs and can start flows."""
    path.touch(mode=0o600)
    if not path.read_text().strip():
        path.write_text(f"lesionwise:{secrets.token_urlsafe()}\n")
    return path.read_text().strip()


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


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        raise InputError(f"port {port} is in use; choose another with --port") from None


def _address_once_healthy(server: "subprocess.Popen[bytes]", log: str) -> str:
    assert server.stdout
    address, deadline = server.stdout.readline().decode().strip(), time.monotonic() + _START_SECONDS
    with httpx.Client() as client:
        while address and server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                client.get(f"{address}/api/health").raise_for_status()
                return address
            time.sleep(0.1)
    remedy = "If another Prefect version made its database, set PREFECT_HOME to a new folder"
    raise RunError(f"the Prefect server did not start; see {log}. {remedy}")


def _let_settle() -> None:
    """Logs and task states reach the database in the background, and `lesionwise ui` should have them all."""
    from prefect import get_client
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    from lesionwise.tasks.study import LAST_TASKS

    EventsWorker.drain_all(timeout=_SETTLE_SECONDS)
    APILogWorker.drain_all(timeout=_SETTLE_SECONDS)
    ended = {
        "id": {"any_": list(LAST_TASKS)},
        "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}},
    }
    deadline = time.monotonic() + _SETTLE_SECONDS
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        while LAST_TASKS and time.monotonic() < deadline:
            if client.request("POST", "/task_runs/count", json={"task_runs": ended}).json() == len(set(LAST_TASKS)):
                return
            time.sleep(0.1)


def _serve(port: int) -> None:
    def end_with_parent() -> None:
        os.read(0, 1)  # returns when the parent's end of the pipe closes, however the parent died
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    # Bound here and now, since another program could take a port that was only found to be free.
    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio would not, and each reply would wait 40 ms
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    print(address, flush=True)
    os.dup2(2, 1)  # the parent reads no more
    os.environ.update(PREFECT_API_URL=f"{address}/api", PREFECT_SERVER_CORS_ALLOWED_ORIGINS=address)
    collect_garbage_seldom()
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(final=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on")).run([listener])


if __name__ == "__main__":
    _serve(int(sys.argv[1]))

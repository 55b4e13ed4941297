"""Real servers on loopback, each ended with its test."""

import itertools
import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

BIN = Path(sys.executable).parent
SECRET = "test-secret-that-must-not-leak"
# Below those that the system hands out, which could be taken before a server binds. Each test process has its own.
_PORTS = itertools.count(10_000 + os.getpid() % 200 * 100)


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port


def program(name):
    """A program that not every machine has. CI installs them all."""
    if not (path := shutil.which(name)):
        leave_out = pytest.fail if os.environ.get("LESIONWISE_REQUIRE_ALL_TESTS") else pytest.skip
        leave_out(f"left out, since `{name}` is not installed (see CONTRIBUTING.md)")
    return path


def eventually(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, httpx.HTTPError):
            if found := condition():
                return found
        time.sleep(0.1)
    raise AssertionError("gave up waiting")


def ask(api, what, **body):
    """Through Prefect's own client: its server answers 503 while SQLite is busy, and expects a retry."""
    from prefect.client.base import PrefectHttpxSyncClient  # importing reads PREFECT_HOME, which a fixture sets

    with PrefectHttpxSyncClient(timeout=60) as client:
        return client.post(f"{api}/{what}", json=body).json()


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def background(command, log, env=None, cwd=None):
    with open(log, "wb") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            env=os.environ | (env or {}),
            cwd=cwd,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def prefect_server(home):
    port = free_port()
    command = [BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    with background(
        command, home / "log", {"PREFECT_HOME": str(home), "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5"}
    ):
        eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/api/health").is_success)
        yield f"http://127.0.0.1:{port}/api"


@contextmanager
def moto():
    port = free_port()
    with background([BIN / "moto_server", "-H", "127.0.0.1", "-p", port], os.devnull):
        eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/moto-api/"))
        yield f"http://127.0.0.1:{port}"


@contextmanager
def seaweedfs(folder):
    folder.mkdir()
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    fixed = (
        "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3 -s3.port.iceberg=0 "
        "-master.volumeSizeLimitMB=64 -volume.max=100"
    )
    command = [
        program("weed"),
        "server",
        f"-dir={folder}",
        *fixed.split(),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with background(command, folder / "log", cwd=folder):
        eventually(lambda: httpx.get(f"http://127.0.0.1:{ports['s3.port']}"))
        yield f"http://127.0.0.1:{ports['s3.port']}"


@contextmanager
def dask_cluster(folder, env=None):
    """A scheduler and two workers that are no children of the command."""
    folder.mkdir()
    port = free_port()
    address, quiet = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    worker = [
        BIN / "dask",
        "worker",
        address,
        "--nworkers",
        2,
        "--nthreads",
        1,
        "--memory-limit",
        0,
        "--local-directory",
        folder,
        *quiet,
    ]
    with (
        background([BIN / "dask", "scheduler", "--port", port, *quiet], folder / "scheduler.log", cwd=folder),
        background(worker, folder / "workers.log", env, cwd=folder),
    ):
        eventually(lambda: (folder / "workers.log").read_text().count("Registered to") == 2)
        yield address


@contextmanager
def counting(endpoint):
    """A proxy for a loopback server, with the count of its `requests` and of the `bytes` that it sends back."""
    traffic, port = Counter(), int(endpoint.rpartition(":")[2])

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(ConnectionError):
                while True:
                    source = select.select([self.request, server], [], [])[0][0]
                    if not (piece := source.recv(2**20)):
                        return
                    with lock:
                        traffic.update(
                            {"bytes": len(piece)} if source is server else {"requests": piece.count(b" HTTP/1.1\r\n")}
                        )
                    (self.request if source is server else server).sendall(piece)

    lock = threading.Lock()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay, bind_and_activate=False) as proxy:
        proxy.daemon_threads, proxy.request_queue_size = True, 128
        proxy.server_bind()
        proxy.server_activate()
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_address[1]}", traffic
        proxy.shutdown()

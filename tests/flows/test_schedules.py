"""What Prefect shows after a kill or an overrun, and what a lost cluster does to a run."""

import os
import resource
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from unittest import mock

import httpx
import psutil
import pytest

from lesionwise.errors import InputError, RunError
from lesionwise.imaging.geometry import Image
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import save
from tests import sabotage, services
from tests.command import write_study
from tests.phantoms import GRID, box, image, structures
from tests.services import ask

pytestmark = pytest.mark.slow


@pytest.fixture
def api(prefect_api):
    """The shared server, for calls made in this process too."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: prefect_api}):
        yield prefect_api


def states(api, kind, **filters):
    return {run["id"]: run["state_type"] for run in ask(api, f"{kind}/filter", **filters)}


def test_killing_serve_ends_its_tick_and_the_next_run_marks_it_crashed(api, tmp_path, monkeypatch):
    from lesionwise.tasks import housekeeping

    voxels = image().voxels
    voxels[box()] = sabotage.WAITS
    slices = dicom.ct_series("P1", Image(voxels, GRID))
    save([*slices, structures(slices)], tmp_path / "dicom")
    cohorts = {"c": {"source": {"dicom": "dicom"}, "rois": "GTV"}}
    study = write_study(tmp_path / "killed.yaml", extraction="aerts", cohorts=cohorts)
    command = [services.BIN / "lesionwise", "serve", study, "--cron", "0 0 1 1 *", "--out", tmp_path / "out"]
    env = sabotage.environment(tmp_path, "wait") | {"PREFECT_API_URL": api, "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    with services.background([*command, "--workers", 1, "--settle-seconds", 1], tmp_path / "log", env) as process:
        (served,) = services.eventually(
            lambda: ask(api, "deployments/filter", deployments={"name": {"like_": "killed"}})
        )
        run = {"id": {"any_": [ask(api, f"deployments/{served['id']}/create_flow_run")["id"]]}}

        def shown():
            return [
                *states(api, "flow_runs", flow_runs=run).values(),
                *states(api, "task_runs", flow_runs=run).values(),
            ]

        services.eventually(lambda: (tmp_path / "waiting").exists() and shown().count("RUNNING") == 3, 400)
        monkeypatch.setattr(housekeeping, "SILENCE", timedelta(0))
        housekeeping.mark_dead_runs()
        assert shown().count("RUNNING") == 3  # it is alive, however quiet
        monkeypatch.undo()

        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        services.eventually(lambda: not any(map(services.is_alive, family)), 30)
    housekeeping.mark_dead_runs()
    assert sorted(shown()) == ["COMPLETED"] * 2 + ["CRASHED"] * 3  # it planned twice, a second apart
    assert not (tmp_path / "out" / "latest.json").exists()


def test_a_run_on_another_machine_is_crashed_once_its_heartbeat_stops(api, monkeypatch):
    from lesionwise.tasks import housekeeping

    def running(flow):
        return ask(api, "flow_runs/", flow_id=ask(api, "flows/", name=flow)["id"], state={"type": "RUNNING"})["id"]

    silent, beating, not_ours = running("lesionwise"), running("lesionwise"), running("another")
    long_ago = datetime.now(UTC)
    time.sleep(1)
    beat = {
        "id": beating,
        "event": "prefect.flow-run.heartbeat",
        "resource": {"prefect.resource.id": f"prefect.flow-run.{beating}"},
        "occurred": datetime.now(UTC).isoformat(),
    }
    httpx.post(f"{api}/events", json=[beat], timeout=60).raise_for_status()
    services.eventually(lambda: ask(api, "events/filter", filter={"id": {"id": [beating]}})["events"], 60)
    runs = [silent, beating, not_ours, running("lesionwise")]
    monkeypatch.setattr(housekeeping, "SILENCE", datetime.now(UTC) - long_ago)
    housekeeping.mark_dead_runs()
    found = states(api, "flow_runs", flow_runs={"id": {"any_": runs}})
    for run in runs:
        httpx.delete(f"{api}/flow_runs/{run}", timeout=60)
    assert [found[run] for run in runs] == ["CRASHED", "RUNNING", "RUNNING", "RUNNING"]


def test_one_run_stands_for_all_the_ticks_that_are_due(api):
    from lesionwise.tasks.housekeeping import skip_due_ticks

    flow, every_second = ask(api, "flows/", name="overrun")["id"], [{"schedule": {"interval": 1}}]
    deployment = ask(api, "deployments/", name="overrun", flow_id=flow, schedules=every_second, parameters={"a": [1]})
    by_hand = ask(api, f"deployments/{deployment['id']}/create_flow_run")["id"]
    own = {"deployments": {"id": {"any_": [deployment["id"]]}}}

    def due(moment):
        return states(api, "flow_runs", **own, flow_runs={"expected_start_time": {"before_": moment}})

    def now_if_four_are_due():
        now = datetime.now(UTC).isoformat()
        return len(due(now)) >= 4 and now

    moment = services.eventually(now_if_four_are_due)
    first = next(run for run in due(moment) if run != by_hand)
    ask(api, f"flow_runs/{first}/set_state", state={"type": "PENDING"})
    skip_due_ticks(deployment["id"], first)
    after, everything = due(moment), states(api, "flow_runs", **own)
    httpx.delete(f"{api}/deployments/{deployment['id']}", timeout=60)
    assert (after.pop(first), after.pop(by_hand), set(after.values())) == ("PENDING", "SCHEDULED", {"CANCELLED"})
    assert list(everything.values()).count("SCHEDULED") > 1  # those still to come


def test_a_failed_tick_says_why_and_leaves_no_pickle(api, tmp_path):
    from prefect.settings import PREFECT_LOCAL_STORAGE_PATH, temporary_settings

    from lesionwise.flows.study import run_study

    with temporary_settings({PREFECT_LOCAL_STORAGE_PATH: tmp_path}), pytest.raises(InputError, match="not found"):
        run_study(r"C:\SMITH\absent.yaml", str(tmp_path / "out"))
    (run,) = ask(api, "flow_runs/filter", flow_runs={"name": {"like_": "absent"}})
    assert (run["state_type"], "not found" in run["state"]["message"], "SMITH" in run["name"]) == (
        "FAILED",
        True,
        False,
    )
    assert not list(tmp_path.iterdir())


@mock.patch.dict(os.environ, LESIONWISE_WORKER_PATIENCE_SECONDS="2")
def test_a_cluster_with_no_worker_left_is_waited_for_aloud_and_not_for_ever(monkeypatch):
    from distributed import LocalCluster

    from lesionwise.tasks.workers import Workers

    monkeypatch.setattr("lesionwise.tasks.cluster.LOOK_SECONDS", 0.1)
    said = []
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, processes=False, **loopback) as cluster,
        Workers(scheduler=cluster.scheduler_address, log=said.append) as workers,
    ):
        client = workers.cluster.client
        cluster.scale(0)
        services.eventually(lambda: not client.nthreads())
        waiting = client.submit(abs, -1)
        services.eventually(lambda: said)
        cluster.scale(1)  # as when the batch queue starts another job
        assert (waiting.result(), "No Dask worker is available" in said[0]) == (1, True)
        cluster.scale(0)
        services.eventually(lambda: not client.nthreads())
        with pytest.raises(RunError, match=r"no Dask worker was available.*run again to resume"):
            workers.submit(abs, -1)()


def test_local_workers_start_under_a_low_limit_on_open_files():
    """macOS allows 256, which about 14 workers pass. Two pass this."""
    program = "from lesionwise.tasks.workers import Workers\nwith Workers(2) as w: print(w.submit(abs, -7)())"
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    done = subprocess.run(
        [sys.executable, "-c", program],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, hard)),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.stdout == "7\n", done.stderr

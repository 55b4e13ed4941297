"""Schedules, deployments and object storage, with real servers on loopback."""

import json
import os
import re
import signal
import subprocess
import sys

import fsspec
import httpx
import pytest
import s3fs

import lesionwise
from lesionwise.errors import InputError
from tests import sabotage, services
from tests.command import Run, write_study
from tests.paths import ROOT
from tests.phantoms import write_patient
from tests.services import ask

pytestmark = pytest.mark.slow


def ended_run(api, deployment, seconds=180):
    run = ask(api, f"deployments/{deployment}/create_flow_run")["id"]
    return services.eventually(
        lambda: (own := httpx.get(f"{api}/flow_runs/{run}").raise_for_status().json())["end_time"] and own, seconds
    )


def bucket(endpoint, name):
    fs = s3fs.S3FileSystem(endpoint_url=endpoint, skip_instance_cache=True, use_listings_cache=False)
    services.eventually(lambda: fs.exists(name) or fs.mkdir(name, region_name="eu-west-1"), 60)
    services.eventually(lambda: fs.pipe_file(f"{name}/ready", b"yes"), 60)
    return fs


def test_a_deployment_takes_a_collection_to_a_report_in_the_bucket(nbia, tmp_path):
    services.program("weed")
    for number in range(24):
        nbia.add_patient(f"P{number:02}", number)
    outcomes = "id,days,dead\n" + "".join(
        f"P{number:02},{100 + number},{int(number % 4 > 0)}\n" for number in range(24)
    )
    clinical = {"table": "outcomes.csv", "patient": "id", "time": "days", "time_unit": "days", "event": "dead"}
    cohort = {
        "source": {"tcia": "Synthetic-CT", "nbia_url": nbia.url, "via": "nbia"},
        "rois": "GTV",
        "clinical": clinical,
    }
    study = write_study(
        tmp_path / "study.yaml",
        extraction="aerts",
        cohorts={"c": cohort},
        aggregation={"cohort": "c", "methods": "largest", "repeats": 1},
    )
    with (
        services.seaweedfs(tmp_path / "weed") as endpoint,
        services.prefect_server(tmp_path) as api,
        services.dask_cluster(tmp_path / "cluster", sabotage.environment(tmp_path, "no-disk")) as scheduler,
    ):
        fs = bucket(endpoint, "lab")
        fs.pipe({"lab/study.yaml": study.read_bytes(), "lab/outcomes.csv": outcomes.encode()})
        env = {
            "PREFECT_API_URL": api,
            "AWS_ENDPOINT_URL": endpoint,
            "LESIONWISE_STUDY": "s3://lab/study.yaml",
            "LESIONWISE_OUT": "s3://lab/out",
            "LESIONWISE_IMAGE": "lesionwise",
            "LESIONWISE_SCHEDULER": scheduler,
        }
        prefect = services.BIN / "prefect"
        create = [prefect, "work-pool", "create", "lesionwise-process", "--type", "process"]
        subprocess.run(create, env=os.environ | env, check=True)
        for kind in ("docker", "kubernetes"):  # deployed to, and not run
            ask(api, "work_pools/", name=f"lesionwise-{kind}", type=kind)
        credentials = [sys.executable, ROOT / "deployments" / "pass_credentials.py", "lesionwise-process"]
        subprocess.run(credentials, env=os.environ | env, check=True)
        # As in a container, the job can have these only from its pool.
        bare = ["env", "-u", "AWS_ACCESS_KEY_ID", "-u", "AWS_SECRET_ACCESS_KEY"]
        deploy = [prefect, "--no-prompt", "deploy", "--prefect-file", ROOT / "deployments" / "prefect.yaml", "--all"]
        subprocess.run(deploy, env=os.environ | env, cwd=tmp_path, check=True)
        deployments = {own["name"]: own["id"] for own in ask(api, "deployments/filter")}
        assert set(deployments) == {"process", "docker", "kubernetes"}
        with services.background(
            [*bare, prefect, "worker", "start", "--pool", "lesionwise-process"], tmp_path / "worker.log", env
        ):
            ended = ended_run(api, deployments["process"], 400)
        assert (ended["state_type"], ended["parameters"]["scheduler"]) == ("COMPLETED", scheduler), (
            tmp_path / "worker.log"
        ).read_text()

        fs.get("lab/out/", str(tmp_path / "out"), recursive=True)
        published = Run(tmp_path / "out")
        scored = published.table("aggregation").dropna(subset="c_index")["method"]
        assert published.work == (24, 0)
        assert set(scored) == {"weighted_mean", "largest", "total_volume", "longest_diameter"}
        artifacts, tasks, logs = (ask(api, f"{what}/filter") for what in ("artifacts", "task_runs", "logs"))
        assert {"aggregation", "exclusions", "main-figure", "report"} <= {artifact["key"] for artifact in artifacts}
        assert {"c: P07", "Extract lesions"} <= {task["name"] for task in tasks}
        settings = [ask(api, f"{what}/filter") for what in ("work_pools", "deployments")]
        seen = json.dumps([ended, artifacts, tasks, logs, settings, published.provenance])
        seen += (tmp_path / "worker.log").read_text()
        assert "s3://lab/out/runs/" in seen and services.SECRET not in seen


def test_a_schedule_publishes_only_what_is_new(tmp_path):
    for number in range(3):
        write_patient(tmp_path / "dicom", f"P{number}", seed=number)
    study = write_study(
        tmp_path / "nightly.yaml", extraction="aerts", cohorts={"c": {"source": {"dicom": "dicom"}, "rois": "GTV"}}
    )
    port, out = services.free_port(), tmp_path / "out"
    api = f"http://127.0.0.1:{port}/api"
    command = [services.BIN / "lesionwise", "serve", study, "--cron", "* * * * *", "--out", out, "--port", port]
    command += ["--settle-seconds", 1, "--keep-runs", 1]
    with services.background(
        command,
        tmp_path / "log",
        {"PREFECT_HOME": str(tmp_path / "home"), "PREFECT_RUNNER_POLL_FREQUENCY": "1"},
        tmp_path,
    ) as process:

        def tick():
            """One more, now, since the schedule's own are a minute apart."""
            ended = ended_run(api, ask(api, "deployments/filter")[0]["id"])
            assert ended["state_type"] == "COMPLETED", (tmp_path / "log").read_text()

        services.eventually((out / "latest.json").exists)
        password_file = tmp_path / "home" / "lesionwise-password"
        password = password_file.read_text().strip()
        assert httpx.post(f"{api}/flow_runs/filter", timeout=60).status_code == 401
        assert (password_file.stat().st_mode & 0o077, password in (tmp_path / "log").read_text()) == (0, False)
        api = api.replace("//", f"//{password}@")
        assert Run(out).work == (3, 0)
        first = Run(out).folder
        tick()
        assert list((out / "runs").iterdir()) == [first]
        write_patient(tmp_path / "arriving", "P3", seed=3)
        (tmp_path / "arriving").rename(tmp_path / "dicom" / "new")
        tick()
        assert (Run(out).work, Run(out).provenance["changes"]) == ((1, 3), ["c: 1 added (P3)"])
        assert list((out / "runs").iterdir()) == [Run(out).folder]
        assert (
            httpx.get(f"http://127.0.0.1:{port}/v2/", headers={"Accept": "text/html"}, timeout=60)
            .text.lower()
            .startswith("<!doctype html")
        )
        os.killpg(process.pid, signal.SIGINT)
        process.wait(60)


def test_scans_and_results_in_object_storage(s3, tmp_path, monkeypatch, capsys):
    write_patient(tmp_path / "dicom", "P1")
    bucket(s3, "scans").put(str(tmp_path / "dicom"), "scans/dicom", recursive=True)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": s3})
    cohort = {"source": {"dicom": "s3://scans/dicom"}, "rois": "GTV"}
    study = write_study(tmp_path / "study.yaml", extraction="aerts", cohorts={"c": cohort})
    assert "1 computed" in lesionwise.run(study, "s3://scans/out").summary[0]
    lesionwise.run(study, "s3://scans/out")
    assert "0 patients to extract, 1 cached" in capsys.readouterr().err
    with pytest.raises(InputError, match="cannot write to s3://absent"):
        lesionwise.run(study, "s3://absent/out")


def test_the_compose_file_validates_publishes_on_loopback_and_has_no_default_password():
    command = [services.program("docker-compose"), "-f", ROOT / "docker" / "compose.yaml", "config", "--format", "json"]
    variables = {"STUDY_DIR": "/data", "POSTGRES_PASSWORD": "a", "S3_ACCESS_KEY": "b", "S3_SECRET_KEY": "c"}
    config = json.loads(subprocess.run(command, env=variables, capture_output=True, check=True).stdout)["services"]
    assert {port["host_ip"] for service in config.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert [name for name, service in config.items() if "healthcheck" not in service] == ["set-up"]
    assert set(re.findall(r"ip(?:\.bind)?=(\S+)", " ".join(config["seaweedfs"]["command"]))) == {"127.0.0.1"}
    assert config["prefect"]["environment"]["PREFECT_SERVER_API_AUTH_STRING"] == "lesionwise:c"
    for client in ("set-up", "worker"):
        assert config[client]["environment"]["PREFECT_API_AUTH_STRING"] == "lesionwise:c"
    for name in variables:
        assert name in subprocess.run(command, env=variables | {name: ""}, capture_output=True, text=True).stderr

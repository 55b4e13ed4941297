"""Whatever goes wrong, a run ends with a clean run's tables, or fails clearly with its finished work kept."""

import json
import os
import signal
import sys
from unittest import mock

import httpx
import pandas as pd
import psutil
import pytest

from lesionwise import extract as extract_here
from lesionwise.errors import RunError
from lesionwise.imaging.geometry import Image
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import save
from tests import sabotage, services
from tests.command import Command, Run, run_here, write_study
from tests.phantoms import GRID, box, image, structures

pytestmark = pytest.mark.slow

MARKS = {
    "P0": sabotage.CRASHES,
    "P1": sabotage.HANGS,
    "P2": sabotage.KILLS_ONCE,
    "P3": sabotage.WAITS,
} | {f"Q{number}": 0 for number in range(16)}  # so that two are no more than a tenth


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    for seed, (name, mark) in enumerate(MARKS.items()):
        voxels = image(seed=seed).voxels
        voxels[box()] = mark
        slices = dicom.ct_series(name, Image(voxels, GRID))
        save([*slices, structures(slices, {"marked": box(), "plain": box(z=(7, 9))})], folder / "dicom" / name)
    return write_study(
        folder / "study.yaml", extraction="aerts", cohorts={"c": {"source": {"dicom": "dicom"}, "rois": ".*"}}
    )


@pytest.fixture(scope="module")
def clean(study):
    return run_here(study, study.parent / "clean").lesions


def assert_same(run, clean):
    pd.testing.assert_frame_equal(run.lesions, clean, check_exact=True)
    assert run.exclusions.empty


def test_a_killed_worker_costs_nothing_and_a_lesion_that_crashes_or_hangs_leaves_its_patient_out(
    lesionwise, study, clean, tmp_path
):
    impatient = write_study(study.with_name("impatient.yaml"), **json.loads(study.read_text()), timeout_minutes=0.2)
    run = lesionwise.run(impatient, tmp_path / "out", env=sabotage.environment(tmp_path, "crash", "hang", "kill"))
    assert (tmp_path / "killed").exists()
    assert run.exclusions[["patient_id", "lesion"]].to_numpy().tolist() == [["P0", ""], ["P1", ""]]
    assert run.exclusions["reason"].str.contains("marked were lost: it crashed its worker, or ran past").all()
    others = clean[4:].reset_index(drop=True).drop(columns="notes")  # some notes compare a lesion with its cohort
    pd.testing.assert_frame_equal(run.lesions.drop(columns="notes"), others, check_exact=True)
    running = {"task_runs": {"state": {"type": {"any_": ["RUNNING"]}}}}
    services.eventually(
        lambda: httpx.post(f"{lesionwise.env['PREFECT_API_URL']}/task_runs/count", json=running).json() == 0, 30
    )

    again = run_here(study, tmp_path / "out")
    assert again.work == (2, 38)
    assert_same(again, clean)


def test_a_wrong_kernel_is_caught_and_pyradiomics_takes_over(lesionwise, study, tmp_path):
    zones = tmp_path / "zones.yaml"
    zones.write_text("featureClass: {glszm: []}")
    extract = ["extract", study.parent / "dicom", "--rois", "plain", "--params", zones, "--workers", 1]
    said = lesionwise(*extract, "--out", tmp_path / "wrong", env=sabotage.environment(tmp_path, "wrong")).stdout
    right = extract_here(study.parent / "dicom", rois="plain", params=zones, engine="pyradiomics").filter(like="glszm")
    wrong = Run(tmp_path / "wrong")
    pd.testing.assert_frame_equal(wrong.lesions.filter(like="original_"), right, check_exact=True)
    assert (wrong.provenance["engine"], wrong.provenance["engine_check"]["agrees"]) == ("pyradiomics", False)
    assert "disagreed with PyRadiomics" in said and "disagreed with PyRadiomics" in wrong.report


@pytest.mark.parametrize("ending", ["Ctrl-C", "kill"])
def test_a_stopped_run_leaves_nothing_behind_and_resumes(study, clean, tmp_path, ending):
    """With nothing configured, so that the command starts its own server and cluster."""
    out, command = (
        tmp_path / "out",
        [services.BIN / "lesionwise", "run", study, "--out", tmp_path / "out", "--workers", 2],
    )
    with services.background(command, tmp_path / "log", sabotage.environment(tmp_path, "wait")) as process:
        services.eventually(
            lambda: (tmp_path / "waiting").exists() and len(list(out.glob("cache/*/lesions/*/*.gz"))) >= 4
        )
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        listening = {
            c.laddr.ip for member in family for c in member.net_connections() if c.status == psutil.CONN_LISTEN
        }
        assert (listening, len(family) >= 4) == ({"127.0.0.1"}, True)
        os.killpg(process.pid, signal.SIGINT) if ending == "Ctrl-C" else process.kill()
        status = process.wait(60)
        services.eventually(lambda: not any(map(services.is_alive, family)), 20)
    if ending == "Ctrl-C":
        log = (tmp_path / "log").read_text()
        assert (status, "run again to resume" in log, "Traceback" in log) == (1, True, False), log
    assert not (out / "latest.json").exists()
    resumed = run_here(study, out)
    assert resumed.work[1] >= 4
    assert_same(resumed, clean)


def test_two_runs_at_once(study, clean, tmp_path):
    program = [sys.executable, "-c", "import sys, lesionwise; lesionwise.run(*sys.argv[1:])", study, tmp_path / "out"]
    with services.background(program, tmp_path / "a") as a, services.background(program, tmp_path / "b") as b:
        assert (a.wait(300), b.wait(300)) == (0, 0)
    assert_same(Run(tmp_path / "out"), clean)
    assert [len(pd.read_parquet(path)) for path in tmp_path.glob("out/runs/*/lesions.parquet")] == [40, 40]


@mock.patch.dict(os.environ)  # Dask sets its workers' variables here
def test_the_local_cluster_starts_on_a_later_try_and_takes_no_work_from_others(monkeypatch):
    from distributed import Client, LocalCluster
    from distributed.comm import CommClosedError

    from lesionwise.tasks.workers import Workers

    failures = [RuntimeError("Nanny failed to start.")] * 4

    def unreliable(**options):
        if failures:
            raise failures.pop()
        return LocalCluster(**options)

    monkeypatch.setattr("lesionwise.tasks.cluster.LocalCluster", unreliable)
    with Workers(1) as workers, pytest.raises(RunError, match="cannot start the local Dask cluster"):
        workers.submit(abs, -1)
    with Workers(1) as workers:
        assert workers.submit(abs, -1)() == 1
        with pytest.raises(CommClosedError):
            Client(workers.cluster.client.scheduler.address.replace("tls:", "tcp:"), timeout=2)


def test_workers_that_share_no_disk(lesionwise, study, clean, tmp_path):
    with services.dask_cluster(tmp_path / "cluster", sabotage.environment(tmp_path, "no-disk")) as address:
        assert_same(lesionwise.run(study, tmp_path / "out", "--scheduler", address), clean)


def test_a_store_that_refuses_the_results_fails_clearly_and_keeps_finished_work(study, clean, tmp_path):
    (tmp_path / "runs").write_text("in the way")
    with pytest.raises(RunError, match="Finished work is kept"):
        run_here(study, tmp_path)
    assert not (tmp_path / "latest.json").exists()
    (tmp_path / "runs").unlink()
    resumed = run_here(study, tmp_path)
    assert resumed.work == (0, 40)
    assert_same(resumed, clean)


def test_an_unreachable_bucket_is_a_clear_failure(study):
    env = {"LESIONWISE_STORE_PATIENCE_SECONDS": "0", "AWS_MAX_ATTEMPTS": "1"}
    said = Command()("run", study, "--out", "s3://results/x", status=1, env=env).stderr
    assert "cannot write to s3://results/x" in said and "Traceback" not in said


def test_missing_credentials_fail_at_once(study):
    """Were they waited for, this patience would outlast the command's time limit."""
    env = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "LESIONWISE_STORE_PATIENCE_SECONDS": "9999"}
    said = Command()("run", study, "--out", "s3://results/x", status=2, env=env).stderr
    assert "NoCredentialsError" in said and "from its work pool" in said

"""`make slurm-test`: the recipes of docs/cluster.md, as written, on a SLURM of one node."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pytest
from distributed import Client, Security

from lesionwise.synthetic.cohort import write_cohort
from tests import services
from tests.command import Run, run_here
from tests.flows.test_docs import blocks

VISITS = "    visits: {baseline: {day: 0}, week8: {day: 56, within: 21}}\n"
# The node claims room for the manual's requests. Its narrow partition runs two workers, and leaves the rest queued.
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=32 RealMemory=100000
PartitionName=wide Nodes=ALL Default=YES State=UP
PartitionName=narrow Nodes=ALL MaxCPUsPerNode=2 State=UP
"""


def output_of(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout.strip()


@pytest.fixture(scope="module", autouse=True)
def slurm():
    """It asks nobody who they are, and runs their jobs as root. So it starts only on a new network of its own."""
    assert not any(device.isup for device in psutil.net_if_stats().values()), "run this with `make slurm-test`"
    output_of("ip", "link", "set", "lo", "up")
    output_of("ip", "address", "add", "192.0.2.1/32", "dev", "lo")  # with loopback alone, SLURM resolves no name
    # Not under tmp_path, which is too long for SLURM's sockets.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        config = Path(folder, "slurm.conf")
        config.write_text(CONFIG.format(host=socket.gethostname().partition(".")[0], folder=folder))
        patch.setenv("SLURM_CONF", str(config))
        patch.setenv("PATH", str(services.BIN), prepend=os.pathsep)
        with (
            services.background(["slurmctld", "-D"], Path(folder, "slurmctld.log")),
            services.background(["slurmd", "-D"], Path(folder, "slurmd.log")),
        ):
            services.eventually(lambda: output_of("sinfo", "--noheader", "--format=%T") == "idle")
            yield
            output_of("scancel", "--me")
            services.eventually(lambda: not jobs())


def jobs(state="PENDING,RUNNING,COMPLETING"):
    return output_of("squeue", "--noheader", "--format=%i", f"--states={state}").split()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty one, with nothing compiled."""
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(home / "numba"))
    monkeypatch.delenv("PREFECT_HOME")
    return home


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """The manual's study, and the same with visits: the folder of each, and its run in this process."""
    found = {}
    for name, followed in (("plain", 0), ("visits", 6)):
        folder = tmp_path_factory.mktemp(name)
        write_cohort(folder / "scans", 24, followed=followed)
        shutil.move(folder / "scans" / "outcomes.csv", folder)
        (study,) = blocks("cluster.md", "yaml")
        (folder / "cluster.yaml").write_text(study.replace("    rois:", VISITS + "    rois:") if followed else study)
        found[name] = folder, run_here(folder / "cluster.yaml", tmp_path_factory.mktemp("results"))
    return found


def assert_same_results(folder, expected):
    found = Run(folder / "lesionwise-results")
    assert found.work == expected.work
    pd.testing.assert_frame_equal(found.lesions, expected.lesions, check_exact=True)
    names = {path.stem for path in expected.folder.glob("*.csv")}
    assert names == {path.stem for path in found.folder.glob("*.csv")}
    assert expected.table("aggregation")["c_index"].notna().any()
    for name in names:
        pd.testing.assert_frame_equal(found.table(name), expected.table(name), check_exact=True, obj=name)


@pytest.mark.parametrize(
    ("allocation", "workers"),
    [("--cpus-per-task=1 --mem=8G", 1), ("--cpus-per-task=2 --mem-per-cpu=1G", 1), ("--cpus-per-task=2 --mem=4G", 2)],
)
def test_the_default_number_of_workers_keeps_to_the_allocation(tmp_path, allocation, workers):
    program = "python -c 'from lesionwise.tasks.workers import Workers; print(Workers().slots)'"
    output_of("sbatch", "--wait", *allocation.split(), f"--output={tmp_path}/count", f"--wrap={program}")
    assert int((tmp_path / "count").read_text()) == workers


def test_two_jobs_at_once_in_one_home(local, home):
    for name, (folder, _) in local.items():
        shutil.copytree(folder, home / name)
        (home / name / "job.sh").write_text(blocks("cluster.md", "sh")[0])
        output_of("sbatch", "job.sh", cwd=home / name)
    services.eventually(lambda: len(jobs("RUNNING")) == 2)
    services.eventually(lambda: not jobs(), 1800)
    for name, (_, expected) in local.items():
        assert "Report: " in (log := next((home / name).glob("slurm-*.out")).read_text()), log
        assert_same_results(home / name, expected)
    (database,) = (home / ".prefect").glob("*.db")
    assert socket.gethostname() in database.name
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("select state_type from flow_run").fetchall() == [("COMPLETED",)] * 2


def test_dask_jobqueue_with_visits_and_a_job_that_is_ended(local, home):
    folder, expected = local["visits"]
    study, log = shutil.copytree(folder, home / "study"), home / "log"
    (recipe,) = blocks("cluster.md", "python")
    site = {"SBATCH_PARTITION": "narrow", "DASK_JOBQUEUE__SLURM__INTERFACE": "lo"}
    with services.background([sys.executable, "-c", recipe], log, site, study) as process:
        services.eventually(lambda: "Extracting liver" in log.read_text() or process.poll() is not None, 600)
        assert process.poll() is None, log.read_text()
        output_of("scancel", jobs("RUNNING")[0])
        assert_closed_to_others(psutil.Process(process.pid))
        assert process.wait(1800) == 0, log.read_text()
    assert_same_results(study, expected)
    assert len(expected.table("links"))
    services.eventually(lambda: not jobs())
    assert not list(home.glob(".dask-jobqueue*"))  # the certificates


def assert_closed_to_others(recipe):
    (command,) = (child.cmdline() for child in recipe.children() if "--scheduler" in child.cmdline())
    for scheme, security in (("tcp", None), ("tls", Security.temporary())):
        with pytest.raises((OSError, TimeoutError)):
            Client(command[-1].replace("tls", scheme), security=security, timeout=5)
    statuses = []
    for port in (own.laddr.port for own in recipe.net_connections() if own.status == psutil.CONN_LISTEN):
        with suppress(httpx.TransportError):  # the scheduler's own port
            statuses.append(httpx.get(f"http://127.0.0.1:{port}/info/main/logs.html").status_code)
    assert statuses == [404]

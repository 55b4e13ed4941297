"""What a command starts and imports."""

import httpx
import pytest

from lesionwise.tasks.workers import FEW_PATIENTS, Workers
from tests.command import Command, Run
from tests.phantoms import write_patient

HEAVY = {"prefect", "distributed", "sklearn", "sksurv", "matplotlib", "scipy.stats"}


def test_extract_on_a_few_patients_needs_no_server_cluster_or_modelling(tmp_path):
    for number in range(2):
        write_patient(tmp_path / "dicom", f"P{number}", seed=number)
    arguments = "extract", tmp_path / "dicom", "--rois", "GTV", "--params", "aerts", "--out", tmp_path / "out"
    said = Command({"PYTHONPROFILEIMPORTTIME": "1"})(*arguments).stderr
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "pydicom" in imported and not imported & HEAVY
    run = Run(tmp_path / "out")
    assert (run.work, run.provenance["engine_check"]["agrees"]) == ((2, 0), True)


@pytest.mark.parametrize(
    ("options", "patients", "wanted"),
    [((), FEW_PATIENTS, False), ((), FEW_PATIENTS + 1, True), ((1,), 1, True), ((None, "tcp://127.0.0.1:1"), 1, True)],
)
def test_workers_are_for_many_patients_or_for_those_who_ask(options, patients, wanted):
    assert isinstance(Workers(*options).for_patients(patients), Workers) == wanted


@pytest.mark.parametrize(
    ("told", "wanted"),
    [
        ({}, 64),
        ({"CPUS_ON_NODE": 8, "MEM_PER_NODE": 0}, 8),
        ({"CPUS_ON_NODE": 8, "CPUS_PER_TASK": 4, "MEM_PER_CPU": 4096}, 4),
        ({"CPUS_ON_NODE": 8, "MEM_PER_CPU": 1024}, 4),
        ({"CPUS_ON_NODE": 8, "MEM_PER_NODE": 7000}, 3),
        ({"CPUS_ON_NODE": 8, "MEM_PER_NODE": 1000}, 1),
    ],
)
def test_workers_keep_to_what_slurm_allocates_of_a_large_node(monkeypatch, told, wanted):
    monkeypatch.setattr("lesionwise.tasks.cluster.CPU_COUNT", 64)
    monkeypatch.setattr("lesionwise.tasks.cluster.MEMORY_LIMIT", 2**40)
    for name, value in told.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert Workers().slots == wanted


@pytest.mark.slow
def test_other_users_of_the_machine_cannot_read_the_errors_of_jobs():
    with Workers(1) as workers:
        client = workers.cluster.client
        failed = client.submit(int, "SMITH")
        assert "SMITH" in str(failed.exception())
        page = httpx.get(f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}/info/main/exceptions.html")
    assert "SMITH" not in page.text
    assert page.status_code == 404

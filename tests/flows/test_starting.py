"""What a command starts and imports."""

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

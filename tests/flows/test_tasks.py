"""What a run shows in Prefect, and what it keeps out."""

import json
import pickle
import traceback

import pytest

from lesionwise.errors import InputError, RunError
from lesionwise.sources.patient import require_match
from lesionwise.tasks.failures import redacting, unredacted
from tests import services
from tests.command import write_study
from tests.services import ask


def no_match():
    require_match("GTV", {"ptv SMITH"}, "/data/SMITH")


def raising(error):
    def body():
        raise error

    return body


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        (no_match, "no ROI matches 'GTV'"),
        (raising(InputError("folder not found: /data/JOHN SMITH, 1948")), "folder not found"),
        (raising(InputError(r"C:\data\SMITH\a.csv: no column named 'dead/alive'")), "no column named 'dead/alive'"),
        (raising(RunError("cannot write to s3://lab/SMITH: no space")), ": no space"),
    ],
)
def test_an_error_reaches_prefect_without_paths_or_names_and_the_terminal_with_them(body, kept):
    with pytest.raises((InputError, RunError)) as caught:
        redacting(redacting(body))()
    error = caught.value
    assert kept in str(error) and b"SMITH" not in pickle.dumps(error)
    assert "SMITH" not in "".join(traceback.format_exception(error))
    assert "SMITH" in str(unredacted(error)) and isinstance(unredacted(error), type(error))


@pytest.mark.slow
def test_a_failed_download_shows_as_failed_and_nothing_private_reaches_the_server(nbia, lesionwise, tmp_path):
    uids = [nbia.add_patient(f"P{number}", number) for number in range(3)]
    nbia.faults[uids[0][0]], nbia.faults[uids[1][0]] = ["denied"] * 2, ["denied"]
    source = {"tcia": "Synthetic-CT", "via": "nbia", "nbia_url": nbia.url}
    api, out = lesionwise.env["PREFECT_API_URL"], tmp_path / "SMITH_JOHN"

    def study(name, rois):
        return write_study(
            tmp_path / f"{name}.yaml", extraction="aerts", cohorts={"c": {"source": source, "rois": rois}}
        )

    def shown(name, last_words):
        (run,) = ask(api, "flow_runs/filter", flow_runs={"name": {"like_": name}})
        of_run = {"flow_run_id": {"any_": [run["id"]]}}
        parts = {what: ask(api, f"{what}/filter", **{what: of_run}) for what in ("task_runs", "logs", "artifacts")}
        has_ended = all(task["end_time"] for task in parts["task_runs"]) and last_words in json.dumps(
            parts["task_runs"]
        )
        return has_ended and parts | {"run": run}

    run = lesionwise.run(study("downloads", "GTV"), out, "--workers", 1)
    assert run.lesions["patient_id"].tolist() == ["P1", "P2"]
    good = services.eventually(lambda: shown("downloads", "Publish"), 30)
    tasks = {task["name"]: (task["state_type"], task["run_count"]) for task in good["task_runs"]}
    assert [tasks[f"c: P{number}"] for number in range(3)] == [("FAILED", 2), ("COMPLETED", 2), ("COMPLETED", 1)]
    assert (good["run"]["state_type"], tasks["Extract lesions"]) == ("COMPLETED", ("COMPLETED", 1))
    lines = [log["message"] for log in good["logs"]]
    assert "P2: 1 lesion read" in lines and lines.count("Finished in state Completed()") <= 1  # the flow's own
    assert len(lines) < 25, lines
    assert "report.html" in json.dumps(good) and "SMITH" not in json.dumps(good)

    said = lesionwise("run", study("mismatch", "liver"), "--out", out, "--workers", 1, status=2).stderr
    bad = json.dumps(services.eventually(lambda: shown("mismatch", "no ROI matches"), 30))
    assert "Names found: 'GTV'" in said and "GTV" not in bad

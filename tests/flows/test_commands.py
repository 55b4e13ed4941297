"""The commands on synthetic cohorts, through the real flow."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pydicom
import pytest
from playwright.sync_api import sync_playwright

from lesionwise.flows.cli import app
from lesionwise.synthetic.cohort import write_cohort
from tests import services
from tests.command import Command, Run, everything_stored, run_here, write_study
from tests.phantoms import box, write_patient

pytestmark = pytest.mark.slow

MARKUP = "=<img src=x onerror=alert(1)>$\\a{0}"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """From an empty folder with nothing configured, as a new user runs it."""
    folder = tmp_path_factory.mktemp("empty")
    said = Command()("demo", cwd=folder).stdout
    run = Run(folder / "lesionwise-demo")
    assert f"Report: {run.folder / 'report.html'}" in said
    return run


def inputs(demo):
    return demo.folder.parents[1] / "synthetic-input"


def verdicts(run):
    table = run.table("verdicts").set_index("question")
    return table.loc[["adds_to_size", "beats_volume", "adds_to_clinical", "beats_shuffled"], "verdict"].tolist()


def test_the_demo_finds_its_planted_texture_and_its_broken_patient(demo):
    assert verdicts(demo) == ["Yes"] * 4
    assert "Synthetic data." in demo.report
    assert demo.exclusions["patient_id"].tolist() == ["SYN-060"]
    assert demo.lesions.shape[1] > 1218 and demo.lesions["patient_id"].nunique() == 59
    assert demo.provenance["engine_check"]["agrees"]
    figures = [path.name for path in (demo.folder / "figures").iterdir()]
    assert {"methods.svg", "methods.png", "against_shuffled.svg", "perturbation.png"} <= set(figures)
    stored = everything_stored(demo.folder) + everything_stored(demo.folder.parents[1] / "cache")
    assert b"Synthetic^Patient" not in stored and str(inputs(demo)).encode() not in stored


def test_where_only_volume_matters_radiomics_adds_nothing(tmp_path):
    study = write_cohort(tmp_path, cause="volume", broken=0)
    study.write_text(
        study.read_text().replace("  cohort: demo", "  cohort: demo\n  repeats: 2\n  methods: weighted_mean")
        + "checks: {perturbations: 0}"
    )
    run = run_here(study, tmp_path / "out")
    assert len(verdicts(run)) == 4
    assert set(verdicts(run)) <= {"No", "Not shown"}
    assert "does not show that they predict “died” beyond total volume" in run.report
    assert run.table("aggregation").query("method == 'total_volume'")["c_index"].min() > 0.6


@pytest.mark.parametrize(
    ("model", "source"),
    [
        ("signature", "table"),
        ("cosine-min2", "table"),
        ("concatenation-min3", "table"),
        ("vwa", "dicom"),
    ],
)
def test_predict_reproduces_the_runs_own_risks(demo, tmp_path, model, source):
    def predicted(given):
        arguments = ["predict", demo.folder / "models" / f"{model}.json", given, "--out", tmp_path / "scores.csv"]
        if given.is_dir():
            Command()(*arguments)
        else:
            app(list(map(str, arguments)), standalone_mode=False)
        return pd.read_csv(tmp_path / "scores.csv", index_col="patient_id")["risk"]

    expected = demo.table("risks").query("model == @model").set_index("patient_id")["risk"]
    if source == "dicom":  # eleven patients and the broken one
        for folder in sorted((inputs(demo) / "dicom").iterdir())[-12:]:
            shutil.copytree(folder, tmp_path / "dicom" / folder.name)
        expected = expected[-11:]
    found = predicted(tmp_path / "dicom" if source == "dicom" else demo.folder / "lesions.csv")
    pd.testing.assert_series_equal(found, expected, rtol=0, atol=1e-9)
    unscored = pd.read_csv(tmp_path / "scores.exclusions.csv")["patient_id"]
    assert len(found) + len(unscored) == (12 if source == "dicom" else 59)
    one = expected.index[3]
    demo.lesions[demo.lesions["patient_id"] == one].to_parquet(tmp_path / "one.parquet")
    assert predicted(tmp_path / "one.parquet").to_dict() == {one: pytest.approx(found[one], abs=1e-12)}


def test_only_new_work_is_done(demo, tmp_path, capsys):
    shutil.copytree(demo.folder.parents[1], tmp_path / "out")
    folder, count = tmp_path / "out" / "synthetic-input", len(demo.lesions)
    study = folder / "study.yaml"

    moved = run_here(study, tmp_path / "out")  # every file is new, but not its content
    assert moved.work == (0, count)
    pd.testing.assert_frame_equal(moved.table("aggregation"), demo.table("aggregation"), check_exact=True)

    study.write_text(study.read_text().replace("  cohort: demo", "  cohort: demo\n  methods: vwa\n  repeats: 1"))
    outcomes = pd.read_csv(folder / "outcomes.csv")
    outcomes.assign(days=outcomes["days"][::-1].to_numpy()).to_csv(folder / "outcomes.csv", index=False)
    patient = next(
        name
        for name, n in demo.lesions.query("day == 0")[40:].groupby("patient_id").size().items()
        if n > 2 and int(name[4:]) % 2
    )
    (path,) = (folder / "dicom" / patient).glob("RTSTRUCT*")
    masks = pydicom.dcmread(path)
    del masks.ROIContourSequence[1].ContourSequence[0]
    masks.save_as(path)
    changed = run_here(study, tmp_path / "out")
    assert "1 visit to extract, 71 cached" in capsys.readouterr().err
    assert changed.work == (1, count - 1)
    assert {f"demo: 1 changed ({patient})", "the demo/clinical table changed"} <= set(changed.provenance["changes"])
    assert changed.table("aggregation").loc[0, "c_index"] < 0.7


def test_the_numbers_are_the_same_in_this_process_and_on_dask(lesionwise, tmp_path):
    study = write_cohort(tmp_path, 32, broken=0)
    study.write_text(
        study.read_text()
        .replace("geady", "aerts")
        .replace(
            "  cohort: demo",
            "  cohort: demo\n  repeats: 1\n  min_lesions: 2\n  methods: [vwa, cosine]\n  min_icc: 0.5\n  combat: "
            "kernel",
        )
    )
    one, two = run_here(study, tmp_path / "here"), lesionwise.run(study, tmp_path / "dask", "--workers", 2)
    assert one.table("aggregation")["c_index"].notna().sum() == 10
    for name in ("lesions", "aggregation", "verdicts", "signature", "perturbation"):
        assert (one.folder / f"{name}.csv").read_bytes() == (two.folder / f"{name}.csv").read_bytes()


def test_reports_in_a_browser(demo, tmp_path):
    chromium = services.program("chromium")
    write_patient(tmp_path / "dicom", "<b>{x}", {MARKUP: box(), "</table>": box(z=(0, 0))})
    study = write_study(tmp_path / "s.yaml", cohorts={"c": {"source": {"dicom": "dicom"}, "rois": ".*"}})
    hostile, problems = run_here(study, tmp_path / "out"), []
    assert hostile.table("lesions")["lesion"].tolist() == [f"'{MARKUP}"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        ).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: problems.append(what))
        page.on(
            "request",
            lambda request: (
                request.url.startswith("data:") or request.is_navigation_request() or problems.append(request)
            ),
        )
        for run in (demo, hostile):
            for width in (1280, 390):
                page.set_viewport_size({"width": width, "height": 800})
                page.goto((run.folder / "report.html").as_uri())
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        page.click("text=Each exclusion")
        text = page.inner_text("body")
    assert MARKUP in text and "<b>{x} (</table>)" in text
    assert problems == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rois:", "roi:", "did you mean 'rois'"),
        ("Tumour_\\d+", "GTV", "Names found: 'Tumour_1'"),
        ("died", "status", "no column named 'status'"),
        ("dicom: .}", "dicom: nowhere}", "folder not found"),
    ],
)
def test_a_mistake_ends_with_status_2_before_anything_starts(demo, tmp_path, old, new, message):
    study = inputs(demo) / "mistaken.yaml"
    study.write_text((inputs(demo) / "study.yaml").read_text().replace(old, new))
    said = Command()("run", study, "--out", tmp_path, status=2).stderr
    assert message in said and "Prefect" not in said


def test_help_plan_and_inspect_never_import_prefect(demo, tmp_path):
    for arguments in (
        ["--help"],
        ["plan", inputs(demo) / "study.yaml"],
        ["inspect", inputs(demo) / "dicom" / "SYN-001"],
    ):
        command = [sys.executable, "-X", "importtime", services.BIN / "lesionwise", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "typer" in imported and not imported & {"prefect", "distributed"}


def test_kernels_are_cached_where_the_install_is_read_only(tmp_path):
    (tmp_path / "module.py").write_text(
        "from lesionwise.support.numerics import compiled\n@compiled\ndef one():\n    return 1\n"
    )
    (tmp_path / "__pycache__").write_text("not a folder, which stops even root")
    program = "import module; module.one(); print(sum(module.one.stats.cache_hits.values()))"
    env = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    hits = [
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, capture_output=True, check=True).stdout
        for _ in range(2)
    ]
    assert np.array(hits, int).tolist() == [0, 1]

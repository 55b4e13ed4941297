"""The manual's commands and examples, run as written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
from lifelines import AalenJohansenFitter
from ruamel.yaml import YAML

from lesionwise import __all__ as calls
from lesionwise import run, study
from lesionwise.features.parameters import feature_names, load_parameters
from lesionwise.synthetic.cohort import write_cohort
from tests.command import write_study
from tests.manual import FEW_FEATURES, write_scans
from tests.paths import ROOT
from tests.services import BIN

DOCS = ROOT / "docs"
SCHEMA = DOCS / "study.schema.json"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def run_console(page, folder, command):
    env = os.environ | command.env | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    script = "".join(blocks(page, "console")).replace("$ ", "")
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_first_study_and_the_python_examples(lesionwise, tmp_path):
    write_cohort(tmp_path / "lesionwise-demo" / "synthetic-input", 24)  # the demo's, but smaller
    for block in blocks("first-study.md", "yaml"):
        (tmp_path / block.split()[1]).write_text(block.replace("  cohort: liver\n", "  cohort: liver\n  repeats: 1\n"))
    run_console("first-study.md", tmp_path, lesionwise)
    script = "".join(blocks("python-api.md", "python"))
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "scores.csv")["patient_id"].tolist() == ["SYN-007"]
    assert list(tmp_path.glob("table-results/runs/*/models/signature.json"))


@pytest.mark.slow
def test_the_worked_example(shared, tmp_path):
    (block,) = blocks("worked-example.md", "yaml")
    for name in re.findall(r"\w+\.csv(?:\.gz)?", block):
        (tmp_path / name).symlink_to(shared / "data" / "tables" / name)
    (tmp_path / "hnscc.yaml").write_text(block + "  methods: weighted_mean\n")  # no verdict rests on the others
    tables = run(tmp_path / "hnscc.yaml", tmp_path / "out").tables
    assert tables["verdicts"].groupby("endpoint", sort=False)["verdict"].agg(list).tolist() == [
        [adds, "Not shown", adds, "Not tested", "Not shown", "Not tested"] for adds in ("Yes", "Yes", "Not shown")
    ]
    chosen = "endpoint == 'locoregional_failure' and cohort == 'hnscc'"
    read = tables["patients"].query(chosen).dropna(subset="event")
    causes = (read["event"] + 2 * read["competing"]).astype(int)
    observed = (
        AalenJohansenFitter(calculate_variance=False, seed=0).fit(read["time_days"], causes, 1).predict(3 * 365.25)
    )
    predicted = tables["out_of_fold"].query(f"{chosen} and model == 'main'")["incidence_3y"].mean()
    assert predicted == pytest.approx(observed, abs=0.01)


def study_on(page, folder):
    """The page's study file, with few features and checks so that it is quick."""
    block = blocks(page, "yaml")[0]
    (folder / "few.yaml").write_text(FEW_FEATURES)
    study = YAML(typ="safe").load(block) | {"extraction": "few.yaml", "checks": {"perturbations": 0}}
    study.get("aggregation", {}).update(methods=[], repeats=1, min_lesions=1)
    return write_study(folder / block.split()[1], **study)


def verdicts_of(published):
    return published.tables["verdicts"].set_index("question")["verdict"]


@pytest.mark.slow
def test_several_hospitals(tmp_path):
    write_scans(tmp_path, others=24)
    published = run(study_on("hospitals.md", tmp_path), tmp_path / "out")
    assert verdicts_of(published)["holds_elsewhere"] != "Not tested"
    assert "sites" in published.tables
    assert Path(published.folder, "models", "main-other.json").exists()


@pytest.mark.slow
def test_follow_up_scans(tmp_path):
    write_scans(tmp_path, followed=True)
    published = run(study_on("follow-up.md", tmp_path), tmp_path / "out")
    assert published.tables["response"]["patient_id"].nunique() == 26
    assert "change_adds_to_baseline" in verdicts_of(published)


@pytest.mark.slow
def test_the_study_for_a_cluster(tmp_path):
    write_scans(tmp_path)
    assert verdicts_of(run(study_on("cluster.md", tmp_path), tmp_path / "out"))["adds_to_size"] != "Not tested"


@pytest.mark.slow
def test_pet_ct(tmp_path):
    write_scans(tmp_path, with_pet=True)
    assert {"total_tlg", "suv_max"} <= set(
        run(study_on("pet-and-mr.md", tmp_path), tmp_path / "out").tables["aggregation"]["method"]
    )


@pytest.mark.slow
def test_checking_outlines(tmp_path):
    write_cohort(tmp_path, 2, broken=0)
    (tmp_path / "dicom").rename(tmp_path / "scans")
    (tmp_path / "review").mkdir()
    (tmp_path / "review" / "review.csv").write_text("patient_id,lesion,decision\nSYN-001,Tumour_1,reject\n")
    assert run(study_on("review.md", tmp_path), tmp_path / "out").tables["exclusions"]["stage"].tolist() == ["review"]


def test_sharing_a_model(lesionwise, tmp_path):
    write_scans(tmp_path, others=3)
    study_on("sharing.md", tmp_path)
    assert (
        "Does radiomics add to size?"
        in run_console("sharing.md", tmp_path, lesionwise).rpartition("A model of study")[2]
    )
    assert pd.read_csv(tmp_path / "scores.explained.csv")["patient_id"].nunique() == 3


def test_the_reference_has_every_call():
    listed = re.search(r"members: \[(.*)\]", (DOCS / "api-reference.md").read_text())[1]
    assert sorted(listed.split(", ")) == sorted(calls)


def test_the_parameter_file_for_mr(tmp_path):
    (tmp_path / "mr.yaml").write_text(blocks("extraction.md", "yaml")[0])
    assert "wavelet-HHH_glcm_Idm" in feature_names(load_parameters(str(tmp_path / "mr.yaml")), "mr.yaml")


def test_the_schema_is_current_and_every_key_is_documented():
    assert json.loads(SCHEMA.read_text()) == study.Study.model_json_schema(), "run `make schema`"
    schema = json.loads(SCHEMA.read_text())
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section["properties"]}
    page = (DOCS / "study-file.md").read_text()
    assert [key for key in keys if not re.search(rf"[`{{ ]{key}[`:]", page)] == []


@pytest.mark.parametrize("path", sorted((ROOT / "studies").glob("*.yaml")), ids=lambda path: path.name)
def test_the_ready_studies_are_valid(path):
    jsonschema.validate(YAML(typ="safe").load(path), json.loads(SCHEMA.read_text()))
    assert study.load_study(str(path)).name == path.stem


def test_links_lead_somewhere():
    for page in ROOT.glob("*.md"):  # `make docs` checks the manual's
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings], (
                    page.name,
                    anchor,
                )

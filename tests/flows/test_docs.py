"""The manual's commands and examples, run as written."""

import json
import os
import re
import runpy
import subprocess
import sys

import jsonschema
import pandas as pd
import pytest
from lifelines import AalenJohansenFitter
from ruamel.yaml import YAML

from lesionwise import run, study
from lesionwise.features.parameters import feature_names, load_parameters
from lesionwise.synthetic.cohort import write_cohort
from tests.paths import ROOT
from tests.services import BIN

DOCS = ROOT / "docs"
SCHEMA = DOCS / "study.schema.json"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_first_study_and_the_python_examples(lesionwise, tmp_path):
    write_cohort(tmp_path / "lesionwise-demo" / "synthetic-input", 24)  # the demo's, but smaller
    for block in blocks("first-study.md", "yaml"):
        (tmp_path / block.split()[1]).write_text(block.replace("  cohort: liver\n", "  cohort: liver\n  repeats: 1\n"))
    script = "".join(blocks("first-study.md", "console")).replace("$ ", "")
    env = os.environ | lesionwise.env | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    for command in (["bash", "-ec", script], [sys.executable, "-c", "".join(blocks("python-api.md", "python"))]):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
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


def test_the_api_reference_is_current():
    reference = runpy.run_path(str(DOCS / "write_api_reference.py"))["reference"]()
    assert (DOCS / "api-reference.md").read_text() == reference, "see docs/write_api_reference.py"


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
    for page in [*ROOT.glob("*.md"), *DOCS.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings], (
                    page.name,
                    anchor,
                )

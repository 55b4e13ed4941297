"""The report agrees with itself and with its files, and says why."""

import html
import re
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest

import lesionwise
from benchmarks.confounders import hnscc
from benchmarks.drivers import planted
from lesionwise.flows.predict import PredictOptions, score_input
from lesionwise.imaging.geometry import Image
from lesionwise.report.wording import number
from lesionwise.synthetic.cohort import make_scan, write_cohort
from tests.command import run_here, write_study
from tests.extraction import as_volume
from tests.tabular import cohort, tables

pytestmark = pytest.mark.filterwarnings("ignore:.*are not recorded", "ignore:.*synthetic data")
QUICK = {"methods": ["largest"], "repeats": 1, "min_lesions": [1, 9]}


def text_of(page):
    return html.unescape(re.sub(r"<[^>]*>", " ", page)).replace("\u2212", "-")


@pytest.fixture(scope="module")
def smaller_is_worse(tmp_path_factory):
    """Small primaries are positive. Some patients lack a primary, and some lack this endpoint."""
    folder, cohorts = tmp_path_factory.mktemp("report"), {}
    for seed, name in enumerate("ab"):
        lesions, outcomes = tables(160, name, seed=seed, texture_effect=1)
        primaries = lesions.query("lesion == 'T1'").set_index("patient_id")["original_shape_VoxelVolume"]
        noise = np.random.default_rng(seed).normal(0, 0.8, len(outcomes))
        outcomes["hpv"] = (np.log(primaries / primaries.median()).to_numpy() + noise < 0).astype(float)
        outcomes.loc[: 19 - 10 * seed, "hpv"] = np.nan
        outcomes["age"] = 50 + 10 * seed + np.arange(160) % 20
        lesions.loc[lesions["patient_id"].isin(outcomes["patient_id"][-8:]), "lesion"] += "x"
        spec = cohort(
            folder, name, lesions, outcomes[: 160 - 3 * seed], {"labels": {"primary": "T1"}}, covariates=["age"]
        )
        keys = {key: spec["clinical"].pop(key) for key in ("time", "event")}
        spec["clinical"]["endpoints"] = {"HPV": {"outcome": "hpv"}, "overall_survival": keys}
        cohorts[name] = spec
    study = write_study(folder / "s.yaml", cohorts=cohorts, aggregation={"cohort": "a", "validate": "b"} | QUICK)
    return run_here(study, folder / "out")


@pytest.mark.slow
def test_each_number_on_the_first_screen_is_in_the_tables(smaller_is_worse):
    run = smaller_is_worse
    first_screen = text_of(run.report.partition('id="answers"')[2].partition("</section>")[0])
    pairs = re.findall(r"AUC (0\.\d{3}) against (0\.\d{3}) for primary tumour volume in reverse", first_screen)
    assert len(pairs) == 2
    for (model, rival), file in zip(pairs, ("aggregation", "validation"), strict=True):
        rows = run.table(file).query("endpoint == 'HPV' and min_lesions == 1").set_index("method")
        assert model == number(rows.loc["weighted_mean", "c_index"])
        assert rival == number(rows.loc["primary_volume", "c_index"])
        assert rows.loc["primary_volume", "reversed"]
        assert re.search(rf"<td[^>]*>{rival} \([^)]*\) in reverse<", run.report)
    filed = pd.concat(run.table(name).select_dtypes("number").stack() for name in ("verdicts", "comparisons", "flow"))
    for figure in re.findall(
        r"(?<![\w<] )(?<!\d\.)\b\d+(?:\.\d+)?\b|(?<=[a-z] )\d+(?:\.\d+)?", first_screen.partition("Figure")[0]
    ):
        decimals = len(figure.partition(".")[2])
        assert figure == "1" or float(figure) in set(filed.abs().round(decimals)), figure


def test_a_star_is_on_the_difference_that_is_printed(smaller_is_worse):
    rows = smaller_is_worse.table("aggregation").query("endpoint == 'HPV' and min_lesions == 1").set_index("method")
    whole = rows[rows["n_patients"] == rows.loc["total_volume", "n_patients"]]
    np.testing.assert_allclose(whole["delta_volume"], whole["c_index"] - rows.loc["total_volume", "c_index"], atol=1e-9)
    assert (rows["delta_low"][rows["beats_volume"]] > 0).all()


def test_the_flow_counts_patients_for_each_endpoint(smaller_is_worse):
    flow = smaller_is_worse.table("flow").set_index(["endpoint", "cohort"])
    assert flow["lacks_endpoint"].tolist() == [20, 10, 0, 0]
    assert flow["no_outcome"].tolist() == [0, 3, 0, 3]
    assert flow["analysed"].tolist() == [140, 147, 160, 157]
    assert "3 patients excluded, and others lack an endpoint" in smaller_is_worse.report


def test_table1_has_standardised_differences(smaller_is_worse):
    table = smaller_is_worse.table("table1").set_index("characteristic")
    first, other = 50 + np.arange(160) % 20, 60 + np.arange(157) % 20
    expected = (other.mean() - first.mean()) / np.sqrt((first.var(ddof=1) + other.var(ddof=1)) / 2)
    assert table.loc["age", "smd_b"] == pytest.approx(expected)


def test_every_table_and_figure_is_numbered_and_links_to_a_file_that_names_it(smaller_is_worse):
    run = smaller_is_worse
    for kind, tag in (("Table", "<table>"), ("Figure", "<figure><img")):
        numbers = list(map(int, re.findall(rf"<b>{kind} (\d+)\.", run.report)))
        assert numbers == list(range(1, run.report.count(tag) + 1))
    links = {unquote(link) for link in re.findall(r'href="([^#"][^":]*)"', run.report)}
    assert all((run.folder / link).is_file() for link in links)
    assert {str(path.relative_to(run.folder)) for path in run.folder.rglob("*.png")} <= links
    assert re.search(
        r"Figure \d+\. Calibration.*?HPV · cohorts a and b · main model",
        (run.folder / "figures/HPV/main_calibration.svg").read_text(),
        re.S,
    )


def test_nothing_idle_or_untrue_is_on_the_page(smaller_is_worse):
    text = text_of(smaller_is_worse.report.partition("<body>")[2])
    for phrase in ("-0.000 ", "9 or more lesions", "fixed in advance", "repeated", "is a yes or no"):
        assert phrase not in text
    assert "`" not in text_of(smaller_is_worse.report.partition("<nav>")[0].partition("<body>")[2])


def test_a_model_file_carries_its_verdicts_and_predict_prints_them(smaller_is_worse, tmp_path, capsys):
    path, table = smaller_is_worse.folder / "models/HPV/main.json", smaller_is_worse.folder.parents[2] / "b.csv"
    summary = repr(lesionwise.load_model(path))
    assert len(summary) < 600
    assert "for HPV" in summary and "140 patients" in summary and "'b' (147 patients" in summary
    score_input(str(path), PredictOptions(str(table), explain=True), str(tmp_path / "scores.csv"))
    said = capsys.readouterr().out
    assert "Does it rank patients better than size? No" in said
    assert "No verdict of its study was a Yes" in said
    parts, scores = (
        pd.read_csv(tmp_path / f"{name}.csv", index_col="patient_id") for name in ("scores.explained", "scores")
    )
    np.testing.assert_allclose(
        parts.groupby("patient_id")["contribution"].sum()[scores.index], scores["risk"], atol=1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["original_glcm_Imc1", "original_firstorder_Skewness"])
def test_a_planted_driver_comes_first_or_second(shared, tmp_path, driver):
    lesions = hnscc()[0]
    outcomes = planted(lesions[driver], 1, np.random.default_rng(0)).astype({"event": int})
    spec = cohort(tmp_path, "c", lesions, outcomes)
    run = run_here(
        write_study(tmp_path / "s.yaml", cohorts={"c": spec}, aggregation={"cohort": "c"} | QUICK), tmp_path / "out"
    )
    leading = run.table("drivers").head(2).set_index("feature")
    assert leading.loc[driver, "direction"] == "raises risk"
    assert leading.loc[driver, "stability"] == 1
    assert run.table("driver_groups").query("by == 'group'")["share"].sum() == pytest.approx(1)


def test_nothing_stands_out_in_noise_and_one_lesion_each_is_not_counted(tmp_path):
    lesions, outcomes = tables(120, texture_effect=0)
    spec = cohort(
        tmp_path, "c", lesions.query("lesion == 'T1'"), outcomes.rename(columns={"event": "dfs"}), event="dfs"
    )
    run = run_here(
        write_study(tmp_path / "s.yaml", cohorts={"c": spec}, aggregation={"cohort": "c"} | QUICK), tmp_path / "out"
    )
    assert not run.table("driver_groups")["stands_out"].any()
    assert "No feature or group stands out" in run.report
    assert "lesion count" not in run.report.partition('id="methods"')[2]
    assert "Outcome “dfs”" in run.report


def test_explain_names_the_lesion_that_drives_the_risk():
    lesions, outcomes = tables(150, texture_effect=1.5)
    model = lesionwise.fit(lesions, outcomes)
    patient = lesions[lesions["patient_id"] == lesions["patient_id"].value_counts().index[0]]
    risks = {
        name: lesionwise.predict(model, patient[patient["lesion"] != name])[0]["risk"].item()
        for name in patient["lesion"]
    }
    whole, parts = lesionwise.predict(model, patient)[0]["risk"].item(), lesionwise.explain(model, patient)
    assert parts["contribution"].sum() == pytest.approx(whole)
    assert set(parts["driving_lesion"]) == {max(risks, key=lambda name: abs(risks[name] - whole))}


def test_a_notebook_gets_the_figures():
    model, other = lesionwise.fit(*tables(150, texture_effect=1.5)), tables(150, "Q", seed=1, texture_effect=1.5)
    assert list(lesionwise.plot(model, other[0])) == ["drivers"]
    figures = lesionwise.plot(model, *other)
    assert list(figures) == ["risk_groups", "calibration", "decision_curve", "drivers"]
    assert figures._repr_html_().count("<img") == 4


@pytest.mark.slow
def test_a_rim_gets_its_verdict_and_its_drivers_and_one_image_can_be_scored(tmp_path):
    study = write_cohort(tmp_path, 36, broken=0)
    (tmp_path / "few.yaml").write_text("featureClass: {shape: [VoxelVolume], glcm: [Contrast, Correlation, Idm]}")
    text = study.read_text().replace("geady", "few.yaml").replace("signature:\n  train: demo\n", "")
    text = text.replace("    labels:", "    regions: {rim: {outside_mm: 3}}\n    labels:")
    study.write_text(
        text + "  methods: [vwa]\n  min_lesions: 1\n  repeats: 1\nchecks: {perturbations: 0, negative_control: false}\n"
    )
    run = run_here(study, tmp_path / "out")
    answers = run.table("verdicts").set_index("question")["verdict"]
    assert answers["adds_to_size"] == "Yes"
    assert answers["regions_add_to_lesion"] == "Not shown"  # only the lesions' texture tells of survival
    assert run.table("driver_groups").query("by == 'region'")["group"].tolist() == ["lesion", "rim"]
    assert "Highest risk" in run.report and "&nbsp;mm</i>" in run.report

    image, masks = make_scan(np.random.default_rng([0, 0]), 2, 0.5)
    labels = Image((masks[0] + 2 * masks[1]).astype(np.uint8), image.grid)
    lesions = lesionwise.extract(
        as_volume(image), as_volume(labels), tmp_path / "few.yaml", regions={"rim": {"outside_mm": 3}}
    )
    model = lesionwise.load_model(run.folder / "models" / "main.json")
    with pytest.warns(UserWarning, match="labels have no names"):
        scores, _ = lesionwise.predict(model, lesions)
    named = lesionwise.predict(model, lesions.assign(patient_id="A", lesion=["Tumour_1", "Tumour_2"]))[0]
    assert scores["risk"].item() == named["risk"].item()

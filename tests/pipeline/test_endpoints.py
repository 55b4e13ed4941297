"""Whole studies with several endpoints, validation cohorts and the user's own features."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lesionwise
from lesionwise.errors import InputError
from lesionwise.flows.predict import PredictOptions, score_input
from lesionwise.report.answers import verdict_table
from lesionwise.report.methods_text import methods_paragraphs
from lesionwise.report.page import report_files
from lesionwise.study.sections import TableFormat
from tests.tabular import NAMES, analyse, cohort, tables, verdicts

QUICK = {"cohort": "a", "methods": "weighted_mean", "repeats": 1, "min_lesions": 1}
ENDPOINTS = {
    "overall_survival": {"time": "time", "event": "event"},
    "relapse": {"time": "time", "event": "first", "event_values": "relapse", "competing_values": "died"},
    "HPV status": {"outcome": "hpv", "positive_values": "pos"},
    "rare": {"outcome": "rare"},
}


def with_endpoints(folder, name, seed, endpoints=ENDPOINTS, edit=lambda outcomes: outcomes, **clinical):
    lesions, outcomes = tables(150, name, texture_effect=1.5, seed=seed)
    outcomes["first"] = np.where(outcomes["event"], np.resize(["relapse", "relapse", "died"], 150), "none")
    outcomes["hpv"] = pd.Series(np.where(outcomes["event"], "pos", "neg")).mask(outcomes.index < 20)
    outcomes = outcomes.assign(
        rare=outcomes.index < 3, age=np.arange(150) % 31, stage=np.resize(["IV", "II", "IIIb"], 150)
    )
    spec = cohort(folder, name, lesions, edit(outcomes), endpoints=endpoints, **clinical)
    del spec["clinical"]["time"], spec["clinical"]["event"]
    return spec


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("endpoints")
    two = {name: ENDPOINTS[name] for name in ("HPV status", "overall_survival")}
    cohorts = {
        "a": with_endpoints(folder, "a", 1, covariates="age", stage="stage"),
        "b": with_endpoints(
            folder,
            "b",
            2,
            two,
            lambda own: own.rename(columns={"age": "years"}),
            covariates="years",
            rename={"years": "age"},
        ),
    }
    results = analyse(folder, cohorts=cohorts, aggregation=QUICK | {"validate": "b"})
    return results, results.files() | report_files(results), folder


@pytest.mark.slow
def test_each_endpoint_has_its_own_patients_verdicts_and_models(study):
    results, files, _ = study
    table = verdict_table(results).set_index(["question", "endpoint"])
    assert table.loc["adds_to_size", "verdict"].tolist() == ["Yes", "Yes", "Yes", "Not tested"]
    uncorrected = np.array([verdicts(results, number)["adds_to_size"].test.p_value for number in range(3)])
    np.testing.assert_allclose(table.loc["adds_to_size", "p_value"][:3], uncorrected * [1, 2, 2])  # two were tested
    assert table.loc["adds_to_size", "role"].tolist() == ["primary"] + ["secondary"] * 3
    assert table.loc[("adds_to_size", "rare"), "text"].startswith("3 yes and 147 no; an estimate needs 10 of each")
    assert table.loc["holds_elsewhere", "verdict"].tolist() == ["Yes", "Not tested", "Yes", "Not tested"]
    assert "does not have this endpoint" in table.loc[("holds_elsewhere", "relapse"), "text"]
    counts = results.tables["aggregation"].groupby("endpoint", sort=False)["n_patients"].max()
    assert counts.tolist() == [150, 150, 130, 150]
    assert results.exclusions.query("cohort == 'a'")["reason"].value_counts().to_dict() == {
        "no outcome for 'HPV status': the clinical table has no value": 20
    }
    mains = {name: json.loads(files[name])["model"]["predicts"] for name in files if name.endswith("main.json")}
    assert mains == {
        "models/overall_survival/main.json": "survival",
        "models/relapse/main.json": "incidence",
        "models/HPV status/main.json": "probability",
    }


@pytest.mark.slow
def test_the_report_uses_each_endpoints_name_and_the_users_codes(study):
    _, files, _ = study
    assert {"figures/HPV status/roc.png", "figures/relapse/main_risk_groups.png"} <= set(files)
    assert b"Cumulative incidence" in files["figures/relapse/main_risk_groups.svg"]
    assert b"Relapse" in files["figures/relapse/main_risk_groups.svg"]
    page = files["report.html"].decode()
    assert page.index("stage: II<") < page.index("stage: IIIb<") < page.index("stage: IV</td><td>50 (33%)")
    assert Image.open(io.BytesIO(files["figures/HPV status/roc.png"])).info["dpi"] == pytest.approx(
        (300, 300), abs=0.01
    )


def test_the_methods_say_what_was_done(study):
    text = " ".join(methods_paragraphs(study[0])[0])
    for phrase in (
        "Cohort a had 150 patients",
        "The primary endpoint was overall survival",
        "A secondary endpoint was HPV status",
        "adjusted by Holm's method",
        "“died” was treated as a competing risk",
        "This binary endpoint was modelled by logistic regression",
        "It was analysed in 130 patients",
        "a ridge-penalised Cox regression on rank-normalised features",
        "a global score test of the 40 non-constant features",
        "5-fold cross-validation, stratified by outcome and lesion count",
        "Three nested clinical models included age",
        "validated externally in b",
    ):
        assert phrase in text
    assert not any(word in text for word in ("mRMR", "ComBat", "held out", "other method"))


def test_predict_gives_the_clinical_models_own_risks_in_another_cohort(study, tmp_path):
    results, files, folder = study
    (tmp_path / "model.json").write_bytes(files["models/HPV status/clinical_plus_radiomics.json"])
    clinical = pd.read_csv(folder / "b-outcomes.csv").rename(columns={"years": "AGE"})
    clinical[::-1].to_csv(tmp_path / "clinical.csv", sep=";", index=False)
    request = PredictOptions(
        str(folder / "b.csv"),
        None,
        None,
        None,
        None,
        False,
        None,
        TableFormat(),
        clinical=str(tmp_path / "clinical.csv"),
    )
    score_input(str(tmp_path / "model.json"), request, str(tmp_path / "scores.csv"))
    scores = pd.read_csv(tmp_path / "scores.csv").set_index("patient_id")
    expected = results.tables["out_of_fold"].query("sample == 'b' and model == 'clinical_plus_radiomics'")
    expected = expected.query("endpoint == 'HPV status'").set_index("patient_id")
    assert len(expected) == 130
    np.testing.assert_allclose(scores.loc[expected.index, "probability"], expected["probability"])


def test_a_validation_cohort_touches_no_model_and_its_shift_is_told(tmp_path):
    lesions, outcomes = tables(100, "b", texture_effect=1, seed=2)
    cohorts = {
        "a": cohort(tmp_path, "a", *tables(100, texture_effect=1)),
        "b": cohort(tmp_path, "b", lesions, outcomes),
    }
    alike = analyse(tmp_path, cohorts=cohorts, aggregation=QUICK | {"validate": "b"})
    assert not any("shifted" in warning for warning in alike.warnings)

    lesions[NAMES[:10]] += 3
    cohort(
        tmp_path,
        "b",
        lesions.assign(diagnostics_Configuration_Settings="{'binWidth': 5}"),
        outcomes[::-1].assign(time=np.arange(100)),
    )
    cohort(tmp_path, "a", tables(100, texture_effect=1)[0].assign(diagnostics_Configuration_Settings="{'label': 1}"))
    unlike = analyse(tmp_path, cohorts=cohorts, aggregation=QUICK | {"validate": "b"})
    assert unlike.analyses[0].comparison.models == alike.analyses[0].comparison.models
    assert verdicts(unlike)["adds_to_size"].test == verdicts(alike)["adds_to_size"].test
    shifted, settings = (warning for warning in unlike.warnings if "ospitals" not in warning)
    assert shifted.startswith("Features have shifted in 'b': 10 of 41")
    assert "binWidth is 5, not 25" in settings


def test_death_in_its_own_columns_competes_on_its_own_day(tmp_path):
    lesions, _ = tables(4)
    outcomes = pd.DataFrame(
        {"patient_id": lesions["patient_id"].unique(), "time": [50, 60, 70, 80], "event": [1, 1, 0, 0]}
    )
    outcomes = outcomes.assign(seen=[10, 20, 30, 40], failed=[1, 0, 1, 0])
    endpoints = {
        "failure": {"time": "seen", "event": "failed", "competing_endpoint": "death"},
        "death": ENDPOINTS["overall_survival"],
    }
    spec = cohort(tmp_path, "a", lesions, outcomes, endpoints=endpoints, time=None, event=None)
    read = analyse(tmp_path, cohorts={"a": spec}).tables["patients"].query("endpoint == 'failure'")
    assert read[["time_days", "event", "competing"]].to_numpy().tolist() == [
        [10, 1, 0],
        [60, 0, 1],
        [30, 1, 0],
        [40, 0, 0],
    ]


@pytest.mark.parametrize(
    ("endpoints", "column", "message"),
    [
        (ENDPOINTS, "first", r"'first'.*an unknown event code.*`competing_values`"),
        (ENDPOINTS, "hpv", "a yes or no has two values, and this column has .*'odd'"),
        ({"../x": ENDPOINTS["rare"]}, None, "will name a folder"),
        ({"x": {"outcome": "hpv", "event": "event"}}, None, "endpoint 'x': `outcome` is for a yes or no"),
        ({"x": {"time": "time", "event": "event", "competing_endpoint": "x"}}, None, "must name another"),
        ({"x": {"outcome": "hpv"}}, None, "list the codes that mean yes under `positive_values`"),
    ],
)
def test_a_wrong_endpoint_is_named(tmp_path, endpoints, column, message):
    def edit(outcomes):
        return outcomes.assign(**{column: outcomes[column].mask(outcomes.index == 30, "odd")}) if column else outcomes

    with pytest.raises(InputError, match=message):
        analyse(tmp_path, cohorts={"a": with_endpoints(tmp_path, "a", 1, endpoints, edit)})


def test_a_validation_cohort_must_name_its_endpoints_alike(tmp_path):
    cohorts = {"a": with_endpoints(tmp_path, "a", 1), "b": cohort(tmp_path, "b", *tables(30, "b"))}
    with pytest.raises(InputError, match="cohort 'b' has no endpoint of 'a'"):
        analyse(tmp_path, cohorts=cohorts, aggregation=QUICK | {"validate": "b"})


def test_own_features_give_the_same_from_their_own_table_as_joined_to_another(tmp_path):
    lesions, outcomes = tables(80, texture_effect=1.5)
    volume = lesions["original_shape_VoxelVolume"]
    deep = lesions[["patient_id", "lesion"]].join(lesions[NAMES[:8]].set_axis(range(8), axis=1).add_prefix("deep_"))
    alone = cohort(tmp_path, "a", deep.assign(ml=volume / 1000), outcomes)
    alone["source"] |= {"own_features": "deep_.*", "volume": {"column": "ml", "unit": "ml"}}
    joined = cohort(tmp_path, "sizes", lesions.iloc[:, :3], outcomes)
    deep[::-1].assign(lesion=deep["lesion"].str.lower()).to_csv(tmp_path / "deep.csv", index=False)
    joined["join"] = {"table": "deep.csv", "patient": "patient_id", "lesion": "lesion", "own_features": "deep_.*"}

    first, second = (analyse(tmp_path, cohorts={"a": spec}, aggregation=QUICK) for spec in (alone, joined))
    assert verdicts(first)["adds_to_size"].answer == "Yes"
    for table in ("aggregation", "patients", "risks"):
        pd.testing.assert_frame_equal(first.tables[table], second.tables[table])
    risks = first.tables["risks"].query("model == 'main'")["risk"]
    for results, source, join in ((first, "a.csv", None), (second, "sizes.csv", str(tmp_path / "deep.csv"))):
        (tmp_path / "main.json").write_bytes(results.files()["models/main.json"])
        request = PredictOptions(str(tmp_path / source), None, None, None, None, False, None, TableFormat(), join=join)
        score_input(str(tmp_path / "main.json"), request, str(tmp_path / "scores.csv"))
        np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["risk"], risks)
        scores, _ = lesionwise.predict(lesionwise.load_model(tmp_path / "main.json"), results.lesion_table())
        np.testing.assert_allclose(scores["risk"], risks)

    deep[1:].to_csv(tmp_path / "deep.csv", index=False)
    gap = analyse(tmp_path, cohorts={"a": joined}).exclusions
    assert gap[["patient_id", "lesion", "stage"]].to_numpy().tolist() == [["PSYN-00000", "T1", "model"]]


def validated(folder, training, *others, **settings):
    cohorts = {"a": training} | {f"v{number}": other for number, other in enumerate(others)}
    return analyse(folder, cohorts=cohorts, aggregation=QUICK | {"validate": list(cohorts)[1:]} | settings)


def test_size_the_other_way_round_earns_radiomics_no_credit(tmp_path):
    training, other = tables(60, "a", volume_effect=-0.35, seed=0), tables(400, "b", volume_effect=-1.5, seed=2)
    results = validated(tmp_path, cohort(tmp_path, "a", *training), cohort(tmp_path, "b", *other))
    rows = results.tables["validation"].set_index("method")
    assert rows.loc["total_volume", "reversed"]
    assert rows.loc["total_volume", "c_index"] > rows.loc["weighted_mean", "c_index"] > 0.55
    assert not rows.loc["weighted_mean", "beats_volume"]
    assert verdicts(results)["holds_elsewhere"].answer != "Yes"
    assert "for total volume in reverse" in verdict_table(results).set_index("question")["text"]["holds_elsewhere"]
    table = lesionwise.validate(lesionwise.fit(*training), *other)
    assert table.loc[0, "delta_volume"] == pytest.approx(rows.loc["weighted_mean", "delta_volume"])


def test_leaving_out_a_validation_cohorts_label_cannot_buy_a_yes(tmp_path):
    labelled = {"labels": {"primary": "T1"}}
    training = cohort(tmp_path, "a", *tables(150, "a", texture_effect=1.5), labelled)
    other = cohort(tmp_path, "b", *tables(150, "b", texture_effect=1.5, seed=1))
    assert verdicts(validated(tmp_path, training, other | labelled))["holds_elsewhere"].answer == "Yes"
    row = verdict_table(validated(tmp_path, training, other)).set_index("question").loc["holds_elsewhere"]
    assert row["verdict"] == "Not shown"
    assert row["text"].startswith("It could not be set against primary tumour volume")


def test_two_validation_cohorts_may_number_their_patients_alike(tmp_path):
    def hospital(name, prefix, seed):
        lesions, outcomes = tables(70, prefix, texture_effect=1, seed=seed)
        return cohort(tmp_path, name, lesions, outcomes.assign(sex=["f", "m"] * 35), subgroups="sex")

    training, first, second = hospital("a", "a", 0), hospital("b", "", 1), hospital("c", "", 2)
    both, alone = validated(tmp_path, training, first, second), validated(tmp_path, training, first)
    for table in ("validation", "model_subgroups"):
        pd.testing.assert_frame_equal(*(own.tables[table].query("cohort == 'v0'") for own in (both, alone)))


def test_combat_is_named_when_it_never_saw_a_validation_site(tmp_path):
    def at(name, sites):
        lesions, outcomes = tables(60, name, seed=len(sites))
        return cohort(tmp_path, name, lesions, outcomes.assign(site=np.resize(sites, 60)), site="site")

    results = validated(tmp_path, at("a", ["x", "y"]), at("b", ["z"]), combat="site")
    assert "ComBat cannot harmonise a site that it never saw" in verdicts(results)["holds_elsewhere"].reason


@pytest.mark.parametrize("option", ["source", "clinical", "join", "id_map"])
@pytest.mark.parametrize("name", ["scores.csv", "scores.exclusions.csv"])
def test_predict_writes_over_none_of_its_inputs(tmp_path, option, name):
    request = PredictOptions(str(tmp_path / "lesions.csv"), None, None, None, None, False, None, TableFormat())
    request = replace(request, **{option: str(tmp_path / name)})
    with pytest.raises(InputError, match="would write over"):
        score_input(str(tmp_path / "model.json"), request, str(tmp_path / "scores.csv"))

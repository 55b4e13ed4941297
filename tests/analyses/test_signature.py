"""The signature study on synthetic cohorts with planted answers, and the model file."""

import json

import gseapy
import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from sklearn.metrics import brier_score_loss, roc_auc_score
from sksurv.linear_model import CoxPHSurvivalAnalysis

from lesionwise import predict
from lesionwise.analyses.signature.analysis import build_signature
from lesionwise.analyses.signature.genes import Genes
from lesionwise.errors import InputError
from lesionwise.evaluation.accuracy import Predictions, accuracy, calibration
from lesionwise.features.names import group_of
from lesionwise.models.file import load_model
from lesionwise.pipeline.plan import make_plan
from lesionwise.pipeline.stages import analyse_cohorts
from lesionwise.pooling.methods import METHODS, Method
from lesionwise.pooling.patients import Rows
from lesionwise.report.page import report_files
from lesionwise.stats.curves import kaplan_meier
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study import Signature, parse_study
from lesionwise.support.executor import IN_PROCESS
from tests.tabular import NAMES, analyse, cohort, patients_of, tables, verdicts

FIXED = [NAMES[0], NAMES[13], NAMES[24]]


def repeated(prefix, replicates, disturb):
    lesions, _ = tables(25, prefix, most_lesions=1, seed=9)
    rng = np.random.default_rng(0)
    copies = []
    for index, replicate in enumerate(replicates):
        copy = lesions.assign(lesion=f"GTV_{replicate}_man")
        copy[NAMES] += rng.normal(0, 0.05, (25, len(NAMES))) + disturb(rng, index)
        copies.append(copy)
    return pd.concat(copies)


@pytest.fixture
def cohorts(tmp_path):
    def one(name, count, seed, **clinical):
        lesions, outcomes = tables(count, name, texture_effect=1, seed=seed)
        outcomes = outcomes.assign(stage=np.resize(["I", "IIb", "iv"], count), hpv=np.resize(["pos", "neg"], count))
        outcomes["time"] /= 365.25 if clinical else 1
        return cohort(tmp_path, name, lesions, outcomes, stage="stage", subgroups="hpv", **clinical)

    return {"train": one("train", 200, 0), "test": one("test", 160, 1, time_unit="years")}


@pytest.mark.slow
def test_selection_validation_and_report(tmp_path, cohorts):
    results = analyse(tmp_path, cohorts=cohorts, signature={"train": "train", "validate": "test", "method": "uwa"})
    model, found = results.analyses[0].signature.model, results.tables
    assert [group_of(term.name) for term in model.terms] == ["intensity", "shape", "texture", "wavelet"]
    assert (results.analyses[0].signature.choice.candidates, results.analyses[0].signature.choice.stable_by) == (41, ())
    rows = found["signature"].set_index(["cohort", "model"])
    assert rows.loc["test"].index.tolist() == [
        "signature",
        "volume",
        "signature_plus_volume",
        "stage",
        "signature_plus_stage",
    ]
    assert rows.loc[("test", "signature"), ["delta_volume_low", "delta_stage_low"]].min() > 0
    assert (rows.loc["train", "in_sample"].all(), rows.loc["test", "in_sample"].any()) == (True, False)
    # Only if years became days can predicted survival be near what was observed.
    calibrated = found["calibration"].query("cohort == 'test'")
    assert (calibrated["predicted"] - calibrated["observed"]).abs().mean() < 0.08
    assert found["signature_subgroups"].query("cohort == 'test'")["n_patients"].tolist() == [80, 80]
    assert found["feature_screen"].query("cohort == 'test'").set_index("feature").loc[NAMES[0], "significant"]
    figures = {name for name in report_files(results) if name.endswith(".svg")}
    names = ("signature", "kaplan_meier", "calibration", "signature_decision_curve", "clusters", "flow", "overview")
    assert figures == {f"figures/{name}.svg" for name in names}


def test_the_validation_cohort_does_not_touch_the_model(tmp_path, cohorts):
    alone = analyse(tmp_path, cohorts={"train": cohorts["train"]}, signature={"train": "train"})
    assert (
        analyse(tmp_path, cohorts=cohorts, signature={"train": "train", "validate": "test"}).analyses[0].signature.model
        == alone.analyses[0].signature.model
    )


@pytest.mark.parametrize("kind", ["test_retest", "delineation"])
def test_planted_unstable_features_are_rejected(tmp_path, cohorts, kind):
    def chosen(**signature):
        results = analyse(tmp_path, cohorts=cohorts, signature={"train": "train"} | signature)
        return {term.name for term in results.analyses[0].signature.model.terms}, results

    favourites, _ = chosen()
    unstable = np.isin(NAMES, list(favourites))
    if kind == "test_retest":
        lesions = repeated("R", ["test", "retest"], lambda rng, _: rng.normal(0, 3, (25, len(NAMES))) * unstable)
    else:
        lesions = repeated("D", "12345", lambda _, reader: reader * unstable)
    cohorts["again"] = cohort(tmp_path, "again", lesions[1:], rules={"replicates": r"GTV_(\w+)_man"})
    features, results = chosen(stability={kind: "again", "keep": 30})
    assert len(features) == 4
    assert not features & favourites
    assert results.tables["stability"]["n_subjects"].unique().tolist() == [24]
    assert set(results.exclusions["patient_id"]) == {lesions["patient_id"].iloc[0]}


def test_a_patient_in_training_and_validation_is_refused(tmp_path, cohorts):
    with pytest.raises(InputError, match=r"'trainSYN-00000'.* are in both"):
        analyse(
            tmp_path, cohorts={"a": cohorts["train"], "b": cohorts["train"]}, signature={"train": "a", "validate": "b"}
        )


def test_clusters_find_planted_groups(tmp_path):
    lesions, outcomes = tables(90, most_lesions=1)
    lesions[NAMES] += np.random.default_rng(0).normal(0, 3, (3, len(NAMES)))[np.arange(90) % 3]
    outcomes = outcomes.assign(stage=np.arange(90) % 3 + 1, sex=np.arange(90) % 2)
    results = analyse(
        tmp_path,
        cohorts={"c": cohort(tmp_path, "c", lesions, outcomes, stage="stage", subgroups="sex")},
        signature={"train": "c"},
    )
    assert results.tables["cluster_tests"].set_index("variable")["chi_squared"].to_dict() == {
        "stage": pytest.approx(180),
        "sex": 0,
    }


@pytest.mark.parametrize("genes_across", [False, True])
@pytest.mark.slow
def test_a_planted_gene_set_is_found_as_gseapy_finds_it(tmp_path, cohorts, genes_across):
    lesions, _ = tables(40, "G", most_lesions=1, seed=3)
    rng, genes = np.random.default_rng(0), [f"GENE{number}" for number in range(600)]
    expression = pd.DataFrame(rng.normal(size=(600, 40)), genes, lesions["patient_id"])
    expression.iloc[:30] += lesions[FIXED[0]].to_numpy()
    sets = {f"set {number}": genes[30 * number : 30 * number + 30] for number in range(20)}
    (tmp_path / "sets.gmt").write_text(
        "".join("\t".join([name, "", *own]) + "\n" for name, own in (sets | {"tiny": genes[:5]}).items())
    )
    saved = expression.rename(str.lower)
    (saved.T if genes_across else saved).to_csv(tmp_path / "expression.tsv", sep="\t")
    spec = {
        "train": "train",
        "features": FIXED,
        "expression": {"cohort": "g", "table": "expression.tsv", "gene_sets": "sets.gmt"},
    }
    cohorts["g"] = cohort(tmp_path, "g", lesions)
    results = analyse(tmp_path, cohorts=cohorts, signature=spec)
    found = results.tables["gene_sets"].query("feature == @FIXED[0]").set_index("gene_set")
    assert (found["nes"].idxmax(), found.loc["set 0", "significant"], len(found)) == ("set 0", True, 20)
    ranking = expression.T.corrwith(lesions.set_index("patient_id")[FIXED[0]], method="spearman")
    expected = gseapy.prerank(
        ranking.round(12).sort_index().sort_values(ascending=False, kind="stable"), sets, seed=0, threads=1
    ).res2d.set_index("Term")
    np.testing.assert_allclose(found["es"], expected.loc[found.index, "ES"].astype(float), atol=1e-9)
    assert "figures/gene_sets.png" in report_files(results)

    (tmp_path / "sets.gmt").write_text("other\t\t" + "\t".join(map(str, range(50))))
    with pytest.raises(InputError, match=r"no gene set .* names like 'GENE0'"):
        analyse(tmp_path, cohorts=cohorts, signature=spec)


@pytest.fixture
def trained(tmp_path):
    lesions, outcomes = tables(150, texture_effect=1, most_lesions=1)
    results = analyse(
        tmp_path, cohorts={"c": cohort(tmp_path, "c", lesions, outcomes)}, signature={"train": "c", "features": FIXED}
    )
    (tmp_path / "model.json").write_bytes(results.files()["models/signature.json"])
    return tmp_path / "model.json", lesions, Outcomes.of(outcomes)


def test_predicted_survival_is_scikit_survivals(trained):
    path, lesions, outcomes = trained
    scores, _ = predict(load_model(str(path)), lesions)
    curves = (
        CoxPHSurvivalAnalysis().fit(lesions[FIXED], outcomes.structured()).predict_survival_function(lesions[FIXED])
    )
    np.testing.assert_allclose(scores["survival_2y"], [curve(730.5) for curve in curves], atol=1e-6)
    assert (scores["risk_group"] == "high").sum() == 75
    assert set(scores["outside_training_range"]) == {""}


def test_odd_patients_are_flagged_or_listed(trained):
    path, lesions, _ = trained
    lesions.loc[0, FIXED[1]], lesions.loc[1, FIXED[2]] = 1e6, np.nan
    scores, unscored = predict(load_model(str(path)), lesions[:3])
    assert scores["outside_training_range"].tolist() == [FIXED[1], ""]
    assert unscored == {"PSYN-00001": f"no value for '{FIXED[2]}'"}
    with pytest.raises(InputError, match=FIXED[0]):
        predict(load_model(str(path)), lesions.drop(columns=FIXED[0]))


def test_accuracy_without_censoring_is_the_ordinary_auc_and_brier_score(trained):
    path, lesions, training = trained
    model = load_model(str(path)).model
    risk, outcomes = (
        predict(load_model(str(path)), lesions)[0]["risk"].to_numpy(),
        Outcomes(training.time, np.ones(150, bool)),
    )
    predictions = Predictions.of([model.forecast(patients_of(lesions), [""] * 150)], lesions["patient_id"], outcomes)
    found = accuracy(predictions, training)
    assert found["auc_1y"] == pytest.approx(roc_auc_score(outcomes.time <= 365.25, risk))
    days = np.linspace(outcomes.time.min(), 365.25 * found["brier_up_to_years"], 50)
    scores = [
        brier_score_loss(outcomes.time > day, own)
        for day, own in zip(days, 1 - predictions.chances(days).T, strict=True)
    ]
    assert found["integrated_brier"] == pytest.approx(np.trapezoid(scores, days) / np.ptp(days))
    assert calibration(predictions)["observed"][0] == pytest.approx(
        np.mean(outcomes.time[np.argsort(risk)[:38]] > 365.25)
    )
    curve = kaplan_meier(training)["survival"]
    np.testing.assert_allclose(curve, KaplanMeierFitter().fit(training.time, training.event).predict(curve.index))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "not JSON"),
        (lambda text: "[]", "not a lesionwise model"),
        (lambda text: text.replace('"format_version": ', '"format_version": 9'), "newer"),
        (lambda text: text.replace('"weight"', '"wait"', 1), "model.terms.0.weight: is required"),
        (lambda text: text.replace('"weight":0', '"weight":9', 1), "do not match its sha256"),
    ],
)
def test_a_damaged_model_file_is_refused(trained, damage, message):
    path = trained[0]
    text = path.read_text()
    path.write_text(json.dumps(json.loads(text), sort_keys=True))
    assert load_model(str(path)).model.terms  # reformatting is no damage
    path.write_text(damage(text))
    with pytest.raises(InputError, match=message):
        load_model(str(path))


def test_held_out_patients_do_not_train_the_signature(tmp_path, cohorts):
    aggregation = {
        "cohort": "train",
        "methods": "largest",
        "repeats": 1,
        "min_lesions": 1,
        "holdout": {"column": "hpv", "values": "pos"},
    }
    assert (
        analyse(tmp_path, cohorts=cohorts, aggregation=aggregation, signature={"train": "train"})
        .analyses[0]
        .signature.model.training_patients
        == 100
    )


def test_gaps_in_unused_lesions_and_a_constant_stage(tmp_path, cohorts):
    lesions, outcomes = tables(80, texture_effect=1)
    largest = lesions.groupby("patient_id")["original_shape_VoxelVolume"].idxmax()
    lesions.loc[~lesions.index.isin(largest), FIXED[0]] = np.nan
    cohorts["train"] = cohort(tmp_path, "gaps", lesions, outcomes.assign(stage="III"), stage="stage")
    results = analyse(tmp_path, cohorts=cohorts, signature={"train": "train", "validate": "test", "features": FIXED})
    assert (results.analyses[0].signature.model.training_patients, len(results.exclusions)) == (80, 0)
    assert results.tables["signature"].query("model == 'stage'")["c_index"].isna().all()
    assert verdicts(results)["adds_to_clinical"].answer == "Not tested"


def test_a_patient_is_known_without_leading_zeros(tmp_path):
    def numbered(name, ids):
        both = tables(30, most_lesions=1)
        return cohort(tmp_path, name, *(table.assign(patient_id=ids) for table in both))

    both = {"a": numbered("a", [f"{n:03}" for n in range(30)]), "b": numbered("b", [str(n) for n in range(29, 59)])}
    with pytest.raises(InputError, match="'29' are in both"):
        analyse(tmp_path, cohorts=both, signature={"train": "a", "validate": "b"})


def test_a_model_keeps_to_its_kind_of_scan_and_its_missing_values(tmp_path):
    def pet(name, units):
        lesions, outcomes = tables(60, name, most_lesions=1, texture_effect=1)
        lesions.loc[0, FIXED[0]] = -999
        spec = cohort(
            tmp_path, name, lesions.assign(roi="T1", mask_series_uid="", modality="PT", units=units), outcomes
        )
        return spec | {"source": spec["source"] | {"missing_values": [-999]}}

    results = analyse(
        tmp_path,
        cohorts={"a": pet("a", "BQML"), "b": pet("b", "GML")},
        signature={"train": "a", "validate": "b", "features": FIXED},
    )
    (refused,) = results.tables["signature"].query("cohort == 'b'")["reason"]
    assert "the scan is PT in GML, and the model was trained on PT in BQML" in refused
    (tmp_path / "model.json").write_bytes(results.files()["models/signature.json"])
    file = load_model(str(tmp_path / "model.json"))
    same, other = (predict(file, pd.read_csv(tmp_path / f"{name}.csv")) for name in "ab")
    assert (len(same[0]), same[1]) == (59, {"aSYN-00000": f"no value for '{FIXED[0]}'"})
    assert (len(other[0]), len(other[1])) == (0, 60)


def test_an_expression_cohort_with_no_lesion_left_costs_only_the_gene_sets(tmp_path, cohorts):
    plan = make_plan(parse_study({"name": "s", "cohorts": cohorts, "signature": {"train": "train"}}, str(tmp_path)))
    both = analyse_cohorts(plan, plan.tables, IN_PROCESS).cohorts
    both["test"] = both["test"].only([])
    settings = Signature(train="train", expression={"cohort": "test", "table": "t", "gene_sets": "g"})
    result = build_signature(both, settings, Genes(pd.DataFrame(), {}, ""), 0)
    assert result.model.terms
    assert result.gene_failure == "cohort 'test' has no lesion left"


def test_a_new_way_of_pooling_is_one_entry_and_serves_the_signature_too(tmp_path, cohorts, monkeypatch):
    last = Method("one lesion", "the last", lambda p, n: Rows.of_features(p, p.values[p.starts + p.counts - 1]))
    monkeypatch.setitem(METHODS, "last", last)
    aggregation = {"cohort": "train", "methods": ["last", "smallest"], "repeats": 1, "min_lesions": 1}
    results = analyse(
        tmp_path, cohorts=cohorts, aggregation=aggregation, signature={"train": "train", "method": "last"}
    )
    scores = results.tables["aggregation"].set_index("method")["c_index"]
    assert scores["last"] == scores["smallest"] > 0.55
    assert results.analyses[0].signature.model.method == "last"

"""Studies of several hospitals, and a model in another one. The tables are synthetic unless `shared` is asked for."""

import numpy as np
import pandas as pd
import pytest

import lesionwise
from benchmarks import confounders
from lesionwise.drafting.clinical import clinical_lines
from lesionwise.errors import InputError
from lesionwise.flows.predict import PredictOptions, score_input
from lesionwise.report.answers import verdict_table
from lesionwise.tables.reading import Table
from tests.tabular import NAMES, analyse, cohort, tables, verdicts

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"cohort": "c", "methods": [], "min_lesions": 1, "repeats": 1}
TEXTURE = NAMES[:12]


def hospitals(count=300, seed=0, **effects):
    """York's texture is higher, and its patients die four times as fast."""
    lesions, outcomes = tables(count, f"{seed}-", most_lesions=1, seed=seed, **effects)
    hospital = np.resize(["York", "Hull", "Leeds"], count)
    lesions.loc[hospital == "York", TEXTURE] += 3
    return lesions, outcomes.assign(time=outcomes["time"] / np.where(hospital == "York", 4, 1), hospital=hospital)


def study(folder, lesions, outcomes, **clinical):
    return analyse(folder, cohorts={"c": cohort(folder, "c", lesions, outcomes, **clinical)}, aggregation=QUICK)


def test_a_difference_between_hospitals_is_not_radiomics(tmp_path):
    lesions, outcomes = hospitals()
    pooled, within = study(tmp_path, lesions, outcomes), study(tmp_path, lesions, outcomes, site="hospital")
    for question in ("adds_to_size", "beats_volume"):
        assert verdicts(pooled)[question].answer == "Yes"
        assert verdicts(within)[question].answer in ("No", "Not shown")
    assert any("Hospitals were not allowed for" in warning for warning in pooled.warnings)
    assert not within.warnings
    assert lesionwise.added_value(lesions, outcomes, site="hospital") == verdicts(within)["adds_to_size"].test
    table = lesionwise.compare_methods(
        lesions, outcomes, site="hospital", methods=["weighted_mean"], min_lesions=[1], repeats=1
    )
    np.testing.assert_allclose(table["c_index"], within.tables["aggregation"]["c_index"])


@pytest.mark.parametrize(("column", "levels"), [("slice_thickness", (5.0, 1.0)), ("kernel", ("B70", "B30"))])
def test_a_scanner_factor_that_explains_a_yes_is_named(tmp_path, column, levels):
    lesions, outcomes = hospitals()
    results = study(tmp_path, lesions.assign(**{column: np.where(outcomes["hospital"] == "York", *levels)}), outcomes)
    rows = verdict_table(results).set_index("question").loc[["adds_to_size", "beats_volume"]]
    assert rows["verdict"].tolist() == ["Not shown", "Not shown"]
    assert rows["text"].str.contains(column.replace("_", " ")).all()


def test_each_site_is_scored_by_a_model_of_the_others(tmp_path):
    lesions, outcomes = hospitals(texture_effect=1.5)
    results = study(tmp_path, lesions, outcomes, site="hospital")
    assert verdicts(results)["holds_across_sites"].answer == "Yes"
    rows = results.tables["sites"].query("method == 'weighted_mean'").set_index("site")
    assert sorted(rows.index) == ["Hull", "Leeds", "York"]
    here = outcomes["hospital"] == "Hull"
    model = lesionwise.fit(lesions[~here], outcomes[~here], site="hospital")
    by_hand = lesionwise.validate(model, lesions[here], outcomes[here]).iloc[0]
    for column in ("c_index", "delta_volume", "observed_over_expected", "calibration_slope"):
        assert rows.loc["Hull", column] == pytest.approx(by_hand[column])


def test_sites_too_small_for_an_estimate_share_a_row(tmp_path):
    lesions, outcomes = hospitals(texture_effect=1.5)
    outcomes.loc[:59, "hospital"] = np.repeat(list("ABCDE"), 12)
    rows = study(tmp_path, lesions, outcomes, site="hospital").tables["sites"].query("method == 'weighted_mean'")
    assert dict(zip(rows["site"], rows["n_patients"], strict=True)) == {
        "Hull": 80,
        "Leeds": 80,
        "York": 80,
        "5 smaller sites": 60,
    }


def test_the_signature_works_within_sites(tmp_path):
    cohorts = {name: cohort(tmp_path, name, *hospitals(seed=seed), site="hospital") for seed, name in enumerate("ab")}
    signature = {"train": "a", "validate": "b", "features": TEXTURE[:2]}
    within = analyse(tmp_path, cohorts=cohorts, signature=signature)
    for keys in cohorts.values():
        del keys["clinical"]["site"]
    pooled = analyse(tmp_path, cohorts=cohorts, signature=signature)
    assert verdicts(pooled)["holds_elsewhere"].answer == "Yes"
    assert verdicts(within)["holds_elsewhere"].answer != "Yes"
    assert set(within.tables["signature_sites"]["site"]) == {"Hull", "Leeds", "York"}


def test_predict_takes_the_site(tmp_path):
    model = lesionwise.fit(*hospitals(texture_effect=1), site="hospital")
    lesions, outcomes = hospitals(30, seed=1)
    at = {site: lesionwise.predict(model, lesions, site=site)[0] for site in ("york", "Hull", "Leeds", "Bath")}
    survival = pd.DataFrame({site: scores["survival_1y"] for site, scores in at.items()})
    assert (survival["york"] < survival["Hull"]).all()
    np.testing.assert_allclose(survival["Bath"], survival.drop(columns="Bath").mean(axis=1))
    own, _ = lesionwise.predict(model, lesions, clinical=outcomes)
    np.testing.assert_allclose(own["survival_1y"][::3], survival["york"][::3])

    model.save(tmp_path / "model.json")
    lesions.assign(hospital=outcomes["hospital"]).to_csv(tmp_path / "new.csv", index=False)
    for site, expected in ((None, own), ("Hull", at["Hull"])):
        options = PredictOptions(str(tmp_path / "new.csv"), site=site)
        score_input(str(tmp_path / "model.json"), options, str(tmp_path / "scores.csv"))
        np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["survival_1y"], expected["survival_1y"])


def sicker(count, seed):
    lesions, outcomes = tables(count, f"{seed}-", most_lesions=1, texture_effect=1, seed=seed)
    return lesions, outcomes.assign(time=outcomes["time"] / 3)


def test_recalibration_mends_the_chances_and_keeps_the_ranking():
    model = lesionwise.fit(*tables(300, most_lesions=1, texture_effect=1))
    local, later = sicker(200, 1), sicker(2000, 2)
    mended = lesionwise.recalibrate(model, *local)
    before, after = (lesionwise.validate(own, *later).iloc[0] for own in (model, mended))
    assert before["observed_over_expected"] > 1.4
    assert after["observed_over_expected"] == pytest.approx(1, abs=0.1)
    assert after["c_index"] == before["c_index"]
    assert not after["calibration_in_sample"]
    assert lesionwise.validate(mended, *local)["calibration_in_sample"].all()
    with pytest.raises(InputError, match="an estimate needs"):
        lesionwise.recalibrate(model, *sicker(12, 3))


def test_a_study_writes_the_model_that_recalibrate_gives(tmp_path):
    training, local = tables(200, most_lesions=1, texture_effect=1), sicker(150, 1)
    cohorts = {"c": cohort(tmp_path, "c", *training), "local": cohort(tmp_path, "local", *local)}
    results = analyse(tmp_path, cohorts=cohorts, aggregation=QUICK | {"validate": "local"})
    (tmp_path / "model.json").write_bytes(results.files()["models/main-local.json"])
    written, made = (
        lesionwise.load_model(tmp_path / "model.json"),
        lesionwise.recalibrate(lesionwise.fit(*training), *local),
    )
    pd.testing.assert_frame_equal(lesionwise.predict(written, local[0])[0], lesionwise.predict(made, local[0])[0])
    text = verdict_table(results).set_index("question")["text"]["holds_elsewhere"]
    assert "observed over expected" in text
    assert "calibration slope" in text


def test_cohorts_that_outline_different_things_are_told_of(tmp_path):
    cohorts = {"c": cohort(tmp_path, "c", *tables(100)), "local": cohort(tmp_path, "local", *sicker(100, 1))}
    results = analyse(tmp_path, cohorts=cohorts, aggregation=QUICK | {"validate": "local"})
    assert "outline different things" in verdict_table(results).set_index("question")["text"]["holds_elsewhere"]
    cohorts["c"]["rois"] = "T1"
    results = analyse(tmp_path, cohorts=cohorts, aggregation=QUICK | {"validate": "local"})
    assert not verdict_table(results)["text"].str.contains("outline different").any()


@pytest.mark.parametrize("name", ["suv_max", "tlg"])
def test_uptake_alone_is_not_credited_to_radiomics(name):
    lesions, outcomes = tables(300, most_lesions=1, texture_effect=0)
    uptake = np.exp(lesions[NAMES[0]] / 2)
    outcomes["time"] /= uptake**2
    assert lesionwise.added_value(lesions, outcomes).p_value < 0.001
    assert lesionwise.added_value(lesions.assign(**{name: uptake}), outcomes).p_value > 0.05


def test_the_test_says_how_many_patients_have_every_covariate():
    lesions, outcomes = tables(100)
    outcomes["age"] = np.where(np.arange(100) < 30, np.nan, np.arange(100))
    assert lesionwise.added_value(lesions, outcomes, covariates=["age"]).n_patients == 70


@pytest.mark.slow
@pytest.mark.parametrize("null", confounders.NULLS)
def test_real_features_earn_few_false_yeses(shared, null):
    """benchmarks/confounders.py runs 400 studies for each. At 5%, five of 16 would come once in a thousand."""
    studies = [confounders.NULLS[null](np.random.default_rng(seed), seed % 2) for seed in range(16)]
    answers = pd.DataFrame(
        {question: verdict.answer for question, verdict in confounders.judge(own, seed).items()}
        for seed, own in enumerate(studies)
    )
    assert not (answers == "Not tested").any(axis=None)
    assert (answers == "Yes").sum().max() <= 4


@pytest.mark.parametrize(("ratio", "low", "high"), [(1.35, 140, 190), (1.5, 80, 110), (2, 30, 50)])
def test_events_needed_on_real_features(shared, ratio, low, high):
    assert low <= lesionwise.events_needed(confounders.hnscc()[0], ratio) <= high


@pytest.mark.slow
def test_the_events_needed_give_about_the_power_asked_for():
    lesions, _ = tables(400, most_lesions=1)
    events, found = lesionwise.events_needed(lesions, 1.5), []
    for seed in range(80):
        rng = np.random.default_rng(seed)
        own = lesions.sample(events, random_state=seed)
        score = confounders.normal_score(own[NAMES[rng.choice([0, 1, 2, 4, 5, 6])]])
        outcomes = own[["patient_id"]].assign(time=rng.exponential(size=events) / 1.5**score, event=1)
        found.append(lesionwise.added_value(own, outcomes).p_value < 0.05)
    assert np.mean(found) == pytest.approx(0.8, abs=0.13)


def test_init_proposes_the_hospital_and_not_the_tumours_site():
    sheet = tables(40)[1].assign(**{"Tumour site": ["larynx", "tonsil"] * 20, "Centre": ["A"] * 20 + ["B"] * 20})
    assert "# site: Centre" in [
        line.replace("'", "").replace('"', "") for line in clinical_lines(Table.of(sheet, "sheet"), [])
    ]


@pytest.mark.slow
def test_a_gain_from_who_lacks_features_is_not_shown(shared):
    studies = (confounders.missing_features(np.random.default_rng(seed), True) for seed in range(60))
    judged = (confounders.judge(own, seed)["beats_volume"] for seed, own in enumerate(studies))
    verdict = next(verdict for verdict in judged if verdict.contests[0].wins_alone(0.05))
    assert verdict.answer == "Not shown"
    assert verdict.undone_by == "missing_features"


def test_a_signature_with_a_true_effect_adds_to_volume(tmp_path):
    effects = {"texture_effect": 1, "volume_effect": 0.5}
    cohorts = {name: cohort(tmp_path, name, *tables(250, name, seed=ord(name), **effects)) for name in "ab"}
    results = analyse(tmp_path, cohorts=cohorts, signature={"train": "a", "validate": "b", "features": NAMES[:1]})
    assert verdicts(results)["adds_to_size"].answer == "Yes"
    assert set(results.tables["signature"]["model"]) == {"signature", "volume", "signature_plus_volume"}


def test_two_sizes_together_are_not_radiomics(tmp_path):
    lesions, outcomes = tables(600)
    volumes = lesions.groupby("patient_id")["original_shape_VoxelVolume"]
    outcomes["time"] *= (volumes.size() ** 1.5 / (volumes.sum() / 5000)).to_numpy()
    verdict = verdicts(study(tmp_path, lesions, outcomes))["beats_volume"]
    assert verdict.contests[0].wins_alone(0.05)
    assert verdict.undone_by == "size_alone"


def test_a_patient_with_no_site_is_left_out_and_a_validation_cohort_with_none_is_told_of(tmp_path):
    lesions, outcomes = hospitals()
    outcomes.loc[:9, "hospital"] = None
    other = hospitals(seed=1)
    cohorts = {
        "c": cohort(tmp_path, "c", lesions, outcomes, site="hospital"),
        "v": cohort(tmp_path, "v", other[0].assign(manufacturer="GE"), other[1]),
    }
    results = analyse(tmp_path, cohorts=cohorts, aggregation=QUICK | {"validate": "v"})
    assert results.exclusions["reason"].tolist() == ["the clinical table has no site"] * 10
    assert any("Hospitals were not allowed for in 'v'" in warning for warning in results.warnings)


def test_calibration_holds_where_one_site_has_short_follow_up_or_no_events():
    model = lesionwise.fit(*hospitals(3000, texture_effect=0.5), site="hospital")
    lesions, outcomes = hospitals(3000, seed=1, texture_effect=0.5)
    is_cut = (outcomes["hospital"] == "York") & (outcomes["time"] > 60)
    short = outcomes.assign(time=outcomes["time"].mask(is_cut, 60), event=outcomes["event"] & ~is_cut)
    assert lesionwise.validate(model, lesions, short).loc[0, "observed_over_expected"] == pytest.approx(1, abs=0.05)
    spared = outcomes.assign(event=outcomes["event"] & (outcomes["hospital"] != "Hull"))
    scores, _ = lesionwise.predict(lesionwise.fit(lesions, spared, site="hospital"), lesions[:20], site="Hull")
    assert scores["survival_1y"].min() > 0.98

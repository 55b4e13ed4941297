"""Cross-validation: no leak, honest verdicts, and reasons where there is no number."""

from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest

from benchmarks.error_rate import SCENARIOS, simulate
from lesionwise.analyses.comparison import design
from lesionwise.analyses.comparison.design import Design
from lesionwise.api.pooling import compare_methods
from lesionwise.evaluation.accuracy import Predictions, calibration
from lesionwise.evaluation.baselines import baseline
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.folds import Fold, FoldJob, fit_all, score_fold
from lesionwise.models.scoring import score_patients
from lesionwise.report.page import report_files
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study import Aggregation
from lesionwise.synthetic.tables import make_tables
from tests.tabular import analyse, cohort, patients_of, tables, verdicts

LABELS = {"primary": "T1", "lung": "T3"}


def everything_fitted(data, job):
    """A digest of every learned attribute of every step of every method."""
    train = np.array(job.fold.train)
    return {
        method: joblib.hash(
            [
                (name, {key: value for key, value in vars(step).items() if key.endswith("_")})
                for name, step in fitted.steps.items()
            ]
        )
        for method, fitted in fit_all(job.specs, data.patients[train], data.outcomes[train]).items()
    }


def altered(data, patients, seed=1):
    """With new features, outcomes, covariates, sites and perturbations for these patients."""
    rng, old = np.random.default_rng(seed), data.patients
    chosen = np.isin(np.arange(len(old)), patients)
    values, volumes = old.lesions.values.copy(), old.lesions.volumes.copy()
    values[chosen[old.owners]] *= rng.uniform(2, 50, values[chosen[old.owners]].shape)
    volumes[chosen[old.owners]] *= 3
    covariates = {
        "age": np.where(chosen, 999, old.covariates["age"]),
        "sex": np.where(chosen, "other", old.covariates["sex"]),
    }
    new = replace(
        old,
        lesions=replace(old.lesions, values=values, volumes=volumes, unshared=volumes),
        covariates=covariates,
        batches=np.where(chosen, "a", old.batches),
        perturbed=np.where(
            chosen[:, None, None], old.perturbed + rng.normal(0, 0.5, old.perturbed.shape), old.perturbed
        ),
    )
    event, competing = data.outcomes.event ^ chosen, data.outcomes.competing
    time = np.where(event, 1.0, 2.0) if data.outcomes.is_yes_or_no else np.where(chosen, 1.0, data.outcomes.time)
    outcomes = replace(data.outcomes, time=time, event=event, sites=np.where(chosen, 0, data.outcomes.sites))
    outcomes = replace(outcomes, competing=None if competing is None else competing & ~chosen)
    return ModelData.of_one_cohort(new, outcomes)


@pytest.mark.parametrize(
    ("learner", "selection", "kind"),
    [
        ("rank_ridge", "none", "survival"),
        ("rank_ridge", "none", "incidence"),
        ("rank_ridge", "none", "probability"),
        ("ridge_cox", "geady", "survival"),
        ("elastic_net_cox", "geady", "survival"),
    ],
)
def test_held_out_patients_change_nothing_that_is_fitted(learner, selection, kind):
    lesions, outcomes = make_tables(110, texture_effect=1)
    rng = np.random.default_rng(0)
    lesions.iloc[::7, 5] = np.nan
    covariates = {
        "age": np.where(rng.random(110) < 0.1, np.nan, rng.normal(60, 9, 110)),
        "sex": rng.choice(["f", "m"], 110).astype(object),
    }
    patients = replace(
        patients_of(lesions, LABELS), covariates=covariates, batches=rng.choice(["a", "b"], 110).astype(object)
    )
    perturbed = rng.normal(size=(110, 1, 41)) + rng.normal(0, np.linspace(0.1, 1, 41), (110, 3, 41))
    outcomes["site"] = rng.choice(["Hull", "York"], 110)
    if kind == "incidence":
        outcomes["competing"] = ~outcomes["event"] & (rng.random(110) < 0.7)
    outcomes = outcomes.drop(columns="time") if kind == "probability" else outcomes
    data = ModelData.of_one_cohort(replace(patients, perturbed=perturbed), Outcomes.of(outcomes))
    members = np.flatnonzero(patients.counts >= 2).tolist()
    settings = Aggregation(cohort="c", learner=learner, selection=selection, min_icc=0.6, min_lesions=2)
    (subgroup,) = Design.of(settings, 0).subgroups(data)
    with_chances = ("weighted_mean", "clinical_plus_radiomics")
    split = FoldJob(subgroup.specs, Fold(members[20:], members[:20]), forecasts=with_chances)

    fitted = everything_fitted(data, split)
    assert set(fitted) == {
        *design.tested_methods(),
        "total_volume",
        "primary_volume",
        "lesion_count",
        *(f"clinical{more}" for more in ("", "_plus_volume", "_plus_radiomics")),
    }
    assert everything_fitted(altered(data, split.fold.test), split) == fitted
    # The same change to training patients is seen by every method, so the comparison can fail.
    unmoved = set(everything_fitted(altered(data, split.fold.train[:10]), split).items()) & set(fitted.items())
    assert dict(unmoved).keys() <= {"lesion_count"}  # no count was changed
    # Nor does one held-out patient affect another's score.
    before, after = score_fold(data, split), score_fold(altered(data, split.fold.test[1:]), split)
    assert all(before[method].risks[0] == after[method].risks[0] for method in fitted)
    # The same goes for calibration, risk groups and the model of a competing event.
    days = np.array([400.0])
    for first, second in ((before[name].forecast, after[name].forecast) for name in with_chances):
        assert first.calibration == second.calibration
        assert 0 < first.chances(days)[0] == second.chances(days)[0]


@pytest.mark.slow
def test_the_verdict_is_rarely_wrong_and_finds_a_planted_effect():
    quick = {"methods": ["largest", "uwa", "vwa", "cosine"], "min_lesions": (1, 2), "repeats": 2}
    null = pd.concat(simulate(SCENARIOS["nothing predicts"], seed, **quick) for seed in range(40))
    planted = pd.concat(simulate(SCENARIOS["strong texture planted"], seed, **quick) for seed in (2, 5, 8, 11, 14))
    assert null.groupby("study")["beats_volume"].any().sum() <= 2
    assert null["delta_covered"].mean() >= 0.93
    assert planted.groupby("study")["beats_volume"].any().sum() >= 4


def test_small_subgroups_and_failed_fits_give_reasons_not_numbers():
    lesions, outcomes = make_tables(45, features=0, most_lesions=3)
    table = compare_methods(lesions, outcomes, methods=["largest", "cosine"], repeats=1).set_index(
        ["min_lesions", "method"]
    )
    assert "failed in 5 of 5 fits" in table.loc[(2, "cosine"), "reason"]
    assert "an estimate needs 20 and 10" in table.loc[(3, "largest"), "reason"]
    assert table["c_index"].isna().equals(table["reason"] != "")
    assert (1, "cosine") not in table.index


def test_a_labelled_method_is_paired_with_volume_on_its_own_patients():
    lesions, outcomes = make_tables(120, features=0, volume_effect=1)
    tiny = lesions["lesion"] != "T3"  # so that T3, where there is one, is all but the total
    has_lung = lesions["patient_id"].isin(lesions.loc[~tiny, "patient_id"])
    lesions.loc[tiny & has_lung, "original_shape_VoxelVolume"] = 1e-6
    outcomes["time"] = (
        1 / lesions.groupby("patient_id")["original_shape_VoxelVolume"].sum().to_numpy() * outcomes["time"] ** 0.3
    )
    options = {"labels": LABELS, "min_lesions": [1], "repeats": 1, "learner": "ridge_cox"}
    table = compare_methods(lesions, outcomes, methods=["lung"], **options).set_index("method")
    assert table.loc["lung", "n_patients"] == (~tiny).sum() < table.loc["total_volume", "n_patients"]
    assert table.loc["lung", "delta_volume"] == 0
    assert table.loc["lung", "c_index"] != table.loc["total_volume", "c_index"]


@pytest.mark.parametrize("learner", ["elastic_net_cox", "random_survival_forest"])
def test_other_learners_find_a_planted_effect(learner):
    table = compare_methods(
        *make_tables(400, texture_effect=1.5, seed=1),
        methods=["uwa"],
        min_lesions=[1],
        repeats=1,
        learner=learner,
        selection="geady",
    )
    assert table.loc[0, "c_index"] > 0.7
    assert table.loc[0, "beats_volume"]


def test_outcomes_that_cannot_be_used_are_named():
    lesions, outcomes = make_tables(30)
    with pytest.warns(UserWarning, match="SYN-00000 .no outcome"):
        table = compare_methods(lesions, outcomes[1:], methods=[], min_lesions=[1])
    assert set(table["n_patients"]) == {29}


@pytest.mark.slow
def test_a_site_held_out_from_a_sarcoma_shaped_study(tmp_path):
    lesions, outcomes = tables(240, texture_effect=1.5, seed=1)
    outcomes = outcomes.assign(centre=np.resize(["A", "B", "C"], 240), age=np.arange(240) % 37)

    def run(outcomes):
        spec = cohort(tmp_path, "c", lesions, outcomes, {"labels": LABELS}, covariates=["age"])
        holdout = {"column": "centre", "values": "c"}
        return analyse(
            tmp_path,
            cohorts={"c": spec},
            aggregation={"cohort": "c", "methods": ["lung", "vwa"], "repeats": 1, "min_lesions": 1, "holdout": holdout},
        )

    results = run(outcomes)
    held_out = results.tables["holdout"].set_index("method")
    assert (held_out.loc["vwa", "n_patients"], results.tables["aggregation"]["n_patients"].max()) == (80, 160)
    assert held_out.loc["vwa", "beats_volume"]
    assert [verdict.answer for verdict in verdicts(results).values()] == [
        "Yes",
        "Yes",
        "Yes",
        "Not tested",
        "Yes",
        "Not tested",
    ]
    assert b"Held-out set" in report_files(results)["report.html"]

    elsewhere = outcomes["centre"] == "C"
    scrambled = run(
        outcomes.assign(time=outcomes["time"].mask(elsewhere, np.arange(240.0)), event=outcomes["event"] | elsewhere)
    )
    assert scrambled.analyses[0].comparison.models == results.analyses[0].comparison.models
    pd.testing.assert_frame_equal(scrambled.tables["aggregation"], results.tables["aggregation"])
    assert verdicts(scrambled)["adds_to_size"] == verdicts(results)["adds_to_size"]
    assert verdicts(scrambled)["beats_volume"].answer == "In part"
    # Eighty patients with no signal show no gain, but are too few to rule one out.
    elsewhere = verdicts(scrambled)["holds_elsewhere"]
    low, high = elsewhere.contests[0].difference.gain.interval()
    assert low < 0 < 0.02 < high
    assert elsewhere.answer == "Not shown"


@pytest.mark.slow
def test_the_published_protocol_flatters_noise(tmp_path):
    spec = cohort(tmp_path, "c", *tables(110))
    results = analyse(
        tmp_path,
        cohorts={"c": spec},
        aggregation={"cohort": "c", "methods": ["largest", "vwa"], "repeats": 1, "published_protocol": True},
    )
    published = results.tables["published_protocol"]
    assert set(zip(published["outcomes"], published["scoring"], strict=True)) == {
        ("real", "in-sample"),
        ("shuffled", "in-sample"),
    }
    assert published["bootstrap_median"].min() > 0.62 > results.tables["aggregation"]["c_index"].max()
    assert published["ks_p_previous_subgroup"].notna().equals(published["min_lesions"] > 1)
    assert b"The published protocol (in-sample)" in report_files(results)["report.html"]


def test_counting_lesions_alone_does_not_earn_radiomics_a_yes(tmp_path):
    lesions, outcomes = tables(300)
    counts = lesions.groupby("patient_id").size().to_numpy()
    lesions["original_shape_VoxelVolume"] /= np.repeat(counts, counts)
    spec = cohort(tmp_path, "c", lesions, outcomes.assign(time=outcomes["time"] / 2.0**counts))
    aggregation = {"cohort": "c", "methods": "largest_plus_count", "repeats": 1, "min_lesions": 1}
    found = verdicts(analyse(tmp_path, cohorts={"c": spec}, aggregation=aggregation))
    assert [found[name].answer for name in ("adds_to_size", "beats_volume")] == ["Not shown", "No"]
    assert found["beats_volume"].contests[0].rival == "lesion_count"


@pytest.mark.parametrize(("effect", "flipped"), [(-0.1, False), (-1.5, True)])
def test_volume_keeps_its_direction_unless_clearly_protective(effect, flipped):
    lesions, outcomes = make_tables(100, volume_effect=effect, seed=1)
    patients = patients_of(lesions)
    risk = baseline("total_volume").fit(patients, Outcomes.of(outcomes)).risk(patients)
    assert np.corrcoef(risk, np.log(patients.total_volumes))[0, 1] == pytest.approx(-1 if flipped else 1)


@pytest.mark.parametrize("model", [{}, {"learner": "ridge_cox", "selection": "geady"}])
@pytest.mark.parametrize("effect", [0, 1.5])
def test_predicted_survival_spreads_as_far_as_new_patients_really_do(tmp_path, effect, model):
    spec = cohort(tmp_path, "c", *tables(400, texture_effect=effect, seed=1))
    aggregation = {"cohort": "c", "methods": "uwa", "repeats": 1, "min_lesions": 1} | model
    model = analyse(tmp_path, cohorts={"c": spec}, aggregation=aggregation).analyses[0].comparison.models["uwa"]
    lesions, outcomes = tables(4000, texture_effect=effect, seed=2)
    quarters = calibration(
        Predictions.of([model.forecast(patients_of(lesions), [""] * 4000)], None, Outcomes.of(outcomes))
    )
    assert (quarters["predicted"] - quarters["observed"]).abs().mean() < 0.04


def test_a_held_out_score_needs_enough_training_patients_with_the_label(tmp_path):
    lesions, outcomes = tables(120, most_lesions=1, texture_effect=1)
    lesions["lesion"] = np.where(np.arange(120) < 65, "lung", "liver")
    outcomes["part"] = np.where(np.arange(120) < 50, "test", "train")
    spec = cohort(tmp_path, "c", lesions, outcomes, {"labels": {"lung": "lung"}})
    aggregation = {"cohort": "c", "methods": ["lung", "vwa"], "repeats": 1, "min_lesions": 1}
    holdout = {"holdout": {"column": "part", "values": "test"}}
    table = analyse(tmp_path, cohorts={"c": spec}, aggregation=aggregation | holdout).tables["holdout"]
    reasons = table.set_index("method")["reason"]
    assert reasons[reasons != ""].to_dict() == {"lung": "too few training patients or events"}


def test_a_patient_with_no_features_is_listed(tmp_path):
    lesions, outcomes = tables(60, most_lesions=1, texture_effect=1)
    lesions.iloc[0, 3:] = np.nan
    aggregation = {"cohort": "c", "methods": "largest", "repeats": 1, "min_lesions": 1}
    results = analyse(tmp_path, cohorts={"c": cohort(tmp_path, "c", lesions, outcomes)}, aggregation=aggregation)
    assert results.exclusions[["patient_id", "stage"]].to_numpy().tolist() == [["PSYN-00000", "extraction"]]
    assert sorted(results.tables["risks"].query("model == 'main'")["patient_id"]) == outcomes["patient_id"][1:].tolist()


def test_patients_csv_shows_how_the_sheet_was_read(tmp_path):
    lesions, outcomes = tables(30)
    spec = cohort(tmp_path, "c", lesions, outcomes.assign(time=outcomes["time"] / 7), time_unit="weeks")
    found = analyse(tmp_path, cohorts={"c": spec}).tables["patients"]
    volumes = lesions.groupby("patient_id")["original_shape_VoxelVolume"]
    assert found[["cohort", "endpoint"]].drop_duplicates().to_numpy().tolist() == [["c", "survival"]]
    assert found["patient_id"].tolist() == outcomes["patient_id"].tolist()
    expected = np.column_stack([outcomes["time"], outcomes["event"], volumes.size(), volumes.sum()])
    np.testing.assert_allclose(found[["time_days", "event", "lesions", "total_volume_mm3"]].astype(float), expected)


def test_a_cosine_model_does_not_score_a_patient_whose_features_are_missing(tmp_path):
    lesions, outcomes = tables(80, texture_effect=1)
    aggregation = {"cohort": "c", "methods": "cosine_all", "repeats": 1, "min_lesions": 2}
    results = analyse(tmp_path, cohorts={"c": cohort(tmp_path, "c", lesions, outcomes)}, aggregation=aggregation)
    first, second = lesions.loc[lesions["lesion"] == "T2", "patient_id"][:2]
    lesions.loc[lesions["patient_id"] == first, lesions.columns[4:]] = np.nan
    model = results.analyses[0].comparison.models["cosine_all-min2"]
    _, unscored = score_patients(model, patients_of(lesions), np.full(80, ""))
    assert unscored[first].startswith("no value for")
    assert second not in unscored

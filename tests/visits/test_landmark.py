"""Does change predict the outcome? On I-SPY2, and on synthetic trials whose answer is known."""

import numpy as np
import pandas as pd
import pytest
from sksurv.metrics import concordance_index_censored

import lesionwise
from benchmarks.landmark import VISITS, trial
from lesionwise.errors import InputError
from lesionwise.synthetic.cohort import write_cohort
from tests.command import run_here, write_study
from tests.tabular import NAMES, cohort, tables

pytestmark = pytest.mark.filterwarnings("ignore:.*exclusion", "ignore:.*are not recorded", "ignore:.*synthetic data")
AT = {"visits": VISITS, "landmark": "week8"}
QUICK = {"methods": ["vwa"], "repeats": 1, "min_lesions": 1}
LANDMARK_DAY = 77


def synthetic(patients=200, seed=0, prefix="P", **effects):
    return trial(tables(patients, prefix, seed=seed)[0], np.random.default_rng(seed), driver=NAMES[0], **effects)


def cohort_with_visits(folder, name, lesions, outcomes, **clinical):
    spec = cohort(folder, name, lesions, outcomes, {"visits": VISITS}, **clinical)
    spec["source"]["day"] = "day"
    return spec


@pytest.mark.slow
def test_ispy2(shared, tmp_path):
    folder = shared / "data" / "visits"
    pd.read_csv(folder / "ispy2_visits.csv")[["patient_id", "visit", "volume_ml"]].to_csv(
        tmp_path / "sizes.csv", index=False
    )
    source = {"features": "sizes.csv", "patient": "patient_id", "visit": "visit"}
    trial = {
        "source": source | {"volume": {"column": "volume_ml", "unit": "ml"}},
        "visits": ["T0", "T1", "T2", "T3"],
        "clinical": {"table": folder / "ispy2_clinical.csv", "patient": "Patient_ID", "outcome": "pCR"},
    }
    study = write_study(
        tmp_path / "ispy2.yaml", cohorts={"trial": trial}, aggregation={"cohort": "trial", "landmark": "T1"}
    )
    run = run_here(study, tmp_path / "out")
    areas = run.table("aggregation").query("min_lesions == 1").set_index("method")["c_index"]
    assert areas[["total_volume", "later_volume", "volume_change"]].tolist() == pytest.approx(
        [0.517, 0.626, 0.694], abs=0.02
    )
    answers = run.table("verdicts").set_index("question")["verdict"]
    assert answers["change_adds_to_baseline"] == "Yes"
    assert answers["adds_to_size"] == "Not tested"


def test_time_runs_from_the_landmark_among_those_still_at_risk():
    lesions, outcomes = synthetic()
    outcomes["baseline_offset"] = np.resize([0, 30], len(outcomes))
    sums = lesions.pivot_table("original_shape_VoxelVolume", "patient_id", lesions["day"] > 0, "sum").dropna()
    known = outcomes.set_index("patient_id").loc[sums.index]
    known = known.assign(time=known["time"] - known["baseline_offset"] - LANDMARK_DAY).query("time > 0")
    assert len(known) < len(sums) < len(outcomes)
    expected = concordance_index_censored(known["event"] == 1, known["time"], (sums[True] / sums[False])[known.index])[
        0
    ]
    row = lesionwise.compare_methods(lesions, outcomes, **AT, **QUICK).set_index("method").loc["volume_change"]
    assert row["n_patients"] == len(known)
    assert row["c_index"] == pytest.approx(expected, abs=0.01)  # ours is pooled over folds


def test_the_change_in_size_is_not_credited_to_radiomics_and_a_change_in_texture_is():
    by_size, by_texture = synthetic(300), synthetic(300, texture=0.8)
    assert lesionwise.added_value(*by_size, of="change", **AT).p_value < 0.01
    assert lesionwise.added_value(*by_size, **AT).p_value > 0.05
    assert lesionwise.added_value(*by_texture, **AT).p_value < 0.01


def test_what_comes_after_the_landmark_changes_nothing():
    lesions, outcomes = synthetic()
    long_lived = lesions["patient_id"].isin(outcomes.query("time > 400")["patient_id"])
    later = lesions[long_lived & (lesions["day"] > 0)].assign(day=200, original_shape_VoxelVolume=1e6)
    visits = VISITS | {"week28": {"day": 200, "within": 30}}
    with_later = lesionwise.fit(pd.concat([lesions, later]), outcomes, visits=visits, landmark="week8")
    assert with_later.model == lesionwise.fit(lesions, outcomes, **AT).model


def test_the_outcomes_clock_starts_at_the_baseline_whatever_its_day():
    lesions, outcomes = synthetic()
    shifted = {name: own | {"day": own["day"] - 28} for name, own in VISITS.items()}
    screened = lesionwise.fit(lesions.assign(day=lesions["day"] - 28), outcomes, visits=shifted, landmark="week8")
    assert screened.model == lesionwise.fit(lesions, outcomes, **AT).model


@pytest.mark.filterwarnings("ignore:Chances run from")
def test_predict_scores_a_complete_responder_and_no_scan_from_after_the_landmark():
    lesions, outcomes = synthetic()
    model = lesionwise.fit(lesions, outcomes, **AT)
    patient = lesions[lesions["patient_id"] == lesions.query("day > 0")["patient_id"].iloc[0]]
    cleared = patient.assign(original_shape_VoxelVolume=patient["original_shape_VoxelVolume"] * (patient["day"] == 0))
    assert len(lesionwise.predict(model, cleared)[0]) == 1
    late = patient.assign(visit=np.where(patient["day"] > 0, "week8", "baseline"), day=300 * (patient["day"] > 0))
    assert "after the landmark" in lesionwise.predict(model, late)[1].popitem()[1]


@pytest.mark.slow
def test_the_primarys_own_change_is_not_credited_to_radiomics():
    p_values = []
    for seed in range(8):
        rng, baseline = np.random.default_rng(seed), tables(250, seed=seed)[0]
        growth, later = rng.normal(0, 0.7, len(baseline)), baseline.copy()
        later[["original_shape_VoxelVolume", *NAMES[:5]]] *= np.exp(growth)[:, np.newaxis]
        later[NAMES[:5]] = baseline[NAMES[:5]] + growth[:, np.newaxis]
        time = 80 + 500 * rng.exponential(size=250) * np.exp(-1.2 * growth[baseline["lesion"] == "T1"])
        outcomes = pd.DataFrame({"patient_id": baseline["patient_id"].unique(), "time": time, "event": 1})
        lesions = pd.concat([baseline.assign(day=0), later.assign(day=56)])
        p_values.append(
            lesionwise.added_value(lesions, outcomes, method="primary", labels={"primary": "T1"}, **AT).p_value
        )
    assert np.sum(np.less(p_values, 0.05)) <= 2


def test_with_no_landmark_the_baseline_is_modelled():
    lesions, outcomes = synthetic()
    baseline = lesions[lesions["day"] == 0].drop(columns="day")
    assert lesionwise.fit(lesions, outcomes, visits=VISITS).model == lesionwise.fit(baseline, outcomes).model


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model knows the sites", "ignore:Chances run from")
def test_sites_a_validation_cohort_and_predict_work_at_the_landmark(tmp_path):
    (lesions, outcomes), other = synthetic(texture=1.2), synthetic(seed=1, prefix="Q", texture=1.2)
    outcomes["centre"] = np.resize(["A", "B"], len(outcomes))
    cohorts = {
        "train": cohort_with_visits(tmp_path, "train", lesions, outcomes, site="centre"),
        "other": cohort_with_visits(tmp_path, "other", *other),
    }
    aggregation = {"cohort": "train", "landmark": "week8", "validate": ["other"]} | QUICK
    run = run_here(write_study(tmp_path / "study.yaml", cohorts=cohorts, aggregation=aggregation), tmp_path / "out")
    answers = run.table("verdicts").set_index("question")["verdict"]
    assert answers["adds_to_size"] == answers["holds_elsewhere"] == "Yes"
    assert set(run.table("sites")["site"]) == {"A", "B"}
    assert "goes most steadily with a rise in" in run.report
    assert run.table("drivers").set_index("feature").loc["log_volume_change", "time"] == "change"
    assert run.exclusions["reason"].str.contains("the event came on or before the landmark").any()

    model = lesionwise.load_model(run.folder / "models" / "main.json")
    assert model.model == lesionwise.fit(lesions, outcomes, site="centre", **AT).model
    in_study = run.table("validation").set_index("method").loc[model.model.method]
    assert lesionwise.validate(model, *other)["c_index"][0] == pytest.approx(in_study["c_index"])
    scores, not_scored = lesionwise.predict(model, other[0])
    assert set(scores["patient_id"]) == set(other[0].query("day > 0")["patient_id"])
    assert set(not_scored.values()) == {"there is no scan of the landmark visit, week8"}


@pytest.mark.slow
def test_scans_get_the_shuffled_control_and_are_scored_by_the_command(tmp_path, lesionwise):
    study = write_cohort(tmp_path, 32, broken=0, followed=32)
    (tmp_path / "few.yaml").write_text("featureClass: {shape: [VoxelVolume], glcm: [Contrast, Correlation, Idm]}")
    text = study.read_text().replace("geady", "few.yaml").replace("signature:\n  train: demo\n", "")
    study.write_text(text + "  landmark: week8\n  methods: [vwa]\n  min_lesions: 1\n  repeats: 1\n")
    run = lesionwise.run(study, tmp_path.parent / "landmark-out")
    assert run.table("verdicts").set_index("question")["verdict"]["beats_shuffled"] != "Not tested"
    for name, source in (("scans", tmp_path), ("table", run.folder / "lesions.parquet")):
        lesionwise("predict", run.folder / "models" / "main.json", source, "--out", tmp_path.parent / f"{name}.csv")
    from_scans, from_table = (pd.read_csv(tmp_path.parent / f"{name}.csv") for name in ("scans", "table"))
    assert len(from_scans) > 25
    np.testing.assert_allclose(from_scans["risk"], from_table["risk"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (AT | {"landmark": "week9"}, "the landmark is 'week9', and the follow-up visits are 'week8'"),
        (AT | {"landmark": "baseline"}, "the follow-up visits are 'week8'"),
        ({"visits": {"baseline": {"day": 0}, "week8": {"day": 56}}, "landmark": "week8"}, "needs `day` and `within`"),
    ],
)
def test_a_landmark_that_cannot_work_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        lesionwise.fit(*synthetic(60), **keys)

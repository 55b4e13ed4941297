"""The same awkward synthetic tables through every way in give the same patients and numbers, or the same refusal."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import lesionwise
from lesionwise.errors import InputError
from lesionwise.flows.predict import PredictOptions, score_input
from tests.tabular import NAMES, analyse, cohort, tables, verdicts

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VOLUME, FEATURE = "original_shape_VoxelVolume", NAMES[0]
SETTINGS = "diagnostics_Configuration_Settings"


def clean(prefix, seed):
    lesions, outcomes = tables(70, prefix, texture_effect=1, most_lesions=3, seed=seed)
    rng = np.random.default_rng(seed)
    outcomes = outcomes.assign(age=rng.normal(60, 9, 70).round(), sex=rng.choice(["Male", "Female"], 70))
    return lesions.assign(modality="CT", **{SETTINGS: "{'binWidth': 25}"}), outcomes


def of_first(lesions, count):
    return lesions["patient_id"].isin(lesions["patient_id"].unique()[:count])


def shuffled_and_respelt(lesions, outcomes):
    outcomes = outcomes.assign(patient_id=outcomes["patient_id"].str.lower() + " ")
    outcomes.loc[::3, "sex"] = outcomes["sex"].str.upper()
    return lesions.sample(frac=1, random_state=0), pd.concat([outcomes, outcomes[:2]]).sample(frac=1, random_state=0)


def under_two_ids(lesions, outcomes):
    twins = lesions[of_first(lesions, 9)], outcomes[:9]
    return [
        pd.concat([table, twin.assign(patient_id=twin["patient_id"] + "x")])
        for table, twin in zip((lesions, outcomes), twins, strict=True)
    ]


def some_mr(lesions, outcomes):
    return lesions.assign(modality=np.where(of_first(lesions, 8), "MR", "CT")), outcomes


def some_with_other_settings(lesions, outcomes):
    return lesions.assign(**{SETTINGS: lesions[SETTINGS].mask(of_first(lesions, 4), "{'binWidth': 10}")}), outcomes


def gaps_in_lesions(lesions, outcomes):
    patient = lesions.groupby("patient_id").ngroup()
    lesions.loc[patient == 0, NAMES] = np.nan
    lesions.loc[patient == 1, VOLUME] = np.nan
    lesions.loc[patient == 2, VOLUME] = 0
    lesions.loc[patient > 4, NAMES[5]] = np.nan
    lesions.loc[patient % 5 == 0, FEATURE] = np.nan
    return lesions, outcomes


def gaps_unknown_to_training(lesions, outcomes):
    return lesions.assign(**{FEATURE: lesions[FEATURE].mask(of_first(lesions, 6))}), outcomes


def gaps_in_outcomes(lesions, outcomes):
    outcomes.loc[3, "time"] = outcomes.loc[10:14, "age"] = outcomes.loc[20:22, "sex"] = np.nan
    return lesions, outcomes[2:]


# With how many of the 70 patients, and any twins, are left in a model.
AWKWARD = {
    shuffled_and_respelt: 70,
    under_two_ids: 70,
    some_mr: 62,
    some_with_other_settings: 66,
    gaps_in_lesions: 67,
    gaps_in_outcomes: 67,
}


def by_study(folder, training, other):
    cohorts = {
        name: cohort(folder, name, *pair, covariates=["age", "sex"]) for name, pair in (("a", training), ("b", other))
    }
    aggregation = {"cohort": "a", "validate": "b", "methods": ["weighted_mean"], "min_lesions": 1, "repeats": 1}
    return analyse(folder, cohorts=cohorts, aggregation=aggregation)


def by_command(folder, model, lesions, outcomes):
    lesions.to_csv(folder / "new.csv", index=False)
    outcomes.to_csv(folder / "new-clinical.csv", index=False)
    options = PredictOptions(str(folder / "new.csv"), clinical=str(folder / "new-clinical.csv"))
    score_input(str(model), options, str(folder / "scores.csv"))
    return pd.read_csv(folder / "scores.csv", keep_default_na=False).set_index("patient_id")


@pytest.mark.parametrize(
    ("in_training", "spoil"),
    [(True, spoil) for spoil in AWKWARD] + [(False, gaps_unknown_to_training), (False, gaps_in_outcomes)],
)
def test_the_same_patients_and_numbers(tmp_path, in_training, spoil):
    training, other = spoil(*clean("a", 1)) if in_training else clean("a", 1), spoil(*clean("b", 2))
    results, covariates = by_study(tmp_path, training, other), {"covariates": ["age", "sex"]}
    admitted = results.cohorts["a"].clinical.ids
    assert len(admitted) == (AWKWARD[spoil] if in_training else 70)
    assert set(admitted) <= set(lesionwise.aggregate(training[0], "vwa").index)

    assert lesionwise.added_value(*training) == verdicts(results)["adds_to_size"].test
    assert lesionwise.added_value(*training, **covariates) == verdicts(results)["adds_to_clinical"].test
    table = lesionwise.compare_methods(*training, methods=["weighted_mean"], min_lesions=[1], repeats=1, **covariates)
    pd.testing.assert_frame_equal(table, results.tables["aggregation"][table.columns], rtol=1e-9)
    assert {row["patient_id"] for row in table.attrs["exclusions"]} == set(
        results.exclusions.query("cohort == 'a' and stage != 'model'")["patient_id"]
    )

    name, model = "clinical_plus_radiomics", lesionwise.fit(*training, **covariates)
    (tmp_path / "model.json").write_bytes(results.files()[f"models/{name}.json"])
    in_study = results.tables["validation"].set_index("method").loc[name]
    risks = results.tables["risks"].query("cohort == 'b' and model == @name").set_index("patient_id")["risk"]
    commanded = by_command(tmp_path, tmp_path / "model.json", *other)
    for either in (model, lesionwise.load_model(tmp_path / "model.json")):
        validated = lesionwise.validate(either, *other).iloc[0]
        for column in ("n_patients", "n_events", "c_index", "ci_low", "delta_volume"):
            assert validated[column] == pytest.approx(in_study[column], abs=1e-9)
        scores = lesionwise.predict(either, other[0], clinical=other[1])[0].set_index("patient_id")
        pd.testing.assert_frame_equal(scores, commanded, check_dtype=False, check_index_type=False, atol=1e-9)
        np.testing.assert_allclose(scores["risk"][risks.index], risks, atol=1e-9)


def twice(lesions, outcomes):
    return pd.concat([lesions, lesions[:1].assign(**{VOLUME: 5.0, FEATURE: 1.0})]), outcomes


REFUSED = [
    (twice, "a lesion is listed twice", "lesions"),
    (lambda a, b: (a.assign(patient_id=a["patient_id"].mask(a.index == 4)), b), "no patient ID", "lesions"),
    (lambda a, b: (a.assign(cohort=a["lesion"]), b), "an ID is in several cohorts", "lesions"),
    (lambda a, b: (a.assign(**{FEATURE: "high"}), b), "not a number", "lesions"),
    (lambda a, b: (a, pd.concat([b, b[:1].assign(age=1.0)])), "listed twice with different values", "clinical"),
    (lambda a, b: (a, b.assign(patient_id="x" + b["patient_id"])), "no patient ID in .* matches", "clinical"),
    (lambda a, b: (a, b.assign(time=b["time"].mask(b.index == 0, -1))), "a negative time", "outcomes"),
    (lambda a, b: (a, b.assign(time=b["time"].where(b["event"]))), "would bias every result", "outcomes"),
]


@pytest.fixture(scope="module")
def model():
    return lesionwise.fit(*clean("b", 2), covariates=["age", "sex"])


@pytest.mark.parametrize(("spoil", "message", "part"), REFUSED)
def test_the_same_refusal(tmp_path, model, spoil, message, part):
    lesions, outcomes = spoil(*clean("a", 1))
    model.save(tmp_path / "model.json")
    calls = (lesionwise.added_value, lesionwise.fit, lesionwise.compare_methods)
    ways = [lambda call=call: call(lesions, outcomes, covariates=["age", "sex"]) for call in calls]
    ways += [
        lambda: by_study(tmp_path, (lesions, outcomes), clean("b", 2)),
        lambda: lesionwise.validate(model, lesions, outcomes),
    ]
    if part != "outcomes":
        ways += [
            lambda: lesionwise.predict(model, lesions, clinical=outcomes),
            lambda: by_command(tmp_path, tmp_path / "model.json", lesions, outcomes),
        ]
    if part == "lesions":
        ways.append(lambda: lesionwise.aggregate(lesions, "vwa"))
    for way in ways:
        with pytest.raises(InputError, match=message):
            way()


def test_other_settings_are_refused_and_unknown_ones_are_told_of(tmp_path, model):
    lesions, outcomes = clean("a", 1)
    other, message = lesions.assign(**{SETTINGS: "{'binWidth': 10}"}), "binWidth is 10, not 25"
    model.save(tmp_path / "model.json")
    with pytest.raises(InputError, match=message):
        lesionwise.predict(model, other, clinical=outcomes)
    with pytest.raises(InputError, match=message):
        lesionwise.validate(model, other, outcomes)
    with pytest.raises(InputError, match=message):
        by_command(tmp_path, tmp_path / "model.json", other, outcomes)
    verdict = verdicts(by_study(tmp_path, clean("b", 2), (other, outcomes)))["holds_elsewhere"]
    assert verdict.answer == "Not tested"
    assert message in verdict.reason
    with pytest.warns(UserWarning, match="settings of this table are not recorded"):
        lesionwise.predict(model, lesions.drop(columns=SETTINGS), clinical=outcomes)
    with warnings.catch_warnings(action="error"):
        lesionwise.predict(model, lesions, clinical=outcomes)


def test_training_patients_are_known_under_other_ids_and_after_rounding(tmp_path, model):
    lesions, outcomes = (table.assign(patient_id="again-" + table["patient_id"]) for table in clean("b", 2))
    lesions[NAMES] = lesions[NAMES].map(lambda value: float(f"{value:.7g}"))
    with pytest.raises(InputError, match="those of a training patient"):
        lesionwise.validate(model, lesions, outcomes)
    verdict = verdicts(by_study(tmp_path, clean("b", 2), (lesions, outcomes)))["holds_elsewhere"]
    assert verdict.answer == "Not tested"

    new = clean("a", 1)
    mixed = lesionwise.validate(model, *(pd.concat(pair) for pair in zip(new, (lesions, outcomes), strict=True)))
    pd.testing.assert_frame_equal(mixed, lesionwise.validate(model, *new))
    assert set(mixed.attrs["not_scored"]) == set(outcomes["patient_id"])
    assert "SYN" not in json.dumps(model.model_dump(mode="json"))


def test_a_models_rois_hold_by_every_way(tmp_path):
    keys = cohort(tmp_path, "a", *clean("a", 1), rules={"rois": "T1"}, covariates=["age"])
    results = analyse(
        tmp_path, cohorts={"a": keys}, aggregation={"cohort": "a", "methods": [], "min_lesions": 1, "repeats": 1}
    )
    (tmp_path / "model.json").write_bytes(results.files()["models/clinical_plus_radiomics.json"])
    model, (lesions, outcomes) = lesionwise.load_model(tmp_path / "model.json"), clean("b", 2)
    right, _ = lesionwise.predict(model, lesions.query("lesion == 'T1'"), clinical=outcomes)
    pd.testing.assert_frame_equal(lesionwise.predict(model, lesions, clinical=outcomes)[0], right)
    np.testing.assert_allclose(by_command(tmp_path, tmp_path / "model.json", lesions, outcomes)["risk"], right["risk"])
    renamed = lesions.assign(lesion="GTV-" + lesions["lesion"])
    pd.testing.assert_frame_equal(lesionwise.predict(model, renamed, clinical=outcomes, rois="GTV-T1")[0], right)


def test_a_models_own_lesion_column_is_looked_for_by_every_way(tmp_path):
    lesions, outcomes = clean("a", 1)
    keys = cohort(tmp_path, "a", lesions.rename(columns={"lesion": "ROI_label"}), outcomes, {"rois": "T1"})
    keys["source"]["lesion"] = "ROI_label"
    aggregation = {"cohort": "a", "methods": [], "min_lesions": 1, "repeats": 1}
    results = analyse(tmp_path, cohorts={"a": keys}, aggregation=aggregation)
    (tmp_path / "model.json").write_bytes(results.files()["models/main.json"])
    model, (lesions, _) = lesionwise.load_model(tmp_path / "model.json"), clean("b", 2)
    right, _ = lesionwise.predict(model, lesions.query("lesion == 'T1'"))
    pd.testing.assert_frame_equal(lesionwise.predict(model, lesions.rename(columns={"lesion": "ROI_label"}))[0], right)
    with pytest.raises(InputError, match="a patient has several rows"):
        lesionwise.predict(model, lesions.drop(columns="lesion"))


def test_a_table_needs_no_lesion_column_if_the_model_takes_every_lesion(tmp_path, model):
    lesions, outcomes = clean("a", 1)
    model.save(tmp_path / "model.json")
    commanded = by_command(tmp_path, tmp_path / "model.json", lesions.drop(columns="lesion"), outcomes)
    np.testing.assert_allclose(commanded["risk"], lesionwise.predict(model, lesions, clinical=outcomes)[0]["risk"])

"""`added_value`, `fit` and `validate`, with the user's own features, functions and estimators."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sksurv.ensemble import GradientBoostingSurvivalAnalysis
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored

import lesionwise
from lesionwise.errors import InputError
from lesionwise.stats.curves import event_curve
from lesionwise.stats.outcomes import Outcomes
from lesionwise.synthetic.tables import make_tables

OWN = {"features": r"deep_\d+", "volume": "size"}
QUICK = {"min_lesions": [1], "repeats": 1}


def deep_tables(patients, seed):
    """Synthetic, with no PyRadiomics name. Survival follows each patient's highest `deep_2`."""
    rng = np.random.default_rng(seed)
    owners = np.repeat(np.arange(patients), rng.integers(2, 6, patients))
    lesions = pd.DataFrame(rng.normal(size=(len(owners), 6))).add_prefix("deep_")
    lesions = lesions.assign(
        patient_id=[f"S{seed}-{owner:03}" for owner in owners], size=rng.lognormal(8, 1, len(owners))
    )
    highest = lesions.groupby("patient_id")["deep_2"].max()
    death, end = 4000 * rng.exponential(size=patients) * np.exp(-2 * highest.to_numpy()), rng.uniform(0, 3000, patients)
    return lesions, pd.DataFrame({"patient_id": highest.index, "time": np.minimum(death, end), "event": death <= end})


def max(lesions):
    return lesions.max()


def boosting():
    return GradientBoostingSurvivalAnalysis(n_estimators=30, max_depth=1, learning_rate=0.3)


@pytest.mark.slow
def test_a_signal_in_the_highest_lesion_is_found_by_a_function_and_by_boosting():
    lesions, outcomes = deep_tables(200, 0)
    for learner in ("rank_ridge", boosting()):
        table = lesionwise.compare_methods(
            lesions, outcomes, methods=[max, "smallest"], learner=learner, **QUICK, **OWN
        )
        table = table.set_index("method")
        assert table.loc["max", "beats_volume"]
        assert table.loc["max", "c_index"] > table.loc["smallest", "c_index"] + 0.1
    assert lesionwise.added_value(lesions, outcomes, method=max, **OWN).p_value < 0.001


def test_a_function_gives_what_the_built_in_method_does():
    lesions, outcomes = deep_tables(60, 0)
    pd.testing.assert_frame_equal(
        lesionwise.aggregate(lesions, max, **OWN), lesionwise.aggregate(lesions, "max", **OWN)
    )
    expected = lesions.groupby("patient_id")["deep_2"].max()
    np.testing.assert_array_equal(lesionwise.aggregate(lesions, "max", **OWN)["deep_2"], expected)
    own, built_in = (
        lesionwise.compare_methods(lesions, outcomes, methods=[way], **QUICK, **OWN) for way in (max, "max")
    )
    pd.testing.assert_frame_equal(own, built_in)


def test_an_estimator_sees_only_training_patients():
    seen = []

    class Spy(CoxPHSurvivalAnalysis):
        def fit(self, values, outcomes):
            seen.append((len(values), np.abs(values.mean(axis=0)).max()))
            return super().fit(values, outcomes)

    lesionwise.compare_methods(*deep_tables(100, 0), methods=[max], learner=(spy := Spy()), **QUICK, **OWN)
    assert [count for count, _ in seen] == [80] * 5
    assert np.max([mean for _, mean in seen]) < 1e-12  # so they were standardised among themselves
    assert not hasattr(spy, "coef_")


@pytest.mark.parametrize("options", [{"method": max}, {"method": "max", "learner": boosting()}])
def test_a_model_that_is_not_json_says_so_and_still_scores(options, tmp_path):
    model = lesionwise.fit(*deep_tables(150, 0), **options, **OWN)
    with pytest.raises(InputError, match="cannot be written as JSON"):
        model.save(tmp_path / "model.json")
    lesions, outcomes = deep_tables(100, 1)
    lesions.loc[lesions["patient_id"] == "S1-000", "deep_2"] = np.nan
    scores, not_scored = lesionwise.predict(model, lesions)
    assert (len(scores), not_scored) == (99, {"S1-000": "no value for 'deep_2'"})
    assert lesionwise.validate(model, lesions, outcomes).loc[0, "c_index"] > 0.7


def _by_count(lesions):
    return lesions["deep_0"].reset_index(drop=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": [_by_count]}, "'_by_count' returns different columns for patients 'S0-0..' and"),
        ({"methods": [len]}, "must return a Series of numbers, and for 'S0-0..' gave a value of type int"),
        ({"methods": [lambda lesions: lesions["absent"]]}, "failed for patient 'S0-0..': KeyError"),
        ({"methods": [max, "max"]}, "two methods would go by the name 'max'"),
        ({"learner": CoxPHSurvivalAnalysis}, "an instance of a scikit-survival estimator"),
        ({"features": "deep"}, "no column of the lesion table matches 'deep' as a whole"),
        ({"features": "("}, "not a regular expression"),
        ({"volume": None}, "in Python with `volume=`"),
        ({"volume": "absent"}, "no column named 'absent'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        lesionwise.compare_methods(*deep_tables(40, 0), **QUICK | OWN | options)


def test_a_pattern_may_not_take_in_the_outcome():
    lesions, outcomes = deep_tables(40, 0)
    with pytest.raises(InputError, match="takes in 'time', 'event'"):
        lesionwise.fit(lesions.merge(outcomes), outcomes, features=".*", volume="size")


def test_a_saved_model_is_validated_as_scikit_survival_scores_it(tmp_path):
    lesionwise.fit(*make_tables(150, texture_effect=1, seed=1), labels={"primary": "T1"}).save(tmp_path / "main.json")
    model = lesionwise.load_model(tmp_path / "main.json")
    lesions, outcomes = make_tables(120, texture_effect=1, seed=2)
    table = lesionwise.validate(model, lesions, outcomes.sample(frac=1, random_state=0)).set_index("method")
    volumes = lesions.set_index("patient_id")["original_shape_VoxelVolume"]
    risks = {
        "weighted_mean": lesionwise.predict(model, lesions)[0]["risk"],
        "total_volume": volumes.groupby(level=0).sum(),
        "primary_volume": volumes.groupby(level=0).first(),
        "lesion_count": volumes.groupby(level=0).size(),
    }
    expected = {
        name: concordance_index_censored(outcomes["event"], outcomes["time"], risk)[0] for name, risk in risks.items()
    }
    assert table["c_index"].mask(table["reversed"], 1 - table["c_index"]).to_dict() == pytest.approx(expected)
    assert table["reversed"].tolist() == [c_index < 0.5 for c_index in expected.values()]
    assert table["beats_volume"].tolist() == [True, False, False, False]


def test_covariates_are_allowed_for_and_travel_with_the_model():
    lesions, outcomes = make_tables(200, seed=4)
    age = 60 + 10 * lesionwise.aggregate(lesions, "weighted_mean").iloc[:, 1].to_numpy()
    outcomes = outcomes.assign(age=age, time=outcomes["time"] * np.exp((60 - age) / 10), sex=["f", "m"] * 100)
    assert lesionwise.added_value(lesions, outcomes).p_value < 0.001
    assert lesionwise.added_value(lesions, outcomes, covariates=["age"]).p_value > 0.05

    model = lesionwise.fit(lesions, outcomes, covariates=["age", "sex"])
    scores, _ = lesionwise.predict(model, lesions, clinical=outcomes)
    respelt = outcomes.assign(sex=["X", *outcomes["sex"].str.upper()[1:]])
    again, not_scored = lesionwise.predict(model, lesions.merge(respelt))
    np.testing.assert_array_equal(again["risk"], scores["risk"][1:])
    assert not_scored == {"SYN-00000": "its 'sex' is 'X', and the model knows 'f', 'm'"}
    with pytest.raises(InputError, match="needs the covariates 'age', 'sex'"):
        lesionwise.predict(model, lesions)


def test_a_yes_or_no_gives_an_auc_and_a_probability():
    def answered(seed):
        lesions, outcomes = make_tables(400, texture_effect=1.5, seed=seed)
        return lesions, outcomes[["patient_id"]].assign(outcome=outcomes["event"])

    model = lesionwise.fit(*answered(1))
    lesions, outcomes = answered(2)
    scores, _ = lesionwise.predict(model, lesions)
    auc = roc_auc_score(outcomes["outcome"], scores["probability"])
    assert lesionwise.validate(model, lesions, outcomes).loc[0, "c_index"] == pytest.approx(auc, abs=1e-3)
    assert auc > 0.75
    learned_from, answers = answered(1)
    assert lesionwise.predict(model, learned_from)[0]["probability"].mean() == pytest.approx(answers["outcome"].mean())
    with pytest.raises(InputError, match="one is a yes or no and the other a time"):
        lesionwise.validate(model, *make_tables(50))


def test_predicted_incidence_allows_for_the_competing_event():
    lesions, outcomes = make_tables(1500, texture_effect=1, seed=1)
    other = np.random.default_rng(0).exponential(500, 1500)
    competing = other < outcomes["time"]
    outcomes = outcomes.assign(time=np.minimum(other, outcomes["time"]), event=outcomes["event"] & ~competing)
    ignoring, _ = lesionwise.predict(lesionwise.fit(lesions, outcomes), lesions)
    outcomes["competing"] = competing
    scores, _ = lesionwise.predict(lesionwise.fit(lesions, outcomes), lesions)
    observed = event_curve(Outcomes.of(outcomes))["chance"]
    for years in (1, 2, 3):
        assert scores[f"incidence_{years}y"].mean() == pytest.approx(observed.asof(365.25 * years), abs=0.015)
    assert 1 - ignoring["survival_3y"].mean() > observed.asof(365.25 * 3) + 0.2
    np.testing.assert_array_equal(scores["risk"], ignoring["risk"])


def test_a_rare_category_with_no_event_is_not_made_immortal():
    lesions, outcomes = make_tables(150)
    rare = outcomes[~outcomes["event"]].nlargest(3, "time").index
    outcomes["histology"] = np.where(outcomes.index.isin(rare), "rare", "usual")
    scores, _ = lesionwise.predict(
        lesionwise.fit(lesions, outcomes, covariates="histology"), lesions, clinical=outcomes
    )
    assert scores["survival_3y"].median() < scores["survival_3y"][rare].max() < 0.9


def test_rows_that_a_merge_has_doubled_are_refused():
    lesions, outcomes = make_tables(40)
    with pytest.raises(InputError, match=r"listed twice: row 1 .'SYN-00000'"):
        lesionwise.fit(pd.concat([lesions, lesions[:1]]), outcomes)


def test_outcomes_are_read_from_a_sheet_as_a_study_reads_them(tmp_path):
    (tmp_path / "sheet.csv").write_text("ID;OS;Status;Age\nA;12;Dead;50\nB;24;alive;\nC;;Alive;70\n\nOS is in months\n")
    keys = {"patient": "id", "time": "OS", "time_unit": "months", "event": "Status", "event_values": "Dead"}
    expected = {"patient_id": ["A", "B"], "time": [365.25, 730.5], "event": [1.0, 0], "Age": [50, np.nan]}
    pd.testing.assert_frame_equal(
        lesionwise.read_outcomes(tmp_path / "sheet.csv", covariates="Age", **keys), pd.DataFrame(expected)
    )

"""Scoring new patients, on synthetic tables and scans."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.svm import FastSurvivalSVM

import lesionwise
from lesionwise.errors import InputError
from lesionwise.features.parameters import load_parameters
from lesionwise.features.recipe import Recipe, read_recipe
from lesionwise.flows.predict import PredictOptions, score_input
from lesionwise.study import RoiRules
from tests.phantoms import box, write_patient
from tests.tabular import NAMES, analyse, cohort, tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_a_model_scores_its_own_patients_and_says_what_it_filled():
    lesions, outcomes = tables(100, most_lesions=1, texture_effect=1)
    lesions.loc[2:, NAMES[0]] = lesions.loc[:9, NAMES[1]] = np.nan
    outcomes["sex"] = [None, *np.resize(["f", "m"], 99)]
    model = lesionwise.fit(lesions, outcomes, covariates=["sex"])
    scores, not_scored = lesionwise.predict(model, lesions.drop(columns=NAMES[0]), clinical=outcomes)
    assert not_scored == {}
    assert scores["filled_in"].tolist() == [f"{NAMES[1]}; sex", *[NAMES[1]] * 9, *[""] * 90]
    by_hand, _ = lesionwise.predict(model, lesions.fillna({NAMES[1]: lesions[NAMES[1]].median()}), clinical=outcomes)
    np.testing.assert_allclose(scores["risk"], by_hand["risk"])


def test_a_gap_that_training_never_had_is_not_filled():
    lesions, outcomes = tables(60, most_lesions=1)
    outcomes["sex"] = ["f", "m"] * 30
    model = lesionwise.fit(lesions, outcomes, covariates=["sex"])
    outcomes.loc[0, "sex"], lesions.loc[1, NAMES[0]] = None, np.nan
    _, not_scored = lesionwise.predict(model, lesions, clinical=outcomes)
    assert not_scored == {"PSYN-00000": "no value for 'sex'", "PSYN-00001": f"no value for '{NAMES[0]}'"}


def test_a_learner_that_predicts_time_keeps_its_direction_inside_a_search():
    lesions, outcomes = tables(100, most_lesions=1, texture_effect=3)
    svm = FastSurvivalSVM(rank_ratio=0, fit_intercept=True)
    search = GridSearchCV(make_pipeline(StandardScaler(), svm), {"fastsurvivalsvm__alpha": [1]}, cv=2)
    new = tables(100, "new", most_lesions=1, texture_effect=3, seed=1)
    bare, wrapped = (
        lesionwise.validate(lesionwise.fit(lesions, outcomes, learner=one), *new).iloc[0] for one in (svm, search)
    )
    assert bare["ci_low"] > 0.5
    assert wrapped["c_index"] == pytest.approx(bare["c_index"])


def settings(width):
    return {"setting": {"binWidth": width}, "featureClass": {"shape": None, "glcm": ["Contrast", "Idm"]}}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    for number in range(22):
        write_patient(folder, f"P{number}", {"GTV": box(x=(2, 5 + number % 7)), "Cord": box(x=(15, 19))}, seed=number)
    return folder


@pytest.mark.parametrize("saved_as", ["csv", "parquet"])
def test_settings_travel_from_extract_through_a_file_and_fit_to_scans(scans, tmp_path, saved_as, monkeypatch):
    monkeypatch.setattr("lesionwise.tasks.workers.FEW_PATIENTS", 100)
    lesions = lesionwise.extract(scans, rois="GTV", params=settings(25))
    getattr(lesions, f"to_{saved_as}")(tmp_path / "lesions")
    lesions = getattr(pd, f"read_{saved_as}")(tmp_path / "lesions")
    outcomes = pd.DataFrame({"patient_id": lesions["patient_id"], "time": np.arange(22) + 1, "event": 1})
    model = lesionwise.fit(lesions[1:].merge(outcomes), outcomes)
    model.save(tmp_path / "model.json")
    score_input(str(tmp_path / "model.json"), PredictOptions(str(scans)), str(tmp_path / "scores.csv"))
    expected, _ = lesionwise.predict(model, lesions)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["risk"], expected["risk"], atol=1e-9)
    with pytest.raises(InputError, match="binWidth is 10, not 25"):
        lesionwise.predict(model, lesionwise.extract(scans, rois="GTV", params=settings(10)))


@pytest.mark.parametrize("preset", ["geady", "aerts", "pet", "mr"])
def test_a_recipe_is_read_back_whole(preset):
    recipe = Recipe({"": load_parameters(preset)}, RoiRules(rois="GTV.*", split_components=True))
    assert read_recipe(recipe.as_text()) == recipe


def test_the_id_map_pairs_the_clinical_and_joined_tables(tmp_path):
    lesions, outcomes = tables(40, most_lesions=1, texture_effect=1)
    outcomes["age"] = np.arange(40.0)
    lesions[["patient_id"]].assign(deep=np.sin(np.arange(40))).to_csv(tmp_path / "deep.csv", index=False)
    join = {"join": {"table": "deep.csv", "patient": "patient_id", "own_features": "deep"}}
    aggregation = {"cohort": "c", "methods": [], "min_lesions": 1, "repeats": 1}
    results = analyse(
        tmp_path,
        cohorts={"c": cohort(tmp_path, "c", lesions, outcomes, join, covariates="age")},
        aggregation=aggregation,
    )
    (tmp_path / "model.json").write_bytes(results.files()["models/clinical_plus_radiomics.json"])
    for name in ("deep.csv", "c-outcomes.csv"):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace("PSYN-", "X"))
    (tmp_path / "ids.csv").write_text("".join(f"{name},X{name[5:]}\n" for name in outcomes["patient_id"]))
    paths = {
        key: str(tmp_path / name)
        for key, name in {
            "source": "c.csv",
            "clinical": "c-outcomes.csv",
            "join": "deep.csv",
            "id_map": "ids.csv",
        }.items()
    }
    score_input(str(tmp_path / "model.json"), PredictOptions(**paths), str(tmp_path / "scores.csv"))
    expected = results.tables["risks"].query("model == 'clinical_plus_radiomics'")["risk"]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["risk"], expected, atol=1e-9)


def test_a_model_of_two_extractions_keeps_the_lesions_of_both():
    lesions, outcomes = tables(60, texture_effect=1)
    parameters = {"": load_parameters("geady")}
    first, rest = (Recipe(parameters, RoiRules(rois=rois)).as_text() for rois in ("T1", "T[2-9]"))
    both = lesions.assign(extraction=np.where(lesions["lesion"] == "T1", first, rest))
    scores, _ = lesionwise.predict(lesionwise.fit(both, outcomes), both)
    pd.testing.assert_frame_equal(scores, lesionwise.predict(lesionwise.fit(lesions, outcomes), lesions)[0])

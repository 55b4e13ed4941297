"""Each method against a case worked by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from lesionwise.api.pooling import aggregate, compare_methods
from lesionwise.errors import InputError
from lesionwise.models.steps import LesionScaler
from lesionwise.pooling.methods import METHODS, radiomic_methods
from lesionwise.synthetic.tables import make_tables
from tests.tabular import patients_of

LESIONS = pd.DataFrame(
    [
        ("A", "lung 1", 2, 20, 10),
        ("A", "primary", 3, 30, 20),
        ("A", "liver", 4, 45, 40),
        ("A", "lung 2", 1, 5, 100),
        ("B", "liver", 6, 50, 1),
        ("B", "primary", 2, 10, 5),
        ("C", "lung", 7, 70, 9),
    ],
    columns=[
        "patient_id",
        "lesion",
        "original_shape_VoxelVolume",
        "original_shape_SurfaceArea",
        "original_firstorder_Mean",
    ],
)
LABELS = {"primary": "primary", "lung": "lung.*"}


@pytest.mark.parametrize(
    ("method", "min_lesions", "expected"),
    [
        ("largest", 1, {"A": [4, 45, 40], "B": [6, 50, 1], "C": [7, 70, 9]}),
        ("largest_plus_count", 2, {"A": [4, 45, 40, 4], "B": [6, 50, 1, 2]}),
        ("smallest", 2, {"A": [1, 5, 100], "B": [2, 10, 5]}),
        ("primary", 1, {"A": [3, 30, 20], "B": [2, 10, 5]}),
        ("lung", 1, {"A": [2, 20, 10], "C": [7, 70, 9]}),
        ("vwa_n_largest", 2, {"A": [7, 75, (160 + 60) / 7], "B": [8, 60, 2]}),
        ("vwa_top3", 1, {"A": [9, 95, (160 + 60 + 20) / 9], "B": [8, 60, 2], "C": [7, 70, 9]}),
        ("concatenation", 2, {"A": [4, 45, 40, 3, 30, 20, 7], "B": [6, 50, 1, 2, 10, 5, 8]}),
        ("uwa", 2, {"A": [10, 100, 42.5], "B": [8, 60, 3]}),
        ("vwa", 3, {"A": [10, 100, 34]}),
    ],
)
def test_by_hand(method, min_lesions, expected):
    found = aggregate(LESIONS, method, min_lesions=min_lesions, labels=LABELS)
    assert found.index.tolist() == list(expected)
    np.testing.assert_allclose(found, list(expected.values()))


def test_cosine_by_hand():
    patients = patients_of(LESIONS[LESIONS["patient_id"] != "C"])
    # A's lesions point east, north, west and north-east, so that its six pairs add to 7 - 1 / sqrt(2).
    patients = patients.with_features(LESIONS.columns[3:])
    patients = patients.with_values(np.array([[1.0, 0], [0, 2], [-3, 0], [1, 1], [3, 4], [4, 3]]))
    np.testing.assert_allclose(
        METHODS["cosine_all"].combine(patients, 2).values, [[(7 - 0.5**0.5) / 6, 2], [1 / 25, 1 / 25]]
    )
    drawn = METHODS["cosine"].combine(patients, 2).values
    assert np.isclose(drawn[0, 0], [1, 2, 1 - 0.5**0.5, 1 + 0.5**0.5]).any()
    np.testing.assert_allclose(drawn[1], 1 / 25)


def test_cosine_is_scaled_over_all_lesions_so_two_lesion_patients_differ():
    lesions, _ = make_tables(60, most_lesions=2)
    found = aggregate(lesions, "cosine", min_lesions=2)["mean_dissimilarity"]
    pairs = lesions[lesions["patient_id"].isin(found.index)]
    kept = pairs[LesionScaler(0.1).fit(patients_of(pairs)).features_]
    expected = (
        ((kept - kept.mean()) / kept.std()).groupby(pairs["patient_id"]).apply(lambda own: pdist(own, "cosine")[0])
    )
    np.testing.assert_allclose(found, expected)
    assert found.nunique() == len(found) > 20


@settings(max_examples=10)
@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_row_order_changes_nothing_even_with_equal_volumes(seed):
    lesions, _ = make_tables(30, seed=seed)
    lesions["original_shape_VoxelVolume"] = lesions["original_shape_VoxelVolume"].round(-3) + 1
    for method in radiomic_methods():
        first, second = (
            aggregate(table, method, min_lesions=2, labels={"primary": "T1", "lung": "T[23]"})
            for table in (lesions, lesions.sample(frac=1, random_state=seed))
        )
        pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.parametrize(
    ("method", "message"), [("cosine", "two lesions"), ("lung", "does not set labels.lung"), ("mean", "unknown method")]
)
def test_a_method_that_does_not_apply_says_why(method, message):
    with pytest.raises(InputError, match=message):
        aggregate(LESIONS, method)


def test_one_missing_value_does_not_blank_the_feature():
    lesions = LESIONS.astype({"original_shape_SurfaceArea": float, "original_firstorder_Mean": float})
    lesions.iloc[3, 3:] = lesions.iloc[6, 4] = np.nan
    np.testing.assert_allclose(aggregate(lesions, "vwa").loc["A"], [10, 95 / 0.9, (20 + 60 + 160) / 9])
    np.testing.assert_allclose(aggregate(lesions, "uwa").loc["A", "original_firstorder_Mean"], 70 / 3)
    assert np.isnan(aggregate(lesions, "vwa").loc["C", "original_firstorder_Mean"])


def test_a_lesion_with_no_features_counts_and_adds_its_volume():
    speck = pd.DataFrame([{"patient_id": "B", "lesion": "speck", "volume_mm3": 0.5}])
    lesions = pd.concat([LESIONS, speck])
    np.testing.assert_allclose(aggregate(lesions, "vwa", min_lesions=3).loc["B"], [8.5, 60 * 8.5 / 8, 2])
    np.testing.assert_allclose(aggregate(lesions, "smallest").loc["B"], [2, 10, 5])
    assert aggregate(lesions, "largest_plus_count").loc["B", "lesion_count"] == 3


def test_two_cohorts_patients_who_share_an_id_are_not_merged():
    both = pd.concat([LESIONS.assign(cohort="x"), LESIONS[-1:].assign(cohort="y")])
    with pytest.raises(InputError, match=r"an ID is in several cohorts.*'C'"):
        aggregate(both, "vwa")


@pytest.mark.parametrize(
    "call",
    [
        lambda: aggregate("lesions.csv", "vwa"),
        lambda: aggregate(LESIONS, "vwa", min_lesions=0),
        lambda: aggregate(LESIONS, "vwa", seed=-1),
        lambda: aggregate(LESIONS, "primary", labels={"primary": "("}),
        lambda: aggregate(LESIONS.assign(original_firstorder_Mean="high"), "vwa"),
        lambda: compare_methods(LESIONS, None),
        lambda: compare_methods(*make_tables(30), learner="magic"),
        lambda: compare_methods(*make_tables(30), repeats=0),
        lambda: compare_methods(*make_tables(30), covariates="time"),
    ],
)
def test_every_mistake_is_an_input_error(call):
    with pytest.raises(InputError):
        call()

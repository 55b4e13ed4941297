"""Response from tables of sizes, against cases worked by hand and CDISC's made-up sample."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lesionwise
from lesionwise.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no size")


def table_of(*visits):
    """Each visit is a dictionary of diameters."""
    rows = [("P", f"v{n}", name, mm) for n, own in enumerate(visits) for name, mm in own.items()]
    return pd.DataFrame(rows, columns=["patient_id", "visit", "lesion", "axial_diameter_mm"])


def followed(*visits, links=None):
    links = links and pd.DataFrame(links, columns=["visit", "lesion", "earlier_lesion"]).assign(patient_id="P")
    return lesionwise.follow(table_of(*visits), visits=[f"v{n}" for n in range(len(visits))], links=links)


@pytest.mark.parametrize(
    ("visits", "expected"),
    [
        pytest.param([{"a": 30, "b": 20}, {"a": 21, "b": 14}], "PR", id="exactly 30% smaller"),
        pytest.param([{"a": 30, "b": 20}, {"a": 21.1, "b": 14}], "SD", id="just under 30%"),
        pytest.param([{"a": 50}, {"a": 60}], "PD", id="exactly 20% larger"),
        pytest.param([{"a": 20}, {"a": 24.9}], "SD", id="over 20% but under 5 mm"),
        pytest.param([{"a": 100}, {"a": 50}, {"a": 60}], "PR PD", id="from the nadir"),
        pytest.param([{"a": 50}, {"a": 10, "b": 4}], "PD", id="a new lesion"),
        pytest.param([{"a": 50}, {"a": 0}, {"a": 3}], "CR PD", id="back after a complete response"),
        pytest.param([{"a": 50, "b": 8}, {"a": 0, "b": 8}], "PR", id="a small lesion remains"),
        pytest.param([{"a": 9}, {"a": 4}], "non-CR/non-PD", id="nothing measurable"),
        pytest.param([{"a": 50, "b": 30}, {"a": 10}], "PR", id="a lesion with no row has gone"),
        pytest.param([{"a": 50, "b": 30}, {"a": 10, "b": None}, {"a": 10, "b": 30}], "NE PR", id="not measured"),
        pytest.param([{"a": 30}, {"a": -99}], "NE", id="a negative size"),
        pytest.param([{"a": 50, "b": 30}, {"a": 96, "b": None}], "PD", id="the rest show progression"),
        pytest.param(
            [dict(zip("abcdef", [20, 20, 20, 20, 20, 19], strict=True)), dict.fromkeys("abcde", 14) | {"f": 22}],
            "PR",
            id="five targets",
        ),
    ],
)
def test_responses_worked_by_hand(visits, expected):
    assert followed(*visits).response["response"][1:].tolist() == expected.split()


def test_changes_from_baseline_and_nadir():
    last = followed({"a": 40, "b": 20}, {"a": 20, "b": 10}, {"a": 30, "b": 15}).response.iloc[-1]
    assert last["sum_of_diameters_mm"] == 45
    assert last["diameter_change_percent"] == pytest.approx(-25)
    assert last["diameter_change_from_nadir_percent"] == pytest.approx(50)
    assert last["volume_change_percent"] == pytest.approx(100 * (0.75**3 - 1))
    assert last["volume_change_from_nadir_percent"] == pytest.approx(100 * (1.5**3 - 1))


@pytest.mark.parametrize(
    ("later", "is_mixed"),
    [({"a": 14, "b": 24}, True), ({"a": 14, "b": 20, "c": 5}, True), ({"a": 15, "b": 30}, False), ({"a": 5}, False)],
)
def test_mixed_response(later, is_mixed):
    assert followed({"a": 20, "b": 20}, later).response["mixed"].tolist() == [False, is_mixed]


def test_merged_lesions_are_measured_once_and_the_parts_of_a_split_are_summed():
    merged = followed({"a": 20, "b": 20}, {"c": 42}, links=[("v1", "c", "a"), ("v1", "c", "b")])
    assert merged.links["status"].tolist() == ["merged", "merged"]
    assert merged.response["diameter_change_percent"][1] == pytest.approx(5)
    split = followed({"a": 40}, {"b": 15, "c": 15}, links=[("v1", "b", "a"), ("v1", "c", "a")])
    assert split.links["status"].tolist() == ["split", "split"]
    assert split.response["response"][1] == "SD"


def test_corrected_links_travel_with_the_table():
    corrected = followed({"a": 20}, {"b": 20}, links=[("v1", "b", "a")])
    assert lesionwise.follow(corrected.lesions, visits=["v0", "v1"]).response["response"][1] == "SD"


def test_a_small_lesion_does_not_speak_for_a_large_one_that_was_not_measured():
    assert np.isnan(followed({"a": 50, "b": 10}, {"a": None, "b": 0}).response["volume_change_percent"][1])


def test_a_missing_diameter_is_not_replaced_by_another_measure():
    table = table_of({"a": 40}, {"a": None}).assign(volume_mm3=8000)
    assert lesionwise.follow(table, visits=["v0", "v1"], volume="volume_mm3").response["response"][1] == "NE"


def test_a_diameter_of_zero_with_some_volume_left_is_a_partial_response():
    table = table_of({"a": 40}, {"a": 0}).assign(volume_mm3=[8000, 50])
    assert lesionwise.follow(table, visits=["v0", "v1"], volume="volume_mm3").response["response"][1] == "PR"


def test_a_missing_row_is_doubted_where_others_that_went_have_size_zero():
    links = followed({"a": 20, "b": 20, "c": 20}, {"a": 20, "b": 0}).links
    assert links["earlier_lesion"][links["doubt"] != ""].tolist() == ["c"]


@pytest.mark.parametrize("links", [[("v1", "c", "a"), ("v1", "c", "b")], [("v1", "c", "a"), ("v1", "b", "a")]])
def test_filtering_half_a_merge_or_split_gives_no_false_response(links):
    is_merge = links[1][2] == "b"
    visits = ({"a": 20, "b": 20}, {"c": 40}) if is_merge else ({"a": 40}, {"b": 20, "c": 20})
    filtered = followed(*visits, links=links).lesions.query("lesion != 'b'")
    assert lesionwise.follow(filtered, visits=["v0", "v1"]).response["response"][1] == "NE"


def test_a_link_that_names_no_lesion_is_refused():
    with pytest.raises(InputError, match="no lesion at v1 'z'"):
        followed({"a": 20}, {"b": 20}, links=[("v1", "z", "a")])


sizes = st.dictionaries(st.sampled_from("abcdefg"), st.sampled_from([4, 10, 15, 22, 40]), min_size=1)


@settings(max_examples=25)
@given(st.lists(sizes, min_size=3, max_size=4), st.integers(0, 99))
def test_a_response_depends_on_neither_later_visits_nor_the_order_of_rows(visits, seed):
    whole = followed(*visits)
    earlier = followed(*visits[:-1]).response
    pd.testing.assert_frame_equal(whole.response[:-1], earlier)
    mixed_up = table_of(*visits).sample(frac=1, random_state=seed)
    again = lesionwise.follow(mixed_up, visits=[f"v{n}" for n in range(len(visits))])
    pd.testing.assert_frame_equal(again.response, whole.response)
    for number, own in enumerate(visits[1:], 1):
        assert set(whole.links.query(f"visit == 'v{number}'")["lesion"]) - {""} == set(own)


def test_the_cdisc_sample_agrees_wherever_its_rules_are_ours(real_visits):
    """It lists a lesion that has gone as 0, and leaves out one that was not measured, so those get empty rows."""

    def read(name):
        rows = pd.read_csv(real_visits / "cdisc_recist" / f"{name}_onco_recist.csv")
        reader = rows[f"{name.upper()}EVALID"].fillna("INVESTIGATOR")
        return rows.assign(patient_id=rows["USUBJID"] + " " + reader, visit=rows["VISIT"])

    measured = read("tr").query("TRTESTCD == 'LDIAM'")
    lesions = measured.assign(lesion=measured["TRLNKID"], axial_diameter_mm=measured["TRSTRESN"])
    sizes = lesions.pivot(index=["patient_id", "visit"], columns="lesion", values="axial_diameter_mm")
    is_target = sizes.notna().groupby("patient_id").transform("any").stack()
    lesions = sizes.stack()[is_target].reset_index(name="axial_diameter_mm")
    ours = lesionwise.follow(lesions, visits=["SCREENING", "WEEK 3", "WEEK 6", "WEEK 9", "WEEK 12"]).response
    both = ours.merge(read("rs"), on=["patient_id", "visit"])
    differ = both[both["response"] != both["RSSTRESC"]]
    has_node = differ["USUBJID"].isin(read("tu").query("TULOC == 'LYMPH NODE'")["USUBJID"])
    assert len(both) == 57
    assert set(differ["RSSTRESC"][has_node]) == {"CR"}  # a node under 10 mm counts as gone
    # RECIST 1.1 too calls it progression when a lesion comes back after a complete response.
    assert differ[~has_node][["patient_id", "visit", "response"]].to_numpy().tolist() == [
        ["01-701-1133 RADIOLOGIST 2", "WEEK 9", "PD"]
    ]

"""Faults from the field, each with others of its kind."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lesionwise.cohort.admission import Cohort, checked
from lesionwise.cohort.from_table import read_features
from lesionwise.errors import InputError
from lesionwise.features.names import feature_columns
from lesionwise.pipeline.plan import make_plan
from lesionwise.study import RoiRules, parse_study
from lesionwise.study.sources import FeatureSource
from lesionwise.tables.reading import read_table
from lesionwise.tables.writing import to_csv, to_parquet
from tests.cohort.test_reading import clinical, features
from tests.tables import field

RANDOM = np.random.default_rng(0)
COHORT = pd.DataFrame(
    {
        "id": [f"P{number}" for number in range(30)],
        "days": RANDOM.integers(100, 2500, 30),
        "dead": [1, 0] * 15,
        "age": RANDOM.integers(45, 85, 30),
        "note": "lung",
    }
)
LINES = COHORT.to_csv(index=False).splitlines()
DATES = {"start": "from", "end": "to"}


def assert_cohort(found):
    assert found.index.tolist() == COHORT["id"].tolist()
    np.testing.assert_array_equal(found[["time", "event"]], COHORT[["days", "dead"]])


def workbook(table):
    content = io.BytesIO()
    table.to_excel(content, index=False)
    return content.getvalue()


def plan_of(spec):
    return make_plan(parse_study({"name": "s", "cohorts": {"c": spec}})).cohorts["c"]


@pytest.mark.parametrize("name", field.READ)
def test_field_cases(field_case, name):
    plan, answer = plan_of(field.cohort(field_case(name), mended=True)), field.expected(field_case(name))
    if outcomes := answer.get("outcomes"):
        read = plan.clinical.endpoints["survival"].table
        found = [read["time"].count(), read["event"].sum(), read["time"].sum()]
        assert found == [outcomes[key] for key in ("patients", "events", "total_days")]
    else:
        lesions = plan.source.rows
        assert lesions[plan.features].notna().all().sum() == answer["feature_count"]
        mean = next(column for column in plan.features if column.endswith("original_firstorder_Mean"))
        assert field.lesion_names(field_case(name), lesions) == [lesion["name"] for lesion in answer["lesions"]]
        assert lesions[["volume_mm3", mean]].to_numpy().tolist() == [
            [lesion[key] for key in ("volume_mm3", "mean_intensity")] for lesion in answer["lesions"]
        ]


@pytest.mark.parametrize("name", field.REFUSED)
def test_field_cases_that_must_stop(field_case, name):
    with pytest.raises(InputError, match=field.REFUSED[name]):
        plan_of(field.cohort(field_case(name)))


@settings(max_examples=40)
@given(
    notes=st.dictionaries(st.integers(0, 29), st.sampled_from(['"', '"big', '2"', '"a" b', '"a,\nb"', '"\nc"'])),
    position=st.integers(1, 4),
)
def test_stray_quotation_marks_swallow_no_row(tmp_path, notes, position):
    table = COHORT.drop(columns="note").astype(str)
    table.insert(position, "note", [notes.get(row, "lung") for row in table.index])
    assert_cohort(clinical(tmp_path, "\n".join(map(",".join, [table.columns, *table.to_numpy()]))))


def test_a_ditto_mark_repeats_the_cell_above(tmp_path):
    found = clinical(tmp_path, 'id,days,dead,at\nA,1,1,York\nB,2,0,"\nC,3,1,"\nD,4,0,Hull\n', site="at")
    assert found["site"].tolist() == ["York", "York", "York", "Hull"]


@pytest.mark.parametrize("row", ["P4,1,70,lung", "P4,500,70", "P4,500,1,lung", "P4,500,70,", "P4,1,500,1,70,"])
def test_a_shifted_row_is_refused(tmp_path, row):
    with pytest.raises(InputError, match=r"row 6 has \d cells and the header has 5"):
        clinical(tmp_path, "\n".join([*LINES[:5], row, *LINES[6:]]))


@pytest.mark.parametrize(("dropped", "added"), [(1, ""), (2, ""), (0, ","), (1, ",,")])
def test_empty_cells_at_the_end_of_a_row_do_not_matter(tmp_path, dropped, added):
    row = LINES[5].rsplit(",", dropped)[0] + added
    assert_cohort(clinical(tmp_path, "\n".join([*LINES[:5], row, *LINES[6:]])))


@settings(max_examples=25)
@given(row=st.integers(1, 30), cell=st.integers(1, 4))
def test_a_feature_row_one_cell_short_is_refused(tmp_path, row, cell):
    values = np.random.default_rng(row).lognormal(size=(30, 4)) * [1000, 1, 50, 0.01]
    rows = [["id", "VoxelVolume", "Mean", "Energy", "Idm"], *([f"P{n}", *map(str, v)] for n, v in enumerate(values))]
    del rows[row][cell]
    with pytest.raises(InputError, match=f"row {row + 1} has 4 cells"):
        features(tmp_path, "\n".join(map(",".join, rows)), lesion=None)


@pytest.mark.parametrize("separator", " \t,")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
def test_row_names_from_r(tmp_path, separator, quoting):
    named = COHORT.set_axis((COHORT.index + 1).astype(str))
    assert_cohort(clinical(tmp_path, named.to_csv(sep=separator, index_label=False, quoting=quoting)))


def test_an_untitled_last_column_is_not_taken_for_row_names(tmp_path):
    with pytest.raises(InputError, match="row 2 has 4 cells"):
        clinical(tmp_path, "id,days,dead\n1,20,1,0\n2,30,0,1\n")


def test_thousands(tmp_path):
    marked = COHORT.assign(days=COHORT["days"].map("{:,}".format).str.replace(",", "."), note="162.9")
    assert_cohort(clinical(tmp_path, marked.to_csv()))
    assert_cohort(clinical(tmp_path, workbook(marked)))
    with pytest.raises(InputError, match="decimals or thousands"):
        clinical(tmp_path, marked[COHORT["days"] >= 1000].to_csv(sep="\t"))
    with pytest.raises(InputError, match="taken a thousands mark for a decimal"):
        clinical(tmp_path, workbook(marked.astype({"days": float})))
    typed = workbook(pd.DataFrame({"id": ["A", "B"], "days": [1.234, "2,5"], "dead": [1, 0]}))
    assert clinical(tmp_path, typed, decimal=",")["time"].tolist() == [1.234, 2.5]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["50%", "50", "7"], [50, 50, 7]),
        (["50%", "25 %", "0"], [0.5, 0.25, 0]),
        (["50%", "0.1", "0.2", "0.3", "0.4", "1"], [0.5, 0.1, 0.2, 0.3, 0.4, 1]),
        (["\uff16\uff15", "\uff17\uff0e\uff15", "\u0663"], [65, 7.5, 3]),
        (["(0.52+0j)", "(1e-03-1e-19j)", "0j", "2.5+0i"], [0.52, 0.001, 0, 2.5]),
        (["[0.5]", "np.float64(2.5)", "array(3.)"], [0.5, 2.5, 3]),
        ([",50", ",00", "1,00", "#NULL!"], [0.5, 0, 1, np.nan]),
    ],
)
def test_a_covariate_stays_a_number(tmp_path, cells, values):
    text = COHORT.head(len(cells)).assign(x=cells).to_csv(sep=";")
    np.testing.assert_array_equal(clinical(tmp_path, text, covariates="x")["covariate:x"], values)


@pytest.mark.parametrize(
    ("column", "cell", "keys", "message"),
    [
        ("days", "(1+2j)", {}, "not a number"),
        ("days", "9999", {}, "mark for a missing value"),
        ("days", "50000", {}, "over 90 years"),
        ("age", "999", {"covariates": "age"}, "mark for a missing value"),
        *(("stage", code, {"stage": "stage"}, "not a stage") for code in ("99", "9", "10", "88")),
        *(("to", day, DATES, "placeholder") for day in ("9999-12-31", "2099-12-31", "1900-01-01", "2201-03-04")),
        *(("from", day, DATES, "placeholder") for day in ("1899-12-30", "1970-01-01", "1582-10-14")),
    ],
)
def test_a_placeholder_is_refused_until_it_is_listed(tmp_path, column, cell, keys, message):
    table = COHORT.astype(str).assign(stage="2", to="2016-01-01", **{"from": "2015-01-01"})
    table.loc[3, column] = cell
    with pytest.raises(InputError, match=f"{message}.*row 5"):
        clinical(tmp_path, table.to_csv(), **keys)
    gaps = clinical(tmp_path, table.to_csv(), missing_values=cell, **keys).isna().any(axis=1)
    assert gaps[gaps].index.tolist() == ["P3"]


def test_five_digit_dates(tmp_path):
    with pytest.raises(InputError, match="mmddyy"):
        clinical(tmp_path, "id,from,to,dead\nA,10115,30216,1\nB,41514,42015,0\n", **DATES)
    found = clinical(tmp_path, "id,from,to,dead\nA,42005,42370,1\nB,42140,42150,0\n", **DATES)
    assert found["time"].tolist() == [365, 10]


def test_dates_moved_by_a_century_are_read(tmp_path):
    assert clinical(tmp_path, "id,from,to,dead\nA,2150-12-01,2150-12-31,1\n", **DATES)["time"].item() == 30


def test_a_patient_on_several_rows(tmp_path):
    text = "id,from,to,dead,age\nA,2020-01-01,,,61\nA,,2020-01-31,1,\nB,,,,\nB,2020-01-01,2020-01-02,0,70\n"
    np.testing.assert_array_equal(clinical(tmp_path, text, covariates="age", **DATES), [[30, 1, 61], [1, 0, 70]])
    with pytest.raises(InputError, match="listed twice"):
        clinical(tmp_path, text + "A,,2020-02-15,,\n", **DATES)


def planned(folder, table, imaged=COHORT, **keys):
    imaged[["id"]].assign(VoxelVolume=5).to_csv(folder / "f.csv", index=False)
    table.to_csv(folder / "c.csv")
    columns = {"table": str(folder / "c.csv"), "patient": "id", "time": "days", "time_unit": "days", "event": "dead"}
    return (
        plan_of({"source": {"features": str(folder / "f.csv"), "patient": "id"}, "clinical": columns | keys})
        .clinical.endpoints["survival"]
        .table
    )


def test_follow_up_in_two_columns(tmp_path):
    table = COHORT.assign(days=COHORT["days"].where(COHORT["dead"] == 1), seen=COHORT["days"] - COHORT["dead"])
    with pytest.raises(InputError, match=r"0 of 15 .* against 15 of 15.*`time: \["):
        planned(tmp_path, table)
    assert planned(tmp_path, table, imaged=COHORT[::2])["time"].count() == 15
    assert_cohort(clinical(tmp_path, table.to_csv(), time=["days", "seen"]))
    evenly = COHORT.assign(days=COHORT["days"].where(COHORT.index > 8))
    assert planned(tmp_path, evenly)["time"].count() == 21


def test_an_event_column_that_is_blank_for_the_living(tmp_path):
    table = COHORT.assign(dead=["x", ""] * 15)
    with pytest.raises(InputError, match="nobody is censored"):
        planned(tmp_path, table, event_values="x")
    assert_cohort(planned(tmp_path, table, event_values="x", censored_values=[""]))


@pytest.mark.parametrize(("event", "other"), [("Dead", "Deceased"), ("Dead", "Daed"), ("Yes", "Y"), ("1", "unknown")])
def test_another_word_for_the_event_is_not_censored(tmp_path, event, other):
    text = COHORT.assign(dead=[event, other] * 15).to_csv()
    with pytest.raises(InputError, match=f"unknown event code.*'{other}'"):
        clinical(tmp_path, text, event_values=event)
    assert_cohort(clinical(tmp_path, text, event_values=event, censored_values=other))


@pytest.mark.parametrize(("event", "other"), [("Dead", "Alive"), ("Relapse", "No relapse"), ("2", "1"), ("Y", "N")])
def test_the_plan_says_what_is_censored_and_what_is_ignored(tmp_path, event, other):
    COHORT.assign(dead=[event, other] * 15, VoxelVolume=5).to_csv(tmp_path / "t.csv", index=False)
    columns = {"patient": "id", "time": "days", "time_unit": "days", "event": "dead", "event_values": event}
    location = str(tmp_path / "t.csv")
    plan = plan_of({"source": {"features": location, "patient": "id"}, "clinical": {"table": location} | columns})
    ignored, censored = Cohort.of(plan.source, plan.clinical, RoiRules()).readings
    assert ["'days'" in ignored, "'age'" in ignored, "'note'" in ignored] == [True, True, False]
    assert f"'{event}' (15 patients) is the event, and '{other}' (15 patients) is censored" in censored


def test_each_level_keeps_its_commonest_spelling(tmp_path):
    text = "id,days,dead,stage,sex,age\nA,1,1,IV,Male,1\nB,2,0,4,male,2\nC,3,1,\u2163,Male,3\nD,4,0,IV,F,4\nE,5,1,,F,5"
    shown = clinical(tmp_path, text, stage="stage", covariates=["sex", "age"]).filter(like="shown:")
    assert shown.fillna("?").to_dict("list") == {
        "shown:stage": ["IV", "IV", "IV", "IV", "?"],
        "shown:sex": ["Male", "Male", "Male", "F", "F"],
    }


@pytest.mark.parametrize("write", [to_csv, to_parquet])
def test_our_own_table_reads_back(tmp_path, write):
    written = pd.DataFrame(
        {
            "patient_id": ["-17", "-17", "'-17", "=x"],
            "lesion": ["+a", "tiny", "@b", "'c"],
            "roi": ["+a", "tiny", "@b", "'c"],
            "volume_mm3": [100.0, 2, 300, 400],
            "original_shape_VoxelVolume": [101, np.nan, 301, 401],
        }
    )
    (tmp_path / "lesions").write_bytes(write(written.assign(mask_series_uid="1.2", cohort="a")))
    source = FeatureSource(features=str(tmp_path / "lesions"), patient="patient_id", lesion="lesion")
    table = checked(read_features(source)[0], RoiRules())
    lesions, exclusions = table.rows, table.exclusions
    pd.testing.assert_frame_equal(lesions.reset_index(drop=True), written)
    assert exclusions == []
    (tmp_path / "lesions").write_bytes(write(written.assign(mask_series_uid="1.2", cohort=list("abbb"))))
    with pytest.raises(InputError, match="several cohorts"):
        checked(read_features(source)[0], RoiRules())


def test_unmatched_names_are_not_kept(tmp_path):
    exclusions = features(tmp_path, "id,roi,VoxelVolume\nA,GTV,1\nB,ptv MJones,2\n", "GTV").exclusions
    assert [(e.patient_id, e.lesion, "Jones" in e.reason) for e in exclusions] == [("B", "", False)]


def test_every_feature_may_have_a_prefix(tmp_path):
    lesions = features(tmp_path, "id,roi,original_shape_VoxelVolume_CT,T1_glcm_Idm\nA,GTV,8,1\n").rows
    assert feature_columns(lesions) == ["CT_original_shape_VoxelVolume", "T1_original_glcm_Idm"]
    assert lesions["volume_mm3"].item() == 8


def test_a_samplesheet_may_leave_out_its_last_cell(tmp_path):
    (tmp_path / "s.csv").write_text("patient,image,mask,lesion\nA,a.nii,am.nii,GTV\nB,b.nii,bm.nii\n")
    assert read_table(str(tmp_path / "s.csv"), ["patient"]).text("lesion").tolist() == ["GTV", ""]


def test_a_lesion_of_unknown_size_takes_its_patient_out(tmp_path):
    rows = 'id,roi,VoxelVolume,MeshVolume,Mean\nA,x,,,1\nA,y,5,4,1\nB,"x\ny",,7,1\nB,y,3,2,1\nB,z,,,\n'
    table = features(tmp_path, rows)
    lesions, exclusions = table.rows, table.exclusions
    assert lesions[["patient_id", "lesion", "volume_mm3"]].to_numpy().tolist() == [["B", "x y", 7], ["B", "y", 3]]
    assert [(e.patient_id, e.lesion) for e in exclusions] == [("A", ""), ("B", "z")]


def test_ways_of_typing_one_level(tmp_path):
    sites = ["Z\u00fcrich", "Zu\u0308rich", "z\u00fcrich.", "\uff3a\u00fcrich", "Acme Inc."]
    found = clinical(tmp_path, COHORT.head(5).assign(at=sites).to_csv(), site="at")
    assert found["site"].tolist() == [*["Z\u00fcrich"] * 4, "Acme Inc."]

"""Tables as people save them: the same result, or a message that names the cause."""

import gzip
import io
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lesionwise.cohort.admission import checked
from lesionwise.cohort.clinical import read_clinical
from lesionwise.cohort.from_table import read_features
from lesionwise.errors import InputError
from lesionwise.study import Holdout, RoiRules
from lesionwise.study.clinical import ClinicalSettings
from lesionwise.study.sources import FeatureSource
from lesionwise.support import limits
from lesionwise.tables.ids import NO_MAP
from lesionwise.tables.writing import to_csv

CLEAN = pd.DataFrame(
    {
        "id": ["007", "010", "Ä-3", "123"],
        "days": [1234.5, 20.25, 300.0, 4.125],
        "dead": [1, 0, 1, 0],
        "note": ["a, b", "", "x;y", "é"],
    }
)


def clinical(folder, content, name="table.csv", **keys):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    follow_up = {} if "start" in keys else {"time": "days", "time_unit": "days"}
    found, _ = read_clinical(
        ClinicalSettings(**{"table": str(folder / name), "patient": "id", "event": "dead"} | follow_up | keys)
    )
    columns = [
        found.site.to_frame("site").dropna(axis=1, how="all"),
        found.covariates.add_prefix("covariate:"),
        found.stage.add_prefix("stage:"),
        found.written.add_prefix("shown:"),
    ]
    return found.endpoints["survival"].table.join(columns)


def assert_clean(found):
    assert found.index.tolist() == CLEAN["id"].tolist()
    np.testing.assert_array_equal(found[["time", "event"]], CLEAN[["days", "dead"]])


@settings(max_examples=150)
@given(
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "Outcomes, exported 2020\n\n", "sep=;\n", "Days to death by id\n"]),
    quoting=st.sampled_from([0, 1]),
    header=st.sampled_from([str, str.upper, " {} ".format]),
    gaps=st.booleans(),
    row_numbers=st.booleans(),
)
@pytest.mark.slow
def test_ways_of_saving_text(
    tmp_path, separator, decimal, encoding, newline, title, quoting, header, gaps, row_numbers
):
    text = CLEAN.rename(columns=header).to_csv(sep=separator, decimal=decimal, quoting=quoting, index=row_numbers)
    text = title + (text.replace("\n", f"\n\n{separator * 3}\n") if gaps else text)
    assert_clean(clinical(tmp_path, text.replace("\n", newline).encode(encoding)))


def test_workbook_parquet_and_gzip(tmp_path):
    book = io.BytesIO()
    with pd.ExcelWriter(book) as writer:
        pd.DataFrame({"About": ["nothing"]}).to_excel(writer, sheet_name="Notes")
        CLEAN.to_excel(writer, sheet_name="Data", startrow=3, startcol=1, index=False)
    assert_clean(clinical(tmp_path, book.getvalue(), "table.xlsx"))
    assert_clean(clinical(tmp_path, CLEAN.set_index("id").to_parquet(), "table.parquet"))
    assert_clean(clinical(tmp_path, gzip.compress(CLEAN.to_csv().encode()), "table.csv.gz"))
    with pytest.raises(InputError, match="no sheet 'x', only 'Notes', 'Data'"):
        clinical(tmp_path, book.getvalue(), "table.xlsx", sheet="x")


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        (["1.234,5", "7"], [1234.5, 7]),
        (["1,234.5", "7"], [1234.5, 7]),
        (["1 234", "7"], [1234, 7]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1,5E+02", "7"], [150, 7]),
    ],
)
def test_number_spellings(tmp_path, cells, days):
    assert clinical(tmp_path, f"id;days;dead\nA;{cells[0]};1\nB;{cells[1]};0\n")["time"].tolist() == days


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ("A;1.234;1\nB;980;0", {}, r"decimals or thousands.*row 2 \('1.234'\)"),
        ("A;1,234;1\nB;980;0", {}, "decimals or thousands"),
        ("A;12;1\nB;soon;0", {}, r"not a number.*row 3 \('soon'\)"),
        ("A;12;1\n\nB;-3;0", {}, r"negative time.*row 4 \('-3'\)"),
        ("A;12;1\na ;13;1", {}, r"listed twice.*row 2 \('A'\), row 3 \('a'\)"),
        ("A;12;Dead\nB;3;Alive", {}, "event_values"),
        ("A;12;1\nB;3;2", {}, r"row 3 \('2'\)"),
        (
            "A;1;Dead\nB;3;Alive\nC;3;alive\nD;4;Deceased",
            {"event_values": ["dead"]},
            r"unknown event code.*row 5 \('Deceased'\)",
        ),
        ("A;1;Dead\nB;3;Alive", {"event_values": ["Died"]}, "It holds 'Dead', 'Alive'"),
        ("A;12;1\n;3;0", {}, "no patient ID"),
        ("A;12;1", {"event": "status"}, "no column named 'status'. Its columns are 'id', 'days', 'dead'"),
        ("A;12;1\nB;3;0\nC;5;1\nD;1;5;1", {}, "row 5 has 4 cells"),
    ],
)
def test_mistakes_are_named(tmp_path, rows, keys, message):
    with pytest.raises(InputError, match=message):
        clinical(tmp_path, f"id;days;dead\n{rows}\n", **keys)


def test_missing_values_units_and_harmless_repeats(tmp_path):
    text = "id,days,dead\nA,2,TRUE\nA,2,true\nB,-999.0,False\nC,NA,1.0\nD,1,?\n"
    found = clinical(tmp_path, text, missing_values=["-999", "?"], time_unit="years")
    np.testing.assert_array_equal(found, [[730.5, 1], [np.nan, 0], [np.nan, 1], [365.25, np.nan]])


def test_covariates_and_stages(tmp_path):
    text = "id,days,dead,age,sex,stage\nA,1,1,61,Male,IIIb\nB,2,0,,male ,Stage IV\nC,3,1,70.5,F,t2a\nD,4,1,50,,TX\n"
    found = clinical(tmp_path, text, covariates=["age", "sex"], stage="stage")
    np.testing.assert_array_equal(found["covariate:age"], [61, np.nan, 70.5, 50])
    assert found["covariate:sex"].fillna("?").tolist() == ["male", "male", "f", "?"]
    np.testing.assert_array_equal(found["stage:stage"], [3.25, 4, 2, np.nan])


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d %Y", "%Y%m%d", "%Y-%m-%dT10:00:00Z"]
)
def test_follow_up_from_dates(tmp_path, form):
    start, end, later = (datetime(*date).strftime(form) for date in ((2020, 2, 1), (2020, 3, 4), (2021, 1, 31)))
    found = clinical(
        tmp_path, f"id,from,to,dead\nA,{start},{end},1\nB,{start},{later},0\nC,{start},,0\n", start="from", end="to"
    )
    np.testing.assert_array_equal(found["time"], [32, 365, np.nan])


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("01/02/2020", "04/03/2020", "either way round"),
        ("13/01/2020", "02/14/2020", "order of day"),
        ("01/02/20", "15/03/20", "four-digit"),
        ("010220", "150320", "four-digit"),
        ("2020-01", "2020-05-01", "whole date"),
        ("2020-03-01", "2020-01-01", "before"),
    ],
)
def test_doubtful_dates_are_refused(tmp_path, start, end, message):
    with pytest.raises(InputError, match=message):
        clinical(tmp_path, f"id,from,to,dead\nA,{start},{end},1\n", start="from", end="to")


def test_date_order_settles_it(tmp_path):
    text = "id,from,to,dead\nA,01/02/2020,04/03/2020,1\n"
    assert [
        clinical(tmp_path, text, start="from", end="to", date_order=order)["time"].item() for order in ("dmy", "mdy")
    ] == [32, 92]


def test_ids_match_across_case_spaces_and_stripped_zeros():
    assert NO_MAP.match(["ab-1", "007", "010"], ["AB-1 ", "7", "10"], "t") == {"ab-1": "AB-1 ", "007": "7", "010": "10"}
    assert NO_MAP.match(["07", "007", "x"], ["7", "x"], "t") == {"x": "x"}
    with pytest.raises(InputError, match="The table has 'P-1'; the cohort has 'P1'"):
        NO_MAP.match(["P1"], ["P-1"], "t")


def test_tables_past_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_CELLS", 10)
    with pytest.raises(InputError, match="cells are past the limit"):
        clinical(tmp_path, CLEAN.to_csv())
    monkeypatch.setattr(limits, "TABLE_BYTES", 2**20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        clinical(tmp_path, gzip.compress(bytes(2**21)), "bomb.csv.gz")


@pytest.mark.parametrize(
    ("name", "keys", "patients", "events"),
    [
        (
            "crlm_clinical_2022.xlsx",
            {
                "patient": "Patient-ID",
                "time": "overall_survival_months",
                "event": "vital_status",
                "missing_values": "-999",
                "covariates": ["age", "clinrisk_score"],
            },
            197,
            107,
        ),
        (
            "radcure_clinical.xlsx",
            {
                "patient": "patient_id",
                "time": "Length FU",
                "event": "target",
                "event_values": "Dead",
                "covariates": ["M", "Chemo?", "Age"],
            },
            3346,
            None,
        ),
    ],
)
def test_real_workbooks(shared, name, keys, patients, events):
    path = shared / "data" / "tables" / name
    found = read_clinical(ClinicalSettings(table=str(path), time_unit="days", **keys))[0].endpoints["survival"].table
    plain = pd.read_excel(path, engine="openpyxl")
    assert (len(found), found["event"].sum()) == (patients, events or (plain["target"] == "Dead").sum())
    np.testing.assert_array_equal(found["time"], plain[keys["time"]])


def features(folder, text, rois=".*", lesion="roi"):
    (folder / "features.csv").write_text(text)
    return checked(
        read_features(FeatureSource(features=str(folder / "features.csv"), patient="id", lesion=lesion))[0],
        RoiRules(rois=rois),
    )


def test_a_feature_table_keeps_only_features_and_accounts_for_every_row(tmp_path):
    text = "Id,id,roi,diagnostics_Mean,MeshVolume,Mean\n0,P1,GTV,5,1.5,2\n1,p1,GTVn,5,,\n2,P2,Lung,9,3,4\n"
    table = features(tmp_path, text, "GTV.*")
    lesions, exclusions = table.rows, table.exclusions
    assert lesions.to_dict("records") == [
        {
            "patient_id": "P1",
            "lesion": "GTV",
            "roi": "GTV",
            "volume_mm3": 1.5,
            "original_shape_MeshVolume": 1.5,
            "original_firstorder_Mean": 2,
        }
    ]
    assert sorted((e.patient_id, e.lesion) for e in exclusions) == [("P1", "GTVn"), ("P2", "")]


@pytest.mark.parametrize(
    ("text", "lesion", "message"),
    [
        ("id,roi,VoxelVolume\nA,x,1\nA,X,2\n", "roi", "listed twice"),
        ("id,VoxelVolume\nA,1\nA,2\n", None, "name the `lesion` column"),
        ("id,roi,VoxelVolume\nA,x,1\n,y,2\n", "roi", "no patient ID"),
        ("id,roi,Mean\nA,x,1\n", "roi", "neither VoxelVolume nor MeshVolume"),
    ],
)
def test_feature_table_mistakes(tmp_path, text, lesion, message):
    with pytest.raises(InputError, match=message):
        features(tmp_path, text, lesion=lesion)


def test_csv_text_stays_text_and_numbers_keep_every_digit():
    table = pd.DataFrame({"name": ["=1+1", "+x", "-2", "@a", 'say "a,b"\nc'], "value": [-1 / 3, 1e-300, 2, np.nan, 5]})
    found = pd.read_csv(io.BytesIO(to_csv(table)))
    assert found["name"].tolist() == ["'=1+1", "'+x", "'-2", "'@a", 'say "a,b"\nc']
    np.testing.assert_array_equal(found["value"], table["value"])


def test_dates_that_a_spreadsheet_half_converted(tmp_path):
    rows = "id,from,to,dead\nA,25/03/2020,26/03/2021,1\nB,2020-01-{} 00:00:00,27/03/2021,1\n"
    with pytest.raises(InputError, match=r"swapped their day and month.*row 3"):
        clinical(tmp_path, rows.format("02"), start="from", end="to")
    assert clinical(tmp_path, rows.format("27"), start="from", end="to")["time"].tolist() == [366, 425]


def test_no_held_out_patient_slips_into_training(tmp_path):
    def held_out(sites, values):
        CLEAN.assign(site=sites).to_csv(tmp_path / "t.csv")
        spec = ClinicalSettings(
            table=str(tmp_path / "t.csv"), patient="id", time="days", time_unit="days", event="dead"
        )
        return read_clinical(spec, Holdout(column="site", values=values))[0].held_out.tolist()

    assert held_out(["York", "Hull", "Leeds", "Hull"], ["leeds", "york"]) == [True, False, True, False]
    assert held_out(["test", "", "", "test"], ["test"]) == [True, False, False, True]
    with pytest.raises(InputError, match="holds 'Yrok'"):
        held_out(["York", "Hull", "Leeds", "Hull"], ["Leeds", "Yrok"])
    with pytest.raises(InputError, match="whether the patient is held out: row 3"):
        held_out(["York", "", "Leeds", "Hull"], ["York"])


def test_a_row_with_nothing_but_an_id_is_excluded(tmp_path):
    (tmp_path / "f.csv").write_text("id,roi,VoxelVolume,Mean\nA,GTV,10,1\nB,,,\n")
    source = FeatureSource(features=str(tmp_path / "f.csv"), patient="id", lesion="roi")
    table = checked(read_features(source)[0], RoiRules(rois="GTV"))
    lesions, exclusions = table.rows, table.exclusions
    assert (lesions["patient_id"].tolist(), [(e.patient_id, e.lesion) for e in exclusions]) == (["A"], [("B", "row 3")])

"""Workbooks, statistics packages' files, encodings, headers, and the ways that dates and times are written."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st

import lesionwise
from lesionwise.api.arguments import clinical_of
from lesionwise.cohort.from_table import read_features
from lesionwise.errors import InputError
from lesionwise.features.names import canonical
from lesionwise.study.sections import TableFormat
from lesionwise.study.sources import FeatureSource
from lesionwise.support import limits
from lesionwise.tables.ids import read_id_map
from lesionwise.tables.reading import parse_table
from lesionwise.tables.writing import to_csv
from tests.cohort.test_reading import clinical, features
from tests.tables.test_untidy_tables import COHORT, DATES, LINES, assert_cohort, workbook

MERGED = pd.DataFrame({"days": [5, 5, 5, 7, 7, 8, 9, 9], "id": list("ABCDEFGH"), "dead": [1, 0] * 4})


def saved(book):
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize("engine", ["openpyxl", "odf"])
def test_a_merged_cell_fills_its_rows(tmp_path, engine):
    MERGED.set_index(["days", "id"]).to_excel(content := io.BytesIO(), engine=engine, startrow=2, startcol=1)
    assert pd.read_excel(content, engine=engine, header=2)["days"].count() == 4
    assert clinical(tmp_path, content.getvalue())["time"].tolist() == MERGED["days"].tolist()


def test_an_old_workbook_with_a_number_and_a_footnote_merged_across(tmp_path):
    sheet = (book := xlwt.Workbook()).add_sheet("a")
    for row, cells in enumerate([["id", "dead", "relapse", "days"], [7, 1, 3, 9], [8, 0]]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    sheet.write_merge(2, 2, 2, 3, 20)
    sheet.write_merge(4, 5, 0, 3, "Times are in days")
    assert clinical(tmp_path, saved(book))["time"].to_dict() == {"7": 9, "8": 20}


def test_workbooks_past_the_limits(tmp_path, monkeypatch):
    book = openpyxl.load_workbook(io.BytesIO(workbook(COHORT)))
    book.active["XFD1048576"] = "x"
    with pytest.raises(InputError, match="Cell limit exceeded"):
        clinical(tmp_path, saved(book))
    monkeypatch.setattr(limits, "TABLE_BYTES", 2**20)
    with zipfile.ZipFile(content := io.BytesIO(workbook(COHORT)), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(2**21))
    with pytest.raises(InputError, match="unpacked, it is past the limit"):
        clinical(tmp_path, content.getvalue())


def labelled(folder, kind, labels, table=COHORT, **keys):
    getattr(pyreadstat, f"write_{kind}")(table, folder / "data", variable_value_labels=labels, **keys)
    return (folder / "data").read_bytes()


@pytest.mark.parametrize("kind", ["sav", "dta"])
@pytest.mark.parametrize("keys", [{}, {"event_values": "dead"}, {"event_values": "1", "censored_values": "0"}])
def test_a_study_names_a_label_or_its_code(tmp_path, kind, keys):
    assert_cohort(clinical(tmp_path, labelled(tmp_path, kind, {"dead": {0: "Alive", 1: "Dead"}}), **keys))


def test_one_is_not_the_event_where_its_label_says_alive(tmp_path):
    content = labelled(tmp_path, "sav", {"dead": {1: "Alive", 0: "Dead"}}, COHORT.assign(dead=1 - COHORT["dead"]))
    with pytest.raises(InputError, match=r"`event_values`.*'Alive'"):
        clinical(tmp_path, content)
    assert_cohort(clinical(tmp_path, content, event_values="0"))


def test_a_labelled_code_among_numbers(tmp_path):
    table, labels = COHORT.assign(age=[888, *COHORT["age"][1:]]), {"age": {888: "refused"}}
    with pytest.raises(InputError, match=r"not a number.*'refused'"):
        clinical(tmp_path, labelled(tmp_path, "sav", labels, table), covariates="age")
    for in_file, marks in [({}, ["888"]), ({}, ["refused"]), ({"age": [888]}, [])]:
        content = labelled(tmp_path, "sav", labels, table, missing_ranges=in_file)
        found = clinical(tmp_path, content, covariates="age", missing_values=marks)
        np.testing.assert_array_equal(found["covariate:age"], [np.nan, *COHORT["age"][1:]])


@pytest.mark.parametrize("kind", [114, 117, 118, "xport", "sav"])
def test_dates_of_statistics_packages(tmp_path, kind):
    start = pd.Timestamp("2015-02-01")
    table = COHORT.assign(start=start, last=start + pd.to_timedelta(COHORT["days"], "D"))
    if isinstance(kind, int):
        table.to_stata(tmp_path / "data", version=kind, convert_dates={"start": "td", "last": "tc"})
    else:
        getattr(pyreadstat, f"write_{kind}")(table, tmp_path / "data")
    assert_cohort(clinical(tmp_path, (tmp_path / "data").read_bytes(), start="start", end="last"))


def test_a_sas_transport_file_that_is_cut_short(tmp_path):
    pyreadstat.write_xport(COHORT, tmp_path / "data")
    with pytest.raises(InputError, match="cut short"):
        clinical(tmp_path, (tmp_path / "data").read_bytes()[:-200])


@pytest.mark.parametrize(
    ("content", "message"),
    [(COHORT.to_html(), "web page"), (bytes(range(256)) * 9, "it is not text")],
    ids=["html", "binary"],
)
def test_other_files_are_refused_for_what_they_are(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        clinical(tmp_path, content, "table.xls")


@pytest.mark.parametrize(
    ("encoding", "dead", "alive"),
    [
        *(("cp949", "사망", "생존"), ("gbk", "死亡", "存活"), ("big5", "死亡", "存活"), ("euc-jp", "死亡", "生存")),
        *(("cp1251", "умер", "жив"), ("koi8-r", "умер", "жив"), ("cp1252", "décédé", "vivant")),
    ],
)
def test_an_encoding_is_read_or_asked_for(tmp_path, encoding, dead, alive):
    content = COHORT.assign(dead=[dead, alive] * 15).to_csv().encode(encoding)
    assert_cohort(clinical(tmp_path, content, event_values=dead, encoding=encoding))
    try:
        assert_cohort(clinical(tmp_path, content, event_values=dead))
    except InputError as error:
        assert "`encoding`" in str(error)


def test_mistakes_in_the_encoding(tmp_path):
    content = COHORT.assign(note=["사망", "생존"] * 15).to_csv().encode("cp949")
    with pytest.raises(InputError, match="`encoding` is not utf-8"):
        clinical(tmp_path, content, encoding="utf-8")
    with pytest.raises(InputError, match=r"lacks '사망' \(`missing_values`\).*`encoding`"):
        clinical(tmp_path, content, missing_values="사망")
    with pytest.raises(InputError, match="'korean-ish' is not an encoding"):
        lesionwise.read_outcomes(tmp_path / "table.csv", patient="id", outcome="dead", encoding="korean-ish")


def test_no_result_is_filed_under_a_guessed_id(tmp_path):
    (tmp_path / "f.csv").write_text("id,VoxelVolume\n환자1,5\n환자2,7\n", encoding="cp949")
    keys = {"features": str(tmp_path / "f.csv"), "patient": "id"}
    with pytest.raises(InputError, match=r"`encoding`.*an ID depends on"):
        read_features(FeatureSource(**keys))
    assert read_features(FeatureSource(**keys, encoding="cp949"))[0].patient_ids == ["환자1", "환자2"]


def test_ascii_is_never_taken_for_another_encoding():
    table = parse_table(b"id,x\n1,a+AGE-\n2,+AOk-", "t", ["id"], TableFormat())
    assert table.text("x").tolist() == ["a+AGE-", "+AOk-"]


@pytest.mark.parametrize(
    "header",
    [
        ["id,Overall survival,,age,note", ",days,dead,,"],
        [",days,dead,,", "id,,,age,note"],
        [LINES[0], ",d,1=yes,years,"],
        [LINES[0], "Patient number,Follow-up,Died,Age,Remark"],
        [LINES[0], "id,days_to_end,vital,age_at,site", "CDE_ID:2003301,CDE_ID:,CDE_ID:5,CDE_ID:7,CDE_ID:8"],
        [
            "id,other_name,dead,age,note",
            "id,days,vital,age_at,site",
            "CDE_ID:2003301,CDE_ID:,CDE_ID:5,CDE_ID:7,CDE_ID:8",
        ],
        ["#Patient,Days,Status,Age,Note", "#STRING,NUMBER,STRING,NUMBER,STRING", "#1,1,1,1,1", LINES[0]],
    ],
)
def test_headers_of_several_rows(tmp_path, header):
    assert_cohort(clinical(tmp_path, "\n".join([*header, *LINES[1:]])))


@pytest.mark.parametrize("row", ["pilot,soon,yes,old,lung", "Patient 0,soon,yes,old,lung", ",12,1,,"])
def test_a_faulty_first_patient_is_not_taken_for_a_header(tmp_path, row):
    with pytest.raises(InputError, match="row 2"):
        clinical(tmp_path, "\n".join([LINES[0], row, *LINES[1:]]))


def test_a_total_is_not_a_patient(tmp_path):
    table = features(tmp_path, "id,VoxelVolume\nA,1\nB,2\nTotal,3\nMean:,1.5\n", lesion=None)
    assert table.found_ids == ["A", "B"]


@pytest.mark.parametrize("text", ["Our IDs\n\nscan,sheet\nA,1\nB,2\n", "A,1,\nB,2,\n", "A\0,1\nB,2\u200b\n"])
def test_untidy_id_maps(tmp_path, text):
    (tmp_path / "ids.csv").write_text(text, encoding="utf-8")
    assert list(map(read_id_map(str(tmp_path / "ids.csv")).rename, "AB")) == ["1", "2"]


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("2016年3月4日", "2016年10月5日"),
        ("2016년 3월 4일", "2016. 10. 5."),
        ("4. März 2016", "2016-10-05"),
        ("4 марта 2016", "5 октября 2016"),
        ("4 de marzo de 2016", "5 de octubre de 2016"),
        ("4 ožujka 2016", "5 listopada 2016"),
        ("4 มี.ค. 2016", "5 ต.ค. 2016"),
        ("04MAR2016:23:10:00.000", "05OKT2016:00:00:00"),
        ("04mar2016", "05oct2016 10:00:00"),
    ],
)
def test_dates_in_words(tmp_path, start, end):
    assert clinical(tmp_path, f"id,from,to,dead\nA,{start},{end},1\n", **DATES)["time"].item() == 215


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("2016-03-04", "5 listopada 2016", "not the same in the languages"),
        ("04.03.2016 10:00 Uhr", "05.10.2016 10:00 Uhr", "either way round"),
        ("4. März 2016", "05.10.2016", "either way round"),
        ("4. März 2016", "Oktober 2016", "not a whole date.*'Oktober 2016'"),
        ("4. März 16", "5. Oktober 16", "four-digit year"),
    ],
)
def test_doubtful_dates_in_words(tmp_path, start, end, message):
    with pytest.raises(InputError, match=message):
        clinical(tmp_path, f"id,from,to,dead\nA,{start},{end},1\n", **DATES)


def with_times(cells):
    return COHORT.head(len(cells)).assign(days=cells).to_csv(sep=";")


@pytest.mark.parametrize(
    ("cells", "unit", "days"),
    [
        (["12.5 months", "3 yrs", "2wk", "NA"], "days", [380.46875, 1095.75, 14, np.nan]),
        (["1,5 Jahre", "16 mois", "16个月", "3 дня"], "weeks", [547.875, 487, 487, 3]),
        (["16", "32", "1 year"], "months", [487, 974, 365.25]),
        (["412 days 12:00:00", "3 days, 0:00:00", "1 Day"], "years", [412.5, 3, 1]),
    ],
)
def test_a_time_keeps_its_own_unit(tmp_path, cells, unit, days):
    np.testing.assert_array_equal(clinical(tmp_path, with_times(cells), time_unit=unit)["time"], days)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["12 months", "14 months", "20"], r"no known unit.*row 4"),
        (["12", "5 hours"], "not a number"),
        (["12", "1 year 3 months"], "not a number"),
        (["12", ">60 days"], "not a number"),
        (["1.234 days", "980 days"], "decimals or thousands"),
        (["-1 days +23:00:00"], "negative"),
    ],
)
def test_doubtful_times(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        clinical(tmp_path, with_times(cells))


def test_a_notebooks_time_may_be_a_difference_of_dates():
    outcomes = pd.DataFrame({"patient_id": ["A", "B"], "time": pd.to_timedelta([2.5, 400], "D"), "event": [1, 0]})
    assert clinical_of(outcomes, [], None).endpoints["survival"].table["time"].tolist() == [2.5, 400]


def test_a_measurement_with_its_unit_is_not_a_category(tmp_path):
    with pytest.raises(InputError, match="'age': not a number"):
        clinical(tmp_path, COHORT.assign(age=COHORT["age"].map("{} years".format)).to_csv(), covariates="age")


def test_a_rare_word_beside_many_gaps_is_not_taken_for_censored(tmp_path):
    text = COHORT.assign(dead=["умер"] * 10 + ["скончался"] * 2 + [""] * 18).to_csv()
    with pytest.raises(InputError, match=r"more patients have no code.*скончался"):
        clinical(tmp_path, text, event_values="умер")


@settings(max_examples=40)
@given(st.lists(st.from_regex(r"'{0,2}[=+\-@a][a-c,=]{0,3}", fullmatch=True), min_size=1, max_size=4, unique=True))
def test_titles_are_guarded_and_read_back(titles):
    content = to_csv(pd.DataFrame([["P1", *range(len(titles))]], columns=["id", *titles]))
    assert not pd.read_csv(io.BytesIO(content)).columns.str.match("[=+@-]").any()
    assert parse_table(content, "t", ["id", *titles], TableFormat()).header == ["id", *titles]


def test_a_wide_table(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 5000)).round(4)
    table = pd.DataFrame(values, columns=["Contrast"] * 5000).assign(id=list("ABC"), VoxelVolume=5)
    found = features(tmp_path, table.to_csv(sep=";", decimal=",", index=False), lesion=None).rows
    np.testing.assert_array_equal(found.filter(like="Contrast"), values)


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("Original Shape Voxel Volume", "original_shape_VoxelVolume"),
        ("original_firstorder_mean_absolute_deviation", "original_firstorder_MeanAbsoluteDeviation"),
    ],
)
def test_feature_names_in_separate_words(title, name):
    assert canonical(title) == name

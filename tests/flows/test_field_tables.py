"""Tables with faults reported in the field, through the real command."""

import html
import re

import numpy as np
import pytest

from lesionwise.features.names import feature_columns
from tests.command import Run, write_study
from tests.tables.field import READ, REFUSED, cohort, expected, lesion_names

pytestmark = pytest.mark.slow
CODES = {"east_asian_csv": ("사망", "생존"), "second_header_row": ("Dead", "Alive")}


def test_every_readable_case_in_one_run(lesionwise, field_case, tmp_path):
    cohorts = {name: cohort(field_case(name), mended=True) for name in READ}
    lesionwise("run", write_study(tmp_path / "tables.yaml", cohorts=cohorts), "--out", tmp_path / "out")
    run = Run(tmp_path / "out")
    assert run.exclusions.empty
    for name in READ:
        answer, lesions = expected(field_case(name)), run.lesions[run.lesions["cohort"] == name]
        if outcomes := answer.get("outcomes"):
            events, censored = outcomes["events"], outcomes["patients"] - outcomes["events"]
            yes, no = CODES.get(name, "10")
            notice = (
                rf"'{name}': .*'{yes}' \({events} patients\) is the event, and '{no}' \({censored} patients\) is cens"
            )
            assert len(lesions) == outcomes["patients"], name
            assert re.search(notice, html.unescape(run.report))
        else:
            assert len(feature_columns(lesions.dropna(axis=1))) == answer["feature_count"], name
            assert lesion_names(field_case(name), lesions) == [lesion["name"] for lesion in answer["lesions"]]
            np.testing.assert_allclose(lesions["volume_mm3"], [lesion["volume_mm3"] for lesion in answer["lesions"]])


@pytest.mark.parametrize("name", REFUSED)
def test_plan_names_the_cause(lesionwise, field_case, tmp_path, name):
    study = write_study(tmp_path / "study.yaml", cohorts={name: cohort(field_case(name))})
    assert re.search(REFUSED[name], lesionwise("plan", study, status=2, cwd=tmp_path).stderr)

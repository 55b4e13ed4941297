import pytest

from lesionwise.errors import InputError
from lesionwise.features.parameters import load_parameters
from lesionwise.study import load_study

STUDY = """
name: s
cohorts:
  a:
    source: {dicom: scans}
    rois: GTV
    clinical: {table: ../t.csv, patient: id, time: t, time_unit: days, event: e, event_values: [No, 007]}
aggregation: {cohort: a}
"""


def load(folder, text):
    (folder / "study.yaml").write_text(text)
    return load_study(str(folder / "study.yaml"))


def test_paths_are_relative_to_the_file_and_values_stay_text(tmp_path):
    cohort = load(tmp_path, STUDY).cohorts["a"]
    assert (cohort.source.dicom, cohort.clinical.table) == (str(tmp_path / "scans"), str(tmp_path.parent / "t.csv"))
    assert cohort.clinical.event_values == ["No", "007"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rois:", "roi:", "cohorts.a: unknown key 'roi'; did you mean 'rois'"),
        ("rois: GTV", "rois: GTV(", "not a regular expression"),
        ("    rois: GTV\n", "", "`rois` is required"),
        ("dicom:", "folder:", "needs one of the keys"),
        ("cohort: a", "cohort: b", "no cohort is named 'b'"),
        ("time_unit: days", "time_unit: decades", "clinical.time_unit"),
        ("time_unit: days, ", "", "`time` with `time_unit`"),
        ("event: e,", "event: e, covariates: [T],", "is the outcome"),
        ("name: s", "name: s\nname: t", "line 3"),
        ("cohort: a", "cohort: a, combat: site", "clinical.site"),
        ("name: s", "name: " + "[" * 5000, "not valid YAML"),
        ("name: s", "name: s\n#" + "x" * 2**20, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, STUDY.replace(old, new))


def test_a_password_in_a_url_is_refused_and_not_repeated(tmp_path):
    with pytest.raises(InputError, match="environment") as raised:
        load(tmp_path, STUDY.replace("scans", "'s3://me:hunter2/x@bucket/x'"))
    assert "hunter2" not in str(raised.value)


def test_pyradiomics_validates_the_parameter_file(tmp_path):
    (tmp_path / "params.yaml").write_text("setting: {binWidht: 25}")
    with pytest.raises(InputError, match="binWidht"):
        load_parameters(str(tmp_path / "params.yaml"))


def test_merge_keys(tmp_path):
    more = "  b:\n    <<: *a\n    rois: PTV\n    clinical: {<<: [{event: x}, *c], time: [u, v]}\naggregation:"
    text = STUDY.replace("  a:", "  a: &a").replace("clinical:", "clinical: &c").replace("aggregation:", more)
    a, b = load(tmp_path, text).cohorts.values()
    assert (a.rois, b.rois, b.source) == ("GTV", "PTV", a.source)
    assert b.clinical == a.clinical.model_copy(update={"event": "x", "time": ["u", "v"]})

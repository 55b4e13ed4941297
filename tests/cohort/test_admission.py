"""Who enters a model. The tables and scans are synthetic, except where `shared` is used."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lesionwise
from benchmarks.confounders import hnscc
from lesionwise.errors import InputError
from lesionwise.flows.preview import preview
from lesionwise.stats.curves import event_curve
from lesionwise.stats.outcomes import Outcomes
from lesionwise.synthetic.cohort import save
from tests.command import run_here, write_study
from tests.phantoms import box, ct, structures, write_patient
from tests.tabular import analyse, cohort, patients_of, tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"featureClass": {"shape": ["VoxelVolume"], "firstorder": ["Mean"]}}


def test_noise_under_two_ids_does_not_beat_volume():
    lesions, outcomes = tables(80)
    doubled = [pd.concat([table, table.assign(patient_id=table["patient_id"] + "b")]) for table in (lesions, outcomes)]
    options = {"methods": ["largest"], "min_lesions": [1], "repeats": 1}
    table = lesionwise.compare_methods(*doubled, **options)
    pd.testing.assert_frame_equal(table, lesionwise.compare_methods(lesions, outcomes, **options))
    assert len(table.attrs["exclusions"]) == 80


def test_a_scan_is_known_by_its_uid_when_its_outline_differs():
    lesions, outcomes = tables(40, most_lesions=1)
    lesions["image_series_uid"] = ["1.2.3", "1.2.4", "1.2.3", *[""] * 30, *["anonymised"] * 7]
    with pytest.warns(UserWarning, match="PSYN-00002 .its scan or features are the same as patient PSYN-00000's"):
        assert lesionwise.added_value(lesions, outcomes).n_patients == 39


def test_patients_whose_few_values_agree_by_chance_are_not_copies():
    lesions, outcomes = tables(300, most_lesions=1)
    lesions.iloc[:, 3:] = np.random.default_rng(0).integers(0, 2, (300, 40)).astype(float)
    assert lesionwise.added_value(lesions.iloc[:, :8], outcomes).n_patients == 300


def test_a_modality_of_treatment_is_not_a_kind_of_scan():
    lesions, outcomes = tables(40, most_lesions=1)
    assert lesionwise.added_value(lesions.assign(modality=["CT", "RT", "CRT", "RT"] * 10), outcomes).n_patients == 40
    assert lesionwise.added_value(lesions.assign(modality="CT", images=range(40)), outcomes).n_patients == 40


def test_a_speck_that_is_alike_in_everyone_makes_nobody_a_copy():
    lesions, outcomes = tables(40, most_lesions=1)
    specks = lesions.assign(lesion="speck", original_shape_VoxelVolume=4, **lesions.iloc[0, 3:])
    assert lesionwise.added_value(pd.concat([lesions, specks]), outcomes).n_patients == 40


@pytest.mark.parametrize(("columns", "decimals"), [("original_shape", 12), ("original_", 3)])
def test_real_training_patients_are_known_by_shape_alone_or_rounded(shared, columns, decimals):
    lesions, outcomes = hnscc()
    lesions, outcomes = lesions.filter(regex=f"patient_id|lesion|^{columns}"), outcomes.rename_axis("patient_id")
    model = lesionwise.fit(lesions, outcomes.reset_index())
    with pytest.raises(InputError, match="those of a training patient"):
        lesionwise.validate(model, lesions.round(decimals), outcomes.reset_index())


def test_a_sheet_is_judged_one_sided_only_among_the_patients_who_are_modelled(shared):
    keys = {"patient": "patient_ID", "time": "Survival (days)", "time_unit": "days", "event": "Status"}
    outcomes = lesionwise.read_outcomes(
        shared / "data" / "tables" / "hnscc_clinical.csv", event_values=["Dead"], **keys
    )
    assert lesionwise.added_value(hnscc()[0], outcomes).n_events == 84
    with pytest.raises(InputError, match="53 of 166 patients with the event have no follow-up time"):
        lesions, _ = tables(len(outcomes), most_lesions=1)
        lesionwise.added_value(lesions.assign(patient_id=outcomes["patient_id"]), outcomes)


def test_a_cohort_with_no_event_is_refused(tmp_path):
    lesions, outcomes = tables(30)
    with pytest.raises(InputError, match="no patient of cohort 'c' has an event"):
        analyse(
            tmp_path,
            cohorts={"c": cohort(tmp_path, "c", lesions, outcomes.assign(event=0))},
            aggregation={"cohort": "c"},
        )


def extracted(folder, rois):
    write_patient(folder, "P", rois)
    return lesionwise.extract(folder, rois=".*", params=QUICK)


@given(st.lists(st.integers(0, 2), min_size=1, unique=True))
def test_shared_voxels_count_once_whichever_lesions_are_kept(tmp_path_factory, kept):
    masks = [box(x=(2, 10), y=(2, 10)), box(x=(7, 15), y=(2, 11)), box(x=(5, 12), y=(8, 19))]
    lesions = extracted(tmp_path_factory.mktemp("scan"), dict(zip("ABC", masks, strict=True)))
    voxel_mm3 = lesions["volume_mm3"][0] / masks[0].sum()
    union = np.any([masks[index] for index in kept], axis=0)
    assert patients_of(lesions.iloc[kept]).total_volumes == pytest.approx([union.sum() * voxel_mm3])


NESTED = {"GTV": box(x=(4, 9)), "CTV": box(x=(2, 14), y=(2, 14))}


def test_one_outline_inside_another_is_ambiguous_only_where_both_are_pooled(tmp_path):
    lesions = extracted(tmp_path, NESTED)
    assert len(lesions) == 2
    with pytest.raises(InputError, match="ambiguous: 100% of GTV lies inside CTV"):
        lesionwise.aggregate(lesions, "vwa")
    assert len(lesionwise.aggregate(lesions.query("lesion == 'GTV'"), "vwa")) == 1


@pytest.mark.parametrize(
    ("rows", "volumes"),
    [("P,GTV,accept\n", []), ("P,GTV,accept\nP,CTV,accept\n", ["CTV"]), ("P,CTV,reject\n", ["GTV"])],
)
def test_a_review_settles_nested_outlines(tmp_path, rows, volumes):
    drawn = extracted(tmp_path / "dicom", NESTED).set_index("lesion")["volume_mm3"]
    write_patient(tmp_path / "dicom", "Q", seed=1)
    (tmp_path / "review.csv").write_text("patient_id,lesion,decision\n" + rows)
    (tmp_path / "outcomes.csv").write_text("id,dead\nP,1\nQ,0\n")
    (tmp_path / "quick.yaml").write_text(json.dumps(QUICK))
    clinical = {"table": "outcomes.csv", "patient": "id", "outcome": "dead"}
    keys = {"source": {"dicom": "dicom"}, "rois": ".*", "review": "review.csv", "clinical": clinical}
    run = run_here(write_study(tmp_path / "s.yaml", extraction="quick.yaml", cohorts={"c": keys}), tmp_path / "out")
    assert run.table("patients").query("patient_id == 'P'")["total_volume_mm3"].tolist() == pytest.approx(
        drawn[volumes].tolist()
    )


def test_the_plan_counts_whom_the_run_keeps(tmp_path):
    for number in range(6):
        write_patient(tmp_path / "dicom", f"P{number}", {"GTV" if number else "Liver": box()}, seed=number)
    for number in (1, 2):  # a second outlined scan
        slices = ct(f"P{number}", "later", seed=10 + number)
        save([*slices, structures(slices, series="later")], tmp_path / "dicom" / f"later{number}")
    (tmp_path / "outcomes.csv").write_text("id,dead\nP0,1\nP1,1\nP2,1\nP3,1\nP4,0\nP9,1\n")
    (tmp_path / "quick.yaml").write_text(json.dumps(QUICK))
    keys = {
        "source": {"dicom": "dicom"},
        "rois": "GTV",
        "clinical": {"table": "outcomes.csv", "patient": "id", "outcome": "dead"},
    }
    study = write_study(tmp_path / "s.yaml", extraction="quick.yaml", cohorts={"c": keys}, aggregation={"cohort": "c"})
    said = preview(str(study), str(tmp_path / "out"), as_json=False)
    assert "is sound" not in said
    assert "c: 2 patients of the 6 found" in said
    assert "'1' (1 patient) is yes" in said
    assert run_here(study, tmp_path / "out").lesions["patient_id"].tolist() == ["P3", "P4"]


def two_hospitals(folder, **second):
    cohorts = {}
    for seed, (name, codes, keys) in enumerate([("a", ["P", "N"], {}), ("b", ["positive", "negative"], second)]):
        lesions, outcomes = tables(60, name, seed=seed)
        outcomes = outcomes.assign(hpv=codes * 30, site=name)
        cohorts[name] = cohort(folder, name, lesions, outcomes, covariates="hpv", site="site", **keys)
    return {
        "cohorts": cohorts,
        "aggregation": {"cohort": "a", "validate": "b", "methods": [], "min_lesions": 1, "repeats": 1},
    }


def test_the_plan_says_when_nobody_can_be_validated(tmp_path):
    keys = two_hospitals(tmp_path)
    said = preview(str(write_study(tmp_path / "s.yaml", **keys)), str(tmp_path / "out"), as_json=False)
    assert "codes 'hpv' as 'positive', 'negative', and training as 'n', 'p'; see `clinical.recode`" in said
    keys["aggregation"]["combat"] = "site"
    said = preview(str(write_study(tmp_path / "s.yaml", **keys)), str(tmp_path / "out"), as_json=False)
    assert "nobody in 'b' can be validated: ComBat cannot harmonise a site" in said


def test_recode_lets_two_spellings_be_validated(tmp_path):
    recoded = analyse(tmp_path, **two_hospitals(tmp_path, recode={"hpv": {"Positive": "P", "negative": "N"}}))
    keys = two_hospitals(tmp_path)
    path = tmp_path / "b-outcomes.csv"
    path.write_text(path.read_text().replace("positive", "P").replace("negative", "N"))
    pd.testing.assert_frame_equal(recoded.tables["validation"], analyse(tmp_path, **keys).tables["validation"])
    assert recoded.tables["validation"].set_index("method")["c_index"].notna()["clinical"]


def test_a_listed_code_wins_over_the_marks_for_missing(shared):
    path, column = shared / "data" / "tables" / "INFOclinical_STS.xlsx", "Outcome (recurrence, mets)"
    sheet = pd.read_excel(path).dropna(subset=column)
    others = sorted(set(sheet[column]) - {"Mets \u2013 lungs", "--"})
    keys = {
        "patient": "Patient ID",
        "outcome": column,
        "positive_values": ["Mets \u2013 lungs"],
        "sheet": "Clinical Information",
    }
    with pytest.raises(InputError, match=r"'--' \(24 rows\).*missing unless you list it"):
        lesionwise.read_outcomes(path, **keys)
    assert (lesionwise.read_outcomes(path, **keys, negative_values=[*others, "--"])["outcome"] == 0).sum() == 32
    with pytest.raises(InputError, match="nobody is a no"):
        lesionwise.read_outcomes(path, **keys | {"positive_values": ["Mets \u2013 lungs", *others]})


def test_a_late_death_does_not_compete(tmp_path):
    """Assessments stop at random, and deaths are found out for ever. The true incidence by 3 years is known."""
    rng, count = np.random.default_rng(0), 6000
    failure, death, last_seen = rng.exponential(900, count), rng.exponential(2500, count), rng.uniform(100, 2000, count)
    sheet = {"id": range(count), "seen": np.minimum(failure, np.minimum(death, last_seen)), "died": death, "dead": 1}
    pd.DataFrame(sheet | {"failed": failure < np.minimum(death, last_seen)}).to_csv(tmp_path / "c.csv")

    def incidence(**keys):
        endpoints = {
            "failure": {"time": "seen", "event": "failed", "competing_endpoint": "death", **keys},
            "death": {"time": "died", "event": "dead"},
        }
        read = lesionwise.read_outcomes(tmp_path / "c.csv", patient="id", time_unit="days", endpoints=endpoints)
        return event_curve(Outcomes.of(read))["chance"].asof(3 * 365.25)

    truth = np.mean((failure < death) & (failure < 3 * 365.25))
    assert incidence() == pytest.approx(truth, abs=0.02)
    assert incidence(competing_within_days=10**6) < truth - 0.05

"""Readers' files in a run: whose decision stands, what is said of the rest, and how well readers agree."""

import json
import shutil

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import cohen_kappa_score

import lesionwise
from lesionwise.errors import InputError
from lesionwise.imaging.geometry import Image, Mask
from lesionwise.review.agreement import cohens_kappa
from lesionwise.review.runs import Runs
from lesionwise.support import limits
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import save
from tests.command import run_here
from tests.phantoms import GRID, box, image, structures, whole, write_patient
from tests.review.studies import ROIS, SMALLER, Study, accepted, excluded, said, summary


def effects(run):
    return run.table("review_decisions").set_index("by")["effect"].to_dict()


@given(arrays(bool, GRID.shape).filter(np.any))
def test_run_lengths_give_back_every_voxel(voxels):
    assert np.array_equal(whole(Runs.of(Mask.trimmed(voxels), GRID).as_mask()), voxels)


def test_a_later_decision_replaces_an_earlier_whatever_the_clocks_and_names_of_files(study):
    first = said("Ann", "P1", "GTV", "reject", time="2031-01-01T00:00:00Z")
    second = said(" ann", "P1", "GTV", "accept", replaces=[first], time="1999-01-01T00:00:00Z")
    old = study.save(first)
    shutil.copy(old, old.with_stem(f"{old.stem} (1)"))
    study.save(first, second, name="From Dr A.JSON")
    (study.folder / "settings.json").write_text("[1, 2")
    run = study.run()
    assert accepted(run) == {("P1", "GTV")}
    assert excluded(run) == {}


@pytest.mark.parametrize(
    ("lesion", "decision", "parts", "words"),
    [
        ("GTV", "reject", {}, "Bob rejects P1 GTV"),
        ("GTV", "replace", {"voxels": box(x=(5, 9))}, "Bob corrects P1 GTV"),
        ("", "reject", {}, "Bob rejects P1"),
        ("GTV", "accept", {"reader": "Ann"}, "Ann accepts P1 GTV"),  # on a machine that had not seen her first
    ],
)
def test_a_dispute_leaves_its_patient_out_until_a_row_settles_it(study, lesion, decision, parts, words):
    study.save(said("Ann", "P1", "GTV", "replace", voxels=SMALLER))
    study.save(said(**{"reader": "Bob", "patient": "P1", "lesion": lesion, "decision": decision} | parts))
    run = study.run()
    assert set(run.lesions["patient_id"]) == {"P2", "P3"}
    assert words in excluded(run)["P1", ""]
    assert "Ann corrects P1 GTV" in excluded(run)["P1", ""]
    assert "Readers disagree about P1" in summary(run)
    assert "Disputes, and other decisions" in run.report
    study.decide("P1", lesion, "accept")
    run = study.run()
    assert excluded(run) == {}
    assert "review.csv overrules" in summary(run)


def test_a_disputed_patients_other_decisions_wait_and_their_doubts_harm_nobody(tmp_path):
    study = Study(tmp_path, [f"P{number}" for number in range(2, 8)])
    slices = dicom.ct_series("P1", Image(image().voxels + 900, GRID))
    save([*slices, structures(slices, ROIS)], tmp_path / "dicom" / "P1")
    study.review()
    assert "2 lesions in doubt" in summary(study.run())
    study.save(said("Ann", "P1", "Node", "accept"), said("Bob", "P1", "Node", "reject"))
    study.save(said("Cy", "P1", "GTV", "replace", voxels=SMALLER))
    assert effects(study.run()) == {"Ann": "disputed", "Bob": "disputed", "Cy": "left_out"}


def test_a_row_can_choose_one_readers_correction(study):
    study.save(
        said("Ann", "P1", "GTV", "replace", voxels=SMALLER), said("Bob", "P1", "GTV", "replace", voxels=box(x=(5, 7)))
    )
    drawn = set(study.mask("P1", "GTV").parent.glob("GTV*"))
    study.review()
    found = {}
    for mask in set(study.mask("P1", "GTV").parent.glob("GTV*")) - drawn:
        study.decide("P1", "GTV", "replace", mask=mask.relative_to(study.folder))
        run = study.run()
        found[run.lesions["voxel_count"][0]] = effects(run)
    assert found == {
        75: {"Ann": "applied", "Bob": "overruled", "row 2": "applied"},
        30: {"Ann": "overruled", "Bob": "applied", "row 2": "applied"},
    }


def test_one_reader_cannot_replace_anothers_decision(study):
    anns = said("Ann", "P1", "GTV", "reject")
    study.save(anns, said("Bob", "P1", "GTV", "accept", replaces=[anns]))
    assert effects(study.run()) == {"Ann": "disputed", "Bob": "disputed"}


def test_a_decision_about_an_earlier_outline_stops_the_run_until_someone_decides_again(study):
    study.save(said("Ann", "P1", "GTV", "accept"))
    shutil.rmtree(study.home / "dicom" / "P1")
    write_patient(study.home / "dicom", "P1", ROIS | {"GTV": SMALLER})
    with pytest.raises(InputError, match="Ann: P1, GTV: the outline has changed"):
        study.run()
    study.save(said("Bob", "P1", "GTV", "reject", outline=Mask.trimmed(SMALLER).digest))
    run = study.run()
    assert effects(run) == {"Ann": "outdated", "Bob": "applied"}
    assert "Not applied, since the outline has changed: Ann on P1 GTV" in summary(run)


def test_a_decision_about_what_the_study_no_longer_has_is_named(study):
    study.save(
        said("Ann", "P1", "Liver", "reject"),
        said("Bob", "P9", "", "reject"),
        said("Cy", "P1", "GTV", "reject", cohort="other"),
    )
    run = study.run()
    assert excluded(run) == {}
    assert "Ann on P1 Liver, Bob on P9, Cy on P1 GTV" in summary(run)


def test_a_scheduled_run_publishes_after_a_new_decision_and_not_after_a_copy(study):
    def publishes():
        return bool(lesionwise.run(study.home / "study.yaml", study.home / "results", only_if_changed=True).tables)

    file = study.save(said("Ann", "P1", "GTV", "accept"))
    study.run()
    shutil.copy(file, study.folder / "copy.json")
    assert not publishes()
    study.save(said("Bob", "P1", "GTV", "accept"))
    assert publishes()


def test_readers_files_are_found_in_object_storage(study, tmp_path):
    study.save(said("Ann", "P1", "Node", "reject"), name="renamed.json")
    bucket = f"memory://{tmp_path.name}/review"
    fsspec.filesystem("memory").put(str(study.folder), bucket, recursive=True)
    run = run_here(study._file(review=f"{bucket}/review.csv"), tmp_path / "results")
    assert list(excluded(run)) == [("P1", "Node")]


SOUND = said("Ann", "P1", "GTV", "replace", voxels=SMALLER)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is damaged"),
        (json.dumps({"lesionwise_decisions": 1, "decisions": [SOUND]})[:-40], "is damaged"),
        ("[" * 100_000, "is damaged.*recursion limit"),
        (json.dumps({"lesionwise_decisions": 2, "decisions": []}), "not as this version's page saves it"),
        (" " * (2**20 + 1), "larger than the limit of 1 MiB"),
        ({"reader": " "}, "decisions.0"),
        ({"reason": "x" * 1001}, "decisions.0.reason"),
        ({"voxels": None}, "a part of the decision is missing"),
        ({"voxels": {"size": GRID.size, "lengths": [5, 10**15]}}, "does not fit in its scan"),
        ({"voxels": {"size": GRID.size, "lengths": [5, -1]}}, "not the run lengths"),
        (
            {"voxels": {"size": [20, 24, 10], "lengths": [5, 100]}, "id": "0" * 16, "replaces": [SOUND["id"]]},
            "another size",
        ),
        ({"cohort": "theirs"}, "is about the cohort 'theirs', and the study has only 'main'"),
        ({"reason": "edited"}, "differ about one decision"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(limits, "READER_FILE_BYTES", 2**20)
    study = Study(tmp_path, ("P1",))
    study.write([{"patient_id": "P1", "lesion": "GTV", "decision": ""}])
    study.save(SOUND)
    if isinstance(content, dict):
        study.save(SOUND | content)
    else:
        study.save().write_text(content)
    with pytest.raises(InputError, match=message):
        study.run()


@given(st.lists(st.tuples(*[st.sampled_from(["accept", "reject", "replace"])] * 2), min_size=1, max_size=40))
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
def test_kappa_is_scikit_learns(pairs):
    first, second = zip(*pairs, strict=True)
    assert cohens_kappa(first, second) == pytest.approx(cohen_kappa_score(first, second), abs=1e-12, nan_ok=True)


def test_agreement_counts_only_what_was_decided_unaided(study):
    lesions = [(patient, lesion) for patient in ("P1", "P2", "P3") for lesion in ROIS]
    anns = ["accept", "accept", "reject", "accept", "reject", "reject"]
    study.save(*(said("=Ann<b>", *key, decision) for key, decision in zip(lesions, anns, strict=True)))
    bobs = [said("Bob", *key, "accept") for key in lesions[:4]]
    persuaded = said("Bob", "P2", "GTV", "reject", replaces=[bobs[2]], saw_others=True)
    study.save(*bobs, persuaded, said("Bob", "P3", "", "reject"), said("Cy", "P1", "GTV", "accept", saw_others=True))
    run = study.run()
    (row,) = run.table("reader_agreement").itertuples()
    assert (row.reader, row.other_reader) == ("'=Ann<b>", "Bob")
    assert row.n == 6
    assert row.percent_agreement == pytest.approx(100 * 5 / 6)
    assert row.kappa == pytest.approx(cohen_kappa_score(anns, ["accept"] * 4 + ["reject"] * 2))
    assert "<td>=Ann&lt;b&gt;</td>" in run.report.partition("<h2>Readers")[2]
    assert "disagree" not in summary(run)

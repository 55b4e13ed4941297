"""Ordinary ways of using a review folder, from the page in a real browser to the next run's results."""

import random
import shutil

import pytest
from selenium.webdriver.common.keys import Keys

from lesionwise.errors import InputError
from tests.phantoms import box, write_patient
from tests.review.studies import NODE, ROIS, SMALLER, Study, accepted, excluded, summary

pytestmark = pytest.mark.slow
VESSEL = "rejected in review: a vessel"


def test_a_folder_that_is_handed_on_keeps_its_decisions(study, open_page):
    ann = open_page(study.folder)
    ann.accept("P1", "GTV")
    ann.reject("P1", "Node")
    anns = ann.save()
    handed_on = shutil.copytree(study.folder, study.home / "handed on")
    bob = open_page(handed_on, "Bob", [handed_on / anns.name])
    assert bob.text("#counts") == "2 of 6 decided"
    bob.press("a")
    bob.save(study.folder)
    cy = open_page(handed_on, "Cy")  # who loads nothing
    cy.accept("P3", "GTV")
    cy.save(study.folder)
    run = study.run()
    assert accepted(run) == {("P1", "GTV"), ("P2", "GTV"), ("P3", "GTV")}
    assert excluded(run) == {("P1", "Node"): VESSEL}


def test_decisions_that_are_cleared_by_hand_stay_cleared(study, open_page):
    study.decide("P1", "", "reject", reason="by a row")
    study.review()
    page = open_page(study.folder)
    page.reject("P2", "GTV", key="x")
    page.save()
    bob = open_page(study.folder, "Bob")
    bob.reject("P3", "GTV", key="x")
    bobs = bob.save()
    study.review()
    bob.reload()
    assert bob.text("#counts") == "6 of 6 decided"
    study.decide("P1", "", "")
    study.decide("P2", "", "undecided")
    bobs.unlink()
    study.review()
    for tab in (page, bob):
        tab.reload()
        assert tab.text("#counts") == "0 of 6 decided"
        tab.accept("P1", "GTV")
        tab.save()
    run = study.run()
    assert len(run.lesions) == 6
    assert "review.csv overrules Ann on P2" in summary(run)


def test_an_old_tab_and_a_new_one_keep_each_others_decisions_and_hand_edits(study, open_page):
    old = open_page(study.folder)
    old.accept("P1", "GTV")
    study.decide("P3", "Node", "reject", reason="by hand", comment="mine")
    study.review()
    edited = (study.folder / "review.csv").read_bytes()
    new = open_page(study.folder)
    new.reject("P1", "Node")
    old.accept("P2", "GTV")
    new.until(lambda: new.text("#counts") == "4 of 6 decided")
    new.reject("P1", "GTV")
    new.save()
    old.save()
    run = study.run()
    assert accepted(run) == {("P2", "GTV")}
    assert list(excluded(run)) == [("P1", "GTV"), ("P1", "Node"), ("P3", "Node")]
    assert (study.folder / "review.csv").read_bytes() == edited


def test_unsaved_decisions_outlast_a_page_that_shows_fewer_lesions(tmp_path, open_page):
    study = Study(tmp_path, ("P1", "P2"), ROIS | {"Flat": box(z=(0, 1), y=(0, 8), x=(0, 8))})
    study.review()
    page = open_page(study.folder)
    page.press("a")
    page.reject("P2", "Node")
    study.review(everyone=False)
    page.reload()
    assert page.text("#counts") == "1 of 2 decided"
    assert "leaves out 4 of the study's 6 lesions. You have 1 decision on what it leaves out" in page.text("#absent")
    assert page.text("#next-step") == "2 decisions not saved yet."
    page.save()
    run = study.run()
    assert accepted(run) == {("P1", "Flat")}
    assert excluded(run) == {("P2", "Node"): VESSEL}


def test_accept_takes_the_outline_that_is_shown(study, open_page):
    page = open_page(study.folder)
    study.redraw("P1", "GTV", SMALLER)
    page.load("load-mask", study.mask("P1", "GTV"))
    page.press("a")
    page.save()
    study.redraw("P2", "GTV", SMALLER)
    study.decide("P2", "GTV", "replace")
    study.review()
    page = open_page(study.folder, "Bob")
    for patient in ("P1", "P2"):
        page.go_to(patient, "GTV")
        assert page.text("#accept-label") == "Accept correction"
        page.press("a")
    page.save()
    run = study.run()
    assert run.lesions.query("lesion == 'GTV'")["voxel_count"].tolist() == [SMALLER.sum(), SMALLER.sum(), box().sum()]
    assert set(run.table("review_decisions")["effect"]) == {"applied"}


def test_a_second_reader_starts_blank_and_so_does_a_new_folder_at_an_old_path(study, open_page, capsys):
    ann = open_page(study.folder)
    ann.accept("P1", "GTV")
    ann.accept("P2", "GTV")
    ann.save()
    study.decide("P3", "GTV", "replace")
    second = study.home / "second"
    study.review(out=second)
    assert "To apply a file saved here, put it beside that" in capsys.readouterr().out
    assert all((second / row["mask"]).resolve().is_relative_to(second) for row in study.rows(second))
    bob = open_page(second, "Bob")
    assert bob.text("#counts") == "0 of 6 decided"
    bob.accept("P1", "GTV")
    bob.reject("P2", "GTV")
    bobs = bob.save(study.folder)
    shutil.rmtree(second)
    study.review(out=second)
    assert open_page(second, "Bob").text("#counts") == "0 of 6 decided"
    ann.load("load", bobs)
    ann.go_to("P2", "GTV")
    assert "Ann (you) accepts it. Bob rejects it: a vessel. Until they agree" in ann.text("#decision")
    run = study.run()
    assert excluded(run) == {("P2", ""): "disputed in review: Ann accepts P2 GTV; Bob rejects P2 GTV"}
    assert run.table("reader_agreement")["percent_agreement"].tolist() == [50]


def test_a_mask_that_would_stop_the_run_is_not_counted_as_decided(study, open_page):
    study.redraw("P1", "GTV", box() * 0)
    study.redraw("P1", "Node", box() + 2 * NODE)
    row = study.decide("P1", "Node", "replace")
    study.review()
    page = open_page(study.folder)
    assert "the mask is empty" in page.load("load-mask", study.mask("P1", "GTV"))
    assert "several labels" in page.load("load-mask", study.mask("P1", "Node"))
    page.find("#lowest").send_keys("5000", Keys.ENTER)
    page.press("a")
    assert "Nothing is left" in page.text("#message")
    page.click("#undo-edit")
    page.go_to("P1", "Node")
    assert f"Row {row} of review.csv would stop a run: P1, Node: the mask has 2 labels" in page.text("#decision")
    assert page.text("#counts") == "0 of 6 decided"
    page.save()
    with pytest.raises(InputError, match=f"row {row}: P1, Node: the mask has 2 labels"):
        study.run()
    study.decide("P1", "Node", "")
    assert study.run().lesions["voxel_count"].tolist() == [box().sum(), NODE.sum()] * 3


def test_a_changed_outline_is_undecided_until_it_is_decided_again(study, open_page):
    study.decide("P1", "GTV", "reject", reason="old")
    shutil.rmtree(study.home / "dicom" / "P1")
    write_patient(study.home / "dicom", "P1", ROIS | {"GTV": SMALLER})
    study.review()
    page = open_page(study.folder)
    assert page.text("#decision") == "Row 2 of review.csv decided before the outline changed, so that no longer counts."
    page.press("a")
    page.save()
    assert accepted(study.run()) == {("P1", "GTV")}


class Minutes:
    """What two readers and a coordinator have said, and what should follow from it."""

    def __init__(self):
        self.said = {"Ann": {}, "Bob": {}}
        self.saved = {"Ann": {}, "Bob": {}}
        self.rows = {}

    def views(self, key):
        return {reader: decisions[key] for reader, decisions in self.saved.items() if decisions.get(key)}

    def outcome(self, key):
        views = set(self.views(key).values())
        return self.rows.get(key) or ("disputed" if len(views) > 1 else next(iter(views), ""))

    def check(self, run, keys):
        in_dispute = {patient for patient, lesion in keys if self.outcome((patient, lesion)) == "disputed"}
        kept = [key for key in keys if key[0] not in in_dispute]
        assert {patient for patient, lesion in excluded(run) if not lesion} == in_dispute
        counts = dict(
            zip(
                zip(run.lesions["patient_id"], run.lesions["lesion"], strict=True),
                run.lesions["voxel_count"],
                strict=True,
            )
        )
        assert set(counts) - {("P4", lesion) for lesion in ROIS} == {
            key for key in kept if self.outcome(key) != "reject"
        }
        assert {key for key in kept if counts.get(key, 105) < 105} == {
            key for key in kept if self.outcome(key) == "replace"
        }
        assert accepted(run) == {key for key in kept if self.outcome(key) == "accept"}
        expected = {(*key, reader, view) for key in keys for reader, view in self.views(key).items()}
        if expected:
            table = (
                run.table("review_decisions")
                .query("by in ['Ann', 'Bob']")
                .set_index(["patient_id", "lesion", "by", "decision"])
            )
            assert set(table.index) == expected
            overruled = {own for own in expected if self.rows.get(own[:2]) not in (None, "", own[3])}
            assert set(table.index[table["effect"] == "overruled"]) == overruled
            assert ("review.csv overrules" in summary(run)) == bool(overruled)
        assert ("Readers disagree" in summary(run)) == bool(in_dispute)


def decide_on(page, key, decision):
    if decision == "reject":
        return page.reject(*key)
    page.go_to(*key)
    if decision and page.text("#versions"):
        page.click_button("As drawn")
    if decision == "replace":
        page.script("highest.value = 200; range.requestSubmit()")
    page.press("a" if decision else "u")
    if not decision and page.listed[key].startswith("Edited"):  # a correction that is taken back stays as an edit
        page.reload()
    return None


def test_no_order_of_decisions_saves_hand_edits_and_new_pages_loses_one(tmp_path, open_page, driver):
    rng = random.Random(driver.name)
    study, minutes = Study(tmp_path, ("P1", "P2", "P4")), Minutes()
    study.review()
    keys = [(patient, lesion) for patient in ("P1", "P2") for lesion in ROIS]
    tabs = [(reader, open_page(study.folder, reader)) for reader in ("Ann", "Bob", "Ann")]
    steps = rng.choices(
        ["decide", "save", "hand edit", "review", "reload", "load", "run"], [12, 5, 2, 2, 2, 1, 2], k=70
    )
    for step in steps:
        (reader, page), key = rng.choice(tabs), rng.choice(keys)
        if step == "decide" and key in page.listed:
            minutes.said[reader][key] = rng.choice(["accept", "reject", "replace", ""])
            decide_on(page, key, minutes.said[reader][key])
        elif step == "save":
            file = page.save()
            shutil.copy(file, file.with_stem(f"{file.stem} (1)"))
            minutes.saved[reader] = dict(minutes.said[reader])
        elif step == "hand edit":
            minutes.rows[key] = rng.choice(["accept", "reject", "undecided", ""])
            study.decide(*key, minutes.rows[key])
        elif step == "review":
            study.review(everyone=rng.random() < 0.7)
        elif step == "reload":
            page.reload()
        elif step == "load" and (
            files := sorted(study.folder.glob("*.json"), key=lambda file: file.stat().st_mtime_ns)
        ):
            page.load("load", rng.choice(files))
        elif step == "run":
            minutes.check(study.run(), keys)
    for reader, page in tabs[:2]:
        page.save()
        minutes.saved[reader] = minutes.said[reader]
    minutes.check(study.run(), keys)
    study.review()
    listed = open_page(study.folder, "Cy").listed
    words = {"accept": "Accepted", "reject": "Rejected", "replace": "Corrected", "disputed": "Disputed"}
    for key in keys:
        assert listed[key].startswith(words.get(minutes.outcome(key), "0.3")), key

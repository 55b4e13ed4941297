"""Looking, deciding and correcting on the page, opened from disk in a real browser."""

import json
import re
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys

from lesionwise.imaging.geometry import Grid
from lesionwise.review import slices as page_slices
from lesionwise.synthetic.cohort import save
from tests.phantoms import GRID, box, ct, image, pet, structures, write_patient
from tests.review.followed import BACK, BOTH, LEFT, followed, links, responses
from tests.review.studies import NODE, ROIS, SMALLER, Study, accepted, excluded, features, said, summary
from tests.volumes import itk

pytestmark = pytest.mark.slow
MARKUP = '</script><img src=x onerror="document.title=1">'
FLAT = box(z=(0, 1), y=(0, 8), x=(0, 8))
SAGITTAL_SCAN = np.array([[0, 0, -1.0], [1, 0, 0], [0, -1, 0]])


def test_a_reader_scrolls_rejects_reloads_and_saves(tmp_path, open_page):
    study = Study(tmp_path, rois={"GTV": box(), MARKUP: NODE})
    study.review()
    page = open_page(study.folder, "=<b>Ä/n")
    assert page.text("#axial output") == "5 / 10"
    assert page.text("#value") == f"{image().voxels[4, 6, 8]} HU"
    assert page.outline_in("axial")
    page.wheel("axial", -100)
    page.until(lambda: page.text("#axial output") == "6 / 10")
    page.press(Keys.UP)
    assert page.text("#value") == f"{image().voxels[6, 6, 8]} HU"
    assert not page.outline_in("axial")

    ActionChains(page.driver, duration=0).double_click(page.find("#accept")).perform()
    page.press(Keys.SPACE)
    assert page.text("#counts") == "1 of 6 decided"
    page.reject("P1", MARKUP, '=vessel, "sure" <b>ä')
    page.press("xthe arm")
    page.click_button("wrong scan")
    page.reload()
    assert page.text("#counts") == "4 of 6 decided"
    assert page.text("#title") == "P3 · GTV"
    assert page.text("#next-step") == "3 decisions not saved yet."
    assert page.save().name in page.text("#next-step")
    run = study.run()
    assert excluded(run) == {
        ("P1", MARKUP): 'rejected in review: =vessel, "sure" <b>ä',
        ("P2", ""): "rejected in review: wrong scan: the arm",
    }
    assert accepted(run) == {("P1", "GTV")}
    study.review()
    page.reload()
    page.go_to("P1", MARKUP)
    assert page.text("#decision") == '=<b>Ä/n (you) rejects it: =vessel, "sure" <b>ä.'
    assert page.script("return document.querySelectorAll('img, header b, main b, nav b').length") == 0


def test_undo_the_keys_and_the_list(tmp_path, open_page):
    study = Study(tmp_path, ("P1", "P3"))
    write_patient(tmp_path / "dicom", "P2", ROIS | {"Flat": FLAT})
    save(ct("P4"), tmp_path / "dicom" / "P4")
    study.review()
    page = open_page(study.folder)
    assert [patient for patient, _ in page.listed] == ["P2"] * 3 + ["P1"] * 2 + ["P3"] * 2
    page.click("#not-shown summary")
    assert "P4 (" in page.find("#not-shown").text
    doubt = page.text("#doubts")
    assert doubt.startswith("Does the lesion go on in the slices above and below?")
    page.press("a", "u")
    assert (page.text("#title"), page.text("#counts")) == ("P2 · Flat", "0 of 7 decided")
    page.press("a")
    page.save()
    study.review()
    page.reload()
    page.go_to("P2", "Flat")
    page.press("u")
    assert (page.text("#doubts"), page.text("#counts")) == (doubt, "0 of 7 decided")

    page.find("#axial input").send_keys(Keys.RIGHT)
    assert (page.text("#title"), page.text("#axial output")) == ("P2 · Flat", "2 / 10")
    page.reject("P1", "GTV", key="x")
    page.accept("P1", "Node")
    assert page.text("#message").startswith("You rejected this patient")
    page.press("u")
    assert page.text("#counts") == "0 of 7 decided"

    page.accept("P3", "GTV")
    page.load("load", study.save(said("Bob", "P3", "GTV", "reject"), said("Bob", "P3", "Node", "accept")))
    for choice, expected in (("In doubt", [("P2", "Flat")]), ("Disputed or overruled", [("P3", "GTV")])):
        page.choose("#filter", choice)
        assert list(page.listed) == expected
    page.choose("#filter", "Undecided")
    assert len(page.listed) == 5
    page.find("#search").send_keys("p1")
    assert list(page.listed) == [("P1", "GTV"), ("P1", "Node")]
    assert page.text("#title") == "P1 · GTV"
    (tmp_path / "bad.json").write_text('{"lesionwise_decisions": 1, "decisions": [{"id": 1}]}')
    assert (
        page.load("load", tmp_path / "bad.json")
        == "bad.json was not loaded: it is damaged, or this page did not save it."
    )


@pytest.mark.parametrize("direction", [np.eye(3), np.diag([-1.0, -1, 1]), SAGITTAL_SCAN], ids=range(3))
def test_the_patients_sides_are_where_a_radiologist_expects_and_the_brush_paints_there(tmp_path, open_page, direction):
    """However it was scanned, a lesion toward the patient's left, front and head is at the top right."""
    grid = Grid((20, 20, 20), np.array([1.0, 1.0, 1.0]), -direction @ [9.5, 9.5, 9.5], direction)
    x, y, z = np.moveaxis(grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1)[..., ::-1]), -1, 0)
    corner = (abs(x - 5.5) < 3) & (abs(y + 5.5) < 3) & (abs(z - 5.5) < 3)
    slices = ct(grid=grid)
    save([*slices, structures(slices, {"GTV": corner}, grid=grid)], tmp_path / "dicom")
    study = Study(tmp_path, ())
    study.review()
    page = open_page(study.folder)
    page.press("z")
    for plane in ("axial", "coronal", "sagittal"):
        _, left, bottom, right = page.outline_in(plane)
        assert bottom < 0.5, plane
        assert right < 0.5 if plane == "sagittal" else left > 0.5, plane

    def at(*points):
        """Pixels from the middle of the axial plane, for millimetres to the patient's left and back."""
        scale = min(page.find("#axial canvas").size.values()) / 20
        return [(round(left * scale), round(back * scale)) for left, back in points]

    page.script("document.getElementById('brush-size').value = 1")
    page.press("b")
    page.drag("axial", *at((-8.5, 8.5)))
    page.drag("axial", *at((-6.5, 2.5), (-2.5, 2.5)))
    page.drag("axial", *at((0.5, 0.5)))
    ActionChains(page.driver).key_down(Keys.CONTROL).send_keys("z").key_up(Keys.CONTROL).perform()
    page.press("d")
    page.drag("axial", *at((-8.5, 8.5)))
    page.script("document.getElementById('brush-size').value = 2")
    page.press("e")
    page.drag("axial", *at((5.5, -5.5)))
    page.press("a")
    page.save()
    on_slice = z == 5.5
    expected = corner & ~(on_slice & (np.hypot(x - 5.5, y + 5.5) <= 1)) | (on_slice & (y == 2.5) & (abs(x + 4.5) <= 2))
    (lesion,) = study.run().lesions.itertuples()
    assert lesion.voxel_count == expected.sum()
    assert [lesion.centroid_x, lesion.centroid_y, lesion.centroid_z] == pytest.approx(
        [own[expected].mean() for own in (x, y, z)]
    )
    assert lesion.original_firstorder_Mean == pytest.approx(image(grid).voxels[expected].mean())


def test_the_bone_in_a_real_outline_is_taken_out_on_the_page_alone(tmp_path, open_page, unpack):
    shutil.copytree(unpack("sarcoma_cohort") / "dicom" / "STS_035", tmp_path / "dicom")
    study = Study(tmp_path, ())
    study.cohort["rois"] = "GTV.*"
    study.review()
    (row,) = study.rows()
    scan, drawn = (
        sitk.GetArrayFromImage(sitk.ReadImage(path))
        for path in (*study.folder.rglob("scan.nrrd"), study.folder / row["mask"])
    )
    soft = (drawn > 0) & (scan <= 150)
    assert scan[drawn > 0].max() > 1000
    page = open_page(study.folder)
    page.find("#highest").send_keys("150")
    page.click_button("Keep only")
    shown = page.evaluate(
        "Array.from(view.inside.keys()).filter((at) => view.inside[at]).map((at) => valueOf(view.image, at))"
    )
    assert shown == scan[soft].tolist()
    page.press("a")
    page.save()
    run = study.run()
    assert run.lesions["voxel_count"].tolist() == [soft.sum()]
    assert features(run)["original_firstorder_Maximum"].tolist() == [scan[soft].max()]
    assert features(run)["original_firstorder_Mean"].tolist() == pytest.approx([scan[soft].mean()], rel=1e-12)
    study.review()
    (corrected,) = set(study.folder.rglob("*.seg.nrrd")) - {study.folder / row["mask"]}
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(corrected)), soft)


def test_a_mask_from_another_program_must_be_on_the_scans_grid(study, open_page):
    page, path = open_page(study.folder), study.home / "mask.nrrd"
    moved, stretched = itk(SMALLER.astype(np.uint8)), itk(SMALLER.astype(np.uint8))
    moved.SetOrigin((-9.7, 5, 100))
    stretched.SetSpacing((0.81, 1.25, 3))
    for mask in (moved, stretched):
        sitk.WriteImage(mask, path)
        assert "another grid" in page.load("load-mask", path)
    assert "not a NRRD file" in page.load("load-mask", study.folder / "review.csv")
    path.write_bytes(study.mask("P1", "GTV").read_bytes()[:-60])
    assert "cut short" in page.load("load-mask", path)
    assert "has no edit" in page.load("load-mask", study.mask("P1", "GTV"))
    sitk.WriteImage(itk((SMALLER | NODE).astype(np.float32))[5:22, 4:18, 2:9], path, useCompression=True)
    page.load("load-mask", path)
    page.click("#largest-part")
    page.press("a")
    page.save()
    assert features(study.run()).loc[("P1", "GTV"), "original_firstorder_Mean"] == pytest.approx(
        image().voxels[NODE].mean()
    )


def test_each_image_has_its_own_values_and_windows_and_stays_from_lesion_to_lesion(tmp_path, open_page):
    slices = ct()
    save(
        [*slices, structures(slices, ROIS), *pet(voxels=np.full(GRID.shape, 2500, np.int16) + box())],
        tmp_path / "dicom",
    )
    study = Study(tmp_path, (), images={"ct": {"modality": "CT"}, "pet": {"modality": "PT"}})
    study.review()
    page = open_page(study.folder)

    def middle_grey():
        pixels = page.pixels("axial")
        return pixels[len(pixels) // 2, pixels.shape[1] // 2, 0]

    page.press("i")
    assert page.text("#value") == "2.501 SUV"
    assert middle_grey() == 0
    page.choose("#window", "SUV 0 to 10")
    assert middle_grey() == pytest.approx(255 * 0.75, abs=1)
    page.press("a")
    assert page.text("#value") == "2.5 SUV"


def test_a_rim_is_drawn_until_the_outline_is_edited(tmp_path, open_page):
    study = Study(tmp_path, ("P1",), regions={"rim": {"outside_mm": 3}})
    study.review()
    page = open_page(study.folder)

    def rim_pixels():
        pixels = page.pixels("axial")
        return (pixels[..., 1] - pixels[..., 0] > 40) & (pixels[..., 1] > pixels[..., 2])

    _, left, _, right = page.outline_in("axial")
    columns = np.flatnonzero((found := rim_pixels()).any(axis=0)) / found.shape[1]
    assert np.ptp(columns) / (right - left) == pytest.approx((7 + 2 * 3) / 7, rel=0.03)  # 3 mm is three whole voxels
    assert page.text("#legend").startswith("— rim")
    page.find("#highest").send_keys("200", Keys.ENTER)
    assert not rim_pixels().any()
    page.click("#undo-edit")


def test_a_speck_outlasts_a_lower_resolution_at_which_nothing_is_painted(tmp_path, open_page, monkeypatch):
    monkeypatch.setattr(page_slices, "_MOST_VOXELS", 1500)
    study = Study(tmp_path, ("P1",), {"GTV": box() | box((9, 10), (19, 20), (23, 24))})
    study.review()
    page = open_page(study.folder)
    page.press("p", "b")
    assert [page.text(f"#{plane} output") for plane in ("axial", "coronal", "sagittal")] == [
        "10 / 10",
        "10 / 10",
        "12 / 12",
    ]
    assert page.outline_in("axial")
    page.drag("axial", (0, 0))
    assert page.text("#accept-label") == "Accept"


def test_links_are_broken_made_disputed_and_settled(tmp_path, open_page):
    study = followed(tmp_path, BOTH, {"GTV1": LEFT, "GTV3": BACK})
    assert links(study.run()) == {("GTV1", "GTV1", "matched"), ("GTV2", "", "gone"), ("", "GTV3", "new")}
    ann = open_page(study.folder)
    ann.go_to("P", "week8 · Links")
    assert ann.outline_in("earlier") == pytest.approx(ann.outline_in("later"), abs=0.01)
    ann.click("#links tr:nth-child(2) td")
    ann.until(lambda: ann.text("#later strong") == "week8 · about where it would lie")
    assert {ann.text("#earlier output"), ann.text("#later output")} <= {"37 / 64", "38 / 64"}  # its centre is between
    ann.choose("#links tr:nth-child(2) select", "is the same as GTV3")
    ann.press("a")
    ann.save()
    run = study.run()
    assert links(run) == {("GTV1", "GTV1", "matched"), ("GTV2", "GTV3", "matched")}
    assert responses(run) == ["SD"]

    bob = open_page(study.folder, "Bob")
    bob.accept("P", "week8 · Links")
    bob.save()
    run = study.run()
    assert links(run) == {("GTV1", "GTV1", "matched"), ("GTV2", "", "not_covered"), ("", "GTV3", "not_covered")}
    assert "Readers disagree about P week8 links" in summary(run)
    study.review(everyone=False)
    bob.reload()
    assert bob.listed == {("P", "week8 · Links"): "Disputed"}

    (tmp_path / "links.csv").write_text("patient_id,visit,lesion,earlier_lesion\nP,week8,GTV3,GTV2\n")
    study.cohort["links"] = "links.csv"
    run = study.run()
    assert responses(run) == ["SD"]
    assert run.table("review_decisions")["effect"].tolist() == ["applied", "overruled"]
    study.review(everyone=False)
    ann.reload()
    assert ann.text("#counts") == "1 of 1 decided"
    ann.click_button("Break")
    ann.press("a")
    assert ann.text("#message") == "Choose what became of baseline · GTV1."
    ann.choose("#links tr:nth-child(1) select", "is gone")
    ann.choose("#links tr:nth-child(2) select", "is new")
    ann.until(lambda: ann.text("#later strong").startswith("week8 · GTV1"))
    ann.press("a")
    ann.save()
    for file in study.folder.glob("*Bob*"):
        file.unlink()
    assert links(study.run()) == {("GTV1", "", "gone"), ("", "GTV1", "new"), ("GTV2", "GTV3", "matched")}


def test_two_thousand_lesions_load_only_the_pictures_in_view(tmp_path, open_page):
    study = Study(tmp_path, ("P1",))
    study.review()
    text = (study.folder / "review.html").read_text()
    written = re.search(r'id="data">(.*?)</script>', text)[1]
    review = json.loads(written)
    (patient,) = review["patients"]
    lost = [item | {"slices": "lost"} for item in patient["items"]]
    review["patients"] += [patient | {"patient_id": f"copy{number}", "items": lost} for number in range(999)]
    (study.folder / "review.html").write_text(text.replace(written, json.dumps(review)))
    page = open_page(study.folder)
    assert page.evaluate("loaded.size") == 2
    page.press("a")
    page.go_to("copy700", "GTV")
    assert "missing or damaged" in page.text("#message")
    page.press("a")
    assert page.text("#counts") == "1 of 2000 decided"

"""The page in a real browser, opened from disk."""

import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image as Picture
from playwright.sync_api import expect, sync_playwright

from lesionwise.imaging.geometry import Grid
from lesionwise.synthetic.cohort import save
from tests import services
from tests.phantoms import GRID, box, ct, image, pet, structures, write_patient
from tests.review.studies import NODE, ROIS, Study, notes

pytestmark = pytest.mark.slow
MARKUP = '</script><img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=services.program("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def page(browser):
    page, troubles = browser.new_page(viewport={"width": 1100, "height": 700}), []
    page.on("pageerror", troubles.append)
    page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or troubles.append(request.url))
    yield page
    page.close()
    assert troubles == []


def visit(page, study):
    page.goto((study.folder / "review.html").as_uri())
    ready(page)


def ready(page):
    page.wait_for_selector("#planes[aria-busy=false]")


def download(page, study):
    with page.expect_download() as saved:
        page.keyboard.press("s")
    assert saved.value.suggested_filename == "review.csv"
    saved.value.save_as(study.folder / "review.csv")


def outline_in(page, plane):
    """Where the outline is drawn, as the top, left, bottom and right of the canvas in fractions. None if it is not."""
    pixels = np.array(Picture.open(io.BytesIO(page.locator(f"#{plane} canvas").screenshot())).convert("RGB"), int)
    found = np.argwhere(pixels[..., 0] - pixels[..., 2] > 120) / pixels.shape[:2]
    return [*found.min(axis=0), *found.max(axis=0)] if len(found) else None


def test_a_reviewer_scrolls_rejects_reloads_and_saves(page, tmp_path):
    study = Study(tmp_path, rois={"GTV": box(), MARKUP: NODE})
    study.review()
    visit(page, study)
    expect(page.locator("#axial output")).to_have_text("5 / 10")
    expect(page.locator("#value")).to_have_text(f"{image().voxels[4, 6, 8]} HU")
    assert outline_in(page, "axial")
    page.locator("#axial canvas").hover()
    page.mouse.wheel(0, -100)
    expect(page.locator("#axial output")).to_have_text("6 / 10")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#value")).to_have_text(f"{image().voxels[6, 6, 8]} HU")
    assert not outline_in(page, "axial") and outline_in(page, "coronal")
    page.keyboard.press("o")
    assert not outline_in(page, "coronal")

    page.dblclick("#accept")
    expect(page.locator("#title")).to_contain_text(f"P1 · {MARKUP}")
    page.keyboard.press("r")
    page.keyboard.type('=vessel, "sure" <b>ä')
    page.keyboard.press("Enter")
    page.click("#reject-patient")
    page.click("text=wrong scan")
    counts = "4 of 6 decided: 1 accepted, 3 rejected, 0 replaced"
    expect(page.locator("#counts")).to_have_text(counts)
    page.reload()
    expect(page.locator("#counts")).to_have_text(counts)
    expect(page.locator("#title")).to_contain_text("P3 · GTV")
    expect(page.locator("#unsaved")).to_have_text("3 not saved yet.")
    assert page.locator("img, b").count() == 0 and page.title() == "study: review of outlines"

    download(page, study)
    run = study.run()
    assert run.exclusions[["patient_id", "lesion", "reason"]].to_numpy().tolist() == [
        ["P1", MARKUP, 'rejected in review: =vessel, "sure" <b>ä'],
        ["P2", "", "rejected in review: wrong scan"],
    ]
    assert notes(run)["P1", "GTV"] == "accepted in review"
    assert "<b>ä" not in run.report and study.row("P1", MARKUP)["reason"].startswith("'=")


def test_the_file_wins_where_it_was_edited_later_and_a_changed_outline_is_undecided(page, tmp_path):
    study = Study(tmp_path, ("P1", "P2"))
    study.review()
    study.decide("P2", "GTV", "reject", reason="old", reader="A")
    study.decide("P2", "Node", "reject", reason="kept")
    shutil.rmtree(tmp_path / "dicom" / "P2")
    write_patient(tmp_path / "dicom", "P2", ROIS | {"GTV": box(x=(5, 10))})
    page.goto((study.folder / "review.html").as_uri())
    for _ in range(2):
        ready(page)
        page.keyboard.press("a")
    study.decide("P1", "Node", "reject", reason="by hand")
    study.review(everyone=False, patients=["P1", "P2"])
    visit(page, study)
    expect(page.locator("#title")).to_contain_text("P2 · GTV")
    expect(page.locator("#remarks")).to_contain_text("the outline has changed")
    page.keyboard.press("a")
    page.locator("li.reject").first.click()
    expect(page.locator("#doubts")).to_contain_text("Not checked")
    download(page, study)
    assert [(row["decision"], row["reader"]) for row in study.rows()] == [
        ("accept", ""),
        ("reject", ""),
        ("accept", "A"),
        ("reject", ""),
    ]
    assert study.run().exclusions["reason"].str.removeprefix("rejected in review: ").tolist() == ["by hand", "kept"]


@pytest.mark.parametrize(
    "direction", [np.eye(3), np.diag([-1.0, -1, 1]), np.array([[0, 0, -1.0], [1, 0, 0], [0, -1, 0]])]
)
def test_the_patients_sides_are_where_a_radiologist_expects(page, tmp_path, direction):
    """However it was scanned, a lesion toward the patient's left, front and head is at the top right."""
    grid = Grid((20, 20, 20), np.array([1.0, 1.0, 1.0]), -direction @ [9.5, 9.5, 9.5], direction)
    x, y, z = np.moveaxis(grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1)[..., ::-1]), -1, 0)
    corner = (abs(x - 5) < 3) & (abs(y + 5) < 3) & (abs(z - 5) < 3)
    slices = ct(grid=grid)
    save([*slices, structures(slices, {"GTV": corner}, grid=grid)], tmp_path / "dicom")
    study = Study(tmp_path, ())
    study.review()
    visit(page, study)
    page.keyboard.press("z")
    for plane in ("axial", "coronal", "sagittal"):
        _, left, bottom, right = outline_in(page, plane)
        assert bottom < 0.5 and (right < 0.5 if plane == "sagittal" else left > 0.5), plane


def test_each_image_has_its_own_values_and_windows(page, tmp_path):
    slices = ct()
    save([*slices, structures(slices), *pet(voxels=np.full(GRID.shape, 2500, np.int16) + box())], tmp_path / "dicom")
    study = Study(tmp_path, (), images={"ct": {"modality": "CT"}, "pet": {"modality": "PT"}})
    study.review()
    visit(page, study)

    def middle_grey():
        picture = Picture.open(io.BytesIO(page.locator("#axial canvas").screenshot()))
        return picture.convert("L").getpixel((picture.width // 2, picture.height // 2))

    page.keyboard.press("i")
    expect(page.locator("#value")).to_have_text("2.501 SUV")
    assert middle_grey() == 0
    page.select_option("#window", "SUV 0 to 10")
    assert middle_grey() == pytest.approx(255 * 0.75, abs=1)


def test_two_thousand_lesions_load_only_the_pictures_in_view(page, tmp_path):
    study = Study(tmp_path, ("P1",))
    study.review()
    multiply(study.folder, 2000)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    visit(page, study)
    page.locator("li").last.click()
    ready(page)
    page.keyboard.press("a")
    expect(page.locator("#counts")).to_contain_text("1 of 2000 decided")
    assert len([url for url in requests if "/slices/" in url]) <= 5
    (study.folder / "slices" / "copy7.js").unlink()
    page.locator("li").nth(7).click()
    expect(page.locator("#trouble")).to_contain_text("missing or damaged")
    page.keyboard.press("a")
    expect(page.locator("#counts")).to_contain_text("1 of 2000 decided")


def multiply(folder, count):
    """The page with its first lesion many times over."""
    text = (folder / "review.html").read_text()
    written = re.search(r'id="data">(.*?)</script>', text)[1]
    review = json.loads(written)
    first = review["lesions"][0]
    slices = (folder / "slices" / f"{first['id']}.js").read_text()
    review["lesions"] = [first | {"id": f"copy{number}", "row": number} for number in range(count)]
    review["rows"] = [first["cells"]] * count
    for lesion in review["lesions"]:
        (folder / "slices" / f"{lesion['id']}.js").write_text(slices.replace(first["id"], lesion["id"], 1))
    (folder / "review.html").write_text(text.replace(written, json.dumps(review)))

import pytest

from tests.review.browsers import Page, browser
from tests.review.studies import Study


@pytest.fixture
def study(tmp_path):
    study = Study(tmp_path)
    study.review()
    return study


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def driver(request, tmp_path_factory):
    with browser(request.param, tmp_path_factory.mktemp("downloads")) as driver:
        yield driver


@pytest.fixture
def open_page(driver):
    """Each tab is closed with its test, which fails if a script did."""
    pages = []

    def open_page(folder, reader="Ann", files=()):
        pages.append(Page(driver, folder, reader, files))
        return pages[-1]

    yield open_page
    for page in pages:
        page.close()

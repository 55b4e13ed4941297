"""Chromium and Firefox, each with no network, and the review page as a reader uses it."""

import io
import os
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image as Picture
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from tests import services

_CHROMIUM = (
    "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync --disable-quic --disable-breakpad --disable-domain-reliability --no-proxy-server"
)
_FIREFOX = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "app.normandy.enabled": False,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "ui.prefersReducedMotion": 1,
}


def _chromium(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = services.program("chromium")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for argument in (*_CHROMIUM.split(), "--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * is_root):
        options.add_argument(argument)
    allow_many = {"profile.default_content_setting_values.automatic_downloads": 1}
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads), **allow_many})
    return webdriver.Chrome(options, webdriver.ChromeService(services.program("chromedriver")))


def _firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox") or services.program("firefox-esr")
    options.add_argument("--headless")
    for name, value in (_FIREFOX | {"browser.download.dir": str(downloads)}).items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(services.program("geckodriver")))


@contextmanager
def browser(name, downloads):
    """Selenium is given both programs, so it looks for none, and sends no statistics."""
    with {"chromium": _chromium, "firefox": _firefox}[name](downloads) as driver:
        driver.set_window_size(1280, 860)
        driver.downloads = downloads
        yield driver


class Page:
    """A review folder's page, in a tab of its own."""

    def __init__(self, driver, folder, reader="Ann", files=()):
        self._driver, self.folder = driver, folder
        driver.switch_to.new_window("tab")
        self._tab = driver.current_window_handle
        driver.get((folder / "review.html").as_uri())
        self._listen_for_errors()
        self.until(lambda: self.script("return welcome.open"))
        if files:
            self.find("#earlier-files").send_keys("\n".join(map(str, files)))
        self.find("#name").send_keys(reader, Keys.ENTER)
        self._ready()

    @property
    def driver(self):
        if self._driver.current_window_handle != self._tab:
            self._driver.switch_to.window(self._tab)
        return self._driver

    def _listen_for_errors(self):
        self.script(
            "window.errors = []; for (const kind of ['error', 'unhandledrejection', 'securitypolicyviolation'])"
            "addEventListener(kind, (event) => errors.push(String(event.message ?? event.reason ?? event.blockedURI)))"
        )

    def script(self, text, *arguments):
        return self.driver.execute_script(text, *arguments)

    def evaluate(self, expression):
        """Among the page's own names, which Firefox hides from a driver's script."""
        run = "document.head.append(Object.assign(document.createElement('script'), {text: arguments[0]}))"
        return self.script(f"{run}; return window.asked", f"window.asked = {expression}")

    def until(self, condition):
        return WebDriverWait(self.driver, 30, 0.02).until(lambda _: condition())

    def _ready(self):
        is_ready = "return !nothing.hidden || (!item.hidden && item.ariaBusy === 'false')"
        self.until(lambda: self.script(f"if (errors.length) throw new Error(errors); {is_ready}"))

    def reload(self):
        self.driver.refresh()
        self._listen_for_errors()
        self._ready()

    def close(self):
        if self._tab not in self._driver.window_handles:
            return
        self._ready()
        self.driver.close()
        self._driver.switch_to.window(self._driver.window_handles[0])

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.script("return document.querySelector(arguments[0]).textContent", selector)

    def press(self, *keys):
        for key in keys:
            ActionChains(self.driver, duration=0).send_keys(key).perform()
            self._ready()

    def click(self, selector):
        self.find(selector).click()
        self._ready()

    def click_button(self, text):
        found = (
            "return [...document.querySelectorAll('button')]"
            ".find((own) => own.checkVisibility() && own.textContent.startsWith(arguments[0]))"
        )
        self.script(found, text).click()
        self._ready()

    def choose(self, selector, text):
        Select(self.find(selector)).select_by_visible_text(text)

    @property
    def listed(self):
        """What the list says of each item, by its patient and name."""
        entries = self.script(
            "return [...document.querySelectorAll('#list button:not([hidden])')].map((own) =>"
            "[own.parentNode.firstChild.textContent, own.firstChild.textContent, own.lastChild.textContent])"
        )
        return {(patient, name): text for patient, name, text in entries}

    def go_to(self, patient, name):
        self.script(
            "[...document.querySelectorAll('#list button')].find((own) => own.firstChild.textContent === arguments[1]"
            "&& own.parentNode.firstChild.textContent === arguments[0]).click()",
            patient,
            name,
        )
        self._ready()

    def accept(self, patient, name):
        self.go_to(patient, name)
        self.press("a")

    def reject(self, patient, name, reason="a vessel", key="r"):
        self.go_to(patient, name)
        self.press(key + reason + Keys.ENTER)

    def save(self, into=None):
        """Moves the download into the folder."""
        self.press("s")
        downloads = self._driver.downloads
        (file,) = self.until(
            lambda: [
                own for own in downloads.glob("*.json") if own.stat().st_size and not any(downloads.glob("*.part"))
            ]
        )
        return file.rename((into or self.folder) / file.name)

    def load(self, what, file):
        """Returns what the page says of the file."""
        self.script("message.textContent = ''")
        self.find(f"#{what}-input").send_keys(str(file))
        said = self.until(lambda: self.text("#message"))
        self._ready()
        return said

    def drag(self, plane, *points):
        """Through these pixels from the middle of a plane's canvas."""
        canvas, actions = self.find(f"#{plane} canvas"), ActionChains(self.driver, duration=0)
        actions.move_to_element_with_offset(canvas, *points[0]).click_and_hold()
        for point in points[1:]:
            actions.move_to_element_with_offset(canvas, *point)
        actions.release().perform()

    def wheel(self, plane, pixels):
        origin = ScrollOrigin.from_element(self.find(f"#{plane} canvas"))
        ActionChains(self.driver, duration=0).scroll_from_origin(origin, 0, pixels).perform()

    def pixels(self, plane):
        return np.array(Picture.open(io.BytesIO(self.find(f"#{plane} canvas").screenshot_as_png)).convert("RGB"), int)

    def outline_in(self, plane):
        """Where the outline is drawn, as the top, left, bottom and right of the canvas in fractions; or None."""
        pixels = self.pixels(plane)
        found = np.argwhere(pixels[..., 0] - pixels[..., 2] > 120) / pixels.shape[:2]
        return [*found.min(axis=0), *found.max(axis=0)] if len(found) else None

"""Chromium, offline, for the tests of the server's pages."""

import contextlib
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
OFFLINE = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
MARKS = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="chromium and chromedriver are not installed"),
]


class Page:
    def __init__(self, downloads):
        options = webdriver.ChromeOptions()
        options.binary_location = CHROMIUM
        for flag in OFFLINE:
            options.add_argument(flag)
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver, self.downloads = webdriver.Chrome(options, webdriver.ChromeService(DRIVER)), downloads
        self.allows_failed_requests = False

    def open(self, address, width=1200, height=800):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.get("about:blank")
        self.driver.get(address)

    @contextlib.contextmanager
    def other_tab(self, address):
        first = self.driver.current_window_handle
        self.driver.switch_to.new_window("tab")
        self.open(address)
        yield
        self.driver.close()
        self.driver.switch_to.window(first)

    def errors(self):
        """A script's error, a failed request and a breach of the content policy all reach the console."""
        self.driver.get("about:blank")
        severe = [entry for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]
        is_allowed, self.allows_failed_requests = self.allows_failed_requests, False
        return [entry for entry in severe if not (is_allowed and entry["source"] == "network")]

    def wait(self, condition):
        return WebDriverWait(self.driver, 120, poll_frequency=0.1).until(lambda _: condition())

    def value(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def now(self, selector, part="own.textContent"):
        """A part of each element, or None while something is loading."""
        found = f"[...document.querySelectorAll(arguments[0])].map(own => {part})"
        is_loading = "document.querySelector('.waiting') || !document.querySelector('main > div')"
        return self.driver.execute_script(f"return {is_loading} ? null : {found}", selector)

    def all(self, selector, part="own"):
        """The elements, or a part of each, once there are some and nothing is loading."""
        return self.wait(lambda: self.now(selector, part))

    def texts(self, selector):
        return self.all(selector, "own.textContent")

    def shows(self, selector, texts):
        """Waits until the elements have just these texts."""
        return self.wait(lambda: self.now(selector) == texts)

    def says(self, text):
        return self.wait(lambda: any(text in notice for notice in self.now(".notice p") or ()))

    def click(self, selector, place=0):
        self.all(selector)[place].click()

    def press(self, keys):
        webdriver.ActionChains(self.driver).send_keys(keys).perform()

    def follow(self, target):
        """Clicks an element or calls a function, and waits until the view has been replaced."""
        (before,) = self.all("main > *")
        getattr(target, "click", target)()
        self.wait(lambda: self.all("main > *") != [before])

    def find(self, text):
        self.all("#text")[0].clear()
        self.all("#text")[0].send_keys(text)
        self.follow(self.all("#search .primary")[0])

    def fits(self):
        self.all("main > *")
        return self.value("document.documentElement.scrollWidth <= document.documentElement.clientWidth")

"""The server's pages in Chromium."""

import os
import shutil

import helpers
import live_server
import pytest
from live_server import AWKWARD, RELATION
from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait

import mkge_jax
from mkge_jax.serving import thumbnails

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
pytestmark = [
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

    def open(self, address, width=1200, height=800):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.get("about:blank")
        self.driver.get(address)

    def wait(self, condition):
        return WebDriverWait(self.driver, 120, poll_frequency=0.05).until(lambda _: condition())

    def all(self, selector, part="own"):
        """The elements, or a part of each, once there are some and nothing is loading."""
        found = f"[...document.querySelectorAll(arguments[0])].map(own => {part})"
        script = f"return document.querySelector('.waiting') ? [] : {found}"
        return self.wait(lambda: self.driver.execute_script(script, selector))

    def texts(self, selector):
        return self.all(selector, "own.textContent")

    def follow(self, target):
        """Clicks, and waits until the view has been replaced."""
        (before,) = self.all("main > *")
        target.click()
        self.wait(lambda: self.all("main > *") != [before])

    def find(self, text):
        self.all("#text")[0].clear()
        self.all("#text")[0].send_keys(text)
        self.follow(self.all("#search .primary")[0])

    def fits(self):
        self.all("main > *")
        return self.driver.execute_script("const e = document.documentElement; return e.scrollWidth <= e.clientWidth")


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return live_server.trained(tmp_path_factory)


@pytest.fixture(scope="module")
def api(workdir):
    with live_server.serving(workdir) as client:
        yield client


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    page = Page(tmp_path_factory.mktemp("downloads"))
    yield page
    page.driver.quit()


@pytest.fixture
def page(browser):
    """A script's error, a failed request and a breach of the content policy all reach the console."""
    yield browser
    assert not [entry for entry in browser.driver.get_log("browser") if entry["level"] == "SEVERE"]


@pytest.mark.parametrize("width", [1200, 360])
def test_finding_an_entity_and_following_its_links(page, api, width, tmp_path):
    page.open(api.address, width)
    assert "62 entities · 3 relations · 144 facts" in page.texts(".hero p") and page.fits()
    page.find("model 3")
    assert page.texts("h2") == ["By name", "By meaning"] and page.fits()
    page.follow(page.all(".card")[0])
    assert page.texts("h1") == ["Model 3"] and "sturdy black <i>chair</i>" in page.texts(".hero p")
    assert page.wait(lambda: page.all(".hero img")[0].get_property("naturalWidth")) == 128
    assert sorted(page.texts(".facts .name")) == ["Model 2", "Model 4", "black", "chair"]
    answers = api("suggestions", entity="item3", top_k=8)["answers"]
    assert page.texts(".reasons li") == [reason for answer in answers for reason in answer["reasons"]]
    assert page.texts(".confidence") == [f"{int(100 * answer['confidence'] + 0.5)}%" for answer in answers]
    assert page.fits()
    page.all("#role option")[page.texts("#role option").index("is_a →")].click()
    assert set(page.texts(".suggestion .relation")) == {"is_a"}
    page.follow(page.all(".facts .chip[title=chair]")[0])
    assert page.texts("h1") == ["chair"]
    page.all("#picture")[0].send_keys(str(helpers.write_picture(tmp_path / "blue.png", "blue")))
    page.wait(lambda: page.texts("h1") == ["Your picture"])
    assert page.texts(".card .name")[:2] == ["Model 2", "Model 8"] and page.fits()


def test_labels_stay_text_and_lead_to_their_entity(page, api):
    page.open(f"{api.address}/#entity?id=item37", 360)
    for label in AWKWARD:
        page.follow(page.all(".facts .chip")[page.texts(".facts .name").index(label)])
        assert page.texts("h1") == [label] and page.fits()
        assert not page.driver.find_elements("css selector", "main b, main i, img[src=x]")


def test_update_reads_back_exactly_what_was_accepted(page, api, workdir, mkge, tmp_path):
    page.open(f"{api.address}/#review", 360)
    page.all("#relation option")[page.texts("#relation option").index(RELATION)].click()
    page.all("#least")[0].clear()
    page.all("#least")[0].send_keys("0")
    page.follow(page.all("#list")[0])
    assert len(page.all(".suggestion")) == 100 and page.fits()
    page.follow(page.all("main p a")[0])
    page.all("summary")[0].click()
    assert page.texts(".reasons li")
    page.all("#accept-all")[0].click()
    page.all(".accept input")[0].click()
    page.open(api.address)
    offered = api("missing_facts", relation=RELATION, top_k=1000)["answers"]
    accepted = {(answer["head"], answer["relation"], answer["tail"]) for answer in offered[1:]}
    assert set(AWKWARD) <= {end for triple in accepted for end in triple}
    assert page.texts("#download") == [f"Download {len(accepted)} accepted"]
    page.all("#download")[0].click()
    page.wait((page.downloads / "accepted.jsonl").exists)

    copy = shutil.copytree(workdir, tmp_path / "run")
    mkge("update", f"--workdir={copy}", f"--data={page.downloads / 'accepted.jsonl'}")
    before, after = mkge_jax.load(workdir), mkge_jax.load(copy)
    assert helpers.labelled(after.graph) == helpers.labelled(before.graph) | accepted
    assert after.entities == before.entities and after.relations == before.relations


def test_without_thumbnails_the_page_has_no_pictures(page, workdir, tmp_path):
    copy = shutil.copytree(workdir, tmp_path / "run", ignore=shutil.ignore_patterns(thumbnails.FILE))
    with live_server.serving(copy) as api:
        page.open(f"{api.address}/#entity?id=item3")
        assert page.all(".suggestion") and not page.driver.find_elements("css selector", "img")


def test_a_refusal_is_shown(browser, api):
    browser.open(f"{api.address}/#entity?id=nobody")
    assert "There is no entity 'nobody'" in browser.texts(".error")[0]
    assert all("400" in entry["message"] for entry in browser.driver.get_log("browser"))


def test_every_example_of_the_openapi_page_works(page, api):
    page.open(f"{api.address}/docs", 360)
    assert "POST /api/predict" in page.texts("h2") and page.fits()
    for button in page.all(".route button"):
        button.click()
    assert [text[:3] for text in page.texts("pre")] == ["200"] * 11

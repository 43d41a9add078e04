"""The server's pages in Chromium."""

import contextlib
import dataclasses
import json
import shutil
import threading
from urllib.parse import urlencode

import browser as browsers
import helpers
import live_server
import numpy as np
import pytest
from live_server import AWKWARD, RELATION

import mkge_jax
from mkge_jax.cleaning.doubts import Doubt
from mkge_jax.cleaning.twins import Duplicate
from mkge_jax.serving import predictor
from mkge_jax.serving.answers import Answer, Query
from mkge_jax.web import browsing, review
from mkge_jax.web.findings import Findings

pytestmark = [*browsers.MARKS, pytest.mark.usefixtures("quick_compiles")]
MISSING = f"#review?{urlencode({'relation': RELATION})}"
TAKEN = ".row [aria-pressed=true]"


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return live_server.trained(tmp_path_factory)


@pytest.fixture
def copy(workdir, tmp_path):
    return shutil.copytree(workdir, tmp_path / "run")


@pytest.fixture(scope="module")
def served(workdir, tmp_path_factory):
    with live_server.serving(shutil.copytree(workdir, tmp_path_factory.mktemp("page") / "shop")) as client:
        yield client


@pytest.fixture
def api(served):
    (served.source.path / review.FILE).unlink(missing_ok=True)
    return served


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    page = browsers.Page(tmp_path_factory.mktemp("downloads"))
    yield page
    page.driver.quit()


@pytest.fixture
def page(browser):
    yield browser
    assert not browser.errors()


@pytest.fixture
def offered(monkeypatch):
    """Sets which facts are missing, whatever the small model has learned. All the awkward labels are among them."""
    items = [*AWKWARD, *(f"item{i}" for i in range(35))]
    triples = [(item, RELATION, items[place - 3]) for place, item in enumerate(items)]

    def missing_facts(model, relation, **_):
        stated = helpers.labelled(model.graph) | {
            (model.entities[h], model.relations[r], model.entities[t]) for h, r, t in model.denied.triples
        }
        left = [own for own in triples if own not in stated and own[1] == relation]
        return [Answer(*own, 0.0, False, "", "", 0.99 - place / 100) for place, own in enumerate(left)]

    monkeypatch.setattr(predictor, "missing_facts", missing_facts)
    return triples


@contextlib.contextmanager
def visiting(page, workdir, **options):
    """A server of the test's own. The page asks it for its status until it has gone."""
    page.allows_failed_requests = True
    with live_server.serving(workdir, **options) as api:
        yield api


def rows(page):
    return [tuple(json.loads(key)) for key in page.all(".row", "own.dataset.key")]


@pytest.mark.parametrize("width", [1200, 360])
def test_finding_an_entity_and_following_its_links(page, api, width):
    page.open(api.address, width)
    assert "62 entities · 3 relations · 144 facts" in page.texts(".hero p") and page.fits()
    page.find("model 3")
    assert page.texts("h2") == ["By name", "By meaning"] and page.fits()
    assert page.driver.title == "Find “model 3” · shop · mkge"
    page.follow(page.all(".card")[0])
    assert page.texts("h1") == ["Model 3"] and "sturdy black <i>chair</i>" in page.texts(".hero p")
    assert page.wait(lambda: page.all(".hero img")[0].get_property("naturalWidth")) == 128
    assert sorted(page.texts(".facts .name")) == ["Model 2", "Model 4", "black", "chair"]
    assert page.driver.title == "Model 3 · shop · mkge" and page.fits()
    page.follow(page.all(".facts .chip[title=chair]")[0])
    assert page.texts("h1") == ["chair"]


def test_labels_stay_text_and_whole_and_lead_to_their_entity(page, api):
    page.open(f"{api.address}/#entity?id=item37", 240)
    for label in AWKWARD:
        assert all(page.all(".chip, .chip *", "own.scrollWidth <= own.clientWidth + 1"))
        page.follow(page.all(".facts .chip")[page.texts(".facts .name").index(label)])
        assert page.texts("h1") == [label]
        assert not page.now("main b, main i, img[src=x]")


def test_back_and_reload_keep_the_relation_the_lists_and_the_scroll_position(page, api, offered):
    page.open(f"{api.address}/{MISSING}")
    page.click(".more")
    assert rows(page) == offered[:40] and page.value("scrollY") > 500
    link = page.all(".row .chip")[60]
    page.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", link)
    position = page.value("scrollY")
    page.follow(link)
    assert page.value("scrollY") == 0
    page.click("#role option", page.texts("#role option").index(f"{RELATION} →"))
    page.follow(page.all(".facts .chip")[0])
    for move in (page.driver.back, page.driver.refresh):
        page.follow(move)
        assert page.texts("#role :checked") == [f"{RELATION} →"]
    for move in (page.driver.back, page.driver.refresh):
        page.follow(move)
        assert rows(page) == offered[:40] and page.value("scrollY") == position
        assert page.value("document.activeElement.dataset.key") == page.all(".row", "own.dataset.key")[30]


def test_each_picture_search_outlasts_back_and_reload(page, api, tmp_path):
    page.open(api.address, 360)
    best = {"blue": ["Model 2", "Model 8"], "red": ["Model 0", "Model 6"]}
    for colour in best:
        path = helpers.write_picture(tmp_path / f"{colour}.png", colour)
        page.follow(lambda path=path: page.all("#picture")[0].send_keys(str(path)))
        assert page.texts(".card .name")[:2] == best[colour] and page.fits()
    for move in (page.driver.back, page.driver.refresh):
        page.follow(move)
        assert page.texts(".card .name")[:2] == best["blue"] and "blue.png" in page.driver.title


def test_name_search_says_how_many_match_and_shows_them_all(page, api):
    page.open(f"{api.address}/#search?text=model")
    assert "38 matches" in page.texts(".panel p") and len(page.all(".panel:first-child .card")) == 12
    page.click(".more")
    assert sorted(page.texts(".panel:first-child .name")) == sorted(f"Model {i}" for i in range(38))
    page.find("MÖDEL-21")
    assert page.texts(".panel:first-child .name") == ["Model 21"]


def test_facts_past_the_thousandth_can_be_reached(page, api, monkeypatch):
    model = api.source.edition.model
    more, first = [f"thing {i}" for i in range(1100)], len(model.entities)
    facts = [(first + i, model.relations.index("is_a"), model.entities.index("red")) for i in range(len(more))]
    columns = {name: [*getattr(model.graph, name), *[""] * len(more)] for name in ("names", "descriptions", "kinds")}
    train = np.concatenate([model.graph.train, np.array(facts, np.int32)])
    graph = dataclasses.replace(model.graph, entities=[*model.entities, *more], train=train, **columns)
    monkeypatch.setattr(api.source.edition, "directory", browsing.Directory(dataclasses.replace(model, graph=graph)))
    monkeypatch.setattr(api.source, "thumbnails", {})
    page.open(f"{api.address}/#entity?id=red")
    assert "← is_a (1,100)" in page.texts(".facts h3") and not page.now("img")
    for _ in range(3):
        page.click(".facts .more:not([hidden])")
    assert page.texts(".facts .name")[8:] == more and not page.now(".facts .more:not([hidden])")
    assert page.value("scrollY") > 1000


def test_an_entity_is_offered_what_suits_it_and_is_worth_a_look(page, api, monkeypatch):
    def suggestions(entity, relation, end, min_confidence, **_):
        rows = [Answer(entity, "is_a", kind, 0.0, False, "", "", sure) for kind, sure in likely.items()]
        is_asked = relation in (None, "is_a") and end != "tail"
        return [row for row in rows if is_asked and row.confidence >= min_confidence]

    page.open(f"{api.address}/#entity?id=red")
    assert page.texts("#role option") == ["any relation", "← has_colour"]
    likely = {"rug": 0.89, "drum": 0.33, "clock": 0.02}
    monkeypatch.setattr(api.source.edition.predictor, "suggestions", suggestions)
    page.open(f"{api.address}/#entity?id=item3")
    assert page.texts(".confidence") == ["89%", "33%"]
    page.click(".row .good")
    page.click("#role option", page.texts("#role option").index("has_colour →"))
    assert "No missing fact is likely enough to be worth a look." in page.texts(".panel p") and not page.now(".row")
    page.click("#role option", page.texts("#role option").index("is_a →"))
    page.shows(TAKEN, ["Accepted"])
    page.open(f"{api.address}/#review?relation=is_a&least=100")
    assert page.texts(".panel p")[-1].startswith("No missing fact of is_a") and not page.now(".row")


def test_every_entity_in_a_reason_is_a_link(page, api, offered):
    page.open(f"{api.address}/{MISSING}")
    queries = [dict(zip(("head", "relation", "tail"), triple, strict=True)) for triple in offered[:20]]
    answers = [answer for (answer,) in api("predict_many", queries=queries, explain=True)["answers"]]
    assert page.texts(".reasons li") == [reason for answer in answers for reason in answer["reasons"]]
    parts = [part for answer in answers for reason in answer["evidence"] for part in reason["parts"]]
    linked = page.all(".reasons a", "new URLSearchParams(own.hash.split('?')[1]).get('id')")
    assert linked == [part["entity"] for part in parts if part["entity"] is not None]
    assert not page.now("main b, main i, img[src=x]")


def test_reviewing_from_the_keyboard(page, api, offered):
    page.open(f"{api.address}/{MISSING}")
    assert rows(page) == offered[:20]
    page.press("jynjyy")
    page.shows(TAKEN, ["Accepted", "Rejected", "Accepted", "Accepted"])
    page.press("uu")
    page.wait(lambda: page.value("document.activeElement.dataset.key") == page.all(".row", "own.dataset.key")[3])
    page.press("nkkky")
    page.shows(TAKEN, ["Accepted", "Accepted", "Rejected"])
    assert api.decided() == [("accept", offered[0]), ("reject", offered[3]), ("accept", offered[1])]
    page.press("j" * 18)
    page.wait(lambda: len(rows(page)) == 40)
    page.press("/yn")
    assert page.all("#text", "own.value") == ["yn"] and len(api.decided()) == 3


def test_all_decisions_are_listed_and_can_be_undone_in_any_tab(page, api, offered):
    page.open(f"{api.address}/{MISSING}", 360)
    page.click(".row .bad")
    page.click(".more")
    page.click("#accept-all")
    page.shows("#decided", ["40 to apply"])
    assert page.texts(TAKEN) == ["Rejected", *["Accepted"] * 39] and page.fits()
    with page.other_tab(f"{api.address}/#decisions"):
        assert rows(page) == offered[39:19:-1]
        page.click("#undo-all")
        page.shows("#decided", ["Decisions"])
        assert not api.decided()
        page.click("#revert")
        page.shows("#decided", ["40 to apply"])
        page.click(".undo")
        page.shows("#download", ["Download 39 decisions"])
    page.shows(TAKEN, ["Rejected", *["Accepted"] * 38])


def test_doubtful_facts_and_numbers_are_kept_withdrawn_or_replaced(page, api, monkeypatch):
    facts = [("item0", "is_a", "chair"), ("item1", "is_a", "chair"), ("item3", "price", "3.5")]
    better = [Query("item0", "is_a", "rug"), None, Query("item3", "price", "35")]
    found = [Doubt(*fact, "", "", 0.8, own, ("It is odd.",), ()) for fact, own in zip(facts, better, strict=True)]
    monkeypatch.setattr(api.source.edition, "doubts", Findings(lambda: found))
    page.open(f"{api.address}/#doubts", 360)
    assert rows(page) == facts and page.texts(".value") == ["3.5", "35"] and page.fits()
    page.press("jrnrkky")
    page.shows(TAKEN, ["Kept", "Withdrawn", "Replaced"])
    assert api.decided() == [("withdraw", facts[1]), ("withdraw", facts[2]), ("accept", better[2]), ("keep", facts[0])]
    page.click("#relation option", page.texts("#relation option").index("price (1)"))
    page.follow(page.driver.refresh)
    assert rows(page) == facts[2:]
    page.follow(page.all("#decided")[0])
    assert rows(page) == [better[2], facts[2], facts[1], facts[0]]


def test_duplicates_are_worked_out_once_and_reviewed(page, api, monkeypatch):
    def find():
        calls.append(release.wait(200))
        return [Duplicate(f"item{i}", f"item{i + 9}", "", "", 0.9, ("They look <b>alike</b>.",)) for i in range(3)]

    release, calls = threading.Event(), []
    monkeypatch.setattr(api.source.edition, "duplicates", Findings(find))
    page.open(f"{api.address}/#duplicates")
    page.wait(lambda: "Working this out" in page.value("document.body.textContent"))
    assert api("duplicates")["rows"] is None
    assert api("predict", head="item3", relation="is_a", include_known=True)["answers"]
    release.set()
    assert page.texts(".reasons li") == ["They look <b>alike</b>."] * 3 and page.fits()
    page.press("jyrn")
    page.shows(TAKEN, taken := ["Merged into second", "Merged into first", "Not the same"])
    assert all(page.all(".verdict button", "own.scrollWidth <= own.clientWidth")) and page.fits()
    merges = [("merge", ("item0", "item9")), ("merge", ("item10", "item1"))]
    assert api.decided() == [*merges, ("separate", ("item2", "item11"))]
    page.follow(page.driver.refresh)
    assert page.texts(TAKEN) == taken and len(calls) == 1
    monkeypatch.setattr(api.source.edition, "graph", "updated")
    page.wait(lambda: len(page.all(".row")) == 2)
    page.follow(page.all("#decided")[0])
    assert page.texts(f".settled {TAKEN}") == ["Not the same"] and page.texts("#download") == ["Download 2 decisions"]


def test_update_applies_exactly_what_was_decided_and_the_page_follows(page, copy, offered, mkge, monkeypatch):
    before = mkge_jax.load(copy)
    with visiting(page, copy) as api:
        page.open(f"{api.address}/{MISSING}")
        page.click(".row .bad", 15)
        page.click("#accept-all")
        page.shows("#decided", ["20 to apply"])
    with visiting(page, copy) as api:
        page.open(f"{api.address}/#decisions")
        page.click("#download")
        path = page.downloads / page.texts("#applying pre")[0].partition("--data=")[2]
        page.wait(path.exists)
        page.open(f"{api.address}/{MISSING}")
        page.click(".more")
        page.click(".row .good", 25)

        release, load = threading.Event(), live_server.load
        monkeypatch.setattr(live_server, "load", lambda workdir: release.wait(200) and load(workdir))
        mkge("update", f"--workdir={copy}", f"--data={path}")
        page.says("A new model is loading")
        release.set()
        page.says("has been loaded, and this page now shows it. 20 decisions are settled")
        page.wait(lambda: rows(page) == offered[20:])
        assert page.texts(TAKEN) == ["Accepted"] and api.decided() == [("accept", offered[25])]
    after = mkge_jax.load(copy)
    assert helpers.labelled(after.graph) == helpers.labelled(before.graph) | {*offered[:20]} - {offered[15]}
    assert len(after.denied.triples) == 1 and (after.entities, after.relations) == (before.entities, before.relations)


def test_a_stopped_server_and_another_model_on_its_port_get_no_decision(page, copy, offered):
    model = live_server.load(copy)
    shifted = dataclasses.replace(model.graph, entities=[*model.entities[1:], model.entities[0]])
    mkge_jax.save(dataclasses.replace(model, graph=shifted), copy.parent / "other")
    with visiting(page, copy) as api:
        page.open(f"{api.address}/{MISSING}")
        page.click(".row .good")
        page.shows("#decided", ["1 to apply"])
    page.click(".row .good", 1)
    page.says("A decision was not saved. The server does not answer.")
    assert page.texts(TAKEN) == ["Accepted"]
    page.follow(page.all(".row .chip")[0])
    assert page.texts(".error") == ["The server does not answer. It may have been stopped."]
    with visiting(page, copy.parent / "other", port=api.port) as api:
        page.shows("#model-name", ["other"])
        assert page.texts("#decided") == ["Decisions"] and not api.decided()


def test_mistakes_are_explained_for_people(page, api, offered, tmp_path):
    page.allows_failed_requests = True
    page.open(f"{api.address}/#entity?id=model")
    assert page.texts(".error") == ["No entity has the id “model”."] and page.all(".card")
    for least, shown in (("900", "100"), ("-1", "10"), ("many", "50")):
        page.open(f"{api.address}/{MISSING}&least={least}")
        assert page.all("#least", "own.value") == [shown] and not page.now(".error")
    (tmp_path / "notes.png").write_text("words")
    page.follow(lambda: page.all("#picture")[0].send_keys(str(tmp_path / "notes.png")))
    assert page.texts(".error")[0].endswith("not an image. Choose a JPEG, PNG or WebP file.")


def test_every_example_of_the_openapi_page_asks_about_a_fact_and_changes_nothing(page, api):
    api.decide(decision := ("accept", ("item0", "is_a", "rug")))
    page.open(f"{api.address}/docs", 360)
    assert "POST /api/predict" in page.texts("h2") and page.fits()
    for number, button in enumerate(page.all(".route button"), 1):
        button.click()
        assert len(page.texts("pre")) == number  # An answer that came later would move the next button from under it.
    routes = [title.rpartition("/")[2] for title in page.texts(".route h2")]
    answers = dict(zip(routes, (text.split("\n", 1) for text in page.texts("pre")), strict=True))
    assert {status for status, _ in answers.values()} == {"200"} and api.decided() == [decision]
    assert json.loads(answers["explain"][1])["known"] and json.loads(answers["facts"][1])["others"]
    assert any(answer["known"] for answer in json.loads(answers["predict"][1])["answers"])

"""A curator's decisions on the server: where they are kept, when they end, and what `update` gets."""

import dataclasses
import io
import json
import shutil
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import helpers
import live_server
import numpy as np
import pytest

import mkge_jax
from mkge_jax import files
from mkge_jax.graph import changes
from mkge_jax.web import decisions, review
from mkge_jax.web.decisions import Decision
from mkge_jax.web.findings import Findings

NEW, FALSE, FACT = ("item0", "is_a", "lamp"), ("item1", "is_a", "rug"), ("item0", "has_colour", "red")
PAIR = ("item1", "item2")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return live_server.load(live_server.trained(tmp_path_factory))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    copy = shutil.copytree(live_server.trained(tmp_path_factory), tmp_path_factory.mktemp("review") / "my shop")
    with live_server.serving(copy) as client:
        yield client


@pytest.fixture
def api(served):
    (served.source.path / review.FILE).unlink(missing_ok=True)
    return served


def made(*pairs):
    return [Decision(action, about, "") for action, about in pairs]


def listed(folder, model):
    return [own[:2] for own in decisions.holding(model, review.ReviewFile(folder).read(model).decisions)]


def after(model, added=(), withdrawn=()):
    """The model with the graph that an update would give it."""

    def rows(triples):
        numbers = [(model.entities.index(h), model.relations.index(r), model.entities.index(t)) for h, r, t in triples]
        return np.array(numbers, np.int32).reshape(-1, 3)

    brought = dataclasses.replace(
        model.graph, train=rows(added), valid=rows([]), test=rows([]), false_triples={"train": rows(withdrawn)}
    )
    return dataclasses.replace(model, graph=changes.merged(model.graph, brought)[0])


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        lines = {name: archive.read(name).splitlines() for name in archive.namelist()}
    return {name: [tuple(json.loads(line).values()) for line in own] for name, own in lines.items()}


def test_decisions_are_saved_replaced_undone_and_downloaded(api):
    other = ("item1", "has_colour", "green")
    assert "No decision" in api("download", 400)["detail"]
    api.decide(("accept", FALSE), ("accept", NEW), ("withdraw", FACT), ("keep", other), ("separate", PAIR))
    api.decide(("reject", FALSE), ("merge", PAIR[::-1]))
    response, content = api.send("/api/download")
    assert unzipped(content) == {"triples.jsonl": [NEW], "withdrawn.jsonl": [FACT, FALSE], "merged.jsonl": [PAIR[::-1]]}
    name = api("decisions")["file"]
    assert name.startswith("review-my-shop-") and name in response.headers["Content-Disposition"]
    answer = api.decide((None, NEW), (None, PAIR), (None, FALSE))
    assert [own["action"] for own in answer["decisions"]] == ["withdraw", "keep"] and answer["file"] != name


@pytest.mark.parametrize(
    "action, about, cause",
    [
        ("accept", FACT, "it is a fact"),
        ("withdraw", FALSE, "the graph lacks"),
        ("accept", ("nobody", "is_a", "lamp"), "not in the graph"),
        ("accept", ("item0", "likes", "lamp"), "not in the graph"),
        ("accept", ("item0", "price", "cheap"), "not in the graph"),
        ("withdraw", ("item0", "price", "7"), "the graph lacks"),
        ("accept", PAIR, "two entities"),
        ("merge", ("item1", "item1"), "the same entity"),
    ],
)
def test_a_decision_that_does_not_fit_the_graph_saves_nothing(api, action, about, cause):
    assert cause in api.decide(("accept", NEW), (action, about), status=400)["detail"]
    assert not api("decisions")["decisions"]


def test_a_page_of_another_graph_or_site_cannot_decide(api):
    request = {"graph": api("status")["graph"], "decisions": [{"action": "accept", "about": NEW}]}
    assert "another model" in api("decide", 409, **request | {"graph": "earlier"})["detail"]
    assert "another model" in api("download?graph=earlier", 409)["detail"]
    for headers, status in (({"Content-Type": "text/plain"}, 415), ({"Host": "other.example"}, 400)):
        assert api.send("/api/decide", json.dumps(request), **headers)[0].status == status
    assert api.send("/api/decide")[0].status == 405 and not api("decisions")["decisions"]


def test_applied_decisions_end_and_never_bring_back_a_withdrawn_fact(model, tmp_path):
    waiting, kept = ("accept", ("item2", "is_a", "rug")), ("keep", ("item1", "has_colour", "green"))
    stored = review.ReviewFile(tmp_path)
    stored.change(model, made(("accept", NEW), ("reject", FALSE), ("withdraw", FACT), waiting, kept), [])
    applied = after(model, [NEW], [FALSE, FACT])
    assert listed(tmp_path, applied) == listed(tmp_path, after(applied, withdrawn=[NEW])) == [waiting, kept]
    stored.clear_applied(applied)
    assert listed(tmp_path, after(applied, [FACT])) == [waiting, kept]


def test_update_takes_a_download_with_merges_and_later_decisions_follow_the_new_ids(model, tmp_path):
    stored, path = review.ReviewFile(tmp_path), tmp_path / "review.zip"
    crossing = [
        ("accept", ("item2", "is_a", "rug")),
        ("reject", ("item1", "is_a", "rug")),
        ("withdraw", ("item1", "is_a", "chair")),
        ("accept", ("item2", "is_a", "item1")),
    ]
    stored.change(model, made(("merge", PAIR), *crossing), [])
    path.write_bytes(decisions.archive(stored.read(model).decisions))
    stored.change(model, made(("accept", ("item1", "is_a", "drum")), ("separate", ("item1", "item3"))), [])
    merged = mkge_jax.update(model, path)
    assert {("item2", "is_a", "rug"), ("item2", "is_a", "chair")} <= helpers.labelled(merged.graph)
    assert listed(tmp_path, merged) == [("accept", ("item2", "is_a", "drum")), ("separate", ("item2", "item3"))]
    stored.change(merged, [], [("item2", "is_a", "drum"), ("item3", "item2")])
    assert listed(tmp_path, merged) == []


def test_a_number_is_replaced_like_a_fact(model, tmp_path):
    stored, path, kept = review.ReviewFile(tmp_path), tmp_path / "review.zip", ("keep", ("item4", "price", "4.5"))
    stored.change(model, made(("withdraw", ("item3", "price", "3.5")), ("accept", ("item3", "price", "35")), kept), [])
    path.write_bytes(decisions.archive(stored.read(model).decisions))
    updated = mkge_jax.update(model, path)
    assert updated.graph.attributes.by_entity()[model.entities.index("item3")] == {"price": 35}
    assert updated.relations == model.relations and listed(tmp_path, updated) == [kept]


def test_another_graph_with_the_same_ids_gets_no_decisions_and_loses_none(model, tmp_path):
    train = model.graph.train.copy()
    train[:, 2] = np.roll(train[:, 2], 7)
    other, stored = (
        dataclasses.replace(model, graph=dataclasses.replace(model.graph, train=train)),
        review.ReviewFile(tmp_path),
    )
    stored.change(model, made(("accept", NEW)), [])
    stored.clear_applied(other)
    assert listed(tmp_path, other) == [] and stored.read(other).set_aside == 1
    stored.change(other, made(("merge", PAIR)), [])
    assert (listed(tmp_path, model), listed(tmp_path, other)) == ([("accept", NEW)], [("merge", PAIR)])


def test_servers_that_share_a_workdir_lose_no_decision(model, tmp_path):
    wanted = [("accept", (f"item{i}", "is_a", "red")) for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda own: review.ReviewFile(tmp_path).change(model, made(own), []), wanted))
    assert sorted(listed(tmp_path, model)) == sorted(wanted)
    newer = after(model, [NEW])
    review.ReviewFile(tmp_path).change(newer, made(("withdraw", NEW)), [])
    review.ReviewFile(tmp_path).change(model, made(("reject", FALSE)), [])
    assert listed(tmp_path, newer)[-2:] == [("withdraw", NEW), ("reject", FALSE)]


def test_a_folder_that_cannot_be_written_and_a_damaged_file_are_named_and_left_alone(api, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    api.decide(("accept", NEW))
    with monkeypatch.context() as patch:
        patch.setattr(files, "write", refuse)
        assert "cannot write review.json" in api.decide(("reject", FALSE), status=400)["detail"]
        assert len(api("decisions")["decisions"]) == 1
    path = api.source.path / review.FILE
    path.write_bytes(cut := path.read_bytes()[:-9])
    assert "damaged" in api.decide(("reject", FALSE), status=400)["detail"] and path.read_bytes() == cut
    assert api("status") and api("predict", head="item3", relation="is_a", include_known=True)["answers"]


def found(api, route):
    while (rows := api(route)["rows"]) is None:
        time.sleep(0.05)
    return rows


def test_the_lists_are_those_of_the_commands(api, model):
    assert found(api, "duplicates") == json.loads(json.dumps(mkge_jax.duplicates(model, 1000), default=vars))
    doubtful = [row for row in mkge_jax.audit(model, 1000) if row.doubt >= 0.25]
    assert found(api, "audit") == json.loads(json.dumps(doubtful, default=vars))


def test_a_list_that_fails_says_so_and_is_tried_again(api, monkeypatch):
    outcomes = iter([lambda: 1 / 0, list])
    monkeypatch.setattr(api.source.edition, "duplicates", Findings(lambda: next(outcomes)()))
    with pytest.raises(AssertionError, match="could not make this list"):
        found(api, "duplicates")
    assert found(api, "duplicates") == []


def test_chains_and_rings_of_merges_name_each_entity_once():
    pairs = [("a", "b"), ("b", "c"), ("c", "a"), ("a", "d"), ("x", "y")]
    rows = unzipped(decisions.archive(made(*(("merge", pair) for pair in pairs))))["merged.jsonl"]
    assert sorted(rows) == [("a", "d"), ("b", "d"), ("c", "d"), ("x", "y")]

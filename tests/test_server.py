"""The JSON API, on a real server on loopback, and the thumbnails that it shows."""

import asyncio
import contextlib
import dataclasses
import importlib.util
import io
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import helpers
import live_server
import numpy as np
import pytest
from live_server import AWKWARD, in_base64
from PIL import Image

import mkge_jax
from mkge_jax import files
from mkge_jax.graph.graph import Picture
from mkge_jax.graph.labels import Alias
from mkge_jax.io import picture_decoding
from mkge_jax.pretrained.store import Store
from mkge_jax.serving import predictor, thumbnails
from mkge_jax.web import browsing, editions, guard, lanes

QUESTION = {"head": "item3", "relation": "has_colour"}
ANSWERED = QUESTION | {"include_known": True}
"""The shop is complete, so most questions have no new answer."""


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return live_server.trained(tmp_path_factory)


@pytest.fixture(scope="module")
def api(workdir):
    with live_server.serving(workdir, ["Graph.example"]) as client:
        yield client


@pytest.fixture(scope="module")
def direct(workdir):
    return mkge_jax.Predictor(live_server.load(workdir))


@pytest.fixture
def copy(workdir, tmp_path):
    return shutil.copytree(workdir, tmp_path / "run")


def assert_same(sent, answers):
    assert answers and len(sent) == len(answers)
    for row, answer in zip(sent, answers, strict=True):
        near = {name: pytest.approx(own, abs=1e-3) for name, own in vars(answer).items() if isinstance(own, float)}
        assert row == json.loads(json.dumps(answer, default=vars)) | near


def picture(colour, size=(8, 8), **options):
    return helpers.encoded(Image.new("RGB", size, colour), **options)


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_routes_answer_as_the_predictor_does(api, direct, tmp_path):
    for request in (
        QUESTION | {"explain": True, "include_known": True, "top_k": 3},
        {"relation": "is a", "tail": "lamp", "kind": "item", "exclude": ["Model 8"], "include_known": True},
        {"head": "?", "tail": "red"},
        QUESTION | {"candidates": ["red", "blue"]},
    ):
        assert_same(api("predict", **request)["answers"], direct.predict(**request))
    assert_same([api("explain", **QUESTION, tail="red")], direct.predict(**QUESTION, tail="red", explain=True))
    heads = [f"item{i}" for i in range(20)]
    lists = api("predict_many", queries=[{"head": head, "relation": "is_a"} for head in heads], include_known=True)[
        "answers"
    ]
    for head, answers in zip(heads, lists, strict=True):
        assert_same(answers, direct.predict(head, "is_a", include_known=True))
    assert_same(api("search", text="red lamp")["matches"], direct.search("red lamp"))
    blue = helpers.write_picture(tmp_path / "blue.png", "blue")
    matches = api("search", pictures=[in_base64(blue.read_bytes())], top_k=3)["matches"]
    assert [match["entity"] for match in matches] == ["item2", "item8", "item14"]
    new = {"text": "sturdy lamp", "numbers": {"price": 7.0}, "relation": "has_colour"}
    links = [{"relation": "is_a", "tail": "lamp"}]
    assert_same(
        api("new_entity", **new, pictures=[in_base64(blue.read_bytes())], links=links)["answers"],
        direct.predict(**new, images=[blue], links=[(None, "is_a", "lamp")]),
    )


def test_a_new_entity_has_suggestions_and_fills_the_list_of_missing_facts(copy):
    new = {"new": mkge_jax.Entity("Newcomer", "sturdy red lamp", kind="item")}
    mkge_jax.save(larger := mkge_jax.add_entities(live_server.load(copy), new), copy)
    with live_server.serving(copy) as api:
        missing = api("missing_facts", relation="is_a", top_k=5)["answers"]
        assert_same(missing, mkge_jax.missing_facts(larger, "is_a", top_k=5))
        answers = api("suggestions", entity="Newcomer", top_k=4, min_confidence=0)["answers"]
    assert len(answers) == 4 and all("new" in (a["head"], a["tail"]) and a["reasons"] for a in answers)
    assert [a["confidence"] for a in answers] == pytest.approx(sorted(a["confidence"] for a in answers)[::-1], abs=1e-3)


def test_an_entity_has_its_facts_and_picture(api, direct):
    facts = helpers.labelled(direct.model.graph)
    for label in ["lamp", *AWKWARD]:
        about = api(f"entity?{urlencode({'entity': label})}")
        assert {
            (label, group["relation"], other["entity"])
            if group["is_head"]
            else (other["entity"], group["relation"], label)
            for group in about["facts"]
            for other in group["others"]
        } == {fact for fact in facts if label in fact[::2]}
    (group,) = api("entity?entity=lamp&per_relation=2")["facts"]
    assert (group["count"], len(group["others"])) == (6, 2)
    about = api("entity?entity=model+3")
    assert (about["entity"], about["kind"], about["numbers"]) == ("item3", "item", {"price": 3.5})
    assert [named["name"] for named in api("names?text=DEL+3&top_k=2")] == ["Model 3", "Model 30"]
    shown = Image.open(io.BytesIO(api.send("/api/picture?entity=item1")[1]))
    assert shown.size == (128, 85) and shown.getpixel((5, 5)) == pytest.approx((0, 128, 0), abs=3)
    assert api.send("/api/picture?entity=lamp")[0].status == 204


@pytest.mark.parametrize(
    "route, request_, status, message",
    [
        ("predict", {"head": "itme3", "relation": "is_a"}, 400, "There is no entity 'itme3'. Close matches"),
        ("predict", {"head": "item3"}, 400, "at least two"),
        ("predict", QUESTION | {"kind": "fruit"}, 400, "No entity is of the kind 'fruit'"),
        ("predict", QUESTION | {"top_k": 101}, 422, "top_k: Input should be less than or equal to 100"),
        ("predict", QUESTION | {"min_confidence": float("nan")}, 422, "min_confidence"),
        ("predict", QUESTION | {"head": "\ud800"}, 422, "head"),
        ("predict", QUESTION | {"head": "x" * 100_000}, 422, "at most 2000"),
        ("predict_many", {"queries": [QUESTION] * 257}, 422, "at most 256"),
        ("missing_facts", {"relation": "is_a", "top_k": 1001}, 422, "1000"),
        ("explain", QUESTION, 422, "tail: Field required"),
        ("search", {"text": " "}, 400, "Give a text or a picture"),
        ("search", {"pictures": [in_base64(b"words")]}, 400, "Cannot use picture 1: not an image"),
        ("search", {"pictures": [in_base64(picture("red", (99, 99))[:90])]}, 400, "Cannot use picture 1: "),
        ("search", {"pictures": [in_base64(b"P6 9000 9000 255 ")]}, 400, "more than 64,000,000 pixels"),
        ("new_entity", QUESTION, 400, "Describe the new entity"),
        ("new_entity", {"numbers": {"weight": 1}}, 400, "There is no attribute weight"),
        ("new_entity", {"numbers": {"price": float("inf")}}, 422, "finite"),
    ],
)
def test_a_faulty_request_is_refused_briefly_with_its_cause(api, route, request_, status, message):
    detail = api(route, status, **request_)["detail"]
    assert message in detail and len(detail) < 1000 and "body." not in detail and "base64" not in detail


def test_no_request_reads_a_path(api, workdir, tmp_path):
    path = str(helpers.write_picture(tmp_path / "mine.png"))
    assert "Extra inputs" in api("search", 422, images=[path])["detail"]
    assert "base64" in api("new_entity", 400, pictures=[path])["detail"]
    assert api.send(f"/api/picture?{urlencode({'entity': path})}")[0].status == 204
    for address in (path, "/../app.py", "/%2e%2e/app.py", "/static/../app.py", "/model.safetensors"):
        assert api.send(address)[0].status == 404


def test_other_sites_are_kept_out(api):
    for host in ("localhost", f"127.0.0.1:{api.port}", "[::1]:80", "graph.EXAMPLE:443"):
        assert api.send("/api/model", Host=host)[0].status == 200
    for host in ("other.example", "localhost.other.example", "localhost:80@other.example", ""):
        response, content = api.send("/api/model", Host=host)
        assert response.status == 400 and b"--allow_host" in content
    assert api.send("/api/predict", json.dumps(QUESTION), **{"Content-Type": "text/plain"})[0].status == 415
    assert "default-src 'none'" in api.send("/")[0].headers["Content-Security-Policy"]


@pytest.mark.parametrize("route, limit", [("predict", guard.MAX_BODY), ("search", guard.MAX_LARGE_BODY)])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_large_body_is_refused_before_it_ends(api, route, limit, is_chunked):
    with api.connect() as connection:
        connection.putrequest("POST", f"/api/{route}")
        connection.putheader("Content-Type", "application/json")
        connection.putheader(*(("Transfer-Encoding", "chunked") if is_chunked else ("Content-Length", limit + 1)))
        connection.endheaders()
        if is_chunked:
            connection.send(b"%x\r\n%b\r\n" % (limit + 1, b" " * (limit + 1)))
        response = connection.getresponse()
        assert response.status == 413 and b"MiB" in response.read()


def test_an_endless_header_is_refused(api):
    with socket.create_connection(("127.0.0.1", api.port), timeout=60) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nX: ".ljust(20_000, b"x"))
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_visitors_leave_no_files(api, tmp_path, monkeypatch):
    def add(store, keys, features, add=Store.add):  # A function's features are never written, so this stands in.
        files.write(store.folder / "part", b"")
        stores.append(store.folder)
        add(store, keys, features)

    stores = []
    monkeypatch.setattr(Store, "add", add)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for route in ("search", "new_entity"):
        api(route, pictures=[in_base64(picture("orange"))])
    api("search", 400, pictures=[in_base64(picture("orange")), "?"])
    assert len(stores) == 2 and all(tmp_path in folder.parents for folder in stores) and not list(tmp_path.iterdir())


def test_waiting_questions_share_a_batch_and_a_faulty_one_fails_alone(api, direct, monkeypatch):
    own, sizes = api.source.edition.predictor, []

    def slowly(queries, predict_many=own.predict_many, **limits):
        sizes.append(len(queries))
        time.sleep(0.5 if len(sizes) == 1 else 0)
        return predict_many(queries, **limits)

    monkeypatch.setattr(own, "predict_many", slowly)
    requests = [{"head": f"item{i}", "relation": "is_a", "top_k": 2 + i % 2, "include_known": True} for i in range(12)]
    with ThreadPoolExecutor(13) as pool:
        faulty = pool.submit(api, "predict", 400, head="nobody", relation="is_a", top_k=2, include_known=True)
        responses = list(pool.map(lambda request: api("predict", **request), requests))
    assert "nobody" in faulty.result()["detail"] and sum(sizes) == 12 and max(sizes) > 1
    for request, response in zip(requests, responses, strict=True):
        assert_same(response["answers"], direct.predict(**request))


def test_a_batch_waits_for_askers_who_keep_coming_and_one_asker_never_waits(monkeypatch):
    class Echo:
        def predict_many(self, queries, top_k):
            sizes.append(len(queries))
            return [[query] for query in queries]

    async def pause(seconds):
        if late:
            asking.append(asyncio.create_task(ask(late.pop())))
        pauses.append(seconds)
        await asyncio.sleep(0)

    def ask(query):
        return batcher.ask(echo, [query], {"top_k": 10})

    async def rounds():
        await ask("alone")
        await ask("alone")
        assert not pauses
        await asyncio.gather(*map(ask, "abcd"))
        late.extend("bcd")
        await ask("a")
        await asyncio.gather(*asking)

    batcher, echo, sizes, pauses, late, asking = lanes.Batcher(room=9), Echo(), [], [], [], []
    # For this module alone: a server that other tests left running sleeps too.
    monkeypatch.setattr(lanes, "asyncio", types.SimpleNamespace(**vars(asyncio) | {"sleep": pause}))
    asyncio.run(rounds())
    assert sizes == [1, 1, 4, 4]


def test_a_long_list_gives_way_to_a_later_question():
    class Echo:
        def predict_many(self, queries, top_k):
            asked.extend(queries)
            return [[query] for query in queries]

    async def both():
        batcher, echo = lanes.Batcher(room=2), Echo()
        return await asyncio.gather(*(batcher.ask(echo, own, {"top_k": 10}) for own in (range(100), ["later"])))

    asked = []
    assert asyncio.run(both()) == [[[number] for number in range(100)], [["later"]]]
    assert asked.index("later") == 16


def test_slow_requests_hold_up_no_quick_one_and_their_queue_is_bounded(api, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(predictor, "missing_facts", lambda *_, **__: release.wait(200) and [])
    with ThreadPoolExecutor(17) as pool:
        slow = [pool.submit(api.send, "/api/missing_facts", '{"relation": "is_a"}') for _ in range(17)]
        try:
            wait_for(lambda: any(request.done() for request in slow))
            assert api("predict", **ANSWERED)["answers"] and api("search", text="red")["matches"]
            assert sum(request.done() for request in slow) == 1
        finally:
            release.set()
    assert sorted(request.result()[0].status for request in slow) == [200] * 16 + [503]


@pytest.mark.parametrize("route, asked", [("missing_facts", {"relation": "is_a"}), ("predict", QUESTION)])
def test_the_work_of_clients_that_have_hung_up_is_dropped(api, monkeypatch, route, asked):
    def held(*arguments, **_):
        begun.append(arguments)
        release.wait(200)
        return [[] for _ in arguments[0]] if route == "predict" else []

    def counted(method):
        async def waiting(*arguments, **keywords):
            queued.append(None)
            try:
                return await method(*arguments, **keywords)
            finally:
                queued.pop()

        return waiting

    release, begun, queued = threading.Event(), [], []
    monkeypatch.setattr(predictor, "missing_facts", held)
    monkeypatch.setattr(api.source.edition.predictor, "predict_many", held)
    queue, method = (lanes.Batcher, "ask") if route == "predict" else (lanes.Lane, "run")
    monkeypatch.setattr(queue, method, counted(getattr(queue, method)))
    try:
        with contextlib.ExitStack() as clients:
            for number in range(16):
                connection = clients.enter_context(api.connect())
                connection.request("POST", f"/api/{route}", json.dumps(asked), {"Content-Type": "application/json"})
                wait_for(lambda number=number: begun and len(queued) > number)
        wait_for(lambda: not queued)
    finally:
        release.set()
    assert api(route, **asked) == {"answers": []}
    assert len(begun) == 2 and (route != "predict" or len(begun[1][0]) == 1)


def test_every_fact_and_every_name_can_be_reached(api):
    (group,) = api("entity?entity=red")["facts"]
    pages = [api(f"facts?entity=red&relation=has_colour&is_head=false&start={start}&top_k=5") for start in (0, 5, 10)]
    assert [other for page in pages for other in page["others"]] == group["others"] and pages[2]["count"] == 8
    response, content = api.send("/api/names?text=model&start=30&top_k=12")
    assert response.headers["X-Total-Count"] == "38" and json.loads(content) == api("names?text=model&top_k=99")[30:]


def test_namesakes_are_told_apart_by_kind_or_else_by_id(direct):
    graph = direct.model.graph
    names, kinds = ["Mercury", "mercury", "Mercury", "Venus"], ["planet", "metal", "metal", "planet"]
    graph = dataclasses.replace(graph, names=[*names, *graph.names[4:]], kinds=[*kinds, *graph.kinds[4:]])
    named = browsing.Directory(dataclasses.replace(direct.model, graph=graph)).entities(graph.entities[:4])
    assert [own.qualifier for own in named] == ["planet", *graph.entities[1:3], ""]


def test_a_newer_model_is_picked_up_under_load_and_a_damaged_one_is_not(copy, monkeypatch):
    warnings, done = [], threading.Event()
    monkeypatch.setattr(editions.log, "warning", lambda form, *values: warnings.append(form % values))
    model = live_server.load(copy)
    larger = mkge_jax.add_entities(model, {"new": mkge_jax.Entity("Newcomer", "sturdy red lamp")})
    broken = {name: np.full_like(table, np.nan) for name, table in model.relation_table.items()}

    def keep_asking():
        while not done.wait(0.01):
            assert api("predict", **ANSWERED)["answers"]

    with live_server.serving(copy) as api, ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            files.write(copy / "model.safetensors", (copy / "model.safetensors").read_bytes()[:-99])
            wait_for(lambda: len(warnings) == 1)
            mkge_jax.save(dataclasses.replace(model, relation_table=broken), copy)
            wait_for(lambda: len(warnings) == 2)
            assert "damaged" in warnings[0] and "NaN" in warnings[1] and api("model")["edition"] == 1
            assert api("status")["new_model"] == "failed"
            api("predict", 400, head="new", relation="is_a")
            mkge_jax.save(larger, copy)
            wait_for(lambda: api("model")["edition"] == 2)
            assert api("predict", head="new", relation="is_a")["answers"][0]["head_name"] == "Newcomer"
        finally:
            done.set()
        assert [client.result() for client in clients] == [None, None] and len(warnings) == 2


def test_the_command_says_what_stops_it(mkge, workdir, tmp_path, monkeypatch):
    assert "There is no model" in mkge("serve", f"--workdir={tmp_path}", "--port=0", status=1).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Choose another --port" in mkge("serve", f"--workdir={workdir}", f"--port={port}", status=1).err
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "mkge_jax[serve]" in mkge("serve", f"--workdir={workdir}", status=1).err


@pytest.mark.slow
def test_the_benchmark_runs_the_command_on_loopback(workdir):
    command = [sys.executable, helpers.ROOT / "benchmarks/serving.py", f"--workdir={workdir}", "--requests=64"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"})
    assert done.returncode == 0, done.stderr
    assert "at http://127.0.0.1:" in done.stdout and "questions a second" in done.stdout


@pytest.mark.slow
def test_thumbnails_outlast_add_update_and_another_train(mkge, tmp_path):
    def colours():
        kept = thumbnails.read(tmp_path / "run")
        found = {label: kept.get(thumbnails.key(label)) for label in ("item0", "item1", "added", "delivered")}
        return {label: Image.open(io.BytesIO(own.content)).getpixel((0, 0))[0] for label, own in found.items() if own}

    (tmp_path / "data").mkdir()
    data, run = helpers.write_shop(tmp_path / "data"), f"--workdir={tmp_path / 'run'}"
    (data / "image_features.npz").unlink()
    for path, red in {"data/images/item0": 1, "data/images/item1": 2, "a": 3, "new/images/item1": 4}.items():
        helpers.write_picture(tmp_path / f"{path}.png", (red, 0, 0))
    helpers.write_picture(tmp_path / "new/images/delivered.png", (5, 0, 0))
    (tmp_path / "new/entities.csv").write_text("id,description\ndelivered,red lamp\n")
    (tmp_path / "added.csv").write_text("id,description,image\nadded,blue rug,a.png\n")
    train = ["train", f"--data={data}", run, *helpers.QUICK, "--modalities=structure,text", "--rerank=false"]
    mkge(*train)
    assert colours() == {"item0": 1, "item1": 2}
    mkge("add", run, f"--new_entities={tmp_path / 'added.csv'}")
    mkge("update", run, f"--data={tmp_path / 'new'}")
    mkge(*train)
    assert colours() == {"item0": 1, "item1": 4, "added": 3, "delivered": 5}
    (tmp_path / "run" / thumbnails.FILE).write_bytes(b"damaged")
    assert "damaged" in mkge(*train).err and colours() == {"item0": 1, "item1": 2}


def test_a_merged_entity_leaves_its_thumbnail_to_one_that_has_none(direct, copy):
    before, aliases = thumbnails.read(copy), {"item0": Alias("red"), "item1": Alias("item2")}
    thumbnails.keep(copy, dataclasses.replace(direct.model.graph, aliases=aliases))
    before[thumbnails.key("red")] = before.pop(thumbnails.key("item0"))
    del before[thumbnails.key("item1")]
    assert thumbnails.read(copy) == before


def test_a_thumbnail_is_small_upright_and_without_the_cameras_notes(monkeypatch):
    def made(*contents):
        return thumbnails.of([Picture("", itertools.repeat(content).__next__) for content in contents])

    exif = Image.Exif()
    exif[274] = 6  # The camera was on its side.
    for size, wanted in (((40, 20), (20, 40)), ((2000, 1000), (64, 128))):
        shown = Image.open(io.BytesIO(made(b"", picture("red", size, kind="JPEG", exif=exif)).content))
        assert shown.size == wanted and not shown.getexif()
    assert made(b"words") is None and made(picture("red", kind="TIFF")).media_type == "image/jpeg"
    monkeypatch.setattr(picture_decoding, "decode", None)
    assert made(picture("red")) == ("png", picture("red"))

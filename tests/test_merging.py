"""Two entities become one, and stay so."""

import shutil
import zipfile

import helpers
import hypothesis
import numpy as np
import pytest
from helpers import labelled
from hypothesis import strategies
from test_changes import SHOP, by_id
from test_data_formats import numbers
from test_keeping import contents
from test_misreading import false_rows
from test_reading import write

import mkge_jax
from mkge_jax import Entity, UserError, load_graph
from mkge_jax.graph import changes as graph_changes
from mkge_jax.graph import merging
from mkge_jax.graph.graph import SPLITS
from mkge_jax.graph.labels import Alias


def targets(graph):
    return {old: alias.into for old, alias in graph.aliases.items()}


def after(graph, data=None, **options):
    changes = by_id(data, graph, **options)
    return graph_changes.merged(graph_changes.reduced(graph, changes), changes)[0]


def zipped(path, **members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name.replace("__", "."), content)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("merged.csv", "id,into\nt2,Banana\n"),
        ("merges.csv", "sep=;\nChecked in May;\nID;Into\nt2;p1\nID;Into\n"),
        ("merged-entities (1).tsv", "why\tinto\tid\nsame\tp1\tt2\n"),
        ("merged.jsonl", '{"id": "t2", "into": "p1", "reasons": ["a", "b"], "name": "Twin", "likelihood": 0.5}\n'),
        ("duplicates.json", '[{"id": "t2", "into": "p1", "reasons": []}]'),
    ],
)
def test_merges_are_read_by_id_or_name(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    in_memory = [[("t2", "p1")], {"t2": "p1"}, {"id": ["t2"], "into": ["p1"]}, [{"id": "t2", "into": "p1"}]]
    for data in (tmp_path, tmp_path / name, *({"merged": rows} for rows in in_memory)):
        changes = by_id(data)
        assert targets(changes) == {"t2": "p1"} and not len(changes.triples)


def test_a_file_of_triples_may_be_called_merged(tmp_path):
    folder = write(tmp_path, merged__csv="head,relation,tail\np1,kept,fruit\n")
    assert labelled(by_id(folder)) == labelled(load_graph(folder, holdout=0)) == {("p1", "kept", "fruit")}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("t1", "t2"), ("t2", "p1")], {"t1": "p1", "t2": "p1"}),
        ([("t1", "t2"), ("t1", "p1")], {"t1": "t2", "p1": "t2"}),
        ([("t1", "t2"), ("t1", "p1"), ("t2", "p1")], {"t1": "p1", "t2": "p1"}),
        ([("t1", "t1"), ("t2", "t1"), ("t2", "t1")], {"t2": "t1"}),
    ],
)
def test_connected_ids_become_one(rows, expected):
    graph = after(SHOP, merged=rows)
    assert targets(graph) == expected and not expected.keys() & set(graph.entities)
    assert graph_changes.is_same(after(graph, merged=rows), graph)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,into\nt1,t2\nt2,t1\n", "line 2: .* circle"),
        ("id,into\nt1,t2\nt9,t1\n", "line 3: There is no entity 't9'"),
        ("id,into\nt1,p9\n", "line 2: There is no entity 'p9'"),
        ("id,into\nTwin,p1\n", "line 2: 'Twin' names 2"),
        ("id,into\nt1,\n", "line 2: `into` is missing"),
        ("old,new\nt1,t2\n", "columns named id and into"),
        ("id,into\nt1,cool\n", "line 2: 'cool' is removed"),
    ],
)
def test_bad_merges_are_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        by_id(write(tmp_path, merged__csv=content), removed=["cool"])


def test_an_old_id_stands_for_the_entity_in_later_updates():
    graph = after(SHOP, merged={"p2": "p1"})
    rows = {"train": [("p2", "kept", "dry"), ("p2", "kept", "p1")], "withdrawn": [("Pear", "kept", "cool")]}
    graph = after(graph, rows, entities={"p2": Entity("Pear", "ripe")})
    assert {row for row in labelled(graph) if "p1" in row} == {("p1", "kept", "dry"), ("p1", "sold_in", "fruit")}
    assert graph.texts[graph.entities.index("p1")] == "Banana: ripe" and "p2" not in graph.entities
    with pytest.raises(UserError, match="'p2' has been merged into 'p1'"):
        after(graph, removed=["p2"])
    assert targets(after(graph, merged={"p2": "t1"})) == {"p1": "t1", "p2": "t1"}
    gone = after(graph, removed=["p1"])
    assert not gone.aliases and gone.removed.keys() == {"p1", "p2"}


def test_what_is_rejected_for_a_duplicate_stays_for_the_entity_that_it_goes_into():
    review = {"withdrawn": [("p2", "kept", "cool"), ("p2", "sold_in", "fruit")], "merged": {"p2": "p1"}}
    graph = after(SHOP, review)
    assert ("p1", "kept", "cool") in labelled(graph) and false_rows(graph, "train") == {("p1", "sold_in", "fruit")}
    assert graph_changes.is_same(after(graph, review), graph)


def test_the_entity_that_stays_keeps_its_own_and_takes_what_it_lacks():
    entities = {"a": Entity("A", "of a", (), "k", {"x": 1, "y": 2}), "b": Entity("B", numbers={"x": 3})}
    data = {
        "train": [("a", "r", "c"), ("a", "r", "b"), ("a", "s", "a"), ("a", "r", "no"), ("b", "r", "yes")],
        "valid": [("a", "r", "d")],
        "test": [("b", "r", "c"), ("b", "r", "d"), ("a", "r", "e")],
        "withdrawn": [("b", "r", "no"), ("a", "r", "yes"), ("a", "s", "c")],
    }
    graph = after(load_graph(data, entities=entities), merged={"a": "b"})
    assert [labelled(graph, split) for split in SPLITS] == [
        {("b", "r", "c"), ("b", "s", "b"), ("b", "r", "yes")},
        {("b", "r", "d")},
        {("b", "r", "e")},
    ]
    assert false_rows(graph, "train") == {("b", "r", "no"), ("b", "s", "c")}
    b = graph.entities.index("b")
    assert (graph.texts[b], graph.kinds[b], numbers(graph)) == ("B: of a", "k", {"b": {"x": 3, "y": 2}})
    assert graph.aliases == {"a": Alias("b", "A")}


@hypothesis.given(strategies.lists(strategies.tuples(*[strategies.integers(0, 29)] * 2), max_size=25))
def test_no_fact_is_lost_and_none_is_in_two_splits(pairs):
    graph = helpers.random_graph()[0]
    aliases = merging.aliases(merging.Merge(f"e{max(pair)}", f"e{min(pair)}") for pair in pairs)
    joined, now = merging.joined(graph, aliases), lambda label: aliases.get(label, [label])[0]
    seen = set()
    for split in SPLITS:
        moved = {(now(h), r, now(t)) for h, r, t in labelled(graph, split) if h == t or now(h) != now(t)}
        assert labelled(joined, split) == moved - seen and len(getattr(joined, split)) == len(moved - seen)
        seen |= moved
    assert joined.entities == [label for label in graph.entities if label not in aliases]


@pytest.mark.parametrize("empty", [(), ("triples",), ("withdrawn",), ("triples", "merged"), ("triples", "withdrawn")])
@pytest.mark.parametrize("has_headers", [False, True])
def test_a_review_is_one_zip_file(tmp_path, empty, has_headers):
    rows = {"triples": "p2,kept,cool\n", "withdrawn": "p1,sold_in,fruit\n", "merged": "t2,t1\n"}
    members = {
        f"{name}__csv": ("id,into\n" if name == "merged" else "head,relation,tail\n") + row * (name not in empty)
        for name, row in rows.items()
        if has_headers or name not in empty
    }
    graph = after(SHOP, zipped(tmp_path / "review (1).zip", **members))
    assert (("p2", "kept", "cool") in labelled(graph)) == ("triples" not in empty)
    assert bool(graph.false_triples) == ("withdrawn" not in empty) and bool(graph.aliases) == ("merged" not in empty)


def test_a_zip_file_keeps_its_pictures_and_is_named_in_messages(tmp_path):
    picture = helpers.write_picture(tmp_path / "p.png").read_bytes()
    changes = by_id(zipped(tmp_path / "a.zip", **{"new/images/p1__png": picture}))
    assert changes.pictures[0][0].read() == picture
    with pytest.raises(UserError, match=r"b\.zip/merged.csv, line 2: There is no entity"):
        by_id(zipped(tmp_path / "b.zip", merged__csv="id,into\nt1,p9\n"))
    with pytest.raises(UserError, match="not a zip file"):
        by_id(shutil.copy(tmp_path / "p.png", tmp_path / "c.zip"))


def test_an_id_that_our_csv_guards_from_spreadsheets_is_read_back():
    graph = load_graph([("007", "r", "-1"), ("-1", "r", "x")], holdout=0)
    graph = after(graph, {"train": [("'007", "r", "x")], "withdrawn": [("'007", "r", "'-1")]})
    assert labelled(graph) == {("007", "r", "x"), ("-1", "r", "x")}


@pytest.fixture(scope="module")
def merged_run(shop_run, tmp_path_factory):
    """Items go into one without a picture, into a colour without a description, and into a new entity."""
    run = shutil.copytree(shop_run, tmp_path_factory.mktemp("merged") / "run")
    model = mkge_jax.update(mkge_jax.load(run), [("item0", "is_a", "drum")])
    merged = {"item0": "item47", "item1": "green", "item2": "new"}
    mkge_jax.save(mkge_jax.update(model, entities={"new": Entity("New")}, merged=merged), run)
    return run


def assert_is_merged(workdir, merged_run):
    model, expected = mkge_jax.load(workdir), mkge_jax.load(merged_run)
    assert contents(model.graph) == contents(expected.graph) and model.graph.aliases == expected.graph.aliases
    for label in ("item47", "green", "new"):
        np.testing.assert_array_equal(model.inputs["image"].values[model.entities.index(label)], np.eye(8)[0])
    for old in ("item0", "Model 0"):
        assert mkge_jax.predict(model, old, "is_a") == mkge_jax.predict(model, "item47", "is_a")
    return model


def test_the_old_id_answers(mkge, shop_run, merged_run, tmp_path):
    model = assert_is_merged(merged_run, merged_run)
    np.testing.assert_array_equal(model.ids([("item2", "is_a", "chair")]), model.ids([("new", "is_a", "chair")]))
    green = model.entities.index("green")
    assert model.inputs["text"].values[green].astype(bool).sum() == 4
    with pytest.raises(UserError, match="already has item0"):
        mkge_jax.add_entities(model, {"item0": Entity("Red lamp")})
    run, data = shutil.copytree(shop_run, tmp_path / "run"), write(tmp_path, merged__csv="id,into\nitem0,item6\n")
    printed = mkge("update", f"--workdir={run}", f"--data={data / 'merged.csv'}").out
    assert "Added 0 triples, 0 entities" in printed and "Merged 1 entities into others, which leaves 1 tri" in printed
    assert "Nothing is new" in mkge("update", f"--workdir={run}", f"--data={data / 'merged.csv'}").out


@pytest.mark.parametrize("how", ["train", "init_from", "retrain", "export"])
def test_a_later_run_keeps_the_merge(mkge, shop, merged_run, tmp_path, how):
    run = result = shutil.copytree(merged_run, tmp_path / "run")
    brief = (*helpers.QUICK, "--evidence=0", "--eval_every=0")
    if how == "train":
        mkge(f"--data={shop}", f"--workdir={run}", *helpers.QUICK)
    elif how == "retrain":
        mkge("update", f"--workdir={run}", "--retrain")
    elif how == "init_from":
        mkge(f"--data={shop}", f"--workdir={(result := tmp_path / 'new')}", f"--init_from={run}", *brief)
    else:
        mkge("export", f"--workdir={run}", "--formats=graph")
        mkge(f"--data={run / 'export/graph'}", f"--workdir={(result := tmp_path / 'new')}", *brief)
    assert_is_merged(result, merged_run)

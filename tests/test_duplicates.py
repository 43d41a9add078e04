"""Finding entities that are there twice."""

import collections
import dataclasses
import json
import shutil

import helpers
import numpy as np
import pytest

import mkge_jax
from mkge_jax import Entity, UserError, load_graph
from mkge_jax.cleaning import candidates, spelling
from mkge_jax.cleaning.comparing import Comparison
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        ("Dry Goods", "Dry Goods", spelling.SAME),
        ("Dry Goods", "Dry-goods", spelling.PUNCTUATION),
        ("Café & Bar", "cafe and bar", spelling.PUNCTUATION),
        ("Ada Lovelace", "Lovelace, Ada", spelling.ORDER),
        ("berry", "Berries", spelling.PLURAL),
        ("wooden horse", "wooden hrose", spelling.TYPO),
        ("Москва", "Масква", spelling.TYPO),
        ("wooden horse", "wooden house", spelling.NEAR_WORD),
        ("Acme", "Acme Ltd", spelling.LONGER),
        ("C", "C++", spelling.LONGER),
        ("Rocky II", "Rocky III", spelling.NUMBER),
        ("Shrek", "Shrek 2", spelling.NUMBER),
        ("1.5 litres", "15 litres", spelling.NUMBER),
        ("left arrow", "right arrow", spelling.VARIANT),
        ("Vitamin A", "Vitamin B", spelling.VARIANT),
        ("dairy", "non-dairy", spelling.VARIANT),
        ("A. Lovelace", "Ada Lovelace", spelling.OTHER),
    ],
)
def test_how_two_names_differ(first, second, difference):
    uses = collections.defaultdict(lambda: 1, dict.fromkeys(["horse", "house", "left", "right"], 5))
    first, second = spelling.Name.of(first), spelling.Name.of(second)
    assert spelling.difference(first, second, uses) == spelling.difference(second, first, uses) == difference


def test_an_id_serves_as_a_name_unless_it_is_a_code():
    ids = ["Dry_Goods", "http://x.org/Blade_Runner_2049", "Q42", "/m/06v8s0", "007", *(f"item_{n}" for n in range(11))]
    names = spelling.names(load_graph([(label, "r", ids[0]) for label in ids], holdout=0))
    assert [name.text for name in names if name.text] == ["Dry_Goods", "Blade_Runner_2049"]


@pytest.fixture(scope="module")
def listed(shop_run):
    """The duplicates of a graph. They rest on no part of the model but its graph and its frozen features."""
    model = mkge_jax.load(shop_run)
    bare = dataclasses.replace(model, encoders=dataclasses.replace(model.encoders, modalities=()), own_views={})
    return lambda graph, **options: mkge_jax.duplicates(dataclasses.replace(bare, graph=graph), **options)


def catalogue():
    rng, rows, entities = np.random.default_rng(0), [], {}
    for item in range(200):
        name = " ".join("".join(rng.choice(list("aeioubdklmnrst"), 6)) for _ in range(2))
        entities[f"p{item}"] = Entity(name, kind="item", numbers={"price": float(rng.integers(500))})
        rows += [(f"p{item}", "aisle", f"a{item % 4}"), (f"p{item}", "brand", f"b{rng.integers(20)}")]
    aisles = ["Dry Goods", "Frozen", "Drinks", "Dry-goods"]
    entities |= {f"a{number}": Entity(name, kind="aisle") for number, name in enumerate(aisles)}
    entities |= {"b0": Entity("Frozen", kind="brand"), "p1": Entity("Alien", kind="item")}
    entities |= {"sequel": Entity("Aliens", kind="item"), "large": Entity(f"{entities['p3'].name} 2", kind="item")}
    entities["copy"] = dataclasses.replace(entities["p2"], name=entities["p2"].name.replace(" ", "x "))
    rows += [("sequel", "follows", "p1"), ("sequel", "aisle", "a1"), ("copy", "aisle", "a2"), ("large", "aisle", "a3")]
    return load_graph(rows, entities=entities, holdout=0)


def test_spelling_twins_are_found_and_sequels_and_other_kinds_are_not(listed):
    found = listed(catalogue())
    assert {(row.id, row.into) for row in found if row.likelihood > 0.5} == {("a0", "a3"), ("copy", "p2")}
    assert [row.likelihood for row in found] == sorted((row.likelihood for row in found), reverse=True)
    assert next(row for row in found if row.id == "copy").reasons[1:] == (
        "They have the same price.",
        "One has the only fact of the other: —aisle→ Drinks.",
    )
    assert [row.name for row in listed(catalogue(), kind="aisle")] == ["Dry Goods"]
    assert listed(catalogue(), top_k=1) == found[:1]
    for options, message in (({"kind": "isle"}, "No entity is of the kind"), ({"top_k": 0}, "1 or more")):
        with pytest.raises(UserError, match=message):
            listed(catalogue(), **options)


def test_shared_facts_alone_find_a_duplicate(listed):
    rows = [(f"Q{h}", f"P{r}", f"Q{t}") for h, r, t in helpers.random_triples(np.random.default_rng(0), 2000, 200, 4)]
    rows += [("Q999", r, t) for h, r, t in rows if h == "Q7" != t]
    assert [(row.id, row.into) for row in listed(load_graph(rows, holdout=0))] == [("Q999", "Q7")]
    assert all(row.likelihood < 0.1 for row in listed(load_graph([("a", "r", "b")], holdout=0)))


def test_the_same_picture_counts_unless_many_have_it():
    graph, values = helpers.random_graph(60)[0], np.random.default_rng(0).normal(size=(60, 32)).astype(np.float32)
    values[1], values[10:20] = values[0], values[10]
    comparison = Comparison(graph, Facts(graph.triples, 60, 3), {"image": Inputs(values, np.ones(60, bool))})
    assert comparison.pairs[comparison.features["image_same"] > 0].tolist() == [[0, 1]]


def test_near_vectors_are_found_among_many_without_comparing_all(monkeypatch):
    monkeypatch.setattr(candidates, "_LEAF", 64)
    values = np.random.default_rng(0).normal(size=(2000, 16)).astype(np.float32)
    values[1000:] = values[:1000] + 0.02 * values[1000:]
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    pairs = candidates.by_vectors(Inputs(values, np.ones(2000, bool)), np.full(2000, -1))
    assert len({first for first, second in pairs.tolist() if second == first + 1000}) > 990


@pytest.mark.parametrize("style", ["json", "csv", "tsv"])
def test_what_the_command_prints_is_an_update(mkge, shop_run, tmp_path, style):
    run = shutil.copytree(shop_run, tmp_path / "run")
    twin = {"=1": Entity("MODEL-7", "sturdy green lamp")}
    mkge_jax.save(mkge_jax.add_entities(mkge_jax.load(run), twin), run)
    assert "MODEL-7 (=1)" in mkge("duplicates", f"--workdir={run}").out
    printed = mkge("duplicates", f"--workdir={run}", "--top_k=1", f"--format={style}")
    path = tmp_path / f"merged.{style}".replace("json", "jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in printed) if style == "json" else printed.out)
    mkge("update", f"--workdir={run}", f"--data={path}")
    assert mkge_jax.load(run).graph.aliases == {"=1": ("item7", "MODEL-7")}

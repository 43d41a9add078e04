"""Finding wrong facts and numbers."""

import dataclasses
import json
import shutil

import helpers
import numpy as np
import pytest
from helpers import labelled
from test_data_formats import numbers
from test_merging import after
from test_misreading import false_rows

import mkge_jax
from mkge_jax import Entity, UserError, load_graph
from mkge_jax.cleaning import doubts, outliers, traits
from mkge_jax.cleaning.judging import Judge
from mkge_jax.cleaning.objections import Objector
from mkge_jax.cleaning.peers import Peers
from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs
from mkge_jax.rules.links import NO_LINKS

WRONG_KIND, AGAINST_RULE = ("item1", "made_in", "group3"), ("item2", "from_country", "country0")
BEYOND_QUOTA, NO_INVERSE = ("item3", "in_group", "group19"), ("town9", "makes", "item4")
UNKNOWN = [("stranger", "has_type", "type1"), ("item5", "liked_by", "visitor")]


@pytest.fixture(scope="module")
def model():
    rows, entities = helpers.catalogue(300)
    rows += [(town, "makes", item) for item, relation, town in rows if relation == "made_in"]
    assert not {WRONG_KIND, AGAINST_RULE, BEYOND_QUOTA, NO_INVERSE} & set(rows)
    rows = [row for row in rows if row[:2] != AGAINST_RULE[:2]]
    rows += [WRONG_KIND, AGAINST_RULE, BEYOND_QUOTA, NO_INVERSE, *UNKNOWN]
    rng = np.random.default_rng(0)
    for item, _, kind in (row for row in rows if row[1] == "has_type" and row[0] != "stranger"):
        price = 10.0 ** int(kind[-1]) * rng.uniform(0.9, 1.1) * (100 if item == "item6" else 1)
        entities[item] = Entity(kind="item", numbers={"price": price, "weight": np.exp(rng.normal(0, 2))})
    return helpers.trained(load_graph(rows, entities=entities, holdout=0), modalities="structure", epochs=4).model


@pytest.fixture(scope="module")
def found(model):
    return {(row.head, row.relation, row.tail): row for row in mkge_jax.audit(model, top_k=10**6)}


@pytest.mark.parametrize(
    ("fact", "reason"),
    [
        (WRONG_KIND, "group3 is like 19 other groups. Of those, none is the tail of any made_in."),
        (AGAINST_RULE, "also A —made_in→ C and C —in_country→ B. Not so for item2 and country0."),
        (BEYOND_QUOTA, "Of the 299 other entities with in_group facts, none has more than 1."),
        (NO_INVERSE, "also B —made_in→ A. Not so for town9 and item4."),
    ],
)
def test_each_sort_of_wrong_fact_is_at_the_top_and_says_why(found, fact, reason):
    assert fact in list(found)[:8] and found[fact].doubt > 0.5
    assert reason in " ".join(found[fact].reasons).replace("“", "").replace("”", "")


def test_every_fact_is_listed_and_one_of_which_nothing_is_known_is_not_doubtful(model, found):
    values = [row.doubt for row in found.values()]
    assert labelled(model.graph) <= found.keys() and values == sorted(values, reverse=True) and np.median(values) < 0.02
    assert all(found[fact].doubt < 0.1 and found[fact].instead is None for fact in UNKNOWN)


def test_a_replaced_fact_is_offered_and_nothing_for_a_surplus_one(found):
    assert found[AGAINST_RULE].instead == next(row for row in helpers.catalogue(300)[0] if row[:2] == AGAINST_RULE[:2])
    assert found[BEYOND_QUOTA].instead is None


def test_a_number_far_from_its_like_is_doubtful_and_a_wide_spread_is_not(model, found):
    (row,) = (row for row in found.values() if row.relation in ("price", "weight") and row.doubt > 0.5)
    assert (row.head, row.relation) == ("item6", "price") and "has_type" in row.reasons[0]
    assert float(row.instead.tail) == pytest.approx(float(row.tail) / 100)
    assert mkge_jax.audit(model, top_k=1, relation="Price") == [row]
    with pytest.raises(UserError, match="no relation 'prize'"):
        mkge_jax.audit(model, relation="prize")


@pytest.mark.parametrize("values", [[0.0] * 30, [0.0, 1.0] * 15, [0.0] * 27 + [1.0, 2.0, 3.0], list(range(-15, 15))])
def test_plain_columns_have_no_outlier(values):
    entities = {f"e{n}": Entity(numbers={"x": value}) for n, value in enumerate(values)}
    graph = load_graph([(label, "r", "hub") for label in entities], entities=entities, holdout=0)
    known = traits.Traits(Facts(graph.train, 31, 1), traits.Given.of(graph))
    assert all(own.log_odds < 0 for own in outliers.of(graph.attributes, known))


def test_no_evidence_tells_whether_a_fact_is_stated():
    graph = load_graph(helpers.catalogue(60)[0], holdout=0)
    vectors = np.random.default_rng(0).normal(size=(len(graph.entities), 5))
    judge, facts = Judge(graph, NO_LINKS, {"image": Inputs(vectors, np.ones(len(vectors), bool))}), graph.triples
    for place in range(0, len(facts), 23):
        row, without = facts[place : place + 1], judge.evidence_of(np.delete(facts, place, 0))
        sides = triples.by_role(row, len(graph.relations))[:1]
        for read in (Peers.quota, lambda peers, sides: peers.likeness(sides)["image"][:2]):
            np.testing.assert_allclose(read(judge.evidence.peers, sides), read(without.peers, sides), atol=1e-4)
        np.testing.assert_array_equal(*(np.sort(own.peers.votes(sides)[2:]) for own in (judge.evidence, without)))
        np.testing.assert_array_equal(judge.evidence.routes.of(row), without.routes.of(row))


@pytest.mark.parametrize("rows", [[("a", "r", "b")], [("a", "r", "a"), ("b", "r", "b")]])
def test_a_graph_too_small_to_learn_from_has_no_doubtful_fact(model, rows):
    found = mkge_jax.audit(dataclasses.replace(model, graph=load_graph(rows, holdout=0), text_links=NO_LINKS))
    assert len(found) == len(rows) and all(row.doubt < 0.25 for row in found)


def test_a_picture_alone_speaks_against_an_entitys_only_fact():
    graph = load_graph([(f"p{n}", "aisle", f"a{n % 4}") for n in range(200)], holdout=0)
    vectors = np.random.default_rng(0).normal(0, 0.2, (204, 4))
    for number, (head, _, _) in enumerate(graph.train):
        vectors[head, (number or 1) % 4] += 1
    judge = Judge(graph, NO_LINKS, {"image": Inputs(vectors, np.bincount(graph.train[:, 0], minlength=204) > 0)})
    odds, (reasons, none) = judge.log_odds(graph.train), Objector(judge, graph).to_facts(graph.train[:2], [1, 0])
    assert odds.argmax() == 0 and odds[0] > 0 and none[0].kind == "none"
    assert "is unlike those of the 49 other X" in str(reasons[0])


def test_an_update_takes_numbers_as_they_are_listed():
    entities = {"a": Entity("Apple", numbers={"price": 100 / 3, "size": 2}), "b": Entity(numbers={"price": 5})}
    graph = load_graph([("a", "r", "b"), ("b", "r", "7")], entities=entities, holdout=0)
    withdrawn = [("Apple", "price", "33.3333333333"), ("b", "price", "7"), ("b", "r", "7")]
    changed = after(graph, {"withdrawn": withdrawn, "train": [("b", "size", "12")]})
    assert numbers(changed) == {"a": {"size": 2}, "b": {"price": 5, "size": 12}}
    assert (changed.entities, changed.relations, labelled(changed)) == (graph.entities, ["r"], {("a", "r", "b")})


def test_what_the_command_prints_is_an_update(mkge, shop_run, tmp_path, monkeypatch):
    run, wrong = shutil.copytree(shop_run, tmp_path / "run"), ("item0", "is_a", "blue")
    mkge_jax.save(mkge_jax.update(mkge_jax.load(run), [wrong]), run)
    graph, listed = mkge_jax.load(run).graph, mkge_jax.audit(mkge_jax.load(run), top_k=1)
    listed = [dataclasses.replace(listed[0], instead=mkge_jax.Query("item0", "is_a", "chair"))]
    monkeypatch.setattr(doubts, "audit", lambda *_, **__: listed)
    assert "Instead: Model 0 (item0) —is_a→ chair" in mkge("audit", f"--workdir={run}").out
    for style in ("json", "csv"):
        printed = mkge("audit", f"--workdir={run}", "--top_k=1", f"--format={style}")
        path = tmp_path / f"withdrawn.{style}"
        path.write_text(json.dumps(printed) if style == "json" else printed.out)
        assert false_rows(after(graph, path), "train") == {wrong}


def test_a_withdrawn_number_leaves_the_model_and_stays_out(tmp_path):
    rows, entities = helpers.catalogue(100)
    entities |= {item: Entity(numbers={"price": int(kind[-1]) + 1}) for item, name, kind in rows if name == "has_type"}
    graph, price = load_graph(rows, entities=entities, holdout=0), str(entities["item0"].numbers["price"])
    config = mkge_jax.configure(graph, dim=8, epochs=1, evidence=0)
    model = mkge_jax.train(config, graph, tmp_path).model
    mkge_jax.save(mkge_jax.update(model, {"withdrawn": [("item0", "price", price)]}), tmp_path)
    for model in (mkge_jax.load(tmp_path), mkge_jax.train(config, graph, tmp_path).model):
        assert "item0" not in numbers(model.graph) and np.isnan(model.numbers["price"][0])
        assert model.own_views["numeric"].present.sum() == 99

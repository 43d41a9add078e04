"""Reasons: what they say, and that their counts are true."""

import dataclasses
import itertools
import re

import helpers
import numpy as np
import pytest

import mkge_jax
from mkge_jax import Entity
from mkge_jax.explaining import links
from mkge_jax.explaining.explain import explain
from mkge_jax.explaining.reason import Count
from mkge_jax.explaining.wording import Wording
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import ReadyMade
from mkge_jax.graph.inputs import Inputs

ITEMS, TOWNS = range(120), range(12)
ROWS = [
    *((f"i{item}", "made_in", f"t{item % 12}") for item in ITEMS),
    *((f"t{town}", "in_country", f"c{town % 3}") for town in TOWNS),
    *((f"i{item}", "from_country", f"c{item % 3}") for item in ITEMS[2:]),
    *((f"i{item}", "sold_in", f"a{item // 20}") for item in ITEMS[1:]),
    *((f"i{item}", "goes_with", f"i{item ^ 1}") for item in ITEMS[1:40]),
    *((f"i{item}", "made_of", f"m{item % 7}") for item in ITEMS[1:]),
    *((f"i{item}", "priced", f"b{item * 37 % 120 // 30}") for item in ITEMS[1:]),
]
METALS = ["Mercury", "Tin", "Lead", "Zinc", "Iron", "Gold", "Silver"]
ENTITIES = {
    **{
        f"i{item}": Entity(f"Item {item}", f"of {METALS[item % 7]}", kind="product", numbers={"price": item * 37 % 120})
        for item in ITEMS
    },
    **{f"t{town}": Entity(f"Town {town}" if town else "Mercury", kind="town") for town in TOWNS},
    **{f"c{number}": Entity(f"Country {number}", kind="country") for number in range(3)},
    **{f"a{number}": Entity(f"Aisle {number}", kind="aisle") for number in range(6)},
    **{f"m{number}": Entity(name, kind="metal") for number, name in enumerate(METALS)},
    **{f"b{number}": Entity(f"Band {number}", kind="band") for number in range(4)},
}


@pytest.fixture(scope="module")
def model():
    """The first item lacks most of its facts. The pictures of an aisle's items are alike."""
    graph = mkge_jax.load_graph(ROWS, entities=ENTITIES)
    aisle = np.array([int(label[1:]) // 20 if label[0] == "i" else -1 for label in graph.entities])
    noise = np.random.default_rng(0).normal(0, 0.05, (len(aisle), 6))
    pictures = Inputs(((np.eye(6)[aisle] + noise) * (aisle >= 0)[:, None]).astype(np.float32), aisle >= 0)
    graph = dataclasses.replace(graph, features={"image": ReadyMade(pictures, "the test", "digest")})
    return helpers.trained(graph, text_encoder="cnn", dim=16, word_dim=8, epochs=4, eval_every=4).model


def reasons(model, *triple):
    (found,) = explain(model.all_facts_index, model.graph, list(model.numbers), model.ids([triple]))
    return {reason.kind: reason for reason in reversed(found)}


@pytest.mark.parametrize(
    ("triple", "kind", "pattern"),
    [
        (
            ("i1", "from_country", "c1"),
            "path",
            "Item 1 —made_in→ Town 1, and Town 1 —in_country→ Country 1. "
            "Of the 119 other such product–country pairs, 118 are linked by from_country.",
        ),
        (
            ("i0", "goes_with", "i1"),
            "link",
            "Item 1 —goes_with→ Item 0. Of the 38 other such product–product pairs, 38 are linked both ways.",
        ),
        (
            ("i0", "sold_in", "a0"),
            "similar",
            r"Item \d+, Item \d+, Item \d+ and 2 more —sold_in→ Aisle 0. "
            "They are the 5 products most similar to Item 0 by picture.",
        ),
        (
            ("i0", "priced", "b0"),
            "numbers",
            "Item 0 has price 0. 10 of the 10 other products with price from 1 to 10 —priced→ Band 0.",
        ),
        (
            ("i5", "sold_in", "a3"),
            "against",
            "Against it: Item 5 —sold_in→ Aisle 0 already. "
            "Of the 118 others with sold_in facts, none has more than one.",
        ),
        (("i0", "sold_in", "a3"), "common", "(Only weak evidence. )?20 of all 119 sold_in facts lead to Aisle 3."),
        (("c0", "goes_with", "a3"), "none", "No fact in the data speaks for it directly, so treat it as a guess."),
        (("i5", "sold_in", "a0"), "stated", "The data states it."),
    ],
)
def test_each_kind_says_a_fact_and_its_count(model, triple, kind, pattern):
    assert re.fullmatch(pattern, str(reasons(model, *triple)[kind]))


def test_weak_evidence_is_called_so_and_strong_evidence_is_not(model):
    (weak,), (strong,) = mkge_jax.predict_many(model, [("i0", "sold_in", "a3"), ("i0", "sold_in", "a0")], explain=True)
    assert weak.reasons[0].startswith("Only weak evidence. ") and all(reason.weak for reason in weak.evidence)
    assert not strong.evidence[0].weak and "weak" not in " ".join(strong.reasons)


def test_namesakes_are_told_apart_by_kind_and_every_entity_is_a_part(model):
    mention = reasons(model, "i0", "made_of", "m0")["mention"]
    assert re.match(r"The description of Item 0 mentions Mercury.* near its start\. Of the 119 other", str(mention))
    assert [part.entity for part in mention.parts if part.entity] == ["i0", "m0"]
    town, metal = (model.entity_labels.index(label) for label in ("t0", "m0"))
    (parts,) = Wording(model.graph).parts([Wording(model.graph).mention(town, links.SAME_NAME, metal)], [])
    assert "".join(part.text for part in parts) == "Mercury (town) and Mercury (metal) are both called “Mercury”"


def test_a_triple_has_the_same_few_different_reasons_however_it_is_asked_for(model):
    predictor = mkge_jax.Predictor(model)
    for answer in predictor.predict("i1", "from_country", top_k=3, explain=True):
        head, relation, tail = answer.head, answer.relation, answer.tail
        others = predictor.predict(head, relation, tail, explain=True)
        others += predictor.predict(None, relation, tail, candidates=[head], explain=True)
        assert all(other.evidence == answer.evidence for other in others)
        assert answer.reasons == tuple(map(str, answer.evidence))
        assert 1 <= len(set(answer.reasons)) == len(answer.reasons) <= 3


def test_two_heads_with_tails_in_common_and_a_loop(model):
    tags = [(head, 0, tail) for head, tails in ((0, range(2, 8)), (1, range(3, 9))) for tail in tails]
    rows = np.array([*tags, (9, 1, 9), (10, 1, 10), (11, 1, 12)], np.int32)
    graph = dataclasses.replace(model.graph, train=rows, valid=rows[:0], test=rows[:0])
    plain = dataclasses.replace(model, graph=graph, rules=None, mined=None, reranker=None)
    shared, (loop,) = explain(plain.all_facts_index, plain.graph, [], np.array([(1, 0, 2), (3, 1, 3)]))
    assert any(re.search(r"\. .+ shares 5 of the 5 other \w+ facts of ", str(reason)) for reason in shared)
    assert re.search(r"In 2 of all 3 \w+ facts, an entity is linked to itself", str(loop))


def test_reasons_need_no_rules_and_no_second_stage(model):
    plain = dataclasses.replace(model, rules=None, mined=None, reranker=None)
    assert reasons(plain, "i1", "from_country", "c1")["path"] == reasons(model, "i1", "from_country", "c1")["path"]


def test_a_new_entity_has_reasons(model):
    known = [(None, "made_in", "t1")]
    answer = mkge_jax.predict(model, relation="from_country", links=known, candidates=["c1"], explain=True)[0]
    assert "(new entity) —made_in→ Town 1" in answer.reasons[0]


def test_the_command_gives_the_evidence_only_as_json(mkge, shop_run):
    flags = "predict", f"--workdir={shop_run}", "--head=twin1", "--relation=is_a", "--tail=lamp", "--explain"
    (answer,) = mkge(*flags, "--format=json")
    assert ["".join(part["text"] for part in each["parts"]) for each in answer["evidence"]] == answer["reasons"]
    assert mkge(*flags, "--format=tsv").out.splitlines()[0].endswith("\treasons")


@pytest.mark.parametrize("seed", range(3))
def test_the_count_of_a_chain_is_that_of_brute_force(seed):
    rng = np.random.default_rng(seed)
    rows, kind = helpers.random_triples(rng, 70, 12, 2), rng.integers(1, 3, 12)
    counter = links.Links(Facts(rows, 12, 2), None, kind)
    steps = {(h, r, t) for h, r, t in rows.tolist()} | {(t, r + 2, h) for h, r, t in rows.tolist()}
    for chain, kinds in [((2,), (0, 0)), ((1, 3), (0, 0)), ((0, 1), (1, 2)), ((1, 0, 3), (2, 0))]:
        pairs = {
            (path[0], path[-1])
            for path in itertools.permutations(range(12), len(chain) + 1)
            if steps.issuperset(zip(path, chain, path[1:], strict=False))
            and kinds[0] in (0, kind[path[0]])
            and kinds[1] in (0, kind[path[-1]])
        }
        assert counter.count(0, chain, *kinds) == Count(sum((h, 0, t) in steps for h, t in pairs), len(pairs))


def test_a_count_through_a_hub_is_a_bounded_sample_and_says_so():
    members = np.arange(1, 100_000)
    facts = Facts(np.stack([members, 0 * members, 0 * members], axis=1), 100_000, 1)
    count = links.Links(facts, None, np.zeros(100_000, int)).count(0, (0, 1), 0, 0)
    assert count.sampled and 1000 < count.cases <= 2**15 and len(links.some_facts(facts, 0)[0]) == 256


def test_no_path_turns_back_or_is_told_twice(shop_run):
    """The shop has `is_a` and its inverse, so each path between two items has four spellings."""
    model = mkge_jax.load(shop_run)
    for tail in ("item1", "red", "chair"):
        for answer in mkge_jax.predict(model, "item7", None, tail, explain=True):
            paths = [reason for reason in answer.evidence if reason.kind == "path"]
            assert len({frozenset(part.entity for part in path.parts) for path in paths}) == len(paths)
            assert not re.search(r"—is_a→ (\S+), and \1 —includes→", " ".join(answer.reasons))

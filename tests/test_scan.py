"""The path from a query to its answers: the scan against brute force, on any devices, and what it may cost."""

import dataclasses
import os
import tracemalloc

import helpers
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mkge_jax
from mkge_jax import UserError, hardware, sharding
from mkge_jax.cli import parsing, runtime
from mkge_jax.embedding.interactions import INTERACTIONS
from mkge_jax.graph import sums, triples
from mkge_jax.graph.triples import Queries, Sparse
from mkge_jax.model import storage
from mkge_jax.reranking import comparisons, retrieve
from mkge_jax.reranking.pairs import Pairs
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.retrieval import scan, tables
from mkge_jax.retrieval.tables import Blocks
from mkge_jax.rules import links, one_step
from mkge_jax.rules.evidence import Evidence
from mkge_jax.training import memory, step

SAMPLE = helpers.ROOT / "tests/format2"


@pytest.fixture(scope="module")
def model():
    """It has text, pictures, numbers, and networks for new entities."""
    return mkge_jax.load(SAMPLE)


def questions(model, count=8):
    rows = [(model.entities[h], model.relations[r], model.entities[t]) for h, r, t in model.graph.test[:count].tolist()]
    return [(h, r, None) for h, r, _ in rows] + [(None, r, t) for _, r, t in rows]


def assert_same(found, expected):
    found, expected = ([answer for listed in lists for answer in listed] for lists in (found, expected))
    assert expected and [(a.head, a.relation, a.tail) for a in found] == [
        (a.head, a.relation, a.tail) for a in expected
    ]
    np.testing.assert_allclose(*([(a.score, a.confidence) for a in side] for side in (found, expected)), atol=2e-4)


@pytest.mark.parametrize("devices", [1, 3])
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6))
def test_the_scan_matches_brute_force(devices, seed):
    """Small whole numbers make scores exact and ties common, within blocks, across them and across devices."""
    rng, (entities, count, best) = np.random.default_rng(seed), (2500, 4, 40)

    def draw(shape):
        return rng.integers(-2, 3, shape).astype(np.float32)

    params = helpers.random_params(rng, entities, 2, 4, draw, interaction="distmult", fusion="sum")
    space, scale, pulls, penalties = draw((entities, 3)), draw(entities), draw((count, 3)), draw((2, 5))
    group, slot = rng.integers(5, size=entities, dtype=np.int32), np.int32([0, 0, 1, 1])
    offset = np.where(rng.random(entities) < rng.choice([0.1, 0.995]), np.float32(-np.inf), draw(entities))
    anchors, roles = rng.integers(entities, size=count, dtype=np.int32), np.int32([0, 1, 0, 1])
    plain = np.asarray(mkge_jax.score_all(params, anchors, roles))
    dense = plain + pulls @ space.T * scale + penalties[slot][:, group] + offset
    pairs, filtered = (np.divmod(rng.choice(dense.size, 900, replace=False), entities) for _ in range(2))
    bonuses = Sparse.of([(*pairs, rng.choice(np.float32([-np.inf, 1, 9]), 900))], np.add)
    dense[bonuses[:2]] += bonuses.value
    asked = tuple(rng.permutation(np.argwhere(dense > -np.inf))[:11].T)

    blocks = Blocks.of(entities, sharding.make_mesh(devices))
    placed = jax.tree.map(blocks.placed, scan.Entities(params.views, {"s": space}, {"s": scale}, group, offset))
    adjustments = scan.Adjustments.of(bonuses, filtered, count)
    counted = scan.Asked.of(blocks.asked_room(count), *asked, bonuses.at(*asked))
    batch = scan.Batch(params.rows(anchors), roles, adjustments, counted, {"s": pulls}, penalties, slot)
    counts, found = jax.tree.map(np.asarray, scan.program(params.scorer, blocks, best)(placed, params.relations, batch))

    order = np.argsort(-dense, axis=1, kind="stable")[:, :best]
    np.testing.assert_array_equal(found.score, np.take_along_axis(dense, order, 1))
    np.testing.assert_array_equal(found.entity[found.score > -np.inf], order[found.score > -np.inf])
    np.testing.assert_allclose(found.normaliser, jax.nn.logsumexp(plain, axis=1), rtol=1e-5)
    thresholds = dense[asked][:, None]
    for result in (counts.raw, counts.filtered):
        expected = (dense[asked[0]] > thresholds).sum(1) + (dense[asked[0]] >= thresholds).sum(1)
        np.testing.assert_array_equal(result[: len(expected)], expected)
        dense[filtered] = -np.inf


def test_the_shortlist_has_the_best_priors_of_all_entities(model):
    index, everyone = model.train_only_index, np.arange(len(model.entities))
    queries = Queries(*triples.by_role(model.graph.test[:2], len(model.relations))[:, :2].T)
    retrieved = retrieve.retrieve(index, queries)
    bonus = retrieved.bonuses.at(np.arange(4)[:, None], everyone)
    priors = Pairs(index, Shortlist.unlisted(queries, np.tile(everyone, (4, 1))), bonus).prior
    priors[index.facts.answers(*queries).pairs()] = -np.inf
    np.testing.assert_allclose(retrieved.priors[:, :100], -np.sort(-priors)[:, :100], atol=1e-4)


@pytest.mark.parametrize("rows_per_holder", [0, 10**6], ids=["fetched", "by a product"])
def test_a_candidate_is_compared_by_its_holders_other_than_the_anchor(model, rows_per_holder, monkeypatch):
    monkeypatch.setattr(comparisons, "_ROWS_PER_HOLDER", rows_per_holder)
    tables.on_each_device.cache_clear()
    index, everyone = model.train_only_index, np.arange(len(model.entities))
    queries = Queries(*triples.by_role(model.graph.train[:3], len(model.relations))[:, :2].T)
    found = comparisons.compare(index, Shortlist.unlisted(queries, np.tile(everyone, (6, 1))))["text", "holders mean"]
    tables.on_each_device.cache_clear()

    expected, directions = np.zeros(found.shape), index.tables.directions["text"].values
    for row, (anchor, role) in enumerate(zip(*queries, strict=True)):
        holders = index.facts.answers(everyone, np.full(len(everyone), index.facts.opposite(role)))
        candidate, _, holder = holders.spread(index.settings.peers)
        cosines = directions[holder] @ directions[anchor] * (holder != anchor)
        sums, counts = (np.bincount(candidate, values, len(everyone)) for values in (cosines, cosines != 0))
        expected[row] = sums / np.maximum(counts, 1)
    assert np.count_nonzero(expected) > 50
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("count", "expected"), [(20, [20]), (40, [20, 20]), (100, [100]), (257, [86, 86, 85])])
def test_a_cpu_gets_even_batches_that_are_not_mostly_padding(count, expected):
    batches = Blocks.of(10_000, sharding.make_mesh()).batches(np.zeros(count, int), 1)
    assert [len(rows) for rows in batches] == expected


def test_an_option_that_xla_does_not_know_is_left_out(monkeypatch):
    monkeypatch.setattr(hardware, "_WIDEST_VECTORS", ("xla_cpu_no_such_option", 1))
    assert hardware.jit(lambda x: x + 1, hardware.Effort.LEAST)(1) == 2


@pytest.mark.slow
@pytest.mark.parametrize("devices", [3, 8])
def test_answers_and_figures_are_the_same_on_any_number_of_devices(model, devices, monkeypatch):
    expected = mkge_jax.predict_many(model, questions(model), top_k=5, include_known=True)
    figures, mesh = mkge_jax.evaluate(model), sharding.make_mesh(devices)
    monkeypatch.setattr(sharding, "make_mesh", lambda: mesh)
    other = mkge_jax.load(SAMPLE)
    assert len(other.all_facts_index.scanned.views["fused"].addressable_shards) == devices
    assert_same(mkge_jax.predict_many(other, questions(other), top_k=5, include_known=True), expected)
    found = mkge_jax.evaluate(other)
    assert found["link_prediction"] == figures["link_prediction"]
    assert found["confidence"]["calibration_error"] == pytest.approx(
        figures["confidence"]["calibration_error"], abs=1e-5
    )


@pytest.mark.parametrize("interaction", [*INTERACTIONS])
def test_without_a_second_stage_every_interaction_answers_by_score_fn(model, interaction):
    number = [*INTERACTIONS].index(interaction)
    form = {"interaction": interaction, "norm": 1 + number % 2, "reciprocal": number % 3 == 1, "dim": model.config.dim}
    form["fusion"] = "sum" if number % 3 == 2 else "terms"
    changed = dataclasses.replace(
        model,
        graph=dataclasses.replace(model.graph, valid=model.graph.valid[:0], test=model.graph.test[:0]),
        catch_up=None,
        config=dataclasses.replace(model.config, evidence=float(form["reciprocal"]), **form),
        rules=model.rules if form["reciprocal"] else None,
        relation_table=helpers.random_params(np.random.default_rng(0), 1, len(model.relations), **form).relations,
        mined=None,
        reranker=None,
        calibration=None,
    )
    _, relation, tail = model.graph.test[0].tolist()
    answers = mkge_jax.predict(
        changed, None, model.relations[relation], model.entities[tail], top_k=40, include_known=True
    )
    scores = np.delete(mkge_jax.score_all(changed.params, tail, relation, "head"), tail)
    np.testing.assert_allclose([answer.score for answer in answers], -np.sort(-scores)[:40], rtol=1e-4, atol=1e-4)


def test_a_hubs_links_are_read_only_where_a_rule_fits_them():
    spokes = np.arange(3, 20_003)
    train = np.concatenate([[[0, 0, 1], [2, 0, 1]], np.stack([spokes * 0, spokes * 0 + 1, spokes], axis=1)])
    found = links.Links(train, links.NO_LINKS, 20_003, 2)
    evidence = Evidence(one_step.mine(found, np.ones(20_003, bool), 1), found)
    assert evidence.suggested(np.array([0]), np.array([0])).candidate.tolist() == [1]


def ask_about_a_new_entity(model, count):
    relation = model.graph.train[0, 1]
    ends = np.unique(model.graph.train[model.graph.train[:, 1] == relation, 2])[:count]
    given = [(None, model.relations[relation], model.entities[end]) for end in ends]
    return [
        mkge_jax.predict(model, relation=model.relations[0], head=head, links=given, top_k=3) for head in (None, "?")
    ]


def test_a_new_entity_shares_the_tables_and_any_number_of_links_shares_a_program(model, monkeypatch):
    expected, compiled = ask_about_a_new_entity(model, 1), step._on_mesh.cache_info().misses
    ask_about_a_new_entity(model, 3)
    assert step._on_mesh.cache_info().misses == compiled

    made, patched = [], tables.Table.patched
    monkeypatch.setattr(tables, "_WORTH_SHARING", 0)
    monkeypatch.setattr(tables.Table, "patched", lambda *arguments: made.append(patched(*arguments)) or made[-1])
    assert_same(ask_about_a_new_entity(model, 1), expected)
    assert made and all(len(table.values) == 2 for table in made)
    placed = model.all_facts_index.scanned.views["fused"]
    assert any(table.on_devices.base is placed for table in made)


def test_saving_and_loading_copy_no_table_and_a_cpu_reads_the_file(model, tmp_path):
    table = np.ones((len(model.entities), 8192), np.float32)
    wide = dataclasses.replace(model, own_views={"structure": mkge_jax.Inputs(table, np.ones(len(table), bool))})
    tracemalloc.start()
    storage.save(wide, tmp_path)
    loaded = mkge_jax.load(tmp_path).own_views["structure"].values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes / 4 and (loaded == 1).all()
    assert Blocks.of(len(table), sharding.make_mesh()).placed(loaded).unsafe_buffer_pointer() == loaded.ctypes.data


def test_a_model_that_is_read_for_a_server_outlives_a_copy_over_its_file(model, tmp_path):
    storage.save(model, tmp_path)
    path = tmp_path / storage.MODEL_FILE
    served = storage.read(path, {}, mapped=False)
    path.write_bytes(bytes(os.path.getsize(path)))
    np.testing.assert_array_equal(served.main_table, model.main_table)


def test_a_changed_model_keeps_just_the_preparations_that_still_hold(model):
    index = model.train_only_index
    assert dataclasses.replace(model, reranker=None).train_only_index is index
    assert dataclasses.replace(model, graph=dataclasses.replace(model.graph, kinds=())).train_only_index is not index
    tuned = model.with_params(jax.tree.map(lambda array: 2 * array, model.params))
    assert tuned.evidence is model.evidence
    np.testing.assert_array_equal(tuned.train_only_index.tables.views["fused"].values, 2 * model.main_table)


def test_a_run_that_cannot_fit_says_so_before_it_trains(monkeypatch):
    graph = mkge_jax.load_graph(helpers.catalogue()[0])
    monkeypatch.setattr(memory, "host_limit", lambda: 2**20)
    monkeypatch.delattr(step, "compiling")
    with pytest.raises(UserError, match="needs at least .* on this machine.*--dim"):
        helpers.trained(graph, dim=256)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--head=a --relation=r", False),
        ("--neighbours=a", False),
        ("--head=a --tail=b", True),
        ("--head=a --relation=r --tail=b", True),
        ("--head=? --relation=r", True),
        ("--head=a --relation=r --text=new", True),
        ("--head=a --relation=r --top_k=1000", True),
        ("--head=a --relation=r --distributed", True),
        ("--queries=file", True),
    ],
)
def test_one_short_question_starts_no_accelerator(flags, expected):
    assert runtime.needs_accelerator(*parsing.parse(["predict", *flags.split()])) == expected


@pytest.mark.parametrize("width", [1, 3000])
def test_sums_by_owner_are_a_sparse_product(width):
    rng = np.random.default_rng(0)
    owner, table = np.sort(rng.zipf(1.5, 900) % 190), rng.normal(size=(20, width))
    rows, weights, matrix = rng.integers(20, size=900), rng.normal(size=900), np.zeros((200, 20))
    np.add.at(matrix, (owner, rows), weights)
    np.testing.assert_allclose(sums.by_owner(table, owner, rows, weights, 200), matrix @ table, atol=1e-9)

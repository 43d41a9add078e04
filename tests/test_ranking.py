import dataclasses
import types

import helpers
import jax
import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st

import mkge_jax
from mkge_jax import sharding
from mkge_jax.embedding.interactions import INTERACTIONS
from mkge_jax.errors import NonFiniteError
from mkge_jax.evaluation import metrics
from mkge_jax.hardware import Effort
from mkge_jax.retrieval import kernel, ranking, scan
from mkge_jax.retrieval.ranking import Ranker, default_method, rank_relations
from mkge_jax.retrieval.tables import Blocks
from mkge_jax.rules import links, mentions, one_step
from mkge_jax.rules.evidence import Evidence


def check(params, triples, known, score_of, method="portable", devices=1):
    ranks = Ranker(triples, known, sharding.make_mesh(devices), method)(params)
    for side, name, column in ((0, "head", 0), (1, "tail", 2)):
        raw, filtered = reference.ranks(
            lambda t, name=name: score_of(t, name), triples, known, column, params.entity_count
        )
        np.testing.assert_array_equal(ranks.raw[side], raw)
        np.testing.assert_array_equal(ranks.filtered[side], filtered)


@pytest.mark.parametrize(
    ("interaction", "method"), [("transe", "portable"), ("transe", "interpret"), ("complex", "portable")]
)
@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), facts=st.integers(1, 150))
def test_ranks_match_brute_force_with_ties_and_filters(interaction, method, seed, facts):
    """Small whole numbers make scores exact and ties common."""
    rng = np.random.default_rng(seed)
    params = helpers.random_params(
        rng,
        11,
        3,
        2,
        lambda shape: rng.integers(-1, 2, shape),
        interaction=interaction,
        modalities="structure,text",
        mu=1 + seed % 2,
    )
    known = helpers.random_triples(rng, facts, 11, 3)
    triples = rng.permutation(known)[:8]
    check(params, triples, known, lambda triple, side: reference.score(params, triple, mu=1 + seed % 2), method)
    expected = reference.ranks(lambda triple: reference.score(params, triple, mu=1 + seed % 2), triples, known, 1, 3)
    np.testing.assert_array_equal(rank_relations(params, triples, known), expected)


@pytest.mark.parametrize(
    ("interaction", "norm"), [(name, 1) for name in INTERACTIONS] + [("transe", 2), ("transr", 2), ("rotate", 2)]
)
@pytest.mark.parametrize("reciprocal", [False, True])
def test_every_interaction_ranks_by_its_own_score(interaction, norm, reciprocal, quick_compiles):
    rng = np.random.default_rng(1)
    params = helpers.random_params(
        rng, 13, 2, interaction=interaction, norm=norm, reciprocal=reciprocal, modalities="structure,image"
    )
    known = helpers.random_triples(rng, 40, 13, 2)
    check(params, known[::3], known, lambda triple, side: reference.score(params, triple, side=side))


@pytest.mark.parametrize(("method", "devices", "barred"), [("portable", 1, 0), ("portable", 3, 1), ("interpret", 1, 0)])
def test_evidence_ranks_as_score_fn_scores(method, devices, barred):
    rng = np.random.default_rng(2)
    known = helpers.random_triples(rng, 150, 12, 3)
    mentioned = np.array([row for row in helpers.random_triples(rng, 40, 12, mentions.SORTS) if row[0] != row[2]])
    trained = np.ones(12, bool)
    found = links.Links(known[::4], links.from_mentions(mentioned, trained, 3), 12, 3)
    rules = one_step.mine(found, trained, 1.5)
    evidence = Evidence(
        rules._replace(bonus=np.where(barred & (rules.keys[:, None] % 3 == 0), -20, rules.bonus)), found
    )
    params = helpers.random_params(rng, 12, 3, interaction="transe", reciprocal=True, fusion="sum")
    plain, params = params, dataclasses.replace(params, evidence=evidence)
    every = np.moveaxis(np.indices((12, 3, 12)), 0, -1)
    scores = {side: np.asarray(mkge_jax.score_fn(params, every, side)) for side in ("head", "tail", None)}
    assert (scores[None] > mkge_jax.score_fn(plain, every) + 1).any()
    check(params, known[1::4], known, lambda triple, side: scores[side][triple], method, devices)
    np.testing.assert_array_equal(
        rank_relations(params, known[1::4], known), reference.ranks(scores[None].__getitem__, known[1::4], known, 1, 3)
    )


@pytest.mark.parametrize(
    ("interaction", "norm", "dim", "effort"),
    [
        *((*form, Effort.FULL) for form in [("transe", 1, 50), ("transe", 1, 96), ("transr", 1, 8)]),
        *((*form, effort) for form in [("transe", 2, 50), ("complex", 1, 64)] for effort in Effort),
    ],
)
def test_ranks_are_identical_on_1_3_and_8_devices(interaction, norm, dim, effort, monkeypatch):
    monkeypatch.setattr(Blocks, "effort", effort)
    rng = np.random.default_rng(3)
    params = helpers.random_params(rng, 1001, 4, dim, interaction=interaction, norm=norm, modalities="structure")
    table = params.views["structure"]
    table[500:1000] = table[:500]  # Ties across devices, and rivals within rounding.
    table[750:] *= 1 + 1e-7
    known = helpers.random_triples(rng, 3000, 1001, 4)
    one, *others = (Ranker(known[::20], known, sharding.make_mesh(count))(params) for count in (1, 3, 8))
    assert (one.raw % 1 == 0.5).any()
    for other in others:
        np.testing.assert_array_equal(other, one)


def test_the_kernel_agrees_with_the_portable_path_over_many_tiles():
    rng = np.random.default_rng(4)
    params = helpers.random_params(rng, 1100, 4, 50, interaction="transe", modalities="structure")
    known = helpers.random_triples(rng, 3000, 1100, 4)
    portable, by_kernel = (
        Ranker(known[::70], known, sharding.make_mesh(n), method)(params)
        for method, n in (("portable", 1), ("interpret", 2))
    )
    np.testing.assert_array_equal(by_kernel, portable)


@pytest.mark.parametrize(("fault", "note"), [("none", ""), ("miscounts", "other ranks"), ("cannot run", "failed")])
def test_a_wrong_kernel_gives_no_wrong_rank(fault, note, monkeypatch, quick_compiles):
    rng = np.random.default_rng(5)
    params = helpers.random_params(rng, 40, 2, interaction="transe", modalities="structure,text", mu=0.3)
    known = helpers.random_triples(rng, 20, 40, 2)
    expected = Ranker(known, known, method="portable")(params)
    notes, counted, real = [], [], kernel.program

    def program(scorer, blocks, method):
        def count(*arguments):
            counts, _ = real(scorer, blocks, method)(*arguments)
            counted.append(counts)
            return counts._replace(raw=counts.raw.at[3].add(int(fault == "miscounts"))), None

        return real(scorer, blocks, method) if method == "reference" else count

    method = "kernel" if fault == "cannot run" else "interpret"  # A CPU cannot run the real kernel.
    monkeypatch.setattr(ranking, "default_method", lambda device: method)
    monkeypatch.setattr(ranking, "_kernel_faults", {})
    monkeypatch.setattr(ranking.log, "warning", lambda text, *values: notes.append(text % values))
    monkeypatch.setattr(kernel, "program", program)
    for _ in range(2):
        np.testing.assert_array_equal(Ranker(known, known)(params), expected)
    if fault == "none":
        assert not notes and len(counted) == 1 + 2  # The check, then both runs.
    else:
        assert len(notes) == 1 and note in notes[0]
        with pytest.raises(RuntimeError, match=note):
            Ranker(known, known, method=method)(params)


@pytest.mark.parametrize("devices", [1, 3])
def test_tables_on_devices_stay_there(devices, monkeypatch):
    rng = np.random.default_rng(6)
    params = helpers.random_params(rng, 301, 2, interaction="complex", modalities="structure")
    known = helpers.random_triples(rng, 50, 301, 2)
    rank = Ranker(known, known, sharding.make_mesh(devices))
    expected = rank(params)
    on_one, on_all = jax.device_put(params), sharding.place(params, sharding.make_mesh(devices))
    monkeypatch.delattr(jax, "make_array_from_callback")  # The way from the host to the devices.
    for placed in (on_one, on_all):
        np.testing.assert_array_equal(rank(placed), expected)


def test_a_hub_is_filtered_in_full_and_compiles_nothing_new():
    rng, entities = np.random.default_rng(7), 20_000
    params = helpers.random_params(rng, entities, 1, interaction="transe", modalities="structure")
    hub = np.stack([np.arange(entities), np.zeros(entities, int), np.zeros(entities, int)], 1)
    program = scan.program(params.scorer, Blocks.for_counting(entities, sharding.make_mesh(), 6, False))
    alone = Ranker(hub[:3], hub[:4])(params)
    compiled = program._cache_size()
    ranks = Ranker(hub[:3], hub)(params)
    assert (ranks.filtered[0] == 1).all() and (alone.filtered[0] > 1).all() and (ranks.raw == alone.raw).all()
    assert program._cache_size() == compiled == 1


def test_the_kernel_is_the_default_only_on_hopper_and_blackwell():
    gpus = [types.SimpleNamespace(compute_capability=name) for name in ("9.0", "10.0", "8.0", "12.0", "gfx90a")]
    assert list(map(default_method, [*gpus, jax.devices()[0]])) == ["kernel"] * 2 + ["portable"] * 4


def test_a_constant_model_scores_as_chance():
    triples = np.array([[0, 0, 1], [2, 0, 3]], np.int32)
    ranks = Ranker(triples, triples)(helpers.random_params(None, 11, 1, draw=np.ones))
    assert metrics.summarise(ranks.filtered) == {
        "mr": 6,
        "mrr": pytest.approx(1 / 6),
        "hits@1": 0,
        "hits@3": 0,
        "hits@10": 1,
    }


def test_one_nan_among_the_rivals_is_an_error():
    triples = np.array([[0, 0, 1]], np.int32)
    params = helpers.random_params(np.random.default_rng(0), 11, 1)
    next(iter(params.views.values()))[7, 2] = np.nan
    with pytest.raises(NonFiniteError):
        Ranker(triples, triples)(params)


@pytest.mark.parametrize("value", [np.nan, 1e30])
def test_nan_is_an_error(value):
    triples = np.array([[0, 0, 1]], np.int32)
    params = jax.tree.map(lambda x: x * np.float32(value), helpers.random_params(np.random.default_rng(0), 11, 1))
    with pytest.raises(NonFiniteError):
        Ranker(triples, triples)(params)
    with pytest.raises(NonFiniteError):
        rank_relations(params, triples, triples)

import collections
import dataclasses

import helpers
import jax
import numpy as np
import optax
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

import mkge_jax
from mkge_jax import presets, sharding
from mkge_jax.config import Config
from mkge_jax.graph import triples as sets
from mkge_jax.modalities.text_cnn import TextCnn
from mkge_jax.training import loop, noise, rows, sampling, step

SMALL = {"text_encoder": "cnn", "dim": 8, "word_dim": 8, "hidden": 4, "epochs": 3, "batch_size": 32}


@pytest.mark.parametrize(("count", "batch_size"), [(1, 4), (2, 1), (97, 10), (1000, 1000), (300_000, 4096)])
def test_every_triple_is_used_once_in_each_epoch_in_a_new_order(count, batch_size):
    plan = sampling.Plan.of(Config(batch_size=batch_size), count, 5, 1)
    draw = jax.jit(sampling.positives, static_argnums=0)
    epochs = []
    for seed in (0, 1):
        chosen, real = map(
            np.concatenate, zip(*(draw(plan, noise.key(seed), b) for b in range(plan.blocks)), strict=True)
        )
        assert sorted(chosen[real]) == list(range(count))
        assert real.sum(1).min() >= 1 and real.sum(1).max() <= batch_size
        epochs.append(chosen[real])
    assert count < 10 or abs(np.corrcoef(*epochs)[0, 1]) < 0.3


@given(st.integers(0, 10**6), st.integers(0, 2))
def test_negatives_are_uniform_over_all_that_are_not_training_triples(seed, column):
    rng = np.random.default_rng(seed)
    train = rng.permutation(np.argwhere(np.ones((5, 5, 5))))[: int(rng.choice([20, 110]))]
    draws, exists = jax.jit(sampling.corrupt, static_argnums=4)(
        noise.key(seed), sampling.forbidden(train), np.tile(np.arange(20), (2000, 1)), column, 5
    )
    facts = set(map(tuple, train.tolist()))
    for triple, drawn, possible in zip(train.tolist(), np.asarray(draws).T, np.asarray(exists)[0], strict=False):
        allowed = {v for v in range(5) if (*triple[:column], v, *triple[column + 1 :]) not in facts}
        assert possible == bool(allowed)
        if allowed:
            counts = collections.Counter(drawn.tolist())
            assert counts.keys() == allowed and min(counts.values()) > 0.75 * 2000 / len(allowed)


def test_bern_corrupts_the_head_of_a_one_to_many_relation():
    train = np.array([[0, 0, 1], [0, 0, 2], [0, 0, 3], [1, 1, 0], [2, 1, 0]])
    np.testing.assert_allclose(sampling.head_chance(Config(sampling="bern"), train, 2), [3 / 4, 1 / 3])
    np.testing.assert_allclose(sampling.head_chance(Config(sampling="unif"), train, 2), 0.5)


@pytest.mark.parametrize("size", [5, 50], ids=["a small table", "a large table"])
@pytest.mark.parametrize("rule", [optax.adam(0.1), optax.sgd(0.1)], ids=["adam", "sgd"])
@pytest.mark.parametrize("unit_ball", [False, True])
def test_row_updates_sum_repeats_and_leave_other_rows_alone(size, rule, unit_ball):
    rng, ids = np.random.default_rng(0), np.array([3, 1, 3, size + 7, 3, 1])
    table, gradients = (rng.normal(size=(count, 3)).astype(np.float32) for count in (size, len(ids)))
    _, moments = rule.update(table, rule.init(table))
    update = jax.shard_map(
        lambda *a: rows.update(rule, *a, unit_ball),
        mesh=sharding.make_mesh(),
        in_specs=jax.P(),
        out_specs=jax.P(),
        check_vma=False,
    )
    new, new_moments, _ = jax.jit(update)(table, moments, np.full(size, 2), ids, gradients)
    change, dense = rule.update((np.arange(size)[:, None] == ids) @ gradients, moments)
    moved = np.array([reference.ball(row) if unit_ball else row for row in np.asarray(table + change)])
    used = np.isin(np.arange(size), ids)[:, None]
    np.testing.assert_allclose(new, np.where(used, moved, table), atol=1e-6)
    for ours, everywhere, old in zip(*map(jax.tree.leaves, (new_moments, dense, moments)), strict=True):
        np.testing.assert_allclose(ours, np.where(used, everywhere, old) if old.ndim else everywhere, atol=1e-6)


def test_each_seed_stream_and_block_draws_numbers_of_its_own():
    keys = [noise.key(seed, stream, number) for seed in (0, 1) for stream in (0, 1, 2) for number in (0, 1)]
    keys += list(jax.random.split(keys[0]))
    drawn = np.array([sampling.below(key, (4000,), 7) for key in keys])
    assert np.abs(np.corrcoef(drawn) - np.eye(len(keys))).max() < 0.06
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / drawn.size, np.full(7, 1 / 7), atol=0.01)


def test_random_tables_are_normal_and_have_unrelated_rows_and_columns():
    table = np.asarray(jax.random.normal(noise.key(0), (512, 256)), np.float64)
    assert [np.mean(table**power) for power in (1, 2, 3, 4)] == pytest.approx([0, 1, 0, 3], abs=0.05)
    assert np.linalg.norm(table, 2) == pytest.approx(512**0.5 + 256**0.5, rel=0.03)


def fit(graph, features, **settings):
    return helpers.fitting(presets.check(**SMALL | settings), graph, features).run(sharding.make_mesh())


def same(a, b):
    return all(np.array_equal(x, y) for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True))


def test_the_seed_decides_the_result_however_the_run_is_cut(monkeypatch):
    graph, features = helpers.random_graph()
    first = fit(graph, features, eval_every=0)[1].params
    monkeypatch.setattr(loop, "_CALL_SECONDS", 0)
    assert same(first, fit(graph, features, eval_every=0)[1].params)
    assert not same(first, fit(graph, features, eval_every=0, seed=1)[1].params)


def test_working_by_word_and_by_place_agree(monkeypatch):
    graph, features = helpers.random_graph()
    by_word = fit(graph, features, preset="paper", eval_every=0, batch_size=4, epochs=1)[1].params
    monkeypatch.setattr(TextCnn, "by_word", False)
    by_place = fit(graph, features, preset="paper", eval_every=0, batch_size=4, epochs=1)[1].params
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), by_word, by_place)


@pytest.mark.parametrize("preset", ["paper", "accurate"])
def test_encoding_each_entity_once_takes_the_same_steps(preset, monkeypatch):
    graph, features = helpers.random_graph()
    settings = {"preset": preset, "eval_every": 0, "epochs": 1, "precision": "float32", "optimizer": "sgd"}
    settings |= {"learning_rate": 0.01, "encoder_learning_rate": 0}
    once = fit(graph, features, **settings)[1].params
    monkeypatch.setattr(step, "_WORTH_SELECTING", 0)
    at_each_place = fit(graph, features, **settings)[1].params
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), once, at_each_place)


@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize("is_distinct", [False, True])
def test_a_batch_has_room_for_its_entities_and_little_more(devices, is_distinct):
    rng, entities = np.random.default_rng(0), 3000
    train = np.stack([rng.zipf(1.3, 20_000) % entities, np.zeros(20_000, int), rng.integers(entities, size=20_000)], 1)
    plan, sizes = sampling.Plan.of(Config(batch_size=1536), len(train), entities, 1), rng.integers(0, 9, entities)
    trials = plan.trial_batches(train, devices, shares_negatives=True)
    ends = rng.permutation(train)[: 13 * (plan.batch - plan.batch % devices), ::2].reshape(13 * devices, -1)
    batches = np.hstack([ends, rng.integers(entities, size=(len(ends), plan.drawn // devices))])
    most = max(sizes[np.unique(batch) if is_distinct else batch].sum() for batch in batches)
    assert most < sampling.room(trials, devices, is_distinct, sizes) < 1.25 * most


def test_entities_past_a_steps_room_go_without_the_view():
    graph, features = helpers.random_graph()
    problem = helpers.fitting(presets.check(**SMALL), graph, features).problem
    program = dataclasses.replace(step.Program.of(problem, 1), rooms=(("image", 2),))
    (a, b, c, *_), (lacking, *_) = (np.flatnonzero(features["image"].present == has) for has in (True, False))
    fetch = jax.shard_map(
        lambda data, ids: program.fetch(program.modalities[-1], data, ids),
        mesh=sharding.make_mesh(1),
        in_specs=jax.P(),
        out_specs=jax.P(),
        check_vma=False,
    )
    found = jax.jit(fetch)(problem.data, np.array([b, lacking, b, a, c, a]))
    assert found.ids.tolist() == [b, a] and found.present.tolist() == [True, False, True, True, False, True]
    np.testing.assert_array_equal(found.values[found.row[found.present]], features["image"].values[[b, b, a, a]])


def with_scripted_validation(mrrs, **settings):
    """The outcome, and the parameters that each validation saw."""
    graph, features = helpers.random_graph()
    problem, seen = helpers.fitting(presets.check(**SMALL | settings, eval_every=1), graph, features).problem, []
    training = loop.Loop(
        problem,
        problem.settings,
        sharding.make_mesh(),
        lambda p, _: seen.append(jax.tree.map(np.array, p)) or mrrs[len(seen) - 1],
    )
    seen.clear()  # Of the trial that compiles it.
    return training.run(), seen


def test_a_blend_with_the_best_so_far_is_kept_only_if_it_is_better():
    # Epoch 1; epoch 2 and its blend, which loses; epoch 3 and its blend, which wins.
    outcome, seen = with_scripted_validation([0.1, 0.3, 0.2, 0.2, 0.4], epochs=3, averaging=0.25)
    assert outcome.history.validations == [(1, 0.1), (2, 0.3), (3, 0.4)]
    expected = jax.tree.map(lambda second, third: 0.25 * second + 0.75 * third, seen[1], seen[3])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6), outcome.params, expected)


def test_early_stopping_keeps_the_best():
    outcome, seen = with_scripted_validation([0.1, 0.5, 0.4, 0.3], epochs=50, patience=2, averaging=0)
    assert (len(seen), outcome.history.best_epoch) == (4, 2)
    assert same(outcome.params, seen[1]) and not same(outcome.params, seen[3])


def test_views_stay_in_the_unit_ball_and_missing_ones_fall_back():
    graph, features = helpers.random_graph()
    model, _ = fit(graph, features, preset="paper", learning_rate=0.5)
    for table in [*model.tables.values(), model.relation_table["vector"]]:
        assert np.linalg.norm(table, axis=1).max() <= 1 + 1e-5
    lacking = ~features["image"].present
    np.testing.assert_array_equal(model.tables["image"][lacking], model.tables["structure"][lacking])


def test_nothing_learnt_depends_on_valid_or_test_triples():
    """Other held-out triples, about entities with new words and names, change no parameter and no score."""
    graph, features = helpers.random_graph()
    graph = dataclasses.replace(graph, names=[*helpers.KINDS, *[""] * 22])
    other = dataclasses.replace(
        graph,
        entities=[*graph.entities, "x", "y"],
        names=[*graph.names, "red lamp", "chair"],
        descriptions=[*graph.descriptions, "novel words", "drum"],
        valid=np.array([[30, 0, 1]], np.int32),
        test=np.array([[2, 1, 31], [30, 2, 31]], np.int32),
    )
    more = {"image": features["image"].select(np.array([*range(len(graph.entities)), 1, 2]))}
    (model, outcome), (other_model, other_outcome) = (
        fit(graph, features, eval_every=0),
        fit(other, more, eval_every=0),
    )
    assert same(outcome.params, other_outcome.params)
    every = np.argwhere(np.ones((30, 3, 30)))
    np.testing.assert_allclose(
        mkge_jax.score_fn(model.params, every), mkge_jax.score_fn(other_model.params, every), atol=1e-6
    )


def test_a_start_from_transe_matches_by_label():
    graph, features = helpers.random_graph()
    transe, _ = fit(graph, {}, preset="paper", modalities="structure", eval_every=0)
    splits = {split: np.int32([29, 2, 29]) - getattr(graph, split) for split in ("train", "valid", "test")}
    reordered = dataclasses.replace(graph, entities=graph.entities[::-1], relations=graph.relations[::-1], **splits)
    config = presets.check(
        **SMALL | {"preset": "paper", "interaction": "transr", "learning_rate": 1e-9, "eval_every": 0}
    )
    model, _ = helpers.fitting(config, reordered, features, transe).run(sharding.make_mesh())
    np.testing.assert_allclose(model.tables["structure"], transe.tables["structure"][::-1], atol=1e-6)
    np.testing.assert_allclose(model.relation_table["vector"], transe.relation_table["vector"][::-1], atol=1e-6)


def test_pretrained_word_vectors_are_the_start(tmp_path):
    (tmp_path / "glove.txt").write_text("red 1 2 3\nzebra 4 5 6\n")
    graph, features = helpers.random_graph()
    settings = {"preset": "paper", "learning_rate": 1e-9, "eval_every": 0}
    model, _ = fit(graph, features, word_vectors=str(tmp_path / "glove.txt"), **settings)
    words = model.encoders.params["words"]
    np.testing.assert_allclose(words[model.encoders.modality("text").words.index("red") + 1], [1, 2, 3], atol=1e-6)
    assert np.isfinite(words).all()


def test_sampled_softmax_estimates_the_full_one():
    graph, _ = helpers.random_graph(entities=400, count=3000)
    settings = {
        "modalities": "structure",
        "interaction": "transe",
        "norm": 2,
        "epochs": 1,
        "learning_rate": 1e-9,
        "batch_size": 128,
        "eval_every": 0,
    }
    full, sampled = (fit(graph, {}, negatives=n, **settings)[1].history.losses[0] for n in (0, 64))
    assert sampled == pytest.approx(full, rel=0.005)


def test_awkward_descriptions_train_without_nan():
    graph, features = helpers.random_graph()
    texts = ["", "the of and", "lamp", "word " * 10_000, "猫是一种小动物", "犬は動物です", *graph.descriptions[6:]]
    model, outcome = fit(dataclasses.replace(graph, descriptions=texts), features, preset="paper", windows=3)
    assert not outcome.failure and model.own_views["text"].present[:6].tolist() == [
        False,
        False,
        True,
        True,
        True,
        True,
    ]
    assert {"猫", "犬"} <= set(model.encoders.modality("text").words)


def test_triples_of_a_large_graph_do_not_collide():
    big = np.array([[4_000_000, 900, 3_999_999], [4_000_000, 900, 4_000_000]], np.int32)
    assert sets.contains(big[:1], big).tolist() == [True, False]

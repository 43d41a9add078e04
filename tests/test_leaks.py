"""Nothing that is fitted may know which triples are in test."""

import dataclasses
import types

import helpers
import numpy as np
import pytest
import safetensors.numpy

import mkge_jax
from mkge_jax.reranking import fine_tuning, logistic
from mkge_jax.reranking.completeness import Completeness
from mkge_jax.reranking.held_out import HeldOutSet

FOR_ANSWERS_ALONE = ("catch_up/", "calibration/completeness/")


def stored(graph, folder, **settings):
    config = mkge_jax.configure(graph, dim=32, epochs=12, eval_every=4, **settings)
    mkge_jax.save(mkge_jax.train(config, graph, split=None).model, folder)
    return safetensors.numpy.load_file(folder / "model.safetensors")


@pytest.mark.slow
@pytest.mark.parametrize("trust_split", [False, True])
def test_other_test_triples_change_no_fitted_array(tmp_path, trust_split):
    """The graph has features, so that new entities are simulated, and a symmetric relation that valid lacks."""
    (rows, entities), rng = helpers.catalogue(), np.random.default_rng(0)
    features = {} if trust_split else {"text_features": {label: rng.normal(size=8) for label in entities}}
    graph = mkge_jax.load_graph(rows)
    splits = {split: sorted(helpers.labelled(graph, split)) for split in ("train", "valid", "test")}
    couples = [(f"item{2 * number}", "spouse", f"item{2 * number + 1}") for number in range(100)]
    splits["train"] += couples + [couple[::-1] for couple in couples[:80]]
    splits["test"] += [couple[::-1] for couple in couples[80:]]
    graph = mkge_jax.load_graph(splits, entities=entities, **features)
    other_test = helpers.random_triples(rng, 2 * len(graph.test), len(graph.entities), len(graph.relations))
    other = dataclasses.replace(graph, test=other_test[: len(graph.test)])

    first, second = (stored(own, tmp_path, trust_split=trust_split) for own in (graph, other))
    assert {"reranker/networks/first", "calibration/estimator/weights"} <= first.keys() == second.keys()
    differing = [name for name in first if not np.array_equal(first[name], second[name])]
    assert [name for name in differing if not name.startswith(FOR_ANSWERS_ALONE)] == ["splits/test"]


def test_no_figure_reads_what_is_fitted_for_answers_alone(shop_run):
    model = mkge_jax.load(shop_run)
    assert model.catch_up and model.calibration.completeness
    other = model.calibration._replace(completeness=Completeness.given(0.6, len(model.relations)))
    wrecked = dataclasses.replace(
        model, calibration=other, catch_up=model.catch_up._replace(changes=9 + model.catch_up.changes)
    )
    first, second = (mkge_jax.evaluate(own) for own in (model, wrecked))
    assert [name for name in first if first[name] != second[name]] == ["missing_share"]


def test_a_network_is_not_picked_by_its_own_fold():
    """Fold 0 does best in round 0, and so much better that the sum would pick it. The others do best in round 2."""
    losses = [[0, 3, 3, 3], [9, 2, 2, 2], [9, 1, 1, 1], [9, 2, 2, 2], [9, 3, 3, 3]]
    rounds = [[(number, loss) for loss in own] for number, own in enumerate(losses)]
    assert fine_tuning.stopped_early(rounds) == [2, 0, 0, 0]


@pytest.mark.parametrize("assumed, real", [(0, 0), (1, 1), (3, 3), (3, 0)])
def test_confidence_allows_for_the_number_of_test_triples_that_look_false(assumed, real):
    rng = np.random.default_rng(0)
    logits = rng.uniform(-5, 4, 40_000)
    odds = np.exp(logits)
    is_marked = rng.random(len(logits)) < odds / (1 + (1 + real) * odds)
    inputs, relations = np.pad(logits[:, None], ((0, 0), (0, 2))).astype(np.float32), np.zeros(len(logits), int)
    sample = logistic.Sample(inputs, relations, is_marked, np.ones(len(logits)), np.full(len(logits), assumed))
    assert np.abs(logistic.fit(sample, 1)(inputs, relations) - odds / (1 + odds)).mean() < 0.02


def test_a_simulated_cold_start_does_not_count_the_graphs_real_new_entities_as_wrong():
    """Their true answers may be in test, where a fit cannot tell them from false ones."""
    is_new = np.arange(400) >= 200
    index = types.SimpleNamespace(is_new=is_new, facts=types.SimpleNamespace(entities=400, relations=1))
    simulated = np.stack([np.arange(200, 350), np.zeros(150, int), np.arange(150)], axis=1)
    assert np.flatnonzero(~HeldOutSet.of(index, simulated).tested_entities()).tolist() == [*range(350, 400)]
    assert HeldOutSet.of(index, np.concatenate([simulated, [[0, 0, 1]]])).tested_entities().all()

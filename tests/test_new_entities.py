"""What the second stage knows of entities that have no triple, and the simulated cold start that teaches it."""

import dataclasses

import helpers
import numpy as np
import pytest

import mkge_jax
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.triples import Queries
from mkge_jax.reranking import likeness, ridge
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.training import cold_start


@pytest.fixture(scope="module")
def model():
    """An item's features give its group away, through noise."""
    (rows, entities), rng = helpers.catalogue(300), np.random.default_rng(0)
    groups = {head: int(tail[5:]) for head, relation, tail in rows if relation == "in_group"}
    features = {item: np.eye(24)[group] + rng.normal(0, 0.15, 24) for item, group in groups.items()}
    return helpers.trained(mkge_jax.load_graph(rows, entities=entities, image_features=features)).model


def test_the_ridge_classifier_is_the_regression_that_it_stands_for():
    rng, (trained, classes, new) = np.random.default_rng(0), (60, 4, 5)
    label = rng.integers(classes, size=trained)
    facts = np.stack([np.arange(trained), np.zeros(trained, int), trained + label], axis=1).astype(np.int32)
    present = ~np.isin(np.arange(trained + classes + new), trained + np.arange(classes))
    vectors = Inputs(rng.normal(size=(len(present), 6)).astype(np.float32), present)
    rows = likeness.unit(vectors.values - vectors.values[:trained].mean(0))
    weights = np.linalg.solve(rows[:trained].T @ rows[:trained] + 0.3 * np.eye(6), rows[:trained].T @ np.eye(4)[label])

    asked, answers = np.arange(trained + classes, len(present)), np.arange(trained, trained + classes)
    fitted = ridge.Ridge.of(vectors, np.arange(len(present)) < trained + classes)
    classifier = ridge.Classifier(fitted, vectors, Facts(facts, len(present), 1))
    forward = Shortlist.unlisted(Queries(asked, np.zeros_like(asked)), np.tile(answers, (new, 1)))
    backward = Shortlist.unlisted(Queries(answers, np.ones_like(answers)), np.tile(asked, (classes, 1)))
    np.testing.assert_allclose(classifier.of_anchors(forward), rows[-new:] @ weights, atol=1e-4)
    np.testing.assert_allclose(classifier.of_candidates(backward).T, rows[-new:] @ weights, atol=1e-4)


@pytest.mark.slow
def test_a_simulated_cold_start_keeps_no_trace_of_the_hidden_triples_in_structure_vectors(model):
    (index, hidden, _), _ = cold_start.simulated(model, model.train_only_index)
    everyone = np.arange(len(model.entities))
    degree = np.bincount(model.graph.train[:, ::2].ravel())
    ends = np.unique(hidden[:, ::2])
    is_new, fused = index.is_new[ends], index.tables.views["fused"][everyone]
    assert is_new.sum() > 20
    np.testing.assert_array_equal(fused[ends[is_new]], index.tables.content[ends[is_new]])

    neighbours = ends[~is_new & (degree[ends] <= 40)]
    values, present = model.own_views["structure"]
    marked = Inputs(values + np.isin(np.arange(len(values)), neighbours)[:, None], present)
    other = dataclasses.replace(model, own_views={**model.own_views, "structure": marked})
    assert len(neighbours) > 20
    np.testing.assert_allclose(
        cold_start.simulated(other, other.train_only_index)[0].index.tables.views["fused"][everyone], fused, atol=1e-5
    )


@pytest.mark.slow
def test_a_simulated_cold_start_has_its_new_entities_as_wrong_answers_too(model):
    of_new, ordinary = cold_start.simulated(model, model.train_only_index)
    is_simulated = of_new.index.is_new & model.graph.trained
    assert is_simulated.any() and not is_simulated[ordinary.hidden[:, ::2]].any()
    assert ordinary.tested_entities()[is_simulated].all()


@pytest.mark.slow
def test_a_saved_model_keeps_its_classifier_and_places_a_new_entity(model, tmp_path):
    mkge_jax.save(model, tmp_path)
    loaded = mkge_jax.load(tmp_path)
    np.testing.assert_array_equal(loaded.mined.ridges["image"].axes, model.mined.ridges["image"].axes)
    new = {f"new{group}": np.eye(24)[group] for group in range(20)}
    larger = mkge_jax.update(loaded, [], entities=dict.fromkeys(new, mkge_jax.Entity()), image_features=new)
    lists = mkge_jax.predict_many(larger, [(label, "in_group", None) for label in new], top_k=1)
    assert [own[0].tail for own in lists] == [f"group{group}" for group in range(20)]

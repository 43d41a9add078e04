"""A rehearsal for new entities: the model as it would be had some trained entities come with no triple at all.

A validation split seldom has such entities, so the second stage could not otherwise learn what their text and pictures
are worth. Their own views would flatter them, since the encoders were trained on their triples. So each gets the view
that a ridge regression from the other entities' features predicts. Their neighbours' structure vectors would give
them away too, so those are fitted afresh.
"""

import dataclasses

import numpy as np

from mkge_jax.embedding.fusion import FUSED
from mkge_jax.graph import triples
from mkge_jax.graph.inputs import Inputs
from mkge_jax.model.trained import Model
from mkge_jax.settings import STRUCTURE
from mkge_jax.training import refit

_SHARE, _MOST_PER_MODALITY, _MAX_DEGREE, _LEAST_ENTITIES = 0.12, 250, 30, 100
_MOST_TRIPLES = 2000
_REMEMBERING_DEGREE = 40
"""An entity with more triples than this keeps little of any one in its vector."""
_RIDGE, _REGRESSED = 0.3, 20_000


def without_some_entities(model: Model) -> tuple[Model, np.ndarray] | None:
    """That model, and the training triples of those entities. None if no modality could place a new entity."""
    graph, rng = model.graph, np.random.default_rng(0)
    degree = np.bincount(graph.train[:, ::2].ravel(), minlength=len(graph.entities))
    names = [name for name in model.likenesses if name != FUSED]
    keeps = {name: np.zeros(len(degree), bool) for name in names}
    is_new = np.zeros(len(degree), bool)
    for name in sorted(names, key=lambda name: model.likenesses[name].present.sum()):
        eligible = np.flatnonzero(model.likenesses[name].present & (degree > 0) & (degree <= _MAX_DEGREE) & ~is_new)
        if len(eligible) >= _LEAST_ENTITIES:
            chosen = rng.permutation(eligible)[: min(round(_SHARE * len(eligible)), _MOST_PER_MODALITY)]
            is_new[chosen] = keeps[name][chosen] = True
            for other in names:  # A third of them come with all that they have.
                keeps[other][chosen[::3]] |= model.likenesses[other].present[chosen[::3]]
    if not is_new.any():
        return None

    def hidden(own: Inputs, name: str) -> Inputs:
        is_kept = own.present & (~is_new | keeps.get(name, False))
        return Inputs(own.values * is_kept[:, None], is_kept)

    views = {name: hidden(view, name) for name, view in model.own_views.items()}
    for name in [name for name in names if keeps[name].any()]:
        known = np.flatnonzero(views[name].present & ~is_new & (degree > 0))[:_REGRESSED]
        features, vectors = model.likenesses[name].values, views[name].values
        vectors[keeps[name]] = _predicted(features[known], vectors[known], features[keeps[name]])
    has_no_text = is_new & ~keeps.get("text", False)
    ends_gone = is_new[graph.train[:, ::2]].sum(1)
    rehearsed = dataclasses.replace(
        model,
        graph=dataclasses.replace(graph, train=graph.train[ends_gone == 0]),
        own_views=views,
        inputs={name: hidden(own, name) for name, own in model.inputs.items()},
        captions={name: hidden(own, "text") for name, own in model.captions.items()},
        text_links=model.text_links[~has_no_text[model.text_links[:, ::2]].any(1)],
        tuned={},
    )
    hidden_triples = rng.permutation(graph.train[ends_gone == 1])[:_MOST_TRIPLES]
    if not len(hidden_triples):
        return None
    remembers = triples.occurring(graph.train[ends_gone > 0], len(degree)) & (degree <= _REMEMBERING_DEGREE)
    return _placed_afresh(rehearsed, remembers), hidden_triples


def _placed_afresh(model: Model, entities: np.ndarray) -> Model:
    """The model with new structure vectors for these `bool[entities]`, from the triples that they still have."""
    if STRUCTURE not in model.own_views:
        return model
    values, present = model.own_views[STRUCTURE]
    blank = Inputs(values * ~entities[:, None], present & ~entities)
    model, train = dataclasses.replace(model, own_views={**model.own_views, STRUCTURE: blank}), model.graph.train
    return refit.placed(model, train[entities[train[:, ::2]].any(1)], entities)


def _predicted(features: np.ndarray, targets: np.ndarray, asked: np.ndarray) -> np.ndarray:
    centre, mean = features.mean(0), targets.mean(0)
    centred = features - centre
    gram = (centred.T @ centred).astype(np.float64)
    ridge = _RIDGE * np.trace(gram) / len(gram) + 1e-9
    weights = np.linalg.solve(gram + ridge * np.eye(len(gram)), centred.T @ (targets - mean))
    return mean + (asked - centre) @ weights

"""A simulated cold start: the index as it would be had some trained entities come with no triple at all.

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
from mkge_jax.reranking import index as indexes
from mkge_jax.reranking import ridge
from mkge_jax.reranking.held_out import HeldOutSet
from mkge_jax.reranking.index import Index
from mkge_jax.settings import STRUCTURE
from mkge_jax.training import refit

_SHARE, _MOST_PER_MODALITY, _MAX_DEGREE, _LEAST_ENTITIES = 0.12, 250, 30, 100
_MOST_TRIPLES, _MOST_ORDINARY = 2000, 1000
_REMEMBERING_DEGREE = 40
"""An entity with more triples than this keeps little of any one in its vector."""
_RIDGE, _REGRESSED = 0.3, 20_000


def simulated(model: Model, index: Index) -> list[HeldOutSet]:
    """That index with those entities' training triples to find, and again with valid triples to find.

    In the second the new entities are wrong answers. Without it, one would be right whenever it is listed. There are
    no sets if no modality could place a new entity.
    """
    graph, degree, rng = model.graph, index.facts.degree, np.random.default_rng(0)
    is_new, keeps = _chosen(model, degree, rng)
    ends_gone = is_new[graph.train[:, ::2]].sum(1)
    hidden = rng.permutation(graph.train[ends_gone == 1])[:_MOST_TRIPLES]
    if not len(hidden) or not index.mined:
        return []
    train, gone = graph.train[ends_gone == 0], graph.train[ends_gone > 0]
    trained, is_changed = triples.occurring(train, len(degree)), triples.occurring(gone, len(degree))
    forgets = is_changed & (degree <= _REMEMBERING_DEGREE)
    refitted = train[forgets[train[:, ::2]].any(1)]
    entities = refit.participants(np.concatenate([gone, refitted]), trained, rng)

    part = _without_their_views(model, entities, is_new, keeps)
    if STRUCTURE in part.own_views:
        values, present = part.own_views[STRUCTURE]
        blank = Inputs(values * ~forgets[entities, None], present & ~forgets[entities])
        part = dataclasses.replace(part, own_views={**part.own_views, STRUCTURE: blank})
        if len(refitted):
            part = refit.fitted(part, entities, refitted, (forgets & trained)[entities])
    changed = np.flatnonzero(is_changed)
    has_no_text = is_new & ~keeps.get("text", False)
    stated = model.stated(train, model.text_links[~has_no_text[model.text_links[:, ::2]].any(1)])
    mined = index.mined._replace(ridges=ridge.of_modalities(model.likenesses, trained, index.settings))
    without = indexes.patched(index, changed, part.select(entities.searchsorted(changed)).for_index, stated, mined)
    others = np.concatenate([gone, graph.valid])
    ordinary = rng.permutation(graph.valid[~without.is_new[graph.valid[:, ::2]].any(1)])[:_MOST_ORDINARY]
    return [HeldOutSet.of(without, own, others) for own in (hidden, ordinary) if len(own)]


def _chosen(model: Model, degree: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """`bool[entities]`: which become new, and by modality which of those keep it."""
    present = {name: vectors.present for name, vectors in model.likenesses.items() if name != FUSED}
    is_new, keeps = np.zeros(len(degree), bool), {name: np.zeros(len(degree), bool) for name in present}
    for name in sorted(present, key=lambda name: present[name].sum()):
        eligible = np.flatnonzero(present[name] & (degree > 0) & (degree <= _MAX_DEGREE) & ~is_new)
        if len(eligible) >= _LEAST_ENTITIES:
            chosen = rng.permutation(eligible)[: min(round(_SHARE * len(eligible)), _MOST_PER_MODALITY)]
            is_new[chosen] = keeps[name][chosen] = True
            for other in present:  # A third of them come with all that they have.
                keeps[other][chosen[::3]] |= present[other][chosen[::3]]
    return is_new, keeps


def _without_their_views(model: Model, entities: np.ndarray, is_new: np.ndarray, keeps: dict[str, np.ndarray]) -> Model:
    """The model's rows for these entities, in which the new ones have only what they keep, and predicted views."""
    part, is_known = model.select(entities), model.graph.trained & ~is_new

    def hidden(rows: Inputs, name: str) -> Inputs:
        is_kept = rows.present & (~is_new | keeps.get(name, False))[entities]
        return Inputs(rows.values * is_kept[:, None], is_kept)

    views = {name: hidden(view, name) for name, view in part.own_views.items()}
    for name in [name for name in keeps if keeps[name].any()]:
        features, view = model.likenesses[name].values, model.own_views[name]
        known = np.flatnonzero(view.present & is_known)[:_REGRESSED]
        views[name].values[keeps[name][entities]] = _predicted(
            features[known], view.values[known], features[keeps[name]]
        )
    return dataclasses.replace(
        part,
        own_views=views,
        inputs={name: hidden(rows, name) for name, rows in part.inputs.items()},
        captions={name: hidden(rows, "text") for name, rows in part.captions.items()},
        tuned={},
    )


def _predicted(features: np.ndarray, targets: np.ndarray, asked: np.ndarray) -> np.ndarray:
    centre, mean = features.mean(0), targets.mean(0)
    centred = features - centre
    gram = (centred.T @ centred).astype(np.float64)
    penalty = _RIDGE * np.trace(gram) / len(gram) + 1e-9
    weights = np.linalg.solve(gram + penalty * np.eye(len(gram)), centred.T @ (targets - mean))
    return mean + (asked - centre) @ weights

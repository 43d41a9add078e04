"""The short fit of an update. It places new entities and relations and adjusts their neighbours. All else is fixed."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax import sharding
from mkge_jax.errors import NonFiniteError
from mkge_jax.graph import triples
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.protocol import Context, Modality, Weights
from mkge_jax.model.trained import Model
from mkge_jax.settings import STRUCTURE, Schedule
from mkge_jax.training import loop
from mkge_jax.training.state import RELATION, Problem

_EPOCHS, _LEAST_STEPS = 6, 20
_REPLAYED_PER_ENTITY = 8
_NEIGHBOUR_RATE = 0.5
_NONE = np.zeros((0, 3), np.int32)
_OTHERS = 20_000
"""Entities that take part only as negatives."""


@dataclasses.dataclass(frozen=True, eq=False)
class _Fixed(Modality):
    """A view that stays as it is. Its inputs are its vectors."""

    name: str = dataclasses.field()

    def prepare(self, graph: Graph, context: Context) -> Inputs:
        raise NotImplementedError("Its inputs come from the model.")

    def init(self, key: jax.Array, values: np.ndarray, dim: int) -> Weights:
        return {}

    def apply(self, params: Weights, values: jax.Array, keys: jax.Array | None = None) -> jax.Array:
        return values


@dataclasses.dataclass(frozen=True, eq=False)
class _Adjusted(_Fixed):
    """Structure vectors with a learned correction. An input is the vector, the correction's weight and its row."""

    corrections: int
    tables = (STRUCTURE,)

    def init(self, key: jax.Array, values: np.ndarray, dim: int) -> Weights:
        return {STRUCTURE: jnp.zeros((self.corrections, dim))}

    def rows(self, values: jax.Array) -> dict[str, jax.Array]:
        return {STRUCTURE: values[:, -1].astype(jnp.int32)}

    def apply(self, params: Weights, values: jax.Array, keys: jax.Array | None = None) -> jax.Array:
        return values[:, :-2] + values[:, -2:-1] * params[STRUCTURE]


def adjusted(model: Model, added: np.ndarray, withdrawn: np.ndarray, old_relations: int) -> Model:
    """`model` has the new graph and views, but still the old relation table and structure vectors."""
    graph, rng = model.graph, np.random.default_rng(model.config.seed)
    is_moved = triples.occurring(np.concatenate([added, withdrawn]), len(graph.entities))
    replayed = _replayed(graph.train[~triples.contains(added, graph.train)], is_moved & graph.trained, rng)
    return placed(model, added, is_moved, replayed, old_relations)


def placed(
    model: Model, added: np.ndarray, is_moved: np.ndarray, replayed: np.ndarray = _NONE, old_relations: int = 0
) -> Model:
    """Fits the structure vectors that `is_moved`, and any relations after the old ones, to both sets of triples."""
    graph, config, rng = model.graph, model.config, np.random.default_rng(model.config.seed)
    count, old_relations = len(graph.entities), old_relations or len(graph.relations)
    is_moved, fitted = is_moved & graph.trained, np.concatenate([added, replayed])
    if not len(fitted):
        fitted = graph.train[:1]
    takes_part = triples.occurring(fitted, count)
    takes_part[rng.permutation(np.flatnonzero(graph.trained))[:_OTHERS]] = True
    entities, moved = np.flatnonzero(takes_part), np.flatnonzero(is_moved)

    inputs: dict[Modality, Inputs] = {
        _Fixed(name): model.own_views[name].select(entities) for name in config.modality_names if name != STRUCTURE
    }
    if STRUCTURE in model.own_views:
        base, weight = _base_and_weight(model, is_moved, added)
        row = np.maximum(np.cumsum(is_moved) - 1, 0).astype(np.float32)
        values = np.column_stack([base[entities], weight[entities], row[entities]])
        present = (model.own_views[STRUCTURE].present | is_moved)[entities]
        inputs = {_Adjusted(STRUCTURE, max(len(moved), 1)): Inputs(values, present)} | inputs
    renumbered = fitted.copy()
    renumbered[:, ::2] = entities.searchsorted(fitted[:, ::2])
    settings = dataclasses.replace(
        config, structure_dropout=0.0, view_dropout=0.0, batch_size=min(config.batch_size, len(fitted))
    )
    problem = Problem.of(
        settings, renumbered, len(graph.relations), inputs, {RELATION: _relations(model, old_relations)}
    )
    problem = dataclasses.replace(problem, fixed_relations=old_relations)
    epochs = max(
        _EPOCHS * (1 if config.loss == "softmax" else 10),
        -(-_LEAST_STEPS // (problem.plan.steps * problem.plan.blocks)),
    )
    outcome = loop.Loop(problem, Schedule(epochs=epochs, eval_every=0), sharding.make_mesh()).run()
    if outcome.failure:
        raise NonFiniteError(outcome.failure)

    views = dict(model.own_views)
    if STRUCTURE in views and len(moved):
        vectors = base[moved] + weight[moved, None] * outcome.params[STRUCTURE]
        if config.unit_ball:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)
        views[STRUCTURE] = views[STRUCTURE].overlaid(moved, Inputs(vectors, np.ones(len(moved), bool)), count)
    return dataclasses.replace(model, own_views=views, relation_table=outcome.params[RELATION])


def _replayed(old: np.ndarray, is_moved: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few of the old triples of each entity that may move, so that it does not forget them."""
    shuffled = rng.permutation(old[is_moved[old[:, ::2]].any(1)])
    ends = shuffled[:, ::2].ravel()
    order = np.argsort(ends, kind="stable")
    is_wanted = np.zeros(len(ends), bool)
    is_wanted[order] = is_moved[ends[order]] & (triples.place_in_run(ends[order]) < _REPLAYED_PER_ENTITY)
    return shuffled[is_wanted.reshape(-1, 2).any(1)]


def _base_and_weight(model: Model, is_moved: np.ndarray, added: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each structure vector starts, and how freely it moves: less, the more of its triples are old."""
    own, count = model.own_views[STRUCTURE], len(is_moved)
    base = own.values if model.config.fusion == "sum" else model.tables[STRUCTURE]
    degree, new = (np.bincount(rows[:, ::2].ravel(), minlength=count) for rows in (model.graph.train, added))
    weight = np.where(own.present, _NEIGHBOUR_RATE * np.sqrt(np.maximum(new, 1) / np.maximum(degree, 1)), 1)
    return base, (weight * is_moved).astype(np.float32)


def _relations(model: Model, old: int) -> Mapping[str, Any]:
    """The relation table with NaN for the new relations, which then start at random."""

    def extended(array: np.ndarray) -> np.ndarray:
        missing = np.full((len(model.relations) - old, *array.shape[1:]), np.nan, np.float32)
        return np.concatenate([block for part in np.split(array, model.scorer.directions) for block in (part, missing)])

    return {name: extended(array) for name, array in model.relation_table.items()}

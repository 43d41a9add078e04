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
from mkge_jax.hardware import Effort
from mkge_jax.modalities.protocol import Context, Modality, Weights
from mkge_jax.model.trained import Model
from mkge_jax.settings import STRUCTURE, Schedule
from mkge_jax.training import loop
from mkge_jax.training.state import RELATION, Problem

_EPOCHS, _LEAST_STEPS = 5, 20
_REPLAYED_PER_ENTITY = 4
_NEIGHBOUR_RATE = 0.5
_OTHERS, _ROUNDING = 20_000, 256


@dataclasses.dataclass(frozen=True)
class _Fixed(Modality):
    """A view that stays as it is. Its inputs are its vectors. Equal ones let two fits share a compiled step."""

    name: str = dataclasses.field()

    def prepare(self, graph: Graph, context: Context) -> Inputs:
        raise NotImplementedError("Its inputs come from the model.")

    def init(self, key: jax.Array, values: np.ndarray, dim: int) -> Weights:
        return {}

    def apply(self, params: Weights, values: jax.Array, keys: jax.Array | None = None) -> jax.Array:
        return values


@dataclasses.dataclass(frozen=True)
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
    graph, rng, count = model.graph, np.random.default_rng(model.config.seed), len(model.entities)
    is_moved = triples.occurring(np.concatenate([added, withdrawn]), count) & graph.trained
    facts = np.concatenate([added, _replayed(graph.train[~triples.contains(added, graph.train)], is_moved, rng)])
    facts = facts if len(facts) else graph.train[:1]
    entities = participants(facts, graph.trained, rng)
    # A vector moves the less freely, the more of its triples are old.
    degree, new = (np.bincount(rows[:, ::2].ravel(), minlength=count)[entities] for rows in (graph.train, added))
    freedom = _NEIGHBOUR_RATE * np.sqrt(np.maximum(new, 1) / np.maximum(degree, 1))
    part, views = fitted(model.select(entities), entities, facts, is_moved[entities], freedom, old_relations), {}
    if STRUCTURE in part.own_views:
        moved = part.own_views[STRUCTURE].select(np.flatnonzero(is_moved[entities]))
        views[STRUCTURE] = model.own_views[STRUCTURE].overlaid(entities[is_moved[entities]], moved, count)
    return dataclasses.replace(model, own_views={**model.own_views, **views}, relation_table=part.relation_table)


def participants(facts: np.ndarray, trained: np.ndarray, rng: np.random.Generator, others: int = _OTHERS) -> np.ndarray:
    """The entities of these triples and about so many others, which serve as negatives.

    The total is rounded, so that fits of a similar size share a program.
    """
    takes_part = triples.occurring(facts, len(trained))
    wanted = sharding.round_up(takes_part.sum() + others, _ROUNDING) - takes_part.sum()
    takes_part[rng.permutation(np.flatnonzero(trained & ~takes_part))[:wanted]] = True
    return np.flatnonzero(takes_part)


def fitted(
    part: Model,
    entities: np.ndarray,
    facts: np.ndarray,
    is_moved: np.ndarray,
    freedom: np.ndarray | float = 1.0,
    old_relations: int = 0,
) -> Model:
    """Fits the structure vectors that `is_moved`, and any relations after the old ones, to these triples.

    Args:
        part: from `Model.select` of the `entities`, by which `facts` are numbered. The other arrays have its rows.
        freedom: how freely a vector moves, unless the entity has none yet.
    """
    config, old_relations, moved = part.config, old_relations or len(part.relations), np.flatnonzero(is_moved)
    inputs: dict[Modality, Inputs] = {
        _Fixed(name): part.own_views[name] for name in config.modality_names if name != STRUCTURE
    }
    if structure := part.own_views.get(STRUCTURE):
        base = structure.values if config.fusion == "sum" else part.tables[STRUCTURE]
        weight = (np.where(structure.present, freedom, 1) * is_moved).astype(np.float32)
        values = np.column_stack([base, weight, np.maximum(np.cumsum(is_moved) - 1, 0).astype(np.float32)])
        inputs = {_Adjusted(STRUCTURE, max(len(moved), 1)): Inputs(values, structure.present | is_moved)} | inputs
    renumbered = facts.copy()
    renumbered[:, ::2] = entities.searchsorted(facts[:, ::2])
    settings = dataclasses.replace(
        config, structure_dropout=0.0, view_dropout=0.0, batch_size=min(config.batch_size, len(facts))
    )
    problem = Problem.of(settings, renumbered, len(part.relations), inputs, {RELATION: _relations(part, old_relations)})
    problem = dataclasses.replace(problem, fixed_relations=old_relations)
    epochs = max(
        _EPOCHS * (1 if config.loss == "softmax" else 10),
        -(-_LEAST_STEPS // (problem.plan.steps * problem.plan.blocks)),
    )
    outcome = loop.Loop(
        problem, Schedule(epochs=epochs, eval_every=0), sharding.make_mesh(), effort=Effort.MODEST
    ).run()
    if outcome.failure:
        raise NonFiniteError(outcome.failure)

    views = dict(part.own_views)
    if structure and len(moved):
        vectors = base[moved] + weight[moved, None] * outcome.params[STRUCTURE]
        if config.unit_ball:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)
        views[STRUCTURE] = structure.overlaid(moved, Inputs(vectors, np.ones(len(moved), bool)), len(entities))
    return dataclasses.replace(part, own_views=views, relation_table=outcome.params[RELATION])


def _replayed(old: np.ndarray, is_moved: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few of the old triples of each entity that may move, so that it does not forget them."""
    shuffled = rng.permutation(old[is_moved[old[:, ::2]].any(1)])
    ends = shuffled[:, ::2].ravel()
    order = np.argsort(ends, kind="stable")
    is_wanted = np.zeros(len(ends), bool)
    is_wanted[order] = is_moved[ends[order]] & (triples.place_in_run(ends[order]) < _REPLAYED_PER_ENTITY)
    return shuffled[is_wanted.reshape(-1, 2).any(1)]


def _relations(model: Model, old: int) -> Mapping[str, Any]:
    """The relation table with NaN for the new relations, which then start at random."""

    def extended(array: np.ndarray) -> np.ndarray:
        missing = np.full((len(model.relations) - old, *array.shape[1:]), np.nan, np.float32)
        return np.concatenate([block for part in np.split(array, model.scorer.directions) for block in (part, missing)])

    return {name: extended(array) for name, array in model.relation_table.items()}

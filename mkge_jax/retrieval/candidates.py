"""Scoring every entity for a batch of queries, with the tables on the device, and picking the best."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax import sharding
from mkge_jax.embedding.score import Params, vector_scores
from mkge_jax.errors import NonFiniteError

_SCORES_AT_ONCE = 2**22


class Queries(NamedTuple):
    """`[queries]` each. `triples.by_role` explains roles."""

    anchors: np.ndarray
    roles: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "Queries":
        return Queries(self.anchors[rows], self.roles[rows])


class Space(NamedTuple):
    """`[entities, width]` tables whose products are likenesses: an anchor's row of one with any row of the other.

    Attributes:
        anchor_pull: `[entities]`. Times the `candidate_pull`, it is how much a likeness adds to a candidate's score
            when candidates are picked.
    """

    anchors: Any
    candidates: Any
    anchor_pull: Any
    candidate_pull: Any


class Scored(NamedTuple):
    """
    Attributes:
        scores: `[queries, entities]`, by the vectors alone.
        pulled: the same, with each space's pull.
        normaliser: `[queries]`: the log of the denominator of the scores' softmax.
        cosines: by space, `[padded queries, entities]` likenesses to the anchors, still on the device.
    """

    scores: np.ndarray
    pulled: np.ndarray
    normaliser: np.ndarray
    cosines: Mapping[str, jax.Array]


class Retriever:
    """Prepared once. Batches are padded to one of three sizes, so only three programs are ever compiled."""

    def __init__(self, params: Params, spaces: Mapping[str, Space]):
        self.params = jax.device_put(dataclasses.replace(params, evidence=None))
        distinct = {id(leaf): leaf for leaf in jax.tree.leaves(spaces)}  # Two spaces may share a table.
        placed = jax.device_put(distinct)
        self.spaces = jax.tree.map(lambda leaf: placed[id(leaf)], spaces)
        self.batch_size = int(np.clip(_SCORES_AT_ONCE // params.entity_count, 16, 128))

    def padded(self, array: np.ndarray) -> np.ndarray:
        return sharding.pad_rows(array, next(size for size in (1, 16, self.batch_size) if size >= len(array)))

    def arguments(self, queries: Queries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The anchors, the relations and `for_head`, padded."""
        for_head, relations = np.divmod(self.padded(queries.roles), self.params.relation_count)
        return self.padded(queries.anchors).astype(np.int32), relations.astype(np.int32), for_head > 0

    def __call__(self, queries: Queries) -> Scored:
        *dense, cosines = _score(self.params, self.spaces, *self.arguments(queries))
        scores, pulled, normaliser = (np.asarray(array)[: len(queries.anchors)] for array in dense)
        if not np.isfinite(normaliser).all():
            raise NonFiniteError("The model gives NaN or infinite scores.")
        return Scored(scores, pulled, normaliser, cosines)


@jax.jit
def _score(
    params: Params, spaces: Mapping[str, Space], anchors: jax.Array, relations: jax.Array, for_head: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array, dict[str, jax.Array]]:
    scores = vector_scores(params, anchors, relations, for_head)
    cosines = {
        name: jnp.einsum("qd,ed->qe", space.anchors[anchors], space.candidates, precision="highest")
        for name, space in spaces.items()
    }
    pulled = scores
    for name, space in spaces.items():
        pulled += space.anchor_pull[anchors, None] * space.candidate_pull * cosines[name]
    return scores, pulled, jax.nn.logsumexp(scores, axis=1), cosines


def top(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest scores above −∞, best first, with ties in order of place."""
    places = np.flatnonzero(scores >= _threshold(scores, count))
    places = places[scores[places] > -np.inf]
    return places[np.argsort(-scores[places], kind="stable")[:count]]


def _threshold(scores: np.ndarray, count: int) -> float:
    """A score that at least `count` places reach, and few more: the `count`-th best of the maxima of many stripes."""
    stripes = 8 * count
    if len(scores) >= 4 * stripes:
        scores = scores[: len(scores) // stripes * stripes].reshape(-1, stripes).max(0)
    return np.partition(scores, -count)[-count] if count < len(scores) else -np.inf

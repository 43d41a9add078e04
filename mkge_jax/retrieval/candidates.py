"""Scoring every entity for a batch of queries, with the tables on the device, and picking the best."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mkge_jax import backend
from mkge_jax.backend import jax, jnp, placing
from mkge_jax.embedding.score import Params, vector_scores
from mkge_jax.errors import NonFiniteError
from mkge_jax.graph import triples

_SCORES_ON_A_CPU, _SCORES_ON_AN_ACCELERATOR = 2**21, 2**24
"""In one batch. On a CPU, larger arrays would come fresh from the system each time, which costs more than the work."""
_SIZES, _ALWAYS_FITS = (1, 4, 16, 28, 48, 96), 16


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
    """Arrays on the device, with a row for each padded query. The device may still be working on them.

    Attributes:
        scores: `[queries, entities]`, by the vectors alone.
        pulled: the same, with each space's pull.
        normaliser: `[queries]`: the log of the denominator of the scores' softmax.
        cosines: by space, `[queries, entities]` likenesses to the anchors.
    """

    scores: jax.Array
    pulled: jax.Array
    normaliser: jax.Array
    cosines: Mapping[str, jax.Array]

    def fetched(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """`pulled` and `normaliser` on the host, for the real queries."""
        pulled, normaliser = np.asarray(self.pulled)[:count], np.asarray(self.normaliser)[:count]
        if not np.isfinite(normaliser).all():
            raise NonFiniteError("The model gives NaN or infinite scores.")
        return pulled, normaliser


class Retriever:
    """Prepared once. Batches are padded to one of `sizes`, so that only so many programs are ever compiled."""

    def __init__(self, params: Params, spaces: Mapping[str, Space]):
        self.params, self.spaces = placing.on_one_device((dataclasses.replace(params, evidence=None), spaces))
        room = _SCORES_ON_A_CPU if jax.default_backend() == "cpu" else _SCORES_ON_AN_ACCELERATOR
        self.sizes = [size for size in _SIZES if size <= max(room // params.entity_count, _ALWAYS_FITS)]
        self.batch_size = self.sizes[-1]

    def padded(self, array: np.ndarray) -> np.ndarray:
        if backend.is_numpy():
            return array
        return placing.pad_rows(array, next(size for size in self.sizes if size >= len(array)))

    def arguments(self, queries: Queries) -> np.ndarray:
        """The padded queries in one array, since each array that is sent costs time. `unpacked` reads it."""
        return self.padded(np.array(queries, np.int32).T)

    def __call__(self, queries: Queries) -> Scored:
        """Sets the device to work, without waiting."""
        return _score(self.params, self.spaces, self.arguments(queries))


def unpacked(params: Params, arguments: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The anchors, the relations and `for_head`."""
    anchors, roles = arguments.T
    return anchors, roles % params.relation_count, roles >= params.relation_count


@jax.jit
def _score(params: Params, spaces: Mapping[str, Space], arguments: jax.Array) -> Scored:
    anchors, relations, for_head = unpacked(params, arguments)
    scores = vector_scores(params, anchors, relations, for_head)
    cosines = {
        name: jnp.einsum("qd,ed->qe", space.anchors[anchors], space.candidates, precision="highest")
        for name, space in spaces.items()
    }
    pulled = scores
    for name, space in spaces.items():
        pulled = pulled + space.anchor_pull[anchors, None] * space.candidate_pull * cosines[name]
    return Scored(scores, pulled, jax.nn.logsumexp(scores, axis=1), cosines)


def top(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest scores above −∞, best first, with ties in order of place."""
    return top_of_each(scores[None], count)[1]


def top_of_each(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`top` for each row of `[rows, places]`, as (row, place)."""
    least = np.maximum(_thresholds(scores, count), np.finfo(scores.dtype).min)
    cells = np.flatnonzero(scores >= least[:, None])
    row, place = np.divmod(cells, max(scores.shape[1], 1))
    order = np.lexsort((-scores[row, place], row))
    order = order[triples.place_in_run(row) < count]
    return row[order], place[order]


def _thresholds(scores: np.ndarray, count: int) -> np.ndarray:
    """A score that at least `count` places reach, and few more: the `count`-th best of the maxima of many stripes."""
    stripes, (rows, places) = max(8 * count, 512), scores.shape
    if count >= places:
        return np.full(rows, -np.inf, scores.dtype)
    if places >= 4 * stripes:
        scores = scores[:, : places // stripes * stripes].reshape(rows, -1, stripes).max(1)
    return np.partition(scores, -count, axis=1)[:, -count]

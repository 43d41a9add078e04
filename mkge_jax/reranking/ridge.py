"""For a new entity: which answers a linear classifier on its text or pictures would give it.

It is a ridge regression from the trained entities' features to their answers, for every role at once. Its prediction is
the sum, over the entities that have the answer, of their whitened products with the new one. So nothing is stored for
any answer, and new facts count at once.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mkge_jax.embedding.fusion import FUSED
from mkge_jax.graph import sums, triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs
from mkge_jax.reranking import likeness
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.stage_settings import DEFAULT, StageSettings

_SAMPLE = 20_000


class Ridge(NamedTuple):
    """The features' centre, and their main axes, scaled so that the penalised second moments are 1."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, vectors: Inputs, trained: np.ndarray, settings: StageSettings = DEFAULT) -> "Ridge":
        entities = np.flatnonzero(vectors.present & trained)
        sample = vectors.values[entities[:: -(-len(entities) // _SAMPLE)]].astype(np.float32)
        centre = sample.mean(0)
        centred = likeness.unit(sample - centre)
        moments = (centred.T @ centred).astype(np.float64) * (len(entities) / len(sample))
        spreads, axes = np.linalg.eigh(moments)
        return cls(
            centre,
            (axes / np.sqrt(spreads + settings.ridge_penalty))[:, -settings.ridge_width :].astype(
                np.float32, order="C"
            ),
        )


def of_modalities(likenesses: Mapping[str, Inputs], trained: np.ndarray, settings: StageSettings) -> dict[str, Ridge]:
    return {
        name: Ridge.of(vectors, trained, settings)
        for name, vectors in likenesses.items()
        if name != FUSED and (vectors.present & trained).any()
    }


class Classifier:
    """A `Ridge` with the vectors and the stated facts that it is applied to."""

    def __init__(self, ridge: Ridge, vectors: Inputs, facts: Facts, most_holders: int = DEFAULT.ridge_holders):
        self._ridge, self._vectors, self._facts, self._most_holders = ridge, vectors, facts, most_holders
        self._is_new = (facts.degree == 0) & vectors.present
        self._new = np.flatnonzero(self._is_new)

    def _rows(self, entities: np.ndarray) -> np.ndarray:
        return likeness.unit(self._vectors.values[entities] - self._ridge.centre)

    @functools.cached_property
    def _whitened(self) -> np.ndarray:
        """For all new entities at once: within a batch, a product's threads would compete with the other batches."""
        return self._rows(self._new) @ self._ridge.axes @ self._ridge.axes.T

    def predictions(self, new: np.ndarray, roles: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """For `[n]` new entities, each with a role and an answer: about 1 if it is right, and about 0 if not."""
        facts = self._facts
        keys, class_of = triples.numbered(facts.key(answers, facts.opposite(roles)))
        holders = facts.answers(*np.divmod(keys, facts.roles))
        owner, _, holder = holders.spread(self._most_holders)
        distinct, column = triples.numbered(holder)
        weights = (
            np.maximum(holders.count[owner] / self._most_holders, 1, dtype=np.float32) * self._vectors.present[holder]
        )
        summed = sums.by_owner(self._rows(distinct), owner, column, weights, len(keys))
        return np.vecdot(self._whitened[self._new.searchsorted(new)], summed[class_of])

    def of_pairs(self, shortlist: Shortlist) -> np.ndarray:
        """`predictions` for `[queries, places]`, with 0 for a pair that has no new entity with such vectors."""
        (anchors, roles), candidates = shortlist.queries, shortlist.candidates
        anchor_is_new, is_new = self._is_new[anchors, None], self._is_new[candidates]
        values, (query, place) = np.zeros(candidates.shape, np.float32), np.nonzero(anchor_is_new != is_new)
        if len(query):
            forward = anchors[query], roles[query], candidates[query, place]
            backward = forward[2], self._facts.opposite(roles[query]), forward[0]
            values[query, place] = self.predictions(*np.where(is_new[query, place], backward, forward))
        return values

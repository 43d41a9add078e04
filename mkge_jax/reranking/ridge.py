"""Which answers a linear classifier on its text or pictures would give an entity.

It is a ridge regression from the trained entities' features to their answers, for every role at once. Its prediction is
the sum, over the entities that have the answer, of their whitened products with that one. So nothing is stored for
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

_SAMPLE, _ROWS_AT_ONCE = 20_000, 2**14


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

    @functools.cached_property
    def _whitening(self) -> np.ndarray:
        return self._ridge.axes @ self._ridge.axes.T

    @functools.cached_property
    def _scales(self) -> np.ndarray:
        """What brings each entity's centred vector to a length of 1, or 0 if it has none."""
        scales = np.zeros(len(self._vectors.present), np.float32)
        for start in range(0, len(scales), _ROWS_AT_ONCE):
            rows = start + np.flatnonzero(self._vectors.present[start : start + _ROWS_AT_ONCE])
            centred = self._vectors.values[rows] - self._ridge.centre
            scales[rows] = 1 / np.maximum(np.sqrt(np.vecdot(centred, centred)), 1e-12)
        return scales

    def _summed_answers(self, anchors: np.ndarray, roles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sum of the known answers' unit vectors, as `[queries, width]` less `[queries]` times the centre.

        A sample stands for a hub's.
        """
        answers = self._facts.answers(anchors, roles)
        query, _, answer = answers.spread(self._most_holders)
        weights = np.maximum(answers.count[query] / self._most_holders, 1, dtype=np.float32) * self._scales[answer]
        summed = sums.by_owner(self._vectors.values, query, answer, weights, len(anchors)).astype("f4", copy=False)
        return summed, np.bincount(query, weights, len(anchors)).astype(np.float32)

    def _whitened(self, vectors: np.ndarray) -> np.ndarray:
        """A matrix product would start threads, which compete with the other batches."""
        return np.vecdot(vectors[:, None], self._whitening)

    def of_anchors(self, shortlist: Shortlist) -> np.ndarray:
        """`[queries, places]`: about 1 where the anchor's vector says that it has the candidate, and about 0 if not."""
        facts, ((anchors, roles), candidates, _) = self._facts, shortlist
        own = self._whitened((self._vectors.values[anchors] - self._ridge.centre) * self._scales[anchors, None])
        opposite, values = facts.opposite(roles), np.zeros(candidates.shape, np.float32)
        has_holders = facts.answers(candidates, opposite[:, None]).count > 0
        query, place = np.nonzero(has_holders & self._vectors.present[anchors, None])
        keys, class_of = triples.numbered(facts.key(candidates[query, place], opposite[query]))
        summed, centres = self._summed_answers(*np.divmod(keys, facts.roles))
        for rows in triples.groups(query):
            values[query[rows[0]], place[rows]] = np.vecdot(summed[class_of[rows]], own[query[rows[0]]])
        values[query, place] -= centres[class_of] * np.vecdot(own, self._ridge.centre)[query]
        return values

    def of_candidates(self, shortlist: Shortlist) -> np.ndarray:
        """The same where the candidate's vector says that it has the anchor."""
        summed, centres = self._summed_answers(*shortlist.queries)
        answered, values = np.flatnonzero(centres), np.zeros(shortlist.candidates.shape, np.float32)
        centred = summed[answered] - centres[answered, None] * self._ridge.centre
        for query, own in zip(answered, self._whitened(centred), strict=True):
            values[query] = np.vecdot(self._vectors.values[shortlist.candidates[query]], own) - own @ self._ridge.centre
        return values * self._scales[shortlist.candidates]

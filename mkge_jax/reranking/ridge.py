"""For a new entity: which answers a linear classifier on its text or pictures would give it.

It is a ridge regression from the trained entities' features to their answers, for every role at once. Its prediction is
the sum, over the entities that have the answer, of their whitened products with the new one. So nothing is stored for
any answer, and new facts count at once.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs
from mkge_jax.reranking import likeness
from mkge_jax.reranking.features import Features, Shortlist

_PENALTY, _SAMPLE, _MOST_HOLDERS, _WIDEST = 0.3, 20_000, 512, 768


class Ridge(NamedTuple):
    """The features' centre, and their main axes, scaled so that the penalised second moments are 1."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, vectors: Inputs, trained: np.ndarray) -> "Ridge":
        entities = np.flatnonzero(vectors.present & trained)
        sample = vectors.values[entities[:: -(-len(entities) // _SAMPLE)]].astype(np.float32)
        centre = sample.mean(0)
        centred = likeness.unit(sample - centre)
        moments = (centred.T @ centred).astype(np.float64) * (len(entities) / len(sample))
        spreads, axes = np.linalg.eigh(moments)
        return cls(centre, (axes / np.sqrt(spreads + _PENALTY))[:, -_WIDEST:].astype(np.float32, order="C"))

    def predictions(
        self, vectors: Inputs, facts: Facts, new: np.ndarray, roles: np.ndarray, answers: np.ndarray
    ) -> np.ndarray:
        """For `[n]` new entities, each with a role and an answer: about 1 if it is right, and about 0 if not."""

        def rows(entities: np.ndarray) -> np.ndarray:
            return likeness.unit(vectors.values[entities] - self.centre) * vectors.present[entities, None]

        keys, class_of = triples.numbered(facts.key(answers, facts.opposite(roles)))
        holders = facts.answers(*np.divmod(keys, facts.roles))
        owner, _, holder = holders.spread(_MOST_HOLDERS)
        distinct, column = triples.numbered(holder)
        weights = np.maximum(holders.count[owner] / _MOST_HOLDERS, 1, dtype=np.float32)
        sums = scipy.sparse.csr_array((weights, (owner, column)), (len(keys), len(distinct))) @ rows(distinct)
        asked, row_of = triples.numbered(new)
        return np.vecdot((rows(asked) @ self.axes @ self.axes.T)[row_of], sums[class_of])


def features(name: str, ridge: Ridge, vectors: Inputs, shortlist: Shortlist, facts: Facts) -> Features:
    """They are 0 for a pair that has no new entity with such vectors."""
    (anchors, roles), candidates = shortlist.queries, shortlist.candidates
    anchor_is_new, is_new = ((facts.degree[ids] == 0) & vectors.present[ids] for ids in (anchors[:, None], candidates))
    values, (query, place) = np.zeros(candidates.shape, np.float32), np.nonzero(anchor_is_new != is_new)
    if len(query):
        forward = anchors[query], roles[query], candidates[query, place]
        backward = forward[2], facts.opposite(roles[query]), forward[0]
        values[query, place] = ridge.predictions(vectors, facts, *np.where(is_new[query, place], backward, forward))
    return {f"{name}: ridge": values.clip(-1, 2), f"{name}: log ridge": np.log1p(np.maximum(values, 0) / 0.02)}

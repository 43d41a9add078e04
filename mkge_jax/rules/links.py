"""Finding the links between entities, and what each kind is worth. Only training triples count.

A kind's confidence, for one relation, is how often such a link led to the answer when each training triple
was asked for as if it were a test triple. Its worth is `log(1 + confidence / 0.002)`. Shared neighbours
are worth the same under every relation.
"""

import dataclasses

import numpy as np
import scipy.sparse

from mkge_jax.graph import triples
from mkge_jax.rules import mentions
from mkge_jax.rules.evidence import BARRED, CROWDS, FULL, NEAR, NEAR_LEVELS, Evidence, pair_starts

_FLOOR = 0.002
_DOUBT = 20
"""Failures added to every count, so that a rare kind of link earns little."""
_CROWD_LIMITS = (2, 4, 12)
_NEAR_LIMITS = 2.0 ** np.arange(1 - NEAR_LEVELS, 1)
_MAX_PAIRS, _MAX_PATHS, _MAX_NEAR = 10_000_000, 30_000_000, 1_000_000
"""Bounds on time and memory: links counted, paths of two steps followed, and near pairs kept."""


def _both_ways(links: np.ndarray, kinds: int) -> np.ndarray:
    return np.concatenate([links, links[:, ::-1] + np.array([0, kinds, 0], np.int32)])


def _by_crowd(links: np.ndarray, trained: np.ndarray, first_kind: int) -> np.ndarray:
    """Splits each kind by how many links of it the anchor has to trained entities."""
    group = np.unique(triples.keys(links[:, :2])[0], return_inverse=True)[1]
    crowd = np.digitize(np.bincount(group, trained[links[:, 2]])[group], _CROWD_LIMITS)
    return np.stack([links[:, 0], first_kind + links[:, 1] * CROWDS + crowd, links[:, 2]], axis=1, dtype=np.int32)


def _near(facts: np.ndarray, entities: int, first_kind: int) -> np.ndarray:
    """The pairs with the highest Σ 1/degree over their shared neighbours (Zhou et al. 2009), by level."""
    edges = scipy.sparse.csr_array((np.ones(len(facts), bool), (facts[:, 0], facts[:, 2])), (entities, entities))
    degree = np.diff(edges.indptr).astype(np.int64)
    ascending = np.sort(degree)
    through = np.flatnonzero(
        (degree > 1) & (degree < ascending[np.cumsum(ascending**2) > _MAX_PATHS].min(initial=2**31))
    )
    spokes = edges[through].astype(np.float32)
    pairs = scipy.sparse.coo_array(spokes.T @ spokes.multiply(np.float32(1) / degree[through, None]).tocsr())
    apart = pairs.data * (pairs.row != pairs.col)
    least = np.partition(apart, -_MAX_NEAR)[-_MAX_NEAR] if len(apart) > _MAX_NEAR else 0
    kept = apart > max(least, _NEAR_LIMITS[0])
    level = np.digitize(apart[kept], _NEAR_LIMITS[1:])
    return np.stack([pairs.row[kept], first_kind + level, pairs.col[kept]], axis=1, dtype=np.int32)


def _unshadowed(anchor: np.ndarray, other: np.ndarray, by_triple: np.ndarray) -> np.ndarray:
    """A triple between two entities says more than any other link, so it alone counts."""
    first = pair_starts(anchor, other)
    return by_triple | ~np.repeat(np.logical_or.reduceat(by_triple, first), np.diff(first, append=len(anchor)))


def _laid_out(parts: list[np.ndarray], worth: np.ndarray, weights: np.ndarray, shadow: bool = True) -> Evidence:
    """From arrays of links, as (anchor, kind, other end), that give every entity at least one."""
    links = np.concatenate(parts)
    anchor, kind, other = links[np.argsort(triples.keys(links[:, ::2])[0], kind="stable")].T
    kept = _unshadowed(anchor, other, kind < len(worth) * CROWDS) | (not shadow)
    start = np.concatenate([[0], np.cumsum(np.bincount(anchor[kept]))]).astype(np.int32)
    return Evidence(start, other[kept], kind[kept], worth, weights)


def _links(evidence: Evidence) -> np.ndarray:
    return np.stack([evidence.anchor, evidence.kind, evidence.other], axis=1, dtype=np.int32)


def _own(mentioned: np.ndarray, trained: np.ndarray, worth: np.ndarray) -> list[np.ndarray]:
    """The links that an entity has without any triple: by mention, and to itself."""
    every = np.arange(len(trained), dtype=np.int32)
    return [
        _by_crowd(_both_ways(mentioned, mentions.KINDS), trained, len(worth) * CROWDS),
        np.stack([every, np.full_like(every, worth.shape[1] - 1), every], axis=1),
    ]


def with_mentions(evidence: Evidence, mentioned: np.ndarray, trained: np.ndarray) -> Evidence:
    """The same links of the graph and the same worth, with these mentions among perhaps more entities."""
    links, worth = _links(evidence), evidence.worth
    near = (evidence.kind >= evidence.first_near_kind) & (links[:, 0] != links[:, 2])
    of_graph = links[near | evidence.by_triple]
    return _laid_out([of_graph, *_own(mentioned, trained, worth)], worth, evidence.weights)


def with_neighbours(evidence: Evidence) -> Evidence:
    """Adds the links between entities that share neighbours. They are many, so a model has them only if they help."""
    links = _links(evidence)
    near = _near(links[evidence.by_triple], len(evidence.start) - 1, evidence.first_near_kind)
    return _laid_out([links, near], evidence.worth, evidence.weights)


def fit(train: np.ndarray, relations: int, mentioned: np.ndarray, trained: np.ndarray, weight: float) -> Evidence:
    """`weight` is that of links and mentions. The other weights are 0 until validation finds a use for them."""
    rows, loops = 2 * relations, train[:, 0] == train[:, 2]
    worth = np.zeros((rows, (rows + 2 * mentions.KINDS) * CROWDS + NEAR_LEVELS + 1, FULL + 1), np.float32)
    facts, weights = _both_ways(train[~loops], relations), np.array([weight, 0, 0], np.float32)
    among_trained = _own(mentioned[trained[mentioned[:, ::2]].all(1)], trained, worth)
    counted = _laid_out([_by_crowd(facts, trained, 0), *among_trained], worth, weights, shadow=False)
    worth = np.log1p(_confidence(counted, facts) / _FLOOR, dtype=np.float32)
    worth[:, NEAR] = np.log1p(_NEAR_LIMITS / _NEAR_LIMITS[0])[:, None]
    worth[:, -1] = BARRED * ~np.isin(np.arange(rows) % relations, train[loops, 1])[:, None]
    return with_mentions(dataclasses.replace(counted, worth=worth), mentioned, trained)


def _confidence(evidence: Evidence, facts: np.ndarray) -> np.ndarray:
    shape = evidence.worth.shape
    queries = np.random.default_rng(0).permutation(facts)
    queries = queries[np.cumsum(np.diff(evidence.start)[queries[:, 0]]) <= _MAX_PAIRS]
    query, other, kind = evidence.links_of(queries[:, 0])
    row, right = queries[query, 1], other == queries[query, 2]
    # A triple is no evidence for itself, and other known answers are filtered, as in evaluation.
    itself = kind // CROWDS == row
    filtered = ~right & triples.contains(facts, np.stack([queries[query, 0], row, other], axis=1))
    counted = ~itself & ~filtered & _unshadowed(query, other, (kind < shape[0] * CROWDS) & ~itself)
    row, kind, other, right = row[counted], kind[counted], other[counted], right[counted]
    cell = np.ravel_multi_index((row, kind, (evidence.times_answered(other, row) - right).clip(max=FULL)), shape)
    hits, tries = (np.bincount(cell, weights, evidence.worth.size).reshape(shape) for weights in (right, None))
    confidence = hits / (tries + _DOUBT)
    confidence[np.arange(shape[1]) // CROWDS == np.arange(shape[0])[:, None]] = 1  # Outside this count, it is sure.
    return confidence

"""A bonus for candidates that are already linked to the anchor, by a training triple or by a mention.

For each relation and kind of link, `confidence` is how often, among training triples, such a link led to
the answer. A candidate's best link adds `weight · log(1 + confidence / 0.002)` to its score. This supplies
what vectors learn poorly: inverse and symmetric relations, and "a beagle is a *hound* that…".
"""

import dataclasses
import functools
import hashlib

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.data import triples
from mkge_jax.model import mentions

_FLOOR = 0.002
_DOUBT = 20
"""Failures added to every count, so that a rare kind of link earns little."""
_CROWDS = (2, 4, 12)
"""A kind of link is split by how many like it the anchor has."""
_MAX_PAIRS = 20_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """Links sorted by anchor and then by other end. An anchor's are `start[anchor] : start[anchor + 1]`.

    It is static in a pytree, so gradients, optimisers and casts pass it by.

    Attributes:
        bonus: `[2 · relations, kinds]`, for tail queries and then for head queries, at weight 1.
    """

    start: np.ndarray
    other: np.ndarray
    kind: np.ndarray
    bonus: np.ndarray

    @functools.cached_property
    def _digest(self) -> bytes:
        return b"".join(hashlib.sha256(a.tobytes()).digest() for a in self.arrays().values())

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Evidence) and self._digest == other._digest

    def __repr__(self) -> str:
        return f"Evidence({len(self.other)} links)"

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def _longest_run(self) -> int:
        """The most links between one pair."""
        anchor = np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))
        changes = np.flatnonzero((np.diff(anchor) != 0) | (np.diff(self.other) != 0))
        return int(np.diff(changes, prepend=-1, append=len(anchor) - 1).max())

    def links_of(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each link of each anchor, as (place in `anchors`, link number)."""
        return triples.spans(self.start[anchors], self.start[anchors + 1] - self.start[anchors])

    def listed(
        self, anchors: np.ndarray, relations: np.ndarray, for_head: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(query, candidate, bonus) for every candidate with a bonus, ordered by query and candidate."""
        query, link = self.links_of(anchors)
        bonus = self.bonus[relations[query] + for_head * (len(self.bonus) // 2), self.kind[link]]
        query, other, bonus = query[bonus > 0], self.other[link[bonus > 0]], bonus[bonus > 0]
        first = np.flatnonzero((np.diff(query, prepend=-1) != 0) | (np.diff(other, prepend=-1) != 0))
        return query[first], other[first], np.maximum.reduceat(bonus, first) if len(first) else bonus

    def between(self, anchor: jax.Array, relation: jax.Array, other: jax.Array, for_head: bool) -> jax.Array:
        """The same bonus in JAX, for ids that broadcast together."""
        start, others, kinds, bonus = map(jnp.asarray, self.arrays().values())
        place, end = start[anchor], start[anchor + 1]
        for bit in reversed(range(int(np.diff(self.start).max()).bit_length())):
            further = place + (1 << bit)
            place = jnp.where((further <= end) & (others.at[further - 1].get(mode="clip") < other), further, place)
        run = place[..., None] + jnp.arange(self._longest_run)
        linked = (run < end[..., None]) & (others.at[run].get(mode="clip") == other[..., None])
        row = relation + for_head * (len(bonus) // 2)
        return jnp.max(linked * bonus[row[..., None], kinds.at[run].get(mode="clip")], axis=-1)


def _both_ways(links: np.ndarray, kinds: int) -> np.ndarray:
    return np.concatenate([links, links[:, ::-1] + np.array([0, kinds, 0], np.int32)])


def link(train: np.ndarray, mentioned: np.ndarray, trained: np.ndarray, bonus: np.ndarray) -> Evidence:
    """Lays out the links of a graph, for a `bonus` table that is already known."""
    relations = len(bonus) // 2
    in_text = _both_ways(mentioned, mentions.KINDS) + np.array([0, 2 * relations, 0], np.int32)
    links = np.concatenate([_both_ways(train, relations), in_text])
    group = np.unique(triples.keys(links[:, :2])[0], return_inverse=True)[1]
    crowd = np.bincount(group, trained[links[:, 2]])[group]
    kind = links[:, 1] * (len(_CROWDS) + 1) + np.digitize(crowd, _CROWDS)
    order = np.argsort(triples.keys(links[:, ::2])[0], kind="stable")
    start = np.concatenate([[0], np.cumsum(np.bincount(links[:, 0], minlength=len(trained)))])
    return Evidence(start.astype(np.int32), links[order, 2], kind[order].astype(np.int32), bonus)


def fit(train: np.ndarray, relations: int, mentioned: np.ndarray, trained: np.ndarray) -> Evidence:
    """Counts confidences by asking for each training triple as if it were a test triple."""
    crowds = len(_CROWDS) + 1
    shape = (2 * relations, 2 * (relations + mentions.KINDS) * crowds)
    among_trained = link(train, mentioned[trained[mentioned[:, ::2]].all(1)], trained, np.zeros(shape, np.float32))
    facts = _both_ways(train, relations)
    queries = np.random.default_rng(0).permutation(facts)
    queries = queries[np.cumsum(np.diff(among_trained.start)[queries[:, 0]]) <= _MAX_PAIRS]
    query, number = among_trained.links_of(queries[:, 0])
    proposed = np.stack([queries[query, 0], queries[query, 1], among_trained.other[number]], axis=1)
    kind = among_trained.kind[number]
    right = proposed[:, 2] == queries[query, 2]
    # A triple is no evidence for itself, and other known answers are filtered, as in evaluation.
    counted = (kind // crowds != proposed[:, 1]) & (right | ~triples.contains(facts, proposed))
    cell = np.ravel_multi_index((proposed[counted, 1], kind[counted]), shape)
    confidence = np.bincount(cell, right[counted], np.prod(shape)) / (np.bincount(cell, None, np.prod(shape)) + _DOUBT)
    return link(train, mentioned, trained, np.log1p(confidence / _FLOOR).reshape(shape).astype(np.float32))

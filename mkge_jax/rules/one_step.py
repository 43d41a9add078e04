"""Rules of one step: "if the candidate is linked to the anchor in this way, it is the answer".

They supply what vectors learn poorly: inverse and symmetric relations, and "a beagle is a *hound* that…".
A rule's confidence is how often such a link led to the answer when training triples were asked for as if hidden.
"""

from typing import NamedTuple

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.rules.links import CROWDS, Links, type_of

FLOOR = 0.002
"""The confidence below which a rule is worth next to nothing."""
LEVELS = 3
"""A candidate has been an answer in this role never, once, or more often. Each level has its own confidence."""
_KINDS = 2**31

_DOUBT, _POOLING, _LUCK = 5.0, 4.0, 0.8
"""Failures added to every type's count; how many tries a type's rate is worth to its kinds; a first hit's discount."""
_LINKS_PER_ANCHOR, _QUERIES_PER_ANCHOR = 512, 8
"""What one anchor may add to the counts, so that a hub neither drowns the others nor takes all the time."""
_TRIES, _LEAST_TRIES_PER_ROLE = 12_000_000, 20_000


class OneStepRules(NamedTuple):
    """Only the rules that were ever right, so the table grows with the data and not with the square of the relations.

    Attributes:
        keys: ascending, from `key`.
        confidence: `float32[rules, LEVELS]`.
        bonus: `float32[rules, LEVELS]`, which `score_fn` adds.
    """

    keys: np.ndarray
    confidence: np.ndarray
    bonus: np.ndarray

    @property
    def weight(self) -> np.floating:
        """What the bonus is, as a multiple of the confidence's `worth`."""
        return self.bonus.max() / worth(self.confidence.max())

    def roles_and_kinds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(self.keys, _KINDS)


def key(role: np.ndarray, kind: np.ndarray) -> np.ndarray:
    return role.astype(np.int64) * _KINDS + kind


def worth(confidence: np.ndarray) -> np.ndarray:
    """A confidence on the scale of scores."""
    return np.log1p(confidence / FLOOR)


def mine(links: Links, trained: np.ndarray, weight: float) -> OneStepRules:
    """Counts hits and tries among the links between trained entities. `weight` scales the bonus."""
    facts = links.facts
    query, link, tries = _tried_links(links, trained)
    role, kind, other = facts.role[query], links.kind[link], links.other[link]
    is_answer = facts.contains(facts.anchor[query], role, other)
    # A triple is no evidence for itself, and a mention counts only where no other triple joins the two.
    counts = (type_of(kind) != role) & (links.is_triple[link] | (links.triples_between[link] == is_answer))
    role, kind, other, is_answer, tries = (array[counts] for array in (role, kind, other, is_answer, tries))
    # A right link is tried by its own triple alone, and a wrong one by each triple of the query.
    tries = np.where(is_answer, 1, tries)

    stated = np.arange(facts.roles)
    ever_right = key(role[is_answer], type_of(kind[is_answer]) * CROWDS)
    types, _ = triples.numbered(np.concatenate([key(stated, stated * CROWDS), ever_right]))
    row, has_rule = triples.find(types, key(role, type_of(kind) * CROWDS))
    row, role, kind, other, is_answer, tries = (a[has_rule] for a in (row, role, kind, other, is_answer, tries))
    level = np.minimum(facts.answers(other, facts.opposite(role)).count - is_answer, LEVELS - 1)
    shape = (len(types), CROWDS, LEVELS)
    cell = np.ravel_multi_index((row, kind % CROWDS, level), shape)
    hits, tries = (np.bincount(cell, weights, np.prod(shape)).reshape(shape) for weights in (is_answer, tries))
    pooled = (hits.sum((1, 2), keepdims=True) - _LUCK) / (tries.sum((1, 2), keepdims=True) + _DOUBT)
    confidence = (np.maximum(hits - _LUCK, 0) + _POOLING * pooled) / (tries + _POOLING)
    confidence[triples.find(types, key(stated, stated * CROWDS))[0]] = 1  # A stated fact is sure.
    table = confidence.reshape(-1, LEVELS).astype(np.float32)
    return OneStepRules((types[:, None] + np.arange(CROWDS)).ravel(), table, np.float32(weight) * worth(table))


def _tried_links(links: Links, trained: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sample of the queries in each role, with their anchors' links: (query, link, how many triples ask it)."""
    facts = links.facts
    usable = np.flatnonzero(trained[links.other])
    first = usable.searchsorted(links.bounds)
    degree = np.diff(first)
    shuffled = np.random.default_rng(0).permutation(len(facts.role))
    chosen = []
    for rows in triples.groups(facts.role[shuffled]):
        cost = np.cumsum(np.minimum(degree[facts.anchor[shuffled[rows]]], _LINKS_PER_ANCHOR))
        chosen.append(shuffled[rows][cost <= max(_TRIES // facts.roles, _LEAST_TRIES_PER_ROLE)])
    queries = np.sort(np.concatenate([np.zeros(0, int), *chosen]))
    anchors = facts.anchor[queries]
    taken = np.minimum(degree[anchors], _LINKS_PER_ANCHOR)
    owner, nth = triples.spans(np.zeros(len(taken), int), taken)
    link = usable[first[anchors][owner] + nth * degree[anchors][owner] // taken[owner]]  # Evenly spread over a hub's.
    return queries[owner], link, np.minimum(facts.sizes[queries], _QUERIES_PER_ANCHOR)[owner]

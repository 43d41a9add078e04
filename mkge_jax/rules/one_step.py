"""Rules of one step: "if the candidate is linked to the anchor in this way, it is the answer".

They supply what vectors learn poorly: inverse and symmetric relations, and "a beagle is a *hound* that…".
A rule's confidence is how often such a link led to the answer when training triples were asked for as if hidden.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.rules.links import DEGREE_BUCKETS, Links, type_of
from mkge_jax.stage_settings import DEFAULT, StageSettings

FLOOR = 0.002
"""The confidence below which a rule is worth next to nothing."""
LEVELS = 3
"""A candidate has been an answer in this role never, once, or more often. Each level has its own confidence."""
_CLASSES = 2**31
_TRIES, _LEAST_TRIES_PER_ROLE, _TRIES_AT_ONCE = 12_000_000, 20_000, 2**19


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
        """What the bonus is, as a multiple of `confidence_to_score`."""
        return self.bonus.max() / confidence_to_score(self.confidence.max())

    def roles_and_classes(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(self.keys, _CLASSES)


def key(role: np.ndarray, link_class: np.ndarray) -> np.ndarray:
    return role.astype(np.int64) * _CLASSES + link_class


def confidence_to_score(confidence: np.ndarray) -> np.ndarray:
    """A confidence on the scale of scores."""
    return np.log1p(confidence / FLOOR)


def mine(links: Links, trained: np.ndarray, weight: float, settings: StageSettings = DEFAULT) -> OneStepRules:
    """Counts hits and tries among the links between trained entities. `weight` scales the bonus."""
    facts, discount, pooling = links.facts, settings.rule_discount, settings.rule_pooling
    parts = [_counted(links, *part) for part in _tried_links(links, trained, settings)]
    keys, level, hits, tries = map(np.concatenate, zip(*parts, strict=True))
    first_of_type, bucket, stated = keys - keys % DEGREE_BUCKETS, keys % DEGREE_BUCKETS, np.arange(facts.roles)
    types, _ = triples.numbered(np.concatenate([key(stated, stated * DEGREE_BUCKETS), first_of_type[hits > 0]]))
    row, has_rule = triples.find(types, first_of_type)
    shape = (len(types), DEGREE_BUCKETS, LEVELS)
    cell = np.ravel_multi_index((row, bucket, level), shape)[has_rule]
    hits, tries = (np.bincount(cell, counts[has_rule], np.prod(shape)).reshape(shape) for counts in (hits, tries))
    pooled = (hits.sum((1, 2), keepdims=True) - discount) / (
        tries.sum((1, 2), keepdims=True) + settings.rule_pseudo_failures
    )
    confidence = (np.maximum(hits - discount, 0) + pooling * pooled) / (tries + pooling)
    confidence[triples.find(types, key(stated, stated * DEGREE_BUCKETS))[0]] = 1  # A stated fact is sure.
    table = confidence.reshape(-1, LEVELS).astype(np.float32)
    return OneStepRules(
        (types[:, None] + np.arange(DEGREE_BUCKETS)).ravel(), table, np.float32(weight) * confidence_to_score(table)
    )


def _tried_links(
    links: Links, trained: np.ndarray, settings: StageSettings
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """A sample of the queries in each role, with their anchors' links, in parts of (query, link, triples that ask)."""
    facts = links.facts
    usable = np.flatnonzero(trained[links.other])
    first = usable.searchsorted(links.bounds)
    degree = np.diff(first)
    shuffled = np.random.default_rng(0).permutation(len(facts.role))
    chosen = []
    for rows in triples.groups(facts.role[shuffled]):
        cost = np.cumsum(np.minimum(degree[facts.anchor[shuffled[rows]]], settings.links_per_anchor))
        chosen.append(shuffled[rows][cost <= max(_TRIES // facts.roles, _LEAST_TRIES_PER_ROLE)])
    queries = np.sort(np.concatenate([np.zeros(0, int), *chosen]))
    lengths = np.minimum(degree[facts.anchor[queries]], settings.links_per_anchor)
    for part in np.array_split(np.arange(len(queries)), lengths.sum() // _TRIES_AT_ONCE + 1):
        owner, nth = triples.spans(np.zeros(len(part), int), lengths[part])
        query, taken = queries[part][owner], lengths[part][owner]
        anchor = facts.anchor[query]
        link = usable[first[anchor] + nth * degree[anchor] // taken]  # Evenly spread over a hub's.
        yield query, link, np.minimum(facts.sizes[query], settings.queries_per_anchor)


def _counted(links: Links, query: np.ndarray, link: np.ndarray, tries: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each `key` and level that these links have: (key, level, hits, tries)."""
    facts = links.facts
    role, link_class, other = facts.role[query], links.link_class[link], links.other[link]
    is_answer = facts.contains(facts.anchor[query], role, other)
    # A triple is no evidence for itself, and a mention counts only where no other triple joins the two.
    counts = (type_of(link_class) != role) & (links.is_triple[link] | (links.triples_between[link] == is_answer))
    role, link_class, other, is_answer, tries = (array[counts] for array in (role, link_class, other, is_answer, tries))
    level = np.minimum(facts.answers(other, facts.opposite(role)).count - is_answer, LEVELS - 1)
    cells, cell = triples.numbered(key(role, link_class) * LEVELS + level)
    # A right link is tried by its own triple alone, and a wrong one by each triple of the query.
    return *np.divmod(cells, LEVELS), np.bincount(cell, is_answer), np.bincount(cell, np.where(is_answer, 1, tries))

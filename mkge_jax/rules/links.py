"""The links that rules are made of: triples and mentions, each in both directions.

A link's type is its role, or `roles + sort` for a mention, or `roles + mentions.SORTS + sort` for being mentioned.
Its class is the type together with a bucket for its anchor's degree: how many links of that type the anchor has.
"""

import functools
from typing import NamedTuple

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import Graph
from mkge_jax.rules import mentions

DEGREE_BUCKETS = 4
_BUCKET_LIMITS = (2, 4, 12)
NO_LINKS = np.zeros((0, 3), np.int32)


def type_count(relations: int) -> int:
    return 2 * relations + 2 * mentions.SORTS


def class_of(link_type: np.ndarray, degree: np.ndarray) -> np.ndarray:
    return link_type * DEGREE_BUCKETS + np.digitize(degree, _BUCKET_LIMITS).astype(np.int32)


def type_of(link_class: np.ndarray) -> np.ndarray:
    return link_class // DEGREE_BUCKETS


def from_mentions(mentioned: np.ndarray, trained: np.ndarray, relations: int) -> np.ndarray:
    """`int32[n, 3]` links as (anchor, class, other end), from `mentions.of`.

    Only trained entities count towards a degree, so that adding an entity changes no link between the others.
    """
    anchor, sort, other = triples.by_role(mentioned, mentions.SORTS).T
    _, group = triples.numbered(anchor.astype(np.int64) * 2 * mentions.SORTS + sort)
    degree = np.bincount(group, trained[other])[group]
    return np.stack([anchor, class_of(2 * relations + sort, degree), other], axis=1, dtype=np.int32)


class Bundles(NamedTuple):
    """Links in bundles: those of one class at one anchor. Whole bundles can be passed over, however large a hub is.

    Attributes:
        bounds: an anchor's bundles are `bounds[anchor] : bounds[anchor + 1]`, the smallest first.
        start: of each bundle, whose links are `start : start + size`; `link_class` likewise.
        other: of each link; `counts` likewise, as in `Links`.
    """

    bounds: np.ndarray
    start: np.ndarray
    size: np.ndarray
    link_class: np.ndarray
    other: np.ndarray
    counts: np.ndarray

    def of(self, anchors: np.ndarray, most: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
        """Each anchor's bundles, or its `most` smallest, as (place in `anchors`, bundle)."""
        first = self.bounds[anchors]
        return triples.spans(first, np.minimum(self.bounds[anchors + 1] - first, most).astype(np.intp))


class Links:
    """All links, sorted by anchor, other end and class. An entity's are `bounds[entity] : bounds[entity + 1]`.

    Args:
        facts: the triples that count as evidence.
        text_links: from `from_mentions`.

    Attributes:
        stated: the index of those triples, and `facts` the same without loops, which are no links.
        counts: whether each link is a triple, or a mention between two entities that no triple joins.
        triples_between: for each link, how many triples join its two ends, up to 2.
    """

    def __init__(self, facts: np.ndarray, text_links: np.ndarray, entities: int, relations: int):
        self.stated, is_link = Facts(facts, entities, relations), facts[:, 0] != facts[:, 2]
        self.facts = index = self.stated if is_link.all() else Facts(facts[is_link], entities, relations)
        anchor = np.concatenate([np.repeat(index.anchor, index.sizes), text_links[:, 0]])
        other = np.concatenate([index.answer, text_links[:, 2]])
        link_class = np.concatenate([np.repeat(class_of(index.role, index.sizes), index.sizes), text_links[:, 1]])
        self._classes = int(link_class.max(initial=0)) + 1
        anchor, self.other, self.link_class = triples.sorted_columns(
            (anchor, other, link_class), (entities, entities, self._classes)
        )
        self.bounds = triples.bounds(anchor, entities)
        self.is_triple = type_of(self.link_class) < index.roles
        pairs = triples.run_starts(anchor, self.other)
        between = np.minimum(np.add.reduceat(self.is_triple, pairs, dtype=np.int32), 2).astype(np.int8)
        self.triples_between = np.repeat(between, np.diff(pairs, append=len(anchor)))
        self.counts = self.is_triple | (self.triples_between == 0)

    def anchors(self) -> np.ndarray:
        """Of each link."""
        return np.repeat(np.arange(self.facts.entities, dtype=np.int32), np.diff(self.bounds))

    @functools.cached_property
    def _pairs(self) -> np.ndarray:
        return self.anchors().astype(np.int64) * self.facts.entities + self.other

    def between(self, anchors: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The links that count between each pair of entities, as (place of the pair, link)."""
        wanted = anchors.astype(np.int64) * self.facts.entities + others
        first, is_linked = triples.find(self._pairs, wanted)
        linked = np.flatnonzero(is_linked)
        place, link = triples.spans(first[linked], self._pairs.searchsorted(wanted[linked], "right") - first[linked])
        return linked[place[self.counts[link]]], link[self.counts[link]]

    @functools.cached_property
    def bundles(self) -> Bundles:
        return self._bundled(slice(None))

    def bundles_among(self, entities: np.ndarray) -> Bundles:
        """Of the links between these `bool[entities]`."""
        is_kept = np.repeat(entities, np.diff(self.bounds)) & entities[self.other]
        return self.bundles if is_kept.all() else self._bundled(is_kept)

    def _bundled(self, links: np.ndarray | slice) -> Bundles:
        entities, columns = self.facts.entities, (self.anchors(), self.link_class, self.other, self.counts)
        anchor, link_class, other, counts = triples.sorted_columns(
            [column[links] for column in columns], (entities, self._classes, entities, 2)
        )
        start = triples.run_starts(anchor, link_class)
        size, owner = np.diff(start, append=len(anchor)).astype(np.int32), anchor[start]
        order = np.argsort(owner.astype(np.int64) * (len(other) + 1) + size, kind="stable")
        start = start[order]
        return Bundles(triples.bounds(owner, entities), start, size[order], link_class[start], other, counts > 0)


def with_newcomers(old: np.ndarray, texts: mentions.Texts, graph: Graph) -> np.ndarray:
    """The text links of a graph that has more entities than `texts`, which has the `old` links.

    A new link joins the degree bucket that its anchor already has for that type.
    """
    first, trained = len(texts.names), graph.trained
    mentioned = texts.mentions_with(graph.names[first:], graph.descriptions[first:], trained[first:])
    new = from_mentions(mentioned, trained, len(graph.relations))
    old_keys, new_keys = triples.keys(*(np.stack([part[:, 0], type_of(part[:, 1])], axis=1) for part in (old, new)))
    concerned = np.flatnonzero(triples.find(np.sort(new_keys), old_keys)[1])
    concerned = concerned[np.argsort(old_keys[concerned])]
    place, has_bucket = triples.find(old_keys[concerned], new_keys)
    new[has_bucket, 1] = old[concerned[place[has_bucket]], 1]
    return np.concatenate([old, new])

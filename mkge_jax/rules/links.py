"""The links that rules are made of: triples and mentions, each in both directions.

A link's type is its role, or `roles + sort` for a mention, or `roles + mentions.SORTS + sort` for being mentioned.
Its kind is the type together with its crowd: a class for how many links of that type its anchor has.
"""

import functools

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.rules import mentions

CROWDS = 4
_CROWD_LIMITS = (2, 4, 12)
NO_LINKS = np.zeros((0, 3), np.int32)


def type_count(relations: int) -> int:
    return 2 * relations + 2 * mentions.SORTS


def kind_of(link_type: np.ndarray, crowd_size: np.ndarray) -> np.ndarray:
    return link_type * CROWDS + np.digitize(crowd_size, _CROWD_LIMITS)


def type_of(kind: np.ndarray) -> np.ndarray:
    return kind // CROWDS


def from_mentions(mentioned: np.ndarray, trained: np.ndarray, relations: int) -> np.ndarray:
    """`int32[n, 3]` links as (anchor, kind, other end), from `mentions.of`.

    Only trained entities count towards a crowd, so that adding an entity changes no link between the others.
    """
    anchor, sort, other = triples.by_role(mentioned, mentions.SORTS).T
    _, group = triples.numbered(anchor.astype(np.int64) * 2 * mentions.SORTS + sort)
    crowd_size = np.bincount(group, trained[other])[group]
    return np.stack([anchor, kind_of(2 * relations + sort, crowd_size), other], axis=1, dtype=np.int32)


class Links:
    """All links, sorted by anchor, other end and kind. An entity's are `bounds[entity] : bounds[entity + 1]`.

    Args:
        facts: the triples that count as evidence.
        text_links: from `from_mentions`.

    Attributes:
        stated: the index of those triples, and `facts` the same without loops, which are no links.
    """

    def __init__(self, facts: np.ndarray, text_links: np.ndarray, entities: int, relations: int):
        self.stated, is_link = Facts(facts, entities, relations), facts[:, 0] != facts[:, 2]
        self.facts = index = self.stated if is_link.all() else Facts(facts[is_link], entities, relations)
        anchor = np.concatenate([np.repeat(index.anchor, index.sizes), text_links[:, 0]])
        other = np.concatenate([index.answer, text_links[:, 2]])
        kind = np.concatenate([np.repeat(kind_of(index.role, index.sizes), index.sizes), text_links[:, 1]])
        kinds = int(kind.max(initial=0)) + 1
        (keys,) = triples.keys(np.stack([anchor, other, kind]).T, sizes=(entities, entities, kinds))
        keys.sort()
        self._pair, kind = triples.split(keys, kinds)
        self.kind, self.other = kind.astype(np.int32), triples.split(self._pair, entities)[1].astype(np.int32)
        self.bounds = self._pair.searchsorted(np.arange(entities + 1) * entities)

    @functools.cached_property
    def is_triple(self) -> np.ndarray:
        return type_of(self.kind) < self.facts.roles

    @functools.cached_property
    def triples_between(self) -> np.ndarray:
        """For each link, how many triples join its two ends."""
        pair = np.zeros(len(self._pair), np.intp)
        pair[triples.run_starts(self._pair)[1:]] = 1
        pair.cumsum(out=pair)
        return np.bincount(pair[self.is_triple], minlength=len(pair)).astype(np.int32)[pair]

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """Whether each link is a triple, or a mention between two entities that no triple joins."""
        return self.is_triple | (self.triples_between == 0)

    def anchors(self) -> np.ndarray:
        """Of each link."""
        return self._pair // self.facts.entities

    def of(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each link of each anchor, as (place in `anchors`, link)."""
        return triples.spans(self.bounds[anchors], self.bounds[anchors + 1] - self.bounds[anchors])


def with_newcomers(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Both sets of text links. A new link joins the crowd that its anchor already has for that type."""
    old_keys, new_keys = triples.keys(*(np.stack([own[:, 0], type_of(own[:, 1])], axis=1) for own in (old, new)))
    concerned = np.flatnonzero(triples.find(np.sort(new_keys), old_keys)[1])
    concerned = concerned[np.argsort(old_keys[concerned])]
    place, has_crowd = triples.find(old_keys[concerned], new_keys)
    new = new.copy()
    new[has_crowd, 1] = old[concerned[place[has_crowd]], 1]
    return np.concatenate([old, new])

"""The links between entities, which are facts and mentions, and how often a chain of them goes with a relation.

A link's type is a role of `Facts`, or for a mention the number of roles plus its role among the mentions.
"""

import functools
from collections.abc import Sequence

import numpy as np

from mkge_jax.explaining.reason import Count
from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.rules import links, mentions

SAME_NAME, ENDS_IN_NAME, SAME_STEM, EARLY_MENTION, MENTION = range(5)
SORTS = 5
SORT_OF_MINED = np.full(mentions.SORTS, MENTION, np.int32)
"""The sorts of `rules.mentions` are finer than a reader could check."""
SORT_OF_MINED[[mentions.SAME_NAME, mentions.ENDS_IN_NAME, mentions.SAME_STEM]] = SAME_NAME, ENDS_IN_NAME, SAME_STEM
SORT_OF_MINED[[mentions.MENTION, mentions.MENTION + 1]] = EARLY_MENTION
_LINKS_OF_ONE, _PATHS_COUNTED, _PATHS_FROM_ONE, _COUNTS_KEPT = 256, 2**15, 2**12, 2**16


class Links:
    """
    Args:
        mined: the links of the rules, if there are any. Only their mentions are read.
        kind: `[entities]`, a number for each kind.
    """

    def __init__(self, facts: Facts, mined: links.Links | None, kind: np.ndarray):
        self.facts, self.mentions, self._kind = facts, _mentions(facts, mined), kind
        self.count = functools.lru_cache(_COUNTS_KEPT)(self._count)
        self._starts = functools.lru_cache(64)(self._shuffled_holders)

    def index_of(self, link_type: int) -> tuple[Facts, int]:
        """The index that has the links of this type, and their role in it."""
        roles = self.facts.roles
        return (self.facts, link_type) if link_type < roles else (self.mentions, link_type - roles)

    def opposite(self, link_type: int) -> int:
        index, role = self.index_of(link_type)
        return link_type - role + (role + index.relations) % index.roles

    def has(self, source: int, link_type: int, target: int) -> bool:
        index, role = self.index_of(link_type)
        return bool(index.contains(np.array([source]), np.array([role]), np.array([target]))[0])

    def of(self, entity: int) -> tuple[np.ndarray, np.ndarray]:
        """An entity's links as (type, other end). Of a hub's there are only some of each type."""
        (roles, others), (sorts, mentioned) = some_facts(self.facts, entity), some_facts(self.mentions, entity)
        return np.append(roles, sorts + self.facts.roles), np.append(others, mentioned)

    def to(self, sources: np.ndarray, target: int) -> tuple[np.ndarray, np.ndarray]:
        """All links from these entities to one, as (place in `sources`, type)."""
        places, types = [], []
        for index, first_type in ((self.facts, 0), (self.mentions, self.facts.roles)):
            roles = index.role[_queries(index, target)]
            place, role = np.nonzero(index.contains(np.array(target), roles, sources[:, None]))
            places.append(place)
            types.append(first_type + index.opposite(roles[role]))
        return np.concatenate(places), np.concatenate(types)

    def _shuffled_holders(self, link_type: int, kind: int) -> np.ndarray:
        index, role = self.index_of(link_type)
        holders = index.anchor[index.role == role]
        return np.random.default_rng(0).permutation(holders[self._kind[holders] == kind] if kind else holders)

    def _count(self, relation: int, chain: Sequence[int], head_kind: int, tail_kind: int) -> Count:
        """Among the pairs that a path with these types of link joins, those that the relation joins too.

        No path visits an entity twice. Kind 0 stands for any. Past a limit, the paths of only some heads are followed.
        """
        visited, sampled = [self._starts(chain[0], head_kind)], False
        for link_type in chain:
            index, role = self.index_of(link_type)
            following = index.answers(visited[-1][:_PATHS_COUNTED], np.array(role))
            room = np.minimum(following.count, _PATHS_FROM_ONE).cumsum().searchsorted(_PATHS_COUNTED, "right")
            path, _, end = following.select(slice(room)).spread(_PATHS_FROM_ONE)
            sampled |= len(visited[-1]) > _PATHS_COUNTED or len(end) < following.count.sum()
            is_new = np.all([entities[path] != end for entities in visited], axis=0)
            visited = [*(entities[path[is_new]] for entities in visited), end[is_new]]
        pairs = visited[0].astype(np.int64) * self.facts.entities + visited[-1]
        pairs = triples.numbered(pairs[self._kind[visited[-1]] == tail_kind] if tail_kind else pairs)[0]
        heads, tails = triples.split(pairs, self.facts.entities)
        return Count(int(self.facts.contains(heads, np.array(relation), tails).sum()), len(pairs), bool(sampled))


def some_facts(facts: Facts, entity: int) -> tuple[np.ndarray, np.ndarray]:
    """An entity's facts as (role, other end), less its loops. Of a hub's there are only some in each role."""
    roles = facts.role[_queries(facts, entity)]
    most = _LINKS_OF_ONE if facts.degree[entity] <= _LINKS_OF_ONE else max(_LINKS_OF_ONE // len(roles), 2)
    role, _, other = facts.answers(np.array(entity), roles).spread(most)
    return roles[role[other != entity]], other[other != entity]


def _queries(facts: Facts, entity: int) -> slice:
    return slice(*facts.anchor.searchsorted(np.array([entity, entity + 1], facts.anchor.dtype)))


def _mentions(facts: Facts, mined: links.Links | None) -> Facts:
    """As triples of (entity, sort, the entity that it refers to). An early mention is a mention too."""
    if mined is None:
        return Facts(links.NO_LINKS, facts.entities, SORTS)
    sort = links.type_of(mined.link_class) - facts.roles
    rows = np.flatnonzero((sort >= 0) & (sort < mentions.SORTS))
    found = np.stack([mined.anchors()[rows], SORT_OF_MINED[sort[rows]], mined.other[rows]], axis=1)
    early = found[found[:, 1] == EARLY_MENTION]
    early[:, 1] = MENTION
    return Facts(np.concatenate([found, early]), facts.entities, SORTS)

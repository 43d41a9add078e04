"""Where a graph's missing facts are: how many answers each entity lacks in each role, and where it can lack none.

If facts are lost at odds t, an entity that kept s answers has lost t·(s + 1)·n[s + 1] / n[s] on average, where n[s]
entities kept s (Robbins's formula). So a blank in a full column lacks about one, and an entity at a ceiling lacks none.
"""

import functools
from typing import NamedTuple

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.reranking import completeness as estimates
from mkge_jax.reranking.completeness import Completeness
from mkge_jax.reranking.index import Index
from mkge_jax.rules.links import type_of

_CACHED_VALUES = 2**22
_PSEUDO_HOLDERS, _PSEUDO_BLANKS, _SAMPLED_FACTS = 2, 10, 2000
_LEAST_ROOM = 0.02
_AT_A_QUOTA, _STRAY_SHARE = 20, 0.01
"""A quota is a number of answers that so many entities have, and that no more than this share as many exceed."""


class _OfRole(NamedTuple):
    """Expected numbers of missing answers: by number of stated ones, by group of `Affinities`, and by sort.

    `usual` is a holder's mean number of answers.
    """

    by_count: np.ndarray
    by_group: np.ndarray
    by_sort: np.ndarray
    usual: float
    quota: float
    closed_groups: np.ndarray


class Gaps:
    """Nothing but its sort tells what an entity without facts lacks. A sort is a kind and a set of modalities.

    Args:
        asked_about: an entity that was described for one question, perhaps with less than it has.
    """

    def __init__(self, index: Index, completeness: Completeness, asked_about: int | None = None):
        self.completeness, self._index, self._asked_about = completeness, index, asked_about
        self.odds = np.tile(completeness.rate / (1 - completeness.rate), 2)
        self._has_new = bool(index.is_new.any())
        self._of = functools.lru_cache(max(_CACHED_VALUES // index.affinities.group_count, 4))(self._of_role)
        self.implied = functools.cache(self._implied)

    @functools.cached_property
    def with_room(self) -> "Gaps":
        """The same with a little missing everywhere. Even a complete relation has room for a new entity's facts."""
        if self.completeness.rate.min() >= _LEAST_ROOM:
            return self
        roomy = self.completeness._replace(rate=np.maximum(self.completeness.rate, _LEAST_ROOM))
        return Gaps(self._index, roomy, self._asked_about)

    @functools.cached_property
    def _sorts(self) -> "_Sorts":
        return _Sorts(self._index, self.odds, self._asked_about)

    def _of_role(self, role: int) -> _OfRole:
        facts, affinities, odds = self._index.facts, self._index.affinities, self.odds[role]
        queries = facts.of_role(role)
        holder, sizes = facts.anchor[queries], facts.sizes[queries]
        histogram, usual = np.bincount(sizes, minlength=2), max(facts.counts[role], 1) / max(len(sizes), 1)

        # Large counts are rare, so each is pooled with the next few.
        count = np.arange(len(histogram))
        summed = np.append(0, np.cumsum(count * histogram))
        kept, of_more = (
            summed.take(count + count // 3 + shift + 1, mode="clip") - summed.take(count + shift, mode="clip")
            for shift in (0, 1)
        )
        pseudo, overall = _PSEUDO_HOLDERS * count + 1e-9, 1 - histogram[1] / (facts.counts[role] + 1)
        by_count = odds * count * (of_more + pseudo * overall) / (kept + pseudo)

        is_lone = facts.degree[holder] == 1
        members = affinities.linked - np.bincount(affinities.group[holder], minlength=affinities.group_count)
        plausibility = affinities.of(role).share.astype(float) ** 2 + 1e-6
        plausibility /= plausibility @ members + 0.01
        # A group's blanks go by the entities that are like them but for one answer. A small group goes by its traits.
        by_traits = plausibility * (histogram[1] - is_lone.sum() + 0.5 * overall)
        alike = np.bincount(affinities.without(role, holder[(sizes == 1) & ~is_lone]), minlength=len(members))
        by_chance = odds * (alike + _PSEUDO_BLANKS * by_traits) / (members + _PSEUDO_BLANKS)
        by_group = np.minimum(by_chance + plausibility * self.completeness.further[role], usual * (1 + odds))

        above = len(sizes) - histogram.cumsum()
        is_quota = (histogram >= _AT_A_QUOTA) & (above <= _STRAY_SHARE * histogram)
        by_sort = self._sorts.expected(holder, sizes, odds) if self._has_new else np.zeros(0)
        quota = is_quota.argmax() if is_quota.any() else np.inf
        is_full = (members < affinities.linked) & (quota == 1)
        return _OfRole(by_count, by_group, by_sort, usual, quota, is_full | affinities.of(role).is_impossible)

    def _implied(self, role: int) -> np.ndarray:
        """`[roles]`: of the pairs that each other role links and this one does not, the share that it should.

        For each such pair that has both, as many have lost this one as its odds say.
        """
        assert self._index.evidence
        links, facts = self._index.evidence.links, self._index.facts
        queries = facts.of_role(role)
        query, place = triples.spans(facts.bounds[queries], facts.sizes[queries])
        stride = len(query) // _SAMPLED_FACTS + 1
        _, link = links.between(facts.anchor[queries[query[::stride]]], facts.answer[place[::stride]])
        other = type_of(links.link_class[link])
        both = np.minimum(np.bincount(other[other < facts.roles], minlength=facts.roles) * stride, facts.counts)
        return (self.odds[role] * both / (facts.counts - both + 1)).astype(np.float32)

    def closed_groups(self, role: int) -> np.ndarray:
        """`bool[groups]`: those of which every member `is_closed`."""
        return self._of(role).closed_groups

    def expected(self, roles: np.ndarray, entities: np.ndarray) -> np.ndarray:
        """How many answers are missing, for `[queries]` roles and `[queries, places]` entities."""
        index, result = self._index, np.empty(entities.shape, np.float32)
        counts = index.facts.answers(entities, roles[:, None]).count
        for rows in triples.groups(roles):
            role, count, own = int(roles[rows[0]]), counts[rows], entities[rows]
            of_role = self._of(role)
            values = np.where(count > 0, of_role.by_count[count], of_role.by_group[index.affinities.group[own]])
            if self._asked_about is not None:  # It lacks all that entities with its traits have.
                lacks = index.affinities.of(role).share[index.affinities.group[self._asked_about]] * of_role.usual
                values[(own == self._asked_about) & (count == 0)] = lacks
            if (is_new := index.is_new[own]).any():
                values[is_new] = of_role.by_sort[self._sorts.of_entity[own[is_new]]]
            result[rows] = values
        return result

    def is_closed(self, roles: np.ndarray, entities: np.ndarray) -> np.ndarray:
        """Whether each of `[n]` entities can have no further answer: its quota is full, or its kind cannot."""
        index, result = self._index, np.zeros(len(roles), bool)
        counts = index.facts.answers(entities, roles).count
        for rows in triples.groups(roles):
            own = self._of(int(roles[rows[0]]))
            result[rows] = own.closed_groups[index.affinities.group[entities[rows]]] | (counts[rows] >= own.quota)
        return result

    def rules_out(self, anchors: np.ndarray, roles: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return self.is_closed(roles, anchors) | self.is_closed(self._index.facts.opposite(roles), answers)


class _Sorts:
    """An entity without facts either lost its few by chance, or lacks as many as others of its sort have."""

    def __init__(self, index: Index, odds: np.ndarray, asked_about: int | None):
        facts, everyone = index.facts, np.arange(index.facts.entities)
        kind, modalities = index.affinities.kinds(everyone), np.zeros(facts.entities, np.int64)
        for table in index.tables.has.values():
            modalities = 2 * modalities + table[everyone][:, 0]
        keys, self.of_entity = triples.numbered(2 * ((kind + 1) << 32 | modalities) + (everyone == asked_about))
        kind, modalities = np.divmod(keys // 2, 2**32)
        self._degree = facts.degree
        cells = self.of_entity * 5 + np.minimum(facts.degree, 4)
        histogram = np.bincount(cells, minlength=5 * len(keys)).reshape(-1, 5)
        without, self._with, self._lone = histogram[:, 0], histogram[:, 1:].sum(1), histogram[:, 1]
        lost = estimates.emptied(histogram, odds @ facts.counts / facts.counts.sum())[:, 0].clip(0)
        # Data seldom lists the entities that chance has emptied, and then has far fewer than it would give.
        self._by_chance = np.where(2 * without >= lost, np.minimum(lost / np.maximum(without, 1), 1), 0)
        # A sort that has no facts at all may be any that has its kind and its modalities.
        could_be = ((kind[:, None] == kind) | (kind[:, None] == 0)) & (modalities[:, None] & ~modalities == 0)
        could_be |= ~(could_be & (self._with > 0)).any(1, keepdims=True)
        self._could_be = np.where(self._with[:, None] > 0, np.eye(len(keys), dtype=bool), could_be)

    def expected(self, holder: np.ndarray, sizes: np.ndarray, odds: float) -> np.ndarray:
        """By sort, for the role that has these holders."""
        sort, sorts = self.of_entity[holder], len(self._with)
        usual = (1 + odds) * np.bincount(sort, sizes, sorts) / np.maximum(self._with, 1)
        share_of_lone = np.bincount(sort, self._degree[holder] == 1, sorts) / np.maximum(self._lone, 1)
        return self._by_chance * share_of_lone + (1 - self._by_chance) * (self._could_be * usual).max(1)

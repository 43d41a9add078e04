"""An index of facts: the answers that each entity has in each role."""

import functools
from typing import TypeVar

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.lookup import Lookup

Roles = TypeVar("Roles", int, np.ndarray)
_USUAL_LOOP_SHARE = 0.05


class Facts:
    """Distinct triples, looked up from either end. `triples.by_role` explains roles.

    A query is an anchor and a role. The queries that have answers are sorted by anchor and then by role.

    Attributes:
        anchor: of each query that has answers; `role` likewise.
        bounds: query `q` has the ascending answers `answer[bounds[q] : bounds[q + 1]]`.
    """

    def __init__(self, facts: np.ndarray, entities: int, relations: int):
        self.triples, self.entities, self.relations, self.roles = facts, entities, relations, 2 * relations
        anchor, role, answer = triples.by_role(facts, relations).T
        self._facts = Lookup(np.sort(self.key(anchor, role) * entities + answer))
        query_keys, answer = triples.split(self._facts.keys, entities)
        first = triples.run_starts(query_keys)
        self._queries, self.answer = Lookup(query_keys[first]), answer.astype(np.int32)
        self.anchor, self.role = (part.astype(np.int32) for part in triples.split(self._queries.keys, self.roles))
        self.bounds = np.append(first, len(answer))

    def key(self, anchors: np.ndarray, roles: np.ndarray) -> np.ndarray:
        return anchors.astype(np.int64) * self.roles + roles

    def opposite(self, roles: Roles) -> Roles:
        """The same relations, asked from the other end."""
        return (roles + self.relations) % self.roles

    def answers(self, anchors: np.ndarray, roles: np.ndarray) -> triples.Answers:
        """The answers to each query. The arrays may have any shapes that broadcast together."""
        query, found = self._queries.find(self.key(anchors, roles))
        start = self.bounds[query]
        return triples.Answers(self.answer, start, self.bounds[query + found] - start)

    def number(self, anchors: np.ndarray, roles: np.ndarray) -> np.ndarray:
        """Each query's place among those that have answers, or −1."""
        query, found = self._queries.find(self.key(anchors, roles))
        return np.where(found, query, -1)

    def of_role(self, role: int) -> np.ndarray:
        """The places of the queries in this role."""
        return self._by_role[role]

    def contains(self, anchors: np.ndarray, roles: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return self._facts.find(self.key(anchors, roles) * self.entities + answers)[1]

    def answer_counts(self, role: int) -> np.ndarray:
        """`[entities]`: how many answers each has in this role."""
        counts, queries = np.zeros(self.entities, np.int32), self.of_role(role)
        counts[self.anchor[queries]] = self.sizes[queries]
        return counts

    @functools.cached_property
    def _by_role(self) -> list[np.ndarray]:
        return np.split(np.argsort(self.role, kind="stable"), np.cumsum(self.holders))

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """How many answers each query has."""
        return np.diff(self.bounds)

    @functools.cached_property
    def degree(self) -> np.ndarray:
        """`[entities]`: how many facts each entity is in."""
        return np.bincount(self.anchor, self.sizes, self.entities).astype(np.int64)

    @functools.cached_property
    def holders(self) -> np.ndarray:
        """`[roles]`: how many entities have an answer in each role."""
        return np.bincount(self.role, minlength=self.roles)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """`[roles]`: how many facts each role's relation has."""
        return np.tile(np.bincount(self.triples[:, 1], minlength=self.relations), 2)

    @functools.cached_property
    def usual_loops(self) -> np.ndarray:
        """`bool[roles]`: whether a relation often links an entity to itself. One stray row is not enough."""
        head, relation, tail = self.triples.T
        loops = np.tile(np.bincount(relation[head == tail], minlength=self.relations), 2)
        return loops >= np.maximum(_USUAL_LOOP_SHARE * self.counts, np.clip(self.counts, 1, 2))

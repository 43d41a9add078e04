"""The other ways by which the two ends of a triple are joined: by one link, or by two.

A route is the type of a link, as in `rules.links`, or `types * (1 + first) + second` for two links.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mkge_jax.cleaning.tally import Tally, highest
from mkge_jax.graph import triples
from mkge_jax.graph.lookup import Lookup
from mkge_jax.graph.triples import Answers
from mkge_jax.rules import links, mentions

_FOLLOWED, _EXPECTED = 48, 4


class Found(NamedTuple):
    """A row for each route of each triple. `weight` is the higher the more ways it has, and the fewer hubs."""

    triple: np.ndarray
    route: np.ndarray
    weight: np.ndarray


class Missing(NamedTuple):
    """`[triples, _EXPECTED]`: routes that a triple could have and lacks, and how many of the others have them."""

    route: np.ndarray
    hits: np.ndarray
    cases: np.ndarray


class Routes:
    def __init__(self, facts: np.ndarray, text_links: np.ndarray, entities: int, relations: int):
        self._links = found = links.Links(facts, text_links, entities, relations)
        self.facts, self.types, self._entities = found.stated, links.type_count(relations), entities
        anchor, self._type = found.anchors().astype(np.int64), links.type_of(found.link_class).astype(np.int64)
        starts = triples.run_starts(anchor, found.other)
        self._pairs, self._starts = (
            Lookup(anchor[starts] * entities + found.other[starts]),
            np.append(starts, len(anchor)),
        )
        self._degree, roles, sorts = np.diff(found.bounds), np.arange(2 * relations), np.arange(2 * mentions.SORTS)
        self._reverse = np.append(self.facts.opposite(roles), len(roles) + np.roll(sorts, mentions.SORTS))
        self._has = sparse.csr_array((np.ones(len(anchor)), (anchor, self._type)), (entities, self.types))
        self._totals = self._has.sum(0)
        self._paths = (self._has.T @ self._has).tocsr()

    def _between(self, anchors: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(place of the pair, type) for each link between them."""
        pair, is_linked = self._pairs.find(anchors.astype(np.int64) * self._entities + others)
        linked = np.flatnonzero(is_linked)
        start = self._starts[pair[linked]]
        place, link = triples.spans(start, self._starts[pair[linked] + 1] - start)
        return linked[place], self._type[link]

    def of(self, rows: np.ndarray) -> Found:
        """No route passes through the triple itself."""
        head, relation, tail = rows.T
        direct, link_type = self._between(head, tail)
        direct, link_type = (own[link_type != relation[direct]] for own in (direct, link_type))

        from_tail = self._degree[tail] < self._degree[head]
        near, far = np.where(from_tail, tail, head), np.where(from_tail, head, tail)
        every = np.arange(len(self._type))
        triple, _, link = Answers(every, self._links.bounds[near], self._degree[near]).spread(_FOLLOWED)
        place, second = self._between(self._links.other[link], far[triple])
        triple, first, middle = triple[place], self._type[link[place]], self._links.other[link[place]]
        first, second = np.where(from_tail[triple], self._reverse[np.stack([second, first])], [first, second])

        route = np.append(link_type, self.types * (1 + first) + second)
        cells, cell = triples.numbered(np.append(direct, triple) * self.count + route)
        weight = np.append(np.ones(len(direct)), self._degree[middle] ** -0.5)
        return Found(*triples.split(cells, self.count), np.bincount(cell, weight))

    @property
    def count(self) -> int:
        return self.types * (self.types + 1)

    def ways(self, route: np.ndarray) -> np.ndarray:
        """How often each route can be taken in the whole graph."""
        first, second = np.divmod(route, self.types)
        in_two = _at(self._paths, self._reverse[np.maximum(first - 1, 0)], second)
        return np.where(first == 0, self._totals[second], in_two)

    def could_have(self, rows: np.ndarray, route: np.ndarray) -> np.ndarray:
        """Whether each triple's head has the first of a route's two links, and its tail the second."""
        (head, relation, tail), (first, second) = rows.T, np.divmod(route, self.types)
        is_stated = self.facts.contains(head, relation, tail)
        leaves = _at(self._has, head, np.maximum(first - 1, 0)) > is_stated * (first - 1 == relation)
        arrives = _at(self._has, tail, self._reverse[second]) > is_stated * (second == relation)
        return (first == 0) | leaves & arrives


def _at(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix[rows, columns] if len(rows) else np.zeros(0)


class UsualRoutes:
    """Which routes the facts of each relation have, in a sample of them."""

    def __init__(self, routes: Routes, sample: np.ndarray):
        found, relations, self._count = routes.of(sample), routes.facts.relations, routes.count
        self._sampled, self._facts = np.bincount(sample[:, 1], minlength=relations), routes.facts.counts
        self._hits = Tally(sample[found.triple, 1].astype(np.int64) * self._count + found.route)
        relation, route = triples.split(self._hits.keys, self._count)
        order = np.lexsort((-self._hits.counts, relation))
        place = triples.place_in_run(relation[order])
        order, place = order[place < _EXPECTED], place[place < _EXPECTED]
        self._expected = np.full((relations, _EXPECTED), -1)
        self._expected[relation[order], place] = route[order]
        self._cases = np.zeros((relations, _EXPECTED), int)
        np.add.at(self._cases, sample[:, 1], self._applies(routes, sample))

    def is_sample(self, relation: int) -> bool:
        return bool(self._sampled[relation] < self._facts[relation])

    def _applies(self, routes: Routes, rows: np.ndarray) -> np.ndarray:
        expected = self._expected[rows[:, 1]]
        could = routes.could_have(rows.repeat(_EXPECTED, 0), np.maximum(expected, 0).ravel())
        return could.reshape(expected.shape) & (expected >= 0)

    def judge(self, routes: Routes, rows: np.ndarray, is_sampled: np.ndarray) -> tuple[list[np.ndarray], Missing]:
        """Features, and what is missing. A triple that `is_sampled` is taken out of the counts."""
        found, relation, count = routes.of(rows), rows[:, 1].astype(np.int64), len(rows)
        own, triple = relation[found.triple], found.triple
        hits = np.maximum(self._hits.of(own * self._count + found.route) - is_sampled[triple], 0)
        recall = hits / (self._sampled[own] - is_sampled[triple] + 1)
        precision = np.minimum(recall * self._facts[own] / (routes.ways(found.route) + 1), 1)
        is_direct, features = found.route < routes.types, []
        for is_wanted in (
            found.route < routes.facts.roles,
            is_direct & (found.route >= routes.facts.roles),
            ~is_direct,
        ):
            features += [
                np.log1p(np.bincount(triple, is_wanted * found.weight, count)),
                np.log1p(np.bincount(triple, is_wanted * precision * 100, count)),
                highest(triple, is_wanted * precision, count),
                np.sqrt(highest(triple, is_wanted * recall, count)),
            ]

        expected = self._expected[relation]
        has = triples.find(triple * self._count + found.route, np.arange(count)[:, None] * self._count + expected)[1]
        is_missing = self._applies(routes, rows) & ~has
        cases = np.maximum(self._cases[relation] - is_sampled[:, None], 0) * is_missing
        hits = np.minimum(self._hits.of(relation[:, None] * self._count + expected), cases)
        surprise = -np.log1p(-hits / (cases + 1))
        features += [(surprise * (expected < routes.types)).max(1), (surprise * (expected >= routes.types)).max(1)]
        return [*features, np.log1p(surprise.sum(1))], Missing(expected, hits, cases)

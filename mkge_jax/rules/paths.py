"""Rules of two and three steps: "follow these types of link from the anchor, and you reach the answer".

A path's weight is the product of 1 / (links of that type at that entity) over its steps. A walk follows the weightiest
paths first and only so many, so its work for one query is bounded whatever hubs lie on the way. No path visits an
entity twice, so a triple is never evidence for itself.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mkge_jax import parallel
from mkge_jax.graph import triples
from mkge_jax.graph.lookup import Lookup
from mkge_jax.progress import log
from mkge_jax.rules.links import Bundles, Links, type_of
from mkge_jax.stage_settings import DEFAULT, StageSettings, StepLimits

_QUERIES_AT_ONCE = 512
_MINED_QUERIES, _MINED_PER_ROLE = 30_000, (48, 800)


class PathRules(NamedTuple):
    """The rules and all their beginnings.

    Attributes:
        bodies: ascending. The digits of one, in base `types + 1`, are its role and then its link types, each plus 1.
        confidence: Σ √weight over the paths that ended at an answer, as a share of that sum over all paths.
            It is 0 for a mere beginning.
        promise: the best confidence of the rules that begin so.
        support: how many of the sampled anchors the rule led to an answer for.
        types: the number of link types.
    """

    bodies: np.ndarray
    confidence: np.ndarray
    promise: np.ndarray
    support: np.ndarray
    types: np.ndarray

    def spelled(self, body: int) -> list[int]:
        """The role, and then the link types."""
        digits = []
        while body:
            body, digit = divmod(body, int(self.types) + 1)
            digits.append(digit - 1)
        return digits[::-1]


class Paths(NamedTuple):
    """Paths of one length, ordered by query. `visited` has an array of entities for each place along them."""

    query: np.ndarray
    visited: tuple[np.ndarray, ...]
    weight: np.ndarray
    body: np.ndarray
    confidence: np.ndarray
    promise: np.ndarray

    @property
    def end(self) -> np.ndarray:
        return self.visited[-1]

    def select(self, rows: np.ndarray) -> "Paths":
        visited = tuple(entities[rows] for entities in self.visited)
        return Paths(self.query[rows], visited, *(array[rows] for array in self[2:]))


class Walker:
    """Walks along `bundles`.

    Args:
        rules: they say which paths go first, and of three steps only theirs count.
    """

    def __init__(self, bundles: Bundles, types: int, rules: PathRules | None, settings: StageSettings = DEFAULT):
        self._bundles, self._rules, self._no_rule = bundles, rules, np.float32(settings.no_rule_promise)
        self._bodies, self.types = Lookup(rules.bodies if rules else np.zeros(0, np.int64)), types
        self.steps = settings.steps if (types + 1) ** 4 < 2**63 else settings.steps[:2]

    def walk(self, anchors: np.ndarray, roles: np.ndarray, longest: int | None = None) -> list[Paths]:
        """The paths of two steps, and of each further length."""
        ones = np.ones(len(anchors), np.float32)
        paths, found = Paths(np.arange(len(anchors)), (anchors,), ones, roles.astype(np.int64) + 1, ones, ones), []
        for number, limits in enumerate(self.steps[:longest], 1):
            paths = self._step(paths, limits, follows_all=number <= 2)
            found.append(paths)
        return found[1:]

    def _step(self, paths: Paths, limits: StepLimits, follows_all: bool) -> Paths:
        open_ = np.flatnonzero((paths.promise > 0) | follows_all)
        priority = (paths.weight * (paths.promise + self._no_rule))[open_]
        paths = paths.select(open_[triples.best_of_each(paths.query[open_], priority, limits.paths)])

        bundles = self._bundles
        path, bundle = bundles.of(paths.end, limits.types)
        body = paths.body[path] * (self.types + 1) + type_of(bundles.link_class[bundle]) + 1
        if (rules := self._rules) is None:
            confidence = promise = np.ones(len(body), np.float32)
        else:
            rule, is_rule = self._bodies.find(body)
            if not follows_all:
                kept = np.flatnonzero(is_rule)
                path, bundle, body, rule, is_rule = (array[kept] for array in (path, bundle, body, rule, is_rule))
            confidence, promise = np.zeros((2, len(rule)), np.float32)
            if len(rules.bodies):
                confidence, promise = rules.confidence[rule] * is_rule, rules.promise[rule] * is_rule
        size = bundles.size[bundle]
        weight, query = (paths.weight[path] / size).astype(np.float32), paths.query[path]

        order = triples.best_first(query, weight * (np.maximum(confidence, promise) + self._no_rule))
        followed = np.minimum(size[order], limits.links_of_type)
        before = np.cumsum(followed) - followed
        spent = before - before[np.arange(len(order)) - triples.place_in_run(query[order])]
        within = np.flatnonzero(spent < limits.links)
        order = order[within]
        chosen, link = triples.spans(bundles.start[bundle[order]], followed[within])
        chosen, end = order[chosen], bundles.other[link]

        origin, is_new = path[chosen], np.ones(len(end), bool)
        for entities in paths.visited[:-1]:
            is_new &= entities[origin] != end
        kept = np.flatnonzero(is_new)
        chosen, origin = chosen[kept], origin[kept]
        visited = (*(entities[origin] for entities in paths.visited), end[kept])
        return Paths(query[chosen], visited, weight[chosen], body[chosen], confidence[chosen], promise[chosen])


def mine(links: Links, types: int, trained: np.ndarray, settings: StageSettings = DEFAULT) -> PathRules:
    """For each role, walks from a sample of the entities that have it, and counts where each body leads."""
    facts, walker = links.facts, Walker(links.bundles_among(trained), types, None, settings)
    if len(walker.steps) < len(settings.steps):
        log.warning("With this many relations, rules have two steps at most.")
    per_role = int(np.clip(_MINED_QUERIES // facts.roles, *_MINED_PER_ROLE))
    shuffled = np.random.default_rng(0).permutation(len(facts.role))
    samples = [shuffled[rows[:per_role]] for rows in triples.groups(facts.role[shuffled])]
    found = list(parallel.ordered(functools.partial(_count, walker, links, settings), _joined(samples)))
    bodies, confidence, support = (np.concatenate([np.zeros(0, int), *(part[i] for part in found)]) for i in range(3))

    beginnings = [bodies // (types + 1), bodies // (types + 1) ** 2]
    every, place = triples.numbered(np.concatenate([bodies, *beginnings]))
    of_rules, *of_beginnings = np.split(place, 3)
    zeros = np.zeros(len(every), np.float32)
    rules = PathRules(every, zeros.copy(), zeros.copy(), zeros.astype(np.int32), np.array(types))
    rules.confidence[of_rules], rules.support[of_rules] = confidence, support
    for places in of_beginnings:
        np.maximum.at(rules.promise, places, rules.confidence[of_rules])
    return rules


def _joined(samples: list[np.ndarray]) -> Iterator[np.ndarray]:
    """The queries of whole roles, several small ones together."""
    waiting: list[np.ndarray] = []
    for number, sample in enumerate(samples, 1):
        waiting.append(sample)
        if sum(map(len, waiting)) >= _QUERIES_AT_ONCE or number == len(samples):
            yield np.concatenate(waiting)
            waiting = []


def _count(
    walker: Walker, links: Links, settings: StageSettings, queries: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best rules of these queries' roles, as (body, confidence, support)."""
    facts = links.facts
    anchors, roles = facts.anchor[queries], facts.role[queries]
    walked = walker.walk(anchors, roles)
    query, end, body, weight = (
        np.concatenate([getattr(paths, name) for paths in walked]) for name in ("query", "end", "body", "weight")
    )
    is_answer, mass = facts.contains(anchors[query], roles[query], end), np.sqrt(weight)
    bodies, of_hit = triples.numbered(body[is_answer])
    rule, was_right = Lookup(bodies).find(body)
    hits = np.bincount(of_hit, mass[is_answer], len(bodies))
    confidence = hits / (np.bincount(rule[was_right], mass[was_right], len(bodies)) + settings.path_pseudo_failures)
    rule_and_query, _ = triples.numbered(of_hit * len(queries) + query[is_answer])
    support = np.bincount(rule_and_query // len(queries), minlength=len(bodies))

    role = np.zeros(len(bodies), int)
    role[of_hit] = roles[query[is_answer]]
    good = np.flatnonzero((support > 1) & (confidence > settings.least_path_confidence))
    good = good[np.lexsort((-(confidence * np.log(support + 1))[good], role[good]))]
    good = good[triples.place_in_run(role[good]) < settings.path_rules_per_role]
    return bodies[good], confidence[good], support[good]

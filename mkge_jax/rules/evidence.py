"""The bonus that one-step rules add to a score: that of the best rule among the links between the two ends.

A triple between two entities says more than a mention, so where there is one, mentions do not count. An entity as
its own answer gets `BARRED`, unless loops are usual for the relation. The bonus is looked up in two forms that must
agree: as lists on the host, for ranking, and in JAX, for `score_fn`.
"""

import functools
import hashlib
from typing import Any, NamedTuple

import numpy as np

from mkge_jax.backend import jax, jnp
from mkge_jax.graph import triples
from mkge_jax.graph.lookup import Lookup
from mkge_jax.rules import one_step
from mkge_jax.rules.links import Links
from mkge_jax.rules.one_step import LEVELS, OneStepRules

BARRED = -20.0
_LINKS_AT_ONCE = 128


class Matches(NamedTuple):
    """Links of the queries' anchors, ordered by query and candidate. Where no rule fits one, its figures are 0."""

    query: np.ndarray
    candidate: np.ndarray
    kind: np.ndarray
    rule: np.ndarray
    confidence: np.ndarray
    bonus: np.ndarray


class Evidence:
    """Rules and the links that they apply to. It is static in a pytree, so gradients and optimisers pass it by."""

    def __init__(self, rules: OneStepRules, links: Links):
        self.rules, self.links, self.relations = rules, links, links.facts.relations
        self._rule_lookup = Lookup(rules.keys)
        self.loop_bonus = np.where(links.stated.usual_loops, 0, BARRED).astype(np.float32)

    @functools.cached_property
    def _digest(self) -> bytes:
        arrays = (*self.rules, self.links.bounds, self.links.other, self.links.kind, self.loop_bonus)
        return b"".join(hashlib.sha256(np.ascontiguousarray(array).data).digest() for array in arrays)

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Evidence) and self._digest == other._digest

    def __repr__(self) -> str:
        return f"Evidence({len(self.rules.keys):,} rules, {len(self.links.other):,} links)"

    def matches(self, anchors: np.ndarray, roles: np.ndarray) -> Matches:
        links, index = self.links, self.links.facts
        query, link = links.of(anchors)
        counts = links.counts[link]
        query, link = query[counts], link[counts]
        candidate, kind = links.other[link], links.kind[link]
        rule, has_rule = self._rule_lookup.find(one_step.key(roles[query], kind))
        level = np.minimum(index.answers(candidate[has_rule], index.opposite(roles[query[has_rule]])).count, LEVELS - 1)
        confidence, bonus = np.zeros((2, len(link)), np.float32)
        confidence[has_rule] = self.rules.confidence[rule[has_rule], level]
        bonus[has_rule] = self.rules.bonus[rule[has_rule], level]
        return Matches(query, candidate, kind, np.where(has_rule, rule, -1), confidence, bonus)

    def best(self, matches: Matches, anchors: np.ndarray, roles: np.ndarray) -> tuple[np.ndarray, ...]:
        """(query, candidate, bonus) for each linked pair, and for each anchor as its own answer."""
        first = triples.run_starts(matches.query * self.links.facts.entities + matches.candidate)
        return (
            np.concatenate([matches.query[first], np.arange(len(anchors))]),
            np.concatenate([matches.candidate[first], anchors]),
            np.concatenate([np.maximum.reduceat(matches.bonus, first), self.loop_bonus[roles]]),
        )

    def listed(self, anchors: np.ndarray, relations: np.ndarray, for_head: bool) -> tuple[np.ndarray, ...]:
        """(query, candidate, bonus) wherever the bonus is not 0, ordered by query and candidate."""
        roles = relations + for_head * self.relations
        query, candidate, bonus = self.best(self.matches(anchors, roles), anchors, roles)
        kept = np.flatnonzero(bonus)
        kept = kept[np.argsort(query[kept] * self.links.facts.entities + candidate[kept], kind="stable")]
        return query[kept], candidate[kept], bonus[kept]

    @property
    def tables(self) -> "Tables":
        """Compiled functions take these as arguments, so that none keeps a copy. A caller's mesh places its own."""
        return self._on_device if jax.sharding.get_abstract_mesh().empty else self._on_host

    @functools.cached_property
    def _on_device(self) -> "Tables":
        with jax.ensure_compile_time_eval():
            return jax.device_put(self._on_host)

    @functools.cached_property
    def _on_host(self) -> "Tables":
        links, index, counted = self.links, self.links.facts, np.flatnonzero(self.links.counts)
        rule_role, rule_kind = self.rules.roles_and_kinds()
        return Tables(
            links=_Rows.of(counted.searchsorted(links.bounds), links.other[counted]),
            link_kind=np.append(links.kind[counted], np.int32(0)),
            rules=_Rows.of(rule_role.searchsorted(np.arange(index.roles + 1)), rule_kind),
            rule_bonus=self.rules.bonus,
            roles=_Rows.of(index.anchor.searchsorted(np.arange(index.entities + 1)), index.role),
            role_level=np.append(np.minimum(index.sizes, LEVELS - 1), 0).astype(np.int32),
            loop_bonus=self.loop_bonus,
        )


class _Rows(NamedTuple):
    """Ascending values for each owner: `values[bounds[owner] : bounds[owner + 1]]`. `steps` of halving search any."""

    bounds: Any
    values: Any
    steps: Any

    @classmethod
    def of(cls, bounds: np.ndarray, values: np.ndarray) -> "_Rows":
        steps = int(np.diff(bounds).max(initial=0)).bit_length()
        return cls(bounds.astype(np.int32), np.append(values, -1).astype(np.int32), np.int32(steps))

    def first_place(self, owner: jax.Array, wanted: jax.Array) -> jax.Array:
        """By binary search, the first of the owner's places whose value is not below the wanted one."""
        owner, wanted = jnp.broadcast_arrays(owner, wanted)
        end = self.bounds[owner + 1]

        def halve(step: jax.Array, place: jax.Array) -> jax.Array:
            further = place + (1 << (self.steps - 1 - step))
            return jnp.where((further <= end) & (self.values.at[further - 1].get(mode="clip") < wanted), further, place)

        return jax.lax.fori_loop(jnp.int32(0), self.steps, halve, self.bounds[owner])

    def holds(self, owner: jax.Array, place: jax.Array, wanted: jax.Array) -> jax.Array:
        return (place < self.bounds[owner + 1]) & (self.values.at[place].get(mode="clip") == wanted)


class Tables(NamedTuple):
    """`Evidence` as arrays: each entity's other ends, each role's kinds with a rule, and each entity's roles."""

    links: _Rows
    link_kind: Any
    rules: _Rows
    rule_bonus: Any
    roles: _Rows
    role_level: Any
    loop_bonus: Any

    def _of_link(self, link: jax.Array, role: jax.Array) -> jax.Array:
        candidate, kind = (array.at[link].get(mode="clip") for array in (self.links.values, self.link_kind))
        opposite = (role + len(self.loop_bonus) // 2) % len(self.loop_bonus)
        place = self.roles.first_place(candidate, opposite)
        level = jnp.where(self.roles.holds(candidate, place, opposite), self.role_level[place], 0)
        rule = self.rules.first_place(role, kind)
        return jnp.where(self.rules.holds(role, rule, kind), self.rule_bonus.at[rule, level].get(mode="clip"), 0)

    def between(self, anchor: jax.Array, role: jax.Array, candidate: jax.Array) -> jax.Array:
        """The bonus for ids that broadcast together."""

        def take_link(search: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            link, best = search
            is_link = self.links.holds(anchor, link, candidate)
            return link + 1, jnp.where(is_link, jnp.maximum(best, self._of_link(link, role)), best)

        nothing = jnp.full(jnp.broadcast_shapes(anchor.shape, role.shape, candidate.shape), -jnp.inf, jnp.float32)
        _, best = jax.lax.while_loop(
            lambda search: self.links.holds(anchor, search[0], candidate).any(),
            take_link,
            (self.links.first_place(anchor, candidate), nothing),
        )
        return jnp.where(anchor == candidate, self.loop_bonus[role], jnp.where(best > -jnp.inf, best, 0))

    def for_all(self, anchors: jax.Array, roles: jax.Array) -> jax.Array:
        """`[queries, entities]`. The work follows the anchors' links, a few at a time."""
        entities, queries = len(self.links.bounds) - 1, jnp.arange(len(anchors))
        ends = self.links.bounds[anchors + 1]

        def take_links(search: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            first, best = search
            link = first[:, None] + jnp.arange(_LINKS_AT_ONCE, dtype=jnp.int32)
            candidate = jnp.where(link < ends[:, None], self.links.values.at[link].get(mode="clip"), entities)
            bonus = self._of_link(link, roles[:, None])
            return first + _LINKS_AT_ONCE, best.at[queries[:, None], candidate].max(bonus, mode="drop")

        nothing = jnp.full((len(anchors), entities), -jnp.inf, jnp.float32)
        _, best = jax.lax.while_loop(
            lambda search: (search[0] < ends).any(), take_links, (self.links.bounds[anchors], nothing)
        )
        return jnp.where(best > -jnp.inf, best, 0).at[queries, anchors].set(self.loop_bonus[roles])

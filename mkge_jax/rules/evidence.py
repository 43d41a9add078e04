"""The bonus that one-step rules add to a score: that of the best rule among the links between the two ends.

A triple between two entities says more than a mention, so where there is one, mentions do not count. An entity as
its own answer gets `BARRED`, unless loops are usual for the relation.
"""

import functools
import hashlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.graph import triples
from mkge_jax.rules.links import Links
from mkge_jax.rules.one_step import LEVELS, OneStepRules

BARRED = -20.0
_LINKS_AT_ONCE = 128


class _Rows(NamedTuple):
    """Ascending values for each owner: `values[bounds[owner] : bounds[owner + 1]]`. `steps` of halving search any."""

    bounds: Any
    values: Any
    steps: Any

    @classmethod
    def of(cls, bounds: np.ndarray, values: np.ndarray) -> "_Rows":
        steps = int(np.diff(bounds).max(initial=0)).bit_length()
        return cls(
            bounds.astype(np.int32), np.append(values, np.int32(-1)).astype(np.int32, copy=False), np.int32(steps)
        )

    def find(self, owner: Any, wanted: Any) -> tuple[Any, Any]:
        """The first of the owner's places whose value is not below the wanted one, and whether it is that one."""
        is_traced = any(isinstance(array, jax.Array) for array in (self.values, owner, wanted))
        xp = jnp if is_traced else np
        owner, wanted = xp.broadcast_arrays(owner, wanted)
        place, end = self.bounds[owner], self.bounds[owner + 1]

        def halve(step: Any, place: Any) -> Any:
            further = place + (1 << (self.steps - 1 - step))
            return xp.where((further <= end) & (self.values.take(further - 1, mode="clip") < wanted), further, place)

        if is_traced:
            place = jax.lax.fori_loop(jnp.int32(0), self.steps, halve, place)
        else:
            place = functools.reduce(lambda place, step: halve(step, place), range(self.steps), place)
        return place, self.holds(owner, place, wanted)

    def holds(self, owner: Any, place: Any, wanted: Any) -> Any:
        return (place < self.bounds[owner + 1]) & (self.values.take(place, mode="clip") == wanted)


class RuleLookup(NamedTuple):
    """Finds a link's cell in the tables of `OneStepRules`, on NumPy's arrays or on JAX's.

    Attributes:
        classes: by role, the classes of link that have a rule.
        roles: by entity, its roles; `levels` has the level of each.
    """

    classes: _Rows
    roles: _Rows
    levels: Any

    def rule(self, role: Any, link_class: Any) -> tuple[Any, Any]:
        """The row, and whether there is one."""
        return self.classes.find(role, link_class)

    def level(self, role: Any, candidate: Any) -> Any:
        """The column: how often the candidate has been an answer in this role."""
        roles = len(self.classes.bounds) - 1
        place, has_role = self.roles.find(candidate, (role + roles // 2) % roles)
        return self.levels[place] * has_role


class Matches(NamedTuple):
    """Links from queries' anchors to candidates. Where no rule fits one, its rule is −1 and its figures are 0."""

    query: np.ndarray
    candidate: np.ndarray
    link_class: np.ndarray
    rule: np.ndarray
    confidence: np.ndarray
    bonus: np.ndarray


class Evidence:
    """Rules and the links that they apply to. It is static in a pytree, so gradients and optimisers pass it by."""

    def __init__(self, rules: OneStepRules, links: Links):
        self.rules, self.links = rules, links
        self.loop_bonus = np.where(links.stated.usual_loops, 0, BARRED).astype(np.float32)

    @functools.cached_property
    def _digest(self) -> bytes:
        arrays = (*self.rules, self.links.bounds, self.links.other, self.links.link_class, self.loop_bonus)
        return b"".join(hashlib.sha256(np.ascontiguousarray(array).data).digest() for array in arrays)

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Evidence) and self._digest == other._digest

    def __repr__(self) -> str:
        return f"Evidence({len(self.rules.keys):,} rules, {len(self.links.other):,} links)"

    @functools.cached_property
    def lookup(self) -> RuleLookup:
        facts, (role, link_class) = self.links.facts, self.rules.roles_and_classes()
        return RuleLookup(
            classes=_Rows.of(triples.bounds(role, facts.roles), link_class),
            roles=_Rows.of(triples.bounds(facts.anchor, facts.entities), facts.role),
            levels=np.append(np.minimum(facts.sizes, LEVELS - 1).astype(np.int8), np.int8(0)),
        )

    def _matches(self, query: np.ndarray, role: np.ndarray, candidate: np.ndarray, link_class: np.ndarray) -> Matches:
        rule, has_rule = self.lookup.rule(role, link_class)
        cell = rule[has_rule], self.lookup.level(role[has_rule], candidate[has_rule])
        confidence, bonus = np.zeros((2, len(query)), np.float32)
        confidence[has_rule], bonus[has_rule] = self.rules.confidence[cell], self.rules.bonus[cell]
        return Matches(query, candidate, link_class, np.where(has_rule, rule, -1), confidence, bonus)

    def suggested(self, anchors: np.ndarray, roles: np.ndarray) -> Matches:
        """The anchors' links that fit a rule. A hub's other links are never read."""
        bundles = self.links.bundles
        query, bundle = bundles.of(anchors)
        has_rule = self.lookup.rule(roles[query], bundles.link_class[bundle])[1]
        query, bundle = query[has_rule], bundle[has_rule]
        place, link = triples.spans(bundles.start[bundle], bundles.size[bundle])
        place, link = place[bundles.counts[link]], link[bundles.counts[link]]
        return self._matches(query[place], roles[query[place]], bundles.other[link], bundles.link_class[bundle[place]])

    def between(self, anchors: np.ndarray, roles: np.ndarray, candidates: np.ndarray) -> Matches:
        """All links between the ends of these `[pairs]`. Their `query` is the place of the pair."""
        pair, link = self.links.between(anchors, candidates)
        return self._matches(pair, roles[pair], candidates[pair], self.links.link_class[link])

    def bonuses(self, anchors: np.ndarray, roles: np.ndarray) -> triples.Sparse:
        """What `score_fn` adds, by query and candidate."""
        found = self.suggested(anchors, roles)
        parts = (found.query, found.candidate, found.bonus), (np.arange(len(anchors)), anchors, self.loop_bonus[roles])
        return triples.Sparse.of(parts, np.maximum)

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
        links, counted = self.links, np.flatnonzero(self.links.counts)
        return Tables(
            links=_Rows.of(counted.searchsorted(links.bounds), links.other[counted]),
            link_class=np.append(links.link_class[counted], np.int32(0)),
            lookup=self.lookup,
            rule_bonus=self.rules.bonus,
            loop_bonus=self.loop_bonus,
        )


class Tables(NamedTuple):
    """`Evidence` as arrays, for `score_fn`. `links` has each entity's other ends."""

    links: _Rows
    link_class: Any
    lookup: RuleLookup
    rule_bonus: Any
    loop_bonus: Any

    def _of_link(self, link: jax.Array, role: jax.Array) -> jax.Array:
        """The bonus, or −∞ without a rule."""
        candidate, link_class = (array.take(link, mode="clip") for array in (self.links.values, self.link_class))
        rule, has_rule = self.lookup.rule(role, link_class)
        bonus = self.rule_bonus.at[rule, self.lookup.level(role, candidate)].get(mode="clip")
        return jnp.where(has_rule, bonus, -jnp.inf)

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
            (self.links.find(anchor, candidate)[0], nothing),
        )
        return jnp.where(anchor == candidate, self.loop_bonus[role], jnp.where(best > -jnp.inf, best, 0))

    def for_all(self, anchors: jax.Array, roles: jax.Array) -> jax.Array:
        """`[queries, entities]`. The work follows the anchors' links, a few at a time."""
        entities, queries = len(self.links.bounds) - 1, jnp.arange(len(anchors))
        ends = self.links.bounds[anchors + 1]

        def take_links(search: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            first, best = search
            link = first[:, None] + jnp.arange(_LINKS_AT_ONCE, dtype=jnp.int32)
            candidate = jnp.where(link < ends[:, None], self.links.values.take(link, mode="clip"), entities)
            bonus = self._of_link(link, roles[:, None])
            return first + _LINKS_AT_ONCE, best.at[queries[:, None], candidate].max(bonus, mode="drop")

        nothing = jnp.full((len(anchors), entities), -jnp.inf, jnp.float32)
        _, best = jax.lax.while_loop(
            lambda search: (search[0] < ends).any(), take_links, (self.links.bounds[anchors], nothing)
        )
        return jnp.where(best > -jnp.inf, best, 0).at[queries, anchors].set(self.loop_bonus[roles])

"""A bonus for candidates that are linked to the anchor: by a training triple, a mention or shared neighbours.

It supplies what vectors learn poorly: inverse and symmetric relations, and "a beagle is a *hound* that…".
This file looks bonuses up, on the host and in JAX. `links.py` finds the links and what each is worth.
"""

import dataclasses
import functools
import hashlib

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.graph import triples

CROWDS = 4
"""Kinds for each relation or sort of mention, by how many such links the anchor has."""
NEAR_LEVELS = 8
NEAR = slice(-NEAR_LEVELS - 1, -1)
"""Where the levels of nearness lie among the kinds."""
FULL = 2
"""A candidate has been this relation's answer never, once, or more often."""
BARRED = -20.0
WEIGHTS = ("links and mentions", "shared neighbours", "linked pairs barred")
LINKS, NEIGHBOURS, BARRING = range(3)


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """Links sorted by anchor and then by other end. An anchor's are `start[anchor] : start[anchor + 1]`.

    It is static in a pytree, so gradients, optimisers and casts pass it by.

    Attributes:
        kind: first the triples' kinds, forward and then backward, then the mentions', then the levels of
            nearness, and last the link of an entity to itself.
        worth: `[2 · relations, kinds, FULL + 1]`, for tail queries and then for head queries.
        weights: one for each of `WEIGHTS`.
    """

    start: np.ndarray
    other: np.ndarray
    kind: np.ndarray
    worth: np.ndarray
    weights: np.ndarray

    @functools.cached_property
    def _digest(self) -> bytes:
        return b"".join(hashlib.sha256(a.tobytes()).digest() for a in self.arrays().values())

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Evidence) and self._digest == other._digest

    def __repr__(self) -> str:
        return f"Evidence({len(self.other)} links)"

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def anchor(self) -> np.ndarray:
        """Of each link."""
        return np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))

    @property
    def by_triple(self) -> np.ndarray:
        """Whether each link is a training triple."""
        return self.kind < len(self.worth) * CROWDS

    @property
    def first_near_kind(self) -> int:
        return self.worth.shape[1] + NEAR.start

    @functools.cached_property
    def _bonus(self) -> np.ndarray:
        """`worth` under the weights. A training triple is never barred from being its own answer."""
        links, near, barred = self.weights
        bonus, rows = self.worth.copy(), len(self.worth)
        bonus[:, : NEAR.start] *= links
        bonus[:, NEAR] *= near
        if barred:
            bonus[:, : rows * CROWDS][np.arange(rows * CROWDS) // CROWDS != np.arange(rows)[:, None]] = BARRED
        return bonus

    @functools.cached_property
    def _roles(self) -> tuple[np.ndarray, np.ndarray]:
        """Sorted `entity · rows + row` for each row of `worth` that an entity has answered, and how often."""
        rows, by_triple = len(self.worth), self.by_triple
        answered = (self.kind[by_triple] // CROWDS + rows // 2) % rows
        keys, counts = np.unique(self.anchor[by_triple] * rows + answered, return_counts=True)
        return np.append(keys, (len(self.start) - 1) * rows), np.append(counts, 0)

    def times_answered(self, entity: np.ndarray, row: np.ndarray) -> np.ndarray:
        keys, counts = self._roles
        wanted = entity.astype(np.int64) * len(self.worth) + row
        place = np.searchsorted(keys, wanted)
        return counts[place] * (keys[place] == wanted)

    def links_of(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each link of each anchor, as (place in `anchors`, other end, kind)."""
        query, link = triples.spans(self.start[anchors], self.start[anchors + 1] - self.start[anchors])
        return query, self.other[link], self.kind[link]

    def listed(
        self, anchors: np.ndarray, relations: np.ndarray, for_head: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(query, candidate, its best link's bonus) wherever that is not 0, ordered by query and candidate."""
        query, other, kind = self.links_of(anchors)
        row = relations[query] + for_head * (len(self.worth) // 2)
        first = pair_starts(query, other)
        bonus = np.maximum.reduceat(self._bonus[row, kind, self.times_answered(other, row).clip(max=FULL)], first)
        return query[first[bonus != 0]], other[first[bonus != 0]], bonus[bonus != 0]

    def between(self, anchor: jax.Array, relation: jax.Array, other: jax.Array, for_head: bool) -> jax.Array:
        """The same bonus in JAX, for ids that broadcast together."""
        rows, (keys, counts) = len(self.worth), self._roles
        row = relation + for_head * (rows // 2)
        role, held = _find(np.searchsorted(keys, np.arange(len(self.start)) * rows), keys % rows, other, row, 1)
        fullness = held * jnp.asarray(counts.clip(max=FULL)).at[role].get(mode="clip")
        most = int(np.diff(pair_starts(self.anchor, self.other), append=len(self.other)).max())
        link, linked = _find(self.start, self.other, anchor, other, most)
        bonus = jnp.asarray(self._bonus)[row[..., None], jnp.asarray(self.kind).at[link].get(mode="clip"), fullness]
        return jnp.where(linked[..., 0], jnp.where(linked, bonus, -jnp.inf).max(-1), 0)


def pair_starts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where each run of equal pairs begins."""
    return np.flatnonzero((np.diff(first, prepend=-1) != 0) | (np.diff(second, prepend=-1) != 0))


def _find(
    start: np.ndarray, values: np.ndarray, owner: jax.Array, wanted: jax.Array, most: int
) -> tuple[jax.Array, jax.Array]:
    """A binary search in `values[start[owner] : start[owner + 1]]`: `most` places, and which hold `wanted`."""
    bounds, ascending = jnp.asarray(start), jnp.asarray(values)
    place, end = bounds[owner], bounds[owner + 1]
    for bit in reversed(range(int(np.diff(start).max()).bit_length())):
        further = place + (1 << bit)
        place = jnp.where((further <= end) & (ascending.at[further - 1].get(mode="clip") < wanted), further, place)
    places = place[..., None] + jnp.arange(most)
    return places, (places < end[..., None]) & (ascending.at[places].get(mode="clip") == wanted[..., None])

"""One scan over blocks of entities, which gives each query its best candidates, its normaliser and its rival counts.

Each device scans its own rows of the tables. Only one block of scores exists at a time, and what leaves the devices
is as long as the queries, never as the entities.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax import sharding
from mkge_jax.embedding import similarity
from mkge_jax.embedding.scorer import Scorer, Views
from mkge_jax.graph import aligned, triples
from mkge_jax.graph.triples import Sparse
from mkge_jax.hardware import Effort
from mkge_jax.retrieval import tables
from mkge_jax.retrieval.tables import Blocks

Carry = TypeVar("Carry")

NO_ENTITY = np.iinfo(np.int32).max
_STRIPE, _L1_TILE, _USUAL_PAIRS = 16, 256, 2048
_FULL_BATCH = 256
"""The least room for answers that a batch of the largest size has."""


class Entities(NamedTuple):
    """What the scan reads of the entities. Each array is split by row, and a table may be a `tables.Patched`.

    Attributes:
        views: the tables that the score reads.
        spaces: further tables, whose products with `Batch.pulls` are added to the score.
        scales: `[entities]` factors for the products of some of those.
        group: each entity's column in `Batch.penalties`.
        offset: `[entities]`, added for every query. An entity with −∞ is no candidate.
    """

    views: Mapping[str, Any]
    spaces: Mapping[str, Any] = {}
    scales: Mapping[str, Any] = {}
    group: Any = None
    offset: Any = None


class Adjustments(NamedTuple):
    """Pairs of a query and an entity that are not scored as the tables say. `[pairs]` each.

    Attributes:
        bonus: added to the pair's score. With −∞ the entity is no candidate for that query.
        is_filtered: whether the filtered counts leave the pair out.
    """

    query: Any
    entity: Any
    bonus: Any
    is_filtered: Any

    @classmethod
    def of(
        cls, bonuses: Sparse, filtered: tuple[np.ndarray, np.ndarray], size: int, usual: int = _USUAL_PAIRS
    ) -> "Adjustments":
        """For a batch of this size: each pair once, in order of entity, and padded.

        Args:
            filtered: (query, entity) pairs.
            usual: the pairs for each query that there is always room for.
        """
        query, entity = np.append(bonuses.query, filtered[0]), np.append(bonuses.entity, filtered[1])
        cells = entity.astype(np.int64) * size + query
        order = cells.argsort()
        first = triples.run_starts(cells[order])
        bonus = np.add.reduceat(np.append(bonuses.value, np.zeros(len(filtered[0]), np.float32))[order], first)
        is_filtered = np.maximum.reduceat(order, first) >= len(bonuses.value)
        room = cls.room(size, len(first), usual)
        padded = cls(*(aligned.zeros((room,), dtype) for dtype in (np.int32, np.int32, np.float32, bool)))
        padded.entity[len(first) :] = NO_ENTITY
        for target, source in zip(padded, (query[order[first]], entity[order[first]], bonus, is_filtered), strict=True):
            target[: len(first)] = source
        return padded

    @staticmethod
    def room(size: int, pairs: int = 0, usual: int = _USUAL_PAIRS) -> int:
        """Only a batch with a large hub needs more than the least, and so another program."""
        room = max(size * usual, 2**16)
        while room < pairs + _pairs_at_once(size):
            room *= 16
        return room


class Asked(NamedTuple):
    """Answers whose rivals are counted: `[room]` each, of which the first `count` are real.

    Attributes:
        bonus: the answer's own among the `Adjustments`.
    """

    query: Any
    entity: Any
    bonus: Any
    count: Any

    @classmethod
    def of(cls, room: int, query: np.ndarray, entity: np.ndarray, bonus: np.ndarray) -> "Asked":
        """A small batch without answers gets no room, and so a program that cannot count, which is quicker to make.

        Full batches keep theirs, since a run has them both with and without answers.
        """
        room = room if len(query) or room >= _FULL_BATCH else 0
        ids = [sharding.pad_rows(np.asarray(array, np.int32), room) for array in (query, entity)]
        return cls(ids[0], ids[1], sharding.pad_rows(np.asarray(bonus, np.float32), room), np.int32(len(query)))


class Batch(NamedTuple):
    """Queries, with all that the scan needs of them. Every device gets the whole of it.

    Attributes:
        anchors: their rows of `Entities.views`.
        roles: `[queries]`. Under an interaction that projects, they must all be of one relation.
        pulls: by space, `[queries, width]`.
        penalties: `[slots, groups]`, of which the row `slot[query]` is added.
    """

    anchors: Views
    roles: Any
    adjustments: Adjustments
    asked: Asked
    pulls: Mapping[str, Any] = {}
    penalties: Any = None
    slot: Any = None


class Counts(NamedTuple):
    """For each asked answer: its score, and the `half_places` of all entities, its own included.

    `filtered` leaves out the pairs that `is_filtered`.
    """

    score: Any
    raw: Any
    filtered: Any


class Best(NamedTuple):
    """`[queries, best]`, from the highest score down, with ties in order of id. A short list ends in scores of −∞.

    Attributes:
        normaliser: `[queries]`: the log of the softmax's denominator, for the scores of the views alone.
    """

    score: Any
    entity: Any
    normaliser: Any


def padded(array: np.ndarray, size: int) -> np.ndarray:
    """Repeats the last row up to `size`. Ids become `int32`, so that their type asks for no other program."""
    rows = array if len(array) == size else array.take(np.arange(size), axis=0, mode="clip")
    return rows.astype(np.int32, copy=False) if rows.dtype.kind == "i" else rows


def half_places(scores: Any, threshold: Any) -> Any:
    """How many half places a rival costs the answer: 2 above the threshold and 1 for a tie. A NaN counts as above."""
    return 2 - (scores < threshold).astype(np.int32) - (scores <= threshold).astype(np.int32)


def program(scorer: Scorer, blocks: Blocks, best: int = 0) -> Any:
    """From (`Entities`, the relation table, `Batch`) to `Counts` and, unless `best` is 0, `Best`."""
    effort = blocks.effort if scorer.is_matrix_product else Effort.FULL  # A distance is all loops.
    return tables.on_each_device(_scan, blocks.mesh, effort, scorer, blocks, best)


def query_vectors(scorer: Scorer, relations: Any, batch: Batch) -> tuple[Views, Any]:
    """Where each query's answer should be, by view, and its relation's parameters."""
    for_head, relation = jnp.divmod(batch.roles, scorer.relation_count(relations))
    parameters = scorer.relation(relations, relation, for_head > 0)
    # Without the barrier, the compiler would work out a query again for each candidate.
    return jax.lax.optimization_barrier(scorer.queries(batch.anchors, parameters, for_head > 0)), parameters


def _stored(arrays: Carry, has_rows: jax.Array) -> Carry:
    """The same arrays, all −∞ unless `has_rows`. A CPU would otherwise work them out again for each query.

    It fuses across a barrier here, but not across a branch. On a GPU, a branch would wait for the host.
    """

    def branched(arrays: Carry) -> Carry:
        return jax.lax.cond(has_rows, lambda same: same, lambda same: jax.tree.map(lambda x: x - jnp.inf, same), arrays)

    return jax.lax.platform_dependent(arrays, cpu=branched, default=lambda same: same)


def _pairs_at_once(queries: int) -> int:
    return max(4 * queries, 128)


def for_adjustments(
    batch: Batch, first: Any, stop: Any, visit: Callable[[Carry, Adjustments], Carry], carry: Carry
) -> Carry:
    """Visits the adjustments from `first` to `stop`, a few at a time. Those that pad a visit have `NO_ENTITY`."""
    size = _pairs_at_once(len(batch.roles))

    def step(number: jax.Array, carry: Carry) -> Carry:
        start = first + number * size
        part = Adjustments(*(jax.lax.dynamic_slice_in_dim(array, start, size) for array in batch.adjustments))
        return visit(carry, part._replace(entity=jnp.where(start + jnp.arange(size) < stop, part.entity, NO_ENTITY)))

    return jax.lax.fori_loop(0, -((first - stop) // size), step, carry)


class _Stripes(NamedTuple):
    """Runs of `_STRIPE` entities. The k best entities lie in the k stripes with the highest peaks.

    Keeping those stripes spares the selection, which is slow, all but one score of each.
    """

    peak: jax.Array
    number: jax.Array
    scores: jax.Array

    def with_block(self, block: jax.Array, first: jax.Array) -> "_Stripes":
        kept, new = self.peak.shape[1], block.reshape(len(block), -1, _STRIPE)
        peak, place = jax.lax.top_k(jnp.hstack([self.peak, new.max(2)]), kept)
        is_new, take = place >= kept, jax.vmap(lambda rows, places: rows.at[places].get(**sharding.READ))
        return _Stripes(
            peak,
            jnp.where(is_new, first + place - kept, take(self.number, place)),
            jnp.where(is_new[..., None], take(new, place - kept), take(self.scores, place)),
        )

    def best(self, count: int) -> tuple[jax.Array, jax.Array]:
        """The best scores and their rows. The stripes are put in order first, since `top_k` keeps ties in order."""
        _, order = jax.lax.top_k(-self.number.astype(jnp.float32), self.number.shape[1])
        number, scores = jax.vmap(lambda kept, order: jax.tree.map(lambda array: array[order], kept))(self[1:], order)
        score, place = jax.lax.top_k(scores.reshape(len(scores), -1), count)
        return score, jnp.take_along_axis(number, place // _STRIPE, axis=1) * _STRIPE + place % _STRIPE


class _State(NamedTuple):
    counts: Counts
    stripes: _Stripes | None
    normalisers: jax.Array | None


@dataclasses.dataclass(frozen=True)
class _Scan:
    """One device's scan of one batch."""

    scorer: Scorer
    blocks: Blocks
    entities: Entities
    batch: Batch
    queries: Views
    relation: Any

    @functools.cached_property
    def rows(self) -> int:
        return tables.row_count(self.entities.views)

    @functools.cached_property
    def block_count(self) -> int:
        return -(-self.rows // self.blocks.width)

    def scores(self, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """These rows' part of the normaliser, and their `[queries, rows]` scores before the adjustments."""
        scorer, batch = self.scorer, self.batch
        last = jnp.minimum(self.rows, self.blocks.entities - sharding.first_row(self.rows)) - 1
        block, is_real = tables.take(self.entities, jnp.minimum(rows, last)), rows <= last

        def against(views: Views) -> jax.Array:
            columns = {view: table.T for view, table in views.items()}
            return scorer.against(self.queries, scorer.candidates(columns, self.relation))

        if scorer.kind == "l1":  # L1 reads its candidates once for each query, so they must fit a CPU's first cache.
            tile = math.gcd(len(rows), _L1_TILE)
            tiles = jax.tree.map(lambda table: table.reshape(-1, tile, table.shape[1]), block.views)
            plain = jax.vmap(against)(tiles).swapaxes(0, 1).reshape(-1, len(rows))
        else:
            plain = against(block.views)
        padding = jnp.where(is_real, 0, -jnp.inf)
        by_slot = padding[None] if block.group is None else batch.penalties[:, block.group] + (block.offset + padding)
        padding, by_slot = _stored((padding, by_slot), is_real.any())
        total = plain + (by_slot if block.group is None else by_slot.at[batch.slot].get(mode="promise_in_bounds"))
        for name, table in block.spaces.items():
            total += similarity.crossed("dot", batch.pulls[name], table.T) * block.scales.get(name, 1)
        highest = plain.max(1)
        return highest + jnp.log(jnp.exp(plain - highest[:, None] + padding).sum(1)), total

    def rivals(self, block: jax.Array, thresholds: jax.Array, counts: jax.Array) -> jax.Array:
        """`counts` with this block's `half_places` added."""
        asked, size = self.batch.asked, min(len(thresholds), max(len(block) // 4, 4))

        def step(number: jax.Array, counts: jax.Array) -> jax.Array:
            part = functools.partial(jax.lax.dynamic_slice_in_dim, start_index=number * size, slice_size=size)
            places = half_places(block.at[part(asked.query)].get(**sharding.READ), part(thresholds)[:, None])
            summed = places.astype(jnp.float32).sum(1)  # This is exact, and faster on a CPU than a sum of integers.
            return jax.lax.dynamic_update_slice_in_dim(
                counts, part(counts) + summed.astype(jnp.int32), number * size, 0
            )

        return jax.lax.fori_loop(0, -(-asked.count // size), step, counts)

    def visit(self, bounds: jax.Array, thresholds: jax.Array, number: jax.Array, state: _State) -> _State:
        """Takes in one block. Block −1 is that of the asked answers.

        Args:
            bounds: where each block's adjustments start.
        """
        width, asked = self.blocks.width, self.batch.asked
        asked_rows, rows = sharding.own_index(asked.entity, self.rows), number * width + jnp.arange(width)
        if len(asked_rows):
            rows = jnp.where(number < 0, sharding.pad_rows(asked_rows, width), rows)
        normaliser, block = self.scores(rows)
        span = bounds[jnp.maximum(number, 0)], bounds[number + 1]
        start = sharding.first_row(self.rows) + number * width

        def add(block: jax.Array, pairs: Adjustments) -> jax.Array:
            return block.at[pairs.query, pairs.entity - start].add(pairs.bonus, **sharding.WRITE)

        def leave_out(block: jax.Array, pairs: Adjustments) -> jax.Array:
            column = jnp.where(pairs.is_filtered, pairs.entity - start, width)
            return block.at[pairs.query, column].set(-jnp.inf, **sharding.WRITE)

        def counted(raw: jax.Array, filtered: jax.Array) -> tuple[jax.Array, jax.Array]:
            without_known = for_adjustments(self.batch, *span, leave_out, block)
            return self.rivals(block, thresholds, raw), self.rivals(without_known, thresholds, filtered)

        block = for_adjustments(self.batch, *span, add, block)
        counts, stripes, normalisers = state
        if stripes and normalisers is not None:
            stripes = stripes.with_block(block, number * (width // _STRIPE))
            normalisers = normalisers.at[number].set(normaliser)
        if len(asked_rows):
            score = jnp.where(asked_rows < self.rows, block[asked.query, jnp.arange(len(asked_rows))], 0)
            is_counting = (asked.count > 0) & (number >= 0)
            counts = Counts(score, *jax.lax.cond(is_counting, counted, lambda *same: same, *counts[1:]))
        return _State(counts, stripes, normalisers)

    def run(self, best: int) -> tuple[Counts, Best | None]:
        """The asked answers are scored first, as a block of their own and by the very code that scores their rivals.

        Compiled twice, that code could round differently, and an answer would no longer tie with its twin.
        """
        width, asked, count = self.blocks.width, self.batch.asked, len(self.batch.roles)
        first = sharding.first_row(self.rows)
        starts = first + np.minimum(np.arange(self.block_count + 1) * width, self.rows)
        visit = functools.partial(self.visit, jnp.searchsorted(self.batch.adjustments.entity, starts))
        kept, zeros = min(best, self.block_count * width // _STRIPE), jnp.zeros(len(asked.query), jnp.int32)
        empty = _State(Counts(jnp.zeros(len(zeros)), zeros, zeros), None, None)
        if best:
            nothing = jnp.full((count, kept, _STRIPE), -jnp.inf)
            stripes = _Stripes(nothing[..., 0], jnp.zeros((count, kept), jnp.int32), nothing)
            empty = empty._replace(stripes=stripes, normalisers=jnp.zeros((self.block_count, count)))

        def phase(number: Any, carry: tuple[jax.Array, _State]) -> tuple[jax.Array, _State]:
            thresholds = carry[0]
            state = jax.lax.fori_loop(
                number - 1, number * self.block_count, functools.partial(visit, thresholds), empty
            )
            return jnp.where(number == 0, sharding.total(state.counts.score) + asked.bonus, thresholds), state

        if len(zeros):
            thresholds, state = jax.lax.fori_loop(jnp.where(asked.count > 0, 0, 1), 2, phase, (empty.counts[0], empty))
            counts = Counts(thresholds, *sharding.total(state.counts[1:]))
        else:
            counts = empty.counts
            state = jax.lax.fori_loop(0, self.block_count, functools.partial(visit, counts.score), empty)
        if not state.stripes or state.normalisers is None:
            return counts, None
        score, row = state.stripes.best(min(best, kept * _STRIPE))
        score, entity = (sharding.gather(part.T).T for part in (score, first + row))
        if self.blocks.mesh.size > 1:
            score, place = jax.lax.top_k(score, min(best, score.shape[1]))
            entity = jnp.take_along_axis(entity, place, axis=1)
        by_block = sharding.gather(state.normalisers)[: -(-self.blocks.entities // width)]
        return counts, Best(score, entity, jax.nn.logsumexp(by_block, axis=0))


def _scan(
    scorer: Scorer, blocks: Blocks, best: int, entities: Entities, relations: Any, batch: Batch
) -> tuple[Counts, Best | None]:
    return _Scan(scorer, blocks, entities, batch, *query_vectors(scorer, relations, batch)).run(best)

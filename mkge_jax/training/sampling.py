"""Batches and negatives, drawn on the device for a block of steps at a time."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.graph import triples
from mkge_jax.settings import SamplingSettings, StepSettings

_BLOCK_TRIPLES = 2**17
_TRIALS, _SPARE = 32, 4
"""Batches that `room` goes by, and the entities that it adds for those too rare to show in them."""
_TILE = 8
"""A GPU copies the factors of a bfloat16 product unless their sides are multiples of this."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """An epoch is `blocks` × `steps` batches of `batch` places. Real batch sizes differ by 1 at most."""

    triples: int
    entities: int
    relations: int
    blocks: int
    steps: int
    batch: int
    in_batch: int
    """Softmax: how many heads, and as many tails, of the batch also serve as negatives."""
    drawn: int
    """Softmax: negatives drawn uniformly. If it equals `entities`, they are all the entities, once each."""

    @classmethod
    def of(cls, settings: StepSettings, count: int, entities: int, relations: int) -> "Plan":
        needed = -(-count // settings.batch_size)
        blocks = min(needed, -(-count // _BLOCK_TRIPLES))
        steps = -(-needed // blocks)
        batch, in_batch, drawn = -(-count // (blocks * steps)), 0, entities
        if 0 < settings.negatives < entities:
            in_batch = min(settings.negatives // 4, count // (blocks * steps) // 2)
            in_batch -= in_batch % (_TILE // 2) if in_batch > _TILE else 0
            drawn = settings.negatives - 2 * in_batch
        if settings.loss == "softmax":
            batch += -batch % (_TILE // 2)  # Each triple is two queries.
        return cls(count, entities, relations, blocks, steps, batch, in_batch, drawn)

    def trial_batches(self, train: np.ndarray, devices: int, shares_negatives: bool) -> np.ndarray:
        """`[trials, places]`: the entities of some batches like those of one device."""
        rng, trials, triples_here = np.random.default_rng(0), max(_TRIALS, devices), -(-self.batch // devices)
        negatives_here = -(-(self.drawn if shares_negatives else self.batch) // devices)
        ends = train[rng.integers(len(train), size=(trials, triples_here)), ::2].reshape(trials, -1)
        if shares_negatives and self.drawn == self.entities:  # Not a sample: each device has a range of the entities.
            negatives = np.arange(trials)[:, None] % devices * negatives_here + np.arange(negatives_here)
            return np.hstack([ends, np.minimum(negatives, self.entities - 1)])
        return np.hstack([ends, rng.integers(self.entities, size=(trials, negatives_here))])


def room(batches: np.ndarray, devices: int, is_distinct: bool, sizes: np.ndarray) -> int:
    """A bound on the total of `sizes` over a batch: six standard deviations above the mean of the trial `batches`.

    Args:
        is_distinct: whether an entity counts once, however often it occurs.
    """
    batches = np.sort(batches)
    is_counted = np.diff(batches, prepend=-1) > 0 if is_distinct else True
    totals, largest = np.sum(sizes[batches] * is_counted, axis=1), sizes.max()
    padding = sizes[0] * (1 if is_distinct else 3 * (devices + _TILE))  # Entity 0 fills up the batches.
    likely = max(totals.mean() + 6 * totals.std(), totals.max()) + _SPARE * largest + padding
    return int(min(likely, batches.shape[1] * largest, sizes.sum() if is_distinct else np.inf))


class Forbidden(NamedTuple):
    """For each training triple and each of its 3 columns, the values there that would make a training triple.

    They are `size[triple, column]` entries of `gaps` from `start[triple, column]`. The j-th is stored as
    `value − j`: the number of allowed values below it.
    """

    start: jax.Array
    size: jax.Array
    gaps: jax.Array


def forbidden(train: np.ndarray) -> Forbidden:
    starts, counts, gaps = [], [], list[np.ndarray]()
    for column in range(3):
        known = triples.answers(train, train, column)
        group_start = np.zeros(len(known.values), np.int64)
        group_start[known.start] = known.start
        starts.append(known.start + sum(map(len, gaps)))
        counts.append(known.count)
        gaps.append(known.values - np.arange(len(known.values)) + np.maximum.accumulate(group_start))
    return Forbidden(*(a.astype(np.int32) for a in (np.stack(starts, 1), np.stack(counts, 1), np.concatenate(gaps))))  # type: ignore[arg-type]


def head_chance(settings: SamplingSettings, train: np.ndarray, relations: int) -> np.ndarray:
    """For each relation, the chance of corrupting the head: a half, or tph / (tph + hpt) under `bern`."""
    if settings.sampling == "unif":
        return np.full(relations, 0.5, np.float32)
    tails_per_head, heads_per_tail = triples.fan_out(train, relations)
    return (tails_per_head / (tails_per_head + heads_per_tail)).astype(np.float32)


def below(key: jax.Array, shape: tuple[int, ...], bound: jax.Array | int) -> jax.Array:
    """`jax.random.randint` from one draw in place of three. Chances differ by `bound` parts in 2³² at most."""
    return (jax.random.bits(key, shape, jnp.uint32) % jnp.uint32(bound)).astype(jnp.int32)


def shuffled(key: jax.Array, positions: jax.Array, count: int) -> jax.Array:
    """Where a random permutation of `range(count)` sends `positions`, at a cost that ignores `count`.

    A Feistel network permutes a square just larger than `count`; what lands outside goes round again.
    """
    side = jnp.uint32(math.isqrt(count - 1) + 1)
    salts = jax.random.bits(key, (6,), jnp.uint32)

    def permute(x: jax.Array) -> jax.Array:
        left, right = x // side, x % side
        for salt in salts:
            mixed = (right ^ salt) * jnp.uint32(0x9E3779B1)
            mixed = (mixed ^ mixed >> 15) * jnp.uint32(0x85EBCA6B)
            left, right = right, (left + (mixed ^ mixed >> 13) % side) % side
        return left * side + right

    def again(walk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        x, is_first = walk
        return jnp.where(is_first | (x >= count), permute(x), x), jnp.array(False)

    start = positions.astype(jnp.uint32), jnp.array(True)
    inside, _ = jax.lax.while_loop(lambda walk: walk[1] | (walk[0] >= count).any(), again, start)
    return inside.astype(jnp.int32)


def positives(plan: Plan, key: jax.Array, block: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`[steps, batch]` triple numbers for one block of the epoch with this key, and which are real."""
    step = block * plan.steps + jnp.arange(plan.steps)[:, None]
    positions = jnp.arange(plan.batch) * (plan.blocks * plan.steps) + step
    real = positions < plan.triples
    return shuffled(key, jnp.where(real, positions, 0), plan.triples), real


def corrupt(
    key: jax.Array, known: Forbidden, rows: jax.Array, column: jax.Array | int, size: int
) -> tuple[jax.Array, jax.Array]:
    """Equation 14: uniform over the values below `size` that make no training triple, and whether there is one.

    Nothing is drawn twice. It draws n among the allowed, and a binary search finds the n-th allowed value.
    """
    start, count = known.start[rows, column], known.size[rows, column]
    nth = below(key, rows.shape, jnp.maximum(size - count, 1))
    longest = count.max()

    def halve(search: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        passed, stride = search
        further = passed + stride
        fits = (further <= count) & (known.gaps.at[start + further - 1].get(mode="clip") <= nth)
        return jnp.where(fits, further, passed), stride // 2

    stride = 1 << (31 - jax.lax.clz(longest))
    skipped, _ = jax.lax.while_loop(lambda search: search[1] > 0, halve, (jnp.zeros_like(nth), stride))
    return jnp.minimum(nth + skipped, size - 1), count < size

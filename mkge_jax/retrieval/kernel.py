"""A Pallas kernel for GPUs that counts L1 rivals without storing their scores.

It uses the Mosaic GPU back end. `interpret=True` runs the same body anywhere, slowly.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu

from mkge_jax.sharding import round_up

QUERY_TILE, ENTITY_TILE, _UNROLL = 16, 512, 8


def operand(columns: list[jax.Array], tile: int) -> jax.Array:
    """Stacks the terms' `[d, n]` parts, since a sum of L1 distances is one long L1 distance, and pads to tiles."""
    stacked = jnp.concatenate(columns)
    return jnp.pad(
        stacked, [(0, round_up(size, unit) - size) for size, unit in zip(stacked.shape, (_UNROLL, tile), strict=True)]
    )


def listed_scores(queries: jax.Array, entities: jax.Array, query: jax.Array, entity: jax.Array) -> jax.Array:
    """The scores of listed pairs. It adds in the kernel's order, so the two agree to the last bit."""

    def add(total: jax.Array, rows: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return total + jnp.abs(rows[0][query] - rows[1].at[entity].get(mode="clip")), None

    return -jax.lax.scan(add, jnp.zeros(len(query)), (queries, entities), unroll=_UNROLL)[0]


def _kernel(
    place: Callable[[int], jax.Array],
    queries: jax.Ref,
    entities: jax.Ref,
    limits: jax.Ref,
    real: jax.Ref,
    counts: jax.Ref,
) -> None:
    """One warpgroup, one tile. Each query has a vector of distances in registers, spread over the threads.

    Args:
        place: the tile's index along an axis of the grid.
    """
    first, tile = place(0) * QUERY_TILE, place(1)
    columns = pl.ds(tile * ENTITY_TILE, ENTITY_TILE)

    def add(block: jax.Array | int, distances: list) -> list:
        for offset in range(_UNROLL):
            k = block * _UNROLL + offset
            offered = entities[k, columns]
            distances = [total + jnp.abs(offered - queries[k, first + q]) for q, total in enumerate(distances)]
        return distances

    # The first block comes before the loop, whose carry then has its final register layout from the start.
    distances = jax.lax.fori_loop(1, queries.shape[0] // _UNROLL, add, add(0, [0.0] * QUERY_TILE))
    is_real = real[columns]
    for q, distance in enumerate(distances):
        limit = limits[first + q]
        halves = 2 - (distance > limit).astype(jnp.int32) - (distance >= limit).astype(jnp.int32)
        counts[tile, first + q] = jnp.sum(halves * is_real)


def count(
    queries: jax.Array, entities: jax.Array, thresholds: jax.Array, real: jax.Array, interpret: bool
) -> jax.Array:
    """For each query, 2 for every real entity that scores above its threshold and 1 for every tie.

    Args:
        queries: from `operand` with `QUERY_TILE`.
        entities: from `operand` with `ENTITY_TILE`.
    """
    rows, columns = queries.shape[1], entities.shape[1]
    counts = jax.ShapeDtypeStruct((columns // ENTITY_TILE, rows), jnp.int32)
    names, sizes = ("queries", "entities"), (rows // QUERY_TILE, columns // ENTITY_TILE)
    if interpret:
        call = pl.pallas_call(functools.partial(_kernel, pl.program_id), counts, grid=sizes, interpret=True)
    else:
        body = functools.partial(_kernel, lambda axis: jax.lax.axis_index(names[axis]))
        call = mosaic_gpu.kernel(body, out_type=counts, grid=sizes, grid_names=names)
    tiles = call(
        queries,
        entities,
        jnp.pad(-thresholds, (0, rows - len(thresholds))),
        jnp.pad(real.astype(jnp.int32), (0, columns - len(real))),
    )
    return tiles.sum(0)[: len(thresholds)]

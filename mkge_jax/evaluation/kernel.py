"""A Pallas kernel for GPUs that counts L1 rivals without storing their scores.

It uses the Triton back end. `interpret=True` runs the same code anywhere, slowly.
"""

import functools

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton

from mkge_jax.sharding import round_up

QUERY_TILE, ENTITY_TILE, _UNROLL, _WARPS = 16, 512, 8, 4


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
    queries: jax.Ref, entities: jax.Ref, limits: jax.Ref, real: jax.Ref, counts: jax.Ref, *, depth: int
) -> None:
    def add(block: jax.Array, total: jax.Array) -> jax.Array:
        for offset in range(_UNROLL):
            k = block * _UNROLL + offset
            total += jnp.abs(queries[k, :][:, None] - entities[k, :][None, :])
        return total

    distance = jax.lax.fori_loop(0, depth // _UNROLL, add, jnp.zeros((QUERY_TILE, ENTITY_TILE), jnp.float32))
    limit = limits[...][:, None]
    halves = 2 - (distance > limit).astype(jnp.int32) - (distance >= limit).astype(jnp.int32)
    counts[...] = jnp.sum(halves * real[...][None, :], axis=1)


def count(
    queries: jax.Array, entities: jax.Array, thresholds: jax.Array, real: jax.Array, interpret: bool
) -> jax.Array:
    """For each query, 2 for every real entity that scores above its threshold and 1 for every tie.

    Args:
        queries: from `operand` with `QUERY_TILE`.
        entities: from `operand` with `ENTITY_TILE`.
    """
    (depth, rows), columns = queries.shape, entities.shape[1]
    tiles = pl.pallas_call(
        functools.partial(_kernel, depth=depth),
        out_shape=jax.ShapeDtypeStruct((columns // ENTITY_TILE, rows), jnp.int32),
        grid=(rows // QUERY_TILE, columns // ENTITY_TILE),
        in_specs=[
            pl.BlockSpec((depth, QUERY_TILE), lambda q, e: (0, q)),
            pl.BlockSpec((depth, ENTITY_TILE), lambda q, e: (0, e)),
            pl.BlockSpec((QUERY_TILE,), lambda q, e: (q,)),
            pl.BlockSpec((ENTITY_TILE,), lambda q, e: (e,)),
        ],
        out_specs=pl.BlockSpec((None, QUERY_TILE), lambda q, e: (e, q)),
        compiler_params=triton.CompilerParams(num_warps=_WARPS, num_stages=1),
        interpret=interpret,
    )(
        queries,
        entities,
        jnp.pad(-thresholds, (0, rows - len(thresholds))),
        jnp.pad(real.astype(jnp.int32), (0, columns - len(real))),
    )
    return tiles.sum(0)[: len(thresholds)]

"""L1 ranking by a Pallas kernel for GPUs, which counts rivals without storing their scores.

It uses the Mosaic GPU back end. `interpret=True` runs the same body anywhere, slowly.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu

from mkge_jax import sharding
from mkge_jax.embedding import similarity
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.retrieval import counting
from mkge_jax.retrieval.counting import Layout

_QUERY_TILE, _ENTITY_TILE, _UNROLL = 16, 512, 8


class Operands(NamedTuple):
    """`[length, queries]` and `[length, entities]`: a weighted sum of L1 distances is one long L1 distance."""

    queries: jax.Array
    entities: jax.Array


def _stack(parts: list[jax.Array], tile: int) -> jax.Array:
    """Joins the terms' `[d, n]` parts end to end, and pads them with zeros to whole tiles."""
    stacked = jnp.concatenate(parts)
    length, count = stacked.shape
    padding = [(0, sharding.round_up(length, _UNROLL) - length), (0, sharding.round_up(count, tile) - count)]
    return jnp.pad(stacked, padding)


def _operands(
    scorer: Scorer, tiles: jax.Array, relations: Any, anchors: jax.Array, queries: counting.Queries
) -> Operands:
    vectors, relation = counting.query_vectors(scorer, anchors, relations, queries)
    columns = tiles.transpose(1, 2, 0, 3).reshape(*tiles.shape[1:3], -1)  # [views, d, entities]
    candidates = counting.candidate_vectors(scorer, columns, relation)
    place = scorer.views.index
    return Operands(
        _stack([term.weight * vectors[place(term.head)].T for term in scorer.terms], _QUERY_TILE),
        _stack([term.weight * candidates[place(term.tail)] for term in scorer.terms], _ENTITY_TILE),
    )


def _report(layout: Layout, operands: Operands, query: jax.Array, entity: jax.Array) -> jax.Array:
    """The scores of listed pairs. It adds in the kernel's order, so the two agree to the last bit."""

    def read(row: jax.Array) -> jax.Array:
        def add(total: jax.Array, dimension: Operands) -> tuple[jax.Array, None]:
            return total + jnp.abs(dimension.queries[query] - dimension.entities.at[row].get(mode="clip")), None

        return -jax.lax.scan(add, jnp.zeros(len(query)), operands, unroll=_UNROLL)[0]

    return layout.fetch(entity, read)


def _kernel(
    place: Callable[[int], jax.Array],
    queries: jax.Ref,
    entities: jax.Ref,
    limits: jax.Ref,
    real: jax.Ref,
    counts: jax.Ref,
) -> None:
    """One warpgroup counts over one tile. Each query has a vector of distances in registers, spread over the threads.

    Args:
        place: the tile's index along an axis of the grid.
        limits: for each query, the distance at which a rival ties.
    """
    first, tile = place(0) * _QUERY_TILE, place(1)
    columns = pl.ds(tile * _ENTITY_TILE, _ENTITY_TILE)

    def add(block: jax.Array | int, distances: list) -> list:
        for offset in range(_UNROLL):
            k = block * _UNROLL + offset
            candidates = entities[k, columns]
            distances = [total + jnp.abs(candidates - queries[k, first + q]) for q, total in enumerate(distances)]
        return distances

    # The first block comes before the loop, whose carry then has its final register layout from the start.
    distances = jax.lax.fori_loop(1, queries.shape[0] // _UNROLL, add, add(0, [0.0] * _QUERY_TILE))
    is_real = real[columns]
    for q, distance in enumerate(distances):
        # A distance is a negated score, so the two trade places.
        counts[tile, first + q] = jnp.sum(counting.half_places(limits[first + q], distance) * is_real)


def _count(
    layout: Layout, interpret: bool, operands: Operands, answer: jax.Array, bonus: jax.Array
) -> tuple[jax.Array, jax.Array]:
    answer_scores = _report(layout, operands, jnp.arange(len(answer)), answer)
    queries, entities = operands.queries.shape[1], operands.entities.shape[1]
    result = jax.ShapeDtypeStruct((entities // _ENTITY_TILE, queries), jnp.int32)
    names, grid = ("queries", "entities"), (queries // _QUERY_TILE, entities // _ENTITY_TILE)
    if interpret:
        call = pl.pallas_call(functools.partial(_kernel, pl.program_id), result, grid=grid, interpret=True)
    else:
        body = functools.partial(_kernel, lambda axis: jax.lax.axis_index(names[axis]))
        # Warpgroup semantics, the default since JAX 0.11, take far longer to lower.
        lanes = mosaic_gpu.CompilerParams(lowering_semantics=mosaic_gpu.LoweringSemantics.Lane)
        call = mosaic_gpu.kernel(body, out_type=result, grid=grid, grid_names=names, compiler_params=lanes)
    limits = jnp.pad(-(answer_scores + bonus), (0, queries - len(answer)))
    is_real = jnp.pad(layout.is_real().astype(jnp.int32), (0, entities - layout.rows))
    by_tile = call(*operands, limits, is_real)
    return sharding.total(by_tile.sum(0)[: len(answer)]), answer_scores


def programs(scorer: Scorer, layout: Layout, interpret: bool = False) -> counting.Programs:
    """The kernel's path, whose `score` only prepares the `Operands`."""
    return counting.Programs(
        score=counting.on_each_device(_operands, layout.mesh, sharding.ROWS, scorer),
        count=counting.on_each_device(_count, layout.mesh, sharding.WHOLE, layout, interpret),
        report=counting.on_each_device(_report, layout.mesh, sharding.WHOLE, layout),
    )


def _count_portably(
    layout: Layout, operands: Operands, answer: jax.Array, bonus: jax.Array
) -> tuple[jax.Array, jax.Array]:
    queries = operands.queries[:, : len(answer)].T
    tiles = operands.entities[:, : layout.rows].reshape(len(operands.entities), -1, layout.width).swapaxes(0, 1)
    scores = jax.vmap(lambda columns: similarity.crossed("l1", queries, columns))(tiles)
    return counting.count_rivals(layout, scores, answer, bonus)


def reference(layout: Layout) -> Any:
    """The kernel's `count` by the portable path's code. Both add the same numbers in order, so they must be equal."""
    return counting.on_each_device(_count_portably, layout.mesh, sharding.WHOLE, layout)

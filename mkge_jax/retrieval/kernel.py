"""L1 ranking by a Pallas kernel for GPUs, which counts rivals without storing their scores.

It uses the Mosaic GPU back end. The method `interpret` runs the same body anywhere, slowly.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu

from mkge_jax import sharding
from mkge_jax.embedding.scorer import Scorer, Views
from mkge_jax.hardware import Effort
from mkge_jax.retrieval import scan, tables
from mkge_jax.retrieval.scan import Adjustments, Batch, Counts, half_places
from mkge_jax.retrieval.tables import Blocks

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


def _operands(scorer: Scorer, views: Views, relations: Any, batch: Batch) -> Operands:
    vectors, relation = scan.query_vectors(scorer, relations, batch)
    candidates = scorer.candidates({view: table.T for view, table in views.items()}, relation)
    operands = Operands(
        _stack([term.weight * vectors[term.head].T for term in scorer.terms], _QUERY_TILE),
        _stack([term.weight * candidates[term.tail] for term in scorer.terms], _ENTITY_TILE),
    )
    return jax.lax.optimization_barrier(operands)  # All that reads them must read the same numbers.


def _scores(operands: Operands) -> jax.Array:
    """For operands that broadcast. It adds in the kernel's order, so the two agree to the last bit."""

    def add(total: jax.Array, dimension: Operands) -> tuple[jax.Array, None]:
        return total + jnp.abs(dimension.queries - dimension.entities), None

    zeros = jnp.zeros(jnp.broadcast_shapes(*(array.shape[1:] for array in operands)))
    return -jax.lax.scan(add, zeros, operands, unroll=_UNROLL)[0]


def _pair_scores(operands: Operands, query: jax.Array, row: jax.Array) -> jax.Array:
    return _scores(Operands(operands.queries[:, query], operands.entities.at[:, row].get(**sharding.READ)))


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
        counts[tile, first + q] = jnp.sum(half_places(limits[first + q], distance) * is_real)


def _rivals(method: str, operands: Operands, thresholds: jax.Array, is_real: jax.Array) -> jax.Array:
    """Each query's `half_places` among this device's entities, before any adjustment."""
    queries, entities = operands.queries.shape[1], operands.entities.shape[1]
    if method == "reference":  # It adds the same numbers in the same order, so it must give the same counts.

        def of_tile(tile: tuple[jax.Array, jax.Array]) -> jax.Array:
            scores = _scores(Operands(operands.queries[:, :, None], tile[0].T[:, None]))
            return jnp.sum(half_places(scores, thresholds[:, None]) * tile[1], axis=1)

        tiles = jax.tree.map(lambda x: x.reshape(-1, _ENTITY_TILE, *x.shape[1:]), (operands.entities.T, is_real))
        return jax.lax.map(of_tile, tiles).sum(0)
    result = jax.ShapeDtypeStruct((entities // _ENTITY_TILE, queries), jnp.int32)
    names, grid = ("queries", "entities"), (queries // _QUERY_TILE, entities // _ENTITY_TILE)
    if method == "interpret":
        call = pl.pallas_call(functools.partial(_kernel, pl.program_id), result, grid=grid, interpret=True)
    else:
        body = functools.partial(_kernel, lambda axis: jax.lax.axis_index(names[axis]))
        # Warpgroup semantics, the default since JAX 0.11, take far longer to lower.
        lanes = mosaic_gpu.CompilerParams(lowering_semantics=mosaic_gpu.LoweringSemantics.Lane)
        call = mosaic_gpu.kernel(body, out_type=result, grid=grid, grid_names=names, compiler_params=lanes)
    return call(*operands, -thresholds, is_real.astype(jnp.int32)).sum(0)


def _count(
    scorer: Scorer, blocks: Blocks, method: str, entities: scan.Entities, relations: Any, batch: Batch
) -> tuple[Counts, None]:
    operands, rows = _operands(scorer, entities.views, relations, batch), tables.row_count(entities.views)
    size, first, row = operands.queries.shape[1], sharding.first_row(rows), jnp.arange(operands.entities.shape[1])
    answers, bonus = (sharding.pad_rows(array[:size], size) for array in (batch.asked.entity, batch.asked.bonus))
    held = sharding.own_index(answers, rows)
    thresholds = tables.from_holder(_pair_scores(operands, jnp.arange(size), held), held < rows) + bonus
    plain = _rivals(method, operands, thresholds, (row < rows) & (first + row < blocks.entities))

    def correct(counts: tuple[jax.Array, jax.Array], pairs: Adjustments) -> tuple[jax.Array, jax.Array]:
        scores, is_real = _pair_scores(operands, pairs.query, pairs.entity - first), pairs.entity != scan.NO_ENTITY
        before, after = (half_places(x, thresholds[pairs.query]) * is_real for x in (scores, scores + pairs.bonus))
        raw, filtered = counts
        return raw.at[pairs.query].add(after - before), filtered.at[pairs.query].add(
            after * ~pairs.is_filtered - before
        )

    start, stop = jnp.searchsorted(batch.adjustments.entity, first + jnp.array([0, rows]))
    return Counts(thresholds, *sharding.total(scan.for_adjustments(batch, start, stop, correct, (plain, plain)))), None


def program(scorer: Scorer, blocks: Blocks, method: str = "kernel") -> Any:
    """As `scan.program`, for batches that ask one answer of each query. `method` may be `interpret` or `reference`."""
    return tables.on_each_device(_count, blocks.mesh, Effort.FULL, scorer, blocks, method)

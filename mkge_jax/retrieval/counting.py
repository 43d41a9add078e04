"""The device's side of ranking: score a chunk of queries, count each answer's rivals, and report chosen scores.

Each device works on its own rows of the entity tables. Scoring, counting and reporting are separate programs. The
compiler therefore cannot compute a score twice with different rounding, and only scoring is compiled again for
another form of score.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from mkge_jax import sharding
from mkge_jax.backend import placing
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.sharding import ROWS, WHOLE

_NARROW_TILE, _WIDE_TILE = 128, 32768


class Queries(NamedTuple):
    """A chunk of queries. Each field is `[queries]`."""

    anchor: Any
    relation: Any
    for_head: Any


def half_places(scores: Any, threshold: Any) -> Any:
    """How many half places a rival costs the answer: 2 above the threshold and 1 for a tie. A NaN counts as above."""
    return 2 - (scores < threshold).astype(np.int32) - (scores <= threshold).astype(np.int32)


def _only_adds(scorer: Scorer) -> bool:
    """Plain L1 adds in one order and never multiplies, so every way of compiling it gives the same score."""
    return scorer.kind == "l1" and not scorer.interaction.project and all(term.weight == 1 for term in scorer.terms)


@dataclasses.dataclass(frozen=True)
class Layout:
    """How the entities are cut into tiles of `width`, of which every device has the same number.

    The width ignores the number of devices, and each device loops over at least two tiles. So a score comes from
    the same compiled arithmetic on any number of devices, and the ranks are the same too.
    """

    mesh: sharding.AnyMesh
    entities: int
    width: int

    @classmethod
    def of(cls, scorer: Scorer, entities: int, mesh: sharding.AnyMesh) -> "Layout":
        # Plain L1 reads a tile once for each query, so its tiles must fit a CPU's first cache.
        widest = _NARROW_TILE if _only_adds(scorer) else _WIDE_TILE
        return cls(mesh, entities, min(max(sharding.next_power_of_two(entities // 16 + 1), 64), widest))

    @property
    def rows(self) -> int:
        """The entities on each device, padding included."""
        share = sharding.round_up(self.entities, self.width * self.mesh.size) // self.mesh.size
        return max(share, 2 * self.width)

    def is_real(self) -> jax.Array:
        """`bool[rows]`: which of this device's rows are not padding."""
        return jax.lax.axis_index(sharding.AXIS) * self.rows + jnp.arange(self.rows) < self.entities

    def fetch(self, entity: jax.Array, read: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """Gives every device `read(row)` from the device that holds each entity. `read` must clip its rows."""
        row = sharding.own_index(entity, self.rows)
        values = read(row)
        is_own = jnp.expand_dims(row < self.rows, range(1, values.ndim))
        return sharding.total(jnp.where(is_own, values, 0))


@functools.partial(jax.jit, static_argnames="layout")
def tile(layout: Layout, tables: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Rearranges `[entities, d]` tables as `[tiles, views, d, width]`, and says whether all of them are finite."""
    padded = [placing.pad_rows(table[: layout.entities], layout.rows * layout.mesh.size) for table in tables]
    tiles = jnp.stack([table.reshape(-1, layout.width, table.shape[1]).swapaxes(1, 2) for table in padded], axis=1)
    tiles = jax.lax.with_sharding_constraint(tiles, NamedSharding(layout.mesh, ROWS))
    return tiles, jnp.isfinite(tiles.sum())  # One NaN or infinity spoils the sum, which is quick to compile.


def tile_tables(layout: Layout, scorer: Scorer, views: Mapping[str, Any]) -> tuple[jax.Array, jax.Array]:
    """`tile` for tables on the host or on any devices. Those on devices do not pass through the host."""
    assert isinstance(layout.mesh, Mesh)
    return tile(layout, sharding.place([views[view] for view in scorer.views], layout.mesh, ROWS))


def _look_up(layout: Layout, tiles: jax.Array, entity: jax.Array) -> jax.Array:
    return layout.fetch(entity, lambda row: tiles.at[row // layout.width, :, :, row % layout.width].get(mode="clip"))


def query_vectors(scorer: Scorer, anchors: jax.Array, relations: Any, queries: Queries) -> tuple[jax.Array, Any]:
    """From `[queries, views, d]` anchors to the queries as `[views, queries, d]`, and their relations' parameters."""
    relation = scorer.relation(relations, queries.relation, queries.for_head)
    by_view = dict(zip(scorer.views, jnp.unstack(anchors, axis=1), strict=True))
    vectors = scorer.queries(by_view, relation, queries.for_head)
    # Without the barrier, the compiler would work out a query again for each candidate.
    return jax.lax.optimization_barrier(scorer.stacked(vectors)), relation


def candidate_vectors(scorer: Scorer, columns: jax.Array, relation: Any) -> jax.Array:
    """Moves `[views, d, candidates]` into the space of the queries' one relation, if relations have their own."""
    if not scorer.interaction.project:
        return columns
    projected = scorer.candidates(dict(zip(scorer.views, columns, strict=True)), relation)
    return scorer.stacked(projected)


def _score(scorer: Scorer, tiles: jax.Array, relations: Any, anchors: jax.Array, queries: Queries) -> jax.Array:
    vectors, relation = query_vectors(scorer, anchors, relations, queries)

    def score_tile(columns: jax.Array) -> jax.Array:
        return scorer.against_stacked(vectors, candidate_vectors(scorer, columns, relation))

    return jax.vmap(score_tile)(tiles) if _only_adds(scorer) else jax.lax.map(score_tile, tiles)


def _report(layout: Layout, scores: jax.Array, query: jax.Array, entity: jax.Array) -> jax.Array:
    return layout.fetch(entity, lambda row: scores.at[row // layout.width, query, row % layout.width].get(mode="clip"))


def count_rivals(layout: Layout, scores: jax.Array, answer: jax.Array, bonus: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The portable `Programs.count`, on one device."""
    answer_scores = _report(layout, scores, jnp.arange(len(answer)), answer)
    places = half_places(scores, (answer_scores + bonus)[:, None]) * layout.is_real().reshape(-1, 1, layout.width)
    by_tile = places.astype(jnp.float32).sum(2)  # This is exact, and faster on a CPU than a sum of integers.
    return sharding.total(by_tile.astype(jnp.int32).sum(0)), answer_scores


class Programs(NamedTuple):
    """One way of ranking. What `score` returns stays on the devices, and only the other two read it.

    Attributes:
        score: from (tiles, relation table, anchors from `look_up`, `Queries`) to scores.
        count: from (scores, answers, their bonuses) to each query's `half_places` summed over all entities, and
            its answer's score. The threshold is that score plus the bonus.
        report: from (scores, query numbers, entities) to the scores of those pairs.
    """

    score: Any
    count: Any
    report: Any


@functools.lru_cache(maxsize=128)
def on_each_device(function: Callable[..., Any], mesh: sharding.AnyMesh, result: Any, *constants: Any) -> Any:
    """Compiles `function(*constants, split, *whole)`, of whose arguments only the first is split by row."""

    def program(split: Any, *whole: Any) -> Any:
        local, specs = functools.partial(function, *constants), (ROWS, *[WHOLE] * len(whole))
        return jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=result, check_vma=False)(split, *whole)

    program.__name__ = function.__name__  # Profiles and compiler messages show this.
    options = {"xla_cpu_prefer_vector_width": 512} if sharding.platform(mesh) == "cpu" else None
    return jax.jit(program, compiler_options=options)


def look_up(layout: Layout) -> Any:
    """The program from (tiles, entities) to their vectors, `[entities, views, d]` on every device.

    Its code differs with the device count. If it were compiled as a part of `score`, the rounding there would too.
    """
    return on_each_device(_look_up, layout.mesh, WHOLE, layout)


def programs(scorer: Scorer, layout: Layout) -> Programs:
    """The portable path, which stores a chunk's scores as `[tiles, queries, width]`."""
    return Programs(
        score=on_each_device(_score, layout.mesh, ROWS, scorer),
        count=on_each_device(count_rivals, layout.mesh, WHOLE, layout),
        report=on_each_device(_report, layout.mesh, WHOLE, layout),
    )

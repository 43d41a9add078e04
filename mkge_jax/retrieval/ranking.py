"""Ranks by counting: 1, plus the rivals that score higher, plus half of those that tie.

Each device counts over its own rows of the entity tables, for a chunk of queries at a time. Candidates that
need special treatment (the answer, other known answers, those with a bonus) travel as index lists: the
device reports their scores, from the same arithmetic as all others, and the host corrects the counts.
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from mkge_jax import sharding
from mkge_jax.embedding.score import Params, relation_scores
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.errors import NonFiniteError
from mkge_jax.graph import triples as sets


class Ranks(NamedTuple):
    raw: np.ndarray
    filtered: np.ndarray


class Chunk(NamedTuple):
    """Queries, and the listed (query, entity) pairs. The first pairs are the queries' own answers."""

    anchors: dict[str, Any]
    relations: Any
    for_head: Any
    answer_bonus: Any
    query: Any
    entity: Any


def _halves(scores: Any, threshold: Any) -> Any:
    """2 for a rival above the threshold and 1 for a tie. A NaN counts as above."""
    return 2 - (scores < threshold).astype(np.int32) - (scores <= threshold).astype(np.int32)


def _only_adds(scorer: Scorer) -> bool:
    """Plain L1 adds in one order and never multiplies, so every way of compiling it gives the same score."""
    return scorer.kind == "l1" and not scorer.interaction.project and {t.weight for t in scorer.terms} == {1}


def tiled(scorer: Scorer, table: np.ndarray, devices: int) -> np.ndarray:
    """`[entities, d]` as `[tiles, d, width]`, padded to two or more whole tiles on every device.

    The width ignores the number of devices. So each score comes from the same compiled arithmetic on any
    number of them, and ranks do too. Plain L1 reads a tile once for each query, so it gets tiles that fit a
    CPU's first cache.
    """
    width = int(np.clip(1 << (len(table) // 16).bit_length(), 64, 128 if _only_adds(scorer) else 32768))
    padded = sharding.pad_rows(table, width * devices * max(-(-len(table) // (width * devices)), 2))
    return padded.reshape(-1, width, table.shape[1]).swapaxes(1, 2)


def _count(
    scorer: Scorer, entities: int, method: str, tiles: dict[str, jax.Array], table: dict, chunk: Chunk
) -> tuple[jax.Array, jax.Array]:
    """On one device: `_halves` summed over all entities for each query, and the scores of the listed pairs."""
    count, dim, width = next(iter(tiles.values())).shape
    relation, rows = scorer.relation(table, chunk.relations, chunk.for_head), count * width
    real = jax.lax.axis_index(sharding.AXIS) * rows + jnp.arange(rows) < entities
    local = sharding.own_index(chunk.entity, rows)
    queries = jax.lax.optimization_barrier(scorer.queries(chunk.anchors, relation, chunk.for_head))

    def settle(own_scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        listed = sharding.total(jnp.where(local < rows, own_scores, 0))
        return listed, listed[: len(chunk.relations)] + chunk.answer_bonus

    if method == "portable":

        def score(tile: dict[str, jax.Array]) -> jax.Array:
            return scorer.against(queries, scorer.candidates(tile, relation))

        # A loop stores its result, so the answer and its rivals are read from the same numbers.
        scores = jax.vmap(score)(tiles) if _only_adds(scorer) else jax.lax.map(score, tiles)
        listed, threshold = settle(scores.at[local // width, chunk.query, local % width].get(mode="clip"))
        halves = _halves(scores, threshold[:, None]) * real.reshape(count, 1, width)
        counts = halves.astype(jnp.float32).sum(2).astype(jnp.int32).sum(0)  # Exact, and faster on a CPU.
    else:
        from mkge_jax.retrieval import kernel

        columns = scorer.candidates({view: x.swapaxes(0, 1).reshape(dim, rows) for view, x in tiles.items()}, relation)
        asked = kernel.operand([t.weight * queries[t.head].T for t in scorer.terms], kernel.QUERY_TILE)
        offered = kernel.operand([t.weight * columns[t.tail] for t in scorer.terms], kernel.ENTITY_TILE)
        asked, offered = jax.lax.optimization_barrier((asked, offered))
        listed, threshold = settle(kernel.listed_scores(asked, offered, chunk.query, local))
        counts = kernel.count(asked, offered, threshold, real, interpret=method == "interpret")
    return sharding.total(counts), listed


@functools.lru_cache(maxsize=32)
def counter(scorer: Scorer, entities: int, method: str, mesh: sharding.AnyMesh) -> Any:
    """The compiled `(tiles, relation table, chunk) -> (counts, listed scores)`."""
    options = {"xla_cpu_prefer_vector_width": 512} if sharding.platform(mesh) == "cpu" else None
    count, whole = functools.partial(_count, scorer, entities, method), sharding.WHOLE
    return jax.jit(
        jax.shard_map(count, mesh=mesh, in_specs=(sharding.ROWS, whole, whole), out_specs=whole, check_vma=False),
        compiler_options=options,
    )


def default_method(device: Any) -> str:
    """Mosaic GPU, and so the kernel, is made for NVIDIA's Hopper and data-centre Blackwell."""
    return "kernel" if getattr(device, "compute_capability", "").startswith(("9.", "10.")) else "portable"


class Ranker:
    """Ranks the heads and tails of fixed triples. Its filters are built once, for any number of parameters.

    Args:
        known: the facts that filtered ranks leave out.
        method: `portable`, `kernel` (L1 on a GPU) or `interpret` (that kernel, anywhere). By default, the
            kernel where it applies.
    """

    def __init__(self, triples: np.ndarray, known: np.ndarray, mesh: Mesh | None = None, method: str = "auto"):
        self._triples, self._mesh, self._method = triples, mesh or sharding.make_mesh(), method
        self._known = [sets.answers(known, triples, column) for column in (0, 2)]

    def __call__(self, params: Params) -> Ranks:
        """Each `float64[2, triples]`: the heads' ranks, then the tails'."""
        params = jax.tree.map(np.asarray, params)
        _check_finite(*jax.tree.leaves(params))
        method = default_method(self._mesh.devices.flat[0]) if self._method == "auto" else self._method
        count = counter(
            params.scorer, params.entity_count, method if params.scorer.kind == "l1" else "portable", self._mesh
        )
        tiles = {view: tiled(params.scorer, table, self._mesh.size) for view, table in params.views.items()}
        tables = sharding.place(tiles, self._mesh, sharding.ROWS), sharding.place(params.relations, self._mesh)
        ranks = Ranks(*np.zeros((2, 2, len(self._triples))))
        size = self._chunk_size(params)
        waiting = None
        groups = self._triples[:, 1] * bool(params.scorer.interaction.project)
        for side, rows in itertools.product((0, 1), sets.batches(groups, size)):
            chunk, bonus, is_known = self._chunk(params, side, rows, size)
            started = (side, rows, chunk, bonus, is_known, count(*tables, chunk))
            if waiting:  # The device works on one chunk while the host finishes the last.
                _finish(ranks, *waiting)
            waiting = started
        if waiting:
            _finish(ranks, *waiting)
        return ranks

    def _chunk_size(self, params: Params) -> int:
        """Independent of the device count, so that the arithmetic is too."""
        scores = 2**21 if sharding.platform(self._mesh) == "cpu" else 2**28
        wanted = len(self._triples) // (params.relation_count if params.scorer.interaction.project else 1)
        return max(
            16, min(1 << max(scores // params.entity_count, 1).bit_length() - 1, 4096, sharding.round_up(wanted, 16))
        )

    def _chunk(self, params: Params, side: int, rows: np.ndarray, size: int) -> tuple[Chunk, np.ndarray, np.ndarray]:
        """Also, for each listed pair after the answers, its bonus and whether it is a known fact."""
        for_head, entities = side == 0, params.entity_count
        anchor, relation, answer = self._triples[rows][:, ::-1].T if for_head else self._triples[rows].T
        query, entity = self._known[side].select(rows).pairs()
        pairs = known_pairs = query * entities + entity
        bonus = np.zeros(len(pairs), np.float32)
        if params.evidence:
            query, entity, values = params.evidence.listed(anchor, relation, for_head)
            pairs = np.union1d(known_pairs, query * entities + entity)
            bonus = np.zeros(len(pairs), np.float32)
            bonus[np.searchsorted(pairs, query * entities + entity)] = values
        query, entity = np.divmod(pairs, entities)
        is_answer = entity == answer[query]
        answer_bonus = np.bincount(query[is_answer], bonus[is_answer], size).astype(np.float32)
        is_known = np.isin(pairs, known_pairs, kind="sort") if params.evidence else np.ones(len(pairs), bool)
        # Lengths are powers of 4, so that few shapes are compiled.
        length = 1 << sharding.round_up((max(size + len(pairs), 2**12) - 1).bit_length(), 2)

        def listing(own: np.ndarray, others: np.ndarray) -> np.ndarray:
            return sharding.pad_rows(
                np.concatenate([sharding.pad_rows(own, size), others[~is_answer]], dtype=np.int32), length
            )

        chunk = Chunk(
            {view: table[sharding.pad_rows(anchor, size)] for view, table in params.views.items()},
            np.pad(relation, (0, size - len(rows)), "edge"),
            np.full(size, for_head),
            answer_bonus,
            listing(np.arange(len(rows)), query),
            listing(answer, entity),
        )
        return chunk, bonus[~is_answer], is_known[~is_answer]


def _finish(
    ranks: Ranks, side: int, rows: np.ndarray, chunk: Chunk, bonus: np.ndarray, is_known: np.ndarray, result: tuple
) -> None:
    counts, listed = map(np.asarray, result)
    size = len(counts)
    own, scores, query = (listed[:size], listed[size : size + len(bonus)], chunk.query[size : size + len(bonus)])
    _check_finite(own[: len(rows)], scores)
    threshold = own + chunk.answer_bonus
    with_bonus = _halves(scores + bonus, threshold[query])
    raw = counts - _halves(own, threshold) + np.bincount(query, with_bonus - _halves(scores, threshold[query]), size)
    ranks.raw[side, rows] = 1 + raw[: len(rows)] / 2
    ranks.filtered[side, rows] = 1 + (raw - np.bincount(query, with_bonus * is_known, size))[: len(rows)] / 2


def rank_relations(params: Params, triples: np.ndarray, known: np.ndarray) -> Ranks:
    """Each `float64[triples]`: the rank of the relation for (head, ?, tail)."""
    size = max(1, min(len(triples), 2**23 // (params.relation_count * next(iter(params.views.values())).shape[1])))
    ranks = Ranks(*np.zeros((2, len(triples))))
    others = sets.answers(known, triples, 1)
    for start in range(0, len(triples), size):
        rows = slice(start, start + size)
        head, relation, tail = triples[rows].T
        scores = np.asarray(relation_scores(params, sharding.pad_rows(head, size), sharding.pad_rows(tail, size)))[
            : len(head)
        ]
        _check_finite(scores)
        own = np.arange(len(head)), relation
        halves = _halves(scores, scores[own][:, None])
        halves[own] = 0
        ranks.raw[rows] = 1 + halves.sum(1) / 2
        halves[others.select(rows).pairs()] = 0
        ranks.filtered[rows] = 1 + halves.sum(1) / 2
    return ranks


def _check_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise NonFiniteError("The model gives NaN or infinite scores, so nothing can be ranked.")

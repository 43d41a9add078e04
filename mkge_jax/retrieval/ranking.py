"""Ranks by counting: 1, plus the rivals that score higher, plus half of those that tie.

The devices count over all entities, for a chunk of queries at a time. A few candidates need special treatment: the
answer itself, other known answers, and those with a bonus. The devices report their scores, from the same
arithmetic as all others, and the host corrects the counts.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from mkge_jax import sharding
from mkge_jax.embedding.score import Params, relation_scores
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.errors import NonFiniteError
from mkge_jax.graph.triples import answers, batches
from mkge_jax.progress import log
from mkge_jax.retrieval import counting
from mkge_jax.retrieval.counting import Layout, Programs, Queries, half_places

HEADS, TAILS = 0, 1
_FEWEST_QUERIES, _MOST_QUERIES = 16, 4096
_NOT_FINITE = "The model gives NaN or infinite scores, so nothing can be ranked."

_kernel_faults: dict[tuple, str] = {}
"""What was wrong with each compiled form of the kernel that has been checked, or an empty string."""


class Ranks(NamedTuple):
    raw: np.ndarray
    filtered: np.ndarray


class _Listed(NamedTuple):
    """The (query, rival) pairs of a chunk that are known facts or have a bonus, each once."""

    query: np.ndarray
    entity: np.ndarray
    bonus: np.ndarray
    is_known: np.ndarray


class _Chunk(NamedTuple):
    """One side of some triples, given by their `rows`. The queries and answers are padded to the chunk's size."""

    side: int
    rows: np.ndarray
    queries: Queries
    answer: np.ndarray
    answer_bonus: np.ndarray
    listed: _Listed


def default_method(device: Any) -> str:
    """Mosaic GPU, and so the kernel, is made for NVIDIA's Hopper and data-centre Blackwell."""
    return "kernel" if getattr(device, "compute_capability", "").startswith(("9.", "10.")) else "portable"


def chunk_size(scorer: Scorer, queries: int, entities: int, mesh: sharding.AnyMesh) -> int:
    """A power of two, so that few shapes are compiled. It ignores the device count, so that the arithmetic does too."""
    if sharding.platform(mesh) != "cpu":
        scores = 2**28  # 1 GiB
    elif scorer.kind in ("dot", "l2"):
        scores = 2**23  # A matrix product gains from more queries for each reading of the table.
    else:
        scores = 2**21  # These are added to several times, so they should stay in the cache.
    size = _FEWEST_QUERIES
    while size < min(queries, _MOST_QUERIES) and 2 * size * entities <= scores:
        size *= 2
    return size


def report_size(queries: int) -> int:
    """How many listed pairs are reported at a time. Longer lists take more calls and compile nothing new."""
    return max(8192, 32 * queries)


class Ranker:
    """Ranks the heads and tails of fixed triples. Its filters are built once, for any number of parameters.

    Args:
        known: the facts that filtered ranks leave out.
        method: `portable`, `kernel` (L1 on a GPU) or `interpret` (that kernel, anywhere). `auto` takes the kernel
            where it applies. The kernel is checked on first use: if it is wrong, `auto` goes without it, and the
            methods that ask for it raise a `RuntimeError`.
    """

    def __init__(self, triples: np.ndarray, known: np.ndarray, mesh: Mesh | None = None, method: str = "auto"):
        self._triples, self._mesh, self._method = triples, mesh or sharding.make_mesh(), method
        self._known = {HEADS: answers(known, triples, 0), TAILS: answers(known, triples, 2)}

    def __call__(self, params: Params, entities: int = 0) -> Ranks:
        """Each `float64[2, triples]`: the heads' ranks, then the tails'. Tables may be on the host or on devices.

        Args:
            entities: how many there are, if the tables end in padding.
        """
        layout = Layout.of(params.scorer, entities or params.entity_count, self._mesh)
        tiles, is_finite = counting.tile_tables(layout, params.scorer, params.views)
        if not is_finite:
            raise NonFiniteError(_NOT_FINITE)
        _check_finite(*params.relations.values())
        relations = sharding.place(params.relations, self._mesh)
        ranks = Ranks(*np.zeros((2, 2, len(self._triples))))
        programs, pending = None, []
        for chunk in self._chunks(params, layout.entities):
            inputs = tiles, relations, counting.look_up(layout)(tiles, chunk.queries.anchor), chunk.queries
            programs = programs or self._programs(params, layout, inputs, chunk)
            pending.append((chunk, *_start(programs, inputs, chunk)))
            if len(pending) == 2:  # The devices work on one chunk while the host finishes the one before.
                _finish(ranks, *pending.pop(0))
        if pending:
            _finish(ranks, *pending.pop())
        return ranks

    def _programs(self, params: Params, layout: Layout, inputs: tuple, first: _Chunk) -> Programs:
        """The kernel's programs if they are wanted and get the `first` chunk right, else the portable ones."""
        method = default_method(self._mesh.devices.flat[0]) if self._method == "auto" else self._method
        if method == "portable" or params.scorer.kind != "l1":
            return counting.programs(params.scorer, layout)
        from mkge_jax.retrieval import kernel  # Pallas is slow to import.

        programs = kernel.programs(params.scorer, layout, interpret=method == "interpret")
        form = (method, params.scorer, layout, inputs[0].shape, len(first.answer))
        is_first_use = form not in _kernel_faults
        if is_first_use:
            _kernel_faults[form] = _fault(programs, kernel.reference(layout), inputs, first)
        if not (fault := _kernel_faults[form]):
            return programs
        if self._method != "auto":
            raise RuntimeError(f"The L1 kernel {fault}.")
        if is_first_use:
            log.warning("The L1 kernel %s. Ranking goes on without it, as under --ranker=portable.", fault)
        return counting.programs(params.scorer, layout)

    def _chunks(self, params: Params, entities: int) -> Iterator[_Chunk]:
        if params.scorer.interaction.project:  # The candidates depend on the relation, so a chunk has only one.
            groups, typical = self._triples[:, 1], len(self._triples) // params.relation_count
        else:
            groups, typical = np.zeros(len(self._triples), int), len(self._triples)
        size = chunk_size(params.scorer, typical, entities, self._mesh)
        for side in (HEADS, TAILS):
            for rows in batches(groups, size):
                yield self._chunk(params, side, rows, size)

    def _chunk(self, params: Params, side: int, rows: np.ndarray, size: int) -> _Chunk:
        head, relation, tail = self._triples[rows].T
        anchor, answer = (tail, head) if side == HEADS else (head, tail)
        query, entity = self._known[side].select(rows).pairs()
        listed = _Listed(query, entity, np.zeros(len(query), np.float32), np.ones(len(query), bool))
        if params.evidence:
            query, entity, bonus = params.evidence.listed(anchor, relation, side == HEADS)
            listed = _with_bonuses(listed, query, entity, bonus, params.entity_count)
        is_answer = listed.entity == answer[listed.query]
        answer_bonus = np.zeros(size, np.float32)
        answer_bonus[listed.query[is_answer]] = listed.bonus[is_answer]
        rivals = _Listed(*(column[~is_answer] for column in listed))
        queries = Queries(_padded(anchor, size), _padded(relation, size), np.full(size, side == HEADS))
        return _Chunk(side, rows, queries, _padded(answer, size), answer_bonus, rivals)


def _padded(ids: np.ndarray, size: int) -> np.ndarray:
    """Repeats the last id up to `size`."""
    padded = np.full(size, ids[-1], np.int32)
    padded[: len(ids)] = ids
    return padded


def _with_bonuses(known: _Listed, query: np.ndarray, entity: np.ndarray, bonus: np.ndarray, entities: int) -> _Listed:
    """Adds pairs with a bonus to the known pairs, which are sorted by query and then by entity."""
    known_keys = known.query.astype(np.int64) * entities + known.entity
    keys = query.astype(np.int64) * entities + entity
    place = np.searchsorted(known_keys, keys)
    is_known = np.append(known_keys, -1)[place] == keys
    known_bonus = known.bonus.copy()
    known_bonus[place[is_known]] = bonus[is_known]
    new = ~is_known
    return _Listed(
        np.concatenate([known.query, query[new]]),
        np.concatenate([known.entity, entity[new]]),
        np.concatenate([known_bonus, bonus[new]], dtype=np.float32),
        np.concatenate([known.is_known, is_known[new]]),
    )


def _start(programs: Programs, inputs: tuple, chunk: _Chunk) -> tuple[tuple, list]:
    """Sets the devices to work on a chunk, without waiting. Returns the results of `count` and of each `report`."""
    scores = programs.score(*inputs)
    counted = programs.count(scores, chunk.answer, chunk.answer_bonus)
    reports, size = [], report_size(len(chunk.answer))
    for start in range(0, len(chunk.listed.query), size):
        query, entity = chunk.listed.query[start : start + size], chunk.listed.entity[start : start + size]
        reports.append(programs.report(scores, _padded(query, size), _padded(entity, size)))
    return counted, reports


def _finish(ranks: Ranks, chunk: _Chunk, counted: tuple, reports: list) -> None:
    """Corrects the devices' counts for the answers and the listed pairs, and enters them in `ranks`."""
    size, listed = len(chunk.rows), chunk.listed
    counts, answer_scores = (np.asarray(array)[:size] for array in counted)
    scores = np.concatenate([np.zeros(0, np.float32), *map(np.asarray, reports)])[: len(listed.query)]
    _check_finite(answer_scores, scores)
    thresholds = answer_scores + chunk.answer_bonus[:size]
    as_counted = half_places(scores, thresholds[listed.query])
    with_bonus = half_places(scores + listed.bonus, thresholds[listed.query])
    rivals = counts - half_places(answer_scores, thresholds)  # The answer is no rival of its own.
    rivals = rivals + np.bincount(listed.query, with_bonus - as_counted, size)
    known_rivals = np.bincount(listed.query, with_bonus * listed.is_known, size)
    ranks.raw[chunk.side, chunk.rows] = 1 + rivals / 2
    ranks.filtered[chunk.side, chunk.rows] = 1 + (rivals - known_rivals) / 2


def _fault(programs: Programs, reference: Any, inputs: tuple, chunk: _Chunk) -> str:
    """What goes wrong when the kernel counts `chunk`, or an empty string."""
    operands = programs.score(*inputs)
    expected = [np.asarray(array) for array in reference(operands, chunk.answer, chunk.answer_bonus)]
    _check_finite(*expected)
    try:
        counted = [np.asarray(array) for array in programs.count(operands, chunk.answer, chunk.answer_bonus)]
    except Exception as error:  # Tracing, lowering, compiling and running each have errors of their own.
        first_line = str(error).partition("\n")[0]
        return f"failed ({type(error).__name__}: {first_line[:200]})"
    return "" if all(map(np.array_equal, counted, expected)) else "gave other ranks than the portable path"


def rank_relations(params: Params, triples: np.ndarray, known: np.ndarray) -> Ranks:
    """Each `float64[triples]`: the rank of the relation for (head, ?, tail)."""
    dim = next(iter(params.views.values())).shape[1]
    size = max(1, min(len(triples), 2**23 // (params.relation_count * dim)))
    ranks = Ranks(*np.zeros((2, len(triples))))
    known_relations = answers(known, triples, 1)
    for start in range(0, len(triples), size):
        rows = slice(start, start + size)
        head, relation, tail = triples[rows].T
        scores = np.asarray(relation_scores(params, _padded(head, size), _padded(tail, size)))[: len(head)]
        _check_finite(scores)
        answer = np.arange(len(head)), relation
        places = half_places(scores, scores[answer][:, None])
        places[answer] = 0
        ranks.raw[rows] = 1 + places.sum(1) / 2
        places[known_relations.select(rows).pairs()] = 0
        ranks.filtered[rows] = 1 + places.sum(1) / 2
    return ranks


def _check_finite(*arrays: Any) -> None:
    if not all(np.isfinite(np.asarray(array)).all() for array in arrays):
        raise NonFiniteError(_NOT_FINITE)

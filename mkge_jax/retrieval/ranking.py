"""Ranks by counting: 1, plus the rivals that score higher, plus half of those that tie."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from mkge_jax import hardware, parallel, sharding
from mkge_jax.embedding.score import Params, relation_scores
from mkge_jax.embedding.scorer import Scorer, Views
from mkge_jax.errors import NonFiniteError
from mkge_jax.graph import triples
from mkge_jax.graph.triples import Queries, Sparse
from mkge_jax.hardware import Effort
from mkge_jax.progress import log
from mkge_jax.retrieval import scan, tables
from mkge_jax.retrieval.scan import Adjustments, Asked, Batch, half_places
from mkge_jax.retrieval.tables import Blocks

_USUAL_PAIRS = 256
"""Known answers and bonuses for each query."""
_kernel_faults: dict[tuple, str] = {}
"""What was wrong with each compiled form of the kernel that has been checked, or an empty string."""


class Ranks(NamedTuple):
    raw: np.ndarray
    filtered: np.ndarray

    @classmethod
    def of(cls, among_all: np.ndarray, among_unknown: np.ndarray) -> "Ranks":
        """From the summed `half_places` of all entities, and of those that are no known answers.

        An answer is among the first, where it ties with itself, and not among the second.
        """
        return cls(0.5 + among_all / 2, 1 + among_unknown / 2)

    def by_side(self) -> "Ranks":
        """From the order of `triples.by_role` to `[2, triples]`: the heads' ranks, then the tails'."""
        return Ranks(*(ranks.reshape(2, -1)[::-1] for ranks in self))


class Questions(NamedTuple):
    """Some answers to some queries.

    Attributes:
        query: for each answer, its place in `queries`; `rows` has its place among all the answers that were asked.
    """

    queries: Queries
    query: np.ndarray
    answers: np.ndarray
    rows: np.ndarray


def in_batches(blocks: Blocks, most_roles: int, asked: np.ndarray, labels: np.ndarray | int = 0) -> Iterator[Questions]:
    """`asked` is (anchor, role, answer). Rows that have the same anchor, role and label share one query."""
    (keys,) = triples.keys(np.stack(np.broadcast_arrays(asked[:, 0], asked[:, 1], labels), axis=1))
    order = keys.argsort(kind="stable")
    first = np.flatnonzero(triples.place_in_run(keys[order]) % blocks.asked_room(blocks.sizes[-1]) == 0)
    queries, counts = Queries(*asked[order[first], :2].T), np.diff(first, append=len(order))
    for batch in blocks.batches(queries.roles, most_roles, counts):
        query, place = triples.spans(first[batch], counts[batch])
        yield Questions(queries.select(batch), query, asked[order[place], 2], order[place])


def most_roles(scorer: Scorer, roles: int) -> int:
    """In one batch. Where the candidates depend on the relation, there can be only one."""
    return 1 if scorer.interaction.project else roles


def default_method(device: Any) -> str:
    """Mosaic GPU, and so the kernel, is made for NVIDIA's Hopper and data-centre Blackwell."""
    return "kernel" if getattr(device, "compute_capability", "").startswith(("9.", "10.")) else "portable"


class Ranker:
    """Ranks the heads and tails of fixed triples by `score_fn`. Its filters are built once, for any parameters.

    Args:
        known: the facts that filtered ranks leave out.
        method: `portable`, `kernel` (L1 on a GPU) or `interpret` (that kernel, anywhere). `auto` takes the kernel
            where it applies. The kernel is checked on first use: if it is wrong, `auto` goes without it, and the
            methods that ask for it raise a `RuntimeError`.
    """

    def __init__(self, asked: np.ndarray, known: np.ndarray, mesh: Mesh | None = None, method: str = "auto"):
        self._asked, self._mesh, self._method = asked, mesh or sharding.make_mesh(), method
        known = np.concatenate([known, asked])
        tails, heads = (triples.answers(known, asked, column) for column in (2, 0))
        self._known = triples.Answers(
            np.concatenate([tails.values, heads.values]),
            np.concatenate([tails.start, heads.start + len(tails.values)]),
            np.concatenate([tails.count, heads.count]),
        )

    def __call__(self, params: Params, entities: int = 0) -> Ranks:
        """Each `float64[2, triples]`: the heads' ranks, then the tails'. Tables may be on the host or on devices.

        Args:
            entities: how many there are, if the tables end in padding.
        """
        views = sharding.place(params.views, self._mesh, sharding.ROWS)
        relations = sharding.place(params.relations, self._mesh)
        check_finite(hardware.compiled(_sums, Effort.MODEST)(views), *params.relations.values())
        asked = triples.by_role(self._asked, params.relation_count)
        roles = most_roles(params.scorer, 2 * params.relation_count)
        together = len(asked) * roles // (2 * params.relation_count)
        blocks = Blocks.for_counting(
            entities or params.entity_count, self._mesh, together, params.scorer.is_matrix_product
        )

        def arguments(part: Questions) -> tuple[scan.Entities, Any, Batch]:
            return scan.Entities(views), relations, self._batch(params, blocks, views, part)

        program, labels = scan.program(params.scorer, blocks), np.zeros(len(asked), int)
        first = map(arguments, in_batches(blocks, roles, asked, np.arange(len(asked))))
        if kernel := self._kernel(params.scorer, blocks, first):
            program, labels = kernel, np.arange(len(asked))  # It counts for one answer to each query.
        counts = np.zeros((2, len(asked)), int)

        def count(part: Questions) -> None:
            counted = blocks.launched(program, *arguments(part))[0]
            score, *half = (np.asarray(array)[: len(part.rows)] for array in counted)
            check_finite(score)
            counts[:, part.rows] = half

        # Hosts must launch their collectives in one order, which threads would not keep.
        parallel.each(count, in_batches(blocks, roles, asked, labels), in_turn=jax.process_count() > 1)
        return Ranks.of(*counts).by_side()

    def _batch(self, params: Params, blocks: Blocks, views: Views, part: Questions) -> Batch:
        size = blocks.size_for(len(part.queries.anchors), len(part.answers))
        anchors, roles = (scan.padded(ids, size) for ids in part.queries)
        known = self._known.select(part.rows[triples.run_starts(part.query)]).pairs()
        bonuses = params.evidence.bonuses(*part.queries) if params.evidence else Sparse.of([], np.add)
        asked = Asked.of(blocks.asked_room(size), part.query, part.answers, bonuses.at(part.query, part.answers))
        adjustments = Adjustments.of(bonuses, known, size, _USUAL_PAIRS)
        return Batch(blocks.launched(look_up(self._mesh), views, anchors), roles, adjustments, asked)

    def _kernel(self, scorer: Scorer, blocks: Blocks, batches: Iterator[tuple]) -> Any:
        """The kernel's program, if it is wanted and is right on the first of these arguments."""
        method = default_method(self._mesh.devices.flat[0]) if self._method == "auto" else self._method
        if method == "portable" or scorer.kind != "l1":
            return None
        from mkge_jax.retrieval import kernel  # Pallas is slow to import.

        program, arguments = kernel.program(scorer, blocks, method), next(batches)
        form = (method, scorer, blocks, tuple(array.shape for array in jax.tree.leaves(arguments)))
        is_first_use = form not in _kernel_faults
        if is_first_use:
            _kernel_faults[form] = _fault(program, kernel.program(scorer, blocks, "reference"), arguments)
        if not (fault := _kernel_faults[form]):
            return program
        if self._method != "auto":
            raise RuntimeError(f"The L1 kernel {fault}.")
        if is_first_use:
            log.warning("The L1 kernel %s. Ranking goes on without it, as under --ranker=portable.", fault)
        return None


def _sums(views: Views) -> jax.Array:
    """One NaN or infinity spoils a sum, which is quick to compile."""
    return jnp.stack([table.sum() for table in views.values()])


def _look_up(views: Views, entities: jax.Array) -> Views:
    rows = sharding.own_index(entities, tables.row_count(views))
    is_held = (rows < tables.row_count(views))[:, None]
    return {name: tables.from_holder(found, is_held) for name, found in tables.take(views, rows).items()}


def look_up(mesh: sharding.AnyMesh) -> Any:
    """The program from (tables, entities) to their rows, on every device.

    Its code differs with the device count. If it were compiled as a part of the scan, the rounding there would too.
    """
    return tables.on_each_device(_look_up, mesh, Effort.MODEST)


def _fault(program: Any, reference: Any, arguments: tuple) -> str:
    """What goes wrong when the kernel counts a batch, or an empty string."""
    expected = [np.asarray(array) for array in reference(*arguments)[0]]
    check_finite(*expected)
    try:
        counted = [np.asarray(array) for array in program(*arguments)[0]]
    except Exception as error:  # Tracing, lowering, compiling and running each have errors of their own.
        first_line = str(error).partition("\n")[0]
        return f"failed ({type(error).__name__}: {first_line[:200]})"
    return "" if all(map(np.array_equal, counted, expected)) else "gave other ranks than the portable path"


def rank_relations(params: Params, asked: np.ndarray, known: np.ndarray) -> Ranks:
    """Each `float64[triples]`: the rank of the relation for (head, ?, tail)."""
    dim = next(iter(params.views.values())).shape[1]
    size = max(1, min(len(asked), 2**23 // (params.relation_count * dim)))
    counts, known_relations = np.zeros((2, len(asked)), int), triples.answers(np.concatenate([known, asked]), asked, 1)
    for start in range(0, len(asked), size):
        rows = slice(start, start + size)
        head, relation, tail = asked[rows].T
        scores = np.asarray(relation_scores(params, scan.padded(head, size), scan.padded(tail, size)))[: len(head)]
        check_finite(scores)
        places = half_places(scores, scores[np.arange(len(head)), relation][:, None])
        counts[0, rows] = places.sum(1)
        places[known_relations.select(rows).pairs()] = 0
        counts[1, rows] = places.sum(1)
    return Ranks.of(*counts)


def check_finite(*arrays: Any) -> None:
    if not all(np.isfinite(np.asarray(array)).all() for array in arrays):
        raise NonFiniteError("The model gives NaN or infinite scores.")

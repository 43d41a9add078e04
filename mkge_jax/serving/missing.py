"""Which entities are worth asking when a relation's missing facts are wanted."""

from collections.abc import Sequence

import numpy as np

from mkge_jax.graph.triples import Queries, top
from mkge_jax.progress import log
from mkge_jax.reranking import retrieve
from mkge_jax.reranking.index import Index

MAX_ANCHORS = 5000


def anchors(index: Index, role: int, top_k: int, barred: Sequence[int] | np.ndarray) -> np.ndarray:
    """Every entity, or in a large graph the most promising, so that the time grows with the graph and not its square.

    Every entity is screened: by the best rule that points to a new answer, and by how likely it is to lack one.
    """
    allowed = np.delete(np.arange(index.facts.entities), np.array(barred, int))
    wanted = max(MAX_ANCHORS, 2 * top_k)
    if len(allowed) <= wanted:
        return allowed
    log.info(
        "Of %s entities, the %s most promising are asked. A higher --top_k asks more.",
        f"{len(allowed):,}",
        f"{wanted:,}",
    )
    promise = retrieve.promise(index, Queries(allowed, np.full(len(allowed), role)), longest=3)
    return np.sort(allowed[top(promise, wanted)])

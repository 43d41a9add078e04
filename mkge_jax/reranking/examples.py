"""What the ranker learns from: the shortlists of hidden triples, with the place of each answer."""

from collections.abc import Sequence

import jax
import numpy as np

from mkge_jax import parallel
from mkge_jax.graph import aligned, triples
from mkge_jax.graph.triples import Queries
from mkge_jax.reranking import features, network, rerank
from mkge_jax.reranking.held_out import HeldOutSet, fold_of
from mkge_jax.reranking.pairs import Pairs
from mkge_jax.reranking.retrieve import retrieve

Batch = tuple[network.Lists, network.Examples]


def batches(held_out: HeldOutSet, names: Sequence[str], most_triples: int, newcomer_weight: float) -> list[Batch]:
    """The shortlists that have a hidden answer, and an example for each such answer.

    Args:
        newcomer_weight: of an example whose answer has no stated fact, and whose anchor has.
    """
    index, known = held_out.index, held_out.known
    sample = np.random.default_rng(0).permutation(held_out.hidden)[:most_triples]
    asked, folds = triples.by_role(sample, known.relations), np.tile(fold_of(sample), 2)
    weights = np.where(index.is_new[asked[:, 2]] & ~index.is_new[asked[:, 0]], np.float32(newcomer_weight), 1)
    keys, query_of = triples.numbered(known.key(asked[:, 0], asked[:, 1]))
    queries, is_tested = Queries(*np.divmod(keys, known.roles)), held_out.tested_entities()
    triples_of = [rows[: index.settings.triples_per_query] for rows in triples.groups(query_of)]

    def of_batch(rows: np.ndarray) -> Batch:
        pairs = Pairs.of(index, retrieve(index, queries.select(rows)))
        hidden, listed = np.concatenate([triples_of[row] for row in rows]), pairs.shortlist.listed
        query = np.repeat(np.arange(len(rows)), [len(triples_of[row]) for row in rows])
        is_answer = (pairs.candidates[query] == asked[hidden, 2:]) & listed[query]
        found = is_answer.any(1)
        hidden, query, is_answer = hidden[found], query[found], is_answer[found]
        is_rival = listed & ~known.contains(pairs.anchors, pairs.roles, pairs.candidates) & is_tested[pairs.candidates]
        used, renumbered = triples.numbered(query)
        lists = jax.tree.map(lambda array: array[used], rerank.lists(features.Described(pairs), names))
        rivals = is_rival[query] | is_answer
        examples = network.Examples(renumbered, is_answer.argmax(1), rivals, weights[hidden], folds[hidden])
        return lists._replace(features=lists.features.astype(np.float16)), examples

    return parallel.shared_out("Describing shortlists", of_batch, index.batches(queries))


def joined(parts: list[Batch]) -> Batch:
    """Empties its argument as it goes, since the features can take most of a run's memory."""
    starts = np.cumsum([0, *(len(lists.prior) for lists, _ in parts)])
    examples = [part._replace(query=start + part.query) for start, (_, part) in zip(starts, parts, strict=False)]
    whole = jax.tree.map(lambda array: aligned.zeros((starts[-1], *array.shape[1:]), array.dtype), parts[0][0])
    while parts:
        for target, source in zip(whole, parts.pop()[0], strict=True):
            target[starts[len(parts)] :][: len(source)] = source
    return whole, parallel.joined(examples)

"""Fitting the reranker and the confidence on `HeldOutSet`s: validation, and maybe a simulated cold start."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from mkge_jax import parallel
from mkge_jax.graph import aligned, triples
from mkge_jax.graph.triples import Queries
from mkge_jax.reranking import calibrating, features, network, rerank, suggestions
from mkge_jax.reranking.confidence import Calibration, Directions
from mkge_jax.reranking.held_out import HeldOutSet, fold_of
from mkge_jax.reranking.pairs import Pairs
from mkge_jax.reranking.retrieve import retrieve
from mkge_jax.reranking.stage import Reranker

_SAMPLED_QUERIES, _SPARSE_SHARE = 1000, 0.05

_Batch = tuple[network.Lists, network.Examples]


def reranker(sets: Sequence[HeldOutSet], seed: int) -> Reranker | None:
    """Networks that have learned to put the hidden answers first, if there are enough of those."""
    index = sets[0].index
    names, settings = list(features.declared(index)), index.settings
    by_set = [_batches(held_out, names) for held_out in sets]
    real = sum(len(examples.query) for _, examples in by_set[0])
    lists, examples = _joined(by_set)
    by_fold = np.bincount(examples.fold[:real], minlength=network.FOLDS)
    if real < settings.least_examples or by_fold.min() < settings.least_examples // (2 * network.FOLDS):
        return None
    is_simulated = np.arange(len(examples.query)) >= real
    networks, *for_newcomers = network.fit(lists, examples, is_simulated, index.facts.relations, settings, seed)
    fitted = Reranker(names, networks, for_newcomers[0] if for_newcomers else None)
    return dataclasses.replace(fitted, newcomer_odds=np.array(_newcomer_odds(sets[0], fitted), np.float32))


def _batches(held_out: HeldOutSet, names: Sequence[str]) -> list[_Batch]:
    """The shortlists that have a hidden answer, and an example for each such answer."""
    index, known = held_out.index, held_out.known
    sample = np.random.default_rng(0).permutation(held_out.hidden)[: index.settings.most_triples]
    asked, folds = triples.by_role(sample, known.relations), np.tile(fold_of(sample), 2)
    keys, query_of = triples.numbered(known.key(asked[:, 0], asked[:, 1]))
    queries, is_tested = Queries(*np.divmod(keys, known.roles)), held_out.tested_entities()
    triples_of = [rows[: index.settings.triples_per_query] for rows in triples.groups(query_of)]

    def of_batch(rows: np.ndarray) -> _Batch:
        pairs = Pairs.of(index, retrieve(index, queries.select(rows)))
        hidden, listed = np.concatenate([triples_of[row] for row in rows]), pairs.shortlist.listed
        query = np.repeat(np.arange(len(rows)), [len(triples_of[row]) for row in rows])
        is_answer = (pairs.candidates[query] == asked[hidden, 2:]) & listed[query]
        found = is_answer.any(1)
        hidden, query, is_answer = hidden[found], query[found], is_answer[found]
        is_rival = listed & ~known.contains(pairs.anchors, pairs.roles, pairs.candidates) & is_tested[pairs.candidates]
        used, renumbered = triples.numbered(query)
        lists = jax.tree.map(lambda array: array[used], rerank.lists(features.Described(pairs), names))
        examples = network.Examples(renumbered, is_answer.argmax(1), is_rival[query] | is_answer, folds[hidden])
        return lists._replace(features=lists.features.astype(np.float16)), examples

    return parallel.shared_out("Describing shortlists", of_batch, index.batches(queries))


def _joined(by_set: list[list[_Batch]]) -> _Batch:
    """Empties its argument as it goes, since the features can take most of a run's memory."""
    batches = [batch for of_set in by_set for batch in of_set]
    by_set.clear()
    starts = np.cumsum([0, *(len(lists.prior) for lists, _ in batches)])
    examples = [part._replace(query=start + part.query) for start, (_, part) in zip(starts, batches, strict=False)]
    whole = jax.tree.map(lambda array: aligned.zeros((starts[-1], *array.shape[1:]), array.dtype), batches[0][0])
    while batches:
        for target, source in zip(whole, batches.pop()[0], strict=True):
            target[starts[len(batches)] :][: len(source)] = source
    return whole, parallel.joined(examples)


def _newcomer_odds(validation: HeldOutSet, fitted: Reranker) -> float:
    """What takes back the networks' favour for a new entity as the answer.

    A benchmark's new entities are listed only because valid or test names them, which gives away that they are
    answers. So the networks are held to valid's number of new answers, and to no more for each new entity than the
    entities with the fewest facts have.
    """
    index, is_new, degree = validation.index, validation.index.is_new, validation.index.facts.degree
    asked = triples.by_role(validation.hidden, index.facts.relations)
    asked = np.random.default_rng(0).permutation(asked[~is_new[asked[:, 0]]])
    if not is_new[asked[:, 2]].any():
        return index.settings.simulated_newcomer_odds if fitted.newcomer_networks else 0
    sample = Queries(*asked[:_SAMPLED_QUERIES, :2].T)

    def shares(rows: np.ndarray) -> np.ndarray:
        ranking = rerank.judge(index, fitted, sample.select(rows))
        _, candidates, listed = ranking.shortlist
        return np.sum(np.exp(ranking.log_probability), axis=1, where=is_new[candidates] & listed)

    expected = parallel.joined(parallel.shared_out("Weighing new entities", shares, index.batches(sample))).mean()
    is_sparse = ~is_new & (degree <= max(np.quantile(degree[~is_new], _SPARSE_SHARE), 1))
    as_if_sparse = (is_sparse[asked[:, 2]].sum() + 1) / is_sparse.sum() * is_new.sum()
    allowed = min(is_new[asked[:, 2]].sum(), as_if_sparse) / len(asked)
    return min(np.log(allowed / (expected + 1e-9)), 0)


def calibration(sets: Sequence[HeldOutSet], fitted: Reranker | None) -> Calibration | None:
    directions = Directions.of(sets[0].index.facts)
    return calibrating.fit(
        directions, [suggestions.draw(part, fitted, directions, was_fitted_on=True) for part in sets]
    )

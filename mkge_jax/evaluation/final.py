"""Ranks in the final order, which `predict` gives, and in the order of the simplest baseline."""

import numpy as np

from mkge_jax import parallel, progress
from mkge_jax.graph import triples
from mkge_jax.model.trained import Model
from mkge_jax.reranking import fitting
from mkge_jax.retrieval.candidates import Queries
from mkge_jax.retrieval.ranking import Ranks

_SORTED_FROM = 8
"""From this many answers to one query on, sorting its scores is quicker than counting for each."""


def ranks(model: Model, asked: np.ndarray, was_fitted_on: bool = False) -> Ranks:
    """Each `float64[2, triples]`: the heads' ranks, then the tails'.

    With `was_fitted_on`, each triple is ranked by the network that was fitted without it.
    """
    answerer, known = model.measured, model.known_index
    anchor, role, answer = triples.by_role(asked, known.relations).T
    fold = np.tile(fitting.fold_of(asked), 2) if was_fitted_on else np.zeros(len(anchor), int)
    groups = triples.groups(known.key(anchor, role) * (fold.max() + 1) + fold)
    first = np.array([rows[0] for rows in groups])
    queries, result = Queries(anchor[first], role[first]), np.zeros((2, len(anchor)))

    def rank_batch(batch: np.ndarray) -> int:
        own = queries.select(batch)
        scores = answerer.rank(own, folds=fold[first[batch]] if was_fitted_on else None).scores
        others = known.answers(*own)
        for place, query in enumerate(batch):
            rows, start = groups[query], others.start[place]
            result[:, rows] = of_query(scores[place], answer[rows], others.values[start : start + others.count[place]])
        return len(batch)

    with progress.bar("Ranking", len(first), "query") as bar:
        for count in parallel.ordered(rank_batch, answerer.batches(queries)):
            bar.update(count)
    return _by_side(result)


def ranks_by_frequency(model: Model, asked: np.ndarray) -> Ranks:
    """The same if every query got the answers that its relation has most often in train."""
    known = model.known_index
    anchor, role, answer = triples.by_role(asked, known.relations).T
    train = triples.by_role(model.graph.train, known.relations)
    answers_in_train = {int(train[rows[0], 1]): train[rows, 2] for rows in triples.groups(train[:, 1])}
    result = np.zeros((2, len(anchor)))
    for of_role in triples.groups(role):
        counts = np.bincount(answers_in_train.get(int(role[of_role[0]]), np.zeros(0, int)), minlength=known.entities)
        result[:, of_role] = 0.5 + _rivals(counts, counts[answer[of_role]]) / 2
        others = known.answers(anchor[of_role], role[of_role])
        for rows in triples.groups(anchor[of_role]):
            start, own = others.start[rows[0]], of_role[rows]
            filtered_out = counts[others.values[start : start + others.count[rows[0]]]]
            result[1, own] -= (_rivals(filtered_out, counts[answer[own]]) - 1) / 2
    return _by_side(result)


def of_query(scores: np.ndarray, answers: np.ndarray, known_answers: np.ndarray) -> np.ndarray:
    """The raw and the filtered ranks of some of a query's known answers."""
    among_all, among_known = _rivals(scores, scores[answers]), _rivals(scores[known_answers], scores[answers])
    return np.stack([0.5 + among_all / 2, 1 + (among_all - among_known) / 2])


def _rivals(scores: np.ndarray, own: np.ndarray) -> np.ndarray:
    """For each of `own`, twice the number of higher scores and once the number of equal ones."""
    if len(own) < _SORTED_FROM:
        return np.array([np.count_nonzero(scores > score) + np.count_nonzero(scores >= score) for score in own])
    ascending = np.sort(scores)
    return 2 * len(scores) - ascending.searchsorted(own, "left") - ascending.searchsorted(own, "right")


def _by_side(result: np.ndarray) -> Ranks:
    """From `[2, tail queries and then head queries]`."""
    raw, filtered = result.reshape(2, 2, -1)[:, ::-1]
    return Ranks(raw, filtered)

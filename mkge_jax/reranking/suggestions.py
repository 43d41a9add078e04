"""A weighted sample of all suggestions, on which confidence is fitted and measured.

It counts the suggestions of all queries, also of the many that have no hidden answer.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mkge_jax import parallel
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.triples import Queries
from mkge_jax.reranking import retrieve
from mkge_jax.reranking.confidence import Directions, Verdict
from mkge_jax.reranking.gaps import Gaps
from mkge_jax.reranking.held_out import HeldOutSet, fold_of
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.rerank import judge
from mkge_jax.reranking.stage import Reranker

_LEAST_UNANSWERED, _SCREENED, _NEWCOMER_EMPHASIS = 600, 8, 6.0
_TOP, _PROBABLE, _STRIDE = 4, np.log(0.01), 16
"""Of each shortlist, the first few suggestions and the probable ones are counted, and of the rest every so many."""


class Suggestions(NamedTuple):
    """What was measured of each suggestion, its relation, whether it is a hidden fact, and for how many it stands."""

    measured: np.ndarray
    relations: np.ndarray
    is_fact: np.ndarray
    weight: np.ndarray


def draw(
    held_out: HeldOutSet,
    reranker: Reranker | None,
    directions: Directions,
    gaps: Gaps,
    measure: Callable[[Verdict, np.ndarray, np.ndarray], np.ndarray],
    most_queries: int,
    was_fitted_on: bool = False,
) -> Suggestions:
    """Suggestions to count against the hidden triples.

    Those that are other known facts are left out, and so are those about entities that the split cannot test.
    If each hidden triple has an end without stated facts, so must each suggestion.

    Args:
        measure: from a verdict, and the suggestions' queries and places in it, to a row for each.
        most_queries: of those with a hidden answer, and about as many of the others.
        was_fitted_on: rank a query by a network that has not seen its first hidden answer.
    """
    index, hidden, known = held_out
    is_tested, is_new = held_out.tested_entities(), index.is_new
    only_new = held_out.has_only_newcomers
    answers = Facts(hidden, known.entities, known.relations)
    # The more queries there could be, the more each sampled one stands for, and the noisier the counts are.
    needed = 1500 + known.relations * (25 + known.entities // 100)
    # New entities are few, and each is a likely anchor of many queries.
    emphasis = np.where(is_new, _NEWCOMER_EMPHASIS, 0.2 if only_new else 1) * is_tested
    queries, query_weight = _sample(
        index, directions, answers, emphasis, most_queries, min(needed, most_queries * 3 // 2)
    )

    def of_batch(rows: np.ndarray) -> Suggestions:
        batch = queries.select(rows)
        first_answers = np.stack([*batch, answers.answer[answers.answers(*batch).start]], axis=1)
        ranking = judge(index, reranker, batch, folds=fold_of(first_answers) if was_fitted_on else None)
        shortlist = ranking.shortlist
        asked = batch.anchors[:, None], batch.roles[:, None], shortlist.candidates
        is_fact = answers.contains(*asked)
        is_suggestion = shortlist.listed & (is_fact | ~known.contains(*asked))
        is_suggestion &= is_tested[batch.anchors, None] & is_tested[shortlist.candidates]
        if only_new:
            is_suggestion &= is_new[batch.anchors, None] | is_new[shortlist.candidates]
        order = np.argsort(-np.where(shortlist.listed, ranking.log_probability, -np.inf), axis=1, kind="stable")
        rank = np.argsort(order, axis=1)
        is_sure = is_fact | (rank < _TOP) | (ranking.log_probability > _PROBABLE)
        query, place = np.nonzero(is_suggestion & (is_sure | ((rank + rows[:, None]) % _STRIDE == 0)))
        weight = query_weight[rows[query]] * np.where(is_sure[query, place], 1, _STRIDE)
        measured = measure(Verdict(ranking.features, gaps, ranking), query, place)
        return Suggestions(measured, batch.roles[query] % known.relations, is_fact[query, place], weight)

    return parallel.joined(parallel.shared_out("Sampling suggestions", of_batch, index.batches(queries)))


def _sample(
    index: Index, directions: Directions, hidden: Facts, emphasis: np.ndarray, most_answered: int, most: int
) -> tuple[Queries, np.ndarray]:
    """Queries, and for how many each stands. Those without a hidden answer are drawn by how promising they look."""
    rng = np.random.default_rng(0)
    roles = directions.roles(np.arange(hidden.relations))
    answered = rng.permutation(np.flatnonzero(np.isin(hidden.role, roles)))
    wanted = int(np.clip(4 * len(answered), _LEAST_UNANSWERED, most))

    def needs() -> Iterator[tuple[int, np.ndarray]]:
        for role in roles.tolist():
            # Where few entities are most of the answers, a suggestion can be sure however unlikely the query.
            share = index.facts.answer_counts(int(hidden.opposite(role))).max() / (index.facts.counts[role] + 1)
            yield role, emphasis * np.sqrt((index.affinities.needs(role) + 1e-4) * (share + 0.02))

    total = sum(float(need.sum()) for _, need in needs())
    drawn = []
    for role, need in needs():
        chance = np.minimum(need * (_SCREENED * wanted / total), 1)
        anchors = np.flatnonzero(rng.random(len(chance)) < chance)
        drawn.append((anchors, np.full(len(anchors), role), chance[anchors]))
    anchors, drawn_roles, chance = map(np.concatenate, zip(*drawn, strict=True))
    is_open = hidden.answers(anchors, drawn_roles).count == 0
    screened, chance = Queries(anchors, drawn_roles).select(is_open), chance[is_open]
    interest = retrieve.promise(index, screened, longest=2)
    second_chance = np.minimum(interest * wanted / max(interest.sum(), 1e-9), 1)
    kept = rng.random(len(chance)) < second_chance

    chosen = answered[:most_answered]
    queries = Queries(
        np.concatenate([hidden.anchor[chosen], screened.anchors[kept]]),
        np.concatenate([hidden.role[chosen], screened.roles[kept]]),
    )
    return queries, np.concatenate(
        [np.full(len(chosen), len(answered) / len(chosen)), 1 / (chance * second_chance)[kept]]
    )

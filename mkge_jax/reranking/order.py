"""The final order of all entities, without ever listing them.

With a second stage, stated answers come first and score above 0. The shortlist follows with its log probabilities,
and all others lie below those, in the order of their priors. Without one, the order is that of `score_fn`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax import sharding
from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.triples import Sparse
from mkge_jax.reranking import retrieve
from mkge_jax.reranking.gaps import Gaps
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.pairs import Pairs
from mkge_jax.reranking.rerank import Ranking, judge
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.reranking.stage import Reranker
from mkge_jax.retrieval import scan
from mkge_jax.retrieval.ranking import Questions, Ranks
from mkge_jax.rules.evidence import BARRED


class Offered(NamedTuple):
    """Which answers may be given.

    Attributes:
        stated: whether the stated answers are among them.
        hidden: further triples that are not.
        barred: the entities that are not, in ascending order.
        gaps: if given, new answers of an impossible kind or beyond a quota are not either.
    """

    stated: bool
    hidden: Sequence[Facts]
    barred: np.ndarray = np.zeros(0, int)
    gaps: Gaps | None = None


def listed_scores(ranking: Ranking) -> np.ndarray:
    """`[queries, places]`. Candidates of a likely rule that validation has no example of share a least probability."""
    pairs, mined = ranking.pairs, ranking.pairs.index.mined
    if not mined:
        return pairs.prior
    confidence = pairs.likely_rules(mined.unconfirmed > 0)
    rivals = np.maximum(np.sum((confidence > 0) & ranking.shortlist.listed, axis=1, keepdims=True), 1)
    least = confidence**pairs.index.settings.floor_power / rivals
    floors = np.log(least, where=confidence > 0, out=np.full(confidence.shape, -np.inf))
    return np.maximum(ranking.log_probability, floors).astype(np.float32)


def best(ranking: Ranking, count: int, offered: Offered, is_loop_known: np.ndarray) -> Sparse:
    """Each query's best answers with their scores, best first and with ties in order of id.

    Args:
        is_loop_known: for each query. Otherwise its anchor is offered only where loops are usual.
    """
    index, (queries, candidates, listed) = ranking.pairs.index, ranking.shortlist
    allows_loop = index.facts.usual_loops[queries.roles] | is_loop_known

    def kept(found: Sparse, is_stated: bool = False) -> Sparse:
        is_kept = (found.value > -np.inf) & (allows_loop[found.query] | (found.entity != queries.anchors[found.query]))
        for facts in offered.hidden:
            is_kept &= ~facts.contains(*queries.select(found.query), found.entity)
        is_kept &= ~triples.find(offered.barred, found.entity)[1]
        if offered.gaps and not is_stated:
            is_kept &= ~offered.gaps.rules_out(*queries.select(found.query), found.entity)
        return Sparse(*(array[is_kept] for array in found))

    scores = listed_scores(ranking)
    parts = [kept(Sparse(listed.nonzero()[0], candidates[listed], scores[listed]))]
    is_short = np.bincount(parts[0].query, minlength=len(listed)) < count
    if is_short.any() and (not offered.gaps or (is_short & _has_more(ranking, offered.gaps)).any()):
        parts.append(kept(_below_the_shortlist(ranking, scores, count, offered)))
    if offered.stated:
        parts.append(kept(_stated(ranking), is_stated=True))
    query, entity, score = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((entity, -score, query))
    order = order[triples.place_in_run(query[order]) < count]
    return Sparse(query[order], entity[order], score[order])


def _has_more(ranking: Ranking, gaps: Gaps) -> np.ndarray:
    """For each query, whether any possible answer may lie below its shortlist."""
    index, (queries, candidates, listed) = ranking.pairs.index, ranking.shortlist
    group, has_more = index.affinities.group, ~gaps.is_closed(queries.roles, queries.anchors)
    for rows in triples.groups(queries.roles):
        is_open = ~gaps.closed_groups(int(index.facts.opposite(queries.roles[rows[0]])))
        query, stated = index.facts.answers(*queries.select(rows)).pairs()
        seen = np.sum(is_open[group[candidates[rows]]] & listed[rows], 1)
        has_more[rows] &= (
            seen + np.bincount(query, is_open[group[stated]], len(rows)) < index.affinities.members @ is_open
        )
    return has_more


def _below_the_shortlist(ranking: Ranking, scores: np.ndarray, count: int, offered: Offered) -> Sparse:
    """A second scan, for a list that is longer than the shortlist or that leaves out most of it."""
    index, shortlist = ranking.pairs.index, ranking.shortlist
    queries, listed = shortlist.queries, shortlist.listed
    taken = [(listed.nonzero()[0], shortlist.candidates[listed])]
    taken += [facts.answers(*queries).pairs() for facts in (index.facts, *offered.hidden)]
    query, entity = map(np.concatenate, zip(*taken, strict=True))
    offset, usual = index.offset.copy(), index.settings.shortlist
    offset[offered.barred] = -np.inf
    entities = index.scanned._replace(offset=index.blocks.placed(offset))
    length = 1 + (usual if count <= usual else sharding.next_power_of_two(count))  # The anchor may be among them.
    bonuses, closed = ranking.retrieved.bonuses, offered.gaps.closed_groups if offered.gaps else None
    _, found = retrieve.scanned(index, queries, bonuses, (query, entity), length, entities=entities, closed=closed)
    query, place = np.nonzero(found.score > -np.inf)
    entity, score = found.entity[query, place], found.score[query, place]
    if index.mined:
        ceiling = -shortlist.best(-scores)[query, 0] - 1
        score = score + (ceiling + shortlist.best(-ranking.retrieved.priors)[query, 0])
        score = np.where(entity == queries.anchors[query], np.minimum(score, ceiling + BARRED), score)
    return Sparse(query, entity, score.astype(np.float32))


def _stated(ranking: Ranking) -> Sparse:
    """The stated answers, whose priors are worked out a shortlist's length at a time."""
    index, shortlist = ranking.pairs.index, ranking.shortlist
    query, entity = index.facts.answers(*shortlist.queries).pairs()
    place = triples.place_in_run(query) % shortlist.candidates.shape[1]
    page, pages = np.cumsum(place == 0) - 1, shortlist.queries.select(query[place == 0])
    candidates = np.zeros((len(pages.anchors), shortlist.candidates.shape[1]), np.int32)
    candidates[page, place], priors = entity, np.zeros(candidates.shape, np.float32)
    for rows in index.batches(pages):
        priors[rows] = Pairs(index, Shortlist.unlisted(pages.select(rows), candidates[rows])).prior
    score = priors[page, place] + ranking.retrieved.bonuses.at(query, entity)
    if index.mined:
        score = 1 + np.logaddexp(0, score - shortlist.best(ranking.pairs.prior)[query, 0])
    return Sparse(query, entity, score.astype(np.float32))


def counted(
    index: Index, reranker: Reranker | None, part: Questions, held_out: Facts, folds: np.ndarray | None = None
) -> Ranking:
    """`judge`, with the counts that `ranks` needs. The answers must be among the facts that are `held_out`."""
    wanted = retrieve.Counted((part.query, part.answers), held_out.answers(*part.queries).pairs())
    return judge(index, reranker, part.queries, folds=folds, counted=wanted)


def ranks(ranking: Ranking, part: Questions, held_out: Facts) -> Ranks:
    """The ranks of the answers that were `counted`. The raw ones hold only with a second stage."""
    (anchors, roles), candidates, listed = ranking.shortlist
    is_known = held_out.contains(anchors[:, None], roles[:, None], candidates)[part.query]
    scores, priors, listed = (array[part.query] for array in (listed_scores(ranking), ranking.retrieved.priors, listed))
    is_answer, counts = listed & (candidates[part.query] == part.answers[:, None]), ranking.retrieved.counts
    is_below = ~is_answer.any(1)
    within = scan.half_places(scores, np.take_along_axis(scores, is_answer.argmax(1)[:, None], 1))
    # The scan has counted the shortlist by its priors, but for an answer below it, all of it is ahead.
    places = np.where(is_below[:, None], 2 - scan.half_places(priors, counts.score[:, None]), within) * listed
    stated = 2 * ranking.pairs.index.facts.answers(anchors, roles).count[part.query]
    among_all = stated + places.sum(1) + is_below * counts.raw
    return Ranks.of(among_all, places.sum(1, where=~is_known) + is_below * counts.filtered)

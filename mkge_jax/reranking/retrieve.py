"""The first step of a query: the scan picks its shortlist by a prior.

The prior is the vectors' score, plus the cosines with the anchor, a penalty for a candidate of the wrong kind, and
what rules and votes say. Without a second stage it is `score_fn`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax import parallel
from mkge_jax.graph import triples
from mkge_jax.graph.triples import Queries, Sparse
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.neighbours import Neighbourhood
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.retrieval import ranking, scan
from mkge_jax.rules.evidence import Matches
from mkge_jax.rules.one_step import confidence_to_score
from mkge_jax.rules.paths import Paths

NO_PAIRS = np.zeros(0, int), np.zeros(0, np.int32)
_PROMISED_AT_ONCE, _LEAST_SUPPORT = 1024, 1e-4


class Counted(NamedTuple):
    """Answers whose rivals the scan is to count, and the pairs that its filtered counts leave out.

    Each is (place in the queries, entity).
    """

    answers: tuple[np.ndarray, np.ndarray] = NO_PAIRS
    filtered: tuple[np.ndarray, np.ndarray] = NO_PAIRS


NOT_COUNTED = Counted()


class Retrieved(NamedTuple):
    """
    Attributes:
        priors: `[queries, places]`, as the scan found them for the listed candidates.
        normaliser: `[queries]`, as in `scan.Best`.
        bonuses: what rules add to the prior.
        walked: the paths of two steps, and of each further length.
        neighbourhood: None without a second stage.
        counts: by the prior, among all entities but the stated answers.
    """

    shortlist: Shortlist
    priors: np.ndarray
    normaliser: np.ndarray
    bonuses: Sparse
    walked: Sequence[Paths]
    neighbourhood: Neighbourhood | None
    counts: scan.Counts


def retrieve(
    index: Index, queries: Queries, asked: np.ndarray | None = None, counted: Counted = NOT_COUNTED
) -> Retrieved:
    """Stated answers are no suggestions, so they take no place. Nor does the anchor, unless loops are usual.

    Args:
        asked: for each query, a candidate whose features are wanted even if it is not among the best.
    """
    walked = index.walker.walk(*queries) if index.walker else []
    neighbourhood = index.terms.around(queries) if index.mined else None
    bonuses = _bonuses(index, queries, walked, neighbourhood)
    stated = index.facts.answers(*queries).pairs()
    counts, best = scanned(index, queries, bonuses, stated, index.settings.shortlist + 1, counted)

    size = index.settings.shortlist if index.mined else index.settings.shortlist_without_stage
    is_odd_loop = (best.entity == queries.anchors[:, None]) & ~index.facts.usual_loops[queries.roles, None]
    is_candidate = (best.score > -np.inf) & ~is_odd_loop
    order = np.argsort(~is_candidate, axis=1, kind="stable")[:, : size + 1]
    priors, candidates, listed = (np.take_along_axis(array, order, 1) for array in (*best[:2], is_candidate))
    listed[:, -1] = False
    candidates *= listed
    if asked is not None:
        candidates[:, -1] = asked
    shortlist = Shortlist(queries, candidates, listed)
    return Retrieved(shortlist, priors, best.normaliser, bonuses, walked, neighbourhood, counts)


def scanned(
    index: Index,
    queries: Queries,
    bonuses: Sparse,
    left_out: tuple[np.ndarray, np.ndarray],
    best: int,
    counted: Counted = NOT_COUNTED,
    entities: scan.Entities | None = None,
    closed: Callable[[int], np.ndarray] | None = None,
) -> tuple[scan.Counts, scan.Best]:
    """The scan's results on the host.

    Args:
        left_out: (place in the queries, entity) pairs that are no candidates.
        entities: in place of `index.scanned`.
        closed: for a role, the groups of entities that cannot have it once more.
    """
    blocks, count = index.blocks, len(queries.anchors)
    size = blocks.size_for(count, len(counted.answers[0]))
    anchors, roles = (scan.padded(ids, size) for ids in queries)
    distinct, slot = triples.numbered(roles)
    penalties = np.zeros((min(size, index.most_roles), index.penalty_width), np.float32)
    by_group = penalties[:, : index.affinities.group_count]
    for row, role in zip(by_group, index.facts.opposite(distinct).tolist(), strict=False):
        if index.mined:
            row += index.affinities.of(role).penalty
        if closed:
            row[closed(role)] = -np.inf
    barred = (*left_out, np.full(len(left_out[0]), -np.inf, np.float32))
    adjusted = Sparse(*map(np.concatenate, zip(bonuses, barred, strict=True)))
    batch = scan.Batch(
        anchors=index.params.rows(anchors),
        roles=roles,
        adjustments=scan.Adjustments.of(adjusted, counted.filtered, size),
        asked=scan.Asked.of(blocks.asked_room(size), *counted.answers, bonuses.at(*counted.answers)),
        pulls={
            name: index.tables.directions[name][anchors] * pull[anchors, None]
            for name, (pull, _) in index.pulls.items()
        },
        penalties=penalties,
        slot=slot.astype(np.int32),
    )
    program = scan.program(index.params.scorer, blocks, best)
    counts, found = blocks.launched(program, entities or index.scanned, index.relations, batch)
    found = scan.Best(*(np.asarray(array)[:count] for array in found))
    ranking.check_finite(found.normaliser)
    return scan.Counts(*(np.asarray(array)[: len(counted.answers[0])] for array in counts)), found


def _bonuses(index: Index, queries: Queries, walked: Sequence[Paths], neighbourhood: Neighbourhood | None) -> Sparse:
    if not index.evidence:
        return Sparse.of([], np.add)
    if not neighbourhood:
        return index.evidence.bonuses(*queries)
    matches, count = index.evidence.suggested(*queries), len(queries.anchors)
    parts = [
        (matches.query, matches.candidate, matches.confidence),
        (np.arange(count), queries.anchors, np.zeros(count)),
    ]
    for paths in walked:
        rows = np.flatnonzero(paths.confidence)
        parts.append((paths.query[rows], paths.end[rows], paths.confidence[rows] * np.sqrt(paths.weight[rows])))
    for query, entity, support in index.terms.support(neighbourhood):
        rows = np.flatnonzero(index.settings.neighbour_weight * support > _LEAST_SUPPORT)
        parts.append((query[rows], entity[rows], index.settings.neighbour_weight * support[rows]))
    for rows in triples.groups(queries.roles):
        popular, share = index.profiles.popular(int(queries.roles[rows[0]]))
        support = np.tile(index.settings.popularity_weight * share, len(rows))
        parts.append((rows.repeat(len(popular)), np.tile(popular, len(rows)), support))
    query, entity, support = Sparse.of(parts, np.add)
    loops = (entity == queries.anchors[query]) * index.evidence.loop_bonus[queries.roles[query]]
    return Sparse(query, entity, (index.settings.rule_weight * confidence_to_score(support) + loops).astype(np.float32))


def promise(index: Index, queries: Queries, longest: int) -> np.ndarray:
    """How likely each query is to have a confident new answer, in no unit. It needs no vectors.

    It goes by the best rule, of up to `longest` steps, that points to one, and by the anchor's need.
    """
    best = np.zeros(len(queries.anchors), np.float32)

    def of_batch(start: int) -> None:
        assert index.evidence
        part = queries.select(slice(start, start + _PROMISED_AT_ONCE))
        sources: list[Matches | Paths] = [index.evidence.suggested(*part)]
        for found in sources + (index.walker.walk(*part, longest) if index.walker else []):
            rows = np.flatnonzero(found.confidence > 0.01)
            query, candidate = found.query[rows], (found.end if isinstance(found, Paths) else found.candidate)[rows]
            is_new = ~index.facts.contains(*part.select(query), candidate)
            np.maximum.at(best, start + query[is_new], found.confidence[rows[is_new]])

    if not len(best):
        return best
    if index.evidence:
        parallel.each(of_batch, range(0, len(best), _PROMISED_AT_ONCE))
    return (best + 0.03) * np.sqrt(np.minimum(index.affinities.need(queries.roles, queries.anchors), 1) + 0.01)

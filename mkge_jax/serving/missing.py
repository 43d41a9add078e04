"""The facts that a relation or an entity most likely lacks, by confidence."""

from collections.abc import Sequence

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.triples import Queries, top
from mkge_jax.progress import log
from mkge_jax.reranking import retrieve
from mkge_jax.reranking.index import Index
from mkge_jax.serving import finding, suiting
from mkge_jax.serving.answers import ASKED, Limits
from mkge_jax.serving.finding import Found, Source

MAX_ANCHORS = 5000
WORTH_A_LOOK = 0.1
"""The least confidence of a suggestion that nobody has asked for in particular."""
_SHORTEST, _GROWTH, _LONGEST = 10, 4, 10_240
"""The lengths of a query's list."""
_NEGLIGIBLE, _NEARLY = 0.01, 0.4


def of_relation(source: Source, relation: int, limits: Limits, barred: np.ndarray) -> Found:
    """`barred` applies to the tail."""
    for_head, retired = bool(source.directions.for_head[relation]), source.model.retired
    role = relation + for_head * len(source.graph.relations)
    asked = anchors(source.index, role, limits.top_k, barred if for_head else retired)
    lengths = np.full(len(asked), max(_SHORTEST, -(-limits.top_k // max(len(asked), 1))))
    return _likeliest(
        source, Queries(asked, np.full(len(asked), role)), lengths, limits, retired if for_head else barred
    )


def of_entity(source: Source, entity: int, roles: np.ndarray, limits: Limits, barred: np.ndarray) -> Found:
    """`barred` applies to the other end. An entity with many answers in a role may lack many, so its list is longer."""
    queries = Queries(np.full(len(roles), entity), roles)
    wanted = np.maximum(source.index.facts.answers(*queries).count.clip(max=_LONGEST // _GROWTH), limits.top_k)
    steps = np.ceil(np.log(np.maximum(wanted / _SHORTEST, _GROWTH)) / np.log(_GROWTH)).astype(int)
    return _likeliest(source, queries, _SHORTEST * _GROWTH**steps, limits, barred)


def _likeliest(source: Source, queries: Queries, lengths: np.ndarray, limits: Limits, barred: np.ndarray) -> Found:
    """The new answers to these queries with the highest confidence, or without confidence the highest `score_fn`.

    A query lists its answers by score, and their confidence may come from the query at the other end. So its list
    grows for as long as its later part has an answer that is nearly good enough for the result.
    """
    for_head, relation = np.divmod(queries.roles, len(source.graph.relations))
    ids = np.stack([queries.anchors, relation, np.full(len(relation), ASKED)], axis=1).astype(np.int32)
    ids[for_head > 0] = ids[for_head > 0, ::-1]
    nearly = np.where(source.directions.roles(relation) == queries.roles, 1, _NEARLY)
    found, open_, lengths = Found.joined([]), np.arange(len(ids)), lengths.copy()
    while len(open_):
        lists = [
            _listed(source, ids, open_[rows], int(lengths[open_[rows[0]]]), barred)
            for rows in triples.groups(lengths[open_])
        ]
        early, late = map(Found.joined, zip(*lists, strict=True))
        found = Found.joined([found.select(np.flatnonzero(~np.isin(found.query, open_))), early, late])
        best = found.confidence[top(np.nan_to_num(found.confidence), limits.top_k)]
        bar = max(limits.min_confidence, _NEGLIGIBLE, best[-1] if len(best) == limits.top_k else 0)
        open_ = np.unique(late.query[late.confidence >= bar * nearly[late.query]])
        open_ = open_[lengths[open_] < source.index.facts.entities]
        if (lengths[open_] >= _LONGEST).any():
            log.info("Only the best %s answers to a query were judged, and there are more.", f"{_LONGEST:,}")
        open_ = open_[lengths[open_] < _LONGEST]
        lengths[open_] *= _GROWTH
    # A loop is an answer from both of its ends.
    found = found.select(np.unique(triples.keys(found.triples)[0], return_index=True)[1])
    if source.model.calibration is None:
        found = found._replace(score=finding.scores(source, found.triples))
        return found.select(top(found.score, limits.top_k))
    is_wanted = found.confidence.round(4) >= limits.min_confidence
    return found.select(top(np.where(is_wanted, found.confidence, -np.inf), limits.top_k))


def _listed(source: Source, ids: np.ndarray, places: np.ndarray, length: int, barred: np.ndarray) -> list[Found]:
    """The first quarter of these queries' lists and the rest, with confidence, and less what is impossible."""
    limits = Limits(top_k=length)
    found = finding.best_entities(source, ids, places, limits, barred)
    anchor, role, _ = triples.by_role(found.triples, len(source.graph.relations)).T
    is_possible = suiting.is_possible(source.index, anchor, role).reshape(2, -1).all(0)
    is_late = triples.place_in_run(found.query) >= length // _GROWTH
    parts = (found.select(np.flatnonzero(is_possible & (is_late == late))) for late in (False, True))
    return [finding.judged(source, part, limits) for part in parts]


def anchors(index: Index, role: int, top_k: int, barred: Sequence[int] | np.ndarray) -> np.ndarray:
    """Every possible entity, or in a large graph the most promising, so that the time is not its square.

    Every entity is screened: by the best rule that points to a new answer, and by how likely it is to lack one.
    """
    allowed = np.delete(np.arange(index.facts.entities), np.array(barred, int))
    allowed = allowed[suiting.is_possible(index, allowed, np.full(len(allowed), role))]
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

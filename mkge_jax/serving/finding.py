"""From queries by number to their answers, with confidence and reasons."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax import parallel
from mkge_jax.embedding.score import Params, relation_scores, scores_on_host
from mkge_jax.explaining.explain import explain
from mkge_jax.explaining.reason import Reason
from mkge_jax.graph import triples
from mkge_jax.graph.changes import NO_TRIPLES
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.triples import Queries
from mkge_jax.model.trained import Model
from mkge_jax.reranking import confidence, order, rerank
from mkge_jax.reranking.gaps import Gaps
from mkge_jax.reranking.index import Index
from mkge_jax.retrieval import ranking, scan
from mkge_jax.serving.answers import ASKED, Answer, Limits

HEAD, RELATION, TAIL = range(3)
_PAIRS_AT_ONCE = 16


class Source(NamedTuple):
    """What answers are drawn from. The graph and its index may have one entity more than the model.

    `gaps` and `denied` are as in `Model`.
    """

    model: Model
    graph: Graph
    index: Index  # type: ignore[assignment]
    gaps: Gaps
    denied: Facts

    @classmethod
    def of(cls, model: Model) -> "Source":
        return cls(model, model.graph, model.all_facts_index, model.gaps, model.denied)

    @property
    def params(self) -> Params:
        """The model's own vectors, with every stated fact as evidence. Only the index has a new entity's."""
        if self.graph is not self.model.graph:
            return self.index.params
        return dataclasses.replace(self.model.vectors, evidence=self.index.evidence)

    @property
    def directions(self) -> confidence.Directions:
        calibration = self.model.calibration
        return calibration.directions if calibration else confidence.Directions.of(self.index.facts)

    def is_known(self, anchors: np.ndarray, roles: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return self.index.facts.contains(anchors, roles, answers)


class Found(NamedTuple):
    """Answers by number, each query's together and best first. A confidence that is not yet known is NaN."""

    query: np.ndarray
    triples: np.ndarray
    score: np.ndarray
    confidence: np.ndarray

    def select(self, rows: np.ndarray) -> "Found":
        return Found(*(array[rows] for array in self))

    @classmethod
    def joined(cls, parts: Sequence["Found"]) -> "Found":
        empty = cls(np.zeros(0, int), NO_TRIPLES, np.zeros(0), np.zeros(0))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


def answer(source: Source, ids: np.ndarray, limits: Limits, barred: np.ndarray) -> list[list[Answer]]:
    """For `[queries, 3]` ids, with `ASKED` for the part asked for."""
    is_asked = ids == ASKED
    whole = np.flatnonzero(~is_asked.any(1))
    parts = [
        best_entities(source, ids, np.flatnonzero(is_asked[:, HEAD] | is_asked[:, TAIL]), limits, barred),
        _best_relations(source, ids, np.flatnonzero(is_asked[:, RELATION]), limits),
        Found(whole, ids[whole], scores(source, ids[whole]), np.full(len(whole), np.nan)),
    ]
    found = judged(source, Found.joined(parts), limits)
    lists: list[list[Answer]] = [[] for _ in ids]
    for query, one in zip(found.query.tolist(), as_answers(source, found, limits), strict=True):
        lists[query].append(one)
    return lists


def best_entities(source: Source, ids: np.ndarray, places: np.ndarray, limits: Limits, barred: np.ndarray) -> Found:
    """For those `places` of the queries that ask for a head or a tail."""
    index, calibration, relations = source.index, source.model.calibration, len(source.graph.relations)
    for_head = ids[places, HEAD] == ASKED
    anchors = np.where(for_head, ids[places, TAIL], ids[places, HEAD])
    queries = Queries(anchors, ids[places, RELATION] + for_head * relations)
    gaps = source.gaps if calibration and calibration.completeness else None
    hidden, barred = [source.denied] if len(source.denied.triples) else [], np.sort(barred)
    # An entity that the user lists as a candidate is ranked even where it cannot be the answer.
    offered = order.Offered(limits.include_known, hidden, barred, gaps if limits.candidates is None else None)
    if offered.gaps and not limits.include_known:
        is_open = ~offered.gaps.is_closed(queries.roles, queries.anchors)
        places, queries = places[is_open], queries.select(is_open)

    def of_batch(rows: np.ndarray) -> Found:
        batch = queries.select(rows)
        ranked = rerank.judge(index, source.model.reranker, batch)
        query, entity, score = order.best(ranked, limits.top_k, offered, source.is_known(*batch, batch.anchors))
        found, sureness = ids[places[rows[query]]], np.full(len(query), np.nan)
        found[found == ASKED] = entity
        if calibration:  # Where this very query is the one that judges a triple, the verdict is at hand.
            shortlist, roles = ranked.shortlist, batch.roles[query]
            is_here = (shortlist.candidates[query] == entity[:, None]) & shortlist.listed[query]
            is_judged = calibration.directions.roles(roles % relations) == roles
            if gaps and not offered.gaps:
                is_judged &= ~gaps.rules_out(batch.anchors[query], roles, entity)
            here, place = np.nonzero(is_here & is_judged[:, None])
            if len(here):
                sureness[here] = calibration.of(
                    confidence.Verdict(ranked.features, source.gaps, ranked), query[here], place
                )
        return Found(places[rows[query]], found, score, sureness)

    return Found.joined(list(parallel.ordered(of_batch, index.batches(queries))))


def _best_relations(source: Source, ids: np.ndarray, places: np.ndarray, limits: Limits) -> Found:
    """An entity is linked to itself only where loops are usual, or where the data says so."""
    parts, every = [], np.arange(len(source.graph.relations))
    for start in range(0, len(places), _PAIRS_AT_ONCE):
        rows = places[start : start + _PAIRS_AT_ONCE]
        table = _relation_scores(source, ids[rows])
        asked = ids[rows, :1], every, ids[rows, 2:]
        is_known, is_odd_loop = source.is_known(*asked), (asked[0] == asked[2]) & ~source.index.facts.usual_loops[every]
        table[np.where(is_known, not limits.include_known, is_odd_loop) | source.denied.contains(*asked)] = -np.inf
        for place, row in zip(rows, table, strict=True):
            best = triples.top(row, limits.top_k)
            found = np.tile(ids[place], (len(best), 1))
            found[:, RELATION] = best
            parts.append(Found(np.full(len(best), place), found, row[best], np.full(len(best), np.nan)))
    return Found.joined(parts)


def _relation_scores(source: Source, ids: np.ndarray) -> np.ndarray:
    """`[pairs, relations]`: `score_fn`, or without vectors the log of the confidence."""
    if not source.model.has_vectors:
        every = np.repeat(ids, len(source.graph.relations), axis=0)
        every[:, RELATION] = np.arange(len(every)) % len(source.graph.relations)
        return np.log(_confidence(source, every) + 1e-30).reshape(len(ids), -1)
    head, _, tail = scan.padded(ids, _PAIRS_AT_ONCE).T
    table = np.array(relation_scores(source.params, head, tail))[: len(ids)]
    ranking.check_finite(table)
    return table


def _confidence(source: Source, facts: np.ndarray) -> np.ndarray:
    model = source.model
    assert model.calibration
    return confidence.of_triples(source.index, model.reranker, model.calibration, source.gaps, facts)


def scores(source: Source, facts: np.ndarray) -> np.ndarray:
    """`score_fn` with every stated fact as evidence, in batches of two sizes."""
    size, parts = 16 if len(facts) <= 64 else 4096, [np.zeros(0, np.float32)]
    for start in range(0, len(facts), size):
        parts.append(np.asarray(scores_on_host(source.params, scan.padded(facts[start : start + size], size))))
    ranking.check_finite(*parts)
    return np.concatenate(parts)[: len(facts)]


def judged(source: Source, found: Found, limits: Limits) -> Found:
    """Fills in the confidence, and applies its limit."""
    if source.model.calibration is None:
        return found
    if len(open_ := np.flatnonzero(np.isnan(found.confidence))):
        found.confidence[open_] = _confidence(source, found.triples[open_])
    found.confidence[source.denied.contains(*found.triples.T)] = 0
    return found.select(np.flatnonzero(found.confidence.round(4) >= limits.min_confidence))


def as_answers(source: Source, found: Found, limits: Limits) -> list[Answer]:
    graph, known = source.graph, source.is_known(*found.triples.T).tolist()
    sureness = found.confidence.round(4).tolist() if source.model.calibration else [None] * len(known)
    why: list[tuple[Reason, ...]] = [()] * len(known)
    if limits.explain:
        why = explain(source.index, graph, list(source.model.numbers), found.triples, source.denied)
    return [
        Answer(
            graph.entities[h],
            graph.relations[r],
            graph.entities[t],
            score,
            is_known,
            graph.names[h],
            graph.names[t],
            sure,
            tuple(map(str, listed)),
            listed,
        )
        for (h, r, t), score, is_known, sure, listed in zip(
            found.triples.tolist(), found.score.tolist(), known, sureness, why, strict=True
        )
    ]

"""`Predictor`: a model prepared once, for many quick questions. The functions below it are shorthands."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mkge_jax import files, parallel
from mkge_jax.backend import placing
from mkge_jax.embedding.score import Params, relation_scores, score_fn
from mkge_jax.errors import NonFiniteError, UserError, require
from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.model.trained import Model
from mkge_jax.reranking import confidence, reasons
from mkge_jax.retrieval.candidates import Queries, top, top_of_each
from mkge_jax.serving import missing, newcomer, search
from mkge_jax.serving.answers import ASKED, Answer, Limits, Query, find, numbered

HEAD, RELATION, TAIL = range(3)
_PAIRS_AT_ONCE = 16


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
        empty = cls(np.zeros(0, int), np.zeros((0, 3), np.int32), np.zeros(0), np.zeros(0))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


class Predictor:
    """Keeps the tables on the device and the indexes built. The preparations belong to the model, so a second
    `Predictor` of the same model costs nothing. It may be used from one thread at a time.

    The methods take the fields of `Limits` as keywords: `top_k`, `include_known`, `min_confidence`, `kind`,
    `candidates`, `exclude` and `explain`.

    Args:
        feature_dir: where the features of new texts and pictures are kept.
    """

    def __init__(self, model: Model, feature_dir: files.PathLike | None = None):
        require(model, Model, "model", "a Model")
        self.model, self._feature_dir = model, feature_dir
        self._answerer, self._known = model.answering, model.known_index

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        text: str | None = None,
        images: Sequence[files.PathLike] = (),
        numbers: Mapping[str, float] | None = None,
        links: Sequence[Sequence[str | None]] = (),
        **limits: Any,
    ) -> list[Answer]:
        """The best values of the part left out, best first, or the verdict on a whole triple.

        Ties go by id order, so a short list is the start of a long one.

        `text`, `images`, `numbers` and `links` describe a new entity. It is the head, or the tail if `head` is given;
        `head="?"` asks for its heads. With no relation, its best links under all relations are listed.

        Args:
            text: best as "name: description".
            links: the triples that it is known to have, with None in its place: `[(None, "colour", "red")]`.
        """
        if text is None and not images and not numbers and not links:
            return self.predict_many([Query(head, relation, tail)], **limits)[0]
        if head is not None and tail is not None:
            raise UserError("A new entity takes the place of the head or of the tail. Leave one of those out.")
        larger = newcomer.added(self.model, text, images, numbers, links, self._feature_dir)
        if head is None:
            query = Query(newcomer.LABEL, relation, tail)
        else:
            query = Query(None if head == "?" and head not in larger.entity_labels else head, relation, newcomer.LABEL)
        queries = [query._replace(relation=own) for own in larger.relations] if query.count(None) == 2 else [query]
        limits["exclude"] = [*Limits.of(limits).exclude, newcomer.LABEL]
        answers = [answer for own in Predictor(larger).predict_many(queries, **limits) for answer in own]
        if len(queries) > 1:
            answers.sort(key=lambda answer: (-(answer.confidence or 0), -answer.score))
        return answers[: Limits.of(limits).top_k]

    def predict_many(self, queries: Iterable[Sequence[str | None]], **limits: Any) -> list[list[Answer]]:
        """`predict` for each (head, relation, tail), in batches."""
        require(queries, Iterable, "queries", "a list of (head, relation, tail)")
        wanted = Limits.of(limits)
        ids = np.array([numbered(self.model, query) for query in queries], np.int32).reshape(-1, 3)
        barred, is_asked = self._barred(wanted), ids == ASKED
        parts = [self._best_entities(ids, np.flatnonzero(is_asked[:, HEAD] | is_asked[:, TAIL]), wanted, barred)]
        if len(for_relation := np.flatnonzero(is_asked[:, RELATION])):
            parts.append(self._best_relations(ids, for_relation, wanted))
        if len(whole := np.flatnonzero(~is_asked.any(1))):
            parts.append(self._whole(ids, whole))
        found = self._judged(Found.joined(parts), wanted)
        lists: list[list[Answer]] = [[] for _ in ids]
        for query, answer in zip(
            found.query.tolist(), self._answers(found, wanted, is_asked[found.query]), strict=True
        ):
            lists[query].append(answer)
        return lists

    def missing_facts(self, relation: str, **limits: Any) -> list[Answer]:
        """The triples of a relation that the data most likely lacks, by confidence, or else by `score_fn`.

        Each anchor puts forward its 10 best new answers. `kind`, `candidates` and `exclude` apply to the tail.
        """
        require(relation, str, "relation", "an id or a name as text")
        wanted, number = Limits.of(limits), self.model.relation_labels.find(relation)
        barred, retired = self._barred(wanted), self.model.retired
        for_head = bool(self._directions.for_head[number])
        anchors = missing.anchors(
            self._answerer, number + for_head * len(self.model.relations), wanted.top_k, barred if for_head else retired
        )
        ids = np.full((len(anchors), 3), ASKED, np.int32)
        ids[:, RELATION], ids[:, TAIL if for_head else HEAD] = number, anchors
        each = dataclasses.replace(wanted, top_k=max(10, -(-wanted.top_k // max(len(anchors), 1))), include_known=False)
        found = self._best_entities(ids, np.arange(len(ids)), each, retired if for_head else barred)
        found = self._judged(found, wanted)
        if self.model.calibration is None:
            found = found._replace(score=self._scores(found.triples))
        found = found.select(top(found.score if self.model.calibration is None else found.confidence, wanted.top_k))
        return self._answers(found, wanted, ids[found.query] == ASKED)

    def neighbours(self, entity: str, top_k: int = 10) -> list[tuple[str, float]]:
        """The ids of the nearest other entities, with the cosine between their vectors."""
        return search.neighbours(self.model, find(self.model, entity), Limits(top_k).top_k)

    def search(
        self, text: str | None = None, images: Sequence[files.PathLike] = (), **limits: Any
    ) -> list[search.Match]:
        """The entities most like a text or some pictures. See `mkge_jax.search`."""
        return search.search(self.model, text, images, feature_dir=self._feature_dir, **limits)

    def _barred(self, limits: Limits) -> np.ndarray:
        """An entity whose facts have all been withdrawn is offered only if it is listed as a candidate."""
        barred = limits.barred(self.model)
        return np.concatenate([barred, self.model.retired]) if limits.candidates is None else barred

    @property
    def _directions(self) -> confidence.Directions:
        calibration = self.model.calibration
        return calibration.directions if calibration else confidence.Directions.of(self._answerer.facts)

    @property
    def _stated_params(self) -> Params:
        """The vectors on the host, with the rules over every stated fact."""
        return dataclasses.replace(self.model.vectors, evidence=self._answerer.evidence)

    def _best_entities(self, ids: np.ndarray, places: np.ndarray, limits: Limits, barred: np.ndarray) -> Found:
        answerer, calibration, relations = self._answerer, self.model.calibration, len(self.model.relations)
        for_head = ids[places, HEAD] == ASKED
        queries = Queries(
            np.where(for_head, ids[places, TAIL], ids[places, HEAD]), ids[places, RELATION] + for_head * relations
        )

        def of_batch(rows: np.ndarray) -> Found:
            batch = queries.select(rows)
            ranking = answerer.rank(batch)
            self._hide(ranking.scores, batch, limits.include_known, barred)
            query, entity = top_of_each(ranking.scores, limits.top_k)
            found = ids[places[rows[query]]]
            found[found == ASKED] = entity
            sureness = np.full(len(query), np.nan)
            if calibration:  # Where this very query is the one that judges a triple, the verdict is at hand.
                shortlist, roles = ranking.shortlist, batch.roles[query]
                is_here = (shortlist.candidates[query] == entity[:, None]) & shortlist.listed[query]
                here, place = np.nonzero(is_here & (calibration.directions.roles(roles % relations) == roles)[:, None])
                if len(here):
                    sureness[here] = calibration(confidence.grounds(answerer, ranking, query[here], place))
            return Found(places[rows[query]], found, ranking.scores[query, entity], sureness)

        return Found.joined(list(parallel.ordered(of_batch, answerer.batches(queries))))

    def _hide(self, scores: np.ndarray, queries: Queries, include_known: bool, barred: np.ndarray) -> None:
        """An entity is offered as its own answer only where loops are usual, or where the data says so."""
        is_odd = ~self._answerer.facts.usual_loops[queries.roles] & ~self._known.contains(*queries, queries.anchors)
        scores[np.flatnonzero(is_odd), queries.anchors[is_odd]] = -np.inf
        scores[:, barred] = -np.inf
        for facts in self._hidden_facts(include_known):
            scores[facts.answers(*queries).pairs()] = -np.inf

    def _hidden_facts(self, include_known: bool) -> list[Facts]:
        denied = [self.model.denied] if len(self.model.denied.triples) else []
        return denied if include_known else [self._known, *denied]

    def _best_relations(self, ids: np.ndarray, places: np.ndarray, limits: Limits) -> Found:
        parts, every = [], np.arange(len(self.model.relations))
        for start in range(0, len(places), _PAIRS_AT_ONCE):
            own = places[start : start + _PAIRS_AT_ONCE]
            head, _, tail = placing.pad_rows(ids[own], _PAIRS_AT_ONCE).T
            scores = _finite(np.array(relation_scores(self._stated_params, head, tail))[: len(own)])
            asked = ids[own, :1], every, ids[own, 2:]
            is_odd_loop = (
                (asked[0] == asked[2]) & ~self._answerer.facts.usual_loops[every] & ~self._known.contains(*asked)
            )
            scores[
                np.any(
                    [is_odd_loop, *(facts.contains(*asked) for facts in self._hidden_facts(limits.include_known))],
                    axis=0,
                )
            ] = -np.inf
            for place, row in zip(own, scores, strict=True):
                best = top(row, limits.top_k)
                found = np.tile(ids[place], (len(best), 1))
                found[:, RELATION] = best
                parts.append(Found(np.full(len(best), place), found, row[best], np.full(len(best), np.nan)))
        return Found.joined(parts)

    def _whole(self, ids: np.ndarray, places: np.ndarray) -> Found:
        return Found(places, ids[places], self._scores(ids[places]), np.full(len(places), np.nan))

    def _scores(self, facts: np.ndarray) -> np.ndarray:
        """`score_fn` with every stated fact as evidence, in batches of two sizes."""
        params = dataclasses.replace(self._answerer.retriever.params, evidence=self._answerer.evidence)
        size, scores = 16 if len(facts) <= 64 else 4096, [np.zeros(0, np.float32)]
        for start in range(0, len(facts), size):
            scores.append(np.asarray(score_fn(params, placing.pad_rows(facts[start : start + size], size))))
        return _finite(np.concatenate(scores)[: len(facts)])

    def _judged(self, found: Found, limits: Limits) -> Found:
        """Fills in the confidence, and applies its limit."""
        if self.model.calibration is None:
            return found
        open_ = np.flatnonzero(np.isnan(found.confidence))
        if len(open_):
            found.confidence[open_] = confidence.of_triples(
                self._answerer, self.model.calibration, found.triples[open_]
            )
        found.confidence[self.model.denied.contains(*found.triples.T)] = 0
        return found.select(np.flatnonzero(found.confidence.round(4) >= limits.min_confidence))

    def _answers(self, found: Found, limits: Limits, is_asked: np.ndarray) -> list[Answer]:
        graph = self.model.graph
        known = self._known.contains(*found.triples.T).tolist()
        sureness = found.confidence.round(4).tolist() if self.model.calibration else [None] * len(known)
        why = self._reasons(found.triples, is_asked) if limits.explain else [()] * len(known)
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
                own,
            )
            for (h, r, t), score, is_known, sure, own in zip(
                found.triples.tolist(), found.score.tolist(), known, sureness, why, strict=True
            )
        ]

    def _reasons(self, facts: np.ndarray, is_asked: np.ndarray) -> list[tuple[str, ...]]:
        """From the query that was asked, or for a whole triple from the one that judges it."""
        for_head = is_asked[:, HEAD] | (~is_asked[:, TAIL] & self._directions.for_head[facts[:, RELATION]])
        asked = triples.by_role(facts, len(self.model.relations))[np.arange(len(facts)) + for_head * len(facts)]
        wording = reasons.Wording(self.model.graph, list(self.model.numbers))
        return reasons.explain(self._answerer, wording, Queries(asked[:, 0], asked[:, 1]), asked[:, 2])


def _finite(scores: np.ndarray) -> np.ndarray:
    if not np.isfinite(scores).all():
        raise NonFiniteError("The model gives NaN or infinite scores.")
    return scores


def predict(
    model: Model,
    head: str | None = None,
    relation: str | None = None,
    tail: str | None = None,
    *,
    feature_dir: files.PathLike | None = None,
    **options: Any,
) -> list[Answer]:
    """`Predictor(model).predict(...)`."""
    return Predictor(model, feature_dir).predict(head, relation, tail, **options)


def predict_many(model: Model, queries: Iterable[Sequence[str | None]], **limits: Any) -> list[list[Answer]]:
    """`Predictor(model).predict_many(...)`."""
    return Predictor(model).predict_many(queries, **limits)


def missing_facts(model: Model, relation: str, **limits: Any) -> list[Answer]:
    """`Predictor(model).missing_facts(...)`."""
    return Predictor(model).missing_facts(relation, **limits)


def neighbours(model: Model, entity: str, *, top_k: int = 10) -> list[tuple[str, float]]:
    """The ids of the nearest other entities, with the cosine between their vectors."""
    require(model, Model, "model", "a Model")
    return search.neighbours(model, find(model, entity), Limits(top_k).top_k)

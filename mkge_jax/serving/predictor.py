"""`Predictor`: a model prepared once, for many quick questions. The functions below it are shorthands."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mkge_jax import files
from mkge_jax.errors import UserError, require
from mkge_jax.graph.triples import top
from mkge_jax.model.trained import Model
from mkge_jax.serving import finding, missing, newcomer, search
from mkge_jax.serving.answers import ASKED, Answer, Limits, Query, find, numbered
from mkge_jax.serving.finding import HEAD, RELATION, TAIL


class Predictor:
    """Keeps the tables on the device and the indexes built. The preparations belong to the model, so a second
    `Predictor` of the same model costs nothing. Several threads may share one.

    The methods take the fields of `Limits` as keywords: `top_k`, `include_known`, `min_confidence`, `kind`,
    `candidates`, `exclude` and `explain`.

    Args:
        feature_dir: where the features of new texts and pictures are kept.
    """

    def __init__(self, model: Model, feature_dir: files.PathLike | None = None):
        require(model, Model, "model", "a Model")
        self.model, self._feature_dir = model, feature_dir
        self._source = finding.Source(model, model.graph, model.all_facts_index, model.unstated, model.denied)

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
        model, wanted = self.model, Limits.of(limits)
        source, new = newcomer.added(model, text, images, numbers, links, self._feature_dir), len(model.entities)
        other = tail if head is None else None if head == "?" and head not in model.entity_labels else head
        ids = np.array([[new, ASKED, ASKED if other is None else find(model, other)]], np.int32)
        if relation is not None:
            require(relation, str, "relation", "an id or a name as text")
            ids[:, RELATION] = model.relation_labels.find(relation)
        elif other is None:
            ids = np.repeat(ids, len(model.relations), axis=0)
            ids[:, RELATION] = np.arange(len(ids))
        ids = ids if head is None else ids[:, ::-1]
        lists = finding.answer(source, ids, wanted, np.append(self._barred(wanted), new))
        answers = [answer for listed in lists for answer in listed]
        if len(lists) > 1:
            answers.sort(key=lambda answer: (-(answer.confidence or 0), -answer.score))
        return answers[: wanted.top_k]

    def predict_many(self, queries: Iterable[Sequence[str | None]], **limits: Any) -> list[list[Answer]]:
        """`predict` for each (head, relation, tail), in batches."""
        require(queries, Iterable, "queries", "a list of (head, relation, tail)")
        wanted = Limits.of(limits)
        ids = np.array([numbered(self.model, query) for query in queries], np.int32).reshape(-1, 3)
        return finding.answer(self._source, ids, wanted, self._barred(wanted))

    def missing_facts(self, relation: str, **limits: Any) -> list[Answer]:
        """The triples of a relation that the data most likely lacks, by confidence, or else by `score_fn`.

        Each anchor puts forward its 10 best new answers. `kind`, `candidates` and `exclude` apply to the tail.
        """
        require(relation, str, "relation", "an id or a name as text")
        wanted, number = Limits.of(limits), self.model.relation_labels.find(relation)
        barred, retired = self._barred(wanted), self.model.retired
        for_head = bool(self._source.directions.for_head[number])
        anchors = missing.anchors(
            self._source.index,
            number + for_head * len(self.model.relations),
            wanted.top_k,
            barred if for_head else retired,
        )
        ids = np.full((len(anchors), 3), ASKED, np.int32)
        ids[:, RELATION], ids[:, TAIL if for_head else HEAD] = number, anchors
        each = dataclasses.replace(wanted, top_k=max(10, -(-wanted.top_k // max(len(anchors), 1))), include_known=False)
        found = finding.best_entities(self._source, ids, np.arange(len(ids)), each, retired if for_head else barred)
        found = finding.judged(self._source, found, wanted)
        if self.model.calibration is None:
            found = found._replace(score=finding.scores(self._source, found.triples))
        found = found.select(top(found.score if self.model.calibration is None else found.confidence, wanted.top_k))
        return finding.as_answers(self._source, found, wanted)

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

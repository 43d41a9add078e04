"""`Predictor`: a model prepared once, for many quick questions. The functions below it are shorthands."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mkge_jax import files
from mkge_jax.errors import UserError, require
from mkge_jax.model.trained import Model
from mkge_jax.serving import finding, missing, newcomer, search, suiting
from mkge_jax.serving.answers import ASKED, Answer, Limits, Query, find, find_relation, numbered
from mkge_jax.serving.finding import RELATION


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
        self._source = finding.Source.of(model)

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
        number = ASKED if relation is None else find_relation(model, relation)
        roles = [] if relation is None else [number + (head is None) * len(model.relations)]
        ids = np.array([[new, number, ASKED if other is None else find(model, other, roles)]], np.int32)
        if relation is None and other is None:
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

        `kind`, `candidates` and `exclude` apply to the tail.
        """
        wanted = Limits.of(limits)
        found = missing.of_relation(self._source, find_relation(self.model, relation), wanted, self._barred(wanted))
        return finding.as_answers(self._source, found, wanted)

    def suggestions(
        self, entity: str, relation: str | None = None, end: str | None = None, **limits: Any
    ) -> list[Answer]:
        """The facts that an entity most likely lacks, by confidence, in one relation or in all that suit it.

        `min_confidence` is 0.1 unless it is given. `kind`, `candidates` and `exclude` apply to the other end.

        Args:
            end: `head` or `tail`, for only the facts that have the entity there.
        """
        if end not in (None, "head", "tail"):
            raise UserError(f"`end` must be 'head', 'tail' or None, and not {end!r}.")
        model, relations = self.model, len(self.model.relations)
        wanted = Limits.of({"min_confidence": missing.WORTH_A_LOOK if model.calibration else 0.0} | limits)
        roles = np.arange(relations if end == "tail" else 0, relations if end == "head" else 2 * relations)
        if relation is None:
            number = find(model, entity)
            roles = roles[suiting.suits(self._source.index, np.full(len(roles), number), roles)]
        else:
            roles = roles[roles % relations == find_relation(model, relation)]
            number = find(model, entity, roles.tolist())
        found = missing.of_entity(self._source, number, roles, wanted, self._barred(wanted))
        return finding.as_answers(self._source, found, wanted)

    def open_queries(self, entity: str) -> list[Query]:
        """The queries that suit an entity: those that it has answers to, or that entities like it have."""
        number, relations = find(self.model, entity), self.model.relations
        label, roles = self.model.entities[number], np.arange(2 * len(relations))
        queries = [Query(label, name, None) for name in relations] + [Query(None, name, label) for name in relations]
        return [queries[role] for role in roles[suiting.suits(self._source.index, np.full(len(roles), number), roles)]]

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

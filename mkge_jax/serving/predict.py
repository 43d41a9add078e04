"""Answers: heads, tails, relations, neighbours and missing facts, by id or by name."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from mkge_jax import sharding
from mkge_jax.embedding.interactions import Relation
from mkge_jax.embedding.score import relation_scores, score_fn
from mkge_jax.embedding.scorer import Scorer, Views
from mkge_jax.errors import NonFiniteError, UserError
from mkge_jax.graph import triples as sets
from mkge_jax.model.trained import Model

_SHORTLIST = 10
_MAX_HEADS = 50_000
_SLICE = 2**20
"""Entities on the device at a time, so that a table too large for one device can still answer."""


class Query(NamedTuple):
    """Ids or names. The part that is None is asked for; with all three, the triple is scored."""

    head: str | None = None
    relation: str | None = None
    tail: str | None = None


@dataclasses.dataclass(frozen=True)
class Answer:
    """Ids as in the data. `known` says whether the data has this triple, in any split."""

    head: str
    relation: str
    tail: str
    score: float
    known: bool
    head_name: str
    tail_name: str


def predict(
    model: Model,
    head: str | None = None,
    relation: str | None = None,
    tail: str | None = None,
    *,
    top_k: int = 10,
    include_known: bool = False,
) -> list[Answer]:
    """The best values of the part left out, best first, or the score of a whole triple.

    Scores are `score_fn`'s for the side asked for. Ties go by id order, so a short list is the start of a long one.
    """
    return predict_many(model, [Query(head, relation, tail)], top_k=top_k, include_known=include_known)[0]


def predict_many(
    model: Model,
    queries: Sequence[Query],
    *,
    top_k: int = 10,
    include_known: bool = False,
    exclude: Collection[str] = (),
) -> list[list[Answer]]:
    """`predict` for each query, in batches. Entities in `exclude` are never offered."""
    _check(top_k)
    ids = np.array([numbered(model, Query(*query)) for query in queries], np.int32).reshape(-1, 3)
    answers: list[list[Answer]] = [[] for _ in queries]
    if len(whole := np.flatnonzero((ids >= 0).all(1))):
        for place, answer in zip(
            whole, _answers(model, ids[whole], np.asarray(score_fn(model.params, ids[whole]))), strict=True
        ):
            answers[place] = [answer]
    barred = [model.entity_labels.index(label) for label in exclude]
    for column in range(3):
        places = np.flatnonzero(ids[:, column] < 0)
        owner, triples, scores = _best(model, ids[places], column, top_k, include_known, barred if column != 1 else [])
        for place, answer in zip(places[owner], _answers(model, triples, scores), strict=True):
            answers[place].append(answer)
    return answers


def numbered(model: Model, query: Query) -> list[int]:
    """The query's ids, with -1 for the part asked for."""
    if sum(part is None for part in query) > 1:
        raise UserError("Give at least two of head, relation and tail.")
    labels = (model.entity_labels, model.relation_labels, model.entity_labels)
    return [-1 if part is None else own.find(part) for part, own in zip(query, labels, strict=True)]


def missing_facts(model: Model, relation: str, *, top_k: int = 10) -> list[Answer]:
    """The most plausible triples of a relation that the data lacks, by `score_fn`.

    Each head puts forward its 10 best new tails. Past 50,000 entities, the heads are the first 50,000
    that already have this relation.
    """
    _check(top_k)
    number, heads = model.relation_labels.find(relation), np.arange(len(model.entities))
    if len(heads) > _MAX_HEADS:
        heads = np.unique(model.known[model.known[:, 1] == number, 0])[:_MAX_HEADS]
    queries = np.stack([heads, np.full_like(heads, number), heads], axis=1).astype(np.int32)
    triples = _best(model, queries, 2, _SHORTLIST, False, [])[1]
    triples = triples[triples[:, 0] != triples[:, 2]]
    scores = np.concatenate(
        [score_fn(model.params, part) for part in np.split(triples, range(16384, len(triples), 16384))]
    )
    best = top(scores, top_k)
    return _answers(model, triples[best], scores[best])


def neighbours(model: Model, entity: str, *, top_k: int = 10) -> list[tuple[str, float]]:
    """The ids of the nearest other entities, with the cosine between their vectors."""
    _check(top_k)
    number, table = model.entity_labels.find(entity), model.main_table
    lengths = np.maximum(np.linalg.norm(table, axis=1), 1e-12)
    cosines = table @ table[number] / (lengths * lengths[number])
    cosines[number] = -np.inf
    return [(model.entities[other], float(cosines[other])) for other in top(cosines, top_k)]


def _check(top_k: int) -> None:
    if top_k < 1:
        raise UserError(f"--top_k={top_k} must be 1 or more.")


def top(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest scores above −∞, with ties in order of place."""
    least = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    places = np.flatnonzero((scores >= least) & (scores > -np.inf))
    return places[np.argsort(-scores[places], kind="stable")[:count]]


def _best(
    model: Model, queries: np.ndarray, column: int, top_k: int, include_known: bool, barred: list[int]
) -> tuple[np.ndarray, ...]:
    """The best completions of each query, as (query number, triple, score)."""
    found = [(np.zeros(0, int), np.zeros((0, 3), np.int32), np.zeros(0, np.float32))]
    known = sets.answers(model.known, queries.clip(0), column) if len(queries) and not include_known else None
    for rows, scores in candidate_scores(model, queries, column):
        if not np.isfinite(scores).all():
            raise NonFiniteError("The model gives NaN or infinite scores.")
        scores[:, barred] = -np.inf
        if known:
            scores[known.select(rows).pairs()] = -np.inf
        for row, own in zip(rows, scores, strict=True):
            best = top(own, top_k)
            triples = np.tile(queries[row], (len(best), 1))
            triples[:, column] = best
            found.append((np.full(len(best), row), triples, own[best]))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def candidate_scores(model: Model, queries: np.ndarray, column: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields (query numbers, their scores for every candidate), in bounded batches."""
    cells = len(model.relations) * model.config.dim if column == 1 else len(model.entities)
    size = int(np.clip(2**23 // cells, 1, min(256, max(len(queries), 1))))
    params = model.view("default")
    slices = [
        {name: table[start : start + _SLICE] for name, table in params.views.items()}
        for start in range(0, len(model.entities), _SLICE)
    ]
    if len(slices) == 1 and column != 1:
        slices = jax.device_put(slices)
    for rows in sets.batches(queries[:, 1] * (column != 1 and bool(params.scorer.interaction.project)), size):
        head, relation, tail = sharding.pad_rows(queries[rows], size).T
        if column == 1:
            yield rows, np.array(relation_scores(params, head, tail))[: len(rows)]
            continue
        anchor = tail if column == 0 else head
        asked = {name: table[anchor] for name, table in params.views.items()}, relation, np.full(size, column == 0)
        scores = np.hstack([np.asarray(_entity_scores(params.scorer, params.relations, s, *asked)) for s in slices])
        if params.evidence:
            query, entity, bonus = params.evidence.listed(anchor, relation, column == 0)
            scores[query, entity] += bonus
        yield rows, scores[: len(rows)]


@functools.partial(jax.jit, static_argnums=0)
def _entity_scores(
    scorer: Scorer, table: Relation, candidates: Views, anchors: Views, relations: jax.Array, for_head: jax.Array
) -> jax.Array:
    relation = scorer.relation(table, relations, for_head)
    columns = scorer.candidates({name: rows.T for name, rows in candidates.items()}, relation)
    return scorer.against(scorer.queries(anchors, relation, for_head), columns)


def _answers(model: Model, triples: np.ndarray, scores: np.ndarray) -> list[Answer]:
    known = sets.contains(model.known, triples).tolist() if len(triples) else []
    return [
        Answer(
            model.entities[h], model.relations[r], model.entities[t], score, is_known, model.names[h], model.names[t]
        )
        for (h, r, t), score, is_known in zip(triples.tolist(), scores.tolist(), known, strict=True)
    ]

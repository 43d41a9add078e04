"""Confidence: the share of such suggestions that turned out to be hidden facts on validation.

A triple is always judged as an answer to the same query, whichever way it was asked for. So it has one confidence.
That query costs as much as the question itself, so a triple is first screened by what its two ends alone say. If that
gives it next to no chance, the screen's estimate is its confidence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax import parallel
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.triples import Queries
from mkge_jax.reranking.features import Described
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.logistic import Curve
from mkge_jax.reranking.pairs import Pairs
from mkge_jax.reranking.rerank import Ranking, judge
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.reranking.stage import Reranker

_CLEARLY_MORE = 1.2
_OF_THE_ENDS = (
    "counts: times the answer",
    "counts: candidate's degree",
    "kind: lift",
    "query: is new",
    "query: known answers",
    "query: degree",
    "query: lift",
)
# These lists and their order are part of the model's format. A model lacks the features that its index lacks.
_OF_THE_LIST = (
    "vectors: score",
    "vectors: log softmax",
    *_OF_THE_ENDS,
    "query: answers for each anchor",
    "query: facts of the relation",
    "link: confidence",
    "mention: confidence",
    "paths: best of 2 steps",
    "paths: summed of 2 steps",
    "vectors: reversed",
    "fused: holders max",
    "query: anchor has text",
    "query: candidate has text",
)
_OF_THE_PAIR = (
    "kind: share",
    "query: need",
    "vectors: score",
    "vectors: reversed",
    *_OF_THE_ENDS,
    "link: confidence",
    "mention: confidence",
)


class Directions(NamedTuple):
    """`for_head` is `bool[relations]`: whether a relation's triples are judged as answers to the head query."""

    for_head: np.ndarray

    @classmethod
    def of(cls, facts: Facts) -> "Directions":
        """The query with fewer answers judges. Where they are about even, it is the one more often asked."""
        heads, tails = np.split(facts.holders, 2)
        return cls(tails > _CLEARLY_MORE * heads)

    def roles(self, relations: np.ndarray) -> np.ndarray:
        return relations + self.for_head[relations] * len(self.for_head)

    def queries(self, facts: np.ndarray) -> tuple[Queries, np.ndarray]:
        """The query by which each triple is judged, and the triple's answer to it."""
        head, relation, tail = facts.T
        anchors, answers = np.where(self.for_head[relation], [tail, head], [head, tail])
        return Queries(anchors, self.roles(relation)), answers


class CalibrationInputs(NamedTuple):
    """What the confidence of `n` triples rests on.

    Attributes:
        of_list: `[n, features]`, from their queries' rankings.
        of_pair: `[n, features]`, which need no ranking. There are none without a second stage.
        floor: `[n]`, from `Pairs.least_confidence`.
    """

    of_list: np.ndarray
    of_pair: np.ndarray
    relations: np.ndarray
    floor: np.ndarray


class Screen(NamedTuple):
    """Below the `bar`, its estimate stands."""

    curve: Curve
    bar: np.ndarray


class Calibration(NamedTuple):
    directions: Directions
    curve: Curve
    screen: Screen | None = None

    def __call__(self, inputs: CalibrationInputs) -> np.ndarray:
        estimate = self.curve(inputs.of_list, inputs.relations)
        if self.screen:
            screened = self.screen.curve(inputs.of_pair, inputs.relations)
            estimate = np.where(screened < self.screen.bar, screened, estimate)
        return np.maximum(estimate, inputs.floor)

    def for_relations(self, facts: Facts) -> "Calibration":
        """The same for a graph that has gained relations."""
        known = self.directions.for_head
        directions = Directions(np.concatenate([known, Directions.of(facts).for_head[len(known) :]]))
        screen = self.screen and self.screen._replace(curve=self.screen.curve.for_relations(facts.relations))
        return Calibration(directions, self.curve.for_relations(facts.relations), screen)


def inputs_of(ranking: Ranking, query: np.ndarray, place: np.ndarray) -> CalibrationInputs:
    """For these places of a ranking's shortlists. Its queries must be those by which their triples are judged."""
    features, pairs, verdict = ranking.features, ranking.pairs, ranking.log_probability
    named = [features[name] for name in _OF_THE_LIST if name in features.declared]
    columns = [verdict, features["query: need"], ranking.logits, *named, verdict[:, :-1].max(1, keepdims=True)]
    return CalibrationInputs(
        of_list=_picked(pairs, columns, query, place),
        of_pair=_of_pair(features, query, place) if pairs.index.mined else np.zeros((len(query), 0), np.float32),
        relations=pairs.roles[query, 0] % pairs.index.facts.relations,
        floor=pairs.least_confidence[query, place],
    )


def inputs_of_answers(
    index: Index, reranker: Reranker | None, queries: Queries, answers: np.ndarray, folds: np.ndarray | None = None
) -> CalibrationInputs:
    """For one given answer to each query of a batch."""
    return inputs_of(
        judge(index, reranker, queries, answers, folds), np.arange(len(answers)), np.full(len(answers), -1)
    )


def _of_pair(features: Described, query: np.ndarray, place: np.ndarray) -> np.ndarray:
    cosines = sorted(f"{space}: direct" for space in features.pairs.index.tables.directions)
    return _picked(features.pairs, [features[name] for name in (*_OF_THE_PAIR, *cosines)], query, place)


def _picked(pairs: Pairs, columns: Sequence[np.ndarray], query: np.ndarray, place: np.ndarray) -> np.ndarray:
    """`[n, columns + 1]`. The last says whether an end is new."""
    columns = [*columns, pairs.index.is_new[pairs.anchors] | pairs.index.is_new[pairs.candidates]]
    inputs = np.empty((len(query), len(columns)), np.float32)
    for number, values in enumerate(columns):
        inputs[:, number] = values[query, place if values.shape[1] > 1 else 0]
    return inputs


def of_triples(index: Index, reranker: Reranker | None, calibration: Calibration, facts: np.ndarray) -> np.ndarray:
    """The confidence of each triple. That of a stated one is 1, and that of an unusual loop 0."""
    queries, answers = calibration.directions.queries(facts)
    is_stated = index.facts.contains(*queries, answers)
    is_odd_loop = (queries.anchors == answers) & ~index.facts.usual_loops[queries.roles]
    confidence, open_ = is_stated.astype(float), np.flatnonzero(~is_stated & ~is_odd_loop)

    def screen(rows: np.ndarray) -> None:
        assert calibration.screen
        pairs = Pairs(index, Shortlist.unlisted(queries.select(rows), answers[rows, None]))
        inputs = _of_pair(Described(pairs), np.arange(len(rows)), np.zeros(len(rows), int))
        confidence[rows] = np.maximum(calibration.screen.curve(inputs, facts[rows, 1]), pairs.least_confidence[:, 0])

    def in_full(rows: np.ndarray) -> None:
        confidence[rows] = calibration(inputs_of_answers(index, reranker, queries.select(rows), answers[rows]))

    if calibration.screen:
        parallel.each(screen, [open_[rows] for rows in index.batches(queries.select(open_))])
        open_ = open_[confidence[open_] >= calibration.screen.bar]
    parallel.each(in_full, [open_[rows] for rows in index.batches(queries.select(open_))])
    return confidence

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
from mkge_jax.reranking.answerer import VERDICT, Answerer, Ranking
from mkge_jax.reranking.comparisons import PAIRS_AT_ONCE
from mkge_jax.reranking.features import Features
from mkge_jax.reranking.logistic import Curve
from mkge_jax.retrieval.candidates import Queries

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
_SHARED = (
    VERDICT,
    "query: need",
    "verdict: logit",
    "vectors: score",
    "vectors: log softmax",
    *_OF_THE_ENDS,
    "query: answers for each anchor",
    "query: facts of the relation",
)
_OF_THE_STAGE = (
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


class Grounds(NamedTuple):
    """What the confidence of `n` triples rests on.

    Attributes:
        of_list: `[n, features]`, from their queries' rankings.
        of_pair: `[n, features]`, which need no ranking. There are none without a second stage.
        floor: `[n]`, from `Answerer.least_confidence`.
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

    def __call__(self, grounds: Grounds) -> np.ndarray:
        estimate = self.curve(grounds.of_list, grounds.relations)
        if self.screen:
            screened = self.screen.curve(grounds.of_pair, grounds.relations)
            estimate = np.where(screened < self.screen.bar, screened, estimate)
        return np.maximum(estimate, grounds.floor)

    def for_relations(self, facts: Facts) -> "Calibration":
        """The same for a graph that has gained relations."""
        known = self.directions.for_head
        directions = Directions(np.concatenate([known, Directions.of(facts).for_head[len(known) :]]))
        screen = self.screen and self.screen._replace(curve=self.screen.curve.for_relations(facts.relations))
        return Calibration(directions, self.curve.for_relations(facts.relations), screen)


def grounds(answerer: Answerer, ranking: Ranking, query: np.ndarray, place: np.ndarray) -> Grounds:
    """For these places of a ranking's shortlists. Its queries must be those by which their triples are judged."""
    features = ranking.features | {"best": ranking.features[VERDICT][:, :-1].max(1, keepdims=True)}
    names = [name for name in (*_SHARED, *_OF_THE_STAGE, "best") if name in features]
    return Grounds(
        of_list=_inputs(features, names, query, place),
        of_pair=_of_pair(features, query, place) if answerer.stage else np.zeros((len(query), 0), np.float32),
        relations=ranking.shortlist.queries.roles[query] % answerer.facts.relations,
        floor=answerer.least_confidence(ranking.shortlist, ranking.matches)[query, place],
    )


def grounds_of_answers(
    answerer: Answerer, queries: Queries, answers: np.ndarray, folds: np.ndarray | None = None
) -> Grounds:
    """For one given answer to each query of a batch."""
    ranking = answerer.judge(queries, answers, folds)
    return grounds(answerer, ranking, np.arange(len(answers)), np.full(len(answers), -1))


def _of_pair(features: Features, query: np.ndarray, place: np.ndarray) -> np.ndarray:
    cosines = sorted(name for name in features if name.endswith(": direct"))
    return _inputs(features, [*_OF_THE_PAIR, *cosines], query, place)


def _inputs(features: Features, names: Sequence[str], query: np.ndarray, place: np.ndarray) -> np.ndarray:
    """`[n, names + 1]`. The last says whether an end is new."""
    columns = [*(features[name] for name in names), features["query: is new"] | features["counts: candidate is new"]]
    inputs = np.empty((len(query), len(columns)), np.float32)
    for number, values in enumerate(columns):
        inputs[:, number] = values[query, place if values.shape[1] > 1 else 0]
    return inputs


def of_triples(answerer: Answerer, calibration: Calibration, facts: np.ndarray) -> np.ndarray:
    """The confidence of each triple. That of a stated one is 1, and that of an unusual loop 0."""
    queries, answers = calibration.directions.queries(facts)
    is_stated = answerer.facts.contains(*queries, answers)
    is_odd_loop = (queries.anchors == answers) & ~answerer.facts.usual_loops[queries.roles]
    confidence, open_ = is_stated.astype(float), np.flatnonzero(~is_stated & ~is_odd_loop)
    if screen := calibration.screen:
        for rows in answerer.batches(queries.select(open_), PAIRS_AT_ONCE):
            own = open_[rows]
            features, floor = answerer.glance(queries.select(own), answers[own])
            inputs = _of_pair(features, np.arange(len(own)), np.zeros(len(own), int))
            confidence[own] = np.maximum(screen.curve(inputs, facts[own, 1]), floor)
        open_ = open_[confidence[open_] >= screen.bar]

    def judge(rows: np.ndarray) -> None:
        own = open_[rows]
        confidence[own] = calibration(grounds_of_answers(answerer, queries.select(own), answers[own]))

    parallel.each(judge, answerer.batches(queries.select(open_)))
    return confidence

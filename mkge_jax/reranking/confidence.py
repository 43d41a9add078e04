"""Confidence: the probability that a suggestion is true, for the data as the user gave it.

It rests on the ranker's verdict, and on how many answers the query lacks. A triple is always judged as an answer to the
same query, whichever way it was asked for, so it has one confidence. That query costs as much as the question itself,
so a triple is first screened by what its two ends alone say. If that gives it next to no chance, the estimate stands.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax import parallel
from mkge_jax.caching import once
from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.triples import Queries
from mkge_jax.reranking import logistic, order
from mkge_jax.reranking.completeness import Completeness
from mkge_jax.reranking.features import Described
from mkge_jax.reranking.gaps import Gaps
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.logistic import Curve
from mkge_jax.reranking.pairs import Pairs
from mkge_jax.reranking.rerank import Ranking, judge
from mkge_jax.reranking.reviews import NO_REVIEWS, Reviews
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.reranking.stage import Reranker
from mkge_jax.rules.links import type_of

ALWAYS_PASSES = 50.0
"""The screen's logit for what it was not fitted on: a new entity, or a new relation."""
_CLEARLY_MORE, _NEAR_CERTAIN, _SUREST_RULE = 1.2, 0.8, 0.95
_NEXT_TO_NONE, _ROOM_FOR_A_RULE = 1e-5, 0.01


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


class Verdict:
    """What a confidence can rest on, by name: some pairs' features, their `ranking` if they have one, and gaps."""

    def __init__(self, features: Described, gaps: Gaps, ranking: Ranking | None = None):
        self.features, self.pairs, self.gaps, self._ranking = features, features.pairs, gaps, ranking

    @property
    def ranking(self) -> Ranking:
        assert self._ranking
        return self._ranking

    @once
    def lacking(self) -> np.ndarray:
        """`[queries, places]`: how many answers each query lacks, as far as they may be this candidate."""
        pairs = self.pairs
        usual, for_new = (own.expected(pairs.roles[:, 0], pairs.anchors) for own in (self.gaps, self.gaps.with_room))
        return np.where(pairs.index.is_new[pairs.candidates], for_new, usual) + _NEXT_TO_NONE

    @once
    def room(self) -> np.ndarray:
        """The same from each candidate's end. Only a full quota or a wrong kind leaves it none."""
        return self.gaps.with_room.expected(self.pairs.opposite[:, 0], self.pairs.candidates) + _NEXT_TO_NONE

    @property
    def is_blank(self) -> np.ndarray:
        """`[queries]`: whether a query has no stated answer."""
        return self.pairs.known_answers[:, 0] == 0

    @once
    def share(self) -> np.ndarray:
        """The chance that a candidate is one missing answer, if one is missing."""
        ranked = order.listed_scores(self.ranking) if self.pairs.index.mined else self.ranking.log_probability
        return np.exp(ranked.clip(-30, -1e-3))

    @once
    def implied(self) -> np.ndarray:
        """The best `Gaps.implied` among the triples that link each pair."""
        if not self.pairs.index.evidence:
            return np.zeros((1, 1))
        cells, matches, sort, _ = self.pairs.links
        links, values = np.flatnonzero(sort < 0), np.zeros(len(sort))
        roles = self.pairs.roles[cells.cell[links] // cells.shape[1], 0]
        for rows in triples.groups(roles):
            values[links[rows]] = self.gaps.implied(int(roles[rows[0]]))[type_of(matches.link_class[links[rows]])]
        return cells.max(values)

    @once
    def least(self) -> np.ndarray:
        """`[queries, places]`: what a near-certain rule vouches for, where an answer is missing at all."""
        by_exceptions = _SUREST_RULE * np.minimum(self.implied, 1) * (self.implied >= _NEAR_CERTAIN)
        return np.maximum(self.pairs.least_confidence, by_exceptions) * (self.lacking > _ROOM_FOR_A_RULE)

    @once
    def most(self) -> np.ndarray:
        """`[queries, places]`. An anchor of which nothing is known has an answer only as often as others have it."""
        pairs, index, anchors = self.pairs, self.pairs.index, self.pairs.anchors[:, 0]
        is_known = ~index.is_new[anchors]
        for table in (*index.tables.views.values(), *index.tables.has.values()):
            is_known |= table[anchors].any(1)
        if index.numbers is not None:
            is_known |= ~np.isnan(index.numbers[anchors]).all(1)
        return np.where(is_known[:, None], 1, self.lacking * (pairs.times_the_answer + 1) / pairs.relation_size)

    def __getitem__(self, name: str) -> np.ndarray:
        """A feature that the model lacks is 0."""
        if name in _OF_THE_VERDICT:
            return _OF_THE_VERDICT[name](self)
        return self.features[name] if name in self.features.declared else np.zeros((1, 1))

    def inputs(self, names: Sequence[str], query: np.ndarray, place: np.ndarray) -> np.ndarray:
        """`[n, names + 1]`. The last column says whether an end is new."""
        columns = np.empty((len(names) + 1, *self.pairs.candidates.shape), np.float32)
        for column, name in zip(columns, (*names, "gaps: an end is new"), strict=True):
            column[...] = self[name]
        return np.ascontiguousarray(columns[:, query, place].T)


def _log_odds(chance: np.ndarray) -> np.ndarray:
    return np.log(chance / (1 - chance))


def _surprise(name: str) -> Callable[[Verdict], np.ndarray]:
    """Evidence for a candidate is also evidence that the query lacks one, the more so the less that was expected."""
    return lambda v: v[name] * np.clip(-np.log(v.lacking), 0, 4)


_OF_THE_VERDICT: dict[str, Callable[[Verdict], np.ndarray]] = {
    "verdict: chance": lambda v: _log_odds(v.share * np.minimum(v.lacking, 0.999)) + np.log(np.maximum(v.lacking, 1)),
    "verdict: odds": lambda v: _log_odds(v.share),
    "verdict: log probability": lambda v: v.ranking.log_probability,
    "verdict: logit": lambda v: v.ranking.logits,
    "verdict: best": lambda v: v.ranking.log_probability[:, :-1].max(1, keepdims=True),
    "gaps: implied": lambda v: np.minimum(v.implied, 1),
    "gaps: nearly implied": lambda v: np.clip(2 * v.implied - 0.8, 0, 1),
    "surprise: link": _surprise("link: confidence"),
    "surprise: rules": _surprise("prior: bonus"),
    "gaps: anchor": lambda v: np.log(v.lacking),
    "gaps: candidate": lambda v: np.log(v.room),
    "gaps: relation": lambda v: np.log(v.gaps.odds[v.pairs.roles] + _NEXT_TO_NONE),
    "gaps: an end is new": lambda v: v.pairs.index.is_new[v.pairs.anchors] | v.pairs.index.is_new[v.pairs.candidates],
}


class Estimator(NamedTuple):
    """A curve, and the names of its inputs."""

    features: Sequence[str]
    curve: Curve

    def logits(self, verdict: Verdict, query: np.ndarray, place: np.ndarray) -> np.ndarray:
        relations = verdict.pairs.roles[query, 0] % verdict.pairs.index.facts.relations
        return self.curve.logits(verdict.inputs(self.features, query, place), relations)

    def for_relations(self, relations: int, offset: float = 0.0) -> "Estimator":
        return self._replace(curve=self.curve.for_relations(relations, offset))


class Calibration(NamedTuple):
    """
    Attributes:
        screen: from `screening.fitted`. It needs no ranking. Below the `bar`, its estimate stands.
        completeness: of all the stated facts. A model of an earlier format has none, and rules out no answer.
    """

    directions: Directions
    estimator: Estimator
    screen: Estimator | None = None
    bar: float = 0.0
    completeness: Completeness | None = None
    reviews: Reviews = NO_REVIEWS

    def logits(self, verdict: Verdict, query: np.ndarray, place: np.ndarray) -> np.ndarray:
        """For these places of a ranking, whose queries must be those that judge. Reviews are not counted yet."""
        logits = self.estimator.logits(verdict, query, place)
        if self.screen:
            screened = self.screen.logits(verdict, query, place)
            logits = np.where(logistic.probability(screened) < self.bar, screened, logits)
        return logits

    def of(self, verdict: Verdict, query: np.ndarray, place: np.ndarray) -> np.ndarray:
        return self.finished(self.logits(verdict, query, place), verdict, query, place)

    def finished(self, logits: np.ndarray, verdict: Verdict, query: np.ndarray, place: np.ndarray) -> np.ndarray:
        pairs = verdict.pairs
        limits = (
            (verdict.least, verdict.most)
            if self.completeness
            else (pairs.least_confidence, np.ones(pairs.candidates.shape))
        )
        least, most = (_log_odds(own[query, place].astype(float).clip(1e-30, 1 - 1e-9)) for own in limits)
        shifts = self.reviews.shifts(pairs.roles[query, 0] % pairs.index.facts.relations, verdict.is_blank[query])
        return logistic.probability(np.clip(logits, least, most) + shifts)

    def for_relations(self, facts: Facts) -> "Calibration":
        """The same for a graph that has gained relations."""
        known = self.directions.for_head
        return self._replace(
            directions=Directions(np.concatenate([known, Directions.of(facts).for_head[len(known) :]])),
            estimator=self.estimator.for_relations(facts.relations),
            screen=self.screen and self.screen.for_relations(facts.relations, ALWAYS_PASSES),
        )


def of_answers(
    index: Index,
    reranker: Reranker | None,
    gaps: Gaps,
    queries: Queries,
    answers: np.ndarray,
    folds: np.ndarray | None = None,
) -> tuple[Verdict, np.ndarray, np.ndarray]:
    """For one given answer to each query of a batch: the verdict, and the answers' queries and places in it."""
    ranking = judge(index, reranker, queries, answers, folds)
    return Verdict(ranking.features, gaps, ranking), np.arange(len(answers)), np.full(len(answers), -1)


def of_triples(
    index: Index, reranker: Reranker | None, calibration: Calibration, gaps: Gaps, facts: np.ndarray
) -> np.ndarray:
    """The confidence of each triple. That of a stated one is 1, and that of one that cannot be is 0."""
    queries, answers = calibration.directions.queries(facts)
    is_stated = index.facts.contains(*queries, answers)
    is_ruled_out = (queries.anchors == answers) & ~index.facts.usual_loops[queries.roles]
    if calibration.completeness:
        is_ruled_out |= gaps.rules_out(*queries, answers)
    confidence, is_open = is_stated.astype(float), ~is_stated & ~is_ruled_out

    def screen(rows: np.ndarray) -> None:
        assert calibration.screen
        pairs = Pairs(index, Shortlist.unlisted(queries.select(rows), answers[rows, None]))
        cells = Verdict(Described(pairs), gaps), np.arange(len(rows)), np.zeros(len(rows), int)
        logits = calibration.screen.logits(*cells)
        confidence[rows] = calibration.finished(logits, *cells)
        is_open[rows] = logistic.probability(logits) >= calibration.bar

    def in_full(rows: np.ndarray) -> None:
        confidence[rows] = calibration.of(*of_answers(index, reranker, gaps, queries.select(rows), answers[rows]))

    for step in (screen, in_full) if calibration.screen else (in_full,):
        open_ = np.flatnonzero(is_open)
        parallel.each(step, [open_[rows] for rows in index.batches(queries.select(open_))])
    return confidence

"""Confidence: the share of such suggestions that turned out to be hidden facts on validation.

A triple is always judged as an answer to the same query, whichever way it was asked for: the one from the end of its
relation that has fewer answers. So it has one confidence. The suggestions that are counted are those of all queries,
also of the many that have no hidden answer, which a weighted sample stands for.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.special

from mkge_jax import parallel
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.triples import occurring
from mkge_jax.reranking.answerer import Answerer, Ranking
from mkge_jax.reranking.features import Features
from mkge_jax.retrieval.candidates import Queries

_ANSWERED, _UNANSWERED, _SCREENED = 5000, (600, 6000), 8
_UNANSWERED_OF_NEWCOMERS, _NEWCOMER_EMPHASIS = 2000, 6.0
_TOP, _STRIDE = 6, 12
"""Of each shortlist, the first few suggestions are counted, and of the rest every so many."""
_KNOTS, _RIDGE, _RELATION_RIDGE, _ROUNDS = (0.03, 0.2, 0.5, 0.8, 0.97), 0.75, 2.0, 25
_SHARED = (
    "verdict: log probability",
    "query: need",
    "verdict: logit",
    "vectors: score",
    "vectors: log softmax",
    "counts: times the answer",
    "counts: candidate's degree",
    "kind: lift",
    "query: is new",
    "query: known answers",
    "query: degree",
    "query: lift",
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


class Calibration(NamedTuple):
    """A logistic regression on piecewise linear functions of a few features, with an offset for each relation.

    Attributes:
        for_head: `bool[relations]`: whether a relation's triples are judged as answers to the head query.
        knots: `[features, knots]`. Beyond the outer ones a function stays level, except for the first two features.
        weights: a row for pairs of trained entities, and one for pairs with a new entity; `offsets` likewise.
    """

    for_head: np.ndarray
    knots: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray

    def roles(self, relations: np.ndarray) -> np.ndarray:
        return relations + self.for_head[relations] * len(self.for_head)

    def queries(self, facts: np.ndarray) -> tuple[Queries, np.ndarray]:
        """The query by which each triple is judged, and the triple's answer to it."""
        head, relation, tail = facts.T
        anchors, answers = np.where(self.for_head[relation], [tail, head], [head, tail])
        return Queries(anchors, self.roles(relation)), answers

    def __call__(self, inputs: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """From `[n, features]` and `[n]`."""
        which = (inputs[:, -1] > 0).astype(int)
        logits = np.sum(_design(inputs, self.knots) * self.weights[which], axis=1) + self.offsets[which, relations]
        return scipy.special.expit(logits)

    def for_relations(self, facts: Facts) -> "Calibration":
        """The same for a graph that has gained relations."""
        known = len(self.for_head)
        for_head = np.concatenate([self.for_head, directions(facts).for_head[known:]])
        return self._replace(for_head=for_head, offsets=np.pad(self.offsets, ((0, 0), (0, facts.relations - known))))


class Suggestions(NamedTuple):
    """A weighted sample of all suggestions: their inputs to the calibration, and whether each is a hidden fact."""

    inputs: np.ndarray
    relations: np.ndarray
    is_fact: np.ndarray
    weight: np.ndarray
    floor: np.ndarray


def directions(facts: Facts) -> Calibration:
    """A calibration that knows only its directions."""
    heads, tails = np.split(facts.holders, 2)
    return Calibration(tails > heads, *np.zeros((3, 0)))


def inputs_of(features: Features, query: np.ndarray, place: np.ndarray) -> np.ndarray:
    """`[n, features]` for these places of a ranking's shortlists. The last says whether an end is new."""
    shape = features["prior: gap"].shape
    names = [name for name in (*_SHARED, *_OF_THE_STAGE) if name in features]
    columns = [np.broadcast_to(features[name], shape)[query, place] for name in names]
    best = features["verdict: log probability"][:, :-1].max(1)[query]
    has_newcomer = (features["query: is new"] | features["counts: candidate is new"])[query, place]
    return np.stack([*columns, best, has_newcomer], axis=1).astype(np.float32)


def of_places(
    answerer: Answerer, calibration: Calibration, ranking: Ranking, query: np.ndarray, place: np.ndarray
) -> np.ndarray:
    """The confidence of these places. The queries must be those by which their triples are judged."""
    relations = ranking.shortlist.queries.roles[query] % answerer.facts.relations
    estimate = calibration(inputs_of(ranking.features, query, place), relations)
    return np.maximum(estimate, answerer.least_confidence(ranking)[query, place])


def of_triples(answerer: Answerer, calibration: Calibration, facts: np.ndarray) -> np.ndarray:
    """The confidence of each triple. That of a stated one is 1, and that of an unusual loop 0."""
    queries, answers = calibration.queries(facts)
    is_stated = answerer.facts.contains(*queries, answers)
    is_odd_loop = (queries.anchors == answers) & ~answerer.usual_loops[queries.roles]
    confidence, open_ = is_stated.astype(float), np.flatnonzero(~is_stated & ~is_odd_loop)
    for rows in answerer.batches(queries.select(open_)):
        own = open_[rows]
        ranking = answerer.rank(queries.select(own), answers[own])
        confidence[own] = of_places(answerer, calibration, ranking, np.arange(len(rows)), np.full(len(rows), -1))
    return confidence


def suggestions(
    answerer: Answerer,
    calibration: Calibration,
    hidden: np.ndarray,
    known: Facts,
    folds_of: Callable[[Queries], np.ndarray | None] = lambda queries: None,
) -> Suggestions:
    """Suggestions to count against the `hidden` triples.

    Those that are other `known` facts are left out, and so are those about entities that the split cannot test.
    If each hidden triple has an end without stated facts, so must each suggestion.
    """
    is_tested, is_new = answerer.is_tested_by(hidden), answerer.is_new
    only_new = is_new[hidden[:, ::2]].any(1).all()
    if only_new:  # Such a split is about its own new entities, and not about any others that the graph has.
        is_tested = ~is_new | occurring(hidden, known.entities)
    answers = Facts(hidden, known.entities, known.relations)
    most = _UNANSWERED_OF_NEWCOMERS if only_new else min(1500 + 25 * known.relations, _UNANSWERED[1])
    # New entities are few, and each is a likely anchor of many queries.
    emphasis = np.where(is_new, _NEWCOMER_EMPHASIS, 0.2 if only_new else 1) * is_tested
    queries, query_weight = _sample(answerer, calibration, answers, emphasis, most)

    def of_batch(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        batch = queries.select(rows)
        ranking = answerer.rank(batch, folds=folds_of(batch))
        shortlist = ranking.shortlist
        asked = batch.anchors[:, None], batch.roles[:, None], shortlist.candidates
        is_fact = answers.contains(*asked)
        is_suggestion = shortlist.listed & (is_fact | ~known.contains(*asked))
        is_suggestion &= is_tested[batch.anchors, None] & is_tested[shortlist.candidates]
        if only_new:
            is_suggestion &= is_new[batch.anchors, None] | is_new[shortlist.candidates]
        order = np.argsort(
            -np.where(shortlist.listed, shortlist.values(ranking.scores), -np.inf), axis=1, kind="stable"
        )
        rank = np.argsort(order, axis=1)
        is_sure = is_fact | (rank < _TOP)
        query, place = np.nonzero(is_suggestion & (is_sure | ((rank + rows[:, None]) % _STRIDE == 0)))
        weight = query_weight[rows[query]] * np.where(is_sure[query, place], 1, _STRIDE)
        relations, floor = batch.roles[query] % known.relations, answerer.least_confidence(ranking)[query, place]
        return (inputs_of(ranking.features, query, place), relations, is_fact[query, place], weight, floor)

    parts = parallel.ordered(of_batch, answerer.batches(queries))
    return Suggestions(*map(np.concatenate, zip(*parts, strict=True)))


def _sample(
    answerer: Answerer, calibration: Calibration, hidden: Facts, emphasis: np.ndarray, most: int
) -> tuple[Queries, np.ndarray]:
    """Queries, and for how many each stands. Those without a hidden answer are drawn by how promising they look."""
    rng = np.random.default_rng(0)
    roles = calibration.roles(np.arange(hidden.relations))
    answered = rng.permutation(np.flatnonzero(np.isin(hidden.role, roles)))
    wanted = int(np.clip(4 * len(answered), _UNANSWERED[0], most))

    def needs() -> Iterator[tuple[int, np.ndarray]]:
        for role in roles.tolist():
            # Where few entities are most of the answers, a suggestion can be sure however unlikely the query.
            shares = answerer.affinities.of(int(hidden.opposite(role))).answers / (answerer.facts.counts[role] + 1)
            need = answerer.affinities.need(role, answerer.affinities.of(role)) + 1e-4
            yield role, emphasis * np.sqrt(need * (shares.max() + 0.02))

    total = sum(float(need.sum()) for _, need in needs())
    drawn = []
    for role, need in needs():
        chance = np.minimum(need * (_SCREENED * wanted / total), 1)
        anchors = np.flatnonzero(rng.random(len(chance)) < chance)
        drawn.append((anchors, np.full(len(anchors), role), chance[anchors]))
    anchors, drawn_roles, chance = map(np.concatenate, zip(*drawn, strict=True))
    is_open = hidden.answers(anchors, drawn_roles).count == 0
    screened, chance = Queries(anchors, drawn_roles).select(is_open), chance[is_open]
    interest = answerer.promise(screened, with_paths=False) + 0.05
    second_chance = np.minimum(interest * wanted / max(interest.sum(), 1e-9), 1)
    kept = rng.random(len(chance)) < second_chance

    chosen = answered[:_ANSWERED]
    queries = Queries(
        np.concatenate([hidden.anchor[chosen], screened.anchors[kept]]),
        np.concatenate([hidden.role[chosen], screened.roles[kept]]),
    )
    return queries, np.concatenate(
        [np.full(len(chosen), len(answered) / len(chosen)), 1 / (chance * second_chance)[kept]]
    )


def _design(inputs: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A constant, the first two features as they are, and for each stretch between two knots a ramp from 0 to 1."""
    ramps = (inputs[:, :, None] - knots[:, :-1]) / np.maximum(np.diff(knots, axis=1), 1e-3)
    return np.hstack(
        [np.ones((len(inputs), 1)), inputs[:, :2], ramps.clip(0, 1).reshape(len(inputs), knots[:, 1:].size)],
        dtype=np.float32,
    )


def fit(calibration: Calibration, sample: Suggestions) -> Calibration:
    """With little data, confidence falls back on the ranker's probability times the query's need, rescaled."""
    # Half of the knots follow the facts, since that is where confidence is worth telling apart.
    facts = sample.inputs[sample.is_fact]
    others = sample.inputs[np.linspace(0, len(sample.inputs) - 1, max(len(facts), 20)).astype(int)]
    knots = np.quantile(np.concatenate([facts, others]), (0, *_KNOTS, 1), axis=0).T.astype(np.float32)
    has_newcomer, relations = sample.inputs[:, -1] > 0, len(calibration.for_head)
    start = np.zeros(_design(sample.inputs[:1], knots).shape[1])
    start[1:3] = 1
    usual = _regression(Suggestions(*(array[~has_newcomer] for array in sample)), knots, start, relations)
    for_newcomers = usual
    if has_newcomer.any():
        for_newcomers = _regression(Suggestions(*(array[has_newcomer] for array in sample)), knots, usual[0], relations)
    weights, offsets = (np.stack(pair).astype(np.float32) for pair in zip(usual, for_newcomers, strict=True))
    return calibration._replace(knots=knots, weights=weights, offsets=offsets)


def held_to(calibration: Calibration, sample: Suggestions) -> Calibration:
    """Shifts the confidence of pairs with a new entity, so that it adds up to the facts among them in this sample."""
    own = Suggestions(*(array[sample.inputs[:, -1] > 0] for array in sample))
    if not own.is_fact.any():
        return calibration
    logits, facts = scipy.special.logit(calibration(own.inputs, own.relations)), own.weight[own.is_fact].sum()
    shifts = np.linspace(-5, 1, 61)
    expected = np.array([own.weight @ scipy.special.expit(logits + shift) for shift in shifts])
    weights = calibration.weights.copy()
    weights[1, 0] += shifts[np.argmin(np.abs(expected - facts))]
    return calibration._replace(weights=weights)


def _regression(
    sample: Suggestions, knots: np.ndarray, start: np.ndarray, relations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Weights that are drawn towards `start`, and offsets. Newton's method takes turns between the two."""
    design, ridge = _design(sample.inputs, knots), np.full(len(start), _RIDGE)
    ridge[:3] = 0.05, 20, 20
    weights, offsets = start.copy(), np.zeros(relations)

    def logits(weights: np.ndarray) -> np.ndarray:
        return design @ weights.astype(np.float32) + offsets[sample.relations]

    def cost(weights: np.ndarray) -> float:
        own = logits(weights)
        return float(sample.weight @ (np.logaddexp(0, own) - sample.is_fact * own) + ridge @ (weights - start) ** 2 / 2)

    def slopes() -> tuple[np.ndarray, np.ndarray]:
        estimate = scipy.special.expit(logits(weights))
        return sample.weight * (estimate - sample.is_fact), sample.weight * estimate * (1 - estimate)

    for _ in range(_ROUNDS):
        before, (slope, bend) = cost(weights), slopes()
        weighed = design * np.sqrt(bend, dtype=np.float32)[:, None]
        gradient = slope.astype(np.float32) @ design + ridge * (weights - start)
        step = np.linalg.solve(weighed.T @ weighed + np.diag(ridge), gradient)
        while cost(weights - step) > before and np.abs(step).max() > 1e-6:
            step /= 2
        weights -= step
        slope, bend = (np.bincount(sample.relations, part, relations) for part in slopes())
        offsets -= ((slope + _RELATION_RIDGE * offsets) / (bend + _RELATION_RIDGE)).clip(-1, 1)
        if abs(before - cost(weights)) <= 2e-4 * before:
            break
    return weights, offsets


def table(calibration: Calibration, sample: Suggestions) -> dict:
    """How confidence fares on a sample: its error among suggestions above 0.1, and precision at three levels."""
    confidence = np.maximum(calibration(sample.inputs, sample.relations), sample.floor)
    above = np.flatnonzero(confidence > 0.1)
    gaps = np.bincount(
        (confidence[above] * 10).astype(int).clip(max=9), (sample.weight * (confidence - sample.is_fact))[above]
    )
    levels = {}
    for level in (0.5, 0.8, 0.9):
        count = float(sample.weight[confidence >= level].sum())
        right = float(sample.weight[(confidence >= level) & sample.is_fact].sum())
        levels[str(level)] = {"suggestions": round(count), "precision": right / count if count else None}
    error = float(np.abs(gaps).sum() / sample.weight[above].sum()) if len(above) else None
    return {"calibration_error": error, "at_least": levels}

"""A logistic regression on piecewise linear functions of a few features, with an offset for each relation."""

from typing import NamedTuple

import numpy as np

_KNOTS, _RIDGE, _RELATION_RIDGE, _ROUNDS = (0.03, 0.2, 0.5, 0.8, 0.97), 0.75, 2.0, 25
_CLEARLY_BETTER = 0.95


class Sample(NamedTuple):
    """Weighted examples. The last of the `[n, features]` inputs says whether the pair has a new entity.

    Attributes:
        unlabelled: for each fact like this example that `is_fact` marks, how many more it does not mark. The curve
            that is fitted is the one that would hold if those were left out.
    """

    inputs: np.ndarray
    relations: np.ndarray
    is_fact: np.ndarray
    weight: np.ndarray
    unlabelled: np.ndarray

    def select(self, rows: np.ndarray) -> "Sample":
        return Sample(*(array[rows] for array in self))

    def marked(self, logits: np.ndarray) -> np.ndarray:
        """The chance that each example is marked as a fact, if these are its log odds among the labelled ones."""
        chance = probability(logits.astype(np.float64)).clip(1e-30, 1 - 1e-9)
        return chance / (1 + self.unlabelled * chance)


class Curve(NamedTuple):
    """
    Attributes:
        knots: `[features, knots]`. Beyond the outer ones a function stays level, except for the first two features.
        weights: a row for pairs of trained entities, and one for pairs with a new entity; `offsets` likewise.
    """

    knots: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray

    def __call__(self, inputs: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """Probabilities, from `[n, features]` and `[n]`."""
        return probability(self.logits(inputs, relations))

    def logits(self, inputs: np.ndarray, relations: np.ndarray) -> np.ndarray:
        which = (inputs[:, -1] > 0).astype(int)
        return np.sum(_design(inputs, self.knots) * self.weights[which], axis=1) + self.offsets[which, relations]

    def for_relations(self, relations: int, offset: float = 0.0) -> "Curve":
        """The same for a graph that has gained relations, which get this offset."""
        padding = (0, 0), (0, relations - self.offsets.shape[1])
        return self._replace(offsets=np.pad(self.offsets, padding, constant_values=offset))


def probability(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-logits, 80)))


def _design(inputs: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A constant, the first two features as they are, and for each stretch between two knots a ramp from 0 to 1."""
    ramps = (inputs[:, :, None] - knots[:, :-1]) / np.maximum(np.diff(knots, axis=1), 1e-3)
    return np.hstack(
        [np.ones((len(inputs), 1)), inputs[:, :2], ramps.clip(0, 1).reshape(len(inputs), knots[:, 1:].size)],
        dtype=np.float32,
    )


def fit(sample: Sample, relations: int, start: Curve | None = None) -> Curve:
    """With little data, the logit falls back on `start`, or else on the sum of the first two features."""
    start = start or _plain(sample)
    has_newcomer, knots = sample.inputs[:, -1] > 0, start.knots
    usual = _best_regression(sample.select(~has_newcomer), knots, start.weights[0].astype(float), relations)
    for_newcomers = usual._replace(weights=usual.weights + start.weights[1] - start.weights[0])
    if has_newcomer.any():
        for_newcomers = _best_regression(sample.select(has_newcomer), knots, for_newcomers.weights, relations)
    rows = usual, for_newcomers
    return Curve(knots, *(np.array([row[part] for row in rows], np.float32) for part in range(2)))


def _plain(sample: Sample) -> Curve:
    # Half of the knots follow the facts, since that is where probabilities are worth telling apart.
    facts = sample.inputs[sample.is_fact]
    others = sample.inputs[np.linspace(0, len(sample.inputs) - 1, max(len(facts), 20)).astype(int)]
    knots = np.quantile(np.concatenate([facts, others]), (0, *_KNOTS, 1), axis=0).T.astype(np.float32)
    weights = np.zeros((2, _design(sample.inputs[:1], knots).shape[1]), np.float32)
    weights[:, 1:3] = 1
    return Curve(knots, weights, np.zeros((2, 0), np.float32))


class _Regression(NamedTuple):
    weights: np.ndarray
    offsets: np.ndarray
    cost: float


def _best_regression(sample: Sample, knots: np.ndarray, start: np.ndarray, relations: int) -> _Regression:
    """Unlabelled facts put a ceiling on how often an example is marked. A sample that breaks it has none.

    That happens where test is unlike valid, as when it holds only the triples of new entities.
    """
    fitted = _regression(sample, knots, start, relations)
    if not sample.unlabelled.any():
        return fitted
    plain = _regression(sample._replace(unlabelled=np.zeros_like(sample.unlabelled)), knots, start, relations)
    return plain if plain.cost < _CLEARLY_BETTER * fitted.cost else fitted


def _regression(sample: Sample, knots: np.ndarray, start: np.ndarray, relations: int) -> _Regression:
    """Weights that are drawn towards `start`, and offsets. Fisher scoring takes turns between the two."""
    design, ridge = _design(sample.inputs, knots), np.full(len(start), _RIDGE)
    ridge[:3] = 0.05, 20, 20
    weights, offsets = start.copy(), np.zeros(relations)

    def logits(weights: np.ndarray) -> np.ndarray:
        return design @ weights.astype(np.float32) + offsets[sample.relations]

    def cost(weights: np.ndarray) -> float:
        marked = sample.marked(logits(weights))
        likelihood = np.where(sample.is_fact, marked, 1 - marked)
        return float(ridge @ (weights - start) ** 2 / 2 - sample.weight @ np.log(likelihood))

    def derivatives() -> tuple[np.ndarray, np.ndarray]:
        """The gradient of each example's cost by its logit, and the expected Hessian."""
        marked = sample.marked(logits(weights))
        false_share = (1 - (1 + sample.unlabelled) * marked) / (1 - marked)
        weight = sample.weight * false_share
        return weight * (marked - sample.is_fact), weight * false_share * marked * (1 - marked)

    for _ in range(_ROUNDS):
        before, (gradient, hessian) = cost(weights), derivatives()
        weighed = design * np.sqrt(hessian, dtype=np.float32)[:, None]
        gradient = gradient.astype(np.float32) @ design + ridge * (weights - start)
        step = np.linalg.solve(weighed.T @ weighed + np.diag(ridge), gradient)
        while cost(weights - step) > before and np.abs(step).max() > 1e-6:
            step /= 2
        weights -= step
        gradient, hessian = (np.bincount(sample.relations, part, relations) for part in derivatives())
        offsets -= ((gradient + _RELATION_RIDGE * offsets) / (hessian + _RELATION_RIDGE)).clip(-1, 1)
        if abs(before - cost(weights)) <= 2e-4 * before:
            break
    return _Regression(weights, offsets, cost(weights))

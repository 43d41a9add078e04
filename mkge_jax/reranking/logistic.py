"""A logistic regression on piecewise linear functions of a few features, with an offset for each relation."""

from typing import NamedTuple

import numpy as np

_KNOTS, _RIDGE, _RELATION_RIDGE, _ROUNDS = (0.03, 0.2, 0.5, 0.8, 0.97), 0.75, 2.0, 25


class Sample(NamedTuple):
    """Weighted examples. The last of the `[n, features]` inputs says whether the pair has a new entity."""

    inputs: np.ndarray
    relations: np.ndarray
    is_fact: np.ndarray
    weight: np.ndarray

    def select(self, rows: np.ndarray) -> "Sample":
        return Sample(*(array[rows] for array in self))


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
        return _probability(self._logits(inputs, relations))

    def _logits(self, inputs: np.ndarray, relations: np.ndarray) -> np.ndarray:
        which = (inputs[:, -1] > 0).astype(int)
        return np.sum(_design(inputs, self.knots) * self.weights[which], axis=1) + self.offsets[which, relations]

    def for_relations(self, relations: int) -> "Curve":
        """The same for a graph that has gained relations."""
        return self._replace(offsets=np.pad(self.offsets, ((0, 0), (0, relations - self.offsets.shape[1]))))

    def held_to(self, sample: Sample) -> "Curve":
        """Shifted for pairs with a new entity, so that it adds up to the facts among those in this sample."""
        own = sample.select(sample.inputs[:, -1] > 0)
        if not own.is_fact.any():
            return self
        logits, facts = self._logits(own.inputs, own.relations), own.weight[own.is_fact].sum()
        shifts = np.linspace(-5, 1, 61)
        expected = np.array([own.weight @ _probability(logits + shift) for shift in shifts])
        weights = self.weights.copy()
        weights[1, 0] += shifts[np.argmin(np.abs(expected - facts))]
        return self._replace(weights=weights)


def _probability(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-logits, 80)))


def _design(inputs: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A constant, the first two features as they are, and for each stretch between two knots a ramp from 0 to 1."""
    ramps = (inputs[:, :, None] - knots[:, :-1]) / np.maximum(np.diff(knots, axis=1), 1e-3)
    return np.hstack(
        [np.ones((len(inputs), 1)), inputs[:, :2], ramps.clip(0, 1).reshape(len(inputs), knots[:, 1:].size)],
        dtype=np.float32,
    )


def fit(sample: Sample, relations: int) -> Curve:
    """With little data, the logit falls back on the sum of the first two features, plus a constant."""
    # Half of the knots follow the facts, since that is where probabilities are worth telling apart.
    facts = sample.inputs[sample.is_fact]
    others = sample.inputs[np.linspace(0, len(sample.inputs) - 1, max(len(facts), 20)).astype(int)]
    knots = np.quantile(np.concatenate([facts, others]), (0, *_KNOTS, 1), axis=0).T.astype(np.float32)
    has_newcomer = sample.inputs[:, -1] > 0
    start = np.zeros(_design(sample.inputs[:1], knots).shape[1])
    start[1:3] = 1
    usual = for_newcomers = _regression(sample.select(~has_newcomer), knots, start, relations)
    if has_newcomer.any():
        for_newcomers = _regression(sample.select(has_newcomer), knots, usual[0], relations)
    weights, offsets = (np.stack(pair).astype(np.float32) for pair in zip(usual, for_newcomers, strict=True))
    return Curve(knots, weights, offsets)


def _regression(sample: Sample, knots: np.ndarray, start: np.ndarray, relations: int) -> tuple[np.ndarray, np.ndarray]:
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
        estimate = _probability(logits(weights))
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

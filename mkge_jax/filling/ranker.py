"""A small network that turns each candidate's features into the chance that it is the cell's value."""

import dataclasses

import numpy as np
from scipy import optimize, special

from mkge_jax.filling.evidence import Candidates

_NEVER = -40
_HIDDEN = 12
_STEPS = 50
_LINEAR_PENALTY, _HIDDEN_PENALTY = 2.0, 8.0


@dataclasses.dataclass(frozen=True)
class Ranker:
    """With `is_single`, the chances of a cell's candidates sum to 1. Otherwise any number of them may be right."""

    parameters: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    is_single: bool

    @classmethod
    def fit(cls, candidates: Candidates, right: np.ndarray, is_single: bool, seed: int) -> "Ranker":
        """`right` is `bool[cells, candidates]`."""
        features = candidates.features
        width = features.shape[2] + 1
        start = np.random.default_rng(seed).normal(size=(width + 1, _HIDDEN + 1)) / np.sqrt(width) / 2
        start[:, 0] = 0
        # Hiding a cell lowers the counts of its own value. A ranker that could prefer low counts would read that.
        lowest = np.full(start.shape, -np.inf)
        lowest[: candidates.support] = lowest[-1] = 0
        start = np.where(lowest == 0, np.abs(start) / 2, start)
        ranker = cls(start, features.mean((0, 1)), features.std((0, 1)) + 1e-2, is_single)
        flat, penalties = ranker._standardised(features), np.array([_LINEAR_PENALTY] + [_HIDDEN_PENALTY] * _HIDDEN)
        if not is_single:
            start[-2, 0] = special.logit((right.sum() + 1) / (right.size + 2))

        def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            weights = parameters.reshape(start.shape).astype(np.float32)
            scores, hidden = _scores(weights, flat)
            scores = np.where(candidates.offered, scores.reshape(right.shape), _NEVER)
            totals = special.logsumexp(scores, 1, keepdims=True) if is_single else np.logaddexp(scores, 0)
            errors = (np.exp(scores - totals) - right).ravel()
            by_unit = 1 - hidden**2
            by_unit[0] = 1
            by_unit *= errors
            outer = np.concatenate([[1], weights[-1, 1:]])
            gradient = np.vstack([flat @ by_unit.T * outer, np.concatenate([[0], hidden[1:] @ errors])])
            value = totals.sum(dtype=float) - scores[right].sum(dtype=float) + (penalties * weights**2).sum() / 2
            return value, (gradient + penalties * weights).ravel()

        found = optimize.minimize(
            loss,
            start.ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(lowest.ravel()),
            options={"maxiter": _STEPS},
        )
        return dataclasses.replace(ranker, parameters=found.x.reshape(start.shape).astype(np.float32))

    def _standardised(self, features: np.ndarray) -> np.ndarray:
        """`[features + 1, cells * candidates]`, with a last row of ones."""
        flat = np.ones((features.shape[2] + 1, features.shape[0] * features.shape[1]), np.float32)
        flat[:-1] = np.clip((features - self.centre) / self.scale, -10, 10).reshape(flat.shape[1], -1).T
        return flat

    def chances(self, candidates: Candidates) -> np.ndarray:
        scores = _scores(self.parameters, self._standardised(candidates.features))[0]
        scores = np.where(candidates.offered, scores.reshape(candidates.offered.shape), _NEVER)
        return special.softmax(scores, 1) if self.is_single else special.expit(scores)


def _scores(weights: np.ndarray, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first unit is linear. The last row of `weights` weighs the others."""
    units = weights[:-1].T @ flat
    np.tanh(units[1:], out=units[1:])
    return units[0] + weights[-1, 1:] @ units[1:], units


def calibrated(chances: np.ndarray, tested: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`chances` after Platt's scaling, which is fitted to the `tested` chances and whether those were `right`."""
    logits, tested_logits = (special.logit(np.clip(own.astype(float), 1e-4, 1 - 1e-4)) for own in (chances, tested))
    targets = np.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def loss(line: np.ndarray) -> float:
        scores = line[0] * tested_logits + line[1]
        return (np.logaddexp(scores, 0) - targets * scores).sum() + (line[0] - 1) ** 2 + line[1] ** 2 / 4

    slope, shift = optimize.minimize(loss, [1.0, 0.0], bounds=[(0, None), (None, None)]).x
    return special.expit(slope * logits + shift)

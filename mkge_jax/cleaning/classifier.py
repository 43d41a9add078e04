"""Small networks that tell planted facts from stated ones. Each leaves out one fold of the stated facts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import special

FOLDS = 3
WRONG_SHARE = 0.05
"""The share of wrong facts that is assumed before any evidence."""
_HIDDEN, _STEPS, _BATCH = 48, 800, 256
_LEARNING_RATE, _DECAY = 0.01, 0.6
Weights = dict[str, Any]


class Examples(NamedTuple):
    """`fold` is -1 for a planted fact."""

    features: np.ndarray
    relation: np.ndarray
    fold: np.ndarray


def _logits(weights: Weights, features: Any, relation: Any) -> Any:
    """It takes JAX's arrays or NumPy's."""
    hidden = (features @ weights["first"] + weights["first_bias"] + weights["relations"][relation]).clip(0)
    hidden = (hidden @ weights["second"] + weights["second_bias"]).clip(0)
    return hidden @ weights["last"] + features @ weights["linear"] + weights["bias"]


@jax.jit
def _fitted(weights: Weights, features: jax.Array, relation: jax.Array, batches: jax.Array) -> Weights:
    """The first quarter of each batch is planted."""
    optimizer = optax.adamw(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS), weight_decay=_DECAY)
    labels = jnp.arange(_BATCH) < _BATCH // 4

    def loss(weights: Weights, rows: jax.Array) -> jax.Array:
        logits = jax.vmap(_logits)(weights, features[rows], relation[rows])
        return optax.sigmoid_binary_cross_entropy(logits, labels).mean()

    def step(state: tuple[Weights, optax.OptState], rows: jax.Array) -> tuple[tuple[Weights, optax.OptState], None]:
        updates, moments = optimizer.update(jax.grad(loss)(state[0], rows), state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), None

    return jax.lax.scan(step, (weights, optimizer.init(weights)), batches)[0][0]


class Classifier:
    """Some stated facts are wrong too. So a second fit sees less of those that the first one doubts."""

    def __init__(self, examples: Examples, relations: int, rng: np.random.Generator):
        self._mean, self._scale = examples.features.mean(0), examples.features.std(0) + 0.05
        width = len(self._mean)
        matrices = {"first": (width, _HIDDEN), "second": (_HIDDEN, _HIDDEN), "last": (_HIDDEN,)}
        zeros = {"first_bias": (_HIDDEN,), "second_bias": (_HIDDEN,), "relations": (relations, _HIDDEN)}
        zeros |= {"linear": (width,), "bias": ()}
        start = {name: rng.normal(0, shape[0] ** -0.5, (FOLDS, *shape)) for name, shape in matrices.items()}
        start |= {name: np.zeros((FOLDS, *shape)) for name, shape in zeros.items()}
        start = {name: own.astype(np.float32) for name, own in start.items()}
        self._fit(start, examples, np.ones(len(examples.fold)), rng)
        self._fit(start, examples, special.expit(-self.log_odds(examples).astype(float)) ** 2 + 1e-9, rng)

    def _fit(
        self, start: Mapping[str, np.ndarray], examples: Examples, trust: np.ndarray, rng: np.random.Generator
    ) -> None:
        def batches(fold: int) -> np.ndarray:
            planted, chances = np.flatnonzero(examples.fold < 0), trust * (examples.fold >= 0) * (examples.fold != fold)
            stated = rng.choice(len(trust), (_STEPS, 3 * _BATCH // 4), p=chances / chances.sum())
            return np.hstack([rng.choice(planted, (_STEPS, _BATCH // 4)), stated])

        rows = np.stack([batches(fold) for fold in range(FOLDS)], 1)
        self._weights = jax.tree.map(
            np.asarray, _fitted(start, self._scaled(examples.features), examples.relation, rows)
        )

    def _scaled(self, features: np.ndarray) -> np.ndarray:
        return ((features - self._mean) / self._scale).clip(-6, 6)

    def log_odds(self, examples: Examples) -> np.ndarray:
        """That each is wrong, by the network of its fold."""
        result = np.zeros(len(examples.fold), np.float32)
        for fold in range(FOLDS):
            rows, weights = examples.fold == fold, {name: own[fold] for name, own in self._weights.items()}
            result[rows] = _logits(weights, self._scaled(examples.features[rows]), examples.relation[rows])
        return result + np.log(3) + special.logit(WRONG_SHARE)

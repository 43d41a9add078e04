"""The learned ranker: a small MLP that corrects each candidate's prior, having seen the whole shortlist.

There is one network for each fold of the validation triples, fitted on the other folds. Answers use their mean.
A validation triple is ranked by the network that never saw it.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax import progress
from mkge_jax.stage_settings import StageSettings

FOLDS = 4
_BATCH, _STEPS_PER_ROUND, _HELD_BATCHES = 32, 100, 48
_LEAST_ROUNDS, _MOST_ROUNDS, _PATIENCE = 5, 32, 2

Weights = dict[str, Any]
"""Each array has a first axis of `FOLDS`, except within the functions for one network."""


class Lists(NamedTuple):
    """Shortlists, as the network reads them.

    Attributes:
        features: `[queries, candidates, features]`.
        prior: `[queries, candidates]`.
        listed: `[queries, candidates]`: which places hold a candidate of the shortlist.
        relation: `[queries]`; `for_head` likewise.
    """

    features: Any
    prior: Any
    listed: Any
    relation: Any
    for_head: Any


class Examples(NamedTuple):
    """For each example: its list, the place of its answer, `[candidates]` places that count as rivals, and its fold."""

    query: Any
    answer: Any
    rivals: Any
    fold: Any


def _logits(weights: Weights, lists: Lists) -> jax.Array:
    x = jnp.clip(
        (lists.features - jax.lax.stop_gradient(weights["centre"])) * jax.lax.stop_gradient(weights["scale"]), -6, 6
    )
    gain, bias = jnp.split(weights["by_role"][lists.relation, lists.for_head.astype(jnp.int32)][:, None], 2, -1)
    hidden = jax.nn.relu((x @ weights["first"]) * (1 + gain) + bias + weights["first_bias"])
    attention = jax.nn.softmax(jnp.where(lists.listed, 0.5 * lists.prior, -1e9), axis=-1)
    overview = jnp.einsum("qc,qch->qh", attention, hidden)
    hidden = jax.nn.relu(
        hidden @ weights["second"] + (overview @ weights["overview"] + weights["second_bias"])[:, None]
    )
    return (1 + weights["prior"]) * 0.7 * lists.prior + hidden @ weights["last"] + x @ weights["linear"]


@jax.jit
def logits(weights: Weights, lists: Lists) -> jax.Array:
    """`[FOLDS, queries, candidates]`."""
    with jax.default_matmul_precision("highest"):
        return jax.lax.map(lambda of_fold: _logits(of_fold, lists), weights)


def for_relations(weights: Weights, relations: int) -> Weights:
    """The same networks for a graph that has gained relations."""
    missing = relations - weights["by_role"].shape[1]
    return weights | {"by_role": np.pad(weights["by_role"], ((0, 0), (0, missing), (0, 0), (0, 0)))}


def _start(rng: np.random.Generator, lists: Lists, relations: int, hidden: tuple[int, int]) -> Weights:
    """A network that gives the prior back."""
    sample = lists.features[:: max(len(lists.prior) // 2000, 1)][lists.listed[:: max(len(lists.prior) // 2000, 1)]]
    width, (first, second) = sample.shape[1], hidden
    spread = sample.std(0, dtype=np.float64)
    weights = {
        "centre": sample.mean(0, dtype=np.float64),
        # A feature that never varied is left out, since nothing can be learned about it.
        "scale": np.where(spread > 1e-4, 1 / np.maximum(spread, 0.1), 0),
        "first": rng.normal(size=(width, first)) / np.sqrt(width),
        "first_bias": np.zeros(first),
        "by_role": np.zeros((relations, 2, 2 * first)),
        "second": rng.normal(size=(first, second)) / np.sqrt(first),
        "overview": np.zeros((first, second)),
        "second_bias": np.zeros(second),
        "last": np.zeros(second),
        "linear": np.zeros(width),
        "prior": np.zeros(()),
    }
    return {name: array.astype(np.float32) for name, array in weights.items()}


def _losses(weights: Weights, lists: Lists, examples: Examples) -> jax.Array:
    scores = _logits(weights, jax.tree.map(lambda array: array[examples.query], lists))
    right = jnp.take_along_axis(scores, examples.answer[:, None], axis=1)[:, 0]
    return jax.nn.logsumexp(jnp.where(examples.rivals, scores, -1e9), axis=1) - right


def _optimizer(settings: StageSettings) -> Any:
    import optax  # Answering does not need it, and it is slow to import.

    def decays(weights: Weights) -> dict[str, bool]:
        return {name: name not in ("centre", "scale") for name in weights}

    return optax.chain(
        optax.clip_by_global_norm(2.0),
        optax.adamw(settings.learning_rate, weight_decay=settings.weight_decay, mask=decays),
    )


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _round(
    settings: StageSettings, state: tuple, lists: Lists, examples: Examples, batches: jax.Array, held: jax.Array
) -> tuple[tuple, jax.Array]:
    """Trains on `[steps, batch]` examples, and gives the averaged weights' loss on the `held` ones."""

    def loss(weights: Weights, rows: jax.Array) -> jax.Array:
        return _losses(weights, lists, jax.tree.map(lambda array: array[rows], examples)).mean()

    def step(state: tuple, rows: jax.Array) -> tuple[tuple, None]:
        weights, moments, average = state
        change, moments = _optimizer(settings).update(jax.grad(loss)(weights, rows), moments, weights)
        weights = jax.tree.map(jnp.add, weights, change)
        average = jax.tree.map(lambda old, new: old + (1 - settings.averaging) * (new - old), average, weights)
        return (weights, moments, average), None

    state, _ = jax.lax.scan(step, state, batches)
    return state, jax.lax.map(functools.partial(loss, state[2]), held).mean()


def fit(
    lists: Lists, examples: Examples, is_simulated: np.ndarray, relations: int, settings: StageSettings, seed: int
) -> list[Weights]:
    """Networks for the examples that are not simulated. If some are, also those networks trained further on all."""
    rng, on_device = np.random.default_rng(seed), jax.device_put((lists, examples))
    held_batches = min(-(-np.sum(~is_simulated) // (FOLDS * _BATCH)), _HELD_BATCHES)

    def rounds_of(start: Weights, fold: int, used: np.ndarray, rounds: int) -> Iterator[tuple[Weights, float]]:
        """After each round, the averaged weights and their loss on the network's own fold."""
        fitted, held = (np.flatnonzero(used & part) for part in (examples.fold != fold, examples.fold == fold))
        held = np.resize(rng.permutation(held), (held_batches, _BATCH))
        draws = rounds * _STEPS_PER_ROUND * _BATCH
        order = np.concatenate([rng.permutation(fitted) for _ in range(-(-draws // len(fitted)))])[:draws]
        state = jax.tree.map(jnp.array, (start, _optimizer(settings).init(start), start))
        for batches in order.reshape(rounds, _STEPS_PER_ROUND, _BATCH):
            state, loss = _round(settings, state, *on_device, batches, held)
            yield jax.tree.map(np.array, state[2]), float(loss)

    def trained(starts: list[Weights], used: np.ndarray, most_rounds: int) -> list[Weights]:
        rounds = settings.epochs * used.sum() * (FOLDS - 1) // (FOLDS * _BATCH * _STEPS_PER_ROUND)
        rounds = int(np.clip(rounds, _LEAST_ROUNDS, most_rounds))
        runs = [rounds_of(start, fold, used, rounds) for fold, start in enumerate(starts)]
        return stopped_early(progress.counted("Fitting the ranker", zip(*runs, strict=True), rounds, "round"))

    sets = [
        trained([_start(rng, lists, relations, settings.hidden) for _ in range(FOLDS)], ~is_simulated, _MOST_ROUNDS)
    ]
    if is_simulated.any():
        sets.append(trained(sets[0], np.ones(len(is_simulated), bool), _LEAST_ROUNDS))
    return [jax.tree.map(lambda *arrays: np.stack(arrays), *networks) for networks in sets]


def stopped_early(rounds: Iterable[Sequence[tuple[Weights, float]]]) -> list[Weights]:
    """Each fold's weights from the round in which the other folds' networks did best on their own folds.

    A network that was picked by its own fold would look better on that fold than it is.
    """
    best, least, stale = [dict[str, Any]()] * FOLDS, np.full(FOLDS, np.inf), np.zeros(FOLDS, int)
    for results in rounds:
        for fold in np.flatnonzero(stale < _PATIENCE).tolist():
            loss = sum(its_loss for other, (_, its_loss) in enumerate(results) if other != fold)
            stale[fold] += 1
            if loss < least[fold]:
                best[fold], least[fold], stale[fold] = results[fold][0], loss, 0
        if stale.min() == _PATIENCE:
            break
    return best

"""Fine-tuning the pre-trained ranker on a graph's own `HeldOutSet`s: validation, and maybe a simulated cold start.

There is one network for each fold of the hidden triples, fitted on the other folds, so that a valid triple can be
ranked by a network that never saw it.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax import hardware, progress
from mkge_jax.graph import triples
from mkge_jax.hardware import Effort
from mkge_jax.reranking import examples, network
from mkge_jax.reranking.held_out import FOLDS, HeldOutSet
from mkge_jax.reranking.network import Examples, Lists, Weights
from mkge_jax.reranking.stage import Reranker
from mkge_jax.stage_settings import StageSettings

_BATCH, _STEPS_PER_ROUND, _HELD_BATCHES = 32, 50, 24
_LARGE_BATCH, _MANY_EXAMPLES = 96, 10_000
"""With so many examples there is more to learn, and it takes steadier steps. Their number stays."""
_LEAST_ROUNDS, _MOST_ROUNDS, _PATIENCE = 4, 48, 3
_SPARSE_SHARE, _MEASURED_LISTS = 0.05, 2000
_SCANNED_PAIRS, _LEAST_TRIPLES = 10**9, 4000
"""Each triple takes a scan over all entities, so a large graph learns from fewer."""


def tuned(start: Reranker, sets: Sequence[HeldOutSet], seed: int) -> Reranker:
    """`start` itself, if there is too little to learn from."""
    settings, parts = sets[0].index.settings, []
    if 2 * sum(len(held_out.hidden) for held_out in sets) < settings.least_examples:
        return start
    most = min(settings.most_triples, max(_SCANNED_PAIRS // sets[0].index.facts.entities, _LEAST_TRIPLES))
    for held_out in sets:
        parts += examples.batches(held_out, start.features, most, _newcomer_weight(held_out))
    lists, asked = examples.joined(parts)
    if np.bincount(asked.fold, minlength=FOLDS).min() < settings.least_examples // (2 * FOLDS):
        return start
    networks = _fit(_with_unknown_features(start.networks, lists), lists, asked, settings, np.random.default_rng(seed))
    return Reranker(start.features, jax.tree.map(lambda *arrays: np.stack(arrays), *networks))


def _newcomer_weight(held_out: HeldOutSet) -> float:
    """How much an example counts whose answer has no stated fact.

    A benchmark lists such an entity only because valid or test names it, which gives away that it is an answer. So
    each counts for no more answers than the entities with the fewest facts have.
    """
    index, is_new, degree = held_out.index, held_out.index.is_new, held_out.index.facts.degree
    if held_out.has_only_newcomers:
        return index.settings.newcomer_weight
    asked = triples.by_role(held_out.hidden, index.facts.relations)
    answers = asked[~is_new[asked[:, 0]], 2]
    is_sparse = ~is_new & (degree <= max(np.quantile(degree[~is_new], _SPARSE_SHARE), 1))
    as_if_sparse = (is_sparse[answers].sum() + 1) / is_sparse.sum() * is_new.sum()
    return min(as_if_sparse / max(is_new[answers].sum(), 1), 1)


def _with_unknown_features(weights: Weights, lists: Lists) -> Weights:
    """Features that pre-training never met, as those of a user's own modality, get their scale from these lists."""
    unknown, stride = weights["scale"][0] == 0, max(len(lists.prior) // _MEASURED_LISTS, 1)
    centre, scale = weights["centre"].copy(), weights["scale"].copy()
    centre[:, unknown], scale[:, unknown] = network.normalisation(
        lists.features[::stride, :, unknown][lists.listed[::stride]]
    )
    return weights | {"centre": centre, "scale": scale}


def _optimizer(settings: StageSettings) -> Any:
    import optax  # Answering does not need it, and it is slow to import.

    return optax.chain(
        optax.clip_by_global_norm(2.0), optax.adamw(settings.learning_rate, weight_decay=settings.weight_decay)
    )


def _round(
    settings: StageSettings, state: tuple, start: Weights, data: tuple, batches: jax.Array, steps: int, held: jax.Array
) -> tuple[tuple, jax.Array]:
    """Takes `steps` of `[steps, batch]` examples, and gives the averaged weights' loss on the `held` ones.

    The state has the weights' distance from `start`, so weight decay draws them back there.
    """
    lists, asked = data

    def loss(distance: Weights, rows: jax.Array) -> jax.Array:
        chosen = jax.tree.map(lambda array: array[rows], asked)
        return network.loss(jax.tree.map(jnp.add, start, distance), *network.sampled(lists, chosen, jnp.roll(rows, 1)))

    def step(number: jax.Array, state: tuple) -> tuple:
        distance, moments, average = state
        change, moments = _optimizer(settings).update(jax.grad(loss)(distance, batches[number]), moments, distance)
        distance = jax.tree.map(jnp.add, distance, change)
        average = jax.tree.map(lambda old, new: old + (1 - settings.averaging) * (new - old), average, distance)
        return distance, moments, average

    state = jax.lax.fori_loop(0, steps, step, state)
    return state, jax.lax.map(functools.partial(loss, state[2]), held).mean()


def _fit(
    starts: Weights, lists: Lists, asked: Examples, settings: StageSettings, rng: np.random.Generator
) -> list[Weights]:
    count, data = len(asked.fold), jax.device_put((lists, asked))
    batch = _LARGE_BATCH if count >= _MANY_EXAMPLES else _BATCH
    held_batches = min(-(-count // (FOLDS * batch)), _HELD_BATCHES)
    rounds = settings.epochs * count * (FOLDS - 1) // (FOLDS * _BATCH * _STEPS_PER_ROUND)
    rounds = 1 + int(np.clip(rounds, _LEAST_ROUNDS, _MOST_ROUNDS))
    zeros = {name: np.zeros_like(array[0]) for name, array in starts.items()}
    moments = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(_optimizer(settings).init, zeros)
    )

    one_round = hardware.compiled(_round, Effort.MODEST, static_argnums=0, donate_argnums=1)

    def rounds_of(fold: int) -> Iterator[tuple[Weights, float]]:
        """Before the first round and after each, the averaged weights and their loss on the network's own fold."""
        start = {name: array[fold] for name, array in starts.items()}
        fitted, held = np.flatnonzero(asked.fold != fold), np.flatnonzero(asked.fold == fold)
        held, draws = np.resize(rng.permutation(held), (held_batches, batch)), rounds * _STEPS_PER_ROUND * batch
        order = np.concatenate([rng.permutation(fitted) for _ in range(-(-draws // len(fitted)))])[:draws]
        state = jax.tree.map(lambda array: jax.device_put(array, may_alias=False), (zeros, moments, zeros))
        for number, batches in enumerate(order.reshape(rounds, _STEPS_PER_ROUND, batch)):
            state, loss = one_round(settings, state, start, data, batches, _STEPS_PER_ROUND * bool(number), held)
            yield jax.tree.map(lambda first, distance: first + np.asarray(distance), start, state[2]), float(loss)

    runs = zip(*map(rounds_of, range(FOLDS)), strict=True)
    return stopped_early(progress.counted("Fine-tuning the ranker", runs, rounds, "round"))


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

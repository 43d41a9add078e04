"""Pre-training the ranker on the lessons' hidden triples."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from corpus import Lesson

from mkge_jax import parallel
from mkge_jax.reranking import examples, features, network, shipped
from mkge_jax.reranking.held_out import FOLDS, HeldOutSet
from mkge_jax.reranking.network import Examples, Lists, Weights

_TRIPLES, _TRIPLES_OF_A_CATALOGUE = 1500, 250
_HIDDEN, _BATCH, _EPOCHS, _LEARNING_RATE, _WEIGHT_DECAY = (64, 32), 64, 5, 4e-3, 0.05
_GROUPS = {
    "vectors": ("vectors", "fused"),
    "text": ("text", "mention", " to name", "name to "),
    "pictures": ("image",),
    "numbers": ("numbers",),
    "structure": ("link", "paths", "shared facts"),
}
"""By what occurs in their features' names."""
_MASKED = 0.05
"""How often a list goes without a group, beside the lessons that lack it altogether."""
_TELLS_PRESENCE = ("vectors: present", "has text", "has image", "numbers: count")


def described(lesson: Lesson, held_out: HeldOutSet, names: Sequence[str]) -> examples.Batch:
    """With NaN for the features that the lesson lacks."""
    own = list(features.declared(held_out.index))
    most = _TRIPLES_OF_A_CATALOGUE if lesson.source.startswith("catalogue") else _TRIPLES
    lists, asked = examples.joined(examples.batches(held_out, own, most, held_out.index.settings.newcomer_weight))
    # A graph with fewer entities than places has shorter lists.
    places = held_out.index.settings.shortlist + 1 - lists.prior.shape[1]
    lists, rivals = jax.tree.map(
        lambda array: np.pad(array, [(0, places * (axis == 1)) for axis in range(array.ndim)]), (lists, asked.rivals)
    )
    wide = np.full((*lists.prior.shape, len(names)), np.nan, np.float16)
    wide[..., [names.index(name) for name in own]] = lists.features
    return lists._replace(features=wide, relation=np.zeros_like(lists.relation)), asked._replace(rivals=rivals)


def _start(names: Sequence[str], lists: Lists, rng: np.random.Generator) -> Weights:
    """An absent feature is read as its centre. For one that tells whether a group is there, that is 0."""
    weights = {name: array[0] for name, array in network.blank(len(names), *_HIDDEN).items()}
    sample = lists.features[::20][lists.listed[::20]]
    weights["centre"], weights["scale"] = network.normalisation(sample)
    is_flag = np.array([any(mark in name for mark in _TELLS_PRESENCE) for name in names])
    weights["centre"][is_flag], weights["scale"][is_flag] = 0, 1
    for name in ("first", "second"):
        weights[name] = (rng.normal(size=weights[name].shape) / np.sqrt(len(weights[name]))).astype(np.float32)
    return weights


def trained(names: Sequence[str], lists: Lists, asked: Examples, seed: int) -> Weights:
    rng, rounds = np.random.default_rng(seed), _EPOCHS * len(asked.query) // (100 * _BATCH)
    weights = _start(names, lists, rng)
    fixed = {"centre": weights.pop("centre"), "scale": weights.pop("scale"), "by_role": weights.pop("by_role")}
    no_role = {"by_role": jnp.zeros((1, *fixed["by_role"].shape[1:]))}
    in_group = np.array([[any(mark in name for mark in marks) for name in names] for marks in _GROUPS.values()])
    rate = optax.warmup_cosine_decay_schedule(0, _LEARNING_RATE, 100, 100 * rounds)
    optimizer = optax.chain(optax.clip_by_global_norm(2.0), optax.adamw(rate, weight_decay=_WEIGHT_DECAY))

    def step(data: tuple, state: tuple, batch: tuple) -> tuple[tuple, jax.Array]:
        (weights, moments), (rows, is_masked) = state, batch
        chosen = jax.tree.map(lambda array: array[rows], data[1])
        own = jax.tree.map(lambda array: array[chosen.query], data[0])
        is_absent = jnp.isnan(own.features) | (is_masked[..., None] & in_group).any(1)[:, None]
        own = own._replace(features=jnp.where(is_absent, fixed["centre"], own.features))
        loss, gradient = jax.value_and_grad(lambda w: network.loss(w | fixed | no_role, own, chosen))(weights)
        change, moments = optimizer.update(gradient, moments, weights)
        return (optax.apply_updates(weights, change), moments), loss

    run = jax.jit(lambda data, state, batches: jax.lax.scan(functools.partial(step, data), state, batches))
    order = np.concatenate([rng.permutation(len(asked.query)) for _ in range(_EPOCHS)])[: rounds * 100 * _BATCH]
    data, state = jax.device_put((lists, asked)), (weights, optimizer.init(weights))
    for number, rows in enumerate(order.reshape(rounds, 100, _BATCH)):
        state, losses = run(data, state, (rows, rng.random((*rows.shape, len(_GROUPS))) < _MASKED))
        if number % 10 == 0:
            print(f"Step {100 * number:,} of {100 * rounds:,}: loss {losses.mean():.3f}", flush=True)
    return {name: np.asarray(array)[None] for name, array in (state[0] | fixed).items()}


def write(names: list[str], lists: Lists, asked: Examples) -> None:
    """A network for each fold of fine-tuning. They differ by their seeds, so their mean is better than any."""
    shipped.write("ranker", names, parallel.joined(trained(names, lists, asked, seed) for seed in range(FOLDS)))


def fit(lessons: Sequence[Lesson], sets: Sequence[HeldOutSet]) -> None:
    names = sorted({name for held_out in sets for name in features.declared(held_out.index)})
    parts = [described(lesson, held_out, names) for lesson, held_out in zip(lessons, sets, strict=True)]
    write(names, *examples.joined(parts))

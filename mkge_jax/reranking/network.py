"""The ranker: a small MLP that corrects each candidate's prior, having seen the whole shortlist.

It has two outputs, of which the second is for a pair with a new entity. Answers use the mean of a few such networks.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Weights = dict[str, Any]
"""Each array has a first axis for the networks, except within the functions for one network."""

PRIOR_WEIGHT = 0.7
_BEST, _STRIDE = 16, 6
BY_FEATURE = ("centre", "scale", "first", "linear")
"""The weights that have a row for each feature."""


class Lists(NamedTuple):
    """Shortlists, as the network reads them.

    Attributes:
        features: `[queries, candidates, features]`.
        prior: `[queries, candidates]`; `is_new` likewise.
        listed: `[queries, candidates]`: whether a place holds a candidate of the shortlist, or in a `sampled` list for
            how many it stands.
        relation: `[queries]`; `for_head` and `anchor_is_new` likewise.
    """

    features: Any
    prior: Any
    listed: Any
    is_new: Any
    anchor_is_new: Any
    relation: Any
    for_head: Any


class Examples(NamedTuple):
    """For each: its list, the place of its answer, `[candidates]` places that are its rivals, its weight and fold."""

    query: Any
    answer: Any
    rivals: Any
    weight: Any
    fold: Any


def _counted(logits: jax.Array, times: jax.Array) -> jax.Array:
    """Logits that count so many times in a softmax."""
    return jnp.where(times > 0, logits + jnp.log(jnp.maximum(times, 1).astype(logits.dtype)), -1e9)


def _outputs(weights: Weights, lists: Lists) -> jax.Array:
    """`[queries, candidates, 2]`."""
    centre, scale = jax.lax.stop_gradient((weights["centre"], weights["scale"]))
    x = jnp.clip((lists.features - centre) * scale, -6, 6)
    gain, bias = jnp.split(weights["by_role"][lists.relation, lists.for_head.astype(jnp.int32)][:, None], 2, -1)
    hidden, linear = jnp.split(x @ jnp.hstack([weights["first"], weights["linear"]]), [gain.shape[-1]], -1)
    hidden = jax.nn.relu(hidden * (1 + gain) + bias + weights["first_bias"])
    attention = jax.nn.softmax(_counted(0.5 * lists.prior, lists.listed), axis=-1)
    overview = jnp.einsum("qc,qch->qh", attention, hidden)
    hidden = jax.nn.relu(
        hidden @ weights["second"] + (overview @ weights["overview"] + weights["second_bias"])[:, None]
    )
    return (1 + weights["prior"]) * PRIOR_WEIGHT * lists.prior[..., None] + hidden @ weights["last"] + linear


def _logits(outputs: jax.Array, lists: Lists) -> jax.Array:
    """The two outputs are made to agree on the total of the candidates that have facts."""
    with_facts = (lists.listed * ~lists.is_new)[..., None]
    totals = jax.nn.logsumexp(_counted(outputs, with_facts), axis=1, keepdims=True)
    shifted = outputs[..., 1] + (totals[..., 0] - totals[..., 1])
    return jnp.where(lists.is_new | lists.anchor_is_new[:, None], shifted, outputs[..., 0])


def logits(weights: Weights, lists: Lists, shares: jax.Array) -> jax.Array:
    """`[queries, candidates]`. `shares` is `[networks, queries]`: how much each network counts for each query."""
    with jax.default_matmul_precision("highest"):
        by_network = jax.lax.map(lambda one: _outputs(one, lists), weights)
    return _logits(jnp.sum(by_network * shares[..., None, None], 0), lists)


def loss(weights: Weights, lists: Lists, examples: Examples) -> jax.Array:
    """For one network, with a list for each example."""
    scores = _logits(_outputs(weights, lists), lists)
    right = jnp.take_along_axis(scores, examples.answer[:, None], axis=1)[:, 0]
    return jnp.mean(examples.weight * (jax.nn.logsumexp(_counted(scores, examples.rivals), axis=1) - right))


def sampled(lists: Lists, examples: Examples, turn: jax.Array) -> tuple[Lists, Examples]:
    """A short list for each example, on which `loss` is about the same.

    It has the best candidates, every few of the others, and last the answer.

    Args:
        turn: for each example, a number that decides which of the others.
    """
    places = lists.prior.shape[1]
    best, others = np.arange(min(_BEST, places)), np.arange(_BEST, places - 1, _STRIDE)
    answer = examples.answer[:, None]
    place = jnp.hstack([jnp.broadcast_to(best, (len(answer), len(best))), others + turn[:, None] % _STRIDE, answer])
    usual = np.concatenate([np.ones(len(best)), np.full(len(others), _STRIDE), [1]]).astype(np.float32)
    times = jnp.where((place == answer) | (place >= places), 0, usual).at[:, -1].set(1)

    def at_places(array: jax.Array) -> jax.Array:
        return array.at[examples.query[:, None], place].get(mode="clip")

    short = Lists(*(at_places(array) if array.ndim > 1 else array[examples.query] for array in lists))
    rivals = jnp.take_along_axis(examples.rivals, place, axis=1, mode="clip") * times
    last = jnp.full_like(examples.answer, place.shape[1] - 1)
    return short._replace(listed=short.listed * times), examples._replace(answer=last, rivals=rivals)


def blank(features: int, first: int, second: int) -> Weights:
    """One network, all zeros, which gives the prior back. It has no weights for any relation."""
    shapes = {
        "centre": (features,),
        "scale": (features,),
        "first": (features, first),
        "first_bias": (first,),
        "by_role": (0, 2, 2 * first),
        "second": (first, second),
        "overview": (first, second),
        "second_bias": (second,),
        "last": (second, 2),
        "linear": (features, 2),
        "prior": (2,),
    }
    return {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}


def normalisation(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and scale for `[n, features]`, where NaN is absent. A feature that never varied is left out."""
    spread = np.nanstd(sample, 0, dtype=np.float64)
    scale = np.where(spread > 1e-4, 1 / np.maximum(spread, 0.1), 0)
    return np.asarray(np.nanmean(sample, 0, dtype=np.float64), np.float32), scale.astype(np.float32)

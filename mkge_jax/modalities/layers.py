"""The Flax layers of the modalities. Flax is slow to import, so only training and new entities import this."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax import sharding
from mkge_jax.embedding import products


class Packed(NamedTuple):
    """Descriptions laid end to end, so that no work goes to padding.

    Attributes:
        words: the word id at each place, 0 where unused.
        owner: the description at each place.
        position: each place's position in its description.
        lengths: the words of each description.
    """

    words: jax.Array
    owner: jax.Array
    position: jax.Array
    lengths: jax.Array


def pack(tokens: jax.Array, places: int) -> Packed:
    """Packs `[descriptions, length]` ids, padded at the end with 0. Words beyond `places` are cut."""
    if places == tokens.size:  # There is room for the padding too.
        owner, position = jnp.indices(tokens.shape).reshape(2, -1)
        return Packed(tokens.ravel(), owner, position, (tokens > 0).sum(1))
    ends = jnp.minimum(jnp.cumsum((tokens > 0).sum(1)), places)
    lengths = jnp.diff(ends, prepend=0)
    ending_here = jnp.zeros(places, jnp.int32).at[ends[:-1]].add(1, mode="drop")
    owner = jnp.cumsum(ending_here)
    position = jnp.arange(places) - (ends - lengths)[owner]
    words = jnp.where(position < lengths[owner], tokens.at[owner, position].get(mode="clip"), 0)
    return Packed(words, owner, position, lengths)


class TextCNN(nn.Module):
    """Word vectors to `[descriptions, dim]`, zero for a description with no words.

    `vectors` has a row for each place, or, where that is fewer, for each word: then `by_word` is set.

    The window sizes share `dim` between them. A description shorter than a window is extended with zeros;
    any other window that overhangs its description is left out of the maximum.
    """

    dim: int
    windows: tuple[int, ...]

    @nn.compact
    def __call__(self, vectors: jax.Array, packed: Packed, by_word: bool = False) -> jax.Array:
        rows = packed.words if by_word else jnp.arange(len(packed.words))
        remaining, pooled = packed.lengths[packed.owner] - packed.position, []
        for number, filters in enumerate(map(len, np.array_split(range(self.dim), len(self.windows)))):
            size = self.windows[number]
            kernel = self.param(f"kernel{number}", nn.initializers.lecun_normal(), (size, vectors.shape[-1], filters))
            bias = self.param(f"bias{number}", nn.initializers.zeros, (filters,))
            # What each row of `vectors` adds to a window, at each offset in it: [rows · size, filters].
            terms = (vectors @ jnp.hstack(list(kernel))).reshape(-1, filters)
            parts = [jnp.where(remaining > k, jnp.roll(rows, -k) * size + k, len(terms)) for k in range(size)]
            is_counted = (remaining >= size) | ((packed.position == 0) & (remaining > 0))
            pooled.append(_best_windows(terms, parts, is_counted, packed) + bias)
        # tanh rises, so it can follow the maximum and run once for each description.
        return jnp.where(packed.lengths[:, None] > 0, jnp.tanh(jnp.concatenate(pooled, axis=1)), 0)


def _window_sums(terms: jax.Array, parts: list[jax.Array], is_counted: jax.Array) -> jax.Array:
    sums = sum(jnp.where(part[:, None] < len(terms), terms.at[part].get(**sharding.READ), 0) for part in parts)
    return jnp.where(is_counted[:, None], sums, -jnp.inf)


@jax.custom_jvp
def _best_windows(terms: jax.Array, parts: list[jax.Array], is_counted: jax.Array, packed: Packed) -> jax.Array:
    """`[descriptions, filters]`: the highest sum of a window's terms.

    Args:
        parts: for each offset in a window, and the window at each place, a row of `terms`, or one past them for none.
    """
    sums = _window_sums(terms, parts, is_counted)
    return jax.ops.segment_max(sums, packed.owner, len(packed.lengths), indices_are_sorted=True)


@_best_windows.defjvp
def _through_the_winners(arguments: tuple, changes: tuple) -> tuple[jax.Array, jax.Array]:
    """The gradient goes straight to the terms of the first best window, and needs no array over all windows."""
    (terms, parts, is_counted, packed), best = arguments, _best_windows(*arguments)
    is_beaten = _window_sums(terms, parts, is_counted) < best.at[packed.owner].get(**sharding.READ)
    places = jnp.where(is_beaten, len(is_counted) - 1, jnp.arange(len(is_counted))[:, None])
    first = jax.ops.segment_min(places, packed.owner, len(best), indices_are_sorted=True)
    filters = terms.shape[1]
    cells = jnp.stack([part.at[first].get(**sharding.READ) * filters + jnp.arange(filters) for part in parts])
    return best, changes[0].ravel().at[cells].get(mode="fill", fill_value=0, wrap_negative_indices=False).sum(0)


class Projection(nn.Module):
    """Standardised features through a matrix, and through an MLP if `hidden` is not 0."""

    dim: int
    hidden: int
    in_bfloat16: bool | None = None

    @nn.compact
    def __call__(self, features: jax.Array, keep: jax.Array | float = 1.0) -> jax.Array:
        centre = self.param("centre", nn.initializers.zeros, features.shape[-1:])
        scale = self.param("scale", nn.initializers.ones, ())
        x = (features - jax.lax.stop_gradient(centre)) * jax.lax.stop_gradient(scale) * keep

        def in_training(rows: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
            return products.matmul(rows, kernel, bool(self.in_bfloat16))

        dense = functools.partial(nn.Dense, dot_general=None if self.in_bfloat16 is None else in_training)
        y = dense(self.dim, use_bias=False, name="matrix")(x)
        if self.hidden:
            y += dense(self.dim, use_bias=False, name="outer")(nn.relu(dense(self.hidden, name="inner")(x)))
        return 0.1 * y

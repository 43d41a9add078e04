"""The Flax layers of the modalities. Flax is slow to import, so only training and new entities import this."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.embedding import bfloat16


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
    ends = jnp.minimum(jnp.cumsum((tokens > 0).sum(1)), places)
    lengths = jnp.diff(ends, prepend=0)
    owner = jnp.minimum(jnp.searchsorted(ends, jnp.arange(places), "right", method="scan_unrolled"), len(tokens) - 1)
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
        remaining = (packed.lengths[packed.owner] - packed.position)[:, None]
        starts = (packed.position == 0)[:, None] & (remaining > 0)
        pooled = []
        for number, filters in enumerate(map(len, np.array_split(range(self.dim), len(self.windows)))):
            size = self.windows[number]
            shape = (size, vectors.shape[-1], filters)
            kernel = self.param(f"kernel{number}", nn.initializers.lecun_normal(), shape)
            bias = self.param(f"bias{number}", nn.initializers.zeros, (filters,))
            sums = jnp.zeros(())
            for k in range(size):
                product = vectors @ kernel[k]
                ahead = product.at[jnp.roll(packed.words, -k)].get(mode="clip") if by_word else jnp.roll(product, -k, 0)
                sums += jnp.where(remaining > k, ahead, 0)
            sums = jnp.where(starts | (remaining >= size), sums, -jnp.inf)
            pooled.append(_segment_max(sums, packed.owner, len(packed.lengths)) + bias)
        # tanh rises, so it can follow the maximum and run once for each description.
        return jnp.where(packed.lengths[:, None] > 0, jnp.tanh(jnp.concatenate(pooled, axis=1)), 0)


def _segment_max(values: jax.Array, owner: jax.Array, count: int) -> jax.Array:
    """Finds the winning places and then reads them, which has a far cheaper gradient than `segment_max`."""
    fixed = jax.lax.stop_gradient(values)
    top = jax.ops.segment_max(fixed, owner, count, indices_are_sorted=True)
    places = jnp.where(fixed < top[owner], len(values) - 1, jnp.arange(len(values))[:, None])
    first = jax.ops.segment_min(places, owner, count, indices_are_sorted=True)
    return jnp.take_along_axis(values, first, axis=0, mode="clip")


def _quick_product(rows: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    return bfloat16.matmul(rows, kernel)


class Projection(nn.Module):
    """Standardised features through a matrix, and through an MLP if `hidden` is not 0."""

    dim: int
    hidden: int
    in_bfloat16: bool = False

    @nn.compact
    def __call__(self, features: jax.Array, keep: jax.Array | float = 1.0) -> jax.Array:
        centre = self.param("centre", nn.initializers.zeros, features.shape[-1:])
        scale = self.param("scale", nn.initializers.ones, ())
        x = (features - jax.lax.stop_gradient(centre)) * jax.lax.stop_gradient(scale) * keep
        dense = functools.partial(nn.Dense, dot_general=_quick_product if self.in_bfloat16 else None)
        y = dense(self.dim, use_bias=False, name="matrix")(x)
        if self.hidden:
            y += dense(self.dim, use_bias=False, name="outer")(nn.relu(dense(self.hidden, name="inner")(x)))
        return 0.1 * y

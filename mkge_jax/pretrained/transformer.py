"""The transformer that DINOv2, SigLIP and the BERT family share.

Matrices keep PyTorch's layout, `[outputs, inputs]`, so loading transposes nothing. Their dtype, float32 or bfloat16,
is that of the products. Sums, norms and everything between the products are float32 either way.
"""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def precision(dtype: DTypeLike) -> str:
    """GPUs and TPUs round the factors of a float32 product unless they are told not to."""
    return "highest" if dtype == jnp.float32 else "default"


def product(subscripts: str, left: jax.Array, right: jax.Array, dtype: DTypeLike) -> jax.Array:
    """An einsum whose factors are rounded to `dtype`, and whose sums are float32."""
    left, right = left.astype(dtype), right.astype(dtype)
    return jnp.einsum(subscripts, left, right, precision=precision(dtype), preferred_element_type=jnp.float32)


class Linear(nn.Module):
    """A dense layer that multiplies in the dtype of its weight."""

    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        weight = self.param("weight", nn.initializers.zeros, (self.outputs, x.shape[-1]))
        bias = self.param("bias", nn.initializers.zeros, (self.outputs,))
        rows = x.reshape(-1, x.shape[-1])
        # For a single row, XLA on a CPU would first widen all of a bfloat16 weight, which is slower than a second row.
        padded = jnp.pad(rows, [(0, 1), (0, 0)]) if len(rows) == 1 else rows
        result = product("ri,oi->ro", padded, weight, weight.dtype)[: len(rows)] + bias
        return result.reshape(*x.shape[:-1], self.outputs)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The sizes of a transformer, and the ways in which the families differ.

    Attributes:
        hidden: the width inside each MLP.
        norm_first: whether a block normalises before attention and the MLP, or after them as BERT does.
        tanh_gelu: whether the model was trained with GELU's tanh approximation.
    """

    width: int
    depth: int
    heads: int
    hidden: int
    epsilon: float
    norm_first: bool
    tanh_gelu: bool = False


# The functions from here to `blocks` add their layers to the module that calls them.


def norm(x: jax.Array, layout: Layout, name: str) -> jax.Array:
    return nn.LayerNorm(layout.epsilon, use_fast_variance=False, name=name)(x)


def attention(asking: jax.Array, x: jax.Array, bias: jax.Array | None, layout: Layout) -> jax.Array:
    """What the tokens `asking`, `[batch, queries, width]`, draw from the tokens `x`, `[batch, keys, width]`."""
    layers = {name: Linear(layout.width, name=name) for name in ("query", "key", "value", "output")}

    def by_head(tokens: jax.Array) -> jax.Array:
        return tokens.reshape(*tokens.shape[:2], layout.heads, -1).swapaxes(1, 2)  # [batch, heads, tokens, size]

    query, key, value = by_head(layers["query"](asking)), by_head(layers["key"](x)), by_head(layers["value"](x))
    scores = product("bhqd,bhkd->bhqk", query / math.sqrt(query.shape[-1]), key, jnp.float32)
    weights = nn.softmax(scores if bias is None else scores + bias)
    drawn = product("bhqk,bhkd->bhqd", weights, value, jnp.float32)
    return layers["output"](drawn.swapaxes(1, 2).reshape(asking.shape))


def mlp(x: jax.Array, layout: Layout) -> jax.Array:
    x = Linear(layout.hidden, name="expand")(x)
    # `nn.gelu` computes its exact form with erfc, which takes twice as long as erf.
    x = nn.gelu(x, approximate=True) if layout.tanh_gelu else x * (1 + jax.lax.erf(x / math.sqrt(2))) / 2
    return Linear(layout.width, name="contract")(x)


def blocks(x: jax.Array, bias: jax.Array | None, layout: Layout, only: int | None = None) -> jax.Array:
    """`x` after all blocks. With `only`, the result is that one token's, and the last block skips the others.

    A `scan` would compile a little sooner, but on a CPU it widens its stacked bfloat16 weights in every call.
    """
    for number in range(layout.depth):
        is_last = number == layout.depth - 1
        x = Block(layout, only if is_last else None, name=f"block{number}")(x, bias)
    return x


class Block(nn.Module):
    """Attention and an MLP over `[batch, tokens, width]`. With `only`, the result holds that one token."""

    layout: Layout
    only: int | None = None

    @nn.compact
    def __call__(self, x: jax.Array, bias: jax.Array | None) -> jax.Array:
        layout = self.layout
        wanted = slice(None) if self.only is None else slice(self.only, self.only + 1)
        if layout.norm_first:
            normed = norm(x, layout, "norm1")
            x = x[:, wanted] + attention(normed[:, wanted], normed, bias, layout)
            return x + mlp(norm(x, layout, "norm2"), layout)
        x = norm(x[:, wanted] + attention(x[:, wanted], x, bias, layout), layout, "norm1")
        return norm(x + mlp(x, layout), layout, "norm2")


def patches(pixels: jax.Array, side: int) -> jax.Array:
    """Square pictures cut into `[batch, patches, side * side * 3]`. A margin narrower than a patch is dropped."""
    batch, grid = len(pixels), pixels.shape[1] // side
    pixels = pixels[:, : grid * side, : grid * side]
    return pixels.reshape(batch, grid, side, grid, -1).swapaxes(2, 3).reshape(batch, grid**2, -1)

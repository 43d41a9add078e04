"""The large matrix products of training, in float32 or with factors rounded to bfloat16. Ranking never uses them."""

import functools

import jax
import jax.numpy as jnp

from mkge_jax import hardware
from mkge_jax.settings import StepSettings

_LEAST_DIM = 64
_Pair = tuple[jax.Array, jax.Array]


def uses_bfloat16(settings: StepSettings) -> bool:
    """`auto` takes it where it pays: under the softmax, for vectors that are not tiny, on hardware that has it."""
    if settings.precision != "auto":
        return settings.precision == "bfloat16"
    return settings.loss == "softmax" and settings.dim >= _LEAST_DIM and hardware.fast_bfloat16()


def paired(left: jax.Array, right: jax.Array, in_bfloat16: bool) -> jax.Array:
    """The inner products of rows, with the value that `matmul` would give them and float32's gradient."""
    exact = jnp.sum(left * right, -1)
    if not in_bfloat16:
        return exact
    return exact + jax.lax.stop_gradient(jnp.sum(_rounded(left) * _rounded(right), -1) - exact)


def _rounded(x: jax.Array) -> jax.Array:
    """To the nearest even, by the bits, since XLA drops a cast there and back."""
    bits = jax.lax.bitcast_convert_type(x, jnp.uint32)
    return jax.lax.bitcast_convert_type((bits + 0x7FFF + ((bits >> 16) & 1)) & jnp.uint32(0xFFFF0000), jnp.float32)


def _as_factor(x: jax.Array, in_bfloat16: bool) -> jax.Array:
    return x.astype(jnp.bfloat16) if in_bfloat16 else x


def _product(left: jax.Array, right: jax.Array, in_bfloat16: bool, transposed: bool = False) -> jax.Array:
    return jnp.einsum(
        "ik,jk->ij" if transposed else "ik,kj->ij",
        _as_factor(left, in_bfloat16),
        _as_factor(right, in_bfloat16),
        precision="default" if in_bfloat16 else "highest",
        preferred_element_type=jnp.float32,
    )


def _transposed(x: jax.Array) -> jax.Array:
    return hardware.written_out(x.T[None])[0]


def _over_rows(left: jax.Array, right: jax.Array, in_bfloat16: bool) -> jax.Array:
    """`left.T @ right`, with the narrower factor's transpose written out.

    On a CPU, XLA gives a product whose left factor is transposed to a slower library, and in float32 only.
    """
    if left.shape[1] > 2 * right.shape[1]:
        return _transposed(hardware.written_out(_over_rows(right, left, in_bfloat16)[None])[0])
    return _product(_transposed(_as_factor(left, in_bfloat16)), right, in_bfloat16)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def matmul(left: jax.Array, right: jax.Array, in_bfloat16: bool, transposed: bool = False) -> jax.Array:
    """`left @ right`, or `left @ right.T`, with sums in float32. The gradient's products are of the same kind."""
    return _product(left, right, in_bfloat16, transposed)


def _forward(left: jax.Array, right: jax.Array, in_bfloat16: bool, transposed: bool) -> tuple[jax.Array, _Pair]:
    return matmul(left, right, in_bfloat16, transposed), (left, right)


def _backward(in_bfloat16: bool, transposed: bool, factors: _Pair, cotangent: jax.Array) -> _Pair:
    left, right = factors
    for_right = _over_rows(cotangent, left, in_bfloat16) if transposed else _over_rows(left, cotangent, in_bfloat16)
    return _product(cotangent, right, in_bfloat16, not transposed), for_right


matmul.defvjp(_forward, _backward)

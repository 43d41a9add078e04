"""Products for training whose factors are rounded to bfloat16 and whose sums are float32. Ranking never uses them."""

import functools

import jax
import jax.numpy as jnp

from mkge_jax import hardware
from mkge_jax.settings import StepSettings

_LEAST_DIM = 64


def is_used(settings: StepSettings) -> bool:
    """`auto` takes it where it pays: under the softmax, for vectors that are not tiny, on hardware that has it."""
    if settings.precision != "auto":
        return settings.precision == "bfloat16"
    return settings.loss == "softmax" and settings.dim >= _LEAST_DIM and hardware.fast_bfloat16()


def paired(left: jax.Array, right: jax.Array) -> jax.Array:
    """The inner products of rows, with the value that `matmul` would give them and float32's gradient."""
    exact = jnp.sum(left * right, -1)
    return exact + jax.lax.stop_gradient(jnp.sum(_rounded(left) * _rounded(right), -1) - exact)


def _rounded(x: jax.Array) -> jax.Array:
    """To the nearest even, by the bits, since XLA drops a cast there and back."""
    bits = jax.lax.bitcast_convert_type(x, jnp.uint32)
    return jax.lax.bitcast_convert_type((bits + 0x7FFF + ((bits >> 16) & 1)) & jnp.uint32(0xFFFF0000), jnp.float32)


def _product(left: jax.Array, right: jax.Array, transposed: bool = False) -> jax.Array:
    factors = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.einsum("ik,jk->ij" if transposed else "ik,kj->ij", *factors, preferred_element_type=jnp.float32)


def _over_rows(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left.T @ right`. On a CPU that would be float32 after all, unless XLA has to write `left.T` out."""
    return _product(hardware.written_out(left.astype(jnp.bfloat16).T[None])[0], right)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(left: jax.Array, right: jax.Array, transposed: bool = False) -> jax.Array:
    """`left @ right`, or `left @ right.T`. Left to itself, the gradient's products would be float32 again."""
    return _product(left, right, transposed)


def _forward(left: jax.Array, right: jax.Array, transposed: bool) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return matmul(left, right, transposed), (left, right)


def _backward(
    transposed: bool, factors: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    left, right = factors
    if transposed:
        return _product(cotangent, right), _over_rows(cotangent, left)
    return _product(cotangent, right, True), _over_rows(left, cotangent)


matmul.defvjp(_forward, _backward)

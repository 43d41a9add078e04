"""Keys for `jax.random` whose numbers come from a short hash, SplitMix with 32 bits.

On a CPU each use of JAX's default, Threefry, is a loop of its own, which is slow to compile and stores several arrays
as large as its result. A hash fuses with whatever reads it. The numbers are the same on any devices.
"""

import math
from typing import Any

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np

_GOLDEN = 0x9E3779B1


def _mixed(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a permutation of `uint32` in which each bit of `x` affects all others."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ x >> shift) * np.uint32(factor)
    return x ^ x >> 16


def _fold_in(state: jax.Array, number: jax.Array) -> jax.Array:
    return _mixed(state ^ _mixed(number.astype(jnp.uint32) + np.uint32(_GOLDEN)))


def _bits(state: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    if width == 64:
        low, high = _bits(state, 32, (2, *shape)).astype(jnp.uint64)
        return low | high << 32
    counter = state[0]
    for axis in range(len(shape)):
        stride = np.uint32(math.prod(shape[axis + 1 :]) * _GOLDEN % 2**32)
        counter += jax.lax.broadcasted_iota(jnp.uint32, shape, axis) * stride
    return _mixed(counter).astype(f"uint{width}")


_HASH = jax.extend.random.define_prng_impl(
    key_shape=(1,),
    seed=lambda seed: _fold_in(jnp.zeros(1, jnp.uint32), seed),
    split=lambda state, shape: _bits(~state, 32, (*shape, 1)),
    random_bits=jax.jit(_bits, static_argnums=(1, 2)),
    fold_in=jax.jit(_fold_in),
    name="splitmix32",
    tag="mix",
)


def key(seed: Any, *numbers: Any) -> jax.Array:
    """A key that differs with the seed and with each of the numbers, such as a stream's and a step's."""
    result = jax.random.key(seed, impl=_HASH)
    for number in numbers:
        result = jax.random.fold_in(result, number)
    return result


def by_entity(step_key: jax.Array, ids: jax.Array) -> jax.Array:
    """A key for each entity, which so looks the same throughout the step, on any device."""
    return jax.vmap(jax.random.fold_in, (None, 0))(step_key, ids)

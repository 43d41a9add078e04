"""How alike a query vector and a candidate are. Higher is more alike.

`dot` is the inner product. The others are negated distances: `l1`, `l2`, and `modulus`, the sum of the
moduli of complex numbers stored as all real parts and then all imaginary parts.
"""

import functools

import jax
import jax.numpy as jnp

_UNROLL, _CHAINS = 32, 3


def safe_sqrt(x: jax.Array) -> jax.Array:
    """A square root whose gradient at 0 is 0, not NaN. A NaN stays a NaN."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def moduli(x: jax.Array) -> jax.Array:
    real, imaginary = jnp.split(x, 2, axis=-1)
    return safe_sqrt(real**2 + imaginary**2)


def into_ball(x: jax.Array) -> jax.Array:
    """The nearest vector of L2 norm 1 or less."""
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x**2, -1, keepdims=True), 1))


def paired(kind: str, query: jax.Array, candidate: jax.Array) -> jax.Array:
    """`[..., d]` with `[..., d]` to `[...]`."""
    if kind == "dot":
        return jnp.sum(query * candidate, -1)
    if kind == "l1":
        return -_l1(query, candidate)
    gap = query - candidate
    return -safe_sqrt(jnp.sum(gap**2, -1)) if kind == "l2" else -jnp.sum(moduli(gap), -1)


@jax.custom_jvp
def _l1(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum(jnp.abs(a - b), -1)


@_l1.defjvp
def _l1_slope(points: tuple[jax.Array, ...], changes: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
    """It compares the two again, so that neither their gaps nor the signs of those are stored."""
    (a, b), (of_a, of_b) = points, changes
    return _l1(a, b), jnp.sum(jnp.where(a < b, -1.0, 1.0) * of_a + jnp.where(b > a, 1.0, -1.0) * of_b, -1)


def crossed(kind: str, queries: jax.Array, columns: jax.Array) -> jax.Array:
    """`[queries, d]` with `[d, candidates]` to `[queries, candidates]`, in float32 on every device.

    Left to themselves, GPUs and TPUs multiply in fewer bits. `paired` would then score an answer otherwise than this
    scores its rivals, and under L2, where the three sums below cancel, a small distance would be all rounding.
    """
    if kind in ("l1", "modulus"):
        return -jax.vmap(lambda query: _distances(kind, query, columns))(queries)
    products = jnp.matmul(queries, columns, precision="highest")
    if kind == "dot":
        return products
    return -safe_sqrt(jnp.sum(queries**2, 1)[:, None] - 2 * products + jnp.sum(columns.T**2, 1))


def _distances(kind: str, query: jax.Array, columns: jax.Array) -> jax.Array:
    """Adds one dimension at a time to all candidates at once.

    XLA vectorises that across candidates. Asked to reduce over d, it runs several times slower. A few sums
    run side by side, since each addition in one must wait for the last.
    """
    parts = 1 if kind == "l1" else 2
    size = len(query) // parts
    # A fused GPU kernel takes at most 96 operands. Each unrolled dimension past that would store a score matrix.
    steps = -(-size * parts // _UNROLL)
    unroll = -(-size // steps)

    def add(total: jax.Array, block: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        terms = []
        for k in range(unroll):
            gaps = [block[0][part, k] - block[1][part, k] for part in range(parts)]
            terms.append(jnp.abs(gaps[0]) if kind == "l1" else safe_sqrt(gaps[0] ** 2 + gaps[1] ** 2))
        sums = [functools.reduce(jnp.add, terms[first::_CHAINS]) for first in range(min(_CHAINS, unroll))]
        return functools.reduce(jnp.add, sums, total), None

    def in_blocks(x: jax.Array) -> jax.Array:
        """From `[d, ...]` to `[steps, parts, unroll, ...]`, padded with zeros, which add nothing."""
        padding = [(0, 0), (0, steps * unroll - size)] + [(0, 0)] * (x.ndim - 1)
        padded = jnp.pad(x.reshape(parts, size, *x.shape[1:]), padding)
        return padded.reshape(parts, steps, unroll, *x.shape[1:]).swapaxes(0, 1)

    return jax.lax.scan(add, jnp.zeros_like(query[0] + columns[0]), (in_blocks(query), in_blocks(columns)))[0]

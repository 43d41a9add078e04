"""Optax updates that touch only the rows of a table that a batch used."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from mkge_jax import sharding
from mkge_jax.embedding import similarity

_SMALL = 3
"""A table of at most so many rows for each one asked for takes fewer kernels to go through than to pick from."""


def update(
    optimizer: optax.GradientTransformation,
    table: jax.Array,
    state: Any,
    scratch: jax.Array,
    ids: jax.Array,
    gradients: jax.Array,
    unit_ball: bool,
) -> tuple[jax.Array, Any, jax.Array]:
    """Applies every device's `gradients` to the rows `ids` that this device holds.

    A row that a step does not use keeps its value and its moments, as in "lazy" Adam.

    Args:
        scratch: an `int32` for each row, of any content. Each use of a row writes its own place there and
            reads back the survivor, which sums repeated rows without a sort.
    """
    index, gradients = sharding.own_index(sharding.gather(ids), len(table)), sharding.gather(gradients)

    def bounded(rows: jax.Array) -> jax.Array:
        return similarity.into_ball(rows) if unit_ball else rows

    def stepped(rows: jax.Array, moments: Any, summed: jax.Array) -> tuple[jax.Array, Any]:
        change, moments = optimizer.update(summed, moments, rows)
        return bounded(rows + change), moments

    def read(array: jax.Array) -> jax.Array:
        return array.at[index].get(**sharding.READ) if array.ndim else array

    if not jax.tree.leaves(state):  # Plain SGD, whose changes simply add up.
        table = table.at[index].add(optimizer.update(gradients, state)[0], **sharding.WRITE)
        return table.at[index].set(bounded(read(table)), **sharding.WRITE) if unit_ball else table, state, scratch

    if len(table) <= _SMALL * len(index):
        is_used = jnp.zeros((len(table), 1), bool).at[index].set(True, **sharding.WRITE)
        changed = stepped(table, state, jax.ops.segment_sum(gradients, index, len(table)))
        table, state = jax.tree.map(
            lambda old, new: jnp.where(is_used, new, old) if old.ndim else new, (table, state), changed
        )
        return table, state, scratch

    places = jnp.arange(len(index))
    scratch = scratch.at[index].set(places, **sharding.WRITE)
    survivor = scratch.at[index].get(mode="fill", fill_value=len(index), wrap_negative_indices=False)
    target = jnp.where(survivor == places, index, len(table))
    changed = stepped(read(table), jax.tree.map(read, state), jax.ops.segment_sum(gradients, survivor, len(index)))
    table, state = jax.tree.map(
        lambda old, new: old.at[target].set(new, **sharding.WRITE) if old.ndim else new, (table, state), changed
    )
    return table, state, scratch

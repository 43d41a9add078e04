"""Optax updates that touch only the rows of a table that a batch used."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from mkge_jax import sharding
from mkge_jax.embedding import similarity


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
    index = sharding.own_index(sharding.gather(ids), len(table))
    if not jax.tree.leaves(state):  # Plain SGD, whose changes simply add up.
        table = table.at[index].add(optimizer.update(sharding.gather(gradients), state)[0], mode="drop")
        if unit_ball:
            table = table.at[index].set(similarity.into_ball(table.at[index].get(mode="clip")), mode="drop")
        return table, state, scratch
    places = jnp.arange(len(index))
    scratch = scratch.at[index].set(places, mode="drop")
    survivor = scratch.at[index].get(mode="fill", fill_value=len(index))
    summed = jax.ops.segment_sum(sharding.gather(gradients), survivor, len(index))
    target = jnp.where(survivor == places, index, len(table))

    def read(array: jax.Array) -> jax.Array:
        return array.at[index].get(mode="clip") if array.ndim else array

    def write(array: jax.Array, new: jax.Array) -> jax.Array:
        return array.at[target].set(new, mode="drop") if array.ndim else new

    old, old_state = jax.tree.map(read, (table, state))
    change, new_state = optimizer.update(summed, old_state, old)
    new = similarity.into_ball(old + change) if unit_ball else old + change
    return write(table, new), jax.tree.map(write, state, new_state), scratch

"""One mesh with one axis. Batches and the rows of large tables are split along it."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

AXIS = "devices"
ROWS = PartitionSpec(AXIS)
WHOLE = PartitionSpec()
AnyMesh = Mesh | AbstractMesh
READ: dict[str, Any] = {"mode": "clip", "wrap_negative_indices": False}
WRITE: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}
"""For `array.at[...]`. They leave out the tests for negative indices, which cost time to compile and to run."""


def make_mesh(count: int | None = None) -> Mesh:
    """The first `count` devices, or all. Each process holds one unbroken range of rows."""
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))[:count]
    return Mesh(np.array(devices), (AXIS,), axis_types=(AxisType.Auto,))


def local(mesh: Mesh) -> Mesh:
    """This process's devices of a mesh."""
    return Mesh(np.array(mesh.local_devices), (AXIS,), axis_types=(AxisType.Auto,))


def platform(mesh: AnyMesh) -> str:
    """`cpu`, `gpu` or `tpu`; empty for an abstract mesh."""
    return mesh.devices.flat[0].platform if isinstance(mesh, Mesh) else ""


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def next_power_of_two(count: int) -> int:
    """The smallest power of two that is at least `count`."""
    return 2 ** math.ceil(math.log2(max(count, 1)))


def pad_rows(array: Any, rows: int) -> Any:
    """Appends zeros up to `rows` rows, on the host or on the devices, wherever `array` is."""
    if rows == len(array):
        return array
    xp = jnp if isinstance(array, jax.Array) else np
    return xp.concatenate([array, xp.zeros((rows - len(array), *array.shape[1:]), array.dtype)])


def place(tree: Any, mesh: Mesh, spec: PartitionSpec = WHOLE, rows: int = 0) -> Any:
    """Sends each device only its own part of each array. Under `ROWS`, zero rows fill the last part, or up to `rows`.

    Arrays that are on devices go straight from device to device, unless every process has a copy of its own.
    """
    layout = NamedSharding(mesh, spec)

    def put(array: Any) -> jax.Array:
        length = (rows or round_up(len(array), mesh.size)) if spec == ROWS else 0
        if isinstance(array, jax.Array) and array.is_fully_addressable == layout.is_fully_addressable:
            return jax.device_put(pad_rows(array, length) if length else array, layout)
        on_host = np.asarray(array)
        if not length:
            return jax.make_array_from_callback(on_host.shape, layout, on_host.__getitem__)
        shape = (length, *on_host.shape[1:])
        return jax.make_array_from_callback(shape, layout, lambda part: pad_rows(on_host[part], length // mesh.size))

    return jax.tree.map(put, tree)


def to_host(array: jax.Array, block: int = 65536) -> np.ndarray:
    """A copy on every host. Rows cross between hosts a block at a time, so no device holds them all."""
    if array.is_fully_addressable or array.is_fully_replicated:
        return np.array(array)
    shards = sorted(array.addressable_shards, key=lambda shard: shard.index[0].start)
    own = np.concatenate([np.asarray(shard.data) for shard in shards])
    blocks = [multihost_utils.process_allgather(own[i : i + block]) for i in range(0, len(own), block)]
    return np.concatenate(blocks, axis=1).reshape(array.shape)


def largest(*values: float) -> list[float]:
    """The maximum of each value over all processes, so that clocks and signals lead to one decision."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.float32)).max(0).tolist()


def is_leader() -> bool:
    """Whether this process writes the files and prints the results."""
    return jax.process_index() == 0


# The functions below run inside `jax.shard_map`, where each device sees only its own rows.


def gather(part: jax.Array) -> jax.Array:
    """Every device's rows, in order."""
    return part if jax.lax.axis_size(AXIS) == 1 else jax.lax.all_gather(part, AXIS, tiled=True)


def total(tree: Any) -> Any:
    return tree if jax.lax.axis_size(AXIS) == 1 else jax.lax.psum(tree, AXIS)


def own_share(array: jax.Array, axis: int = 0) -> jax.Array:
    """This device's slice of an array that all devices hold, padded with zeros to an equal share."""
    devices = jax.lax.axis_size(AXIS)
    if devices == 1:
        return array
    share = -(-array.shape[axis] // devices)
    padding = [(0, share * devices - size if a == axis else 0) for a, size in enumerate(array.shape)]
    return jax.lax.dynamic_slice_in_dim(jnp.pad(array, padding), jax.lax.axis_index(AXIS) * share, share, axis)


def first_row(rows: int) -> jax.Array:
    """The number in the whole table of the first of this device's `rows` rows."""
    return jax.lax.axis_index(AXIS) * rows


def own_index(ids: jax.Array, rows: int) -> jax.Array:
    """Row numbers within this device's `rows` rows, and `rows` itself for those of other devices."""
    if jax.lax.axis_size(AXIS) == 1:
        return ids
    local = ids - first_row(rows)
    return jnp.where((local >= 0) & (local < rows), local, rows)


def take(table: jax.Array, ids: jax.Array) -> jax.Array:
    """`table[ids]` for a table split by row. Only the ids and the rows asked for cross between devices."""
    if jax.lax.axis_size(AXIS) == 1:
        return table.at[ids].get(**READ)
    rows = table.at[own_index(gather(ids), len(table))].get(mode="fill", fill_value=0)
    summable = rows.astype(jnp.int32) if rows.dtype == bool else rows
    return jax.lax.psum_scatter(summable, AXIS, tiled=True).astype(rows.dtype)

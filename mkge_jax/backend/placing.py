"""Arrays on their way to one device."""

from typing import Any

import numpy as np

from mkge_jax import backend
from mkge_jax.backend import jax, jnp

_ALIGNMENT = 64


def pad_rows(array: Any, rows: int) -> Any:
    """Appends zeros up to `rows` rows, on the host or on the devices, wherever `array` is."""
    if rows == len(array):
        return array
    xp = jnp if isinstance(array, jax.Array) else np
    return xp.concatenate([array, xp.zeros((rows - len(array), *array.shape[1:]), array.dtype)])


def on_one_device(tree: Any) -> Any:
    """`jax.device_put` for tables that are read over and over. It sends an array once however often it occurs."""
    if backend.is_numpy():
        return tree
    prepare = _aligned if jax.default_backend() == "cpu" else np.asarray
    distinct = {id(leaf): leaf for leaf in jax.tree.leaves(tree)}
    placed = jax.device_put({key: prepare(leaf) for key, leaf in distinct.items()})
    return jax.tree.map(lambda leaf: placed[id(leaf)], tree)


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that XLA on a CPU uses as it is. NumPy asks for large pages, which read a quarter faster than XLA's."""
    room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, room, offset=-room.ctypes.data % _ALIGNMENT)
    copy[...] = array
    return copy

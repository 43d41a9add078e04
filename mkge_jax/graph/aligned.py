"""Arrays that XLA on a CPU reads where they are. It would copy one that starts at another address."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

ALIGNMENT = 64


def zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    room = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, room, offset=-room.ctypes.data % ALIGNMENT)


def summed(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The sum of one array is that array."""
    if len(arrays) == 1:
        return arrays[0]
    total = np.add(arrays[0], arrays[1], out=zeros(arrays[0].shape, arrays[0].dtype))
    for array in arrays[2:]:
        total += array
    return total

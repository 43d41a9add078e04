"""Named arrays in a safetensors file, written one at a time and read by mapping the file.

The library's own functions copy every array on the way, and place them where XLA would have to copy them again.
"""

import json
import mmap
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np
import safetensors.numpy

from mkge_jax import files
from mkge_jax.graph import aligned
from mkge_jax.graph.aligned import ALIGNMENT

_TYPES = {"BOOL": np.dtype(bool)} | {
    f"{letter.upper()}{8 * size}": np.dtype(f"<{letter}{size}")
    for letter, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}
_LENGTH_BYTES = 8


def write(path: files.PathLike, arrays: Mapping[str, np.ndarray]) -> None:
    """Replaces the file in one step, so that a process that has mapped the earlier one keeps it."""
    if files.is_remote(path):
        with files.locate(path).open("wb") as file:  # An object appears only once its upload is complete.
            _write(file, arrays)
    else:
        with files.replacing(Path(path)) as scratch, scratch.open("wb") as file:
            _write(file, arrays)


def _write(file: IO[bytes], arrays: Mapping[str, np.ndarray]) -> None:
    """The format allows no gaps, so arrays whose size keeps the next one aligned come first."""
    names = sorted(arrays, key=lambda name: (-np.gcd(arrays[name].nbytes, ALIGNMENT), name))
    type_names, header, end = {dtype: name for name, dtype in _TYPES.items()}, {}, 0
    for name in names:
        array, start = arrays[name], end
        end += array.nbytes
        header[name] = {"dtype": type_names[array.dtype], "shape": array.shape, "data_offsets": (start, end)}
    text = json.dumps(header).encode()
    text += b" " * (-(len(text) + _LENGTH_BYTES) % ALIGNMENT)
    file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    for name in names:
        file.write(arrays[name].reshape(-1).view(np.uint8).data)


def read(path: files.PathLike, mapped: bool = True) -> dict[str, np.ndarray]:
    """Mapped arrays take memory only as they are read. Windows cannot replace a mapped file, so there they never are.

    Raises:
        safetensors.SafetensorError: the file is damaged.
    """
    if files.is_remote(path):
        return safetensors.numpy.load(files.locate(path).read_bytes())
    with safetensors.safe_open(path, "numpy"), open(path, "rb") as file:  # The library checks the header.
        if mapped and os.name == "posix":
            content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)
        else:
            content = aligned.zeros((os.fstat(file.fileno()).st_size,), np.uint8)
            file.readinto(content.data)
    start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES].tobytes(), "little")
    header = json.loads(content[_LENGTH_BYTES:start].tobytes())
    header.pop("__metadata__", None)
    return {
        name: content[start:][slice(*entry["data_offsets"])].view(_TYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }

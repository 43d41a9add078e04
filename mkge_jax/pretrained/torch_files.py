"""Reading a PyTorch state dict without PyTorch, and without running anything that it names."""

import collections
import dataclasses
import io
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy

from mkge_jax.errors import UserError

_STORAGES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "DoubleStorage": "<f8", "LongStorage": "<i8"}


@dataclasses.dataclass
class _Tensor:
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def view(self, flat: np.ndarray) -> np.ndarray:
        strides = [stride * flat.itemsize for stride in self.strides]
        # This constructor, unlike `as_strided`, refuses a view that leaves the buffer.
        return np.ndarray(self.shape, flat.dtype, flat, self.offset * flat.itemsize, strides)


class _Unpickler(pickle.Unpickler):
    """Knows an ordered dict, a tensor and a storage, and nothing else."""

    def __init__(self, file: IO[bytes]):
        super().__init__(file)
        self.dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *fields: _Tensor(*fields[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not part of a state dict")

    def persistent_load(self, reference: Any) -> str:
        _, dtype, key, *_ = reference
        self.dtypes[key] = dtype
        return key


def read(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a safetensors file, or of a `.pth` file in either of PyTorch's two formats."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.numpy.load_file(path)
        tensors, storages = _archive(path) if zipfile.is_zipfile(path) else _stream(path)
        return {name: tensor.view(storages[tensor.storage]) for name, tensor in tensors.items()}
    except OSError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise UserError(f"{path} is not a PyTorch state dict or a safetensors file: {error}") from error


def _archive(path: Path) -> tuple[dict[str, _Tensor], dict[str, np.ndarray]]:
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].split("/")[0]
        unpickler = _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl")))
        tensors = unpickler.load()
        return tensors, {k: np.frombuffer(archive.read(f"{root}/data/{k}"), t) for k, t in unpickler.dtypes.items()}


def _stream(path: Path) -> tuple[dict[str, _Tensor], dict[str, np.ndarray]]:
    """Before PyTorch 1.6: five pickles in a row, then each storage behind its length."""
    with path.open("rb") as file:
        for _ in ("magic number", "protocol", "system"):
            _Unpickler(file).load()
        unpickler = _Unpickler(file)
        tensors = unpickler.load()
        storages = {}
        for key in _Unpickler(file).load():
            dtype = np.dtype(unpickler.dtypes[key])
            count = int.from_bytes(file.read(8), "little")
            storages[key] = np.frombuffer(file.read(count * dtype.itemsize), dtype)
        return tensors, storages

"""Reading a model folder in the Hugging Face layout into the shared transformer's parameters."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from jax.typing import DTypeLike

from mkge_jax.errors import UserError
from mkge_jax.pretrained import identity

Layer = dict[str, np.ndarray]


class Checkpoint:
    """A model folder. An array is read only when it is asked for, and matrices are rounded to `dtype`."""

    def __init__(self, folder: Path, name: str, dtype: DTypeLike = np.float32):
        self.folder, self.name, self.dtype = folder, name, dtype
        self.config = self.json("config.json")
        self.family = self.config.get("model_type")
        path = folder / "model.safetensors"
        if not self.config or not path.exists():
            raise UserError(f"The encoder {name} needs a config.json and a model.safetensors.")
        try:
            self._file = safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError as error:
            raise UserError(f"{path} is not a safetensors file: {error}") from error
        self._names = set(self._file.keys())
        # A checkpoint with a task head keeps the encoder under a prefix such as `bert.`.
        self._prefix = next((key.split("embeddings.")[0] for key in sorted(self._names) if "embeddings." in key), "")

    def json(self, name: str) -> Any:
        """The contents of a file, or an empty dict where there is none."""
        return identity.read_json(self.folder / name)

    def get(self, name: str) -> np.ndarray | None:
        older = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")
        for key in (name, self._prefix + name, self._prefix + older):
            if key in self._names:
                return self._file.get_tensor(key).astype(np.float32, copy=False)
        return None

    def __getitem__(self, name: str) -> np.ndarray:
        if (array := self.get(name)) is None:
            raise UserError(f"The weights of {self.name} lack {name}.")
        return array

    def linear(self, weight: np.ndarray, bias: np.ndarray) -> Layer:
        """The parameters of a `Linear`. A convolution over patches becomes one, with its channels last."""
        if weight.ndim == 4:
            weight = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
        return {"weight": weight.astype(self.dtype, copy=False), "bias": bias}

    def layer(self, name: str) -> Layer:
        """The parameters of a linear layer or a layer norm."""
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        return {"scale": weight, "bias": bias} if weight.ndim == 1 else self.linear(weight, bias)

    def layers(self, prefix: str, names: Mapping[str, str]) -> dict[str, Layer]:
        """The parameters of several layers, given the checkpoint's name for each of ours."""
        return {ours: self.layer(f"{prefix}.{theirs}") for ours, theirs in names.items()}

    def blocks(self, prefix: str, depth: int, names: Mapping[str, str]) -> dict[str, dict[str, Layer]]:
        """The parameters of `transformer.blocks`."""
        return {f"block{number}": self.layers(f"{prefix}.{number}", names) for number in range(depth)}

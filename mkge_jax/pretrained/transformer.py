"""The transformer that DINOv2 and the BERT family share, and reading its Hugging Face folders."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.pretrained import torch_files


class Block(nn.Module):
    """Attention and an MLP. DINOv2 normalises before each and scales after it; BERT normalises after."""

    heads: int
    hidden: int
    epsilon: float
    norm_first: bool

    @nn.compact
    def __call__(self, x: jax.Array, bias: jax.Array | float) -> tuple[jax.Array, None]:
        batch, length, width = x.shape

        def attention(x: jax.Array) -> jax.Array:
            q, k, v = (
                nn.Dense(width, name=name)(x).reshape(batch, length, self.heads, -1).swapaxes(1, 2)
                for name in ("query", "key", "value")
            )
            weights = nn.softmax(q / math.sqrt(q.shape[-1]) @ k.swapaxes(2, 3) + bias)
            return nn.Dense(width, name="output")((weights @ v).swapaxes(1, 2).reshape(x.shape))

        def mlp(x: jax.Array) -> jax.Array:
            x = nn.gelu(nn.Dense(self.hidden, name="expand")(x), approximate=False)
            return nn.Dense(width, name="contract")(x)

        for number, part in enumerate((attention, mlp), 1):
            norm = nn.LayerNorm(self.epsilon, use_fast_variance=False, name=f"norm{number}")
            if self.norm_first:
                x = x + self.param(f"scale{number}", nn.initializers.ones, (width,)) * part(norm(x))
            else:
                x = norm(x + part(x))
        return x, None


def blocks(depth: int, *fields: Any) -> nn.Module:
    """`depth` blocks, compiled as one. Their parameters are stacked under `blocks`."""
    scanned = nn.scan(
        Block, variable_axes={"params": 0}, split_rngs={"params": True}, in_axes=nn.broadcast, length=depth
    )
    return scanned(*fields, name="blocks")


class Checkpoint:
    """A model folder in the Hugging Face layout."""

    def __init__(self, folder: Path, name: str):
        self._folder, self.name = folder, name
        self.config = self.json("config.json")
        if not self.config or not (folder / "model.safetensors").exists():
            raise UserError(f"The encoder {name} needs a config.json and a model.safetensors.")
        self._arrays = torch_files.read(folder / "model.safetensors")
        # A checkpoint with a task head keeps the encoder under a prefix such as `bert.`.
        self._prefix = next((key.split("embeddings.")[0] for key in self._arrays if "embeddings." in key), "")

    def json(self, name: str) -> Any:
        """The contents of a file, or an empty dict where there is none."""
        path = self._folder / name
        return json.loads(path.read_bytes()) if path.exists() else {}

    def get(self, name: str) -> np.ndarray | None:
        older = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")
        array = self._arrays.get(self._prefix + name, self._arrays.get(self._prefix + older))
        return None if array is None else array.astype(np.float32, copy=False)

    def __getitem__(self, name: str) -> np.ndarray:
        if (array := self.get(name)) is None:
            raise UserError(f"The weights of {self.name} lack {name}.")
        return array

    def layer(self, name: str) -> Any:
        """Flax parameters for a linear layer or a layer norm, or a bare array."""
        if (array := self.get(name)) is not None:
            return array
        weight = self[f"{name}.weight"]
        return {"kernel" if weight.ndim == 2 else "scale": weight.T, "bias": self[f"{name}.bias"]}

    def stacked(self, depth: int, prefix: str, names: Mapping[str, str]) -> dict[str, Any]:
        """The parameters of `blocks`, given the checkpoint's name for each of ours."""
        layers = [{ours: self.layer(f"{prefix}.{i}.{theirs}") for ours, theirs in names.items()} for i in range(depth)]
        return jax.tree.map(lambda *arrays: np.stack(arrays), *layers)

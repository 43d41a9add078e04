"""AlexNet up to fc7, laid out as in torchvision."""

import functools
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.pretrained import torch_files

_CONVOLUTIONS = {  # torchvision's name: (inputs, outputs, kernel, stride, padding, followed by pooling)
    "features.0": (3, 64, 11, 4, 2, True),
    "features.3": (64, 192, 5, 1, 2, True),
    "features.6": (192, 384, 3, 1, 1, False),
    "features.8": (384, 256, 3, 1, 1, False),
    "features.10": (256, 256, 3, 1, 1, True),
}
_DENSE = {"classifier.1": (4096, 256 * 6 * 6), "classifier.4": (4096, 4096)}


def _max_pool(x: jax.Array) -> jax.Array:
    """3 × 3 with stride 2. On a CPU, slices are many times faster than `nn.max_pool`."""
    windows = [slice(start, x.shape[1] - 2 + start, 2) for start in range(3)]
    return functools.reduce(jnp.maximum, [x[:, rows, columns] for rows in windows for columns in windows])


class AlexNet(nn.Module):
    """Normalised `[batch, 224, 224, 3]` pixels to `[batch, 4096]`: fc7 after its ReLU."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for name, (_, outputs, kernel, stride, padding, pooled) in _CONVOLUTIONS.items():
            x = nn.Conv(outputs, (kernel, kernel), stride, padding, name=name)(x)
            x = nn.relu(_max_pool(x) if pooled else x)
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # PyTorch flattens with channels first.
        for name, (outputs, _) in _DENSE.items():
            x = nn.relu(nn.Dense(outputs, name=name)(x))
        return x


def load(path: Path) -> dict[str, Any]:
    """Flax parameters from torchvision's state dict."""
    state = torch_files.read(path)
    shapes = {name: (o, i, k, k) for name, (i, o, k, *_) in _CONVOLUTIONS.items()} | _DENSE
    params = {}
    for name, shape in shapes.items():
        weight, bias = state.get(f"{name}.weight"), state.get(f"{name}.bias")
        if weight is None or bias is None or weight.shape != shape:
            raise UserError(f"{path} is not torchvision's AlexNet: it lacks {name} of shape {shape}.")
        kernel = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
        params[name] = {"kernel": np.ascontiguousarray(kernel, np.float32), "bias": bias.astype(np.float32)}
    return params

"""AlexNet up to fc7, laid out as in torchvision."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from mkge_jax.errors import UserError
from mkge_jax.pretrained import torch_files, transformer


class _Convolution(NamedTuple):
    inputs: int
    outputs: int
    side: int
    stride: int
    padding: int
    pooled: bool


_CONVOLUTIONS = {
    "features.0": _Convolution(3, 64, 11, 4, 2, True),
    "features.3": _Convolution(64, 192, 5, 1, 2, True),
    "features.6": _Convolution(192, 384, 3, 1, 1, False),
    "features.8": _Convolution(384, 256, 3, 1, 1, False),
    "features.10": _Convolution(256, 256, 3, 1, 1, True),
}
_DENSE = {"classifier.1": (4096, 256 * 6 * 6), "classifier.4": (4096, 4096)}
_PICTURES_AT_ONCE = 4

_Weights = dict[str, jax.Array]


class AlexNet(nn.Module):
    """Normalised `[batch, 224, 224, 3]` pixels to `[batch, 4096]`: fc7 after its ReLU."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        weights = {}
        for name, layer in _CONVOLUTIONS.items():
            shapes = {"kernel": (layer.side, layer.side, layer.inputs, layer.outputs), "bias": (layer.outputs,)}
            for part, shape in shapes.items():
                weights[f"{name}.{part}"] = self.param(f"{name}.{part}", nn.initializers.zeros, shape)
        on_accelerator = functools.partial(_feature_maps, _convolve)
        x = jax.lax.platform_dependent(weights, x, cpu=_feature_maps_on_cpu, default=on_accelerator)
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # PyTorch flattens with channels first.
        for name, (outputs, _) in _DENSE.items():
            x = nn.relu(transformer.Linear(outputs, name=name)(x))
        return x


def _feature_maps(convolve: Callable[..., jax.Array], weights: _Weights, x: jax.Array) -> jax.Array:
    for name, layer in _CONVOLUTIONS.items():
        x = convolve(x, weights[f"{name}.kernel"], layer)
        x = nn.relu((_max_pool(x) if layer.pooled else x) + weights[f"{name}.bias"])
    return x


def _feature_maps_on_cpu(weights: _Weights, x: jax.Array) -> jax.Array:
    """A few pictures at a time, so that their maps stay in the cache. Only the dense layers want a large batch."""
    groups = x.reshape(-1, math.gcd(len(x), _PICTURES_AT_ONCE), *x.shape[1:])
    maps = jax.lax.map(functools.partial(_feature_maps, _convolve_on_cpu, weights), groups)
    return maps.reshape(len(x), *maps.shape[2:])


def _convolve(x: jax.Array, kernel: jax.Array, layer: _Convolution) -> jax.Array:
    """Multiplies in the dtype of the kernel, and sums in float32."""
    return jax.lax.conv_general_dilated(
        x.astype(kernel.dtype),
        kernel,
        window_strides=(layer.stride, layer.stride),
        padding=[(layer.padding, layer.padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=transformer.precision(kernel.dtype),
        preferred_element_type=jnp.float32,
    )


def _convolve_on_cpu(x: jax.Array, kernel: jax.Array, layer: _Convolution) -> jax.Array:
    """On a CPU, XLA convolves only in float32. So a bfloat16 kernel is applied as a matrix product for each row."""
    if kernel.dtype == jnp.float32 or layer.stride > 1:
        return _convolve(x, kernel, layer)
    margin = (layer.padding, layer.padding)
    # Without the barriers, XLA repeats the pooling for each strip, and the sum for each window of the next pooling.
    x = jax.lax.optimization_barrier(jnp.pad(x, [(0, 0), margin, margin, (0, 0)]))
    size = x.shape[1] - layer.side + 1
    strips = jnp.concatenate([x[:, :, left : left + size] for left in range(layer.side)], axis=-1)
    products = []
    for top in range(layer.side):
        weight = kernel[top].reshape(-1, layer.outputs)  # [side * inputs, outputs]
        windows = strips[:, top : top + size].reshape(-1, len(weight))
        products.append(transformer.product("ri,io->ro", windows, weight, kernel.dtype))
    return jax.lax.optimization_barrier(sum(products[1:], products[0])).reshape(len(x), size, size, layer.outputs)


def _max_pool(x: jax.Array) -> jax.Array:
    """3 × 3 with stride 2. On a CPU, slices are many times faster than `nn.max_pool`."""
    windows = [slice(start, x.shape[1] - 2 + start, 2) for start in range(3)]
    return functools.reduce(jnp.maximum, [x[:, rows, columns] for rows in windows for columns in windows])


def load(path: Path, dtype: DTypeLike = np.float32) -> dict[str, Any]:
    """Flax parameters from torchvision's state dict, with the weights rounded to `dtype`."""
    state = torch_files.read(path)

    def layer(name: str, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        weight, bias = state.get(f"{name}.weight"), state.get(f"{name}.bias")
        if weight is None or bias is None or weight.shape != shape:
            raise UserError(f"{path} is not torchvision's AlexNet: it lacks {name} of shape {shape}.")
        return weight, bias.astype(np.float32)

    params: dict[str, Any] = {}
    for name, (inputs, outputs, side, stride, *_) in _CONVOLUTIONS.items():
        weight, bias = layer(name, (outputs, inputs, side, side))
        # The first layer, with its stride and three channels, gains nothing from bfloat16.
        kernel = weight.transpose(2, 3, 1, 0).astype(dtype if stride == 1 else np.float32, order="C")
        params |= {f"{name}.kernel": kernel, f"{name}.bias": bias}
    for name, shape in _DENSE.items():
        weight, bias = layer(name, shape)
        params[name] = {"weight": weight.astype(dtype, copy=False), "bias": bias}
    return params

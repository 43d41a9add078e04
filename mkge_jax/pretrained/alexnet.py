"""AlexNet up to fc7, laid out as in torchvision."""

import functools
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from mkge_jax.errors import UserError
from mkge_jax.pretrained import torch_files, transformer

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


class _Convolution(nn.Module):
    """A square convolution that multiplies in the dtype of its kernel, with float32 sums."""

    outputs: int
    side: int
    stride: int
    padding: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.zeros, (self.side, self.side, x.shape[-1], self.outputs))
        bias = self.param("bias", nn.initializers.zeros, (self.outputs,))
        if kernel.dtype == jnp.bfloat16 and self.stride == 1:
            return jax.lax.platform_dependent(x, kernel, cpu=self._by_rows, default=self._direct) + bias
        return self._direct(x, kernel) + bias

    @nn.nowrap
    def _direct(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        return jax.lax.conv_general_dilated(
            x.astype(kernel.dtype),
            kernel,
            window_strides=(self.stride, self.stride),
            padding=[(self.padding, self.padding)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision=transformer.precision(kernel.dtype),
            preferred_element_type=jnp.float32,
        )

    @nn.nowrap
    def _by_rows(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        """One matrix product for each row of the kernel, since XLA convolves only in float32 on a CPU."""
        margin = (self.padding, self.padding)
        x = jnp.pad(x, [(0, 0), margin, margin, (0, 0)])
        size = x.shape[1] - self.side + 1
        strips = jnp.concatenate([x[:, :, left : left + size] for left in range(self.side)], axis=-1)
        total = jnp.zeros((len(x) * size * size, self.outputs))
        for top in range(self.side):
            weight = kernel[top].reshape(-1, self.outputs)  # [side * inputs, outputs]
            windows = strips[:, top : top + size].reshape(-1, len(weight))
            total += transformer.product("ri,io->ro", windows, weight, kernel.dtype)
        return total.reshape(len(x), size, size, self.outputs)


class AlexNet(nn.Module):
    """Normalised `[batch, 224, 224, 3]` pixels to `[batch, 4096]`: fc7 after its ReLU."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for name, (_, outputs, side, stride, padding, pooled) in _CONVOLUTIONS.items():
            x = _Convolution(outputs, side, stride, padding, name=name)(x)
            x = nn.relu(_max_pool(x) if pooled else x)
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # PyTorch flattens with channels first.
        for name, (outputs, _) in _DENSE.items():
            x = nn.relu(transformer.Linear(outputs, name=name)(x))
        return x


def load(path: Path, dtype: DTypeLike = np.float32) -> dict[str, Any]:
    """Flax parameters from torchvision's state dict, with the weights rounded to `dtype`."""
    state = torch_files.read(path)

    def layer(name: str, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        weight, bias = state.get(f"{name}.weight"), state.get(f"{name}.bias")
        if weight is None or bias is None or weight.shape != shape:
            raise UserError(f"{path} is not torchvision's AlexNet: it lacks {name} of shape {shape}.")
        return weight, bias.astype(np.float32)

    params = {}
    for name, (inputs, outputs, side, stride, *_) in _CONVOLUTIONS.items():
        weight, bias = layer(name, (outputs, inputs, side, side))
        # The first layer, with its stride and three channels, gains nothing from bfloat16.
        kernel = weight.transpose(2, 3, 1, 0).astype(dtype if stride == 1 else np.float32, order="C")
        params[name] = {"kernel": kernel, "bias": bias}
    for name, shape in _DENSE.items():
        weight, bias = layer(name, shape)
        params[name] = {"weight": weight.astype(dtype, copy=False), "bias": bias}
    return params

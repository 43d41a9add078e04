"""DINOv2 (Oquab et al. 2023): the class token after the final norm."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.pretrained import transformer
from mkge_jax.pretrained.checkpoint import Checkpoint, Layer
from mkge_jax.pretrained.transformer import Layout, Linear

_NAMES = {
    **{name: f"attention.attention.{name}" for name in ("query", "key", "value")},
    "expand": "mlp.fc1",
    "norm1": "norm1",
    "norm2": "norm2",
}
_SCALED = {"output": ("attention.output.dense", "layer_scale1"), "contract": ("mlp.fc2", "layer_scale2")}


class Dinov2(nn.Module):
    """Normalised `[batch, side, side, 3]` pixels to `[batch, width]`."""

    layout: Layout
    patch: int

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        layout = self.layout
        patches = Linear(layout.width, name="patches")(transformer.patches(pixels, self.patch))
        class_token = self.param("class_token", nn.initializers.zeros, (1, 1, layout.width))
        x = jnp.concatenate([class_token.repeat(len(pixels), 0), patches], axis=1)
        x += self.param("positions", nn.initializers.zeros, x.shape[1:])
        return transformer.norm(transformer.blocks(x, None, layout, only=0)[:, 0], layout, "norm")


def load(checkpoint: Checkpoint, side: int) -> tuple[Dinov2, dict[str, Any]]:
    config = checkpoint.config
    if checkpoint.family != "dinov2" or config.get("use_swiglu_ffn"):
        raise UserError(
            f"{checkpoint.name} is neither a SigLIP of fixed resolution nor a small, base or large DINOv2 model. "
            "For another image encoder, bring its output with --image_features."
        )
    width, patch = config["hidden_size"], config["patch_size"]
    layout = Layout(
        width=width,
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        hidden=width * config["mlp_ratio"],
        epsilon=config["layer_norm_eps"],
        norm_first=True,
    )
    positions = checkpoint["embeddings.position_embeddings"][0]
    trained_grid = round((len(positions) - 1) ** 0.5)
    resize = _bicubic(trained_grid, side // patch)
    grid = np.einsum(
        "ai,bj,ijd->abd", resize, resize, positions[1:].reshape(trained_grid, trained_grid, -1), optimize=True
    )
    return Dinov2(layout, patch), {
        "patches": checkpoint.layer("embeddings.patch_embeddings.projection"),
        "class_token": checkpoint["embeddings.cls_token"],
        "positions": np.concatenate([positions[:1], grid.reshape(-1, width)], dtype=np.float32),
        **{f"block{number}": _block(checkpoint, f"encoder.layer.{number}") for number in range(layout.depth)},
        "norm": checkpoint.layer("layernorm"),
    }


def _block(checkpoint: Checkpoint, prefix: str) -> dict[str, Layer]:
    """DINOv2 scales the results of attention and the MLP by channel. That is folded into the layers before."""
    block = checkpoint.layers(prefix, _NAMES)
    for ours, (layer, layer_scale) in _SCALED.items():
        scale = checkpoint[f"{prefix}.{layer_scale}.lambda1"]
        weight, bias = checkpoint[f"{prefix}.{layer}.weight"], checkpoint[f"{prefix}.{layer}.bias"]
        block[ours] = checkpoint.linear(weight * scale[:, None], bias * scale)
    return block


def _bicubic(old: int, new: int, a: float = -0.75) -> np.ndarray:
    """PyTorch's bicubic resize as a `[new, old]` matrix. `jax.image.resize` has another kernel."""
    centre = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centre).astype(int) + np.arange(-1, 3)
    x = np.abs(taps - centre)
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix

"""DINOv2 (Oquab et al. 2023): the class token after the final norm."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.pretrained import transformer

SIDE = 224
_NAMES = {
    **{name: f"attention.attention.{name}" for name in ("query", "key", "value")},
    "output": "attention.output.dense",
    "expand": "mlp.fc1",
    "contract": "mlp.fc2",
    "norm1": "norm1",
    "norm2": "norm2",
    "scale1": "layer_scale1.lambda1",
    "scale2": "layer_scale2.lambda1",
}


class Dinov2(nn.Module):
    """Normalised `[batch, 224, 224, 3]` pixels to `[batch, width]`."""

    width: int
    depth: int
    heads: int
    hidden: int
    patch: int
    epsilon: float

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        batch, grid = len(pixels), SIDE // self.patch
        patches = pixels.reshape(batch, grid, self.patch, grid, -1).swapaxes(2, 3).reshape(batch, grid**2, -1)
        first = self.param("class_token", nn.initializers.zeros, (1, 1, self.width))
        x = jnp.concatenate([first.repeat(batch, 0), nn.Dense(self.width, name="patches")(patches)], axis=1)
        x += self.param("positions", nn.initializers.zeros, x.shape[1:])
        x, _ = transformer.blocks(self.depth, self.heads, self.hidden, self.epsilon, True)(x, 0.0)
        return nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm")(x[:, 0])


def load(checkpoint: transformer.Checkpoint) -> tuple[Dinov2, dict[str, Any]]:
    config = checkpoint.config
    if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
        raise UserError(
            f"{checkpoint.name} is not a small, base or large DINOv2 model. "
            "For another image encoder, bring its output with --image_features."
        )
    width, patch = config["hidden_size"], config["patch_size"]
    module = Dinov2(
        width,
        config["num_hidden_layers"],
        config["num_attention_heads"],
        width * config["mlp_ratio"],
        patch,
        config["layer_norm_eps"],
    )
    positions = checkpoint["embeddings.position_embeddings"][0]
    trained_grid = round((len(positions) - 1) ** 0.5)
    resize = _bicubic(trained_grid, SIDE // patch)
    grid = np.einsum(
        "ai,bj,ijd->abd", resize, resize, positions[1:].reshape(trained_grid, trained_grid, -1), optimize=True
    )
    projection = "embeddings.patch_embeddings.projection"
    return module, {
        "patches": {
            "kernel": checkpoint[f"{projection}.weight"].transpose(2, 3, 1, 0).reshape(-1, width),
            "bias": checkpoint[f"{projection}.bias"],
        },
        "class_token": checkpoint["embeddings.cls_token"],
        "positions": np.concatenate([positions[:1], grid.reshape(-1, width)], dtype=np.float32),
        "blocks": checkpoint.stacked(module.depth, "encoder.layer", _NAMES),
        "norm": checkpoint.layer("layernorm"),
    }


def _bicubic(old: int, new: int, a: float = -0.75) -> np.ndarray:
    """PyTorch's bicubic resize as a `[new, old]` matrix. `jax.image.resize` has another kernel."""
    centre = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centre).astype(int) + np.arange(-1, 3)
    x = np.abs(taps - centre)
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix

"""SigLIP (Zhai et al. 2023): a picture tower and a text tower whose features are compared by their cosine."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.pretrained import transformer
from mkge_jax.pretrained.checkpoint import Checkpoint, Layer
from mkge_jax.pretrained.transformer import Layout, Linear

_MLP = {"expand": "mlp.fc1", "contract": "mlp.fc2"}
_NAMES = _MLP | {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "output": "self_attn.out_proj",
    "norm1": "layer_norm1",
    "norm2": "layer_norm2",
}


class PictureTower(nn.Module):
    """Normalised `[batch, side, side, 3]` pixels to `[batch, width]`. A learned probe attends to the patches."""

    layout: Layout
    patch: int

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        layout = self.layout
        x = Linear(layout.width, name="patches")(transformer.patches(pixels, self.patch))
        x += self.param("positions", nn.initializers.zeros, x.shape[1:])
        x = transformer.norm(transformer.blocks(x, None, layout), layout, "norm")
        probe = self.param("probe", nn.initializers.zeros, (1, 1, layout.width))
        pooled = transformer.attention(probe.repeat(len(x), 0), x, None, layout)[:, 0]
        return pooled + transformer.mlp(transformer.norm(pooled, layout, "pooled_norm"), layout)


class TextTower(nn.Module):
    """`[batch, length]` token ids to `[batch, outputs]`, from the last token.

    The padding cannot be shortened or masked: the model was trained to attend to it, and computes in it.
    """

    layout: Layout
    words: int
    length: int
    outputs: int

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        layout = self.layout
        x = jnp.take(self.param("words", nn.initializers.zeros, (self.words, layout.width)), tokens, axis=0)
        x += self.param("positions", nn.initializers.zeros, (self.length, layout.width))
        last = transformer.blocks(x, None, layout, only=self.length - 1)[:, 0]
        return Linear(self.outputs, name="head")(transformer.norm(last, layout, "norm"))


def load_pictures(checkpoint: Checkpoint) -> tuple[PictureTower, dict[str, Any]]:
    layout, blocks = _tower(checkpoint, "vision")
    head = "vision_model.head"
    weights, biases = (np.split(checkpoint[f"{head}.attention.in_proj_{part}"], 3) for part in ("weight", "bias"))
    params = {
        "patches": checkpoint.layer("vision_model.embeddings.patch_embedding"),
        "positions": checkpoint["vision_model.embeddings.position_embedding.weight"],
        **blocks,
        "norm": checkpoint.layer("vision_model.post_layernorm"),
        "probe": checkpoint[f"{head}.probe"],
        **dict(zip(("query", "key", "value"), map(checkpoint.linear, weights, biases), strict=True)),
        **checkpoint.layers(head, _MLP | {"output": "attention.out_proj", "pooled_norm": "layernorm"}),
    }
    return PictureTower(layout, checkpoint.config["vision_config"].get("patch_size", 16)), params


def load_text(checkpoint: Checkpoint) -> tuple[TextTower, dict[str, Any]]:
    layout, blocks = _tower(checkpoint, "text")
    words = checkpoint["text_model.embeddings.token_embedding.weight"]
    positions = checkpoint["text_model.embeddings.position_embedding.weight"]
    head = checkpoint.layer("text_model.head")
    params = {
        "words": words,
        "positions": positions,
        **blocks,
        "norm": checkpoint.layer("text_model.final_layer_norm"),
        "head": head,
    }
    return TextTower(layout, len(words), len(positions), len(head["bias"])), params


def _tower(checkpoint: Checkpoint, tower: str) -> tuple[Layout, dict[str, dict[str, Layer]]]:
    """The layout and blocks of the `vision` or `text` tower. A config leaves out what equals the base model's."""
    config = checkpoint.config.get(f"{tower}_config")
    if config is None or config.get("hidden_act", "gelu_pytorch_tanh") != "gelu_pytorch_tanh":
        raise UserError(f"{checkpoint.name} is not a whole SigLIP model with the usual activation.")
    layout = Layout(
        width=config.get("hidden_size", 768),
        depth=config.get("num_hidden_layers", 12),
        heads=config.get("num_attention_heads", 12),
        hidden=config.get("intermediate_size", 3072),
        epsilon=config.get("layer_norm_eps", 1e-6),
        norm_first=True,
        tanh_gelu=True,
    )
    return layout, checkpoint.blocks(f"{tower}_model.encoder.layers", layout.depth, _NAMES)

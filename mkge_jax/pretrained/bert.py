"""Sentence vectors from BERT, RoBERTa, XLM-R, DistilBERT and MPNet, pooled as sentence-transformers does."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.pretrained import packing, transformer
from mkge_jax.pretrained.checkpoint import Checkpoint
from mkge_jax.pretrained.transformer import Layout

POOLING_FILE = "1_Pooling/config.json"
_BERT = {
    **{name: f"attention.self.{name}" for name in ("query", "key", "value")},
    "output": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "norm2": "output.LayerNorm",
}
_ATTENTION = ("query", "key", "value", "output")
_MPNET = _BERT | {name: f"attention.attn.{name[0]}" for name in _ATTENTION} | {"norm1": "attention.LayerNorm"}
_DISTILBERT = {
    **{name: f"attention.{name[0]}_lin" for name in _ATTENTION[:3]},
    "output": "attention.out_lin",
    "norm1": "sa_layer_norm",
    "expand": "ffn.lin1",
    "contract": "ffn.lin2",
    "norm2": "output_layer_norm",
}
_FAMILIES = {  # model_type: (where the layers are, their names, the position of the first token)
    "bert": ("encoder.layer", _BERT, 0),
    "roberta": ("encoder.layer", _BERT, 2),
    "xlm-roberta": ("encoder.layer", _BERT, 2),
    "mpnet": ("encoder.layer", _MPNET, 2),
    "distilbert": ("transformer.layer", _DISTILBERT, 0),
}


class Bert(nn.Module):
    """Packed rows of texts to `[rows, slots, width]`. A token attends only to its own text."""

    layout: Layout
    words: int
    positions: int
    relative: bool
    first_token_only: bool
    normalise: bool

    @nn.compact
    def __call__(self, texts: packing.Packed) -> jax.Array:
        layout, length = self.layout, texts.tokens.shape[1]
        words = self.param("words", nn.initializers.zeros, (self.words, layout.width))
        positions = self.param("positions", nn.initializers.zeros, (self.positions, layout.width))
        x = jnp.take(words, texts.tokens, axis=0) + jnp.take(positions, texts.positions, axis=0)
        x = transformer.norm(x, layout, "norm")

        same_text = texts.slots[:, :, None] == texts.slots[:, None, :]
        bias = jnp.where(same_text, 0.0, -1e9)[:, None]  # [rows, 1, queries, keys]
        if self.relative:
            by_bucket = self.param("relative", nn.initializers.zeros, (32, layout.heads))
            bias += by_bucket[_buckets(length)].transpose(2, 0, 1)
        x = transformer.blocks(x, bias, layout)

        members = jax.nn.one_hot(texts.slots, packing.slot_count(length), axis=1)  # [rows, slots, tokens]
        if self.first_token_only:
            members *= texts.positions[:, None] == 0
        shares = members / jnp.maximum(members.sum(-1, keepdims=True), 1)
        pooled = transformer.product("rst,rtw->rsw", shares, x, jnp.float32)
        if self.normalise:
            return pooled / jnp.maximum(jnp.linalg.norm(pooled, axis=-1, keepdims=True), 1e-12)
        return pooled


def _buckets(length: int) -> np.ndarray:
    """MPNet's 32 classes of offset from query to key: 16 each way, exact below 8, logarithmic up to 128."""
    offset = np.arange(length) - np.arange(length)[:, None]
    far = 8 + (2 * np.log2(np.maximum(abs(offset), 8) / 8)).astype(int)
    return 16 * (offset > 0) + np.where(abs(offset) < 8, abs(offset), np.minimum(far, 15))


def load(checkpoint: Checkpoint) -> tuple[Bert, dict[str, Any]]:
    config, family = checkpoint.config, checkpoint.family
    steps = {step["type"].rsplit(".", 1)[-1] for step in checkpoint.json("modules.json")}
    mode = _pooling_mode(checkpoint, required="Pooling" in steps)
    if (
        family not in _FAMILIES
        or config.get("hidden_act", config.get("activation")) != "gelu"
        or config.get("position_embedding_type", "absolute") != "absolute"
        or mode not in ("mean", "cls")
        or not steps <= {"Transformer", "Pooling", "Normalize"}
    ):
        raise UserError(
            f"{checkpoint.name} is not a plain {', '.join(_FAMILIES)} model with mean or first-token pooling. "
            "For another text encoder, bring its output with --text_features."
        )
    prefix, names, first_position = _FAMILIES[family]
    words = checkpoint["embeddings.word_embeddings.weight"]
    positions = checkpoint["embeddings.position_embeddings.weight"][first_position:]
    if (segments := checkpoint.get("embeddings.token_type_embeddings.weight")) is not None:
        positions = positions + segments[0]
    layout = Layout(
        width=words.shape[1],
        depth=config.get("num_hidden_layers") or config["n_layers"],
        heads=config.get("num_attention_heads") or config["n_heads"],
        hidden=config.get("intermediate_size") or config["hidden_dim"],
        epsilon=config.get("layer_norm_eps", 1e-12),
        norm_first=False,
    )
    params = {
        "words": words,
        "positions": positions,
        "norm": checkpoint.layer("embeddings.LayerNorm"),
        **checkpoint.blocks(prefix, layout.depth, names),
    }
    if family == "mpnet":
        params["relative"] = checkpoint["encoder.relative_attention_bias.weight"]
    module = Bert(
        layout,
        words=len(words),
        positions=len(positions),
        relative=family == "mpnet",
        first_token_only=mode == "cls",
        normalise="Normalize" in steps,
    )
    return module, params


def _pooling_mode(checkpoint: Checkpoint, required: bool) -> str:
    """sentence-transformers names the mode, or before version 6 had a switch for each."""
    settings = checkpoint.json(POOLING_FILE)
    if required and not settings:
        raise UserError(f"The encoder {checkpoint.name} lacks {POOLING_FILE}. Copy or download all of its folder.")
    switched_on = [key.split("_")[2] for key, on in settings.items() if key.startswith("pooling_mode_") and on]
    return settings.get("pooling_mode") or "+".join(switched_on) or "mean"

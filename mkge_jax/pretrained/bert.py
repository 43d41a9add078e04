"""Sentence vectors from BERT, RoBERTa, XLM-R, DistilBERT and MPNet, pooled as sentence-transformers does."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.pretrained import transformer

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
    """`[batch, length]` token ids, padded with -1, to `[batch, width]`."""

    words: int
    positions: int
    width: int
    depth: int
    heads: int
    hidden: int
    epsilon: float
    relative: bool
    first_token_only: bool
    normalise: bool

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        real, length = tokens >= 0, tokens.shape[1]
        x = nn.Embed(self.words, self.width, name="words")(jnp.maximum(tokens, 0))
        x += self.param("positions", nn.initializers.zeros, (self.positions, self.width))[:length]
        x = nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm")(x)
        bias = jnp.where(real, 0.0, -1e9)[:, None, None, :]
        if self.relative:
            bias += self.param("relative", nn.initializers.zeros, (32, self.heads))[_buckets(length)].transpose(2, 0, 1)
        x, _ = transformer.blocks(self.depth, self.heads, self.hidden, self.epsilon, False)(x, bias)
        x = x[:, 0] if self.first_token_only else x.mean(1, where=real[..., None])
        return x / jnp.linalg.norm(x, axis=-1, keepdims=True) if self.normalise else x


def _buckets(length: int) -> np.ndarray:
    """MPNet's 32 classes of offset from query to key: 16 each way, exact below 8, logarithmic up to 128."""
    offset = np.arange(length) - np.arange(length)[:, None]
    far = 8 + (2 * np.log2(np.maximum(abs(offset), 8) / 8)).astype(int)
    return 16 * (offset > 0) + np.where(abs(offset) < 8, abs(offset), np.minimum(far, 15))


def load(checkpoint: transformer.Checkpoint) -> tuple[Bert, dict[str, Any]]:
    config = checkpoint.config
    family = config.get("model_type")
    steps = {step["type"].rsplit(".", 1)[-1] for step in checkpoint.json("modules.json")}
    settings = checkpoint.json("1_Pooling/config.json")
    pooling = [key for key, on in settings.items() if key.startswith("pooling_mode_") and on]
    mode = settings.get("pooling_mode") or "+".join(key.split("_")[2] for key in pooling) or "mean"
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
    depth = config.get("num_hidden_layers") or config["n_layers"]
    words = checkpoint["embeddings.word_embeddings.weight"]
    positions = checkpoint["embeddings.position_embeddings.weight"][first_position:]
    if (segments := checkpoint.get("embeddings.token_type_embeddings.weight")) is not None:
        positions = positions + segments[0]
    params = {
        "words": {"embedding": words},
        "positions": positions,
        "norm": checkpoint.layer("embeddings.LayerNorm"),
        "blocks": checkpoint.stacked(depth, prefix, names),
    }
    if family == "mpnet":
        params["relative"] = checkpoint["encoder.relative_attention_bias.weight"]
    module = Bert(
        words=len(words),
        positions=len(positions),
        width=words.shape[1],
        depth=depth,
        heads=config.get("num_attention_heads") or config["n_heads"],
        hidden=config.get("intermediate_size") or config["hidden_dim"],
        epsilon=config.get("layer_norm_eps", 1e-12),
        relative=family == "mpnet",
        first_token_only=mode == "cls",
        normalise="Normalize" in steps,
    )
    return module, params

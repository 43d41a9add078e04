"""An entity's views: encoding text and images, standing in for a missing view, and fusing them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.config import Config
from mkge_jax.embedding import similarity
from mkge_jax.embedding.scorer import FUSED
from mkge_jax.errors import UserError
from mkge_jax.modalities import text_cnn
from mkge_jax.modalities.projection import Projection


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Encoders:
    """The trainable encoders as a pytree: `text` and `image` where the model has them, and the CNN's `words`."""

    params: dict[str, Any]
    config: Config = dataclasses.field(metadata={"static": True})


def encode_text(encoders: Encoders, inputs: jax.Array) -> jax.Array:
    """The text view, `float32[..., dim]`. Pure and differentiable.

    Args:
        inputs: from `mkge_jax.text_inputs`. For the Text-CNN, `int32[..., length]` word ids padded at the
            end with 0; otherwise `float32[..., width]` frozen features.
    """
    if "words" not in encoders.params:
        return project(encoders, "text", inputs)
    tokens = jnp.asarray(inputs).reshape(-1, inputs.shape[-1])
    packed = text_cnn.pack(tokens, tokens.size)
    vectors = jnp.asarray(encoders.params["words"]).at[packed.words].get(mode="fill")
    return convolve(encoders, vectors, packed).reshape(*inputs.shape[:-1], -1)


def project_images(encoders: Encoders, features: jax.Array) -> jax.Array:
    """The image view, `float32[..., dim]`, from the mean features of an entity's pictures. Pure and differentiable."""
    return project(encoders, "image", features)


def convolve(encoders: Encoders, vectors: jax.Array, packed: text_cnn.Packed, by_word: bool = False) -> jax.Array:
    module = text_cnn.TextCNN(encoders.config.dim, encoders.config.windows)
    return _bounded(encoders.config, module.apply({"params": encoders.params["text"]}, vectors, packed, by_word))


def project(encoders: Encoders, modality: str, features: jax.Array, keep: jax.Array | float = 1.0) -> jax.Array:
    if modality not in encoders.params:
        raise UserError(f"This model was trained without the {modality} modality.")
    module = Projection(encoders.config.dim, encoders.config.hidden)
    return _bounded(encoders.config, module.apply({"params": encoders.params[modality]}, features, keep))


def _bounded(config: Config, view: Any) -> jax.Array:
    return similarity.into_ball(view) if config.unit_ball else view


def complete(views: Mapping[str, Any], present: Mapping[str, Any], xp: Any = np) -> dict[str, Any]:
    """Every view for every entity, and their sum. `xp` is `numpy` or `jax.numpy`.

    A missing view takes the first that the entity has of structure, text and image, so that all candidates
    are scored on the same number of terms. The sum is over the views that it does have.
    """
    first, *others = order = [name for name in ("structure", "text", "image") if name in views]
    has = {name: present[name][..., None] for name in order}
    stand_in, found = views[first], has[first]
    for name in others:
        stand_in, found = xp.where(~found & has[name], views[name], stand_in), found | has[name]
    fused = sum(xp.where(has[name], views[name], 0) for name in order)
    return {name: xp.where(has[name], views[name], stand_in) for name in order} | {
        FUSED: xp.where(found, fused, stand_in)
    }

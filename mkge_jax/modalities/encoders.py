"""A model's trained encoders, as pure functions for the user's own JAX code."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.embedding import similarity
from mkge_jax.errors import UserError, require
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.protocol import Modality, Weights


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Encoders:
    """A pytree of the modalities' parameters, less the structure table.

    Attributes:
        unit_ball: whether the views that they give are held to an L2 norm of 1 or less.
    """

    params: Weights
    modalities: tuple[Modality, ...] = dataclasses.field(metadata={"static": True})
    dim: int = dataclasses.field(metadata={"static": True})
    unit_ball: bool = dataclasses.field(metadata={"static": True})

    def modality(self, name: str) -> Modality:
        for modality in self.modalities:
            if modality.name == name:
                return modality
        raise UserError(f"This model was trained without the {name} modality.")

    def apply(self, name: str, inputs: jax.Array) -> jax.Array:
        """One modality's view, `[..., dim]`, from its inputs, `[..., width]`."""
        flat = jnp.asarray(inputs).reshape(-1, np.shape(inputs)[-1])
        view = self.modality(name).vectors(self.params, flat).reshape(*np.shape(inputs)[:-1], -1)
        return similarity.into_ball(view) if self.unit_ball else view

    def encode(self, name: str, inputs: Inputs) -> Inputs:
        """The same on the host, for any number of entities."""
        view = self.modality(name).encode(self.params, inputs, self.dim)
        if not self.unit_ball:
            return view
        lengths = np.linalg.norm(view.values, axis=1, keepdims=True)
        return Inputs(view.values / np.maximum(lengths, 1), view.present)


def encode_text(encoders: Encoders, inputs: jax.Array) -> jax.Array:
    """The text view, `float32[..., dim]`. Pure and differentiable.

    Args:
        inputs: from `mkge_jax.text_inputs`. For the Text-CNN, `int32[..., length]` word ids padded at the
            end with 0; otherwise `float32[..., width]` frozen features.
    """
    require(encoders, Encoders, "encoders", "model.encoders")
    return encoders.apply("text", inputs)


def project_images(encoders: Encoders, features: jax.Array) -> jax.Array:
    """The image view, `float32[..., dim]`, from the mean features of an entity's pictures. Pure and differentiable."""
    require(encoders, Encoders, "encoders", "model.encoders")
    return encoders.apply("image", features)

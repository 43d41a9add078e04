"""Modalities whose inputs are fixed features, which a matrix and an MLP carry into entity space."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.protocol import Batches, Modality, Weights

_MEASURED_ROWS = 100_000


@dataclasses.dataclass(frozen=True, eq=False)
class Projected(Modality):
    """Equation 5's matrix M, beside an MLP of width `hidden` if that is not 0. A subclass adds `prepare`.

    Features are first centred and scaled by two constants, which are set from the trained entities and
    have no gradient. Output starts small, on the scale of the structure vectors that it joins.
    """

    hidden: int
    dropout: float
    in_bfloat16: bool | None = dataclasses.field(default=None, kw_only=True)
    """Whether training rounds the factors of its products. Outside training it is None."""
    stream = 0
    """Tells this modality's random start from the others'."""

    def init(self, key: jax.Array, values: np.ndarray, dim: int) -> Weights:
        from mkge_jax.modalities.layers import Projection

        example = jnp.zeros(values.shape[1:])
        return {self.name: Projection(dim, self.hidden).init(jax.random.fold_in(key, self.stream), example)["params"]}

    def start(self, inputs: Inputs) -> Weights:
        """Brings features to a variance of 1. The paper's M is linear, so without an MLP they are not centred."""
        entities = np.flatnonzero(inputs.present)
        stride = -(-len(entities) // _MEASURED_ROWS)
        sample = inputs.values[entities[::stride]].astype(np.float64)
        centre = sample.mean(0) if self.hidden and len(sample) > 1 else np.zeros(sample.shape[1])
        spread = np.sqrt(np.mean((sample - centre) ** 2))
        scale = 1 / spread if spread > 1e-12 else 1
        return {self.name: {"centre": centre.astype(np.float32), "scale": np.array(scale, np.float32)}}

    def for_batches(self, inputs: Inputs, batches: Batches) -> "Projected":
        return dataclasses.replace(self, in_bfloat16=batches.in_bfloat16)

    def apply(self, params: Weights, values: jax.Array, keys: jax.Array | None = None) -> jax.Array:
        from mkge_jax.modalities.layers import Projection

        own = params[self.name]
        kept = 1.0 if keys is None else dropout_mask(keys, values.shape[-1], self.dropout)
        module = Projection(own["matrix"]["kernel"].shape[1], self.hidden, self.in_bfloat16)
        return jnp.asarray(module.apply({"params": own}, values, kept))


def dropout_mask(keys: jax.Array, width: int, rate: float) -> jax.Array | float:
    """`[entities, width]`: 0 for a dropped feature, and for a kept one the factor that restores the mean."""
    if not rate:
        return 1.0
    bits = jax.vmap(lambda key: jax.random.bits(jax.random.fold_in(key, 2**30), (width,), jnp.uint32))(keys)
    return jnp.where(bits < np.uint32(rate * 2**32), 0, 1 / (1 - rate))

"""From frozen features to entity space."""

import flax.linen as nn
import jax


class Projection(nn.Module):
    """Equation 5's matrix M, beside an MLP if `hidden` is not 0.

    Features are first centred and scaled by two constants, which are set from the trained entities and
    have no gradient. Output starts small, on the scale of the structure vectors that it joins.
    """

    dim: int
    hidden: int

    @nn.compact
    def __call__(self, features: jax.Array, keep: jax.Array | float = 1.0) -> jax.Array:
        centre = self.param("centre", nn.initializers.zeros, features.shape[-1:])
        scale = self.param("scale", nn.initializers.ones, ())
        x = (features - jax.lax.stop_gradient(centre)) * jax.lax.stop_gradient(scale) * keep
        y = nn.Dense(self.dim, use_bias=False, name="matrix")(x)
        if self.hidden:
            y += nn.Dense(self.dim, use_bias=False, name="outer")(nn.relu(nn.Dense(self.hidden, name="inner")(x)))
        return 0.1 * y

"""Structure: a learned vector for each entity that has a training triple."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mkge_jax.graph import aligned
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.protocol import Context, Modality, Weights
from mkge_jax.settings import STRUCTURE


@dataclasses.dataclass(frozen=True, eq=False)
class Structure(Modality):
    """An entity's input is its row in the table.

    Attributes:
        start_small: whether vectors start near 0, which suits a softmax over inner products, or at length 1.
    """

    start_small: bool = False
    name = STRUCTURE
    tables = (STRUCTURE,)

    def prepare(self, graph: Graph, context: Context) -> Inputs:
        trained = graph.trained
        rows = np.where(trained, np.cumsum(trained) - 1, 0)
        return Inputs(rows.astype(np.int32)[:, None], trained)

    def init(self, key: jax.Array, values: np.ndarray, dim: int) -> Weights:
        scale = 1e-3 if self.start_small else dim**-0.5
        return {STRUCTURE: scale * jax.random.normal(jax.random.fold_in(key, 0), (len(values), dim))}

    def rows(self, values: jax.Array) -> dict[str, jax.Array]:
        return {STRUCTURE: values[:, 0]}

    def apply(self, params: Weights, values: jax.Array, keys: jax.Array | None = None) -> jax.Array:
        return params[STRUCTURE]

    def encode(self, params: Mapping[str, Any], inputs: Inputs, dim: int) -> Inputs:
        """The table may be too large for one device, so it stays on the host."""
        vectors = aligned.zeros((len(inputs.present), dim))
        if inputs.present.any():
            np.take(params[STRUCTURE], inputs.values[:, 0], axis=0, out=vectors, mode="clip")
            vectors[~inputs.present] = 0
        return Inputs(vectors, inputs.present)

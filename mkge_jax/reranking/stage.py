"""The second stage as a model stores it: what was mined from its graph, and the ranker's networks."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from mkge_jax.reranking import network
from mkge_jax.reranking.likeness import Basis
from mkge_jax.reranking.network import Weights
from mkge_jax.reranking.numbers import Differences
from mkge_jax.reranking.ridge import Ridge
from mkge_jax.rules.paths import PathRules


class Mined(NamedTuple):
    """
    Attributes:
        bases: by space: `FUSED`, and each modality that has a likeness.
        ridges: by modality with a likeness.
        unconfirmed: for each one-step rule, 0 if validation has an example of it or is not used. Otherwise the networks
            may not overrule it where it is likely, and this is the share of its confidence that its suggestions keep.
    """

    paths: PathRules
    bases: Mapping[str, Basis]
    differences: Differences | None
    ridges: Mapping[str, Ridge]
    unconfirmed: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Reranker:
    """
    Attributes:
        features: the names of the networks' inputs, in order.
    """

    features: Sequence[str]
    networks: Weights

    @functools.cached_property
    def on_device(self) -> Weights:
        return jax.device_put(self.networks)

    def reading(self, features: Sequence[str]) -> "Reranker":
        """The same for an index with these features. One that it lacks is absent, and a further one is not read."""
        rows = [self.features.index(name) if name in self.features else -1 for name in features]

        def chosen(array: np.ndarray) -> np.ndarray:
            return np.concatenate([array, np.zeros_like(array[:, :1])], axis=1)[:, rows]

        return Reranker(features, self.networks | {name: chosen(self.networks[name]) for name in network.BY_FEATURE})

    def for_relations(self, relations: int) -> "Reranker":
        """The same for a graph that has gained relations."""
        by_role = self.networks["by_role"]
        padded = np.pad(by_role, ((0, 0), (0, relations - by_role.shape[1]), (0, 0), (0, 0)))
        return Reranker(self.features, self.networks | {"by_role": padded})

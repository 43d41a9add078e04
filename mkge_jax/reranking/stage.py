"""The second stage as a model stores it: what was mined from its graph, and what was learned on validation."""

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
        unconfirmed: for each one-step rule, 0 if validation has an example of it. Otherwise the networks may not
            overrule it where it is likely, and this is the share of its confidence that its suggestions keep.
    """

    paths: PathRules
    bases: Mapping[str, Basis]
    differences: Differences | None
    ridges: Mapping[str, Ridge]
    unconfirmed: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Reranker:
    """Where validation has too few triples there is none, and vectors and rules count by fixed weights.

    Attributes:
        features: the names of the networks' inputs, in order.
        newcomer_networks: those that rank a pair with a new entity, where such entities had to be simulated.
        newcomer_odds: what is added to the logit of a new entity as the answer.
    """

    features: Sequence[str]
    networks: Weights
    newcomer_networks: Weights | None = None
    newcomer_odds: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((), np.float32))

    @functools.cached_property
    def on_device(self) -> tuple[Weights, Weights | None]:
        return jax.device_put((self.networks, self.newcomer_networks))

    def for_relations(self, relations: int) -> "Reranker":
        """The same for a graph that has gained relations."""
        return dataclasses.replace(
            self,
            networks=network.for_relations(self.networks, relations),
            newcomer_networks=self.newcomer_networks and network.for_relations(self.newcomer_networks, relations),
        )

"""What the second stage has learned, as the model stores it."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from mkge_jax.reranking import network
from mkge_jax.reranking.likeness import Basis
from mkge_jax.reranking.network import Weights
from mkge_jax.reranking.numbers import Differences
from mkge_jax.reranking.ridge import Ridge
from mkge_jax.rules.paths import PathRules


@dataclasses.dataclass(frozen=True, eq=False)
class SecondStage:
    """
    Attributes:
        bases: by space: `FUSED`, and each modality that has a likeness.
        ridges: by modality with a likeness.
        features: the names of the networks' inputs, in order.
        networks: None where there were too few validation triples. The prior alone then orders the answers.
        newcomer_networks: those that rank a pair with a new entity, where they had to be rehearsed.
        newcomer_odds: what is added to their logit for a new entity as the answer.
        unconfirmed: for each one-step rule, 0 if validation has an example of it. Otherwise the networks may not
            overrule it where it is likely, and this is the share of its confidence that its suggestions keep.
    """

    paths: PathRules
    bases: Mapping[str, Basis]
    differences: Differences | None
    unconfirmed: np.ndarray
    ridges: Mapping[str, Ridge] = dataclasses.field(default_factory=dict)
    features: Sequence[str] = ()
    networks: Weights | None = None
    newcomer_networks: Weights | None = None
    newcomer_odds: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((), np.float32))

    def for_relations(self, relations: int) -> "SecondStage":
        """The same for a graph that has gained relations."""
        networks, for_newcomers = (
            own and network.for_relations(own, relations) for own in (self.networks, self.newcomer_networks)
        )
        return dataclasses.replace(self, networks=networks, newcomer_networks=for_newcomers)

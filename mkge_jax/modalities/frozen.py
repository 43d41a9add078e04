"""Text and pictures through a frozen encoder, or as ready-made features."""

import abc
import dataclasses
from typing import Any

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.projection import Projected
from mkge_jax.modalities.protocol import Context
from mkge_jax.pretrained import extraction, identity
from mkge_jax.pretrained.choice import READY_MADE
from mkge_jax.pretrained.identity import Identity
from mkge_jax.pretrained.store import Store


@dataclasses.dataclass(frozen=True, eq=False)
class Frozen(Projected):
    encoder: Identity = dataclasses.field()

    @abc.abstractmethod
    def extract(self, graph: Graph, store: Store, context: Context) -> Inputs:
        """The encoder's features, computing those that the store lacks."""

    def prepare(self, graph: Graph, context: Context) -> Inputs:
        if self.encoder.name != READY_MADE:
            if self.name in graph.features:
                raise UserError(
                    f"{graph.features[self.name].source} cannot be used: this model's {self.name} features come from "
                    f"{self.encoder}. Give the entities' own {self.name} instead."
                )
            return self.extract(graph, Store(context.feature_dir, self.encoder, graph.shipped_features), context)
        if self.name not in graph.features:
            return Inputs.absent(len(graph.entities))
        return graph.features[self.name].inputs

    def likeness(self, inputs: Inputs) -> Inputs:
        return inputs

    def state(self) -> dict[str, Any]:
        return {"encoder": self.encoder.to_json()}


class FrozenText(Frozen):
    name = "text"
    stream = 3

    def extract(self, graph: Graph, store: Store, context: Context) -> Inputs:
        return extraction.text_features(graph.texts, store)


class Pictures(Frozen):
    """An entity's input is the mean of its pictures' features."""

    name = "image"
    stream = 4

    def extract(self, graph: Graph, store: Store, context: Context) -> Inputs:
        inputs, skipped, digest = extraction.image_features(len(graph.entities), graph.pictures, store)
        context.skipped += skipped
        context.digests["pictures"] = digest
        return inputs

    def captions(self, graph: Graph, context: Context) -> Inputs | None:
        if not any(graph.names) or not (tower := identity.text_tower(self.encoder)):
            return None
        aliases = (name.split(",")[0].strip() for name in graph.names)
        texts = [f"a picture of a {alias}" if alias else "" for alias in aliases]
        return extraction.text_features(texts, Store(context.feature_dir, tower, graph.shipped_features))

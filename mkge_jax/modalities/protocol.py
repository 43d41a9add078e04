"""What a modality is. Training, fusion, the model file and new entities know modalities only through this."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mkge_jax import sharding
from mkge_jax.errors import UserError, require
from mkge_jax.graph import aligned
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.pretrained.identity import Identity

Weights = dict[str, Any]
"""Trainable parameters by name. All modalities share one dict, so each names its entries after itself."""

_ENCODED_AT_ONCE = 1024


@dataclasses.dataclass
class Context:
    """The surroundings of `Modality.prepare`.

    Attributes:
        feature_dir: where costly inputs may be kept between runs.
        skipped: receives the files that could not be used.
        digests: receives a digest of anything read from outside the graph, so that a resumed run notices a change.
    """

    feature_dir: Path
    skipped: list[str] = dataclasses.field(default_factory=list)
    digests: dict[str, str] = dataclasses.field(default_factory=dict)


class Batches(NamedTuple):
    """How training will go.

    Attributes:
        room: from a size for each entity, such as its number of words, the total that a batch must have room for.
        in_bfloat16: whether large matrix products should round their factors to bfloat16.
    """

    room: Callable[[np.ndarray], int]
    in_bfloat16: bool


class Modality(abc.ABC):
    """A source of one vector for each entity. A subclass sets `name` and defines `prepare`, `init` and `apply`.

    Attributes:
        name: names the view in settings, exports and the model file.
        tables: the parameters that are tables of rows. They are split between devices, and a step reads and updates
            only the rows that `rows` names. All other parameters are whole on every device.
        encoder: the frozen encoder that makes its inputs, if there is one.
    """

    name: str
    tables: tuple[str, ...] = ()
    encoder: Identity | None = None

    @abc.abstractmethod
    def prepare(self, graph: Graph, context: Context) -> Inputs:
        """A row of inputs for each entity, made on the host. New entities arrive as a graph without triples."""

    @abc.abstractmethod
    def init(self, key: jax.Array, values: np.ndarray, dim: int) -> Weights:
        """Fresh parameters for vectors of size `dim`. `values` are the inputs of the entities in training."""

    @abc.abstractmethod
    def apply(self, params: Weights, values: jax.Array, keys: jax.Array | None = None) -> jax.Array:
        """`[entities, dim]` from `[entities, width]` inputs. It must be pure, and is differentiated.

        Args:
            params: the parameters, with each of `tables` cut down to the rows that `rows` asked for.
            keys: in training, a random key for each entity, for dropout.
        """

    def rows(self, values: jax.Array) -> dict[str, jax.Array]:
        """For each of `tables`, the rows that these inputs need. A row past the table's end is left alone."""
        return {}

    def start(self, inputs: Inputs) -> Weights:
        """Values from the data that replace some of `init`'s, with NaN where those should stay."""
        return {}

    def carried_over(self, earlier: "Modality", params: Weights) -> Weights:
        """Those of an earlier model's `params` that this can start from, with NaN for what it must learn afresh."""
        reads_the_same = self.encoder == earlier.encoder and (self.encoder or self.state() == earlier.state())
        return {name: params[name] for name in (self.name, *self.tables) if name in params} if reads_the_same else {}

    def for_batches(self, inputs: Inputs, batches: Batches) -> "Modality":
        """The form to train with."""
        return self

    def likeness(self, inputs: Inputs) -> Inputs | None:
        """Vectors whose cosines tell the second stage how alike two entities are, if the inputs give any."""
        return None

    def captions(self, graph: Graph, context: Context) -> Inputs | None:
        """The entities' names in the space of `likeness`, where the encoder can put text there too."""
        return None

    def numbers(self, inputs: Inputs) -> dict[str, np.ndarray]:
        """Named `[entities]` quantities, NaN where missing, whose differences the second stage may use."""
        return {}

    def state(self) -> dict[str, Any]:
        """What the model file must keep, as JSON, to prepare new entities as the old ones were."""
        return {}

    def checked(self, inputs: Inputs, graph: Graph) -> Inputs:
        """The result of `prepare`, if it has the right form."""
        require(inputs, Inputs, f"{self.name}.prepare(...)", "an mkge_jax.Inputs")
        values, present, count = np.asarray(inputs.values), np.asarray(inputs.present, bool), len(graph.entities)
        if values.ndim != 2 or len(values) != count or present.shape != (count,):
            raise UserError(f"The inputs of {self.name} must be values [{count}, width] and present [{count}].")
        return Inputs(values.astype(np.float32) if values.dtype == np.float64 else values, present)

    def vectors(self, params: Mapping[str, Any], values: jax.Array) -> jax.Array:
        """`apply` with whole tables."""
        used = {name: jax.numpy.asarray(params[name])[ids] for name, ids in self.rows(values).items()}
        return self.apply({**params, **used}, values)

    def encode(self, params: Mapping[str, Any], inputs: Inputs, dim: int) -> Inputs:
        """The view of every entity, on the host, with zeros for those that lack this modality."""
        entities = np.flatnonzero(inputs.present)
        result = aligned.zeros((len(inputs.present), dim))
        size = min(_ENCODED_AT_ONCE, 2 ** len(entities).bit_length())
        on_device = jax.device_put(dict(params))
        for start in range(0, len(entities), size):
            part = entities[start : start + size]
            with jax.default_matmul_precision("highest"):
                vectors = self._compiled(on_device, sharding.pad_rows(inputs.values[part], size))
            result[part] = np.asarray(vectors)[: len(part)]
        return Inputs(result, inputs.present)

    @functools.cached_property
    def _compiled(self) -> Callable[[Weights, np.ndarray], jax.Array]:
        return jax.jit(self.vectors)

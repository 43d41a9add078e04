"""Numbers and dates, on any scale and with any gaps."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.projection import Projected
from mkge_jax.modalities.protocol import Context, Weights
from mkge_jax.progress import log, some

MAX_ATTRIBUTES = 128
_QUANTILES = np.linspace(0, 1, 33)
_BINS = 6
_SHUFFLES, _SIGNIFICANT, _TESTED_TRIPLES = 12, 4.0, 200_000


@dataclasses.dataclass(frozen=True, eq=False)
class Numeric(Projected):
    """An entity's input is, for each attribute, its place among the values from 1 to 2, and then the values themselves.

    A place of 0 marks a missing value. Places make scales and outliers harmless.

    Attributes:
        quantiles: for each of `attributes`, its values at `_QUANTILES` among the trained entities.
    """

    attributes: Sequence[str]
    quantiles: Sequence[Sequence[float]]
    name = "numeric"
    stream = 5

    @classmethod
    def for_graph(cls, hidden: int, graph: Graph) -> "Numeric":
        kept, unrelated, surplus = choose_attributes(graph)
        if unrelated:
            log.info("Left out, since the links show no sign of them: the numbers %s.", some(unrelated))
        if surplus:
            log.warning("The model uses the %d commonest attributes, and not %s.", MAX_ATTRIBUTES, some(surplus))
        return cls(min(hidden, 128), 0.0, list(kept), list(kept.values()))

    def prepare(self, graph: Graph, context: Context) -> Inputs:
        given, count = graph.attributes, len(self.attributes)
        column_of = {name: column for column, name in enumerate(self.attributes)}
        inputs = np.zeros((len(graph.entities), 2 * count), np.float32)
        for rows in triples.groups(given.attribute):
            if (column := column_of.get(given.names[given.attribute[rows[0]]])) is not None:
                inputs[given.entity[rows], column] = _places(given.value[rows], np.array(self.quantiles[column]))
                inputs[given.entity[rows], count + column] = given.value[rows].clip(-1e30, 1e30)
        return Inputs(inputs, np.count_nonzero(inputs[:, :count], axis=1) > 0)

    def init(self, key: jax.Array, values: np.ndarray, dim: int) -> Weights:
        return super().init(key, np.zeros((1, len(self.attributes) * _BINS)), dim)

    def start(self, inputs: Inputs) -> Weights:
        """The bins need no standardising."""
        return {}

    def apply(self, params: Weights, values: jax.Array, keys: jax.Array | None = None) -> jax.Array:
        """Each value is shared between the two nearest of `_BINS` evenly spaced places."""
        places = values[..., : len(self.attributes), None]
        shares = jax.nn.relu(1 - jnp.abs((places - 1) * (_BINS - 1) - jnp.arange(_BINS)))
        return super().apply(params, shares.reshape(*values.shape[:-1], -1), keys)

    def numbers(self, inputs: Inputs) -> dict[str, np.ndarray]:
        places, values = np.split(inputs.values, 2, axis=1)
        return dict(zip(self.attributes, np.where(places > 0, values, np.nan).T, strict=True))

    def state(self) -> dict[str, Any]:
        return {"hidden": self.hidden, "attributes": list(self.attributes), "quantiles": list(self.quantiles)}


def choose_attributes(graph: Graph) -> tuple[dict[str, list[float]], list[str], list[str]]:
    """The attributes that go with the links, with their quantiles; those that do not; and those beyond the limit.

    An id or a postcode would only add noise to the vectors.
    """
    given, trained = graph.attributes, graph.trained
    rng = np.random.default_rng(0)
    links = triples.by_role(rng.permutation(graph.train)[:_TESTED_TRIPLES], len(graph.relations))
    usable = np.flatnonzero(trained[given.entity])
    kept: dict[str, list[float]] = {}
    unrelated, surplus = [], []
    groups = triples.groups(given.attribute[usable])
    for rows in sorted((usable[group] for group in groups), key=len, reverse=True):
        name, knots = given.names[given.attribute[rows[0]]], np.quantile(given.value[rows], _QUANTILES)
        if len(kept) == MAX_ATTRIBUTES:
            surplus.append(name)
        elif _goes_with_links(given.entity[rows], _places(given.value[rows], knots), links, len(trained), rng):
            kept[name] = knots.tolist()
        else:
            unrelated.append(name)
    return kept, unrelated, surplus


def _places(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """From 1 to 2. A value that fills several quantiles takes their middle."""
    from_below = np.interp(values, quantiles, _QUANTILES)
    from_above = np.interp(-values, -quantiles[::-1], _QUANTILES[::-1])
    return 1 + (from_below + from_above) / 2


def _goes_with_links(
    entities: np.ndarray, places: np.ndarray, links: np.ndarray, entity_count: int, rng: np.random.Generator
) -> bool:
    """Whether values are more alike than shuffled ones: at a link's ends, or within a role or an answer."""
    row_of = np.full(entity_count, -1)
    row_of[entities] = np.arange(len(entities))
    links = links[row_of[links[:, 0]] >= 0]
    anchor, other = row_of[links[:, 0]], row_of[links[:, 2]]
    by_answer = np.unique(triples.keys(links[:, 1:])[0], return_inverse=True)[1]
    holders = triples.distinct(np.stack([anchor, links[:, 1]], axis=1))
    is_pair = (other >= 0) & (other != anchor)

    def within(group: np.ndarray, centred: np.ndarray) -> float:
        sizes, sums, squares = (np.bincount(group, weights) for weights in (None, centred, centred**2))
        return float(np.sum((sums**2 - squares) / np.maximum(sizes - 1, 1)))

    def likeness(centred: np.ndarray) -> list[float]:
        ends = float(centred[anchor[is_pair]] @ centred[other[is_pair]])
        return [ends, within(by_answer, centred[anchor]), within(holders[:, 1], centred[holders[:, 0]])]

    centred = places - places.mean()
    by_chance = np.array([likeness(rng.permutation(centred)) for _ in range(_SHUFFLES)])
    return bool(np.any(likeness(centred) > by_chance.mean(0) + _SIGNIFICANT * by_chance.std(0) + 1e-6))

"""How alike entities are, in structure, text and pictures."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mkge_jax.backend import jax, jnp
from mkge_jax.graph import sums
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs
from mkge_jax.retrieval.candidates import Space

WIDTH, _SHARED_WIDTH = 128, 384
_PULL, _PULL_ACROSS, _PULL_ACROSS_IF_NEW = 2.5, 3.0, 20.0
PEERS = 16
"""How many of a candidate's holders, and of an anchor's known answers, are compared."""
_SAMPLE, _SHARPNESS = 20_000, 10.0
MEASURES = ("direct", "holders max", "holders mean", "holders vote", "answers max", "answers mean")


class Basis(NamedTuple):
    """The centre of a space and its main axes, so that a cosine costs the same in every space."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, vectors: Inputs, trained: np.ndarray) -> "Basis":
        entities = np.flatnonzero(vectors.present & trained)
        sample = vectors.values[entities[:: max(len(entities) // _SAMPLE, 1)]].astype(np.float32)
        centre = sample.mean(0) if len(sample) > 1 else np.zeros(sample.shape[1], np.float32)
        centred = unit(sample - centre)
        _, axes = np.linalg.eigh(centred.T @ centred)
        return cls(centre, np.ascontiguousarray(axes[:, -WIDTH:]))

    def place(self, vectors: Inputs) -> np.ndarray:
        """Vectors of length 1, and 0 for entities that have none."""
        placed = vectors.values.astype(np.float32, copy=False) @ self.axes
        placed -= self.centre @ self.axes
        placed *= (vectors.present / _lengths(placed))[:, None]
        return placed


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / _lengths(vectors)[:, None]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-12)


class Peers(NamedTuple):
    """Entities to compare with, padded with -1.

    Attributes:
        holders: `[queries, candidates, PEERS]`: anchors that already have the candidate as an answer in this role.
        answers: `[queries, PEERS]`: the anchor's known answers.
    """

    holders: Any
    answers: Any


def measure(to_anchor: jax.Array, to_answers: jax.Array, candidates: jax.Array, peers: Peers) -> dict[str, jax.Array]:
    """Each of `MEASURES` as `[queries, candidates]`.

    Args:
        to_anchor: `[queries, entities]` cosines with the anchors.
        to_answers: `[queries, PEERS, candidates]` cosines between the known answers and the candidates.
    """
    row_starts = jnp.arange(len(candidates)) * to_anchor.shape[1]

    def to_anchor_of(entities: jax.Array) -> jax.Array:
        """A gather from a flat array is several times faster on a CPU."""
        cells = jnp.maximum(entities, 0).reshape(len(entities), -1) + row_starts[:, None]
        return jnp.take(to_anchor.ravel(), cells.ravel(), mode="clip").reshape(entities.shape)

    holders = peers.holders.swapaxes(1, 2)
    to_holders = to_anchor_of(holders)
    # A cosine of exactly 0 is that of an entity without a vector.
    is_holder, is_answer = (holders >= 0) & (to_holders != 0), (peers.answers[..., None] >= 0) & (to_answers != 0)
    vote = jnp.sum(jnp.exp(_SHARPNESS * (to_holders - 0.5)), 1, where=is_holder)
    values = [to_anchor_of(candidates), *_max_and_mean(to_holders, is_holder), jnp.log1p(10 * vote)]
    return dict(zip(MEASURES, [*values, *_max_and_mean(to_answers, is_answer)], strict=True))


def _max_and_mean(cosines: jax.Array, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    number = counts.sum(1, dtype=jnp.float32)
    highest = jnp.where(number > 0, jnp.max(cosines, 1, where=counts, initial=-1), 0)
    return highest, jnp.sum(cosines, 1, where=counts) / jnp.maximum(number, 1)


def bases(vectors: Mapping[str, Inputs], captions: Mapping[str, Inputs], trained: np.ndarray) -> dict[str, Basis]:
    """One for each space, and two for each modality with captions: they have their own centres and shared axes."""
    found = {name: Basis.of(own, trained) for name, own in vectors.items() if (own.present & trained).any()}
    for name in [name for name in found if name in captions and (captions[name].present & trained).any()]:
        centres = found[name].centre, Basis.of(captions[name], trained).centre
        centred = [
            own.values[own.present & trained][:_SAMPLE] - centre
            for own, centre in zip((vectors[name], captions[name]), centres, strict=True)
        ]
        spread = sum(unit(part).T @ unit(part) / len(part) for part in centred)
        axes = np.ascontiguousarray(np.linalg.eigh(spread)[1][:, -_SHARED_WIDTH:])
        found |= {f"{name} to name": Basis(centres[0], axes), f"name to {name}": Basis(centres[1], axes)}
    return found


def spaces(
    bases: Mapping[str, Basis], vectors: Mapping[str, Inputs], captions: Mapping[str, Inputs], is_new: np.ndarray
) -> dict[str, Space]:
    """A picture's likeness to names pulls hardest for a new entity, about which little else is known."""
    found, ones = {}, np.ones(len(is_new), np.float32)
    across = np.where(is_new, _PULL_ACROSS_IF_NEW, _PULL_ACROSS).astype(np.float32)
    for name in sorted(vectors.keys() & bases.keys()):
        table = bases[name].place(vectors[name])
        found[name] = Space(table, table, _PULL * ones, ones)
        forward, backward = f"{name} to name", f"name to {name}"
        if forward in bases:
            own, names = bases[forward].place(vectors[name]), bases[backward].place(captions[name])
            found |= {forward: Space(own, names, across, ones), backward: Space(names, own, ones, across)}
    return found


def surroundings(table: np.ndarray, facts: Facts) -> np.ndarray:
    """For each entity, the direction of its neighbours' vectors, with a hub counting for less than a rare neighbour."""
    weights = 1 / np.log(2 + facts.degree, dtype=np.float32)
    anchors = np.repeat(facts.anchor, facts.sizes)
    return unit(sums.by_owner(table, anchors, facts.answer, weights[facts.answer], facts.entities))

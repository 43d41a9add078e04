"""Spaces in which the cosine says how alike entities are, in structure, text and pictures."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mkge_jax.graph import aligned, sums, triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs
from mkge_jax.stage_settings import StageSettings

_SAMPLE, _ROWS_AT_ONCE = 20_000, 2**15
_TO_NAME, _FROM_NAME = " to name", "name to "


class Basis(NamedTuple):
    """The centre of a space and its main axes, so that a cosine costs the same in every space."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, vectors: Inputs, trained: np.ndarray, width: int) -> "Basis":
        entities = np.flatnonzero(vectors.present & trained)
        sample = vectors.values[entities[:: max(len(entities) // _SAMPLE, 1)]].astype(np.float32)
        centre = sample.mean(0) if len(sample) > 1 else np.zeros(sample.shape[1], np.float32)
        centred = unit(sample - centre)
        _, axes = np.linalg.eigh(centred.T @ centred)
        return cls(centre, np.ascontiguousarray(axes[:, -width:]))

    def place(self, vectors: Inputs) -> np.ndarray:
        """Vectors of length 1, and 0 for entities that have none."""
        placed, centre = aligned.zeros((len(vectors.present), self.axes.shape[1])), self.centre @ self.axes
        for start in range(0, len(placed), _ROWS_AT_ONCE):
            rows = start + np.flatnonzero(vectors.present[start : start + _ROWS_AT_ONCE])
            placed[rows] = unit(vectors.values[rows].astype(np.float32, copy=False) @ self.axes - centre)
        return placed


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-12)[:, None]


def bases(
    vectors: Mapping[str, Inputs], captions: Mapping[str, Inputs], trained: np.ndarray, settings: StageSettings
) -> dict[str, Basis]:
    """One for each space, and two for each modality with captions: they have their own centres and shared axes."""
    width = settings.space_width
    found = {name: Basis.of(each, trained, width) for name, each in vectors.items() if (each.present & trained).any()}
    for name in [name for name in found if name in captions and (captions[name].present & trained).any()]:
        centres = found[name].centre, Basis.of(captions[name], trained, width).centre
        centred = [
            side.values[np.flatnonzero(side.present & trained)[:_SAMPLE]] - centre
            for side, centre in zip((vectors[name], captions[name]), centres, strict=True)
        ]
        spread = sum(unit(part).T @ unit(part) / len(part) for part in centred)
        axes = np.ascontiguousarray(np.linalg.eigh(spread)[1][:, -settings.shared_space_width :])
        found |= {name + _TO_NAME: Basis(centres[0], axes), _FROM_NAME + name: Basis(centres[1], axes)}
    return found


def directions(
    bases: Mapping[str, Basis], vectors: Mapping[str, Inputs], captions: Mapping[str, Inputs]
) -> dict[str, np.ndarray]:
    """By space, the `[entities, width]` table in which anchors are looked up. Candidates are in its `counterpart`."""
    sources = dict(vectors) | {name + _TO_NAME: each for name, each in vectors.items()}
    sources |= {_FROM_NAME + name: each for name, each in captions.items()}
    return {name: bases[name].place(sources[name]) for name in sorted(sources.keys() & bases.keys())}


def counterpart(space: str) -> str:
    """In `image to name` an anchor's picture meets a candidate's name. Most spaces are their own counterparts."""
    if space.endswith(_TO_NAME):
        return _FROM_NAME + space.removesuffix(_TO_NAME)
    return space.removeprefix(_FROM_NAME) + _TO_NAME if space.startswith(_FROM_NAME) else space


def pulls(space: str, is_new: np.ndarray, settings: StageSettings) -> tuple[np.ndarray, np.ndarray | None]:
    """How much a cosine adds to the prior: a factor for each entity as the anchor, and maybe one as the candidate.

    A picture's likeness to names pulls hardest for a new entity, about which little else is known.
    """
    if counterpart(space) == space:
        return np.broadcast_to(np.float32(settings.pull), is_new.shape), None
    across = np.where(is_new, settings.pull_across_if_new, settings.pull_across).astype(np.float32)
    return (across, None) if space.endswith(_TO_NAME) else (np.ones_like(across), across)


def neighbour_means(table: Any, facts: Facts, entities: np.ndarray) -> np.ndarray:
    """For these entities, the direction of their neighbours' vectors. A hub counts for less than a rare neighbour."""
    weights, means = 1 / np.log(2 + facts.degree, dtype=np.float32), aligned.zeros((len(entities), table.width))
    first = facts.degree.cumsum() - facts.degree
    for start in range(0, len(entities), _ROWS_AT_ONCE):
        part = entities[start : start + _ROWS_AT_ONCE]
        owner, place = triples.spans(first[part], facts.degree[part])
        neighbour = facts.answer[place]
        means[start : start + len(part)] = unit(sums.by_owner(table, owner, neighbour, weights[neighbour], len(part)))
    return means

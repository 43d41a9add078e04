"""Joining an entity's views. A view is the vector that one modality gives the entity."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.settings import STRUCTURE

FUSED = "fused"


def complete(views: Mapping[str, Any], present: Mapping[str, Any], xp: Any = np) -> dict[str, Any]:
    """Every view for every entity, and their sum under `FUSED`. `xp` is `numpy` or `jax.numpy`.

    A missing view is filled with the first that the entity has, in the order of `views`, so that all candidates
    are scored on the same number of terms. The sum is over the views that it does have.
    """
    has = {name: present[name][..., None] for name in views}
    first, *others = views
    filler, has_any = views[first], has[first]
    for name in others:
        filler = xp.where(~has_any & has[name], views[name], filler)
        has_any = has_any | has[name]
    fused = sum(xp.where(has[name], views[name], 0) for name in views)
    filled = {name: xp.where(has[name], views[name], filler) for name in views}
    return filled | {FUSED: xp.where(has_any, fused, filler)}


def directions(labels: Sequence[str], dim: int) -> np.ndarray:
    """Arbitrary vectors of length 1, for entities with no view. By distance, the origin is near everything."""
    drawn = np.array([np.random.default_rng(zlib.crc32(label.encode())).normal(size=dim) for label in labels])
    drawn = drawn.reshape(len(labels), dim)
    return (drawn / np.linalg.norm(drawn, axis=1, keepdims=True)).astype(np.float32)


def drop_views(
    present: Mapping[str, jax.Array], draws: jax.Array, structure_rate: float, content_rate: float
) -> dict[str, jax.Array]:
    """Leaves views out at random, so that each learns to stand alone. An entity keeps at least one.

    Args:
        present: `bool[entities]` for each view. Those other than structure are the content.
        draws: `[2, entities]` random numbers in [0, 1).
    """
    content_draw, structure_draw = draws
    content: Sequence[str] = [name for name in present if name != STRUCTURE]
    content_count = sum((present[name].astype(jnp.int32) for name in content), jnp.zeros(len(content_draw), jnp.int32))
    kept = dict(present)
    if len(content) > 1:
        # Each view has a stretch of [0, 1) to itself, so that one at most is left out.
        rate = min(content_rate, 1 / len(content))
        for place, name in enumerate(content):
            start = place * (1 - rate) / (len(content) - 1)
            is_drawn = (start <= content_draw) & (content_draw < start + rate)
            kept[name] = present[name] & ~(is_drawn & (content_count > 1))
    if STRUCTURE in present:
        kept[STRUCTURE] = present[STRUCTURE] & ~((structure_draw < structure_rate) & (content_count > 0))
    return kept

"""The geometry of the report's curves and map, and its thumbnails."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkge_jax.graph.graph import Graph
from mkge_jax.model.trained import Model
from mkge_jax.progress import clipped
from mkge_jax.serving import thumbnails

_POINTS, _MAP_SIZE, _CELL = 1500, (900, 560), 56


def thumbnail(graph: Graph, entity: int) -> str:
    """The entity's first good picture as a `data:` address, or nothing."""
    small = thumbnails.of(graph.pictures.get(entity, []))
    return f"data:{small.media_type};base64,{base64.b64encode(small.content).decode()}" if small else ""


def curve(title: str, points: Sequence[tuple[int, float]], best_epoch: int) -> dict[str, Any]:
    """A line in a 400 × 200 box."""
    epochs, values = np.array(points, float).T
    x = 56 + 330 * epochs / epochs.max()
    y = 170 - 155 * (values - values.min()) / (np.ptp(values) or 1)
    return {
        "title": title,
        "line": " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True)),
        "kept": [(round(a, 1), round(b, 1)) for a, b, epoch in zip(x, y, epochs, strict=True) if epoch == best_epoch],
        "low": f"{values.min():.3g}",
        "high": f"{values.max():.3g}",
        "epochs": int(epochs.max()),
    }


def entity_map(model: Model, graph: Graph) -> list[dict[str, Any]]:
    """A sample of entities on their first two principal components. Those with room get a label."""
    chosen = np.random.default_rng(0).permutation(len(model.entities))[:_POINTS]
    chosen = chosen[np.argsort([entity not in graph.pictures for entity in chosen], kind="stable")]
    vectors = model.main_table[chosen]
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    left, sizes, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    plane = np.pad(left * sizes, ((0, 0), (0, 2)))[:, :2]
    plane = 40 + (plane - plane.min(0)) / np.maximum(np.ptp(plane, axis=0), 1e-12) * (np.array(_MAP_SIZE) - 80)
    points, taken = [], np.zeros((0, 2))
    for entity, place in zip(chosen.tolist(), plane, strict=True):
        label = model.graph.names[entity] or model.entities[entity]
        point = {"x": round(place[0]), "y": round(place[1]), "title": label}
        if (np.abs(taken - place) / (1.3, 0.9) >= _CELL).any(1).all():
            taken = np.vstack([taken, place])
            point |= {"label": clipped(label.split(",")[0], 14), "picture": thumbnail(graph, entity)}
        points.append(point)
    return points

"""What a graph holds, as plain data for `inspect` and the report."""

import collections
from typing import Any

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.graph import SPLITS, Graph
from mkge_jax.io import picture_decoding


def summarise(graph: Graph, present: dict[str, np.ndarray] | None = None) -> dict[str, Any]:
    """Counts, coverage and leakage.

    Args:
        present: for each modality already encoded, which entities have it. Without an entry for
            images, every picture is decoded to find the bad ones.
    """
    ready = {modality: own.inputs.present for modality, own in graph.features.items()}
    present = ready | (present or {})
    texts = graph.texts
    skipped = list(graph.origin.skipped)
    with_images = int(np.sum(present.get("image", 0)))
    if "image" not in present:
        for found in picture_decoding.usable(graph.pictures, lambda image: None):
            with_images += bool(found.keys)
            skipped += found.skipped
    tails_per_head, heads_per_tail = triples.fan_out(graph.train, len(graph.relations))
    counts = np.bincount(graph.train[:, 1], minlength=len(graph.relations))
    reverse = triples.reversed_in(graph.train, graph.test)
    symmetric = triples.contains(graph.train, graph.test[:, ::-1])
    return {
        "entities": len(graph.entities),
        "relations": len(graph.relations),
        "triples": {split: len(getattr(graph, split)) for split in SPLITS},
        "with_text": int(present["text"].sum()) if "text" in present else sum(map(bool, texts)),
        "with_images": with_images,
        "pictures": sum(map(len, graph.pictures.values())),
        "unseen_entities": int((~graph.trained).sum()),
        "with_numbers": len(np.unique(graph.attributes.entity)),
        "attributes": dict(collections.Counter(graph.attributes.names[a] for a in graph.attributes.attribute.tolist())),
        "kinds": dict(collections.Counter(filter(None, graph.kinds)).most_common()),
        "false_triples": {split: len(rows) for split, rows in graph.false_triples.items()},
        "loops": sum(int((rows[:, 0] == rows[:, 2]).sum()) for rows in (graph.train, graph.valid, graph.test)),
        "duplicates": graph.origin.duplicates,
        "overlap_removed": graph.origin.overlap,
        "leakage": {"inverse": int((reverse & ~symmetric).sum()), "symmetric": int(symmetric.sum())},
        "relation_types": {
            label: {"triples": int(count), "type": f"{_many(heads)}-{_many(tails)}"}
            for label, count, heads, tails in zip(graph.relations, counts, heads_per_tail, tails_per_head, strict=True)
        },
        "files": graph.origin.files,
        "columns": graph.origin.columns,
        "skipped": skipped,
        "notes": graph.origin.notes,
    }


def _many(mean: float) -> str:
    """Bordes et al. (2013) draw the line at 1.5."""
    return "N" if mean >= 1.5 else "1"

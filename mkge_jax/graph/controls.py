"""Variants of a graph that measure what text and images contribute."""

import dataclasses

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.graph import splits, triples
from mkge_jax.graph.graph import Attributes, Graph


def hide_entities(graph: Graph, known_by: str, seed: int) -> Graph:
    """Tests on entities that training never sees, and that keep only their `text`, only their `image`, or `both`.

    It pools the triples and picks a tenth of the entities that have that modality. Triples with one picked
    end are the test set, those with none are train and valid, and those with two are dropped.
    """
    texts = graph.texts
    with_text, with_pictures = [e for e, text in enumerate(texts) if text], list(graph.pictures)
    eligible = {"text": with_text, "image": with_pictures, "both": [e for e in with_pictures if texts[e]]}.get(known_by)
    if not eligible or graph.features:
        raise UserError(
            f"--unseen={known_by} must be text, image or both, and the data must have it, not as ready-made features."
        )
    picked = set(np.random.default_rng(seed).permutation(eligible)[: max(round(len(eligible) / 10), 1)].tolist())
    pooled = triples.distinct(graph.triples)
    ends = np.isin(pooled[:, ::2], list(picked)).sum(1)
    means = "text and image" if known_by == "both" else known_by
    origin = dataclasses.replace(
        graph.origin, notes=[f"The test set is about {len(picked):,} entities known only by {means}."]
    )
    made = splits.complete({"train": pooled[ends == 0], "test": pooled[ends == 1]}, 0.1, seed, origin)
    numbers = {entity: own for entity, own in graph.attributes.by_entity().items() if entity not in picked}
    graph = dataclasses.replace(
        graph,
        train=made["train"],
        valid=made["valid"],
        test=made["test"],
        origin=origin,
        attributes=Attributes.of(numbers),
        false_triples={},  # They belong to the splits that were pooled.
        held_out=("valid",) if len(made["valid"]) else (),
    )
    if known_by == "both":
        return graph
    if known_by == "text":
        return dataclasses.replace(graph, pictures={e: own for e, own in graph.pictures.items() if e not in picked})
    names, descriptions = (
        ["" if e in picked else text for e, text in enumerate(column)] for column in (graph.names, graph.descriptions)
    )
    return dataclasses.replace(graph, names=names, descriptions=descriptions)


def shuffle_pictures(graph: Graph, seed: int) -> Graph:
    """The same entities have pictures, but each has another's."""
    if len(graph.pictures) < 2:
        raise UserError("--shuffle_images needs at least two entities with picture files.")
    ring = np.random.default_rng(seed + 1).permutation(list(graph.pictures)).tolist()
    moved = {entity: graph.pictures[donor] for entity, donor in zip(ring, ring[1:] + ring[:1], strict=True)}
    origin = dataclasses.replace(graph.origin, notes=[*graph.origin.notes, "Pictures are shuffled between entities."])
    return dataclasses.replace(graph, pictures=dict(sorted(moved.items())), origin=origin)

"""What a user should know about the parts of a graph that training or testing cannot reach."""

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.graph import Graph
from mkge_jax.progress import some


def about_coverage(graph: Graph) -> list[str]:
    """Notes on entities and relations without a training triple, and on relations without a test triple."""
    notes = _about_entities(graph)
    in_train, in_valid, in_test = (
        np.bincount(rows[:, 1], minlength=len(graph.relations)) > 0 for rows in (graph.train, graph.valid, graph.test)
    )

    def named(relations: np.ndarray) -> str:
        return some([graph.relations[relation] for relation in np.flatnonzero(relations).tolist()])

    if (untrained := (in_valid | in_test) & ~in_train).any():
        notes.append(f"No training triple has {named(untrained)}.")
    if "test" in graph.held_out and (untested := in_train & ~in_test).any():
        notes.append(f"No test triple has {named(untested)}, so the test figures say nothing about them.")
    return notes


def _about_entities(graph: Graph) -> list[str]:
    unseen = ~graph.trained
    if not unseen.any():
        return []
    having = _having(graph)
    blank = unseen & ~np.any(list(having.values()), axis=0)
    notes = []
    if count := int((unseen & ~blank).sum()):
        means = " and ".join(name for name, present in having.items() if present[unseen].any())
        notes.append(f"{count:,} entities have no training triple; they are scored from their {means}.")
    if blank.any():
        note = f"{blank.sum():,} entities have no training triple, text, picture or number: their scores mean nothing."
        measured = triples.occurring(np.concatenate([graph.valid, graph.test]), len(graph.entities))
        if measured.any() and blank[measured].all():
            note += " That is every entity of valid and test, so the figures measured on those mean nothing either."
        notes.append(note)
    return notes


def _having(graph: Graph) -> dict[str, np.ndarray]:
    """`bool[entities]` for each thing that can place an entity without triples."""
    text = np.array([bool(text) for text in graph.texts])
    pictures, numbers = np.zeros((2, len(graph.entities)), bool)
    pictures[list(graph.pictures)] = True
    numbers[graph.attributes.entity] = True
    if "text" in graph.features:
        text = graph.features["text"].inputs.present
    if "image" in graph.features:
        pictures = graph.features["image"].inputs.present
    return {"text": text, "pictures": pictures, "numbers": numbers}

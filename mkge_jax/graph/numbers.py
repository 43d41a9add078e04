"""Numbers in an update's triples. `audit` lists a number as (entity, attribute, value), and so an update takes it."""

import dataclasses
import math
from collections.abc import Collection

import numpy as np

from mkge_jax.graph import renumbering, triples
from mkge_jax.graph.graph import SPLITS, Attributes, Graph, Number

_TOLERANCE = 1e-9
"""A number comes back with the twelve digits that it was listed with."""


def _value(text: str) -> float:
    try:
        value = float(text.removeprefix("'"))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def separated(changes: Graph, graph: Graph) -> tuple[Graph, list[Number]]:
    """The changes with such triples as attributes, and apart from them those that are withdrawn."""
    attributes, relations = set(graph.attributes.names), set(graph.relations)
    if not attributes.intersection(changes.relations):
        return changes, []
    ids, values = set(graph.entities), [_value(label) for label in changes.entities]

    def is_number(rows: np.ndarray) -> np.ndarray:
        named = [(changes.relations[relation], tail) for _, relation, tail in rows.tolist()]
        return np.array(
            [
                name in attributes
                and not math.isnan(values[tail])
                and (name not in relations or changes.entities[tail] not in ids)
                for name, tail in named
            ],
            bool,
        )

    false = changes.false_triples.get("train", changes.train[:0])
    stated, withdrawn = (rows[is_number(rows)] for rows in (changes.triples, false))
    given = changes.attributes.by_entity()
    for head, relation, tail in stated.tolist():
        given.setdefault(head, {})[changes.relations[relation]] = values[tail]
    train, valid, test, false = (rows[~is_number(rows)] for rows in (*(getattr(changes, s) for s in SPLITS), false))
    rest = dataclasses.replace(
        changes,
        train=train,
        valid=valid,
        test=test,
        false_triples={**changes.false_triples, "train": false},
        attributes=Attributes.of(given),
    )
    linked, count = np.concatenate([rest.triples, *rest.false_triples.values()]), len(changes.entities)
    is_kept = ~triples.occurring(np.concatenate([stated, withdrawn]), count) | triples.occurring(linked, count)
    is_kept[[*given, *changes.pictures]] = True
    is_kept |= np.array([bool(text) for text in changes.texts])
    for ready in changes.features.values():
        is_kept |= ready.inputs.present
    is_used = np.bincount(linked[:, 1], minlength=len(changes.relations)) > 0
    rest = renumbering.relabelled(
        rest, renumbering.only(rest.entities, is_kept), renumbering.only(rest.relations, is_used)
    )
    return rest, [Number(changes.entities[h], changes.relations[r], values[t]) for h, r, t in withdrawn.tolist()]


def without(graph: Graph, withdrawn: Collection[Number]) -> Graph:
    """The graph without these numbers, and with a record of those that it had. Another value stays."""
    if not withdrawn:
        return graph
    labels = [graph.aliases[row.id].into if row.id in graph.aliases else row.id for row in withdrawn]
    numbers, gone = graph.attributes.by_entity(), []
    for entity, row in zip(renumbering.places(labels, graph.entities).tolist(), withdrawn, strict=True):
        if math.isclose(numbers.get(entity, {}).get(row.attribute, math.nan), row.value, rel_tol=_TOLERANCE):
            del numbers[entity][row.attribute]
            gone.append(row._replace(id=graph.entities[entity]))
    record = [*graph.withdrawn_numbers, *gone]
    return dataclasses.replace(graph, attributes=Attributes.of(numbers), withdrawn_numbers=record) if gone else graph

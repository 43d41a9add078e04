"""Merging changes into a graph. Entities and relations keep their order, and triples their split."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.graph import merging, renumbering, triples
from mkge_jax.graph import numbers as graph_numbers
from mkge_jax.graph.graph import SPLITS, Attributes, Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.labels import Index

NO_TRIPLES = np.zeros((0, 3), np.int32)


def consistent(changes: Graph) -> Graph:
    """The changes, unless they both state and take back a fact."""
    withdrawn = changes.false_triples.get("train", NO_TRIPLES)
    if len(both := withdrawn[triples.contains(changes.triples, withdrawn)]):
        head, relation, tail = both[0]
        raise UserError(
            f"{changes.entities[head], changes.relations[relation], changes.entities[tail]} is given as a fact and "
            "also as false or withdrawn. Keep one of the two rows."
        )
    return changes


def without(graph: Graph, removed: Collection[str]) -> Graph:
    """The graph without these entities and their triples. The others keep their order. Their aliases go too."""
    gone = {label: name for label, name in zip(graph.entities, graph.names, strict=True) if label in removed}
    if not gone:
        return graph
    kept = [None if label in gone else label for label in graph.entities]
    smaller = renumbering.relabelled(graph, kept, graph.relations)
    gone |= {old: alias.name for old, alias in graph.aliases.items() if alias.into in gone}
    aliases = {old: alias for old, alias in graph.aliases.items() if old not in gone}
    return dataclasses.replace(smaller, removed={**graph.removed, **gone}, aliases=aliases)


def reduced(graph: Graph, changes: Graph) -> Graph:
    """The graph after the removals and then the merges of `changes`, ready for `merged`."""
    return merging.joined(without(graph, changes.removed) if changes.removed else graph, changes.aliases)


def merged(graph: Graph, changes: Graph) -> tuple[Graph, np.ndarray]:
    """The graph after the changes, and the number in it of each entity of `changes`.

    A new triple goes to the split that it came in, and to train if that split was only our own choice. The false
    triples of train are withdrawn from every split, and stay on record so that they are not suggested again.
    Entities that the changes remove or merge must be gone already: see `reduced`.
    """
    graph = graph_numbers.without(graph, changes.withdrawn_numbers)
    entities, entity = _extended(graph.entities, changes.entities)
    relations, relation = _extended(graph.relations, changes.relations)

    def renumbered(rows: np.ndarray) -> np.ndarray:
        return renumbering.mapped(rows, entity, relation)

    withdrawn = renumbered(changes.false_triples.get("train", NO_TRIPLES))
    splits = {split: getattr(graph, split) for split in SPLITS}
    for split in reversed(SPLITS):
        new = triples.distinct(renumbered(getattr(changes, split)))
        target = "train" if split in changes.held_out else split
        splits[target] = np.concatenate(
            [splits[target], new[~triples.contains(np.concatenate([*splits.values()]), new)]]
        )
    splits = {split: rows[~triples.contains(withdrawn, rows)] for split, rows in splits.items()}
    facts, false = np.concatenate([*splits.values()]), {}
    for split in SPLITS:
        rows = np.concatenate(
            [graph.false_triples.get(split, NO_TRIPLES), renumbered(changes.false_triples.get(split, NO_TRIPLES))]
        )
        if len(rows := triples.distinct(rows[~triples.contains(facts, rows)])):
            false[split] = rows

    def column(old: Sequence[str], new: Sequence[str]) -> list[str]:
        values = [*old, *[""] * (len(entities) - len(old))]
        for number, value in zip(entity.tolist(), new, strict=False):
            values[number] = value or values[number]
        return values

    present = set(entities if graph.aliases else ())
    numbers = graph.attributes.by_entity() if len(changes.attributes.value) else {}
    for place, own in changes.attributes.by_entity().items():
        numbers.setdefault(int(entity[place]), {}).update(own)
    result = dataclasses.replace(
        graph,
        entities=entities,
        relations=relations,
        train=splits["train"],
        valid=splits["valid"],
        test=splits["test"],
        names=column(graph.names, changes.names),
        descriptions=column(graph.descriptions, changes.descriptions),
        kinds=column(graph.kinds, changes.kinds) if graph.kinds or changes.kinds else (),
        attributes=Attributes.of(numbers) if numbers else graph.attributes,
        false_triples=false,
        features={
            name: dataclasses.replace(ready, inputs=ready.inputs.overlaid(entity[:0], Inputs.absent(0), len(entities)))
            for name, ready in graph.features.items()
        },
        removed={**changes.removed, **graph.removed},
        aliases={old: alias for old, alias in graph.aliases.items() if alias.into in present},
    )
    return result, entity


def with_false_triples(graph: Graph, other: Graph) -> Graph:
    """The graph with the false triples of `other` too, but for those that it has as facts."""
    numbers, false = renumbering.between(other, graph), dict(graph.false_triples)
    for split, rows in other.false_triples.items():
        rows = np.concatenate([false.get(split, NO_TRIPLES), renumbering.mapped(rows, *numbers)])
        false[split] = triples.distinct(rows[~triples.contains(graph.triples, rows)])
    return dataclasses.replace(graph, false_triples={split: rows for split, rows in false.items() if len(rows)})


def as_merged(changes: Graph, graph: Graph, entities: np.ndarray) -> Graph:
    """The entities of `changes` with no triples. Where it gives part of a text or of the numbers, they are whole."""
    has_text = [bool(name or text) for name, text in zip(changes.names, changes.descriptions, strict=True)]

    def whole(column: Sequence[str]) -> list[str]:
        return [column[entity] if given else "" for entity, given in zip(entities.tolist(), has_text, strict=True)]

    numbers = graph.attributes.by_entity() if len(changes.attributes.value) else {}
    return dataclasses.replace(
        changes,
        train=NO_TRIPLES,
        valid=NO_TRIPLES,
        test=NO_TRIPLES,
        names=whole(graph.names),
        descriptions=whole(graph.descriptions),
        attributes=Attributes.of({place: numbers[int(entities[place])] for place in changes.attributes.by_entity()}),
    )


def is_same(first: Graph, second: Graph) -> bool:
    def rest(graph: Graph) -> tuple:
        false = {split: rows.tobytes() for split, rows in graph.false_triples.items() if len(rows)}
        return list(graph.kinds), false, dict(graph.aliases)

    same_size = len(first.entities) == len(second.entities) and len(first.train) == len(second.train)
    return same_size and rest(first) == rest(second) and first.fingerprint() == second.fingerprint()


def _extended(labels: Sequence[str], more: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """`labels` followed by those of `more` that are new, and the place of each of `more`."""
    index, extended, places = Index(labels), list(labels), []
    for label in more:
        if label in index:
            places.append(index[label])
        else:
            places.append(len(extended))
            extended.append(label)
    return extended, np.array(places, np.int32)

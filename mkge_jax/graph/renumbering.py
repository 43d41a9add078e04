"""Giving a graph's entities and relations other numbers, to drop some of them or to make two into one."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from mkge_jax.graph.graph import SPLITS, Attributes, Graph, Picture
from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.labels import Index


def places(wanted: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """The place of each wanted label among `labels`, or -1."""
    index = Index(labels)
    return np.array([index.get(label, -1) for label in wanted], np.int32)


def mapped(rows: np.ndarray, entity: np.ndarray, relation: np.ndarray) -> np.ndarray:
    """Triples by the new number of each entity and relation. One that has a -1 is dropped."""
    rows = np.stack([entity[rows[:, 0]], relation[rows[:, 1]], entity[rows[:, 2]]], axis=1, dtype=np.int32)
    return rows[(rows >= 0).all(1)]


def between(source: Graph, target: Graph) -> tuple[np.ndarray, np.ndarray]:
    """The number in `target` of each entity, and of each relation, of `source`. It follows merges."""
    labels = [target.aliases[label].into if label in target.aliases else label for label in source.entities]
    return places(labels, target.entities), places(source.relations, target.relations)


def relabelled(graph: Graph, entities: Sequence[str | None], relations: Sequence[str | None]) -> Graph:
    """The graph with these labels. None drops an entity or relation with its triples, and equal labels become one."""
    return renumbered(graph, *_numbered(entities), *_numbered(relations), np.arange(len(entities)))


def renumbered(
    graph: Graph,
    entity_ids: Sequence[str],
    entity: np.ndarray,
    relation_ids: Sequence[str],
    relation: np.ndarray,
    order: np.ndarray,
) -> Graph:
    """The graph with new ids, by the new number of each entity and relation, or -1.

    Args:
        order: of the old entities. Where several become one, what a later one says wins, and its pictures come first.
    """
    kept = order[entity[order] >= 0]
    pairs = list(zip(kept.tolist(), entity[kept].tolist(), strict=True))

    def column(old: Sequence[str]) -> list[str]:
        values = [""] * len(entity_ids)
        for before, number in pairs:
            values[number] = old[before] or values[number]
        return values

    def rows(inputs: Inputs) -> Inputs:
        return inputs.select(kept[:0]).overlaid(entity[kept], inputs.select(kept), len(entity_ids))

    numbers: dict[int, dict[str, float]] = {}
    pictures: dict[int, list[Picture]] = {}
    old_numbers = graph.attributes.by_entity()
    for old, number in pairs:
        if old in old_numbers:
            numbers.setdefault(number, {}).update(old_numbers[old])
        if old in graph.pictures:
            pictures[number] = [*graph.pictures[old], *pictures.get(number, ())]
    train, valid, test = (mapped(getattr(graph, split), entity, relation) for split in SPLITS)
    false = {split: mapped(own, entity, relation) for split, own in graph.false_triples.items()}
    return dataclasses.replace(
        graph,
        entities=entity_ids,
        relations=relation_ids,
        train=train,
        valid=valid,
        test=test,
        names=column(graph.names),
        descriptions=column(graph.descriptions),
        kinds=column(graph.kinds) if graph.kinds else (),
        attributes=Attributes.of(numbers),
        pictures=pictures,
        features={name: dataclasses.replace(own, inputs=rows(own.inputs)) for name, own in graph.features.items()},
        false_triples={split: own for split, own in false.items() if len(own)},
    )


def only(labels: Sequence[str], is_kept: np.ndarray) -> list[str | None]:
    """The argument of `relabelled` that drops the others."""
    return [label if kept else None for label, kept in zip(labels, is_kept.tolist(), strict=True)]


def _numbered(labels: Sequence[str | None]) -> tuple[list[str], np.ndarray]:
    numbers: dict[str, int] = {}
    new = [-1 if label is None else numbers.setdefault(label, len(numbers)) for label in labels]
    return list(numbers), np.array(new, np.int32)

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
    """The number in `target` of each entity, and of each relation, of `source`."""
    return places(source.entities, target.entities), places(source.relations, target.relations)


def relabelled(graph: Graph, entities: Sequence[str | None], relations: Sequence[str | None]) -> Graph:
    """The graph with these labels. None drops an entity or relation with its triples, and equal labels become one."""
    entity_ids, entity = _numbered(entities)
    relation_ids, relation = _numbered(relations)
    kept = np.flatnonzero(entity >= 0)

    def column(old: Sequence[str]) -> list[str]:
        values = [""] * len(entity_ids)
        for number, value in zip(entity.tolist(), old, strict=False):
            if value and number >= 0:
                values[number] = value
        return values

    def rows(inputs: Inputs) -> Inputs:
        return inputs.select(kept[:0]).overlaid(entity[kept], inputs.select(kept), len(entity_ids))

    numbers: dict[int, dict[str, float]] = {}
    for old, values in graph.attributes.by_entity().items():
        numbers.setdefault(int(entity[old]), {}).update(values)
    pictures: dict[int, list[Picture]] = {}
    for old, found in graph.pictures.items():
        pictures.setdefault(int(entity[old]), []).extend(found)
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
        attributes=Attributes.of({number: values for number, values in numbers.items() if number >= 0}),
        pictures={number: found for number, found in pictures.items() if number >= 0},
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

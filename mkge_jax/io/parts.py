"""What a source holds before its labels are numbered."""

import copy
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.graph.graph import SPLITS, Entity, Graph, Merge, Origin, Picture
from mkge_jax.io.feature_files import Vectors

Numbers = dict[str, dict[str, float]]
"""For each entity id, its values by attribute."""


class Labelled(NamedTuple):
    """Triples as three columns of labels."""

    heads: pa.ChunkedArray
    relations: pa.ChunkedArray
    tails: pa.ChunkedArray

    @classmethod
    def of(cls, rows: Sequence[Sequence[str]]) -> "Labelled":
        return cls(*(pa.chunked_array([[row[place] for row in rows]], pa.string()) for place in range(3)))

    @classmethod
    def of_numbers(cls, triples: np.ndarray, graph: Graph) -> "Labelled":
        entities, relations = (pa.chunked_array([list(own)], pa.string()) for own in (graph.entities, graph.relations))
        return cls(entities.take(triples[:, 0]), relations.take(triples[:, 1]), entities.take(triples[:, 2]))

    def select(self, mask: np.ndarray) -> "Labelled":
        return self if mask.all() else Labelled(*(column.filter(mask) for column in self))

    def has_relation(self, label: str) -> bool:
        return _holds(self.relations, label)

    def followed_by(self, other: "Labelled") -> "Labelled":
        pairs = zip(self, other, strict=True)
        return Labelled(*(pa.chunked_array(mine.chunks + theirs.chunks, pa.string()) for mine, theirs in pairs))


def _holds(column: pa.ChunkedArray, label: str) -> bool:
    return pc.index(column, label).as_py() >= 0


@dataclasses.dataclass
class Parts:
    """Everything that was read, still by label.

    Attributes:
        triples: the facts of each split that the source has.
        false_triples: by split, the rows that are marked as false.
        withdrawn: facts that no longer hold.
        removed: the ids or names of entities that are to leave a graph.
        merges: the entities that are to become one.
        described: entities by id, for each file that describes them.
        attributes: numbers by id, for each table of attributes. Unlike a description, these add no entity.
        kinds: the kinds that the type columns of the triples give, by id.
        end_titles: the names of the columns that hold the ends of the triples.
        entities: an order for ids, where the source has one; `relations` likewise.
        images: a picture folder, or `tfds:NAME`.
        pictures: those that the source itself holds, by id.
        features: ready-made features, by modality.
        self_described: those keys of `described` that are files of triples too.
        held_out: the splits that we made earlier, where the source is a `Graph` or an exported one.
        is_change: whether this is read to change a graph, which then has `known_entities` and `known_relations`.
    """

    origin: Origin = dataclasses.field(default_factory=Origin)
    triples: dict[str, Labelled] = dataclasses.field(default_factory=dict)
    false_triples: dict[str, Labelled] = dataclasses.field(default_factory=dict)
    withdrawn: Labelled = dataclasses.field(default_factory=lambda: Labelled.of([]))
    removed: list[str] = dataclasses.field(default_factory=list)
    merges: list[Merge] = dataclasses.field(default_factory=list)
    described: dict[str, Mapping[str, Entity]] = dataclasses.field(default_factory=dict)
    attributes: dict[str, Numbers] = dataclasses.field(default_factory=dict)
    kinds: dict[str, str] = dataclasses.field(default_factory=dict)
    end_titles: set[str] = dataclasses.field(default_factory=set)
    entities: Sequence[str] = ()
    relations: Sequence[str] = ()
    images: str | Path | None = None
    pictures: Mapping[str, Sequence[Picture]] = dataclasses.field(default_factory=dict)
    features: dict[str, Vectors] = dataclasses.field(default_factory=dict)
    shipped_features: Path | None = None
    self_described: set[str] = dataclasses.field(default_factory=set)
    held_out: tuple[str, ...] = ()
    is_change: bool = False
    known_entities: Collection[str] = ()
    known_relations: Collection[str] = ()

    def has_entity(self, label: str) -> bool:
        """Whether an id is known, or is an end of a triple. It searches the triples, so it suits a few ids only."""
        if label in self.known_entities or label in self.kinds:
            return True
        return any(_holds(rows.heads, label) or _holds(rows.tails, label) for rows in self.triples.values())

    def has_relation(self, label: str) -> bool:
        """As `has_entity`, for a relation."""
        return label in self.known_relations or any(rows.has_relation(label) for rows in self.triples.values())

    def add_graph(self, graph: Graph) -> None:
        """Takes all that a graph holds. A split of it that is empty counts as missing."""
        self.origin = copy.deepcopy(graph.origin)
        self.entities, self.relations = graph.entities, graph.relations
        self.held_out, self.shipped_features = graph.held_out, graph.shipped_features
        self.merges += [*graph.merges, *(Merge(old, own.into, name=own.name) for old, own in graph.aliases.items())]
        for split in SPLITS:
            if len(rows := getattr(graph, split)):
                self.triples[split] = Labelled.of_numbers(rows, graph)
        for split, rows in graph.false_triples.items():
            self.add_false(split, Labelled.of_numbers(rows, graph))
        numbers, kinds = graph.attributes.by_entity(), graph.kinds or [""] * len(graph.entities)
        self.described["the graph"] = {
            label: Entity(graph.names[e], graph.descriptions[e], (), kinds[e], numbers.get(e, {}))
            for e, label in enumerate(graph.entities)
        }
        self.pictures = {graph.entities[entity]: own for entity, own in graph.pictures.items()}
        for modality, ready in graph.features.items():
            labels = [graph.entities[entity] for entity in np.flatnonzero(ready.inputs.present).tolist()]
            self.features[modality] = Vectors(
                labels, ready.inputs.values[ready.inputs.present], ready.source, ready.digest
            )

    def add_false(self, split: str, rows: Labelled) -> None:
        if len(rows.heads):
            self.false_triples[split] = self.false_triples.get(split, Labelled.of([])).followed_by(rows)

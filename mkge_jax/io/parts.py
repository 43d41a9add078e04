"""What a source holds before its labels are numbered."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from mkge_jax.graph.graph import Entity, Origin, Picture
from mkge_jax.io.attributes import Numbers
from mkge_jax.io.feature_files import Vectors


class Labelled(NamedTuple):
    """Triples as three columns of labels."""

    heads: pa.ChunkedArray
    relations: pa.ChunkedArray
    tails: pa.ChunkedArray

    @classmethod
    def of(cls, rows: Sequence[Sequence[str]]) -> "Labelled":
        return cls(*(pa.chunked_array([[row[place] for row in rows]], pa.string()) for place in range(3)))

    def followed_by(self, other: "Labelled") -> "Labelled":
        pairs = zip(self, other, strict=True)
        return Labelled(*(pa.chunked_array(mine.chunks + theirs.chunks, pa.string()) for mine, theirs in pairs))


@dataclasses.dataclass
class Parts:
    """Everything that was read, still by label.

    Attributes:
        triples: the facts of each split that the source has.
        false_triples: by split, the rows that are marked as false.
        withdrawn: facts that no longer hold.
        described: entities by id, for each file that describes them.
        attributes: numbers by id, for each table of attributes. Unlike a description, these add no entity.
        kinds: the kinds that the type columns of the triples give, by id.
        entities: an order for ids, where the source has one; `relations` likewise.
        images: a picture folder, or `tfds:NAME`.
        pictures: those that the source itself holds, by id.
        features: ready-made features, by modality.
    """

    origin: Origin = dataclasses.field(default_factory=Origin)
    triples: dict[str, Labelled] = dataclasses.field(default_factory=dict)
    false_triples: dict[str, Labelled] = dataclasses.field(default_factory=dict)
    withdrawn: Labelled = dataclasses.field(default_factory=lambda: Labelled.of([]))
    described: dict[str, Mapping[str, Entity]] = dataclasses.field(default_factory=dict)
    attributes: dict[str, Numbers] = dataclasses.field(default_factory=dict)
    kinds: dict[str, str] = dataclasses.field(default_factory=dict)
    entities: Sequence[str] = ()
    relations: Sequence[str] = ()
    images: str | Path | None = None
    pictures: Mapping[str, Sequence[Picture]] = dataclasses.field(default_factory=dict)
    features: dict[str, Vectors] = dataclasses.field(default_factory=dict)
    shipped_features: Path | None = None

    def add_false(self, split: str, rows: Labelled) -> None:
        if len(rows.heads):
            self.false_triples[split] = self.false_triples.get(split, Labelled.of([])).followed_by(rows)

"""A knowledge graph in memory: labels, three splits of triples, descriptions and pictures."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.labels import Alias
from mkge_jax.graph.triples import occurring

SPLITS = ("train", "valid", "test")


@dataclasses.dataclass(frozen=True)
class Picture:
    """An image file that has been found but not read."""

    name: str
    read: Callable[[], bytes]


@dataclasses.dataclass(frozen=True)
class Entity:
    """What is known of an entity apart from its triples. `numbers` holds its numeric attributes by name."""

    name: str = ""
    description: str = ""
    images: tuple[Path, ...] = ()
    kind: str = ""
    numbers: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def merged(self, other: "Entity") -> "Entity":
        images = tuple(dict.fromkeys(self.images + other.images))
        return Entity(
            other.name or self.name,
            other.description or self.description,
            images,
            other.kind or self.kind,
            {**self.numbers, **other.numbers},
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Attributes:
    """Numbers and dates of entities. Entity `entity[i]` has `value[i]` for the attribute `names[attribute[i]]`.

    An entity has at most one value for an attribute. A date is a year with a fraction.
    """

    names: Sequence[str] = ()
    entity: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int32))
    attribute: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int32))
    value: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.float64))

    @classmethod
    def of(cls, numbers: Mapping[int, Mapping[str, float]]) -> "Attributes":
        """Packs each entity's values by attribute name. Names are sorted, and so are the rows."""
        names = sorted({name for own in numbers.values() for name in own})
        if not names:
            return cls()
        places = {name: place for place, name in enumerate(names)}
        rows = sorted((entity, places[name], value) for entity, own in numbers.items() for name, value in own.items())
        entity, attribute, value = zip(*rows, strict=True)
        return cls(names, np.array(entity, np.int32), np.array(attribute, np.int32), np.array(value, np.float64))

    def by_entity(self) -> dict[int, dict[str, float]]:
        """The inverse of `of`."""
        numbers: dict[int, dict[str, float]] = {}
        rows = zip(self.entity.tolist(), self.attribute.tolist(), self.value.tolist(), strict=True)
        for entity, attribute, value in rows:
            numbers.setdefault(entity, {})[self.names[attribute]] = value
        return numbers


@dataclasses.dataclass(frozen=True, eq=False)
class ReadyMade:
    """Features that came with the data, with a row for each entity of the graph.

    Attributes:
        source: the file or argument that gave them, for messages.
        digest: changes whenever the features do.
    """

    inputs: Inputs
    source: str
    digest: str


class Number(NamedTuple):
    """One value of one entity."""

    id: str
    attribute: str
    value: float


class Merge(NamedTuple):
    """A row of `merged.*`. `where` is its file and line, and `name` the name that `id` had."""

    id: str
    into: str
    where: str = "Among the merged"
    name: str = ""


@dataclasses.dataclass
class Origin:
    """What was understood while reading, for `inspect` and the report.

    Attributes:
        places: for each label in an update's withdrawals and removals, its file and line.
    """

    files: list[str] = dataclasses.field(default_factory=list)
    columns: str = ""
    duplicates: int = 0
    overlap: int = 0
    split_seed: int = 0
    skipped: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    places: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """Triples are `int32[n, 3]` as (head, relation, tail), indexing `entities` and `relations`.

    Attributes:
        names: one for each entity, empty where there is none; `descriptions` likewise.
        pictures: by entity index, in a stable order.
        features: ready-made features, by modality.
        shipped_features: a read-only feature store that came with the data.
        kinds: one for each entity, empty where there is none; or no entry at all if no entity has a kind.
        false_triples: by split, the triples that the data marks as false. They are never facts.
        held_out: the splits that we took from the user's triples, as opposed to those that the data came with.
        removed: the name of each entity that an update has removed, by id. In an update, the entities to remove.
        aliases: by id, the entities that have been merged into others. In an update, those that are to be.
        merges: in an update, its rows of `merged.*`, until `resolving.resolved` has made `aliases` of them.
        withdrawn_numbers: those that updates have taken back. In an update, those that are to be.
    """

    entities: Sequence[str]
    relations: Sequence[str]
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    names: Sequence[str]
    descriptions: Sequence[str]
    pictures: Mapping[int, Sequence[Picture]] = dataclasses.field(default_factory=dict)
    features: Mapping[str, ReadyMade] = dataclasses.field(default_factory=dict)
    shipped_features: Path | None = None
    origin: Origin = dataclasses.field(default_factory=Origin)
    kinds: Sequence[str] = ()
    attributes: Attributes = dataclasses.field(default_factory=Attributes)
    false_triples: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    held_out: tuple[str, ...] = ()
    removed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    aliases: Mapping[str, Alias] = dataclasses.field(default_factory=dict)
    merges: Sequence[Merge] = ()
    withdrawn_numbers: Sequence[Number] = ()

    @property
    def triples(self) -> np.ndarray:
        """Every known fact."""
        return np.concatenate([self.train, self.valid, self.test])

    @property
    def texts(self) -> list[str]:
        return [entity_text(*pair) for pair in zip(self.names, self.descriptions, strict=True)]

    @property
    def modalities(self) -> tuple[str, ...]:
        present = {
            "structure": True,
            "text": any(self.names) or any(self.descriptions) or "text" in self.features,
            "image": bool(self.pictures) or "image" in self.features,
            "numeric": len(self.attributes.value) > 0,
        }
        return tuple(name for name, there in present.items() if there)

    @property
    def trained(self) -> np.ndarray:
        """`bool[entities]`: whether the entity occurs in a training triple."""
        return occurring(self.train, len(self.entities))

    def fingerprint(self) -> dict[str, str]:
        """A digest of each part, so that a change can be named."""
        labels = {"entities": list(self.entities), "relations": list(self.relations), "texts": self.texts}
        parts = {name: json.dumps(value).encode() for name, value in labels.items()}
        parts |= {f"{split} triples": getattr(self, split).astype("<i4").tobytes() for split in SPLITS}
        if len(self.attributes.value):
            parts["attributes"] = json.dumps(self.attributes.by_entity(), sort_keys=True).encode()
        return {name: hashlib.sha256(data).hexdigest()[:16] for name, data in parts.items()}


def entity_text(name: str, description: str) -> str:
    """What the text encoders read."""
    return f"{name}: {description}" if name and description else name or description

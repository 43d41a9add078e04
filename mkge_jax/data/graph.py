"""A knowledge graph in memory: labels, three splits of triples, descriptions and pictures."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from mkge_jax.data.triples import occurring

SPLITS = ("train", "valid", "test")


@dataclasses.dataclass(frozen=True)
class Picture:
    """An image file that has been found but not read."""

    name: str
    read: Callable[[], bytes]


@dataclasses.dataclass
class Origin:
    """What was understood while reading, for `inspect` and the report."""

    files: list[str] = dataclasses.field(default_factory=list)
    columns: str = ""
    duplicates: int = 0
    overlap: int = 0
    skipped: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """Triples are `int32[n, 3]` as (head, relation, tail), indexing `entities` and `relations`.

    Attributes:
        names: one for each entity, empty where there is none; `descriptions` likewise.
        pictures: by entity index, in a stable order.
        feature_files: ready-made features, by modality.
        shipped_features: a read-only feature store that came with the data.
    """

    entities: Sequence[str]
    relations: Sequence[str]
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    names: Sequence[str]
    descriptions: Sequence[str]
    pictures: Mapping[int, Sequence[Picture]] = dataclasses.field(default_factory=dict)
    feature_files: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    shipped_features: Path | None = None
    origin: Origin = dataclasses.field(default_factory=Origin)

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
            "text": any(self.names) or any(self.descriptions) or "text" in self.feature_files,
            "image": bool(self.pictures) or "image" in self.feature_files,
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
        return {name: hashlib.sha256(data).hexdigest()[:16] for name, data in parts.items()}


def entity_text(name: str, description: str) -> str:
    """What the text encoders read."""
    return f"{name}: {description}" if name and description else name or description

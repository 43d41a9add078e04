"""Joining labelled triples, descriptions and pictures into a `Graph`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from mkge_jax.errors import UserError
from mkge_jax.graph import splits
from mkge_jax.graph.graph import SPLITS, Entity, Graph, Origin, Picture
from mkge_jax.io import picture_files
from mkge_jax.io.triple_files import Labelled
from mkge_jax.progress import some


@dataclasses.dataclass
class Parts:
    """What a source holds, still by label.

    Attributes:
        described: entities by id, for each file that describes them.
        entities: an order for ids, where the source has one; `relations` likewise.
    """

    origin: Origin = dataclasses.field(default_factory=Origin)
    triples: dict[str, Labelled] = dataclasses.field(default_factory=dict)
    described: dict[str, dict[str, Entity]] = dataclasses.field(default_factory=dict)
    entities: Sequence[str] = ()
    relations: Sequence[str] = ()
    images: str | Path | None = None
    pictures: Mapping[str, Sequence[Picture]] = dataclasses.field(default_factory=dict)
    feature_files: dict[str, Path] = dataclasses.field(default_factory=dict)
    shipped_features: Path | None = None


def assemble(parts: Parts, holdout: float, seed: int) -> Graph:
    given = [parts.triples[split] for split in SPLITS if split in parts.triples]
    entities, ends = _number(parts.entities, [column for h, _, t in given for column in (h, t)])
    relations, links = _number(parts.relations, [r for _, r, _ in given])
    numbered = {
        split: np.stack([ends[2 * i], links[i], ends[2 * i + 1]], axis=1)
        for i, split in enumerate(split for split in SPLITS if split in parts.triples)
    }
    for split, rows in numbered.items():
        all_new = len(numbered["train"]) and not np.isin(rows[:, 1], links[0]).any()
        if all_new and (len(rows) > 10 or {entities[end] for end in rows[:, ::2].flat} & set(relations)):
            raise UserError(f"No relation of the {split} split occurs in train. Are its columns in order?")
    complete = splits.complete(numbered, holdout, seed, parts.origin)

    described = _descriptions(parts, entities)
    names, descriptions = ([""] * len(entities) for _ in range(2))
    found: dict[int, Sequence[Picture]] = {}
    if described or parts.images or parts.pictures:
        index = {label: number for number, label in enumerate(entities)}
        for label, entity in described.items():
            names[index[label]], descriptions[index[label]] = entity.name, entity.description
        found = _pictures(parts, described, index)
    graph = Graph(
        entities,
        relations,
        train=complete["train"],
        valid=complete["valid"],
        test=complete["test"],
        names=names,
        descriptions=descriptions,
        pictures=found,
        feature_files=parts.feature_files,
        shipped_features=parts.shipped_features,
        origin=parts.origin,
    )
    if unseen := int((~graph.trained).sum()):
        parts.origin.notes.append(f"{unseen:,} entities have no training triple; text and images score them.")
    if untrained := np.setdiff1d(graph.triples[len(graph.train) :, 1], graph.train[:, 1]).tolist():
        parts.origin.notes.append(f"No training triple has {some([relations[r] for r in untrained])}.")
    return graph


def _number(listed: Sequence[str], columns: list[pa.ChunkedArray]) -> tuple[list[str], list[np.ndarray]]:
    """Numbers labels as listed and then as they first appear."""
    chunks = [pa.array(listed, pa.string())] + [chunk for column in columns for chunk in column.chunks]
    encoded = pa.chunked_array(chunks, pa.string()).dictionary_encode()
    ids = np.concatenate([np.zeros(0, np.int32)] + [chunk.indices.to_numpy() for chunk in encoded.chunks])
    labels = encoded.chunks[-1].dictionary.to_pylist() if encoded.chunks else []
    return labels, np.split(ids, np.cumsum([len(listed)] + [len(column) for column in columns]))[1:-1]


def _descriptions(parts: Parts, entities: list[str]) -> dict[str, Entity]:
    """Merges the describing files, and appends to `entities` those that are only there."""
    merged: dict[str, Entity] = {}
    linked = set(entities) if parts.described else set()
    for source, described in parts.described.items():
        if described and linked.isdisjoint(described):
            raise UserError(
                f"{source} describes no entity of the triples: its ids look like {next(iter(described))!r}, "
                f"theirs like {entities[0]!r}. Is the right column named id?"
            )
        for label, entity in described.items():
            merged[label] = merged[label].merged(entity) if label in merged else entity
    entities += [label for label in merged if label not in linked]
    return merged


def _pictures(parts: Parts, described: dict[str, Entity], index: dict[str, int]) -> dict[int, Sequence[Picture]]:
    listed = {label: [*map(picture_files.from_file, e.images)] for label, e in described.items() if e.images}
    found = {index[label]: list(own) for label, own in {**parts.pictures, **listed}.items() if label in index}
    if str(parts.images).startswith("tfds:"):
        from mkge_jax.io import tfds

        more = tfds.read_pictures(str(parts.images).removeprefix("tfds:"), index)
    elif parts.images:
        claimed = {path.absolute() for entity in described.values() for path in entity.images}
        more = picture_files.find(Path(parts.images).expanduser(), index, parts.origin, claimed)
    else:
        more = {}
    for entity, own in more.items():
        found.setdefault(entity, []).extend(own)
    return dict(sorted(found.items()))

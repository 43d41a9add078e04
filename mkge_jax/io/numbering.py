"""Turning columns of labels into numbers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.graph.labels import canonical
from mkge_jax.io.parts import Labelled


class Numbered(NamedTuple):
    """Labels, and `int32[n, 3]` for each group of triples."""

    entities: list[str]
    relations: list[str]
    triples: dict[str, np.ndarray]


def number(groups: Mapping[str, Labelled], entities: Sequence[str], relations: Sequence[str]) -> Numbered:
    """Numbers labels as they are listed, and then as they first appear: each group's heads before its tails."""
    entities, ends = _number(entities, [column for rows in groups.values() for column in (rows.heads, rows.tails)])
    relations, links = _number(relations, [rows.relations for rows in groups.values()])
    columns = zip(ends[0::2], links, ends[1::2], strict=True)
    triples = {name: np.stack(own, axis=1) for name, own in zip(groups, columns, strict=True)}
    return Numbered(entities, relations, triples)


def look_up(rows: Labelled, entities: Mapping[str, int], relations: Mapping[str, int]) -> np.ndarray:
    """`int32[n, 3]`, with -1 for a label that has no number."""
    columns = []
    for column, index in zip(rows, (entities, relations, entities), strict=True):
        labels, (places,) = _number((), [column])
        columns.append(np.array([index.get(label, -1) for label in labels], np.int32)[places])
    return np.stack(columns, axis=1)


def _number(listed: Sequence[str], columns: list[pa.ChunkedArray]) -> tuple[list[str], list[np.ndarray]]:
    chunks = [pa.array(listed, pa.string())] + [chunk for column in columns for chunk in column.chunks]
    encoded = pa.chunked_array(chunks, pa.string()).dictionary_encode()
    ids = np.concatenate([np.zeros(0, np.int32)] + [chunk.indices.to_numpy() for chunk in encoded.chunks])
    dictionary = encoded.chunks[-1].dictionary if encoded.chunks else chunks[0]
    labels = dictionary.to_numpy(zero_copy_only=False).tolist()
    if pc.any(pc.invert(pc.string_is_ascii(dictionary))).as_py():
        labels, ids = _unify_spellings(labels, ids)
    ends = np.cumsum([len(listed)] + [len(column) for column in columns])
    return labels, np.split(ids, ends)[1:-1]


def _unify_spellings(labels: list[str], ids: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Labels that Unicode holds to be the same become one, spelled as it first appeared."""
    numbers: dict[str, int] = {}
    unified = np.array([numbers.setdefault(canonical(label), len(numbers)) for label in labels], np.int32)
    if len(numbers) == len(labels):
        return labels, ids
    first_places = np.unique(unified, return_index=True)[1]
    return [labels[place] for place in first_places], unified[ids]

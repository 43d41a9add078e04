"""Labelled embeddings in the formats that other tools read."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mkge_jax import files, parallel
from mkge_jax.errors import UserError, require
from mkge_jax.model.trained import Model
from mkge_jax.progress import log

_ROWS_AT_ONCE = 1024


class Labelled(NamedTuple):
    labels: Sequence[str]
    names: Sequence[str]
    vectors: np.ndarray


def _npz(table: Labelled, stem: Path) -> list[Path]:
    path = stem.with_suffix(".npz")
    with files.replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, labels=np.array(table.labels, str), embeddings=table.vectors)
    return [path]


def _parquet(table: Labelled, stem: Path) -> list[Path]:
    path = stem.with_suffix(".parquet")
    vectors = pa.FixedSizeListArray.from_arrays(table.vectors.ravel(), table.vectors.shape[1])
    with files.replacing(path) as scratch:
        pq.write_table(pa.table({"id": list(table.labels), "name": list(table.names), "embedding": vectors}), scratch)
    return [path]


def _write_lines(path: Path, lines: Iterable[str]) -> Path:
    with files.replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(line + "\n" for line in lines)
    return path


def _numbers(vectors: np.ndarray, separator: str) -> Iterator[str]:
    """A line for each vector, with the fewest digits that give its numbers back."""

    def lines(start: int) -> list[str]:
        part = vectors[start : start + _ROWS_AT_ONCE]
        rows = pa.ListArray.from_arrays(np.arange(len(part) + 1) * part.shape[1], pc.cast(part.ravel(), pa.string()))
        return pc.binary_join(rows, separator).to_pylist()

    return itertools.chain.from_iterable(parallel.side_by_side(lines, range(0, len(vectors), _ROWS_AT_ONCE)))


def _word2vec(table: Labelled, stem: Path) -> list[Path]:
    """The format cannot hold white space in a label. It becomes `_`, with more of them until the label is unique."""
    taken, keys = set(table.labels), []
    for label in table.labels:
        key = re.sub(r"\s", "_", label)
        while key != label and key in taken:
            key += "_"
        taken.add(key)
        keys.append(key)
    if keys != list(table.labels):
        log.warning("In %s, white space in labels is written as _.", stem.with_suffix(".txt").name)
    rows = map(" ".join, zip(keys, _numbers(table.vectors, " "), strict=True))
    return [_write_lines(stem.with_suffix(".txt"), itertools.chain(["{} {}".format(*table.vectors.shape)], rows))]


def _projector(table: Labelled, stem: Path) -> list[Path]:
    rows = [("id", "name"), *((label, name or label) for label, name in zip(table.labels, table.names, strict=True))]
    return [
        _write_lines(stem.with_suffix(".vectors.tsv"), _numbers(table.vectors, "\t")),
        _write_lines(stem.with_suffix(".metadata.tsv"), map(files.tsv_line, rows)),
    ]


GRAPH = "graph"
FORMATS: dict[str, Callable[[Labelled, Path], list[Path]]] = {
    "npz": _npz,
    "parquet": _parquet,
    "word2vec": _word2vec,
    "projector": _projector,
}


def export(model: Model, folder: files.PathLike, formats: Sequence[str] = (), views: Sequence[str] = ()) -> list[Path]:
    """Writes each view in each format, all by default, and returns the files.

    The views are `entities` (the vectors that `neighbours` uses), `relations`, and each modality, which
    lists only the entities that have it. The format `graph`, which is written only if it is asked for, is the folder
    `graph`: the model's present graph, for `load_graph` and `--data`.
    """
    require(model, Model, "model", "a Model")
    tables = {"entities": Labelled(model.entities, model.graph.names, model.main_table)}
    for name, view in model.own_views.items():
        rows, vectors = np.flatnonzero(view.present).tolist(), model.tuned.get(name, view.values)
        tables[name] = Labelled(
            [model.entities[row] for row in rows], [model.graph.names[row] for row in rows], vectors[rows]
        )
    relation_vectors = model.scorer.interaction.exported(model.relation_table)
    tables["relations"] = Labelled(model.relations, model.relations, relation_vectors[: len(model.relations)])
    for flag, asked, offered in (("formats", formats, [*FORMATS, GRAPH]), ("views", views, tables)):
        if unknown := [name for name in asked if name not in offered]:
            raise UserError(f"--{flag} has {', '.join(unknown)}; choose from {', '.join(offered)}.")
    if files.is_remote(folder):
        raise UserError("Give a local folder as --output.")
    target = Path(folder).expanduser()
    kinds = [kind for kind in formats or FORMATS if kind != GRAPH]
    if kinds:
        model.require_vectors("`export`, other than with --formats=graph,")
    paths = [path for view in views or tables for kind in kinds for path in FORMATS[kind](tables[view], target / view)]
    if GRAPH in formats:
        from mkge_jax.serving import graph_export

        paths += graph_export.write(model, target / GRAPH)
    return paths

"""A model's present graph as a data folder. Parquet keeps every label and number exactly."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mkge_jax import files
from mkge_jax.graph.changes import NO_TRIPLES
from mkge_jax.graph.graph import SPLITS
from mkge_jax.io.folders import HELD_OUT_FILE
from mkge_jax.io.parts import Labelled
from mkge_jax.model.trained import Model
from mkge_jax.pretrained.choice import READY_MADE


def write(model: Model, folder: Path) -> list[Path]:
    """Writes the files and returns them. Those of an earlier export that no longer apply are deleted."""
    graph, written = model.graph, []
    ids = np.array(graph.entities, object)

    def table(name: str, columns: Mapping[str, Any], is_needed: bool = True) -> None:
        path = folder / f"{name}.parquet"
        if not is_needed:
            path.unlink(missing_ok=True)
            return
        with files.replacing(path) as scratch:
            pq.write_table(pa.table(columns), scratch)
        written.append(path)

    def labelled(rows: np.ndarray) -> dict[str, Any]:
        return dict(zip(("head", "relation", "tail"), Labelled.of_numbers(rows, graph), strict=True))

    for split in SPLITS:
        false = graph.false_triples.get(split, NO_TRIPLES)
        table(split, labelled(getattr(graph, split)))  # An empty split too, or reading would make one.
        table(f"{split}_negatives", labelled(false), len(false) > 0)
    described = {"name": graph.names, "description": graph.descriptions, "kind": graph.kinds or [""] * len(ids)}
    table("entities", {"id": ids} | {name: list(column) for name, column in described.items()})
    numbers = graph.attributes
    names = np.array(numbers.names, object)[numbers.attribute]
    table("attributes", {"id": ids[numbers.entity], "attribute": names, "value": numbers.value}, len(names) > 0)
    merged = {
        "into": [own.into for own in graph.aliases.values()],
        "name": [own.name for own in graph.aliases.values()],
    }
    table("merged", {"id": list(graph.aliases)} | merged, bool(graph.aliases))

    for name in ("text", "image"):  # The model has no picture files. Its texts can be encoded again.
        path, encoder = folder / f"{name}_features.npz", model.identities.get(name)
        if encoder and (name == "image" or encoder.name == READY_MADE) and model.inputs[name].present.any():
            values, present = model.inputs[name]
            with files.replacing(path) as scratch, scratch.open("wb") as file:
                np.savez(file, labels=ids[present].astype(str), features=values[present])
            written.append(path)
        else:
            path.unlink(missing_ok=True)
    files.write(folder / HELD_OUT_FILE, json.dumps(list(graph.held_out)) + "\n")
    return [*written, folder / HELD_OUT_FILE]

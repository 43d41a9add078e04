"""Ready-made features, matched to entities by label."""

import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from mkge_jax import files
from mkge_jax.errors import UserError
from mkge_jax.graph.graph import ReadyMade
from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.labels import Index
from mkge_jax.progress import some

_LAYOUTS = "a `features` matrix with its `labels`, or one vector for each label, stored under that label"


@dataclasses.dataclass(frozen=True, eq=False)
class Vectors:
    """A finite `float32` row of `matrix` for each of `labels`."""

    labels: list[str]
    matrix: np.ndarray
    source: str
    digest: str

    def __post_init__(self) -> None:
        labels, source = self.labels, self.source
        if self.matrix.ndim != 2 or len(self.matrix) != len(labels) or not self.matrix.size:
            raise UserError(f"{source} has {len(labels):,} labels for an array of shape {self.matrix.shape}.")
        rows = Index(labels)
        if twice := [label for row, label in enumerate(labels) if rows[label] != row]:
            raise UserError(f"{source} has more than one row for {some(twice)}.")
        if bad := np.flatnonzero(~np.isfinite(self.matrix).all(1)).tolist():
            raise UserError(f"{source} has NaN or infinite features for {some([labels[row] for row in bad])}.")

    def for_entities(self, entities: Sequence[str]) -> ReadyMade:
        """A row for each of `entities`, which is zero where there is no vector."""
        index = Index(self.labels)
        rows = np.array([index.get(label, -1) for label in entities], int)
        present = rows >= 0
        if not present.any():
            example = f", and ids look like {entities[0]!r}" if entities else ""
            raise UserError(f"{self.source} matches no entity: it has {some(self.labels, 3)}{example}.")
        return ReadyMade(Inputs(self.matrix[rows] * present[:, None], present), self.source, self.digest)


def read(path: Path) -> Vectors:
    """Reads an `.npz` or safetensors file."""
    if not path.is_file():
        raise UserError(f"The feature file {path} does not exist.")
    try:
        labels, matrix = _labelled(path)
        matrix = matrix.astype(np.float32, copy=False)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, safetensors.SafetensorError) as error:
        raise UserError(f"{path} must hold {_LAYOUTS}, and nothing pickled: {error}") from error
    return Vectors(labels, matrix, str(path), files.sha256(path)[:16])


def from_mapping(vectors: Mapping[Any, Any], source: str) -> Vectors:
    """Takes vectors by id from memory. Their order does not change the digest."""
    pairs = sorted(((str(label), vector) for label, vector in vectors.items()), key=lambda pair: pair[0])
    labels = [label for label, _ in pairs]
    try:
        matrix = np.stack([np.asarray(vector, np.float32) for _, vector in pairs])
    except (ValueError, TypeError) as error:
        raise UserError(f"{source} must map ids to vectors of numbers, all of one length: {error}.") from error
    digest = hashlib.sha256(json.dumps(labels).encode() + matrix.tobytes()).hexdigest()[:16]
    return Vectors(labels, matrix, source, digest)


def _labelled(path: Path) -> tuple[list[str], np.ndarray]:
    if path.suffix == ".safetensors":
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
            if "labels" in (file.metadata() or {}):
                arrays["labels"] = np.array(json.loads(file.metadata()["labels"]))
    else:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    matrices = [array for array in arrays.values() if array.ndim == 2]
    labels = arrays.get("labels", arrays.get("ids"))
    if labels is not None and len(matrices) == 1:
        return [x.decode() if isinstance(x, bytes) else str(x) for x in labels.tolist()], matrices[0]
    if matrices:
        raise ValueError(f"it has {some(list(arrays))}")
    return list(arrays), np.stack(list(arrays.values()))

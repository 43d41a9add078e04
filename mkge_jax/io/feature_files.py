"""Ready-made features, matched to entities by label."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors

from mkge_jax.errors import UserError
from mkge_jax.progress import some

_LAYOUTS = "a `features` matrix with its `labels`, or one vector for each label, stored under that label"


def read(path: Path, entities: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """`float32[entities, width]`, zero where the file has no row, and whether it has one."""
    try:
        labels, matrix = _labelled(path)
        matrix = matrix.astype(np.float32, copy=False)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, safetensors.SafetensorError) as error:
        raise UserError(f"{path} must hold {_LAYOUTS}, and nothing pickled: {error}") from error
    if matrix.ndim != 2 or len(matrix) != len(labels):
        raise UserError(f"{path} has {len(labels):,} labels for an array of shape {matrix.shape}.")
    row = {label: number for number, label in enumerate(labels)}
    if len(row) != len(labels):
        twice = [label for number, label in enumerate(labels) if row[label] != number]
        raise UserError(f"{path} has more than one row for {some(twice)}.")
    if bad := np.flatnonzero(~np.isfinite(matrix).all(1)).tolist():
        raise UserError(f"{path} has NaN or infinite features for {some([labels[i] for i in bad])}.")
    rows = np.array([row.get(label, -1) for label in entities])
    present = rows >= 0
    if not present.any():
        raise UserError(f"{path} matches no entity: it has {some(labels, 3)}, and ids look like {entities[0]!r}.")
    return matrix[rows] * present[:, None], present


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

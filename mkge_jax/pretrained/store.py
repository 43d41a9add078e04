"""Features on disk, keyed by the digest of their input. Parts are only ever added, each one whole."""

import json
import uuid
import zipfile
from collections.abc import Container, Sequence
from pathlib import Path

import numpy as np

from mkge_jax import files
from mkge_jax.pretrained.identity import Identity
from mkge_jax.progress import log


class Store:
    """One encoder's features. `shipped` is a read-only store that is looked in first."""

    def __init__(self, root: Path, identity: Identity, shipped: Path | None = None):
        self.identity = identity
        self.folder = root / identity.slug
        self._parts: dict[Path, list[str]] = {}
        self.keys: set[str] = set()
        for folder in ([shipped / identity.slug] if shipped else []) + [self.folder]:
            for part in sorted(folder.glob("*.npz")):
                try:
                    with np.load(part) as arrays:
                        self._index(part, arrays["keys"].astype(str).tolist())
                except (zipfile.BadZipFile, ValueError, EOFError, KeyError):
                    log.warning("%s is damaged. Its features will be computed again.", part)

    def _index(self, part: Path, keys: list[str]) -> None:
        self._parts[part] = keys
        self.keys.update(keys)

    def add(self, keys: Sequence[str], features: np.ndarray) -> None:
        files.write(self.folder / "encoder.json", json.dumps(self.identity.to_json()) + "\n")
        part = self.folder / f"{uuid.uuid4().hex}.npz"
        with files.replacing(part) as scratch, scratch.open("wb") as file:
            np.savez(file, keys=np.array(keys, "S"), features=features)
        self._index(part, list(keys))

    def read(self, wanted: Container[str]) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        for part, keys in self._parts.items():
            if rows := [row for row, key in enumerate(keys) if key in wanted and key not in found]:
                with np.load(part) as arrays:
                    features = arrays["features"][rows].astype(np.float32, copy=False)
                found.update(zip([keys[row] for row in rows], features, strict=True))
        return found


def identities(root: Path, name: str) -> list[Identity]:
    """The versions of an encoder that have features under `root`."""
    return [Identity.from_json(json.loads(path.read_text())) for path in sorted(root.glob(f"{name}-*/encoder.json"))]

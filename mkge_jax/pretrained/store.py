"""Features on disk, keyed by the digest of their input. Parts are only ever added, each one whole."""

import io
import json
import uuid
import zipfile
import zlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mkge_jax import files
from mkge_jax.pretrained.identity import Identity
from mkge_jax.progress import log

FORMAT = 2
_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, ValueError, EOFError, KeyError, RuntimeError)
"""What reading a damaged part raises."""

Features = dict[str, np.ndarray]


class _Part(NamedTuple):
    """A file's keys, and whether it is of format 1, which had no `format` array."""

    keys: list[str]
    first_format: bool


class Store:
    """One encoder's features. `shipped` is a read-only store that is looked in first.

    Features stay in memory alone if the folder cannot be written, or if they are a function's, whose version is
    unknown.

    Attributes:
        keys: the keys that have features. It shrinks when `read` finds a part unusable.
    """

    def __init__(self, root: Path, identity: Identity, shipped: Path | None = None):
        self.identity = identity
        self.folder = root / identity.slug
        self._writing = not identity.is_function
        self._added: Features = {}
        self._parts: dict[Path, _Part] = {}
        self.keys: set[str] = set()
        if not identity.is_function:
            if shipped:
                self._index(shipped / identity.slug)
            self._index(self.folder)

    def add(self, keys: Sequence[str], features: np.ndarray) -> None:
        self._added.update(zip(keys, features.astype(np.float32, copy=False), strict=True))
        self.keys.update(keys)
        if not self._writing:
            return
        try:
            files.write(self.folder / "encoder.json", json.dumps(self.identity.to_json()) + "\n")
            with files.replacing(self.folder / f"{uuid.uuid4().hex}.npz") as scratch, scratch.open("wb") as file:
                np.savez(file, keys=np.array(keys, "S"), features=features, format=FORMAT)
        except OSError as error:
            log.warning("New features are not kept, since %s cannot be written (%s).", self.folder, error.strerror)
            self._writing = False

    def read(self, wanted: Collection[str], is_right: Callable[[Features], bool] | None = None) -> Features:
        """The features of those keys that have any. A part that proves unusable is left out from then on.

        Args:
            is_right: judges the wanted features of each part of format 1.
        """
        found = {key: self._added[key] for key in wanted if key in self._added}
        for path, part in list(self._parts.items()):
            rows = {key: row for row, key in enumerate(part.keys) if key in wanted and key not in found}
            if not rows:
                continue
            try:
                with zipfile.ZipFile(path) as archive:
                    stored = _array(archive, "features")[list(rows.values())].astype(np.float32, copy=False)
            except _DAMAGE:
                self._forget(path, "is damaged")
                continue
            features = dict(zip(rows, stored, strict=True))
            if part.first_format and is_right and not is_right(features):
                self._forget(path, "holds features that an earlier release computed wrongly")
                continue
            found |= features
        return found

    def _index(self, folder: Path) -> None:
        """Newer parts come first, so that one which has been replaced is not read again."""
        for path in sorted(folder.glob("*.npz"), key=lambda path: (path.lstat().st_mtime_ns, path), reverse=True):
            try:
                with zipfile.ZipFile(path) as archive:
                    keys = _array(archive, "keys").astype(str).tolist()
                    self._parts[path] = _Part(keys, first_format="format.npy" not in archive.namelist())
                self.keys.update(keys)
            except _DAMAGE:
                self._forget(path, "is damaged")

    def _forget(self, path: Path, fault: str) -> None:
        log.warning("%s %s. Its features will be computed again, and you may delete it.", path, fault)
        self._parts.pop(path, None)
        self.keys = set(self._added).union(*(part.keys for part in self._parts.values()))


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Reading all of a member before parsing it makes `zipfile` verify its checksum."""
    return np.load(io.BytesIO(archive.read(f"{name}.npy")))


def identities(root: Path, name: str) -> list[Identity]:
    """The versions of an encoder that have features under `root`."""
    found = []
    for path in sorted(root.glob(f"{name}-*/encoder.json")):
        try:
            found.append(Identity.from_json(json.loads(path.read_bytes())))
        except (ValueError, KeyError):
            log.warning("%s is damaged, so its features are used only if their encoder is named.", path)
    return found

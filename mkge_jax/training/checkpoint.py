"""Checkpoints, through Orbax. Each is written whole, checked on loading, and has an older one behind it."""

import enum
import json
import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils
from orbax.checkpoint import v1 as ocp

from mkge_jax import files, hosts, sharding
from mkge_jax.errors import UserError
from mkge_jax.progress import log

FORMAT = 1
_KEPT = 2
_COMMIT_FILE = "commit_success.txt"
"""Orbax writes this last."""
_DAMAGE_CODES = ("DATA_LOSS", "NOT_FOUND", "OUT_OF_RANGE")
"""TensorStore's errors start with a code. A refusal or an outage has another, such as `UNAVAILABLE`."""


class _Reading(enum.IntEnum):
    """How reading a checkpoint went. The worst result on any host holds for all of them."""

    GOOD = 0
    DAMAGED = 1
    UNAVAILABLE = 2


def _checksum(tree: Any) -> int:
    """The sum of all bit patterns. Rows of zeros do not change it, so neither does the device count.

    All hosts must call it. They add in NumPy, since a program for so many arrays is slow to compile.
    """

    def of(shards: Iterable[jax.Shard]) -> int:
        return sum(int(np.asarray(shard.data).view(np.uint32).sum(dtype=np.uint32)) for shard in shards) % 2**32

    arrays = jax.tree.leaves(tree)
    whole = of(array.addressable_shards[0] for array in arrays if array.is_fully_replicated)
    rows = of(shard for array in arrays if not array.is_fully_replicated for shard in array.addressable_shards)
    return (whole + int(multihost_utils.process_allgather(np.uint32(rows)).sum())) % 2**32


def _by_path(tree: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path, simple=True, separator="-"): x for path, x in jax.tree.leaves_with_path(tree)}


def _is_damage(error: BaseException) -> bool:
    """Whether the storage answered, with files that are missing or wrong. An unknown error is no proof of that."""
    if cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        return _is_damage(cause)
    malformed = (json.JSONDecodeError, UnicodeDecodeError, KeyError, ocp.errors.InvalidLayoutError)
    return isinstance(error, (FileNotFoundError, *malformed)) or str(error).startswith(_DAMAGE_CODES)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


def _load(path: epath.Path, target: Any) -> tuple[Any, dict[str, Any]]:
    """This host's part of the arrays, and the metadata. It waits for no other host, since any of them may fail."""
    context = ocp.Context()
    context.array.loading.enable_padding_and_truncation = True
    process = ocp.multihost.process_index()  # On a TPU pod this often differs from `jax.process_index()`.
    context.multiprocessing.active_processes = {process}
    context.multiprocessing.primary_host = process
    with context:
        metadata = ocp.metadata(path).custom_metadata
        if metadata["format"] > FORMAT:
            raise UserError(f"{path} has format {metadata['format']}. Upgrade mkge_jax to resume it.")
        loaded = ocp.load(path, _by_path(target))
    return jax.tree.unflatten(jax.tree.structure(target), [loaded[name] for name in _by_path(target)]), metadata


class Checkpoints:
    """The folder of checkpoints, each named by its position: the number of blocks trained."""

    def __init__(self, folder: epath.Path):
        self._folder = folder
        self._damaged: set[int] = set()

    def _is_complete(self, path: epath.Path) -> bool:
        """A local checkpoint gets its name when it is complete. Object stores cannot rename, so it is marked there."""
        return path.name.isdecimal() and (not files.is_remote(self._folder) or (path / _COMMIT_FILE).exists())

    def _positions(self) -> list[int]:
        """The complete checkpoints, newest first."""
        try:
            paths = list(self._folder.iterdir()) if self._folder.exists() else []
            return sorted((int(path.name) for path in paths if self._is_complete(path)), reverse=True)
        except Exception as error:  # Each file system has errors of its own.
            raise UserError(
                f"Could not list {self._folder} ({_first_line(error)}). Repeat the command when it can be read."
            ) from error

    def save(self, position: int, tree: Any, notes: dict[str, Any]) -> None:
        """Older checkpoints go only after this one is complete."""
        path = self._folder / str(position)
        metadata = {"format": FORMAT, "checksum": _checksum(tree), "notes": notes}
        context = ocp.Context()
        context.asynchronous.timeout_secs = hosts.PATIENCE_SECONDS  # Each host waits for the others' writes.
        context.array.saving.use_compression = False  # It gains little on floats, and needs copies of the tables.
        # Under a limit, a larger table is cut at a divisor of its rows. For a prime number, that is at every row.
        context.array.saving.ocdbt_target_data_file_size = 0
        try:
            with context:
                ocp.save(path, _by_path(tree), overwrite=True, custom_metadata=metadata)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            reason = "the disk is full" if "No space left" in str(error) else str(error)[:300]
            raise UserError(
                f"Could not write {path}: {reason}. Earlier checkpoints are whole; the same command resumes from them."
            ) from error
        if sharding.is_leader():
            self._prune(position)

    def _prune(self, newest: int) -> None:
        """Removes unfinished saves and old checkpoints. A damaged one stays until training has passed it."""
        self._damaged.discard(newest)
        positions = self._positions()
        kept = [position for position in positions if position <= newest and position not in self._damaged][:_KEPT]
        kept += [position for position in positions if position > newest]
        for path in list(self._folder.iterdir()):
            if "tmp" in path.name or (path.name.isdecimal() and int(path.name) not in kept):
                path.rmtree()

    def restore(self, target: Any) -> tuple[Any, dict[str, Any]] | None:
        """The newest good checkpoint and its notes, laid out like the abstract `target`, or None if there is none.

        All hosts take the same one. Tables end in rows of zeros that fill the last device, which loading trims or
        extends.
        """
        positions, below = self._positions(), math.inf
        while True:
            (newest,) = sharding.largest(max((position for position in positions if position < below), default=-1))
            if newest < 0:
                break
            if restored := self._read(int(newest), target, is_listed=newest in positions):
                return restored
            self._damaged.add(int(newest))
            below = newest
        if self._damaged:
            raise UserError(
                f"No checkpoint in {self._folder} can be read. Move that folder away to train from the start."
            )
        return None

    def _read(self, position: int, target: Any, is_listed: bool) -> tuple[Any, dict[str, Any]] | None:
        """One checkpoint and its notes, or None if it is damaged. Any other failure stops the run on all hosts."""
        path, reading, reason = self._folder / str(position), _Reading.GOOD, "on another host"
        if not is_listed:
            reading, reason = _Reading.UNAVAILABLE, "only other hosts see it, and all must share the workdir"
        else:
            try:
                tree, metadata = _load(path, target)
            except (UserError, MemoryError, jax.errors.JaxRuntimeError):
                raise
            except Exception as error:  # Orbax has no one error for damage.
                reading = _Reading.DAMAGED if _is_damage(error) else _Reading.UNAVAILABLE
                reason = _first_line(error)
        (worst,) = sharding.largest(reading)
        if worst == _Reading.UNAVAILABLE:
            raise UserError(
                f"Could not read {path} ({reason}). Nothing was changed. Repeat the command when it can be read, "
                "or move it away to resume from the checkpoint before."
            )
        if worst == _Reading.GOOD:
            if _checksum(tree) == metadata.get("checksum"):
                return tree, metadata["notes"]
            reason = "its checksum is wrong"
        log.warning("Checkpoint %s is damaged (%s) and is passed over.", path, reason)
        return None

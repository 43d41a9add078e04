"""Checkpoints, through Orbax. Each is written whole, checked on loading, and has an older one behind it."""

from typing import Any

import jax
import jax.numpy as jnp
from etils import epath
from orbax.checkpoint import v1 as ocp

from mkge_jax import sharding
from mkge_jax.errors import UserError
from mkge_jax.progress import log

FORMAT = 1
_KEPT = 2


@jax.jit
def _checksum(tree: Any) -> jax.Array:
    """The sum of all bit patterns. Rows of zeros do not change it, so neither does the device count."""
    return sum((jax.lax.bitcast_convert_type(x, jnp.uint32).sum() for x in jax.tree.leaves(tree)), jnp.uint32(0))


def _by_path(tree: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path, simple=True, separator="-"): x for path, x in jax.tree.leaves_with_path(tree)}


class Checkpoints:
    """The folder of checkpoints, each named by the number of blocks trained."""

    def __init__(self, folder: epath.Path):
        self._folder = folder
        self._damaged: list[epath.Path] = []

    def _saved(self) -> list[epath.Path]:
        """Newest first."""
        found = [path for path in self._folder.iterdir() if path.name.isdecimal()] if self._folder.exists() else []
        return sorted(found, key=lambda path: int(path.name), reverse=True)

    def save(self, position: int, tree: Any, notes: dict[str, Any]) -> None:
        """Older checkpoints go only after this one is complete."""
        path = self._folder / str(position)
        metadata = {"format": FORMAT, "checksum": int(_checksum(tree)), "notes": notes}
        try:
            ocp.save(path, _by_path(tree), overwrite=True, custom_metadata=metadata)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            reason = "the disk is full" if "No space left" in str(error) else str(error)[:300]
            raise UserError(
                f"Could not write {path}: {reason}. Earlier checkpoints are whole; the same command resumes from them."
            ) from error
        if sharding.is_leader():
            good = [saved for saved in self._saved() if saved == path or saved not in self._damaged]
            for stale in {*self._saved(), *self._folder.glob("*tmp*")} - {*good[:_KEPT]}:
                stale.rmtree()
            self._damaged = []

    def restore(self, target: Any) -> tuple[Any, dict[str, Any]] | None:
        """The newest good checkpoint and its notes, laid out like the abstract `target`, or None if there is none.

        Tables end in rows of zeros that fill the last device. Loading trims or extends those.
        """
        context = ocp.Context()
        context.array.loading.enable_padding_and_truncation = True
        saved = self._saved()
        for path in saved:
            try:
                metadata = ocp.metadata(path).custom_metadata
                if metadata["format"] > FORMAT:
                    raise UserError(f"{path} has format {metadata['format']}. Upgrade mkge_jax to resume it.")
                with context:
                    loaded = ocp.load(path, _by_path(target))
                tree = jax.tree.unflatten(jax.tree.structure(target), [loaded[name] for name in _by_path(target)])
                if int(_checksum(tree)) != metadata["checksum"]:
                    raise ValueError("its checksum is wrong")
                return tree, metadata["notes"]
            except (UserError, jax.errors.JaxRuntimeError):
                raise
            except Exception as error:  # Orbax has no one error for damage.
                self._damaged.append(path)
                log.warning("Checkpoint %s is damaged (%s) and is passed over.", path, str(error).split("\n")[0][:120])
        if saved:
            raise UserError(
                f"No checkpoint in {self._folder} can be read. Move that folder away to train from the start."
            )
        return None

"""A run's folder: who may use it, and the record of what it holds."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

import filelock

from mkge_jax import files, sharding
from mkge_jax.config import Config, as_text
from mkge_jax.errors import UserError
from mkge_jax.pretrained.identity import Identity
from mkge_jax.serving.storage import MODEL_FILE

_FREE_SETTINGS = ("epochs", "text_encoder", "image_encoder", "image_weights")
"""A run may go on longer, and its encoders are compared by what they are, not by where they lie."""


class Workdir:
    def __init__(self, path: files.PathLike):
        self.path = files.locate(path)
        self.checkpoints = self.path / "checkpoints"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when the process ends, however it ends. `gs://` has no locks."""
        with contextlib.ExitStack() as stack:
            if sharding.is_leader() and not files.is_remote(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(str(self.path / ".lock"), timeout=0))
                except filelock.Timeout:
                    raise UserError(
                        f"Another run is using {self.path}. Wait for it, or choose another --workdir."
                    ) from None
            yield

    def write(self, name: str, content: bytes | str) -> None:
        if sharding.is_leader():
            files.write(self.path / name, content)

    def write_json(self, name: str, content: Any) -> None:
        self.write(name, json.dumps(content, indent=1, ensure_ascii=False) + "\n")

    @property
    def has_model(self) -> bool:
        return (self.path / MODEL_FILE).exists()

    @property
    def _has_checkpoint(self) -> bool:
        return self.checkpoints.exists() and any(path.name.isdecimal() for path in self.checkpoints.iterdir())

    def _record(self) -> dict[str, Any]:
        """The record of the run here. One that never saved anything does not count."""
        if not self._has_checkpoint and not self.has_model:
            return {}
        try:
            return json.loads((self.path / "run.json").read_bytes())
        except (FileNotFoundError, ValueError):
            raise UserError(
                f"{self.path} holds a model or checkpoints but no readable run.json. Choose another --workdir."
            ) from None

    def encoders(self) -> dict[str, Identity]:
        return {name: Identity(**fields) for name, fields in self._record().get("encoders", {}).items()}

    def check(self, config: Config, encoders: Mapping[str, Identity], data: Mapping[str, str]) -> None:
        """Refuses if a run here had other settings or encoders, or differs in any of the `data` digests given."""
        if not (record := self._record()):
            return
        then, encoders_then = Config(**record["config"]), self.encoders()
        differences = [f"the {part} changed" for part, digest in data.items() if record["data"].get(part) != digest]
        for name, value in dataclasses.asdict(config).items():
            if name not in _FREE_SETTINGS and value != getattr(then, name):
                differences.append(
                    f"--{name} was {as_text(getattr(then, name)) or 'not set'}, now {as_text(value) or 'not set'}"
                )
        if config.epochs < then.epochs and not self._has_checkpoint:
            differences.append(f"--epochs was {then.epochs}, now {config.epochs}")
        for name, absent in (("text", "cnn"), ("image", "none")):
            if encoders.get(name) != encoders_then.get(name) and config.modalities == then.modalities:
                differences.append(
                    f"the {name} encoder was {encoders_then.get(name, absent)}, now {encoders.get(name, absent)}"
                )
        if differences:
            raise UserError(
                f"{self.path} holds another run: {'; '.join(differences)}. Nothing was changed. "
                "Choose another --workdir, or delete this one."
            )

    def claim(self, config: Config, encoders: Mapping[str, Identity], data: Mapping[str, str]) -> None:
        self.check(config, encoders, data)
        identities = {name: dataclasses.asdict(identity) for name, identity in encoders.items()}
        self.write_json(
            "run.json", {"format": 1, "config": dataclasses.asdict(config), "encoders": identities, "data": dict(data)}
        )

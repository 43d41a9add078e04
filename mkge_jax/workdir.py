"""A run's folder: who may use it, and the record of what it holds."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import filelock

from mkge_jax import files, sharding
from mkge_jax.config import Config, as_text
from mkge_jax.errors import UserError
from mkge_jax.model.storage import MODEL_FILE
from mkge_jax.pretrained.identity import Identity

FORMAT = 2
_FREE_SETTINGS = (
    "epochs",
    "text_encoder",
    "text_prompt",
    "image_encoder",
    "image_weights",
    "precision",
    "rerank",
    "trust_split",
    "missing_share",
)
"""A run may go on longer, its encoders are compared by what they are, and its second stage is fitted anew anyway."""
_RETUNED_SETTINGS = ("learning_rate", "n3")
_READ_OTHERWISE_THAN_IN_FORMAT_1 = ("attributes", "valid triples")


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
        return {name: Identity.from_json(fields) for name, fields in self._record().get("encoders", {}).items()}

    def earlier_settings(self) -> dict[str, Any]:
        """The settings of a run here whose defaults may have been other than today's. It keeps them."""
        record = self._record()
        settings = record.get("config", {})
        return {name: own for name, own in settings.items() if record["format"] == 1 or name in _RETUNED_SETTINGS}

    def check(self, config: Config, encoders: Mapping[str, Identity], data: Mapping[str, str]) -> None:
        """Refuses if a run here had other settings or encoders, or differs in any of the `data` digests given."""
        if not (record := self._record()):
            return
        now, encoders_then = config.to_json(), self.encoders()
        then = now | record["config"]
        differences = [
            f"the {part} changed"
            for part, digest in data.items()
            if record["data"].get(part, "") != digest
            and not (record["format"] == 1 and part in _READ_OTHERWISE_THAN_IN_FORMAT_1)
        ]
        for name, value in now.items():
            if name not in _FREE_SETTINGS and value != then[name]:
                differences.append(
                    f"--{name} was {as_text(then[name]) or 'not set'}, now {as_text(value) or 'not set'}"
                )
        if config.epochs < then["epochs"] and not self._has_checkpoint:
            differences.append(f"--epochs was {then['epochs']}, now {config.epochs}")
        for name in sorted(encoders.keys() | encoders_then.keys()):
            if encoders.get(name) != encoders_then.get(name) and now["modalities"] == then["modalities"]:
                before, after = (own.get(name, "not a frozen one") for own in (encoders_then, encoders))
                differences.append(f"the {name} encoder was {before}, now {after}")
        if differences:
            raise UserError(
                f"{self.path} holds another run: {'; '.join(differences)}. Nothing was changed. "
                "Choose another --workdir, or delete this one. `update` brings new data into a model."
            )

    def claim(self, config: Config, encoders: Mapping[str, Identity], data: Mapping[str, str]) -> None:
        self.check(config, encoders, data)
        record = {
            "format": self._record().get("format", FORMAT),
            "config": config.to_json(),
            "encoders": {name: identity.to_json() for name, identity in encoders.items()},
            "data": dict(data),
        }
        self.write_json("run.json", record)

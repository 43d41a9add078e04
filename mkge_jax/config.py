"""`Config`: every setting of a run, checked, over a preset."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any

from mkge_jax import settings
from mkge_jax.errors import UserError

_OWN = "own:"
"""Marks the name of a user's object in a stored configuration. The object itself is never stored."""

PRESETS: dict[str, dict[str, Any]] = {
    "accurate": {},
    "instant": {},
    "paper": {
        "interaction": "transe",
        "dim": 50,
        "norm": 1,
        "fusion": "terms",
        "reciprocal": False,
        "unit_ball": True,
        "evidence": 0.0,
        "text_encoder": "cnn",
        "hidden": 0,
        "loss": "margin",
        "optimizer": "adam",
        "learning_rate": 0.005,
        "encoder_learning_rate": 0.0,
        "batch_size": 1024,
        "epochs": 160,
        "eval_every": 20,
        "relation_weight": 0.15,
        "averaging": 0.0,
        "n3": 0.0,
        "feature_dropout": 0.0,
    },
}


@dataclasses.dataclass(frozen=True, init=False)
class Config(settings.RuleSettings, settings.Schedule, settings.EncoderSettings, settings.StepSettings):
    """All groups of settings: those given, over the preset's. `mkge_jax.configure` also fits them to a graph."""

    preset: str = settings.setting(
        "accurate",
        "accurate (the default), instant (no training) or paper; flags win over it",
        settings.one_of(*PRESETS),
    )
    init_from: str = settings.setting("", "start from the structure and relations of this workdir's model")

    def __init__(self, **given: Any):
        fields = {field.name: field for field in dataclasses.fields(self)}
        if unknown := given.keys() - fields.keys():
            raise UserError(f"There is no setting {', '.join(sorted(unknown))}.")
        chosen = {name: _checked(fields[name], value) for name, value in given.items()}
        values = {name: field.default for name, field in fields.items()} | PRESETS[chosen.get("preset", "accurate")]
        if not chosen.get("reciprocal", True):
            values["evidence"] = 0.0
        values |= chosen
        values["modalities"] = _in_order(values["modalities"])
        for name, value in values.items():
            object.__setattr__(self, name, value)
        self._check_together()

    def _check_together(self) -> None:
        if self.image_weights and self.image_encoder not in ("", "alexnet"):
            raise UserError(f"--image_weights are AlexNet's, but --image_encoder is {as_text(self.image_encoder)}.")
        if self.word_vectors and self.text_encoder != "cnn":
            raise UserError("--word_vectors needs --text_encoder=cnn.")
        if self.evidence and not self.reciprocal:
            raise UserError("--evidence differs for heads and tails, so it needs --reciprocal.")
        if self.preset == "instant":
            usual = self.evidence and self.rerank and self.interaction == "complex" and self.fusion == "sum"
            if not usual or self.text_encoder == "cnn" or self.init_from:
                raise UserError(
                    "--preset=instant trains no vectors and answers by rules. It cannot go with --evidence=0, "
                    "--rerank=false, --interaction, --fusion, --text_encoder=cnn or --init_from."
                )
        if len(self.windows) > self.dim:
            raise UserError(f"--windows has more sizes than --dim={self.dim} has room for.")

    def to_json(self) -> dict[str, Any]:
        """The settings as plain data, with a name in place of each of the user's objects."""
        return {field.name: _plain(getattr(self, field.name)) for field in dataclasses.fields(self)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], objects: Mapping[str, Any]) -> "Config":
        """The reverse of `to_json`. `objects` has the user's objects again, under the settings' names."""
        modalities = {_plain(modality): modality for modality in objects.get("modalities", ())}
        values = dict(stored) | {name: value for name, value in objects.items() if name != "modalities"}
        values["modalities"] = [modalities.get(name, name) for name in stored["modalities"]]
        for name, value in [("interaction", values["interaction"]), *(("modalities", m) for m in values["modalities"])]:
            if isinstance(value, str) and value.startswith(_OWN):
                raise UserError(
                    f"This model was trained with your own {value.removeprefix(_OWN)!r}, and code is never stored. "
                    f"Open it in Python and give the same object again: mkge_jax.load(workdir, {name}=...)."
                )
        if _plain(values["interaction"]) != stored["interaction"]:
            raise UserError(
                f"This model's interaction is {stored['interaction']}, not {_plain(values['interaction'])}."
            )
        return cls(**values)


def _in_order(modalities: Any) -> tuple[Any, ...]:
    """The built-in modalities in their usual order, and then the user's."""
    built_in = [name for name in settings.MODALITIES if name in modalities]
    return (*built_in, *(modality for modality in modalities if not isinstance(modality, str)))


def _checked(field: dataclasses.Field, value: Any) -> Any:
    """The value in its field's type, if it is within the field's limit. Text is parsed as a flag would be."""
    default: Any = field.default
    if default is None and value in (None, "auto"):
        return None
    kind = float if default is None else type(default[0] if isinstance(default, tuple) else default)
    try:
        if isinstance(default, tuple):
            items = (
                value.split(",") if isinstance(value, str) else value if isinstance(value, tuple | list) else [value]
            )
            typed: Any = tuple(_converted(field, kind, item) for item in items)
        else:
            typed = _converted(field, kind, value)
    except (ValueError, KeyError):
        wanted = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}[kind]
        raise UserError(f"--{field.name}={as_text(value)} must be {wanted}.") from None
    limit = field.metadata["limit"]
    if not limit.allows(typed):
        raise UserError(f"--{field.name}={as_text(typed)} must be {limit.wording}.")
    return typed


def _converted(field: dataclasses.Field, kind: type, item: Any) -> Any:
    if kind is bool:
        return {"true": True, "false": False, "1": True, "0": False}[str(item).lower()]
    if kind is str and not isinstance(item, str | os.PathLike):
        if field.metadata["takes_objects"] and (callable(item) or hasattr(item, "name")):
            return item
        raise ValueError(item)
    text = str(item).strip()
    if field.name == "norm":
        text = text.lower().removeprefix("l")
    result = kind(text)
    if kind is float and not math.isfinite(result):
        raise ValueError(item)
    return result


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if callable(value) or hasattr(value, "name") and not isinstance(value, os.PathLike):
        return _OWN + getattr(value, "name", getattr(value, "__name__", type(value).__name__))
    return value


def as_text(value: object) -> str:
    """A setting as it is written after `=`."""
    if value is None:
        return "auto"
    if isinstance(value, tuple | list):
        return ",".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(_plain(value))


def as_flags(values: Mapping[str, object]) -> list[str]:
    return [f"--{name}={as_text(value)}" for name, value in values.items()]

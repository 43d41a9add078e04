"""Which frozen encoder is meant, exactly, and where its weights are."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mkge_jax import files
from mkge_jax.errors import UserError
from mkge_jax.pretrained import hub, preprocessing

ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
ALEXNET_SHA256 = "7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02"
FUNCTION = "function"

EncoderFunction = Callable[[list[Any]], Any]
"""A user's own encoder: a list of strings, or of RGB Pillow images, to an array `[items, width]`."""


@dataclasses.dataclass(frozen=True)
class Identity:
    """An encoder. Two are equal if they compute the same features, wherever their files lie.

    Functions are the exception: all that is known of one is its name.

    Attributes:
        name: `alexnet`, a hub id, `folder`, `function`, or `ready-made` for features that came in a file.
        version: the hub commit, a digest of the files, or the function's name.
        location: the local file or folder, if it was not downloaded.
        prompt: what is put before every text, such as e5's `query: `.
        tower: `text` for the text tower of a model that also encodes pictures.
        preprocessing: how it prepares its input otherwise than its family, from `preprocessing.differences`.
        function: the user's own encoder. It is not stored, so an identity that was read back lacks it.
    """

    name: str
    version: str
    location: str = dataclasses.field(default="", compare=False)
    prompt: str = ""
    tower: str = ""
    function: EncoderFunction | None = dataclasses.field(default=None, compare=False, repr=False)
    preprocessing: str = ""

    def __str__(self) -> str:
        model = f"the function {self.version}" if self.is_function else f"{self.name}@{self.version[:8]}"
        if self.preprocessing:
            model += " with its own preprocessing"
        return f"{model} with the prompt {self.prompt!r}" if self.prompt else model

    @property
    def is_function(self) -> bool:
        return self.name == FUNCTION

    @property
    def slug(self) -> str:
        """The name of the folder that holds this encoder's features."""
        parts = [self.name.split("/")[-1], self.version[:12]]
        if self.tower:
            parts.append(self.tower)
        parts += [hashlib.sha256(text.encode()).hexdigest()[:8] for text in (self.prompt, self.preprocessing) if text]
        return re.sub(r"[^\w.-]+", "-", "-".join(parts))

    def to_json(self) -> dict[str, str]:
        """The record to store, which `json.dumps` accepts."""
        record = {"name": self.name, "version": self.version, "location": self.location}
        optional = {"prompt": self.prompt, "tower": self.tower, "preprocessing": self.preprocessing}
        return record | {name: value for name, value in optional.items() if value}

    @classmethod
    def from_json(cls, record: Mapping[str, str]) -> "Identity":
        """The identity of a record from this release or an earlier one."""
        return cls(
            name=record["name"],
            version=record["version"],
            location=record.get("location", ""),
            prompt=record.get("prompt", ""),
            tower=record.get("tower", ""),
            preprocessing=record.get("preprocessing", ""),
        )


PINNED = {
    "dinov2": Identity("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "minilm": Identity("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
    "siglip": Identity("google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"),
}


def resolve(name: str | EncoderFunction, weights: str = "", prompt: str = "") -> Identity:
    """The identity of an encoder. Only a hub id other than the pinned ones needs the network to be resolved.

    Args:
        name: `alexnet`, a key of `PINNED`, a hub id, a folder, or a function.
        weights: a file with AlexNet's weights, in place of the published ones.
        prompt: what to put before every text. If it is empty, the model's own default prompt is used.
    """
    if callable(name):
        return Identity(FUNCTION, getattr(name, "__name__", type(name).__name__), prompt=prompt, function=name)
    if not isinstance(name, str | os.PathLike):
        raise UserError(f"An encoder is a name, a folder or a function, not {type(name).__name__}.")
    if name == "alexnet":
        return _alexnet(weights)
    for short, pinned in PINNED.items():
        if name in (short, pinned.name):
            return dataclasses.replace(pinned, prompt=prompt)
    folder = Path(name).expanduser().absolute()
    if folder.is_dir():
        found = Identity("folder", _digest(folder), str(folder))
    else:
        folder = hub.snapshot(str(name), None)
        found = Identity(str(name), folder.name)
    return with_own_preprocessing(dataclasses.replace(found, prompt=prompt or _default_prompt(folder)), folder)


def with_own_preprocessing(encoder: Identity, folder: Path | None = None) -> Identity:
    """The encoder as its files describe it. A record from 0.2.0 or before may differ, since those did not read them."""
    if not _is_unpinned_model(encoder):
        return encoder
    found = folder or weights(encoder)
    own = preprocessing.differences(encoder.location or encoder.name, lambda file: read_json(found / file))
    return dataclasses.replace(encoder, preprocessing=own)


def text_tower(pictures: Identity) -> Identity | None:
    """The text encoder whose features share a space with this picture encoder's, if there is one."""
    if pictures == PINNED["siglip"]:
        return dataclasses.replace(pictures, tower="text")
    if not _is_unpinned_model(pictures) or read_json(weights(pictures) / "config.json").get("model_type") != "siglip":
        return None
    return dataclasses.replace(pictures, tower="text")


def weights(identity: Identity) -> Path:
    """The weights file of AlexNet, or the folder of another encoder, downloaded if need be."""
    if identity.location:
        return _local_weights(identity)
    if identity.name != "alexnet":
        return hub.snapshot(identity.name, identity.version)
    try:
        return files.download(ALEXNET_URL, files.cache_dir() / Path(ALEXNET_URL).name, ALEXNET_SHA256)
    except ConnectionError as error:
        raise UserError(
            f"{error} Fetch AlexNet's weights elsewhere and pass --image_weights=FILE, or use --image_encoder=dinov2."
        ) from error


def read_json(path: Path) -> Any:
    """The contents of one of a model's files, or an empty dict where it has no such file."""
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Fetch the encoder again.") from error


def _is_unpinned_model(encoder: Identity) -> bool:
    """Whether it has a model folder, whose files alone tell what it is."""
    return (encoder.name == "folder" or "/" in encoder.name) and encoder not in PINNED.values()


def _alexnet(weights: str) -> Identity:
    published = ALEXNET_SHA256[:8]
    if not weights:
        return Identity("alexnet", published)
    path = Path(weights).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"--image_weights: {path} does not exist.")
    digest = files.sha256(path)
    return Identity("alexnet", published if digest == ALEXNET_SHA256 else digest[:16], str(path))


def _digest(folder: Path) -> str:
    parts = sorted(file for pattern in hub.MODEL_FILES for file in folder.rglob(pattern))
    return hashlib.sha256("".join(map(files.sha256, parts)).encode()).hexdigest()[:16]


def _default_prompt(folder: Path) -> str:
    settings = read_json(folder / "config_sentence_transformers.json")
    return (settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or ""


def _local_weights(identity: Identity) -> Path:
    path = Path(identity.location)
    if identity.name == "alexnet":
        unchanged, flag = path.is_file() and _alexnet(str(path)) == identity, "--image_weights"
    else:
        unchanged, flag = path.is_dir() and _digest(path) == identity.version, "--text_encoder or --image_encoder"
    if not unchanged:
        raise UserError(f"The weights of {identity} are no longer at {path}. Give their place with {flag}.")
    return path

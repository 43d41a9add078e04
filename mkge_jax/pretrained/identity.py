"""Which frozen encoder is meant, exactly, and where its weights are."""

import dataclasses
import hashlib
import os
import re
from pathlib import Path

from mkge_jax import files
from mkge_jax.errors import UserError

ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
ALEXNET_SHA256 = "7be5be79"
"""torchvision publishes only the start of the digest."""

_MODEL_FILES = ["*.json", "model.safetensors"]


@dataclasses.dataclass(frozen=True)
class Identity:
    """An encoder. Two are equal if they compute the same features, wherever their files lie.

    Attributes:
        name: `alexnet`, a hub id, `folder`, or `ready-made` for features that came in a file.
        version: the hub commit, or a digest of the files.
        location: the local file or folder, if it was not downloaded.
    """

    name: str
    version: str
    location: str = dataclasses.field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.name}@{self.version[:8]}"

    @property
    def slug(self) -> str:
        return re.sub(r"[^\w.-]+", "-", f"{self.name.split('/')[-1]}-{self.version[:12]}")


PINNED = {
    "dinov2": Identity("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "minilm": Identity("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
}


def resolve(name: str, weights: str = "") -> Identity:
    """Only a hub id other than the pinned ones needs the network to be resolved."""
    if name == "alexnet":
        if not weights:
            return Identity(name, ALEXNET_SHA256)
        path = Path(weights).expanduser().absolute()
        if not path.is_file():
            raise UserError(f"--image_weights: {path} does not exist.")
        digest = files.sha256(path)
        return Identity(name, ALEXNET_SHA256 if digest.startswith(ALEXNET_SHA256) else digest[:16], str(path))
    for short, pinned in PINNED.items():
        if name in (short, pinned.name):
            return pinned
    path = Path(name).expanduser().absolute()
    if path.is_dir():
        parts = sorted(file for pattern in _MODEL_FILES for file in path.rglob(pattern))
        digest = hashlib.sha256("".join(map(files.sha256, parts)).encode()).hexdigest()
        return Identity("folder", digest[:16], str(path))
    return Identity(name, _snapshot(name, None).name)


def weights(identity: Identity) -> Path:
    """The weights file of AlexNet, or the folder of another encoder, downloaded if need be."""
    if identity.location:
        is_alexnet = identity.name == "alexnet"
        if not os.path.exists(identity.location) or identity != resolve(
            "alexnet" if is_alexnet else identity.location, identity.location
        ):
            flag = "--image_weights" if is_alexnet else "--text_encoder or --image_encoder"
            raise UserError(
                f"The weights of {identity} are no longer at {identity.location}. Give their place with {flag}."
            )
        return Path(identity.location)
    if identity.name != "alexnet":
        return _snapshot(identity.name, identity.version)
    try:
        return files.download(ALEXNET_URL, files.cache_dir() / Path(ALEXNET_URL).name, ALEXNET_SHA256)
    except ConnectionError as error:
        raise UserError(
            f"{error} Fetch AlexNet's weights elsewhere and pass --image_weights=FILE, or use --image_encoder=dinov2."
        ) from error


def _snapshot(name: str, commit: str | None) -> Path:
    import huggingface_hub

    cached = commit and huggingface_hub.try_to_load_from_cache(name, "model.safetensors", revision=commit)
    if isinstance(cached, str):
        return Path(cached).parent
    try:
        folder = huggingface_hub.snapshot_download(name, revision=commit, allow_patterns=_MODEL_FILES)
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        raise UserError(
            f"The encoder {name!r} is not a folder, and could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name, or download it elsewhere and give its folder."
        ) from error
    return Path(folder)

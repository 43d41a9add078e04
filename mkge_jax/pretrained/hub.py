"""Whole model folders from the Hugging Face hub.

Its cache is shared with other libraries, and each fetches only the files that it reads. After
`transformers.AutoModel`, a sentence encoder's folder has the weights but not the files that say how to pool and
normalise, and would give other features. So a folder counts as whole only when each file that decides the features
is there, or the hub has said that the model has no such file.
"""

import contextlib
import json
from pathlib import Path

from mkge_jax.errors import UserError

MODEL_FILES = ["*.json", "model.safetensors"]
_DECISIVE_FILES = {"dinov2": [], "siglip": ["tokenizer.json"]}
_SENTENCE_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
]


def snapshot(name: str, commit: str | None) -> Path:
    """The folder of a model at `commit`, or at its latest one. A whole one at a known commit needs no network."""
    import huggingface_hub

    if commit and not _files_in_doubt(name, commit):
        return Path(str(huggingface_hub.try_to_load_from_cache(name, "config.json", revision=commit))).parent
    try:
        folder = Path(huggingface_hub.snapshot_download(name, revision=commit, allow_patterns=MODEL_FILES))
        # Without a network, that returns whatever is cached. Asking for each file in doubt then fails, as it should.
        for file in _files_in_doubt(name, folder.name):
            with contextlib.suppress(huggingface_hub.errors.RemoteEntryNotFoundError):
                huggingface_hub.hf_hub_download(name, file, revision=folder.name)
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        raise UserError(
            f"The encoder {name!r} is not a folder, and could not be fetched whole from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, or download it elsewhere and give its folder."
        ) from error
    return folder


def _files_in_doubt(name: str, commit: str) -> list[str]:
    """The files that decide the features and are neither cached nor known to be absent from the model."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json", revision=commit)
    if not isinstance(config, str):
        return ["config.json"]
    family = json.loads(Path(config).read_bytes()).get("model_type")
    decisive = ["model.safetensors", *_DECISIVE_FILES.get(family, _SENTENCE_FILES)]
    return [file for file in decisive if try_to_load_from_cache(name, file, revision=commit) is None]

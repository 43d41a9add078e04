"""Whole model folders from the Hugging Face hub.

Its cache is shared with other libraries, and each fetches only the files that it reads. After
`transformers.AutoModel`, a sentence encoder's folder has the weights but not the files that say how to pool and
normalise, and would give other features. So a folder counts as whole only when each file that decides the features
is there, or the cached list of the model's files shows that it has no such file.
"""

import json
from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.pretrained.preprocessing import PICTURE_FILE, TOKENIZER_FILE

MODEL_FILES = ["*.json", "model.safetensors"]
_DECISIVE_FILES = {"dinov2": [PICTURE_FILE], "siglip": [PICTURE_FILE, "tokenizer.json", TOKENIZER_FILE]}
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

    def unavailable(cause: str) -> UserError:
        return UserError(
            f"The encoder {name!r} is not a folder, and could not be fetched whole from the Hugging Face hub "
            f"({cause}). Check the name and the network, or download it elsewhere and give its folder."
        )

    config = commit and huggingface_hub.try_to_load_from_cache(name, "config.json", revision=commit)
    if isinstance(config, str) and not _lacking(name, Path(config).parent):
        return Path(config).parent
    try:
        folder = Path(huggingface_hub.snapshot_download(name, revision=commit, allow_patterns=MODEL_FILES))
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        raise unavailable(type(error).__name__) from error
    if lacking := _lacking(name, folder):  # Without a network, the client returns whatever is cached.
        raise unavailable(f"the cache lacks {', '.join(lacking)}")
    return folder


def _lacking(name: str, folder: Path) -> list[str]:
    """The files that decide the features and are neither in a cached folder nor known to be absent from the model."""
    import huggingface_hub

    config = folder / "config.json"
    family = json.loads(config.read_bytes()).get("model_type", "") if config.exists() else ""
    decisive = ["config.json", "model.safetensors", *_DECISIVE_FILES.get(family, _SENTENCE_FILES)]
    absent = [file for file in decisive if not (folder / file).exists()]
    try:
        listed = {file.path for file in huggingface_hub.get_cached_repo_tree(name, revision=folder.name)}
    except huggingface_hub.errors.CachedRepoTreeNotFoundError:
        return absent
    return [file for file in absent if file in listed]

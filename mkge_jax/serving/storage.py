"""A model as one safetensors file. docs/formats.md describes it."""

import dataclasses
import json
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from mkge_jax import files
from mkge_jax.config import Config
from mkge_jax.embedding.views import Encoders
from mkge_jax.errors import UserError
from mkge_jax.graph.graph import SPLITS
from mkge_jax.graph.inputs import Inputs
from mkge_jax.model.trained import Model
from mkge_jax.pretrained.identity import Identity
from mkge_jax.rules.evidence import Evidence

FORMAT = 1
MODEL_FILE = "model.safetensors"
_PLAIN = ("entities", "relations", "names", "descriptions", "vocabulary", "mix", "added")


def save(model: Model, workdir: files.PathLike) -> None:
    """Writes `model.safetensors` in `workdir`, replacing an earlier one in a single step."""
    manifest = {
        "format": FORMAT,
        "config": dataclasses.asdict(model.config),
        "identities": {name: dataclasses.asdict(identity) for name, identity in model.identities.items()},
        **{name: getattr(model, name) for name in _PLAIN},
    }
    tree = {
        # Not in safetensors' own metadata, which is too small for the labels of a large graph.
        "manifest": np.frombuffer(json.dumps(manifest, sort_keys=True).encode(), np.uint8),
        "splits": dict(model.splits),
        "views": {name: view._asdict() for name, view in model.own_views.items()},
        "added_inputs": {name: inputs._asdict() for name, inputs in model.added_inputs.items()},
        "relations": model.relation_table,
        "encoders": model.encoders.params,
        "evidence": model.evidence.arrays() if model.evidence else {},
    }
    arrays = {name: np.asarray(array, order="C") for name, array in traverse_util.flatten_dict(tree, sep="/").items()}
    files.write(files.locate(workdir) / MODEL_FILE, safetensors.numpy.save(arrays))


def load(workdir: files.PathLike) -> Model:
    """The model of a run. It needs only `model.safetensors`: not the data, and no encoder's weights."""
    path = files.locate(workdir) / MODEL_FILE
    if not path.exists():
        raise UserError(f"There is no model at {path}. Train one first, or check --workdir.")
    try:
        tree: dict[str, Any] = traverse_util.unflatten_dict(safetensors.numpy.load(path.read_bytes()), sep="/")
        manifest = json.loads(tree["manifest"].tobytes())
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise UserError(
            f"{path} is damaged or is not an mkge_jax model ({error}). "
            "Delete it and repeat the run's `train` command to write it again."
        ) from error
    if manifest["format"] > FORMAT:
        raise UserError(
            f"{path} has format {manifest['format']}, and this release reads up to {FORMAT}. Upgrade mkge_jax."
        )
    config = Config(**manifest["config"])
    return Model(
        config=config,
        splits={split: tree["splits"][split] for split in SPLITS},
        own_views={name: Inputs(**view) for name, view in tree["views"].items()},
        added_inputs={name: Inputs(**inputs) for name, inputs in tree.get("added_inputs", {}).items()},
        relation_table=tree["relations"],
        encoders=Encoders(tree.get("encoders", {}), config),
        identities={name: Identity(**identity) for name, identity in manifest["identities"].items()},
        evidence=Evidence(**tree["evidence"]) if "evidence" in tree else None,
        **{name: manifest[name] for name in _PLAIN},
    )

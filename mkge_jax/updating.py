"""`update` and `save`: changing a model, and storing it without erasing anyone's changes."""

import os
from typing import Any

from mkge_jax import files
from mkge_jax.errors import UserError, require
from mkge_jax.model import storage
from mkge_jax.model.trained import Model
from mkge_jax.serving import growth
from mkge_jax.workdir import Workdir


def update(
    model: Model, data: Any = None, feature_dir: files.PathLike | None = None, *, retrain: bool = False, **options: Any
) -> Model:
    """The model with new triples, entities, relations, descriptions, pictures and numbers, and without withdrawn facts.

    New facts count at once in rules and filters, and a short fit places new entities and adjusts their neighbours.
    Names are read as in `predict`. A triple that the model has keeps its split. If nothing is new, the result is
    `model` itself.

    Args:
        data: only what is new: a `Graph`, or anything that `load_graph` takes. Triples that it marks as false
            are withdrawn. A dict may also have `withdrawn` triples, and `removed` and `merged` entities.
        retrain: follow with a full run on the model's own graph, with all its updates. `data` is then optional.
        options: `removed`, a list of entities that leave with their facts. `merged`, pairs of (id, into) or rows
            of `duplicates`: the first becomes an alias of the second. For reading `data`: `entities`, `images`,
            `columns`, `text_features` and `image_features`.
    """
    require(model, Model, "model", "a Model")
    require(retrain, bool, "retrain", "True or False")
    if data is not None or options or not retrain:
        model = growth.update(model, growth.read_changes(model, data, **options), feature_dir)
    if not retrain:
        growth.say_if_retrain_is_due(model)
        return model
    from mkge_jax import pipeline

    return pipeline.retrain(model, feature_dir=feature_dir, split=None).model


def save(model: Model, workdir: files.PathLike, *, overwrite: bool = False) -> None:
    """Writes `model.safetensors` in `workdir`, replacing an earlier one in a single step.

    Args:
        overwrite: also if `model` came from there and the file holds an update, or tuned vectors, that it lacks.
    """
    require(model, Model, "model", "a Model")
    folder = Workdir(workdir)
    with folder.locked():
        if not overwrite and model.workdir and os.path.realpath(model.workdir) == os.path.realpath(folder.path):
            history, is_tuned = storage.changes_in(folder.path)
            lacks_update = model.journal.history[: len(history)] != history
            if lacks_update or is_tuned and not model.tuned:
                raise UserError(
                    f"The model in {folder.path} has {'an update' if lacks_update else 'tuned vectors'} that this one "
                    "lacks, and saving would erase that. Load it again and repeat your change, save to another folder, "
                    "or give overwrite=True."
                )
        storage.save(model, folder.path)

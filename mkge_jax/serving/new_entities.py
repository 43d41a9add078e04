"""Entities that training never saw, placed by their text and pictures."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mkge_jax import files
from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Entity, entity_text
from mkge_jax.graph.inputs import Inputs
from mkge_jax.io import picture_files
from mkge_jax.modalities import vocabulary
from mkge_jax.model import trained
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import extraction, features
from mkge_jax.pretrained.store import Store
from mkge_jax.progress import some
from mkge_jax.rules import links, mentions


def _store(model: Model, modality: str, feature_dir: files.PathLike | None) -> Store:
    if modality not in model.own_views:
        raise UserError(f"This model was trained without the {modality} modality.")
    if model.identities[modality].name == features.READY_MADE:
        raise UserError(
            f"This model's {modality} features were ready-made, so it has no encoder for new input. "
            "List the entity in the data, with its features, and train."
        )
    return Store(features.folder(feature_dir), model.identities[modality])


def _text(model: Model, texts: Sequence[str], feature_dir: files.PathLike | None) -> Inputs:
    if model.vocabulary:
        return vocabulary.encode(texts, model.vocabulary, model.config.max_words)
    return extraction.text_features(texts, _store(model, "text", feature_dir))


def _images(model: Model, paths: Sequence[Sequence[files.PathLike]], feature_dir: files.PathLike | None) -> Inputs:
    found = {
        row: [picture_files.from_file(Path(path).expanduser()) for path in own] for row, own in enumerate(paths) if own
    }
    inputs, skipped, _ = extraction.image_features(len(paths), found, _store(model, "image", feature_dir))
    if skipped:
        raise UserError(f"Cannot use {some(skipped)}.")
    return inputs


def text_inputs(model: Model, texts: Sequence[str], feature_dir: files.PathLike | None = None) -> np.ndarray:
    """What `encode_text` takes for these texts: word ids for the Text-CNN, else frozen features."""
    return _text(model, texts, feature_dir).values


def image_inputs(
    model: Model, paths: Sequence[Sequence[files.PathLike]], feature_dir: files.PathLike | None = None
) -> np.ndarray:
    """What `project_images` takes: for each list of picture files, their mean frozen features."""
    return _images(model, paths, feature_dir).values


def add_entities(model: Model, entities: Mapping[str, Entity], feature_dir: files.PathLike | None = None) -> Model:
    """A model with these entities, by id, as well. Nothing is trained, and no existing score changes.

    >>> larger = add_entities(model, {"new": Entity("beagle", "a small hound", images=("beagle.jpg",))})
    """
    if taken := [label for label in entities if label in model.entity_labels]:
        raise UserError(f"The model already has {some(taken)}.")
    if not entities:
        raise UserError("There are no entities to add.")
    texts = [entity_text(entity.name, entity.description) for entity in entities.values()]
    paths = [entity.images for entity in entities.values()]
    inputs = {name: Inputs(np.zeros((len(texts), 0), np.int8), np.zeros(len(texts), bool)) for name in model.own_views}
    # What the model has no view for is passed over, unless it is all that there is.
    if any(texts) and ("text" in inputs or not any(paths)):
        inputs["text"] = _text(model, texts, feature_dir)
    if any(paths) and ("image" in inputs or not any(texts)):
        inputs["image"] = _images(model, paths, feature_dir)
    placed = np.any([own.present for own in inputs.values()], axis=0)
    if not placed.all():
        lost = [label for label, ok in zip(entities, placed, strict=True) if not ok]
        raise UserError(
            f"Nothing places {some(lost)}: "
            f"no picture or word that this model can use (it has {', '.join(model.config.modalities)})."
        )
    inputs.pop("structure", None)
    return _extend(
        model, list(entities), [e.name for e in entities.values()], [e.description for e in entities.values()], inputs
    )


def carry_over(earlier: Model, model: Model) -> Model:
    """`model` with the entities that had been added to `earlier`, a model of the same run."""
    if not earlier.added:
        return model
    labels, names, descriptions = (
        column[-earlier.added :] for column in (earlier.entities, earlier.names, earlier.descriptions)
    )
    return _extend(model, labels, names, descriptions, earlier.added_inputs)


def _extend(
    model: Model, labels: Sequence[str], names: Sequence[str], descriptions: Sequence[str], inputs: Mapping[str, Inputs]
) -> Model:
    nothing = Inputs(np.zeros((len(labels), model.config.dim), np.float32), np.zeros(len(labels), bool))
    views = {name: trained.encode(model.encoders, name, own) for name, own in inputs.items()}
    larger = dataclasses.replace(
        model,
        entities=[*model.entities, *labels],
        names=[*model.names, *names],
        descriptions=[*model.descriptions, *descriptions],
        own_views={name: own.followed_by(views.get(name, nothing)) for name, own in model.own_views.items()},
        added=model.added + len(labels),
        added_inputs={
            name: model.added_inputs[name].followed_by(own) if model.added else own for name, own in inputs.items()
        },
    )
    if not model.evidence:
        return larger
    mentioned = mentions.of(model.config, larger.names, larger.descriptions, larger.trained)
    return dataclasses.replace(larger, evidence=links.with_mentions(model.evidence, mentioned, larger.trained))

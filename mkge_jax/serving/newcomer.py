"""An entity that exists only for one question, and the encoders' inputs for new texts and pictures."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mkge_jax import files
from mkge_jax.errors import UserError, require
from mkge_jax.graph.graph import Entity, Graph
from mkge_jax.modalities.protocol import Context
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import choice
from mkge_jax.progress import some
from mkge_jax.serving import growth
from mkge_jax.serving.answers import numbered

LABEL = "(new entity)"
_LONGEST_NAME = 8


def picture_paths(images: Sequence[files.PathLike] | files.PathLike) -> tuple[Path, ...]:
    listed = [images] if isinstance(images, str | os.PathLike) else images
    require(listed, Sequence, "images", "a list of picture files")
    for path in listed:
        require(path, (str, os.PathLike), "images", "a list of picture files")
    return tuple(Path(path).expanduser() for path in listed)


def as_graph(entities: Mapping[str, Entity]) -> Graph:
    from mkge_jax.io import assemble

    return assemble.of_entities(entities)


def added(
    model: Model,
    text: str | None,
    images: Sequence[files.PathLike],
    numbers: Mapping[str, float] | None,
    links: Sequence[Sequence[str | None]],
    feature_dir: files.PathLike | None,
) -> Model:
    """The model with such an entity, as `LABEL`."""
    require(text, (str, type(None)), "text", "text")
    if unknown := [name for name in numbers or () if name not in model.graph.attributes.names]:
        there = some(list(model.graph.attributes.names), 12) or "none"
        raise UserError(f"There is no attribute {some(unknown)}. The data has {there}.")
    name, colon, description = (text or "").partition(": ")
    if not colon or len(name.split()) > _LONGEST_NAME:
        name, description = "", text or ""
    graph = as_graph({LABEL: Entity(name, description, picture_paths(images), numbers=numbers or {})})
    if links:
        graph = _linked(graph, model, links)
    return growth.place(model, graph, feature_dir, described=1)


def _linked(graph: Graph, model: Model, links: Sequence[Sequence[str | None]]) -> Graph:
    """The one-entity graph with these triples, and with their other ends as further entities."""
    ids = np.array([numbered(model, link) for link in links], np.int32)
    if not ((ids[:, ::2] < 0).sum(1) == 1).all():
        raise UserError("A link has a relation and one known end, and the new entity's end is left open.")
    ends, places = np.unique(ids[:, ::2], return_inverse=True)  # The open end is -1, so it comes first.
    ids[:, ::2] = places.reshape(-1, 2)
    blank = [""] * (len(ends) - 1)
    return dataclasses.replace(
        graph,
        entities=[LABEL, *(model.entities[end] for end in ends[1:])],
        relations=model.relations,
        train=ids,
        names=[*graph.names, *blank],
        descriptions=[*graph.descriptions, *blank],
    )


def inputs(model: Model, modality: str, entities: Sequence[Entity], feature_dir: files.PathLike | None) -> np.ndarray:
    require(model, Model, "model", "a Model")
    own, context = model.encoders.modality(modality), Context(choice.feature_folder(feature_dir))
    if own.encoder and own.encoder.name == choice.READY_MADE:
        raise UserError(f"This model's {modality} features were ready-made, so it has no encoder for new input.")
    prepared = own.prepare(as_graph({str(number): entity for number, entity in enumerate(entities)}), context)
    if context.skipped:
        raise UserError(f"Cannot use {some(context.skipped)}.")
    return prepared.values


def text_inputs(model: Model, texts: Sequence[str], feature_dir: files.PathLike | None = None) -> np.ndarray:
    """What `encode_text` takes for these texts: word ids for the Text-CNN, else frozen features."""
    if isinstance(texts, str) or not isinstance(texts, Sequence):
        raise UserError("`texts` must be a list of texts.")
    return inputs(model, "text", [Entity(description=text) for text in texts], feature_dir)


def image_inputs(
    model: Model, paths: Sequence[Sequence[files.PathLike]], feature_dir: files.PathLike | None = None
) -> np.ndarray:
    """What `project_images` takes: for each list of picture files, their mean frozen features."""
    require(paths, (list, tuple), "paths", "a list of lists of picture files")
    return inputs(model, "image", [Entity(images=picture_paths(own)) for own in paths], feature_dir)

"""An entity that exists only for one question, and the encoders' inputs for new texts and pictures."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mkge_jax import files, sharding
from mkge_jax.errors import UserError, require
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import Entity, Graph
from mkge_jax.modalities.protocol import Context
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import choice
from mkge_jax.progress import some
from mkge_jax.reranking import index as indexes
from mkge_jax.reranking.gaps import Gaps
from mkge_jax.serving import growth
from mkge_jax.serving.answers import ASKED, numbered
from mkge_jax.serving.finding import Source
from mkge_jax.settings import STRUCTURE

LABEL = "(new entity)"
_LONGEST_NAME = 8
_FEWEST_LINKS, _NEGATIVES = 64, 4096
"""Fewer links are repeated, so that any number of them takes the same program."""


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
) -> Source:
    """The model's graph and index with such an entity, as `LABEL` and with the last number. No table is copied."""
    require(text, (str, type(None)), "text", "text")
    if unknown := [name for name in numbers or () if name not in model.graph.attributes.names]:
        there = some(list(model.graph.attributes.names), 12) or "none"
        raise UserError(f"There is no attribute {some(unknown)}. The data has {there}.")
    name, colon, description = (text or "").partition(": ")
    if not colon or len(name.split()) > _LONGEST_NAME:
        name, description = "", text or ""
    described = as_graph({LABEL: Entity(name, description, picture_paths(images), numbers=numbers or {})})
    before, number, facts = model.graph, len(model.entities), _facts(model, links)
    graph = dataclasses.replace(
        before,
        entities=[*before.entities, LABEL],
        train=np.concatenate([before.train, facts]),
        names=[*before.names, *described.names],
        descriptions=[*before.descriptions, *described.descriptions],
        kinds=[*before.kinds, ""] if before.kinds else (),
    )
    changed = np.union1d(facts[:, ::2], [number])
    rows = _rows(model, graph, described, facts, changed, Context(choice.feature_folder(feature_dir)))
    evidence = model.stated(graph.triples, model.text_links_of(graph), graph)
    index = indexes.patched(model.all_facts_index, changed, rows.for_index, evidence, model.mined)
    denied = Facts(model.denied.triples, number + 1, len(graph.relations))
    return Source(model, graph, index, Gaps(index, model.gaps.completeness, asked_about=number), denied)


def _facts(model: Model, links: Sequence[Sequence[str | None]]) -> np.ndarray:
    ids = np.array([numbered(model, link) for link in links], np.int32).reshape(-1, 3)
    if not ((ids[:, ::2] == ASKED).sum(1) == 1).all():
        raise UserError("A link has a relation and one known end, and the new entity's end is left open.")
    ids[ids == ASKED] = len(model.entities)
    return np.unique(ids, axis=0)


def _rows(
    model: Model, graph: Graph, described: Graph, facts: np.ndarray, wanted: np.ndarray, context: Context
) -> Model:
    """As `Model.select` of the `wanted` entities of `graph`. The last is the new one, placed by inputs and facts."""
    from mkge_jax.training import refit

    is_fitted, entities = len(facts) > 0 and STRUCTURE in model.own_views, wanted
    if is_fitted:
        entities = refit.participants(facts, graph.trained, np.random.default_rng(model.config.seed), _NEGATIVES)
    others, count = model.select(entities[:-1], caught_up=True), len(entities)
    inputs, captions, _ = growth.with_described(others, described, np.array([count - 1]), count, context)
    part = dataclasses.replace(
        others,
        graph=dataclasses.replace(others.graph, entities=[*others.entities, LABEL]),
        inputs=inputs,
        captions=captions,
        own_views=growth.views_for(others, inputs, count)[0],
        tuned={},
    )
    if is_fitted:
        repeated = np.resize(facts, (sharding.next_power_of_two(max(len(facts), _FEWEST_LINKS)), 3))
        part = refit.fitted(part, entities, repeated, np.arange(count) == count - 1)
    growth.check_placed(part, count - 1, context, has_facts=len(facts) > 0 and not model.has_vectors)
    return (growth.with_tuning(part, others) if model.tuned else part).select(entities.searchsorted(wanted))


def inputs(model: Model, modality: str, entities: Sequence[Entity], feature_dir: files.PathLike | None) -> np.ndarray:
    require(model, Model, "model", "a Model")
    model.require_vectors(f"`{modality}_inputs`")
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

"""A model for a graph that has changed: `update`, and `add_entities` on the same mechanism."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mkge_jax import files
from mkge_jax.errors import UserError, require
from mkge_jax.graph import changes as graph_changes
from mkge_jax.graph import triples
from mkge_jax.graph.graph import Entity, Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.protocol import Context
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import choice
from mkge_jax.progress import log, some
from mkge_jax.rules import links
from mkge_jax.settings import STRUCTURE

ByModality = Mapping[str, Inputs]


def update(model: Model, data: Any, feature_dir: files.PathLike | None = None, **options: Any) -> Model:
    """The model with new triples, entities, relations, descriptions, pictures and numbers, and without withdrawn facts.

    New facts count at once in rules and filters, and a short fit places new entities and adjusts their neighbours.
    A triple that the model has keeps its split. If nothing is new, the result is `model` itself.

    Args:
        data: only what is new: a `Graph`, or anything that `load_graph` takes. Triples that it marks as false
            are withdrawn.
        options: for reading `data`: `entities`, `images`, `columns`, `text_features` and `image_features`.
    """
    require(model, Model, "model", "a Model")
    if not isinstance(data, Graph):
        from mkge_jax.io.sources import load_changes

        data = load_changes(data, model.entities, model.relations, **options)
    elif options:
        raise UserError(f"A Graph has been read already, so {', '.join(options)} cannot apply.")
    context = Context(choice.feature_folder(feature_dir))
    updated = apply(model, data, context)
    if context.skipped:
        log.warning("Skipped %d bad pictures: %s", len(context.skipped), some(context.skipped))
    return updated


def add_entities(model: Model, entities: Mapping[str, Entity], feature_dir: files.PathLike | None = None) -> Model:
    """A model with these entities, by id, as well. Nothing is trained, and no existing `score_fn` changes.

    >>> larger = add_entities(model, {"new": Entity("beagle", "a small hound", images=("beagle.jpg",))})
    """
    from mkge_jax.io import assemble

    require(model, Model, "model", "a Model")
    require(entities, Mapping, "entities", "a dict of id to Entity")
    if not entities:
        raise UserError("There are no entities to add.")
    return place(model, assemble.of_entities(entities), feature_dir)


def place(model: Model, newcomers: Graph, feature_dir: files.PathLike | None, described: int | None = None) -> Model:
    """`apply`, for new entities that must each get a vector. The rules stay as they were mined.

    Args:
        described: how many of the entities, from the first, are the new ones. The others are ends of their links.
    """
    labels = newcomers.entities[:described]
    if taken := [label for label in labels if label in model.entity_labels]:
        raise UserError(f"The model already has {some(taken)}.")
    context = Context(choice.feature_folder(feature_dir))
    larger = apply(model, newcomers, context, mines_again=False)
    if context.skipped:
        raise UserError(f"Cannot use {some(context.skipped)}.")
    is_placed = np.any([view.present[len(model.entities) :] for view in larger.own_views.values()], axis=0)
    if not is_placed.all():
        lost = [label for label, placed in zip(labels, is_placed, strict=True) if not placed]
        ready = _ready_made(model)
        why = f" Its {' and '.join(ready)} features were ready-made, so it has no encoder for those." if ready else ""
        raise UserError(
            f"Nothing places {some(lost)}: no picture, word or number that this model can use "
            f"(it has {', '.join(model.config.modality_names)}).{why}"
        )
    return larger


def apply(model: Model, changes: Graph, context: Context, mines_again: bool = True) -> Model:
    graph, entities = graph_changes.merged(model.graph, changes)
    described = graph_changes.as_merged(changes, graph, entities)
    inputs, captions, count = dict(model.inputs), dict(model.captions), len(graph.entities)
    for name in inputs:
        modality = model.encoders.modality(name)
        new = modality.checked(modality.prepare(described, context), described)
        _check_width(model, name, new)
        inputs[name] = inputs[name].overlaid(entities, new, count)
        if name in captions:
            new_captions = modality.captions(described, context) or Inputs.absent(len(entities))
            captions[name] = captions[name].overlaid(entities, new_captions, count)
    unreadable = set(_ready_made(model)) - changes.features.keys()
    for name in changes.modalities:
        if name != STRUCTURE and (name not in inputs or name in unreadable):
            log.info("The model has no encoder for the new %s inputs, so they give no vectors.", name)
    return _grown(model, graph, inputs, captions, mines_again)


def _ready_made(model: Model) -> list[str]:
    return [name for name, encoder in model.identities.items() if encoder.name == choice.READY_MADE]


def _check_width(model: Model, name: str, new: Inputs) -> None:
    width = model.inputs[name].values.shape[1]
    if name in model.identities and new.present.any() and width and new.values.shape[1] != width:
        raise UserError(
            f"The new {name} features have {new.values.shape[1]} numbers each, and the model's have {width}."
        )


def carry_over(earlier: Model, model: Model) -> Model:
    """`model` with all that `add` and `update` had brought to `earlier`, a model of the same run."""
    count = len(earlier.entities)
    everyone = np.arange(count)

    def joined(own: ByModality, before: ByModality) -> dict[str, Inputs]:
        return {name: own[name].overlaid(everyone, before.get(name, Inputs.absent(count)), count) for name in own}

    graph = dataclasses.replace(earlier.graph, held_out=model.graph.held_out)
    return _grown(model, graph, joined(model.inputs, earlier.inputs), joined(model.captions, earlier.captions), True)


def _grown(model: Model, graph: Graph, inputs: ByModality, captions: ByModality, mines_again: bool) -> Model:
    """The model moved to a graph whose entities and relations begin with its own."""
    before, count = model.graph, len(graph.entities)
    views, is_changed = {}, np.zeros(count, bool)
    for name, view in model.own_views.items():
        changed = np.flatnonzero(_differs(model.inputs[name], inputs[name])) if name in inputs else np.zeros(0, int)
        new = model.encoders.encode(name, inputs[name].select(changed)) if len(changed) else Inputs.absent(0)
        views[name], is_changed[changed] = view.overlaid(changed, new, count), True
    if not is_changed.any() and graph_changes.is_same(before, graph):
        return model

    grown = dataclasses.replace(
        model, graph=graph, inputs=inputs, captions=captions, own_views=views, tuned={}, is_updated=True
    )
    added = graph.train[~triples.contains(before.train, graph.train)]
    withdrawn = before.train[~triples.contains(graph.train, before.train)]
    has_other_facts = len(added) + len(withdrawn) > 0 or len(graph.relations) > len(before.relations)
    if has_other_facts:
        from mkge_jax.training import refit

        grown = refit.adjusted(grown, added, withdrawn, len(before.relations))
    if model.tuned:
        grown = _with_tuning(grown, model)
    old = len(before.entities)
    return _with_rules(grown, old, mines_again and (has_other_facts or graph.texts[:old] != before.texts))


def _differs(before: Inputs, after: Inputs) -> np.ndarray:
    """`bool[entities]`, for the entities of `after`."""
    extended = before.overlaid(np.zeros(0, int), Inputs(after.values[:0], after.present[:0]), len(after.present))
    return after.present & (~extended.present | (extended.values != after.values).any(1))


def _with_tuning(grown: Model, model: Model) -> Model:
    """Keeps what `with_params` had changed, as a difference from the untuned tables."""
    plain, tuned = dataclasses.replace(model, tuned={}).tables, {}
    for name, table in model.tuned.items():
        tuned[name] = grown.tables[name].copy()
        tuned[name][: len(table)] += table - plain[name]
    return dataclasses.replace(grown, tuned=tuned)


def _with_rules(model: Model, first_new: int, mines_again: bool) -> Model:
    from mkge_jax.training import stages

    if not mines_again:
        if model.rules is None or first_new == len(model.entities):
            return model
        mentioned = stages.text_links(model.config, model.graph, first_new)
        return dataclasses.replace(model, text_links=links.with_newcomers(model.text_links, mentioned))
    model = stages.remined(model)
    if model.calibration is None:  # A model of format 1, or one that has only now got valid triples.
        return stages.completed(model)
    stage = model.stage and model.stage.for_relations(len(model.relations))
    return model.but(stage=stage, calibration=model.calibration.for_relations(model.known_index))

"""A model for a graph that has changed: `update`, and `add_entities` on the same mechanism."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mkge_jax import files
from mkge_jax.errors import UserError, require
from mkge_jax.graph import changes as graph_changes
from mkge_jax.graph import merging, renumbering, resolving, triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import Entity, Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities import catalogue
from mkge_jax.modalities.protocol import Context
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import choice
from mkge_jax.progress import log, some
from mkge_jax.rules import links
from mkge_jax.serving import reviewing
from mkge_jax.settings import STRUCTURE
from mkge_jax.stage_settings import DEFAULT

ByModality = Mapping[str, Inputs]
_RETRAIN_SHARE = 0.1
"""A retrain is due once the facts added and withdrawn since the last full run are this share of those it had."""


def read_changes(model: Model, data: Any, **options: Any) -> Graph:
    """What `mkge_jax.update` is given, with the model's ids in place of names."""
    if not isinstance(data, Graph):
        from mkge_jax.io.sources import load_changes

        data = load_changes(data, [*model.entities, *model.graph.aliases], model.relations, **options)
    elif options:
        raise UserError(f"A Graph has been read already, so {', '.join(options)} cannot apply.")
    return resolving.resolved(data, model.graph)


def update(model: Model, changes: Graph, feature_dir: files.PathLike | None = None) -> Model:
    """The model after the result of `read_changes`, or `model` itself if nothing is new."""
    context = Context(choice.feature_folder(feature_dir))
    updated = apply(model, changes, context)
    if context.skipped:
        log.warning("Skipped %d bad pictures: %s", len(context.skipped), some(context.skipped))
    return updated


def say_if_retrain_is_due(model: Model) -> None:
    journal = model.journal
    reasons = [f"the model has not learned to use the new {name} inputs" for name in journal.waiting]
    if journal.changed >= _RETRAIN_SHARE * journal.trained_on > 0:
        reasons.append(f"{journal.changed:,} facts have changed since the full run on {journal.trained_on:,}")
    if reasons:
        log.warning("A retrain is due: %s. Run `update --retrain`.", ", and ".join(reasons))


def add_entities(model: Model, entities: Mapping[str, Entity], feature_dir: files.PathLike | None = None) -> Model:
    """A model with these entities, by id, as well. Nothing is trained, and no existing `score_fn` changes.

    >>> larger = add_entities(model, {"new": Entity("beagle", "a small hound", images=("beagle.jpg",))})
    """
    from mkge_jax.io import assemble

    require(model, Model, "model", "a Model")
    require(entities, Mapping, "entities", "a dict of id to Entity")
    if not entities:
        raise UserError("There are no entities to add.")
    newcomers, context = assemble.of_entities(entities), Context(choice.feature_folder(feature_dir))
    if taken := [label for label in newcomers.entities if label in model.entity_labels]:
        raise UserError(f"The model already has {some(taken)}.")
    larger = apply(model, newcomers, context, mines_again=False)
    check_placed(larger, len(model.entities), context)
    return larger


def check_placed(model: Model, first_new: int, context: Context, has_facts: bool = False) -> None:
    """Refuses new entities that have a bad picture, or that nothing places: no vector, or no input."""
    if context.skipped:
        raise UserError(f"Cannot use {some(context.skipped)}.")
    is_placed = np.zeros(len(model.entities) - first_new, bool) | has_facts
    for rows in (model.own_views or model.inputs).values():
        is_placed |= rows.present[first_new:]
    if not is_placed.all():
        lost = [label for label, placed in zip(model.entities[first_new:], is_placed, strict=True) if not placed]
        ready = _ready_made(model)
        why = f" Its {' and '.join(ready)} features were ready-made, so it has no encoder for those." if ready else ""
        raise UserError(
            f"Nothing places {some(lost)}: no picture, word or number that this model can use "
            f"(it has {', '.join(model.config.modality_names)}).{why}"
        )


def with_described(
    model: Model, described: Graph, entities: np.ndarray, count: int, context: Context
) -> tuple[dict[str, Inputs], dict[str, Inputs], np.ndarray]:
    """The model's inputs and captions for `count` entities, of which `entities` are `described`, and which got any."""
    inputs, captions, has_inputs = dict(model.inputs), dict(model.captions), np.zeros(len(entities), bool)
    for name in inputs:
        modality = model.encoders.modality(name)
        new = modality.checked(modality.prepare(described, context), described)
        _check_width(model, name, new)
        inputs[name], has_inputs = inputs[name].overlaid(entities, new, count), has_inputs | new.present
        if name in captions:
            new_captions = modality.captions(described, context) or Inputs.absent(len(entities))
            captions[name] = captions[name].overlaid(entities, new_captions, count)
    return inputs, captions, has_inputs


def views_for(model: Model, inputs: ByModality, count: int) -> tuple[dict[str, Inputs], bool]:
    """The model's views for `count` entities, encoded again where their inputs differ, and whether any do."""
    views, has_changed = {}, False
    for name, view in model.own_views.items():
        changed = np.flatnonzero(_differs(model.inputs[name], inputs[name])) if name in inputs else np.zeros(0, int)
        new = model.encoders.encode(name, inputs[name].select(changed)) if len(changed) else Inputs.absent(0)
        views[name], has_changed = view.overlaid(changed, new, count), has_changed or len(changed) > 0
        if name in inputs:
            lost = np.flatnonzero(model.inputs[name].present & ~inputs[name].present[: len(view.present)])
            views[name].values[lost], views[name].present[lost] = 0, False
    return views, has_changed


def apply(model: Model, changes: Graph, context: Context, mines_again: bool = True) -> Model:
    reduced = graph_changes.reduced(model.graph, changes)
    smaller, (graph, entities) = _within(model, reduced), graph_changes.merged(reduced, changes)
    waiting = _report_unused(model, changes)
    aliases, heirs = _merges(model, graph, changes)
    if len(heirs):
        changes = graph_changes.merged(changes, merging.gains(smaller.graph, graph, triples.numbered(heirs)[0]))[0]
        entities = renumbering.places(changes.entities, graph.entities)
    described = graph_changes.as_merged(changes, graph, entities)
    inputs, captions, has_inputs = with_described(smaller, described, entities, len(graph.entities), context)
    is_described = has_inputs | (entities >= len(smaller.entities))
    for own, before in ((inputs, model.inputs), (captions, model.captions)) if len(heirs) else ():
        for name, table in own.items():
            inherits = before[name].present[aliases] & ~table.present[heirs]
            own[name] = table.overlaid(heirs[inherits], before[name].select(aliases[inherits]), len(graph.entities))
            is_described |= np.isin(entities, heirs[inherits])
    grown = _grown(smaller, graph, inputs, captions, mines_again, has_lost_entities=smaller is not model)
    if grown is model:
        return model

    is_described[changes.attributes.entity] = True
    for column in filter(None, (changes.names, changes.descriptions, changes.kinds)):
        is_described |= np.array(list(map(bool, column)))
    rows = np.concatenate([changes.triples, *changes.false_triples.values()])
    rows = triples.distinct(renumbering.mapped(rows, entities, renumbering.places(changes.relations, graph.relations)))
    was_fact, is_fact = (
        triples.contains(own.known, rows) if len(rows) else np.zeros(0, bool) for own in (smaller, grown)
    )
    ends = rows[was_fact & ~is_fact, ::2].ravel()
    emptied = ends[~triples.occurring(grown.known, len(graph.entities))[ends]] if len(ends) else ends
    journal = model.journal if smaller is model else model.journal.renumbered(*renumbering.between(model.graph, graph))
    journal = dataclasses.replace(
        journal,
        facts=np.concatenate([journal.facts, rows]),
        entities=triples.numbered(np.concatenate([journal.entities, entities[is_described]]))[0],
        emptied=triples.numbered(np.concatenate([journal.emptied, emptied]))[0],
        trained_on=journal.trained_on or len(model.graph.train),
        changed=journal.changed + len(model.known) - len(smaller.known) + int(np.sum(was_fact != is_fact)),
        waiting=tuple(dict.fromkeys((*journal.waiting, *waiting))),
    )
    told = repr((changes.fingerprint(), list(changes.kinds), sorted(changes.removed), changes.aliases)).encode()
    told += repr(changes.withdrawn_numbers).encode()
    content = [own.values[entities].tobytes() for own in inputs.values()]
    grown = reviewing.with_reviews(model, grown)
    return dataclasses.replace(grown, journal=journal.followed_by(told, rows.tobytes(), *content))


def _report_unused(model: Model, changes: Graph) -> list[str]:
    """Names the new inputs that the model cannot read, and returns the modalities that a retrain would learn.

    Those do not include a modality that the user left out of the run although its data had inputs for it.
    """
    config, before, waiting = model.config, model.graph, []
    if "text" not in model.inputs and any(changes.texts) and not catalogue.has_inputs("text", before):
        waiting.append("text")
    unreadable = set(_ready_made(model)) - changes.features.keys()
    for name in changes.modalities:
        if name not in (STRUCTURE, "numeric") and (name not in model.inputs or name in unreadable):
            log.info("The model has no encoder for the new %s inputs, so they give no vectors.", name)
    if unused := [name for name in changes.attributes.names if name not in model.numbers]:
        is_wanted = (
            "numeric" in model.inputs or config.preset != "paper" and not catalogue.has_inputs("numeric", before)
        )
        remedy = "`update --retrain` uses them if they go with the links" if is_wanted else "its run left numbers out"
        log.warning("The numbers %s are stored, but the model does not use them: %s.", some(unused), remedy)
        is_new = any(name not in before.attributes.names for name in unused)
        waiting += ["numeric"] if is_wanted and (is_new or "numeric" not in model.inputs) else []
    return waiting if STRUCTURE in model.own_views or config.fusion == "sum" else []


def _merges(model: Model, graph: Graph, changes: Graph) -> tuple[np.ndarray, np.ndarray]:
    """The model's numbers of the entities that `changes` merge away, and the graph's of those that they go into."""
    old = [label for label in changes.aliases if label in model.entity_labels]
    aliases = np.array([model.entity_labels.index(label) for label in old], np.int32)
    return aliases, renumbering.places([graph.aliases[label].into for label in old], graph.entities if old else ())


def _within(model: Model, graph: Graph) -> Model:
    """The model without the entities that the graph lacks, or itself. Its rules and journal are then out of date."""
    if graph is model.graph or (stays := renumbering.places(model.entities, graph.entities) >= 0).all():
        return model
    kept = np.flatnonzero(stays)

    def selected(tables: ByModality) -> dict[str, Inputs]:
        return {name: table.select(kept) for name, table in tables.items()}

    return dataclasses.replace(
        model,
        graph=renumbering.relabelled(model.graph, renumbering.only(model.entities, stays), model.relations),
        inputs=selected(model.inputs),
        captions=selected(model.captions),
        own_views=selected(model.own_views),
        tuned={name: table[kept] for name, table in model.tuned.items()},
        text_links=links.NO_LINKS,
        catch_up=None,
    )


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
    smaller = _within(model, graph_changes.reduced(model.graph, earlier.graph))
    graph = earlier.journal.replayed(earlier.graph, model.graph)
    journal = earlier.journal.renumbered(*renumbering.between(earlier.graph, graph))
    count = len(graph.entities)

    def joined(own: ByModality, before: ByModality) -> dict[str, Inputs]:
        absent = Inputs.absent(len(earlier.entities))
        brought = {name: before.get(name, absent).select(earlier.journal.entities) for name in own}
        return {name: own[name].overlaid(journal.entities, brought[name], count) for name in own}

    inputs, captions = joined(smaller.inputs, earlier.inputs), joined(smaller.captions, earlier.captions)
    grown = _grown(smaller, graph, inputs, captions, True, has_lost_entities=smaller is not model)
    return dataclasses.replace(grown, journal=journal)


def _grown(
    model: Model, graph: Graph, inputs: ByModality, captions: ByModality, mines_again: bool, has_lost_entities: bool
) -> Model:
    """The model moved to a graph whose entities and relations begin with its own."""
    from mkge_jax.training import stages

    if graph.withdrawn_numbers and "numeric" in inputs:  # An entity may have lost its last one.
        inputs = {
            **inputs,
            "numeric": model.encoders.modality("numeric").prepare(graph, Context(choice.feature_folder(None))),
        }
    before, (views, has_changed) = model.graph, views_for(model, inputs, len(graph.entities))
    has_changed |= any(_differs(model.inputs[name], own).any() for name, own in inputs.items() if name not in views)
    if not has_lost_entities and not has_changed and graph_changes.is_same(before, graph):
        return model
    if not len(graph.train):
        raise UserError("This would leave the model without a training triple. Nothing was changed.")

    added = graph.train[~triples.contains(before.train, graph.train)]
    withdrawn = before.train[~triples.contains(graph.train, before.train)]
    if STRUCTURE in views and (len(withdrawn) or has_lost_entities):
        # An entity that has lost its last training triple is like one that never had any.
        is_kept = views[STRUCTURE].present & graph.trained
        views[STRUCTURE] = Inputs(views[STRUCTURE].values * is_kept[:, None], is_kept)
    grown = dataclasses.replace(model, graph=graph, inputs=inputs, captions=captions, own_views=views, tuned={})
    has_other_facts = len(added) + len(withdrawn) > 0 or len(graph.relations) > len(before.relations)
    if not model.has_vectors:
        grown = dataclasses.replace(grown, relation_table=stages.no_relation_vectors(len(graph.relations)))
    elif has_other_facts:
        from mkge_jax.training import refit

        grown = refit.adjusted(grown, added, withdrawn, len(before.relations))
    if model.tuned:
        grown = with_tuning(grown, model)
    old = len(before.entities)
    is_stale = mines_again and (has_other_facts or has_lost_entities or graph.texts[:old] != before.texts)
    grown = _with_rules(grown, model, is_stale)
    is_same_split = np.array_equal(before.valid, graph.valid) and np.array_equal(before.test, graph.test)
    return grown if is_same_split and not has_lost_entities else stages.with_catch_up(grown)


def _differs(before: Inputs, after: Inputs) -> np.ndarray:
    """`bool[entities]`, for the entities of `after`."""
    extended = before.overlaid(np.zeros(0, int), Inputs(after.values[:0], after.present[:0]), len(after.present))
    return after.present & (~extended.present | (extended.values != after.values).any(1))


def with_tuning(grown: Model, model: Model) -> Model:
    """Keeps what `with_params` had changed, as a difference from the untuned tables."""
    plain, tuned = dataclasses.replace(model, tuned={}).tables, {}
    for name, table in model.tuned.items():
        tuned[name] = grown.tables[name].copy()
        tuned[name][: len(table)] += table - plain[name]
    return dataclasses.replace(grown, tuned=tuned)


def _with_rules(model: Model, before: Model, mines_again: bool) -> Model:
    from mkge_jax.training import stages

    if not mines_again:
        has_more = len(model.entities) > len(before.entities)
        model = dataclasses.replace(model, text_links=before.text_links_of(model.graph)) if has_more else model
        return model.with_completeness() if model.missing_shares else model
    model = stages.remined(model)
    if model.calibration is None:  # A model of an earlier format.
        return stages.completed(dataclasses.replace(model, stage_settings=DEFAULT))
    facts = Facts(stages.fitting_triples(model.graph), len(model.entities), len(model.relations))
    reranker = model.reranker and model.reranker.for_relations(facts.relations)
    model = dataclasses.replace(model, reranker=reranker, calibration=model.calibration.for_relations(facts))
    return model.with_completeness() if before.missing_shares else model

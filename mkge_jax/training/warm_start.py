"""`--init_from`: starting from an earlier model, also on a graph that has grown since."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mkge_jax.embedding.fusion import FUSED
from mkge_jax.errors import UserError
from mkge_jax.graph import changes as graph_changes
from mkge_jax.graph import renumbering, triples
from mkge_jax.graph.graph import SPLITS, Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.protocol import Modality
from mkge_jax.model.journal import Journal
from mkge_jax.model.trained import Model
from mkge_jax.progress import log, some
from mkge_jax.settings import STRUCTURE, ScoreSettings
from mkge_jax.training.state import RELATION, Problem


def _in_graph(facts: np.ndarray, earlier: Model, graph: Graph) -> np.ndarray:
    """Those of the earlier model's triples whose labels the graph has, by the graph's numbers."""
    return renumbering.mapped(facts, *renumbering.between(earlier.graph, graph))


def with_earlier_updates(graph: Graph, earlier: Model) -> tuple[Graph, Journal]:
    """The graph with all that `add` and `update` brought to the earlier model, and the record of it."""
    if not earlier.is_updated and not earlier.graph.aliases:
        return graph, Journal()
    larger = earlier.journal.replayed(earlier.graph, graph)
    if graph_changes.is_same(graph, larger):
        log.info("The data holds all the updates of the model of --init_from.")
    else:
        counts = len(larger.triples), len(larger.entities), len(graph.triples), len(graph.entities)
        log.info(
            "The updates of the model of --init_from are applied to the data, which then has "
            "{:,} triples and {:,} entities in place of {:,} and {:,}.".format(*counts)
        )
    journal = earlier.journal.renumbered(*renumbering.between(earlier.graph, larger))
    return larger, dataclasses.replace(journal, trained_on=0, changed=0, is_retrained=False)


def with_earlier_features(inputs: Mapping[Modality, Inputs], graph: Graph, earlier: Model) -> dict[Modality, Inputs]:
    """The inputs with the features that updates brought. Of their pictures, the earlier model has nothing else."""
    result, places = dict(inputs), renumbering.places(earlier.entities, graph.entities)
    brought = earlier.journal.entities[places[earlier.journal.entities] >= 0]
    for modality, own in inputs.items():
        if modality.name not in earlier.identities:
            continue
        stored = earlier.inputs[modality.name].select(brought)
        if modality.encoder == earlier.identities[modality.name]:
            result[modality] = own.overlaid(places[brought], stored, len(graph.entities))
        elif lost := [earlier.entities[entity] for entity in brought[stored.present & ~own.present[places[brought]]]]:
            log.warning(
                "The %s features that updates gave %s are of another encoder than this run's. Add theirs to the data.",
                modality.name,
                some(lost),
            )
    return result


def with_earlier_split(graph: Graph, earlier: Model) -> Graph:
    """Where the split is ours, each triple keeps the place that it has in the earlier model, and new ones go to train.

    Another seed or size for a split of the very same data stays as it was asked for.
    """
    if not graph.held_out:
        return graph
    pool = np.concatenate([graph.train, *(getattr(graph, split) for split in graph.held_out)])
    numbers = renumbering.between(earlier.graph, graph)
    before = {split: renumbering.mapped(earlier.splits[split], *numbers) for split in SPLITS}
    if all(np.array_equal(before[split], getattr(graph, split)) for split in graph.held_out):
        return graph
    has_grown = len(graph.triples) != len(earlier.known) or earlier.is_updated or earlier.config.init_from
    is_same_data = not has_grown and triples.contains(np.concatenate([*before.values()]), pool).all()
    if is_same_data and (graph.origin.split_seed or len(graph.train) != len(earlier.graph.train)):
        return graph
    is_held, is_placed = {}, triples.contains(before["train"], pool)  # After a merge, two triples may be one.
    for split in graph.held_out:
        is_held[split] = triples.contains(before[split], pool) & ~is_placed
        is_placed |= is_held[split]
    log.info("Held-out triples keep the places that they have in the model of --init_from. New ones go to train.")
    splits = {split: pool[held] for split, held in is_held.items()} | {
        "train": pool[~np.any([*is_held.values()], axis=0)]
    }
    return dataclasses.replace(graph, **splits)


def values(earlier: Model, settings: ScoreSettings, graph: Graph, problem: Problem) -> dict[str, Any]:
    """`Problem.start`: structure and relations by label, and each encoder that reads the same inputs as before."""
    same_form = (earlier.config.dim, earlier.config.reciprocal) == (settings.dim, settings.reciprocal)
    if STRUCTURE not in earlier.own_views or not same_form:
        raise UserError(
            "--init_from needs a model with structure vectors and the same --dim and --reciprocal as this run "
            f"({settings.dim}, {settings.reciprocal})."
        )
    held_out = np.concatenate([graph.valid, graph.test])
    if leaked := int(triples.contains(_in_graph(earlier.graph.train, earlier, graph), held_out).sum()):
        raise UserError(
            f"The model of --init_from was trained on {leaked:,} of this run's valid and test triples. "
            "Give both runs the same splits."
        )

    def matched(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([table, np.full_like(table[:1], np.nan)])[rows]

    table, present = earlier.own_views[STRUCTURE]
    if name := next((name for name in (STRUCTURE, FUSED) if name in earlier.tuned), None):
        table = table + earlier.tuned[name] - dataclasses.replace(earlier, tuned={}).tables[name]
    structure = matched(
        np.where(present[:, None], table, np.nan), renumbering.places(graph.entities, earlier.entities)[graph.trained]
    )
    if np.isnan(structure).all():
        raise UserError("The model of --init_from shares no entity with this graph.")
    relations = renumbering.places(graph.relations, earlier.relations)
    relation_table = {
        name: np.concatenate([matched(part, relations) for part in np.split(array, earlier.scorer.directions)])
        for name, array in earlier.relation_table.items()
    }
    return {STRUCTURE: structure, RELATION: relation_table} | _encoders(earlier, problem)


def _encoders(earlier: Model, problem: Problem) -> dict[str, Any]:
    before = {modality.name: modality for modality in earlier.encoders.modalities}
    kept: dict[str, Any] = {}
    for modality in problem.modalities:
        if modality.name == STRUCTURE or modality.name not in before:
            continue
        weights = modality.carried_over(before[modality.name], earlier.encoders.params)
        shapes = {name: problem.shapes.get(name) for name in weights}
        if weights and jax.tree.map(np.shape, weights) == jax.tree.map(lambda array: array.shape, shapes):
            kept |= weights
        else:
            log.info(
                "The %s encoder starts afresh: that of --init_from reads other inputs or has another size.",
                modality.name,
            )
    return kept

"""`--init_from`: starting from an earlier model, also on a graph that has grown since."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.graph import triples
from mkge_jax.graph.graph import SPLITS, Graph
from mkge_jax.model.trained import Model
from mkge_jax.progress import log
from mkge_jax.settings import STRUCTURE, ScoreSettings
from mkge_jax.training.state import RELATION, Problem


def _numbers(wanted: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """The place of each wanted label among `labels`, or -1."""
    place = {label: number for number, label in enumerate(labels)}
    return np.array([place.get(label, -1) for label in wanted], np.int32)


def _in_graph(facts: np.ndarray, earlier: Model, graph: Graph) -> np.ndarray:
    """Those of the earlier model's triples whose labels the graph has, by the graph's numbers."""
    entity, relation = _numbers(earlier.entities, graph.entities), _numbers(earlier.relations, graph.relations)
    renumbered = np.stack([entity[facts[:, 0]], relation[facts[:, 1]], entity[facts[:, 2]]], axis=1)
    return renumbered[(renumbered >= 0).all(1)]


def with_earlier_split(graph: Graph, earlier: Model) -> Graph:
    """Where the split is ours and the facts have changed, each triple keeps its place and new ones go to train."""
    if not graph.held_out:
        return graph
    pool = np.concatenate([graph.train, *(getattr(graph, split) for split in graph.held_out)])
    before = {split: _in_graph(earlier.splits[split], earlier, graph) for split in SPLITS}
    if len(graph.triples) == len(earlier.known) and triples.contains(np.concatenate([*before.values()]), pool).all():
        return graph
    is_held = {split: triples.contains(before[split], pool) for split in graph.held_out}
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
    structure = matched(
        np.where(present[:, None], table, np.nan), _numbers(graph.entities, earlier.entities)[graph.trained]
    )
    if np.isnan(structure).all():
        raise UserError("The model of --init_from shares no entity with this graph.")
    relations = _numbers(graph.relations, earlier.relations)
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

"""Model files of earlier formats, as the present one has them."""

import dataclasses
from typing import Any

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.inputs import Inputs
from mkge_jax.model import format_3
from mkge_jax.rules import one_step
from mkge_jax.rules.links import DEGREE_BUCKETS, NO_LINKS
from mkge_jax.stage_settings import DEFAULT

Tree = dict[str, Any]

_NEAR_LEVELS, _BARRED = 8, -20.0


def to_present(manifest: Tree, tree: Tree) -> tuple[Tree, Tree]:
    for step in (_from_format_1, _from_format_2, format_3.to_format_4)[manifest["format"] - 1 :]:
        manifest, tree = step(manifest, tree)
    return manifest, tree


def _from_format_2(manifest: Tree, tree: Tree) -> tuple[Tree, Tree]:
    """The model answers as it did. Its networks were fitted with a bonus for entities without facts, which stays."""
    mined, settings = dict(tree.get("stage", {})), dataclasses.asdict(DEFAULT)
    learned = {name: mined.pop(name) for name in ("networks", "newcomer_networks", "newcomer_odds") if name in mined}
    if mined:
        tree, settings = tree | {"mined": mined}, settings | {"newcomer_ceiling": 1.5}
    if "networks" in learned:
        tree = tree | {"reranker": learned}
    features = [name.replace("surroundings", "neighbour mean") for name in manifest.get("features", [])]
    return manifest | {"features": features, "stage_settings": settings}, tree


def _from_format_1(manifest: Tree, tree: Tree) -> tuple[Tree, Tree]:
    """The model scores as it did. It has no second stage and no confidence, which only `train` and `update` fit."""
    count, added = len(manifest["entities"]), manifest["added"]
    states = {name: {"encoder": identity} for name, identity in manifest["identities"].items()}
    states = {"structure": {}, "text": {"vocabulary": manifest["vocabulary"]}} | states
    # Format 1 kept the inputs of added entities alone.
    inputs = {name: Inputs.absent(count) for name in tree["views"] if name != "structure"}
    for name, own in tree.get("added_inputs", {}).items():
        inputs[name] = inputs[name].overlaid(np.arange(count - added, count), Inputs(**own), count)
    splits = tree["splits"]
    arrays = {
        "splits": splits | {"valid": splits["valid"][~triples.contains(splits["test"], splits["valid"])]},
        "inputs": {name: own._asdict() for name, own in inputs.items()},
        **(_rules(**tree["evidence"]) if "evidence" in tree else {"text_links": NO_LINKS}),
    }
    notes = {"modalities": states, "kinds": [], "attributes": [], "held_out": [], "is_updated": added > 0}
    return manifest | notes, tree | arrays


def _rules(start: np.ndarray, other: np.ndarray, kind: np.ndarray, worth: np.ndarray, weights: np.ndarray) -> Tree:
    """Format 1 had a dense `worth[role, kind, level]` under three weights.

    Its kinds were today's, then eight levels of shared neighbours, then the link of an entity to itself. The links by
    shared neighbours stay, among the links from text.
    """
    link_weight, neighbour_weight, bars_linked_pairs = weights
    roles, worth = len(worth), worth[:, :-1]
    bonus, confidence = worth * link_weight, one_step.FLOOR * np.expm1(worth)
    bonus[:, -_NEAR_LEVELS:], confidence[:, -_NEAR_LEVELS:] = worth[:, -_NEAR_LEVELS:] * neighbour_weight, 0
    if bars_linked_pairs:
        is_another_role = np.arange(roles * DEGREE_BUCKETS) // DEGREE_BUCKETS != np.arange(roles)[:, None]
        bonus[:, : roles * DEGREE_BUCKETS][is_another_role] = _BARRED
    kept = np.nonzero(bonus.any(2) | confidence.any(2))
    anchor = np.repeat(np.arange(len(start) - 1), np.diff(start))
    links = np.stack([anchor, kind, other], axis=1, dtype=np.int32)
    return {
        "rules": {"keys": one_step.key(*kept), "confidence": confidence[kept], "bonus": bonus[kept]},
        "text_links": links[(kind >= roles * DEGREE_BUCKETS) & (anchor != other)],
    }

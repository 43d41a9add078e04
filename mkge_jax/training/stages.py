"""What is fitted beside and after the vectors: rules, the second stage and confidence."""

import dataclasses

import numpy as np
from jax.sharding import Mesh

from mkge_jax import allocator
from mkge_jax.config import Config
from mkge_jax.graph.graph import Graph
from mkge_jax.model.trained import Model
from mkge_jax.progress import log
from mkge_jax.reranking import fitting, likeness, ridge
from mkge_jax.reranking.held_out import HeldOutSet
from mkge_jax.reranking.numbers import Differences
from mkge_jax.reranking.stage import Mined
from mkge_jax.rules import links, mentions, one_step, paths, trust
from mkge_jax.rules.evidence import Evidence
from mkge_jax.rules.links import Links
from mkge_jax.rules.paths import PathRules
from mkge_jax.stage_settings import DEFAULT, StageSettings
from mkge_jax.training import cold_start


def fitting_triples(graph: Graph) -> np.ndarray:
    """All the facts that a fit may read, as answers or as negatives to leave out. Of test it may know the size."""
    return np.concatenate([graph.train, graph.valid])


def text_links(config: Config, graph: Graph) -> np.ndarray:
    """The mentions, if the model has rules and reads text."""
    if not config.evidence or "text" not in config.modalities:
        return links.NO_LINKS
    trained = graph.trained
    return links.from_mentions(mentions.of(graph.names, graph.descriptions, trained), trained, len(graph.relations))


def one_step_rules(
    config: Config, graph: Graph, text_links: np.ndarray, settings: StageSettings = DEFAULT
) -> Evidence | None:
    if not config.evidence:
        return None
    found = Links(graph.train, text_links, len(graph.entities), len(graph.relations))
    evidence = Evidence(one_step.mine(found, graph.trained, config.evidence, settings), found)
    return trust.overruled(evidence, graph.valid, settings) if config.trust_split else evidence


def path_rules(graph: Graph, evidence: Evidence, settings: StageSettings = DEFAULT) -> PathRules:
    return paths.mine(evidence.links, links.type_count(len(graph.relations)), graph.trained, settings)


def mined(model: Model, evidence: Evidence, ready: PathRules | None = None) -> Mined:
    """It reads validation only for which rules that has no example of. A model's bases and ridges stay."""
    graph, settings, earlier = model.graph, model.stage_settings, model.mined
    numbers, unconfirmed = model.number_table, np.zeros(len(evidence.rules.keys), np.float32)
    if not model.config.trust_split:
        unconfirmed = trust.unconfirmed(evidence, graph.valid, settings)
    return Mined(
        paths=ready or path_rules(graph, evidence, settings),
        bases=earlier.bases if earlier else likeness.bases(model.likenesses, model.captions, graph.trained, settings),
        differences=Differences.of(evidence.links.facts, numbers) if numbers.size else None,
        ridges=earlier.ridges if earlier else ridge.of_modalities(model.likenesses, graph.trained, settings),
        unconfirmed=unconfirmed,
    )


def completed(model: Model, ready: PathRules | None = None, mesh: Mesh | None = None) -> Model:
    """The model with its second stage, if its settings ask for one, and with confidence, if it has valid triples.

    Args:
        ready: its `path_rules`, if they have been mined already.
    """
    config, graph = model.config, model.graph
    has_stage = config.rerank and model.evidence
    if has_stage:
        log.info("Mining rules and fitting the second stage.")
    model = dataclasses.replace(model, mined=mined(model, has_stage, ready) if has_stage else None, reranker=None)
    if not (config.eval_every and len(graph.valid)):
        return model
    allocator.release_freed_memory()
    index, reranker = model.train_only_index_on(mesh), None
    sets = [HeldOutSet.of(index, graph.valid, unlabelled=len(graph.test) / len(graph.valid))]
    if has_stage:
        if not sets[0].has_many_newcomers and (simulated := cold_start.simulated(model, index)):
            sets.append(simulated)
        if not (reranker := fitting.reranker(sets, config.seed)):
            log.info("There are too few valid triples to learn from, so vectors and rules count by fixed weights.")
    return dataclasses.replace(model, reranker=reranker, calibration=fitting.calibration(sets, reranker))


def remined(model: Model) -> Model:
    """The model with rules mined afresh from its graph. What the second stage learned on validation stays."""
    config, graph = model.config, model.graph
    mentioned = text_links(config, graph)
    if model.rules is not None:  # The weight that validation chose.
        config = dataclasses.replace(config, evidence=max(float(model.rules.weight), 1e-9))
    model = model.with_evidence(one_step_rules(config, graph, mentioned, model.stage_settings), mentioned)
    return dataclasses.replace(model, mined=mined(model, model.evidence)) if model.mined and model.evidence else model

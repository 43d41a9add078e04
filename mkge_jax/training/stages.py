"""What is fitted beside and after the vectors: rules, the second stage and confidence."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jax.sharding import Mesh

from mkge_jax import allocator
from mkge_jax.config import Config
from mkge_jax.graph import triples
from mkge_jax.graph.changes import NO_TRIPLES
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.encoders import Encoders
from mkge_jax.modalities.protocol import Modality
from mkge_jax.model.trained import CatchUp, Model
from mkge_jax.progress import log
from mkge_jax.reranking import calibrating, fine_tuning, likeness, ridge, shipped
from mkge_jax.reranking.held_out import HeldOutSet
from mkge_jax.reranking.numbers import Differences
from mkge_jax.reranking.stage import Mined
from mkge_jax.rules import links, mentions, one_step, paths, trust
from mkge_jax.rules.evidence import Evidence
from mkge_jax.rules.links import Links
from mkge_jax.rules.paths import PathRules
from mkge_jax.settings import STRUCTURE
from mkge_jax.stage_settings import DEFAULT, StageSettings
from mkge_jax.training import cold_start, refit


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
    if model.has_vectors and len(graph.valid) and not model.config.trust_split:
        unconfirmed = trust.unconfirmed(evidence, graph.valid, settings)
    return Mined(
        paths=ready or path_rules(graph, evidence, settings),
        bases=earlier.bases if earlier else likeness.bases(model.likenesses, model.captions, graph.trained, settings),
        differences=Differences.of(evidence.links.facts, numbers) if numbers.size else None,
        ridges=earlier.ridges if earlier else ridge.of_modalities(model.likenesses, graph.trained, settings),
        unconfirmed=unconfirmed,
    )


def without_vectors(config: Config, graph: Graph, inputs: Mapping[Modality, Inputs]) -> Model:
    """An instant model, with its one-step rules."""
    model = Model(
        config=config,
        graph=graph,
        encoders=Encoders({}, tuple(inputs), config.dim, config.unit_ball),
        inputs={modality.name: own for modality, own in inputs.items() if modality.name != STRUCTURE},
        own_views={},
        relation_table=no_relation_vectors(len(graph.relations)),
    )
    mentioned = text_links(config, graph)
    return model.with_evidence(one_step_rules(config, graph, mentioned), mentioned)


def no_relation_vectors(relations: int) -> dict[str, np.ndarray]:
    return {"vector": np.zeros((2 * relations, 2), np.float32)}


def completed(model: Model, ready: PathRules | None = None, mesh: Mesh | None = None) -> Model:
    """The model with its second stage, if its settings ask for one, and with confidence.

    Args:
        ready: its `path_rules`, if they have been mined already.
    """
    config, graph = model.config, model.graph
    has_stage, is_validated = config.rerank and model.evidence, model.has_vectors and config.eval_every
    if has_stage:
        log.info("Mining rules and preparing the ranker.")
    model = dataclasses.replace(model, mined=mined(model, has_stage, ready) if has_stage else None, reranker=None)
    allocator.release_freed_memory()
    index = model.train_only_index_on(mesh)
    reranker = shipped.ranker(index) if has_stage else None
    facts = Facts(fitting_triples(graph), len(graph.entities), len(graph.relations))
    calibration = calibrating.pretrained(facts)
    if is_validated and len(graph.valid):
        sets, unlabelled = [HeldOutSet.of(index, graph.valid)], len(graph.test) / len(graph.valid)
        if not reranker:
            calibration = calibrating.refitted(calibration, sets[0], unlabelled)
        else:
            if not sets[0].has_many_newcomers:
                sets += cold_start.simulated(model, index)
            reranker = fine_tuning.tuned(reranker, sets, config.seed)
            # What the data lacks looks false too, and here that includes test.
            lacking = calibrating.missing_count(calibration, facts, graph.kinds, model.stage_settings)
            unlabelled = max(unlabelled, lacking / len(graph.valid))
            calibration = calibrating.adapted(calibration, sets[0], reranker, unlabelled)
    return with_catch_up(dataclasses.replace(model, reranker=reranker, calibration=calibration).with_completeness())


def with_catch_up(model: Model) -> Model:
    """The model with structure vectors for answering, which a short fit has taught the valid and test triples.

    Without a second stage, answers stay in the order of `score_fn`. Nor are a user's own tuned vectors moved.
    """
    graph, added = model.graph, model.held_out_facts.triples
    if not (model.mined and STRUCTURE in model.own_views and len(added)) or model.tuned:
        return dataclasses.replace(model, catch_up=None)
    whole = dataclasses.replace(graph, train=model.known, valid=NO_TRIPLES, test=NO_TRIPLES)
    taught = refit.adjusted(dataclasses.replace(model, graph=whole), added, NO_TRIPLES, len(graph.relations))
    entities = np.flatnonzero(triples.occurring(added, len(graph.entities))).astype(np.int32)
    after, before = (own.own_views[STRUCTURE].values[entities] for own in (taught, model))
    return dataclasses.replace(model, catch_up=CatchUp(entities, after - before))


def remined(model: Model) -> Model:
    """The model with rules mined afresh from its graph. What the second stage learned on validation stays."""
    config, graph = model.config, model.graph
    mentioned = text_links(config, graph)
    if model.rules is not None:  # The weight that validation chose.
        config = dataclasses.replace(config, evidence=max(float(model.rules.weight), 1e-9))
    model = model.with_evidence(one_step_rules(config, graph, mentioned, model.stage_settings), mentioned)
    return dataclasses.replace(model, mined=mined(model, model.evidence)) if model.mined and model.evidence else model

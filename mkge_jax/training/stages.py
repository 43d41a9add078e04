"""What is fitted beside and after the vectors: rules, the second stage and confidence."""

import dataclasses

import numpy as np

from mkge_jax.config import Config
from mkge_jax.embedding.fusion import FUSED
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import Graph
from mkge_jax.model.trained import Model
from mkge_jax.progress import log
from mkge_jax.reranking import fitting, likeness
from mkge_jax.reranking.answerer import Answerer
from mkge_jax.reranking.numbers import Differences
from mkge_jax.reranking.ridge import Ridge
from mkge_jax.reranking.stage import SecondStage
from mkge_jax.rules import links, mentions, one_step, paths
from mkge_jax.rules.evidence import Evidence
from mkge_jax.rules.links import Links
from mkge_jax.rules.paths import PathRules
from mkge_jax.training import rehearsal


def fitting_triples(graph: Graph) -> np.ndarray:
    """All the facts that a fit may read, as answers or as negatives to leave out. Of test it may know the size."""
    return np.concatenate([graph.train, graph.valid])


def fitting_facts(model: Model) -> Facts:
    return Facts(fitting_triples(model.graph), len(model.entities), len(model.relations))


def text_links(config: Config, graph: Graph, first_new: int = 0) -> np.ndarray:
    """The mentions, if the model has rules and reads text. `mentions.of` explains `first_new`."""
    if not config.evidence or "text" not in config.modalities:
        return links.NO_LINKS
    trained = graph.trained
    return links.from_mentions(
        mentions.of(graph.names, graph.descriptions, trained, first_new), trained, len(graph.relations)
    )


def one_step_rules(config: Config, graph: Graph, text_links: np.ndarray) -> Evidence | None:
    if not config.evidence:
        return None
    found = Links(graph.train, text_links, len(graph.entities), len(graph.relations))
    evidence = Evidence(one_step.mine(found, graph.trained, config.evidence), found)
    if not config.trust_split:
        return evidence
    return fitting.overruled(evidence, graph.valid)


def path_rules(graph: Graph, evidence: Evidence) -> PathRules:
    return paths.mine(evidence.links, links.type_count(len(graph.relations)), graph.trained)


def mined(model: Model, evidence: Evidence, ready: PathRules | None = None) -> SecondStage:
    """A second stage that has learned nothing from validation, other than which rules it has no example of."""
    graph, trained = model.graph, model.graph.trained
    numbers, unconfirmed = model.number_table, np.zeros(len(evidence.rules.keys), np.float32)
    if not model.config.trust_split:
        unconfirmed = fitting.unconfirmed(evidence, graph.valid)
    return SecondStage(
        paths=ready or path_rules(graph, evidence),
        bases=model.stage.bases if model.stage else likeness.bases(model.likenesses, model.captions, trained),
        differences=Differences.of(evidence.links.facts, numbers) if numbers.size else None,
        unconfirmed=unconfirmed,
        ridges=model.stage.ridges if model.stage else _ridges(model),
    )


def _ridges(model: Model) -> dict[str, Ridge]:
    trained = model.graph.trained
    return {
        name: Ridge.of(own, trained)
        for name, own in model.likenesses.items()
        if name != FUSED and (own.present & trained).any()
    }


def completed(model: Model, ready: PathRules | None = None) -> Model:
    """The model with its second stage, if its settings ask for one, and with confidence, if it has valid triples.

    Args:
        ready: its `path_rules`, if they have been mined already.
    """
    config, graph, stage = model.config, model.graph, None
    if config.rerank and model.evidence:
        log.info("Mining rules and fitting the second stage.")
        stage = mined(model, model.evidence, ready)
    is_validated = config.eval_every > 0 and len(graph.valid) > 0
    if not is_validated:
        return model.but(stage=stage)
    known, exercises = fitting_facts(model), [_exercise(model, stage, graph.valid, len(graph.test) / len(graph.valid))]
    if stage:
        if not exercises[0].answerer.has_many_newcomers(graph.valid) and (
            rehearsed := rehearsal.without_some_entities(model)
        ):
            without, hidden = rehearsed
            rehearsed_stage = dataclasses.replace(stage, ridges=_ridges(without))
            exercises.append(_exercise(without, rehearsed_stage, hidden, len(graph.test) / len(graph.train)))
        stage = fitting.with_networks(stage, exercises, known, config.seed)
        exercises = [own._replace(answerer=own.answerer.with_stage(stage)) for own in exercises]
        if not stage.networks:
            log.info("There are too few valid triples to learn from, so vectors and rules count by fixed weights.")
    calibration = fitting.calibration(exercises, known)
    model = model.but(stage=stage, calibration=calibration)
    vars(model)["measured"] = exercises[0].answerer
    return model


def _exercise(model: Model, stage: SecondStage | None, hidden: np.ndarray, unlabelled: float) -> fitting.Exercise:
    answerer = Answerer(model.view("score_fn"), model.knowledge(model.graph.train, stage), stage)
    return fitting.Exercise(answerer, hidden, unlabelled)


def remined(model: Model) -> Model:
    """The model with rules mined afresh from its graph. What the second stage learned on validation stays."""
    config, graph, earlier = model.config, model.graph, model.stage
    mentioned = text_links(config, graph)
    if model.rules is not None:  # The weight that validation chose.
        config = dataclasses.replace(config, evidence=max(float(model.rules.weight), 1e-9))
    model = model.with_evidence(one_step_rules(config, graph, mentioned), mentioned)
    if not earlier or not model.evidence:
        return model
    fresh = mined(model, model.evidence)
    stage = dataclasses.replace(
        earlier, paths=fresh.paths, differences=fresh.differences, unconfirmed=fresh.unconfirmed
    )
    return model.but(stage=stage)

"""`report.html`: one page that needs no network and runs no script."""

import dataclasses
from typing import Any

import jinja2
import numpy as np

from mkge_jax.config import as_text
from mkge_jax.graph import triples as sets
from mkge_jax.graph.graph import Graph
from mkge_jax.model.trained import Model
from mkge_jax.report import figures, tables
from mkge_jax.rules import evidence
from mkge_jax.serving import predict
from mkge_jax.training.loop import History

_TRIED, _SHOWN, _GUESSES = 128, 4, 3


def render(
    title: str, model: Model, graph: Graph, summary: dict[str, Any], history: History, metrics: dict[str, Any] | None
) -> str:
    curves = [figures.curve("Loss per triple", list(enumerate(history.losses, 1)), history.best_epoch)]
    if history.validations:
        curves.append(figures.curve("Validation MRR", history.validations, history.best_epoch))
    settings = dataclasses.asdict(model.config) | {
        f"{name}_encoder": identity for name, identity in model.identities.items()
    }
    settings |= {f"structure's share of {name}": share for name, share in model.mix.items()}
    if model.evidence:
        settings |= {f"evidence: {n}": f"{w:g}" for n, w in zip(evidence.WEIGHTS, model.evidence.weights, strict=True)}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mkge_jax.report", ""), autoescape=True, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        title=title,
        config=model.config,
        summary=summary,
        history=history,
        metrics=metrics,
        results=[tables.results(metrics), tables.by_relation(metrics)] if metrics else [],
        curves=curves,
        samples=_samples(model, graph, model.splits[metrics["split"]]) if metrics else {},
        points=figures.entity_map(model, graph),
        data=tables.data(summary),
        settings=tables.Table(
            "Settings", [], [[name, as_text(value)] for name, value in settings.items() if value != ""], 2
        ),
    )


def _samples(model: Model, graph: Graph, held_out: np.ndarray) -> dict[str, list[dict[str, Any]]]:
    """The best and worst tail queries of a sample, which favours triples with pictures and with no inverse in train."""
    held_out = np.random.default_rng(0).permutation(held_out)
    interest = np.isin(held_out[:, ::2], list(graph.pictures)).sum(1) + 2 * ~sets.reversed_in(graph.train, held_out)
    sample = held_out[np.argsort(-interest, kind="stable")[:_TRIED]]
    known = sets.answers(model.known, sample, 2)
    outcomes = []
    for rows, scores in predict.candidate_scores(model, sample, 2):
        own = scores[np.arange(len(rows)), sample[rows, 2]]
        scores[known.select(rows).pairs()] = -np.inf
        for triple, score, rivals in zip(sample[rows].tolist(), own, scores, strict=True):
            rank = 1 + (rivals > score).sum() + (rivals == score).sum() / 2
            rivals[triple[2]] = score
            outcomes.append((rank, triple, predict.top(rivals, _GUESSES).tolist()))
    outcomes.sort(key=lambda outcome: outcome[0])

    def card(entity: int) -> dict[str, str]:
        name = model.names[entity] or model.entities[entity]
        return {
            "id": model.entities[entity],
            "name": name,
            "text": model.descriptions[entity],
            "picture": figures.thumbnail(graph, entity),
        }

    def shown(rank: float, triple: list[int], guesses: list[int]) -> dict[str, Any]:
        head, relation, tail = triple
        return {
            "rank": f"{rank:,.1f}".removesuffix(".0"),
            "head": card(head),
            "relation": model.relations[relation],
            "tail": card(tail),
            "guesses": [*map(card, guesses)],
        }

    groups = {"Good answers": outcomes[:_SHOWN], "The worst answers": outcomes[_SHOWN:][::-1][:_SHOWN]}
    return {title: [shown(*outcome) for outcome in group] for title, group in groups.items() if group}

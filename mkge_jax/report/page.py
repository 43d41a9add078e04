"""`report.html`: one page that needs no network and runs no script."""

from typing import Any

import jinja2

from mkge_jax.config import as_text
from mkge_jax.graph.graph import Graph
from mkge_jax.model.trained import Model
from mkge_jax.report import examples, figures, tables
from mkge_jax.report.printing import Table
from mkge_jax.training.loop import History


def render(
    title: str, model: Model, graph: Graph, summary: dict[str, Any], history: History, metrics: dict[str, Any] | None
) -> str:
    """`graph` is the data that the run read, which has the pictures."""
    losses = list(enumerate(history.losses, 1))
    curves = [figures.curve("Loss per triple", losses, history.best_epoch)] if losses else []
    if history.validations:
        note = (
            "This is score_fn on a sample of the valid triples, while training. The results above are for a whole split"
        )
        note += ", and come after the rules were weighed and the second stage was fitted." if model.mined else "."
        curves.append(figures.curve("Validation MRR", history.validations, history.best_epoch) | {"note": note})
    settings = model.config.to_json() | {f"{name}_encoder": identity for name, identity in model.identities.items()}
    settings |= {f"structure's share of {name}": share for name, share in model.mix.items()}
    results = [tables.results(metrics), *tables.confidence(metrics), tables.by_relation(metrics)] if metrics else []
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mkge_jax.report", ""), autoescape=True, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        title=title,
        config=model.config.to_json(),
        summary=summary,
        history=history,
        metrics=metrics,
        results=results + tables.missing(model) + examples.top_rules(model),
        curves=curves,
        samples=examples.answers(model, graph, metrics["split"]) if metrics else {},
        points=figures.entity_map(model, graph) if model.has_vectors else [],
        data=tables.data(summary),
        settings=Table(
            "Settings",
            [],
            [
                [name, str(value) if name.endswith("_encoder") else as_text(value)]
                for name, value in settings.items()
                if value != ""
            ],
            2,
        ),
    )

"""The paper's five models under both kinds of sampling, laid out as its tables 2 to 8."""

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from mkge_jax import files, pipeline, presets
from mkge_jax.errors import UserError
from mkge_jax.experiments import published
from mkge_jax.graph.graph import Graph
from mkge_jax.progress import log
from mkge_jax.report.printing import Table

MODELS: dict[str, dict[str, Any]] = {
    "TransE": {"modalities": ("structure",)},
    "TransR": {"modalities": ("structure",), "interaction": "transr"},
    "TKGE": {"modalities": ("structure", "text")},
    "IKGE": {"modalities": ("structure", "image")},
    "MKGE": {"modalities": ("structure", "text", "image")},
}
_SAMPLINGS = ("unif", "bern")
_VIEWS = ("SR", "TR", "STR", "IR", "SIR")
_SETTINGS = ("raw", "filtered")

Runs = dict[tuple[str, str], list[dict[str, Any]]]
"""The metrics of each seed, by sampling and model."""


def run(
    graph: Graph, workdir: epath.Path, seeds: int, settings: Mapping[str, Any], feature_dir: files.PathLike | None
) -> Runs:
    """Trains every model that the data has the modalities for. Each has a workdir of its own, so each resumes."""
    if not len(graph.test):
        raise UserError("`reproduce` needs test triples.")
    runs: Runs = {}
    first = int(settings.get("seed", 0))
    for seed, sampling, (model, own) in itertools.product(range(first, first + seeds), _SAMPLINGS, MODELS.items()):
        if set(own["modalities"]) <= set(graph.modalities):
            log.info("%s, %s, seed %d", model, sampling, seed)
            config = presets.configure(graph, **{**settings, **own, "sampling": sampling, "seed": seed})
            result = pipeline.train(config, graph, workdir / f"{model}-{sampling}-{seed}", feature_dir=feature_dir)
            runs.setdefault((sampling, model), []).append(result.metrics or {})
    return runs


def _cell(seeds: Sequence[dict[str, Any]], path: Sequence[str], theirs: float | None, digits: int = 1) -> str:
    """Ours, as mean ± standard deviation over seeds, and theirs in brackets."""
    values = []
    for metrics in seeds:
        value: Any = functools.reduce(operator.getitem, path, metrics)
        values.append(value * (1 if path[-1] == "mr" else 100))
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}" + ("" if theirs is None else f" [{theirs:g}]")


def tables(runs: Runs) -> list[Table]:
    def header(hits: str) -> list[str]:
        return ["", *(f"{name} {setting}" for name in ("MR", hits) for setting in _SETTINGS)]

    def row(sampling: str, model: str, view: str | None) -> list[str]:
        where = ("link_prediction", view) if view else ("relation_prediction",)
        theirs = published.LINKS[sampling, model, view] if view else published.RELATIONS[sampling, model]
        paths = [(*where, setting, name) for name in ("mr", "hits@10" if view else "hits@1") for setting in _SETTINGS]
        cells = [
            _cell(runs[sampling, model], path, figure, 3 if not view and path[-1] == "mr" else 1)
            for path, figure in zip(paths, theirs, strict=True)
        ]
        return [f"{model} ({view})" if view and model.endswith("KGE") else model, *cells]

    def links(title: str, sampling: str, wanted: Sequence[tuple[str, str]]) -> Table:
        rows = [row(sampling, m, v) for m, v in wanted if (sampling, m) in runs and (sampling, m, v) in published.LINKS]
        return Table(f"{title}, {sampling}", header("Hits@10"), rows)

    baselines = [(model, view) for model in ("TransE", "TransR", "MKGE") for view in _VIEWS]
    by_view = [(model, view) for view in _VIEWS for model in ("TKGE", "IKGE", "MKGE")]
    return [
        *(links(f"Table {n}: link prediction", s, baselines) for n, s in zip((2, 3), _SAMPLINGS, strict=True)),
        *(
            links(f"Table {n}: link prediction by added information", s, by_view)
            for n, s in zip((4, 5), _SAMPLINGS, strict=True)
        ),
        *(_by_relation(runs, side) for side in ("head", "tail")),
        *(
            Table(
                f"Table {n}: relation prediction, {s}",
                header("Hits@1"),
                [row(s, m, None) for m in MODELS if (s, m) in runs],
            )
            for n, s in zip((7, 8), _SAMPLINGS, strict=True)
        ),
    ]


def _by_relation(runs: Runs, side: str) -> Table:
    models = {
        model: number + len(MODELS) * (side == "tail") for number, model in enumerate(MODELS) if ("unif", model) in runs
    }
    rows = []
    for relation in runs["unif", "TransE"][0]["per_relation"]:
        theirs = published.BY_RELATION.get(relation)
        path = ("per_relation", relation, side, "hits@10")
        rows.append(
            [
                relation,
                *(
                    _cell(runs["unif", model], path, theirs[column] if theirs else None)
                    for model, column in models.items()
                ),
            ]
        )
    return Table(f"Table 6: filtered Hits@10 of {side}s by relation, unif", ["", *models], rows)


def caveat(graph: Graph) -> str:
    return (
        "Figures in brackets are the paper's, on its own data: 5,825 entities, all with ImageNet pictures. "
        f"This data has {len(graph.entities):,} entities, {len(graph.pictures):,} with pictures."
    )

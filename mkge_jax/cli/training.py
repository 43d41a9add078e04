"""`train`, `evaluate`, `features`, `reproduce` and `tune`."""

import dataclasses
import shlex
import sys

import numpy as np

from mkge_jax import files, pipeline, presets, sharding
from mkge_jax.cli.parsing import Given
from mkge_jax.config import Config, as_flags
from mkge_jax.errors import UserError
from mkge_jax.evaluation import protocol
from mkge_jax.experiments import paper, search
from mkge_jax.graph.graph import Graph
from mkge_jax.io.sources import load_graph
from mkge_jax.modalities import catalogue
from mkge_jax.modalities.protocol import Context
from mkge_jax.model import storage
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import choice
from mkge_jax.progress import log, some
from mkge_jax.report import printing, tables
from mkge_jax.workdir import Workdir


def _graph(given: Given) -> Graph:
    presets.check(**given.settings)  # Before any reading.
    graph = load_graph(**given.source)
    counts = len(graph.entities), len(graph.relations), len(graph.train), len(graph.valid), len(graph.test)
    log.info("{:,} entities, {:,} relations; {:,} / {:,} / {:,} triples.".format(*counts))
    log.info("Columns: %s.", graph.origin.columns)
    for note in graph.origin.notes:
        log.info(note)
    if graph.origin.skipped:
        log.info("Skipped %s.", some(graph.origin.skipped, 3))
    return graph


def _command(name: str, flags: dict[str, object]) -> str:
    program = "python -m mkge_jax.main" if sys.argv[0].endswith("main.py") else "mkge"
    return " ".join([program, name, *map(shlex.quote, as_flags(flags))])


def train(given: Given) -> None:
    graph, workdir = _graph(given), given.workdir()
    config = presets.configure(graph, **Workdir(workdir).earlier_settings() | given.settings)
    result = pipeline.train(config, graph, workdir, **given.only("feature_dir", "split", "ranker"))
    if sharding.is_leader():
        _mention_stand_in(given, config, result.model)
        show(result, workdir)


def show(result: pipeline.Result, workdir: str) -> None:
    """Prints a run's results, and a question to try."""
    if result.metrics:
        for table in (tables.results(result.metrics), *tables.confidence(result.metrics)):
            printing.show(table)
    epoch = f" of epoch {result.history.best_epoch}" if result.history.best_epoch else ""
    print(f"Kept the model{epoch} in {workdir}; report.html there has the details. Try:")
    print("  " + _command("predict", {"workdir": workdir, **_example(result.model)}))


def _mention_stand_in(given: Given, config: Config, model: Model) -> None:
    encoder = model.identities.get("image")
    if (
        encoder
        and config.preset == "paper"
        and not config.image_encoder
        and encoder.name not in ("alexnet", choice.READY_MADE)
    ):
        command = _command("features", given.only("data", "images", "feature_dir") | {"preset": "paper"})
        log.info(
            "Images: %s features stand in for AlexNet's. To switch, run this, then train in a new --workdir:\n  %s\n",
            encoder.name,
            command,
        )


def _example(model: Model) -> dict[str, object]:
    """A held-out query, of the commonest relation if possible, with the head by name where that is unambiguous."""
    triples = next(model.splits[split] for split in ("test", "valid", "train") if len(model.splits[split]))
    triples = triples[triples[:, 1] == np.bincount(triples[:, 1]).argmax()]
    head, relation, _ = triples[len(triples) // 3].tolist()
    name = model.graph.names[head].split(",")[0]
    usable = name and len(model.entities) < 100_000 and model.entity_labels.matches(name) == [head]
    return {
        "head": name if usable else model.entities[head],
        "relation": model.relations[relation],
        "include_known": True,
    }


def evaluate(given: Given) -> None:
    workdir = Workdir(given.workdir())
    model = storage.load(workdir.path)
    if files.is_remote(workdir.path) or files.can_write_in(workdir.path):
        with workdir.locked():
            metrics = protocol.evaluate(model, **given.only("split", "ranker"))
            workdir.write_json("metrics.json", metrics)
    else:
        log.info("%s is read-only, so metrics.json stays as it is.", workdir.path)
        metrics = protocol.evaluate(model, **given.only("split", "ranker"))
    if sharding.is_leader():
        for table in (tables.results(metrics), *tables.confidence(metrics), tables.by_relation(metrics)):
            printing.show(table)


def features(given: Given) -> None:
    graph, context = _graph(given), Context(choice.feature_folder(given.get("feature_dir")))
    config = presets.configure(graph, **given.settings)
    if config.preset == "paper" and not config.image_encoder:  # Here nothing stands in for it.
        config = dataclasses.replace(config, image_encoder="alexnet")
    if not (encoders := catalogue.encoders(config, graph, context.feature_dir)):
        print("This data and these settings need no frozen features.")
        return
    config = dataclasses.replace(config, modalities=tuple(encoders))
    for modality, inputs in pipeline.prepare(config, graph, encoders, context).items():
        modality.captions(graph, context)
        print(f"{modality.name}: {inputs.present.sum():,} entities have features from {modality.encoder}")
    print(f"Computed features are kept in {context.feature_dir}.")


def reproduce(given: Given) -> None:
    given = Given({"data": "wn9"} | given | {"preset": "paper"})
    if fixed := given.only("modalities", "interaction", "sampling"):
        raise UserError(f"`reproduce` sets --{next(iter(fixed))} itself, for each model.")
    if given.get("seeds", 1) < 1:
        raise UserError("--seeds must be 1 or more.")
    graph, workdir = _graph(given), files.locate(given.workdir("reproduce"))
    runs = paper.run(graph, workdir, given.get("seeds", 1), given.settings, given.get("feature_dir"))
    for table in paper.tables(runs):
        printing.show(table)
    print(paper.caveat(graph))


def tune(given: Given) -> None:
    given = Given({"preset": given.get("space", "accurate")} | given)
    graph, workdir = _graph(given), given.workdir("tune")
    best, mrr = search.tune(
        graph,
        workdir,
        given.settings,
        given.get("space", "paper" if given["preset"] == "paper" else "accurate"),
        given.get("trials"),
        given.get("feature_dir"),
    )
    flags = given.source | given.only("feature_dir") | given.settings | best | {"workdir": f"{workdir}/best"}
    lines = [f"# Validation MRR {mrr:.4f}", *as_flags(flags)]
    Workdir(workdir).write("best.flags", "\n".join(lines) + "\n")
    print(f"Best validation MRR {mrr:.4f}, with {' '.join(as_flags(best))}. Train it:")
    print("  " + _command("train", {"flagfile": f"{workdir}/best.flags"}))

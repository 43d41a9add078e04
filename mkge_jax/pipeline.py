"""One call from a graph to a trained, evaluated and saved model."""

import dataclasses
import functools
import hashlib
from typing import Any

from jax.sharding import Mesh

from mkge_jax import files, sharding
from mkge_jax.config import Config
from mkge_jax.errors import NonFiniteError
from mkge_jax.evaluation.protocol import evaluate
from mkge_jax.graph.graph import Graph
from mkge_jax.io.summary import summarise
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import features
from mkge_jax.report import logs, page
from mkge_jax.serving import new_entities, storage
from mkge_jax.training.checkpoint import Checkpoints
from mkge_jax.training.fit import Fitting
from mkge_jax.training.loop import History
from mkge_jax.workdir import Workdir


@dataclasses.dataclass(frozen=True)
class Result:
    """
    Attributes:
        metrics: as in `metrics.json`, or None if the split is empty.
    """

    model: Model
    metrics: dict[str, Any] | None
    history: History


def train(
    config: Config,
    graph: Graph,
    workdir: files.PathLike | None = None,
    *,
    feature_dir: files.PathLike | None = None,
    split: str | None = "test",
    mesh: Mesh | None = None,
    ranker: str = "auto",
) -> Result:
    """Computes missing features, trains, keeps the best model by validation MRR, and evaluates it.

    Args:
        workdir: for checkpoints, the model, `metrics.json`, logs and the report. A run found there is
            resumed if it is the same run, and refused if not. Without it only features are written.
        split: `test`, `valid`, or None to skip the evaluation.
        mesh: from `sharding.make_mesh`; by default, all devices.
        ranker: `portable` keeps a GPU from using the L1 kernel.
    """
    mesh, root = mesh or sharding.make_mesh(), features.folder(feature_dir)

    def measure(model: Model) -> dict[str, Any] | None:
        return evaluate(model, split, mesh, ranker) if split and len(model.splits.get(split, [None])) else None

    def prepare(encoders: dict) -> tuple[Fitting, features.Features]:
        earlier = storage.load(config.init_from) if config.init_from else None
        frozen = features.gather(graph, encoders, root)
        return Fitting(config, graph, frozen.inputs, encoders, earlier), frozen

    if workdir is None:
        model, outcome = prepare(features.choose(config, graph, root))[0].run(mesh, ranker=ranker)
        if outcome.failure:
            raise NonFiniteError(outcome.failure)
        return Result(model, measure(model), outcome.history)

    folder = Workdir(workdir)
    with folder.locked():
        encoders, digests = features.choose(config, graph, root, folder.encoders()), graph.fingerprint()
        folder.check(config, encoders, digests)  # Before the features, which can take hours.
        fitting, frozen = prepare(encoders)
        digests["pictures"] = frozen.pictures
        if "text" not in encoders and "text" in fitting.inputs:
            digests["vocabulary"] = hashlib.sha256(fitting.inputs["text"].values.tobytes()).hexdigest()[:16]
        folder.claim(config, encoders, digests)
        replaced = storage.load(folder.path) if folder.has_model else None
        model, outcome = fitting.run(
            mesh, Checkpoints(folder.checkpoints), functools.partial(logs.write, folder), ranker
        )
        history = outcome.history
        whole = new_entities.carry_over(replaced, model) if replaced else model
        if history.best_epoch and sharding.is_leader():
            storage.save(whole, folder.path)
        logs.write(folder, history)
        if outcome.failure:
            kept = f" The model of epoch {history.best_epoch} is kept in {folder.path}." if history.best_epoch else ""
            raise NonFiniteError(outcome.failure + kept)
        if metrics := measure(whole):
            folder.write_json("metrics.json", metrics)
        if sharding.is_leader():
            summary = summarise(graph, {name: inputs.present for name, inputs in fitting.inputs.items()})
            summary["skipped"] += frozen.skipped
            folder.write("report.html", page.render(folder.path.name, model, graph, summary, history, metrics))
    return Result(whole, metrics, history)

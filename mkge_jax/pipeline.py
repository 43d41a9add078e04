"""One call from a graph to a trained, evaluated and saved model."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from jax.sharding import Mesh

from mkge_jax import files, sharding
from mkge_jax.config import Config
from mkge_jax.errors import NonFiniteError, UserError, require
from mkge_jax.evaluation.protocol import evaluate
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.io.summary import summarise
from mkge_jax.modalities import catalogue
from mkge_jax.modalities.protocol import Context, Modality
from mkge_jax.model import storage
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import choice
from mkge_jax.pretrained.identity import Identity
from mkge_jax.progress import log, some
from mkge_jax.serving import growth, thumbnails
from mkge_jax.training import stages, warm_start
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


def prepare(config: Config, graph: Graph, encoders: Mapping[str, Identity], context: Context) -> dict[Modality, Inputs]:
    """The run's modalities with their inputs. This is where missing features are computed."""
    modalities = catalogue.for_graph(config, graph, encoders)
    inputs = {modality: modality.checked(modality.prepare(graph, context), graph) for modality in modalities}
    if context.skipped:
        log.warning("Skipped %d bad pictures (`inspect` lists all): %s", len(context.skipped), some(context.skipped))
    return inputs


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
    """Computes missing features, trains, keeps the best vectors by validation MRR, fits the second stage, evaluates.

    Args:
        workdir: for checkpoints, the model, `metrics.json`, logs and the report. A run found there is
            resumed if it is the same run, and refused if not. Without it only features are written.
        split: `test`, `valid`, or None to skip the evaluation.
        mesh: from `sharding.make_mesh`; by default, all devices.
        ranker: `portable` keeps a GPU from using the L1 kernel.
    """
    require(config, Config, "config", "the result of configure")
    require(graph, Graph, "graph", "the result of load_graph")
    if split not in ("valid", "test", None):
        raise UserError(f"--split={split} must be valid or test.")
    mesh, context = mesh or sharding.make_mesh(), Context(choice.feature_folder(feature_dir))
    earlier = storage.load(config.init_from, **_own_objects(config)) if config.init_from else None
    if earlier:
        graph = warm_start.with_earlier_split(graph, earlier)

    def completed(model: Model, fitting: Fitting) -> Model:
        captions = {modality.name: modality.captions(graph, context) for modality in model.encoders.modalities}
        found = {name: own for name, own in captions.items() if own is not None}
        return stages.completed(model.but(captions=found), fitting.path_rules())

    def measured(model: Model) -> dict[str, Any] | None:
        return evaluate(model, split, mesh, ranker) if split and len(model.splits[split]) else None

    if workdir is None:
        inputs = prepare(config, graph, catalogue.encoders(config, graph, context.feature_dir), context)
        fitting = Fitting(config, graph, inputs, earlier)
        model, outcome = fitting.run(mesh, ranker=ranker)
        if outcome.failure:
            raise NonFiniteError(outcome.failure)
        model = completed(model, fitting)
        return Result(model, measured(model), outcome.history)

    # These are slow to import, and only a workdir needs them.
    from mkge_jax.report import logs, page
    from mkge_jax.training.checkpoint import Checkpoints

    folder = Workdir(workdir)
    with folder.locked():
        encoders = catalogue.encoders(config, graph, context.feature_dir, folder.encoders())
        digests = graph.fingerprint()
        folder.check(config, encoders, digests)  # Before the features, which can take hours.
        fitting = Fitting(config, graph, prepare(config, graph, encoders, context), earlier)
        folder.claim(config, encoders, digests | context.digests)
        updated = _updated_model(folder, config)
        model, outcome = fitting.run(
            mesh, Checkpoints(folder.checkpoints), functools.partial(logs.write, folder), ranker
        )
        history = outcome.history
        if history.best_epoch:
            model = completed(model, fitting)
            if updated:
                model = growth.carry_over(updated, model)
            if sharding.is_leader():
                # An earlier model's thumbnails are these same pictures, or newer ones from an `update`.
                thumbnails.keep(folder.path, graph, overwrite=not folder.has_model)
                storage.save(model, folder.path)
        logs.write(folder, history)
        if outcome.failure:
            kept = f" The model of epoch {history.best_epoch} is kept in {folder.path}." if history.best_epoch else ""
            raise NonFiniteError(outcome.failure + kept)
        if metrics := measured(model):
            folder.write_json("metrics.json", metrics)
        if sharding.is_leader():
            summary = summarise(graph, {modality.name: inputs.present for modality, inputs in fitting.inputs.items()})
            summary["skipped"] += context.skipped
            folder.write("report.html", page.render(folder.path.name, model, graph, summary, history, metrics))
    return Result(model, metrics, history)


def _own_objects(config: Config) -> dict[str, Any]:
    """What `storage.load` needs to open a model that has the same objects of the user's as this run."""
    interaction = {} if isinstance(config.interaction, str) else {"interaction": config.interaction}
    return interaction | {"modalities": config.modalities}


def _updated_model(folder: Workdir, config: Config) -> Model | None:
    """The run's earlier model, if it holds anything that `add` or `update` brought."""
    for path in (folder.path / storage.MODEL_FILE, folder.path / storage.SPARE_FILE):
        if path.exists():
            model = storage.read(path, _own_objects(config))
            return model if model.is_updated else None
    return None

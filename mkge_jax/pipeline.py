"""One call from a graph to a trained, evaluated and saved model."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jax.sharding import Mesh

from mkge_jax import files, hosts, presets, sharding
from mkge_jax.config import Config, as_flags
from mkge_jax.errors import NonFiniteError, UserError, require
from mkge_jax.evaluation.protocol import evaluate
from mkge_jax.graph import changes as graph_changes
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.io.summary import summarise
from mkge_jax.modalities import catalogue
from mkge_jax.modalities.protocol import Context, Modality
from mkge_jax.model import storage
from mkge_jax.model.journal import Journal
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import choice
from mkge_jax.pretrained.identity import Identity
from mkge_jax.progress import log, some
from mkge_jax.serving import growth, reviewing, thumbnails
from mkge_jax.settings import MODALITIES
from mkge_jax.training import stages, warm_start
from mkge_jax.training.fit import Fitting
from mkge_jax.training.loop import History
from mkge_jax.workdir import Workdir

if TYPE_CHECKING:
    from mkge_jax.training.checkpoint import Checkpoints

_RETRAINING = "retraining"
"""The folder of the checkpoints of a retrain that has not ended."""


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
    journal = Journal()
    if earlier:
        graph, journal = warm_start.with_earlier_updates(graph, earlier)
        graph = warm_start.with_earlier_split(graph, earlier)
        journal = dataclasses.replace(journal, waiting=tuple(n for n in journal.waiting if n not in config.modalities))

    def fitting_with(encoders: Mapping[str, Identity]) -> Fitting:
        inputs = prepare(config, graph, encoders, context)
        if earlier and earlier.is_updated:
            inputs = warm_start.with_earlier_features(inputs, graph, earlier)
        hosts.barrier()
        return Fitting(config, graph, inputs, earlier)

    if workdir is None:
        fitting = fitting_with(catalogue.encoders(config, graph, context.feature_dir))
        model, outcome = fitting.run(mesh, ranker=ranker)
        if outcome.failure:
            raise NonFiniteError(outcome.failure)
        model = dataclasses.replace(model, captions=captions(model, graph, context), journal=journal)
        model = reviewing.carried_over(earlier, stages.completed(model, fitting.path_rules(), mesh))
        return Result(model, _measured(model, split, mesh, ranker), outcome.history)

    folder = Workdir(workdir)
    with folder.locked():
        encoders = catalogue.encoders(config, graph, context.feature_dir, folder.encoders())
        digests = graph.fingerprint()
        folder.check(config, encoders, digests)  # Before the features, which can take hours.
        stored, fitting = _stored_model(folder, config), fitting_with(encoders)
        if stored and (stored.tuned or stored.journal.is_retrained):
            folder.check(config, encoders, context.digests)
            return _repeated(stored, config, graph, folder, context, split, mesh, ranker)
        folder.claim(config, encoders, digests | context.digests)
        checkpoints = _checkpoints(config, folder.checkpoints)
        model, outcome = fitting.run(mesh, checkpoints, functools.partial(_write_logs, folder), ranker)
        history, failure = outcome.history, outcome.failure
        del outcome  # Its parameters are as large as the model's.
        _write_logs(folder, history)
        if history.best_epoch or not model.has_vectors:
            model = dataclasses.replace(
                model, captions=captions(model, graph, context), journal=journal, workdir=str(folder.path)
            )
            if stored and stored.is_updated:
                graph = stored.journal.replayed(stored.graph, graph)
            if sharding.is_leader():
                # An earlier model's thumbnails are these same pictures, or newer ones from an `update`.
                thumbnails.keep(folder.path, graph, overwrite=not folder.has_model)
                if (
                    not stored and model.has_vectors
                ):  # The system may end a process that runs out of memory, with no error to catch.
                    storage.save(model, folder.path)
            with _noting_what_is_kept(folder):
                model = stages.completed(model, fitting.path_rules(), mesh)
            if stored and stored.is_updated:
                model = growth.carry_over(stored, model)
            model = reviewing.carried_over(stored or earlier, model)
            if sharding.is_leader():
                storage.save(model, folder.path)
        if failure:
            hosts.barrier()
            kept = f" The model of epoch {history.best_epoch} is kept in {folder.path}." if history.best_epoch else ""
            raise NonFiniteError(failure + kept)
        result = Result(model, _measured(model, split, mesh, ranker), history)
        _report(result, graph, folder, context)
    return result


def retrain(
    model: Model,
    folder: Workdir | None = None,
    *,
    feature_dir: files.PathLike | None = None,
    split: str | None = "test",
    mesh: Mesh | None = None,
    ranker: str = "auto",
    **settings: Any,
) -> Result:
    """A full run on a model's own graph, with its split and its features. `train` explains the keywords.

    Args:
        folder: the model's workdir, which the caller has locked. Its model stays until the new one is complete, and a
            retrain that was stopped there resumes.
        settings: those that are to differ from the model's.
    """
    mesh, context = mesh or sharding.make_mesh(), Context(choice.feature_folder(feature_dir))
    graph, journal = model.graph, model.journal
    more = [name for name in journal.waiting if name not in model.config.modalities]
    config = presets.for_retraining(model.config, journal.trained_on or len(graph.train), graph, more)
    config = dataclasses.replace(config, **settings)
    fitting = Fitting(config, graph, _inputs_for_retraining(model, config, more, context))
    journal = journal.followed_by(repr(config.to_json()).encode())
    journal = dataclasses.replace(journal, trained_on=len(graph.train), changed=0, waiting=(), is_retrained=True)

    checkpoints = None
    if folder:
        run = Journal().followed_by(repr((journal.history, graph.fingerprint())).encode()).history[0]
        checkpoints = _checkpoints(config, folder.path / _RETRAINING / run)
    hosts.barrier()
    fresh, outcome = fitting.run(mesh, checkpoints, ranker=ranker)
    if outcome.failure:
        raise NonFiniteError(f"{outcome.failure} The model is as it was.")
    fresh = dataclasses.replace(fresh, captions=model.captions, journal=journal, workdir=model.workdir)
    with _noting_what_is_kept(folder):
        fresh = reviewing.carried_over(model, stages.completed(fresh, fitting.path_rules(), mesh))
    if folder and sharding.is_leader():
        if model.tuned:
            aside = folder.path / f"tuned-{len(model.journal.history)}"
            storage.save(model, aside)
            log.warning("A retrain makes new vectors. The model with your tuned ones is now in %s.", aside)
        storage.save(fresh, folder.path)
        (folder.path / _RETRAINING).rmtree(missing_ok=True)
    result = Result(fresh, _measured(fresh, split, mesh, ranker), outcome.history)
    if folder:
        _write_logs(folder, outcome.history)
        pictured = dataclasses.replace(graph, pictures=thumbnails.as_pictures(folder.path, graph.entities))
        _report(result, pictured, folder, context)
    return result


def _checkpoints(config: Config, path: Any) -> "Checkpoints | None":
    """Orbax and TensorBoard are slow to import, and only a run with a workdir and with vectors needs them."""
    if config.preset == "instant":
        return None
    from mkge_jax.training.checkpoint import Checkpoints

    return Checkpoints(path)


def _write_logs(folder: Workdir, history: History) -> None:
    if history.position:
        from mkge_jax.report import logs

        logs.write(folder, history)


def _inputs_for_retraining(
    model: Model, config: Config, more: Sequence[str], context: Context
) -> dict[Modality, Inputs]:
    """Features, and a user's own inputs, come from the model. A vocabulary and the attributes are chosen afresh."""
    graph, encoders = model.graph, model.identities
    if more:
        encoders |= catalogue.encoders(dataclasses.replace(config, modalities=tuple(more)), graph, context.feature_dir)
    inputs = {}
    for modality in catalogue.for_graph(config, graph, encoders):
        name = modality.name
        if name not in model.identities and name in MODALITIES:
            inputs[modality] = modality.checked(modality.prepare(graph, context), graph)
        elif model.has_vectors and (model.own_views[name].present & ~model.inputs[name].present).any():
            raise UserError(
                f"This model is of format 1, which did not keep its {name} features. "
                "Repeat the run's `train` command once, and then retrain."
            )
        else:
            inputs[modality] = model.inputs[name]
    return inputs


def _repeated(
    stored: Model,
    config: Config,
    graph: Graph,
    folder: Workdir,
    context: Context,
    split: str | None,
    mesh: Mesh,
    ranker: str,
) -> Result:
    """`train` again, where the model has tuned or retrained vectors, which the checkpoints must not replace."""
    recorded = json.loads((folder.path / "run.json").read_bytes())["config"]
    asked = {name: getattr(config, name) for name in ("epochs", "rerank", "trust_split")}
    earlier = {name: (recorded.get(name, value), getattr(stored.config, name)) for name, value in asked.items()}
    changed = {name: value for name, value in asked.items() if value not in earlier[name]}
    if changed and stored.tuned:
        raise UserError(
            f"{folder.path} holds vectors from `with_params`, which {' '.join(as_flags(changed))} would replace. "
            f"Nothing was changed. Choose another --workdir, and start from them with --init_from={folder.path}."
        )
    model = dataclasses.replace(stored, graph=graph_changes.with_false_triples(stored.graph, graph))
    if config.missing_share != stored.config.missing_share:
        model = model.with_missing_share(config.missing_share)
    if changed:
        log.info("The model has been retrained on its own graph, and so is again.")
        return retrain(model, folder, feature_dir=context.feature_dir, split=split, mesh=mesh, ranker=ranker, **changed)
    log.info("The model has been %s since this run, and keeps those vectors.", "tuned" if stored.tuned else "retrained")
    if sharding.is_leader():
        storage.save(model, folder.path)
    if metrics := _measured(model, split, mesh, ranker):
        folder.write_json("metrics.json", metrics)
    hosts.barrier()
    return Result(model, metrics, History())


@contextlib.contextmanager
def _noting_what_is_kept(folder: Workdir | None) -> Iterator[None]:
    try:
        yield
    except Exception:
        if folder:
            log.warning(
                "The second stage failed. %s has a model that answers, and the same command goes on from the trained "
                "vectors. `train --rerank=false` needs less memory.",
                folder.path,
            )
        raise


def captions(model: Model, graph: Graph, context: Context) -> dict[str, Inputs]:
    """The entities' names, in the space of each modality whose encoder can put text there."""
    found = {modality.name: modality.captions(graph, context) for modality in model.encoders.modalities}
    return {name: own for name, own in found.items() if own is not None}


def _measured(model: Model, split: str | None, mesh: Mesh, ranker: str) -> dict[str, Any] | None:
    hosts.barrier()
    return evaluate(model, split, mesh, ranker) if split and len(model.splits[split]) else None


def _report(result: Result, graph: Graph, folder: Workdir, context: Context) -> None:
    """Writes `metrics.json` and `report.html`. `graph` is the model's, with its pictures."""
    from mkge_jax.report import page

    if result.metrics:
        folder.write_json("metrics.json", result.metrics)
    if sharding.is_leader():
        summary = summarise(graph, {name: inputs.present for name, inputs in result.model.inputs.items()})
        summary["skipped"] += context.skipped
        html = page.render(folder.path.name, result.model, graph, summary, result.history, result.metrics)
        folder.write("report.html", html)
    hosts.barrier()


def _own_objects(config: Config) -> dict[str, Any]:
    """What `storage.load` needs to open a model that has the same objects of the user's as this run."""
    interaction = {} if isinstance(config.interaction, str) else {"interaction": config.interaction}
    return interaction | {"modalities": config.modalities}


def _stored_model(folder: Workdir, config: Config) -> Model | None:
    """The run's earlier model, if it has one."""
    for path in (folder.path / storage.MODEL_FILE, folder.path / storage.SPARE_FILE):
        if path.exists():
            return storage.read(path, _own_objects(config))
    return None

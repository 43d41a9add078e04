"""A model as one safetensors file. docs/formats.md describes it."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors

from mkge_jax import files
from mkge_jax.config import Config
from mkge_jax.errors import UserError
from mkge_jax.graph.graph import SPLITS, Attributes, Graph, Number
from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.labels import Alias
from mkge_jax.modalities import catalogue
from mkge_jax.modalities.encoders import Encoders
from mkge_jax.model import arrays as array_files
from mkge_jax.model import migration
from mkge_jax.model.journal import UNKNOWN, Journal
from mkge_jax.model.trained import CatchUp, Model
from mkge_jax.reranking.completeness import Completeness
from mkge_jax.reranking.confidence import Calibration, Directions, Estimator
from mkge_jax.reranking.likeness import Basis
from mkge_jax.reranking.logistic import Curve
from mkge_jax.reranking.numbers import Differences
from mkge_jax.reranking.reviews import NO_REVIEWS, Reviews
from mkge_jax.reranking.ridge import Ridge
from mkge_jax.reranking.stage import Mined, Reranker
from mkge_jax.rules.one_step import OneStepRules
from mkge_jax.rules.paths import PathRules
from mkge_jax.stage_settings import StageSettings

FORMAT = 4
MODEL_FILE = "model.safetensors"
SPARE_FILE = "updated.safetensors"
"""A second copy of a model that has been updated or tuned, since no `train` could make that again."""
_LABELS = ("entities", "relations", "names", "descriptions", "kinds")
_JOURNAL_ARRAYS = ("facts", "entities", "emptied")
_OBJECTS = ("interaction", "modalities")
_ENCODERS = ("text_encoder", "image_encoder", "image_weights")

Tree = dict[str, Any]


def save(model: Model, workdir: files.PathLike) -> None:
    """Replaces `model.safetensors` in a single step. The caller holds the workdir's lock."""
    graph, reranker, calibration = model.graph, model.reranker, model.calibration
    manifest = {
        "format": FORMAT,
        "config": model.config.to_json(),
        "modalities": {modality.name: modality.state() for modality in model.encoders.modalities},
        **{name: list(getattr(graph, name)) for name in _LABELS},
        "attributes": list(graph.attributes.names),
        "held_out": graph.held_out,
        "mix": model.mix,
        "is_updated": model.is_updated,
        "features": list(reranker.features) if reranker else [],
        "stage_settings": dataclasses.asdict(model.stage_settings),
    }
    tree: Tree = {
        "splits": model.splits,
        "false": graph.false_triples,
        "attributes": {name: getattr(graph.attributes, name) for name in ("entity", "attribute", "value")},
        "inputs": model.inputs,
        "captions": model.captions,
        "views": model.own_views,
        "tuned": model.tuned,
        "relations": model.relation_table,
        "encoders": model.encoders.params,
        "rules": model.rules,
        "text_links": model.text_links,
        "mined": model.mined,
        "reranker": reranker and {"networks": reranker.networks},
        "catch_up": model.catch_up,
    }
    if calibration:
        estimators = {name: own for name in ("estimator", "screen") if (own := getattr(calibration, name))}
        manifest["calibration"] = {name: list(own.features) for name, own in estimators.items()}
        curves = {name: own.curve for name, own in estimators.items()}
        tree["calibration"] = calibration._asdict() | curves
    if graph.aliases:
        manifest["aliases"] = dict(graph.aliases)
    if model.is_updated:
        journal = vars(model.journal)
        manifest["journal"] = {name: value for name, value in journal.items() if name not in _JOURNAL_ARRAYS}
        manifest["removed"] = dict(graph.removed)
        manifest["withdrawn_numbers"] = list(graph.withdrawn_numbers)
        tree["journal"] = {name: journal[name] for name in _JOURNAL_ARRAYS}
    # Not in safetensors' own metadata, which is too small for the labels of a large graph.
    tree["manifest"] = np.frombuffer(json.dumps(manifest, sort_keys=True).encode(), np.uint8)
    content, folder = _flattened(tree), files.locate(workdir)
    array_files.write(folder / MODEL_FILE, content)
    if model.is_updated or model.tuned:
        array_files.write(folder / SPARE_FILE, content)


def _flattened(tree: Any, path: str = "") -> dict[str, np.ndarray]:
    if tree is None:
        return {}
    parts = tree._asdict() if hasattr(tree, "_asdict") else tree
    if not isinstance(parts, Mapping):
        return {path: np.asarray(tree, order="C")}
    arrays: dict[str, np.ndarray] = {}
    for name, part in parts.items():
        arrays |= _flattened(part, f"{path}/{name}" if path else name)
    return arrays


def _nested(arrays: Mapping[str, np.ndarray]) -> Tree:
    tree: Tree = {}
    for path, array in arrays.items():
        *parents, name = path.split("/")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = array
    return tree


def load(workdir: files.PathLike, **own: Any) -> Model:
    """The model of a run. It needs only `model.safetensors`: not the data, and no encoder's weights.

    The file is mapped. While the model is in use, replace the file by renaming, as `save` does, and not by `cp`.

    Args:
        own: what the file cannot hold, as it was given to `configure`: your `interaction`, your `modalities`, and a
            function as `text_encoder` or `image_encoder`. Those two and `image_weights` also say where an encoder
            has moved to.
    """
    if unknown := own.keys() - {*_OBJECTS, *_ENCODERS}:
        raise UserError(f"`load` takes {', '.join(_OBJECTS + _ENCODERS)}, and not {', '.join(sorted(unknown))}.")
    return read(model_file(workdir), own)


def model_file(workdir: files.PathLike) -> str:
    path = os.path.join(files.absolute(workdir), MODEL_FILE)
    if not files.exists(path):
        raise UserError(f"There is no model at {path}. Train one first, or check --workdir.")
    return path


def read(path: files.PathLike, own: Mapping[str, Any], mapped: bool = True) -> Model:
    """A mapped model changes with its file, should something write into that file rather than replace it."""
    return _model(*_parsed(path, mapped), own, os.path.dirname(files.absolute(path)))


def changes_in(workdir: files.PathLike) -> tuple[tuple[str, ...], bool]:
    """The stored model's history of updates, and whether it has tuned vectors. A damaged file has neither."""
    try:
        manifest, tree = _parsed(files.locate(workdir) / MODEL_FILE)
    except (UserError, FileNotFoundError):
        return (), False
    unknown = [UNKNOWN] if manifest["is_updated"] else []
    return tuple(manifest.get("journal", {}).get("history", unknown)), "tuned" in tree


def _parsed(path: files.PathLike, mapped: bool = True) -> tuple[Tree, Tree]:
    try:
        tree = _nested(array_files.read(path, mapped))
        manifest = json.loads(tree["manifest"].tobytes())
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise UserError(f"{path} is damaged or is not an mkge_jax model ({error}). {_remedy(path)}") from error
    if manifest["format"] > FORMAT:
        raise UserError(
            f"{path} has format {manifest['format']}, and this release reads up to {FORMAT}. Upgrade mkge_jax."
        )
    return migration.to_present(manifest, tree)


def _remedy(path: files.PathLike) -> str:
    spare = files.locate(path).with_name(SPARE_FILE)
    if spare.exists() and spare != files.locate(path):
        return f"Copy {spare} over it: that is the model as of the last `add`, `update` or `save`."
    return "Move it away and repeat the run's `train` command to write it again, and then any `add` or `update`."


def _model(manifest: Tree, tree: Tree, own: Mapping[str, Any], workdir: str) -> Model:
    def by_modality(name: str) -> dict[str, Inputs]:
        return {modality: Inputs(**arrays) for modality, arrays in sorted(tree.get(name, {}).items())}

    config = Config.from_json(manifest["config"], {name: own[name] for name in _OBJECTS if name in own})
    modalities = tuple(
        catalogue.relocate(modality, own) for modality in catalogue.restore(config, manifest["modalities"])
    )
    graph = Graph(
        **{name: manifest[name] for name in _LABELS},
        **{split: tree["splits"][split] for split in SPLITS},
        attributes=Attributes(manifest["attributes"], **tree.get("attributes", {})),
        false_triples=tree.get("false", {}),
        held_out=tuple(manifest["held_out"]),
        removed=manifest.get("removed", {}),
        aliases={old: Alias(*alias) for old, alias in manifest.get("aliases", {}).items()},
        withdrawn_numbers=[Number(*row) for row in manifest.get("withdrawn_numbers", ())],
    )
    return Model(
        config=config,
        graph=graph,
        encoders=Encoders(tree.get("encoders", {}), modalities, config.dim, config.unit_ball),
        inputs=by_modality("inputs"),
        captions=by_modality("captions"),
        own_views=by_modality("views"),
        relation_table=tree["relations"],
        mix=manifest["mix"],
        tuned=tree.get("tuned", {}),
        rules=OneStepRules(**tree["rules"]) if "rules" in tree else None,
        text_links=tree["text_links"],
        mined=_mined(tree["mined"]) if "mined" in tree else None,
        reranker=Reranker(manifest["features"], **tree["reranker"]) if "reranker" in tree else None,
        stage_settings=StageSettings.from_json(manifest["stage_settings"]),
        calibration=_calibration(manifest["calibration"], tree["calibration"]) if "calibration" in tree else None,
        catch_up=CatchUp(**tree["catch_up"]) if "catch_up" in tree else None,
        journal=_journal(manifest, tree, graph),
        workdir=workdir,
    )


def _journal(manifest: Tree, tree: Tree, graph: Graph) -> Journal:
    if "journal" not in manifest:
        return Journal.of_everything(graph) if manifest["is_updated"] else Journal()
    notes: Tree = {name: tuple(own) if isinstance(own, list) else own for name, own in manifest["journal"].items()}
    return Journal(**notes, **tree["journal"])


def _calibration(features: Mapping[str, list[str]], tree: Tree) -> Calibration:
    estimators = {name: Estimator(names, Curve(**tree[name])) for name, names in features.items()}
    return Calibration(
        directions=Directions(**tree["directions"]),
        estimator=estimators["estimator"],
        screen=estimators.get("screen"),
        bar=float(tree.get("bar", 0)),
        completeness=Completeness(**tree["completeness"]) if "completeness" in tree else None,
        reviews=Reviews(**tree["reviews"]) if "reviews" in tree else NO_REVIEWS,
    )


def _mined(tree: Tree) -> Mined:
    return Mined(
        paths=PathRules(**tree["paths"]),
        bases={name: Basis(**basis) for name, basis in tree.get("bases", {}).items()},
        differences=Differences(**tree["differences"]) if "differences" in tree else None,
        unconfirmed=tree["unconfirmed"],
        ridges={name: Ridge(**own) for name, own in tree.get("ridges", {}).items()},
    )

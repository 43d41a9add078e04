"""The two presets, and the defaults that follow a graph's size."""

import dataclasses
from typing import Any

from mkge_jax.config import Config
from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Graph

PAPER: dict[str, Any] = {
    "interaction": "transe",
    "dim": 50,
    "norm": 1,
    "fusion": "terms",
    "reciprocal": False,
    "unit_ball": True,
    "evidence": 0.0,
    "text_encoder": "cnn",
    "hidden": 0,
    "loss": "margin",
    "optimizer": "adam",
    "learning_rate": 0.005,
    "encoder_learning_rate": 0.0,
    "batch_size": 1024,
    "epochs": 160,
    "eval_every": 20,
    "relation_weight": 0.15,
    "averaging": 0.0,
    "n3": 0.0,
    "feature_dropout": 0.0,
}


def _accurate(graph: Graph, config: Config) -> dict[str, Any]:
    triples, entities, relations = len(graph.train), len(graph.entities), len(graph.relations)
    if triples > 2_000_000:
        sized = {
            "batch_size": 8192,
            "negatives": 256,
            "dim": 128,
            "hidden": 256,
            "epochs": 10,
            "eval_every": 1,
            "patience": 2,
        }
    else:
        batch = min(max(triples // 16, 16), 512)
        epochs = min(max(round(400 * batch / triples), 16), 60)
        sized = {"batch_size": batch, "epochs": epochs, "eval_every": max(epochs // 8, 1)}
    if config.interaction in ("transh", "transr") or config.norm == 1 and config.interaction in ("transe", "rotate"):
        sized["negatives"] = 64  # No single matrix product scores these, so each rival costs far more.
    # Links take memory for each triple and mention, and their bonuses for each pair of relations.
    too_large = triples > 5_000_000 or entities > 1_000_000 or relations > 1000
    return sized | ({"evidence": 0.0} if too_large else {})


def check(**settings: Any) -> Config:
    """The preset under `settings`, before any graph is known. It refuses bad values."""
    unknown = settings.keys() - {field.name for field in dataclasses.fields(Config)}
    if unknown:
        raise UserError(f"There is no setting {', '.join(sorted(unknown))}.")
    base = dict(PAPER) if settings.get("preset") == "paper" else {}
    if not Config(evidence=0.0, reciprocal=settings.get("reciprocal", True)).reciprocal:
        base["evidence"] = 0.0
    return Config(**base | settings)


def configure(graph: Graph, **settings: Any) -> Config:
    """The settings for a graph: those given, over the preset's, over `Config`'s defaults.

    >>> config = configure(graph, preset="paper", epochs=50)
    """
    config = check(**settings)
    if "modalities" in settings and (lacking := set(config.modalities) - set(graph.modalities)):
        raise UserError(
            f"--modalities asks for {' and '.join(sorted(lacking))}, which the data lacks. "
            "`inspect` shows what was read."
        )
    for modality, ready in graph.features.items():
        for name in {"text": ("text_encoder", "word_vectors"), "image": ("image_encoder", "image_weights")}[modality]:
            if settings.get(name) and modality in config.modalities:
                raise UserError(
                    f"--{name} would go unused, since {ready.source} holds {modality} features. Drop one of them."
                )
    usable = tuple(modality for modality in graph.modalities if modality != "numeric")
    fitted: dict[str, Any] = {"modalities": usable} | (_accurate(graph, config) if config.preset == "accurate" else {})
    config = dataclasses.replace(config, **{name: value for name, value in fitted.items() if name not in settings})
    if config.fusion == "terms" and "structure" not in config.modalities and len(config.modalities) > 1:
        raise UserError("The paper's terms join text and images only through structure. Add it to --modalities.")
    return config

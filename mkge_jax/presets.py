"""Settings for a graph: the defaults that follow its size and its modalities."""

import dataclasses
from typing import Any

from mkge_jax.config import Config
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.errors import UserError, require
from mkge_jax.graph.graph import Graph
from mkge_jax.modalities import catalogue
from mkge_jax.settings import STRUCTURE

_LARGE = {
    "batch_size": 8192,
    "negatives": 256,
    "dim": 128,
    "hidden": 256,
    "epochs": 10,
    "eval_every": 1,
    "patience": 2,
}


def check(**settings: Any) -> Config:
    """The preset under `settings`, before any graph is known. It refuses bad values."""
    config = Config(**settings)
    catalogue.check(config.modalities)
    Scorer.of(config)
    return config


def configure(graph: Graph, **settings: Any) -> Config:
    """The settings for a graph: those given, over the preset's, over `Config`'s defaults.

    >>> config = configure(graph, preset="paper", epochs=50)
    """
    require(graph, Graph, "graph", "the result of load_graph")
    config = check(**settings)
    if "modalities" in settings:
        lacking = [name for name in config.modalities if isinstance(name, str) and name not in graph.modalities]
        if lacking:
            raise UserError(
                f"--modalities asks for {' and '.join(lacking)}, which the data lacks. `inspect` shows what was read."
            )
    catalogue.refuse_unused_encoders(graph, config.modality_names, settings)
    if config.preset == "paper":
        fitted: dict[str, Any] = {"modalities": [name for name in graph.modalities if name != "numeric"]}
    else:
        fitted = {"modalities": graph.modalities} | _by_size(len(graph.train), Scorer.of(config))
    config = dataclasses.replace(config, **{name: value for name, value in fitted.items() if name not in settings})
    if config.fusion == "terms" and STRUCTURE not in config.modalities and len(config.modalities) > 1:
        raise UserError("The paper's terms join text and images only through structure. Add it to --modalities.")
    return config


def _by_size(triples: int, scorer: Scorer) -> dict[str, Any]:
    if triples > 2_000_000:
        sized = dict(_LARGE)
    else:
        batch = min(max(triples // 16, 16), 512)
        epochs = min(max(round(400 * batch / triples), 16), 60)
        sized = {"batch_size": batch, "epochs": epochs, "eval_every": max(epochs // 8, 1)}
    if not scorer.is_matrix_product:
        sized["negatives"] = 64  # Each one costs far more.
    return sized

"""Settings for a graph: the defaults that follow its size and its modalities."""

import dataclasses
from collections.abc import Sequence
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
    "epochs": 10,
    "eval_every": 1,
    "patience": 2,
    "learning_rate": 0.05,
    "n3": 0.008,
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
        modalities = config.modalities if "modalities" in settings else graph.modalities
        config = dataclasses.replace(config, modalities=modalities)
        has_encoders = any(catalogue.has_inputs(own, graph) for own in config.modalities if own != STRUCTURE)
        fitted = _by_size(config, len(graph.train), int(graph.trained.sum()), has_encoders)
    config = dataclasses.replace(config, **{name: value for name, value in fitted.items() if name not in settings})
    if config.fusion == "terms" and STRUCTURE not in config.modalities and len(config.modalities) > 1:
        raise UserError("The paper's terms join text and images only through structure. Add it to --modalities.")
    return config


def for_retraining(config: Config, trained_on: int, graph: Graph, more: Sequence[str]) -> Config:
    """A model's settings for its grown graph, with `more` modalities.

    Those that had the defaults for `trained_on` triples follow the new size, and all others stay.
    """
    larger = dataclasses.replace(config, modalities=(*config.modalities, *more), init_from="")
    if config.preset == "paper":
        return larger
    had_encoders = config.modalities != (STRUCTURE,)
    has_encoders = had_encoders or any(catalogue.has_inputs(name, graph) for name in more)
    defaults, entities = vars(Config(preset=config.preset)), int(graph.trained.sum())
    then = defaults | _by_size(config, trained_on, entities, had_encoders)
    now = defaults | _by_size(larger, len(graph.train), entities, has_encoders)
    follow = [name for name in now if now[name] != then[name] == getattr(config, name)]
    return dataclasses.replace(larger, **{name: now[name] for name in follow})


def _by_size(config: Config, triples: int, entities: int, has_encoders: bool) -> dict[str, Any]:
    if triples > 2_000_000:
        sized: dict[str, Any] = dict(_LARGE)
    else:
        batch = min(max(triples // 16, 16), 512)
        # Without encoders a step costs half as much, and there is more left to learn.
        steps = 400 if has_encoders else 1400
        epochs = min(max(round(steps * batch / triples), 10 if triples < 80_000 else 8), 60)
        sized = {"batch_size": batch, "epochs": epochs, "eval_every": max(epochs // 4, 1)}
        # A small graph has few steps to learn in, so it gets larger ones. If it is sparse too, it overfits soon.
        smallness, sparseness = min(35_000 / triples, 1), min(4 * entities / triples, 1)
        sized["learning_rate"] = round(max(0.15 * smallness, 0.1), 2)
        sized["n3"] = round(0.02 + max(0.04 * smallness - 0.02, 0) * sparseness, 3)
    if not Scorer.of(config).is_matrix_product:
        sized["negatives"] = 64  # Each one costs far more.
    return sized

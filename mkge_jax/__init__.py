"""Multimodal knowledge-graph embedding in JAX.

Names are imported on first use, so that `import mkge_jax` and `--help` do not wait for JAX, and answering does not
wait for what only training needs.
"""

import gc
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The same names as below, for editors and type checkers.
    from mkge_jax.api import *  # noqa: F403

_NAMES = {
    "cleaning.doubts": ["Doubt", "audit"],
    "cleaning.twins": ["Duplicate", "duplicates"],
    "config": ["Config"],
    "embedding.interactions": ["Interaction"],
    "embedding.score": ["Params", "score_all", "score_fn"],
    "errors": ["UserError"],
    "evaluation.protocol": ["evaluate"],
    "explaining.reason": ["Reason"],
    "filling.fill": ["fill"],
    "graph.graph": ["Entity", "Graph"],
    "graph.inputs": ["Inputs"],
    "io.sources": ["load_graph"],
    "modalities.encoders": ["encode_text", "project_images"],
    "modalities.protocol": ["Modality"],
    "model.storage": ["load"],
    "model.trained": ["Model"],
    "pipeline": ["Result", "train"],
    "presets": ["configure"],
    "serving.answers": ["Answer", "Query"],
    "serving.export": ["export"],
    "serving.growth": ["add_entities"],
    "serving.newcomer": ["image_inputs", "text_inputs"],
    "serving.predictor": ["Predictor", "missing_facts", "neighbours", "predict", "predict_many"],
    "serving.search": ["Match", "search"],
    "updating": ["save", "update"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mkge_jax' has no attribute {name!r}")
    was_collecting = gc.isenabled()
    gc.disable()  # Importing makes many objects and no garbage. Searching them for cycles takes a fifth of its time.
    try:
        return getattr(importlib.import_module(f"mkge_jax.{_HOMES[name]}"), name)
    finally:
        if was_collecting:
            gc.enable()


def __dir__() -> list[str]:
    return __all__

"""Multimodal knowledge-graph embedding in JAX.

Names are imported on first use, so that `import mkge_jax` and `--help` do not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mkge_jax.api import *  # noqa: F403

__all__ = [  # noqa: F405
    "Answer", "Config", "Entity", "Graph", "Model", "Params", "Query", "Result", "UserError",
    "add_entities", "configure", "encode_text", "evaluate", "export", "image_inputs", "load", "load_graph",
    "missing_facts", "neighbours", "predict", "predict_many", "project_images", "save", "score_fn",
    "text_inputs", "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'mkge_jax' has no attribute {name!r}")
    return getattr(importlib.import_module("mkge_jax.api"), name)


def __dir__() -> list[str]:
    return __all__

"""`jax` and `jnp`, for the modules that a single question passes through.

They are JAX's own, unless the command line has called `use_numpy`. Importing JAX, starting a device and loading
programs take several times as long as answering one question, so that command runs the same functions on NumPy.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import jax as jax
    import jax.numpy as jnp  # noqa: F401

_MODULES = {"jax": "jax", "jnp": "jax.numpy"}
_is_numpy = False


def use_numpy() -> None:
    """For the rest of the process. Once JAX is imported there is little to save, and this does nothing."""
    global _is_numpy
    _is_numpy = "jax" not in sys.modules


def is_numpy() -> bool:
    return _is_numpy


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _is_numpy:
        return getattr(importlib.import_module(f"{__name__}.on_numpy"), name)
    return importlib.import_module(_MODULES[name])

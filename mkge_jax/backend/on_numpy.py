"""The few functions of JAX that a question needs, on NumPy. Nothing is compiled, and a mapped axis is a loop.

Unlike JAX's arrays, these change in place: a function that runs on both must not use `+=` on an array that it shares.
"""

import contextlib
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np


def _unchanged(value: Any, **_: Any) -> Any:
    return value


def _tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """For dicts and tuples, named or not. Anything else is a leaf."""
    if isinstance(tree, dict):
        return {key: _tree_map(function, part, *(own[key] for own in others)) for key, part in tree.items()}
    if isinstance(tree, tuple):
        parts = (_tree_map(function, *own) for own in zip(tree, *others, strict=True))
        return getattr(tree, "_make", tuple)(parts)
    return function(tree, *others)


def _unstacked(tree: Any) -> list[Any]:
    lengths: list[int] = []
    _tree_map(lambda array: lengths.append(len(array)), tree)
    return [_tree_map(lambda array, row=row: array[row], tree) for row in range(lengths[0])]


def _map(function: Callable[[Any], Any], tree: Any, batch_size: int | None = None) -> Any:
    return _tree_map(lambda *arrays: np.stack(arrays), *map(function, _unstacked(tree)))


def _vmap(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda tree: _map(function, tree)


def _scan(function: Callable[[Any, Any], tuple[Any, None]], carry: Any, tree: Sequence[Any]) -> tuple[Any, None]:
    for row in _unstacked(tree):
        carry, _ = function(carry, row)
    return carry, None


def _logsumexp(x: np.ndarray, axis: int) -> np.ndarray:
    highest = x.max(axis, keepdims=True)
    return np.log(np.exp(x - highest).sum(axis)) + highest.squeeze(axis)


def _softmax(x: np.ndarray, axis: int) -> np.ndarray:
    return np.exp(x - np.expand_dims(_logsumexp(x, axis), axis))


class _Numpy:
    """NumPy, which has no `precision`, since its products are always in full."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def matmul(self, left: np.ndarray, right: np.ndarray, precision: str) -> np.ndarray:
        return left @ right

    def einsum(self, subscripts: str, *arrays: np.ndarray, precision: str | None = None) -> np.ndarray:
        return np.einsum(subscripts, *arrays, optimize=True)


jnp = _Numpy()
jax = SimpleNamespace(
    Array=np.ndarray,
    typing=SimpleNamespace(ArrayLike=Any),
    jit=_unchanged,
    vmap=_vmap,
    device_put=_unchanged,
    default_backend=lambda: "cpu",
    default_matmul_precision=contextlib.nullcontext,
    tree=SimpleNamespace(map=_tree_map),
    tree_util=SimpleNamespace(register_dataclass=_unchanged),
    lax=SimpleNamespace(map=_map, scan=_scan, rsqrt=lambda x: 1 / np.sqrt(x), stop_gradient=_unchanged),
    nn=SimpleNamespace(relu=lambda x: np.maximum(x, 0), logsumexp=_logsumexp, softmax=_softmax),
)

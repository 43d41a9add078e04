"""What every contestant is given, and how it is timed."""

import dataclasses
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SIZES = {"wn9": (6_555, 9, 11_741, 1_337, 1_319), "wn18rr": (40_943, 11, 86_835, 3_034, 3_134)}
"""Entities, relations, and the triples in train, valid and test."""


@dataclasses.dataclass(frozen=True)
class Job:
    """One piece of work. `folder` holds `graph.npz`, in plain arrays, so no side pays for another's imports."""

    folder: str
    device: str
    dim: int = 50
    norm: int = 1
    batch: int = 128
    margin: float = 1.0
    rate: float = 0.01
    """For a loss summed over the batch."""
    repeats: int = 5
    scale: int = 1
    small: bool = False
    """Whether generated graphs are shrunk, to try a script quickly."""

    def sized(self, count: int) -> int:
        return min(count // 20, 20_000) if self.small else count

    def arrays(self) -> dict[str, np.ndarray]:
        with np.load(Path(self.folder, "graph.npz")) as arrays:
            return dict(arrays)

    def tables(self, graph: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The same random unit vectors for everyone: entities, then relations."""
        rng = np.random.default_rng(0)
        tables = [rng.standard_normal((int(count), self.dim), np.float32) for count in graph["counts"]]
        return [table / np.linalg.norm(table, axis=1, keepdims=True) for table in tables]


def timed(work: Callable[[], Any], repeats: int) -> dict[str, Any]:
    """Calls `work`, which must wait for its device, once to warm up and then `repeats` times.

    `check` is its last result, by which the sides are shown to have done the same.
    """
    seconds = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        check = work()
        seconds.append(time.perf_counter() - started)
    steady = statistics.median(seconds[1:])
    return {"steady": steady, "compile": max(seconds[0] - steady, 0), "check": float(check)}


def generated(entities: int, relations: int, count: int) -> np.ndarray:
    """Uniform triples, the worst case for caches, in which every entity occurs."""
    triples = np.random.default_rng(0).integers(0, [entities, relations, entities], (count, 3), np.int32)
    triples[:entities, 0] = np.arange(entities)
    return triples


def pixels(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, 224, 224, 3), np.uint8)

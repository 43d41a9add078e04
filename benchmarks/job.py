"""What every contestant is given, how it is timed, and how it is run in a process of its own."""

import dataclasses
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
SIZES = {"wn9": (6_555, 9, 11_741, 1_337, 1_319), "wn18rr": (40_943, 11, 86_835, 3_034, 3_134)}
"""Entities, relations, and the triples in train, valid and test."""


class Failure(Exception):
    """A contestant failed, ran out of time, or did other work than ours."""


class Line(NamedTuple):
    """One line of the table: our seconds, beside another's for the same work."""

    work: str
    seconds: float | None
    other: str = ""
    other_seconds: float | None = None
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Job:
    """One row's work.

    Attributes:
        folder: its own. For a library it holds `graph.npz`, in plain arrays, so no side pays for another's imports.
        runs: where whole commands leave their models, for the rows after them.
        deadline: the `time.monotonic` at which its processes are stopped.
    """

    folder: str
    runs: str = ""
    device: str = "cpu"
    data: str = ""
    against: str = ""
    feature_dir: str = ""
    quick: bool = False
    cpu_time: bool = False
    deadline: float | None = None
    interaction: str = "transe"
    dim: int = 50
    norm: int = 1
    batch: int = 128
    margin: float = 1.0
    rate: float = 0.01
    """For a loss summed over the batch."""
    repeats: int = 5

    def sized(self, count: int) -> int:
        return min(count // 20, 20_000) if self.quick else count

    def source(self, name: str) -> str:
        """A data set's folder if there is one, and else its name."""
        return str(Path(self.data, name)) if self.data and Path(self.data, name).is_dir() else name

    def clock(self) -> float:
        """CPU time includes that of the processes that have ended."""
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime if self.cpu_time else time.perf_counter()

    def arrays(self) -> dict[str, np.ndarray]:
        with np.load(Path(self.folder, "graph.npz")) as arrays:
            return dict(arrays)

    def tables(self, graph: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The same random unit vectors for everyone: entities, then relations."""
        rng = np.random.default_rng(0)
        tables = [rng.standard_normal((int(count), self.dim), np.float32) for count in graph["counts"]]
        return [table / np.linalg.norm(table, axis=1, keepdims=True) for table in tables]

    def timed(self, work: Callable[[], Any]) -> dict[str, Any]:
        return timed(work, 1 if self.quick else self.repeats, self.clock)

    def python(self, *arguments: str, checkout: Path = ROOT, **variables: str) -> str:
        """Runs Python with a checkout's package, on `device` and no other, and returns what it printed."""
        path = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
        env = os.environ | {"JAX_PLATFORMS": self.device, "PYTHONPATH": path} | variables
        timeout = None if self.deadline is None else max(self.deadline - time.monotonic(), 0)
        try:
            done = subprocess.run(
                [sys.executable, *arguments], capture_output=True, text=True, cwd=checkout, env=env, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            raise Failure("It ran out of time.") from None
        if done.returncode:
            raise Failure(done.stderr[-3000:])
        return done.stdout

    def apart(self, function: str, *arguments: Any, checkout: Path = ROOT, **variables: str) -> Any:
        """The result of `module.function(self, *arguments)` in a new process, by default with no compilation cache."""
        request = json.dumps([function, dataclasses.asdict(self), arguments])
        variables = variables or {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        return json.loads(self.python(__file__, request, checkout=checkout, **variables).splitlines()[-1])


def timed(work: Callable[[], Any], repeats: int, clock: Callable[[], float] = time.perf_counter) -> dict[str, Any]:
    """Calls `work`, which must wait for its device, once to warm up and then `repeats` times.

    `check` is its last result, by which the sides are shown to have done the same.
    """
    seconds = []
    for _ in range(1 + repeats):
        started = clock()
        check = work()
        seconds.append(clock() - started)
    return {"steady": statistics.median(seconds[1:]), "first": seconds[0], "check": check}


def generated(entities: int, relations: int, count: int) -> np.ndarray:
    """Uniform triples, the worst case for caches, in which every entity occurs."""
    triples = np.random.default_rng(0).integers(0, [entities, relations, entities], (count, 3), np.int32)
    triples[:entities, 0] = np.arange(entities)
    return triples


def _call(function: str, fields: dict[str, Any], arguments: list[Any]) -> None:
    module, name = function.split(".")
    print(json.dumps(getattr(importlib.import_module(module), name)(Job(**fields), *arguments), default=float))


if __name__ == "__main__":
    _call(*json.loads(sys.argv[1]))

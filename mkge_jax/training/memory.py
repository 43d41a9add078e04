"""Refusing a run that cannot fit in memory, before it trains."""

import math
import os
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from mkge_jax import sharding
from mkge_jax.config import Config
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.errors import UserError
from mkge_jax.stage_settings import DEFAULT
from mkge_jax.training import state as states
from mkge_jax.training.state import Problem

_BYTES_PER_TRIPLE = 100
"""In the indexes of facts and links, on the host."""
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check(config: Config, problem: Problem, entities: int, mesh: Mesh) -> None:
    """It counts only what must be held at once, so it refuses no run that would have fitted without swapping."""
    state, table = states.abstract(problem, mesh), 4 * entities * config.dim
    scored, local = len(Scorer.of(config).views) * table, len(mesh.local_devices)
    training = (_size(state) + _size(state.params) + _size(problem.data.inputs) + scored) / mesh.size
    answering = (scored + (4 * entities * min(config.dim, DEFAULT.space_width) if config.rerank else 0)) / local
    on_host: float = _size(problem.data.inputs) + _BYTES_PER_TRIPLE * len(problem.data.triples) * bool(config.evidence)
    if sharding.platform(mesh) == "cpu":
        on_host += local * max(training, answering)
    else:
        limit = (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", math.inf)
        _require(max(training, answering), limit, "each device", "use more devices")
        on_host += len(problem.modalities) * table + local * answering
    _require(on_host, host_limit(), "this machine", "use a larger machine")


def host_limit() -> float:
    """In bytes, or infinite where the system does not say."""
    limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    stated = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(limit, int(stated)) if stated.isdecimal() else limit


def _size(tree: Any) -> int:
    return sum(math.prod(array.shape) * array.dtype.itemsize for array in jax.tree.leaves(tree))


def _require(needed: float, limit: float, where: str, remedy: str) -> None:
    if needed > limit:
        raise UserError(
            f"This run needs at least {needed / 2**30:.3g} GiB on {where}, which has {limit / 2**30:.3g} GiB. "
            f"Lower --dim or --hidden, leave out some --modalities, or {remedy}. Nothing was trained."
        )

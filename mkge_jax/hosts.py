"""Keeping the processes of a run on several hosts in step. With one process, these functions do nothing.

JAX's own waits have limits: 30 s for Gloo to connect at the first collective, and 300 s for all processes to end.
Features, the second stage or the report can put one host further behind than that.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import jax
from jax._src import distributed  # JAX has no public name for its key-value store. Orbax uses this one too.

from mkge_jax import sharding
from mkge_jax.errors import UserError

PATIENCE_SECONDS = 7 * 24 * 3600
"""For waits that must have a limit. A dead host is noticed by its missing heartbeat, not by this."""
_POLL_MILLISECONDS = 2000
"""Python handles Ctrl-C only between calls to the store."""

_barriers = itertools.count()


def barrier() -> None:
    """Waits, however long it takes, until every process has called this as often. It also opens their connections.

    Raises:
        UserError: another process has failed inside `together`.
    """
    if jax.process_count() == 1:
        return
    folder = _arrive()
    for process in range(jax.process_count()):
        if failure := _wait_for(f"{folder}/{process}"):
            raise UserError(f"Process {process} stopped: {failure}")
    sharding.largest(0)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """All processes enter and leave the block together. If one fails, the others stop at their next `barrier`."""
    barrier()
    try:
        yield
    except BaseException as error:
        if jax.process_count() > 1:
            _arrive(failure=str(error) or type(error).__name__)
        raise
    barrier()


def _store() -> Any:
    return distributed.global_state.client


def _arrive(failure: str = "") -> str:
    """Reports this process at the next barrier, and returns the folder of that barrier's keys."""
    folder = f"mkge/barrier/{next(_barriers)}"
    _store().key_value_set_bytes(f"{folder}/{jax.process_index()}", failure.encode(errors="replace"))
    return folder


def _wait_for(key: str) -> str:
    while True:
        try:
            return _store().blocking_key_value_get_bytes(key, _POLL_MILLISECONDS).decode()
        except jax.errors.JaxRuntimeError as error:
            if not str(error).startswith("DEADLINE_EXCEEDED"):
                raise

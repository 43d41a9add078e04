"""Batches on a few threads, and on several hosts.

NumPy and the devices release the interpreter, so one batch's waiting is another's work.
"""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np
import safetensors.numpy
from jax.experimental import multihost_utils

from mkge_jax import hosts, progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = min(os.cpu_count() or 1, 8)


def meanwhile(work: Callable[[], Result]) -> Callable[[], Result]:
    """Starts the work on another thread. The function that is returned waits for its result."""
    pool = ThreadPoolExecutor(1)
    running = pool.submit(work)
    pool.shutdown(wait=False)
    return running.result


def joined(parts: Iterable[Result]) -> Result:
    """The results of several batches, each a tree of arrays, as one."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def each(function: Callable[[Item], None], items: Iterable[Item], in_turn: bool = False) -> None:
    """`ordered`, for a function that returns nothing. With `in_turn` there are no threads."""
    collections.deque((map if in_turn else ordered)(function, items), maxlen=0)


def ordered(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`side_by_side`, but the first call runs alone, so that whatever it compiles is compiled once."""
    remaining = iter(items)
    yield from map(function, itertools.islice(remaining, 1))
    yield from side_by_side(function, remaining)


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on a few threads."""
    running: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > _THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def shared_out(description: str, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`ordered`, with a progress bar, where each host takes a share of the items. All hosts must call it.

    The results must be trees of arrays with one structure. Every host gets them all.
    """
    listed, count = list(items), jax.process_count()
    rounds = -(-len(listed) // count)
    share = [listed[min(turn * count + jax.process_index(), len(listed) - 1)] for turn in range(rounds)]
    results = list(progress.counted(description, ordered(function, share), rounds, "batch"))
    if count == 1:
        return results
    hosts.barrier()
    return [result for mine in results for result in _from_all_hosts(mine)][: len(listed)]


def _from_all_hosts(tree: Result) -> list[Result]:
    """The arrays travel as bytes, since their lengths differ and JAX would narrow their types."""
    leaves, structure = jax.tree.flatten(tree)
    message = safetensors.numpy.save({str(number): np.asarray(leaf, order="C") for number, leaf in enumerate(leaves)})
    lengths = multihost_utils.process_allgather(np.int32(len(message)))
    room = 2 ** int(lengths.max()).bit_length()
    received = multihost_utils.process_allgather(np.frombuffer(message.ljust(room), np.uint8))
    arrays = [safetensors.numpy.load(row[:length].tobytes()) for row, length in zip(received, lengths, strict=True)]
    return [jax.tree.unflatten(structure, [part[str(number)] for number in range(len(leaves))]) for part in arrays]

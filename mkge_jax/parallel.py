"""Batches on a few threads. NumPy and the devices release the interpreter, so one batch's waiting is another's work."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from mkge_jax.backend import jax

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = min(os.cpu_count() or 1, 4)


def meanwhile(work: Callable[[], Result]) -> Callable[[], Result]:
    """Starts the work on another thread. The function that is returned waits for its result."""
    pool = ThreadPoolExecutor(1)
    running = pool.submit(work)
    pool.shutdown(wait=False)
    return running.result


def joined(parts: Iterable[Result]) -> Result:
    """The results of several batches, each a tree of arrays, as one."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def each(function: Callable[[Item], None], items: Iterable[Item]) -> None:
    """`ordered`, for a function that returns nothing."""
    collections.deque(ordered(function, items), maxlen=0)


def ordered(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`. The first call runs alone, so that whatever it compiles is compiled once."""
    remaining = iter(items)
    yield from map(function, itertools.islice(remaining, 1))
    running: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for item in remaining:
            running.append(pool.submit(function, item))
            if len(running) > _THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

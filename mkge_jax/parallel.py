"""Batches on a few threads. NumPy and the devices release the interpreter, so one batch's waiting is another's work."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4


def ordered(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`. The first call runs alone, so that whatever it compiles is compiled once."""
    remaining, threads = iter(items), min(os.cpu_count() or 1, _MOST_THREADS)
    for item in remaining:
        yield function(item)
        break
    running: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in remaining:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

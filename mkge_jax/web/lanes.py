"""The threads that do the work. Quick questions have their own, and those that wait for it share a batch."""

import asyncio
import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from mkge_jax.serving.answers import Answer, Query
from mkge_jax.serving.predictor import Predictor

T = TypeVar("T")

_QUERIES_AT_ONCE, _ANSWERS_AT_ONCE, _EXPLAINED_AT_ONCE = 16, 160, 32
_PAUSE_SECONDS = 0.002


class BusyError(Exception):
    """So much is waiting that more would only fill the memory."""


class Lane:
    """One thread, which takes its work in order. At most `room` pieces of work may wait for it.

    Work that is cancelled while it waits is never begun.
    """

    def __init__(self, room: int):
        self._thread, self._room = ThreadPoolExecutor(1), room

    async def run(self, work: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        if not self._room:
            raise BusyError
        self._room -= 1
        try:
            bound = functools.partial(work, *arguments, **keywords)
            return await asyncio.get_running_loop().run_in_executor(self._thread, bound)
        finally:
            self._room += 1


class _Waiting(NamedTuple):
    predictor: Predictor
    limits: Mapping[str, Any]
    queries: Sequence[Query]
    answers: asyncio.Future[list[list[Answer]]]


def _batch_size(limits: Mapping[str, Any]) -> int:
    """Each answer may need a query of its own for its confidence or its reasons, so long lists go in small batches."""
    answers = _EXPLAINED_AT_ONCE if limits.get("explain") else _ANSWERS_AT_ONCE
    return max(1, min(_QUERIES_AT_ONCE, answers // limits["top_k"]))


class Batcher:
    """Answers the oldest question together with all others that have its limits.

    A batch costs little more than a few questions alone. So it waits a moment for as many as the last batch had, whose
    askers are likely to be back, for as long as they keep coming. One asker alone never waits.
    """

    def __init__(self, room: int):
        self._lane, self._room = Lane(1), room
        self._waiting: list[_Waiting] = []
        self._worker: asyncio.Task[None] | None = None
        self._expected = 0

    async def ask(
        self, predictor: Predictor, queries: Sequence[Query], limits: Mapping[str, Any]
    ) -> list[list[Answer]]:
        """`predict_many`. A long list queues again for each batch, so that others get their turn.

        The queries must be valid, since a faulty one would fail its whole batch.
        """
        if len(self._waiting) >= self._room:
            raise BusyError
        answers, size = [], _batch_size(limits)
        for start in range(0, len(queries), size):
            future = asyncio.get_running_loop().create_future()
            self._waiting.append(_Waiting(predictor, limits, queries[start : start + size], future))
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._work())
            try:
                answers += await future
            except asyncio.CancelledError:
                self._waiting = [own for own in self._waiting if own.answers is not future]
                raise
        return answers

    def _next_batch(self) -> list[_Waiting]:
        first, batch, rest = self._waiting[0], [], []
        room = _batch_size(first.limits)
        for own in self._waiting:
            if own.predictor is first.predictor and own.limits == first.limits and len(own.queries) <= room:
                batch.append(own)
                room -= len(own.queries)
            else:
                rest.append(own)
        self._waiting = rest
        return batch

    async def _let_gather(self) -> None:
        seen = 0
        while seen < len(self._waiting) < self._expected:
            seen = len(self._waiting)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _work(self) -> None:
        while self._waiting:
            await self._let_gather()
            if not self._waiting:  # They have hung up meanwhile.
                break
            batch = self._next_batch()
            queries = [query for own in batch for query in own.queries]
            try:
                lists = iter(await self._lane.run(batch[0].predictor.predict_many, queries, **batch[0].limits))
            except Exception as error:  # It is raised again in each request.
                for own in batch:
                    if not own.answers.cancelled():
                        own.answers.set_exception(error)
                continue
            self._expected = min(len(batch) + len(self._waiting), _QUERIES_AT_ONCE)
            for own in batch:
                answers = [next(lists) for _ in own.queries]
                if not own.answers.cancelled():
                    own.answers.set_result(answers)

"""Dropping the work of a client that has hung up, so that it takes no place in a queue."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

_NOBODY_LISTENS = 499


class EndsOnHangUp(APIRoute):
    """A route that is cancelled when its connection closes. What a thread has already begun still runs to its end."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        answer = super().get_route_handler()

        async def answer_while_wanted(request: Request) -> Response:
            try:
                await request.body()
            except ClientDisconnect:
                return Response(status_code=_NOBODY_LISTENS)
            # After the body, the only thing left to receive is the end of the connection.
            answering, hanging_up = asyncio.create_task(answer(request)), asyncio.ensure_future(request.receive())
            try:
                await asyncio.wait([answering, hanging_up], return_when=asyncio.FIRST_COMPLETED)
                return answering.result() if answering.done() else Response(status_code=_NOBODY_LISTENS)
            finally:
                answering.cancel()
                hanging_up.cancel()

        return answer_while_wanted

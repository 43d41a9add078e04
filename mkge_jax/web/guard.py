"""What every request must pass before it is parsed, and the headers of every response."""

import json
import re
from collections.abc import Collection
from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY, MAX_LARGE_BODY = 2**20, 16 * 2**20
_TAKING_LARGE_BODIES = ("/api/search", "/api/new_entity", "/api/decide")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]


def as_json(content: Any, status: int = 200) -> Response:
    """A response with dataclasses as objects. It takes less time than FastAPI's checked one."""
    return Response(json.dumps(content, default=vars), status, media_type="application/json")


def refusal(status: int, message: str) -> Response:
    return as_json({"detail": message}, status)


def _without_port(host: str) -> str:
    match = re.fullmatch(r"\[(.*)\](?::\d*)?|([^:]*):\d*", host)
    return (match[1] or match[2] or "" if match else host).lower()


class Guard:
    """ASGI middleware. Another site can reach a visitor's loopback by a name of its own, or by posting a form.

    So the Host header must be loopback, the address that the request arrived at, or one of `hosts`, and a body must
    be declared as JSON, which a browser does not let another site do.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str]):
        self._app, self._hosts = app, {*_LOOPBACK, *map(_without_port, hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit, received = MAX_LARGE_BODY if scope["path"] in _TAKING_LARGE_BODIES else MAX_BODY, 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, _too_large(limit))
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        respond = self._refusal(scope, limit) or self._app
        await respond(scope, receive_within_limit, send_with_headers)

    def _refusal(self, scope: Scope, limit: int) -> Response | None:
        headers = Headers(scope=scope)
        host = _without_port(headers.get("host", ""))
        if host not in self._hosts and host != scope["server"][0]:
            return refusal(400, f"This server does not answer to {host!r:.100}. Its --allow_host flag adds a name.")
        if int(headers.get("content-length", 0)) > limit:
            return refusal(413, _too_large(limit))
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if scope["method"] == "POST" and media_type != "application/json":
            return refusal(415, "Send JSON, with the header Content-Type: application/json.")
        return None


def _too_large(limit: int) -> str:
    return f"The request is larger than {limit // 2**20} MiB."

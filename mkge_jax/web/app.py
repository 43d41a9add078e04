"""The application, which is the API, the pages and the refusals, and the server that runs it."""

import asyncio
import contextlib
import importlib.resources
import socket
from collections.abc import AsyncIterator, Collection, Sequence

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from mkge_jax.errors import NonFiniteError, UserError
from mkge_jax.progress import clipped, some
from mkge_jax.web import findings
from mkge_jax.web.api import Api
from mkge_jax.web.editions import Source
from mkge_jax.web.guard import Guard, refusal
from mkge_jax.web.lanes import BusyError
from mkge_jax.web.review_api import ReviewApi

_PAGES = {"index.html": "/", "docs.html": "/docs"}
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


def _field(location: Sequence[object]) -> str:
    """A field as the sender wrote it. FastAPI begins with the part of the request, such as `body`."""
    return clipped(".".join(map(str, location[1:])), 60) or "The request"


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):  # FastAPI's own response would send the whole input back.
        faults = [f"{_field(fault['loc'])}: {fault['msg']}" for fault in error.errors()]
        return refusal(422, some(faults, 3) + ".")
    if isinstance(error, BusyError):
        return refusal(503, "The server is busy with other requests of this kind. Try again shortly.")
    return refusal(500 if isinstance(error, NonFiniteError) else 400, str(error))


def create(source: Source, hosts: Collection[str] = (), poll_seconds: float = 1) -> FastAPI:
    """
    Args:
        hosts: the names that it answers to, besides loopback and its own address.
        poll_seconds: how often it looks for a newer model.
    """

    async def watch() -> None:
        while True:
            await asyncio.sleep(poll_seconds)
            await asyncio.to_thread(source.refresh)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        watching = asyncio.create_task(watch())
        yield
        watching.cancel()
        findings.say_if_unfinished()

    # FastAPI's own OpenAPI pages load their scripts from the network.
    app = FastAPI(title="mkge", version="1", docs_url=None, redoc_url=None, redirect_slashes=False, lifespan=lifespan)
    app.include_router(Api(source).router())
    app.include_router(ReviewApi(source).router())
    for file in (importlib.resources.files("mkge_jax.web") / "static").iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            response = Response(file.read_bytes(), media_type=media_type)
            app.add_route(_PAGES.get(file.name, f"/{file.name}"), response, ["GET"], include_in_schema=False)  # type: ignore[arg-type]
    for kind in (UserError, RequestValidationError, BusyError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, hosts=hosts)
    return app


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes a free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from error
    # Without this, a response's body would wait for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server(app: FastAPI) -> uvicorn.Server:
    """Its `run([listener])` serves until SIGINT or SIGTERM, and then finishes the requests that it has."""
    config = uvicorn.Config(
        app,
        http="h11",  # The other parser, httptools, takes headers of any size.
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=30,
    )
    return uvicorn.Server(config)

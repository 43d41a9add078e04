"""`serve`."""

import gc
import importlib.util
import ipaddress
import logging
import sys

from mkge_jax.cli import answering
from mkge_jax.cli.parsing import Given
from mkge_jax.errors import UserError
from mkge_jax.progress import log


def serve(given: Given) -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise UserError('`serve` needs FastAPI and uvicorn. Install them with: pip install "mkge_jax[serve]"')
    from mkge_jax.web import app, editions

    workdir, host = given.workdir(), given.get("host") or "127.0.0.1"
    with app.listen(host, given.get("port", 8000)) as listener:
        # A new model may be copied over the file, so it is not mapped.
        source = editions.Source(workdir, lambda: answering.to_ask(given, mapped=False))
        server = app.server(app.create(source, [host, *given.get("allow_host", [])]))
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            log.warning(
                "There is no login: whoever can reach this port can read the whole graph and change "
                "the decisions of a review."
            )
        # The library's notes and progress bars would come with every request.
        log.setLevel(logging.WARNING)
        editions.log.setLevel(logging.INFO)
        # A quick question gives up the interpreter at many array operations. By default it could wait 5 ms each time.
        sys.setswitchinterval(0.0005)
        gc.freeze()  # Each full collection would walk through all that has been imported.
        print(f"Serving {workdir} at {app.address(listener)}", flush=True)
        server.run([listener])

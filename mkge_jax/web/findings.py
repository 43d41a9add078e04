"""Lists that take seconds to minutes to make. Each is made once for a model, when it is first asked for."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

from mkge_jax.errors import UserError

log = logging.getLogger("mkge_jax.web")

MAX_ROWS = 1000

Row = TypeVar("Row")


class Findings(Generic[Row]):
    """No request waits for them, and neither does the server when it is stopped."""

    def __init__(self, find: Callable[[], Sequence[Row]]):
        self._find, self._lock = find, threading.Lock()
        self._found: Future[Sequence[Row]] | None = None

    def _work(self, found: Future[Sequence[Row]]) -> None:
        try:
            found.set_result(self._find())
        except UserError as error:
            found.set_exception(error)
        except Exception:  # A page is waiting for the list, and must hear that none will come.
            log.exception("Could not make a list for the review.")
            found.set_exception(UserError("The server could not make this list. Its log says why."))

    def rows(self) -> Sequence[Row] | None:
        """None while they are being found. A failure is raised once, and the next call tries again."""
        with self._lock:
            if self._found is None:
                self._found = Future()
                threading.Thread(target=self._work, args=(self._found,), daemon=True).start()
            found = self._found
            if not found.done():
                return None
            if found.exception():
                self._found = None
            return found.result()

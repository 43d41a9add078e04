"""Lists that take seconds to minutes to make. Each is made once for a model, when it is first asked for."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

from mkge_jax.errors import UserError

log = logging.getLogger("mkge_jax.web")

MAX_ROWS = 1000
_THREAD = "findings"

Row = TypeVar("Row")


def say_if_unfinished() -> None:
    """For a server that is stopping, and will have to wait."""
    if any(thread.name == _THREAD for thread in threading.enumerate()):
        log.warning("A list for the review is still being worked out. Another Ctrl-C stops at once.")


class Findings(Generic[Row]):
    """No request waits for them. The thread is no daemon, since Python aborts if it exits while one is inside XLA."""

    def __init__(self, find: Callable[[], Sequence[Row]]):
        self._find, self._lock = find, threading.Lock()
        self._found: Future[Sequence[Row]] | None = None

    def _work(self, found: Future[Sequence[Row]]) -> None:
        try:
            found.set_result(self._find())
        except UserError as error:
            found.set_exception(error)
        except Exception:  # A page is waiting for the list, and must hear that none will come.
            if threading.main_thread().is_alive():  # Otherwise it has failed because Python is exiting.
                log.exception("Could not make a list for the review.")
            found.set_exception(UserError("The server could not make this list. Its log says why."))

    def rows(self) -> Sequence[Row] | None:
        """None while they are being found. A failure is raised once, and the next call tries again."""
        with self._lock:
            if self._found is None:
                self._found = Future()
                threading.Thread(target=self._work, args=(self._found,), name=_THREAD).start()
            found = self._found
            if not found.done():
                return None
            if found.exception():
                self._found = None
            return found.result()

"""The host's side of training: validation, early stopping, checkpoints, signals and progress."""

import contextlib
import dataclasses
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from mkge_jax import allocator, progress, sharding
from mkge_jax.errors import UserError
from mkge_jax.hardware import Effort
from mkge_jax.modalities.protocol import Weights
from mkge_jax.progress import log
from mkge_jax.settings import Schedule
from mkge_jax.training import state as states
from mkge_jax.training import step

if TYPE_CHECKING:  # Orbax is slow to import, and a run without a workdir needs none of it.
    from mkge_jax.training.checkpoint import Checkpoints

CHECKPOINT_SECONDS = 10.0
_SAVING_SHARE = 0.05
"""Checkpoints grow rarer until they take no more of the time than this."""
_CALL_SECONDS = 1.0
_UNVALIDATED_INTERVAL = 10
_QUICK_TO_VALIDATE = 4096
"""With so few entities, validating is mostly compiling. A trial gets that done while the step is being compiled."""


@dataclasses.dataclass
class History:
    """Where a run stands. It is saved with every checkpoint.

    Attributes:
        position: blocks trained.
        losses: each epoch's loss, as a mean over triples.
        validations: (epoch, filtered MRR).
        stale: validations since the last gain.
        stopped_under: the `epochs` setting under which the run stopped early, else 0.
    """

    position: int = 0
    losses: list[float] = dataclasses.field(default_factory=list)
    validations: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    best_epoch: int = 0
    stale: int = 0
    stopped_under: int = 0


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The best parameters, on the host, and why training broke off if it did."""

    params: Weights
    history: History
    failure: str = ""


_copy = jax.jit(lambda tree: jax.tree.map(jnp.copy, tree))
_blend = jax.jit(lambda new, old, share: jax.tree.map(lambda a, b: a + share * (b - a), new, old))
_all_finite = jax.jit(lambda tree: jnp.isfinite(sum(x.sum() for x in jax.tree.leaves(tree))))


class Loop:
    """Trains from the newest checkpoint, if any, to the last epoch or an early stop.

    Args:
        validate: the filtered MRR of parameters, given the data too. Both are on the devices.
            Without it the last parameters are the best.
        on_save: called with the history after each checkpoint.
        effort: the most that compiling the step is worth.
    """

    def __init__(
        self,
        problem: states.Problem,
        schedule: Schedule,
        mesh: Mesh,
        validate: Callable[[Weights, states.Data], float] | None = None,
        checkpoints: "Checkpoints | None" = None,
        on_save: Callable[[History], None] = lambda history: None,
        effort: Effort = Effort.FULL,
    ):
        self._problem, self._schedule, self._data = problem, schedule, problem.place(mesh)
        self._validate, self._checkpoints, self._on_save = validate, checkpoints, on_save
        target = states.abstract(problem, mesh)
        restored = checkpoints.restore({"state": target, "best": target.params}) if checkpoints else None
        self._history = History(**restored[1]) if restored else History()
        if self._history.position > self._schedule.epochs * problem.plan.blocks:
            raise UserError(
                f"This run is at epoch {len(self._history.losses)}, past --epochs={self._schedule.epochs}. "
                "Use another --workdir."
            )
        if 0 < self._history.stopped_under < self._schedule.epochs:
            self._history.stopped_under = self._history.stale = 0
        if not self._is_done:
            self._trainer = step.compiling(problem, mesh, self._data, effort)
        if restored:
            self._state, self._best = restored[0]["state"], restored[0]["best"]
            log.info("Resuming from epoch %d.", self._epoch)
        else:
            self._state = states.initial(problem, mesh)
            self._best = _copy(self._state.params)
            if validate and problem.plan.entities <= _QUICK_TO_VALIDATE:
                validate(self._best, self._data)
        self._saved_position = self._history.position
        self._save_at = time.monotonic() + CHECKPOINT_SECONDS

    @property
    def _epoch(self) -> int:
        return self._history.position // self._problem.plan.blocks

    @property
    def _is_done(self) -> bool:
        return self._epoch >= self._schedule.epochs or bool(self._history.stopped_under)

    def run(self) -> Outcome:
        """Raises `KeyboardInterrupt` after Ctrl-C and `SystemExit` after SIGTERM, having saved first."""
        schedule, history, blocks = self._schedule, self._history, self._problem.plan.blocks
        interval = schedule.eval_every if self._validate else _UNVALIDATED_INTERVAL
        pace = 1
        with _noting_signals() as signals, progress.bar("Training", schedule.epochs, "epoch", self._epoch) as bar:
            while not self._is_done:
                mark = min((self._epoch // interval + 1) * interval, schedule.epochs) * blocks
                count, started = min(pace, mark - history.position), time.monotonic()
                self._state, padded = self._trainer()(
                    self._state, self._data, np.int32(history.position), np.int32(count)
                )
                losses = np.asarray(padded)[:count]
                seconds = (time.monotonic() - started) / count
                is_at_mark = history.position + count == mark
                if not np.isfinite(losses).all() or (is_at_mark and not _all_finite(self._state.params)):
                    return Outcome(self._on_host(self._best), history, self._diagnosis(losses))
                self._record(losses)
                if is_at_mark:
                    self._review()
                seconds, due, signalled = sharding.largest(
                    seconds, time.monotonic() > self._save_at, max(signals, default=0)
                )
                pace = int(np.clip(_CALL_SECONDS / seconds, 1, step.MAX_BLOCKS))
                latest = {"valid MRR": f"{history.validations[-1][1]:.3f}"} if history.validations else {}
                bar.set_postfix(
                    {"loss": f"{losses.mean() * blocks / self._problem.plan.triples:.3g}"} | latest, refresh=False
                )
                bar.update(self._epoch - bar.n)
                if due or signalled:
                    self._save()
                if signalled:
                    break
            self._save()
            (signalled,) = sharding.largest(max(signals, default=0))
        if signalled:
            if self._checkpoints:
                log.warning("Saved at epoch %d. The same command resumes.", self._epoch)
            raise KeyboardInterrupt if signalled == signal.SIGINT else SystemExit(128 + int(signalled))
        del self._state  # Its room is needed for the host's copy.
        return Outcome(self._on_host(self._best), history)

    def _record(self, block_losses: np.ndarray) -> None:
        history, plan = self._history, self._problem.plan
        for loss in block_losses.tolist():
            if history.position % plan.blocks == 0:
                history.losses.append(0.0)
            history.losses[-1] += loss / plan.triples
            history.position += 1

    def _review(self) -> None:
        """Keeps these parameters, or their blend with the best so far, if that is better. Of equals, the later wins."""
        history, params = self._history, self._state.params
        allocator.release_freed_memory()
        if self._validate:
            record = max((mrr for _, mrr in history.validations), default=-math.inf)
            mrr = self._validate(params, self._data)
            if self._schedule.averaging and history.best_epoch:
                blend = _blend(params, self._best, self._schedule.averaging)
                if (blend_mrr := self._validate(blend, self._data)) > mrr:
                    params, mrr = blend, blend_mrr
                del blend
            history.validations.append((self._epoch, mrr))
            history.stale = 0 if mrr > record else history.stale + 1
            if 0 < self._schedule.patience <= history.stale:
                history.stopped_under = self._schedule.epochs
            if mrr < record:
                return
        del self._best  # Its room is needed for the copy.
        self._best, history.best_epoch = _copy(params) if params is self._state.params else params, self._epoch

    def _save(self) -> None:
        if self._checkpoints and self._history.position != self._saved_position:
            started = time.monotonic()
            allocator.release_freed_memory()
            tree = {"state": self._state, "best": self._best}
            self._checkpoints.save(self._history.position, tree, dataclasses.asdict(self._history))
            self._saved_position, now = self._history.position, time.monotonic()
            self._save_at = now + max(CHECKPOINT_SECONDS, (now - started) / _SAVING_SHARE)
            self._on_save(self._history)

    def _on_host(self, params: Weights) -> Weights:
        host = jax.tree.map(sharding.to_host, params)
        return host | {name: host[name][: len(self._problem.shapes[name])] for name in self._problem.tables}

    def _diagnosis(self, losses: np.ndarray) -> str:
        block = self._history.position + int(np.isfinite(losses[:-1]).cumprod().sum())
        broken = [name for name, tree in self._state.params.items() if not _all_finite(tree)]
        where = f", and with it the {' and '.join(broken)} parameters" if broken else ""
        return (
            f"The loss became NaN or infinite in epoch {block // self._problem.plan.blocks + 1}{where}. The steps are "
            f"most likely too large: lower --learning_rate (now {self._problem.settings.learning_rate}) or "
            f"--encoder_learning_rate (now {self._problem.settings.encoder_learning_rate})."
        )


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Collects SIGINT and SIGTERM in a list instead of acting on them."""
    received: list[int] = []
    wanted = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in wanted}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)

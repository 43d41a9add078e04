"""`review.json`: the decisions that a workdir keeps, each with the graph that it is about."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import filelock
import numpy as np
import pydantic

from mkge_jax import files
from mkge_jax.errors import UserError
from mkge_jax.model.trained import Model
from mkge_jax.web import decisions
from mkge_jax.web.decisions import About, Decision

FILE = "review.json"
MAX_DECISIONS = 100_000
_SAMPLED, _SHARED = 200, 0.9
_LOCK_SECONDS = 20


class _Section(pydantic.BaseModel):
    """The decisions on one graph. A sample of its facts recognises it after updates and retraining."""

    sample: list[About]
    decisions: list[Decision]

    def is_about(self, model: Model) -> bool:
        states = decisions.looked_up(model, self.sample)
        recognised = sum(
            state in (decisions.FACT, decisions.WITHDRAWN) or any(end in model.graph.removed for end in about[::2])
            for about, state in states
        )
        return recognised >= _SHARED * len(states)


class _Stored(pydantic.BaseModel):
    format: Literal[1] = 1
    graphs: list[_Section] = []


class Review(NamedTuple):
    """`decisions` are about one model's graph, oldest first. `others` are about graphs that the workdir had before."""

    decisions: list[Decision]
    others: list[_Section]

    @property
    def set_aside(self) -> int:
        return sum(len(section.decisions) for section in self.others)


def _sample(model: Model) -> list[About]:
    rows = np.random.default_rng(0).choice(len(model.known), min(_SAMPLED, len(model.known)), replace=False)
    return [(model.entities[h], model.relations[r], model.entities[t]) for h, r, t in model.known[rows].tolist()]


class ReviewFile:
    """Every change reads the file and replaces it under a lock, so several servers may share a workdir."""

    def __init__(self, workdir: files.PathLike):
        self._path = files.locate(workdir) / FILE

    def _stored(self) -> list[_Section]:
        try:
            return _Stored.model_validate_json(self._path.read_bytes()).graphs
        except FileNotFoundError:
            return []
        except OSError as error:
            raise UserError(f"Cannot read {FILE} in the model's folder: {error.strerror}.") from error
        except pydantic.ValidationError as error:
            raise UserError(
                f"{FILE} in the model's folder is damaged, or from a later version. Repair it, or move it away."
            ) from error

    def read(self, model: Model) -> Review:
        own, others = [], []
        for section in self._stored():
            if section.is_about(model):
                own += section.decisions
            else:
                others.append(section)
        return Review(own, others)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """Not the workdir's own lock, since reviewing goes on while `update` runs. `gs://` has no locks."""
        try:
            with contextlib.ExitStack() as stack:
                if not files.is_remote(self._path):
                    stack.enter_context(filelock.FileLock(str(self._path.parent / ".review.lock"), _LOCK_SECONDS))
                yield
        except OSError as error:
            raise UserError(
                f"Nothing was saved, because the server cannot write {FILE} in the model's folder: "
                f"{error.strerror or 'another server keeps it locked'}. Serve a copy that it can write to."
            ) from error

    def _write(self, model: Model, review: Review) -> None:
        own = [_Section(sample=_sample(model), decisions=review.decisions)] if review.decisions else []
        files.write(self._path, _Stored(graphs=own + review.others).model_dump_json() + "\n")

    def change(self, model: Model, made: Sequence[Decision], undone: Sequence[About]) -> None:
        """A decision replaces an earlier one on the same matter."""
        made = decisions.checked(model, made)
        ended = {decisions.key(about) for about in (*undone, *(decision.about for decision in made))}
        with self._changing():
            review = self.read(model)
            now = decisions.looked_up(model, [decision.about for decision in review.decisions])
            kept = [
                own for own, (about, _) in zip(review.decisions, now, strict=True) if decisions.key(about) not in ended
            ]
            if made and len(kept) + len(made) > MAX_DECISIONS:
                raise UserError(f"Nothing was saved: {MAX_DECISIONS:,} decisions are waiting. Apply those first.")
            self._write(model, review._replace(decisions=[*kept, *made]))

    def clear_applied(self, model: Model) -> None:
        """For a model that has just been loaded. Only then, so that a server that is behind deletes nothing."""
        if self.read(model).decisions:
            with self._changing():
                review = self.read(model)
                self._write(model, review._replace(decisions=decisions.holding(model, review.decisions)))

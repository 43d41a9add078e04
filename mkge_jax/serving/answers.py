"""What is asked of a model, and what it answers."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax.errors import UserError, require
from mkge_jax.explaining.reason import Reason
from mkge_jax.model.trained import Model
from mkge_jax.progress import some
from mkge_jax.serving import suiting

ASKED = -1
"""In a query's ids, the part that is asked for."""


class Query(NamedTuple):
    """Ids or names. The part that is None is asked for; with all three, the triple is scored."""

    head: str | None = None
    relation: str | None = None
    tail: str | None = None


@dataclasses.dataclass(frozen=True)
class Answer:
    """A triple, with ids as in the data.

    Attributes:
        score: orders the answers to one query, and means nothing beyond it.
        known: whether the data has this triple, in any split.
        confidence: the probability that it is true; 1 for a stated fact. It is the same however the triple is asked
            for. Only a model of an earlier release may have None.
        reasons: up to three sentences on what speaks for it, the strongest first. It is filled only with `explain`.
        evidence: the same reasons as data.
    """

    head: str
    relation: str
    tail: str
    score: float
    known: bool
    head_name: str
    tail_name: str
    confidence: float | None = None
    reasons: tuple[str, ...] = ()
    evidence: tuple[Reason, ...] = ()


@dataclasses.dataclass(frozen=True)
class Limits:
    """Which answers are wanted.

    Attributes:
        include_known: keep the facts that the data has, and mark them.
        min_confidence: of the `top_k` best, keep those with at least this confidence.
        kind: offer only entities of this kind.
        candidates: offer only these entities, by id or name.
        exclude: never offer these.
        explain: give each answer its reasons.
    """

    top_k: int = 10
    include_known: bool = False
    min_confidence: float = 0.0
    kind: str | None = None
    candidates: Collection[str] | None = None
    exclude: Collection[str] = ()
    explain: bool = False

    @classmethod
    def of(cls, given: Mapping[str, object]) -> "Limits":
        names = [field.name for field in dataclasses.fields(cls)]
        if unknown := given.keys() - set(names):
            raise UserError(f"There is no option {', '.join(sorted(unknown))}. There are {', '.join(names)}.")
        return cls(**given)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        require(self.top_k, (int, np.integer), "top_k", "a whole number")
        require(self.min_confidence, (int, float, np.floating), "min_confidence", "a number")
        if self.top_k < 1:
            raise UserError(f"--top_k={self.top_k} must be 1 or more.")
        if not 0 <= self.min_confidence <= 1:
            raise UserError(f"--min_confidence={self.min_confidence} must be from 0 to 1.")
        for name, labels in (("candidates", self.candidates), ("exclude", self.exclude)):
            if labels is not None and (isinstance(labels, str) or not isinstance(labels, Collection)):
                raise UserError(f"`{name}` must be a list of ids or names.")

    def barred(self, model: Model) -> np.ndarray:
        """The entities that must not be offered."""
        if self.min_confidence and model.calibration is None:
            raise UserError("--min_confidence needs confidence, which this old model lacks. Run `update --retrain`.")
        if self.kind is None and self.candidates is None:
            return np.array([find(model, label) for label in self.exclude], int)
        allowed = np.ones(len(model.entities), bool)
        if self.kind is not None:
            kinds = sorted(set(model.graph.kinds) - {""})
            if self.kind not in kinds:
                there = f"There are {some(kinds, 12)}." if kinds else "Give entities.* a `kind` column, and train."
                raise UserError(f"No entity is of the kind {self.kind!r}. {there}")
            allowed &= np.array(model.graph.kinds) == self.kind
        if self.candidates is not None:
            allowed &= np.bincount([find(model, label) for label in self.candidates], minlength=len(allowed)) > 0
        allowed[[find(model, label) for label in self.exclude]] = False
        return np.flatnonzero(~allowed)


def find(model: Model, entity: str, roles: Sequence[int] = ()) -> int:
    """Of namesakes it takes the one that suits any of the `roles`, if only one does."""
    require(entity, str, "an entity", "an id or a name as text")
    namesakes = np.array(model.entity_labels.matches(entity))
    if len(namesakes) > 1 and roles:
        suit = [suiting.suits(model.all_facts_index, namesakes, np.full(len(namesakes), role)) for role in roles]
        if len(suited := namesakes[np.any(suit, axis=0)]) == 1:
            return int(suited[0])
    return model.entity_labels.find(entity)


def find_relation(model: Model, relation: str) -> int:
    require(relation, str, "relation", "an id or a name as text")
    return model.relation_labels.find(relation)


def open_parts(model: Model, cells: Sequence[str | None]) -> Query:
    """An empty cell is the part asked for, and so is `?` unless that is an id."""
    labels = (model.entity_labels, model.relation_labels, model.entity_labels)
    return Query(
        *(cell if cell and (cell != "?" or cell in own) else None for cell, own in zip(cells, labels, strict=True))
    )


def numbered(model: Model, query: Sequence[str | None]) -> list[int]:
    """The query's ids, with `ASKED` for the part asked for."""
    if isinstance(query, str) or not isinstance(query, Collection) or len(query) > 3:
        raise UserError(f"A query is (head, relation, tail), with None for the part asked for, and not {query!r}.")
    parts = Query(*query)
    if parts.count(None) > 1:
        raise UserError("Give at least two of head, relation and tail.")
    for name, part in zip(Query._fields, parts, strict=True):
        require(part, (str, type(None)), name, "an id or a name as text")
    relation = ASKED if parts.relation is None else find_relation(model, parts.relation)
    head, tail = (
        ASKED if label is None else find(model, label, [] if relation == ASKED else [role])
        for label, role in ((parts.head, relation), (parts.tail, relation + len(model.relations)))
    )
    return [head, relation, tail]

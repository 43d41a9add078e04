"""What updates have brought to a model, so that a later run on its original data can bring it again."""

import dataclasses
import hashlib

import numpy as np

from mkge_jax.graph import changes as graph_changes
from mkge_jax.graph import renumbering, triples
from mkge_jax.graph.changes import NO_TRIPLES
from mkge_jax.graph.graph import SPLITS, Attributes, Graph

UNKNOWN = "unknown"
"""In a history, for updates of which there is no record."""


@dataclasses.dataclass(frozen=True, eq=False)
class Journal:
    """
    Attributes:
        history: a digest for each update and retrain, in order.
        facts: the triples that updates have stated or withdrawn. The graph says which of the two came last.
        entities: the numbers of those that updates have added or described.
        emptied: the numbers of the entities that have at some time had their last fact withdrawn.
        trained_on: the number of training triples in the last full run, or 0 before the first update.
        changed: the number of facts added and withdrawn since that run.
        waiting: the modalities for which updates have brought inputs that only a full run can learn to use.
        is_retrained: whether the vectors come from a retrain, and so not from the workdir's checkpoints.
    """

    history: tuple[str, ...] = ()
    facts: np.ndarray = dataclasses.field(default_factory=lambda: NO_TRIPLES)
    entities: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int32))
    emptied: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int32))
    trained_on: int = 0
    changed: int = 0
    waiting: tuple[str, ...] = ()
    is_retrained: bool = False

    @classmethod
    def of_everything(cls, graph: Graph) -> "Journal":
        """For a file that says that it was updated and not how, so that any part may have come from an update."""
        facts = np.concatenate([graph.triples, *graph.false_triples.values()])
        return cls((UNKNOWN,), facts, np.arange(len(graph.entities), dtype=np.int32), trained_on=len(graph.train))

    def followed_by(self, *content: bytes) -> "Journal":
        """With one more step in its history."""
        digest = hashlib.sha256(b"\0".join(content)).hexdigest()[:16]
        return dataclasses.replace(self, history=(*self.history, digest))

    def renumbered(self, entity: np.ndarray, relation: np.ndarray) -> "Journal":
        """By the new number of each entity and relation, which is -1 for one that is gone."""
        entities, emptied = entity[self.entities], entity[self.emptied]
        facts = renumbering.mapped(self.facts, entity, relation)
        return dataclasses.replace(self, facts=facts, entities=entities[entities >= 0], emptied=emptied[emptied >= 0])

    def as_changes(self, graph: Graph) -> Graph:
        """All the updates as one. `graph` is the model's present graph."""
        is_described = np.zeros(len(graph.entities), bool)
        is_described[self.entities] = True

        def brought(rows: np.ndarray) -> np.ndarray:
            return rows[triples.contains(self.facts, rows)]

        def column(values: list[str]) -> list[str]:
            return [value if kept else "" for value, kept in zip(values, is_described.tolist(), strict=False)]

        train, valid, test = (brought(getattr(graph, split)) for split in SPLITS)
        changes = dataclasses.replace(
            graph,
            train=train,
            valid=valid,
            test=test,
            false_triples={split: brought(rows) for split, rows in graph.false_triples.items()},
            names=column(list(graph.names)),
            descriptions=column(list(graph.descriptions)),
            kinds=column(list(graph.kinds)),
            attributes=Attributes.of({e: own for e, own in graph.attributes.by_entity().items() if is_described[e]}),
            held_out=(),
        )
        is_named = is_described | triples.occurring(self.facts, len(graph.entities))
        is_used = np.bincount(self.facts[:, 1], minlength=len(graph.relations)) > 0
        return renumbering.relabelled(
            changes, renumbering.only(graph.entities, is_named), renumbering.only(graph.relations, is_used)
        )

    def replayed(self, updated: Graph, onto: Graph) -> Graph:
        """The graph `onto` after the updates that `updated` has had."""
        changes = self.as_changes(updated)
        graph = graph_changes.reduced(onto, changes)
        if changes.aliases:  # Merging may have moved an update's fact to another split, where it must be again.
            heirs = renumbering.places([alias.into for alias in changes.aliases.values()], graph.entities)
            facts = renumbering.mapped(changes.triples, *renumbering.between(changes, graph))
            facts = facts[np.isin(facts[:, ::2], heirs).any(1)]
            train, valid, test = (own[~triples.contains(facts, own)] for own in (graph.train, graph.valid, graph.test))
            graph = dataclasses.replace(graph, train=train, valid=valid, test=test)
        return graph_changes.merged(graph, changes)[0]

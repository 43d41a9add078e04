"""All that reasons are drawn from, taken from an index."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax.embedding.fusion import FUSED
from mkge_jax.explaining.links import Links
from mkge_jax.explaining.nearest import Nearest
from mkge_jax.explaining.reason import Count
from mkge_jax.explaining.wording import Wording
from mkge_jax.graph.graph import Graph
from mkge_jax.reranking.index import Index


class Side(NamedTuple):
    """A triple, seen from one of its ends."""

    anchor: int
    role: int
    answer: int


class Sources:
    """It does not keep the index itself alive.

    Attributes:
        kind: `[entities]`, a number for each kind, and 0 for none.
        attributes: the names of the columns of `numbers`.
    """

    def __init__(self, index: Index, graph: Graph, attributes: Sequence[str]):
        self.graph, self.wording, self.facts = graph, Wording(graph), index.facts
        self._kinds = ["", *sorted(set(graph.kinds) - {""})]
        numbers = {kind: number for number, kind in enumerate(self._kinds)}
        self.kind = (
            np.array([numbers[kind] for kind in graph.kinds]) if graph.kinds else np.zeros(len(graph.names), int)
        )
        self.links = Links(index.facts, index.evidence.links if index.evidence else None, self.kind)
        # What makes trained vectors alike is nothing that a reader could check.
        self.nearest = Nearest({name: t for name, t in index.tables.directions.items() if name != FUSED}, self.kind)
        self.walker, self.path_rules = index.walker, index.mined.paths if index.mined else None
        self.differences = index.mined.differences if index.mined else None
        self.attributes = attributes if index.numbers is not None else []
        self.numbers = index.numbers[:, : len(attributes)] if index.numbers is not None else np.zeros((0, 0))
        self.queries = functools.lru_cache(None)(lambda role: np.flatnonzero(self.facts.role == role))

    def sides(self, head: int, relation: int, tail: int) -> tuple[Side, Side]:
        return Side(head, relation, tail), Side(tail, relation + self.facts.relations, head)

    def rivals(self, side: Side) -> np.ndarray:
        """The anchor's stated answers."""
        found = self.facts.answers(np.array([side.anchor]), np.array([side.role]))
        return found.values[found.start[0] : found.start[0] + found.count[0]]

    def peers(self, side: Side) -> np.ndarray:
        """The entities that have the answer already."""
        return self.rivals(Side(side.answer, int(self.facts.opposite(np.array(side.role))), side.anchor))

    def have_answer(self, entities: np.ndarray, side: Side) -> np.ndarray:
        return self.facts.contains(entities, np.array(side.role), np.array(side.answer))

    def beats_usual(self, side: Side, count: Count) -> bool:
        """Whether the hits are clearly more than usual for this answer. One that nearly all have proves nothing."""
        usual = len(self.peers(side)) / max(int(self.facts.holders[side.role]), 1)
        return count.hits > count.cases * min(1.25 * usual, (1 + usual) / 2)

    def plural(self, kind: int) -> str:
        return self.wording.plural(self._kinds[kind])

    def kind_for(self, side: Side) -> int:
        """The anchor's kind. If it has none, as a new entity may, it is taken to be of its peers' kind."""
        return int(self.kind[side.anchor] or self.kind[self.peers(side)[:64]].max(initial=0))

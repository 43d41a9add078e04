"""Triples that are hidden from an index, to learn from or to measure by."""

from typing import NamedTuple

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.reranking.completeness import Completeness
from mkge_jax.reranking.gaps import Gaps
from mkge_jax.reranking.index import Index

FOLDS = 4
_MANY_NEWCOMERS = 100


class HeldOutSet(NamedTuple):
    """
    Attributes:
        known: the facts that are not in the index and may be read, `hidden` included. They are no wrong answers.
    """

    index: Index  # type: ignore[assignment]
    hidden: np.ndarray
    known: Facts

    @classmethod
    def of(cls, index: Index, hidden: np.ndarray, others: np.ndarray | None = None) -> "HeldOutSet":
        known = hidden if others is None else triples.distinct(np.concatenate([hidden, others]))
        return cls(index, hidden, Facts(known, index.facts.entities, index.facts.relations))

    @property
    def has_many_newcomers(self) -> bool:
        """Whether the hidden triples show what becomes of entities without stated facts."""
        return int(self.index.is_new[self.hidden[:, ::2]].any(1).sum()) >= _MANY_NEWCOMERS

    @property
    def has_only_newcomers(self) -> bool:
        """Whether each hidden triple has an end without stated facts."""
        return bool(self.index.is_new[self.hidden[:, ::2]].any(1).all())

    def gaps(self, unlabelled: float = 0.0) -> Gaps:
        """Where the known triples would be, had they been drawn at random, and `unlabelled` more for each."""
        facts = self.index.facts
        is_of_emptied = self.index.is_new[self.known.triples[:, ::2]].any(1)
        count = max(np.sum(~is_of_emptied), 1) * (1 + unlabelled)
        return Gaps(self.index, Completeness.given(count / (count + len(facts.triples)), facts.relations))

    def tested_entities(self) -> np.ndarray:
        """`bool[entities]`: those that count as wrong answers where no known triple has them.

        A split with few new entities says nothing about the new entities that it lacks. Nor does one that was made
        for its own new entities: any others lack all their facts too, and would be punished for the true ones.
        """
        has_all = self.has_many_newcomers and not self.has_only_newcomers
        return ~self.index.is_new | (self.known.degree > 0) | has_all


def fold_of(facts: np.ndarray) -> np.ndarray:
    """Each triple's fold. It depends only on the pair of entities, so a triple and its inverse fall together."""
    low, high = np.sort(facts[:, ::2].astype(np.uint64), axis=1).T
    mixed = (low * np.uint64(0x9E3779B97F4A7C15) + high) * np.uint64(0xBF58476D1CE4E5B9)
    return ((mixed >> np.uint64(40)) % np.uint64(FOLDS)).astype(np.int32)

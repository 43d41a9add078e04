"""The entities most similar to one, in the spaces of text and pictures."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from mkge_jax.graph.triples import top
from mkge_jax.reranking import likeness
from mkge_jax.retrieval.tables import Table

COUNT = 5
_SAMPLE, _LEAST_SAMPLE, _COSINES_OF_A_SAMPLE, _LISTS_KEPT = 200, 16, 2**23, 2**14


class Nearest:
    """Kind 0 stands for any. In a space such as `image to name`, an entity's picture meets the others' names."""

    def __init__(self, spaces: Mapping[str, Table], kind: np.ndarray):
        self.spaces, self._kind = spaces, kind
        self.to = functools.lru_cache(_LISTS_KEPT)(self._to)
        self.sample = functools.lru_cache(None)(self._sample)
        self._present = functools.lru_cache(None)(self._have_vectors)

    def cosine(self, space: str, entity: int, other: int) -> float:
        return float(self.spaces[space][entity] @ self.spaces[likeness.counterpart(space)][other])

    def _have_vectors(self, space: str, kind: int) -> np.ndarray:
        table = self.spaces[space]
        present = _by_row(table, lambda values: np.asarray(values.any(1)))
        return present & (self._kind == kind) if kind else present

    def _to(self, space: str, entity: int, kind: int) -> np.ndarray:
        """The nearest of a kind, nearest first. There are none for an entity without a vector."""
        vector, other_space = self.spaces[space][entity], likeness.counterpart(space)
        if not vector.any():
            return np.zeros(0, int)
        cosines = _by_row(self.spaces[other_space], lambda values: np.einsum("ij,j->i", values, vector))
        return self._best(cosines, other_space, entity, kind)

    def _best(self, cosines: np.ndarray, space: str, entity: int, kind: int) -> np.ndarray:
        cosines[entity] = 0
        return top(np.where(self._present(space, kind) & (cosines > 0), cosines, -np.inf), COUNT)

    def _sample(self, space: str, own_kind: int, kind: int) -> tuple[dict[int, np.ndarray], bool]:
        """The nearest of each entity of a kind, and whether that is only a sample of those entities."""
        everyone, other_space = np.flatnonzero(self._present(space, own_kind)), likeness.counterpart(space)
        size = int(np.clip(_COSINES_OF_A_SAMPLE // len(self._kind), _LEAST_SAMPLE, _SAMPLE))
        chosen = np.random.default_rng(0).permutation(everyone)[:size]
        vectors = self.spaces[space][chosen]
        cosines = _by_row(self.spaces[other_space], lambda values: values @ vectors.T)
        lists = {e: self._best(row, other_space, e, kind) for e, row in zip(chosen.tolist(), cosines.T, strict=True)}
        return lists, len(chosen) < len(everyone)


def _by_row(table: Table, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`function` of all rows, without a copy of a table that has only a few of its own."""
    results = function(table.values)
    if table.base is None:
        return results
    whole = _by_row(table.base, function).take(np.arange(len(table.slot)), axis=0, mode="clip")
    whole[table.slot >= 0] = results[table.slot[table.slot >= 0]]
    return whole

"""A few candidates for each query, and values gathered into their places."""

from typing import NamedTuple

import numpy as np

from mkge_jax.graph.lookup import Lookup
from mkge_jax.graph.triples import Queries


class Shortlist(NamedTuple):
    """The best candidates of each query, best first, and in a last place of its own the candidate asked about.

    Attributes:
        candidates: `[queries, places]` entities.
        listed: which places hold one of the best. The last never does, so that asking changes nothing for the others.
    """

    queries: Queries
    candidates: np.ndarray
    listed: np.ndarray

    @classmethod
    def unlisted(cls, queries: Queries, candidates: np.ndarray) -> "Shortlist":
        """Candidates that no scan has picked. They have only the features that need no look at their rivals."""
        return cls(queries, candidates, np.zeros(candidates.shape, bool))

    def best(self, values: np.ndarray) -> np.ndarray:
        """`[queries, 1]`: the highest among the listed, or 0 for an empty list."""
        highest = values.max(-1, where=self.listed, initial=-np.inf, keepdims=True)
        return np.where(highest > -np.inf, highest, 0)

    def log_softmax(self, values: np.ndarray) -> np.ndarray:
        shifted = values - self.best(values)
        total = np.exp(np.minimum(shifted, 0)).sum(1, where=self.listed, keepdims=True)
        return shifted - np.log(np.maximum(total, 1))

    def log_rank(self, values: np.ndarray) -> np.ndarray:
        above = (np.where(self.listed, values, -np.inf)[:, None, :] > values[:, :, None]).sum(2, dtype=np.int16)
        return np.log1p(above, dtype=np.float32)

    def cells_of(self, query: np.ndarray, entity: np.ndarray) -> "Cells":
        """Where these pairs are listed or asked about."""
        width, listed = self.candidates.shape[1], np.flatnonzero(self.listed)
        keys = listed // width << 32 | self.candidates.ravel()[listed]
        order = keys.argsort()
        place, is_listed = Lookup(keys[order]).find(query.astype(np.int64) << 32 | entity)
        found, asked = np.flatnonzero(is_listed), np.flatnonzero(entity == self.candidates[query, -1])
        cells = np.append(listed[order][place[found]], query[asked] * width + width - 1)
        return Cells(self.candidates.shape, np.append(found, asked), cells)


class Cells(NamedTuple):
    """Some `rows` of a list of links or paths, and for each its flat place in an array of this `shape`."""

    shape: tuple[int, ...]
    rows: np.ndarray
    cell: np.ndarray

    def sum(self, values: np.ndarray | None) -> np.ndarray:
        """`values` are those of `rows`. Without any, it counts."""
        return np.bincount(self.cell, values, self.shape[0] * self.shape[1]).astype(np.float32).reshape(self.shape)

    def max(self, values: np.ndarray) -> np.ndarray:
        highest = np.zeros(self.shape[0] * self.shape[1], np.float32)
        np.maximum.at(highest, self.cell, values.astype(np.float32))
        return highest.reshape(self.shape)

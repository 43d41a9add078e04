"""Counts by key, and summaries by group."""

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.lookup import Lookup


class Tally:
    """How often each `int64` key occurs."""

    def __init__(self, keys: np.ndarray):
        ascending = np.sort(keys)
        starts = triples.run_starts(ascending)
        self.keys, self.counts = ascending[starts], np.diff(starts, append=len(keys))
        self._lookup = Lookup(self.keys)

    def of(self, keys: np.ndarray) -> np.ndarray:
        place, is_there = self._lookup.find(keys)
        return self.counts[place] * is_there if len(self.keys) else place


def highest(group: np.ndarray, values: np.ndarray, groups: int) -> np.ndarray:
    """Of each group, and at least 0."""
    result = np.zeros(groups, values.dtype)
    np.maximum.at(result, group, values)
    return result

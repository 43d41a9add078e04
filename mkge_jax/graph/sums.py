"""Weighted sums of a table's rows. `scipy.sparse` does the same, but importing it takes longer than most such sums."""

from typing import Any

import numpy as np

from mkge_jax.graph import triples

_VALUES_IN_CACHE = 2**17


def by_owner(table: Any, owner: np.ndarray, rows: np.ndarray, weights: np.ndarray, owners: int) -> np.ndarray:
    """`[owners, width]`: for each owner, the sum of its `weights` times its `rows`. `owner` must be ascending."""
    sizes, no_rows = np.bincount(owner, minlength=owners), table[rows[:0]]
    result = np.empty((owners, no_rows.shape[1]), no_rows.dtype)
    starts = sizes.cumsum() - sizes
    for alike in triples.groups(sizes):
        size = sizes[alike[0]]
        together = max(_VALUES_IN_CACHE // max(size * result.shape[1], 1), 1)
        for first in range(0, len(alike), together):
            part = alike[first : first + together]
            places = starts[part, None] + np.arange(size)
            result[part] = np.einsum("os,osw->ow", weights[places], table[rows[places]])
    return result

"""Weighted sums of a table's rows. `scipy.sparse` does the same, but importing it takes longer than most such sums."""

import numpy as np

from mkge_jax.graph import triples

_VALUES_IN_CACHE = 2**17


def by_owner(table: np.ndarray, owner: np.ndarray, rows: np.ndarray, weights: np.ndarray, owners: int) -> np.ndarray:
    """`[owners, width]`: for each owner, the sum of its `weights` times its `rows`. `owner` must be ascending."""
    sizes, result = np.bincount(owner, minlength=owners), np.empty((owners, table.shape[1]), table.dtype)
    starts = sizes.cumsum() - sizes
    for alike in triples.groups(sizes):
        size = sizes[alike[0]]
        together = max(_VALUES_IN_CACHE // max(size * table.shape[1], 1), 1)
        for first in range(0, len(alike), together):
            own = alike[first : first + together]
            places = starts[own, None] + np.arange(size)
            result[own] = np.einsum("os,osw->ow", weights[places], table.take(rows[places], axis=0))
    return result

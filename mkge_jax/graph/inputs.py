"""Arrays with a row for each entity."""

from typing import NamedTuple

import numpy as np


class Inputs(NamedTuple):
    """A row for each entity, zero where `present` is false: features, word ids, numbers or vectors."""

    values: np.ndarray
    present: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "Inputs":
        return Inputs(self.values[rows], self.present[rows])

    def followed_by(self, other: "Inputs") -> "Inputs":
        """The narrower of the two is padded with zeros."""
        width = max(self.values.shape[1], other.values.shape[1])
        values = [np.pad(x.values, ((0, 0), (0, width - x.values.shape[1]))) for x in (self, other)]
        return Inputs(np.concatenate(values), np.concatenate([self.present, other.present]))

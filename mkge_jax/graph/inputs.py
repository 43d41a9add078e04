"""Arrays with a row for each entity."""

from typing import NamedTuple

import numpy as np

from mkge_jax.graph import aligned


class Inputs(NamedTuple):
    """A row for each entity, zero where `present` is false: features, word ids, numbers or vectors."""

    values: np.ndarray
    present: np.ndarray

    @classmethod
    def absent(cls, count: int) -> "Inputs":
        return cls(np.zeros((count, 0), np.int8), np.zeros(count, bool))

    def select(self, rows: np.ndarray | slice) -> "Inputs":
        """By a slice or by entity numbers. A copy is aligned, so that XLA need not copy it again."""
        present = self.present[rows]
        if isinstance(rows, slice):
            return Inputs(self.values[rows], present)
        values = aligned.zeros((*present.shape, *self.values.shape[1:]), self.values.dtype)
        return Inputs(np.take(self.values, rows, axis=0, out=values, mode="wrap"), present)  # That mode has no buffer.

    def overlaid(self, entities: np.ndarray, other: "Inputs", count: int) -> "Inputs":
        """Extended to `count` rows, with those of `entities` replaced by the rows that `other` has."""
        width = max(self.values.shape[1], other.values.shape[1])
        result = Inputs(np.zeros((count, width), np.result_type(self.values, other.values)), np.zeros(count, bool))
        result.values[: len(self.present), : self.values.shape[1]] = self.values
        result.present[: len(self.present)] = self.present
        replaced = entities[other.present]
        result.values[replaced], result.present[replaced] = 0, True
        result.values[replaced, : other.values.shape[1]] = other.values[other.present]
        return result

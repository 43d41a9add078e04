"""What was predicted for a column's blanks, and how well its hidden cells were predicted."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_MIN_DEVIATIONS = 2.5


@dataclasses.dataclass(frozen=True, eq=False)
class Guesses:
    """
    Attributes:
        rows: the blank rows. `values` and `confidence` have one entry for each.
        values: a tuple of labels, or a number with the low and high end of its interval.
        reasons: says why, for each of some places in `rows`.
        tested: for each hidden cell, whether it was right, or for a number its absolute error.
        baseline: the same for the commonest value, or for the median.
        beats_baseline: whether the difference is more than luck would give.
    """

    rows: np.ndarray
    values: Sequence[tuple[Any, ...]]
    confidence: np.ndarray
    reasons: Callable[[Sequence[int]], list[str]]
    tested: np.ndarray
    baseline: np.ndarray
    beats_baseline: bool


def are_gains(gains: np.ndarray) -> bool:
    """Whether their sum is well above what it would be if each had a random sign."""
    return bool(gains.sum() > _MIN_DEVIATIONS * np.linalg.norm(gains))

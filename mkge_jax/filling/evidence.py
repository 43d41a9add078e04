"""The candidates for a cell of a category, list or link, and the evidence for each. No row is evidence for itself."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mkge_jax.filling.inputs import Matrix, unit
from mkge_jax.filling.kernel import dense
from mkge_jax.filling.problem import Problem, best

_CANDIDATES = 16
_COUNTED_INPUTS = 6
_TEMPERATURES = (0.03, 0.15)


class Values(NamedTuple):
    """What a column's cells may hold.

    Attributes:
        affinities: by the reason that each gives, `[rows, width]` and `[values, width]`, whose inner products say how
            well a value suits a row whoever else has it, as the likeness of their texts does.
        are_rows: whether they are a table's rows, which exist even if no cell holds them.
        are_own_rows: whether they are this table's rows, and none links to itself.
    """

    labels: Sequence[str]
    affinities: Mapping[str, tuple[Matrix, Matrix]]
    are_rows: bool = False
    are_own_rows: bool = False


class Candidates(NamedTuple):
    """A row's last candidate stands for any other value.

    Attributes:
        values: `[rows, candidates]`, with -1 for the last.
        features: `[rows, candidates, features]`.
        offered: `bool[rows, candidates]`, false for those that only fill the array.
        support: how many of the first features can only speak for a candidate, the higher they are.
    """

    values: np.ndarray
    features: np.ndarray
    offered: np.ndarray
    support: int

    def select(self, rows: np.ndarray) -> "Candidates":
        return Candidates(self.values[rows], self.features[rows], self.offered[rows], self.support)


class Evidence:
    """
    Args:
        targets: `[rows, values]`, with a one for each value that a row has.
    """

    def __init__(self, problem: Problem, targets: sparse.csr_array, values: Values):
        self.problem, self.targets, self.values = problem, targets, values
        self.totals = targets.sum(0)
        self._is_given = np.isin(np.arange(targets.shape[0]), problem.given).astype(np.float32)
        pairs = [(own.items, asked) for own, asked in zip(problem.inputs, problem.asked, strict=True)]
        self.counted = [
            (asked, sparse.csr_array(items.T @ targets), items.T @ self._is_given)
            for items, asked in pairs
            if items is not None
        ][:_COUNTED_INPUTS]
        """For each input of items: how many given rows have each item with each value, and how many have each item."""

    def candidates(self, rows: np.ndarray) -> Candidates:
        parts = [self._candidates(batch) for batch in self.problem.batches(rows)]
        values, features, offered, support = zip(*parts, strict=True)
        return Candidates(np.concatenate(values), np.concatenate(features), np.concatenate(offered), support[0])

    def _candidates(self, rows: np.ndarray) -> Candidates:
        problem, own, is_given = self.problem, self.targets[rows].toarray(), self._is_given[rows]
        counts = self.totals - own
        prior = (counts + 0.1) / (len(problem.given) - is_given[:, None] + 0.1 * own.shape[1])
        # A value that only the hidden cell has would be unknown if that cell were blank.
        offered = (counts > 0) | self.values.are_rows
        if self.values.are_own_rows:
            offered[np.arange(len(rows)), rows] = False
        means = problem.means(rows) * (counts > 0)
        searches = [None, *(asked for asked in problem.asked if not asked.column)]
        found = [problem.neighbours(rows, by) for by in searches]
        votes = [self._votes(*neighbours, temperature) for neighbours in found for temperature in _TEMPERATURES]
        shares = [
            self._shares(asked.items[rows], pairs, totals, own, is_given) for asked, pairs, totals in self.counted
        ]
        affinities = [dense(left[rows] @ right.T) * offered for left, right in self.values.affinities.values()]

        promise = 2 * means + prior + np.mean(votes, 0) + sum(share for share, _ in shares) / 2
        promise += sum(unit(np.maximum(affinity, 0) ** 2) for affinity in affinities) / 2
        values = best(np.where(offered, promise, -np.inf), _CANDIDATES)

        def at(matrix: np.ndarray) -> np.ndarray:
            return np.take_along_axis(matrix, values, 1)

        features = [at(means), np.log(np.maximum(at(means), 0) + 0.02), np.log(at(prior))]
        features.append(-np.log(self.totals[values] + 5))  # Rarity, as most other features count commonness again.
        features += [np.sqrt(at(vote)) for vote in votes]
        for share, unexplained in shares:
            features += [at(share), np.log(at(share) + at(prior) * unexplained[:, None])]
        for affinity in affinities:
            features += [at(affinity), at(affinity) - affinity.max(1, keepdims=True)]
        support = len(features)
        features.append(at(counts) == 0)
        of_row = [problem.lacking(rows), means.max(1), *(likeness[:, 0] for _, likeness in found)]
        shown = at(offered) / np.maximum(at(offered).sum(1, keepdims=True), 1)
        result = np.zeros((len(rows), values.shape[1] + 1, len(features) + len(of_row) + 2), np.float32)
        result[:, :-1, : len(features)] = np.stack(features, 2)
        result[:, -1, : len(features)] = np.stack([(own * shown).sum(1) for own in features], 1)
        result[:, :, len(features) : -2] = np.stack(of_row, 1)[:, None]
        result[:, -1, -2:] = np.stack([np.ones(len(rows)), 1 - at(means).sum(1)], 1)
        last = (0, 0), (0, 1)
        return Candidates(
            np.pad(values, last, constant_values=-1), result, np.pad(at(offered), last, constant_values=1), support
        )

    def _votes(self, neighbours: np.ndarray, likeness: np.ndarray, temperature: float) -> np.ndarray:
        weights = np.exp((likeness - likeness[:, :1]) / temperature)
        weights /= weights.sum(1, keepdims=True)
        starts = np.arange(len(weights) + 1) * weights.shape[1]
        voters = sparse.csr_array((weights.ravel(), neighbours.ravel(), starts), (len(weights), len(self._is_given)))
        return (voters @ self.targets).toarray()

    def _shares(
        self,
        items: sparse.csr_array,
        together: sparse.csr_array,
        totals: np.ndarray,
        own: np.ndarray,
        is_given: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The share of the other rows with a row's item that have each value, and the share that a pseudo-count of
        one leaves to the prior. Several items are averaged."""
        weights, sizes = items.copy(), np.diff(items.indptr)
        weights.data = 1 / (totals[items.indices] - np.repeat(is_given, sizes) + 1) / np.repeat(sizes, sizes)
        unexplained = weights.sum(1)
        shares = np.maximum((weights @ together).toarray() - unexplained[:, None] * own, 0)
        return shares, np.where(sizes > 0, unexplained, 1)

"""What a column is predicted from: the other columns, words, text and picture features, and linked rows."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse, special

from mkge_jax.graph.labels import canonical

Matrix = Any
"""A dense array or a sparse one."""

_BUMPS = np.linspace(-2, 2, 7)


@dataclasses.dataclass(frozen=True, eq=False)
class Input:
    """One kind of evidence about each row of a table.

    Attributes:
        name: what a reason calls it.
        column: the column that it comes from, if any. It is never used to predict that column.
        vectors: `[rows, width]`, of about unit length, and zero where `present` is false.
        items: for categories and words, a sparse `[rows, labels]` of ones.
        is_number: whether `vectors` is one column of normal scores.
    """

    name: str
    column: str
    vectors: Matrix
    present: np.ndarray
    items: sparse.csr_array | None = None
    labels: Sequence[str] = ()
    is_number: bool = False

    def hiding(self, rows: np.ndarray) -> "Input":
        """As if the rows of this mask were blank."""
        if not rows.any():
            return self
        keep = sparse.diags_array((~rows).astype(np.float32), format="csr")
        items = None if self.items is None else keep @ self.items
        return dataclasses.replace(self, vectors=keep @ self.vectors, present=self.present & ~rows, items=items)

    def through(self, links: sparse.csr_array, name: str, column: str) -> "Input":
        """What the linked rows have. `links` is `[rows of another table, rows of this one]`."""
        if self.items is not None:
            return of_matrix(name, column, (links @ self.items).sign(), self.labels)
        counts = links @ self.present.astype(np.float32)
        means = links @ self.vectors / np.maximum(counts, 1)[:, None]
        return Input(name, column, means, counts > 0, is_number=self.is_number)

    def mean_of(self, scores: np.ndarray, rows: np.ndarray) -> "Input":
        """The mean of these rows' `[rows, 1]` scores among those that share a row's items, shrunk towards 0."""
        assert self.items is not None
        counts = self.items[rows].sum(0)
        means = self.items[rows].T @ scores / (counts[:, None] + 0.5)
        seen = self.items @ np.sign(counts)
        vectors = (self.items @ means / np.maximum(seen, 1)[:, None]).astype(np.float32)
        return Input(self.name, self.column, vectors, seen > 0, is_number=True)


def indicator(rows: Sequence[Iterable[str]], labels: Sequence[str] | None = None) -> tuple[sparse.csr_array, list[str]]:
    """`[rows, labels]` with a one for each of a row's items. Given `labels`, other items are left out."""
    if labels is None:
        labels = list({canonical(item): item for own in rows for item in own}.values())
    numbers = {canonical(label): number for number, label in enumerate(labels)}
    places = [sorted({numbers.get(canonical(item), -1) for item in own} - {-1}) for own in rows]
    flat, starts = np.array([p for own in places for p in own], np.int32), np.cumsum([0, *map(len, places)])
    return sparse.csr_array((np.ones(len(flat), np.float32), flat, starts), (len(rows), len(labels))), list(labels)


def of_matrix(name: str, column: str, items: sparse.csr_array, labels: Sequence[str]) -> Input:
    """Where a row has several items, the rarer ones weigh more."""
    weighted = items * np.log1p(items.shape[0] / np.maximum(items.sum(0), 1)).astype(np.float32)
    lengths = np.sqrt((weighted * weighted).sum(1))
    vectors = sparse.csr_array(weighted * (1 / np.maximum(lengths, 1e-9))[:, None], dtype=np.float32)
    return Input(name, column, vectors, lengths > 0, items, labels)


def of_features(name: str, features: np.ndarray, present: np.ndarray) -> Input:
    return Input(name, "", unit(features - features[present].mean(0)) * present[:, None], present)


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)).astype(np.float32)


class NormalScores:
    """Maps numbers by rank to a standard normal, and back, so that neither skew nor outliers matter."""

    def __init__(self, numbers: np.ndarray):
        self._values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        self._scores = special.ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
        self._is_discrete = counts.mean() >= 5

    def of(self, numbers: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(numbers), np.nan, np.interp(numbers, self._values, self._scores))

    def numbers(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self._scores, self._values)

    def likeliest(self, scores: np.ndarray) -> np.ndarray:
        """As `numbers`, but where a few values recur, such as 2 and 4 doors, the nearest of those."""
        if self._is_discrete:
            return self._values[np.searchsorted((self._scores[1:] + self._scores[:-1]) / 2, scores)]
        return self.numbers(scores)


def of_numbers(name: str, numbers: np.ndarray) -> Input:
    scores = NormalScores(numbers).of(numbers)
    return Input(name, name, np.nan_to_num(scores)[:, None].astype(np.float32), ~np.isnan(scores), is_number=True)


def hidden_like_blanks(inputs: Sequence[Input], given: np.ndarray, blank: np.ndarray, seed: int) -> list[np.ndarray]:
    """For each input, a mask of the given rows in which to hide it, so that they lack it as often as blank rows do.

    Blanks come together: a film without a genre mostly lacks a source too. A test that hid the genre alone would
    promise too much.
    """
    rng = np.random.default_rng(seed)
    models, chances = rng.choice(blank, len(given)), rng.random(len(given))
    masks = []
    for own in inputs:
        in_blank, in_given = 1 - own.present[blank].mean(), 1 - own.present[given].mean()
        mask = np.zeros(len(own.present), bool)
        if in_blank > in_given:
            mask[given] = ~own.present[models] & (chances < (in_blank - in_given) / (1 - in_given) / in_blank)
        masks.append(mask)
    return masks


def for_kernel(inputs: Sequence[Input], correlations: np.ndarray) -> list[Matrix]:
    """Each input's vectors, and then a set of bumps for each number, with which a fit can bend.

    A missing number is guessed from the row's other numbers. `correlations` are those between the numbers.
    """
    numeric = [own for own in inputs if own.is_number]
    if not numeric:
        return [own.vectors for own in inputs]
    scores, present = np.hstack([own.vectors for own in numeric]), np.stack([own.present for own in numeric], 1)
    patterns, groups = np.unique(present, axis=0, return_inverse=True)
    for has, rows in zip(patterns, np.split(np.argsort(groups), np.cumsum(np.bincount(groups))), strict=False):
        slopes = np.linalg.solve(correlations[np.ix_(has, has)], correlations[np.ix_(has, ~has)])
        scores[np.ix_(rows, ~has)] = scores[np.ix_(rows, has)] @ slopes
    guessed: Mapping[Input, np.ndarray] = dict(zip(numeric, scores.T[:, :, None], strict=True))
    bumps = [unit(np.exp(-2 * (own.vectors - _BUMPS) ** 2)) * own.present[:, None] for own in numeric]
    return [guessed.get(own, own.vectors) for own in inputs] + bumps


def correlations(inputs: Sequence[Input]) -> np.ndarray:
    """Between the numbers among `inputs`, each pair over the rows that have both. It is positive definite."""
    numeric = [own for own in inputs if own.is_number]
    if not numeric:
        return np.zeros((0, 0))
    scores = np.hstack([own.vectors for own in numeric]).astype(float)
    squares = (scores**2).T @ np.stack([own.present for own in numeric], 1)
    sizes, axes = np.linalg.eigh(scores.T @ scores / (np.sqrt(squares * squares.T) + 2))
    return axes * np.maximum(sizes, 0.03) @ axes.T

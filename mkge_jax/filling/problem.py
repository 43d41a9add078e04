"""One column to predict: its inputs, the cells that are hidden in turn, and a Gaussian process fitted to the rest."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mkge_jax.filling import inputs as inputs_module
from mkge_jax.filling import kernel
from mkge_jax.filling.inputs import Input, Matrix

FITTED_ROWS = 4000
"""The most rows in the Gaussian process, whose cost is cubic, and the most cells that are hidden."""
_MAX_INPUTS = 32
_NEIGHBOURS = 24
_FOLDS = 3
_CELLS_AT_ONCE = 2**22


class _Fit(NamedTuple):
    """`others` are the given rows, with each input weighted by `metric`."""

    process: kernel.Process
    metric: np.ndarray
    others: kernel.Stacked


class Problem:
    """
    Attributes:
        given: the rows that have a value. `hidden` are those among them that are predicted too, as a test.
        inputs: the most relevant first. `asked` are the same as the hidden and the blank rows may see them.
        relevance: each input's share in the kernel.
    """

    def __init__(self, inputs: Sequence[Input], targets: Matrix, given: np.ndarray, blank: np.ndarray, seed: int):
        self.given, self.blank = given, blank
        self.hidden = np.random.default_rng(seed).permutation(given)[:FITTED_ROWS]
        self._width = targets.shape[1]
        self._columns = np.flatnonzero(abs(targets[self.hidden]).sum(0))
        fitted = kernel.dense(targets[self.hidden][:, self._columns]).astype(np.float32)

        if not sparse.issparse(targets) and len(rest := np.setdiff1d(given, self.hidden)):
            # The rows that the process has no room for still tell it the mean number of each category.
            inputs = [*inputs, *(own.mean_of(targets[rest], rest) for own in inputs if own.items is not None)]
        if len(inputs) > _MAX_INPUTS:
            centred = fitted - fitted.mean(0)
            inputs = sorted(inputs, key=lambda own: -_alignment(own.vectors[self.hidden], centred))[:_MAX_INPUTS]
        masks = inputs_module.hidden_like_blanks(inputs, given, blank, seed)
        asked = [own.hiding(mask) for own, mask in zip(inputs, masks, strict=True)]
        # A fit that leant on what most blank rows lack would have little to say about them.
        shown = [
            own if mask[given].mean() < 0.5 else less for own, less, mask in zip(inputs, asked, masks, strict=True)
        ]
        correlations = inputs_module.correlations(inputs)
        self._asked, all_shown = (inputs_module.for_kernel(own, correlations) for own in (asked, shown))
        # Weights that were tuned on a row flatter its prediction. That matters where they are a large share of all.
        count = _FOLDS if len(given) < 2 * kernel.TUNING_ROWS else 1
        self._folds = np.arange(targets.shape[0]) % count
        self._folds[self.hidden] = np.arange(len(self.hidden)) % count
        self._fits = []
        for fold in range(count):
            sample = np.flatnonzero((self._folds[self.hidden] != fold) | (count == 1))[: kernel.TUNING_ROWS]
            weights = kernel.tuned(
                [own[self.hidden[sample]] for own in self._asked], fitted[sample] - fitted[sample].mean(0)
            )
            others = kernel.Stacked.of([own[given] for own in all_shown], weights.relevance)
            self._fits.append(_Fit(kernel.Process(weights, all_shown, self.hidden, fitted), weights.relevance, others))

        shares = np.mean([fit.metric for fit in self._fits], 0)
        relevance = shares[: len(inputs)]
        relevance[[own.is_number for own in inputs]] += shares[len(inputs) :]
        order = np.argsort(-relevance)
        self.inputs, self.asked = [inputs[i] for i in order], [asked[i] for i in order]
        self.relevance = relevance[order]

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        size = max(_CELLS_AT_ONCE // max(len(self.given), 4 * self._width), 16)
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def means(self, rows: np.ndarray) -> np.ndarray:
        """`[rows, width]`: the process's predictions, none of which has seen its own row's cell."""
        means = np.zeros((len(rows), self._width), np.float32)
        for fit, places in self._by_fit(rows):
            means[np.ix_(places, self._columns)] = fit.process.predict(self._asked, rows[places])
        return means

    def _by_fit(self, rows: np.ndarray) -> list[tuple[_Fit, np.ndarray]]:
        return [(fit, np.flatnonzero(self._folds[rows] == fold)) for fold, fit in enumerate(self._fits)]

    def lacking(self, rows: np.ndarray) -> np.ndarray:
        """`[rows]`: the share of what matters that each row lacks."""
        return self.relevance @ np.stack([~own.present[rows] for own in self.asked])

    def neighbours(self, rows: np.ndarray, by: Input | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The other given rows that are most like each row, best first, and how alike: by all inputs, or `by` one."""
        if by is None:
            likeness = np.empty((len(rows), len(self.given)), np.float32)
            for fit, places in self._by_fit(rows):
                asking = kernel.Stacked.of([own[rows[places]] for own in self._asked], fit.metric)
                halves = fit.others.squared_lengths / 2, asking.squared_lengths[:, None] / 2
                likeness[places] = asking.products(fit.others) - halves[0] - halves[1]
        else:
            likeness = kernel.dense(by.vectors[rows] @ by.vectors[self.given].T)
        places = np.minimum(np.searchsorted(self.given, rows), len(self.given) - 1)
        is_given = self.given[places] == rows
        likeness[is_given, places[is_given]] = -np.inf
        nearest = best(likeness, min(_NEIGHBOURS, len(self.given) - 1))
        return self.given[nearest], np.take_along_axis(likeness, nearest, 1)


def best(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of each row's highest scores, the highest first."""
    count = min(count, scores.shape[1])
    places = np.argpartition(scores, -count, axis=1)[:, -count:]
    return np.take_along_axis(places, np.argsort(-np.take_along_axis(scores, places, 1), axis=1), 1)


def _alignment(vectors: Matrix, targets: np.ndarray) -> float:
    """How much more of the targets an input explains than it would by chance, in standard deviations."""
    squares = vectors.multiply(vectors) if sparse.issparse(vectors) else vectors**2
    excess = ((vectors.T @ targets) ** 2).sum() - squares.sum(1) @ (targets**2).sum(1)
    return float(excess / (np.linalg.norm(squares.sum(0)) + 1e-9))

"""A Gaussian process over a table's rows, which gives each row's prediction as if its own cell were hidden.

The kernel is a weighted sum of the inputs' inner products, plus a radial kernel over their weighted distances, through
which inputs act together. The weights maximise the marginal likelihood, so an input that says nothing fades out.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize, sparse

from mkge_jax.filling.inputs import Matrix

TUNING_ROWS = 600
_TUNING_STEPS = 20
_PRIOR_WEIGHT = 0.3
"""How strongly the logarithms of the weights are held to where they start."""
_MIN_NOISE = 1e-3


@dataclasses.dataclass(frozen=True)
class Weights:
    """`linear` and `distance` have one for each input."""

    linear: np.ndarray
    distance: np.ndarray
    radial: float
    noise: float

    @classmethod
    def of_logs(cls, logs: np.ndarray) -> "Weights":
        linear, distance = np.exp(logs[:-2]).astype(np.float32).reshape(2, -1)
        return cls(linear, distance, float(np.exp(logs[-2])), float(np.exp(logs[-1])))

    @property
    def relevance(self) -> np.ndarray:
        """Each input's share in the kernel."""
        shares = self.linear + 2 * self.radial * self.distance / (1 + self.distance.sum())
        return shares / shares.sum()


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _inverse(kernel: np.ndarray, noise: float) -> tuple[np.ndarray, float]:
    """Of the kernel with noise on its diagonal, and the logarithm of that matrix's determinant."""
    matrix = kernel.astype(np.float64)
    matrix[np.diag_indices_from(matrix)] += noise + _MIN_NOISE * kernel.diagonal().mean()
    factor = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    log_determinant = 2 * np.log(factor.diagonal()).sum()
    lower = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0].astype(np.float32)
    inverse = lower + lower.T
    inverse[np.diag_indices_from(inverse)] /= 2
    return inverse, log_determinant


def tuned(vectors: Sequence[Matrix], targets: np.ndarray) -> Weights:
    """The weights under which the centred `[rows, width]` targets are likeliest, whatever their scale."""
    rows, count = len(targets), len(vectors)
    products = np.stack([dense(own @ own.T) for own in vectors]).astype(np.float32)
    lengths, flat = np.einsum("sii->si", products), products.reshape(count, -1)
    start = np.log([*[0.3 / count] * count, *[0.5 / count] * count, 0.5, 0.5])
    # Each of several classes is evidence of its own, though the rare ones are little.
    variances = (targets**2).sum(0) + 1e-9
    repeats = min(variances.sum() ** 2 / (variances**2).sum(), 4)
    if targets.shape[1] > rows:
        targets = linalg.qr(targets.T, mode="r")[0][:rows].T

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        weights = Weights.of_logs(logs)
        linear, near = (np.stack([weights.linear, weights.distance]) @ flat).reshape(2, rows, rows)
        radial = _radial(near, near.diagonal().copy(), near.diagonal().copy(), weights.radial)
        inverse, log_determinant = _inverse(linear + radial, weights.noise)
        solved = inverse @ targets
        misfit = float(np.vdot(solved, targets)) + 1e-9
        by_kernel = (inverse - solved @ solved.T * np.float32(rows / misfit)) / 2
        by_radial = by_kernel * radial
        by_linear, by_near = np.stack([by_kernel.ravel(), by_radial.ravel()]) @ flat.T
        gradient = [*by_linear, *2 * (by_near - lengths @ by_radial.sum(1)), by_radial.sum() / weights.radial]
        gradient = np.array([*gradient, by_kernel.trace()]) * np.exp(logs)
        value = repeats * (rows * np.log(misfit) + log_determinant) / 2 + _PRIOR_WEIGHT * ((logs - start) ** 2).sum()
        return value, repeats * gradient + 2 * _PRIOR_WEIGHT * (logs - start)

    options = {"maxfun": _TUNING_STEPS, "maxiter": _TUNING_STEPS}
    bounds = [(-12, 3)] * len(start)
    return Weights.of_logs(
        optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    )


def _radial(products: np.ndarray, left: np.ndarray, right: np.ndarray, scale: float) -> np.ndarray:
    """`scale * exp(-|a - b|²)` from inner products, which it overwrites, and squared lengths."""
    products *= 2
    products -= left[:, None] - np.float32(np.log(scale))
    products -= right
    return np.exp(np.maximum(products, -40, out=products), out=products)  # Denormal numbers are slow.


@dataclasses.dataclass(frozen=True)
class Stacked:
    """Several inputs side by side, each scaled so that inner products are weighted."""

    arrays: np.ndarray
    scattered: sparse.csr_array

    @classmethod
    def of(cls, vectors: Sequence[Matrix], weights: np.ndarray) -> "Stacked":
        scaled = [own * np.float32(np.sqrt(weight)) for own, weight in zip(vectors, weights, strict=True)]
        nothing = np.zeros((vectors[0].shape[0], 0), np.float32)
        # A product of sparse matrices is the slower where most pairs of rows share an item.
        is_narrow = [not sparse.issparse(own) or own.shape[1] <= 32 for own in scaled]
        narrow = [dense(own) for own, narrow in zip(scaled, is_narrow, strict=True) if narrow]
        wide = [own for own, narrow in zip(scaled, is_narrow, strict=True) if not narrow]
        return cls(np.hstack([nothing, *narrow]), sparse.hstack([sparse.csr_array(nothing), *wide], format="csr"))

    def __getitem__(self, rows: np.ndarray) -> "Stacked":
        return Stacked(self.arrays[rows], self.scattered[rows])

    def products(self, other: "Stacked") -> np.ndarray:
        result, more = self.arrays @ other.arrays.T, (self.scattered @ other.scattered.T).tocoo()
        result[more.coords] += more.data
        return result

    @property
    def squared_lengths(self) -> np.ndarray:
        return (self.arrays**2).sum(1) + (self.scattered * self.scattered).sum(1)


class Process:
    """A fit to the `targets` of these `rows`, whose inputs are among `vectors`.

    A constant in the kernel learns their mean. Centring would let each row's own cell into its prediction.
    """

    def __init__(self, weights: Weights, vectors: Sequence[Matrix], rows: np.ndarray, targets: np.ndarray):
        self._weights, self._places = weights, np.full(vectors[0].shape[0], -1)
        self._places[rows] = np.arange(len(rows))
        self._fitted = self._stacked(vectors, rows)
        self._inverse = _inverse(self._kernel(*self._fitted), weights.noise)[0]
        self._solved = self._inverse @ targets

    def _stacked(self, vectors: Sequence[Matrix], rows: np.ndarray) -> tuple[Stacked, Stacked]:
        chosen = [own[rows] for own in vectors]
        return Stacked.of(chosen, self._weights.linear), Stacked.of(chosen, self._weights.distance)

    def _kernel(self, linear: Stacked, near: Stacked) -> np.ndarray:
        fitted_linear, fitted_near = self._fitted
        lengths = near.squared_lengths, fitted_near.squared_lengths
        radial = _radial(near.products(fitted_near), *lengths, self._weights.radial)
        return radial + linear.products(fitted_linear) + 1

    def predict(self, vectors: Sequence[Matrix], rows: np.ndarray) -> np.ndarray:
        """`[rows, width]`. For a row of the fit, it is exactly what a fit without that row would give."""
        kernel, places = self._kernel(*self._stacked(vectors, rows)), self._places[rows]
        means, own = kernel @ self._solved, places[places >= 0]
        shares = np.einsum("ij,ij->i", kernel[places >= 0], self._inverse[own]) / self._inverse[own, own]
        means[places >= 0] -= shares[:, None] * self._solved[own]
        return means

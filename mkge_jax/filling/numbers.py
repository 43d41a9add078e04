"""Predicting a column of numbers or dates, each with an interval that the errors on hidden cells set."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from mkge_jax.filling.guesses import Guesses, are_gains
from mkge_jax.filling.inputs import NormalScores
from mkge_jax.filling.problem import Problem

COVERAGE = 0.8
_PENALTY = 20.0


def guess(problem: Problem, numbers: np.ndarray, scores: NormalScores, titles: Sequence[str]) -> Guesses:
    """Conformal intervals in normal scores, wider for a row that is unusual or lacks what matters.

    Args:
        titles: what a reason calls each row.
    """
    rows, count = np.concatenate([problem.hidden, problem.blank]), len(problem.hidden)
    means = np.concatenate([problem.means(batch)[:, 0] for batch in problem.batches(rows)])
    neighbours, likeness = map(np.concatenate, zip(*map(problem.neighbours, problem.batches(rows)), strict=True))
    truth = scores.of(numbers)
    errors = truth[problem.hidden] - means[:count]
    signs = [means, np.abs(means), problem.lacking(rows), likeness[:, 0], truth[neighbours].std(1)]
    spread = _spread(np.stack(signs, 1), errors)
    # With the method of Weibull's positions, a new error falls within the quantiles as often as they say.
    low, high = np.quantile(errors / spread[:count], [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2], method="weibull")
    middle, low, high = scores.likeliest(means), *(scores.numbers(means + spread * own) for own in (low, high))
    given = numbers[problem.hidden]

    def reason(place: int) -> str:
        row, similar = problem.blank[place], neighbours[count + place, :3]
        shares = zip(problem.inputs, problem.relevance, strict=True)
        used = list(dict.fromkeys(own.name for own, share in shares if own.present[row] and share > 0.05))[:3]
        start = f"It rests most on {', '.join(used)}." if used else "The row has little that bears on it."
        return f"{start} The most similar rows are {'; '.join(titles[other] for other in similar)}."

    return Guesses(
        problem.blank,
        list(zip(middle[count:], low[count:], high[count:], strict=True)),
        np.full(len(problem.blank), COVERAGE),
        lambda places: list(map(reason, places)),
        np.abs(middle[:count] - given),
        np.abs(np.median(given) - given),
        are_gains(np.abs(truth[problem.hidden] - np.median(truth[problem.hidden])) - np.abs(errors)),
    )


def _spread(signs: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """How large each row's error tends to be, up to a factor. `errors` are those of the first rows of `signs`."""
    signs = np.clip((signs - signs.mean(0)) / (signs.std(0) + 1e-3), -4, 4)
    known, sizes = signs[: len(errors)] - signs[: len(errors)].mean(0), np.abs(errors) + 1e-6

    def loss(weights: np.ndarray) -> float:  # The errors' likelihood under a Laplace distribution.
        return len(sizes) * np.log((sizes * np.exp(-known @ weights)).mean()) + _PENALTY * weights @ weights / 2

    return np.exp(signs @ optimize.minimize(loss, np.zeros(signs.shape[1])).x)

"""Predicting a column of categories, lists or links."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mkge_jax.filling import ranker, reasons
from mkge_jax.filling.evidence import Candidates, Evidence, Values
from mkge_jax.filling.guesses import Guesses, are_gains
from mkge_jax.filling.kernel import dense
from mkge_jax.filling.problem import Problem
from mkge_jax.filling.ranker import Ranker

_FOLDS = 3
_FURTHER_VALUE = 0.8
"""A list gets its likeliest value, and any other that is at least this likely."""


def guess(
    problem: Problem, targets: sparse.csr_array, values: Values, is_single: bool, titles: Sequence[str], seed: int
) -> Guesses:
    """Rankers learn from the hidden cells. Each is tested on cells that it has not learnt from, and all fill blanks.

    Args:
        targets: `[rows, values]`, with a one for each value that a row has.
        titles: what a reason calls each row.
    """
    evidence = Evidence(problem, targets, values)
    hidden, blank = evidence.candidates(problem.hidden), evidence.candidates(problem.blank)
    right = dense(targets[problem.hidden[:, None], hidden.values]).astype(bool) & hidden.offered
    right[:, -1] = ~right[:, :-1].any(1)
    folds = np.arange(len(right)) % _FOLDS
    tested, chances = np.zeros(right.shape), np.zeros(blank.values.shape)
    for fold in range(_FOLDS):
        fitted = Ranker.fit(hidden.select(folds != fold), right[folds != fold], is_single, seed + fold)
        tested[folds == fold] = fitted.chances(hidden.select(folds == fold))
        chances += fitted.chances(blank) / _FOLDS
    (tried, tried_chance), (chosen, chance) = _chosen(hidden, tested), _chosen(blank, chances)
    was_right = (right[:, :-1] | ~tried).all(1)
    was_commonest = dense(targets[problem.hidden][:, [targets.sum(0).argmax()]])[:, 0] > 0
    order = np.argsort(-chances[:, :-1], axis=1)
    picks = [own[places[is_chosen[places]]] for own, places, is_chosen in zip(blank.values, order, chosen, strict=True)]
    return Guesses(
        problem.blank,
        [tuple(values.labels[value] for value in own) for own in picks],
        ranker.calibrated(chance, tried_chance, was_right),
        lambda places: reasons.of(evidence, titles, problem.blank[places], [picks[place][0] for place in places]),
        was_right,
        was_commonest,
        are_gains(was_right.astype(float) - was_commonest),
    )


def _chosen(candidates: Candidates, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the candidates to write, and the chance that all of them are right."""
    chances = np.where(candidates.offered, chances, 0)[:, :-1]
    chosen = chances >= _FURTHER_VALUE
    chosen[np.arange(len(chances)), chances.argmax(1)] = True
    return chosen, np.where(chosen, chances, 1).prod(1)

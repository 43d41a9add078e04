"""How well a model tells true triples from false ones, and whether its confidence means what it says."""

from typing import Any

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.model.trained import Model
from mkge_jax.reranking import calibrating, fitting, suggestions
from mkge_jax.reranking.answerer import VERDICT
from mkge_jax.retrieval.candidates import Queries

_LEAST_FOR_A_THRESHOLD = 20


def calibration(model: Model) -> dict[str, Any] | None:
    if model.calibration is None:
        return None
    sample = suggestions.draw(model.measured, model.calibration.directions, model.graph.test, model.known_index)
    return calibrating.table(model.calibration, sample)


def classification(model: Model, split: str) -> dict[str, Any] | None:
    """The accuracy on a split's facts and false triples, if it has any.

    A triple counts as true if `_plausibility` is above a threshold for its relation. For test, the thresholds are
    chosen on valid's facts and false triples. For valid, and for test where valid has no false triples, each fold's
    are chosen on the other folds.
    """
    false = model.graph.false_triples
    if not len(false.get(split, ())):
        return None

    def judged(split: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        asked = np.concatenate([model.splits[split], false[split]])
        return asked, _plausibility(model, asked, split == "valid"), np.arange(len(asked)) < len(model.splits[split])

    asked, values, is_true = judged(split)
    if split == "test" and len(false.get("valid", ())):
        thresholds = _thresholds(*judged("valid"), len(model.relations))[asked[:, 1]]
    else:
        thresholds, folds = np.zeros(len(asked)), fitting.fold_of(asked)
        for rows in triples.groups(folds):
            rest = folds != folds[rows[0]]
            thresholds[rows] = _thresholds(asked[rest], values[rest], is_true[rest], len(model.relations))[
                asked[rows, 1]
            ]
    accuracy = float(np.mean((values > thresholds) == is_true))
    return {"true": int(is_true.sum()), "false": int((~is_true).sum()), "accuracy": accuracy}


def _plausibility(model: Model, asked: np.ndarray, was_fitted_on: bool) -> np.ndarray:
    """The log probability of the tail as an answer to its query, plus that of the head."""
    anchor, role, answer = triples.by_role(asked, len(model.relations)).T
    queries, folds, values = Queries(anchor, role), np.tile(fitting.fold_of(asked), 2), np.zeros(len(anchor))
    for rows in model.measured.batches(queries):
        ranking = model.measured.judge(queries.select(rows), answer[rows], folds[rows] if was_fitted_on else None)
        values[rows] = ranking.features[VERDICT][:, -1]
    return values.reshape(2, -1).sum(0)


def _thresholds(asked: np.ndarray, values: np.ndarray, is_true: np.ndarray, relations: int) -> np.ndarray:
    """A relation with few triples takes the threshold that is best for all."""
    thresholds = np.full(relations, _best_threshold(values, is_true))
    for rows in triples.groups(asked[:, 1]):
        if len(rows) >= _LEAST_FOR_A_THRESHOLD:
            thresholds[asked[rows[0], 1]] = _best_threshold(values[rows], is_true[rows])
    return thresholds


def _best_threshold(values: np.ndarray, is_true: np.ndarray) -> float:
    ascending = np.unique(values)
    cuts = np.concatenate([[-np.inf], (ascending[1:] + ascending[:-1]) / 2, [np.inf]])
    gain = np.sort(values[~is_true]).searchsorted(cuts) - np.sort(values[is_true]).searchsorted(cuts)
    best = np.flatnonzero(gain == gain.max())
    return float(cuts[best[len(best) // 2]])

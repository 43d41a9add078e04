"""How well a model tells true triples from false ones, and whether its confidence means what it says."""

from typing import Any

import numpy as np

from mkge_jax import parallel
from mkge_jax.graph import triples
from mkge_jax.graph.triples import Queries
from mkge_jax.model.trained import Model
from mkge_jax.reranking import calibrating, confidence, logistic
from mkge_jax.reranking.completeness import ASSUMED_SHARE, Completeness
from mkge_jax.reranking.gaps import Gaps
from mkge_jax.reranking.held_out import HeldOutSet, fold_of
from mkge_jax.reranking.index import Index

_TELLING = (
    "verdict: log probability",
    "query: need",
    "verdict: logit",
    "verdict: best",
    "vectors: score",
    "vectors: log softmax",
    "vectors: reversed",
    "counts: times the answer",
    "counts: candidate's degree",
    "kind: lift",
    "query: known answers",
    "query: degree",
    "query: lift",
    "query: answers for each anchor",
    "query: facts of the relation",
    "link: confidence",
    "mention: confidence",
    "paths: best of 2 steps",
    "paths: summed of 2 steps",
    "fused: holders max",
)
"""What tells a fact from a false triple."""


def calibration(model: Model, index: Index) -> dict[str, Any] | None:
    if model.calibration is None:
        return None
    held_out = HeldOutSet.of(index, model.graph.test, model.graph.valid)
    return calibrating.table(model.calibration, held_out, model.reranker)


def classification(model: Model, index: Index, split: str) -> dict[str, Any] | None:
    """The accuracy on a split's facts and false triples, if it has any.

    A logistic regression decides, on the verdict on a triple from either end. For test, it is
    fitted on valid's facts and false triples. For valid, and for test where valid has no false triples, each fold's is
    fitted on the other folds.
    """
    false = model.graph.false_triples
    if not len(false.get(split, ())):
        return None

    def judged(split: str) -> tuple[np.ndarray, logistic.Sample]:
        asked = np.concatenate([model.splits[split], false[split]])
        is_fact = np.arange(len(asked)) < len(model.splits[split])
        inputs = _from_both_ends(model, index, asked, was_fitted_on=split == "valid")
        return asked, logistic.Sample(inputs, asked[:, 1], is_fact, np.ones(len(asked)), np.zeros(len(asked)))

    def is_right(fitted: logistic.Sample, tried: logistic.Sample) -> np.ndarray:
        return (logistic.fit(fitted, len(model.relations))(tried.inputs, tried.relations) > 0.5) == tried.is_fact

    asked, sample = judged(split)
    if split == "test" and len(false.get("valid", ())):
        right = is_right(judged("valid")[1], sample)
    else:
        folds = fold_of(asked)
        if folds.min() == folds.max():  # So few triples leave nothing to fit on.
            return None
        right = np.concatenate(
            [is_right(sample.select(folds != fold), sample.select(folds == fold)) for fold in np.unique(folds)]
        )
    return {"true": len(model.splits[split]), "false": len(false[split]), "accuracy": float(right.mean())}


def _from_both_ends(model: Model, index: Index, asked: np.ndarray, was_fitted_on: bool) -> np.ndarray:
    """`[triples, features]`: `_TELLING` for the tail as an answer to its query, and then for the head."""
    anchor, role, answer = triples.by_role(asked, len(model.relations)).T
    queries, folds = Queries(anchor, role), np.tile(fold_of(asked), 2)
    gaps = Gaps(index, Completeness.given(ASSUMED_SHARE, len(model.relations)))

    def of_batch(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        of_rows = folds[rows] if was_fitted_on else None
        verdict, *cells = confidence.of_answers(
            index, model.reranker, gaps, queries.select(rows), answer[rows], of_rows
        )
        return rows, verdict.inputs(_TELLING, *cells)

    rows, inputs = parallel.joined(parallel.shared_out("Judging triples", of_batch, index.batches(queries)))
    return np.hstack(np.split(inputs[np.argsort(rows)], 2))

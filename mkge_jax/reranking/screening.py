"""Fitting a graph's screen, which tells from a triple's two ends alone that its confidence would be next to none.

It learns from the full confidence of a sample of suggestions, and reads no answer.
"""

import numpy as np

from mkge_jax.reranking import features, logistic
from mkge_jax.reranking.confidence import ALWAYS_PASSES, Calibration, Estimator
from mkge_jax.reranking.index import Index

_OF_THE_GAPS = (
    "gaps: anchor",
    "gaps: candidate",
    "gaps: relation",
    "gaps: implied",
    "gaps: nearly implied",
    "surprise: link",
)
_GROUPS = ("counts", "kind", "query", "link", "mention")
_MEASURES = ("score", "reversed", "content alone", "direct", "holders max", "holders vote", "answers max")
_WORTH_A_QUERY, _LIKELY, _LEAST_LIKELY = 0.02, 0.1, 100
_OVERLOOKED, _MARGIN = 0.01, 1.0
"""The bar lies this many logits under all but this share of the sample's likely suggestions."""
_MOST_RISK, _HIGHEST_BAR = 0.04, 0.01
"""The most chance of being worth a query that a stopped triple may have, and the most confidence that it gets."""


def inputs(index: Index) -> list[str]:
    """The names of those that need no shortlist."""
    parts = {name: name.split(": ") for name in features.declared(index)}
    return [*_OF_THE_GAPS, *(name for name, (group, own) in parts.items() if group in _GROUPS or own in _MEASURES)]


def fitted(
    calibration: Calibration, names: list[str], measured: np.ndarray, relations: np.ndarray, confidence: np.ndarray
) -> Calibration:
    """With a screen, unless too few of these suggestions are likely. A pair with a new entity is never screened out.

    Args:
        measured: from `Verdict.inputs` of the `names`.
    """
    measured, relations, confidence = (array[measured[:, -1] == 0] for array in (measured, relations, confidence))
    if np.sum(confidence >= _LIKELY) < _LEAST_LIKELY or np.sum(confidence < _WORTH_A_QUERY) < _LEAST_LIKELY:
        return calibration
    ones, zeros = np.ones(len(confidence)), np.zeros(len(confidence))
    sample = logistic.Sample(measured, relations, confidence >= _WORTH_A_QUERY, ones, zeros)
    curve = logistic.fit(sample, len(calibration.directions.for_head))
    logits = curve.logits(measured, relations)
    bar = min(np.quantile(logits[confidence >= _LIKELY], _OVERLOOKED) - _MARGIN, np.log(_MOST_RISK))
    if not (is_stopped := logits < bar).any():
        return calibration
    # The estimates of what is stopped are brought to the same sum as its confidences.
    shift = np.log((confidence[is_stopped].sum() + 1e-9) / np.exp(logits[is_stopped]).sum())
    shift = min(shift, np.log(_HIGHEST_BAR) - bar)
    curve.weights[0, 0] += shift
    curve.weights[1], curve.weights[1, 0] = 0, ALWAYS_PASSES
    return calibration._replace(screen=Estimator(names, curve), bar=float(logistic.probability(bar + shift)))

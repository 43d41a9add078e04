"""Fitting confidence on a sample of suggestions, and measuring it on another."""

from collections.abc import Sequence

import numpy as np

from mkge_jax import parallel
from mkge_jax.reranking import logistic
from mkge_jax.reranking.confidence import Calibration, Directions, Screen
from mkge_jax.reranking.suggestions import Suggestions

_LIKELY, _OVERLOOKED, _HIGHEST_BAR, _LEAST_LIKELY = 0.1, 0.003, 0.005, 300
"""The bar may screen out this share of the facts that would be likely, if there are enough of those to tell."""


def fit(directions: Directions, samples: Sequence[Suggestions]) -> Calibration | None:
    """The first sample is validation's, and a second is that of the simulated cold start."""
    whole = parallel.joined(samples)
    if not len(whole.weight):
        return None

    def curve(part: str) -> logistic.Curve:
        first, both = (
            logistic.Sample(
                getattr(sample.inputs, part), sample.inputs.relations, sample.is_fact, sample.weight, sample.unlabelled
            )
            for sample in (samples[0], whole)
        )
        fitted = logistic.fit(both, len(directions.for_head))
        # Simulated entities lack all their triples. Any new entities that valid has show how many real ones lack.
        return fitted.held_to(first) if len(samples) > 1 else fitted

    calibration = Calibration(directions, curve("of_list"))
    is_likely = whole.is_fact & (calibration(whole.inputs) >= _LIKELY)
    if not whole.inputs.of_pair.size or is_likely.sum() < _LEAST_LIKELY:
        return calibration
    screen = curve("of_pair")
    estimates = screen(whole.inputs.of_pair[is_likely], whole.inputs.relations[is_likely])
    bar = np.quantile(estimates, _OVERLOOKED)
    return calibration._replace(screen=Screen(screen, np.array(min(bar, _HIGHEST_BAR), np.float32)))


def table(calibration: Calibration, sample: Suggestions) -> dict:
    """How confidence fares on a sample: its error among suggestions above 0.1, and precision at three levels."""
    confidence = calibration(sample.inputs)
    above = np.flatnonzero(confidence > 0.1)
    gaps = np.bincount(
        (confidence[above] * 10).astype(int).clip(max=9), (sample.weight * (confidence - sample.is_fact))[above]
    )
    levels = {}
    for level in (0.5, 0.8, 0.9):
        count = float(sample.weight[confidence >= level].sum())
        right = float(sample.weight[(confidence >= level) & sample.is_fact].sum())
        levels[str(level)] = {"suggestions": round(count), "precision": right / count if count else None}
    error = float(np.abs(gaps).sum() / sample.weight[above].sum()) if len(above) else None
    return {"calibration_error": error, "at_least": levels}

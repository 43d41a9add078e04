"""Giving a model its confidence, and measuring that on hidden triples."""

import itertools
from collections.abc import Sequence

import numpy as np

from mkge_jax.graph.facts import Facts
from mkge_jax.reranking import completeness, logistic, screening, shipped, suggestions
from mkge_jax.reranking.affinity import Affinities
from mkge_jax.reranking.completeness import Completeness
from mkge_jax.reranking.confidence import Calibration, Directions, Estimator, Verdict
from mkge_jax.reranking.gaps import Gaps
from mkge_jax.reranking.held_out import HeldOutSet
from mkge_jax.reranking.logistic import Curve
from mkge_jax.reranking.reviews import NO_REVIEWS
from mkge_jax.reranking.stage import Reranker
from mkge_jax.reranking.suggestions import Suggestions
from mkge_jax.stage_settings import StageSettings

_RESCALING_QUERIES, _REFITTING_QUERIES, _MEASURING_QUERIES = 750, 2000, 2000
_LEAST_HIDDEN, _FAIR_SHARE, _WORTH_FITTING, _MUCH_MISSING = 100, 0.4, -3.5, 0.45
_SLOPES, _SHIFTS = np.linspace(0.7, 1.4, 15), np.linspace(-1.5, 1.5, 31)
_SLOPE_SPREAD, _SHIFT_SPREAD = 0.1, 0.4


def pretrained(facts: Facts) -> Calibration:
    return Calibration(Directions.of(facts), shipped.confidence()).for_relations(facts)


def with_completeness(
    calibration: Calibration, facts: Facts, kinds: Sequence[str], settings: StageSettings, given: float | None
) -> Calibration:
    """For a graph of these facts. `given` is the user's own share of missing facts."""
    if given is not None:
        return calibration._replace(completeness=Completeness.given(given, facts.relations))
    roles = calibration.directions.roles(np.arange(facts.relations))
    return calibration._replace(completeness=completeness.estimate(facts, Affinities(facts, kinds, settings), roles))


def missing_count(calibration: Calibration, facts: Facts, kinds: Sequence[str], settings: StageSettings) -> float:
    """About how many true facts a graph has lost by chance."""
    estimated = with_completeness(calibration, facts, kinds, settings, None).completeness
    assert estimated
    return float(facts.counts[: facts.relations] @ (estimated.rate / (1 - estimated.rate)))


def adapted(calibration: Calibration, held_out: HeldOutSet, reranker: Reranker, unlabelled: float) -> Calibration:
    """For a fine-tuned ranker: rescaled on a graph's own hidden triples, and with a screen.

    Args:
        unlabelled: for each hidden triple, how many more are in test or missing, and so look false.
    """
    if len(held_out.hidden) < _LEAST_HIDDEN:
        return calibration
    (names, curve), for_screen, index = calibration.estimator, screening.inputs(held_out.index), held_out.index
    gaps = held_out.gaps(unlabelled)
    # The screen must also hold where far more is missing.
    wide_gaps = Gaps(index, Completeness.given(_MUCH_MISSING, index.facts.relations))

    def measure(verdict: Verdict, query: np.ndarray, place: np.ndarray) -> np.ndarray:
        verdicts = verdict, Verdict(verdict.features, wide_gaps, verdict.ranking)
        return np.stack([own.inputs([*for_screen, *names], query, place) for own in verdicts], axis=1)

    drawn = suggestions.draw(
        held_out, reranker, calibration.directions, gaps, measure, _RESCALING_QUERIES, was_fitted_on=True
    )
    curve = _rescaled(curve, drawn._replace(measured=drawn.measured[:, 0, len(for_screen) :]), held_out, unlabelled)
    of_ends, inputs = np.split(drawn.measured.reshape(-1, drawn.measured.shape[-1]), [len(for_screen)], axis=1)
    calibration, relations = calibration._replace(estimator=Estimator(names, curve)), drawn.relations.repeat(2)
    of_ends = np.hstack([of_ends, inputs[:, -1:]])
    return screening.fitted(calibration, for_screen, of_ends, relations, curve(inputs, relations))


def _rescaled(curve: Curve, drawn: Suggestions, held_out: HeldOutSet, unlabelled: float) -> Curve:
    """The logits get the slope and the shift that suit the hidden triples best.

    A relation that those all but lack says nothing, and nor do new entities, since a split may treat both apart.
    """
    facts, hidden, (inputs, relations, is_fact, weight) = held_out.index.facts, held_out.hidden, drawn
    shares = np.bincount(hidden[:, 1], minlength=facts.relations) / np.maximum(facts.counts[: facts.relations], 1)
    rows = (shares > _FAIR_SHARE * len(hidden) / len(facts.triples))[relations] & (inputs[:, -1] == 0)
    logits = curve.logits(inputs, relations)
    rows &= logits > _WORTH_FITTING

    def cost(slope: float, shift: float) -> float:
        marked = logistic.probability(slope * logits[rows] + shift).clip(1e-9, 0.999) / (1 + unlabelled)
        likelihood = weight[rows] @ np.log(np.where(is_fact[rows], marked, 1 - marked))
        return ((slope - 1) / _SLOPE_SPREAD) ** 2 / 2 + (shift / _SHIFT_SPREAD) ** 2 / 2 - likelihood

    slope, shift = min(itertools.product(_SLOPES, _SHIFTS), key=lambda pair: cost(*pair))
    weights = curve.weights.copy()
    weights[0] *= slope
    weights[0, 0] += shift
    return curve._replace(weights=weights)


def refitted(calibration: Calibration, held_out: HeldOutSet, unlabelled: float) -> Calibration:
    """For a model without a ranker, whose scores have a scale of their own: the whole curve is fitted further."""
    names, curve = calibration.estimator

    def measure(verdict: Verdict, query: np.ndarray, place: np.ndarray) -> np.ndarray:
        return verdict.inputs(names, query, place)

    inputs, relations, is_fact, weight = suggestions.draw(
        held_out, None, calibration.directions, held_out.gaps(), measure, _REFITTING_QUERIES
    )
    if not is_fact.any():
        return calibration
    sample = logistic.Sample(inputs, relations, is_fact, weight, np.full(len(weight), unlabelled))
    return calibration._replace(estimator=Estimator(names, logistic.fit(sample, held_out.known.relations, curve)))


def table(calibration: Calibration, held_out: HeldOutSet, reranker: Reranker | None) -> dict:
    """How confidence fares on hidden triples: its `error`, and precision at three levels.

    The other known triples are missing too, but are left out. So a confidence becomes the chance of a hidden triple,
    given that the suggestion is none of the others.
    """
    unreviewed, is_new, levels = calibration._replace(reviews=NO_REVIEWS), held_out.index.is_new, {}
    # A split may have its own share of the triples that have a new entity.
    hidden, known = (
        np.bincount(is_new[rows[:, ::2]].any(1), minlength=2) for rows in (held_out.hidden, held_out.known.triples)
    )

    def measure(verdict: Verdict, query: np.ndarray, place: np.ndarray) -> np.ndarray:
        of_others = (1 - (hidden + 1) / (known + 1))[verdict["gaps: an end is new"][query, place].astype(int)]
        chance = unreviewed.of(verdict, query, place)
        return chance * (1 - of_others) / (1 - chance * of_others)

    confidence, _, is_fact, weight = suggestions.draw(
        held_out, reranker, calibration.directions, held_out.gaps(), measure, _MEASURING_QUERIES
    )
    for level in (0.5, 0.8, 0.9):
        count, right = float(weight[confidence >= level].sum()), float(weight[(confidence >= level) & is_fact].sum())
        levels[str(level)] = {"suggestions": round(count), "precision": right / count if count else None}
    return {"calibration_error": error(confidence, is_fact, weight), "at_least": levels}


def error(confidence: np.ndarray, is_true: np.ndarray, weight: np.ndarray) -> float | None:
    """Among confidences above 0.1, in bins of a tenth, the mean distance between confidence and precision."""
    above = np.flatnonzero(confidence > 0.1)
    gaps = np.bincount((confidence[above] * 10).astype(int).clip(max=9), (weight * (confidence - is_true))[above])
    return float(np.abs(gaps).sum() / weight[above].sum()) if len(above) else None

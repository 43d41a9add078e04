"""Pre-training confidence. Each lesson's graph counts as complete, so its missing share is known."""

from collections.abc import Sequence

import numpy as np
from corpus import Lesson

from mkge_jax import parallel
from mkge_jax.reranking import logistic, shipped, suggestions
from mkge_jax.reranking.completeness import Completeness
from mkge_jax.reranking.confidence import Directions
from mkge_jax.reranking.gaps import Gaps
from mkge_jax.reranking.held_out import HeldOutSet

INPUTS = (
    "verdict: chance",
    "gaps: anchor",
    "verdict: odds",
    "verdict: best",
    "surprise: rules",
    "prior: bonus",
    "paths: best of 2 steps",
    "paths: summed of 2 steps",
    "paths: best of 3 steps",
    "shared facts: best rule",
    "shared facts: mean rule",
    "shared facts: nearest voter",
    "shared facts: best rule of the answers",
    "gaps: candidate",
    "gaps: relation",
    "gaps: implied",
    "gaps: nearly implied",
    "surprise: link",
    "link: confidence",
    "mention: confidence",
    "counts: times the answer",
    "counts: candidate's degree",
    "counts: candidate is new",
    "kind: lift",
    "query: is new",
    "query: known answers",
    "query: degree",
    "query: lift",
    "query: answers for each anchor",
    "relation: concentration",
    "relation: returned",
    "vectors: present",
)
_QUERIES, _FACTS_PER_LESSON = 800, 500


def drawn(lesson: Lesson, held_out: HeldOutSet) -> logistic.Sample:
    """A large lesson counts for no more than a middling one. Most hopeless suggestions are left to a few."""
    index = held_out.index
    inputs, _, is_fact, weight = suggestions.draw(
        held_out,
        shipped.ranker(index),
        Directions.of(index.facts),
        Gaps(index, Completeness.given(lesson.hidden, index.facts.relations)),
        lambda verdict, query, place: verdict.inputs(INPUTS, query, place),
        most_queries=_QUERIES,
    )
    chance = np.where(is_fact, 1, np.clip(30 * np.exp(inputs[:, 0]), 0.1, 1))
    weight = weight / chance * min(_FACTS_PER_LESSON / max(weight[is_fact].sum(), 1), 1)
    sample = logistic.Sample(inputs, np.zeros(len(weight), int), is_fact, weight, np.zeros(len(weight)))
    return sample.select(np.random.default_rng(0).random(len(chance)) < chance)


def fit(lessons: Sequence[Lesson], sets: Sequence[HeldOutSet]) -> None:
    """The sample's one relation is any relation, so its offset becomes part of the constant."""
    curve = logistic.fit(parallel.joined(map(drawn, lessons, sets)), 1)
    curve.weights[:, 0] += curve.offsets[:, 0]
    shipped.write("confidence", list(INPUTS), curve._replace(offsets=curve.offsets[:, :0])._asdict())

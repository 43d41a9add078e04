"""Which of an update's rows are a user's verdicts on suggestions, from which confidence learns."""

import dataclasses

import numpy as np

from mkge_jax import parallel
from mkge_jax.graph import renumbering, triples
from mkge_jax.model.trained import Model
from mkge_jax.reranking import confidence
from mkge_jax.reranking.reviews import Reviews

_SUGGESTED = 0.02
"""The ranker gave a suggestion at least this share of its query."""
_LEAST_ACCEPTED, _MOSTLY = 10, 0.9
_JUDGED_PER_RELATION = 200


def with_reviews(before: Model, after: Model) -> Model:
    """`after`, an update of `before`, with the suggestions that it has accepted and rejected.

    New facts alone say nothing of how often suggestions are wrong. So they count only where the relation has had a
    rejection, or where there are several and nearly all were suggestions.
    """
    if not (before.calibration and after.calibration):
        return after
    facts, is_accepted = _verdicts(before, after)
    size = len(before.relations)
    rejections = np.append(
        facts[~is_accepted, 1], before.calibration.reviews.relation[~before.calibration.reviews.is_accepted]
    )
    has_rejection = np.bincount(rejections, minlength=size) > 0
    is_open = (has_rejection | (np.bincount(facts[:, 1], minlength=size) >= _LEAST_ACCEPTED))[facts[:, 1]]
    if not is_open.any():
        return after
    facts, is_accepted = facts[is_open], is_accepted[is_open]
    relation, (logit, share) = facts[:, 1], _judged(before, facts)
    was_blank = before.known_index.answers(*before.calibration.directions.queries(facts)[0]).count == 0
    was_suggested = share >= _SUGGESTED
    were_mostly = np.bincount(relation, was_suggested, size) >= _MOSTLY * np.bincount(relation, minlength=size)
    is_review = np.where(has_rejection[relation], was_suggested | ~is_accepted, were_mostly[relation] & was_suggested)
    reviews = Reviews(*(column[is_review] for column in (relation, was_blank, logit, is_accepted)))
    reviews = reviews.renumbered(renumbering.places(before.relations, after.relations))
    calibration = after.calibration._replace(reviews=after.calibration.reviews.followed_by(reviews))
    return dataclasses.replace(after, calibration=calibration)


def _verdicts(before: Model, after: Model) -> tuple[np.ndarray, np.ndarray]:
    """A sample of the triples that were open and are now stated or denied, by the old numbers, and which are stated."""
    numbers = renumbering.between(after.graph, before.graph)
    stated, denied = (renumbering.mapped(rows, *numbers) for rows in (after.known, after.denied.triples))
    facts, is_stated = np.concatenate([stated, denied]), np.arange(len(stated) + len(denied)) < len(stated)
    was_open = np.flatnonzero(~before.known_index.contains(*facts.T) & ~before.denied.contains(*facts.T))
    luck = np.random.default_rng(0).random(len(was_open))
    kept = was_open[triples.best_of_each(facts[was_open, 1], luck, _JUDGED_PER_RELATION)]
    return facts[kept], is_stated[kept]


def _judged(model: Model, facts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each triple's logit before any review, and its share of its query."""
    calibration = model.calibration
    assert calibration
    index, gaps, (queries, answers) = model.all_facts_index, model.gaps, calibration.directions.queries(facts)
    logit, share = np.zeros((2, len(facts)), np.float32)

    def of_batch(rows: np.ndarray) -> None:
        verdict, *cells = confidence.of_answers(index, model.reranker, gaps, queries.select(rows), answers[rows])
        logit[rows], share[rows] = calibration.logits(verdict, *cells), verdict.share[:, -1]

    parallel.each(of_batch, index.batches(queries))
    return logit, share


def carried_over(earlier: Model | None, model: Model) -> Model:
    """`model`, which was trained anew, with the reviews that `earlier` had."""
    if not (earlier and earlier.calibration and model.calibration):
        return model
    reviews = earlier.calibration.reviews.renumbered(renumbering.places(earlier.relations, model.relations))
    return dataclasses.replace(model, calibration=model.calibration._replace(reviews=reviews))

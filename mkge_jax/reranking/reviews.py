"""What users' reviews teach confidence: for each relation, how much likelier or less likely its suggestions are."""

from typing import NamedTuple

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.reranking import logistic

_SHIFTS = np.linspace(-8, 8, 321)
_PRIOR_SPREAD = 1.5
_OF_THE_OTHER_SORT = 0.1
"""What a review of a first answer says of further answers, and the other way round."""
_LATEST = 200
"""So many of a relation's reviews count. Older ones were of suggestions that are long gone."""


class Reviews(NamedTuple):
    """A row for each, oldest first.

    Attributes:
        was_blank: whether the suggestion would have been its query's first answer.
        logit: of its confidence at the time, before any review.
    """

    relation: np.ndarray
    was_blank: np.ndarray
    logit: np.ndarray
    is_accepted: np.ndarray

    def followed_by(self, later: "Reviews") -> "Reviews":
        whole = Reviews(*map(np.concatenate, zip(self, later, strict=True)))
        kept = np.sort(
            np.concatenate([np.zeros(0, int), *(rows[-_LATEST:] for rows in triples.groups(whole.relation))])
        )
        return Reviews(*(column[kept] for column in whole))

    def renumbered(self, relation: np.ndarray) -> "Reviews":
        """By the new number of each relation, which is −1 for one that is gone."""
        moved = self._replace(relation=relation[self.relation])
        return Reviews(*(column[moved.relation >= 0] for column in moved))

    def shifts(self, relations: np.ndarray, is_blank: np.ndarray) -> np.ndarray:
        """For each suggestion, the likeliest shift of its logit."""
        shifts = np.zeros(len(relations), np.float32)
        for relation in np.intersect1d(self.relation, relations) if len(self.relation) else ():
            own = self.relation == relation
            chance = logistic.probability(self.logit[own] + _SHIFTS[:, None])
            likelihood = np.log(np.where(self.is_accepted[own], chance, 1 - chance) + 1e-9)
            for blank in (False, True):
                summed = likelihood @ np.where(self.was_blank[own] == blank, 1, _OF_THE_OTHER_SORT)
                best = _SHIFTS[np.argmax(summed - (_SHIFTS / _PRIOR_SPREAD) ** 2 / 2)]
                shifts[(relations == relation) & (is_blank == blank)] = best
        return shifts


NO_REVIEWS = Reviews(np.zeros(0, np.int32), np.zeros(0, bool), np.zeros(0, np.float32), np.zeros(0, bool))

"""How incomplete each relation is, estimated from its blanks.

Suppose that every entity with some trait has the relation, and that facts are lost at a rate d. The holders' numbers
of answers then say how many entities lost all of theirs, so the blanks give d. A near-certain rule is a witness in the
same way. Where blanks may be normal, they give only an upper bound, and the rate is borrowed from the other relations.
"""

from typing import Any, NamedTuple

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.reranking.affinity import Affinities

BASES = ("given", "blanks", "rule", "borrowed", "assumed")
_GIVEN, _BLANKS, _RULE, _BORROWED, _ASSUMED = range(len(BASES))
ASSUMED_SHARE, _LEAST_BORROWED, _MOST_BORROWED = 0.1, 0.05, 0.5
_RATES = np.linspace(0, 0.9, 361)
_LEAST_COVERAGE = 0.3
"""A witness must speak for this share of a relation."""
_PRECISION = 0.1
"""An estimate counts if it is this near its upper bound, and is believed if it is this near the graph's."""
_LOW_QUANTILE = 0.15
"""Each estimate is also an upper bound, so the graph's is among the lowest."""
_STRAY_SHARE, _NEARLY_ALL = 0.005, 0.95
_FEW_BLANKS = 0.25
"""Up to this share, blanks are gaps even if the other relations have none."""


class Completeness(NamedTuple):
    """
    Attributes:
        rate: `[relations]`: at which facts are lost.
        further: `[roles]`: the facts that blanks lack beyond that, as when a batch of items has a column empty.
        basis: `[relations]`: what the estimate rests on, as a place in `BASES`.
    """

    rate: np.ndarray
    further: np.ndarray
    basis: np.ndarray

    @classmethod
    def given(cls, share: float, relations: int) -> "Completeness":
        return cls(
            np.full(relations, share, np.float32), np.zeros(2 * relations, np.float32), np.zeros(relations, "i1")
        )

    def missing_shares(self, facts: Facts) -> np.ndarray:
        """For each relation, the share of its true facts that the data lacks."""
        stated = facts.counts[: facts.relations]
        missing = stated * self.rate / (1 - self.rate) + self.further.reshape(2, -1).sum(0)
        return np.where(stated > 0, missing / np.maximum(stated + missing, 1), self.rate)


def estimate(facts: Facts, affinities: Affinities, judged_roles: np.ndarray) -> Completeness:
    """`judged_roles` has each relation's role with the fewer answers, whose blanks may be gaps."""
    role, is_kind, counts = affinities.answers_by_trait(4)
    by_trait, by_kind = _best_witnesses(role, counts, facts.holders), np.zeros((facts.roles, 5))
    is_kind &= _has_few_blanks(counts)
    np.add.at(by_kind, role[is_kind], counts[is_kind])
    by_rule = _best_witnesses(*_rule_counts(facts), facts.counts)

    # A rule with no exceptions was applied by a program, and a missing fact lacks both its forms. That tells nothing.
    entities = np.where(by_kind.any(1), by_kind.sum(1), np.count_nonzero(facts.degree))
    is_copied = (by_rule[:, 0] < _STRAY_SHARE * by_rule[:, 1]) & (facts.holders < _NEARLY_ALL * entities)
    rate, basis = _rates(by_trait, by_rule, is_copied[judged_roles])

    # Blanks often come together, which the best witness hides. So where the user has named kinds, those speak.
    counts = np.where(by_kind.any(1, keepdims=True), by_kind, by_trait)[judged_roles]
    by_chance = emptied(counts, (rate / (1 - rate))[:, None])[:, 0].clip(0)
    excess, further = counts[:, 0] - by_chance, np.zeros(facts.roles, np.float32)
    has_gaps = _has_few_blanks(counts) & (excess >= 1 + np.sqrt(by_chance))
    further[judged_roles] = has_gaps * excess * (facts.counts / np.maximum(facts.holders, 1))[judged_roles]
    return Completeness(rate.astype(np.float32), further, np.where(has_gaps, _BLANKS, basis).astype(np.int8))


def _rates(by_trait: np.ndarray, by_rule: np.ndarray, is_copied: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each relation's rate and basis, from the best of its four witnesses: a trait and a rule at either end."""
    witnesses, relations = np.concatenate([by_trait, by_rule]), len(is_copied)
    best = _rate(witnesses, _upper(witnesses[:, 0])).reshape(4, -1).argmin(0)
    witness = witnesses[best * relations + np.arange(relations)]
    own, bound = _rate(witness, witness[:, 0]), _rate(witness, _upper(witness[:, 0]))

    is_precise = (bound - own < _PRECISION) & (bound < _RATES[-1])
    level, fallback = ASSUMED_SHARE, _ASSUMED
    if is_precise.any():  # An entity with many answers is seldom emptied, so it tells little.
        low = np.quantile(own[is_precise], _LOW_QUANTILE, weights=witness[is_precise, 1], method="inverted_cdf")
        level, fallback = min(float(low), _MOST_BORROWED), _BORROWED
    is_believed = is_precise & (own <= level + _PRECISION) & ~is_copied
    borrowed = np.minimum(max(level, _LEAST_BORROWED), np.where(is_copied, 1, bound))
    return np.where(is_believed, own, borrowed), np.where(is_believed, np.where(best < 2, _BLANKS, _RULE), fallback)


def _has_few_blanks(counts: np.ndarray) -> np.ndarray:
    return counts[:, 0] <= _FEW_BLANKS * counts.sum(1)


def _upper(count: np.ndarray) -> np.ndarray:
    """About the highest mean that gives a Poisson count this low one time in eight."""
    return count + 1.3 * np.sqrt(count + 1) + 0.7


def _rate(counts: np.ndarray, blanks: np.ndarray) -> np.ndarray:
    """For each witness, the rate of loss that would empty so many."""
    expected = np.maximum.accumulate(emptied(counts, _RATES / (1 - _RATES)), axis=1)
    return _RATES.take(np.sum(expected < blanks[:, None], 1), mode="clip")


def _best_witnesses(role: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`[roles, 5]`: the counts of the witness that leaves the least room for loss, or zeros.

    Args:
        counts: for each witness of a `role`, its cases by their number of answers.
        sizes: by role, the number of cases that have it.
    """
    covers = counts[:, 1:].sum(1) >= _LEAST_COVERAGE * sizes[role]
    role, counts, found = role[covers], counts[covers], np.zeros((len(sizes), 5))
    # Where no rate could explain the blanks, the witness with the fewest is best.
    bound = _rate(counts, _upper(counts[:, 0])) + 0.002 * _upper(counts[:, 0]) / (counts.sum(1) + 2)
    best = triples.best_of_each(role, 1 / bound, 1)
    found[role[best]] = counts[best]
    return found


def emptied(histogram: np.ndarray, odds: Any) -> np.ndarray:
    """How many entities lost all their facts, if `histogram[..., s]` of them kept s and a fact is lost at these odds.

    It is the series n₁t − n₂t² + n₃t³ − …, with its tail taken as geometric, since the series itself may diverge.
    """
    one, two, three = (histogram[..., [size]] for size in (1, 2, 3))
    return one * odds - two * odds**2 / (1 + odds * three / np.maximum(two, 1e-9))


def _rule_counts(facts: Facts) -> tuple[np.ndarray, np.ndarray]:
    """For each two roles that link the same pairs: the first, and the other's links without it and with it.

    So a link is like an entity that should have one answer.
    """
    columns = facts.anchor.repeat(facts.sizes), facts.answer, facts.role.repeat(facts.sizes)
    anchor, answer, role = triples.sorted_columns(columns, (facts.entities, facts.entities, facts.roles))
    first = triples.run_starts(anchor, answer)
    sizes = np.diff(first, append=len(role))
    is_shared = (sizes > 1) & (anchor[first] != answer[first])
    pair, link = triples.spans(first[is_shared], sizes[is_shared])
    row, other = triples.spans(first[is_shared][pair], sizes[is_shared][pair])
    is_another = link[row] != other
    role, witness, together = triples.Sparse.summed(role[link[row[is_another]]], role[other[is_another]])
    return role, np.pad(np.stack([facts.counts[witness] - together, together], axis=1), ((0, 0), (0, 3)))

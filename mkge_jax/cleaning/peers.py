"""What other entities say about a triple, seen from one end: do those that are like the anchor have this answer?

A side is `int[n, 3]` as (anchor, role, answer). Every count leaves out the anchor, so the triple never counts for
itself.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mkge_jax.cleaning import traits
from mkge_jax.cleaning.tally import Tally, highest
from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs

_SUPPORTING = 0.15
"""A trait supports an answer that this share of its cases have."""
_CASE_BUCKETS = (2, 4, 12)
_COMPARED, _RARE = 6, 0.15


class Votes(NamedTuple):
    """A row for each trait of each side's anchor.

    Attributes:
        others: the trait's other bearers. Of those, `cases` have an answer in the role, and `hits` have this one.
    """

    side: np.ndarray
    trait: np.ndarray
    others: np.ndarray
    cases: np.ndarray
    hits: np.ndarray

    @property
    def supports(self) -> np.ndarray:
        return self.hits > _SUPPORTING * self.cases


class Quota(NamedTuple):
    """The anchor has `answers` other ones. Of the `cases` other anchors with so many or more, `hits` have more."""

    answers: np.ndarray
    cases: np.ndarray
    hits: np.ndarray

    @property
    def is_exceeded(self) -> np.ndarray:
        """Whether hardly any anchor has one more. Among the few hubs with very many answers, that says nothing."""
        is_telling = self.cases >= np.maximum(self.answers, 3)
        return (self.answers > 0) & is_telling & (self.hits <= _RARE * self.cases)


class Likeness(NamedTuple):
    """Cosines of the anchor's text, or its picture, if that is `present`.

    Attributes:
        to_peers: with the mean of the others that have the answer; `nearest` is the highest with one of a few of them.
        to_role: with the mean of the others that have any answer.
    """

    to_peers: np.ndarray
    to_role: np.ndarray
    nearest: np.ndarray
    present: np.ndarray


class Peers:
    """
    Args:
        spaces: unit vectors of the entities' text and pictures.
    """

    def __init__(self, facts: Facts, given: traits.Given, spaces: Mapping[str, Inputs]):
        self.facts, self.traits, self._spaces = facts, traits.Traits(facts, given), spaces
        ones, shape = np.ones(len(facts.role), np.float32), (facts.roles, facts.entities)
        self._holders = sparse.csr_array((ones, (facts.role, facts.anchor)), shape)
        self._by_role = _Cells(self._holders @ self.traits.matrix)
        self._centres = {name: self._holders @ space.values for name, space in spaces.items()}
        self._sizes = np.sort(facts.role.astype(np.int64) << 32 | facts.sizes)

    def _having_answer(self, sides: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """A row of the entities that have each distinct answer in its role, and each side's row."""
        facts = self.facts
        keys, row = triples.numbered(facts.key(sides[:, 2], facts.opposite(sides[:, 1])))
        place, holder = facts.answers(*triples.split(keys, facts.roles)).pairs()
        bounds = triples.bounds(place, len(keys))
        return sparse.csr_array((np.ones(len(place), np.float32), holder, bounds), (len(keys), facts.entities)), row

    def votes(self, sides: np.ndarray) -> Votes:
        (anchor, role, answer), known = sides.T, self.traits
        side, trait = known.of(anchor)
        is_own = (known.about[trait] == role[side]) & (
            (known.sort[trait] == traits.ROLE)
            | (known.sort[trait] == traits.FACT) & (known.value[trait] == answer[side])
        )
        side, trait = (own[~is_own & (known.bearers[trait] > 1)] for own in (side, trait))
        holders, row = self._having_answer(sides)
        hits = _Cells(holders @ known.matrix).at(row[side], trait) - self.facts.contains(anchor, role, answer)[side]
        cases = self._by_role.at(role[side], trait) - (self.facts.answers(anchor, role).count > 0)[side]
        return Votes(side, trait, known.bearers[trait] - 1, cases, hits)

    def quota(self, sides: np.ndarray) -> Quota:
        anchor, role, answer = sides.T
        own, is_stated = self.facts.answers(anchor, role).count, self.facts.contains(anchor, role, answer)
        answers, start = own - is_stated, role.astype(np.int64) << 32

        def with_at_least(count: np.ndarray) -> np.ndarray:
            return (
                self._sizes.searchsorted(start + (1 << 32)) - self._sizes.searchsorted(start + count) - (own >= count)
            )

        return Quota(answers, with_at_least(np.maximum(answers, 1)), with_at_least(np.maximum(answers, 1) + 1))

    def likeness(self, sides: np.ndarray) -> dict[str, Likeness]:
        (anchor, role, answer), facts, found = sides.T, self.facts, {}
        holders, row = self._having_answer(sides)
        side, _, peer = facts.answers(answer, facts.opposite(role)).spread(_COMPARED + 1)
        side, peer = (own[peer != anchor[side]] for own in (side, peer))
        is_stated, is_holder = facts.contains(anchor, role, answer), facts.answers(anchor, role).count > 0
        for name, (vectors, present) in self._spaces.items():
            own = vectors[anchor]
            totals = (
                (holders @ vectors)[row] - own * is_stated[:, None],
                self._centres[name][role] - own * is_holder[:, None],
            )
            to_peers, to_role = (np.vecdot(own, t) / np.maximum(np.sqrt(np.vecdot(t, t)), 0.01) for t in totals)
            nearest = highest(side, np.vecdot(own[side], vectors[peer]), len(sides))
            found[name] = Likeness(to_peers, to_role, nearest, present[anchor])
        return found


class _Cells:
    def __init__(self, matrix: sparse.csr_array):
        matrix.sort_indices()
        self._matrix = matrix

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._matrix[rows, columns] if len(rows) else np.zeros(0, np.float32)


class UsualVotes:
    """How often each family of traits supports the facts of each role, in a sample of them."""

    def __init__(self, peers: Peers, sample: np.ndarray):
        votes = peers.votes(sample)
        keys = self._keys(peers, sample, votes)
        self._all, self._supporting = Tally(keys[votes.cases > 0]), Tally(keys[votes.supports])

    @staticmethod
    def _keys(peers: Peers, sides: np.ndarray, votes: Votes) -> np.ndarray:
        family = sides[votes.side, 1].astype(np.int64) * peers.traits.families + peers.traits.family[votes.trait]
        return family * (len(_CASE_BUCKETS) + 1) + np.digitize(votes.cases, _CASE_BUCKETS)

    def reliability(self, peers: Peers, sides: np.ndarray, votes: Votes, is_sampled: np.ndarray) -> np.ndarray:
        """For each vote, the share of such votes on other facts that support those."""
        keys, own = self._keys(peers, sides, votes), is_sampled[votes.side]
        supporting = np.maximum(self._supporting.of(keys) - own * votes.supports, 0)
        return (votes.cases > 0) * supporting / (np.maximum(self._all.of(keys) - own, supporting) + 2)

    def features(self, peers: Peers, sides: np.ndarray, is_sampled: np.ndarray) -> list[np.ndarray]:
        facts, votes, quota, count = peers.facts, peers.votes(sides), peers.quota(sides), len(sides)
        (anchor, role, answer), (side, trait, others, cases, hits) = sides.T, votes
        is_stated, sort = facts.contains(anchor, role, answer), peers.traits.sort[trait]
        holders = facts.holders[role] - (facts.answers(anchor, role).count > 0)
        usual = ((facts.answers(answer, facts.opposite(role)).count - is_stated + 0.3) / (holders + 1)).astype(
            np.float32
        )
        reliability = self.reliability(peers, sides, votes, is_sampled).astype(np.float32)

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(side, values, count)

        def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return total(values * weights) / (total(weights) + 0.1)

        confidence, lift = hits / (cases + 1.5), np.log((hits + 0.3) / (cases * usual[side] + 0.3))
        surprise = -np.log1p(-reliability) * ~votes.supports
        fit = np.log((cases + 0.5) / (others * (holders / facts.entities)[side] + 0.5))
        is_broad, is_fact = (sort == traits.ROLE) | (sort == traits.KIND), sort == traits.FACT
        features = [
            np.log(usual),
            np.log1p(holders),
            np.log1p(facts.degree[anchor] - is_stated),
            np.log1p(quota.answers),
            quota.answers == 0,
            np.log((quota.hits + 0.5) / (quota.cases + 1)),
            np.log((quota.hits + 0.5) / (quota.cases + 1)) * (quota.answers > 0),
            highest(side, surprise, count),
            np.log1p(total(surprise)),
            highest(side, reliability * votes.supports, count),
            mean(lift, reliability**2),
            np.log(mean(confidence, reliability**2) + 0.003),
            highest(side, -fit * (sort == traits.KIND), count),
        ]
        for is_wanted in (is_fact, is_broad, ~is_fact & ~is_broad):
            is_cast = is_wanted & (cases > 0)
            features += [
                np.log1p(total(is_cast)),
                mean(hits > 0, is_cast),
                np.sqrt(highest(side, confidence * is_cast, count)),
                np.log(mean(confidence, is_cast / np.sqrt(others)) + 0.003),
                mean(lift, is_cast),
                highest(side, lift * is_cast, count),
                highest(side, -lift * is_cast, count),
                mean(fit, is_wanted),
                highest(side, -fit * is_wanted, count),
            ]
        return features + [own for likeness in peers.likeness(sides).values() for own in likeness]

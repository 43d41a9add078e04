"""Differences between the numbers of a triple's two ends, such as a film's year less its director's year of birth.

Beside its own numbers, an entity has the mean of its neighbours', which tells where a person is or when a band played.
"""

from typing import NamedTuple

import numpy as np

from mkge_jax.graph import sums, triples
from mkge_jax.graph.facts import Facts

PAIRS = 10
_TRIED_OWN, _TRIED_AROUND = 24, 36
_SAMPLE, _LEAST_TRIPLES, _LEAST_GAIN = 1000, 8, 0.1


def _around(facts: Facts, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[entities, attributes]` each: the sum of the neighbours' values, and how many have one."""
    if not numbers.size:
        return numbers, numbers
    pairs = np.sort(np.repeat(facts.anchor, facts.sizes).astype(np.int64) * facts.entities + facts.answer)
    entity, neighbour = triples.split(pairs[triples.run_starts(pairs)], facts.entities)
    table = np.hstack([np.nan_to_num(numbers), np.isfinite(numbers)], dtype=np.float64)
    totals, counts = np.hsplit(sums.by_owner(table, entity, neighbour, np.ones(len(entity)), facts.entities), 2)
    return totals, counts


def _with_means(own: np.ndarray, totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.hstack([own, np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)], dtype=np.float32)


def with_neighbours(facts: Facts, numbers: np.ndarray) -> np.ndarray:
    """`[entities, 2 · attributes]`: each entity's own values, and then the means of its neighbours'."""
    return _with_means(numbers, *_around(facts, numbers))


class Differences(NamedTuple):
    """For each relation, the `PAIRS` pairs of attributes whose difference best tells its triples from shuffled ones.

    Attributes:
        attributes: `[relations, PAIRS, 2]`: the head's and the tail's, or -1 where there are fewer pairs.
        usual: `[relations, PAIRS, 2]`: the centre and the spread of tail less head, among its triples.
        chance: the same among shuffled triples.
    """

    attributes: np.ndarray
    usual: np.ndarray
    chance: np.ndarray

    @classmethod
    def of(cls, facts: Facts, numbers: np.ndarray) -> "Differences":
        """`numbers` is `[entities, attributes]`, with NaN for a missing value."""
        shape, rng = (facts.relations, PAIRS, 2), np.random.default_rng(0)
        found = cls(np.full(shape, -1, np.int32), np.ones(shape, np.float32), np.ones(shape, np.float32))
        shuffled, (totals, counts) = rng.permutation(facts.triples), _around(facts, numbers)

        def apart(entities: np.ndarray, partners: np.ndarray) -> np.ndarray:
            """As `with_neighbours` would give them if these triples were hidden."""
            theirs = numbers[partners]
            return _with_means(
                numbers[entities], totals[entities] - np.nan_to_num(theirs), counts[entities] - np.isfinite(theirs)
            )

        for rows in triples.groups(shuffled[:, 1]):
            head, relation, tail = shuffled[rows[:_SAMPLE]].T
            for place, pair in enumerate(_telling_pairs(apart(head, tail), apart(tail, head), rng)[:PAIRS]):
                for table, value in zip(found, pair, strict=True):
                    table[relation[0], place] = value
        return found

    def odds(self, numbers: np.ndarray, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """`[..., PAIRS]`: each difference's log odds for the triple, or 0. `numbers` are `with_neighbours`."""
        attributes = self.attributes[relations]
        gaps = numbers[tails[..., None], attributes[..., 1]] - numbers[heads[..., None], attributes[..., 0]]
        odds = _log_density(gaps, self.usual[relations]) - _log_density(gaps, self.chance[relations])
        return np.where((attributes[..., 0] >= 0) & np.isfinite(odds), odds, 0)


def _telling_pairs(heads: np.ndarray, tails: np.ndarray, rng: np.random.Generator) -> list[tuple]:
    """The best first, each as (attributes, usual, chance)."""
    both = np.isfinite(heads).T.astype(np.float32) @ np.isfinite(tails).astype(np.float32)
    own = len(both) // 2
    first_end, second_end = np.indices(both.shape)
    is_own = (first_end < own) & (second_end < own)
    is_alike = ~is_own & (first_end % own == second_end % own)
    commonest = np.concatenate(
        [
            triples.top(np.where(kept, both, -np.inf).ravel(), count)
            for kept, count in ((is_own, _TRIED_OWN), (is_alike, _TRIED_AROUND))
        ]
    )
    scored = []
    for pair in zip(*np.unravel_index(commonest[both.flat[commonest] >= _LEAST_TRIPLES], both.shape), strict=True):
        first, second = heads[:, pair[0]], tails[:, pair[1]]
        rows = np.flatnonzero(np.isfinite(first) & np.isfinite(second))
        gaps, by_chance = second[rows] - first[rows], rng.permutation(second[rows]) - first[rows]
        chance = _centre_and_spread(by_chance, 1e-9)
        usual = _centre_and_spread(gaps, chance[1] / 50)
        gain = np.mean(_log_density(gaps, usual) - _log_density(gaps, chance))
        if gain > _LEAST_GAIN + 3 / len(rows):
            scored.append((-gain * len(rows), pair, usual, chance))
    return [entry[1:] for entry in sorted(scored, key=lambda entry: entry[0])]


def _centre_and_spread(values: np.ndarray, least: float) -> np.ndarray:
    centre = np.median(values)
    return np.array([centre, max(np.quantile(np.abs(values - centre), 0.6), least)])


def _log_density(values: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Student's t with 3 degrees of freedom, less a constant. Its heavy tails forgive a wrong number."""
    distance = np.minimum(np.abs(values - shape[..., 0]) / shape[..., 1].astype(np.float64), 1e6)
    return -np.log(shape[..., 1]) - 2 * np.log1p(distance**2 / 3)

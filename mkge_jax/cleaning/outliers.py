"""Numbers that are far from those of the entities most like their own."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mkge_jax.cleaning import traits
from mkge_jax.cleaning.traits import Traits
from mkge_jax.graph import triples
from mkge_jax.graph.graph import Attributes

_FEWEST_VALUES, _FEWEST_PEERS, _GROUPS, _PSEUDO_PEERS = 10, 4, 3, 2
_WRONG_AND_FAR = 0.004
"""The share of all values that is taken to be so."""
_THINNEST_TAIL, _LEAST_DOUBT = 4.0, 0.1


class Outlier(NamedTuple):
    """
    Attributes:
        row: in the graph's `Attributes`.
        trait: that of the entities which are its like, or -1 for all that have the attribute.
        peers: their values.
        instead: the value with its decimal point moved, if that is usual among them.
    """

    row: int
    log_odds: float
    trait: int
    peers: np.ndarray
    instead: float | None


def of(given: Attributes, known: Traits) -> Iterator[Outlier]:
    for rows in triples.groups(given.attribute):
        if len(rows) >= _FEWEST_VALUES and np.ptp(given.value[rows]):
            yield from _of_attribute(rows, given.entity[rows], given.value[rows], known)


def _scale_for(values: np.ndarray) -> float | None:
    """Amounts differ by factors, and are compared as `arcsinh(value / scale)`. Years and latitudes have no scale."""
    low, high = np.quantile(values, [0.1, 0.9])
    is_amount = low >= 0 and high > 1.5 * low
    return np.quantile(values[values > 0], 0.1) / (10 if low else 1) if is_amount else None


def _medians(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the median of the others in its group. `group` ascends."""
    order, starts = np.lexsort((values, group)), triples.run_starts(group)
    sizes = np.diff(starts, append=len(group))
    start, others, place = starts.repeat(sizes), (sizes - 1).repeat(sizes), triples.place_in_run(group)
    middles = [values[order][start + middle + (middle >= place)] for middle in ((others - 1) // 2, others // 2)]
    result = np.empty(len(values))
    result[order] = np.mean(middles, axis=0)
    return result


def _of_attribute(rows: np.ndarray, entities: np.ndarray, values: np.ndarray, known: Traits) -> Iterator[Outlier]:
    scale = _scale_for(values)

    def transformed(numbers: np.ndarray) -> np.ndarray:
        return np.arcsinh(numbers / scale) if scale else numbers

    owner, trait = known.of(entities)
    owner, trait = (own[known.sort[trait] != traits.RANGE] for own in (owner, trait))
    owner, trait = np.append(owner, np.arange(len(rows))), np.append(trait, np.full(len(rows), -1))
    order = trait.argsort(kind="stable")
    order = order[np.bincount(trait + 1)[trait[order] + 1] > _FEWEST_PEERS]
    owner, trait, points = owner[order], trait[order], transformed(values)
    centre, peers = _medians(trait, points[owner]), np.bincount(trait + 1)[trait + 1] - 1
    distance = np.abs(points[owner] - centre)
    # Where most values are equal, their distance is 0. The steps between the others then give the unit.
    step = np.quantile(np.diff(triples.numbered(points)[0]), 0.25, method="lower")
    overall = max(np.median(distance[trait < 0]), step)
    spread = np.maximum(_medians(trait, distance), step / 2)
    spread = (peers * spread + _PSEUDO_PEERS * overall) / (peers + _PSEUDO_PEERS)
    spread *= 1 + 2 / np.sqrt(peers)  # A small group may be tight by luck.

    # Its like are its tightest groups. It must be far from most of those.
    tightest = np.lexsort((spread, owner))
    tightest = tightest[triples.place_in_run(owner[tightest]) < _GROUPS]
    weight = spread[tightest] ** -4.0
    far = np.bincount(owner[tightest], weight * (distance / spread)[tightest]) / np.bincount(owner[tightest], weight)
    # The tail of these distances is continued as a power law, so a wide one, as of populations, surprises less.
    usual, high = np.maximum(np.quantile(far, [0.7, 0.9]), [1.0, 2.0])
    power = min(1.4 * np.log(3) / max(np.log(high / usual), 1e-9), _THINNEST_TAIL)
    log_odds = np.log(_WRONG_AND_FAR / 0.1) + power * np.log(np.maximum(far, 1e-9) / high)

    best = tightest[triples.run_starts(owner[tightest])]
    for place in np.flatnonzero(log_odds > np.log(_LEAST_DOUBT)).tolist():
        cell = best[place]
        members = owner[slice(*trait.searchsorted([trait[cell], trait[cell] + 1]))]
        moved = values[place] * 10.0 ** np.array([-3, -2, -1, 1, 2, 3])
        gaps = np.abs(transformed(moved) - centre[cell]) / spread[cell]
        instead = float(moved[gaps.argmin()]) if scale and gaps.min() < 3 and np.sort(gaps)[1] > 6 else None
        yield Outlier(int(rows[place]), log_odds[place], int(trait[cell]), values[members[members != place]], instead)

"""Set operations on arrays of ids, without Python loops."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax.errors import UserError


def keys(*arrays: np.ndarray, sizes: Sequence[int] = ()) -> list[np.ndarray]:
    """One `int64` for each row of each array, equal exactly where the rows are. `sizes` may bound the columns."""
    sizes = sizes or [int(size) + 1 for size in np.max([a.max(0, initial=0) for a in arrays], axis=0)]
    return [_packed(tuple(array.T), sizes) for array in arrays]


def _packed(columns: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray:
    if math.prod(map(int, sizes)) >= 2**63:
        raise UserError("The graph is too large: entities² × relations must stay below 2⁶³.")
    return np.asarray(np.ravel_multi_index(tuple(columns), sizes))


def sorted_columns(columns: Sequence[np.ndarray], sizes: Sequence[int]) -> list[np.ndarray]:
    """The columns as `int32`, in the order of the first, then of the second, and so on. `sizes` bound them."""
    packed, result = _packed(columns, sizes), []
    packed.sort()
    for size in reversed(sizes):
        packed, column = split(packed, size)
        result.append(column.astype(np.int32))
    return result[::-1]


def bounds(owner: np.ndarray, owners: int) -> np.ndarray:
    """For an ascending array, where each value from 0 to `owners` begins."""
    return np.concatenate([[0], np.bincount(owner, minlength=owners).cumsum()])


def split(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.divmod`, which for many integers is several times slower than this."""
    quotient = keys // size
    remainder = quotient * size
    return quotient, np.subtract(keys, remainder, out=remainder)


def contains(rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`bool[len(wanted)]`: whether each wanted row is among `rows`."""
    have, want = keys(rows, wanted)
    have.sort()
    return np.searchsorted(have, want, side="right") > np.searchsorted(have, want)


def distinct(rows: np.ndarray) -> np.ndarray:
    """The rows without repeats, in their first order."""
    return rows[np.sort(np.unique(keys(rows)[0], return_index=True)[1])]


def spans(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For ranges given by start and length, each member's range number and its position."""
    owner = np.arange(len(counts)).repeat(counts)
    positions = (starts - (counts.cumsum() - counts))[owner]
    positions += np.arange(len(owner))
    return owner, positions


def groups(labels: np.ndarray) -> list[np.ndarray]:
    """For each value in `labels`, from the lowest, the places that hold it."""
    if len(labels) == 1:  # One question alone meets this many times.
        return [np.zeros(1, np.intp)]
    order = labels.argsort(kind="stable")
    bounds = [*run_starts(labels[order]).tolist(), len(order)]
    return [order[start:stop] for start, stop in itertools.pairwise(bounds)]


def by_role(triples: np.ndarray, relations: int) -> np.ndarray:
    """Each triple from both ends, as (anchor, role, answer): all tail queries, and then all head queries.

    A role is a relation in one direction. Asking for a tail it is the relation's number, and asking for a head it is
    that plus `relations`.
    """
    return np.concatenate([triples, triples[:, ::-1] + np.array([0, relations, 0], triples.dtype)])


class Queries(NamedTuple):
    """`[queries]` each. `by_role` explains roles."""

    anchors: np.ndarray
    roles: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "Queries":
        return Queries(self.anchors[rows], self.roles[rows])


class Sparse(NamedTuple):
    """Values for a few pairs of a query and an entity, in that order and each pair once. All other pairs have 0."""

    query: np.ndarray
    entity: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, parts: Iterable[Sequence[np.ndarray]], combine: np.ufunc) -> "Sparse":
        """From parts of (query, entity, value), in which a pair may repeat."""
        nothing = np.zeros(0, int), np.zeros(0, np.int32), np.zeros(0, np.float32)
        query, entity, value = map(np.concatenate, zip(nothing, *parts, strict=True))
        order, cells = ordering(query.astype(np.int64) * (int(entity.max(initial=0)) + 1) + entity)
        first = run_starts(cells)
        return cls(query[order[first]], entity[order[first]], combine.reduceat(value[order], first))

    @classmethod
    def summed(cls, query: np.ndarray, entity: np.ndarray, value: np.ndarray | None = None) -> "Sparse":
        """The sum of each pair's values, or without any its number of rows."""
        if value is not None:
            return cls.of([(query, entity, value)], np.add)
        cells = np.sort(query.astype(np.int64) << 32 | entity)
        first = run_starts(cells)
        counts = np.diff(first, append=len(cells)).astype(np.float32)
        return cls(cells[first] >> 32, cells[first].astype(np.int32), counts)

    def at(self, query: np.ndarray, entity: np.ndarray) -> np.ndarray:
        """For arrays that broadcast together."""
        cells = self.query.astype(np.int64) << 32 | self.entity
        place, is_there = find(cells, query.astype(np.int64) << 32 | entity)
        return np.where(is_there, np.append(self.value, self.value.dtype.type(0))[place], 0)


@dataclasses.dataclass(frozen=True)
class Answers:
    """The known values of one column for each query, ascending: `values[start : start + count]`."""

    values: np.ndarray
    start: np.ndarray
    count: np.ndarray

    def select(self, queries: np.ndarray | slice) -> "Answers":
        return Answers(self.values, self.start[queries], self.count[queries])

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Every (query number, answer), ordered by query."""
        query, position = spans(self.start, self.count)
        return query, self.values[position]

    def spread(self, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of each query's answers, `most` at most and evenly spread, as (flat query number, place, answer)."""
        start, count = self.start.ravel(), self.count.ravel()
        taken = np.minimum(count, most)
        query, place = spans(np.zeros(len(taken), int), taken)
        return query, place, self.values[start[query] + place * count[query] // taken[query]]


def answers(known: np.ndarray, queries: np.ndarray, column: int) -> Answers:
    """Looks up what `known` holds in `column` for the other two columns of each query."""
    given = [c for c in range(3) if c != column]
    is_asked = np.bincount(queries[:, given[0]], minlength=known[:, given[0]].max(initial=0) + 1) > 0
    known = known[is_asked[known[:, given[0]]]]
    have, want = keys(known[:, given], queries[:, given])
    size = int(known[:, column].max(initial=0)) + 1
    # Sorting is several times faster here than `np.isin` and `np.unique`, which hash.
    facts = np.sort(have * size + known[:, column])
    have, values = np.divmod(facts[np.diff(facts, prepend=-1) > 0], size)
    start = np.searchsorted(have, want)
    return Answers(values.astype(np.int32), start, np.searchsorted(have, want, side="right") - start)


def occurring(triples: np.ndarray, entities: int) -> np.ndarray:
    """`bool[entities]`: whether the entity is the head or tail of any of `triples`."""
    return np.bincount(triples[:, ::2].ravel(), minlength=entities) > 0


def reversed_in(train: np.ndarray, triples: np.ndarray) -> np.ndarray:
    """Whether `train` links each triple's tail to its head, by any relation."""
    return contains(train[:, [0, 2]], triples[:, [2, 0]])


def fan_out(triples: np.ndarray, relations: int) -> tuple[np.ndarray, np.ndarray]:
    """Mean tails per head and mean heads per tail, for each relation."""

    def count(rows: np.ndarray) -> np.ndarray:
        return np.maximum(np.bincount(rows[:, 1], minlength=relations), 1)

    facts = count(triples)
    return facts / count(distinct(triples[:, [0, 1]])), facts / count(distinct(triples[:, [2, 1]]))


def ordering(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of `int64` keys from 0 up, and the keys in it.

    Where there is room, the places ride in the low bits, since a sort is several times faster than an `argsort`.
    """
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = keys.argsort(kind="stable")
        return order, keys[order]
    packed = keys << bits | np.arange(len(keys))
    packed.sort()
    return packed & (1 << bits) - 1, packed >> bits


def best_first(owner: np.ndarray, priority: np.ndarray) -> np.ndarray:
    """The order by owner and then by falling priority, with ties in their present order.

    Positive floats order like their bits, and the leading 20 of those are enough.
    """
    falling = 2**20 - 1 - (priority.astype(np.float32).view(np.int32) >> 11)
    return ordering(owner.astype(np.int64) << 20 | falling)[0]


def best_of_each(owner: np.ndarray, priority: np.ndarray, most: int) -> np.ndarray:
    """The start of each owner's part of `best_first`."""
    order = best_first(owner, priority)
    return order[place_in_run(owner[order]) < most]


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """Where each run of equal values, or of equal rows of several columns, begins."""
    is_start = np.zeros(len(columns[0]), bool)
    is_start[:1] = True
    for values in columns:
        is_start[1:] |= values[1:] != values[:-1]
    return is_start.nonzero()[0]


def find(ascending: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of each wanted value, and whether it is there. The place of an absent one is some valid place, or 0."""
    if not len(ascending):
        return np.zeros(wanted.shape, np.intp), np.zeros(wanted.shape, bool)
    places = np.minimum(ascending.searchsorted(wanted), len(ascending) - 1)
    return places, ascending[places] == wanted


def place_in_run(owner: np.ndarray) -> np.ndarray:
    """For equal values that stand together, 0, 1, 2 and so on within each run."""
    starts, offsets = run_starts(owner), np.zeros(len(owner), np.intp)
    offsets[starts] = starts
    return np.arange(len(owner)) - np.maximum.accumulate(offsets)


def numbered(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and the place of each value among them. Sorting is faster here than `np.unique`."""
    ascending = np.sort(values)
    unique = ascending[run_starts(ascending)]
    return unique, unique.searchsorted(values)


def top(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest scores above −∞, best first, with ties in order of place."""
    least = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    places = np.flatnonzero((scores >= least) & (scores > -np.inf))
    return places[np.argsort(-scores[places], kind="stable")[:count]]

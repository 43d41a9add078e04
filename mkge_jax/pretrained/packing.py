"""Texts packed side by side in rows of one length, so that few shapes are compiled and little is padding."""

import bisect
import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np


class Packed(NamedTuple):
    """Three arrays `int32[rows, length]`.

    Attributes:
        tokens: the token ids.
        positions: each token's place in its own text.
        slots: which of its row's texts each token belongs to, from 0, or -1 for padding.
    """

    tokens: np.ndarray
    positions: np.ndarray
    slots: np.ndarray


def row_length(size: int) -> int:
    """The length of the rows for a text of `size` tokens: 64, 256, 1,024 and so on."""
    length = 64
    while length < size:
        length *= 4
    return length


def slot_count(length: int) -> int:
    """The most texts that a row of this length may hold."""
    return max(length // 3, 1)


def rows(sizes: Mapping[int, int], length: int) -> Iterator[list[int]]:
    """The keys of `sizes`, grouped into rows. A row takes the longest text that still fits, until none does."""
    waiting = collections.defaultdict(list)
    for text, size in sizes.items():
        waiting[size].append(text)
    available = sorted(waiting)
    while available:
        row, room = list[int](), length
        while len(row) < slot_count(length) and (fitting := bisect.bisect_right(available, room)):
            size = available[fitting - 1]
            row.append(waiting[size].pop())
            room -= size
            if not waiting[size]:
                available.remove(size)
        yield row


def pack(texts: Sequence[Sequence[Sequence[int]]], length: int) -> Packed:
    """The arrays for rows of texts, each text a list of token ids."""
    shape = (len(texts), length)
    packed = Packed(np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.full(shape, -1, np.int32))
    for row, own in enumerate(texts):
        start = 0
        for slot, ids in enumerate(own):
            span = row, slice(start, start + len(ids))
            packed.tokens[span], packed.positions[span], packed.slots[span] = ids, np.arange(len(ids)), slot
            start += len(ids)
    return packed

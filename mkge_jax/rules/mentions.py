"""Links that text makes between entities: one's name in another's name or description.

A link between two trained entities never depends on any other entity, so adding entities to a model,
or to the valid and test splits, changes nothing between those it had.
"""

import array
import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mkge_jax.graph import words

SAME_NAME, ENDS_IN_NAME, SAME_STEM, MENTION = 0, 1, 2, 3
SORTS = MENTION + 6
"""A mention is early, later or late in the description, and ends its phrase or not."""

MAX_PER_ENTITY = 100
"""Trained entities that one entity may refer to, and as many others. Names come first, then the description."""
_MAX_BEARERS = 40
"""A name or stem that more entities share says too little to be worth its links."""
_LONGEST_NAME, _WORDS_READ, _STEM = 5, 48, 5

_Phrase = tuple[str, ...]


@functools.lru_cache(maxsize=2**17)
def _singular(word: str) -> str:
    is_plural = len(word) > 3 and word.endswith("s") and not word.endswith("ss") and word not in words.STOP_WORDS
    return word[:-1] if is_plural else word


def _phrase(text: str) -> _Phrase:
    return tuple(map(_singular, words.split(text)))


class _Index:
    """The entities that bear each key: the trained ones, and then the others."""

    def __init__(self, keys: Sequence[set], trained: np.ndarray):
        trained_bearers: dict[Any, list[int]] = collections.defaultdict(list)
        other_bearers: dict[Any, list[int]] = collections.defaultdict(list)
        for entity, (own, is_trained) in enumerate(zip(keys, trained.tolist(), strict=True)):
            for key in own:
                (trained_bearers if is_trained else other_bearers)[key].append(entity)
        self.bearers = {key: own for key, own in trained_bearers.items() if len(own) <= _MAX_BEARERS}
        self.trained_keys = set(self.bearers)
        for key, others in other_bearers.items():
            if len(others) <= _MAX_BEARERS:
                self.bearers[key] = self.bearers.get(key, []) + others

    def __getitem__(self, key: object) -> list[int]:
        return self.bearers.get(key, [])


def of(names: Sequence[str], descriptions: Sequence[str], trained: np.ndarray, first_new: int = 0) -> np.ndarray:
    """`int32[n, 3]` as (entity, sort, the entity that it refers to), with the first sort found for a pair.

    Args:
        first_new: only the mentions by or of the entities from this one on are wanted.
    """
    aliases = [
        {alias for alias in map(_phrase, name.split(",")) if not words.STOP_WORDS.issuperset(alias)} for name in names
    ]
    stems = [{alias[0][:_STEM] for alias in own if len(alias) == 1 and len(alias[0]) >= _STEM - 1} for own in aliases]
    by_name, by_stem = _Index(aliases, trained), _Index(stems, trained)
    beginnings = {name[:end] for name in by_name.bearers for end in range(1, len(name) + 1)}
    new_stems = {alias[0][:_STEM] for own in aliases[first_new:] for alias in own}
    is_trained, found = trained.tolist(), array.array("i")
    for entity, description in enumerate(descriptions):
        description = description[: 40 * _WORDS_READ]
        if entity < first_new and not _may_mention(f"{names[entity]} {description}", new_stems):
            continue
        references = [
            *((SAME_NAME, by_name[alias]) for alias in sorted(aliases[entity])),
            *((ENDS_IN_NAME, by_name[alias[i:]]) for alias in sorted(aliases[entity]) for i in range(1, len(alias))),
            *_in_text(_phrase(description)[:_WORDS_READ], by_name, beginnings),
            *((SAME_STEM, by_stem[stem]) for stem in sorted(stems[entity])),
        ]
        seen, room = {entity}, {True: MAX_PER_ENTITY, False: MAX_PER_ENTITY}
        for sort, others in references:
            for other in others:
                if other not in seen and room[is_trained[other]]:
                    seen.add(other)
                    room[is_trained[other]] -= 1
                    found.extend((entity, sort, other))
    mentioned = np.array(found, np.int32).reshape(-1, 3)
    return mentioned[mentioned[:, ::2].max(1) >= first_new]


def _may_mention(text: str, stems: set[str]) -> bool:
    """A quick test that spares most texts the full reading, where only a few entities are new."""
    if len(stems) > 64:
        return True
    folded = words.folded(text)
    return any(stem in folded for stem in stems)


def _in_text(text: _Phrase, index: _Index, beginnings: set[_Phrase]) -> Iterator[tuple[int, list[int]]]:
    """At each word, the longest trained name that starts there, and any other name at least as long."""
    earlier = 0
    for start in range(len(text)):
        longest = start
        while longest < min(start + _LONGEST_NAME, len(text)) and text[start : longest + 1] in beginnings:
            longest += 1
        for end in range(longest, start, -1):
            if bearers := index[text[start:end]]:
                ends_phrase = end == len(text) or text[end] in words.STOP_WORDS
                yield MENTION + 2 * min(earlier // 2, 2) + ends_phrase, bearers
                if text[start:end] in index.trained_keys:
                    earlier += 1
                    break

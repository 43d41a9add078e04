"""Links that text makes between entities: one's name in another's name or description.

A link between two trained entities never depends on any other entity, so adding entities to a model,
or to the valid and test splits, changes nothing between those it had.
"""

import array
import collections
import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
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
_FEW_STEMS = 64

_Phrase = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class _Bearers:
    """The entities that bear each key. Tables are never changed, so a larger index shares their lists."""

    trained: dict[Any, list[int]] = dataclasses.field(default_factory=dict)
    others: dict[Any, list[int]] = dataclasses.field(default_factory=dict)

    def with_more(self, keys: Sequence[set], trained: Sequence[bool], first: int) -> "_Bearers":
        more: list[dict[Any, list[int]]] = [collections.defaultdict(list), collections.defaultdict(list)]
        for entity, (of_entity, is_trained) in enumerate(zip(keys, trained, strict=True), first):
            for key in of_entity:
                more[not is_trained][key].append(entity)
        pairs = zip((self.trained, self.others), more, strict=True)
        return _Bearers(*(old | {key: old.get(key, []) + ids for key, ids in new.items()} for old, new in pairs))

    def has_trained(self, key: object) -> bool:
        return 0 < len(self.trained.get(key, ())) <= _MAX_BEARERS

    def __getitem__(self, key: object) -> list[int]:
        """The trained ones, and then the others."""
        trained, others = self.trained.get(key, []), self.others.get(key, [])
        return (trained if len(trained) <= _MAX_BEARERS else []) + (others if len(others) <= _MAX_BEARERS else [])


def _stems(aliases: Sequence[_Phrase]) -> set[str]:
    return {alias[0][:_STEM] for alias in aliases if len(alias) == 1 and len(alias[0]) >= _STEM - 1}


@dataclasses.dataclass(frozen=True, eq=False)
class Texts:
    """The entities' names and descriptions, indexed. Make one with `Texts().with_more(...)`.

    Attributes:
        beginnings: of all names.
    """

    names: Sequence[str] = ()
    descriptions: Sequence[str] = ()
    trained: Sequence[bool] = ()
    aliases: Sequence[list[_Phrase]] = ()
    by_name: _Bearers = _Bearers()
    by_stem: _Bearers = _Bearers()
    beginnings: frozenset[_Phrase] = frozenset()

    def with_more(self, names: Sequence[str], descriptions: Sequence[str], trained: np.ndarray) -> "Texts":
        aliases = [
            sorted({alias for alias in map(words.phrase, name.split(",")) if not words.STOP_WORDS.issuperset(alias)})
            if name
            else []
            for name in names
        ]
        first, is_trained = len(self.names), trained.tolist()
        return Texts(
            [*self.names, *names],
            [*self.descriptions, *(description[: 40 * _WORDS_READ] for description in descriptions)],
            [*self.trained, *is_trained],
            [*self.aliases, *aliases],
            self.by_name.with_more([*map(set, aliases)], is_trained, first),
            self.by_stem.with_more([*map(_stems, aliases)], is_trained, first),
            self.beginnings
            | {alias[:end] for listed in aliases for alias in listed for end in range(1, len(alias) + 1)},
        )

    def mentions(self, entities: Iterable[int]) -> np.ndarray:
        """`int32[n, 3]` as (entity, sort, the entity that it refers to), with the first sort found for a pair."""
        found, by_name = array.array("i"), self.by_name
        for entity in entities:
            aliases, description = self.aliases[entity], self.descriptions[entity]
            if not aliases and not description:
                continue
            references = [
                *((SAME_NAME, by_name[alias]) for alias in aliases),
                *((ENDS_IN_NAME, by_name[alias[i:]]) for alias in aliases for i in range(1, len(alias))),
                *_in_text(words.phrase(description)[:_WORDS_READ], by_name, self.beginnings),
                *((SAME_STEM, self.by_stem[stem]) for stem in sorted(_stems(aliases))),
            ]
            seen, room = {entity}, {True: MAX_PER_ENTITY, False: MAX_PER_ENTITY}
            for sort, others in references:
                for other in others:
                    if other not in seen and room[self.trained[other]]:
                        seen.add(other)
                        room[self.trained[other]] -= 1
                        found.extend((entity, sort, other))
        return np.array(found, np.int32).reshape(-1, 3)

    def mentions_with(self, names: Sequence[str], descriptions: Sequence[str], trained: np.ndarray) -> np.ndarray:
        """The `mentions` by or of some further entities. Of the others, only those with a word of theirs are read."""
        first, larger = len(self.names), self.with_more(names, descriptions, trained)
        stems, readers = {alias[0][:_STEM] for listed in larger.aliases[first:] for alias in listed}, np.arange(first)
        if len(stems) <= _FEW_STEMS:
            text, starts = self._joined
            places = [match.start() for stem in stems for match in re.finditer(re.escape(stem), text)]
            readers = np.unique(starts.searchsorted(places, "right") - 1)
        mentioned = larger.mentions([*readers.tolist(), *range(first, len(larger.names))])
        return mentioned[mentioned[:, ::2].max(1) >= first]

    @functools.cached_property
    def _joined(self) -> tuple[str, np.ndarray]:
        """All texts as one, and where each begins."""
        texts = [words.folded(f"{name} {text}\n") for name, text in zip(self.names, self.descriptions, strict=True)]
        return "".join(texts), np.cumsum([0, *map(len, texts)])


def of(names: Sequence[str], descriptions: Sequence[str], trained: np.ndarray) -> np.ndarray:
    """The `Texts.mentions` of all entities."""
    return Texts().with_more(names, descriptions, trained).mentions(range(len(names)))


def _in_text(text: _Phrase, index: _Bearers, beginnings: frozenset[_Phrase]) -> Iterator[tuple[int, list[int]]]:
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
                if index.has_trained(text[start:end]):
                    earlier += 1
                    break

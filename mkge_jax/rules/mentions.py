"""Links that text makes between entities: one's name in another's name or description.

A link between two trained entities never depends on any other entity, so adding entities to a model,
or to the valid and test splits, changes nothing between those it had.
"""

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from mkge_jax.config import Config
from mkge_jax.graph import words

SAME_NAME, ENDS_IN_NAME, SAME_STEM, MENTION = 0, 1, 2, 3
KINDS = MENTION + 6
"""A mention is early, later or late in the description, and ends its phrase or not."""

_MAX_BEARERS = 40
"""A name or stem that more entities share says too little to be worth its links."""
_LONGEST_NAME, _WORDS_READ, _STEM = 5, 48, 5

_Phrase = tuple[str, ...]


def _phrase(text: str) -> _Phrase:
    """Words without a plural s."""
    return tuple(
        w[:-1] if len(w) > 3 and w[-1] == "s" != w[-2] and w not in words.STOP_WORDS else w for w in words.split(text)
    )


class _Index:
    """The trained entities, and the others, that bear each key."""

    def __init__(self, keys: Sequence[set], trained: np.ndarray):
        groups: tuple[dict, dict] = (collections.defaultdict(list), collections.defaultdict(list))
        for entity, own in enumerate(keys):
            for key in own:
                groups[0 if trained[entity] else 1][key].append(entity)
        self.groups = [{key: own for key, own in group.items() if len(own) <= _MAX_BEARERS} for group in groups]

    def __getitem__(self, key: object) -> list[int]:
        return self.groups[0].get(key, []) + self.groups[1].get(key, [])


def of(config: Config, names: Sequence[str], descriptions: Sequence[str], trained: np.ndarray) -> np.ndarray:
    """`int32[n, 3]` as (entity, kind, the entity that it refers to), with the first kind found for a pair."""
    if "text" not in config.modalities:
        return np.zeros((0, 3), np.int32)
    aliases = [{p for p in map(_phrase, name.split(",")) if not words.STOP_WORDS.issuperset(p)} for name in names]
    stems = [{p[0][:_STEM] for p in own if len(p) == 1 and len(p[0]) >= _STEM - 1} for own in aliases]
    by_name, by_stem = _Index(aliases, trained), _Index(stems, trained)
    links: list[int] = []
    for entity, description in enumerate(descriptions):
        found = [
            *((SAME_NAME, by_name[alias]) for alias in aliases[entity]),
            *((ENDS_IN_NAME, by_name[alias[i:]]) for alias in aliases[entity] for i in range(1, len(alias))),
            *_mentions(_phrase(description[: 40 * _WORDS_READ])[:_WORDS_READ], by_name),
            *((SAME_STEM, by_stem[stem]) for stem in stems[entity]),
        ]
        kinds = {other: kind for kind, others in reversed(found) for other in others if other != entity}
        for other in sorted(kinds):
            links += entity, kinds[other], other
    return np.array(links, np.int32).reshape(-1, 3)


def _mentions(text: _Phrase, index: _Index) -> Iterator[tuple[int, list[int]]]:
    """At each word, the longest trained name that starts there, and any other name as long."""
    earlier = 0
    for start in range(len(text)):
        for end in range(min(start + _LONGEST_NAME, len(text)), start, -1):
            if bearers := index[text[start:end]]:
                ends_phrase = end == len(text) or text[end] in words.STOP_WORDS
                yield MENTION + 2 * min(earlier // 2, 2) + ends_phrase, bearers
                if text[start:end] in index.groups[0]:
                    earlier += 1
                    break

"""Finding an entity or relation by its id or by its name."""

import collections
import difflib
import functools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import regex

from mkge_jax.errors import UserError
from mkge_jax.progress import clipped

_SHOWN = 8
_ACCENTS, _PUNCTUATION = regex.compile(r"[\u0300-\u036f'’]"), regex.compile(r"[\s\p{P}]+")
_WITH_STROKES = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})


def canonical(label: str) -> str:
    """The form that all Unicode spellings of a label share, such as `ë` as one character or as two."""
    return unicodedata.normalize("NFC", label)


def plain(text: str) -> str:
    """Without the case, underscores and spacing that a person may type otherwise."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", text)).strip().casefold()


class Alias(NamedTuple):
    """What is left of an entity that was merged: the id of the one that it is now, and its old name."""

    into: str
    name: str = ""


def bare(text: str) -> str:
    """Without accents and punctuation as well. That is too loose to identify anything, and right for a search."""
    letters = _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold().translate(_WITH_STROKES)
    return _PUNCTUATION.sub(" ", letters).strip()


def first_name(name: str) -> str:
    """`dog` of `dog, domestic dog`, but all of `Paris, Texas`."""
    first_part, *later_parts = name.split(", ")
    return first_part if _aliases(first_part, later_parts) else name


def end_of(label: str) -> str:
    """The part of an id after its last `/` or `#`."""
    return re.split("[/#]", label.rstrip("/"))[-1]


class Index(Mapping[str, int]):
    """The number of each id, under any of its Unicode spellings."""

    def __init__(self, ids: Sequence[str]):
        self._numbers = {label: number for number, label in enumerate(ids)}
        self._respelled = {canonical(label): number for number, label in enumerate(ids) if not label.isascii()}

    def __getitem__(self, label: str) -> int:
        if label in self._numbers or not isinstance(label, str):
            return self._numbers[label]
        key = canonical(label)
        return self._respelled[key] if key in self._respelled else self._numbers[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


class Labels:
    """Looks up what a person typed among the ids and names of entities, or of relations.

    Args:
        aliases: by old id. That id, and the old name, find the entity that it was merged into.
    """

    def __init__(
        self,
        noun: str,
        ids: Sequence[str],
        names: Sequence[str] = (),
        descriptions: Sequence[str] = (),
        aliases: Mapping[str, Alias] | None = None,
    ):
        self._noun, self._ids, self._names, self._descriptions = noun, ids, names, descriptions
        self._numbers, self._aliases = Index(ids), aliases or {}
        self._old_ids = {canonical(old): self._numbers[alias.into] for old, alias in self._aliases.items()}

    def __contains__(self, label: str) -> bool:
        return label in self._numbers or isinstance(label, str) and canonical(label) in self._old_ids

    def _entries(self) -> Iterator[tuple[int, str, str]]:
        """(number, id, name) for each id, and then for each old one."""
        for number, label in enumerate(self._ids):
            yield number, label, self._names[number] if self._names else ""
        for old, alias in self._aliases.items():
            yield self._numbers[alias.into], old, alias.name

    @functools.cached_property
    def _by_exact_name(self) -> dict[str, list[int]]:
        numbers = collections.defaultdict(list)
        for number, _, name in self._entries():
            if name:
                numbers[canonical(name)].append(number)
        return numbers

    @functools.cached_property
    def _by_loose_name(self) -> list[dict[str, list[int]]]:
        """One table for each reading, from the surest to the loosest. Case and underscores are ignored."""
        levels: list[dict[str, list[int]]] = [collections.defaultdict(list) for _ in range(4)]
        for number, label, name in self._entries():
            first_part, *later_parts = name.split(",")
            readings = [label, name], [first_part], _aliases(first_part, later_parts), [end_of(label)]
            for level, texts in zip(levels, readings, strict=True):
                for key in set(map(plain, texts)) - {""}:
                    level[key].append(number)
        return levels

    def index(self, label: str) -> int:
        """The number of an exact id."""
        if label in self._numbers:
            return self._numbers[label]
        if label not in self:
            raise self._unknown(str(label))
        return self._old_ids[canonical(label)]

    def matches(self, text: str) -> list[int]:
        """The numbers that the surest reading of `text` gives: an id, a whole name, or a part of either."""
        if text in self:
            return [self.index(text)]
        key, found = plain(text), self._by_exact_name.get(canonical(text))
        return list(dict.fromkeys(found or next((level[key] for level in self._by_loose_name if key in level), [])))

    @functools.cached_property
    def _searched(self) -> tuple[np.ndarray, list[str]]:
        """For each of `_entries`, its number and its `bare` name or else id, with a space before every word."""
        entries = [(number, f" {bare(name or label)}") for number, label, name in self._entries()]
        return np.array([number for number, _ in entries], int), [text for _, text in entries]

    @functools.cached_property
    def _by_letters(self) -> dict[str, list[int]]:
        numbers = collections.defaultdict(list)
        for number, label, name in self._entries():
            for text in {name or label, first_name(name)}:
                numbers[bare(text).replace(" ", "")].append(number)
        return numbers

    def spelled_like(self, text: str) -> list[int]:
        """The `matches`, and then the names that differ from `text` only in accents, punctuation and spaces."""
        letters = bare(text).replace(" ", "")
        return list(dict.fromkeys([*self.matches(text), *(self._by_letters.get(letters, []) if letters else [])]))

    def search(self, text: str) -> list[int]:
        """Those `spelled_like` the text, and then all whose names hold each of its words.

        Of these, names that hold the text in one piece come first, best at the start of a word, early, and short.
        """
        (numbers, names), wanted = self._searched, bare(text)
        rows: Sequence[int] = range(len(names)) if wanted else []
        for word in wanted.split():
            rows = [row for row in rows if word in names[row]]
        held = [names[row] for row in rows]
        at_word, anywhere = (np.array([name.find(piece) for name in held], int) for piece in (f" {wanted}", wanted))
        order = np.lexsort((np.array([*map(len, held)], int), at_word, anywhere < 0, at_word < 0))
        return list(dict.fromkeys([*self.spelled_like(text), *numbers[np.array(rows, int)[order]].tolist()]))

    def find(self, text: str) -> int:
        """The number of the one match."""
        matches = self.matches(text)
        if len(matches) > 1:
            raise UserError(
                f"{text!r} names {len(matches)} {self._noun} ids. Give one of them:{self._listing(matches)}"
            )
        if not matches:
            raise self._unknown(text)
        return matches[0]

    def _unknown(self, text: str) -> UserError:
        whole, first_parts, aliases, _ = self._by_loose_name
        names, wanted = aliases | first_parts | whole, plain(text)
        close = difflib.get_close_matches(wanted, names, _SHOWN, 0.7)
        close += sorted((name for name in names if wanted and wanted in name), key=len)[:_SHOWN]
        numbers = list(dict.fromkeys(number for name in close for number in names[name]))
        hint = "Close matches:" if numbers else "There are, for example:"
        return UserError(f"There is no {self._noun} {text!r}. {hint}{self._listing(numbers or range(len(self._ids)))}")

    def _listing(self, numbers: Sequence[int]) -> str:
        columns = [column for column in (self._ids, self._names, self._descriptions) if column]
        return "".join(
            "\n  " + clipped("  ".join(column[number] for column in columns).rstrip(), 110)
            for number in numbers[:_SHOWN]
        )


def _aliases(first_part: str, later_parts: list[str]) -> list[str]:
    """The other names in `dog, domestic dog`. In `Paris, Texas` the later part qualifies the first, and is no name.

    So after a proper name, a capitalised part counts only if it shares a word with it, as in `Bach, J. S. Bach`.
    """
    if not first_part[:1].isupper():
        return later_parts
    words = set(plain(first_part).split())
    return [part for part in later_parts if part.strip()[:1].islower() or words & set(plain(part).split())]

"""Finding an entity or relation by its id or by its name."""

import collections
import difflib
import functools
import re
import unicodedata
from collections.abc import Sequence

from mkge_jax.errors import UserError
from mkge_jax.progress import clipped

_SHOWN = 8


def _plain(text: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", text)).strip().casefold()


class Labels:
    def __init__(self, noun: str, ids: Sequence[str], names: Sequence[str] = (), descriptions: Sequence[str] = ()):
        self._noun, self._ids, self._names, self._descriptions = noun, ids, names, descriptions
        self._numbers = {label: number for number, label in enumerate(ids)}

    def __contains__(self, label: str) -> bool:
        return label in self._numbers

    @functools.cached_property
    def _by_name(self) -> list[dict[str, list[int]]]:
        """From the surest reading to the loosest: an id or a name, a later alias after a comma, an id's last part."""
        levels: list[dict[str, list[int]]] = [collections.defaultdict(list) for _ in range(3)]
        for number, label in enumerate(self._ids):
            name = self._names[number] if self._names else ""
            first, *aliases = name.split(",")
            readings = [label, name, first], aliases, re.split("[/#]", label.rstrip("/"))[-1:]
            for level, texts in zip(levels, readings, strict=True):
                for key in set(map(_plain, texts)) - {""}:
                    level[key].append(number)
        return levels

    def index(self, label: str) -> int:
        """The number of an exact id."""
        if label not in self._numbers:
            raise self._unknown(str(label))
        return self._numbers[label]

    def matches(self, text: str) -> list[int]:
        """The number of an id, or else of all with this name, ignoring case and underscores."""
        if text in self._numbers:
            return [self._numbers[text]]
        return next((level[_plain(text)] for level in self._by_name if _plain(text) in level), [])

    def find(self, text: str) -> int:
        """The one match."""
        matches = self.matches(text)
        if len(matches) > 1:
            raise UserError(
                f"{text!r} names {len(matches)} {self._noun} ids. Give one of them:{self._listing(matches)}"
            )
        if not matches:
            raise self._unknown(text)
        return matches[0]

    def _unknown(self, text: str) -> UserError:
        names, wanted = self._by_name[1] | self._by_name[0], _plain(text)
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

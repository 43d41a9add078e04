"""How two names differ: in punctuation, in the order of their words, by a slip of the finger, or in earnest."""

import collections
import itertools
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mkge_jax.graph import words
from mkge_jax.graph.graph import Graph

SAME, PUNCTUATION, ORDER, PLURAL, TYPO, NEAR_WORD, LONGER, NUMBER, VARIANT, OTHER = DIFFERENCES = (
    "same",
    "punctuation",
    "order",
    "plural",
    "typo",
    "near_word",
    "longer",
    "number",
    "variant",
    "other",
)
"""Where the words that differ are in use elsewhere, they are meant: `horse` and `house` is a `NEAR_WORD` and no `TYPO`,
and `left arrow` is a `VARIANT` of `right arrow`."""
ALIKE = SAME, PUNCTUATION, ORDER, PLURAL, TYPO, NEAR_WORD

_SERIES = 10
"""Ids that differ only in their digits are codes if there are more than this many."""
_NEGATIONS = {"no", "non", "not", "without", "anti"}
_ROMAN = re.compile("x{0,3}(ix|iv|v?i{0,3})")
_SPOKEN = str.maketrans({"+": " plus ", "#": " sharp ", "&": " and ", "'": "", "’": ""})


class Name(NamedTuple):
    text: str
    words: tuple[str, ...]
    letters: str

    @classmethod
    def of(cls, text: str) -> "Name":
        """Without case, punctuation and the accents of Latin letters."""
        bare = text if text.isascii() else re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
        found = tuple(words.split(bare.translate(_SPOKEN)))
        return cls(text, found, "".join(found))


def trigrams(found: Sequence[str]) -> set[str]:
    return {f" {word} "[start : start + 3] for word in found for start in range(len(word))}


def names(graph: Graph) -> list[Name]:
    """Each entity's name. Without one the end of its id serves, unless that is a code such as `Q42` or `item_7`."""
    ends = [
        "" if name else re.split("[/#]", label.rstrip("/"))[-1] if re.match(r"\w+://|/", label) else label
        for label, name in zip(graph.entities, graph.names, strict=True)
    ]
    patterns = [re.sub(r"\d+", "0", end) for end in ends]
    series = collections.Counter(pattern for pattern in patterns if "0" in pattern)

    def is_code(pattern: str) -> bool:
        return (
            series[pattern] > _SERIES or "0" in pattern and not re.search(r"(?<![^\W_])[^\W\d_]{2,}(?![^\W_])", pattern)
        )

    found = zip(graph.names, ends, patterns, strict=True)
    return [Name.of(name or ("" if is_code(pattern) else end)) for name, end, pattern in found]


def unshared(first: Name, second: Name) -> tuple[list[str], list[str]]:
    """The words that each has and the other lacks."""
    left, right = list(first.words), []
    for word in second.words:
        if word in left:
            left.remove(word)
        else:
            right.append(word)
    return left, right


def difference(first: Name, second: Name, uses: Mapping[str, int]) -> str:
    """One of `DIFFERENCES`. `uses` says how many entities have each word in their name or description."""
    if first.text == second.text:
        return SAME
    left, right = unshared(first, second)
    if first.letters == second.letters:
        return PUNCTUATION if _digits(left) == _digits(right) else NUMBER
    if not left and not right:
        return ORDER
    one, other = "".join(left), "".join(right)
    is_slip = bool(left and right) and (_is_one_slip(one, other) or _is_one_slip(first.letters, second.letters))
    if _digits(left) != _digits(right) or _numerals(left) != _numerals(right) and (not is_slip or len(one + other) < 7):
        return NUMBER
    if not left or not right:
        return VARIANT if _NEGATIONS.intersection(left + right) else LONGER
    short, long = sorted((one, other), key=len)
    if len(short) > 2 and long in (f"{short}s", f"{short}es", f"{short.removesuffix('y')}ies"):
        return PLURAL
    are_meant = min(uses[word] for word in left + right) > 1
    if is_slip and (len(long) > 2 or not long.isascii() and len(long) > 1):
        return NEAR_WORD if are_meant else TYPO
    is_initial = any(len(a) == 1 < len(b) and b[0] == a for a, b in itertools.permutations(left + right, 2))
    return VARIANT if (are_meant or len(long) < 3) and len(left) < len(first.words) and not is_initial else OTHER


def _digits(found: Sequence[str]) -> list[str]:
    return [run.lstrip("0") for word in found if not word.isalpha() for run in re.findall(r"\d+", word)]


def _numerals(found: Sequence[str]) -> list[str]:
    return [word for word in found if len(word) < 7 and _ROMAN.fullmatch(word)]


def _is_one_slip(first: str, second: str) -> bool:
    """Whether one letter is added, left out or replaced, or two neighbours have changed places."""
    if abs(len(first) - len(second)) > 1:
        return False
    start = len(os.path.commonprefix([first, second]))
    first, second = first[start:], second[start:]
    is_swap = first[:2] == second[1::-1] and first[2:] == second[2:]
    return is_swap or first[1:] in (second, second[1:]) or first == second[1:]

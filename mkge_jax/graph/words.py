"""Splitting descriptions into words."""

import functools
import re
import unicodedata

import regex

STOP_WORDS = frozenset(
    """a about above after again against all also am an and any are as at be because been before being below
    between both but by can could did do does doing down during each either especially etc few for from further
    had has have having he her here hers him his how i if in into is it its itself just me more most my no nor
    not of off often on once one only or other others our out over own s same she should so some something such
    than that the their them then there these they this those through to too under until up upon us used usually
    very was we were what when where which while who whom whose why will with would you your
    的 了 是 在 和 の は を に が と で""".split()  # noqa: SIM905
)

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_WORD = regex.compile(rf"(?V1)((?:{_UNSPACED}\p{{M}}*)+)|[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]+")
_ASCII_WORD = re.compile("[a-z0-9]+")


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def split(text: str) -> list[str]:
    """Lower-case words. Scripts without spaces give single characters, which a window joins again."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    result: list[str] = []
    for match in _WORD.finditer(folded(text)):
        result += regex.findall(r"\X", match[1]) if match[1] else [match[0]]
    return result


@functools.lru_cache(maxsize=2**17)
def _singular(word: str) -> str:
    is_plural = len(word) > 3 and word.endswith("s") and not word.endswith("ss") and word not in STOP_WORDS
    return word[:-1] if is_plural else word


def phrase(text: str) -> tuple[str, ...]:
    """The words by which a name is recognised in a text, in the plural too."""
    return tuple(map(_singular, split(text)))


def content_words(text: str) -> list[str]:
    return [word for word in split(text) if word not in STOP_WORDS]

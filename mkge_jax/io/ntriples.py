"""N-Triples. IRIs lose their angle brackets and literals their quotes, language and type."""

import re
from collections.abc import Iterator
from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.io import tables

_NODE = r"<[^<>]*>|_:[^\s<]*[^\s<.]"
_LITERAL = r'("(?:[^"\\]|\\.)*")(?:@[\w-]+|\^\^<[^<>]*>)?'
_STATEMENT = re.compile(rf"\s*({_NODE})\s*(<[^<>]*>)\s*(?:({_NODE})|{_LITERAL})\s*\.\s*(?:#.*)?\s*")
_ESCAPE = re.compile(r"""\\(?:u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|[tbnrf"'\\])""")


def holds_statements(path: Path) -> bool:
    if tables.stem_and_suffix(path)[1] in (".nt", ".parquet"):
        return tables.stem_and_suffix(path)[1] == ".nt"
    return bool(_STATEMENT.fullmatch(next(tables.lines(path), "")))


def rows(path: Path) -> Iterator[tables.Row]:
    for number, line in enumerate(tables.lines(path), 1):
        if match := _STATEMENT.fullmatch(line):
            yield number, [_label(term) for term in match.groups() if term is not None]
        elif line.strip() and not line.lstrip().startswith("#"):
            raise UserError(f"{path}, line {number}: expected `<subject> <predicate> <object> .`")


def _label(term: str) -> str:
    text = term if term.startswith("_:") else term[1:-1]
    if "\\" not in text:
        return text or term  # An empty literal is named "".
    text = _ESCAPE.sub(lambda match: match[0].encode().decode("unicode_escape"), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Joins escaped pairs.

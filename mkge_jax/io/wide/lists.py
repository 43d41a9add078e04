"""Cells that hold several values, as `a|b`, `a; b`, `a, b` or `['a', 'b']`."""

import ast
import contextlib
import dataclasses
import json
import warnings
from collections.abc import Sequence

_MAX_WORDS = 4
"""Pieces with more words than this, on average, are parts of sentences."""
_MIN_SHARE = 0.05


@dataclasses.dataclass(frozen=True)
class ListStyle:
    """`separator` stands between the values. With `quote`, they are in such quote marks, within brackets."""

    separator: str
    quote: str = ""

    def split(self, cell: str) -> tuple[str, ...]:
        items = _literal(cell) if self.quote else None
        pieces = cell.split(self.separator.strip()) if items is None else map(str, items)
        return tuple(dict.fromkeys(filter(None, map(str.strip, pieces))))

    def text(self, items: Sequence[str]) -> str:
        if not self.quote:
            return self.separator.join(items)
        return json.dumps(list(items), ensure_ascii=False) if self.quote == '"' else repr(list(items))


def _literal(cell: str) -> list | None:
    """A list as JSON or Python writes it."""
    if cell.startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if isinstance(items := parse(cell), list):
                    return items
    return None


def likeliest_style(cells: Sequence[str]) -> ListStyle:
    """How these cells are written, if they are lists."""
    if 2 * sum(_literal(cell) is not None for cell in cells) > len(cells):
        return ListStyle(", ", '"' if 2 * sum(cell.startswith('["') for cell in cells) > len(cells) else "'")
    counts = {mark: sum(mark in cell for cell in cells) for mark in "|;,"}
    mark = "|" if counts["|"] else max(counts, key=counts.__getitem__)
    spellings = (f" {mark} ", f"{mark} ", mark)
    return ListStyle(
        next(own for own in spellings if 2 * sum(own in cell for cell in cells) >= counts[mark])
        if counts[mark]
        else mark
    )


def style_of(cells: Sequence[str]) -> ListStyle | None:
    """None for cells such as `Paris, Texas`, where no value comes first in one cell and later in another."""
    style = likeliest_style(cells)
    if style.quote:
        return style
    lists = [style.split(cell) for cell in cells]
    items = [item for own in lists for item in own]
    if sum(len(item.split()) for item in items) > _MAX_WORDS * len(items):
        return None
    later = [item for own in lists for item in own[1:]]
    first = {own[0] for own in lists if own}
    often = sum(len(own) > 1 for own in lists) >= _MIN_SHARE * len(lists)
    if style.separator.strip() == "|":
        is_list = bool(later) and (often or not first.isdisjoint(later))
    else:
        mixed = sum(item in first for item in later) >= len(later) / 4
        is_list = often and (mixed or style.separator.strip() == ";" and len(set(items)) < len(items))
    return style if is_list else None

"""What the values of a column are, whatever its name says."""

import re

from mkge_jax.io import values
from mkge_jax.io.formats.table import Table

_EXAMPLES = 100
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+")


def examples(table: Table, column: int) -> list[str]:
    """The first few different texts."""
    return [cell for cell in table.sample().column(column).unique()[:_EXAMPLES].to_pylist() if cell]


def are_numbers(table: Table, column: int) -> bool:
    """Numbers or dates, which may still be ids."""
    cells = [cell for cell in examples(table, column) if not values.is_missing(cell)]
    return bool(cells) and all(map(values.readings, cells))


def are_measures(table: Table, column: int) -> bool:
    """Fractions, amounts or dates, which are hardly ids."""
    return are_numbers(table, column) and not all(
        cell.isalnum() or values.is_missing(cell) for cell in examples(table, column)
    )


def are_sentences(table: Table, column: int) -> bool:
    cells = examples(table, column)
    return len(cells) >= 5 and variety(table, column) > 0.8 and len(_WORD.findall(" ".join(cells))) >= 4 * len(cells)


def variety(table: Table, column: int) -> float:
    """The share of the filled cells that differ: 1 for a key, and near 0 for a relation or a kind."""
    sample = table.sample()
    filled = sample.filled(column)
    return (len(sample.column(column).unique()) - (not filled.all())) / max(filled.sum(), 1)


def overlap(first: set[str], second: set[str]) -> float:
    """The share of the smaller set that the other has too."""
    return len(first & second) / max(min(len(first), len(second)), 1)


def are_linked(table: Table, first: int, second: int) -> bool:
    """Whether two columns name the same things, as heads and tails mostly do."""
    return overlap(table.sample().distinct(first), table.sample().distinct(second)) > 0.1

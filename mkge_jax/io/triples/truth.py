"""A column that says whether each triple is true."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.errors import UserError
from mkge_jax.io import tables
from mkge_jax.io.formats.table import Table

_YES = {"1", "+1", "1.0", "1.00", "true", "t", "yes", "y", "positive", "pos", "wahr", "vrai"}
_NO = {"0", "-1", "−1", "0.0", "0.00", "-1.0", "-1.00", "false", "f", "no", "n", "negative", "neg", "falsch", "faux"}
WORDS = _YES | _NO
NAMES = {"truth", "truthvalue", "true", "label", "class", "y", "target", "gold", "correct", "valid", "fact", "positive"}
NAMES |= {"exists", "holds"}
_OPPOSITE_NAMES = {"false", "negative", "negated", "withdrawn"}


class Truth(NamedTuple):
    """The column, and whether a yes in it marks a false row, as under `negated`."""

    column: int
    is_opposite: bool = False

    def of_rows(self, table: Table) -> np.ndarray:
        """`bool[rows]`: whether each row is a fact. One whose cell is empty is."""
        cells = pc.utf8_lower(table.column(self.column))
        yes, no = (pc.is_in(cells, pa.array(sorted(words))).to_numpy() for words in (_YES, _NO))
        if (neither := table.filled(self.column) & ~yes & ~no).any():
            row = int(neither.argmax())
            raise UserError(
                f"{table.where(table.lines[row])}: column {self.column + 1} says whether a triple is true, but "
                f"here it holds {table.cells(row)[self.column]!r:.60}. Write true or false."
            )
        return ~yes if self.is_opposite else ~no


def from_header(table: Table, header: Sequence[str], taken: Collection[int], notes: list[str]) -> Truth | None:
    """The column whose name says that it holds truth, if its cells agree. One under another name gets a note."""
    for column, title in enumerate(header):
        if column in taken:
            continue
        name = tables.plain_name(title).removeprefix("is")
        if name in NAMES | _OPPOSITE_NAMES:
            cells = [cell.lower() for cell in table.sample().column(column).to_pylist() if cell]
            if 2 * sum(cell in WORDS for cell in cells) > len(cells):
                return Truth(column, name in _OPPOSITE_NAMES)
        elif (words := _words(table.sample(), column)) & _NO and words <= WORDS:
            notes.append(f"{table.source}: every row is read as a fact. If {title!r} marks false ones, name it truth.")
    return None


def from_content(table: Table, column: int, is_passed_over: bool) -> Truth | None:
    """Judges the last column of a table that has no header.

    Zeros are also times and weights, and some data sets pad rows with -1. So these count only as a fourth column.

    Args:
        is_passed_over: whether `--columns` has `_` here. That overrules zeros, but not words or -1.
    """
    if not _words(table.sample(), column) <= WORDS:
        return None
    words = _words(table, column)
    false = words & _NO
    if not false or not words <= WORDS:
        return None
    is_fourth, is_mixed = column == 3, bool(words & _YES)
    if any(word.isalpha() for word in false):
        is_truth = all(len(word) > 1 for word in words) or is_mixed and not is_passed_over
    elif all(word.startswith("0") for word in false):
        is_truth = is_fourth and is_mixed and not is_passed_over
    else:
        is_truth = is_mixed or is_fourth and not is_passed_over
    return Truth(column) if is_truth else None


def _words(table: Table, column: int) -> set[str]:
    return {cell.lower() for cell in table.distinct(column)}

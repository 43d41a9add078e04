"""From a column's guesses to the cells that are written: in the column's own style, with confidence and reasons."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkge_jax.filling.guesses import Guesses
from mkge_jax.filling.writing.edits import Cell, Edits
from mkge_jax.graph.labels import canonical
from mkge_jax.io.wide.quantities import NumberStyle, Quantities
from mkge_jax.io.wide.sheets import Column, Sheet


def confidences(guesses: Guesses) -> np.ndarray:
    """As they are written. Hidden cells cannot show that anything is certain."""
    return np.round(guesses.confidence, 3).clip(0.001, 0.999)


def add(edits: Edits, sheet: Sheet, column: Column, guesses: Guesses, places: Sequence[int], explain: bool) -> None:
    """Adds the guesses at these places of `guesses.rows`."""
    rows, values = guesses.rows[places].tolist(), [guesses.values[place] for place in places]
    styles = [own.quantities.style for own in sheet.columns if own.quantities]
    has_commas = any(isinstance(style, NumberStyle) and style.point == "," for style in styles)
    chance = NumberStyle(3, point="," if has_commas else ".")
    further = {"confidence": [Cell(chance.text(own), own) for own in confidences(guesses)[places].tolist()]}
    if column.quantities:
        cells, further["low"], further["high"] = _numbers(column, column.quantities, values)
    else:
        cells = _labels(column, values)
    if explain:
        further["reason"] = [Cell(reason) for reason in guesses.reasons(places)]
    edits.filled[column.place] = dict(zip(rows, cells, strict=True))
    for ending, own in further.items():
        names = itertools.chain(
            [f"{column.name}_{ending}"], (f"{column.name}_{ending}_{n}" for n in itertools.count(2))
        )
        name = next(name for name in names if name not in sheet.header and name not in edits.added)
        edits.added[name] = dict(zip(rows, own, strict=True))


def _labels(column: Column, values: Sequence[tuple[str, ...]]) -> list[Cell]:
    having = {canonical(cell): row for row, cell in enumerate(column.cells) if cell}
    any_given = next(iter(having.values())), column.place
    if column.lists:
        return [Cell(column.lists.text(own), list(own), any_given) for own in values]
    # A link may go to a row that no cell names yet.
    return [
        Cell(label, None, (having[canonical(label)], column.place))
        if canonical(label) in having
        else Cell(label, int(label) if label.isdecimal() else label, any_given)
        for (label,) in values
    ]


def _numbers(column: Column, read: Quantities, values: Sequence[tuple[float, ...]]) -> list[list[Cell]]:
    """The numbers, and their intervals' ends. These are rounded inwards, which loses no value that can be written."""
    style: Any = read.style
    like = int(np.isnan(read.numbers).argmin()), column.place
    columns: list[list[Cell]] = [[], [], []]
    for middle, low, high in values:
        value = style.value(middle)
        ends = min(style.value(low, "up"), value), max(style.value(high, "down"), value)
        for cells, own in zip(columns, (value, *ends), strict=True):
            cells.append(Cell(style.text(own), own, like))
    return columns

"""Wide tables as a graph: rows and values become entities, and cells become triples, text, numbers and pictures."""

import math
import os
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from mkge_jax.graph.graph import Entity
from mkge_jax.graph.labels import canonical
from mkge_jax.io import tables
from mkge_jax.io.parts import Labelled, Parts
from mkge_jax.io.wide import roles
from mkge_jax.io.wide.sheets import Column, Sheet
from mkge_jax.progress import clipped, some


class Labeller:
    """The graph's ids. A value has its column in front, as in `colour:red`, and so has a row its table, as in
    `shops:7`, if two tables share an id.

    Args:
        known: the ids of the graph that the tables are to change.
    """

    def __init__(self, sheets: Sequence[Sheet], known: Container[str] = ()):
        are_shared = len({canonical(label) for s in sheets for label in s.ids}) < sum(len(s.ids) for s in sheets)
        self._is_qualified = are_shared or any(f"{s.name}:{label}" in known for s in sheets for label in s.ids)

    def row(self, table: str, id: str) -> str:
        return f"{table}:{id}" if self._is_qualified else id

    def value(self, column: Column, item: str) -> str:
        return self.row(column.target, item) if column.target else f"{column.name}:{item}"


def add(parts: Parts, sheets: Sequence[Sheet]) -> None:
    """Adds all that the tables say. Paths of pictures start at their table, or else at `parts.images`."""
    labeller, facts = Labeller(sheets, parts.known_entities), []
    ids = {sheet.name: set(map(canonical, sheet.ids)) for sheet in sheets}
    for sheet in sheets:
        labels = [labeller.row(sheet.name, label) for label in sheet.ids]
        described = dict(zip(labels, _rows(sheet, parts.images), strict=True))
        for column in sheet.columns:
            if not column.is_relation:
                continue
            items = column.items()
            ends = {item: labeller.value(column, item) for own in items for item in own}
            facts += [
                (label, column.name, ends[item]) for label, own in zip(labels, items, strict=True) for item in own
            ]
            if not column.target:
                described |= {label: Entity(item, kind=column.name) for item, label in ends.items()}
            elif strangers := [item for item in ends if canonical(item) not in ids[column.target]]:
                parts.origin.notes.append(f"{column.name} links to {some(strangers)}, which no row has as its id.")
        parts.described[sheet.table.source] = described
        parts.self_described.add(sheet.table.source)
        parts.origin.files += [sheet.table.source] if tables.is_path(sheet.source) else []
    if facts:
        parts.triples["train"] = Labelled.of(facts)
    parts.origin.columns = "; ".join(
        f"{', '.join(dict.fromkeys(names))} ({role})"
        for role in (roles.ID, *roles.CHOICES)
        if (names := [column.name for sheet in sheets for column in sheet.having(role)])
    )


def names(sheet: Sheet) -> list[str]:
    """Each row's name. Without a column of names, ids that are words serve."""
    if named := sheet.having(roles.NAME):
        return named[0].cells
    return [""] * len(sheet.ids) if roles.are_codes(sheet.ids[:1000]) else sheet.ids


def _rows(sheet: Sheet, images: str | Path | None) -> list[Entity]:
    folder = Path(sheet.source).parent if tables.is_path(sheet.source) else Path()
    texts, pictures = sheet.having(roles.TEXT), sheet.having(roles.PICTURE)
    paths = [path for column in pictures for cell in column.cells[:1000] for path in _paths(cell)]
    if images and not any(os.path.exists(folder / path) for path in paths):
        folder = Path(images).expanduser()
    numbers = {column.name: column.quantities.numbers.tolist() for column in sheet.columns if column.quantities}
    return [
        Entity(
            name,
            " ".join(column.cells[row] for column in texts if column.cells[row]),
            tuple(folder / path for column in pictures for path in _paths(column.cells[row])),
            sheet.name,
            {attribute: own[row] for attribute, own in numbers.items() if not math.isnan(own[row])},
        )
        for row, name in enumerate(names(sheet))
    ]


def _paths(cell: str) -> list[str]:
    return [path.strip() for path in cell.split("|") if path.strip()]


def summary(sheet: Sheet, column: Column) -> dict[str, Any]:
    """How a column was read, for `inspect`."""
    details = [f"to {column.target}"] if column.target else []
    details += [f"split at {column.lists.separator.strip()}"] if column.lists else []
    details += [f"in {column.quantities.unit}"] if column.quantities and column.quantities.unit else []
    return {
        "table": sheet.name,
        "column": column.name,
        "role": column.role,
        "details": ", ".join(details),
        "values": len({item for own in column.items() for item in own}),
        "blanks": int(column.blank.sum()),
        "example": clipped(next(filter(None, column.cells), ""), 40),
    }

"""The entities that an update, or a data folder, merges."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Merge
from mkge_jax.io import tables
from mkge_jax.io.parts import Parts
from mkge_jax.io.triples import names

_COLUMNS = {"id": ["id"], "into": ["into", "mergedinto", "mergeinto"], "name": ["name"]}


def _header(path: Path) -> list[str]:
    with contextlib.suppress(UserError, StopIteration):
        return next(tables.rows(path, width=2))[1]
    return []


def has_merges(path: Path) -> bool:
    """`merged.csv` is also a usual name for tables that were joined."""
    return "into" in tables.header_roles(_header(path), _COLUMNS)


def has_triples(path: Path) -> bool:
    return len(tables.header_roles(_header(path), names.WORDS)) == 3


def read(parts: Parts, source: Any) -> None:
    """Reads a table with the columns `id` and `into`. In memory also pairs, a dict, or the result of `duplicates`."""
    if tables.is_path(source):
        parts.origin.files.append(str(source))
    elif isinstance(source, Mapping) and all(isinstance(into, str) for into in source.values()):
        source = list(source.items())
    elif isinstance(source, list | tuple):
        source = [(row.id, row.into) if hasattr(row, "into") else row for row in source]
    table = tables.read(source, width=2, name="merged")
    if not len(table):
        return
    header = table.names or table.cells(0)
    columns = tables.header_roles(header, _COLUMNS)
    if {"id", "into"} <= columns.keys():
        table = table if table.names else table.select(slice(1, None))
    elif table.in_memory and not table.names and len(header) == 2:
        columns = {"id": 0, "into": 1}
    else:
        raise UserError(
            f"{table.source} must list the entities to merge in columns named id and into, but it starts with "
            f"{header!r:.100}. Anything else belongs in a file of another name."
        )
    table.refuse_wider(len(header))
    cells = [table.column(columns.get(role, len(table.columns))).to_pylist() for role in _COLUMNS]
    for line, label, into, name in zip(table.lines.tolist(), *cells, strict=True):
        if not label or not into:
            raise UserError(f"{table.where(line)}: `{'into' if label else 'id'}` is missing.")
        parts.merges.append(Merge(label, into, table.where(line), name))

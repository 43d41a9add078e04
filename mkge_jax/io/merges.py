"""The entities that an update, or a data folder, merges."""

import contextlib
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Merge
from mkge_jax.io import tables
from mkge_jax.io.formats.table import Table
from mkge_jax.io.parts import Parts
from mkge_jax.io.triples import names

_COLUMNS = {"id": ["id"], "into": ["into", "mergedinto", "mergeinto"], "name": ["name"]}
_NEEDED = {"id", "into"}


def _header_row(table: Table, words: Mapping[str, Sequence[str]], wanted: Set[str]) -> int | None:
    """The first row that names the wanted columns, perhaps below a title. It is -1 if the format keeps names apart."""
    rows = [(-1, table.names)] if table.names else enumerate(tables.top_rows(table))
    return next((row for row, cells in rows if wanted <= tables.header_roles(cells, words).keys()), None)


def _has_columns(path: Path, words: Mapping[str, Sequence[str]], wanted: Set[str]) -> bool:
    with contextlib.suppress(UserError):
        return _header_row(tables.read(path, width=2), words, wanted) is not None
    return False


def has_merges(path: Path) -> bool:
    """`merged.csv` is also a usual name for tables that were joined."""
    return _has_columns(path, _COLUMNS, _NEEDED)


def has_triples(path: Path) -> bool:
    return _has_columns(path, names.WORDS, names.WORDS.keys())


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
    if (row := _header_row(table, _COLUMNS, _NEEDED)) is not None:
        header = table.names or table.cells(row)
        columns, table = tables.header_roles(header, _COLUMNS), table.select(slice(row + 1, None)).without(header)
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

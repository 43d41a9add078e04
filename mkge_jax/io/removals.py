"""The entities that an update removes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.io import tables
from mkge_jax.io.parts import Parts
from mkge_jax.io.triples import names

_ID = {"id": ["id", "ids", "entityid", "entity", "identifier", "uri", "iri", "sku", "key", "nodeid", "name"]}


def read(parts: Parts, source: Any) -> None:
    """Reads a table with a column `id`, or a plain list of ids or names, from a file or from memory."""
    if tables.is_path(source):
        parts.origin.files.append(str(source))
    elif isinstance(source, Iterable) and not isinstance(source, Mapping) and len(getattr(source, "shape", [0])) == 1:
        source = [[row] if np.isscalar(row) else row for row in source]
    table = tables.read(source, width=1, name="removed")
    if not len(table):
        return
    header = table.names or table.cells(0)
    named = tables.header_roles(header, _ID)
    is_plain_list = len(header) == 1
    if len(tables.header_roles(header, names.WORDS)) == 3 or not (named or is_plain_list):
        raise UserError(
            f"{table.source} must list the entities to remove in a column named id, but it starts with "
            f"{header!r:.100}. Facts to take back belong in a file named withdrawn."
        )
    if named and not table.names and not (is_plain_list and table.in_memory):
        table = table.select(slice(1, None))
    table.refuse_wider(len(header))
    for line, label in zip(table.lines.tolist(), table.column(named.get("id", 0)).to_pylist(), strict=True):
        if not label:
            raise UserError(f"{table.where(line)}: the id is missing.")
        parts.removed.append(label)
        parts.origin.places.setdefault(label, table.where(line))

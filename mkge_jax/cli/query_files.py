"""A table of queries."""

from collections.abc import Sequence
from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.io import tables
from mkge_jax.io.triples import columns
from mkge_jax.model.trained import Model
from mkge_jax.serving.predict import Query, numbered


def query(model: Model, cells: Sequence[str | None]) -> Query:
    """An empty cell is the part asked for, and so is `?` unless that is an id."""
    labels = (model.entity_labels, model.relation_labels, model.entity_labels)
    return Query(
        *(cell if cell and (cell != "?" or cell in own) else None for cell, own in zip(cells, labels, strict=True))
    )


def read(model: Model, path: Path) -> list[Query]:
    """Columns are head, relation and tail, unless a header says otherwise. It may leave one out."""
    rows = list(tables.rows(path, width=2))
    roles = {role: column for column, role in enumerate(columns.ROLES)}
    for index, (_, cells) in enumerate(rows[: tables.MAX_TITLE_ROWS + 1]):
        named = tables.header_roles(cells, columns.WORDS)
        if len(named) >= 2 and not any(cell in model.entity_labels for cell in cells):
            roles, rows = named, rows[index + 1 :]
            break
    queries = []
    for line, cells in rows:
        by_role = {role: cells[column] for role, column in roles.items() if column < len(cells)}
        queries.append(query(model, [by_role.get(role) for role in columns.ROLES]))
        try:
            numbered(model, queries[-1])
        except UserError as error:
            raise UserError(f"{path}, line {line}: {error}") from None
    return queries

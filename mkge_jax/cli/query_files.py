"""A table of queries, and a list of candidates."""

from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.io import tables
from mkge_jax.io.triples import columns
from mkge_jax.model.trained import Model
from mkge_jax.serving.answers import Query, numbered, open_parts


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
        queries.append(open_parts(model, [by_role.get(role) for role in columns.ROLES]))
        try:
            numbered(model, queries[-1])
        except UserError as error:
            raise UserError(f"{path}, line {line}: {error}") from None
    return queries


def candidates(model: Model, path: Path) -> list[str]:
    """Ids or names, one a row: in the column headed `id`, or else in the first."""
    rows, column = list(tables.rows(path, width=1)), 0
    for index, (_, cells) in enumerate(rows[: tables.MAX_TITLE_ROWS + 1]):
        named = tables.header_roles(cells, {"id": ["id", "entity", "candidate", "candidates"], "name": ["name"]})
        if named and not any(model.entity_labels.matches(cell) for cell in cells):
            rows, column = rows[index + 1 :], named.get("id", named.get("name", 0))
            break
    if not rows:
        raise UserError(f"{path} lists no candidate.")
    ids = []
    for line, cells in rows:
        try:
            ids.append(model.entities[model.entity_labels.find(cells[column] if column < len(cells) else "")])
        except UserError as error:
            raise UserError(f"{path}, line {line}: {error}") from None
    return ids

"""Names, descriptions and picture paths of entities."""

import itertools
import json
import math
import numbers
import os
import re
from collections.abc import Mapping
from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Entity
from mkge_jax.io import attributes, tables
from mkge_jax.progress import some

STEMS = ("entities", "descriptions", "entity2text", "entity2textlong")
_WORDS = {
    "id": ["id", "entityid", "entity", "identifier", "uri", "iri", "wnid", "sku", "key"],
    "name": ["name", "entityname", "title", "label"],
    "description": ["description", "text", "gloss", "definition", "desc", "abstract", "summary"],
    "image": ["image", "images", "imagepath", "imagefile", "picture", "pictures", "photo"],
    "kind": ["kind", "type", "entitytype", "nodetype"],
}


def read(path: Path, notes: list[str] | None = None) -> dict[str, Entity]:
    """Entities by id. Picture paths are relative to the file, and `|` separates several.

    Args:
        notes: receives which column was taken for what, unless the header says so plainly.
    """
    rows = tables.rows(path, width=1)
    top = list(itertools.islice(rows, tables.MAX_TITLE_ROWS + 1))
    roles, start = _roles(path, top)
    header = top[start - 1][1] if start else None
    width = len(header or roles)
    if notes is not None and header and sorted(map(str.lower, header)) != sorted(roles):
        used = ", ".join(f"{role} from {header[column]!r}" for role, column in sorted(roles.items()))
        unused = [name for column, name in enumerate(header) if name and column not in roles.values()]
        notes.append(f"{path.name}: {used}" + (f"; not used: {some(unused)}." if unused else "."))
    entities: dict[str, Entity] = {}
    spare = {
        c: name for c, name in enumerate(header or ()) if c not in roles.values() and not attributes.is_identifier(name)
    }
    columns: dict[str, list[attributes.Cell]] = {name: [] for name in spare.values()}
    for line, cells in itertools.chain(top[start:], rows):
        if cells == header:
            continue
        if any(cells[width:]):
            raise UserError(f"{path}, line {line}: more than {width} cells. Does a cell hold a tab?")
        if len(cells) == 1 < width and cells[0].endswith('"'):
            raise UserError(f"{path}, line {line}: a cell seems to span lines. Only CSV and Parquet files allow that.")
        cell = {role: cells[column] for role, column in roles.items() if column < len(cells)}
        if not cell.get("id"):
            raise UserError(f"{path}, line {line}: the id is missing.")
        images = tuple(path.parent / p.strip() for p in cell.get("image", "").split("|") if p.strip())
        entity = Entity(cell.get("name", ""), cell.get("description", ""), images, cell.get("kind", ""))
        for column, name in spare.items():
            if column < len(cells):
                columns[name].append(attributes.Cell(line, cell["id"], cells[column]))
        if cell["id"] in entities:
            entity = _repeat(entities[cell["id"]], entity, f"{path}, line {line}: {cell['id']!r}")
        entities[cell["id"]] = entity
    for label, own in attributes.from_columns(
        str(path), columns, [] if notes is None else notes, required=False
    ).items():
        entities[label] = entities[label].merged(Entity(numbers=own))
    if tables.stem_and_suffix(path)[0] == "entity2text" and not header:
        return {label: _kg_bert(entity.description) for label, entity in entities.items()}
    return entities


def checked(entities: Mapping[str, Entity]) -> dict[str, Entity]:
    """Entities that a caller made, with their picture paths expanded and NaN read as no value."""
    if not isinstance(entities, Mapping):
        raise UserError(f"Expected a mapping of ids to Entity, not {type(entities).__name__}.")
    result = {}
    for label, entity in entities.items():
        if not isinstance(label, str | numbers.Integral) or label == "" or not isinstance(entity, Entity):
            raise UserError(f"Expected a mapping of ids to Entity, but found {label!r:.60}: {entity!r:.60}.")
        if not all(isinstance(text, str) for text in (entity.name, entity.description, entity.kind)):
            raise UserError(f"The name, description and kind of {label!r} must be text.")
        images = [entity.images] if isinstance(entity.images, str | os.PathLike) else entity.images
        try:
            paths = tuple(Path(image).expanduser() for image in images)
            own = {str(name): float(value) for name, value in entity.numbers.items() if value is not None}
        except (TypeError, ValueError, AttributeError) as error:
            raise UserError(f"{label!r} needs paths as its images, and numbers by name: {error}.") from error
        if any(map(math.isinf, own.values())):
            raise UserError(f"{label!r} has an infinite number. Leave it out.")
        own = {name: value for name, value in own.items() if not math.isnan(value)}
        result[str(label)] = Entity(entity.name, entity.description, paths, entity.kind, own)
    return result


def _repeat(earlier: Entity, later: Entity, where: str) -> Entity:
    """A second row for one id may add pictures or fill gaps, but not contradict the first."""
    merged = earlier.merged(later)
    if earlier.name not in ("", merged.name) or earlier.description not in ("", merged.description):
        raise UserError(f"{where} is already described differently. Keep one row for each id.")
    return merged


def _roles(path: Path, top: list[tables.Row]) -> tuple[dict[str, int], int]:
    """The column of each role, and the index of the first row of data."""
    for index, (line, cells) in enumerate(top):
        roles = tables.header_roles(cells, _WORDS)
        if len(roles) >= 2 or line == 0 or index == 0 and ("id" in roles or roles and sum(map(bool, cells)) > 1):
            roles.setdefault("id", _id_column(cells, roles))
            if len(roles) == 1 and len(cells) > 1:
                raise UserError(f"{path}: the header {cells} has no column name, description or image.")
            return roles, index + 1
    width = max((len(cells) for _, cells in top), default=1)
    if width > 3:
        raise UserError(f"{path} has {width} columns. Add a header that names id, name and description.")
    return ({"id": 0, "name": 1, "description": 2} if width == 3 else {"id": 0, "description": 1}), 0


def _id_column(header: list[str], roles: dict[str, int]) -> int:
    """Where no column is called id. One with no name of its own is often a row number, so it comes late."""
    unnamed = [c for c, name in enumerate(header) if re.fullmatch(r"|index|unnamed: ?0|__index_level_0__", name, re.I)]
    spare = [c for c in range(len(header)) if c not in roles.values() and c not in unnamed]
    leading = [c for c in spare if c < min(roles.values(), default=len(header))]
    ids = [c for c in spare if re.search(r"(?i:[\W_]id)$|[a-z]I[dD]$", header[c])]
    return [*(c for c in leading if c in ids), *leading, *ids, *unnamed, roles.get("name", 0)][0]


def _kg_bert(text: str) -> Entity:
    """KG-BERT writes `name, gloss`, or the name alone."""
    name, _, gloss = text.partition(", ")
    return Entity(name, gloss)


def read_wikidata(path: Path) -> dict[str, Entity]:
    """FB15k-237's `entity2wikidata.json`."""
    try:
        records = json.loads(path.read_bytes())
        return {k: Entity(v.get("label") or "", v.get("description") or "") for k, v in records.items()}
    except (ValueError, AttributeError) as error:
        raise UserError(f"{path} is not a JSON object of labels and descriptions: {error}") from error

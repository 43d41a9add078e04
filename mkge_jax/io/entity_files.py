"""What is known of entities apart from their triples: names, descriptions, pictures, kinds and numbers."""

import dataclasses
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Entity
from mkge_jax.io import attributes, tables, values
from mkge_jax.io.formats import rdf, text
from mkge_jax.io.formats.table import Table
from mkge_jax.io.triples import kinds
from mkge_jax.progress import some

STEMS = ("entities", "descriptions", "entity2text", "entity2textlong")
_MAX_NAME_WORDS = 4
"""Beside numbered ids, texts that are no longer than this on average are names."""
_WORDS = {
    "id": ["id", "entityid", "entity", "identifier", "uri", "iri", "wnid", "sku", "key", "nodeid"],
    "name": ["name", "entityname", "title", "label"],
    "description": ["description", "text", "gloss", "definition", "desc", "abstract", "summary"],
    "image": ["image", "images", "imagepath", "imagefile", "picture", "pictures", "photo"],
    "kind": ["kind", "type", "entitytype", "nodetype"],
}


def read(
    source: Any,
    notes: list[str] | None = None,
    is_known: Callable[[str], bool] = lambda label: False,
    typed: Container[str] = (),
) -> dict[str, Entity]:
    """Entities by id, from a file or a table in memory.

    Picture paths are relative to the file, and `|` separates several.

    Args:
        notes: receives which column was taken for what, unless the header says so plainly.
        is_known: whether an id is one of the graph's. A row that starts with one is no header.
        typed: the graph's ids that may have their kind in front, such as `lamp:7`.
    """
    notes = [] if notes is None else notes
    path = Path(source).expanduser() if tables.is_path(source) else Path("entities")
    if (suffix := text.stem_and_suffix(path)[1]) in rdf.SUFFIXES:
        return rdf.read(path, rdf.SUFFIXES[suffix]).described
    table = tables.read(source, width=1, name="entities")
    notes += table.notes
    header, table = _cut_header(table, is_known)
    roles = _named_roles(header) if header else _unnamed_roles(table)
    table.refuse_wider(len(header or roles))
    table = _without_total(table, roles["id"], is_known, notes)
    if "kind" in roles and typed:
        table = _with_qualified_ids(table, roles, typed)
    entities = _entities(table, roles, path.parent)

    spare = {column: name for column, name in enumerate(header) if name and column not in roles.values()}
    found = _numbers(table, roles["id"], spare, notes)
    for label, own in found.items():
        entities[label] = dataclasses.replace(entities[label], numbers=own)
    numeric = {name for own in found.values() for name in own}
    unused = [name for name in spare.values() if _attribute_name(name) not in numeric]
    if len(roles) == 1 and unused and not numeric and len(table):
        raise UserError(f"{table.source}: the header {header} has no column name, description, image, kind or numbers.")
    if header and sorted(name.lower() for name in header) != sorted(roles):
        said = [", ".join(f"{role} from {header[column]!r}" for role, column in sorted(roles.items()))]
        said += [f"numbers from {some(sorted(numeric))}"] if numeric else []
        said += [f"not used: {some(unused)}"] if unused else []
        notes.append(f"{path.name}: {'; '.join(said)}.")
    if text.stem_and_suffix(path)[0] == "entity2text" and not header:
        return {label: _kg_bert(entity.description) for label, entity in entities.items()}
    return entities


def _entities(table: Table, roles: Mapping[str, int], folder: Path) -> dict[str, Entity]:
    entities: dict[str, Entity] = {}
    for line, cells in table.rows():
        if len(cells) == 1 < len(roles) and cells[0].endswith('"'):
            raise UserError(
                f"{table.where(line)}: a cell seems to span lines, but other quote marks in the file do not pair up. "
                "Save it as CSV."
            )
        cell = {role: cells[column] for role, column in roles.items() if column < len(cells)}
        if not (label := cell.get("id")):
            raise UserError(f"{table.where(line)}: the id is missing.")
        images = tuple(folder / part.strip() for part in cell.get("image", "").split("|") if part.strip())
        entity = Entity(cell.get("name", ""), cell.get("description", ""), images, cell.get("kind", ""))
        if label in entities:
            entity = _repeat(entities[label], entity, f"{table.where(line)}: {label!r}")
        entities[label] = entity
    return entities


def _without_total(table: Table, id_column: int, is_known: Callable[[str], bool], notes: list[str]) -> Table:
    """A spreadsheet often ends with a row of sums."""
    last = table.column(id_column)[-1].as_py() if len(table) > 1 else ""
    if tables.plain_name(last) not in ("total", "totals", "grandtotal", "sum") or is_known(last):
        return table
    if not all(values.readings(cell) for cell in table.cells(len(table) - 1) if cell not in ("", last)):
        return table
    notes.append(f"{table.where(table.lines[-1])}: {last!r} is a row of sums, and no entity.")
    return table.select(slice(-1))


def _with_qualified_ids(table: Table, roles: Mapping[str, int], typed: Container[str]) -> Table:
    """Where the triples' type columns turned the id 7 into `lamp:7`, the row of lamp 7 describes that."""
    ids, own_kinds = (table.column(roles[role]).to_pylist() for role in ("id", "kind"))
    renamed = [kinds.qualified(kind, label) for label, kind in zip(ids, own_kinds, strict=True)]
    return table.with_column(roles["id"], [new if new in typed else old for old, new in zip(ids, renamed, strict=True)])


def _numbers(table: Table, id_column: int, spare: Mapping[int, str], notes: list[str]) -> attributes.Numbers:
    names = {column: _attribute_name(title) for column, title in spare.items()}
    names = {column: name for column, name in names.items() if not attributes.is_identifier(name)}
    lines, ids = table.lines.tolist(), table.column(id_column).to_pylist()
    columns = {
        name: list(map(attributes.Cell, lines, ids, table.column(column).to_pylist())) for column, name in names.items()
    }
    exact = [name for column, name in names.items() if column in table.exact]
    return attributes.from_columns(table, columns, exact, notes, required=False)


def _attribute_name(title: str) -> str:
    """Neo4j writes `price:float`."""
    return re.sub(r":(int|long|float|double|date|datetime)$", "", title, flags=re.I)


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


def _cut_header(table: Table, is_known: Callable[[str], bool]) -> tuple[list[str], Table]:
    """The names of the columns, if there are any, and the rows below them."""
    if table.names:
        return table.names, table
    top = tables.top_rows(table)
    for row, cells in enumerate(top):
        roles = tables.header_roles(cells, _WORDS)
        below = table.select(slice(row + 1, None))
        if "id" in roles and len(roles) >= 2:
            is_header = True
        elif is_known(cells[0]) and cells[0] not in below.distinct(0) and len(cells) <= 3:
            is_header = False  # An entity may be called `key`, and another described as `text`.
        elif "id" in roles and row == 0:
            is_header = True
        else:
            filled = sum(map(bool, cells))
            is_under_title = all(sum(map(bool, above)) < filled for above in top[:row])
            names_enough = len(roles) >= 2 or row == 0 and bool(roles) or _is_words_above_numbers(cells, top[row + 1 :])
            is_header = filled > 1 and is_under_title and names_enough
        if is_header:
            return cells, below.without(cells)
        if is_known(cells[0]):
            break
    return [], table


def _is_words_above_numbers(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    if any(map(values.readings, cells)):
        return False
    columns = [[row[place] for row in below if place < len(row) and row[place]] for place in range(1, len(cells))]
    return any(column and all(map(values.readings, column)) for column in columns)


def _named_roles(header: list[str]) -> dict[str, int]:
    roles = tables.header_roles(header, _WORDS)
    if "id" not in roles:
        roles["id"] = _id_column(header, roles)
    return roles


def _unnamed_roles(table: Table) -> dict[str, int]:
    width = int(table.widths[: tables.MAX_TITLE_ROWS + 1].max(initial=1))
    if width > 3:
        raise UserError(f"{table.source} has {width} columns. Add a header that names id, name and description.")
    if width == 3:
        return {"id": 0, "name": 1, "description": 2}
    sample = table.sample()
    are_numbered = all(label.isdecimal() for label in sample.distinct(0))
    words = [len(cell.split()) for cell in sample.distinct(1)]
    is_glossary = text.stem_and_suffix(Path(table.source))[0] in STEMS[1:]
    if are_numbered and not is_glossary and sum(words) <= _MAX_NAME_WORDS * len(words):
        return {"id": 0, "name": 1}
    return {"id": 0, "description": 1}


def _id_column(header: list[str], roles: dict[str, int]) -> int:
    """Where no column is called id. One with no name of its own is often a row number, so it comes late."""
    unnamed = [c for c, name in enumerate(header) if re.fullmatch(r"|index|unnamed: ?0|__index_level_0__", name, re.I)]
    spare = [c for c in range(len(header)) if c not in roles.values() and c not in unnamed]
    leading = [c for c in spare if c < min(roles.values(), default=len(header))]
    ids = [c for c in spare if re.search(r"(?i:[\W_]id)$|[a-z]I[dD]$", header[c])]
    leading_ids = [c for c in leading if c in ids]
    best_first = [*leading_ids, *leading, *ids, *unnamed, roles.get("name", 0)]
    return best_first[0]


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

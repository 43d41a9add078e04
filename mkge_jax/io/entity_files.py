"""What is known of entities apart from their triples: names, descriptions, pictures, kinds and numbers."""

import dataclasses
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Entity
from mkge_jax.io import attributes, contents, headers, tables, values
from mkge_jax.io.formats import rdf
from mkge_jax.io.formats.table import SAMPLE_ROWS, Table
from mkge_jax.io.parts import Numbers, Parts
from mkge_jax.io.triples import columns, kinds, names
from mkge_jax.progress import some

STEMS = ("entities", "descriptions", "entity2text", "entity2textlong")
_OF_EDGES = re.compile(r"(weighted)?(in|out)?degree|pageranks?|\w*centrality|modularityclass")
"""Numbers that a tool computed from the edges, and so from the test triples too."""
_MAX_NAME_WORDS = 4
"""Beside numbered ids, texts that are no longer than this on average are names."""


def read(source: Any, notes: list[str] | None = None) -> dict[str, Entity]:
    """Entities by id, from a file or a table in memory that belongs to no graph yet."""
    parts = Parts(is_change=True)
    describe(parts, [source])
    if notes is not None:
        notes += parts.origin.notes
    return {label: entity for own in parts.described.values() for label, entity in own.items()}


def describe(parts: Parts, sources: Sequence[Any]) -> None:
    """Adds tables that are known to describe entities. Picture paths are relative to the file."""
    found = []
    for source in sources:
        if tables.is_path(source) and (syntax := rdf.syntax(path := Path(source).expanduser())):
            parts.described[str(path)] = rdf.read(path, syntax).described
            parts.origin.files.append(str(path))
        else:
            largest, *others = tables.read_all(source, width=1, name="entities")
            table = next((own for own in others if own.name.lower() in names.NODE_TABLES), largest)
            unread = [own for own in (largest, *others) if own is not table]
            found.append(dataclasses.replace(table, notes=(tables.only_read([table], unread),)) if unread else table)
    for table in headers.joined(found, parts, may_guess=True, are_nodes=True):
        if not add(parts, table, _key(table, parts)[0], is_guess=False) and len(table):
            raise UserError(
                f"{table.source}: the header {table.names} has no column name, description, image, kind or numbers."
            )


def add_if_used(parts: Parts, table: Table) -> bool:
    """Adds a table of nodes, which is one with a column whose values the edges use."""
    if not len(table) or not table.names and len(table.columns) > 3:
        return False
    key, share = _key(table, parts)
    is_named = key == tables.header_roles(table.names or [], names.NODE_WORDS).get("id")
    is_used = share >= 0.5 or is_named and (share > 0 or parts.is_change) or table.name in names.NODE_TABLES
    if is_used and len(_ids(table, key, parts).unique()) > len(table) / 2:
        add(parts, table, key, is_guess=True)
        return True
    return False


def add(parts: Parts, table: Table, key: int, is_guess: bool) -> bool:
    """Adds the entities whose ids are in the column `key`. False if the other columns say nothing that is of use."""
    notes, header = parts.origin.notes, table.names or []
    notes += table.notes
    roles = _named_roles(table, key) if header else _unnamed_roles(table, is_guess)
    table.refuse_wider(len(header or roles))
    table = without_total(table, key, parts.has_entity, notes)
    ids = _ids(table, key, parts, claims=True)
    entities = _entities(table, ids, roles, _own_kinds(table, parts))

    spare = {c: name for c, name in enumerate(header) if name and c not in roles.values() and table.filled(c).any()}
    found = _numbers(table, ids, spare, notes)
    for label, own in found.items():
        entities[label] = dataclasses.replace(entities[label], numbers=own)
    numeric = {name for own in found.values() for name in own}
    unused = [name for name in spare.values() if _attribute_name(name) not in numeric]
    if header and sorted(name.lower() for name in header) != sorted(roles):
        said = [", ".join(f"{role} from {header[column]!r}" for role, column in sorted(roles.items()))]
        said += [f"numbers from {some(sorted(numeric))}"] if numeric else []
        said += [f"not used: {some(unused)}"] if unused else []
        notes.append(f"{Path(table.source).name}: {'; '.join(said)}.")
    elif is_guess and not header:
        notes.append(
            f"{Path(table.source).name}: its columns are read as {', '.join(sorted(roles, key=roles.__getitem__))}."
        )
    if table.name.lower() == "entity2text" and not header:
        entities = {label: _kg_bert(entity.description) for label, entity in entities.items()}
    parts.described[table.source] = entities
    parts.origin.files += [file for file in table.files if file not in parts.origin.files]
    return bool(len(roles) > 1 or numeric or not unused)


def id_columns(header: Sequence[str]) -> list[int]:
    """All columns, the likeliest to be the id first. One with no name of its own is often a row number."""
    roles = tables.header_roles(header, names.NODE_WORDS)
    unnamed = [c for c, name in enumerate(header) if re.fullmatch(r"|index|unnamed: ?0|__index_level_0__", name, re.I)]
    spare = [c for c in range(len(header)) if c not in roles.values() and c not in unnamed]
    leading = [c for c in spare if c < min(roles.values(), default=len(header))]
    ids = [c for c in spare if re.search(r"(?i:[\W_]id)$|[a-z]I[dD]$", header[c])]
    best_first = [roles.get("id"), *(c for c in leading if c in ids), *leading, *ids, *unnamed, roles.get("name")]
    return [column for column in dict.fromkeys([*best_first, *range(len(header))]) if column is not None]


def name_column(table: Table) -> int | None:
    return _named_roles(table, id_columns(table.names)[0]).get("name") if table.names else None


def _key(table: Table, parts: Parts) -> tuple[int, float]:
    """The column whose values the edges use, and the share of its ids, or of theirs, that they have in common.

    The likeliest by name is kept unless another has far more of their ids, or has them all.
    """
    choices = id_columns(table.names) if table.names else [0]
    endings = {names.stem_and_ending(title)[1] for title in parts.end_titles} - {"", "id"}
    choices.sort(key=lambda c: not table.names or not tables.plain_name(table.names[c]).endswith(tuple(endings)))
    ends = [column for rows in parts.triples.values() for column in rows[::2]]
    some_ends, ids = _distinct([column[: SAMPLE_ROWS // 50] for column in ends]), _ids(table, choices[0], parts)
    if not len(some_ends) or len(ids.filter(pc.is_in(ids, some_ends)).unique()) == len(some_ends) > 1000:
        return choices[0], float(len(some_ends) > 0)
    used = _distinct(ends)
    counts = {c: len(own.filter(pc.is_in(own, used)).unique()) for c in choices for own in [_ids(table, c, parts)]}
    first, best = choices[0], max(choices, key=counts.__getitem__)
    is_far_better = counts[best] > max(2 * counts[first], 1) or counts[first] < counts[best] == len(used)
    key = best if is_far_better and 2 * counts[best] >= min(len(table), len(used)) else first
    return key, counts[key] / max(min(len(table), len(used)), 1)


def _distinct(found: Sequence[pa.ChunkedArray]) -> pa.Array:
    return pa.chunked_array([chunk for column in found for chunk in column.chunks], pa.string()).unique()


def _own_kinds(table: Table, parts: Parts) -> list[str]:
    """For each row, the kind by which the edges tell equal ids apart: from the header, the table's name or a column."""
    column = _named_roles(table, -1).get("kind") if table.names else None
    if not parts.kinds and not (parts.is_change and column is not None):
        return []
    in_use = set(parts.kinds.values())
    if space := next((own for own in (*map(names.space, table.names or []), table.name) if own in in_use), ""):
        return [space] * len(table)
    return [] if column is None else table.column(column).to_pylist()


def _ids(table: Table, column: int, parts: Parts, claims: bool = False) -> pa.ChunkedArray:
    """A column as the edges spell its ids: where they turned the id 7 into `lamp:7`, the row of lamp 7 has that.

    Args:
        claims: whether to record each id's kind, so that a later row of another kind gets an id of its own.
    """
    ids = table.column(column)
    if not parts.kinds and table.names and parts.triples and (place := _named_roles(table, -1).get("kind")) is not None:
        heads = next(iter(parts.triples.values())).heads[:1].to_pylist()
        if any(head.partition("|")[0] in table.distinct(place) for head in heads if "|" in head):
            return pc.binary_join_element_wise(table.column(place), ids, "|")  # JSON ends such as ["lamp", 7].
    if not (own_kinds := _own_kinds(table, parts)):
        return ids
    taken, in_use = parts.kinds if claims else dict(parts.kinds), set(parts.kinds.values())
    renamed = []
    for label, kind in zip(ids.to_pylist(), own_kinds, strict=True):
        typed = kinds.qualified(kind, label)
        is_typed = typed in taken or typed in parts.known_entities
        renamed.append(typed if is_typed or kind in in_use and taken.setdefault(label, kind) != kind else label)
    return pa.chunked_array([renamed], pa.string())


def _entities(table: Table, ids: pa.ChunkedArray, roles: Mapping[str, int], spaces: list[str]) -> dict[str, Entity]:
    entities: dict[str, Entity] = {}
    folder = table.path.parent if table.path else Path()
    for line, (cell,) in table.select(table.widths == 1).rows() if len(roles) > 1 else ():
        if cell.endswith('"'):
            raise UserError(
                f"{table.where(line)}: a cell seems to span lines, but other quote marks in the file do not pair up. "
                "Save it as CSV."
            )
    if not (has_id := table.filled(roles["id"])).all():
        raise UserError(f"{table.where(table.lines[has_id.argmin()])}: the id is missing.")
    blank = [""] * len(table)
    given = {role: table.column(column).to_pylist() for role, column in roles.items() if role != "id"}
    cells = [given.get(role, blank) for role in ("name", "description", "image")] + [given.get("kind", spaces or blank)]
    for line, label, name, description, paths, kind in zip(table.lines.tolist(), ids.to_pylist(), *cells, strict=True):
        images = tuple(folder / part.strip() for part in paths.split("|") if part.strip()) if paths else ()
        entity = Entity(name, description, images, kind.removeprefix(":"))
        if label in entities:
            entity = _repeat(entities[label], entity, f"{table.where(line)}: {label!r}")
        entities[label] = entity
    return entities


def without_total(table: Table, id_column: int, is_known: Callable[[str], bool], notes: list[str]) -> Table:
    """A spreadsheet often ends with a row of sums."""
    last = table.column(id_column)[-1].as_py() if len(table) > 1 else ""
    if tables.plain_name(last) not in ("total", "totals", "grandtotal", "sum") or is_known(last):
        return table
    if not all(values.readings(cell) for cell in table.cells(len(table) - 1) if cell not in ("", last)):
        return table
    notes.append(f"{table.where(table.lines[-1])}: {last!r} is a row of sums, and no entity.")
    return table.select(slice(-1))


def _numbers(table: Table, ids: pa.ChunkedArray, spare: Mapping[int, str], notes: list[str]) -> Numbers:
    titles = {column: _attribute_name(title) for column, title in spare.items()}
    titles = {column: name for column, name in titles.items() if not attributes.is_identifier(name)}
    titles = {column: name for column, name in titles.items() if not _OF_EDGES.fullmatch(tables.plain_name(name))}
    lines, labels = (table.lines.tolist(), ids.to_pylist()) if titles else ([], [])
    cells = {name: list(map(attributes.Cell, lines, labels, table.column(c).to_pylist())) for c, name in titles.items()}
    exact = [name for column, name in titles.items() if column in table.exact]
    return attributes.from_columns(table, cells, exact, notes, required=False)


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


def _named_roles(table: Table, key: int) -> dict[str, int]:
    """Beside `drug_id`, `drug_name` is the name. A `label` that many rows share is a kind."""
    header = table.names or []
    titles = list(header)
    for column, title in enumerate(header):  # Where nodes and edges share a table, a type may be the edges' alone.
        if tables.plain_name(title) == "type" and len(table) > 1:
            found = set(contents.examples(table, column))
            titles[column] = "" if len(found) <= 1 and found <= columns.MARKERS else title
    label = tables.header_roles(titles, {"label": ["label"]}).get("label", key)
    if label != key and len(table) > 3 and contents.variety(table, label) <= 0.5:
        titles[label] = "labels"
    roles = (columns.about_end(table, key) if key >= 0 else {}) | tables.header_roles(titles, names.NODE_WORDS)
    return roles | {"id": key}


def _unnamed_roles(table: Table, is_guess: bool) -> dict[str, int]:
    width = int(table.widths[: tables.MAX_TITLE_ROWS + 1].max(initial=1))
    if width > 3:
        raise UserError(f"{table.source} has {width} columns. Add a header that names id, name and description.")
    if is_guess and (few := [column for column in range(1, width) if contents.variety(table, column) <= 0.5]):
        return {"id": 0, "kind": few[0]} | ({"name": 3 - few[0]} if width == 3 else {})
    if width == 3:
        return {"id": 0, "name": 1, "description": 2}
    sample = table.sample()
    are_numbered = all(label.isdecimal() for label in sample.distinct(0))
    if (are_numbered or is_guess) and table.name.lower() not in STEMS[1:]:
        words = [len(cell.split()) for cell in sample.distinct(1)]
        if sum(words) <= _MAX_NAME_WORDS * len(words):
            return {"id": 0, "name": 1}
    return {"id": 0, "description": 1}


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

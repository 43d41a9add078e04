"""Reading wide tables: each one's header, its ids, and what each of its columns holds."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.graph.labels import canonical
from mkge_jax.io import entity_files, tables, values
from mkge_jax.io.formats.table import SAMPLE_ROWS, Row, Table
from mkge_jax.io.formats.text import stem_and_suffix
from mkge_jax.io.wide import lists, quantities, roles
from mkge_jax.io.wide.lists import ListStyle
from mkge_jax.io.wide.quantities import Quantities
from mkge_jax.io.wide.roles import Key
from mkge_jax.progress import some

_PROSE_STEMS = ("readme", "license", "licence", "credits")
_PROGRAMS_BLANKS = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "\\N", "?"}


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """
    Attributes:
        place: its number in the table, from 0.
        cells: a text for each row, which is empty where the cell is blank.
        lists: how it is written, if its cells hold several values.
        target: the table whose ids a link holds.
    """

    name: str
    place: int
    role: str
    cells: list[str]
    lists: ListStyle | None = None
    target: str = ""
    quantities: Quantities | None = None

    @property
    def is_relation(self) -> bool:
        return self.role in (roles.CATEGORY, roles.LIST, roles.LINK)

    @property
    def blank(self) -> np.ndarray:
        return np.array([not cell for cell in self.cells])

    def items(self) -> list[tuple[str, ...]]:
        """Each row's values."""
        split = {cell: self.lists.split(cell) if self.lists else (cell,) for cell in set(self.cells)} | {"": ()}
        return [split[cell] for cell in self.cells]


@dataclasses.dataclass(frozen=True, eq=False)
class Sheet:
    """A wide table.

    Attributes:
        name: the kind of its rows: the file's name, or `row` for a table in memory.
        source: the file, or the table in memory.
        table: the rows of items, without a title or the header.
        header: the columns' names, no two alike.
        header_row: the header as it was written. Its line is 0 if the format keeps it apart from the rows.
        id: the column of ids, or nothing if the rows are numbered.
    """

    name: str
    source: Any
    table: Table
    header: list[str]
    header_row: Row
    id: str
    ids: list[str]
    columns: Sequence[Column] = ()

    def having(self, *wanted: str) -> list[Column]:
        return [column for column in self.columns if column.role in wanted]


def read(data: Any, id: str | None, columns: str | None, notes: list[str]) -> list[Sheet]:
    """Reads a file, the tables of a folder, or a table in memory.

    Args:
        id: the column of ids, or nothing to number the rows. For a folder, several with commas between them.
            None takes the likeliest.
        columns: corrections, such as `zip=category`. In a folder, `shops.zip` names the column of one table.
    """
    if not isinstance(id, str | None):
        raise UserError(f"id={id!r} must be the name of a column, or '' to number the rows.")
    corrected, sources = roles.corrections(columns), _sources(data, notes)
    sheets = [_opened(name, source, id, len(sources) > 1, notes) for name, source in sources.items()]
    names = {own for s in sheets for name in s.header for own in (name, f"{s.name}.{name}")}
    for flag, asked in (("columns", list(corrected)), ("id", id.split(",") if id and id not in names else [])):
        if unknown := [name for name in asked if name not in names]:
            there = list(dict.fromkeys(name for sheet in sheets for name in sheet.header))
            raise UserError(f"--{flag} names {unknown[0]!r}, which is no column. There are {some(there, 30)}.")
    keys = {sheet.name: Key(sheet.id, set(map(canonical, sheet.ids))) for sheet in sheets if sheet.id}
    return [_with_columns(sheet, keys, corrected, notes) for sheet in sheets]


def _sources(data: Any, notes: list[str]) -> dict[str, Any]:
    if not tables.is_path(data):
        return {"row": data}
    path = Path(data).expanduser()
    if data == "" or not path.exists():
        raise UserError(f"--data={data} is not a table or a folder of tables.")
    if not path.is_dir():
        return {stem_and_suffix(path)[0]: path}
    entries = [entry for entry in sorted(path.iterdir()) if not entry.name.startswith((".", "~$"))]
    found: dict[str, Path] = {}
    unread = []
    for entry in entries:
        stem, suffix = stem_and_suffix(entry)
        if stem in _PROSE_STEMS or entry.name.lower() == "images":
            continue
        if not entry.is_file() or suffix not in tables.SUFFIXES:
            unread += [entry.name] if entry.is_file() else []
        elif found.setdefault(stem, entry) != entry:
            raise UserError(f"{path} has both {found[stem].name} and {entry.name}. Keep one of them.")
    if not found:
        raise UserError(f"{path} holds no table.")
    if unread:
        notes.append(f"Not read: {some(unread)}.")
    return found


def _opened(name: str, source: Any, id: str | None, is_one_of_several: bool, notes: list[str]) -> Sheet:
    table = tables.read(source, width=2)
    notes += table.notes
    asked = [id, *id.split(",")] if id else []
    header, header_row, table = _cut_header(table, asked)
    if not len(table):
        raise UserError(f"{table.source} has no rows below its header.")
    first_filled = next(place for place, cell in enumerate(table.cells(len(table) - 1)) if cell)
    table = entity_files.without_total(table, first_filled, lambda label: False, notes)
    asked = [own.removeprefix(f"{name}.") if own not in header else own for own in asked]
    chosen = [own for own in asked if own in header]
    if is_one_of_several:  # Another table's id is a link here.
        chosen = [own for own in chosen if _is_key(table, header.index(own))] or [own for own in chosen if own == "id"]
    if not chosen and (id is None or id and is_one_of_several):
        chosen = [own for own in header if _seems_id(own) and _is_key(table, header.index(own))]
    if not chosen:
        return Sheet(name, source, table, header, header_row, "", [str(row + 1) for row in range(len(table))])
    return Sheet(name, source, table, header, header_row, chosen[0], _ids(table, header.index(chosen[0]), chosen[0]))


def _cut_header(table: Table, ids: Collection[str]) -> tuple[list[str], Row, Table]:
    """The columns' names, the row that they come from, and the rows below it. A title above it has few cells."""
    cells, line = table.names, 0
    if cells is None:
        if not len(table):
            raise UserError(f"{table.source} is empty.")
        top = tables.top_rows(table)
        filled = [sum(map(bool, row)) for row in top]
        wide = [row for row, count in enumerate(filled) if 2 * count > max(filled)]
        row = next((row for row in wide if not set(ids).isdisjoint(top[row])), wide[0])
        cells, line = top[row], int(table.lines[row])
        table = table.select(slice(row + 1, None)).without(cells)
        table.refuse_wider(len(cells))
    header: list[str] = []
    for place, cell in enumerate(cells):
        name = cell.strip() or f"column {place + 1}"
        numbered = (f"{name} {count}" for count in itertools.count(2))
        header.append(next(own for own in numbered if own not in [*header, *cells]) if name in header else name)
    return header, (line, cells), table


def _seems_id(name: str) -> bool:
    return (
        tables.plain_name(name) in ("id", "key", "code", "sku")
        or name.lower().endswith(("_id", " id"))
        or name.endswith(("Id", "ID"))
    )


def _is_key(table: Table, place: int) -> bool:
    return len(table.distinct(place)) == len(table)


def _ids(table: Table, place: int, name: str) -> list[str]:
    ids, first_lines = table.column(place).to_pylist(), dict[str, int]()
    for line, label in zip(table.lines.tolist(), ids, strict=True):
        if not label or (first := first_lines.setdefault(canonical(label), line)) != line:
            fault = (
                f"{label!r} is the id of {table.where(first).rpartition(', ')[2]} too" if label else "there is no id"
            )
            raise UserError(
                f"{table.where(line)}: {fault}. Each row needs its own value in {name}. "
                "--id= with nothing after it numbers the rows."
            )
    return ids


def _with_columns(sheet: Sheet, keys: Mapping[str, Key], corrected: Mapping[str, str], notes: list[str]) -> Sheet:
    said = {name: corrected.get(f"{sheet.name}.{name}", corrected.get(name, "")) for name in sheet.header}
    columns = [_column(sheet, place, said[name], keys) for place, name in enumerate(sheet.header)]
    if names := [column.name for column in columns if column.role == roles.NAME]:
        best = roles.best_name([name for name in names if said[name]] or names)
        columns = [dataclasses.replace(c, role=roles.TEXT) if c.name in set(names) - {best} else c for c in columns]
    numeric = {column.name: column.place for column in columns if column.role in (roles.NUMBER, roles.DATE)}
    found = quantities.read(sheet.table, numeric, notes)
    for name in numeric.keys() - found.keys():
        if said[name] and sheet.table.filled(numeric[name]).any():
            raise UserError(f"{sheet.table.source}: {name} cannot be read as numbers or dates. {' '.join(notes)}")
    columns = [_with_quantities(c, found.get(c.name)) if c.name in numeric else c for c in columns]
    return dataclasses.replace(sheet, columns=_with_marked_blanks(columns, notes))


def _column(sheet: Sheet, place: int, said: str, keys: Mapping[str, Key]) -> Column:
    name, cells = sheet.header[place], sheet.table.column(place).to_pylist()
    if name == sheet.id:
        return Column(name, place, roles.ID, cells)
    given = [cell for cell in cells if cell]
    given = given[:: len(given) // SAMPLE_ROWS + 1]
    is_unnamed = name in (f"column {place + 1}", "__index_level_0__") or name.startswith("Unnamed: ")
    if not said and is_unnamed and all(map(str.isdecimal, given)):  # The row numbers that pandas and R write.
        return Column(name, place, roles.IGNORE, cells)
    earlier = re.fullmatch(r"(.+)_(confidence|low|high|reason)(_\d+)?", name)  # What `fill` has added.
    if not said and earlier and {earlier[1], f"{earlier[1]}_confidence"} <= set(sheet.header):
        return Column(name, place, roles.IGNORE, cells)
    role, style = said or roles.of_values(name, given), lists.likeliest_style(given)
    own_rows = sum(cell == label for cell, label in zip(cells, sheet.ids, strict=True))
    may_link = said == roles.LINK or not said and 2 * own_rows < len(given)  # A copy of the ids links nothing.
    if may_link and (link := _link(Column(name, place, roles.LINK, cells), given, style, keys, sheet, bool(said))):
        return link
    return Column(name, place, role, cells, style if role == roles.LIST else None)


def _link(
    column: Column, given: Sequence[str], style: ListStyle, keys: Mapping[str, Key], sheet: Sheet, is_said: bool
) -> Column | None:
    """The column as a link, with one id in a cell or several."""
    whole, ids = set(map(canonical, given)), {name: key.ids for name, key in keys.items()}
    pieces = {item for cell in whole for item in style.split(cell)}
    hits = collections.Counter[str]({name: len((whole | pieces) & known) for name, known in ids.items()})
    if not hits.total():
        if is_said:
            raise UserError(f"{sheet.table.source}: {column.name} is to be a link, but holds no id of any row.")
        return None
    is_list = max(len(pieces & known) for known in ids.values()) > max(len(whole & known) for known in ids.values())
    target = roles.linked_table(column.name, pieces if is_list else whole, keys, sheet.name)
    if target is None and is_said:
        target = sheet.name if hits[sheet.name] == max(hits.values()) else hits.most_common(1)[0][0]
    if target is None:
        return None
    is_list = is_list or any(cell not in ids[target] and set(style.split(cell)) <= ids[target] for cell in whole)
    return dataclasses.replace(column, target=target, lists=style if is_list else None)


def _with_quantities(column: Column, found: Quantities | None) -> Column:
    if found is None:
        return dataclasses.replace(column, role=roles.IGNORE)
    role = roles.DATE if isinstance(found.style, quantities.DateStyle) else roles.NUMBER
    return dataclasses.replace(column, role=role, quantities=found)


def _with_marked_blanks(columns: Sequence[Column], notes: list[str]) -> list[Column]:
    """Among numbers, `NA` is a blank. Elsewhere it may be Namibia, unless the table writes all its blanks so."""
    marks = {cell for c in columns if c.quantities for cell in set(c.cells) if cell and values.is_missing(cell)}
    result = []
    for column in columns:
        is_marked = column.role != roles.ID and "" not in column.cells
        own = marks if column.quantities else marks & _PROGRAMS_BLANKS if is_marked else set()
        if own := own.intersection(column.cells):
            if not column.quantities:
                notes.append(f"In {column.name}, {some(sorted(own))} is a blank, as it is among the numbers.")
            column = dataclasses.replace(column, cells=["" if cell in own else cell for cell in column.cells])
        result.append(column)
    return result

"""Numeric attributes, from the columns of a table of entities or from a table of id, attribute and value."""

import collections
import re
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mkge_jax.errors import UserError
from mkge_jax.io import tables, values
from mkge_jax.io.formats.table import Table
from mkge_jax.io.parts import Numbers
from mkge_jax.progress import some

_WORDS = {
    "id": ["id", "entityid", "entity", "head", "subject", "uri", "iri", "sku", "key"],
    "attribute": ["attribute", "attr", "property", "predicate", "relation", "name", "feature", "variable", "key"],
    "value": ["value", "val", "number", "literal", "object", "tail"],
}
_CODES = {"id", "ids", "idx", "row", "unnamed", "key", "code", "sku", "ean", "upc", "gtin", "isbn", "barcode"}
_CODES |= {"zip", "zipcode", "postcode", "phone", "fax"}
_SAMPLE = 1000
_MIN_READABLE = 0.5
"""A column with no more than this share of numbers or dates holds text."""


class Cell(NamedTuple):
    line: int
    entity: str
    text: str


def read(path: Path, notes: list[str]) -> Numbers:
    """Reads a table of id, attribute and value, with a header or in that order."""
    table = tables.read(path, width=3)
    notes += table.notes
    order, width = [0, 1, 2], 3
    for row, cells in enumerate([table.names] if table.names else tables.top_rows(table)):
        roles = tables.header_roles(cells, _WORDS)
        if len(set(roles.values())) == 3:
            order, width = [roles[role] for role in _WORDS], len(cells)
            table = table if table.names else table.select(slice(row + 1, None)).without(cells)
            break
    table.refuse_wider(width, "The columns are id, attribute and value, unless a header names more.")
    if _readings([Cell(0, "", name) for name in table.sample().column(order[1]).to_pylist()]):
        raise UserError(
            f"{path} must have a row of id, attribute and value for each value, but its attributes are numbers. "
            "A table with a column for each attribute belongs in entities.tsv."
        )
    columns = collections.defaultdict(list)
    for line, cells in table.rows():
        entity, attribute, text = (cells[column] if column < len(cells) else "" for column in order)
        if not entity or not attribute:
            raise UserError(f"{path}, line {line}: expected an id, an attribute and a value, found {cells!r:.200}.")
        columns[attribute].append(Cell(line, entity, text))
    exact = columns if order[2] in table.exact else ()
    numbers = from_columns(table, columns, exact, notes, required=True)
    used = {attribute for own in numbers.values() for attribute in own}
    if unused := [attribute for attribute in columns if attribute not in used]:
        notes.append(f"{path.name}: not used, since they are not numbers or dates: {some(unused)}.")
    return numbers


def is_identifier(name: str) -> bool:
    """Whether a column's name says that its numbers name things and measure nothing."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    is_row_number = name == "#" or words in (["index"], ["index", "level"])
    return is_row_number or bool(words) and words[-1] in _CODES


def from_columns(
    table: Table, columns: Mapping[str, Sequence[Cell]], exact: Container[str], notes: list[str], *, required: bool
) -> Numbers:
    """The values of those columns that hold numbers or dates.

    Args:
        exact: the columns that were stored as numbers.
        required: whether a value that has two meanings is an error. Otherwise its column is left out, with a note.
    """
    readable = {name: found for name, cells in columns.items() if (found := _readings(cells))}
    table_styles = values.styles_shown(options for found in readable.values() for options in found.values())
    numbers: Numbers = collections.defaultdict(dict)
    for name, found in readable.items():
        cells = [cell for cell in columns[name] if cell.text in found]
        try:
            meanings = _meanings(table, name, cells, found, {values.POINT} if name in exact else table_styles, notes)
        except UserError as error:
            if required:
                raise
            notes.append(f"{error} Until then {name} is not used.")
            continue
        if bad := [cell for cell in cells if cell.text not in meanings]:
            notes.append(
                f"{table.where(bad[0].line)}: {bad[0].text!r:.60} is no number or date. "
                f"{len(bad):,} such values of {name} count as missing."
            )
        conflicts = 0
        for cell in cells:
            if cell.text in meanings:
                conflicts += numbers[cell.entity].setdefault(name, meanings[cell.text]) != meanings[cell.text]
        if conflicts:
            notes.append(
                f"{table.source}: {conflicts:,} values of {name} differ from the entity's first, which is kept."
            )
    return dict(numbers)


def _readings(cells: Sequence[Cell]) -> dict[str, values.Readings]:
    """The readings of each text that is present, or nothing if the column is not numeric."""
    texts = [cell.text for cell in cells if not values.is_missing(cell.text)]
    sample = texts[:: len(texts) // _SAMPLE + 1]
    if sum(bool(values.readings(text)) for text in sample) <= _MIN_READABLE * len(sample):
        return {}
    return {text: values.readings(text) for text in dict.fromkeys(texts)}


def _meanings(
    table: Table,
    name: str,
    cells: Sequence[Cell],
    found: Mapping[str, values.Readings],
    table_styles: set[str],
    notes: list[str],
) -> dict[str, float]:
    """Settles each text by the styles that its column shows, or else by those that the table shows."""
    column_styles = values.styles_shown(found.values())
    meanings: dict[str, float] = {}
    assumed = None
    for cell in cells:
        options = found[cell.text]
        if not options or cell.text in meanings:
            continue
        styles = column_styles & options.keys() or table_styles & options.keys()
        value = values.settle(options, styles)
        if value is None and not styles and values.POINT in options and "." in cell.text:
            value, assumed = options[values.POINT], assumed or cell
        if value is None:
            raise UserError(f"{table.where(cell.line)}: {values.ambiguity(cell.text, options)}")
        meanings[cell.text] = value
    if assumed:
        notes.append(
            f"{table.where(assumed.line)}: the point in {assumed.text!r} is read as a decimal point. "
            f"If it marks thousands, write {name} without it."
        )
    return meanings

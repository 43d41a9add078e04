"""Telling a table's header from its first row of data, and joining the parts of one table."""

import dataclasses
import re
import urllib.parse
from collections.abc import Collection, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.io import contents, tables, values
from mkge_jax.io.formats import rdf, text
from mkge_jax.io.formats.table import Table
from mkge_jax.io.parts import Parts
from mkge_jax.io.triples import names

_MANY_ROWS = 20
_VOCABULARY = {word for words in (*names.WORDS.values(), *names.NODE_WORDS.values()) for word in words}
_TELLING = {*names.RELATION_WORDS, "id", "name", "title", "description"}
"""One of these is enough to make a header of a row whose labels occur nowhere else."""


def cut(table: Table, known: Parts, *, may_guess: bool = True, are_nodes: bool = False) -> Table:
    """The table with its header as `names`, if it has one. Any rows above that are a title.

    Args:
        known: what has been read so far. A row of its labels is no header.
        may_guess: whether a header may be in unfamiliar words.
        are_nodes: whether the table is known to describe entities, so that only its first column holds labels.
    """
    top = [] if table.names else tables.top_rows(table)
    filled = [sum(map(bool, cells)) for cells in top]
    for row, cells in enumerate(top):
        if filled[row] < min(2, max(filled)):
            continue
        rest = table.select(slice(row + 1, None))
        is_first = all(count < min(filled[row], 3) for count in filled[:row])
        is_header = _is_in_known_words(cells, rest.sample().without(cells), known, is_first, are_nodes)
        if not is_header and may_guess and is_first and filled[row] >= min(3, max(filled)):
            is_header = not known.has_entity(cells[0]) and _is_unlike(cells, rest, are_nodes)
        if is_header:
            notes = [f"{table.source}: the lines above line {table.lines[row]} are a title."] * bool(row)
            if not are_nodes and sum(map(_is_word, cells)) < min(filled[row], 3):
                notes.append(f"{table.where(table.lines[row])}: {cells} was read as a header.")
            return dataclasses.replace(rest.without(cells), names=cells, notes=(*table.notes, *notes))
        if known.has_entity(cells[0]) if are_nodes else filled[row] >= min(3, max(filled)) and _occurring(rest, cells):
            break  # This row is data, so no later one is the header.
    return table


def is_doubtful(table: Table) -> bool:
    """Whether the first row may be a header after all, since it shares no label with the others."""
    return not table.names and len(table) > 2 and not _occurring(table.select(slice(1, None)), table.cells(0))


def joined(shards: Sequence[Table], known: Parts, *, may_guess: bool, are_nodes: bool = False) -> list[Table]:
    """Cuts the headers, and makes one table of those that have one name and the same columns.

    A part without a header has that of the part before it. A folder such as `relation=likes` adds a column.
    """
    groups: dict[object, list[Table]] = {}
    headers: dict[str, list[str] | None] = {}
    for table in shards:
        if table.name in headers and not table.names and len(table) and table.cells(0) == headers[table.name]:
            table = dataclasses.replace(table.select(slice(1, None)), names=table.cells(0))
        table = cut(table, known, may_guess=may_guess and table.name not in headers, are_nodes=are_nodes)
        if not table.names and table.usual_width == len(headers.get(table.name) or ()) > 0:
            table = dataclasses.replace(table, names=headers[table.name])
        headers[table.name] = table.names
        for folder in table.path.parents if table.path and tables.is_part(table.path) else ():
            if not (partition := re.fullmatch("(.+)=(.*)", folder.name)):
                break
            table = table.with_constant(partition[1], urllib.parse.unquote(partition[2]))
        groups.setdefault((table.name, tuple(table.names or ())), []).append(table)
    return [Table.joined(group) for group in groups.values()]


def may_name_nodes(path: Path) -> bool:
    """Whether a file is worth reading as a table of nodes with a header. Text that is none may be large."""
    if text.stem_and_suffix(path)[1] not in tables.TEXT_SUFFIXES or tables.is_part(path):
        return not rdf.syntax(path)
    cells = re.split(r"[\t,;|\n]", "\n".join(text.start(path).splitlines()[:3]))
    return any(_is_word(cell.strip('" ')) for cell in cells)


def _is_word(cell: str) -> bool:
    return tables.plain_name(cell) in _VOCABULARY or bool(re.search(r"\w[_. ](?i:id)$|[a-z]I[dD]$", cell))


def _is_in_known_words(cells: list[str], below: Table, known: Parts, is_first: bool, are_nodes: bool) -> bool:
    paired = {column for pair in names.pairs(cells) for thing in pair[:2] for column in thing.values()}
    words = [cell for column, cell in enumerate(cells) if _is_word(cell) or column in paired]
    if not words:
        return False
    # Above `node3`, `node1` is a label.
    counted = {cell.rstrip("0123456789") for row in tables.top_rows(below) for cell in row if cell[-1:].isdecimal()}
    words = [cell for cell in words if not (cell[-1].isdecimal() and cell[:-1] in counted)]
    plain, others = set(map(tables.plain_name, words)), [cell for cell in cells if cell and cell not in words]
    is_plain = len(words) >= 2 and (not others or len(words) >= 3 or "id" in plain)
    if are_nodes:  # An entity may be called `key`, and another described as `text`.
        is_entity = (
            not is_plain and len(cells) <= 3 and known.has_entity(cells[0]) and cells[0] not in below.distinct(0)
        )
        return is_plain or bool(words) and is_first and not is_entity
    in_use = _occurring(below, cells) | {cell for cell in cells if known.has_entity(cell) or known.has_relation(cell)}
    is_spelled_out = all(len(word) > 1 for word in words)
    if is_plain and is_first and (is_spelled_out or len(below) > _MANY_ROWS):
        # A graph of words may have the entities `head`, `relation` and `tail`, but hardly the relation `relation`.
        place = tables.header_roles(cells, names.WORDS).get("relation")
        is_relation = place is not None and (known.has_relation(cells[place]) or cells[place] in below.distinct(place))
        return not (is_relation and (in_use.issuperset(others or words) or not is_spelled_out))
    if is_plain:
        return not in_use and (is_first or is_spelled_out and len(words) >= 3)
    # `product,relation,maker` could be a fact, unless its labels occur nowhere else.
    is_enough = len(words) >= 2 and is_spelled_out or bool(plain & _TELLING)
    return is_enough and is_first and len(below) > 0 and not below.in_memory and 5 * len(in_use) <= len(others)


def _is_unlike(cells: Sequence[str], below: Table, are_nodes: bool) -> bool:
    """Whether a row is words above numbers, or the only row whose labels, relation included, never recur."""
    sample, places = below.sample(), [place for place, cell in enumerate(cells) if cell]
    if not len(sample) or not are_nodes and _occurring(sample, cells):
        return False
    if not any(map(values.readings, cells)):
        numeric = [contents.are_numbers(sample, place) for place in places]
        if any(numeric[1:]) if are_nodes else len(sample) >= (2 if all(numeric) else 4) and any(numeric):
            return True
    if are_nodes or len(sample) <= _MANY_ROWS:
        return False
    rarest = [pc.min(pc.value_counts(sample.column(place)).field("counts")).as_py() for place in places]
    return max(rarest) >= 3 and not _occurring(below, cells)


def _occurring(table: Table, labels: Collection[str]) -> set[str]:
    """Those of `labels` that some cell holds. The sample is searched first, since it mostly settles the matter."""
    wanted = pa.array([label for label in labels if label], pa.string())
    for part in (table.sample(), table):
        found = {
            label for column in part.columns for label in column.filter(pc.is_in(column, wanted)).unique().to_pylist()
        }
        if found:
            return found
    return set()

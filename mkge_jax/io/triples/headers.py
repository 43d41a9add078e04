"""Telling the header of a table of triples from its first fact."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.io import tables
from mkge_jax.io.formats.table import Table
from mkge_jax.io.parts import Parts
from mkge_jax.io.triples import columns

_MANY_ROWS = 20


def find(table: Table, known: Parts, is_first: bool) -> int | None:
    """The row that is the header, if one is. Any rows above it are a title.

    Args:
        known: what has been read so far. A row of its labels is no header.
        is_first: whether no triple has been read yet. Only then can a header in unfamiliar words be recognised.
    """
    top = tables.top_rows(table)
    for row, cells in enumerate(top):
        if _names_roles(table, top, row, known):
            return row
        if sum(map(bool, cells)) >= 3 and row + 1 < len(top) and _occurring(table.select(slice(row + 1, None)), cells):
            break  # This row is a fact, so no later one is the header.
    first = next((row for row, cells in enumerate(top) if sum(map(bool, cells)) >= 3), None)
    if is_first and first is not None and not table.in_memory:
        return first if _is_unlike(top[first], table.select(slice(first + 1, None))) else None
    return None


def doubt(table: Table) -> str | None:
    """A note if the first row was taken for a fact although it shares no label with the others."""
    if len(table) > _MANY_ROWS and not _occurring(table.select(slice(1, None)), table.cells(0)):
        return (
            f"{table.source}: the first row, {table.cells(0)}, was read as a triple. "
            "If it is a header, name its columns head, relation and tail."
        )
    return None


def _names_roles(table: Table, top: list[list[str]], row: int, known: Parts) -> bool:
    cells = top[row]
    roles = tables.header_roles(cells, columns.WORDS)
    names = [cells[column] for column in roles.values()]
    spelled_out = all(len(name) > 1 for name in names)
    names_relation = any(tables.plain_name(name) in columns.RELATION_WORDS for name in names) and len(cells) >= 3
    if not (len(roles) == 3 or names_relation or len(roles) == 2 and spelled_out):
        return False
    below = table.select(slice(row + 1, None)).sample().without(cells)
    in_use = _occurring(below, cells) | {cell for cell in cells if known.has_entity(cell) or known.has_relation(cell)}
    is_under_title = all(sum(map(bool, above)) < 3 for above in top[:row])
    if len(roles) == 3 and is_under_title and (spelled_out or len(below) > _MANY_ROWS):
        # A graph of words may have the entities `head`, `relation` and `tail`, but hardly the relation `relation`.
        relation = cells[roles["relation"]]
        is_relation = known.has_relation(relation) or relation in below.distinct(roles["relation"])
        return not (is_relation and (in_use.issuperset(names) or not spelled_out))
    if len(roles) == 3 and spelled_out:
        return not in_use
    if len(roles) < 3 and (not len(below) or table.in_memory):
        return False
    # `s,r,t` or `product,relation,maker` could be a fact, unless its labels occur nowhere else.
    return is_under_title and not in_use


def _is_unlike(cells: Sequence[str], below: Table) -> bool:
    """Whether a row is words above numbers, or the only row whose labels, relation included, never recur."""
    sample = below.sample()
    if len(sample) < 2 or _occurring(sample, cells):
        return False
    places = [place for place, cell in enumerate(cells) if cell]
    all_numbers = all(pc.all(pc.utf8_is_decimal(sample.column(place))).as_py() for place in places)
    if all_numbers and not any(cell.isdecimal() for cell in cells):
        return True
    rarest = [pc.min(pc.value_counts(sample.column(place)).field("counts")).as_py() for place in places]
    return len(sample) > _MANY_ROWS and max(rarest) >= 3 and not _occurring(below, cells)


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

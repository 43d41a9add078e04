"""Reading the triples of one graph, from each of its files or tables in turn."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mkge_jax.errors import UserError
from mkge_jax.io import tables
from mkge_jax.io.formats import rdf
from mkge_jax.io.formats.table import Table
from mkge_jax.io.parts import Labelled, Parts
from mkge_jax.io.triples import columns, headers, kinds, name_maps, plausibility, truth
from mkge_jax.io.triples.columns import Order
from mkge_jax.io.triples.name_maps import NameMap

WITHDRAWN = "withdrawn"
"""In place of a split, for facts that no longer hold."""
_OPENKE = Order(head=0, relation=2, tail=1)


@dataclasses.dataclass
class _Found:
    """The triples of one table. `is_true` is `bool[rows]`, and `kinds` are those of the heads and of the tails."""

    split: str
    rows: Labelled
    is_true: np.ndarray
    is_negatives: bool
    kinds: Sequence[pa.ChunkedArray] = ()


class TripleReader:
    """Puts triples into `parts` once `finish` is called. The first table's layout serves those without a header.

    Args:
        flag: the value of `--columns`.
        relation_list: labels or numbers that the data lists as its relations.
        entity_map: the labels of numbered entities; `relation_map` likewise.
    """

    def __init__(
        self,
        parts: Parts,
        flag: str | None = None,
        relation_list: Collection[str] = (),
        entity_map: NameMap | None = None,
        relation_map: NameMap | None = None,
    ):
        self._parts, self._notes = parts, parts.origin.notes
        self._flag = columns.from_flag(flag) if flag else None
        self._relation_list = relation_list
        self._maps = {"entities": entity_map, "relations": relation_map}
        self._by_number: dict[str, bool] = {}
        self._order: Order | None = None
        self._header: list[str] = []
        self._found: list[_Found] = []

    def read(self, source: Any, split: str, *, is_negatives: bool = False, name: str = "data") -> None:
        """Reads a file, or rows in memory that messages call `name`. In a file of negatives every row is false."""
        if tables.is_path(source):
            path = Path(source).expanduser()
            self._parts.origin.files.append(str(path))
            if syntax := rdf.syntax(path):
                self._read_rdf(path, syntax, split, is_negatives)
                return
        table = tables.read(source, width=3, name=name)
        self._notes += table.notes
        header, table = self._cut_header(name_maps.without_count_line(table) if table.separator else table)
        if not len(table):
            self._found.append(_Found(split, Labelled.of([]), np.ones(0, bool), is_negatives))
            return
        if not table.in_memory:
            plausibility.check_lines(table)
        truth_column = None if header else self._unnamed_truth(table)
        order = self._choose(table, header, truth_column)
        self._check_rows(table, header, order)
        if self._flag and self._flag.truth is not None and self._flag.truth < len(table.columns):
            truth_column = truth.Truth(self._flag.truth)
        elif header:
            truth_column = truth.from_header(table, header, order, self._notes)
        is_true = truth_column.of_rows(table) if truth_column else np.ones(len(table), bool)
        layout = header or (self._header if len(self._header) == table.usual_width else [])
        typed = [table.column(column) for column in columns.kind_columns(layout) or () if column not in order]
        self._found.append(_Found(split, self._labelled(table, order), is_true, is_negatives, typed))
        if self._parts.is_change:
            for line, cells in (table if split == WITHDRAWN else table.select(np.flatnonzero(~is_true))).rows():
                for column in order:
                    self._parts.origin.places.setdefault(cells[column], table.where(line))

    def read_openke(self, path: Path, split: str) -> None:
        """Reads the numbers of head, tail and relation, under a count line."""
        if not all(self._maps.values()):
            raise UserError(f"{path} holds numbers, and needs entity2id.txt and relation2id.txt beside it.")
        self._parts.origin.files.append(str(path))
        table = name_maps.without_count_line(tables.read(path, width=3))
        self._by_number = dict.fromkeys(self._maps, True)
        order = (
            self._settle(self._flag.order, "--columns") if self._flag else self._settle(_OPENKE, "the OpenKE layout")
        )
        self._check_rows(table, [], order)
        truth_column = self._unnamed_truth(table) if len(table) else None
        is_true = truth_column.of_rows(table) if truth_column else np.ones(len(table), bool)
        self._found.append(_Found(split, self._labelled(table, order), is_true, is_negatives=False))

    def finish(self) -> None:
        parts = self._parts
        if typed := [found for found in self._found if len(found.kinds) == 2]:
            ends = [pair for found in typed for pair in zip(found.rows[::2], found.kinds, strict=True)]
            ids, parts.kinds = kinds.separate(ends, parts.known_entities, self._notes)
            for found, heads, tails in zip(typed, ids[0::2], ids[1::2], strict=True):
                found.rows = found.rows._replace(heads=heads, tails=tails)
        for found in self._found:
            if found.split == WITHDRAWN:
                parts.withdrawn = parts.withdrawn.followed_by(found.rows)
            elif found.is_negatives:
                parts.add_false(found.split, found.rows)
            else:
                parts.triples[found.split] = found.rows.select(found.is_true)
                parts.add_false(found.split, found.rows.select(~found.is_true))

    def _read_rdf(self, path: Path, syntax: str, split: str, is_negatives: bool) -> None:
        triples, described, notes = rdf.read(path, syntax)
        self._settle(Order(0, 1, 2), syntax)
        self._notes += notes
        if described and split != WITHDRAWN:
            self._parts.described[str(path)] = described
            self._parts.self_described.add(str(path))
        self._found.append(_Found(split, Labelled.of(triples), np.ones(len(triples), bool), is_negatives))

    def _cut_header(self, table: Table) -> tuple[list[str], Table]:
        """The names of the columns, if there are any, and the rows below them."""
        if table.names or not len(table):
            return table.names or [], table
        is_first = self._order is None and not self._parts.known_entities
        so_far = dataclasses.replace(self._parts, triples={str(n): found.rows for n, found in enumerate(self._found)})
        row = 0 if table.cells(0) == self._header else headers.find(table, so_far, is_first)
        if row is None:
            if is_first and not table.in_memory and (note := headers.doubt(table)):
                self._notes.append(note)
            return [], table
        header, line = table.cells(row), table.lines[row]
        if row:
            self._notes.append(f"{table.source}: the lines above line {line} are a title.")
        if len(tables.header_roles(header, columns.WORDS)) < 3:
            self._notes.append(f"{table.where(line)}: {header} was read as a header.")
        return header, table.select(slice(row + 1, None)).without(header)

    def _unnamed_truth(self, table: Table) -> truth.Truth | None:
        order = self._flag.order if self._flag else self._order
        if order and len(self._header) == table.usual_width:  # The first file's header serves this one too.
            return truth.from_header(table, self._header, order, self._notes)
        spare = [column for column in range(3, len(table.columns)) if table.filled(column).any()]
        if not spare or order and spare[-1] in order:
            return None
        before = sum(table.sample().filled(column).any() for column in range(spare[-1]))
        is_passed_over = bool(self._flag and spare[-1] < self._flag.width)
        return truth.from_content(table, spare[-1], is_passed_over) if before >= 3 else None

    def _choose(self, table: Table, header: list[str], truth_column: truth.Truth | None) -> Order:
        if self._order is None:
            self._header = header
        if self._flag:
            return self._settle(self._flag.order, "--columns")
        if end := columns.lacking_end(header):
            raise UserError(f"{table.source}: the header {header} has no {end}. Add it, or give --columns.")
        sample = table.sample()
        if order := columns.from_header(header, sample):
            return self._settle_if_plausible(table, order, "the header")
        if columns.named_ends(header) and sum(map(bool, header)) > 2 and not self._order:
            raise UserError(
                f"{table.source}: none of the columns {header} holds relations. {plausibility.ADD_A_RELATION} "
                "Or name the one that does, as in --columns=head,tail,_,relation."
            )
        if self._order:
            return self._order
        filled = np.sum([sample.filled(column) for column in range(len(sample.columns))], axis=0)
        if (filled < 3).any():
            raise plausibility.too_few(table, int((filled < 3).argmax()))
        in_use = [c for c in range(sample.widths.min()) if not truth_column or c != truth_column.column]
        labels = {column: own for column in in_use if (own := sample.distinct(column))}
        if table.in_memory and not header and len(labels) == 3:
            return self._settle(Order(*labels), "the order of the rows' cells")
        parts = self._parts
        if parts.known_entities and (order := columns.from_known(labels, parts.known_entities, parts.known_relations)):
            return self._settle_if_plausible(table, order, "the known labels")
        if len(labels) >= 3 and (found := columns.from_content(labels, self._relation_list)):
            return self._settle_if_plausible(table, *found)
        table.refuse_wider(len(header) or table.usual_width, "Or say what the columns are with --columns.")
        raise UserError(
            f"{table.source}: cannot tell which column holds the relation in rows like {table.cells(0)}. "
            "Give the order, as in --columns=head,relation,tail, with _ for a column to pass over. "
            f"{plausibility.ADD_A_RELATION}"
        )

    def _settle_if_plausible(self, table: Table, order: Order, reason: str) -> Order:
        relations = table.sample().distinct(order.relation)
        listed = any(label in self._relation_list or label in self._parts.known_relations for label in relations)
        if relations and not listed and self._order is None:
            title = tables.plain_name(self._header[order.relation]) if self._header else ""
            is_named = title in columns.WORDS["relation"] and title != "label"
            plausibility.check_relations(table, order, is_named, self._notes)
        return self._settle(order, reason)

    def _settle(self, order: Order, reason: str) -> Order:
        if self._order is None:
            self._order = order
            self._parts.origin.columns = f"{order} (from {reason})"
        return order

    def _check_rows(self, table: Table, header: list[str], order: Order) -> None:
        incomplete = ~np.all([table.filled(column) for column in order], axis=0)
        if incomplete.any():
            raise plausibility.too_few(table, int(incomplete.argmax()))
        width = max(len(header) or table.usual_width, self._flag.width if self._flag else 0)
        flag = str(order) + ",_" * (len(table.columns) - max(order) - 1)
        table.refuse_wider(width, f"To pass over optional cells, give --columns={flag}.")
        if not table.in_memory:
            plausibility.check_ends(table, order)
        if self._parts.known_entities:
            plausibility.check_against_known(table, order, self._parts.known_entities, self._parts.known_relations)

    def _labelled(self, table: Table, order: Order) -> Labelled:
        """The three columns, with labels in place of the numbers of a map. The first table shows which it uses."""
        labelled = {column: table.column(column) for column in order}
        for noun, own in (("entities", [order.head, order.tail]), ("relations", [order.relation])):
            if (name_map := self._maps[noun]) is None:
                continue
            if noun not in self._by_number:
                used = {label for column in own for label in table.sample().distinct(column)}
                self._by_number[noun] = name_map.is_used_by_number(used)
            if self._by_number[noun]:
                labelled |= {column: name_map.labelled(table, column) for column in own}
        return Labelled(*(labelled[column] for column in order))

    def uses_numbers(self, noun: str) -> bool:
        """Whether the triples gave their `entities`, or their `relations`, by the numbers of a map."""
        return self._by_number.get(noun, False)

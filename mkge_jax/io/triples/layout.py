"""Settling the columns of each table of edges, from the flag, the header, the first table or the rows."""

import dataclasses
from collections.abc import Collection

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.io import contents, headers, sorting, tables
from mkge_jax.io.formats.table import SAMPLE_ROWS, Table
from mkge_jax.io.parts import Parts
from mkge_jax.io.triples import columns, names, plausibility, truth
from mkge_jax.io.triples.columns import Order
from mkge_jax.progress import some


class Layout:
    """The first table's layout serves those without a header.

    Args:
        relation_list: labels or numbers that the data lists as its relations.
    """

    def __init__(self, parts: Parts, flag: columns.Flag | None, relation_list: Collection[str]):
        self.flag = flag
        self._parts, self._notes, self._relation_list = parts, parts.origin.notes, relation_list
        self._order: Order | None = None
        self._header: list[str] = []

    @property
    def is_open(self) -> bool:
        """Whether nothing is known of the graph yet."""
        return self._order is None and not self._parts.known_entities

    def settle(self, order: Order, reason: str) -> None:
        if self._order is None:
            self._order = order
            self._parts.origin.columns = f"{order} (from {reason})"

    def with_first_header(self, table: Table) -> Table:
        """Cuts a first row that repeats the first table's header, whatever its words."""
        if table.names or not len(table) or table.cells(0) != self._header:
            return table
        return dataclasses.replace(table.select(slice(1, None)), names=self._header)

    def of(self, edges: sorting.Edges, is_alone: bool) -> tuple[Table, Order, truth.Truth | None]:
        """The table's complete rows, their order, and the column that says which are true."""
        table, parts = edges.table, self._parts
        plausibility.check_lines(table)
        if is_alone and not table.names and not edges.ends and len(self._header) == table.usual_width:
            table = dataclasses.replace(table, names=self._header)
        if self._order is None:
            self._header = table.names or []
        truth_column = None if table.names else self._unnamed_truth(table)
        order, reason = self._choose(table, edges.ends, truth_column, is_alone)
        if self.is_open and not table.in_memory and headers.is_doubtful(table):
            self._notes.append(
                f"{table.source}: the first row, {table.cells(0)}, was read as a triple. "
                "If it is a header, name its columns head, relation and tail."
            )
        if self._order is None and not self.flag and not table.in_memory and order.relation is not None:
            relations = contents.examples(table, order.relation)
            if not any(label in self._relation_list or label in parts.known_relations for label in relations):
                plausibility.check_relations(table, order, self._notes)
        self.settle(order, reason)

        table = plausibility.complete_rows(table, order, is_alone, self._notes)
        width = max(len(table.names or ()) or table.usual_width, self.flag.width if self.flag else 0)
        plausibility.check_width(table, order, width, is_alone)
        plausibility.check_ends(table, order)
        if parts.known_entities and order.relation is not None:
            plausibility.check_against_known(table, order, parts.known_entities, parts.known_relations)
        if self.flag and self.flag.truth is not None and self.flag.truth < len(table.columns):
            truth_column = truth.Truth(self.flag.truth)
        elif table.names:
            truth_column = truth.from_header(table, table.names, order.used, self._notes)
        return table, order, truth_column

    def _unnamed_truth(self, table: Table) -> truth.Truth | None:
        order = self.flag.order if self.flag else self._order
        spare = [column for column in range(3, len(table.columns)) if table.filled(column).any()]
        if not spare or order and spare[-1] in order:
            return None
        before = sum(table.sample().filled(column).any() for column in range(spare[-1]))
        is_passed_over = bool(self.flag and spare[-1] < self.flag.width)
        return truth.from_content(table, spare[-1], is_passed_over) if before >= 3 else None

    def _choose(
        self, table: Table, ends: columns.Ends | None, truth_column: truth.Truth | None, is_alone: bool
    ) -> tuple[Order, str]:
        header, parts = table.names or [], self._parts
        if self.flag:
            return self.flag.order, "--columns"
        is_like_first = header == self._header if header else is_alone and not ends
        if self._order and is_like_first and (self._order.relation is not None or header or table.usual_width == 2):
            return self._order, ""
        roles = tables.header_roles(header, names.WORDS)
        lacking, spare = {"head", "tail"} - roles.keys(), set(map(tables.plain_name, header)) - {"label", "truth"}
        if len(lacking) == 1 and "relation" in roles and len(spare - {"weight", "score"}) == 2:
            raise UserError(f"{table.source}: the header {header} has no {lacking.pop()}. Add that column.")
        if header and ends:
            return self._by_header(table, ends, is_alone), "the header"
        if self._order and is_alone and len(header) == len(self._header or self._order.used):
            return self._order, ""

        labels = columns.in_use(table, truth_column.column if truth_column else None)
        if table.in_memory and not header and len(labels) == 3:
            return Order(*labels), "the order of the rows' cells"
        known = parts.known_entities, parts.known_relations
        if parts.known_entities and len(labels) > 2 and (order := columns.from_known(labels, *known)):
            return order, "the known labels"
        if not header and len(labels) < 2:
            raise plausibility.too_few(table, 0)
        found = columns.from_content(table, labels, self._relation_list) if len(labels) > 1 else None
        if not found or found[1] != "the relation list":
            self._refuse_items(table)
        if found:
            return found
        table.refuse_wider(len(header) or table.usual_width)
        raise UserError(plausibility.unclear(table, labels, is_alone))

    def _by_header(self, table: Table, ends: columns.Ends, is_alone: bool) -> Order:
        header = table.names or []
        if self._order and self._header:  # Of `x_id` and `x_index`, the first table's choice holds.
            titles = [self._header[end] for end in (self._order.head, self._order.tail)]
            if all(title in header and names.stem_and_ending(title)[1] for title in titles):
                ends = header.index(titles[0]), header.index(titles[1])
        choices = columns.relation_choices(table, ends)
        if not choices and len(table) > SAMPLE_ROWS:  # Sorted rows start with one value.
            choices = columns.relation_choices(
                table.select(np.arange(len(table)) % (len(table) // SAMPLE_ROWS + 1) == 0), ends
            )
        known = [
            c
            for c in range(len(header))
            if any(own in self._parts.known_relations for own in contents.examples(table, c))
        ]
        choices = choices or [column for column in known if column not in ends]
        if len(choices) > 1 and is_alone:
            best = min(choices, key=lambda c: (c not in known, -table.filled(c).sum(), not ends[0] < c < ends[1]))
            raise UserError(
                f"{table.source}: any of {some([header[column] for column in choices])} could hold the relation. "
                f"Name that column relation. {plausibility.flag_for(table, Order(ends[0], best, ends[1]))}".strip()
            )
        return Order(ends[0], choices[0] if len(choices) == 1 else None, ends[1])

    def _refuse_items(self, table: Table) -> None:
        """Refuses a table that has a row for each item. Its header may be in words that did not show it to be one."""
        is_guess = not table.names
        if is_guess:
            if not self.is_open or len(table) < 4 or not headers.is_doubtful(table):
                return
            table = dataclasses.replace(table.select(slice(1, None)), names=table.cells(0))
        if not sorting.has_items(table):
            return
        message = (
            f"{table.source} has a row for each item, and no triples: its columns are {some(table.names or [], 8)}."
        )
        if self._parts.is_change:
            raise UserError(f"{message} If it describes entities, name the file entities.")
        if is_guess:
            message = (
                f"{table.source} seems to have a row for each item, under the header {table.names!r:.200}. If its rows "
                "are triples, name their columns head, relation and tail in a header, or in --columns."
            )
        other_way = " If the rows are links after all, name their columns head, relation and tail." * (not is_guess)
        raise UserError(f"{message} {sorting.as_wide([table])}{other_way}")

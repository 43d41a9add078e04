"""Reading the triples of one graph, from each of its files or tables in turn, and the tables of nodes among them."""

import contextlib
import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Entity
from mkge_jax.io import entity_files, headers, sorting, tables
from mkge_jax.io.formats import rdf, text
from mkge_jax.io.formats.table import Table
from mkge_jax.io.parts import Labelled, Parts
from mkge_jax.io.sorting import Edges
from mkge_jax.io.triples import columns, kinds, layout, name_maps, names, plausibility
from mkge_jax.io.triples.columns import Order
from mkge_jax.io.triples.name_maps import NameMap
from mkge_jax.progress import some

WITHDRAWN = "withdrawn"
"""In place of a split, for facts that no longer hold."""
SPLIT_STEMS = {
    "train": ("train", "training", "triples"),
    "valid": ("valid", "validation", "dev", "val"),
    "test": ("test", "testing"),
}
_ONE_RELATION = "linked_to"
_OPENKE = Order(head=0, relation=2, tail=1)


@dataclasses.dataclass
class _Found:
    """The triples of one table.

    Attributes:
        is_true: `bool[rows]`.
        about: for the heads and for the tails, the columns of their `kind`, `name` and `description`.
    """

    source: str
    split: str
    rows: Labelled
    is_true: np.ndarray
    is_negatives: bool
    about: Sequence[dict[str, pa.ChunkedArray]] = ({}, {})


class TripleReader:
    """Puts triples into `parts` once `finish` is called.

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
        self._layout = layout.Layout(parts, columns.from_flag(flag) if flag else None, relation_list)
        self._maps = {"entities": entity_map, "relations": relation_map}
        self._by_number: dict[str, bool] = {}
        self._found: list[_Found] = []
        self._spaces: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._read: list[Table] = []
        self._others: list[Table] = []

    def read(self, source: Any, split: str, *, is_negatives: bool = False, name: str = "data") -> None:
        """Reads a file, or rows in memory that messages call `name`. In a file of negatives every row is false."""
        if tables.is_path(source):
            self.read_files([Path(source).expanduser()], split, is_negatives=is_negatives)
        else:
            self._read_tables(self._headed(tables.read_all(source, 3, name)), {}, split, is_negatives)

    def read_files(self, paths: Sequence[Path], split: str, *, is_negatives: bool = False) -> None:
        """Reads files that together hold edges, and perhaps nodes and other tables too."""
        syntaxes = {path: syntax for path in paths if (syntax := rdf.syntax(path))}
        found = [table for path in paths if path not in syntaxes for table in tables.read_all(path, width=3)]
        found = [name_maps.without_count_line(table) if table.separator else table for table in found]
        self._read_tables(self._headed(found), syntaxes, split, is_negatives)

    def offer(self, paths: Sequence[Path]) -> None:
        """Takes those of these files that are tables of nodes with a header. They may be anything."""
        found = []
        for path in paths:
            with contextlib.suppress(UserError):
                if headers.may_name_nodes(path):
                    found += tables.read_all(path, width=2)
        found = headers.joined(found, self._parts, may_guess=False)
        self._others += [table for table in found if table.names and not columns.named_ends(table)]

    def read_openke(self, path: Path, split: str) -> None:
        """Reads the numbers of head, tail and relation, under a count line."""
        if not all(self._maps.values()):
            raise UserError(f"{path} holds numbers, and needs entity2id.txt and relation2id.txt beside it.")
        self._by_number = dict.fromkeys(self._maps, True)
        if not self._layout.flag:
            self._layout.settle(_OPENKE, "the OpenKE layout")
        self._read_edges(Edges(name_maps.without_count_line(tables.read(path, width=3))), split, False, True)

    def finish(self) -> None:
        parts = self._parts
        self._separate_kinds()
        for found in self._found:
            if found.split == WITHDRAWN:
                parts.withdrawn = parts.withdrawn.followed_by(found.rows)
            elif found.is_negatives:
                parts.add_false(found.split, found.rows)
            else:
                earlier = parts.triples.get(found.split, Labelled.of([]))
                parts.triples[found.split] = earlier.followed_by(found.rows.select(found.is_true))
                parts.add_false(found.split, found.rows.select(~found.is_true))
                self._describe_ends(found)
        unread = [table for table in self._others if not entity_files.add_if_used(parts, table)]
        read = self._read + [table for table in self._others if table not in unread]
        unread = [table for table in unread if table.name]
        for path in dict.fromkeys(table.path for table in unread):
            if beside := [table for table in read if table.path == path]:
                self._notes.append(tables.only_read(beside, [table for table in unread if table.path == path]))

    def uses_numbers(self, noun: str) -> bool:
        """Whether the triples gave their `entities`, or their `relations`, by the numbers of a map."""
        return self._by_number.get(noun, False)

    def _headed(self, found: Sequence[Table]) -> list[Table]:
        so_far = dataclasses.replace(self._parts, triples={str(n): own.rows for n, own in enumerate(self._found)})
        found = [self._layout.with_first_header(table) for table in found]
        return headers.joined(found, so_far, may_guess=self._layout.is_open and not any(t.in_memory for t in found))

    def _read_tables(self, found: list[Table], syntaxes: dict[Path, str], split: str, is_negatives: bool) -> None:
        edges, others = sorting.sort(found, has_rivals=bool(syntaxes))
        holders = {own.table.path for own in edges} | syntaxes.keys()
        main = {path for path in holders if path and text.stem_and_suffix(path)[1] in tables.MAIN_SUFFIXES}
        copies = holders - main if main else set()
        edges, others = (
            [own for own in edges if own.table.path not in copies],
            [t for t in others if t.path not in copies],
        )
        if self._parts.is_change and split == "train":  # A change may be nodes alone, and no file of it is passed over.
            rest = [table for table in others if not sorting.is_plainly_nodes(table)]
            largest = {table.path: table for table in reversed(rest) if table.path not in holders}
            edges += [Edges(table) for table in reversed(largest.values())]
        elif not edges and not syntaxes:
            edges = [Edges(sorting.likeliest(others, self._layout.flag is not None))]
        self._others += [table for table in others if all(table is not own.table for own in edges)]
        for path in (path for path in syntaxes if path not in copies):
            self._read_rdf(path, syntaxes[path], split, is_negatives)
        splits = {stem: own for own in ("valid", "test") for stem in SPLIT_STEMS[own]} if len(found) > 1 else {}
        is_alone = sum(own.table.name.lower() not in splits for own in edges) <= 1
        # A narrow table leaves no choice of ends, and a wide one then takes the same.
        for own in sorted(edges, key=lambda own: (own.table.name.lower() in splits, len(own.table.columns))):
            own_split = splits.get(own.table.name.lower(), split) if split == "train" else split
            self._read_edges(own, own_split, is_negatives, is_alone)

    def _read_rdf(self, path: Path, syntax: str, split: str, is_negatives: bool) -> None:
        triples, described, notes = rdf.read(path, syntax)
        self._layout.settle(Order(0, 1, 2), syntax)
        self._notes += notes
        self._parts.origin.files.append(str(path))
        if described and split != WITHDRAWN:
            self._parts.described[str(path)] = described
            self._parts.self_described.add(str(path))
        self._found.append(_Found(str(path), split, Labelled.of(triples), np.ones(len(triples), bool), is_negatives))

    def _read_edges(self, edges: Edges, split: str, is_negatives: bool, is_alone: bool) -> None:
        """`is_alone`: whether the split has no other table, so that `--columns` could say what this one's are."""
        table, parts = edges.table, self._parts
        self._notes += table.notes
        self._read.append(table)
        parts.origin.files += [file for file in table.files if file not in parts.origin.files]
        if not len(table):
            self._found.append(_Found(table.source, split, Labelled.of([]), np.ones(0, bool), is_negatives))
            return
        table, order, truth_column = self._layout.of(edges, is_alone)
        is_true = truth_column.of_rows(table) if truth_column else np.ones(len(table), bool)
        ends = order.head, order.tail
        about = [{r: table.column(c) for r, c in columns.about_end(table, e).items() if c not in order} for e in ends]
        titles = tuple(dict(enumerate(table.names or [])).get(end, "") for end in ends)
        parts.end_titles.update(titles)
        spaces = edges.spaces if any(edges.spaces) else self._spaces.get(titles, tuple(map(names.space, titles)))
        is_open = is_alone and titles not in self._spaces and not self._layout.flag
        if is_open and not any(spaces) and not any("kind" in own for own in about):
            spaces = kinds.of_id_columns(table, ends, parts.known_entities, has_nodes=bool(self._others))
        if is_alone:  # The other splits follow.
            self._spaces[titles] = spaces
        for own, space in zip(about, spaces, strict=True):
            own |= {"kind": _constant(space, table)} if space else {}
        rows = self._labelled(table, order, is_alone)
        self._found.append(_Found(table.source, split, rows, is_true, is_negatives, about))
        if parts.is_change:
            for line, cells in (table if split == WITHDRAWN else table.select(~is_true)).rows():
                for column in order.used:
                    parts.origin.places.setdefault(cells[column], table.where(line))

    def _labelled(self, table: Table, order: Order, is_alone: bool) -> Labelled:
        """The three columns, with labels in place of the numbers of a map. The first table shows which it uses."""
        labelled: dict[int | None, pa.ChunkedArray] = {column: table.column(column) for column in order.used}
        for noun, own in (("entities", [order.head, order.tail]), ("relations", order.used[1:-1])):
            if (name_map := self._maps[noun]) is None or not own:
                continue
            if noun not in self._by_number:
                used = {label for column in own for label in table.sample().distinct(column)}
                self._by_number[noun] = name_map.is_used_by_number(used)
            if self._by_number[noun]:
                labelled |= {column: name_map.labelled(table, column) for column in own}
        if order.relation is None:
            labelled[None] = _constant(self._one_relation(table, is_alone), table)
        return Labelled(*(labelled[column] for column in order))

    def _one_relation(self, table: Table, is_alone: bool) -> str:
        """The relation of a table that has no column for it. Among several tables, it is the table's name."""
        known = list(self._parts.known_relations)
        name = table.name if not is_alone or table.name in known else known[0] if len(known) == 1 else _ONE_RELATION
        if is_alone and known and name not in known:
            raise plausibility.too_few(table, 0, f"Add a column that names the relation, such as {some(known, 3)}.")
        self._notes.append(f"{table.source}: no column holds relations, so all its links have one relation, {name}.")
        return name

    def _separate_kinds(self) -> None:
        typed = [(own, side) for own in self._found for side in (0, 1) if "kind" in own.about[side]]
        if typed:
            ends = [(own.rows[2 * side], own.about[side]["kind"]) for own, side in typed]
            ids, self._parts.kinds = kinds.separate(ends, self._parts.known_entities, self._notes)
            for (own, side), column in zip(typed, ids, strict=True):
                own.rows = own.rows._replace(**{"tails" if side else "heads": column})

    def _describe_ends(self, found: _Found) -> None:
        """Takes the names and descriptions that stand in the rows of edges. An entity's first one counts."""
        described: dict[str, Entity] = {}
        for ids, about in zip(found.rows[::2], found.about, strict=True):
            for role in about.keys() - {"kind"}:
                is_given = pc.not_equal(about[role], "").to_numpy() & found.is_true
                labels, texts = ids.filter(is_given), about[role].filter(is_given)
                distinct = labels.unique()
                firsts = texts.take(pc.index_in(distinct, labels)).to_pylist()
                for label, own in zip(distinct.to_pylist(), firsts, strict=True):
                    described[label] = Entity(**{role: own}).merged(described.get(label, Entity()))
        if described:
            self._parts.described[f"the edges of {found.source}"] = described


def _constant(cell: str, table: Table) -> pa.ChunkedArray:
    return pa.chunked_array([pa.repeat(cell, len(table))])

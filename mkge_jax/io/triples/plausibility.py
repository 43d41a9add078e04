"""Signs that a table was not read as its writer meant. Each is a reason to stop."""

import itertools
import re
from collections.abc import Container, Mapping

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.io import contents, tables
from mkge_jax.io.formats.table import Table
from mkge_jax.io.triples import names
from mkge_jax.io.triples.columns import Order
from mkge_jax.progress import clipped

_ROWS = 1000
_PAIRS = {'"': '"', "'": "'", "(": ")", "[": "]", "{": "}", "<": ">"}
_PUNCTUATION = "\"'()[]{}<>.,; "
_FEW_INCOMPLETE = 0.1


def too_few(table: Table, row: int, remedy: str = "") -> UserError:
    """The error for a row that lacks a part, with the likely cause if other rows do too."""
    cells = table.cells(row)
    message = f"{table.where(table.lines[row])}: expected a head, a relation and a tail, found {cells!r:.200}."
    if all(sum(map(bool, other)) < 2 for _, other in table.select(slice(_ROWS)).rows()):
        is_quoted = len(re.split("[\t,;|]", max(cells, key=len))) > 2
        remedy = "Separate cells by tabs, commas, semicolons or bars."
        remedy = "Each whole line is one cell. Take away the quote marks around the lines." if is_quoted else remedy
    return UserError(f"{message} {remedy}".strip())


def flag_for(table: Table, order: Order) -> str:
    """Says which `--columns` gives this order and what comes of it, or nothing if that would be no sound graph."""
    relation = order.relation
    is_sound = relation is None or not (
        contents.are_measures(table, relation) or contents.are_sentences(table, relation)
    )
    is_complete = np.all([table.filled(column) for column in order.used], axis=0)
    if not is_sound or is_complete.mean() < 1 - _FEW_INCOMPLETE or contents.are_measures(table, order.head):
        return ""
    cells = table.cells(int(is_complete.argmax()))
    flag = str(order) + ",_" * (len(table.columns) - max(order.used) - 1)
    example = " → ".join(clipped(cells[column], 40) for column in order.used)
    return f"With --columns={flag} the links are like {example}{', all of one relation' * (relation is None)}."


def complete_rows(table: Table, order: Order, may_advise: bool, notes: list[str]) -> Table:
    """Leaves out a few rows with a blank end or relation. Many such rows, or one that is too short, are refused."""
    incomplete = ~np.all([table.filled(column) for column in order.used], axis=0)
    if not incomplete.any():
        return table
    if (short := table.widths <= max(order.used)).any() and (table.separator or not table.names):
        raise too_few(table, int(short.argmax()))
    count = f"{incomplete.sum():,} of {len(table):,} rows have a blank end or relation"
    if incomplete.mean() > _FEW_INCOMPLETE:
        is_unlabelled = may_advise and incomplete.mean() > 0.5
        advice = flag_for(table, order._replace(relation=None)) if is_unlabelled else ""
        raise too_few(table, int(incomplete.argmax()), f"{count}. Fill them in or take them out. {advice}")
    first, *more = map(table.where, table.lines[incomplete][:6].tolist())
    places = [first, *(place.removeprefix(f"{table.source}, ") for place in more[:4]), *["…"] * (len(more) > 4)]
    notes.append(f"{count}, and are left out: {', '.join(places)}.")
    return table.select(~incomplete)


def check_width(table: Table, order: Order, width: int, may_advise: bool) -> None:
    """Refuses rows with further cells. They are optional ones only if those rows' relations are in their place."""
    if len(table.columns) > width:
        is_wide = table.widths > width
        known, theirs = (table.select(rows).distinct(order.used[1]) for rows in (~is_wide, is_wide))
        table.refuse_wider(width, flag_for(table, order) if may_advise and theirs <= known else "")


def unclear(table: Table, labels: Mapping[int, set[str]], may_advise: bool) -> str:
    """The refusal of a table whose order cannot be told, with the flag for the likeliest order if there is one."""
    repeating = [c for c in labels if contents.variety(table, c) <= 0.5 and not contents.are_numbers(table, c)]
    linked = [ends for ends in itertools.combinations(labels, 2) if contents.are_linked(table, *ends)]
    orders = [Order(a, c, b) for a, b in linked for c in repeating if c not in (a, b)]
    orders = [order for order in orders if len(labels[order.used[1]]) > 1] or orders
    if len(labels) == 3 and list(labels)[1] in repeating:
        orders = [Order(*labels)]
    advice = flag_for(table, orders[0]) if may_advise and len(orders) == 1 else ""
    by_flag = ", or list those words in their order in --columns, with _ for any other" * may_advise
    return f"{table.source}: cannot tell which column holds the relation in rows like {table.cells(0)!r:.200}. " + (
        advice or f"Name the columns head, relation and tail in a header{by_flag}."
    )


def check_lines(table: Table) -> None:
    """Refuses lines that are wrapped as a whole, whose first and last labels would keep the marks."""
    if not table.separator:
        return
    rows = [[cell for cell in cells if cell] for _, cells in table.select(slice(_ROWS // 10)).rows()]
    wrapped = [row for row in rows if _opens(row[0]) and row[-1].rstrip(",;.").endswith(_PAIRS[row[0][0]])]
    if len(wrapped) > len(rows) / 2:
        mark = wrapped[0][0][0]
        raise UserError(
            f"{table.where(table.lines[rows.index(wrapped[0])])}: whole lines are enclosed in {mark}…{_PAIRS[mark]}, "
            f"which would become part of labels such as {wrapped[0][0]!r:.60}. Take those marks away."
        )


def _opens(label: str) -> bool:
    return label[0] in _PAIRS and _PAIRS[label[0]] not in label[1:]


def check_ends(table: Table, order: Order) -> None:
    """Refuses heads and tails that would be the same entities but for a mark, such as a `;` that ends each line."""
    top = table.select(slice(_ROWS))
    heads, tails = top.distinct(order.head), top.distinct(order.tail)
    if heads & tails or not table.separator:
        return
    bare_heads = {label.strip(_PUNCTUATION): label for label in sorted(heads)}
    twins = [(bare_heads[bare], tail) for tail in sorted(tails) if (bare := tail.strip(_PUNCTUATION)) in bare_heads]
    if len(twins) > max(2, len(tails) / 10):
        raise UserError(
            f"{table.source}: no head is also a tail, yet many differ only by a mark, as {twins[0][0]!r} and "
            f"{twins[0][1]!r} do. Take away the marks that start or end the lines."
        )


def check_relations(table: Table, order: Order, notes: list[str]) -> None:
    """Refuses relations that may be weights or ratings. Whole numbers that a header calls relations are ids."""
    if order.relation is None or not contents.are_numbers(table, order.relation):
        return
    title = tables.plain_name(table.names[order.relation]) if table.names else ""
    is_named = title in names.WORDS["relation"] and title != "label"
    is_last = order.relation > max(order.head, order.tail)
    example = max(contents.examples(table, order.relation))
    found = f"{table.source}: column {order.relation + 1} holds only numbers, such as {example}"
    are_ids = is_named or not is_last or contents.are_numbers(table, order.head)
    if contents.are_measures(table, order.relation) or not are_ids:
        raise UserError(
            f"{found}, so it looks like a weight and not a relation. {flag_for(table, order._replace(relation=None))} "
            "If the numbers do name relations, call that column relation in --columns."
        )
    if is_last and not is_named:
        notes.append(f"{found}. They are read as relations, and not as weights or ratings.")


def check_against_known(table: Table, order: Order, entities: Container[str], relations: Container[str]) -> None:
    """Refuses a row that has one of a graph's entities as its relation, and one of its relations as an end."""
    for line, cells in table.sample().rows():
        head, relation, tail = (cells[column] for column in order.used)
        if relation not in relations and any(end in relations and end not in entities for end in (head, tail)):
            raise UserError(
                f"{table.where(line)}: {relation!r} stands where the relation should, and a known relation where an "
                f"entity should. The columns were read as {order}. Give their order with --columns."
            )

"""Signs that a table was not read as its writer meant. Each is a reason to stop."""

import re
from collections.abc import Container

from mkge_jax.errors import UserError
from mkge_jax.io import values
from mkge_jax.io.formats.table import Table
from mkge_jax.io.triples.columns import Order

_ROWS = 1000
_PAIRS = {'"': '"', "'": "'", "(": ")", "[": "]", "{": "}", "<": ">"}
_PUNCTUATION = "\"'()[]{}<>.,; "
ADD_A_RELATION = "If all links are of one kind, add a column between the two ends that says so, such as linked_to."


def too_few(table: Table, row: int) -> UserError:
    """The error for a row that lacks a part, with the likely cause if other rows do too."""
    cells = [cell for cell in table.cells(row) if cell]
    message = (
        f"{table.where(table.lines[row])}: expected a head, a relation and a tail, found {table.cells(row)!r:.200}."
    )
    if any(sum(map(bool, other)) >= 3 for _, other in table.select(slice(_ROWS)).rows()):
        return UserError(message)
    pieces = len(cells) if len(cells) > 1 else len(re.split("[\t,;|]", cells[0]))
    if pieces == 2 or pieces == 1 and len(cells[0].split()) == 2:
        return UserError(f"{message} The rows have two cells and no relation. {ADD_A_RELATION}")
    if pieces > 2:
        return UserError(f"{message} Each whole line is one cell. Take away the quote marks around the lines.")
    return UserError(f"{message} Separate cells by tabs, commas, semicolons or bars.")


def check_lines(table: Table) -> None:
    """Refuses lines that are wrapped as a whole, whose first and last labels would keep the marks."""
    if not table.separator:
        return
    rows = [[cell for cell in cells if cell] for _, cells in table.select(slice(_ROWS)).rows()]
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


def check_relations(table: Table, order: Order, is_named: bool, notes: list[str]) -> None:
    """Refuses relations that are weights, ratings or dates.

    Args:
        is_named: whether a header calls the column the relation. Whole numbers are then ids.
    """
    sample = table.sample()
    relations = sorted(sample.distinct(order.relation))
    if not all(values.readings(label) for label in relations):
        return
    are_whole = all(label.isdecimal() for label in relations)
    ends_are_numbers = all(label.isdecimal() for label in sample.select(slice(_ROWS)).distinct(order.head))
    is_last = order.relation > max(order.head, order.tail)
    found = f"{table.source}: column {order.relation + 1} holds only numbers, such as {relations[-1]}"
    if are_whole and (is_named or ends_are_numbers or not is_last):
        if is_last and not is_named:
            notes.append(f"{found}. They are read as relations, and not as weights or ratings.")
        return
    raise UserError(
        f"{found}, so it looks like a weight and not a relation. {ADD_A_RELATION} "
        f"If the numbers do name relations, give --columns={order}."
    )


def check_against_known(table: Table, order: Order, entities: Container[str], relations: Container[str]) -> None:
    """Refuses a row that has one of a graph's entities as its relation, and one of its relations as an end."""
    for line, cells in table.sample().rows():
        head, relation, tail = (cells[column] for column in order)
        if relation not in relations and any(end in relations and end not in entities for end in (head, tail)):
            raise UserError(
                f"{table.where(line)}: {relation!r} stands where the relation should, and a known relation where an "
                f"entity should. The columns were read as {order}. Give their order with --columns."
            )

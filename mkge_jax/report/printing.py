"""Printing tables, for people and for programs."""

import csv
import re
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len, chop_cells

from mkge_jax import files

_GAP, _NARROWEST = "   ", 12
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Table(NamedTuple):
    """The first `labels` columns are text, and the rest are figures. `note` goes below."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    note: str = ""


def show(table: Table, below_rows: Sequence[Sequence[str]] = ()) -> None:
    """Prints to standard output. In a pipe no line is wrapped. `below_rows` has lines to indent under each row."""
    rows = [
        [_CONTROL.sub(" ", cell) for cell in row] for row in ([table.header] if table.header else []) + [*table.rows]
    ]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
    while sum(widths) + len(_GAP) * (len(widths) - 1) > room and max(widths[: table.labels]) > _NARROWEST:
        widths[widths.index(max(widths[: table.labels]))] -= 1
    lines = [
        f"\x1b[1m{_CONTROL.sub(' ', table.title)}\x1b[0m" if sys.stdout.isatty() else _CONTROL.sub(" ", table.title)
    ]
    if table.header:
        lines += [*_lines(rows.pop(0), widths, table.labels), "─" * (sum(widths) + len(_GAP) * (len(widths) - 1))]
    for number, row in enumerate(rows):
        lines += _lines(row, widths, table.labels)
        for text in below_rows[number] if below_rows else ():
            lines += textwrap.wrap(_CONTROL.sub(" ", text), room, initial_indent="    ", subsequent_indent="      ")
    print("\n".join(lines + textwrap.wrap(table.note, min(room, 110))) + "\n")


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _lines(row: Sequence[str], widths: Sequence[int], labels: int) -> list[str]:
    """A row, with each cell that is too wide folded onto further lines."""
    folded = [
        [cell] if _width(cell) <= width else chop_cells(cell, width) for cell, width in zip(row, widths, strict=True)
    ]
    lines = []
    for line in range(max(map(len, folded))):
        cells = []
        for column, parts in enumerate(folded):
            text = parts[line] if line < len(parts) else ""
            padding = " " * (widths[column] - _width(text))
            cells.append(text + padding if column < labels else padding + text)
        lines.append(_GAP.join(cells).rstrip())
    return lines


def show_records(records: Sequence[Mapping[str, Any]], fields: Sequence[str], style: str) -> None:
    """Prints `tsv`, with exact labels, or `csv`, for spreadsheets.

    In CSV, an apostrophe goes before any label that a spreadsheet would take for a formula or a number. A carriage
    return becomes a line feed, so that the cell is quoted and what follows it cannot begin a row.
    """
    rows = [fields, *([_plain(record[field]) for field in fields] for record in records)]
    if style == "tsv":
        print("\n".join(map(files.tsv_line, rows)))
    else:
        csv.writer(sys.stdout, lineterminator="\n").writerows([_guarded(cell) for cell in row] for row in rows)


def _plain(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return " ".join(value)
    return "" if value is None else value


def _guarded(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = re.sub("\r\n?", "\n", cell)
    return f"'{text}" if re.match(r"[\s=+\-@.\d]", text) else text

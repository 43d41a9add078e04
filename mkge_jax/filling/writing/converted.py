"""A table in another format than it came in. It has the header and the rows as they were read."""

import csv
import io
import re

import numpy as np
import pyarrow as pa

from mkge_jax.filling.writing import frames, workbook
from mkge_jax.filling.writing.edits import Edits
from mkge_jax.io import values
from mkge_jax.io.wide import roles
from mkge_jax.io.wide.sheets import Column, Sheet

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def arrow(sheet: Sheet, edits: Edits) -> pa.Table:
    """Columns of plain numbers are numbers, and all others are text."""
    table = pa.table([_typed(sheet, column) for column in sheet.columns], sheet.header)
    return frames.edited_arrow(table, np.arange(len(table)), edits)


def _typed(sheet: Sheet, column: Column) -> pa.Array:
    given = [cell for cell in column.cells if cell]
    if column.role == roles.NUMBER and all(map(_PLAIN_NUMBER.fullmatch, given)) and column.quantities:
        numbers = pa.array(column.quantities.numbers, from_pandas=True)
        return numbers if any("." in cell for cell in given) else numbers.cast(pa.int64())
    return pa.array([cell or None for cell in sheet.table.column(column.place).to_pylist()], pa.string())


def delimited(sheet: Sheet, edits: Edits, separator: str) -> bytes:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    columns = [[name, *sheet.table.column(place).to_pylist()] for place, name in enumerate(sheet.header)]
    columns += [[name] + [""] * len(sheet.table) for name in edits.added]
    for place, cells in [*edits.filled.items(), *enumerate(edits.added.values(), len(sheet.header))]:
        for row, cell in cells.items():
            columns[place][row + 1] = cell.text
    result = io.StringIO()
    csv.writer(result, delimiter=separator).writerows(
        [f"'{cell}" if re.match(r"[=+\-@].", cell, re.DOTALL) and not values.readings(cell) else cell for cell in row]
        for row in zip(*columns, strict=True)
    )
    return result.getvalue().encode()


def spreadsheet(sheet: Sheet, edits: Edits) -> bytes:
    import openpyxl

    table, book = arrow(sheet, edits), openpyxl.Workbook(write_only=True)
    page = book.create_sheet()

    def stored(value: object) -> object:
        if not isinstance(value, str):
            return value
        cell = openpyxl.cell.WriteOnlyCell(page, workbook.as_xml_text(value))
        cell.data_type = "s"  # Never a formula.
        return cell

    for row in [table.column_names, *zip(*(column.to_pylist() for column in table.columns), strict=True)]:
        page.append(list(map(stored, row)))
    result = io.BytesIO()
    book.save(result)
    return result.getvalue()

"""Sources whose cells have types: Parquet, spreadsheets, and rows or frames in memory. All become text."""

import dataclasses
import datetime
import decimal
import math
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.errors import UserError
from mkge_jax.io.formats import text
from mkge_jax.io.formats.table import Row, Table, column_of, text_column


def read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    try:
        with text.opened(path, "rb") as file:
            return _from_arrow(str(path), pyarrow.parquet.ParquetFile(file).read())
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from error


def read_spreadsheet(path: Path) -> dict[str, Table]:
    """The sheets that hold anything, by name."""
    import python_calamine

    try:
        with text.opened(path, "rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
        rows = {name: sheet.to_python(skip_empty_area=False) for name, sheet in sheets.items() if sheet.height}
    except python_calamine.CalamineError as error:
        raise UserError(f"{path} cannot be read as a spreadsheet: {error}.") from error
    return {name: from_records(str(path), enumerate(own, 1)) for name, own in (rows or {"": []}).items()}


def from_memory(source: str, data: Any) -> Table:
    """Takes rows, a NumPy array, a mapping of names to columns, an Arrow table or a data frame."""
    if isinstance(data, np.ndarray):
        table = _from_array(source, data)
    elif hasattr(data, "__arrow_c_stream__") or hasattr(data, "itertuples"):
        table = _from_frame(source, data)
    elif isinstance(data, Mapping):
        try:
            rows = [dict(zip(data, row, strict=True)) for row in zip(*map(_as_column, data.values()), strict=True)]
        except (TypeError, ValueError) as error:
            raise UserError(f"{source} must map names to columns of one length: {error}.") from error
        table = from_records(source, enumerate(rows, 1))
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes):
        table = from_records(source, enumerate(data, 1))
    else:
        raise UserError(f"{source} must be a path, rows, an array or a table, not {type(data).__name__}.")
    return dataclasses.replace(table, in_memory=True)


def _as_column(cells: Any) -> Any:
    if isinstance(cells, str):
        raise TypeError(f"{cells!r:.60} is text")
    return cells


def _from_array(source: str, array: np.ndarray) -> Table:
    if array.dtype.names and array.ndim == 1:
        return from_memory(source, {name: array[name] for name in array.dtype.names})
    if array.ndim != 2:
        raise UserError(f"{source} must have a row for each triple or entity, but its shape is {array.shape}.")
    if array.dtype.kind not in "iufU":
        return from_records(source, enumerate(array.tolist(), 1))
    return _from_arrow(source, pa.table({str(place): column for place, column in enumerate(array.T)}))


def _from_frame(source: str, frame: Any) -> Table:
    try:
        return _from_arrow(source, pa.table(frame))
    except (pa.ArrowException, TypeError, ValueError) as error:
        if not hasattr(frame, "itertuples"):
            raise UserError(f"{source} cannot be read as a table: {error}") from error
    # Arrow refuses a pandas column of mixed types, such as ids that are partly numbers.
    return from_records(source, enumerate(frame.astype(object).where(frame.notna(), None).to_dict("records"), 1))


def _from_arrow(source: str, table: pa.Table) -> Table:
    if (
        _names(table.column_names[:-1]) is None
        and table.column_names[-1:] == ["__index_level_0__"]
        and table.num_columns > 2
    ):
        table = table.drop_columns("__index_level_0__")  # The row numbers of a pandas frame that was shuffled.
    exact = frozenset(
        place
        for place, kind in enumerate(table.schema.types)
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )
    columns = [_column_text(column).fill_null("") for column in table.columns]
    lines, widths = np.arange(1, len(table) + 1), np.full(len(table), len(columns))
    numeric = [place for place, kind in enumerate(table.schema.types) if pa.types.is_primitive(kind)]
    return Table(source, columns, lines, widths, _names(table.column_names), exact=exact).tidied(numeric)


def _names(names: list[str]) -> list[str] | None:
    """Columns that are merely numbered, as a frame's are by default, have no names."""
    return None if all(name.removeprefix("column_").isdecimal() for name in names) else names


def _column_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_dictionary(kind):
        labels = [_column_text(pa.chunked_array([chunk.dictionary])).cast(pa.large_string()) for chunk in column.chunks]
        decoded = [own.take(chunk.indices) for own, chunk in zip(labels, column.chunks, strict=True)]
        return text_column(pa.chunked_array([chunk for part in decoded for chunk in part.chunks], pa.large_string()))
    if pa.types.is_decimal(kind):  # Databases export whole ids as 7.000000000, and Arrow writes their 0 as 0E-9.
        return pc.replace_substring_regex(column.cast(pa.string()), r"^(0)E-\d+$|\.0+$", r"\1")
    if pa.types.is_floating(kind):
        # Ids turn into floats in a frame that has gaps, and must not come back as 1.2e+10.
        wide = column.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), 2.0**63))
        whole = pc.if_else(is_whole, wide, 0.0).cast(pa.int64(), safe=False).cast(pa.string())
        return pc.if_else(pc.is_nan(wide), "", pc.if_else(is_whole, whole, column.cast(pa.string())))
    if kind == pa.binary(16):
        return _column_of(None if cell is None else uuid.UUID(bytes=cell) for cell in column.to_pylist())
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_list(kind) or pa.types.is_large_list(kind):
        holds_numbers = pa.types.is_primitive(getattr(kind, "value_type", pa.string()))
        return _column_of([None] * len(column) if holds_numbers else column.to_pylist())
    try:
        cells = column if kind == pa.string() else column.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Pictures and nested records hold no labels.
        return _column_of([None] * len(column))
    return text_column(cells)


def _column_of(cells: Iterable[Any]) -> pa.ChunkedArray:
    return column_of([_cell_text(cell) for cell in cells])


def from_records(source: str, records: Iterable[tuple[int, Any]]) -> Table:
    """Rows that are all sequences, or all mappings from a column's name to its cell."""
    places: dict[Any, int] = {}
    rows: list[Row] = []
    exact: set[int] = set()
    for line, record in records:
        if hasattr(record, "tolist"):
            record = record.tolist()
        if isinstance(record, Mapping) and (places or not rows):
            for name in record:
                places.setdefault(name, len(places))
            record = [record.get(name) for name in places]
        elif places or not isinstance(record, list | tuple):
            raise UserError(f"{source}, row {line}: expected the cells of a row, like the others, not {record!r:.80}.")
        exact.update(place for place, cell in enumerate(record) if isinstance(cell, float | decimal.Decimal))
        rows.append((line, [_cell_text(cell) for cell in record]))
    try:
        table = Table.of_rows(source, rows)
    except UnicodeError as error:
        raise UserError(f"{source} holds text that is not Unicode: {error}.") from error
    return dataclasses.replace(table, names=_names(list(map(str, places))), exact=frozenset(exact)).tidied()


def _cell_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, np.generic | np.ndarray):
        cell = cell.tolist()
    if cell is None or isinstance(cell, Mapping) or isinstance(cell, float | decimal.Decimal) and math.isnan(cell):
        return ""
    if isinstance(cell, float | decimal.Decimal) and math.isfinite(cell) and cell == int(cell):
        return str(int(cell))
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, datetime.date):
        return cell.isoformat()
    if isinstance(cell, list | tuple):  # Several pictures, as an `image` column separates them.
        return "|".join(map(_cell_text, cell))
    return str(cell)

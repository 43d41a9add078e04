"""Editing tables whose columns have types: those of Arrow, and with it Parquet and polars, and pandas frames."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.filling.writing.edits import Edits
from mkge_jax.io.wide.sheets import Sheet


def edited_arrow(table: pa.Table, positions: np.ndarray, edits: Edits) -> pa.Table:
    """`positions` says where each row of the edits is in `table`, which may have empty rows too."""
    for place, cells in edits.filled.items():
        column, sources, values = table.column(place), np.arange(len(table)), list[Any]()
        for row, cell in cells.items():
            assert cell.like
            like = positions[cell.like[0]]
            if cell.value is None:
                sources[positions[row]] = like
            else:
                sources[positions[row]] = len(table) + len(values)
                values.append(cell.typed(column[like].as_py()))
        chunks = column.chunks + ([_array(values, column.type)] if values else [])
        longer = pa.chunked_array(chunks, column.type)
        if column.type == pa.string_view():  # Arrow cannot take from these.
            longer = longer.cast(pa.large_string())
        table = table.set_column(place, table.field(place), longer.take(sources).cast(column.type))
    for name, values in _added(edits, positions, len(table)).items():
        kind = None if any(value is not None for value in values) else pa.float64()
        table = table.append_column(name, pa.array(values, kind))
    return table


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(kind) and kind.tz:  # A day starts at the column's own midnight.
        naive = pa.array(values).cast(pa.timestamp(kind.unit))
        return pc.assume_timezone(naive, kind.tz, ambiguous="earliest", nonexistent="latest")
    return pa.array(values).cast(kind, safe=False)


def edited_pandas(frame: Any, sheet: Sheet, edits: Edits) -> Any:
    """A copy, with the same index and types."""
    import pandas

    frame, positions = frame.copy(), sheet.table.lines - 1
    for place, cells in edits.filled.items():
        values, kind = frame.iloc[:, place].tolist(), frame.dtypes.iloc[place]
        for row, cell in cells.items():
            assert cell.like
            values[positions[row]] = cell.typed(values[positions[cell.like[0]]])
        if isinstance(kind, pandas.CategoricalDtype):
            labels = dict.fromkeys([*kind.categories, *(values[positions[row]] for row in cells)])
            kind = pandas.CategoricalDtype(list(labels), kind.ordered)
        frame.isetitem(place, pandas.Series(values, frame.index, kind))
    for name, values in _added(edits, positions, len(frame)).items():
        frame[name] = pandas.Series(values, frame.index, None if edits.added[name] else float)
    return frame


def _added(edits: Edits, positions: np.ndarray, length: int) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {name: [None] * length for name in edits.added}
    for name, cells in edits.added.items():
        for row, cell in cells.items():
            columns[name][positions[row]] = cell.text if cell.value is None else cell.value
    return columns

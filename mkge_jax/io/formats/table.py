"""A table of text, whose rows remember where they came from."""

import dataclasses
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.errors import UserError

SAMPLE_ROWS = 50_000
"""The rows by which a table's layout is judged."""

_CHUNK_BYTES = 2**30
_PART_LINES = 2**40

Row = tuple[int, list[str]]
"""A line number, and the cells."""


def text_column(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column as Arrow strings, of which one chunk holds 2 GiB at most."""
    chunks = []
    for chunk in (cells if cells.type == pa.string() else cells.cast(pa.large_string())).chunks:
        if chunk.get_total_buffer_size() <= _CHUNK_BYTES:
            chunks.append(chunk)
            continue
        ends = np.cumsum(pc.binary_length(chunk).fill_null(0).to_numpy())
        cuts = np.flatnonzero(np.diff(ends // _CHUNK_BYTES)) + 1
        # A slice would keep its offsets, which may be too large, and `take` starts them anew.
        chunks += [chunk.take(rows).cast(pa.string()) for rows in np.split(np.arange(len(chunk)), cuts)]
    return pa.chunked_array([chunk.cast(pa.string()) for chunk in chunks], pa.string())


def column_of(cells: Sequence[str]) -> pa.ChunkedArray:
    return text_column(pa.chunked_array([cells], pa.large_string()))


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Cells are exact strings, less the spaces around them, and are empty where a row is too short to have them.

    Attributes:
        source: the file or argument, for messages.
        lines: `int[rows]`, the line on which each row starts.
        widths: `int[rows]`, how many cells each row was written with.
        names: the names of the columns, where the format keeps them apart from the rows.
        separator: what divides the cells, where the format is delimited text.
        exact: the columns that were stored as numbers, so that a point in them is a decimal point.
        in_memory: whether a caller passed the rows themselves.
        notes: what the user should know about how the source was read.
        path: the file, if there is one.
        name: that of the sheet or key where a file has several tables, or else the file's, less any part number.
        parts: the sources of a table that was joined. Each one's lines start at a further multiple of `_PART_LINES`.
    """

    source: str
    columns: Sequence[pa.ChunkedArray]
    lines: np.ndarray
    widths: np.ndarray
    names: list[str] | None = None
    separator: str = ""
    exact: frozenset[int] = frozenset()
    in_memory: bool = False
    notes: tuple[str, ...] = ()
    path: Path | None = None
    name: str = ""
    parts: tuple["Table", ...] = ()

    @classmethod
    def of_rows(cls, source: str, rows: Sequence[Row]) -> "Table":
        widths = np.array([len(cells) for _, cells in rows], int)
        columns = [
            column_of([cells[place] if place < len(cells) else "" for _, cells in rows])
            for place in range(widths.max(initial=0))
        ]
        return cls(source, columns, np.array([line for line, _ in rows], int), widths)

    @classmethod
    def joined(cls, parts: Sequence["Table"]) -> "Table":
        """The rows of all parts, which have the same columns."""
        if len(parts) == 1:
            return parts[0]
        return dataclasses.replace(
            parts[0],
            columns=[
                pa.chunked_array([chunk for part in parts for chunk in part.column(place).chunks], pa.string())
                for place in range(max(len(part.columns) for part in parts))
            ],
            lines=np.concatenate([part.lines + number * _PART_LINES for number, part in enumerate(parts)]),
            widths=np.concatenate([part.widths for part in parts]),
            notes=tuple(note for part in parts for note in part.notes),
            parts=tuple(parts),
        )

    @property
    def files(self) -> list[str]:
        return [str(part.path) for part in self.parts or [self] if part.path]

    def __len__(self) -> int:
        return len(self.lines)

    def tidied(self, numeric: Container[int] = ()) -> "Table":
        """The table without empty rows, and without spaces around its cells, which `numeric` columns never have."""
        trimmed = [own if place in numeric else pc.utf8_trim_whitespace(own) for place, own in enumerate(self.columns)]
        table = dataclasses.replace(self, columns=trimmed)
        kept = np.zeros(len(table), bool)
        for place in range(len(table.columns)):
            if not kept.all():
                kept |= table.filled(place)
        return table.select(kept)

    def column(self, place: int) -> pa.ChunkedArray:
        """A column, which is all empty if no row reaches it."""
        return self.columns[place] if place < len(self.columns) else pa.chunked_array([pa.repeat("", len(self))])

    def with_constant(self, name: str, cell: str) -> "Table":
        columns = [*self.columns, pa.chunked_array([pa.repeat(cell, len(self))])]
        names = self.names and [*self.names, name]
        return dataclasses.replace(self, columns=columns, names=names, widths=np.full(len(self), len(columns)))

    def filled(self, place: int) -> np.ndarray:
        """`bool[rows]`: whether the cell in this column has any text."""
        return pc.binary_length(self.column(place)).to_numpy() > 0

    def distinct(self, place: int) -> set[str]:
        """The texts that occur in a column."""
        return set(self.column(place).unique().to_pylist()) - {""}

    def select(self, rows: np.ndarray | slice) -> "Table":
        """The rows of a slice, or those where a mask is true."""
        if isinstance(rows, slice):
            columns = [column[rows] for column in self.columns]
        elif rows.all():
            return self
        else:
            columns = [column.filter(rows) for column in self.columns]
        return dataclasses.replace(self, columns=columns, lines=self.lines[rows], widths=self.widths[rows])

    def sample(self) -> "Table":
        return self.select(slice(SAMPLE_ROWS))

    def without(self, cells: Sequence[str]) -> "Table":
        """Drops the rows that repeat a header, as files that were joined do."""
        same = np.ones(len(self), bool)
        for place, cell in enumerate(cells):
            if same.any():
                same &= pc.equal(self.column(place), cell).to_numpy()
        return self.select(~same)

    def cells(self, row: int) -> list[str]:
        return [column[row].as_py() for column in self.columns[: self.widths[row]]]

    def rows(self) -> Iterator[Row]:
        for start in range(0, len(self), SAMPLE_ROWS):
            part = self.select(slice(start, start + SAMPLE_ROWS))
            all_cells = zip(*(column.to_pylist() for column in part.columns), strict=True)
            for line, width, cells in zip(part.lines.tolist(), part.widths.tolist(), all_cells, strict=True):
                yield line, list(cells[:width])

    def where(self, line: int) -> str:
        """The start of a message about a line."""
        if self.parts:
            return self.parts[line // _PART_LINES].where(line % _PART_LINES)
        return f"{self.source}, {'row' if self.in_memory else 'line'} {line}"

    @property
    def usual_width(self) -> int:
        widths = self.widths[:SAMPLE_ROWS]
        return int(widths[np.bincount(widths)[widths].argmax()]) if len(widths) else 0

    def refuse_wider(self, width: int, remedy: str = "") -> None:
        """A cell beyond `width` most likely means that a separator within a label has shifted the row."""
        beyond = [self.filled(place) for place in range(width, len(self.columns))]
        if not np.any(beyond):
            return
        row = int(np.any(beyond, axis=0).argmax())
        advice = [f"{self.where(self.lines[row])}: {self.widths[row]} cells where other rows have {width}."]
        if self.separator == "\t":
            advice.append("If a cell holds a tab, take it out.")
        elif self.separator:
            advice.append(f"If a cell holds {self.separator!r}, quote it in a CSV file, or separate cells by tabs.")
        raise UserError(" ".join([*advice, remedy]).strip())

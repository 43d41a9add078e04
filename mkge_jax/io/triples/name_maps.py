"""Lists that pair labels with numbers, such as `entity2id.txt`. Triples may use either of the two."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.errors import UserError
from mkge_jax.graph.labels import Index
from mkge_jax.io import tables, values
from mkge_jax.io.formats import text
from mkge_jax.io.formats.table import SAMPLE_ROWS, Row, Table


@dataclasses.dataclass(frozen=True)
class NameMap:
    """A label for each number, in the file's order."""

    path: Path
    labels: dict[str, str]

    def is_used_by_number(self, used: set[str]) -> bool:
        """Whether triples that hold these texts mean the numbers. Labels may be numbers too, and win a tie."""
        by_number, by_label = len(used & self.labels.keys()), len(used & set(self.labels.values()))
        return by_number > by_label and all(label.isdecimal() for label in used)

    def labelled(self, table: Table, column: int) -> pa.ChunkedArray:
        """A column of numbers, as labels."""
        label, count = collections.Counter(self.labels.values()).most_common(1)[0] if self.labels else ("", 0)
        if count > 1:
            raise UserError(f"{self.path} gives {count} numbers the label {label!r}. Give each a label of its own.")
        places = pc.index_in(table.column(column), pa.array(list(self.labels), pa.string()))
        if places.null_count:
            row = pc.index(places.is_null(), True).as_py()
            raise UserError(
                f"{table.where(table.lines[row])}: {table.cells(row)[column]!r} is not a number of {self.path.name}. "
                "Add it there, or check the order of the columns."
            )
        labels = pa.array(list(self.labels.values()), pa.string())
        return pa.chunked_array([labels.take(chunk) for chunk in places.chunks], pa.string())

    def spelled_as_in(self, *columns: pa.ChunkedArray) -> list[str]:
        """The labels, with or without angle brackets as these columns of the triples have them."""
        used = [label for column in columns for label in column[:SAMPLE_ROWS].unique().to_pylist()]
        labels = list(self.labels.values())
        bare = [label[1:-1] if re.fullmatch("<.+>", label) else label for label in labels]
        for spelling in (labels, bare, [f"<{label}>" for label in bare]):
            index = Index(spelling)
            if not used or not labels or any(label in index for label in used):
                return spelling
        number, label = next(iter(self.labels.items()))
        raise UserError(
            f"{self.path} matches nothing in the triples: it pairs {label!r} with {number}, and they have labels like "
            f"{used[0]!r}. Give the map that belongs to them, or move this one away."
        )


def without_count_line(table: Table) -> Table:
    """OpenKE's files start with the number of rows, which must be right."""
    first = [cell for cell in table.cells(0) if cell] if len(table) else []
    if len(first) != 1 or not first[0].isdecimal():
        return table
    if int(first[0]) != len(table) - 1:
        raise UserError(
            f"{table.source}: its first line promises {int(first[0]):,} rows, but {len(table) - 1:,} follow."
        )
    return table.select(slice(1, None))


def read(path: Path) -> NameMap:
    """The label and the number are the first two cells, in either order. Further cells are passed over."""
    table = without_count_line(tables.read(path, width=2))
    best: list[Row] = []
    for rows in _readings(path, table):
        if _numbers_in(rows) > _numbers_in(best) or not best:
            best = rows
        if _numbers_in(best) == len(table):
            break
    has_header = len(best) > 1 and not any(cell.isdecimal() or values.is_missing(cell) for cell in best[0][1])
    labels: dict[str, str] = {}
    for line, cells in best[1:] if has_header else best:
        if not _is_pair((line, cells)) or cells[1] in labels:
            raise UserError(f"{path}, line {line}: expected a label and a number of its own.")
        labels[cells[1]] = cells[0]
    return NameMap(path, labels)


def _numbers_in(rows: Sequence[Row]) -> int:
    """How many different numbers these rows pair with a label."""
    return len({row[1][1] for row in rows if _is_pair(row)})


def _is_pair(row: Row) -> bool:
    cells = row[1]
    return len(cells) == 2 and bool(cells[0]) and cells[1].isdecimal()


def _readings(path: Path, table: Table) -> Iterator[list[Row]]:
    """Ways to find a label and a number on each line, from the likeliest on."""
    rows = [(line, cells[:2]) for line, cells in table.rows()]
    yield rows
    yield [(line, cells[::-1]) for line, cells in rows]
    if table.separator:  # Spaces may separate the two, although labels hold spaces and commas too.
        wanted = {line for line, _ in rows}
        lines = [(number, line.strip()) for number, line in enumerate(text.lines(path), 1) if number in wanted]
        yield [(number, line.rsplit(None, 1)) for number, line in lines]
        yield [(number, line.split(None, 1)[::-1]) for number, line in lines]
        yield [(number, line.split()[:2]) for number, line in lines]

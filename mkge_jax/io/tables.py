"""Rows of exact strings from delimited text or Parquet, each with its line number."""

import collections
import contextlib
import csv
import functools
import gzip
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mkge_jax.errors import UserError

MAX_LINE = 4_000_000
"""Characters in a line."""
MAX_TITLE_ROWS = 10
SUFFIXES = ("", ".tsv", ".txt", ".csv", ".tab", ".parquet", ".nt")

Row = tuple[int, list[str]]


def stem_and_suffix(path: Path) -> tuple[str, str]:
    """Both in lower case, looking through `.gz`."""
    name = Path(path.name.lower().removesuffix(".gz"))
    return name.stem, name.suffix


@contextlib.contextmanager
def opened(path: Path, mode: str, **options: Any) -> Iterator[Any]:
    """`open`, looking through `.gz`."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, mode, **options) as file:
        try:
            yield file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"{path} is not a complete gzip file: {error}.") from error


def lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, with their line ends."""
    with opened(path, "rt", encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for number, line in enumerate(iter(functools.partial(file.readline, MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise UserError(f"{path}, line {number}: longer than {MAX_LINE:,} characters.")
            if "\0" in line or not line.isascii() and re.search("[\udc80-\udcff]", line):
                raise UserError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
            yield line


def rows(path: Path, width: int) -> Iterator[Row]:
    """The non-empty rows, with spaces around cells removed.

    Args:
        width: the fewest cells that a row should have, which guides the choice of separator.
    """
    if stem_and_suffix(path)[1] == ".parquet":
        return _parquet_rows(path)
    sample = list(itertools.islice(lines(path), 200))
    separator, usual_width = _separator(path, sample, width)
    # Outside CSV, `"` is a character like any other, unless the writer quoted every cell, as R does.
    cells = [cell.strip() for line in sample if line.strip() for cell in line.split(separator)]
    quoted = separator in ",;" or all(re.fullmatch('".*"', cell) for cell in cells)
    return _text_rows(path, _reader(lines(path), separator, quoted, True), usual_width)


def _reader(source: Iterable[str], separator: str, quoted: bool, strict: bool) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(source, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)


def _separator(path: Path, sample: list[str], width: int) -> tuple[str, int]:
    """The separator under which most rows have one width, and that width."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    suffix = stem_and_suffix(path)[1]
    fits = {}
    for separator in "\t,; ":
        widths = [len(row) for row in _reader(sample, separator, separator in ",;", False) if any(map(str.strip, row))]
        common = collections.Counter(w for w in widths if w >= max(width, 2)).most_common(1)
        if common and separator == "\t" and (suffix != ".csv" or 2 * common[0][1] >= len(widths)):
            return separator, common[0][0]
        if (
            common
            and (width == 3 or 2 * common[0][1] >= len(widths))
            and (separator != " " or width == 3 and suffix != ".csv")
        ):
            fits[separator] = common[0]
    if not fits:
        return ("," if suffix == ".csv" and not any("\t" in line for line in sample) else "\t"), max(width, 3)
    if "," in fits and ";" in fits and fits[","] == fits[";"]:
        raise UserError(f"{path}: commas and semicolons separate its cells equally well. Add a header row.")
    best = max(fits, key=lambda s: (fits[s][1], s != " ", s == ";"))
    return best, fits[best][0]


def _text_rows(path: Path, reader: Any, usual_width: int) -> Iterator[Row]:
    line, separator = 1, reader.dialect.delimiter
    try:
        for raw in reader:
            cells = list(map(str.strip, raw))
            if len(cells) > usual_width and separator != "\t" and any(cells[usual_width:]):
                raise UserError(
                    f"{path}, line {line}: {len(cells)} cells where other rows have {usual_width}. "
                    f"If a cell holds {separator!r}, quote it in a CSV file, or separate cells by tabs."
                )
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: a quoted cell is not closed properly ({error}).") from error


def _parquet_rows(path: Path) -> Iterator[Row]:
    try:
        file = pq.ParquetFile(path)
        names = [field.name for field in file.schema_arrow if not pa.types.is_nested(field.type)]
        yield 0, names
        number = itertools.count(1)
        for batch in file.iter_batches(columns=names):
            columns = [column.cast(pa.string()).fill_null("").to_pylist() for column in batch.columns]
            for cells in zip(*columns, strict=True):
                line = next(number)
                if any(cells):
                    yield line, list(map(str.strip, cells))
    except pa.ArrowException as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from error


def header_roles(cells: Sequence[str], words: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """The column of each role whose name is among `cells`. A role's earlier words win."""
    plain = [re.sub(r"[\s_\-\"#]", "", cell).lower() for cell in cells]
    found = {role: [plain.index(word) for word in names if word in plain] for role, names in words.items()}
    return {role: columns[0] for role, columns in found.items() if columns}

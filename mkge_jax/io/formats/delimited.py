"""Text whose cells are separated by tabs, commas, semicolons, bars or spaces."""

import collections
import csv
import dataclasses
import itertools
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mkge_jax.errors import UserError
from mkge_jax.io.formats import text
from mkge_jax.io.formats.table import Table, text_column

_SAMPLE_LINES = 200
_PREFERENCE = " |,;"
"""Of two separators that fit equally well, the later one wins. Tabs win over all."""
_MAX_EXTRA_CELLS = 1000
_COMMENT = re.compile(r"[#%] [^\t,;|]*")
_QUOTED_CELL = rb'"[^"]*(?:""[^"]*)*"'


def read(path: Path, width: int) -> Table:
    """Reads a file.

    Args:
        width: the fewest cells that a row should have, which guides the choice of separator.
    """
    sample, data = list(itertools.islice(text.lines(path), _SAMPLE_LINES)), text.content(path)
    comments = list(itertools.takewhile(_COMMENT.fullmatch, sample))
    if not comments:
        return _read(path, sample, data, width)
    table = _read(path, sample[len(comments) :], b"\n" * len(comments) + data[len("".join(comments).encode()) :], width)
    return dataclasses.replace(table, notes=(f"{path}: the lines above line {len(comments) + 1} are comments.",))


def _read(path: Path, sample: list[str], data: bytes, width: int) -> Table:
    separator, usual_width = _separator(path, sample, width)
    if separator == " " and (data.startswith(b" ") or any(run in data for run in (b"  ", b"\n ", b"\r "))):
        data = re.sub(rb"(?<![^ \r\n]) +", b"", data)  # A run of spaces is one separator.
    if b'"' not in data:
        return _parse(path, data, separator, usual_width, quoted=False)
    if separator not in ",;":
        return _quoted_or_not(path, data, separator, usual_width)
    data = _without_padding(data, separator)
    if not _is_well_quoted(data, separator):
        raise UserError(
            f"{path}, line {_badly_quoted_line(data, separator)}: a quoted cell is not closed properly. "
            'Its last " must end the cell, and one within it is written "".'
        )
    return _parse(path, data, separator, usual_width, quoted=True)


def _split(lines: list[str], separator: str, quoted: bool) -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), text.MAX_LINE))
    quotes = '"' if quoted else None
    return list(csv.reader(lines, delimiter=separator, quotechar=quotes, skipinitialspace=True))


def _separator(path: Path, sample: list[str], width: int) -> tuple[str, int]:
    """The separator under which most rows have one width, and that width."""
    is_csv = text.stem_and_suffix(path)[1] == ".csv"
    fits = {}
    for separator in "\t" + _PREFERENCE:
        rows = [row for row in _split(sample, separator, separator in ",;") if any(map(str.strip, row))]
        # Triples may lack the relation, but a mark that ends each line is no separator.
        wide_enough = collections.Counter(
            len(row) for row in rows if len(row) > 2 or len(row) == 2 and (width < 3 or row[1])
        )
        if not wide_enough:
            continue
        usual, count = wide_enough.most_common(1)[0]
        has_majority = 2 * count >= len(rows)
        if separator == "\t":
            if has_majority or not is_csv and max(wide_enough) >= width:
                return separator, usual
        elif separator == " ":
            if width == 3 and not is_csv and not all("\t" in line for line in sample):
                fits[separator] = count, usual
        elif has_majority or width == 3 and usual > 2:
            fits[separator] = count, usual
    if not fits:
        return ("," if is_csv and not any("\t" in line for line in sample) else "\t"), max(width, 1)
    best = max(fits, key=lambda own: (fits[own][0], own != " ", fits[own][1] >= width, _PREFERENCE.index(own)))
    if best == ";" and fits.get(",") == fits[";"]:
        raise UserError(f"{path}: commas and semicolons separate its cells equally well. Add a header row.")
    return best, fits[best][1]


def _cell_pattern(separator: str) -> bytes:
    """A quoted cell, or a bare one, in which a quote mark after the start is an ordinary character."""
    mark = separator.encode()
    return rb'(?:%s *|[^"%s\r\n][^%s\r\n]*|)' % (_QUOTED_CELL, mark, mark)


def _without_padding(data: bytes, separator: str) -> bytes:
    """Drops the spaces between a separator and an opening quote mark, as in `"a", "b"`."""
    mark = separator.encode()
    if not data.startswith(b" ") and not any(padding in data for padding in (mark + b' "', b'\n "', b'  "')):
        return data
    return re.sub(rb"(?<![^%s\r\n]) *(%s)" % (mark, _QUOTED_CELL), rb"\1", data)


def _is_well_quoted(data: bytes, separator: str) -> bool:
    """pyarrow does not check this: an unclosed quote would swallow the rows below it."""
    cell = _cell_pattern(separator).decode()
    return pc.match_substring_regex(
        pa.scalar(data, pa.large_binary()), rf"\A(?:{cell}[{separator}\r\n])*{cell}\z"
    ).as_py()


def _badly_quoted_line(data: bytes, separator: str) -> int:
    sound_start = re.match(rb"(?:%s[%s\r\n])*+" % (_cell_pattern(separator), separator.encode()), data)
    assert sound_start
    return len((sound_start[0] + b".").splitlines())


def _quoted_or_not(path: Path, data: bytes, separator: str, width: int) -> Table:
    """Outside CSV a quote mark is an ordinary character, unless the file shows that its writer quoted cells."""
    bare = _parse(path, data, separator, width, quoted=False)
    has_opening = any(pc.any(pc.starts_with(column, '"')).as_py() for column in bare.columns)
    if not has_opening or not _is_well_quoted(data, separator):
        return bare
    first_rows = _split(list(itertools.islice(text.lines(path), _SAMPLE_LINES)), separator, quoted=True)
    quoted = _parse(path, data, separator, max(map(len, first_rows)), quoted=True)
    if quoted.usual_width < min(width, 2):  # Whole lines are in quotes, which is no way to write cells.
        return bare
    odd_bare, odd_quoted = (int((table.widths != table.usual_width).sum()) for table in (bare, quoted))
    if odd_bare != odd_quoted:  # Cells that hold a separator or a line break.
        return quoted if odd_quoted < odd_bare else bare
    cells = pa.chunked_array([chunk for column in bare.columns for chunk in column.chunks], pa.string())

    def all_match(pattern: str) -> bool:
        return pc.all(pc.match_substring_regex(cells, pattern)).as_py()

    # R quotes all text. pandas and spreadsheets quote a cell that holds a quote mark, and double that mark.
    all_text_quoted = all_match(r'^(".*"|[-+.\deE]*|NA|TRUE|FALSE)$')
    marks_doubled = all_match(r'^([^"]*|"[^"]*(""[^"]*)+")$')
    return quoted if all_text_quoted or marks_doubled else bare


def _parse(path: Path, data: bytes, separator: str, width: int, *, quoted: bool) -> Table:
    """pyarrow reads the rows that have `width` cells, and hands the others back."""
    odd_rows: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd_rows[row.number] = row.text
        return "skip"

    names = [str(place) for place in range(max(width, 1))]
    parsed = pyarrow.csv.read_csv(
        pa.py_buffer(data or b"\n"),
        # Only on one thread does pyarrow number the rows that it hands back.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=4 * text.MAX_LINE),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            quote_char='"' if quoted else False,
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    is_odd = np.zeros(len(parsed) + len(odd_rows), bool)
    is_odd[[number - 1 for number in odd_rows]] = True
    table = Table(str(path), parsed.columns, np.flatnonzero(~is_odd) + 1, np.full(len(parsed), len(names), np.int32))
    if odd_rows:
        rows = list(zip(odd_rows, _split(list(odd_rows.values()), separator, quoted), strict=True))
        for number, cells in rows:
            if len(cells) > width + _MAX_EXTRA_CELLS:
                raise UserError(f"{path}, row {number}: {len(cells):,} cells where other rows have {width}.")
        table = _interleaved(table, Table.of_rows(str(path), rows))
    if quoted:  # So far the lines are row numbers, but a cell may hold line breaks.
        breaks = np.sum([pc.count_substring(column, "\n").to_numpy() for column in table.columns], axis=0)
        table = dataclasses.replace(table, lines=table.lines + np.cumsum(breaks) - breaks)
    return dataclasses.replace(table, separator=separator).tidied()


def _interleaved(first: Table, second: Table) -> Table:
    """The rows of both tables, in the order of their lines."""
    lines, widths = np.concatenate([first.lines, second.lines]), np.concatenate([first.widths, second.widths])
    order = np.argsort(lines, kind="stable")
    columns = []
    for place in range(max(len(first.columns), len(second.columns))):
        both = pa.chunked_array(first.column(place).chunks + second.column(place).chunks, pa.string())
        columns.append(text_column(both.cast(pa.large_string()).take(order)))
    return Table(first.source, columns, lines[order], widths[order])

"""Any table, from a file of any format or from memory, and the names in its header."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mkge_jax.errors import UserError
from mkge_jax.io.formats import delimited, text, typed
from mkge_jax.io.formats.table import Row, Table

MAX_TITLE_ROWS = 10

_READERS = {
    ".parquet": typed.read_parquet,
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), typed.read_json),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), typed.read_spreadsheet),
}
SUFFIXES = ("", ".tsv", ".txt", ".csv", ".tab", ".del", ".dict", *_READERS)
_ARCHIVES = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_OTHER_FORMATS = (".pkl", ".pickle", ".pt", ".npy", ".npz", ".xml", ".rdf", ".owl", ".graphml", ".gexf", ".jsonld")


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def read(source: Any, width: int, name: str = "data") -> Table:
    """Reads a file, or takes rows, an array or a frame.

    Args:
        width: the fewest cells that a row should have, which guides the choice of separator.
        name: what messages call a source that is not a file.
    """
    if not is_path(source):
        return typed.from_memory(name, source)
    path = Path(source).expanduser()
    suffix = text.stem_and_suffix(path)[1]
    if suffix in _ARCHIVES:
        raise UserError(f"{path} is an archive. Unpack it first: only .gz files are read as they are.")
    if suffix in _OTHER_FORMATS:
        raise UserError(f"{path}: {suffix} files are not read. Export it as CSV, Parquet, Turtle or N-Triples.")
    return _READERS[suffix](path) if suffix in _READERS else delimited.read(path, width)


def rows(path: Path, width: int) -> Iterator[Row]:
    """The rows of a small table. Column names that the format keeps apart come first, as line 0."""
    table = read(path, width)
    if table.names:
        yield 0, table.names
    yield from table.rows()


def top_rows(table: Table) -> list[list[str]]:
    """The rows among which a header may be."""
    return [cells for _, cells in table.select(slice(MAX_TITLE_ROWS + 1)).rows()]


def plain_name(cell: str) -> str:
    """A column's name without case, punctuation or an exporter's decoration: `:START_ID(Person)` is `startid`."""
    if re.fullmatch(r"(?i)type\(\w+\)", cell):  # Cypher's name for the relation.
        return "relationtype"
    name = re.sub(r"(?<=\S)\s*[(\[].*[)\]]$", "", cell)
    if neo4j := re.fullmatch(r".*:(START_ID|END_ID|TYPE|ID|LABEL)", name):
        name = "kind" if neo4j[1] == "LABEL" else neo4j[1]
    name = re.sub(r":(string|int|long|float|double|boolean|date|datetime)$", "", name, flags=re.I)
    return re.sub(r"[\W_]", "", name).lower()


def header_roles(cells: Sequence[str], words: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """The column of each role whose name is among `cells`. A role's earlier words win."""
    plain = list(map(plain_name, cells))
    found = {role: [plain.index(word) for word in names if word in plain] for role, names in words.items()}
    return {role: columns[0] for role, columns in found.items() if columns}

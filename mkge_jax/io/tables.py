"""Any table, from a file of any format or from memory, and the names in its header."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mkge_jax.errors import UserError
from mkge_jax.io.formats import delimited, documents, rdf, text, typed
from mkge_jax.io.formats.table import Row, Table
from mkge_jax.progress import some

MAX_TITLE_ROWS = 10

TEXT_SUFFIXES = ("", ".tsv", ".txt", ".csv", ".tab", ".del", ".dict", ".kg", ".sif", ".edges", ".edgelist", ".nodes")
_READERS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json", ".cyjs", ".srj"), documents.read_json),
    **dict.fromkeys((".graphml", ".gexf", ".xml"), documents.read_graph),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), typed.read_spreadsheet),
}
SUFFIXES = (*TEXT_SUFFIXES, ".parquet", *_READERS)
MAIN_SUFFIXES = ("", ".tsv", ".txt", ".csv", ".tab", ".parquet", ".nt")
"""A graph in another format is most likely a copy, or the original, if one in these lies beside it."""
_ARCHIVES = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_OTHER_FORMATS = (".pkl", ".pickle", ".pt", ".npy", ".npz", ".gml", ".dot", ".gephi")
_PART = re.compile(r"(^|[-_.])((part|shard|chunk)[-_.]?(r-|m-)?\d.*|\d+-of-\d+.*|(0[\d_]*|\d{1,3}|header)$)", re.I)


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def read(source: Any, width: int, name: str = "data") -> Table:
    """Reads a file, or takes rows, an array or a frame. Of several tables in a file, this is the largest.

    Args:
        width: the fewest cells that a row should have, which guides the choice of separator.
        name: what messages call a source that is not a file.
    """
    table, *others = read_all(source, width, name)
    return dataclasses.replace(table, notes=(only_read([table], others),)) if others else table


def read_all(source: Any, width: int, name: str = "data") -> list[Table]:
    """As `read`, but with every table of a spreadsheet, or of a document that has nodes and edges, largest first."""
    if not is_path(source):
        return [typed.from_memory(name, source)]
    path = Path(source).expanduser()
    suffix = text.stem_and_suffix(path)[1]
    if suffix in _ARCHIVES:
        raise UserError(f"{path} is an archive. Unpack it first: only .gz files are read as they are.")
    if suffix in _OTHER_FORMATS:
        raise UserError(f"{path}: {suffix} files are not read. Export it as CSV, Parquet, GraphML or RDF.")
    if suffix == ".parquet":
        found = {"": typed.read_parquet(path)}
    elif (results := rdf.read_results(path)) is not None:
        found = {"": results}
    else:
        found = _READERS[suffix](path) if suffix in _READERS else {"": delimited.read(path, width)}
    if len(found) == 1:
        return [dataclasses.replace(table, path=path, name=name_of(path)) for table in found.values()]
    keys = sorted(found, key=lambda key: -len(found[key]) * len(found[key].columns))
    sources = [str(path), *(f"{path} ({key})" for key in keys[1:])]
    return [
        dataclasses.replace(found[key], source=own, path=path, name=key) for key, own in zip(keys, sources, strict=True)
    ]


def only_read(read: Sequence[Table], unread: Sequence[Table]) -> str:
    """A note on the tables of one file."""
    path, (taken, left) = Path(read[0].files[0]), (some([table.name for table in own]) for own in (read, unread))
    noun = "sheet" if _READERS.get(text.stem_and_suffix(path)[1]) is typed.read_spreadsheet else "table"
    return f"{path.name}: the {noun} {taken} was read, and not {left}."


def is_part(path: Path) -> bool:
    return bool(_PART.search(_bare_name(path)))


def name_of(path: Path) -> str:
    """The name of the table that a file holds or is a part of: `edges` for `edges-01.csv` and `edges/part-0.csv`."""
    name = _PART.sub("", _bare_name(path))
    return name or next((folder.stem for folder in path.absolute().parents if "=" not in folder.name), "")


def _bare_name(path: Path) -> str:
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def rows(path: Path, width: int) -> Iterator[Row]:
    """The rows of a small table. Column names that the format keeps apart come first, as line 0."""
    table = read(path, width)
    if table.names:
        yield 0, table.names
    yield from table.rows()


def top_rows(table: Table) -> list[list[str]]:
    """The rows among which a header may be."""
    return [cells for _, cells in table.select(slice(MAX_TITLE_ROWS + 1)).rows()]


@functools.lru_cache(1024)
def plain_name(cell: str) -> str:
    """A column's name without case, punctuation or an exporter's decoration: `:START_ID(Person)` is `startid`."""
    if re.fullmatch(r"(?i)type\(\w+\)", cell):  # Cypher's name for the relation.
        return "relationtype"
    cell = re.sub(r"(?i)^(?:element)?(id|labels)\((\w+)\)$", r"\2.\1", cell)
    name = re.sub(r"(?<=\S)\s*[(\[].*[)\]]$", "", cell)
    if neo4j := re.fullmatch(r".*:(START_ID|END_ID|TYPE|ID|LABEL)(\(.*\))?(\{.*\})?", name):
        name = "kind" if neo4j[1] == "LABEL" else neo4j[1]
    name = re.sub(r":(string|int|long|float|double|boolean|date|datetime|token)(_seq)?$", "", name, flags=re.I)
    return re.sub(r"[\W_]", "", name).lower()


def header_roles(cells: Sequence[str], words: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """The column of each role whose name is among `cells`. A role's earlier words win."""
    plain = list(map(plain_name, cells))
    found = {role: [plain.index(word) for word in names if word in plain] for role, names in words.items()}
    return {role: columns[0] for role, columns in found.items() if columns}

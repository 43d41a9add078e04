"""JSON, GraphML and GEXF, in which one file may hold several tables, such as nodes and edges."""

import collections
import io
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mkge_jax.errors import UserError
from mkge_jax.io.formats import text, typed
from mkge_jax.io.formats.table import Table

_GRAPH_KEYS = ("nodes", "vertices", "entities", "edges", "links", "relationships", "relations", "triples", "triplets")
_WRAPPERS = ("data", "properties", "attributes", "metadata", "graph", "elements", "result", "results")
"""Keys that only group what is under them."""

Records = list[tuple[int, Any]]


def read_json(path: Path) -> dict[str, Table]:
    """Reads rows that are objects or lists: one on each line, in lists under any keys, or each under its id."""
    content, is_json = text.document(path), text.stem_and_suffix(path)[1] not in (".jsonl", ".ndjson")
    try:
        whole = json.loads(content)
    except ValueError as error:
        if is_json and "Extra data" not in str(error):
            raise UserError(f"{path} is not JSON: {error}.") from error
        whole = None
    if _is_rows(whole) or whole == []:
        found = {"": list(enumerate(whole, 1))}
    elif isinstance(whole, dict) and is_json:
        found = {key: list(enumerate(rows, 1)) for key, rows in _lists(whole)} or {
            "": list(enumerate(_keyed(whole), 1))
        }
    else:
        found = {"": list(_lines(path, content))}
    inner: dict[str, Records] = collections.defaultdict(list)
    for line, row in (record for records in found.values() for record in records if isinstance(record[1], dict)):
        for key in filter(row.__contains__, _GRAPH_KEYS):  # Each row is a graph, as when they come from documents.
            inner[key] += [(line, own) for own in row[key]] if _is_rows(row[key]) else []
    found = {key: records for key, records in inner.items() if records} | found
    links = [row for _, row in found.get("links", [])[:1] if isinstance(row, dict)]
    if links and isinstance(links[0].get("source"), int) and "nodes" in found:  # D3 links nodes by their position.
        found["nodes"] = [(n, {"id": n - 1} | row if isinstance(row, dict) else row) for n, row in found["nodes"]]
    return _tables(path, found)


def read_graph(path: Path) -> dict[str, Table]:
    """Reads GraphML or GEXF. Every edge runs from its source to its target, although NetworkX would turn some round."""
    import networkx

    def directed(tag: re.Match[str]) -> str:
        return re.sub(r"""\sdirected=["']\w+["']|\stype=["'](undirected|mutual)["']""", "", tag[0])

    content = re.sub(r"<edge\s[^<>]*>", directed, text.document(path))
    content = re.sub(r"""\s(edgedefault|defaultedgetype)=["']\w+["']""", "", content)
    content = re.sub(r"<graph(?=[\s>])", '<graph edgedefault="directed" defaultedgetype="directed"', content)
    try:
        with warnings.catch_warnings(action="ignore"):
            if "<gexf" in content:
                graph = networkx.read_gexf(io.BytesIO(content.encode()))
            else:
                graph = networkx.parse_graphml(content, force_multigraph=True)
    except (networkx.NetworkXError, SyntaxError, ValueError, KeyError) as error:
        raise UserError(f"{path} cannot be read as GraphML or GEXF: {error}.") from error
    node_default, edge_default = (graph.graph.get(key, {}) for key in ("node_default", "edge_default"))
    nodes = [{"id": node, "data": node_default | own} for node, own in graph.nodes(data=True)]
    edges = [{"source": a, "target": b, "data": edge_default | own} for a, b, own in graph.edges(data=True)]
    return _tables(path, {"nodes": list(enumerate(nodes, 1)), "edges": list(enumerate(edges, 1))})


def _tables(path: Path, found: Mapping[str, Records]) -> dict[str, Table]:
    return {
        key: typed.from_records(str(path), ((n, _flat(row) if isinstance(row, dict) else row) for n, row in records))
        for key, records in found.items()
    }


def _lines(path: Path, content: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(content.split("\n"), 1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except ValueError as error:
            raise UserError(f"{path}, line {number}: not a whole JSON value ({error}).") from error


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and {type(row) for row in value} in ({dict}, {list})


def _keyed(rows: dict[str, Any]) -> list[Any]:
    """The rows of an object that has each row under its id, or each column under its name."""
    cells = [dict(enumerate(own)) if isinstance(own, list) else own for own in rows.values()]
    are_alike = cells and all(isinstance(own, dict) and own.keys() == cells[0].keys() for own in cells)
    if are_alike and len(cells[0]) > len(cells) and all(str(key).isdecimal() for key in cells[0]):
        return [{name: own[key] for name, own in zip(rows, cells, strict=True)} for key in cells[0]]
    listed = [cell for own in rows.values() if isinstance(own, list) for cell in own]
    are_neighbours = 2 * sum(str(cell) in rows for cell in listed) > len(listed)
    if are_neighbours and all(isinstance(own, list) for own in rows.values()):
        return [[key, cell] for key, own in rows.items() for cell in own]
    return [{"id": key} | value if isinstance(value, dict) else [key, value] for key, value in rows.items()]


def _lists(document: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for key, value in document.items():
        if _is_rows(value):
            yield key, value
        elif isinstance(value, dict) and key in _GRAPH_KEYS and _is_rows(list(value.values())):
            yield key, _keyed(value)
        elif isinstance(value, dict) and key in _WRAPPERS:
            yield from _lists(value)


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """`{"start": {"id": 7}}` has the column `start.id`, and `{"data": {"id": 7}}` the column `id`."""
    if dict not in map(type, row.values()):
        return row
    flat = {name: cell for name, cell in row.items() if not isinstance(cell, dict)}
    for name, inner in row.items():
        for own, cell in _flat(inner).items() if isinstance(inner, dict) else ():
            flat[own if name in _WRAPPERS and own not in flat else f"{name}.{own}"] = cell
    return flat

"""RDF in any syntax, and the results of SPARQL queries. IRIs lose their angle brackets, and named graphs are merged."""

import collections
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mkge_jax.errors import UserError
from mkge_jax.io import literals
from mkge_jax.io.formats import text, typed
from mkge_jax.io.formats.table import Table

SUFFIXES = {".nt": "N-Triples", ".nq": "N-Quads", ".ttl": "Turtle", ".trig": "TriG", ".n3": "Turtle"}
SUFFIXES |= {".rdf": "RDF/XML", ".owl": "RDF/XML", ".jsonld": "JSON-LD"}
# Two of these parsers read their simpler kin too.
_PARSERS = {"N-Triples": "nq", "N-Quads": "nq", "Turtle": "trig", "TriG": "trig", "RDF/XML": "rdf", "JSON-LD": "jsonld"}
_COMMENTS = r"(?:\s|#.*\n)*+"
_OPENINGS = {
    "Turtle": _COMMENTS + r"(@prefix|@base|PREFIX|BASE)\s+(\S*:\s*)?<",
    "N-Triples": _COMMENTS + r'(<[^<>]*>|_:\S+)\s*<[^<>]*>\s*(<|"|_:).*\.[ \t]*(#.*)?\r?(\n|$)',
    "RDF/XML": r"(?s)\s*<.*xmlns(:\w+)?=.http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "JSON-LD": r'\s*(\[\s*)?\{\s*"@(context|graph|id|type)"',
}
_RESULTS = {
    "tsv": r"(\?\w+\t)+\?\w+\r?\n(<|_:)",
    "json": r'\s*\{\s*"head"\s*:\s*\{[^{}]*"vars"',
    "xml": "(?s)<.*<sparql",
}
_SCHEMA_ORG = r'("@context"\s*:\s*\[?\s*)"https?://schema\.org/?"'


def syntax(path: Path) -> str | None:
    """The RDF syntax of a file, from its suffix or else from how it starts. None if it is not RDF."""
    suffix = text.stem_and_suffix(path)[1]
    if suffix not in ("", ".txt", ".tsv", ".owl", ".rdf", ".xml", ".json"):
        return SUFFIXES.get(suffix)
    start = text.start(path)
    found = next((name for name, opening in _OPENINGS.items() if re.match(opening, start)), SUFFIXES.get(suffix))
    return None if "<graphml" in start else found


def read(path: Path, syntax: str) -> literals.Statements:
    import pyoxigraph

    content = text.document(path)
    if syntax == "JSON-LD":  # No context is ever fetched, and this one only says where its terms are.
        content = re.sub(_SCHEMA_ORG, r'\1{"@vocab": "http://schema.org/"}', content)
    try:
        # Leniency admits relative IRIs, which are common.
        quads = pyoxigraph.parse(content, pyoxigraph.RdfFormat.from_extension(_PARSERS[syntax]), lenient=True)
        statements = [(quad.subject, quad.predicate, quad.object) for quad in quads]
    except SyntaxError as error:
        if "remote contexts" in error.msg:
            raise UserError(f"{path}: its @context is an address, which is not fetched. Paste it in.") from error
        cause, line = error.msg.partition(": ")[2] or error.msg, error.lineno
        if line and cause.startswith("line jumps") and error.offset == 1:  # Noticed on the line after the short one.
            line -= 1
        raise UserError(f"{path}{f', line {line}' if line else ''}: not {syntax}: {cause}.") from error
    blanks = _blank_labels(statements)

    def label(term: Any) -> str:
        return f"<< {term} >>" if isinstance(term, pyoxigraph.Triple) else blanks.get(term) or term.value

    def tail(term: Any) -> str | literals.Literal:
        if isinstance(term, pyoxigraph.Literal):
            return literals.Literal(term.value, term.language or "", term.datatype.value)
        return label(term)

    return literals.separate(((label(s), p.value, tail(o)) for s, p, o in statements), path.name)


def read_results(path: Path) -> Table | None:
    """The table that a SPARQL query gave, or None if the file is none. Literals among IRIs keep their marks."""
    start = text.start(path)
    if not (style := next((name for name, opening in _RESULTS.items() if re.match(opening, start)), None)):
        return None
    import pyoxigraph

    try:
        parser = pyoxigraph.QueryResultsFormat.from_media_type(
            "text/tab-separated-values" if style == "tsv" else f"application/sparql-results+{style}"
        )
        solutions: Any = pyoxigraph.parse_query_results(text.document(path), parser)
        names, rows = [variable.value for variable in solutions.variables], list(map(tuple, solutions))
    except (SyntaxError, AttributeError) as error:
        raise UserError(f"{path} cannot be read as SPARQL results: {error}.") from error
    blanks = _blank_labels(rows)
    with_iris = {
        name for row in rows for name, t in zip(names, row, strict=True) if isinstance(t, pyoxigraph.NamedNode)
    }

    def cell(name: str, term: Any) -> str:
        if isinstance(term, pyoxigraph.Literal) and name in with_iris:
            return f'"{term.value}"' + (f"@{term.language}" if term.language else f"^^{term.datatype}")
        return "" if term is None else blanks.get(term) or getattr(term, "value", f"<< {term} >>")

    records = ({name: cell(name, term) for name, term in zip(names, row, strict=True)} for row in rows)
    return typed.from_records(str(path), enumerate(records, 2 if style == "tsv" else 1))


def _blank_labels(statements: Sequence[tuple[Any, ...]]) -> dict[Any, str]:
    """Names each blank node by a digest of all that is said about it, and about the blank nodes that it links to.

    A file's own names, such as `_:b1`, mean nothing outside it. These are the same wherever the same is said.
    """
    from pyoxigraph import BlankNode

    about = collections.defaultdict(list)
    for statement in statements:
        for term in statement:
            if isinstance(term, BlankNode):
                about[term].append(statement)
    labels: dict[Any, str] = {}
    copies: collections.Counter[str] = collections.Counter()
    for first in about:
        if first in labels:
            continue
        group, places, said = [first], {first: 0}, set()
        for node in group:  # The group grows on the way.
            for statement in about[node]:
                for term in statement:
                    if term in about and term not in places:
                        places[term] = len(group)
                        group.append(term)
                said.add(" ".join(str(places.get(term, term)) for term in statement))
        digest = hashlib.sha256("\n".join(sorted(said)).encode()).hexdigest()[:16]
        labels |= {node: f"_:{digest}-{copies[digest] + place}" for node, place in places.items()}
        copies[digest] += len(group)
    return labels

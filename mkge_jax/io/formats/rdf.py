"""Turtle, TriG, N-Triples and N-Quads. IRIs lose their angle brackets, and named graphs are merged."""

import collections
import hashlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Entity
from mkge_jax.io import values
from mkge_jax.io.formats import text

SUFFIXES = {".nt": "N-Triples", ".nq": "N-Quads", ".ttl": "Turtle", ".trig": "TriG"}

_STATEMENT = re.compile(r'\s*(<[^<>]*>|_:\S+)\s*<[^<>]*>\s*(<|"|_:).*\.\s*(#.*)?\s*')
_DIRECTIVE = re.compile(r"\s*(@prefix|@base|PREFIX|BASE)\s+(\S*:\s*)?<")
_XSD = "http://www.w3.org/2001/XMLSchema#"
_NUMBER_TYPE = re.compile(r"decimal|float|double|(unsigned)?(int|long|short|byte)|\w*integer|gYear", re.I)
_DATE_TYPES = ("date", "dateTime", "dateTimeStamp", "gYearMonth")
_ROLES = {
    "name": (
        "rdf-schema#label",
        "skos/core#prefLabel",
        "schema.org/name",
        "foaf/0.1/name",
        "/terms/title",
        "/1.1/title",
    ),
    "description": (
        "rdf-schema#comment",
        "skos/core#definition",
        "schema.org/description",
        "/terms/description",
        "/1.1/description",
        "/abstract",
    ),
}
"""How the predicates end whose literals say what an entity is called, and what it is."""


class Statements(NamedTuple):
    """The links between things, and what literals say about each."""

    triples: list[tuple[str, str, str]]
    described: dict[str, Entity]
    notes: list[str]


def syntax(path: Path) -> str | None:
    """The RDF syntax of a file, from its suffix or else from its first statement. None if it is not RDF."""
    suffix = text.stem_and_suffix(path)[1]
    if suffix in SUFFIXES:
        return SUFFIXES[suffix]
    if suffix not in ("", ".txt", ".tsv", ".n3"):
        return None
    top = itertools.islice(text.lines(path), 100)
    first = next((line for line in top if line.strip() and not line.startswith("#")), "")
    if _DIRECTIVE.match(first):
        return "Turtle"
    return "N-Triples" if _STATEMENT.fullmatch(first) else None


def read(path: Path, syntax: str) -> Statements:
    """Labels and comments describe their subject, and numbers and dates are its attributes.

    Any other literal is an entity that is named by its text.
    """
    triples = []
    texts: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    numbers: dict[str, dict[str, float]] = collections.defaultdict(dict)
    unreadable = []
    for subject, predicate, label, literal in _statements(path, syntax):
        if literal is None:
            triples.append((subject, predicate, label))
        elif role := next((role for role, ends in _ROLES.items() if predicate.endswith(ends)), None):
            earlier = texts[subject].get(role)
            if earlier is None or _is_english(literal) and not _is_english(earlier):
                texts[subject][role] = literal
        elif not _is_numeric(literal):
            triples.append((subject, predicate, label or '""'))
        elif (value := _value(literal)) is not None:
            numbers[subject].setdefault(predicate, value)
        else:
            unreadable.append(label)
    names = _short_names({predicate for own in numbers.values() for predicate in own})
    described = {
        subject: Entity(
            **{role: literal.value for role, literal in texts[subject].items()},
            numbers={names[predicate]: value for predicate, value in numbers[subject].items()},
        )
        for subject in dict.fromkeys([*texts, *numbers])
    }
    for predicate in {predicate for _, predicate, _ in triples} - {end for row in triples for end in row[::2]}:
        described.pop(predicate, None)  # A relation's own label makes no entity of it.
    notes = []
    if unreadable:
        notes.append(f"{path.name}: {len(unreadable):,} literals such as {unreadable[0]!r} are no number or date.")
    return Statements(triples, described, notes)


def _statements(path: Path, syntax: str) -> Iterator[tuple[str, str, str, Any]]:
    """The labels of each statement, and its object again if that is a literal."""
    import pyoxigraph

    formats = pyoxigraph.RdfFormat
    is_turtle = syntax in ("Turtle", "TriG")

    def label(term: Any) -> str:
        return f"<< {term} >>" if isinstance(term, pyoxigraph.Triple) else term.value

    try:
        # Each of these two syntaxes includes its simpler kin. Leniency admits relative IRIs, which are common.
        quads = list(pyoxigraph.parse(text.content(path), formats.TRIG if is_turtle else formats.N_QUADS, lenient=True))
    except SyntaxError as error:
        cause = error.msg.partition(": ")[2] or error.msg
        line = error.lineno or 1
        if cause.startswith("line jumps") and error.offset == 1:  # Noticed on the line after the short one.
            line -= 1
        raise UserError(f"{path}, line {line}: not {syntax}: {cause}.") from error
    statements = [(quad.subject, quad.predicate, quad.object) for quad in quads]
    blanks = _blank_labels(statements)
    for head, predicate, tail in statements:
        literal = tail if isinstance(tail, pyoxigraph.Literal) else None
        yield blanks.get(head) or label(head), predicate.value, blanks.get(tail) or label(tail), literal


def _blank_labels(statements: list[tuple[Any, Any, Any]]) -> dict[Any, str]:
    """Names each blank node by a digest of all that is said about it, and about the blank nodes that it links to.

    A file's own names, such as `_:b1`, mean nothing outside it. These are the same wherever the same is said.
    """
    from pyoxigraph import BlankNode

    about = collections.defaultdict(list)
    for statement in statements:
        for end in statement[::2]:
            if isinstance(end, BlankNode):
                about[end].append(statement)
    labels: dict[Any, str] = {}
    copies: collections.Counter[str] = collections.Counter()
    for first in about:
        if first in labels:
            continue
        group, places, said = [first], {first: 0}, set()
        for node in group:  # The group grows on the way.
            for statement in about[node]:
                for end in statement[::2]:
                    if end in about and end not in places:
                        places[end] = len(group)
                        group.append(end)
                said.add(" ".join(str(places.get(term, term)) for term in statement))
        digest = hashlib.sha256("\n".join(sorted(said)).encode()).hexdigest()[:16]
        labels |= {node: f"_:{digest}-{copies[digest] + place}" for node, place in places.items()}
        copies[digest] += len(group)
    return labels


def _is_english(literal: Any) -> bool:
    return (literal.language or "en").split("-")[0] == "en"


def _is_numeric(literal: Any) -> bool:
    kind = literal.datatype.value
    name = kind.removeprefix(_XSD)
    return kind.startswith(_XSD) and (name in _DATE_TYPES or bool(_NUMBER_TYPE.fullmatch(name)))


def _value(literal: Any) -> float | None:
    return values.settle(values.readings(literal.value.strip().removeprefix("+")), [values.POINT])


def _short_names(predicates: set[str]) -> dict[str, str]:
    """An attribute is named by the last part of its IRI, unless another has the same."""
    short = {predicate: re.split("[/#:]", predicate.rstrip("/"))[-1] for predicate in predicates}
    counts = collections.Counter(short.values())
    return {predicate: name if name and counts[name] == 1 else predicate for predicate, name in short.items()}

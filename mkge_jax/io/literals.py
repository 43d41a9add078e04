"""Triples whose tail is a name, a description, a number or a date. They describe their head, and link nothing."""

import collections
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mkge_jax.graph.graph import Entity
from mkge_jax.io import values
from mkge_jax.io.numbering import Numbered
from mkge_jax.io.parts import Labelled, Parts
from mkge_jax.progress import some

_ROLES = {
    "name": re.compile(
        r"(rdf-schema#label|skos/core#prefLabel|(schema.org|foaf/0.1)/name|/(terms|1.1)/title"
        r"|^(\w+:)?(label|name)|^\w+:(prefLabel|title))>?$"
    ),
    "description": re.compile(
        r"(rdf-schema#comment|skos/core#definition|(schema.org|/terms|/1.1)/description|/abstract"
        r"|^(\w+:)?description|^\w+:(comment|definition|abstract))>?$"
    ),
}
_NUMBER_TYPE = re.compile(
    r"(http://www.w3.org/2001/XMLSchema#|xsd:)"
    r"(decimal|float|double|(unsigned)?(int|long|short|byte)|\w*integer|gYear|gYearMonth|date|dateTime|dateTimeStamp)",
    re.I,
)
_FEW = 5
"""Fewer rows do not show that the tails of a relation are literals."""
_MARKED = re.compile(r"""(["'])(.*)\1(?:@([A-Za-z-]+)|\^\^<?([^\s<>]+)>?)|\^(-?\d{4}-[\dTZ:+-]+)(?:/\d+)?""", re.S)
"""A literal as N-Triples and KGTK write it."""


class Literal(NamedTuple):
    text: str
    language: str = ""
    datatype: str = ""

    @property
    def is_english(self) -> bool:
        return self.language.split("-")[0] in ("", "en")


class Statements(NamedTuple):
    """The links between things, and what literals say about each."""

    triples: list[tuple[str, str, str]]
    described: dict[str, Entity]
    notes: list[str]


def separate(statements: Iterable[tuple[str, str, str | Literal]], source: str) -> Statements:
    """Labels and comments describe their subject, and numbers and dates are its attributes.

    Any other literal is an entity that is named by its text.
    """
    triples, unreadable = [], []
    texts: dict[str, dict[str, Literal]] = collections.defaultdict(dict)
    numbers: dict[str, dict[str, float]] = collections.defaultdict(dict)
    for subject, predicate, tail in statements:
        if isinstance(tail, str):
            triples.append((subject, predicate, tail))
        elif role := _role(predicate):
            if not texts[subject].setdefault(role, tail).is_english and tail.is_english:
                texts[subject][role] = tail
        elif not _NUMBER_TYPE.fullmatch(tail.datatype):
            triples.append((subject, predicate, tail.text or '""'))
        elif (value := values.settle(values.readings(tail.text.strip()), [values.POINT])) is not None:
            numbers[subject].setdefault(predicate, value)
        else:
            unreadable.append(tail.text)
    names = _short_names({predicate for own in numbers.values() for predicate in own})
    described = {}
    for subject in dict.fromkeys([*texts, *numbers]):
        name, description = (texts[subject].get(role, Literal("")).text for role in _ROLES)
        own = {names[predicate]: value for predicate, value in numbers[subject].items()}
        described[subject] = Entity(name, description, numbers=own)
    for predicate in {predicate for _, predicate, _ in triples} - {end for row in triples for end in row[::2]}:
        described.pop(predicate, None)  # A relation's own label makes no entity of it.
    note = f"{source}: {len(unreadable):,} literals such as {unreadable[:1]} are no number or date."
    return Statements(triples, described, [note] if unreadable else [])


def take_out(parts: Parts, numbered: Numbered) -> bool:
    """Treats the literals in tables of triples as those of RDF, and says whether there were any.

    What the data lists as an entity is none.
    """
    names, has_any = numbered.relations, False
    for split, rows in list(parts.triples.items()):
        relations = numbered.triples[split][:, 1]
        last_rows = np.full(len(names), -1)
        last_rows[relations] = np.arange(len(relations))
        examples = {number: rows.tails[row].as_py() for number, row in enumerate(last_rows.tolist()) if row >= 0}
        shown = [number for number, tail in examples.items() if _MARKED.fullmatch(tail) or _role(names[number])]
        has_marks = any(_MARKED.fullmatch(examples[number]) or ":" in names[number] for number in shown)
        # Whole numbers are mostly ids, unless the table is one that holds literals.
        numeric = [number for number, tail in examples.items() if re.match(r"[-+.$€£]?\d", tail)]
        has_numeric_ids = bool(numeric) and rows.heads[0].as_py().isdecimal() and not has_marks
        suspects = sorted({*shown, *(n for n in numeric if not (has_numeric_ids and examples[n].isdecimal()))})
        found = {n: own for n in suspects if (own := _literals(parts, split, rows.select(relations == n), has_marks))}
        if not found or len(found) == len(examples) and not has_marks and not parts.is_change:
            continue
        has_any = True
        links, described, notes = separate((row for own in found.values() for row in own), split)
        kept = rows.select(~np.isin(relations, list(found)))
        parts.triples[split] = kept.followed_by(Labelled.of(links))
        source = f"the literals of {split}"
        parts.described = {source: {k: v for k, v in described.items() if k not in names}} | parts.described
        parts.self_described.add(source)
        parts.origin.notes += [
            f"The tails of {some([names[number] for number in found])} are read as literals: names, descriptions, "
            "numbers or dates. To keep them as entities, list them in entities.tsv.",
            *notes,
        ]
    return has_any


def _literals(parts: Parts, split: str, rows: Labelled, has_marks: bool) -> list[tuple[str, str, str | Literal]]:
    """The triples of one relation, if its tails are literals."""
    relation, examples = rows.relations[0].as_py(), rows.tails[:1000].to_pylist()
    is_marked = any(map(_MARKED.fullmatch, examples))
    if not is_marked:
        if _role(relation):
            is_literal = has_marks or len(set(examples)) > 0.8 * len(examples)
        else:
            is_literal = (has_marks or not all(map(str.isdecimal, examples))) and all(map(values.readings, examples))
            is_literal = is_literal and len(rows.heads.unique()) == len(rows.heads)
        if not is_literal or len(examples) < _FEW and not has_marks and not parts.is_change:
            return []
        asked = [own for name, own in parts.triples.items() if name != "train"]
        if relation in parts.known_relations or any(own.has_relation(relation) for own in asked):
            return []
        are_heads = pc.and_(
            pc.is_in(rows.tails, parts.triples[split].heads.unique()), pc.not_equal(rows.tails, rows.heads)
        )
        if are_heads.to_numpy().mean() > 0.5:
            return []
    listed = [
        parts.known_entities,
        parts.kinds,
        *(parts.described[s] for s in parts.described.keys() - parts.self_described),
    ]
    if all(any(tail in own for own in listed) for tail in examples):
        return []

    def parsed(tail: str) -> str | Literal:
        if match := _MARKED.fullmatch(tail):
            return Literal(match[5] or match[2], match[3] or "", "xsd:date" if match[5] else match[4] or "")
        if _role(relation):
            return Literal(tail[1:-1] if has_marks and tail[0] == tail[-1] == '"' else tail)
        return tail if is_marked else Literal(tail, datatype="xsd:decimal")

    return [
        (head, relation, parsed(tail))
        for head, tail in zip(rows.heads.to_pylist(), rows.tails.to_pylist(), strict=True)
    ]


@functools.lru_cache(4096)
def _role(predicate: str) -> str | None:
    return next((role for role, pattern in _ROLES.items() if pattern.search(predicate)), None)


def _short_names(predicates: set[str]) -> dict[str, str]:
    """An attribute is named by the last part of its IRI, unless another has the same."""
    short = {predicate: re.split("[/#:]", predicate.rstrip("/>"))[-1] for predicate in predicates}
    counts = collections.Counter(short.values())
    return {predicate: name if name and counts[name] == 1 else predicate for predicate, name in short.items()}

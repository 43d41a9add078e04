"""Which columns of a table hold the head, the relation and the tail."""

import itertools
from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

from mkge_jax.errors import UserError
from mkge_jax.io import tables
from mkge_jax.io.formats.table import Table

ROLES = ("head", "relation", "tail")


class Order(NamedTuple):
    """The column of each part of a triple."""

    head: int
    relation: int
    tail: int

    def __str__(self) -> str:
        roles = dict(zip(self, ROLES, strict=True))
        return ",".join(roles.get(column, "_") for column in range(max(self) + 1))


class Flag(NamedTuple):
    """What `--columns` says: the order, how many columns it names, and which tells true rows from false."""

    order: Order
    width: int
    truth: int | None


_ENDINGS = ("", "id", "entity", "entityid", "node", "nodeid", "vertex", "uri", "iri", "key", "name", "label", "index")
_KIND_ENDINGS = ("type", "kind", "nodetype", "entitytype", "class", "category")
_ENDS = (
    ("head", "tail"),
    ("subject subj sub", "object obj"),
    ("lhs", "rhs"),
    ("entity1 node1 e1 id1", "entity2 node2 e2 id2"),
    ("source src", "target destination dst dest tgt"),
    ("h", "t"),
    ("s", "o"),
    ("from", "to"),
    ("start", "end"),
    ("x", "y"),
)
"""Names of the two ends that go together. The last ones also name extra columns, such as dates."""


def _end_names(words: str) -> list[str]:
    names = [word + ending for word in words.split() for ending in _ENDINGS]
    names += [start + word for word in words.split() for start in ("id", "node", "entity")]
    return [name for name in names if name not in ("x", "y")]


def _relation_names(words: str, endings: str = "id name label type uri iri") -> list[str]:
    return [word + ending for word in words.split() for ending in ("", *endings.split())]


RELATION_WORDS = [
    *_relation_names("relation predicate relationship rel pred property attribute"),
    *_relation_names("edge", "name label type"),
]
"""Names that hardly any fact has as a label, unlike the rest of `WORDS["relation"]`."""
WORDS = {
    "head": _end_names(" ".join(head for head, _ in _ENDS)),
    "relation": [*RELATION_WORDS, *_relation_names("link r p"), "type", "label", "kind", "interaction", "edgeid"],
    "tail": _end_names(" ".join(tail for _, tail in _ENDS)),
}
_DIRECTIONS = {"directed", "undirected", "mutual"}
"""What Gephi writes under `Type`."""
_MEASURES = ("weight", "score", "value", "count", "rating", "confidence", "time", "timestamp", "date", "id", "")


def from_flag(text: str) -> Flag:
    """Parses `head,tail,relation`. `_` stands for a column to pass over, and `truth` for one of true and false."""
    cells = [cell.strip() for cell in text.split(",")]
    roles = tables.header_roles(cells, WORDS | {"truth": ["truth"]})
    if not roles.keys() >= set(ROLES) or sum(cell != "_" for cell in cells) != len(roles):
        raise UserError(f"--columns={text} must name head, relation and tail once each, and others as _.")
    return Flag(Order(*(roles[role] for role in ROLES)), len(cells), roles.get("truth"))


def from_header(header: Sequence[str], sample: Table | None = None) -> Order | None:
    """The order that the names give.

    Args:
        sample: the rows below the header, which decide among several names that could be the relation's.
    """
    named = [column for column, name in enumerate(header) if name]
    relations = _relation_columns(header, sample)
    ends = named_ends(header)
    if ends and not relations:
        taken = {*ends, *(kind_columns(header) or ())}
        spare = [column for column in named if column not in taken and not _is_no_relation(header, column, sample)]
        relations = spare if len(spare) == 1 else []
    if not ends and relations and len(named) == 3 and tables.plain_name(header[relations[0]]) in RELATION_WORDS:
        first, second = (column for column in named if column != relations[0])
        roles = tables.header_roles(header, WORDS)
        is_reversed = roles.get("head") == second or roles.get("tail") == first
        ends = (second, first) if is_reversed else (first, second)
    return Order(ends[0], relations[0], ends[1]) if ends and relations else None


def lacking_end(header: Sequence[str]) -> str | None:
    """The end that a header such as `relation,tail,weight` has no column for."""
    roles = tables.header_roles(header, WORDS)
    lacking = [role for role in ROLES if role not in roles]
    others = [tables.plain_name(name) for column, name in enumerate(header) if column not in roles.values()]
    if lacking in (["head"], ["tail"]) and all(name in ("weight", "score", "label", "truth") for name in others):
        return lacking[0]
    return None


def named_ends(header: Sequence[str]) -> tuple[int, int] | None:
    """Ends whose names do not go together, like `source` and `end`, count only if there is no other column."""
    choices = [{"head": _end_names(head), "tail": _end_names(tail)} for head, tail in _ENDS]
    if sum(map(bool, header)) == 3:
        choices.append({"head": WORDS["head"], "tail": WORDS["tail"]})
    for words in choices:
        if len(roles := tables.header_roles(header, words)) == 2:
            return roles["head"], roles["tail"]
    return None


def kind_columns(header: Sequence[str]) -> tuple[int, int] | None:
    """The columns that give the kind of the head and of the tail, such as `source_type` and `target_type`."""
    for pair in _ENDS:
        heads, tails = ([word + ending for word in end.split() for ending in _KIND_ENDINGS] for end in pair)
        if len(roles := tables.header_roles(header, {"head": heads, "tail": tails})) == 2:
            return roles["head"], roles["tail"]
    return None


def _holds_directions(sample: Table | None, column: int) -> bool:
    labels = sample.distinct(column) if sample else set()
    return bool(labels) and {label.lower() for label in labels} <= _DIRECTIONS


def _is_no_relation(header: Sequence[str], column: int, sample: Table | None) -> bool:
    return tables.plain_name(header[column]) in _MEASURES or _holds_directions(sample, column)


def _relation_columns(header: Sequence[str], sample: Table | None) -> list[int]:
    """The columns that are named like a relation, best first. One that is empty or never repeats comes last."""
    names = list(map(tables.plain_name, header))
    found = [names.index(word) for word in WORDS["relation"] if word in names]
    found = [column for column in found if not _holds_directions(sample, column)]
    if not sample or len(found) < 2:
        return found
    counts = {column: len(sample.distinct(column)) for column in found}
    return sorted(found, key=lambda column: counts[column] == 0 or counts[column] == len(sample) > 20)


def from_known(labels: dict[int, set[str]], entities: Container[str], relations: Container[str]) -> Order | None:
    """The order of rows that add to a graph, from where its entities and relations turn up.

    Args:
        labels: what occurs in each column that is in use.
    """
    as_relation = {c: sum(label in relations for label in own) / len(own) for c, own in labels.items()}
    with_entities = [c for c, own in labels.items() if any(label in entities for label in own)]
    best = [c for c in labels if as_relation[c] == max(as_relation.values())]
    if len(best) > 1:
        best = [c for c in best if c not in with_entities]
    if len(labels) == 3 and len(best) > 1 and list(labels)[1] in best:
        best = [list(labels)[1]]  # Nothing speaks against the usual order.
    if len(best) != 1:
        return None
    ends = [c for c in (labels if len(labels) == 3 else with_entities) if c != best[0]]
    neighbours = [best[0] - 1, best[0] + 1]
    if set(ends) <= set(neighbours) <= labels.keys():
        ends = neighbours
    return Order(ends[0], best[0], ends[1]) if len(ends) == 2 else None


def from_content(labels: dict[int, set[str]], relations: Collection[str]) -> tuple[Order, str] | None:
    """The order and the reason for it, or None unless the rows leave no doubt. Head precedes tail.

    Args:
        labels: what occurs in each column that is in use.
        relations: the data's own list of relations.
    """
    used = list(labels)

    def overlap(a: int, b: int) -> float:
        return len(labels[a] & labels[b]) / min(len(labels[a]), len(labels[b]))

    listed = [column for column in used if labels[column].issubset(relations)]
    if len(used) != 3:
        # With columns to spare, only head, relation, tail side by side is beyond doubt.
        linked = [(a, b) for a, b in itertools.combinations(used, 2) if overlap(a, b) > 0.1]
        if len(linked) != 1:
            second_is_listed = len(used) > 3 and [column for column in listed if column in used[:3]] == [used[1]]
            return (Order(*used[:3]), "the relation list") if second_is_listed else None
        head, tail = linked[0]
        if len(listed) == 1 and listed[0] not in (head, tail):
            return Order(head, listed[0], tail), "the relation list"
        return (Order(head, head + 1, tail), "its contents") if tail - head == 2 else None

    def is_clearly_relation(column: int) -> bool:
        a, b = (other for other in used if other != column)
        times_fewer = min(len(labels[a]), len(labels[b])) / len(labels[column])
        others_are_alike = overlap(a, b) > 2 * max(overlap(column, a), overlap(column, b))
        # Few values alone are not enough away from the middle: a tail such as yes or no has few too.
        return (times_fewer >= 1 and others_are_alike) or (times_fewer >= 1.5 and column == used[1])

    clear = [column for column in used if is_clearly_relation(column)]
    for candidates, reason in ((listed, "the relation list"), (clear, "its contents")):
        if len(candidates) == 1:
            head, tail = (column for column in used if column != candidates[0])
            return Order(head, candidates[0], tail), reason
    return None

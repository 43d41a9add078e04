"""Which columns of a triples file hold the head, the relation and the tail."""

import itertools
from collections.abc import Collection, Sequence

from mkge_jax.errors import UserError
from mkge_jax.io import tables

ROLES = ("head", "relation", "tail")
Order = tuple[int, int, int]
"""The column of the head, of the relation and of the tail."""


def _spellings(words: str) -> list[str]:
    return [word + end for word in words.split() for end in ("", "id", "entity", "name", "label", "type")]


_ENDS = (
    ("head", "tail"),
    ("subject", "object"),
    ("lhs", "rhs"),
    ("entity1 node1 e1", "entity2 node2 e2"),
    ("source src", "target destination dst"),
    ("h", "t"),
    ("s", "o"),
    ("from", "to"),
    ("start", "end"),
)
"""Names of the two ends that go together. The last ones also name extra columns, such as dates."""
RELATION_WORDS = _spellings("relation predicate relationship rel property attribute edge")
WORDS = {
    "head": _spellings(" ".join(head for head, _ in _ENDS)),
    "relation": [*RELATION_WORDS, *_spellings("link r p"), "type", "label"],
    "tail": _spellings(" ".join(tail for _, tail in _ENDS)),
}


def describe(order: Order) -> str:
    roles = dict(zip(order, ROLES, strict=True))
    return ",".join(roles.get(column, "_") for column in range(max(order) + 1))


def from_flag(text: str) -> Order:
    """Parses `head,tail,relation`. `_` stands for a column to pass over."""
    cells = text.split(",")
    roles = tables.header_roles(cells, WORDS)
    if len(roles) != 3 or sum(cell.strip() != "_" for cell in cells) != 3:
        raise UserError(f"--columns={text} must name head, relation and tail once each, and others as _.")
    return roles["head"], roles["relation"], roles["tail"]


def from_header(cells: Sequence[str]) -> Order | None:
    """Ends whose names do not go together, like `source` and `end`, count only if there is no other column."""
    choices = [WORDS | {"head": _spellings(head), "tail": _spellings(tail)} for head, tail in _ENDS]
    for words in [*choices, WORDS] if sum(map(bool, cells)) == 3 else choices:
        if len(roles := tables.header_roles(cells, words)) == 3:
            return roles["head"], roles["relation"], roles["tail"]
    return None


def from_content(rows: Sequence[Sequence[str]], relations: Collection[str]) -> tuple[Order, str] | None:
    """The order and the reason for it, or None unless the rows leave no doubt. Head precedes tail."""
    width = min(map(len, rows))
    values = [labels for c in range(width) for labels in [{row[c] for row in rows} - {""}]]
    used = [c for c in range(width) if values[c]]

    def shared(a: int, b: int) -> float:
        return len(values[a] & values[b]) / min(len(values[a]), len(values[b]))

    listed = [c for c in used if values[c].issubset(relations)]
    if len(used) != 3:
        # With columns to spare, only head, relation, tail side by side is beyond doubt.
        linked = [(a, b) for a, b in itertools.combinations(used, 2) if shared(a, b) > 0.1]
        if len(linked) != 1:
            return None
        head, tail = linked[0]
        if len(listed) == 1 and listed[0] not in (head, tail):
            return (head, listed[0], tail), "the relation list"
        return ((head, head + 1, tail), "its contents") if tail - head == 2 else None

    def clear(column: int) -> bool:
        a, b = (c for c in used if c != column)
        fewer = min(len(values[a]), len(values[b])) / len(values[column])
        # Few values alone are not enough away from the middle: a tail such as yes or no has few too.
        links_entities = shared(a, b) > 2 * max(shared(column, a), shared(column, b))
        return fewer >= 1 and links_entities or fewer >= 1.5 and column == used[1]

    for candidates, reason in ((listed, "the relation list"), (list(filter(clear, used)), "its contents")):
        if len(candidates) == 1:
            head, tail = (c for c in used if c != candidates[0])
            return (head, candidates[0], tail), reason
    return None

"""Which columns of a triples file hold the head, the relation and the tail."""

import itertools
from collections.abc import Collection, Sequence

from mkge_jax.data import tables
from mkge_jax.errors import UserError

ROLES = ("head", "relation", "tail")
Order = tuple[int, int, int]
"""The column of the head, of the relation and of the tail."""


def _spellings(words: str) -> list[str]:
    return [word + end for word in words.split() for end in ("", "id", "entity", "name", "label", "type")]


WORDS = {
    "head": _spellings("head subject lhs source src from start entity1 node1 e1 h s"),
    "relation": _spellings("relation predicate relationship rel property edge link r p") + ["type", "label"],
    "tail": _spellings("tail object rhs target destination dst to end entity2 node2 e2 t o"),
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
    roles = tables.header_roles(cells, WORDS)
    return (roles["head"], roles["relation"], roles["tail"]) if len(roles) == 3 else None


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
        links_entities = shared(a, b) > 2 * max(shared(column, a), shared(column, b))
        return fewer >= 5 or fewer >= 1 and links_entities or fewer >= 1.5 and column == used[1]

    for candidates, reason in ((listed, "the relation list"), (list(filter(clear, used)), "its contents")):
        if len(candidates) == 1:
            head, tail = (c for c in used if c != candidates[0])
            return (head, candidates[0], tail), reason
    return None

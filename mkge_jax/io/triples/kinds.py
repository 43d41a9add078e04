"""The kinds that type columns give the ends of triples."""

from collections.abc import Container, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.errors import UserError
from mkge_jax.io import contents
from mkge_jax.io.formats.table import Table
from mkge_jax.io.triples import names
from mkge_jax.progress import some

Typed = tuple[pa.ChunkedArray, pa.ChunkedArray]
"""A column of ids, and the column of their kinds."""


def qualified(kind: str, label: str) -> str:
    """The id of an entity whose own id is also used under another kind."""
    return f"{kind}:{label}"


def of_id_columns(table: Table, ends: tuple[int, int], known: Container[str], has_nodes: bool) -> tuple[str, ...]:
    """The kinds that a header such as `user_id,item_id` gives, where both columns count from the same number.

    Args:
        has_nodes: whether other tables describe the entities. Their ids would have collided if they did here.
    """
    header = table.names or []
    if len(header) <= max(ends) or any(names.pairs(header)):
        return "", ""
    (first, ending), (second, other_ending) = (names.stem_and_ending(header[end]) for end in ends)
    if {ending, other_ending} != {"id"} or first in second or second in first or len(first) == 1:
        return "", ""
    pairs = zip((first, second), ends, strict=True)
    if any(qualified(kind, label) in known for kind, end in pairs for label in contents.examples(table, end)):
        return first, second
    if known or not contents.are_numbers(table, ends[0]) or not contents.are_linked(table, *ends):
        return "", ""
    if pc.any(pc.equal(table.column(ends[0]), table.column(ends[1]))).as_py():  # Hardly anything links to itself.
        return first, second
    if has_nodes:
        return "", ""
    raise UserError(
        f"{table.source}: {header[ends[0]]} and {header[ends[1]]} hold the same numbers. If a number means the same "
        f"in both, name the columns source and target. If not, name them :START_ID({first}) and :END_ID({second})."
    )


def separate(
    ends: Sequence[Typed], known: Container[str], notes: list[str]
) -> tuple[list[pa.ChunkedArray], dict[str, str]]:
    """Makes two entities of an id that occurs under two kinds.

    Where numbers collide, each kind evidently counts its own, so every number is qualified by its kind.

    Returns:
        The columns of ids, and the kind of each id.
    """
    table = pa.concat_tables(pa.table({"id": ids, "kind": kinds}) for ids, kinds in ends)
    distinct = table.group_by(["id", "kind"], use_threads=False).aggregate([])
    pairs = [(row["id"], row["kind"]) for row in distinct.to_pylist() if row["kind"]]
    first_kind: dict[str, str] = {}
    shared = {label for label, kind in pairs if first_kind.setdefault(label, kind) != kind}
    if shared:
        example = next(qualified(kind, label) for label, kind in pairs if label in shared)
        notes.append(f"{some(sorted(shared))} occur under two types, so ids have their type in front, as {example}.")
    shared |= {label for label, kind in pairs if qualified(kind, label) in known}
    if any(label.isdecimal() for label in shared):
        shared |= {label for label, _ in pairs if label.isdecimal()}
    kinds = {qualified(kind, label) if label in shared else label: kind for label, kind in pairs}
    columns = []
    for ids, own_kinds in ends:
        is_shared = pc.and_(pc.is_in(ids, pa.array(sorted(shared), pa.string())), pc.not_equal(own_kinds, ""))
        columns.append(pc.if_else(is_shared, pc.binary_join_element_wise(own_kinds, ids, ":"), ids))
    return columns, kinds

"""The kinds that type columns give the ends of triples."""

from collections.abc import Container, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mkge_jax.progress import some

Typed = tuple[pa.ChunkedArray, pa.ChunkedArray]
"""A column of ids, and the column of their kinds."""


def qualified(kind: str, label: str) -> str:
    """The id of an entity whose own id is also used under another kind."""
    return f"{kind}:{label}"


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

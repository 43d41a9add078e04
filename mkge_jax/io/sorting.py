"""What each table of a graph is.

A table holds edges if two of its columns are ends: by their names, by holding other tables' ids, or by holding the
same labels. Any other may hold nodes, and does if the edges use the values of one of its columns.
"""

import dataclasses
import itertools
import shlex
from collections.abc import Mapping, Sequence

from mkge_jax.errors import UserError
from mkge_jax.io import attributes, contents, entity_files, tables
from mkge_jax.io.formats.table import Table
from mkge_jax.io.triples import columns, names
from mkge_jax.progress import some


@dataclasses.dataclass
class Edges:
    """A table of edges.

    Attributes:
        ends: None if only the rows can tell.
        spaces: for each end, the name of its set of ids, where 7 means another entity in each set.
    """

    table: Table
    ends: columns.Ends | None = None
    spaces: tuple[str, ...] = ("", "")


def sort(found: Sequence[Table], has_rivals: bool) -> tuple[list[Edges], list[Table]]:
    """The tables that are clearly edges, and the others. One with rows of both sorts is among both.

    Args:
        has_rivals: whether something other than these tables may hold the edges.
    """
    edges, others = [], []
    for table in found:
        if not (ends := columns.named_ends(table)):
            others.append(table)
            continue
        is_edge = table.filled(ends[0]) | table.filled(ends[1])
        nodes = table.select(~is_edge)
        used = table.distinct(ends[0]) if len(nodes) else set()
        if any(nodes.distinct(column) & used and nodes.filled(column).all() for column in range(len(nodes.columns))):
            others.append(nodes)
            table = table.select(is_edge)
        edges.append(Edges(table, ends))
    if len(found) == 1 and not has_rivals:
        return edges, others

    linked = [] if edges else [table for table in others if _links_by_itself(table)]
    ids = {table: table.distinct(key) for table in others if table not in linked and (key := _key(table)) is not None}
    named = [own.table.sample().distinct(end) for own in edges for end in own.ends or ()]
    for table in others:
        ends = _referring(table, set().union(*named, *(own for other, own in ids.items() if other is not table)))
        if ends or table in linked:
            edges.append(Edges(table, ends))
    taken = [own.table for own in edges]
    unused = _settle_spaces(edges, {table: own for table, own in ids.items() if table not in taken})
    return edges, [table for table in others if table not in taken and table not in unused]


def likeliest(found: Sequence[Table], has_flag: bool) -> Table:
    """Of tables that are not clearly edges, the one to read as such, or to refuse for a reason of its own."""
    rest = [table for table in found if len(table) and not (table.names and has_items(table))]
    if len(found) == 1 or rest or has_flag:
        return max(rest or found, key=lambda table: (_key(table) is None, len(table) * len(table.columns)))
    sources, filled = some([table.source for table in found], 10), [table for table in found if len(table)]
    advice = f" They have a row for each item. {as_wide(filled)}" if filled else ""
    raise UserError(f"None of {sources} holds edges, in columns such as source and target.{advice}")


def is_plainly_nodes(table: Table) -> bool:
    roles = tables.header_roles(table.names or [], names.NODE_WORDS)
    return "id" in roles and len(roles) > 1 or table.name in names.NODE_TABLES


def has_items(table: Table) -> bool:
    """Whether a table whose header names no ends has a row for each item, and a column for each of their features."""
    used = list(columns.in_use(table))
    labels = [c for c in used if not contents.are_numbers(table, c) and len(contents.examples(table, c)) > 1]
    is_linked = any(contents.are_linked(table, a, b) for a, b in itertools.combinations(labels or used, 2))
    if len(used) < 2 or len(labels) > 3 or len(used) > 3 and not is_linked:
        return True
    if not is_linked and any(contents.are_measures(table, column) for column in used):
        return True
    is_described = bool(tables.header_roles(table.names or [], names.NODE_WORDS))
    is_keyed = max(contents.variety(table, column) for column in (0, used[0])) > 0.9
    return is_keyed and (is_described or not is_linked and len(table.columns) > 2)


def as_wide(found: Sequence[Table]) -> str:
    """Says how to read tables that have a row for each item."""
    keys = [_likely_id(table) for table in found]
    if not any(map(_has_categories, found, keys)):
        return (
            "No column holds categories or links either. Nodes need a table of edges in their folder, given as --data."
        )
    if not any(keys):
        return "No column differs in every row, so give --id= with nothing after it, which numbers the rows."
    return f"Give --id={shlex.quote(','.join(dict.fromkeys(filter(None, keys))))} to make each row an entity."


def _has_categories(table: Table, key: str) -> bool:
    """Whether any column could give relations, were each row an entity."""
    header = table.names or []
    roles = tables.header_roles(header, names.NODE_WORDS)
    rest = [
        c for c, title in enumerate(header) if title != key and c not in (roles.get("name"), roles.get("description"))
    ]
    return any(not contents.are_measures(table, column) for column in rest)


def _likely_id(table: Table) -> str:
    header = table.names or []
    for column in entity_files.id_columns(header):
        is_named = attributes.is_identifier(header[column])
        is_label = not contents.are_numbers(table, column) and not contents.are_sentences(table, column)
        if header[column] and (is_named or is_label) and len(table.distinct(column)) == len(table):
            return header[column]
    return ""


def _key(table: Table) -> int | None:
    column = entity_files.id_columns(table.names)[0] if table.names else 0
    return column if contents.variety(table, column) > 0.9 else None


def _referring(table: Table, ids: set[str]) -> columns.Ends | None:
    """The two columns that hold other tables' ids. Any whole number may seem to, so its name must say so too."""
    found = []
    for column, own in columns.in_use(table).items():
        is_id = any(map(attributes.is_identifier, (table.names or [])[column : column + 1]))
        if 2 * len(own & ids) > len(own) and (is_id or not contents.are_numbers(table, column)):
            found.append(column)
    if len(found) != 2 or table.names and _key(table) not in (None, *found) or columns.has_own_names(table):
        return None
    pairs = set(zip(*(table.sample().column(column).to_pylist() for column in found), strict=True))
    are_synonyms = len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})  # Such as an id and a title.
    return None if are_synonyms and not contents.are_linked(table, *found) else (found[0], found[1])


def _links_by_itself(table: Table) -> bool:
    if table.names and has_items(table) or not (found := columns.from_content(table, columns.in_use(table), ())):
        return False
    return _key(table) is None or contents.are_linked(table, found[0].head, found[0].tail)


def _settle_spaces(edges: Sequence[Edges], ids: Mapping[Table, set[str]]) -> list[Table]:
    """Where tables give the same ids to different things, finds the table of each end, and returns those of none."""
    named = {
        table: set(table.column(c).to_pylist()) for table in ids if (c := entity_files.name_column(table)) is not None
    }
    open_ends = [own for own in edges if own.ends and not _says_kinds(own.table, own.ends[0])]
    titles = [own.table.names[end] for own in open_ends if own.table.names for end in own.ends or ()]
    mentioned = [table for table in ids if any(_mentions(title, table) for title in titles)]

    def differ(a: Table, b: Table) -> bool:
        return (
            contents.overlap(named[a], named[b]) < 0.5
            if a in named and b in named
            else a in mentioned and b in mentioned
        )

    rivals = [a for a in ids if any(a is not b and ids[a] & ids[b] and differ(a, b) for b in ids)]
    if not rivals or not open_ends:
        return []
    for own in open_ends:
        own.spaces = tuple(_space(own.table, end, side, ids) for side, end in enumerate(own.ends or ()))
    used = {space for own in open_ends for space in own.spaces}
    if len(used) == 1:
        for own in open_ends:
            own.spaces = ("", "")
    return [table for table in rivals if table.name not in used and len(open_ends) == len(edges)]


def _mentions(word: str, table: Table) -> bool:
    """Whether a word such as `company_id` is about a table such as `companies`."""
    return tables.plain_name(table.name).replace("people", "person").rstrip("sie") in tables.plain_name(word)


def _says_kinds(table: Table, end: int) -> bool:
    return "kind" in columns.about_end(table, end) or bool(table.names and names.space(table.names[end]))


def _space(table: Table, end: int, side: int, ids: Mapping[Table, set[str]]) -> str:
    """The table that has all the ids of an end. Of several, the one that the column's name or the file's mentions."""
    title, own = table.names[end] if table.names else "", table.distinct(end)
    most = max(len(own & theirs) for theirs in ids.values())
    fitting = [other for other, theirs in ids.items() if len(own & theirs) == most]
    word = table.name.replace("-", "_").split("_")[-side]
    by_column = [other for other in fitting if _mentions(title, other) or [title] == (other.names or [])[:1]]
    for found in (fitting, by_column, [other for other in fitting if _mentions(word, other)]):
        if len(found) == 1:
            return found[0].name
    raise UserError(
        f"{some([other.source for other in fitting])} give the same ids to different things, and {table.source} does "
        f"not say which its column {title or end + 1} means. Add the columns source_type and target_type, which hold "
        f"{' or '.join(other.name for other in fitting)}."
    )
